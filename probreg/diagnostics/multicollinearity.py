"""Variance inflation factors: how much multicollinearity widens the standard errors."""

import numpy as np
import pandas as pd

from probreg.diagnostics.predictors import Predictor
from probreg.linalg.arrays import Array, compute_r_factor, compute_squared_norms
from probreg.linalg.least_squares import Solution


@np.errstate(over="ignore")  # the VIF of a factor with hundreds of levels may be inf
def compute_variance_inflation(solution: Solution, predictors: list[Predictor]) -> pd.DataFrame:
    """Return Fox and Monette's generalized VIF, which is 1/(1 − R²) for a single column.

    A predictor's own interactions are excluded from the other predictors, so the result does not
    depend on coding or centering. The table is empty for a model without an intercept.
    """
    records = []
    for predictor in predictors if solution.intercept else ():
        columns = predictor.columns
        # The block's covariance in the full model, over its covariance with only an intercept.
        log_vif = _compute_log_determinant(
            solution.r_inverse.T, predictor.interaction_columns, columns
        )
        log_vif += _compute_log_determinant(solution.r[1:], [], columns)  # row 0 is the intercept
        vif, std_error_factor = np.exp([log_vif, log_vif / (2 * len(columns))])
        records.append((predictor.name, len(columns), vif, std_error_factor))
    return pd.DataFrame(records, columns=["predictor", "df", "vif", "std_error_factor"])


def _compute_log_determinant(matrix: Array, projected_out: list[int], columns: list[int]) -> float:
    """Return ln det of the Gram matrix of `columns`, after `projected_out` is projected out."""
    if len(columns) == 1 and not projected_out:  # the common case needs no QR decomposition
        return float(np.log(compute_squared_norms(matrix[:, columns[0]])))
    diagonal = np.abs(compute_r_factor(matrix[:, projected_out + columns]).diagonal())
    return float(2 * np.log(diagonal[len(projected_out) :]).sum())
