"""Posteriors with few rows, with a known σ and after updates, tested against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import probreg as pr
from probreg.design import design as design_module
from probreg.priors import HalfNormal, Independent, Normal, NormalInverseGamma
from tests.support import (
    BACKENDS,
    CLOSED_FORM_BACKENDS,
    assert_matches_theory,
    get_design,
    prepend_ones_column,
    simulate_dataset,
)

DATA = simulate_dataset(30, 3).assign(w=np.linspace(0.5, 2, 30), twice=lambda d: 2 * d["x1"])
FORMULA = "y ~ x1 + x2 + x3"


def compute_dense_posterior(x, y, sigma, mean, sd):
    """Return the posterior mean and covariance, and ln p(y), by Bishop's formulas."""
    covariance = np.linalg.inv(np.diag(sd**-2.0) + x.T @ x / sigma**2)
    marginal = sigma**2 * np.eye(len(y)) + x * sd**2 @ x.T
    log_evidence = stats.multivariate_normal.logpdf(y, x @ mean, marginal) if len(y) else 0.0
    return covariance @ (mean / sd**2 + x.T @ y / sigma**2), covariance, log_evidence


@given(st.integers(0, 10**6), st.integers(0, 9), st.booleans())
def test_known_sigma_posterior_matches_dense_formulas_for_any_row_count(seed, n, dependent):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, 4)), rng.normal(size=n)
    x[:, 3] = x[:, 0] - x[:, 1] if dependent else x[:, 3]
    mean, sd, sigma = rng.normal(size=5), 10 ** rng.uniform(-2, 2, 5), 10 ** rng.uniform(-1, 1)
    terms = ["Intercept", "x1", "x2", "x3", "x4"]
    prior = Independent(dict(zip(terms, map(Normal, mean, sd, strict=True), strict=True)))
    fit = pr.fit_arrays(x, y, backend="exact", prior=prior, sigma=sigma)
    theta, covariance, log_evidence = compute_dense_posterior(
        prepend_ones_column(x), y, sigma, mean, sd
    )
    errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((fit.native.mean - theta) / errors, 0, atol=1e-7)
    np.testing.assert_allclose(
        (fit.covariance - covariance) / np.outer(errors, errors), 0, atol=1e-7
    )
    np.testing.assert_allclose(
        fit.coefficients["upper"], stats.norm.ppf(0.975, theta, errors), 1e-6
    )
    assert fit.native.log_evidence == pytest.approx(log_evidence, abs=1e-6)


@pytest.mark.parametrize("n", [0, 1, 3, 4, 9])
def test_unknown_sigma_posterior_matches_integration_for_any_row_count(n):
    data, sd = DATA.head(n), np.full(4, 2.0)
    x, y = prepend_ones_column(data[["x1", "x2", "x3"]]), data["y"].to_numpy()

    def integrate_joint(function):
        def compute_integrand(sigma):
            theta, _, log_evidence = compute_dense_posterior(x, y, sigma, sd / 4, sd)
            return function(theta, sigma) * np.exp(log_evidence) * stats.halfnorm.pdf(sigma)

        return integrate.quad(compute_integrand, 1e-3, 9, epsabs=0, epsrel=1e-8)[
            0
        ] + 1e-3 * compute_integrand(1e-3)

    fit = pr.fit(FORMULA, data, backend="exact", prior=Independent(Normal(0.5, 2), HalfNormal(1)))
    total = integrate_joint(lambda theta, sigma: 1)
    assert fit.native.log_evidence == pytest.approx(np.log(total), abs=1e-6)
    assert fit.native.mean[1] == pytest.approx(
        integrate_joint(lambda theta, _: theta[1]) / total, 1e-5
    )
    assert fit.noise["estimate"][0] == pytest.approx(
        integrate_joint(lambda _, s: s**2) / total, 1e-5
    )


def test_nearly_collinear_columns_lose_no_accuracy_under_a_proper_prior():
    x = np.exp(-((np.linspace(0, 1, 25)[:, None] - np.linspace(0, 1, 20)) ** 2) / 0.05)
    y, prior = np.sin(np.arange(25.0)), Independent(Normal(0, 1))
    fit = pr.fit_arrays(x, y, backend="exact", prior=prior, sigma=0.2, intercept=False)
    np.testing.assert_allclose(
        fit.native.mean, compute_dense_posterior(x, y, 0.2, np.zeros(20), np.ones(20))[0], 1e-9
    )


