"""Quadrature over ln σ, for a density that may be very narrow, heavy-tailed or multimodal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # which loads a subpackage on first use
from scipy import special

from probreg.backends.distributions import get_tail_probabilities, mask_undefined_variance
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array

LogDensity = Callable[[Array], Array]
Support = tuple[float, float]  # the bounds of ln σ

_LOG_DENSITY_RANGE = 36.0  # e⁻³⁶ is about ε, so a density this far below the maximum is negligible
# The log density is smooth at this step, however sharp the peak of the density is.
_SCAN_OFFSETS = np.arange(-70, 70, 0.1)
_NODES_PER_SD = 2.0  # the trapezoid rule's error on a Gaussian is then e⁻⁷⁹
_MAX_STEP = 0.15
_CDF_REFINEMENT = 8
_MIN_SEGMENT_ULPS = 1000  # in a narrower segment, the CDF's nodes would round to equal values


@dataclass(frozen=True, eq=False)
class SigmaGrid:
    """The posterior of σ², as quadrature nodes in ln σ on the segments that contain its mass."""

    log_density: LogDensity
    segments: tuple[Array, ...]  # each is a uniform grid of ln σ
    antimodes: Array  # values of σ² that separate the modes
    dof: float
    support: Support

    @classmethod
    def from_log_density(
        cls,
        log_density: LogDensity,
        typical_sigma: float,
        dof: float,
        support: Support = (-math.inf, math.inf),
        min_feature_width: float = math.inf,
    ) -> SigmaGrid:
        """Build the grid for an unnormalized `log_density` of ln σ, truncated to `support`.

        `typical_sigma` need only have the right order of magnitude, and `dof` is the upper tail
        index. Apart from its modes, the density has no feature narrower than `min_feature_width`.
        """
        scan = np.clip(math.log(typical_sigma), *support) + _SCAN_OFFSETS
        with np.errstate(all="ignore"):
            values = np.nan_to_num(log_density(scan), nan=-np.inf, neginf=-1e300)
        maxima = np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])) + 1
        maxima = maxima[(support[0] < scan[maxima + 1]) & (scan[maxima - 1] < support[1])]
        modes = [_refine_mode(log_density, scan[index - 1], scan[index + 1]) for index in maxima]
        points = np.union1d(scan[values > -1e300], [location for location, _ in modes])
        points = np.unique(np.clip(points, *support))
        # If σ² has a mean, its integrand σ²·p extends further to the right than p does.
        limits = _find_segment_limits(log_density, points, support, tilt=2.0 if dof > 2 else 0.0)
        segments = tuple(
            _build_segment(low, high, modes, support, min_feature_width) for low, high in limits
        )
        antimodes = np.array([scan[a + values[a:b].argmin()] for a, b in pairwise(maxima)])
        antimodes = antimodes[(support[0] < antimodes) & (antimodes < support[1])]
        return cls(log_density, segments, np.exp(2 * antimodes), dof, support)

    @cached_property
    def _rules(self) -> list[tuple[Array, Array]]:
        return [_build_quadrature_rule(segment, self.support) for segment in self.segments]

    @cached_property
    def sigma(self) -> Array:
        return np.asarray(np.exp(np.concatenate([nodes for nodes, _ in self._rules])))

    @cached_property
    def _log_masses(self) -> Array:
        return np.concatenate(
            [self.log_density(nodes) + np.log(weights) for nodes, weights in self._rules]
        )

    @cached_property
    def log_normalizer(self) -> float:
        return float(special.logsumexp(self._log_masses))

    @property
    def log_weights(self) -> Array:
        return self._log_masses - self.log_normalizer

    @cached_property
    def weights(self) -> Array:
        return np.asarray(special.softmax(self._log_masses))

    @property
    def endpoint_indices(self) -> Array:
        """The indices of each segment's first and last node, except at a bound of the support."""
        counts = [len(nodes) for nodes, _ in self._rules]
        stops, limits = np.cumsum(counts), [segment[[0, -1]] for segment in self.segments]
        return np.asarray(
            np.column_stack([stops - counts, stops - 1])[~np.isin(limits, self.support)]
        )

    @property
    def mean(self) -> Array:
        return np.array([self.weights @ self.sigma**2 if self.dof > 2 else np.inf])

    @property
    def variance(self) -> Array:
        variance = self.weights @ (self.sigma**2 - self.weights @ self.sigma**2) ** 2
        return mask_undefined_variance(np.array([variance]), self.dof / 2)

    @cached_property
    def _cdf_table(self) -> Array:
        """Three rows: ln σ, the CDF and the density, on a grid fine enough to interpolate."""
        tables, previous_mass = [], 0.0
        for segment in self.segments:
            nodes = np.linspace(segment[0], segment[-1], _CDF_REFINEMENT * len(segment))
            density = np.exp(self.log_density(nodes) - self.log_normalizer)
            spline = scipy.interpolate.make_interp_spline(nodes, density, k=5)
            cdf = previous_mass + spline.antiderivative()(nodes)
            tables.append(np.array([nodes, cdf, density]))
            previous_mass = cdf[-1]
        return np.hstack(tables)

    @cached_property
    def _cdf_spline(self) -> Any:
        """The CDF as a function of ln σ."""
        return scipy.interpolate.CubicHermiteSpline(*self._cdf_table)

    def cdf(self, values: Array) -> Array:
        nodes = self._cdf_table[0]
        log_sigma = np.clip(np.log(values) / 2, nodes[0], nodes[-1])
        return np.asarray(np.clip(self._cdf_spline(log_sigma), 0, 1))

    def compute_quantiles(self, probabilities: Array) -> Array:
        nodes, cdf, _ = self._cdf_table
        upper_indices = np.searchsorted(np.maximum.accumulate(cdf), probabilities)
        upper_indices = np.clip(upper_indices, 1, len(nodes) - 1)
        low, high = nodes[upper_indices - 1], nodes[upper_indices]
        log_sigma = (low + high) / 2
        for _ in range(5):  # Newton's method, within a cell where the density is nearly constant
            density = np.maximum(self._cdf_spline(log_sigma, 1), 1e-300)
            step = (self._cdf_spline(log_sigma) - probabilities) / density
            log_sigma = np.clip(log_sigma - step, low, high)
        return np.asarray(np.exp(2 * log_sigma))

    def interval(self, level: float) -> tuple[Array, Array]:
        limits = self.compute_quantiles(get_tail_probabilities(level))
        return limits[:1], limits[1:]


