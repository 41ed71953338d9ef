"""Bounds on the rounding error between two stable solvers, given the design's conditioning.

Every back end centers the data, so an offset causes no error until θ is transformed back. Only an
update merges QR factors that are not centered.
"""

import math

import numpy as np

from probreg.linalg.arrays import EPSILON, Array
from probreg.linalg.least_squares import Solution

_MIN_TOLERANCE = 1e-10  # relative: large fits that skip refinement keep 12 digits


def compute_estimate_tolerance(solution: Solution, rows: Array) -> Array:
    """Return the absolute tolerance of each element of rows·θ."""
    solver_error = _compute_fitted_value_tolerance(solution) * np.linalg.norm(
        rows @ solution.r_inverse, axis=1
    )
    tolerance = solver_error + 8 * EPSILON * (np.abs(rows) @ np.abs(solution.theta))
    if solution.intercept:
        tolerance += 8 * solution.rounding_error * np.abs(rows[:, 0] / solution.r[0, 0])
    return np.asarray(tolerance)


def compute_rss_tolerance(solution: Solution) -> float:
    """Return the relative tolerance of RSS."""
    if solution.is_exact:
        return _MIN_TOLERANCE
    residual_norm = math.sqrt(solution.rss)
    return (
        _MIN_TOLERANCE
        + 40 * _compute_storage_error(solution) / residual_norm
        + (_compute_fitted_value_tolerance(solution) / residual_norm) ** 2
    )


def compute_variance_tolerance(solution: Solution) -> float:
    """Return the relative tolerance of a variance."""
    return compute_rss_tolerance(solution) + 80 * EPSILON * solution.condition_number


def _get_first_centered_index(solution: Solution) -> int:
    return int(solution.intercept and not solution.is_from_factor_only)


def _compute_column_norms(solution: Solution) -> Array:
    """Return the norms of the centered columns."""
    first_index = _get_first_centered_index(solution)
    return np.asarray(np.linalg.norm(solution.r[first_index:, first_index:], axis=0))


def _compute_storage_error(solution: Solution) -> float:
    """Return the norm of the residual error from storing the centered data in double precision."""
    term_norms = _compute_column_norms(solution) @ np.abs(
        solution.theta[_get_first_centered_index(solution) :]
    )
    term_norms += solution.rounding_error  # the error of centering a constant response
    return EPSILON * (
        math.sqrt(solution.explained_sum_of_squares + solution.rss) + float(term_norms)
    )


def _compute_fitted_value_tolerance(solution: Solution) -> float:
    first_index, residual_norm = _get_first_centered_index(solution), math.sqrt(solution.rss)
    condition = (
        float(
            np.linalg.norm(
                solution.r_inverse[first_index:, first_index:]
                * _compute_column_norms(solution)[:, None]
            )
        )
        + 1
    )
    error_growth = 20 + math.sqrt(solution.n)  # the rounding error of a sum of N terms grows as √N
    rounding_error = _compute_storage_error(solution) + EPSILON * condition * residual_norm
    return error_growth * rounding_error + _MIN_TOLERANCE * residual_norm / math.sqrt(solution.n)
