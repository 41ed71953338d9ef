"""Everything with an entry for each row carries the frame's index."""

import numpy as np
import psutil
import pytest

import probreg as pr
from probreg.adapters import ols as ols_adapter
from tests.support import prepend_ones_column, simulate_dataset

FULL = simulate_dataset(40, 1).assign(x1=lambda d: d["x1"].where(d.index % 7 > 0))
FULL.loc[30, "y"] += 50
DATA = FULL.dropna().sample(frac=1, random_state=0)
FITTED = (
    prepend_ones_column(DATA["x1"]) @ np.linalg.lstsq(prepend_ones_column(DATA["x1"]), DATA["y"])[0]
)


@pytest.mark.parametrize("data", [DATA, FULL])
def test_assigning_a_result_puts_each_value_on_its_own_row(data):
    comparison = pr.compare("y ~ x1", data, backends="mle,ols,exact")
    fit, checks = comparison.fits["ols"], comparison.check()
    assigned = DATA.assign(
        new=fit.predict(data)["mean"],
        own=fit.predict()["mean"],
        stacked=comparison.predict(data).query("backend == 'mle'")["mean"],
        native=fit.native.fittedvalues,
        checked=checks.residuals["fitted"],
        arrays=pr.fit_arrays(data[["x1"]], data["y"], backend="mle").predict(data[["x1"]])["mean"],
    )
    for column in assigned.columns[2:]:
        np.testing.assert_allclose(assigned[column], FITTED)
    assert list(fit.predict(data)["row"]) == list(range(len(data)))
    assert fit.leverages.idxmax() == (DATA["x1"] - DATA["x1"].mean()).abs().idxmax()
    assert checks.residuals["residual"].idxmax() == 30
    assert comparison.fits["exact"].draws().observed_data["y"].sel(row=30) == DATA["y"][30]


def test_ols_is_left_out_where_it_would_not_fit_in_memory(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=100)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(ols_adapter, "_NEGLIGIBLE_BYTES", 0)
    comparison = pr.compare("y ~ x1", DATA, backends="mle,ols,exact")
    assert (list(comparison.fits), comparison.baseline) == (["mle", "exact"], "mle")
    assert comparison.ok
    assert "ols is left out. statsmodels needs about" in comparison.explanation
