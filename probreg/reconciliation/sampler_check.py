"""Goodness-of-fit tests of a sampler's draws against the reference posterior.

The probability integral transform maps each draw to a uniform U. The mean of U tests the location,
the mean of (U − ½)² the scale, and the proportion of extreme U the tails. All three are bounded, so
they keep their error rate at N − D = 1, where the draws have no moments.

If the reference CDF is estimated by importance sampling, its Monte Carlo error is added to the
sampler's in each test.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.adapters.backend_fit import BackendFit, run_backend
from probreg.adapters.bayesian import EXACT
from probreg.adapters.linear_combination import StatisticArrays
from probreg.backends.distributions import Marginals, get_tail_probabilities
from probreg.backends.exact import AnyPosterior
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array
from probreg.mcmc.draws import Draws, compute_ess
from probreg.reconciliation.importance_sampling import IMPORTANCE, ImportanceSample
from probreg.reconciliation.statistics import NoiseVariance, PosteriorGroup, StatisticGroup

FALSE_ALARM_RATE = 1e-3  # family-wise, for one comparison
# The rate is divided by this, since an estimated effective size makes z heavy-tailed.
_SAFETY_FACTOR = 4
_TAIL_PROBABILITY = 0.05
# The tolerance of a moment in Monte Carlo standard errors, which are themselves imprecise.
_MAX_MOMENT_ERRORS = 8

Statistic = Callable[[Array], Array]


def fit_reference_posterior(fit: BackendFit) -> BackendFit | None:
    """Return the reference posterior for a Bayesian fit, or None if it cannot be computed."""
    backend = IMPORTANCE if fit.prior and fit.prior.components else EXACT
    try:
        return run_backend(fit.options, fit.design, backend, fit.prior)
    except CannotFitError:
        return None


def check_draws(
    groups: Sequence[StatisticGroup], draws: Draws, reference_posterior: BackendFit
) -> list[StatisticArrays]:
    """Return each statistic's test z-score over the critical value. Above 1 is a failure."""
    posterior, resampled = reference_posterior.adapter.posterior, reference_posterior.adapter.draws
    quantity_count = sum(len(group.labels) for group in groups if isinstance(group, PosteriorGroup))
    test_count = 3 * quantity_count + (len(posterior.antimodes) if posterior else 0)
    critical_value = -special.ndtri(FALSE_ALARM_RATE / _SAFETY_FACTOR / test_count / 2)

    def check_group(group: PosteriorGroup) -> StatisticArrays:
        series = group.transform_draws(draws).reshape(*draws.sigma.shape, -1)
        if posterior is not None:
            return _test_against_exact(group, draws, series, posterior, critical_value)
        assert isinstance(resampled, ImportanceSample)
        z_scores = _test_against_resampled(group, series, resampled)
        return z_scores.compute_critical_ratios(critical_value, group)

    return [check_group(group) if isinstance(group, PosteriorGroup) else {} for group in groups]


class _ZScores(NamedTuple):
    """The z-score of each test, and the effective sample sizes that they are based on."""

    location: Array
    scale: Array
    tail: Array
    effective_sizes: Array

    def compute_critical_ratios(
        self, critical_value: float, group: StatisticGroup
    ) -> StatisticArrays:
        """Return for each statistic the largest relevant z-score over `critical_value`."""
        location, scale = self.location / critical_value, self.scale / critical_value
        location_or_scale = np.maximum(location, scale)
        any_test = np.maximum(location_or_scale, self.tail / critical_value)
        # σ² is skewed, so an error in its scale also moves its mean.
        estimate = location_or_scale if isinstance(group, NoiseVariance) else location
        ratios = {"estimate": estimate, "std_error": scale, "variance": location_or_scale}
        return ratios | dict.fromkeys(("lower", "upper", "prob_positive"), any_test)


def _square_deviations(uniform: Array) -> Array:
    return (uniform - 0.5) ** 2


def _is_in_tails(uniform: Array) -> Array:
    return _square_deviations(uniform) > ((1 - _TAIL_PROBABILITY) / 2) ** 2


def _test_uniformity(
    uniform: Array, get_reference_sizes: Callable[[Statistic], Array | float]
) -> _ZScores:
    """Test the location, scale and tails of `uniform`, which has shape (chains, draws, K).

    `get_reference_sizes` returns the reference CDF's effective sample size for a statistic of U.
    """

    def combine_sizes(statistic: Statistic) -> Array:
        sampler_sizes = _estimate_effective_sizes(statistic(uniform))
        return 1 / (1 / sampler_sizes + 1 / get_reference_sizes(statistic))

    effective_sizes, scale_sizes = combine_sizes(np.asarray), combine_sizes(_square_deviations)
    location = np.abs(uniform.mean(axis=(0, 1)) - 1 / 2) * np.sqrt(12 * effective_sizes)
    variance = _square_deviations(uniform).mean(axis=(0, 1))
    scale = np.abs(variance - 1 / 12) * np.sqrt(180 * scale_sizes)
    tail_sizes = np.minimum(combine_sizes(_is_in_tails), scale_sizes)
    tail = _test_proportion(_is_in_tails(uniform), np.array(_TAIL_PROBABILITY), tail_sizes)
    # A row of zeros is exactly 0 in every draw, so it is not tested.
    is_testable = np.isfinite(uniform).all(axis=(0, 1))
    location, scale, tail = (np.where(is_testable, z, 0) for z in (location, scale, tail))
    return _ZScores(location, scale, tail, np.fmin(effective_sizes, scale_sizes))


