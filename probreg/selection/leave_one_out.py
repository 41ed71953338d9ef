"""Leave-one-out cross-validation from a single fit: in closed form, or by importance sampling.

A row of leverage 1 cannot be predicted from the others.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from probreg.adapters.inference_data import compute_pointwise_log_likelihood
from probreg.backends import exact
from probreg.design.design import Design
from probreg.errors import CannotFitError
from probreg.library_isolation import suppress_warnings
from probreg.linalg import extended_precision
from probreg.linalg.arrays import BLOCK_CELLS, Array, compute_squared_norms, iter_slices
from probreg.linalg.rows import Rows
from probreg.mcmc.draws import Draws
from probreg.priors import ResolvedPrior

_MIN_SMOOTHED_ROWS = 50
_MAX_LOG_WEIGHT_VARIANCE = 0.1  # up to this, importance sampling is safe without smoothing
_MAX_UNSMOOTHED_ELEMENTS = 2**23  # rows x draws
_MIN_DRAW_COUNT = 250
_MAX_LEVERAGE = 1 - 1e-9
_CANCELLATION_THRESHOLD = 1e-6  # a difference this small, relative to its terms, is inaccurate


class PSISEstimate(NamedTuple):
    pointwise_elpd: Array  # each row's ln p(yᵢ | the other rows)
    max_pareto_k: float  # over the smoothed rows
    smoothed_row_count: int


def select_rows(design: Design, selection: Array) -> Design:
    """Return the rows at the indices or mask `selection`, with the encoding of all the rows."""
    observations = design.observations
    rows, positions = observations.rows[selection], observations.positions[selection]
    return Design.from_observations(replace(observations, rows=rows, positions=positions))


def compute_loo_mse(design: Design) -> float:
    """Return PRESS/N, the mean of (eᵢ / (1 − hᵢ))², which is least squares' leave-one-out MSE."""
    if not design.has_solution:
        return math.nan
    rows = design.rows
    leverages = compute_squared_norms(rows.compute_orthonormal_basis(design.solution.r_inverse))
    if leverages.max() > _MAX_LEVERAGE:
        return math.inf
    return float(np.mean((rows.whiten(design.residuals) / (1 - leverages)) ** 2))


def compute_exact_elpd(design: Design, posterior: exact.AnyPosterior) -> Array:
    """Return each row's ln p(yᵢ | the other rows), with the prior as resolved on all the rows."""
    rows, conditional = design.rows, posterior.conditional
    if posterior.dof <= 1:
        return np.full(len(rows), -math.inf)
    loadings = rows.compute_orthonormal_basis(conditional.basis)
    residuals = _compute_weighted_residuals(rows, posterior.reference_theta, conditional.offset)
    with np.errstate(all="ignore"):
        blocks = [
            _compute_log_predictive_density(posterior, loadings[block], residuals[block])
            for block in iter_slices(len(rows), 2048)
        ]
    elpd = np.concatenate(blocks) + np.log(rows.precisions) / 2  # the Jacobian from √w·y to y
    for index in np.flatnonzero(np.isnan(elpd)).tolist():
        elpd[index] = posterior.log_evidence - _refit_log_evidence(design, conditional.prior, index)
    return np.asarray(elpd)


def estimate_psis_elpd(design: Design, draws: Draws, exact_elpd: Array | None) -> PSISEstimate:
    """Apply ArviZ's Pareto-smoothed importance sampling to the most influential rows.

    Those are where importance sampling can fail, and PSIS costs rows x draws. The other rows take
    `exact_elpd` or, without it, plain importance sampling: their weights need no smoothing.
    """
    rows = design.rows
    residuals = _compute_weighted_residuals(rows, draws.reference_theta, draws.mean)
    variances = _approximate_log_weight_variances(rows, residuals, draws)
    if exact_elpd is None:
        elpd = _estimate_unsmoothed_elpd(rows, residuals, draws)
        count = max(_MIN_SMOOTHED_ROWS, int(np.sum(variances > _MAX_LOG_WEIGHT_VARIANCE)))
    else:
        elpd, count = exact_elpd.copy(), _MIN_SMOOTHED_ROWS
    indices = np.sort(np.argsort(-variances)[:count])
    log_likelihood = compute_pointwise_log_likelihood(select_rows(design, indices), draws)
    with suppress_warnings():
        from arviz_stats.base import array_stats

        elpd[indices], pareto_k, _ = array_stats.loo(log_likelihood, chain_axis=0, draw_axis=1)
    return PSISEstimate(elpd, float(np.max(pareto_k)), len(indices))


