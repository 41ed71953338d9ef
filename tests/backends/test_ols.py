import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import probreg as pr
from tests.support import SLOPE, K, Y, simulate_dataset


@pytest.mark.parametrize("weighted", [False, True])
def test_native_matches_statsmodels_results(weighted):
    data, weights = simulate_dataset(40, 2), np.linspace(1, 3, 40) if weighted else None
    native = pr.fit("y ~ x1 + x2", data, weights=weights, backend="ols").native
    expected = smf.wls("y ~ x1 + x2", data, weights=weights if weighted else 1.0).fit()
    for name in ("params", "bse", "pvalues", "resid", "rsquared", "fvalue", "aic", "HC3_se"):
        np.testing.assert_allclose(getattr(native, name), getattr(expected, name), rtol=1e-9)
    assert list(native.params.index) == ["Intercept", "x1", "x2"]
    assert "x2" in str(native.summary())


def test_native_is_accurate_on_an_ill_conditioned_design():
    native = pr.fit("y ~ x", {"x": 1.7e9 + 60 * K, "y": Y}, backend="ols").native
    assert native.params["x"] == pytest.approx(SLOPE / 60)
    assert native.df_resid == 6


def test_native_keeps_row_labels_and_matches_columns_by_name():
    data = simulate_dataset(30, 2).assign(g=list("abc") * 10).set_axis(range(60, 0, -2))
    data.loc[[58, 20], "x1"] = np.nan
    native, expected = (
        pr.fit("y ~ x1 + x2 + g", data, backend="ols").native,
        smf.ols("y ~ x1 + x2 + g", data).fit(),
    )
    pd.testing.assert_series_equal(native.resid, expected.resid)
    pd.testing.assert_series_equal(
        native.predict(data.iloc[::-1, ::-1]), expected.predict(data[::-1])
    )
    new = data.dropna().iloc[:4, ::-1]
    pd.testing.assert_frame_equal(
        native.get_prediction(new).summary_frame(), expected.get_prediction(new).summary_frame()
    )
