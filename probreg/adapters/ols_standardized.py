"""`backends/ols.py` on centered and scaled columns, with the estimates transformed back.

statsmodels' pseudo-inverse silently drops a direction when the columns differ greatly in size or
offset.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import OLS, OLSResults, RegressionResults

from probreg.backends import ols
from probreg.linalg.arrays import Array, compute_r_factor, compute_squared_norms
from probreg.linalg.rows import Rows


@dataclass(frozen=True, eq=False)
class StandardizedFit:
    """statsmodels' results on standardized columns, with θ = back_transform·params + offset."""

    results: Any
    back_transform: Array
    offset: Array
    standardized_factor: Array  # A with (XᵀX)⁻¹ = A·Aᵀ for those columns, from the pseudo-inverse

    @classmethod
    def from_rows(cls, rows: Rows) -> StandardizedFit:
        x = rows.to_matrix()
        center = np.zeros(rows.column_count)
        offset = np.zeros(rows.column_count)
        if rows.intercept:
            center[1:] = np.average(x, axis=0, weights=rows.weights)[1:]
            offset[0] = np.average(rows.y, weights=rows.weights)
        x -= center
        scale = np.sqrt(compute_squared_norms(rows.whiten(x).T))
        x /= scale
        results = ols.fit(x, rows.y - offset[0], rows.weights, rows.intercept)
        for _ in range(3):  # iterative refinement: an explicit pseudo-inverse loses accuracy
            correction = results.model.pinv_wexog @ results.wresid
            results = build_results(results.model, results.params + correction)
        back_transform = np.diag(1 / scale)
        back_transform[0] -= center / scale
        return cls(results, back_transform, offset, compute_r_factor(results.model.pinv_wexog.T).T)

    @property
    def theta(self) -> Array:
        return np.asarray(self.back_transform @ self.results.params + self.offset)

    @property
    def unscaled_covariance_factor(self) -> Array:
        return np.asarray(self.back_transform @ self.standardized_factor)

    def compute_log_likelihood(self, sigma: float | None) -> float:
        """Return the log-likelihood at θ̂ and `sigma`, or at σ̂ if `sigma` is None."""
        model = self.results.model
        if sigma is None:
            return float(self.results.llf)
        whitened = OLS(model.wendog, model.wexog, hasconst=False)
        weights_term = 0.0 if isinstance(model, OLS) else np.log(model.weights).sum() / 2
        return float(whitened.loglike(self.results.params, scale=sigma**2) + weights_term)


def build_results(model: Any, params: Array, **covariance: object) -> Any:
    results_class = OLSResults if isinstance(model, OLS) else RegressionResults
    return results_class(
        model, params, normalized_cov_params=model.normalized_cov_params, **covariance
    )
