"""The analysis of variance, against refitted models, statsmodels and exact arithmetic."""

import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import probreg as pr
from tests.support import CLOSED_FORM_BACKENDS, count_correct_digits

NIST = Path(scipy.stats.__file__).parent / "tests" / "data" / "nist_anova"


def fit_anova(formula, data, anova_type=2, backend="ols", **options):
    return (
        pr.fit(formula, data, backend=backend, **options).anova(anova_type).table.set_index("term")
    )


def compute_rss(formula, data):
    return smf.ols(formula, data).fit().ssr


@pytest.mark.parametrize("name", ["AtmWtAg", "SiRstv", *(f"SmLs0{i}" for i in range(1, 10))])
def test_nist_f_statistics_are_within_half_a_digit_of_exact(name):
    if not NIST.exists():
        pytest.skip("this SciPy was installed without its tests")
    g, y = np.loadtxt(NIST / f"{name}.dat", skiprows=60).T
    groups = [pd.Series(y[g == level]).value_counts() for level in np.unique(g)]
    sums = [
        (sum(Fraction(v) * n for v, n in value_counts.items()), int(value_counts.sum()))
        for value_counts in groups
    ]
    squares = sum(Fraction(v) ** 2 * n for value_counts in groups for v, n in value_counts.items())
    fitted = sum(total**2 / n for total, n in sums)
    between, within = fitted - sum(total for total, _ in sums) ** 2 / len(y), squares - fitted
    exact = float(between / (len(groups) - 1) / (within / (len(y) - len(groups))))
    fit = pr.fit("y ~ C(g)", {"g": g, "y": y}, backend="ols")
    for anova_type in (1, 2, 3):
        assert count_correct_digits(fit.anova(anova_type).table["statistic"][0], exact) > 14.5


@pytest.mark.parametrize(
    "formula",
    ["g * h * x", "flag * g + z", "g / h", "g + g:x", "x * h + g:h + g", "h * bs(x, df=4)"],
)
@pytest.mark.parametrize("coding", ["g", "relevel(g, 'c')", "C(g, Helmert)"])
def test_type_3_is_that_of_sum_coding_whatever_the_coding(data, formula, coding):
    def recode_formula(text, **by):
        return (
            "y ~ " + pd.Series(text).replace({rf"\b{k}\b": v for k, v in by.items()}, regex=True)[0]
        )

    summed = recode_formula(formula, g="C(g, Sum)", h="C(h, Sum)", flag="C(flag, Sum)")
    expected = anova_lm(smf.ols(summed, data).fit(), typ=3).drop("Intercept")
    table = fit_anova(recode_formula(formula, g=coding), data, 3)
    assert_allclose(np.sort(table["sum_sq"]), np.sort(expected["sum_sq"]), 1e-8)


@pytest.mark.parametrize("anova_type", [2, 3])
def test_anova_uses_the_robust_covariance(data, anova_type):
    formula = "y ~ C(g, Sum) * x"
    expected = anova_lm(smf.ols(formula, data).fit(), typ=anova_type, robust="hc3")[-4:]
    for backend in ("mle", "ols"):
        table = fit_anova("y ~ g * x", data, anova_type, backend, errors="HC3")
        assert_allclose(table[["statistic", "p_value"]], expected[["F", "PR(>F)"]], 1e-8)


def test_clusters_give_the_degrees_of_freedom_or_no_test(data):
    fit = pr.fit("y ~ g + x", data, backend="ols", cluster="firm")
    for anova_type in (1, 2, 3):
        assert fit.anova(anova_type).table["p_value"][1] == pytest.approx(fit.tests["p_value"][3])
    two_clusters = pr.fit("y ~ g + x", data, backend="ols", cluster="h").anova()
    assert two_clusters.table["statistic"].isna().tolist() == [True, False, True]
    assert "too few clusters" in two_clusters.explanation


def test_a_known_sigma_gives_chi_squared(data):
    row = fit_anova("y ~ g + x", data, sigma=2).loc["g"]
    chi2 = (compute_rss("y ~ x", data) - compute_rss("y ~ g + x", data)) / 4
    assert row["p_value"] == pytest.approx(scipy.stats.chi2.sf(chi2, 2))


def test_an_empty_cell_removes_an_interaction_degree_of_freedom(data):
    data = data.query("g != 'a' or h != 'u'").assign(cell=data.g + data.h)
    table = fit_anova("y ~ g * h", data)
    additive = compute_rss("y ~ g + h", data)
    gains = [compute_rss("y ~ h", data) - additive, compute_rss("y ~ g", data) - additive]
    assert_allclose(table["sum_sq"][:3], [*gains, additive - compute_rss("y ~ cell", data)])
    assert table["df"].tolist() == fit_anova("y ~ g * h", data, 1)["df"].tolist()
    assert table["df"].tolist() == [2, 1, 1, len(data) - 5]
    with pytest.raises(pr.InputError, match=r"Type 3 .* empty cell"):
        fit_anova("y ~ g * h", data, 3)


