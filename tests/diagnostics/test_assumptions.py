import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.outliers_influence import variance_inflation_factor

import probreg as pr
from probreg.diagnostics import residual_tests
from tests.support import MAX_Z_SCORE, REFERENCE_DIRECTORY, prepend_ones_column, simulate_dataset

LINEARITY = "the shape of the mean"
DATA = simulate_dataset(120, 3).assign(g=list("abc") * 40, w=np.linspace(1, 4, 120))


def run_check(formula, data=DATA, **options):
    return pr.fit(formula, data, **({"backend": "mle"} | options)).check()


def simulate_noise_p_values(basis, count, rng):
    """Return the calibrated and tabulated p-values of normal noise, each of shape (count, 4)."""
    noise = rng.normal(size=(count, len(basis)))
    runs = [
        residual_tests.run_residual_tests(e, basis, rng) for e in noise - noise @ basis @ basis.T
    ]
    return np.transpose([[(t.p_value, t.p_tabulated) for t in tests] for tests in runs], (2, 0, 1))


@pytest.mark.parametrize("formula", ["y ~ x1 + x2 + g", "y ~ 0 + x1 + x2"])
def test_statistics_equal_those_of_statsmodels(formula):
    checks, reference = run_check(formula), smf.ols(formula, DATA).fit()
    influence, tests = reference.get_influence(), checks.table.set_index("test")
    np.testing.assert_allclose(checks.residuals["cooks_distance"], influence.cooks_distance[0])
    np.testing.assert_allclose(checks.residuals["leverage"], influence.hat_matrix_diag)
    np.testing.assert_allclose(
        sorted(checks.robust_errors["std_error_hc3"]), sorted(reference.HC3_se)
    )
    reset, x = diagnostic.linear_reset(reference, use_f=True), reference.model.exog
    curved = smf.ols(f"{formula} + I(x1**2) + I(x2**2)", DATA).fit()
    expected = {
        "RESET": (reset.fvalue, reset.pvalue),
        "squared predictors": curved.compare_f_test(reference)[:2],
        "Ljung-Box, lag 1": diagnostic.acorr_ljungbox(reference.resid, lags=[1]).iloc[0],
        "Breusch-Pagan": diagnostic.het_breuschpagan(
            reference.resid, prepend_ones_column(x[:, x.std(0) > 0])
        )[:2],
        "Jarque-Bera": stattools.jarque_bera(reference.resid)[:2],
        "Lilliefors": diagnostic.lilliefors(reference.resid, pvalmethod="approx"),
    }
    actual = tests.loc[list(expected), ["statistic", "p_tabulated"]]
    np.testing.assert_allclose(actual, list(map(list, expected.values())))


def test_neither_coding_nor_offsets_change_the_tests():
    shifted = DATA.assign(x1=DATA["x1"] + 1e5)
    actual, expected = run_check("y ~ 0 + g + x1", shifted).table, run_check("y ~ g + x1").table
    pd.testing.assert_frame_equal(actual, expected)


def test_rounding_error_does_not_reject_homoskedasticity():
    data = {"g": ["a", "a", "b", "b"] * 200, "y": [0.1, 0.3, 70.1, 70.3] * 200}
    assert "equal variance" not in run_check("y ~ g", data).doubts


def test_reset_uses_the_weights():
    reference = smf.wls("y ~ x1 + x2", DATA, weights=DATA["w"]).fit()
    augmented = DATA.assign(f=reference.fittedvalues)
    curved = smf.wls("y ~ x1 + x2 + I(f**2) + I(f**3)", augmented, weights=DATA["w"]).fit()
    actual = run_check("y ~ x1 + x2", weights="w").table["statistic"][0]
    assert actual == pytest.approx(curved.compare_f_test(reference)[0])


@pytest.mark.parametrize("n", [400, 2000])
@pytest.mark.parametrize(
    ("changes", "doubt"),
    [
        ({"sigma": "x"}, "equal variance"),
        ({"noise": pr.noise.StudentT(2.5)}, "normal noise"),
        ({"noise": pr.noise.Autocorrelated(0.7)}, "independent noise"),
        ({"mean": "abs(x - 5)"}, LINEARITY),
    ],
)
def test_violated_assumptions_are_detected(changes, doubt, n):
    truth = pr.Truth(**{"mean": "x", "sigma": 1.0, "x": {"x": np.linspace(1, 9, n)}, **changes})
    assert doubt in run_check("y ~ x", truth.sample()).doubts


def test_curvature_in_a_weak_predictor_is_the_first_doubt():
    data = simulate_dataset(400, 2, correlation=0)
    checks = run_check(
        "y ~ x1 + x2", data.assign(y=data["y"] + 50 * data["x1"] + 2 * data["x2"] ** 2)
    )
    assert checks.doubts[0] == LINEARITY
    assert "normal noise" in checks.doubts
    assert checks.notes[0].startswith(f"Doubts: {LINEARITY} (linearity)")


