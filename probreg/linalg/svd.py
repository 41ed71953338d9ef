"""A singular value decomposition whose small values stay accurate for badly scaled columns."""

import numpy as np
from scipy.linalg import lapack

from probreg.linalg.arrays import Array, compute_squared_norms

_MAX_SCALE_RATIO = 1e4  # the default algorithm loses as many digits as the column norms span


def compute_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD of a matrix or a stack of matrices, in the form of `np.linalg.svd`."""
    squared_column_norms = compute_squared_norms(matrix.swapaxes(-1, -2))
    squared_column_norms = squared_column_norms[squared_column_norms > 0]
    if (
        not squared_column_norms.size
        or squared_column_norms.max() <= _MAX_SCALE_RATIO**2 * squared_column_norms.min()
    ):
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    elif matrix.ndim > 2:
        left, values, right = map(np.stack, zip(*map(compute_svd, matrix), strict=True))
    elif matrix.shape[0] < matrix.shape[1]:
        right, values, left = (part.T for part in _compute_jacobi_svd(matrix.T))
    else:
        left, values, right = _compute_jacobi_svd(matrix)
    return left, values, right


def _compute_jacobi_svd(tall_matrix: Array) -> tuple[Array, Array, Array]:
    values, left, right, work, _, failed = lapack.dgejsv(
        tall_matrix, joba=2, jobu=0, jobr=0, jobp=0
    )
    if failed:
        raise np.linalg.LinAlgError("The Jacobi SVD did not converge.")
    return left, values * (work[0] / work[1]), right.T
