"""y ~ N(Xθ, σ²I) as a PyMC model.

    with textbook_model(X, y):
        idata = pm.sample()

A prior is a function that declares its variable. The two here are examples, which suit data whose
coefficients and noise are of order 1 to 10. probreg passes those for the prior that you ask for.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

Array = NDArray[np.float64]


def half_normal_sigma() -> TensorVariable:
    return pm.HalfNormal("sigma", sigma=10)


def normal_theta(sigma: TensorVariable) -> TensorVariable:
    """It is handed σ because a conjugate prior on θ is scaled by it. This one is not."""
    return pm.Normal("theta", mu=0, sigma=10, dims="term")


def textbook_model(
    X: Array,
    y: Array,
    theta_prior: Callable[[TensorVariable], TensorVariable] = normal_theta,
    sigma_prior: Callable[[], TensorVariable] = half_normal_sigma,
    weights: Array | float = 1.0,
    coords: Mapping[str, Sequence[object]] | None = None,
) -> pm.Model:
    """X holds the intercept's column of ones. `coords` label each "row" and each "term"."""
    if coords is None:
        coords = {"row": range(len(y)), "term": range(X.shape[1])}
    with pm.Model(coords=coords) as model:
        sigma = sigma_prior()
        theta = theta_prior(sigma)
        pm.Normal("y", mu=X @ theta, sigma=sigma / np.sqrt(weights), observed=y, dims="row")
    return model
