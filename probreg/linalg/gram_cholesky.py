"""The R factor of large data, as the Cholesky factor of a Gram matrix that is summed in blocks.

The Gram matrix loses as many digits as the largest variance inflation factor (VIF) has, twice as
many as Householder QR. So the columns are first centered, a pilot fit is subtracted from the
response, and correlated columns are preconditioned to be nearly orthogonal.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.rows import Rows

# Limits on the largest VIF.
_MAX_VIF = 1e3  # 12 digits are kept without preconditioning
_MAX_PRECONDITIONED_VIF = 1e7  # 12 digits are kept with it
_MAX_VIF_FOR_PRECONDITIONER = 1e11  # above this, the Gram matrix gives no reliable preconditioner
_JITTER = 1e-12  # keeps the pilot's Gram matrix invertible if its sample lacks a rare level
_SLOPE_BITS = 30  # few enough that products with a rounded shift are exact


@dataclass(frozen=True, eq=False)
class Offset:
    """`shift` is subtracted from each row, and the pilot fit with `slopes` from the response."""

    shift: Array  # of each column of [x y]
    slopes: Array

    @classmethod
    def from_sample(cls, sample: Rows) -> Offset:
        """Shift each column by about its mean, rounded so that the subtraction is exact."""
        slopes = np.zeros(sample.x.shape[1])
        if not sample.intercept:
            return cls(np.zeros(sample.column_count + 1), slopes)
        columns = np.column_stack([sample.x, sample.y])
        mean = columns.sum(axis=0) / len(sample)
        std = np.sqrt(compute_squared_norms((columns - mean).T) / len(sample))
        unit = np.ldexp(0.5, np.frexp(std)[1])
        return cls(np.where(std > 0, np.rint(mean / unit) * unit, columns[0]), slopes)

    def iter_blocks(
        self, rows: Rows, preconditioner: Array | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each block's weighted predictors, and a (2, rows) array of its √w and residuals.

        `preconditioner` multiplies the design matrix from the right, and leaves the intercept
        column unchanged. The blocks share buffers, since allocation costs as much as the
        arithmetic.
        """
        blocks, shift = list(rows.iter_blocks()), self.shift
        first_x = blocks[0].x
        needs_copy = shift[:-1].any() or first_x.dtype != np.float64 or not first_x.flags.forc
        shift_buffer, product_buffer, shifts, intercept_terms = (
            np.empty_like(first_x, dtype=float) for _ in range(4)
        )
        outer_buffer = np.ones((2, len(first_x)))
        # NumPy broadcasts a short row slowly, so these rows are expanded to the block's shape.
        if needs_copy:
            shifts[:] = shift[:-1]
        if preconditioner is not None:
            intercept_terms[:] = preconditioner[0, 1:] if rows.intercept else 0.0
        for block in blocks:
            x, outer_columns, row_count = block.x, outer_buffer[:, : len(block)], len(block)
            if needs_copy:
                x = np.subtract(x, shifts[:row_count], out=shift_buffer[:row_count])
            np.subtract(
                block.y - shift[-1] if shift[-1] else block.y, x @ self.slopes, out=outer_columns[1]
            )
            if preconditioner is not None:
                x = np.matmul(
                    x,
                    preconditioner[rows.intercept :, rows.intercept :],
                    out=product_buffer[:row_count],
                )
                x += intercept_terms[:row_count]
            if block.weights is not None:
                outer_columns[1] *= np.sqrt(block.weights, out=outer_columns[0])
                x = np.einsum("ij,i->ij", x, outer_columns[0], out=shift_buffer[:row_count])
            yield x, outer_columns


@dataclass(frozen=True, eq=False)
class _Cholesky:
    """The Cholesky factor of XᵀWX, from the Gram matrix of [X y]."""

    r: Array
    r_inverse: Array
    qty: Array  # Qᵀy = R·θ̂
    max_vif: float  # inf if the factorization failed

    @classmethod
    def from_gram(cls, gram: Array, jitter: float = 0.0) -> _Cholesky:
        diagonal = np.diag(gram)[:-1]
        jittered_diagonal = np.where(diagonal > 0, diagonal * (1 + jitter), jitter)
        design_gram = np.array(gram.T[:-1, :-1], order="F")
        np.fill_diagonal(design_gram, jittered_diagonal)
        r, failed = lapack.dpotrf(design_gram, overwrite_a=True)
        r_inverse = lapack.dtrtri(r)[0]
        max_vif = float((compute_squared_norms(r_inverse) * jittered_diagonal).max())
        is_valid = not failed and np.isfinite(max_vif + gram[-1, -1])
        return cls(r, r_inverse, gram[:-1, -1] @ r_inverse, max_vif if is_valid else np.inf)

    def get_preconditioner(self, intercept: bool) -> Array | None:
        """Return a matrix that orthogonalizes the columns, or None if unneeded or unreliable."""
        if not _MAX_VIF < self.max_vif < _MAX_VIF_FOR_PRECONDITIONER:
            return None
        preconditioner = self.r_inverse.copy()
        preconditioner[0, 0] = 1.0 if intercept else preconditioner[0, 0]
        return preconditioner


