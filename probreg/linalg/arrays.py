"""The array type, numerical constants and small array operations that all packages use."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
BLOCK_CELLS = 2**17  # a block of this many doubles stays in a core's cache


def make_read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def compute_squared_norms(rows: Array) -> Array:
    """Return the squared Euclidean norm along the last axis, with no temporary copy."""
    return np.asarray(np.einsum("...i,...i->...", rows, rows))


def iter_slices(length: int, step: int) -> Iterator[slice]:
    """Split `range(length)` into consecutive slices of at most `step` indices."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def compute_r_factor(matrix: Array) -> Array:
    """Return the R of the QR decomposition of `matrix`."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def multiply_batched(matrices: Array, vectors: Array) -> Array:
    """Multiply each column of `vectors` by its own matrix, or by the only one in `matrices`."""
    if len(matrices) == 1:
        return np.asarray(matrices[0] @ vectors)
    return np.asarray(np.einsum("bij,jb->ib", matrices, vectors))
