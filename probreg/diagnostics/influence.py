"""Leverage, Cook's distance, and the rule that declares a row influential."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.design.design import Design
from probreg.diagnostics.linearity import Projection
from probreg.diagnostics.null_distributions import SIGNIFICANCE_LEVEL
from probreg.diagnostics.predictors import Predictor
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.cr2_leverage import UNIT_LEVERAGE

INFLUENCE = "influence"

# The larger Cook's distance is, the less evidence of an outlier is required.
_MODERATE_DISTANCE, _LARGE_DISTANCE, _EXTREME_DISTANCE = 0.5, 1, 20


class RowInfluence(NamedTuple):
    measures: dict[str, Array]  # the columns standardised, leverage and cooks_distance
    influential_indices: Array  # by decreasing Cook's distance
    most_influential_index: int  # whether or not the rule declares it influential
    outlier_index: int | None


def measure_influence(
    design: Design, projection: Projection, predictors: list[Predictor], known_sigma: float | None
) -> RowInfluence:
    """The rules use the estimated σ, so that a wrong known σ does not make rows influential."""
    measures = _compute_measures(projection, design.solution.s)
    indices = _find_influential_rows(design, projection, predictors, measures)
    return RowInfluence(
        _compute_measures(projection, known_sigma) if known_sigma else measures,
        indices,
        int(indices[0] if len(indices) else np.nanargmax(measures["cooks_distance"])),
        _find_largest_outlier(measures["standardised"], design.solution.dof),
    )


def _compute_measures(projection: Projection, sigma: float) -> dict[str, Array]:
    """Return standardized residuals, leverages and Cook's distances.

    A row of leverage 1 always has a residual of 0, so its other two measures are nan.
    """
    leverage, column_count = projection.leverages, projection.basis.shape[1]
    complement = _compute_complement(leverage)
    standardized = projection.residuals / sigma / np.sqrt(complement)
    distance = standardized**2 * leverage / (complement * column_count)
    return {"standardised": standardized, "leverage": leverage, "cooks_distance": distance}


def _compute_complement(leverage: Array) -> Array:
    return np.where(leverage > UNIT_LEVERAGE, np.nan, 1 - leverage)


def _compute_outlier_p_values(standardized: Array, dof: int) -> Array:
    """Return the two-sided p-values of the externally studentized residuals, unadjusted."""
    return np.asarray(special.betainc((dof - 1) / 2, 0.5, np.maximum(1 - standardized**2 / dof, 0)))


def _find_largest_outlier(standardized: Array, dof: int) -> int | None:
    """Return the index of the largest residual, if Bonferroni's outlier test rejects it."""
    index = int(np.nanargmax(np.abs(standardized)))
    p_value = len(standardized) * _compute_outlier_p_values(standardized[index], dof)
    return index if p_value <= SIGNIFICANCE_LEVEL else None


def _find_influential_rows(
    design: Design, projection: Projection, predictors: list[Predictor], measures: dict[str, Array]
) -> Array:
    """Return the indices of the influential rows, by decreasing Cook's distance.

    A large distance alone is common with few rows or a skewed
    predictor, so the row must be an outlier too. As leverage approaches 1 the outlier test loses
    all power, so an extreme distance, or a slope that one row determines, is sufficient.
    """
    distance = measures["cooks_distance"]
    indices = np.flatnonzero(distance >= _MODERATE_DISTANCE)
    p_values = _compute_outlier_p_values(measures["standardised"][indices], design.solution.dof)
    levels = np.select(
        [distance[indices] >= _EXTREME_DISTANCE, distance[indices] >= _LARGE_DISTANCE],
        [1, SIGNIFICANCE_LEVEL / 2],
        SIGNIFICANCE_LEVEL / design.n,
    )
    indices = indices[p_values <= levels]
    indices = indices[np.argsort(-distance[indices], kind="stable")]
    if len(unit_leverage := np.flatnonzero(np.isnan(distance))):
        slopes = _list_slope_columns(design, predictors)
        loadings = _compute_loadings(design, projection.basis[unit_leverage])[:, slopes]
        return np.concatenate([unit_leverage[(np.abs(loadings) > 1e-4).any(axis=1)], indices])
    return indices


def tabulate_deletions(design: Design, projection: Projection, rows: RowInfluence) -> pd.DataFrame:
    """Return, for each row, the coefficient that its deletion moves by the most standard errors."""
    is_influential = bool(len(rows.influential_indices))
    indices = rows.influential_indices if is_influential else [rows.most_influential_index]
    solution, basis = design.solution, projection.basis[indices]
    first_index = int(solution.intercept and design.column_count > 1)
    columns = np.abs(_compute_loadings(design, basis)[:, first_index:]).argmax(axis=1) + first_index
    complement = _compute_complement(projection.leverages[indices])
    changes = (
        np.vecdot(basis, solution.r_inverse[columns]) * projection.residuals[indices] / complement
    )
    table = {
        "row": design.observations.positions[indices],
        "term": [design.terms[index] for index in columns],
        "estimate": solution.theta[columns],
        "estimate_without_row": solution.theta[columns] - changes,
        "is_influential": np.full(len(indices), is_influential),
    }
    return pd.DataFrame(table, design.observations.labels[indices])


def _compute_loadings(design: Design, basis_rows: Array) -> Array:
    """Return ∂θ̂/∂y of each row in standard errors per σ, with shape (row_count, column_count)."""
    root = design.solution.r_inverse
    return np.asarray(basis_rows @ root.T / np.sqrt(compute_squared_norms(root)))


def _list_slope_columns(design: Design, predictors: list[Predictor]) -> list[int]:
    """Return the columns of numeric predictors, except for 0/1 dummy variables."""
    x, first_index = design.rows.x, design.rows.intercept
    indices = [index for item in predictors if item.is_numeric for index in item.columns]
    return [index for index in indices if not np.isin(x[:, index - first_index], (0, 1)).all()]


def format_row_label(residuals: pd.DataFrame, index: int, has_index: bool) -> str:
    """Return the label that `drop` takes, or else the position that `iloc` takes."""
    [label] = residuals.index[[index]].tolist()  # Python types have a plain repr
    position = f"position {residuals['row'].iloc[index]} (from 0)"
    if not has_index:
        return position
    return f"index {label!r}" if residuals.index.is_unique else f"index {label!r}, {position}"