def factorize_by_cholesky(
    rows: Rows, sample: Rows, offset: Offset
) -> tuple[Offset, Array | None, bool]:
    """Return the offset used, the R factor of the offset rows, and whether it has 12 digits.

    The factor is None if the columns are too collinear for this method.
    """
    preconditioner = None
    if len(sample) > 2 * rows.column_count:
        pilot = _Cholesky.from_gram(_compute_gram(sample, offset, None), _JITTER)
        if np.isfinite(pilot.max_vif):
            slopes = (pilot.r_inverse @ pilot.qty)[rows.intercept :]
            offset = replace(offset, slopes=_round_slopes(slopes))
            preconditioner = pilot.get_preconditioner(rows.intercept)
    for _ in range(2):  # if the sample's preconditioner is inadequate, retry with that of all rows
        gram = rows.reduce(
            partial(_compute_gram, offset=offset, preconditioner=preconditioner), operator.add
        )
        if np.isnan(gram).any():  # the data are not finite, so Householder QR would fail too
            return offset, gram, False
        cholesky = _Cholesky.from_gram(gram)
        if cholesky.max_vif <= _MAX_VIF:
            return offset, *_assemble_r_factor(gram, cholesky, preconditioner)
        if (correction := cholesky.get_preconditioner(rows.intercept)) is None:
            break
        preconditioner = correction if preconditioner is None else preconditioner @ correction
    return offset, None, False


@np.errstate(all="ignore")
def _compute_gram(rows: Rows, offset: Offset, preconditioner: Array | None) -> Array:
    """Return the weighted Gram matrix of [X y] after the offset and the preconditioner."""
    slope_count = len(offset.slopes)
    gram = np.zeros((slope_count + 2, slope_count + 2))
    outer_products, residual_products = np.zeros((2, slope_count)), np.zeros(2)
    for x, outer_columns in offset.iter_blocks(rows, preconditioner):
        # `@` holds the GIL when its result is small, which would block other threads.
        gram[1:-1, 1:-1] += np.dot(x.T, x)
        outer_products += np.dot(outer_columns[0], x), np.dot(outer_columns[1], x)
        residual_products += np.dot(outer_columns, outer_columns[1])
    gram[[0, -1], 1:-1], gram[[0, -1], -1] = outer_products, residual_products
    gram[0, 0] = len(rows) if rows.weights is None else rows.weights.sum()
    gram[1:, 0], gram[1:-1, -1] = gram[0, 1:], outer_products[1]
    return gram if rows.intercept else gram[1:, 1:]


def _assemble_r_factor(
    gram: Array, cholesky: _Cholesky, preconditioner: Array | None
) -> tuple[Array, bool]:
    """Return the R factor of [X y] without preconditioning, and whether it has 12 digits."""
    excess_rss = cholesky.qty @ cholesky.qty  # the pilot fit's RSS minus the minimum RSS
    rss = max(gram[-1, -1] - excess_rss, 0.0)
    # The errors in θ and RSS grow with the squared step from the pilot's slopes to θ̂. Take the
    # larger of two measures of that step.
    squared_step = max(
        cholesky.max_vif * excess_rss, np.diag(gram)[:-1] @ (cholesky.r_inverse @ cholesky.qty) ** 2
    )
    is_accurate = squared_step <= _MAX_VIF * rss
    r = np.zeros_like(gram)
    r[:-1, :-1], r[:-1, -1], r[-1, -1] = cholesky.r, cholesky.qty, np.sqrt(rss)
    if preconditioner is not None:
        r[:-1, :-1] = lapack.dtrtrs(preconditioner, cholesky.r.T, trans=1)[0].T
        vifs = compute_squared_norms(preconditioner @ cholesky.r_inverse) * compute_squared_norms(
            r[:-1, :-1].T
        )
        is_accurate &= vifs.max() <= _MAX_PRECONDITIONED_VIF
    return r, bool(is_accurate)


def _round_slopes(slopes: Array) -> Array:
    """Round each slope to `_SLOPE_BITS` significant bits."""
    mantissa, exponent = np.frexp(slopes)
    return np.asarray(np.ldexp(np.rint(mantissa * 2**_SLOPE_BITS), exponent - _SLOPE_BITS))
