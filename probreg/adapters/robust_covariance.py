"""Heteroskedasticity-robust and cluster-robust covariances, and their degrees of freedom."""

from typing import NamedTuple, Self

import numpy as np

from probreg.design.design import Design
from probreg.errors import format_count
from probreg.linalg.arrays import EPSILON, Array, compute_squared_norms
from probreg.linalg.cr2_leverage import find_unit_leverage_directions
from probreg.linalg.least_squares import Solution

HC_TYPES = ("HC0", "HC1", "HC2", "HC3")
CLUSTER_TYPES = ("CR1", "CR2")
DEFAULT_CLUSTER_TYPE = "CR2"


class Sandwich(NamedTuple):
    """A robust covariance, in the coordinates where the design's columns are orthonormal."""

    meat_factor: Array  # A such that the meat is A·Aᵀ
    unit_leverage_directions: (
        Array  # as rows: the directions that one row or cluster determines alone
    )
    solution: Solution

    @classmethod
    def from_meat(cls, meat: Array, basis: Array, design: Design, errors: str) -> Self:
        eigenvalues, eigenvectors = np.linalg.eigh(meat)
        eigenvalues[eigenvalues < 1e-14 * eigenvalues[-1]] = 0  # few clusters leave it singular
        clusters = design.clusters if errors in CLUSTER_TYPES else None
        unit_leverage_directions = find_unit_leverage_directions(basis, clusters)
        return cls(eigenvectors * np.sqrt(eigenvalues), unit_leverage_directions, design.solution)

    def compute_covariance_factor(self, loadings: Array) -> Array:
        """Return a factor of the covariance, with nan for each combination that has no variance."""
        solution = self.solution
        covariance_factor = loadings @ self.meat_factor
        unscaled_variances = compute_squared_norms(loadings)
        tolerance = 1e-8 + 20 * EPSILON * solution.condition_number
        is_undefined = (
            compute_squared_norms(loadings @ self.unit_leverage_directions.T)
            > tolerance**2 * unscaled_variances
        )
        if not solution.is_exact:  # residuals that cancel must not give a variance of 0
            min_variance = 1e-14 * solution.s**2 + solution.rounding_error**2
            is_undefined |= (
                compute_squared_norms(covariance_factor) < min_variance * unscaled_variances
            )
        return np.where(is_undefined[:, None], np.nan, covariance_factor)


class FReference(NamedTuple):
    """For K restrictions, `scale` times Wald's statistic over K is F on (K, `dof`)."""

    dof: float
    scale: float = 1.0


def compute_t_dof(
    design: Design, errors: str | None, rows: Array, variance: Array
) -> Array | float:
    """Return the degrees of freedom of the t statistics of rows·θ, whose variances are given."""
    if errors != "CR2":
        return compute_f_reference(design, errors, rows).dof
    dof, is_defined = np.full(len(rows), design.cluster_count - 1.0), variance > 0
    contrasts = rows[is_defined] @ design.solution.r_inverse
    dof[is_defined] = design.cluster_leverage.compute_satterthwaite_dof(contrasts)
    return dof


def compute_f_reference(design: Design, errors: str | None, rows: Array) -> FReference:
    """Return the reference distribution of the joint test that rows·θ = 0."""
    if errors not in CLUSTER_TYPES:
        return FReference(float(design.solution.dof))
    if errors == "CR1":
        return FReference(design.cluster_count - 1.0)
    contrasts = rows @ design.solution.r_inverse
    contrasts = contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
    _, singular_values, directions = np.linalg.svd(contrasts, full_matrices=False)
    directions = directions[singular_values > 1e-12 * singular_values[0]]
    hotelling_dof = design.cluster_leverage.compute_hotelling_dof(directions)
    dof = hotelling_dof - len(directions) + 1
    if dof > 0 and len(directions) < design.cluster_count:
        return FReference(dof, dof / hotelling_dof)
    return FReference(np.nan, np.nan)  # too few clusters


def describe_errors(design: Design, errors: str) -> str:
    """Name the estimator, and its clusters: "CR2, clustered by firm, 11 clusters"."""
    if errors not in CLUSTER_TYPES:
        return errors
    column = getattr(design.observations.clusters, "name", None)
    clustering = f"clustered by {column}" if column else "clustered"
    return f"{errors}, {clustering}, {format_count(design.cluster_count, 'cluster')}"
