"""y = Xθ + ε, fitted by statsmodels: ordinary least squares, or weighted least squares.

The results have θ̂ as `params`, the unbiased RSS/(N − D) as `scale`, and `bse`, `conf_int()`,
`pvalues` and `llf`. statsmodels is always given the rows themselves, which makes it a witness
independent of the hand-written fit.
"""

import numpy as np
from numpy.typing import NDArray
from statsmodels.regression.linear_model import OLS, WLS, RegressionResultsWrapper

Array = NDArray[np.float64]


def fit(
    X: Array, y: Array, weights: Array | None = None, has_intercept: bool | None = None
) -> RegressionResultsWrapper:
    """X holds the intercept's column of ones, since statsmodels adds none.

    `weights` are precisions: var εᵢ = σ²/wᵢ. `has_intercept` says whether R² is about the mean.
    """
    if weights is None:
        model = OLS(y, X, hasconst=has_intercept)
    else:
        model = WLS(y, X, weights, hasconst=has_intercept)
    return model.fit()
