"""The leverage of each cluster, from which CR2's residuals and degrees of freedom follow.

Q is the orthonormal basis of the weighted design, and Q_g holds the rows of cluster g. With the
thin SVD Q_g = U·diag(s)·Vᵀ, the cluster's block of the hat matrix has the eigenvalues s². Nothing
of size (rows, rows) is formed, so time and memory are linear in N.

The degrees of freedom match the first two moments of the CR2 variance to a χ² or a Wishart, under
independent noise of equal variance (Bell and McCaffrey, 2002; Pustejovsky and Tipton, 2018).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from probreg.linalg.arrays import Array, compute_squared_norms, iter_slices

UNIT_LEVERAGE = 1 - 1e-9  # a leverage above this is treated as 1
_BLOCK_ELEMENTS = 2**22
_MAX_QUARTIC_COLUMNS = 48  # the quartic form has D⁴ entries
_MAX_JOINT_OPERATIONS = 2e11


def iter_equal_size_clusters(clusters: Array) -> Iterator[Array]:
    """Yield the row indices of all clusters of one size, with shape (cluster_count, size)."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes).tolist():
        yield order[starts[sizes == size, None] + np.arange(size)]


def find_unit_leverage_directions(basis: Array, clusters: Array | None = None) -> Array:
    """Return, as rows, the directions of Q that one cluster, or else one row, determines alone.

    The residuals are 0 along such a direction, so they cannot estimate its variance.
    """
    leverages = compute_squared_norms(basis)
    if clusters is None:
        return np.asarray(basis[leverages > UNIT_LEVERAGE])
    directions = [basis[:0]]
    # The leverages sum to D, so at most D clusters pass this test.
    for cluster in np.flatnonzero(np.bincount(clusters, leverages) > UNIT_LEVERAGE):
        block = basis[clusters == cluster]
        is_tall = len(block) > block.shape[1]
        _, values, vectors = np.linalg.svd(block.T @ block if is_tall else block, False)
        directions.append(vectors[(values if is_tall else values**2) > UNIT_LEVERAGE])
    return np.vstack(directions)


class _ClusterBatch(NamedTuple):
    """The thin SVDs of some clusters of equal size. The first axis is over the clusters."""

    row_indices: Array
    left_vectors: Array  # U
    loadings: Array  # diag(s)·Vᵀ
    multipliers: Array  # (1 − s²)^−½, and 0 where s = 1

    @classmethod
    def from_rows(cls, basis: Array, row_indices: Array) -> Self:
        left_vectors, values, right_vectors = np.linalg.svd(basis[row_indices], False)
        multipliers = np.where(values**2 > UNIT_LEVERAGE, np.inf, 1 - values**2) ** -0.5
        return cls(row_indices, left_vectors, values[..., None] * right_vectors, multipliers)

    def project(self, contrasts: Array) -> tuple[Array, Array]:
        """Return Z_g = diag(s)·Vᵀ·Lᵀ and B_g = Q_gᵀ·(I − H_g)^−½·Q_g·Lᵀ for the contrasts L.

        The CR2 covariance is a sum of squares of normal vectors, one for each cluster. Their
        covariance is Z_gᵀZ_g within a cluster, and −B_gᵀB_h between two.
        """
        cluster_count, rank, column_count = self.loadings.shape
        within = self.loadings.reshape(-1, column_count) @ contrasts.T
        within = within.reshape(cluster_count, rank, -1)
        return within, self.loadings.mT @ (self.multipliers[..., None] * within)


