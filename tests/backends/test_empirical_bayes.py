import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.linear_model import BayesianRidge

import probreg as pr
from tests.support import simulate_dataset

FLAT_HYPERPRIORS = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)


def fit_empirical_bayes(formula, data, **options):
    return pr.fit(formula, data, backend="exact", prior="EmpiricalBayes", **options)


@pytest.mark.parametrize(("n", "p"), [(40, 6), (9, 3), (2000, 4), (12, 14)])
def test_estimates_match_scikit_learn_bayesian_ridge(n, p):
    data = simulate_dataset(n, p, seed=1, correlation=0.9)
    x, fitted = data.drop(columns="y"), fit_empirical_bayes("y ~ 0 + .", data)
    reference = BayesianRidge(
        fit_intercept=False, tol=1e-13, max_iter=10**4, **FLAT_HYPERPRIORS
    ).fit(x, data["y"])
    assert fitted.prior.alpha == pytest.approx(reference.lambda_, rel=1e-7)
    assert fitted.prior.noise_sd == pytest.approx(reference.alpha_**-0.5, rel=1e-7)
    gamma = reference.lambda_ * reference.coef_ @ reference.coef_
    assert fitted.prior.effective_parameters == pytest.approx(gamma, rel=1e-7)
    np.testing.assert_allclose(fitted.coefficients["estimate"], reference.coef_, rtol=1e-6)
    np.testing.assert_allclose(fitted.covariance, reference.sigma_, rtol=1e-6)


@pytest.mark.parametrize("sigma", [None, 0.4])
@pytest.mark.parametrize(("n", "p"), [(20, 3), (12, 14)])
def test_estimates_maximize_the_marginal_likelihood_with_a_flat_intercept(n, p, sigma):
    data = simulate_dataset(n, p, seed=1, correlation=0.9)
    contrasts = np.linalg.svd(np.ones((1, n)))[2][1:]
    x, y = contrasts @ data.drop(columns="y").to_numpy(), contrasts @ data["y"]

    def compute_loss(log_parameters):
        covariance = x @ x.T / np.exp(log_parameters[0]) + (
            sigma or np.exp(log_parameters[1])
        ) ** 2 * np.eye(n - 1)
        return -stats.multivariate_normal(cov=covariance).logpdf(y)

    alpha, best_sigma = np.exp(optimize.minimize(compute_loss, [0, 0]).x)
    prior = fit_empirical_bayes("y ~ .", data, sigma=sigma).prior
    assert [prior.alpha, prior.noise_sd] == pytest.approx([alpha, sigma or best_sigma], rel=1e-3)
    assert repr(prior).endswith("known" if sigma else "estimated")


@pytest.mark.parametrize("sigma", [None, 0.4])
def test_a_resolved_prior_keeps_alpha_and_sigma(sigma):
    data = simulate_dataset(30, 3)
    first = fit_empirical_bayes("y ~ .", data[:15], sigma=sigma)
    later = pr.fit("y ~ .", data[:15], backend="exact", prior=first.prior).update(data[15:])
    assert repr(later.prior) == repr(first.prior)
    slopes = dict.fromkeys(first.terms[1:], pr.priors.Normal(0, first.prior.alpha**-0.5))
    options = {"prior": pr.priors.Independent(slopes), "sigma": first.prior.noise_sd}
    full_fit = pr.fit("y ~ .", data, backend="exact", **options)
    np.testing.assert_allclose(later.covariance, full_fit.covariance)


def test_comparison_does_not_treat_estimated_sigma_as_known():
    data = simulate_dataset(30, 3)
    comparison = pr.compare("y ~ .", data[:20], prior="EmpiricalBayes").update(data[20:])
    assert comparison.ok
    assert "known" not in repr(comparison)
    assert "N − D − 2" not in repr(comparison)
    noise = comparison.noise.set_index("backend")
    assert noise.loc["ols", "divisor"] == 26
    assert noise.loc[["pymc", "exact"], "lower"].isna().all()
    rows = comparison.reconciliation.query("backend == 'exact'").set_index("quantity")
    assert rows.loc["sigma2", "convention"] == 0
    z_minus_t = stats.norm.ppf(0.975) - stats.t.ppf(0.975, 26)
    error = comparison.fits["ols"].coefficients["std_error"][1]
    assert rows.loc["upper[x1]", "convention"] == pytest.approx(z_minus_t * error)


def test_boundary_solutions_are_reported():
    unrelated = fit_empirical_bayes("y ~ x", {"x": [1, 2, 3, 4], "y": [1, -1, -1, 1]})
    assert "every slope is shrunk to 0" in " ".join(repr(unrelated).split())
    assert unrelated.prior.noise_sd**2 == pytest.approx(4 / 3)
    noiseless_data = {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}
    prior: pr.priors.ResolvedPrior = fit_empirical_bayes("y ~ x", noiseless_data).prior
    assert "σ → 0" in prior.notes[0]
    with pytest.raises(pr.InputError, match="does not vary"):
        fit_empirical_bayes("y ~ x", {"x": [1], "y": [3]})