@pytest.mark.parametrize("sd", [1e-6, 1e-14, 1e-30])
def test_very_tight_prior_equals_fixing_its_coefficient(sd):
    fit = pr.fit(FORMULA, DATA, backend="exact", prior=Independent({"x2": Normal(5, sd)}))
    expected = pr.fit("I(y - 5 * x2) ~ x1 + x3", DATA, backend="exact").coefficients
    actual = fit.coefficients.drop(index=2)
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": Independent(Normal(0, 2)), "sigma": 0.5},
        {"prior": Independent(Normal(0, 2), pr.priors.Exponential(1))},
        {"prior": NormalInverseGamma(0, 2, 3, 2)},
    ],
    ids=["known", "quadrature", "conjugate"],
)
@pytest.mark.parametrize(("formula", "n"), [(FORMULA, 0), (FORMULA, 2), ("y ~ x1 + twice", 30)])
def test_draws_are_checked_when_least_squares_has_no_unique_solution(options, formula, n):
    comparison = pr.compare(formula, DATA.head(n), **options)
    assert list(comparison.fits) == ["pymc", "exact"]
    assert comparison.ok, comparison
    assert set(comparison.reconciliation["verdict"]) == {"explained"}
    assert "mle and ols are left out" in comparison.explanation
    assert "the likelihood has no single maximum" in comparison.explanation
    assert "Nothing is left unexplained" in repr(comparison)
    draws = comparison.fits["pymc"].draws()
    assert not comparison.audit(
        {"theta": 1.3 * draws.posterior["theta"], "sigma": draws.posterior["sigma"]}
    ).ok


@pytest.mark.parametrize(
    ("formula", "n", "options", "message"),
    [
        (FORMULA, 2, {"prior": "Independent(Normal(0, 1))"}, "a proper prior on σ"),
        (FORMULA, 1, {"prior": "Ridge(1)"}, "1 of them flat"),
        (FORMULA, 1, {"prior": "Independent({'x1': Normal(0, 1)})"}, "cannot identify the 3"),
        ("y ~ x1 + twice", 30, {"prior": "Independent({'Intercept': Normal(0, 1)})"}, "'twice'"),
        ("y ~ x1 + twice", 30, {"prior": "Zellner"}, "scaled to the data"),
        (FORMULA, 0, {"prior": "WeaklyInformative"}, "no prior can be scaled"),
        (FORMULA, 30, {"prior": "NormalInverseGamma(0, 1, 1, 1)", "sigma": 1}, "Omit one of them"),
        (FORMULA, 30, {"sigma": 0}, "above 0"),
    ],
)
def test_improper_posterior_raises_input_error(formula, n, options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit(formula, DATA.head(n), backend="exact", **options)


@pytest.mark.parametrize("n", [4, 30])
def test_with_sigma_known_and_a_flat_prior_all_four_coincide(n):
    data = DATA.head(n)
    comparison = pr.compare(FORMULA, data, sigma=0.7, weights="w")
    x, w = prepend_ones_column(data[["x1", "x2", "x3"]]), data["w"].to_numpy()
    errors = 0.7 * np.sqrt(np.diag(np.linalg.inv(x.T * w @ x)))
    assert comparison.ok, comparison
    assert list(comparison.fits) == BACKENDS
    assert not comparison.reconciliation[["convention", "prior"]].any(axis=None)
    for name in CLOSED_FORM_BACKENDS:
        fit = comparison.fits[name]
        table, fitted = fit.coefficients, fit.predict()["mean"]
        np.testing.assert_allclose(
            table["upper"] - table["estimate"], stats.norm.ppf(0.975) * errors
        )
        loglik = stats.norm.logpdf(data["y"], fitted, 0.7 / np.sqrt(w)).sum()
        assert (fit.statistics.loglik, fit.statistics.aic) == pytest.approx(
            (loglik, 8 - 2 * loglik)
        )
    np.testing.assert_allclose(comparison.fits["ols"].native.bse, errors)


@pytest.mark.parametrize("prior", [None, "Independent(Normal(0, 1))"])
@pytest.mark.parametrize("assumed_sigma", [1.0, 0.5])
def test_sampling_study_with_known_sigma_matches_theory(prior, assumed_sigma):
    truth = pr.Truth("1 + x", 1.0, {"x": range(6)})
    table = pr.sampling_study(
        truth, "y ~ x", sigma=assumed_sigma, prior=prior, replicates=20_000
    ).table
    assert_matches_theory(table)
    covered = table.query("quantity == 'coef_coverage[x]' and backend != 'exact'")["theory"]
    np.testing.assert_allclose(
        covered, 2 * stats.norm.cdf(assumed_sigma * stats.norm.ppf(0.975)) - 1
    )
    assert not table["quantity"].str.startswith("sigma2").any()


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "mle"},
        {"backend": "mle", "errors": "HC3"},
        {"backend": "ols", "cluster": "g"},
        {"backend": "exact", "prior": "NormalInverseGamma(0, 2, 3, 2)"},
        {"backend": "exact", "prior": "Independent(Normal(0, 2), HalfCauchy(1))"},
        {"backend": "exact", "prior": "Ridge(2)", "sigma": 0.5},
    ],
    ids=str,
)
def test_updating_equals_the_fit_on_all_the_rows(options):
    data = DATA.assign(g=list("abc") * 10, y=DATA["y"] + 1e6 * ("prior" not in options))
    data = data.set_axis(range(90, 0, -3)).assign(x2=lambda d: d["x2"].where(d.index != 12))
    full_fit = pr.fit("y ~ x1 + x2 + g", data, weights="w", **options)
    first = fit = pr.fit("y ~ x1 + x2 + g", data[:9], weights="w", **options)
    for rows in (slice(9, 10), slice(10, 10), slice(10, 26), slice(26, 27), slice(27, 30)):
        fit = fit.update(data[rows])
    for table in (lambda f: f.coefficients, lambda f: f.noise, lambda f: f.predict()):
        pd.testing.assert_frame_equal(
            table(fit), table(full_fit), rtol=1e-9, check_index_type=False
        )
    assert (first.statistics.n, fit.statistics.n, fit.statistics.n_dropped) == (9, 29, 1)


