"""The exact posterior, tested against dense textbook formulas, brute-force integration and Stan."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import probreg as pr
from probreg import priors
from probreg.priors.distributions import SigmaPrior
from tests.support import (
    MAX_Z_SCORE,
    K,
    Y,
    load_reference_cases,
    prepend_ones_column,
    simulate_dataset,
)

DATA = simulate_dataset(14, 2)
X, N = prepend_ones_column(DATA[["x1", "x2"]]), 14


def fit_exact(prior, formula="y ~ x1 + x2", data=DATA, **options):
    return pr.fit(formula, data, prior=prior, backend="exact", **options)


def test_normal_inverse_gamma_matches_the_closed_form():
    m0, v0 = np.array([1, -1, 0.5]), np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 1]])
    fit = fit_exact(priors.NormalInverseGamma(m0, v0, 2.5, 3))
    vn = np.linalg.inv(np.linalg.inv(v0) + X.T @ X)
    mn = vn @ (np.linalg.solve(v0, m0) + X.T @ DATA["y"])
    an = 2.5 + N / 2
    bn = 3 + (np.sum((DATA["y"] - X @ mn) ** 2) + (mn - m0) @ np.linalg.solve(v0, mn - m0)) / 2
    np.testing.assert_allclose(fit.coefficients["estimate"], mn)
    np.testing.assert_allclose(fit.covariance, bn / (an - 1) * vn)
    assert fit.noise["upper"][0] == pytest.approx(stats.invgamma.ppf(0.975, an, scale=bn))
    assert fit.noise[["divisor", "bias_factor"]].isna().all(axis=None)
    marginal = stats.multivariate_t(X @ m0, 3 / 2.5 * (np.eye(N) + X @ v0 @ X.T), df=5)
    assert fit.native.log_evidence == pytest.approx(marginal.logpdf(DATA["y"]))


def test_ridge_zellner_and_flat_sigma_match_known_estimates(stackloss):
    ridge = pr.fit_penalised("y ~ x1 + x2", DATA, pr.Ridge(3)).coefficients["estimate"]
    np.testing.assert_allclose(fit_exact(priors.Ridge(3)).coefficients["estimate"], ridge)
    slopes = np.linalg.lstsq(X, DATA["y"])[0][1:]
    np.testing.assert_allclose(fit_exact("Zellner(g=4)").coefficients["estimate"][1:], 0.8 * slopes)
    noise = fit_exact("FlatSigma", "STACKLOSS ~ .", stackloss).noise.iloc[0]
    assert (round(noise["estimate"], 2), noise["divisor"]) == (12.77, 14)


@pytest.mark.parametrize("n", [4, 5, 6, 8, 2_000_000])
def test_quadrature_matches_the_conjugate_posterior(n, monkeypatch):
    data = simulate_dataset(n, 2)
    closed_form = fit_exact(None, data=data)
    monkeypatch.setattr(priors.ResolvedPrior, "is_conjugate", False)
    numeric = fit_exact(None, data=data)
    assert type(numeric.native) is not type(closed_form.native)
    for table in (
        lambda f: f.coefficients,
        lambda f: f.predict(DATA),
        lambda f: f.noise[["estimate", "lower", "upper"]],
    ):
        actual, expected = (table(fit).select_dtypes(float) for fit in (numeric, closed_form))
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-12)
    assert numeric.native.log_evidence == pytest.approx(closed_form.native.log_evidence, abs=1e-6)


@pytest.mark.parametrize(
    ("sigma", "density"),
    [
        (priors.HalfCauchy(2.5), stats.halfcauchy(scale=2.5).pdf),
        (priors.HalfNormal(0.5), stats.halfnorm(scale=0.5).pdf),
        (priors.Exponential(3), stats.expon(scale=1 / 3).pdf),
        (priors.InverseGamma(2, 1), lambda s: 2 * s * stats.invgamma.pdf(s**2, 2)),
        (priors.Flat(), np.ones_like),
    ],
    ids=lambda value: str(value) if isinstance(value, SigmaPrior) else "",
)
def test_independent_priors_match_grid_integration(sigma, density):
    theta, s = np.meshgrid(np.linspace(-3, 4, 701), np.geomspace(0.2, 30, 1001))
    log_likelihood = stats.norm.logpdf(DATA["y"].to_numpy()[:, None, None], theta, s).sum(axis=0)
    joint = np.exp(log_likelihood) * stats.norm.pdf(theta, -0.5, 0.4) * density(s)

    def integrate_joint(values):
        return integrate.simpson(integrate.simpson(joint * values, x=theta[0]), x=s[:, 0])

    fit, total = (
        fit_exact(priors.Independent(priors.Normal(-0.5, 0.4), sigma), "y ~ 1"),
        integrate_joint(1),
    )
    row, upper = fit.coefficients.iloc[0], fit.predict(DATA.head(1))["obs_upper"][0]
    assert fit.native.log_evidence == pytest.approx(np.log(total))
    assert row["estimate"] == pytest.approx(integrate_joint(theta) / total, abs=1e-7)
    assert row["std_error"] ** 2 == pytest.approx(
        integrate_joint((theta - row["estimate"]) ** 2) / total
    )
    assert fit.noise["estimate"][0] == pytest.approx(integrate_joint(s**2) / total)
    assert integrate_joint(special.ndtr((upper - theta) / s)) / total == pytest.approx(0.975)


def test_only_flat_coefficients_have_infinite_variance():
    fit = fit_exact(priors.Independent({"x1": priors.Normal(0, 1)}), data=DATA.head(4))
    assert list(np.isinf(fit.coefficients["std_error"])) == [True, False, True]


def test_wide_prior_that_dominates_is_reported():
    prior = priors.Independent(priors.Normal(0, 100), priors.HalfCauchy(2.5))
    comparison = pr.compare("y ~ x", {"x": 2000 + K, "y": Y}, prior=prior)
    assert comparison.fits["exact"].coefficients["estimate"][1] == pytest.approx(0.0145, abs=5e-5)
    assert comparison.ok
    assert "The prior dominates the data" in comparison.explanation


def test_the_weakly_informative_prior_is_scaled_to_the_data():
    prior = fit_exact("WeaklyInformative").prior
    theta, sigma = prior.draw(40_000, np.random.default_rng(0))
    sd = DATA.std()
    centered = np.column_stack([theta @ X.mean(axis=0), theta[:, 1:]])
    np.testing.assert_allclose(
        centered.std(axis=0), 2.5 * sd["y"] / np.array([1, sd["x1"], sd["x2"]]), MAX_Z_SCORE / 280
    )
    assert centered[:, 0].mean() == pytest.approx(
        DATA["y"].mean(), abs=MAX_Z_SCORE * 2.5 * sd["y"] / 200
    )
    assert sigma.mean() == pytest.approx(sd["y"], rel=MAX_Z_SCORE / 200)
    assert f"x1 ~ Normal(0, {2.5 * sd['y'] / sd['x1']:.4g})" in repr(prior)


@pytest.mark.parametrize("backend", ["exact", "pymc"])
def test_predictive_draws_have_the_expected_moments(backend):
    fit = pr.fit("y ~ x1", DATA, prior="NormalInverseGamma(2, 3, 9, 8)", backend=backend)
    new, error = {"x1": [1.0, None]}, MAX_Z_SCORE / np.sqrt(1000)
    prior_draws, posterior_draws = (
        fit.prior_predictive(new, draws=4000),
        fit.posterior_predictive(new, draws=4000),
    )
    assert np.isnan(prior_draws[:, 1]).all()
    assert prior_draws[:, 0].mean() == pytest.approx(4, abs=error * 7**0.5)
    assert prior_draws[:, 0].std() == pytest.approx(7**0.5, rel=error)
    assert posterior_draws[:, 0].std() == pytest.approx(
        fit.predict(new)["var_obs"][0] ** 0.5, rel=error
    )
    with pytest.raises(pr.InputError, match="improper"):
        pr.fit("y ~ x1", DATA, backend=backend).prior_predictive()


@pytest.mark.parametrize("case", load_reference_cases("posteriordb/expected.json"))
def test_posterior_matches_posteriordb(case):
    beta, sigma = case["priors"]["beta"], case["priors"]["sigma"]
    prior = priors.Independent(
        priors.Normal(beta["mean"], beta["sd"]) if beta["dist"] == "normal" else priors.Flat(),
        {
            "flat": priors.Flat(),
            "half_cauchy": priors.HalfCauchy(2.5),
            "half_normal": priors.HalfNormal(10),
        }[sigma["dist"]],
    )
    comparison = pr.compare(case["formula"], case["folder"] / case["data"], prior=prior)
    assert comparison.ok
    assert not comparison.diagnostics["divergences"].any()
    fit, sampled = comparison.fits["exact"], comparison.fits["pymc"]
    table, draws = fit.coefficients.set_index("term"), sampled.draws().posterior
    sigma2 = fit.native.sigma2
    mean_sigma = integrate.quad(
        lambda s: 1 - sigma2.cdf(np.array([s * s]))[0],
        1e-9,
        2 * sigma2.mean[0] ** 0.5,
        epsabs=1e-11,
        limit=200,
    )[0]
    table.loc["sigma", ["estimate", "std_error"]] = (
        mean_sigma,
        np.sqrt(sigma2.mean[0] - mean_sigma**2),
    )
    min_ess = sampled.diagnostics["ess_bulk"].min().clip(max=2000)
    for stan in case["parameters"]:
        term = stan["term"]
        assert table.loc[term, "estimate"] == pytest.approx(stan["quadrature_mean"], rel=1e-6)
        assert table.loc[term, "std_error"] == pytest.approx(
            stan["quadrature_sd"], rel=1e-6 if term != "sigma" else 1e-5
        )
        actual = np.asarray(draws["sigma"] if term == "sigma" else draws["theta"].sel(term=term))
        assert abs(actual.mean() - stan["mean"]) < MAX_Z_SCORE * np.hypot(
            stan["mcse_mean"], stan["sd"] / min_ess**0.5
        )
        assert abs(actual.std() - stan["sd"]) < MAX_Z_SCORE * np.hypot(
            stan["mcse_sd"], stan["sd"] / min_ess**0.5
        )


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("Zelner", "Did you mean 'Zellner'"),
        ("Ridge", "missing 1 required"),
        ("Ridge(-1)", "above 0"),
        ("__import__('os').system('true')", "Cannot read the prior"),
        ("Independent({'x3': Normal(0, 1)})", "Unknown term in the prior 'x3'"),
        ("Independent(HalfCauchy(1))", "must be Normal"),
        ("Independent(sigma=Normal(0, 1))", "prior on σ must be"),
        ("NormalInverseGamma([0, 0], 1, 1, 1)", "3 coefficients"),
        ("NormalInverseGamma(0, [[1, 2, 0], [2, 1, 0], [0, 0, 1]], 1, 1)", "positive definite"),
        ("Laplace(1)", "no exact posterior"),
    ],
)
def test_invalid_priors_raise_input_error(prior, message):
    with pytest.raises(pr.InputError, match=message):
        fit_exact(prior)
