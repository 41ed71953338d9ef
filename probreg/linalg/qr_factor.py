"""The R factor of [X y], which with N is a sufficient statistic of the Gaussian linear model.

Large data use the Cholesky factor of the Gram matrix, which is fastest. Small data, and nearly
dependent columns, use Householder QR.
"""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import starmap

import numpy as np

from probreg import limits
from probreg.errors import InputError
from probreg.linalg.arrays import Array, compute_r_factor, compute_squared_norms
from probreg.linalg.gram_cholesky import Offset, factorize_by_cholesky
from probreg.linalg.rows import Rows
from probreg.parallel import limit_blas_threads

_MIN_CHOLESKY_CELLS = 2**16  # below this, the cost of Householder QR is negligible


class NonFiniteRowsError(ArithmeticError):
    """The rows contain a NaN or an infinity. Detecting it here saves a pass over finite data."""


@dataclass(frozen=True, eq=False)
class QRFactor:
    """Upper-triangular `r`, (D+1, D+1), with RᵀR = AᵀWA for A = [X, y − X·reference_theta].

    Every `reference_theta` describes the same data. One near θ̂ avoids cancellation in the residual
    sum of squares.
    """

    r: Array
    reference_theta: Array
    n: int
    log_weight_sum: float  # Σ ln wᵢ, which the likelihood needs
    intercept: bool
    is_well_conditioned: bool = False  # accurate to 12 digits without refinement

    @property
    def column_count(self) -> int:
        """D: the number of coefficients, intercept included."""
        return len(self.reference_theta)

    @property
    def x(self) -> Array:
        """With `y`, a data set of D + 1 rows that has the same RSS(θ) as the N original rows."""
        return self.r[:, :-1]

    @property
    def y(self) -> Array:
        return np.asarray(self.r[:, -1] + self.x @ self.reference_theta)

    @property
    def column_means(self) -> Array:
        """The weighted column means of X. Valid only for a design with an intercept."""
        return np.asarray(self.x[0] / self.x[0, 0])

    @property
    def total_sum_of_squares(self) -> float:
        """The response's sum of squares about its mean, or about 0 without an intercept."""
        return float(compute_squared_norms(self.y[self.intercept :]))

    @property
    def residual_scale(self) -> float:
        """An order-of-magnitude estimate of σ, which exists even if least squares is singular."""
        for residuals in (self.r[-1:, -1], self.y[self.intercept :], self.y):
            if residuals.any():
                return math.sqrt(compute_squared_norms(residuals) / self.n)
        return 1.0

    def shift_reference(self, reference_theta: Array) -> QRFactor:
        """Return the factor of the same data for another `reference_theta`."""
        r = self.r.copy()
        r[:, -1] += self.x @ (self.reference_theta - reference_theta)
        return replace(self, r=r, reference_theta=reference_theta)

    def merge(self, other: QRFactor) -> QRFactor:
        """Return the factor of the rows of both factors."""
        if not self.n:
            return other
        # A factor's rows after the N-th are 0. Omitting them keeps them exactly 0.
        other_r = other.shift_reference(self.reference_theta).r[: other.n]
        return replace(
            self,
            r=_merge_r_factors(self.r[: self.n], other_r),
            n=self.n + other.n,
            log_weight_sum=self.log_weight_sum + other.log_weight_sum,
            is_well_conditioned=self.is_well_conditioned and other.is_well_conditioned,
        )


def compute_qr_factor(rows: Rows) -> QRFactor:
    """Compute the QR factor in one pass over blocks of rows, or more if accuracy requires."""
    if rows.column_count > limits.DESIGN_COLUMNS:
        raise InputError(
            f"The design matrix has {rows.column_count:,} columns; the maximum is "
            f"{limits.DESIGN_COLUMNS:,}. Remove identifier columns, merge levels, "
            "or use ridge or the lasso (fit_penalised)."
        )
    if not len(rows):
        return QRFactor(
            np.zeros((rows.column_count + 1,) * 2),
            np.zeros(rows.column_count),
            0,
            0.0,
            rows.intercept,
        )
    is_large = (
        len(rows) * (rows.column_count + 1) > _MIN_CHOLESKY_CELLS
        and len(rows) > 2 * rows.column_count
    )
    sample = rows[_sample_row_indices(rows)] if is_large else rows
    with np.errstate(all="ignore"), limit_blas_threads(rows.x.size > 2**19):
        offset = Offset.from_sample(sample[:: len(sample) // 256 + 1])
        r = None
        is_well_conditioned = False
        if is_large:
            offset, r, is_well_conditioned = factorize_by_cholesky(rows, sample, offset)
        if r is None:
            r = rows.reduce(partial(_factorize_by_householder, offset=offset), _merge_r_factors)
    if not np.isfinite(r).all():
        raise NonFiniteRowsError
    shift, reference_theta = offset.shift, offset.slopes
    if rows.intercept:
        r[0, 1:-1] += r[0, 0] * shift[:-1]  # a shift changes only the intercept's row of R
        reference_theta = np.concatenate(
            [[math.fsum([shift[-1], *(-shift[:-1] * reference_theta)])], reference_theta]
        )
    log_weights = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
    return QRFactor(r, reference_theta, len(rows), log_weights, rows.intercept, is_well_conditioned)


def _sample_row_indices(rows: Rows) -> Array:
    # Random indices, because the first rows of sorted data are not representative.
    size = 255 + 3 * rows.column_count
    # With few rows, a pilot fit costs more than it saves.
    size = size if 4 * size < len(rows) else 255
    return np.sort(np.random.default_rng(0).integers(len(rows), size=size))


@np.errstate(all="ignore")
def _factorize_by_householder(rows: Rows, offset: Offset) -> Array:
    def factorize_block(x: Array, outer_columns: Array) -> Array:
        columns = np.empty((len(x), rows.column_count + 1), order="F")
        columns[:, 0] = outer_columns[0]
        columns[:, rows.intercept : -1] = x
        columns[:, -1] = outer_columns[1]
        return _compute_square_r_factor(columns)

    return reduce(_merge_r_factors, starmap(factorize_block, offset.iter_blocks(rows)))


def _merge_r_factors(upper: Array, lower: Array) -> Array:
    return _compute_square_r_factor(np.vstack([upper, lower]))


def _compute_square_r_factor(columns: Array) -> Array:
    """Return the R factor, padded with rows of zeros if `columns` has fewer rows than columns."""
    r = np.zeros((columns.shape[1],) * 2)
    r[: len(columns)] = compute_r_factor(columns)
    return r
