"""The least-squares solution from a QR factor, with a rank check and iterative refinement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from probreg import limits
from probreg.errors import CannotFitError, InputError, format_count, quote_names
from probreg.linalg import extended_precision
from probreg.linalg.arrays import EPSILON, Array, compute_squared_norms, make_read_only
from probreg.linalg.qr_factor import QRFactor
from probreg.linalg.rank import RANK_TOLERANCE, find_dependent_columns
from probreg.linalg.rows import RowSource
from probreg.parallel import limit_blas_threads

_RSS_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Solution:
    """The least-squares solution, a sufficient statistic: RSS(θ) = rss + ‖R(θ − theta)‖²."""

    theta: Array
    theta_remainder: Array  # the exact solution minus `theta`, its rounding to doubles
    rss: float
    r: Array  # (D, D), upper triangular, RᵀR = XᵀWX
    r_inverse: Array  # R⁻¹, so that G = (XᵀWX)⁻¹ = R⁻¹·R⁻ᵀ
    n: int
    log_weight_sum: float
    intercept: bool
    # No rows to refine on, as after an update, so large offsets cost digits.
    is_from_factor_only: bool = False

    @property
    def column_count(self) -> int:
        return len(self.theta)

    @property
    def extended_theta(self) -> extended_precision.Pair:
        return self.theta, self.theta_remainder

    @property
    def dof(self) -> int:
        """ν = N − D."""
        return self.n - self.column_count

    @property
    def is_exact(self) -> bool:
        return self.rss == 0

    @property
    def s(self) -> float:
        """The residual standard error, √(RSS/ν)."""
        return math.sqrt(self.rss / self.dof)

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(compute_squared_norms(self.r.T))

    @cached_property
    def condition_number(self) -> float:
        """The condition number of the unit-norm columns, to within a factor of √D."""
        return float(np.linalg.norm(self.r_inverse * self.column_norms[:, None]))

    @property
    def _response_norm(self) -> float:
        return math.hypot(float(np.linalg.norm(self.r @ self.theta)), math.sqrt(self.rss))

    @property
    def rounding_error(self) -> float:
        """The norm of the residuals that rounding X, y and θ to doubles can cause by itself."""
        return EPSILON * (self._response_norm + float(self.column_norms @ np.abs(self.theta)))

    @property
    def rounding_error_bound(self) -> float:
        """A conservative upper bound on the norm of the residuals due to rounding."""
        error = self.rounding_error + EPSILON * self.condition_number * math.sqrt(self.rss)
        return (20 + math.sqrt(self.n)) * error  # the error of a sum of N terms grows as √N

    @property
    def explained_sum_of_squares(self) -> float:
        """The regression sum of squares: about the mean, or about 0 without an intercept."""
        return float(compute_squared_norms((self.r @ self.theta)[self.intercept :]))

    @cached_property
    def qr_factor(self) -> QRFactor:
        """The refined QR factor of the data, with θ̂ as its reference θ."""
        r = np.zeros((self.column_count + 1,) * 2)
        r[:-1, :-1], r[:-1, -1] = self.r, self.r @ self.theta_remainder
        r[-1, -1] = math.sqrt(self.rss)
        return QRFactor(r, self.theta, self.n, self.log_weight_sum, self.intercept)

    @property
    def cancellation_ratio(self) -> float:
        """The magnitude of the terms of Xθ̂ relative to ‖y‖. It is large if they cancel."""
        y_norm = self._response_norm
        return self.rounding_error / (EPSILON * y_norm) if y_norm else 1.0

    def compute_leverages(self, x: Array) -> Array:
        """Return h = xᵀGx for each row, as ‖xᵀR⁻¹‖². Forming G squares the condition number."""
        return compute_squared_norms(x @ self.r_inverse)


def require_more_rows(row_count: int, column_count: int) -> None:
    if row_count <= column_count:
        rows = format_count(row_count, "row")
        coefficients = format_count(column_count, "coefficient")
        raise CannotFitError(
            f"Cannot estimate σ² from {rows} and {coefficients}: the likelihood has no single "
            "maximum.",
            f"Supply at least {column_count + 1:,} complete rows, remove predictors, or use a "
            "proper prior or a penalised fit (fit_penalised).",
        )


def solve_least_squares(
    qr_factor: QRFactor, source: RowSource | None, terms: Sequence[str]
) -> Solution:
    """Solve for θ̂. If the factor's accuracy is insufficient, refine θ̂ on the rows of `source`."""
    if qr_factor.n < len(terms):
        require_more_rows(qr_factor.n, len(terms))
    r = make_read_only(qr_factor.r[:-1, :-1].copy())
    with limit_blas_threads(len(terms) > 100):
        r_inverse = make_read_only(_invert_r_factor(r, terms))
    theta, remainder = extended_precision.add_with_error(
        qr_factor.reference_theta, r_inverse @ qr_factor.r[:-1, -1]
    )
    rss = float(qr_factor.r[-1, -1]) * float(qr_factor.r[-1, -1])
    solution = Solution(
        theta,
        remainder,
        rss,
        r,
        r_inverse,
        qr_factor.n,
        qr_factor.log_weight_sum,
        qr_factor.intercept,
    )
    with np.errstate(over="ignore"):
        _require_magnitude("the response", solution.rounding_error / EPSILON, InputError)
    if source is None:
        solution = replace(solution, is_from_factor_only=True)
    else:
        for _ in range(_count_refinement_steps(qr_factor, solution)):
            solution = _refine_solution(solution, source)
    is_exact = not solution.dof or math.sqrt(solution.rss) <= solution.rounding_error
    return replace(
        solution, theta=make_read_only(solution.theta), rss=0.0 if is_exact else solution.rss
    )


