"""The joint distribution of a linear combination Lθ, which every back end provides.

Coefficients, predictions, contrasts, joint tests and confidence ellipses are choices of L.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from probreg.adapters.robust_covariance import (
    CLUSTER_TYPES,
    FReference,
    compute_f_reference,
    compute_t_dof,
)
from probreg.backends.distributions import (
    Marginals,
    get_tail_probabilities,
    mask_undefined_mean,
    mask_undefined_variance,
)
from probreg.backends.exact import AnyPosterior
from probreg.design.design import Design
from probreg.linalg.arrays import Array
from probreg.mcmc.draws import Draws, compute_mcse

StatisticArrays = dict[str, Array]


class LinearCombination(ABC):
    """The distribution of K linear combinations of θ. Each array has an entry for each."""

    @property
    @abstractmethod
    def estimate(self) -> Array: ...

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The squared standard error, or the posterior variance."""

    @property
    @abstractmethod
    def covariance(self) -> Array: ...

    @abstractmethod
    def compute_interval(self, level: float) -> tuple[Array, Array]:
        """Return the lower and upper limits of the equal-tailed intervals."""

    @abstractmethod
    def compute_cdf(self, values: Array) -> Array:
        """Return the CDF of the posterior or confidence distribution at (..., K) `values`."""

    @abstractmethod
    def add_noise(self, weights: Array) -> Self:
        """Return the marginal predictive distributions of new observations with `weights`."""

    def compute_tests(self) -> StatisticArrays:
        """Test each combination against 0: return statistic and p_value, or prob_positive."""
        return {"prob_positive": 1 - self.compute_cdf(np.zeros(len(self.estimate)))}

    @property
    def mcse(self) -> Array:
        return np.zeros(len(self.estimate))

    def summarize(self, level: float) -> StatisticArrays:
        """Return estimate, variance, std_error, lower and upper, or those that are available."""
        lower, upper = self.compute_interval(level)
        dispersion = {"variance": self.variance, "std_error": np.sqrt(self.variance)}
        return {"estimate": self.estimate, **dispersion, "lower": lower, "upper": upper}


class JointTest(NamedTuple):
    """The F test that all K combinations are 0. If `dof` is inf, df·statistic is Wald's χ²."""

    statistic: float
    df: int
    dof: float
    p_value: float

    @classmethod
    def from_wald_statistic(cls, wald_statistic: float, df: int, reference: FReference) -> Self:
        statistic = reference.scale * wald_statistic / df if df else math.nan
        if math.isinf(reference.dof):
            return cls(statistic, df, reference.dof, float(special.chdtrc(df, df * statistic)))
        return cls(statistic, df, reference.dof, float(special.fdtrc(df, reference.dof, statistic)))