def test_nested_factors_have_the_estimable_degrees_of_freedom(data):
    data = data.assign(plot=data.g + data.h)
    assert fit_anova("y ~ g / plot", data)["df"].tolist()[:2] == [2, 3]
    assert fit_anova("y ~ g + plot", data, 1)["df"].tolist()[:2] == [2, 3]
    assert fit_anova("y ~ plot + g", data, 1)["df"].tolist()[:2] == [5, 0]
    table = fit_anova("y ~ g + plot", data)
    assert table["df"].tolist()[:2] == [0, 3]
    assert np.isnan(table["p_value"]["g"])
    assert table["sum_sq"]["plot"] == pytest.approx(
        compute_rss("y ~ g", data) - compute_rss("y ~ plot", data)
    )


@pytest.mark.parametrize("prior", ["Zellner", "Ridge(2)", "Independent(Normal(1, 5))"])
def test_the_bayes_factor_is_of_the_models_that_f_compares(data, prior):
    models = ["y ~ 1", "y ~ g", "y ~ x", "y ~ g + x", "y ~ g * x"]
    ratio = pr.compare_models(models, data, prior=prior, psis=False).bayes_factor
    first, second = (
        fit_anova(models[-1], data, anova_type, "exact", prior=prior) for anova_type in (1, 2)
    )
    assert_allclose(first["bayes_factor"][:3], [ratio(1, 0), ratio(3, 1), ratio(4, 3)], 1e-7)
    assert_allclose(second["bayes_factor"][:3], [ratio(3, 2), ratio(3, 1), ratio(4, 3)], 1e-7)


def test_zellners_bayes_factor_matches_its_closed_form(data):
    row, n = fit_anova("y ~ 0 + z", data, 2, "exact", prior="Zellner").loc["z"], len(data)
    unexplained_fraction = compute_rss("y ~ 0 + z", data) / (data.y**2).sum()
    assert row["bayes_factor"] == pytest.approx(
        (1 + n) ** -0.5 * ((1 + n * unexplained_fraction) / (1 + n)) ** (-n / 2)
    )


def test_a_flat_prior_gives_no_bayes_factor(data):
    result = pr.compare("y ~ g + x", data, backends=CLOSED_FORM_BACKENDS).anova()
    assert result.ok
    assert "bayes_factor" not in result.table
    assert "arbitrary" in result.explanation
    assert "bayes_factor" not in fit_anova("y ~ g + x", data, 2, "exact", prior="EmpiricalBayes")
    prior = pr.priors.Independent({"x": pr.priors.Normal(0, 1)})
    table = fit_anova("y ~ g + x", data, 2, "exact", prior=prior)
    assert table["bayes_factor"].isna().tolist() == [True, False, True]


def test_arrays_have_a_term_for_each_column(data):
    fit = pr.fit_arrays(data[["x", "z"]].to_numpy(), data.y.to_numpy(), backend="ols")
    for table in (fit.anova(3).table["sum_sq"], anova_lm(fit.native, typ=2)["sum_sq"]):
        assert_allclose(table, fit_anova("y ~ x + z", data)["sum_sq"])


@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_anova_lm_accepts_the_native_results(data, anova_type):
    formula = "y ~ g * h + np.log(x)"
    native = pickle.loads(pickle.dumps(pr.fit(formula, data, backend="ols").native))
    actual, expected = (
        anova_lm(results, typ=anova_type) for results in (native, smf.ols(formula, data).fit())
    )
    if anova_type == 1:  # patsy puts the terms in another order than R
        expected = fit_anova("y ~ g * h + log(x)", data, 1).set_axis(actual.index)
    assert_allclose(actual["sum_sq"], expected["sum_sq"][actual.index])


def test_anova_lm_accepts_weighted_and_nested_native_results(data):
    small, large = (
        pr.fit(formula, data, weights="w", backend="ols") for formula in ("y ~ x", "y ~ x + g")
    )
    results = (smf.wls(formula, data, weights=data.w).fit() for formula in ("y ~ x", "y ~ x + g"))
    expected = anova_lm(*results)["F"][1]
    assert anova_lm(small.native, large.native)["F"][1] == pytest.approx(expected)
    assert anova_lm(large.native)["F"]["g"] == pytest.approx(expected)
    assert large.anova(1).table["statistic"][1] == pytest.approx(expected)