def _count_refinement_steps(qr_factor: QRFactor, solution: Solution) -> int:
    # Rounding errors in the residuals are independent, so they average out of their squares.
    rss_error = solution.rounding_error / math.sqrt(solution.n)
    if qr_factor.is_well_conditioned and rss_error < _RSS_TOLERANCE * math.sqrt(solution.rss):
        return 0
    # A step shrinks the error by about ε times the condition number.
    return 1 + sum(solution.condition_number > bound for bound in (1e6, 1e9, 1e11, 1e12))


def _refine_solution(solution: Solution, source: RowSource) -> Solution:
    """Take one Newton step, RᵀRδ = XᵀWe, with the gradient computed in extended precision."""
    gradient, _ = source.reduce(
        partial(extended_precision.compute_gradient, theta=solution.extended_theta),
        extended_precision.add_pairs,
    )
    whitened, _ = lapack.dtrtrs(solution.r, gradient[:-1], trans=1)
    step, _ = lapack.dtrtrs(solution.r, whitened)
    theta, remainder = extended_precision.add_pairs(solution.extended_theta, (step, 0 * step))
    rss = max(float(gradient[-1] - whitened @ whitened), 0.0)
    return replace(solution, theta=theta, theta_remainder=remainder, rss=rss)


def _require_magnitude(name: str, magnitude: float, too_small_error: type[InputError]) -> None:
    if magnitude != 0 and not 1 / limits.MAGNITUDE < magnitude < limits.MAGNITUDE:
        error_type = too_small_error if magnitude < 1 else InputError
        raise error_type(
            f"The values of {name} are outside the range 1e-70 to 1e70 in magnitude, so their "
            "variances would overflow or underflow. Change its units."
        )


def _invert_r_factor(r: Array, terms: Sequence[str]) -> Array:
    """Return R⁻¹, or raise an error that names the columns that make R singular."""
    magnitudes = np.abs(r).max(axis=0)
    if not magnitudes.all():
        zero_terms = [
            term for term, magnitude in zip(terms, magnitudes, strict=True) if magnitude == 0
        ]
        raise CannotFitError(
            f"The design column {quote_names(zero_terms)} is zero in every row, so its coefficient "
            "cannot be estimated.",
            "Remove the term, or merge levels so that no cell is empty.",
        )
    for index in (int(magnitudes.argmin()), int(magnitudes.argmax())):
        # CannotFitError, since a prior can still identify the coefficient of a near-zero column.
        _require_magnitude(repr(terms[index]), magnitudes[index], CannotFitError)
    # Inverting Rᵀ makes R·R⁻¹ close to I, which X·R⁻¹ needs. Inverting R only makes R⁻¹·R so.
    transposed, singular = lapack.dtrtri(r.T, lower=1)
    r_inverse = transposed.T
    norms = np.sqrt(compute_squared_norms(r.T))
    with np.errstate(all="ignore"):
        condition_bound = math.sqrt(len(r)) * np.linalg.norm(r_inverse * norms[:, None])
    # A cheap screen, which the SVD then confirms.
    may_be_singular = singular or not condition_bound < 1 / RANK_TOLERANCE
    if may_be_singular and (dependent_terms := find_dependent_columns(r, terms)):
        raise CannotFitError(
            f"The columns {quote_names(dependent_terms)} are linearly dependent (collinear), so "
            "the likelihood has no single maximum and their coefficients are not identifiable.",
            "Remove one of them; a constant predictor duplicates the intercept. For powers of a "
            "large number such as a year, use poly(x, degree) or center(x).",
        )
    return np.asarray(r_inverse)
