"""Batches of univariate distributions. An infinite moment is inf, and an undefined one is nan."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from probreg.linalg.arrays import Array


class Marginals(Protocol):
    """K distributions, with SciPy's method names. `cdf` takes values of shape (..., K)."""

    @property
    def mean(self) -> Array: ...

    @property
    def variance(self) -> Array: ...

    def cdf(self, values: Array) -> Array: ...

    def interval(self, level: float) -> tuple[Array, Array]: ...


def get_tail_probabilities(level: float) -> Array:
    """Return the cumulative probabilities at the two ends of an equal-tailed interval."""
    return np.array([(1 - level) / 2, (1 + level) / 2])


def mask_undefined_mean(mean: Array, dof: Array | float) -> Array:
    """Return `mean`, or nan where the tail index `dof` is at most 1."""
    return np.where(np.asarray(dof) > 1, mean, np.nan)


def mask_undefined_variance(variance: Array, dof: Array | float) -> Array:
    """Return `variance`, or inf where the tail index `dof` is in (1, 2], or nan where it is ≤ 1."""
    return mask_undefined_mean(np.where(np.asarray(dof) > 2, variance, np.inf), dof)


def compute_critical_value(level: float, dof: float) -> float:
    """Return the t quantile for a two-sided interval; the normal one at infinite `dof`."""
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if np.isinf(dof) else special.stdtrit(dof, tail))


@dataclass(frozen=True, eq=False)
class StudentT:
    location: Array
    scale: Array
    dof: float  # inf for the normal distribution

    @property
    def mean(self) -> Array:
        return mask_undefined_mean(self.location, self.dof)

    @property
    def variance(self) -> Array:
        inflation = 1 / (1 - 2 / self.dof) if self.dof > 2 else 1.0
        return mask_undefined_variance(inflation * self.scale**2, self.dof)

    def cdf(self, values: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(special.stdtr(self.dof, (values - self.location) / self.scale))

    def interval(self, level: float) -> tuple[Array, Array]:
        half_width = compute_critical_value(level, self.dof) * self.scale
        return self.location - half_width, self.location + half_width


@dataclass(frozen=True, eq=False)
class ScaledInverseChi2:
    """The distribution of `sum_of_squares` / χ², which is InvGamma(dof/2, sum_of_squares/2)."""

    sum_of_squares: Array
    dof: float

    @property
    def mean(self) -> Array:
        if self.dof <= 2:
            return np.full_like(self.sum_of_squares, np.inf)
        return np.asarray(self.sum_of_squares / (self.dof - 2))

    @property
    def variance(self) -> Array:
        inflation = 2 / (self.dof - 4) if self.dof > 4 else 1.0
        return mask_undefined_variance(inflation * self.mean**2, self.dof / 2)

    def cdf(self, values: Array) -> Array:
        return np.asarray(special.chdtrc(self.dof, self.sum_of_squares / values))

    def interval(self, level: float) -> tuple[Array, Array]:
        upper_chi2, lower_chi2 = special.chdtri(self.dof, get_tail_probabilities(level))
        return self.sum_of_squares / upper_chi2, self.sum_of_squares / lower_chi2


@dataclass(frozen=True, eq=False)
class NormalMixture:
    """K mixtures of J normals: `means` and `variances` are (K, J), and `weights` (J,)."""

    means: Array
    variances: Array
    weights: Array
    dof: Array  # the tail index of the continuous mixture that the J components approximate

    @property
    def mean(self) -> Array:
        return mask_undefined_mean(self.means @ self.weights, self.dof)

    @property
    def variance(self) -> Array:
        between_variances = (self.means - (self.means @ self.weights)[:, None]) ** 2
        return mask_undefined_variance(
            (self.variances + between_variances) @ self.weights, self.dof
        )

    def cdf(self, values: Array) -> Array:
        total = np.zeros(np.broadcast_shapes(values.shape, self.dof.shape))
        with np.errstate(divide="ignore", invalid="ignore"):
            for node in np.flatnonzero(self.weights > 1e-15):
                sd = np.sqrt(self.variances[:, node])
                total += self.weights[node] * special.ndtr((values - self.means[:, node]) / sd)
        return total

    def interval(self, level: float) -> tuple[Array, Array]:
        lower, upper = get_tail_probabilities(level)
        return self._compute_quantile(lower), self._compute_quantile(upper)

    def _compute_quantile(self, probability: float) -> Array:
        """Solve cdf = `probability` by Newton's method, safeguarded by bisection.

        The components' quantiles bracket the root. SciPy's `find_root` does not use the density,
        and takes at least twice as long.
        """
        has_mass = self.weights > 1e-15
        weights, means = self.weights[has_mass], self.means[:, has_mass]
        sds = np.sqrt(self.variances[:, has_mass])
        component_quantiles = means + special.ndtri(probability) * sds
        low, high = component_quantiles.min(axis=1), component_quantiles.max(axis=1)
        quantiles = component_quantiles[:, weights.argmax()].copy()
        tolerance = 1e-6 * min(probability, 1 - probability)
        active = np.flatnonzero(low < high)
        for _ in range(200):
            current, sd = quantiles[active], sds[active]
            z = (current[:, None] - means[active]) / sd
            excess = special.ndtr(z) @ weights - probability
            density = (np.exp(-z * z / 2) / sd) @ weights / np.sqrt(2 * np.pi)
            lower = low[active] = np.where(excess < 0, current, low[active])
            upper = high[active] = np.where(excess > 0, current, high[active])
            with np.errstate(all="ignore"):
                newton = current - excess / density
            is_bracketed = (lower <= newton) & (newton <= upper)
            updated = quantiles[active] = np.where(is_bracketed, newton, (lower + upper) / 2)
            # Convergence is quadratic, so the step just taken has squared this error.
            has_converged = is_bracketed & (np.abs(excess) < tolerance)
            active = active[~has_converged & (updated != current)]
            if not len(active):
                break
        return np.asarray(quantiles)
