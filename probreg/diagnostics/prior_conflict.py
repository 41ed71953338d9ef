"""Prior-data conflict: are the least-squares estimates improbable under the prior?

The posterior is not used, because its σ grows to absorb a conflict in the coefficients.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, special

from probreg.linalg.arrays import Array, compute_r_factor, compute_squared_norms
from probreg.linalg.least_squares import Solution
from probreg.priors import ResolvedPrior
from probreg.priors.coefficient_distributions import CoefficientPrior, Normal
from probreg.priors.distributions import ProperSigmaPrior
from probreg.random_streams import create_rng

PRIOR_CONFLICT = "prior-data conflict"
ALL_COEFFICIENTS = "all coefficients"

_DRAW_COUNT = 20_000
_GRID_SIZE = 200
_INTERVAL = (0.025, 0.975)
_COLUMNS = ["parameter", "least_squares", "std_error", "prior_lower", "prior_upper", "p_value"]
_EMPTY_TABLE = pd.DataFrame(columns=_COLUMNS, dtype=float)

type Record = tuple[str, float, float, float, float, float]


def tabulate_prior_conflict(
    prior: ResolvedPrior | None, solution: Solution, known_sigma: float | None, seed: int
) -> pd.DataFrame:
    """Return a row for each parameter with a proper prior, and one for the joint test.

    The p-values have Bonferroni's adjustment for the number of rows.
    """
    records: list[Record] = []
    if prior is not None:
        rng = create_rng(seed, "prior conflict")
        if len(prior.rows):
            sigma, dof = (known_sigma, math.inf) if known_sigma else (solution.s, solution.dof)
            records += _compare_coefficients(prior, solution, sigma, dof, rng)
        if isinstance(prior.sigma, ProperSigmaPrior) and prior.sigma.fixed_value is None:
            records.append(_compare_sigma(prior.sigma, solution, rng))
    if not records:
        return _EMPTY_TABLE
    adjusted = [(*record[:-1], min(record[-1] * len(records), 1.0)) for record in records]
    return pd.DataFrame(adjusted, columns=_COLUMNS)


def _compare_coefficients(
    prior: ResolvedPrior, solution: Solution, sigma: float, dof: float, rng: np.random.Generator
) -> Iterator[Record]:
    names, combinations = _list_prior_combinations(prior, solution.intercept)
    estimates = combinations @ solution.theta
    std_errors = sigma * np.sqrt(compute_squared_norms(combinations @ solution.r_inverse))
    is_scaled = prior.family == "scaled"
    loadings = np.linalg.solve(prior.rows[:, ~prior.flat].T, combinations[:, ~prior.flat].T).T
    means, sds = loadings @ prior.target, np.sqrt(compute_squared_norms(loadings))
    sds *= sigma if is_scaled else 1
    scales = np.full(len(names), sigma if is_scaled else 1.0)  # of rows·θ − target
    for index, (estimate, std_error) in enumerate(zip(estimates, std_errors, strict=True)):
        if prior.is_gaussian or isinstance(prior.components[index], Normal):
            total_sd = math.hypot(sds[index], std_error)
            # Satterthwaite's degrees of freedom: only the part that scales with σ is estimated.
            total_dof = dof if is_scaled else dof / max((std_error / total_sd) ** 4, 1e-12)
            p_value = float(_compute_t_p_value(means[index], estimate, total_sd, total_dof))
            lower, upper = means[index] + sds[index] * special.ndtri(_INTERVAL)
        else:
            part = prior.components[index]
            draws = part.draw(_DRAW_COUNT, rng)
            t_test = partial(_compute_t_p_value, estimate=estimate, std_error=std_error, dof=dof)
            p_value = _compute_overlap_p_value(part, draws, estimate, t_test)
            lower, upper = np.quantile(draws, _INTERVAL)
            # The joint test replaces the part by a normal distribution that covers its tails.
            scales[index] = max(np.abs(draws - part.location).max() / part.nominal_sd / 3, 1)
        yield names[index], estimate, std_error, lower, upper, p_value
    if len(names) > 1:
        p_value = _compute_joint_p_value(prior, solution, scales, sigma, dof)
        yield ALL_COEFFICIENTS, math.nan, math.nan, math.nan, math.nan, p_value


def _list_prior_combinations(prior: ResolvedPrior, has_intercept: bool) -> tuple[list[str], Array]:
    """Return the coefficients that are not flat. A centered prior's intercept is centered too."""
    names = [term for term, is_flat in zip(prior.terms, prior.flat, strict=True) if not is_flat]
    combinations = np.eye(len(prior.terms))[~prior.flat]
    if has_intercept and not prior.flat[0] and prior.rows[0, 1:].any():
        names[0], combinations[0] = f"{names[0]} (centred)", prior.rows[0] / prior.rows[0, 0]
    return names, combinations


