"""Marginal means, slopes and ANOVA tables equal those of R's emmeans and car."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from tests.support import load_reference_cases

pytestmark = pytest.mark.parametrize("case", load_reference_cases("r_questions/expected.json"))


def fit_case(case):
    data = pd.read_csv(case["folder"].parent / case["data"])
    return pr.fit(case["formula"], data, weights=case.get("weights"), backend="ols")


def assert_table_close(table, expected, rtol=1e-8):
    expected = pd.DataFrame(expected).select_dtypes("number")
    for column in expected:
        assert_allclose(table[column], expected[column], rtol, 1e-8 if column == "p_value" else 0)


def test_means_and_differences_match_emmeans(case):
    fit, factor = fit_case(case), case["factor"]
    means = fit.means(factor).table
    assert means[factor].tolist() == [row["level"] for row in case["means_over_data"]]
    assert_table_close(means, case["means_over_data"])
    assert_table_close(fit.means(factor, over="grid").table, case["means_over_grid"])
    assert_table_close(fit.differences(factor).table, case["differences_over_data"])
    tukey = fit.differences(factor, over="grid", adjust="tukey").table
    pairs = [row["contrast"] for row in case["tukey_over_grid"]]
    assert_table_close(tukey.set_index("contrast").loc[pairs], case["tukey_over_grid"])


def test_slopes_match_r(case):
    if "number" not in case:
        pytest.skip("this model has no numeric predictor")
    fit = fit_case(case)
    assert_table_close(fit.slopes(case["number"]).table, [case["slope_over_data"]], 1e-6)
    if "by" in case:
        assert_table_close(fit.slopes(case["number"], by=case["by"]).table, case["slopes_by"], 1e-6)


@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_anova_matches_r(case, anova_type):
    table, expected = fit_case(case).anova(anova_type).table, case[f"anova_{anova_type}"]
    assert table["term"].tolist() == [row["term"] for row in expected]
    assert_table_close(table, expected)
