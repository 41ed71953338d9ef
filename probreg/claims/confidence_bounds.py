"""Confidence bounds for the mean or variance of a simulated statistic of unknown distribution.

A standard error alone misleads when the statistic is a rare event or is heavy-tailed: a run that
misses the extreme values has both the wrong mean and a small standard error.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from probreg.claims.verdicts import RESOLUTION, ValueComparison
from probreg.linalg.arrays import Array

# The default resolution is at most this fraction of the distance from the claimed mean to the
# nearer end of the range, which distinguishes 95% from 94%, and 99% from 98.8%.
_BOUNDARY_FRACTION = 0.2
_BOUNDARY_RESOLUTION = 0.002  # for a claim at an end of the range: "always" or "never"
_RELATIVE_ROUNDING = 5e-9
# Each standard error of the tolerance allows for this many more occurrences of the most extreme
# value. The usual 3.9 allow for 12, and an event expected 12 times is absent in 1 run of 160,000.
_UNOBSERVED_COUNT = 3
_PILOT_MARGIN = 6  # in standard errors: the critical value, plus the pilot's own error
_MIN_TAIL_SIZE = 10  # values needed to estimate a tail index


@dataclass(frozen=True, eq=False)
class MomentTest:
    """A test of the hypothesis that the independent `values` have the expectation `claimed`."""

    values: Array
    claimed: float
    resolution: float
    std: float  # the standard error of their mean, times √n

    @classmethod
    def from_claimed_mean(cls, values: Array, claimed: float, resolution: float | None) -> Self:
        if values.dtype != bool:  # an identity such as tr H = D is constant up to rounding
            rounding = _RELATIVE_ROUNDING * max(abs(claimed), resolution or 0)
            values = np.where(np.abs(values - claimed) <= rounding, claimed, values)
        std, (low, high) = float(values.std(ddof=1)), _compute_range(values)
        boundary_distance = min(claimed - low, high - claimed)  # for a proportion, min(p, 1 − p)
        if boundary_distance == 0:
            default_resolution = _BOUNDARY_RESOLUTION * (high - low)
        else:
            default_resolution = min(
                RESOLUTION * max(abs(claimed), std), _BOUNDARY_FRACTION * max(boundary_distance, 0)
            )
        return cls(values, claimed, resolution or default_resolution, std)

    @classmethod
    def from_claimed_variance(cls, values: Array, claimed: float, resolution: float | None) -> Self:
        """Test the mean of the squared deviations, which is the unbiased sample variance."""
        n = len(values)
        squares = (values - values.mean()) ** 2 * n / (n - 1)
        # Only the second term remains when the squares are equal, as for a fair coin.
        std = math.sqrt(squares.var(ddof=1) + 2 * squares.mean() ** 2 / n)
        return cls(squares, claimed, resolution or RESOLUTION * abs(claimed), std)

    @cached_property
    def observed(self) -> float:
        return float(self.values.mean())

    @property
    def difference(self) -> float:
        return self.claimed - self.observed

    @cached_property
    def heavy_tails(self) -> set[int]:
        """The tails, 1 for upper and −1 for lower, in which the standard error gives no bound."""
        if is_indicator(self.values):
            return set()
        deviations = self.values - np.median(self.values)
        return {sign for sign in (1, -1) if _has_heavy_upper_tail(sign * deviations)}

    def estimate_required_replicates(self) -> float:
        """Treat `values` as a pilot, and return the number of replicates for the main run.

        The run must detect an error of `resolution`, or the larger one that the pilot shows.
        """
        n, (low, high) = len(self.values), _compute_range(self.values)
        max_deviation = max(high - self.observed, self.observed - low)
        pilot_error = self.std / math.sqrt(n) + max_deviation / n
        min_difference = abs(self.difference) - _PILOT_MARGIN * pilot_error
        if (tolerance := max(self.resolution, min_difference / 2)) <= 0:
            return math.inf
        unobserved_term = _PILOT_MARGIN * _UNOBSERVED_COUNT * max_deviation / tolerance
        return (_PILOT_MARGIN * self.std / tolerance) ** 2 + unobserved_term

    def to_comparison(self) -> ValueComparison:
        """A heavy tail rules out confirmation, and refutation of a claim on that tail's side."""
        # A difference above half of the resolution is nearer to an error of that size than to 0.
        can_confirm = not self.heavy_tails and abs(self.difference) <= self.resolution / 2
        resolution = self.resolution if can_confirm else -math.inf
        rounding = _RELATIVE_ROUNDING * abs(self.claimed)
        mcse = self._compute_mcse()
        return ValueComparison(self.claimed, self.observed, resolution, rounding, mcse)

    def _compute_mcse(self) -> float:
        """Return the standard error, plus an allowance for unobserved extremes toward `claimed`."""
        n, (low, high) = len(self.values), _compute_range(self.values)
        if self.values.dtype == bool and self.claimed in (0, 1) and self.difference:
            return 0.0  # one counterexample refutes "always" or "never"
        if self.values.dtype != bool and (self.values == self.claimed).all():
            return 0.0  # an identity
        if (1 if self.difference > 0 else -1) in self.heavy_tails:
            return math.inf
        if self.values.min() == self.values.max():  # possibly an event that has not yet occurred
            return _UNOBSERVED_COUNT * (high - low) / n
        max_deviation = high - self.observed if self.difference > 0 else self.observed - low
        return self.std / math.sqrt(n) + _UNOBSERVED_COUNT * max_deviation / n


def is_indicator(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _compute_range(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum. A constant counts as a scaled indicator of an event."""
    low, high = float(values.min()), float(values.max())
    if low < high:
        return low, high
    return (min(low, 0.0), max(high, 0.0)) if high else (0.0, 1.0)


def _has_heavy_upper_tail(deviations: Array) -> bool:
    """Whether the tail has too few values, or Hill's estimator implies an infinite variance."""
    positive_deviations = deviations[deviations > 0]
    if 0 < len(positive_deviations) < _MIN_TAIL_SIZE:
        return True
    order_statistics = np.unique(positive_deviations)  # ties, as in counts, would bias the estimate
    tail_size = math.isqrt(len(order_statistics))
    if tail_size < _MIN_TAIL_SIZE:
        return False
    threshold = order_statistics[-tail_size - 1]
    tail_index = 1 / np.log(order_statistics[-tail_size:] / threshold).mean()
    return bool(tail_index <= 2)