@dataclass(frozen=True, eq=False)
class ClusterLeverage:
    """Contrasts are rows in the coordinates of Q, with no part along a unit-leverage direction."""

    batches: tuple[_ClusterBatch, ...]
    cluster_count: int
    column_count: int

    @classmethod
    def from_basis(cls, basis: Array, clusters: Array) -> Self:
        batches = (
            _ClusterBatch.from_rows(basis, indices[span])
            for indices in iter_equal_size_clusters(clusters)
            for span in iter_slices(
                len(indices), _BLOCK_ELEMENTS // indices.shape[1] // basis.shape[1] ** 2
            )
        )
        return cls(tuple(batches), int(clusters.max()) + 1, basis.shape[1])

    def adjust_residuals(self, residuals: Array) -> Array:
        """Return (I − H_g)^−½·e_g for each cluster, which undoes the shrinkage of fitting."""
        adjusted = residuals.copy()
        for row_indices, left_vectors, _, multipliers in self.batches:
            components = np.vecmat(residuals[row_indices], left_vectors)
            adjusted[row_indices] += np.matvec(left_vectors, (multipliers - 1) * components)
        return adjusted

    def compute_satterthwaite_dof(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each contrast's t statistic."""
        norms = np.sqrt(compute_squared_norms(contrasts))[:, None]
        unit_contrasts = contrasts / np.where(norms > 0, norms, 1)
        # For many contrasts, as in a prediction of every row, a pass over the clusters for each
        # would be quadratic in N.
        element_count = self.column_count**2
        use_quartic_form = self.column_count <= _MAX_QUARTIC_COLUMNS and element_count < min(
            len(contrasts), self.cluster_count
        )
        evaluate = self._evaluate_quartic_form if use_quartic_form else self._sum_over_clusters
        step = _BLOCK_ELEMENTS // (
            element_count if use_quartic_form else self._elements_per_contrast
        )
        squares = [evaluate(unit_contrasts[span]) for span in iter_slices(len(contrasts), step)]
        return np.asarray(1 / np.clip(np.concatenate([[], *squares]), 1 / self.cluster_count, 1))

    @property
    def _elements_per_contrast(self) -> int:
        return self.cluster_count * self.column_count

    def _sum_over_clusters(self, contrasts: Array) -> Array:
        """Return the sum of the squared covariances over all pairs of clusters."""
        diagonal, between_parts = np.zeros(len(contrasts)), []
        for batch in self.batches:
            within, between = batch.project(contrasts)
            diagonal += np.sum(compute_squared_norms(within.mT) ** 2, axis=0)
            between_parts.append(between.transpose(2, 0, 1))
        between = np.concatenate(between_parts, axis=1)  # (contrasts, clusters, D)
        gram = between @ between.mT if between.shape[1] < between.shape[2] else between.mT @ between
        all_pairs = np.sum(gram**2, axis=(1, 2))
        off_diagonal = all_pairs - compute_squared_norms(compute_squared_norms(between))
        return np.asarray(diagonal + np.maximum(off_diagonal, 0))

    def _evaluate_quartic_form(self, contrasts: Array) -> Array:
        """Return the same sum as `_sum_over_clusters`, at a cost that does not depend on N."""
        products = (contrasts[:, :, None] * contrasts[:, None]).reshape(len(contrasts), -1)
        return np.asarray(np.vecdot(products @ self._quartic_form, products))

    @cached_property
    def _quartic_form(self) -> Array:
        """The D² × D² matrix A for which `_sum_over_clusters` of c is (c ⊗ c)ᵀA(c ⊗ c)."""
        column_count = self.column_count
        form, moments = np.zeros((2, column_count**2, column_count**2))
        for batch in self.batches:
            within, between = batch.project(np.eye(column_count))
            within_gram, between_gram, between_flat = (
                part.reshape(len(part), -1)
                for part in (within.mT @ within, between.mT @ between, between)
            )
            form += within_gram.T @ within_gram - between_gram.T @ between_gram
            moments += between_flat.T @ between_flat
        scatter = (
            moments.reshape((column_count,) * 4).transpose(0, 2, 1, 3).reshape(column_count**2, -1)
        )
        return np.asarray(form + scatter.T @ scatter)

    def compute_hotelling_dof(self, contrasts: Array) -> float:
        """Return the degrees of freedom of Hotelling's T² for orthonormal contrasts.

        The cost is G·(D·K)² for K contrasts. Above `_MAX_JOINT_OPERATIONS`, the result is nan.
        """
        contrast_count = len(contrasts)
        if self.cluster_count * (self.column_count * contrast_count) ** 2 > _MAX_JOINT_OPERATIONS:
            return math.nan

        def sum_variances(covariances: Array) -> float:
            """Return the sum of ‖C‖² + (tr C)² over the matrices C."""
            return float(np.sum(covariances**2) + np.sum(np.linalg.trace(covariances) ** 2))

        total, between_parts = 0.0, []
        for batch in self.batches:
            within, between = batch.project(contrasts)
            total += sum_variances(within.mT @ within) - sum_variances(between.mT @ between)
            between_parts.append(between)
        between = np.concatenate(between_parts)  # (clusters, D, contrasts)
        for index in range(contrast_count):
            moments = np.tensordot(between[..., index], between, axes=(0, 0))
            total += float(np.sum(moments * (moments + moments.swapaxes(0, 1))))
        return contrast_count * (contrast_count + 1) / total
