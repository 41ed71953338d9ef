"""Numerical rank: the cutoff, linearly dependent (aliased) columns, and estimability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.linalg.arrays import Array, compute_squared_norms

# With unit-norm columns, σ_min/σ_max is 2e-10 for NIST's Filip and under 1e-14 for dependent ones.
RANK_TOLERANCE = 1e-13
_ALIAS_TOLERANCE = 1e-8


def compute_rank(singular_values: Array) -> Array:
    """Return the numerical rank, from singular values on the last axis.

    The columns must have had equal norms, so that the rank does not depend on their units.
    """
    cutoff = RANK_TOLERANCE * singular_values.max(axis=-1, keepdims=True, initial=0)
    return np.asarray(np.count_nonzero(singular_values > cutoff, axis=-1))


def compute_null_space(x: Array) -> Array:
    """Return orthonormal rows that span the null space of `x` with columns scaled to unit norm."""
    norms = np.sqrt(compute_squared_norms(x.T))
    _, singular_values, right_vectors = np.linalg.svd(x / np.where(norms > 0, norms, 1))
    return np.asarray(right_vectors[int(compute_rank(singular_values)) :])


def find_dependent_columns(x: Array, names: Sequence[str]) -> list[str]:
    """Return the names of the columns that are part of a linear dependence."""
    loadings = np.abs(compute_null_space(x)).max(axis=0, initial=0)
    return [name for name, loading in zip(names, loadings, strict=True) if loading > 1e-11]


@dataclass(frozen=True, eq=False)
class ColumnAliasing:
    """X[:, dropped] = X[:, kept]·aliases. As in R, the later of two such columns is dropped."""

    kept: Array
    dropped: Array
    aliases: Array
    norms: Array  # of all the columns, so that no tolerance depends on their units

    @classmethod
    def from_matrix(cls, x: Array) -> ColumnAliasing:
        norms = np.linalg.norm(x, axis=0)
        nonzero = np.flatnonzero(norms)
        null_basis, pivots = _reduce_to_echelon_form(compute_null_space(x[:, nonzero]))
        null_basis[np.abs(null_basis) < _ALIAS_TOLERANCE] = 0
        kept = np.delete(nonzero, pivots)
        dropped = np.setdiff1d(np.arange(len(norms)), kept)
        aliases = np.zeros((len(kept), len(dropped)))
        unscaled = -null_basis * norms[nonzero[pivots], None] / norms[nonzero]
        aliases[:, np.searchsorted(dropped, nonzero[pivots])] = np.delete(
            unscaled, pivots, axis=1
        ).T
        return cls(kept, dropped, aliases, norms)

    def is_estimable(self, rows: Array) -> Array:
        """Return whether each row·θ is estimable: the same for every least-squares solution θ."""
        kept, dropped = rows[:, self.kept], rows[:, self.dropped]
        tolerance = _ALIAS_TOLERANCE * (np.abs(dropped) + np.abs(kept) @ np.abs(self.aliases))
        magnitudes = np.abs(kept / self.norms[self.kept]).max(axis=1, keepdims=True, initial=0)
        tolerance += RANK_TOLERANCE * magnitudes * self.norms[self.dropped]
        return np.asarray((np.abs(dropped - kept @ self.aliases) <= tolerance).all(axis=1))


def _reduce_to_echelon_form(basis: Array) -> tuple[Array, Array]:
    """Return the reduced row echelon form of `basis`, and the pivot column of each row.

    Pivots are chosen from the last column backwards, so that later columns are dropped.
    """
    basis, pivots = basis.copy(), np.empty(0, dtype=int)
    for column in reversed(range(basis.shape[1])):
        pivot_count = len(pivots)
        if pivot_count == len(basis):
            break
        pivot_row = pivot_count + int(np.abs(basis[pivot_count:, column]).argmax())
        if abs(basis[pivot_row, column]) > _ALIAS_TOLERANCE:
            row, basis[pivot_row] = basis[pivot_row] / basis[pivot_row, column], basis[pivot_count]
            basis -= np.outer(basis[:, column], row)
            basis[pivot_count], pivots = row, np.append(pivots, column)
    return basis, pivots