@pytest.mark.skipif(
    not REFERENCE_DIRECTORY.exists(), reason="the outside reference data is not present"
)
def test_credit_data_match_the_textbook():
    path = REFERENCE_DIRECTORY / "textbook" / "credit.csv"
    assert run_check("Balance ~ .", path).doubts[0] == LINEARITY
    checks = run_check("Balance ~ Age + Rating + Limit", path)
    assert list(checks.variance_inflation["vif"].round(2)) == [1.01, 160.67, 160.59]
    assert "'Rating', 'Limit'" in checks.explanation


@pytest.mark.parametrize(("groups", "size", "count"), [(20, 2, 100), (10, 4, 100), (25, 20, 1500)])
def test_true_assumptions_are_rejected_at_the_stated_rate_on_grouped_data(groups, size, count):
    level, basis = 0.05, np.repeat(np.eye(groups), size, axis=0) / size**0.5
    calibrated, tabulated = simulate_noise_p_values(basis, count, np.random.default_rng(0))
    min_count, max_count = stats.binom.interval(1 - 2 * stats.norm.sf(MAX_Z_SCORE), count, level)
    rejection_counts = (calibrated < level).sum(axis=0)
    assert ((min_count <= rejection_counts) & (rejection_counts <= max_count)).all()
    assert ((tabulated < level).sum(axis=0) > max_count).any()


def test_autocorrelation_moments_equal_the_eigenvalue_formula():
    basis = np.linalg.qr(prepend_ones_column(np.cumsum(DATA[["x1", "x2"]][:12])))[0]
    null_space = np.linalg.svd(basis)[0][:, 3:]
    eigenvalues = np.linalg.eigvalsh(
        null_space.T @ (np.eye(12, k=1) + np.eye(12, k=-1)) @ null_space / 2
    )
    expected = (
        eigenvalues.mean(),
        np.sqrt(2 * eigenvalues.var() / (len(eigenvalues) + 2)),
    )  # Durbin and Watson's
    np.testing.assert_allclose(residual_tests.compute_autocorrelation_moments(basis), expected)


def test_a_p_value_that_no_simulation_reached_is_shown_as_a_bound():
    checks = run_check("y ~ x1", DATA.assign(y=np.exp(3 * DATA["x2"])))
    row = checks.table.set_index("test").loc["Jarque-Bera"]
    assert row["is_bound"]
    assert f"≤ {row['p_value']:g}" in repr(checks)
    assert repr(pickle.loads(pickle.dumps(checks))) == repr(checks)


@pytest.mark.parametrize("n", [30, 300])
def test_predictive_check_equals_direct_simulation(n):
    data, rng = simulate_dataset(n, 1), np.random.default_rng(0)
    fit = pr.fit("y ~ x1", data, backend="exact", prior="Ridge(30)")
    draws = fit.draws().posterior
    theta, sigma = draws["theta"].to_numpy().reshape(-1, 2), draws["sigma"].to_numpy().ravel()
    errors = (data["y"].to_numpy() - theta @ prepend_ones_column(data["x1"]).T) / sigma[:, None]
    order = stats.rankdata(smf.ols("y ~ x1", data).fit().fittedvalues) - (n + 1) / 2

    def compute_discrepancies(e):
        lagged = e[:, 1:] * e[:, :-1]
        return np.array([np.abs(e).max(1), (e**3).sum(1), lagged.sum(1), np.abs(e) @ order])

    expected = (
        compute_discrepancies(rng.normal(size=errors.shape)) >= compute_discrepancies(errors)
    ).mean(axis=1)
    tolerance = MAX_Z_SCORE * (0.25 / 666 + 0.25 / 4000) ** 0.5
    np.testing.assert_allclose(fit.check().predictive_check["p_value"], expected, atol=tolerance)


def test_variance_inflation_equals_its_definition():
    x = prepend_ones_column(DATA[["x1", "x2", "x3"]])
    expected = [variance_inflation_factor(x, j) for j in (1, 2, 3)]
    for fit in (
        pr.fit("y ~ x1 + x2 + x3", DATA, backend="mle"),
        pr.fit_arrays(x[:, 1:], DATA["y"], backend="mle"),
    ):
        np.testing.assert_allclose(fit.check().variance_inflation["vif"], expected)
    data = DATA.assign(x1=DATA["x1"] + 3 * (DATA["g"] == "b"))
    r = np.corrcoef([data["g"] == "b", data["g"] == "c", data["x1"], data["x2"]])
    generalised = np.linalg.det(r[:2, :2]) * np.linalg.det(r[2:, 2:]) / np.linalg.det(r)
    actual = run_check("y ~ g + x1 + x2", data).variance_inflation.iloc[0]
    assert list(actual) == pytest.approx(["g", 2, generalised, generalised**0.25])


