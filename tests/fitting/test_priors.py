"""Comparisons under informative priors, prior sweeps, and audits of external draws."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Lasso

import probreg as pr
from probreg.mcmc import nuts
from tests.support import K, Y, get_backend_fit, get_design, prepend_ones_column, simulate_dataset

DATA = simulate_dataset(25, 2).assign(g=list("abc" * 9)[:25])
MLE_STATISTICS = ["loglik", "aic", "bic", "r_squared"]
FORMULA = "y ~ x1 + x2"


@pytest.mark.parametrize("n", [4, 25, 5000])
@pytest.mark.parametrize(
    "prior",
    [
        "Ridge(5)",
        "Zellner",
        "WeaklyInformative",
        "NormalInverseGamma(50, 1e-8, 3, 2)",
        "Independent(Normal(0, 1e-6), HalfCauchy(1))",
        "Independent(Normal(40, 0.5), Exponential(1))",
        "Independent({'x1': Normal(3, 0.01)}, HalfCauchy(2.5))",
    ],
)
def test_comparison_is_ok_under_tight_and_conflicting_priors(prior, n):
    comparison = pr.compare(FORMULA, simulate_dataset(n, 2), prior=prior)
    assert comparison.ok, comparison


def test_prior_effect_is_reported_in_standard_errors(stackloss):
    comparison = pr.compare(
        "STACKLOSS ~ .", stackloss, prior="Independent(Normal(0, 10), HalfCauchy(10))"
    )
    row = comparison.reconciliation.set_index(["quantity", "backend"]).loc[
        "estimate[Intercept]", "exact"
    ]
    assert -39.92 + row["prior"] == pytest.approx(-14, abs=1)
    assert row["prior_in_se"] == pytest.approx(row["prior"] / 11.896, rel=1e-4)
    assert "The prior dominates the data: it moves Intercept from -39.92" in comparison.explanation
    assert (
        "at most 0.0"
        in pr.compare("STACKLOSS ~ .", stackloss, prior="WeaklyInformative").explanation
    )


def compare_bimodal(distance):
    y = np.tile([-1.0, 1.0], 15)
    return pr.compare(
        "y ~ 1", {"y": y}, prior=f"Independent(Normal({distance}, 1))", backends=["ols", "exact"]
    )


def test_a_missed_mode_is_not_ok(monkeypatch):
    comparison = compare_bimodal(12.5)
    posterior = comparison.fits["exact"].native
    [antimode], exact_draws = (
        posterior.antimodes,
        get_backend_fit(comparison.fits["exact"]).adapter.sample(),
    )
    minor_mass = min(lower_mass := posterior.sigma2.cdf(posterior.antimodes)[0], 1 - lower_mass)
    assert 0.004 < minor_mass < 0.04
    theta = get_design(comparison).solution.theta + exact_draws.deviations
    assert comparison.audit({"Intercept": theta[..., 0], "sigma": exact_draws.sigma}).ok
    major_indices = np.flatnonzero(
        (exact_draws.sigma.ravel() ** 2 < antimode) == (lower_mass > 0.5)
    )
    indices = np.resize(major_indices, (4, 1000))
    single_mode_draws = replace(
        exact_draws,
        deviations=exact_draws.pooled_deviations[indices],
        sigma=exact_draws.sigma.ravel()[indices],
    )
    monkeypatch.setattr(nuts, "sample_posterior", lambda *args: single_mode_draws)
    missed = pr.compare("y ~ 1", {"y": get_design(comparison).rows.y}, prior=comparison.prior)
    assert not get_backend_fit(missed.fits["pymc"]).sampler_failures
    assert not missed.ok


def test_bayesian_lasso_is_verified_and_its_mode_matches_the_lasso():
    data = simulate_dataset(40, 5, seed=2)
    comparison = pr.compare("y ~ .", data, prior="Laplace(0.08)")
    uncertain = comparison.reconciliation.query("quantity not in @MLE_STATISTICS")
    table, verdicts = (
        comparison.lasso,
        uncertain.groupby("backend")["verdict"].agg(set),
    )
    assert verdicts.to_dict() == {"mle": {"explained"}, "pymc": {"explained"}}
    assert comparison.ok
    assert "importance sample" in comparison.explanation
    reference = Lasso(table["alpha"][0], tol=1e-13).fit(data.drop(columns="y"), data["y"])
    np.testing.assert_allclose(table["lasso"], [reference.intercept_, *reference.coef_], atol=1e-8)
    np.testing.assert_allclose(table["posterior_mode"], table["lasso"], atol=1e-5)
    residuals = data["y"] - prepend_ones_column(data.drop(columns="y")) @ table["lasso"]
    assert table["alpha"][0] == pytest.approx(np.mean(residuals**2) / 40 / 0.08, rel=1e-5)
    assert (table["posterior_mode"] == 0).any()
    assert (table["posterior_mean"] != 0).all()


def test_exact_fit_has_a_posterior_under_an_inverse_gamma_prior():
    comparison = pr.compare(
        "y ~ x", {"x": K, "y": 3 + 2 * K}, prior="NormalInverseGamma(0, 9, 2, 1)"
    )
    assert len(comparison.fits) == 4
    assert comparison.ok
    with pytest.raises(pr.InputError, match="posterior does not exist"):
        pr.fit("y ~ x", {"x": K[:3], "y": Y[:3]}, prior="FlatSigma", backend="pymc")


def test_sweeps_run_from_the_mle_to_the_prior():
    prior = "Independent({'x1': Normal(5, 1)})"
    slope = pr.prior_sweep(FORMULA, DATA, prior, strengths=[1e-9, 30, 1e9]).table.query(
        "term == 'x1'"
    )
    np.testing.assert_allclose(slope["estimate"].iloc[[0, 2]], [slope["mle"].iloc[0], 5], rtol=1e-6)
    assert slope["estimate"].is_monotonic_increasing
    slope = pr.prior_sweep(FORMULA, simulate_dataset(9000, 2), prior, n=[9, 300, 9000]).table.query(
        "term == 'x1'"
    )
    assert (slope["estimate"] - slope["mle"]).abs().is_monotonic_decreasing
    with pytest.raises(pr.InputError, match="no strength"):
        pr.prior_sweep(FORMULA, DATA, "Reference")


def run_gibbs_sampler(x, y, prior_sd, seed):
    """An independent sampler for Normal(0, prior_sd) coefficients and a flat log σ."""
    rng, sigma, samples = np.random.default_rng(seed), 1.0, []
    for _ in range(4400):
        covariance = np.linalg.inv(x.T @ x / sigma**2 + np.eye(x.shape[1]) / prior_sd**2)
        theta = rng.multivariate_normal(covariance @ x.T @ y / sigma**2, covariance)
        sigma = np.sqrt(np.sum((y - x @ theta) ** 2) / rng.chisquare(len(y)))
        samples.append([*theta, sigma])
    return np.reshape(samples[400:], (4, 1000, -1))


def test_audit_checks_external_draws_against_the_given_prior():
    comparison = pr.compare("y ~ g + x1", DATA, backends=["mle", "ols"])
    draws = run_gibbs_sampler(get_design(comparison).rows.to_matrix(), DATA["y"].to_numpy(), 1.0, 0)
    axes = ("chain", "draw")
    bambi_draws = xr.Dataset(
        {
            "sigma": (axes, draws[..., 4]),
            "x1": (axes, draws[..., 3]),
            "g": ((*axes, "g_dim"), draws[..., [2, 1]]),
            "Intercept": (axes, draws[..., 0]),
        },
        {"g_dim": ["c", "b"]},
    )
    audited = comparison.audit(
        xr.DataTree.from_dict({"posterior": bambi_draws}), "Independent(Normal(0, 1))"
    )
    assert audited.ok
    assert list(audited.fits) == ["mle", "ols", "audited", "exact"]
    assert not comparison.audit(bambi_draws, "Independent(Normal(0, 2))").ok
    array_draws = {"a": draws[..., 0], "b": draws[..., 1:4], "s": draws[..., 4]}
    assert comparison.audit(
        array_draws, "Independent(Normal(0, 1))", coefficients=["a", "b"], sigma="s"
    ).ok
    with pytest.raises(pr.InputError, match="Cannot find 'Intercept'"):
        comparison.audit(array_draws, sigma="s")
    with pytest.raises(pr.InputError, match="3 coefficients"):
        comparison.audit(array_draws, coefficients="b", sigma="s")


def test_native_inference_data_passes_the_audit(comparison):
    assert comparison.audit(comparison.fits["pymc"].native.idata).ok


def test_a_centred_intercept_has_no_prior_mean_while_a_slope_is_flat():
    prior = "Independent({'Intercept': Normal(17, 1), 'x1': Normal(3, 1)}, centred=True)"
    means = [
        pr.prior_sweep(formula, DATA, prior, strengths=1).table["prior_mean"]
        for formula in ("y ~ x1", FORMULA)
    ]
    np.testing.assert_allclose(means[0], [17 - 3 * DATA["x1"].mean(), 3])
    np.testing.assert_allclose(means[1], [np.nan, 3, np.nan])


def test_a_tight_prior_dominates_even_where_it_agrees_with_the_data():
    prior = "Independent({'k': Normal(1.9964, 0.001)})"
    comparison = pr.compare("y ~ k", {"y": Y, "k": K}, prior=prior, backends=["exact"])
    assert "dominates the data: it narrows the standard error of k" in comparison.explanation