def test_updating_from_no_rows_and_through_the_sampler():
    options = {"prior": "Independent(Normal(0, 2))", "sigma": 0.5}
    comparison = pr.compare(FORMULA, DATA.head(0), **options).update(DATA[:2]).update(DATA[2:])
    assert comparison.ok
    assert list(comparison.fits) == BACKENDS
    x, sd = prepend_ones_column(DATA[["x1", "x2", "x3"]]), np.full(4, 2.0)
    expected = compute_dense_posterior(x, DATA["y"], 0.5, 0 * sd, sd)[0]
    np.testing.assert_allclose(comparison.fits["exact"].native.mean, expected)


def test_transforms_and_scaled_priors_stay_frozen():
    first = pr.fit("y ~ center(x1)", DATA[:10], backend="exact", prior="WeaklyInformative")
    later, center = first.update(DATA[10:]), DATA["x1"][:10].mean()
    assert repr(later.prior) == repr(first.prior)
    np.testing.assert_allclose(get_design(later).rows.x[:, 0], DATA["x1"] - center)


def test_an_update_does_not_read_the_earlier_rows(monkeypatch):
    data = simulate_dataset(70_000, 2)
    fit = pr.fit_arrays(data[["x1", "x2"]][:-5], data["y"][:-5], backend="exact")
    formula_fit = pr.fit("y ~ x1 + x2", data[:-5], backend="mle")
    monkeypatch.setattr(design_module, "concatenate_observations", None)
    expected = np.linalg.lstsq(prepend_ones_column(data[["x1", "x2"]]), data["y"])[0]
    for updated in (
        fit.update((data[["x2", "x1"]][-5:], data["y"][-5:])),
        formula_fit.update(data[-5:]),
    ):
        np.testing.assert_allclose(updated.coefficients["estimate"], expected, rtol=1e-11)
    with pytest.raises(pr.InputError, match="the pair"):
        fit.update(data)
    with pytest.raises(pr.InputError, match="new rows' weights"):
        pr.fit("y ~ x1", DATA, weights=DATA["w"], backend="mle").update(DATA)


@pytest.mark.parametrize("first_count", [6, 7])
def test_update_is_accurate_after_an_ill_conditioned_first_batch(first_count):
    x = np.vander(np.linspace(0, 1, 30) ** 3, 6, increasing=True)
    y, sd = DATA["y"].to_numpy(), np.full(6, 10.0)
    options = {"backend": "exact", "sigma": 1, "prior": "Independent(Normal(0, 10))"}
    fit = pr.fit_arrays(x[:first_count, 1:], y[:first_count], **options).update(
        (x[first_count:, 1:], y[first_count:])
    )
    np.testing.assert_allclose(
        fit.coefficients["estimate"], compute_dense_posterior(x, y, 1, 0 * sd, sd)[0], 1e-9
    )


def test_update_with_timestamps_is_ok():
    data = DATA.assign(t=1.7e9 + np.arange(30))
    assert pr.compare("y ~ t + x1", data[:10], backends=CLOSED_FORM_BACKENDS).update(data[10:]).ok


def test_nearly_zero_column_keeps_its_prior():
    x = prepend_ones_column(DATA[["x1", "x2"]]) * [1, 1, 1e-20]
    fit = pr.fit_arrays(
        x[:, 1:], DATA["y"], backend="exact", sigma=1, prior="Independent(Normal(1, 2))"
    )
    expected = compute_dense_posterior(x, DATA["y"], 1, np.ones(3), np.full(3, 2.0))[0]
    np.testing.assert_allclose(fit.coefficients["estimate"], expected)