def test_variance_inflation_with_a_nested_factor():
    data = DATA.assign(plot=DATA["g"] + (DATA.index % 2).astype(str))
    actual = run_check("y ~ g + plot + x1 + x2", data).variance_inflation.set_index("predictor")
    x = smf.ols("y ~ plot + x1 + x2", data).exog
    expected = [variance_inflation_factor(x, j) for j in (6, 7)]
    np.testing.assert_allclose(actual.loc[["x1", "x2"], "vif"], expected)
    assert actual["df"].tolist() == [2, 3, 1, 1]


def test_variance_inflation_is_invariant_to_coding():
    shifted = DATA.assign(x1=DATA["x1"] + 2000)
    raw = run_check("y ~ x1 * g + I(x1^2) + x2", shifted)
    centered = run_check("y ~ center(x1) * C(g, contr.sum) + I(center(x1)^2) + x2")
    actual, expected = (c.variance_inflation.set_index("predictor") for c in (raw, centered))
    pd.testing.assert_frame_equal(actual.sort_index(), expected.sort_index())
    assert actual["df"].to_dict() == {"x1": 2, "g": 2, "x2": 1}
    assert "Multicollinearity" not in raw.explanation


@pytest.mark.parametrize(
    ("formula", "rows", "skipped"),
    [
        ("y ~ 1", 120, "Breusch-Pagan (no predictor)"),
        ("y ~ g", 120, "RESET (the model leaves"),
        ("y ~ 0 + x1", 120, "variance inflation (no intercept)"),
        ("y ~ x1 + x2 + x3", 7, "squared predictors (too few rows)"),
    ],
)
def test_skipped_tests_are_reported(formula, rows, skipped):
    checks = run_check(formula, DATA[:rows])
    assert skipped in checks.explanation
    assert skipped.split(" (")[0] not in list(checks.table["test"])


def test_rows_are_named_by_their_labels():
    data = DATA.assign(y=DATA["y"] + 50 * (DATA.index == 30))[10:]
    for source, name in [
        (data, "index 30"),
        (data.rename(index="row{}".format), "index 'row30'"),
        (data.set_index("g"), "index 'a', position 20 (from 0)"),
        (data.to_dict("list"), "position 20 (from 0)"),
    ]:
        checks = run_check("y ~ x1", source)
        assert f"is at {name}:" in checks.explanation
        assert checks.plot("influence").get_legend_handles_labels()[1][0] == name


def test_a_level_with_one_row_loses_only_its_own_error():
    checks = run_check("y ~ x1 + g", DATA.assign(g=["z", *DATA["g"][1:]]))
    errors = checks.robust_errors.set_index("term")["std_error_hc3"]
    others = smf.ols("y ~ x1 + g", DATA[1:]).fit().HC3_se
    np.testing.assert_allclose(errors[others.index], others)
    assert np.isnan(errors["g[T.z]"])
    assert "the first at index 0" in checks.explanation
    assert "1 left out, at leverage 1" in checks.plot().get_title("left")


@pytest.mark.parametrize("backend", ["mle", "exact"])
def test_a_known_sigma_is_tested_and_used(backend):
    reference = smf.ols("y ~ x1", DATA).fit()
    correct, incorrect = (
        run_check("y ~ x1", sigma=k * reference.scale**0.5, backend=backend) for k in (1, 2)
    )
    assert set(incorrect.doubts) - set(correct.doubts) == {"the stated σ"}
    assert incorrect.table["p_value"].iloc[-1] == pytest.approx(
        2 * stats.chi2.cdf(118 / 4, 118), 1e-6, 0
    )
    np.testing.assert_allclose(incorrect.robust_errors["std_error"], 2 * reference.bse)
    assert incorrect.predictive_check["p_value"][0] > 0.99


@pytest.mark.parametrize("errors", [None, "CR1"])
@pytest.mark.parametrize("backends", [None, "exact,ols"])
def test_a_clustered_fit_shows_its_own_errors(errors, backends):
    options = {"cluster": "g", "errors": errors}
    fit = pr.fit("y ~ x1", DATA, backend="ols", **options)
    checks = (pr.compare("y ~ x1", DATA, backends=backends, **options) if backends else fit).check()
    np.testing.assert_allclose(
        checks.robust_errors["std_error_clustered"], fit.coefficients["std_error"]
    )
    assert "ignore the clusters" in checks.explanation


def test_fits_without_enough_residuals_are_rejected():
    with pytest.raises(pr.InputError, match="residuals of least squares, and there are none"):
        run_check(
            "y ~ x1 + x2", DATA[:2], backend="exact", prior="Independent(Normal(0, 1))", sigma=1
        )
    with pytest.raises(pr.InputError, match="too few residuals"):
        run_check("y ~ x1", DATA[:4])