def _compute_joint_p_value(
    prior: ResolvedPrior, solution: Solution, scales: Array, sigma: float, dof: float
) -> float:
    """Return Box's test: the Mahalanobis distance of θ̂ in its prior predictive distribution.

    It detects a conflict that multicollinearity hides from the test of each coefficient.
    """
    factor = compute_r_factor(
        np.vstack([np.diag(scales), sigma * (prior.rows @ solution.r_inverse).T])
    )
    deviations = prior.rows @ solution.theta - prior.target
    statistic = compute_squared_norms(linalg.solve_triangular(factor, deviations, trans="T"))
    df = len(scales)
    if math.isinf(dof):
        return float(special.chdtrc(df, statistic))
    return float(special.fdtrc(df, dof, statistic / df))


def _compare_sigma(prior: ProperSigmaPrior, solution: Solution, rng: np.random.Generator) -> Record:
    def compute_chi2_p_value(sigma: Array) -> Array:
        lower_tail = special.chdtr(solution.dof, solution.rss / sigma**2)
        return np.asarray(2 * np.minimum(lower_tail, 1 - lower_tail))

    with np.errstate(over="ignore", divide="ignore"):  # a vague prior's draws may be 0 or inf
        draws = prior.draw(_DRAW_COUNT, rng)
        p_value = _compute_overlap_p_value(prior, draws, solution.s, compute_chi2_p_value)
    lower, upper = np.quantile(draws, _INTERVAL, method="nearest")
    return "sigma", solution.s, solution.s / math.sqrt(2 * solution.dof), lower, upper, p_value


def _compute_t_p_value(values: Array, estimate: float, std_error: float, dof: float) -> Array:
    return np.asarray(2 * special.stdtr(dof, -np.abs(values - estimate) / std_error))


def _compute_overlap_p_value(
    prior: CoefficientPrior | ProperSigmaPrior,
    draws: Array,
    estimate: float,
    compute_data_p_value: Callable[[Array], Array],
) -> float:
    """Return the largest α at which the prior's and the data's 1 − α intervals overlap.

    The prior's is its highest density interval. A tail area would put an estimate near 0 in
    conflict with HalfNormal(100) or Uniform(0, 100).
    """
    lower, upper = prior.support
    nearest = np.clip(estimate, np.nextafter(lower, upper), np.nextafter(upper, lower))
    log_densities = prior.compute_masked_log_density(draws)
    # The priors are unimodal, so the intervals first meet between the estimate and the mode.
    fractions = np.append(0, np.geomspace(1e-6, 1, _GRID_SIZE))
    offsets = (draws[log_densities.argmax()] - nearest) * np.append(fractions, 1 - fractions)
    grid = nearest + offsets
    ranks = np.searchsorted(
        np.sort(log_densities), prior.compute_masked_log_density(grid), side="right"
    )
    return float(np.minimum(ranks / len(draws), compute_data_p_value(grid)).max())
