"""A posterior predictive check: each draw's standardized errors against standard normal noise."""

import math

import numpy as np
import pandas as pd
from scipy import special

from probreg.adapters.base import Adapter, BackendOptions
from probreg.adapters.bayesian import ExactAdapter
from probreg.linalg.arrays import BLOCK_CELLS, Array, iter_slices
from probreg.mcmc.draws import Draws
from probreg.mcmc.settings import SamplerSettings
from probreg.priors import Reference
from probreg.random_streams import create_rng

_DISCREPANCIES = ("largest residual", "skewness", "lag-1 autocorrelation", "spread against mean")
_MAX_DRAW_COUNT, _MIN_DRAW_COUNT, _MAX_CELLS = 1000, 40, 200_000
_REPLICATE_COUNT = 1000
_MIN_ASYMPTOTIC_ROW_COUNT = 200  # from this size, a mean over the rows is approximately normal


def run_predictive_check(
    adapter: Adapter, residuals: Array, fitted: Array, seed: int
) -> pd.DataFrame:
    """Standardized replicates have one distribution under every draw, so all draws share a set."""
    design, rng = adapter.design, create_rng(seed, "predictive")
    rows, solution = design.rows, design.solution
    count = min(max(_MAX_CELLS // design.n, _MIN_DRAW_COUNT), _MAX_DRAW_COUNT)
    sample = _sample_posterior(adapter, count, seed)
    draw_indices = rng.choice(sample.sigma.size, min(count, sample.sigma.size), replace=False)
    shifts = sample.pooled_deviations[draw_indices] + (
        sample.reference_theta - solution.theta - solution.theta_remainder
    )
    sigma, rank_scores = sample.sigma.ravel()[draw_indices], np.empty(design.n)
    rank_scores[np.argsort(fitted)] = np.linspace(-1, 1, design.n)
    rank_scores /= rank_scores.std()
    blocks = []
    for block in iter_slices(len(draw_indices), max(BLOCK_CELLS // (2 * design.n), 4)):
        errors = rows.whiten(residuals[:, None] - rows.multiply(shifts[block].T)).T
        errors /= sigma[block, None]
        blocks.append(_compute_discrepancies(errors, rank_scores))
    observed, replicated = np.hstack(blocks), np.sort(_simulate_discrepancies(rank_scores, rng))
    lower_tails = (
        np.array(list(map(np.searchsorted, replicated, observed, strict=True))) / _REPLICATE_COUNT
    )
    table = pd.DataFrame({
        "discrepancy": _DISCREPANCIES,
        "observed": observed.mean(axis=1),
        "replicated": replicated.mean(axis=1),
        "p_value": 1 - lower_tails.mean(axis=1),
    })  # fmt: skip
    return table if solution.column_count > solution.intercept else table.head(3)


def _sample_posterior(adapter: Adapter, count: int, seed: int) -> Draws:
    """Return the fit's draws, or for a frequentist fit those under the reference prior."""
    if adapter.options.prior is not None:
        return adapter.sample()
    design, sigma = adapter.design, adapter.options.sigma
    prior = Reference().resolve(design.qr_factor, design.terms)
    prior = prior if sigma is None else prior.freeze_sigma(sigma)
    settings = SamplerSettings(draws=math.ceil(count / 2), chains=2, seed=seed)
    return ExactAdapter.from_design(
        design, BackendOptions(prior, sigma, sampler_settings=settings)
    ).sample()


def _compute_discrepancies(errors: Array, rank_scores: Array) -> Array:
    n, magnitudes = len(rank_scores), np.abs(errors)
    return np.array([
        magnitudes.max(axis=1),
        np.einsum("ij,ij,ij->i", errors, errors, errors) / n,
        np.einsum("ij,ij->i", errors[:, 1:], errors[:, :-1]) / (n - 1),
        magnitudes @ rank_scores / n,
    ])  # fmt: skip


def _simulate_discrepancies(rank_scores: Array, rng: np.random.Generator) -> Array:
    """Return the discrepancies of normal noise: simulated, or quantiles of their distributions."""
    n = len(rank_scores)
    if n < _MIN_ASYMPTOTIC_ROW_COUNT:
        return _compute_discrepancies(rng.standard_normal((_REPLICATE_COUNT, n)), rank_scores)
    levels = (np.arange(_REPLICATE_COUNT) + 0.5) / _REPLICATE_COUNT
    largest = -special.ndtri(-np.expm1(np.log(levels) / n) / 2)
    variances = [15 / n, 1 / (n - 1), (1 - 2 / math.pi) / n]
    return np.vstack([largest, np.outer(np.sqrt(variances), special.ndtri(levels))])