def _compute_weighted_residuals(rows: Rows, reference_theta: Array, deviation: Array) -> Array:
    """Return √w·(y − X(reference_theta + deviation)), accurately even for a tiny `deviation`."""
    return rows.whiten(
        extended_precision.compute_residuals(rows, reference_theta) - rows.multiply(deviation)
    )


def _approximate_log_weight_variances(rows: Rows, residuals: Array, draws: Draws) -> Array:
    """Approximate the posterior variance of each row's log-likelihood."""
    sigma2 = np.median(draws.sigma) ** 2
    leverages = (
        compute_squared_norms(rows.compute_orthonormal_basis(draws.covariance_factor)) / sigma2
    )
    z2 = residuals**2 / sigma2
    sigma_term = (z2 - 1) ** 2 * np.log(draws.sigma).var()
    return np.asarray(z2 * leverages + leverages**2 / 2 + sigma_term)


def _estimate_unsmoothed_elpd(rows: Rows, residuals: Array, draws: Draws) -> Array:
    """Estimate 1/p(yᵢ | the other rows) as the posterior mean of 1/p(yᵢ | θ, σ).

    The Monte Carlo error of the total elpd does not grow with N, so a large N thins the draws.
    """
    step = math.ceil(draws.sigma.size / max(_MAX_UNSMOOTHED_ELEMENTS / len(rows), _MIN_DRAW_COUNT))
    deviations, sigma = (draws.pooled_deviations - draws.mean)[::step], draws.sigma.ravel()[::step]
    deviations, blocks = deviations - deviations.mean(axis=0), []
    for block in iter_slices(len(rows), max(BLOCK_CELLS // len(sigma), 1)):
        z = (residuals[block, None] - rows[block].compute_orthonormal_basis(deviations.T)) / sigma
        with np.errstate(over="ignore"):  # a row that overflows is among those that are smoothed
            blocks.append(-np.log(np.exp(z**2 / 2) @ sigma / len(sigma)))
    return np.asarray(np.concatenate(blocks) + np.log(rows.precisions / (2 * math.pi)) / 2)


def _compute_log_predictive_density(
    posterior: exact.AnyPosterior, loadings: Array, residuals: Array
) -> Array:
    """Return the leave-one-out log density of each √w·yᵢ, by a rank-one downdate.

    It is nan where a row is too influential for the downdate to be accurate.
    """
    if isinstance(posterior, exact.ConjugatePosterior):
        one_minus_h, dof = 1 - compute_squared_norms(loadings), posterior.dof - 1
        loo_rss = posterior.sum_of_squares - residuals**2 / one_minus_h
        loo_rss[one_minus_h < _CANCELLATION_THRESHOLD] = np.nan
        loo_rss[loo_rss < _CANCELLATION_THRESHOLD * posterior.sum_of_squares] = np.nan
        scale = np.sqrt(loo_rss / dof / one_minus_h)
        return np.asarray(stats.t.logpdf(residuals / one_minus_h, dof, scale=scale))
    # 1/p(yᵢ | the other rows) is the posterior mean of 1/p(yᵢ | the other rows, σ).
    grid, conditional = posterior.grid, posterior.conditional
    one_minus_h = 1 - loadings**2 @ (1 / conditional.compute_precisions(grid.sigma)).T
    errors = residuals[:, None] - loadings @ conditional.compute_means(grid.sigma).T
    variances = one_minus_h * grid.sigma**2
    log_precisions = np.log(one_minus_h**2 / (2 * math.pi * variances))
    log_integrand = grid.log_weights - (log_precisions - errors**2 / variances) / 2
    log_density = -special.logsumexp(log_integrand, axis=1)
    # Leaving out an outlier can move the posterior of σ below the quadrature grid.
    is_off_grid = (
        log_integrand[:, grid.endpoint_indices].max(axis=1, initial=-math.inf) + log_density > -20
    )
    has_cancelled = one_minus_h.min(axis=1) < _CANCELLATION_THRESHOLD
    return np.where(is_off_grid | has_cancelled, np.nan, log_density)


def _refit_log_evidence(design: Design, prior: ResolvedPrior, omitted_index: int) -> float:
    """Return ln p(the other rows) by refitting, or inf if their posterior is improper."""
    remaining = select_rows(design, np.arange(design.n) != omitted_index)
    try:
        return exact.compute_posterior(remaining.get_qr_factor(prior), prior).log_evidence
    except CannotFitError:
        return math.inf
