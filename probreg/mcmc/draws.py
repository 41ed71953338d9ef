"""Posterior draws, and their convergence diagnostics from ArviZ."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from probreg.linalg.arrays import Array, compute_r_factor
from probreg.random_streams import create_rng

# A stricter 1.01 would reject correct runs of 4,000 draws when N − D is small.
MAX_R_HAT = 1.02
MIN_ESS = 400
MAX_DIVERGENT_FRACTION = 0.001
# ArviZ saves and restores the process-wide warning filters, which is not thread-safe.
_ARVIZ_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class Draws:
    reference_theta: Array  # a θ near the posterior mean, which keeps small deviations accurate
    deviations: Array  # θ − reference_theta, of shape (chains, draws, D)
    sigma: Array  # (chains, draws)
    statistics: Mapping[str, Array] = field(default_factory=dict)

    @property
    def pooled_deviations(self) -> Array:
        """The deviations of all chains together, (chains · draws, D)."""
        return self.deviations.reshape(self.sigma.size, -1)

    @cached_property
    def mean(self) -> Array:
        """The mean of the deviations."""
        return np.asarray(self.pooled_deviations.mean(axis=0))

    @cached_property
    def covariance_factor(self) -> Array:
        """L with sample covariance Σ = LLᵀ, which keeps xᵀΣx accurate at any conditioning."""
        return compute_r_factor(self.pooled_deviations - self.mean).T / math.sqrt(
            len(self.pooled_deviations) - 1
        )

    @cached_property
    def predictive_noise(self) -> Array:
        """A new observation's noise for each draw, stratified to reduce the Monte Carlo error."""
        order = create_rng(0, "new noise").permutation(self.sigma.size)
        return np.asarray(self.sigma.ravel() * special.ndtri((order + 0.5) / len(order)))

    @property
    def has_fixed_sigma(self) -> bool:
        return not np.ptp(self.sigma)

    @property
    def parameters(self) -> Array:
        """The deviations, and σ as a last column unless it is fixed: (chains, draws, K)."""
        if self.has_fixed_sigma:
            return self.deviations
        return np.concatenate([self.deviations, self.sigma[..., None]], axis=-1)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        diverging = self.statistics.get("diverging")
        return Diagnostics(
            r_hat=compute_r_hat(self.parameters),
            ess_bulk=compute_ess(self.parameters, "bulk"),
            divergences=None if diverging is None else int(np.count_nonzero(diverging)),
            draw_count=self.sigma.size,
        )


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Arrays have an entry for each of the draws' `parameters`."""

    r_hat: Array
    ess_bulk: Array
    divergences: int | None  # None if the draws do not record them
    draw_count: int

    @property
    def failures(self) -> list[str]:
        checks = {
            f"R-hat reaches {self.r_hat.max():.3f} (limit {MAX_R_HAT})": (
                self.r_hat.max() <= MAX_R_HAT
            ),
            f"bulk ESS falls to {self.ess_bulk.min():.0f} (minimum {MIN_ESS})": (
                self.ess_bulk.min() >= MIN_ESS
            ),
            f"{self.divergences} of {self.draw_count:,} draws diverged": (
                (self.divergences or 0) <= MAX_DIVERGENT_FRACTION * self.draw_count
            ),
        }
        return [failure for failure, passed in checks.items() if not passed]


@np.errstate(all="ignore")
def compute_ess(series: Array, method: str = "mean") -> Array:
    """Return the effective sample size of each column of `series`, (chains, draws, K)."""
    from arviz_stats.base import array_stats

    columns, _ = _rescale_columns(series)
    with _ARVIZ_LOCK:
        return np.asarray(array_stats.ess(columns, method=method))


@np.errstate(all="ignore")
def compute_r_hat(series: Array) -> Array:
    """Return the rank-normalized split R-hat of each column of `series`."""
    from arviz_stats.base import array_stats

    if len(series) == 1:  # compare the two halves of a single chain
        series = series[:, : series.shape[1] // 2 * 2].reshape(2, -1, series.shape[-1])
    columns, _ = _rescale_columns(series)
    return np.asarray(array_stats.rhat(columns))


@np.errstate(all="ignore")
def compute_mcse(series: Array) -> Array:
    """Return the Monte Carlo standard error of the mean of each column of `series`."""
    from arviz_stats.base import array_stats

    columns, scales = _rescale_columns(series)
    with _ARVIZ_LOCK:
        return np.asarray(scales * array_stats.mcse(columns, method="mean"))


def _rescale_columns(series: Array) -> tuple[Array, Array]:
    """Return the columns scaled to a range of 1, as (K, chains, draws), and their divisors.

    ArviZ treats a series whose range is below 1e-15 as constant, whatever its units.
    """
    columns = np.ascontiguousarray(np.moveaxis(series, -1, 0), dtype=float)
    ranges = np.ptp(columns, axis=(1, 2))
    scales = np.where(ranges > 0, ranges, 1.0)
    return columns / scales[:, None, None], scales
