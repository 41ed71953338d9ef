"""Residuals and the gradient XᵀWr to about 95 bits, in plain doubles on every platform.

Each operand is split into slices with so few bits that BLAS multiplies and adds them without
rounding. The products are then summed as pairs (high, low) of doubles.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from probreg.linalg.arrays import BLOCK_CELLS, Array, iter_slices
from probreg.linalg.rows import Rows

Pair = tuple[Array, Array]

_MAX_BLOCK_ROWS = 8192
_SLICE_BITS = 20  # 2 x 20 bits, and 13 for the carries of up to 8,192 terms, fit in 53


def compute_residuals(rows: Rows, theta: Array, remainder: Array | float = 0.0) -> Array:
    """Return y − X(θ + remainder), with no cancellation error even for a near-exact fit."""
    theta_pair = theta, np.zeros_like(theta) + remainder
    block_residuals = (
        _compute_block_residuals(*_split_columns(block), theta_pair) for block in _iter_blocks(rows)
    )
    return np.concatenate([np.empty(0), *(high for high, _ in block_residuals)])


def compute_gradient(rows: Rows, theta: Pair) -> Pair:
    """Return XᵀWr for r = y − Xθ, with rᵀWr appended as the last entry."""
    return reduce(
        add_pairs, (_compute_block_gradient(block, theta) for block in _iter_blocks(rows))
    )


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, error = add_with_error(a[0], b[0])
    return add_with_error(high, error + a[1] + b[1])


def add_with_error(a: Array, b: Array) -> Pair:
    """Return the rounded sum and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _iter_blocks(rows: Rows) -> Iterator[Rows]:
    step = min(max(BLOCK_CELLS // rows.column_count, 64), _MAX_BLOCK_ROWS)
    return (rows[span] for span in iter_slices(len(rows), step))


def _multiply_with_error(a: Array, b: Array) -> Pair:
    """Return the rounded product and its exact rounding error (Dekker's TwoProduct)."""

    def split_mantissa(value: Array) -> Pair:
        scaled = value * (2.0**27 + 1)
        high = scaled - (scaled - value)
        return high, value - high

    (a1, a2), (b1, b2), product = split_mantissa(a), split_mantissa(b), a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _split_values(values: Array) -> tuple[Array, Array]:
    """Return three slices that sum exactly to `values` / scale, and each row's scale, 2ᵏ."""
    max_magnitude = np.maximum(
        values.max(axis=-1, keepdims=True), -values.min(axis=-1, keepdims=True)
    )
    scale = np.ldexp(1.0, np.frexp(max_magnitude)[1])
    slices = np.empty((3, *values.shape))
    remainder = np.multiply(values, 1 / scale, out=slices[2])
    for index in range(2):
        rounding_constant = 1.5 * 2.0 ** (52 - (index + 1) * _SLICE_BITS)
        np.add(remainder, rounding_constant, out=slices[index])
        slices[index] -= rounding_constant
        remainder -= slices[index]
    return slices, scale[..., 0]


def _split_columns(block: Rows) -> tuple[Array, Array]:
    """Split the transpose of [X y] into slices, with a scale for each column of [X y]."""
    columns = np.empty((block.column_count + 1, len(block)))
    columns[0], columns[block.intercept : -1], columns[-1] = 1.0, block.x.T, block.y
    return _split_values(columns)


def _sum_products(products: Array) -> Pair:
    """Sum `products[i, j]`, slice i times slice j. Only the three largest need exact addition."""
    small_terms = products[2].sum(axis=0) + products[0, 2] + products[1, 1] + products[1, 2]
    high, low = products[0, 0], small_terms
    for product in (products[0, 1], products[1, 0]):
        high, error = add_with_error(high, product)
        low = low + error
    return add_with_error(high, low)


def _compute_block_residuals(columns: Array, scales: Array, theta: Pair) -> Pair:
    multipliers, scale = _split_values(np.append(-theta[0], 1.0) * scales)
    multipliers[2, :-1] -= theta[1] * scales[:-1] / scale
    high, low = _sum_products(multipliers @ columns)
    return high * scale, low * scale


def _compute_block_gradient(block: Rows, theta: Pair) -> Pair:
    columns, scales = _split_columns(block)
    residual, low = _compute_block_residuals(columns, scales, theta)
    high = residual
    if block.weights is not None:
        high, error = _multiply_with_error(residual, block.weights)
        low = error + low * block.weights
    multipliers, scale = _split_values(high)
    multipliers[2] += low / scale
    products = np.dot(multipliers, columns.reshape(-1, len(block)).T)  # `@` would hold the GIL
    sum_high, sum_low = _sum_products(products.reshape(3, 3, -1))
    sum_high, sum_low = sum_high * scales * scale, sum_low * scales * scale
    sum_high[-1], sum_low[-1] = residual @ high, 0.0
    return sum_high, sum_low
