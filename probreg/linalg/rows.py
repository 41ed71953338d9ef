"""Observations in memory, and the map-reduce interface through which all row sources are read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from probreg.linalg.arrays import BLOCK_CELLS, Array, iter_slices
from probreg.parallel import map_threads

_TASK_CELLS = 2**21  # fixed, so that rounding does not depend on the number of cores


@dataclass(frozen=True, eq=False)
class Rows:
    """Observations. `x`, (N, P), omits the intercept column, so a user's array needs no copy."""

    x: Array
    y: Array
    weights: Array | None
    intercept: bool

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        is_weighted = any(part.weights is not None for part in parts)
        x, y = np.vstack([part.x for part in parts]), np.concatenate([part.y for part in parts])
        weights = np.concatenate([part.precisions for part in parts]) if is_weighted else None
        return cls(x, y, weights, parts[0].intercept)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | Array) -> Rows:
        weights = None if self.weights is None else self.weights[index]
        return Rows(self.x[index], self.y[index], weights, self.intercept)

    @property
    def column_count(self) -> int:
        """D: the number of coefficients, intercept included."""
        return int(self.x.shape[1]) + self.intercept

    @property
    def precisions(self) -> Array:
        """The weights, or ones if the rows are unweighted."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def to_matrix(self) -> Array:
        """Return a new (N, D) design matrix."""
        return prepend_intercept(self.x, self.intercept)

    def multiply(self, theta: Array) -> Array:
        """Return Xθ, for θ of shape (D,) or (D, K), without copying X."""
        # Column-major, since callers read it by column.
        product = theta[self.intercept :].T @ self.x.T
        if self.intercept:
            product += theta[:1].T
        return np.asarray(product.T)

    def compute_orthonormal_basis(self, r_inverse: Array) -> Array:
        """Return Q = √W·X·R⁻¹, whose columns are orthonormal if R is the weighted R factor of X."""
        product = self.multiply(r_inverse)
        if self.weights is not None:
            product *= np.sqrt(self.weights)[:, None]
        return product

    def whiten(self, values: Array) -> Array:
        """Scale each row of `values` by √w, which gives every row's noise the variance σ²."""
        if self.weights is None:
            return values
        return np.asarray((values.T * np.sqrt(self.weights)).T)

    def iter_blocks(self, cell_count: int = BLOCK_CELLS) -> Iterator[Rows]:
        """Yield consecutive views of about `cell_count` values, with enough rows to amortize D×D
        work.
        """
        step = max(cell_count // (self.column_count + 1), 8 * self.column_count)
        return (self[span] for span in iter_slices(len(self), step))

    def reduce[Summary](
        self, summarize: Callable[[Rows], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """Summarize large partitions on separate threads, and merge the summaries in order."""
        task_count = math.ceil(
            len(self) * (self.column_count + 1) / max(_TASK_CELLS, 3 * self.column_count**2)
        )
        parts = [self[span] for span in iter_slices(len(self), math.ceil(len(self) / task_count))]
        return reduce(merge, map_threads(summarize, parts))


class RowSource(Protocol):
    """Rows in memory, or partitions of rows that are loaded on demand."""

    def reduce[Summary](
        self, summarize: Callable[[Rows], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary: ...


def prepend_intercept(x: Array, intercept: bool) -> Array:
    """Return a column-major float64 copy of `x`, with a first column of ones if `intercept`."""
    matrix = np.empty((len(x), x.shape[1] + intercept), order="F")
    matrix[:, :intercept] = 1.0
    matrix[:, intercept:] = x
    return matrix