def _test_against_resampled(
    group: PosteriorGroup, series: Array, reference_posterior: ImportanceSample
) -> _ZScores:
    reference_series = group.transform_draws(reference_posterior)
    uniform, reference_uniform = np.full(series.shape, np.nan), np.zeros(reference_series.shape)
    for column in np.flatnonzero(np.ptp(reference_series, axis=0)):
        values, indices, copy_counts = np.unique(
            reference_series[:, column], return_inverse=True, return_counts=True
        )
        cdf = (np.cumsum(copy_counts) - copy_counts / 2) / len(reference_series)
        uniform[..., column] = np.interp(series[..., column], values, cdf)
        reference_uniform[:, column] = cdf[indices]
    return _test_uniformity(
        uniform,
        lambda statistic: reference_posterior.compute_effective_sizes(statistic(reference_uniform)),
    )


def _test_against_exact(
    group: PosteriorGroup,
    draws: Draws,
    series: Array,
    posterior: AnyPosterior,
    critical_value: float,
) -> StatisticArrays:
    marginals, is_noise = group.compute_marginals(posterior), isinstance(group, NoiseVariance)
    if is_noise and not marginals.variance.any():  # σ is held fixed
        return {"estimate": np.abs(series / marginals.mean - 1).max(axis=(0, 1)) / 1e-9}
    z_scores = _test_uniformity(marginals.cdf(series), lambda _: np.inf)
    if is_noise and len(posterior.antimodes):  # the mass below each antimode reveals a missed mode
        is_below = series < posterior.antimodes
        mode_z_scores = _test_proportion(
            is_below, marginals.cdf(posterior.antimodes), _estimate_effective_sizes(is_below)
        )
        z_scores = z_scores._replace(location=np.maximum(z_scores.location, mode_z_scores.max()))
    ratios = z_scores.compute_critical_ratios(critical_value, group)
    if posterior.dof <= 16:  # the higher moments that these tests need are infinite or huge
        return ratios
    mean_ratio, variance_ratio = _test_moments(
        group, draws, series, marginals, z_scores.effective_sizes
    )
    moment_ratios = {
        "estimate": mean_ratio,
        "std_error": variance_ratio,
        "variance": variance_ratio,
    }
    return ratios | {name: np.fmax(ratios[name], ratio) for name, ratio in moment_ratios.items()}


def _test_moments(
    group: PosteriorGroup, draws: Draws, series: Array, marginals: Marginals, effective_sizes: Array
) -> tuple[Array, Array]:
    """Return the errors of the draws' mean and variance, each over its tolerance.

    The uniformity tests verify only the exact CDF, so the exact moments need their own test.
    """
    tolerance = _MAX_MOMENT_ERRORS / np.sqrt(effective_sizes)
    squares = (series - series.mean(axis=(0, 1))) ** 2
    mean_error = np.abs(series.mean(axis=(0, 1)) - marginals.mean) / np.sqrt(marginals.variance)
    squares_std = np.maximum(squares.std(axis=(0, 1)), np.sqrt(2) * marginals.variance)
    variance_error = np.abs(group.compute_variance(draws) - marginals.variance) / squares_std
    return mean_error / tolerance, variance_error / tolerance


def find_cdf_mismatches(
    group: StatisticGroup, reported: StatisticArrays, posterior: AnyPosterior, level: float
) -> StatisticArrays:
    """Return which reported limits and probabilities contradict the exact posterior's CDF."""
    if not isinstance(group, PosteriorGroup):
        return {}
    marginals = group.compute_marginals(posterior)
    rounding_error = group.compute_rounding_error(posterior.reference_theta)
    origin = group.compute_origin(posterior.reference_theta)
    lower, upper = get_tail_probabilities(level)
    probabilities = {"lower": lower, "upper": upper}
    points = {
        name: (reported[name], tail) for name, tail in probabilities.items() if name in reported
    }
    if "prob_positive" in reported:
        points["prob_positive"] = np.zeros(len(origin)), 1 - reported["prob_positive"]
    mismatches = {}
    for name, (value, probability) in points.items():
        tolerance = rounding_error + 1e-12 * np.abs(value)
        below, above = marginals.cdf(
            np.array([value - origin - tolerance, value - origin + tolerance])
        )
        mismatches[name] = (below > probability + 1e-7) | (above < probability - 1e-7)
    return mismatches


def _estimate_effective_sizes(series: Array) -> Array:
    # NUTS can be antithetic, but an effective size above the draw count is too noisy to use.
    return np.asarray(np.fmin(compute_ess(series), series.shape[0] * series.shape[1]))


def _test_proportion(events: Array, expected: Array, effective_sizes: Array) -> Array:
    """Return the z-score of a binomial test that each event has the `expected` probability."""
    count = events.mean(axis=(0, 1)) * effective_sizes
    lower_tail = special.betainc(effective_sizes - count, count + 1, 1 - expected)
    upper_tail = special.betainc(count, effective_sizes - count + 1, expected)
    tail = np.minimum(
        np.where(count < effective_sizes, lower_tail, 1), np.where(count > 0, upper_tail, 1)
    )
    return np.asarray(-special.ndtri(np.clip(tail, 1e-300, 0.5)))
