"""The base of the `mle` and `ols` adapters: θ̂, σ̂² and a factor of the covariance."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from probreg.adapters.base import Adapter, NoiseEstimate
from probreg.adapters.linear_combination import ConfidenceDistribution
from probreg.adapters.robust_covariance import Sandwich
from probreg.linalg.arrays import Array, compute_squared_norms


@dataclass(frozen=True, eq=False)
class FrequentistAdapter(Adapter):
    theta: Array
    unscaled_covariance_factor: Array  # A such that (XᵀX)⁻¹ = A·Aᵀ
    sigma2: float
    sandwich: Sandwich | None
    distribution_class: ClassVar[type[ConfidenceDistribution]] = ConfidenceDistribution

    @property
    @abstractmethod
    def dof(self) -> float:
        """The degrees of freedom of (θ̂ − θ) / standard error, without robust errors."""

    @abstractmethod
    def _estimate_unknown_noise(self, level: float) -> NoiseEstimate:
        """Return σ̂² and its confidence interval."""

    def estimate_noise(self, level: float) -> NoiseEstimate:
        if self.options.sigma is None:
            return self._estimate_unknown_noise(level)
        return NoiseEstimate(self.sigma2, self.sigma2, self.sigma2)

    @property
    def model_based(self) -> Self:
        if self.sandwich is None:
            return self
        return replace(self, options=replace(self.options, errors=None), sandwich=None)

    def estimate_combination(self, rows: Array | None) -> ConfidenceDistribution:
        get_factor = partial(
            _compute_covariance_factor,
            rows,
            self.unscaled_covariance_factor,
            self.sigma2,
            self.sandwich,
        )
        noise_variance = np.asarray(self.sigma2)
        if self.sandwich is not None:
            variance = compute_squared_norms(get_factor())
        elif rows is None:
            variance = self.sigma2 * compute_squared_norms(self.unscaled_covariance_factor)
        else:
            variance, noise_variance = self.compute_prediction_variances(rows)
        estimate = self.theta if rows is None else rows @ self.theta
        confidence = self.distribution_class(
            estimate, variance, get_factor, noise_variance, self.dof
        )
        if self.interval_type != "t":
            return confidence
        return confidence.apply_cluster_dof(self.design, self.options.errors, rows)

    def compute_prediction_variances(self, rows: Array) -> tuple[Array, Array]:
        """Return the variance of the fitted mean at each row, and the noise variance."""
        # As a squared norm: forming xᵀGx would square the conditioning.
        return self.sigma2 * compute_squared_norms(
            rows @ self.unscaled_covariance_factor
        ), np.asarray(self.sigma2)


def _compute_covariance_factor(
    rows: Array | None, unscaled_factor: Array, sigma2: float, sandwich: Sandwich | None
) -> Array:
    loadings = unscaled_factor if rows is None else rows @ unscaled_factor
    if sandwich is None:
        return np.asarray(np.sqrt(sigma2) * loadings)
    return sandwich.compute_covariance_factor(loadings)
