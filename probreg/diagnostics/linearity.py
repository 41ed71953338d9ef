"""Tests of linearity: F tests of added powers, with a wild bootstrap for heteroskedasticity."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from probreg.design.design import Design
from probreg.diagnostics.null_distributions import simulate_p_values
from probreg.diagnostics.residual_tests import (
    LINEARITY,
    ResidualTest,
    SkippedTest,
    compute_added_basis,
    compute_orthonormal_basis,
    project_out,
)
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.rows import Rows
from probreg.random_streams import create_rng

# The bootstrap draws signs for this many rows. The sum over the other rows is drawn as normal.
_RESAMPLED_ROW_COUNT = 200


@dataclass(frozen=True, eq=False)
class Projection:
    """A least-squares fit. `basis` is orthonormal. It and `residuals` are weighted."""

    rows: Rows
    basis: Array
    residuals: Array
    linear_predictor: Array  # the fitted values, without the intercept

    @classmethod
    def from_design(cls, design: Design, residuals: Array) -> Self:
        """`residuals` are those of `design`, unweighted."""
        rows, solution = design.rows, design.solution
        linear_predictor = rows.x @ solution.theta[solution.intercept :]
        return cls(
            rows,
            rows.compute_orthonormal_basis(solution.r_inverse),
            rows.whiten(residuals),
            linear_predictor,
        )

    @cached_property
    def leverages(self) -> Array:
        return compute_squared_norms(self.basis)

    @cached_property
    def bounded_leverage_fit(self) -> tuple[Array, Array, Array]:
        """√w, the basis and the residuals of a refit with the weights w = min(1, mean(h)/h)."""
        mean_leverage = self.leverages.mean()
        multipliers = np.sqrt(mean_leverage / np.maximum(self.leverages, mean_leverage))
        basis = compute_orthonormal_basis(self.basis * multipliers[:, None])
        residuals = self.residuals * multipliers
        return multipliers, basis, residuals - basis @ (residuals @ basis)

    @cached_property
    def has_constant(self) -> bool:
        ones = self.rows.whiten(np.ones((len(self.rows), 1)))
        return self.rows.intercept or not compute_added_basis(self.basis, ones).size

    def drop_rows(self, indices: Array) -> Projection:
        """Return the fit to the other rows, whose design matrix may have a lower rank."""
        is_kept = np.ones(len(self.rows), dtype=bool)
        is_kept[indices] = False
        rows, residuals = self.rows[is_kept], self.residuals[is_kept]
        basis = compute_orthonormal_basis(self.basis[is_kept])
        change = basis @ (basis.T @ residuals)
        linear_predictor = self.linear_predictor[is_kept] + change / np.sqrt(rows.precisions)
        return Projection(rows, basis, residuals - change, linear_predictor)

    def standardize_columns(self, columns: Array) -> Array:
        """Scale into [−1, 1], and center if the model has a constant, to condition the powers."""
        centered: Array = columns - (columns.mean(axis=0) if self.has_constant else 0)
        centered *= 1 / np.maximum(np.maximum(centered.max(axis=0), -centered.min(axis=0)), 1e-300)
        return centered

    def compute_powers(self, column: Array) -> Array:
        """Return the weighted square and cube of `column`, with shape (row_count, 2)."""
        scaled = self.standardize_columns(column)
        return self.rows.whiten(np.array([scaled**2, scaled**2 * scaled]).T)


def has_three_values(columns: Array) -> Array:
    return np.asarray(
        ((columns > columns.min(axis=0)) & (columns < columns.max(axis=0))).any(axis=0)
    )


def run_linearity_tests(projection: Projection, seed: int) -> list[ResidualTest | SkippedTest]:
    """Return RESET and the test of squared predictors, which detects a weak predictor's curve."""
    x = np.asfortranarray(projection.rows.x, dtype=float)
    is_continuous = has_three_values(x)
    scaled = projection.standardize_columns(x if is_continuous.all() else x[:, is_continuous])
    squares = projection.rows.whiten(np.square(scaled, out=scaled))
    powers = projection.compute_powers(projection.linear_predictor)
    return [
        run_added_columns_test("RESET", projection, powers, seed),
        run_added_columns_test("squared predictors", projection, squares, seed),
    ]