@dataclass(frozen=True, eq=False)
class ConfidenceDistribution(LinearCombination):
    """A confidence distribution: (estimate − true value) / standard error is t(`dof`).

    It is normal if `dof` is infinite.
    """

    center: Array
    squared_std_error: Array
    # Returns A with covariance A·Aᵀ. It is lazy, as few callers need it.
    get_covariance_factor: Callable[[], Array]
    noise_variance: Array | float  # the noise variance of a new observation of weight 1
    dof: Array | float  # under CR2, each combination has its own
    # With clusters, new observations and joint tests have different degrees of freedom.
    noise_dof: float | None = field(default=None, kw_only=True)
    f_reference: Callable[[], FReference] | None = field(default=None, kw_only=True)

    def apply_cluster_dof(self, design: Design, errors: str | None, rows: Array | None) -> Self:
        """Return these t distributions of rows·θ with the degrees of freedom that `errors` has."""
        if errors not in CLUSTER_TYPES:
            return self
        rows = np.eye(design.column_count) if rows is None else rows
        return replace(
            self,
            dof=compute_t_dof(design, errors, rows, self.variance),
            noise_dof=float(self.dof),
            f_reference=partial(compute_f_reference, design, errors, rows),
        )

    @property
    def estimate(self) -> Array:
        return self.center

    @property
    def variance(self) -> Array:
        return self.squared_std_error

    @property
    def covariance(self) -> Array:
        covariance_factor = self.get_covariance_factor()
        return np.asarray(covariance_factor @ covariance_factor.T)

    def add_noise(self, weights: Array) -> Self:
        variance = self.squared_std_error + self.noise_variance / weights
        return replace(self, squared_std_error=variance, dof=self.noise_dof or self.dof)

    def shift(self, constants: Array) -> Self:
        return replace(self, center=self.center + constants)

    def compute_critical_value(self, level: float) -> Array:
        return np.asarray(-special.stdtrit(self.dof, (1 - level) / 2))

    def compute_p_values(self, statistics: Array) -> Array:
        return np.asarray(2 * special.stdtr(self.dof, -np.abs(statistics)))

    def compute_interval(self, level: float) -> tuple[Array, Array]:
        half_width = self.compute_critical_value(level) * np.sqrt(self.variance)
        return self.estimate - half_width, self.estimate + half_width

    @property
    def _positive_std_error(self) -> Array:
        return np.sqrt(np.where(self.variance > 0, self.variance, np.nan))

    def compute_cdf(self, values: Array) -> Array:
        return np.asarray(
            special.stdtr(self.dof, (values - self.estimate) / self._positive_std_error)
        )

    def compute_tests(self) -> StatisticArrays:
        statistic = self.estimate / self._positive_std_error
        return {"statistic": statistic, "p_value": self.compute_p_values(statistic)}

    def compute_wald_statistic(self) -> tuple[float, int]:
        """Return Wald's χ² and its rank, which counts linearly dependent combinations once."""
        std_errors = self._positive_std_error
        if np.isnan(std_errors).any():
            return math.nan, len(std_errors)
        left_vectors, singular_values, _ = np.linalg.svd(
            self.get_covariance_factor() / std_errors[:, None], full_matrices=False
        )
        is_nonzero = singular_values > 1e-12 * singular_values[0]
        z_scores = (
            (self.estimate / std_errors) @ left_vectors[:, is_nonzero] / singular_values[is_nonzero]
        )
        return float(z_scores @ z_scores), len(z_scores)

    def compute_joint_test(self, rank: int = 0) -> JointTest:
        """Test that all are 0. The result is nan if the covariance has a rank below `rank`."""
        wald_statistic, df = self.compute_wald_statistic()
        if math.isnan(wald_statistic) or df < rank:
            dof = math.nan if self.f_reference else float(self.dof)
            return JointTest(math.nan, max(df, rank), dof, math.nan)
        return JointTest.from_wald_statistic(wald_statistic, df, self._get_f_reference())

    def _get_f_reference(self) -> FReference:
        return self.f_reference() if self.f_reference else FReference(float(self.dof))

    def compute_confidence_region(self, level: float) -> Ellipsoid:
        """Return the confidence ellipsoid: the values that the joint test does not reject."""
        dimension, (dof, scale) = len(self.estimate), self._get_f_reference()
        if math.isinf(dof):
            squared_radius = special.chdtri(dimension, 1 - level)
        else:
            squared_radius = dimension * special.fdtri(dimension, dof, level) / scale
        axes = np.linalg.qr(self.get_covariance_factor().T, mode="r").T
        return Ellipsoid(self.estimate, math.sqrt(squared_radius) * axes)


class Ellipsoid(NamedTuple):
    """The points center + axes·u with ‖u‖ ≤ 1."""

    center: Array
    axes: Array

    def contains(self, points: Array) -> Array:
        coordinates = np.linalg.solve(self.axes, (points - self.center).T)
        return np.asarray((coordinates**2).sum(axis=0) <= 1)