@dataclass(frozen=True, eq=False)
class KnownSigma:
    """A point mass at σ = `value`, with the interface of `SigmaGrid`."""

    log_density: LogDensity
    value: float
    weights = np.ones(1)
    log_weights = np.zeros(1)
    endpoint_indices = np.empty(0, dtype=int)
    variance = np.zeros(1)
    antimodes = np.empty(0)

    @property
    def sigma(self) -> Array:
        return np.array([self.value])

    @property
    def mean(self) -> Array:
        return self.sigma**2

    @property
    def log_normalizer(self) -> float:
        return float(self.log_density(np.log(self.sigma)).item())

    def cdf(self, values: Array) -> Array:
        return np.asarray(values >= self.mean, dtype=float)

    def compute_quantiles(self, probabilities: Array) -> Array:
        return np.full_like(probabilities, self.value**2)

    def interval(self, level: float) -> tuple[Array, Array]:
        return self.mean, self.mean


def _refine_mode(log_density: LogDensity, low: float, high: float) -> tuple[float, float]:
    """Return the mode between `low` and `high`, and the sd of its Laplace approximation."""
    for _ in range(4):  # each iteration narrows the bracket by a factor of 32
        points = np.linspace(low, high, 65)
        best_index = int(np.clip(log_density(points).argmax(), 1, 63))
        low, high = points[best_index - 1], points[best_index + 1]
    mode, step = (low + high) / 2, 1e-3
    left, middle, right = log_density(mode + np.array([-step, 0, step]))
    return mode, step / math.sqrt(max(2 * middle - left - right, step**2))


def _find_segment_limits(
    log_density: LogDensity, points: Array, support: Support, tilt: float
) -> Array:
    """Return (low, high) for each interval of ln σ on which p or σ^`tilt`·p is not negligible."""
    values = log_density(points)
    threshold = values.max() - _LOG_DENSITY_RANGE
    tilted_threshold = (values + tilt * points).max() - _LOG_DENSITY_RANGE

    def compute_margin(log_sigma: Array) -> Array:
        value = log_density(log_sigma)
        tilted_margin = value + tilt * log_sigma - tilted_threshold
        return np.asarray(np.maximum(value - threshold, tilted_margin))

    def find_crossing(index: int) -> float:
        bracket = points[index], points[index + 1]
        return float(
            scipy.optimize.brentq(lambda t: compute_margin(np.array([t]))[0], *bracket, xtol=1e-12)
        )

    has_mass = compute_margin(points) > 0
    outer_limits = points[[0, -1]][has_mass[[0, -1]]]
    if not np.isin(outer_limits, support).all():
        raise CannotFitError(
            "The posterior of σ spreads over more than 30 orders of magnitude, so it cannot be "
            "integrated.",
            "Add rows, or choose a prior on σ that is nearer the scale of the data.",
        )
    crossings = [find_crossing(index) for index in np.flatnonzero(np.diff(has_mass)).tolist()]
    limits = np.sort([*crossings, *outer_limits]).reshape(-1, 2)
    min_width = _MIN_SEGMENT_ULPS * np.spacing(np.abs(limits).max(initial=1))
    if not len(limits) or np.diff(limits).min() < min_width:
        raise CannotFitError(
            "The prior conflicts so strongly with the data that the posterior of σ cannot be "
            "integrated in double precision.",
            "Choose a prior on σ that is nearer the scale of the residuals, or rescale the "
            "response.",
        )
    return limits


def _build_segment(
    low: float,
    high: float,
    modes: list[tuple[float, float]],
    support: Support,
    min_feature_width: float,
) -> Array:
    """Return a uniform grid from `low` to `high` that resolves each (location, sd) in `modes`."""
    mode_steps = [sd / _NODES_PER_SD for location, sd in modes if low <= location <= high]
    # From a bound the density can fall to a negligible value with no mode to determine the step.
    min_step_count = _LOG_DENSITY_RANGE if low in support or high in support else 8
    step = min([_MAX_STEP, min_feature_width / 4, (high - low) / min_step_count, *mode_steps])
    return np.linspace(low, high, math.ceil((high - low) / step) + 1)


def _build_quadrature_rule(segment: Array, support: Support) -> tuple[Array, Array]:
    """Return nodes and weights: trapezoidal, or composite Gauss-Legendre if p is truncated."""
    step = (segment[-1] - segment[0]) / (len(segment) - 1)
    if segment[0] not in support and segment[-1] not in support:
        return segment, np.full(len(segment), step)
    standard_nodes, weights = np.polynomial.legendre.leggauss(5)
    nodes = segment[:-1, None] + step * (standard_nodes + 1) / 2
    return nodes.ravel(), np.tile(step * weights / 2, len(segment) - 1)