def run_added_columns_test(
    name: str, projection: Projection, columns: Array, seed: int
) -> ResidualTest | SkippedTest:
    """Test whether `columns` improve the fit, by the classical F and by a robust F.

    The robust F is that of the bounded-leverage fit. Without its weights, a few extreme rows
    determine F, and no resampling of their residuals holds the level under heteroskedasticity.
    """
    row_count, column_count = projection.basis.shape
    projected, rotation = project_out(projection.basis, columns)
    df, dof = rotation.shape[1], row_count - column_count - rotation.shape[1]
    if not df or dof < 1:
        return SkippedTest(name, "too few rows" if df else "the model leaves no curve to add")
    statistic = _compute_f_statistic(projection.residuals, projected, rotation, dof)
    tabulated = float(special.fdtrc(df, dof, statistic))
    multipliers, basis, residuals = projection.bounded_leverage_fit
    projected, rotation = project_out(basis, columns * multipliers[:, None])
    robust_f = _compute_f_statistic(residuals, projected, rotation, dof)
    p_value, is_bound = _compute_wild_p_value(basis, residuals, projected, rotation, seed)
    return ResidualTest(LINEARITY, name, statistic, p_value, tabulated, is_bound, robust_f)


def _compute_f_statistic(residuals: Array, projected: Array, rotation: Array, dof: int) -> float:
    effects = residuals @ projected @ rotation
    explained = float(compute_squared_norms(effects))
    rss = float(compute_squared_norms(residuals - projected @ (rotation @ effects)))
    return explained / max(len(effects), 1) / max(rss / dof, 1e-24 * explained)  # rss may be 0


def _compute_wild_p_value(
    basis: Array, residuals: Array, projected: Array, rotation: Array, seed: int
) -> tuple[float, bool]:
    """Give random signs to the null model's residuals, scaled by 1/(1 − h) as in HC3.

    The residuals of the enlarged model would not serve: a power of a skewed predictor fits its
    extreme rows almost exactly, which leaves no estimate of their variance.
    """
    residuals, leverages = (
        residuals / np.sqrt(compute_squared_norms(residuals)),
        compute_squared_norms(basis),
    )
    errors = residuals / np.maximum(1 - leverages, 1e-6)
    scores = (rotation.T @ projected.T).T  # column-major
    observed = compute_squared_norms(residuals @ scores)[
        None
    ]  # the partial R², which increases with F
    scores *= errors[:, None]
    count = min(_RESAMPLED_ROW_COUNT, len(errors))
    indices = np.sort(np.argpartition(compute_squared_norms(scores), -count)[-count:])
    row_scores, row_fits = scores[indices], basis[indices] * errors[indices, None]
    scores[indices], leverages[indices] = 0, 0
    variances, axes = np.linalg.eigh(scores.T @ scores)
    remainder_factor = (axes * np.sqrt(np.maximum(variances, 0))).T
    total, rng = float(errors**2 @ (1 - leverages)), create_rng(seed, "wild bootstrap")

    def simulate_partial_r_squared(size: int) -> Array:
        signs = 1.0 - 2.0 * rng.integers(2, size=(size, count), dtype=bool)
        effects = signs @ row_scores + rng.standard_normal((size, len(axes))) @ remainder_factor
        rss = np.maximum(total - compute_squared_norms(signs @ row_fits), 1e-14 * total)
        return np.asarray(compute_squared_norms(effects) / rss)[None]

    p_values, is_bound = simulate_p_values(observed, simulate_partial_r_squared, count)
    # With few rows, the number of distinct sign patterns limits the p-value.
    return max(p_values.item(), 2.0 ** (1 - count)), is_bound.item()