@dataclass(frozen=True, eq=False)
class ExactCombination(LinearCombination):
    """The exact posterior of rows·θ."""

    posterior: AnyPosterior
    rows: Array
    deviations: Marginals  # of rows·θ from its value at the posterior's origin

    @cached_property
    def _origin(self) -> Array:
        return np.asarray(self.rows @ self.posterior.reference_theta)

    @property
    def estimate(self) -> Array:
        return np.asarray(self._origin + self.deviations.mean)

    @cached_property
    def variance(self) -> Array:
        return self.deviations.variance

    @property
    def covariance(self) -> Array:
        covariance_factor = self.rows @ self.posterior.covariance_factor
        return _mask_undefined_covariance(covariance_factor @ covariance_factor.T, self.variance)

    def compute_interval(self, level: float) -> tuple[Array, Array]:
        lower, upper = self.deviations.interval(level)
        return self._origin + lower, self._origin + upper

    def compute_cdf(self, values: Array) -> Array:
        return self.deviations.cdf(values - self._origin)

    def compute_tests(self) -> StatisticArrays:
        # Computed as the lower tail of −Lθ, so that a tiny probability keeps its precision.
        negated = self.posterior.compute_deviation_marginals(-self.rows)
        return {"prob_positive": negated.cdf(self._origin)}

    def add_noise(self, weights: Array) -> Self:
        predictive = self.posterior.add_noise(self.deviations, weights)  # type: ignore[arg-type]
        return replace(self, deviations=predictive)


@dataclass(frozen=True, eq=False)
class SampledCombination(LinearCombination):
    """The posterior estimated from draws.

    `dof` is each combination's tail index, which determines the moments that exist.
    """

    draws: Draws
    origin: Array
    deviations: Array  # (K, all draws)
    mean: Array  # of the deviations
    sample_variance: Array
    dof: Array | float
    noise_dof: float

    @property
    def estimate(self) -> Array:
        return mask_undefined_mean(self.origin + self.mean, self.dof)

    @property
    def variance(self) -> Array:
        return mask_undefined_variance(self.sample_variance, self.dof)

    @property
    def covariance(self) -> Array:
        return _mask_undefined_covariance(np.atleast_2d(np.cov(self.deviations)), self.variance)

    @cached_property
    def mcse(self) -> Array:
        series = self.deviations.T.reshape(*self.draws.sigma.shape, -1)
        return mask_undefined_variance(compute_mcse(series), self.dof)

    def compute_interval(self, level: float) -> tuple[Array, Array]:
        lower, upper = self.origin + compute_interval_limits(self.deviations, level)
        return lower, upper

    def compute_cdf(self, values: Array) -> Array:
        return np.asarray((self.deviations <= (values - self.origin)[..., None]).mean(axis=-1))

    def add_noise(self, weights: Array) -> Self:
        deviations = np.outer(weights**-0.5, self.draws.predictive_noise)
        deviations += self.deviations
        sample_variance = self.sample_variance + np.mean(self.draws.sigma**2) / weights
        dof = np.minimum(self.dof, self.noise_dof)
        return replace(self, deviations=deviations, sample_variance=sample_variance, dof=dof)


def compute_interval_limits(values: Array, level: float) -> Array:
    """Return each row's equal-tailed interval, as `np.quantile` does, in a third of the time."""
    limits, values = [], values.copy()
    for position in get_tail_probabilities(level) * (values.shape[1] - 1):
        # NumPy's vectorized selection applies only to a single pivot.
        index = min(int(position), values.shape[1] - 2)
        values.partition(index, axis=1)
        low, high = values[:, index], values[:, index + 1 :].min(axis=1)
        limits.append(low + (position - index) * (high - low))
    return np.array(limits)


def _mask_undefined_covariance(covariance: Array, variance: Array) -> Array:
    """Return `covariance` with nan for each pair in which a variance is not finite."""
    is_finite = np.isfinite(variance)
    masked = np.where(np.outer(is_finite, is_finite), covariance, np.nan)
    np.fill_diagonal(masked, variance)
    return masked
