"""The importance-sampled reference posterior, tested against rejection sampling."""

import numpy as np
import pytest
from scipy import stats

import probreg as pr
from probreg.reconciliation import importance_sampling
from tests.support import (
    MAX_Z_SCORE,
    get_backend_fit,
    get_design,
    prepend_ones_column,
    simulate_dataset,
)

DATA = simulate_dataset(25, 1).assign(y=lambda data: data["y"] + 0.6 * data["x1"])
OLS_COMPARISON = pr.compare("y ~ x1", DATA, backends=["ols"])
# The prior on the slope, one that could be mistaken for it, and the first's density.
CASES = {
    "Laplace": ("Laplace(0.15)", "Laplace(0.3)", stats.laplace(0, 0.15)),
    "StudentT": ("StudentT(3, 0, 0.2)", "StudentT(3, 0, 0.5)", stats.t(3, 0, 0.2)),
    "LogNormal": ("LogNormal(-1, 0.5)", "LogNormal(-1, 1)", stats.lognorm(0.5, scale=np.exp(-1))),
    "HalfNormal": ("HalfNormal(0.3)", "HalfNormal(0.6)", stats.halfnorm(scale=0.3)),
    "Uniform": ("Uniform(0, 0.5)", "Uniform(0, 0.6)", stats.uniform(0, 0.5)),
}


def to_model_prior(text):
    return text if text.startswith("Laplace") else f"Independent({{'x1': {text}}})"


def sample_by_rejection(slope_prior, seed=0):
    """Return independent draws: flat-prior draws, accepted in proportion to the prior density."""
    rng, x, size = np.random.default_rng(seed), prepend_ones_column(DATA["x1"]), 600_000
    theta_hat, [rss], *_ = np.linalg.lstsq(x, DATA["y"])
    sigma = np.sqrt(rss / rng.chisquare(len(x) - 2, size))
    theta = theta_hat + sigma[:, None] * rng.multivariate_normal(
        [0, 0], np.linalg.inv(x.T @ x), size
    )
    density = slope_prior.pdf(theta[:, 1])
    accepted = np.flatnonzero(rng.uniform(0, density.max(), size) < density)[:4000].reshape(4, 1000)
    return {"Intercept": theta[accepted, 0], "x1": theta[accepted, 1], "sigma": sigma[accepted]}


@pytest.mark.parametrize("name", CASES)
def test_audit_accepts_the_true_prior_and_rejects_a_wrong_one(name):
    true_prior, wrong_prior, slope_prior = CASES[name]
    draws = sample_by_rejection(slope_prior)
    true_audit = OLS_COMPARISON.audit(draws, to_model_prior(true_prior))
    wrong_audit = OLS_COMPARISON.audit(draws, to_model_prior(wrong_prior))
    assert set(true_audit.reconciliation["verdict"]) == {"explained"}
    assert "match an independent importance sample" in true_audit.explanation
    assert "match the exact posterior" not in true_audit.explanation
    assert not get_backend_fit(wrong_audit.fits["audited"]).sampler_failures
    assert not wrong_audit.ok


def test_effective_sizes_match_the_variance_across_runs():
    design = get_design(OLS_COMPARISON)
    prior = pr.priors.parse(to_model_prior("Uniform(0, 0.1)")).resolve(
        design.qr_factor, design.terms
    )
    means, variances, run_count = [], [], 60
    for seed in range(run_count):
        draws = importance_sampling.draw_importance_sample(
            design.qr_factor, prior, np.random.default_rng(seed)
        )
        means.append(draws.pooled_deviations.mean(axis=0))
        variances.append(
            draws.pooled_deviations.var(axis=0)
            / draws.compute_effective_sizes(draws.pooled_deviations)
        )
    ratios = np.var(means, axis=0, ddof=1) / np.mean(variances, axis=0)
    assert np.abs(np.log(ratios)).max() < MAX_Z_SCORE * np.sqrt(2 / run_count)


def test_importance_sampling_error_widens_the_tolerance(monkeypatch):
    true_prior, _, slope_prior = CASES["Laplace"]
    for name, value in {"_PROPOSAL_COUNTS": [60], "MIN_EFFECTIVE_SIZE": 1}.items():
        monkeypatch.setattr(importance_sampling, name, value)
    draws = sample_by_rejection(slope_prior)
    assert OLS_COMPARISON.audit(draws, true_prior).ok
    monkeypatch.setattr(
        importance_sampling.ImportanceSample, "compute_effective_sizes", lambda self, series: np.inf
    )
    assert not OLS_COMPARISON.audit(draws, true_prior).ok


def test_draws_are_unrefereed_if_the_weights_degenerate():
    data = simulate_dataset(100, 40).assign(
        y=lambda data: -data.drop(columns="y").sum(axis=1) + data["y"]
    )
    rng, names = np.random.default_rng(0), ["Intercept", *data.columns[:-1], "sigma"]
    draws = {name: rng.uniform(1, 2, (4, 250)) for name in names}
    audit = pr.compare("y ~ .", data, backends=["ols"]).audit(draws, "Independent(HalfNormal(1))")
    verdicts = audit.reconciliation.set_index("quantity")["verdict"]
    assert verdicts["estimate[x1]"] == verdicts["sigma2"] == "unrefereed"
    assert "unrefereed" in audit.explanation
