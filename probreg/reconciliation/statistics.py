"""The groups of statistics that are reconciled, with their reported and theoretical values.

Theoretical values are derived from the baseline's estimates, variances and σ², and use no back
end's code.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.base import Adapter
from probreg.adapters.conventions import KNOWN_SIGMA, Convention, Scaling
from probreg.adapters.linear_combination import LinearCombination, StatisticArrays
from probreg.adapters.mle import MLE
from probreg.adapters.predictions import MEAN_COLUMNS, OBSERVATION_COLUMNS
from probreg.adapters.robust_covariance import compute_t_dof
from probreg.backends.distributions import (
    Marginals,
    get_tail_probabilities,
    mask_undefined_mean,
    mask_undefined_variance,
)
from probreg.backends.exact import AnyPosterior
from probreg.design.design import Design
from probreg.linalg.arrays import EPSILON, Array
from probreg.mcmc.draws import Draws
from probreg.reconciliation import tolerances

_TEST_STATISTICS = ("statistic", "p_value", "prob_positive")
TABLE_STATISTICS = {
    statistic: statistic
    for statistic in ("estimate", "std_error", "lower", "upper", *_TEST_STATISTICS)
}
_PROBE_LABELS = ("mean row", "high leverage")


@dataclass(frozen=True, eq=False)
class ConventionTheory:
    """A convention and a covariance type, applied to the baseline's data."""

    baseline: BackendFit
    convention: Convention
    errors: str | None  # the robust estimator, if any

    @cached_property
    def robust_adapter(self) -> Adapter:
        """The source of the robust variances: the baseline, if it has this estimator."""
        adapter = self.baseline.adapter
        if adapter.options.errors == self.errors:
            return adapter
        return MLE.run(adapter.design, replace(adapter.options, errors=self.errors))

    @property
    def scaling(self) -> Scaling:
        return self._get_scaling(self.convention)

    @property
    def baseline_divisor(self) -> float:
        return self._get_scaling(self.baseline.convention).divisor

    @property
    def rss(self) -> float:
        """The RSS implied by the baseline's σ², or σ² itself if it is known."""
        return self.baseline.adapter.estimate_noise(0.5).value * self.baseline_divisor

    def compute_dof(self, rows: Array, variance: Array) -> Array | float:
        if self.errors and self.convention.uses_t_under(self.errors):
            return compute_t_dof(self.baseline.design, self.errors, rows, variance)
        return self.scaling.dof

    def _get_scaling(self, convention: Convention) -> Scaling:
        if self.baseline.adapter.options.sigma is not None:
            return KNOWN_SIGMA
        return convention.get_scaling(self.baseline.design.n, self.baseline.design.column_count)


@dataclass(frozen=True, eq=False)
class StatisticGroup(ABC):
    """Some quantities, with the same statistics reconciled for each.

    `labels` names the quantities, and `names` maps each statistic to its name in the table.
    """

    labels: Sequence[str]
    names: Mapping[str, str]

    @abstractmethod
    def get_reported(self, fit: BackendFit) -> StatisticArrays:
        """Return the statistics that `fit` reports to the user."""

    @abstractmethod
    def compute_expected(self, theory: ConventionTheory) -> list[StatisticArrays]:
        """Return the theoretical statistics, followed by versions perturbed by rounding error."""

    def summarize_draws(
        self, draws: Draws, level: float
    ) -> tuple[StatisticArrays, StatisticArrays]:
        """Return the statistics recomputed from the draws, and the rounding tolerance of each."""
        return {}, {}


@dataclass(frozen=True, eq=False)
class PosteriorGroup(StatisticGroup):
    """Quantities that have a posterior distribution."""

    @abstractmethod
    def transform_draws(self, draws: Draws) -> Array:
        """Return the draws of each quantity minus its origin, with shape (all draws, K)."""

    @abstractmethod
    def compute_marginals(self, posterior: AnyPosterior) -> Marginals:
        """Return the exact marginal posterior of each quantity minus its origin."""

    def compute_variance(self, draws: Draws) -> Array:
        return np.asarray(self.transform_draws(draws).var(axis=0, ddof=1))

    def summarize_draws(
        self, draws: Draws, level: float
    ) -> tuple[StatisticArrays, StatisticArrays]:
        origin, series = self.compute_origin(draws.reference_theta), self.transform_draws(draws)
        variance = self.compute_variance(draws)
        lower, upper = origin + np.quantile(series, get_tail_probabilities(level), axis=0)
        locations = {"estimate": origin + series.mean(axis=0), "lower": lower, "upper": upper}
        dispersions = {"variance": variance, "std_error": np.sqrt(variance)}
        max_deviations = np.abs(draws.pooled_deviations).max(axis=0)
        scale_tolerance = self.compute_rounding_error(max_deviations) + 1e-9 * np.sqrt(variance)
        location_tolerance = (
            self.compute_rounding_error(draws.reference_theta)
            + scale_tolerance
            + 1e-12 * np.abs(series).max(axis=0)
        )
        tolerance = dict.fromkeys(locations, location_tolerance) | {"std_error": scale_tolerance}
        tolerance["variance"] = (np.sqrt(variance) + scale_tolerance) ** 2 - variance
        tolerance["prob_positive"] = np.full(len(variance), 1.5 / len(series))
        prob_positive = (series > -origin).mean(axis=0)
        return locations | dispersions | {"prob_positive": prob_positive}, tolerance

    def compute_origin(self, theta: Array) -> Array:
        """Return the offset of each quantity when the draws of θ are deviations from `theta`."""
        return np.zeros(len(self.labels))

    def compute_rounding_error(self, theta: Array) -> Array:
        """Return the rounding error of the origin at `theta`."""
        return np.zeros(len(self.labels))


@dataclass(frozen=True, eq=False)
class Combinations(PosteriorGroup):
    """rows·θ, or if `is_predictive`, new observations of weight 1 with those means."""

    rows: Array
    is_predictive: bool = False

    def get_reported(self, fit: BackendFit) -> StatisticArrays:
        distribution = self._get_distribution(fit.adapter)
        if self.is_predictive:
            distribution = distribution.add_noise(np.ones(len(self.rows)))
        tests = distribution.compute_tests() if "p_value" in self.names else {}
        return distribution.summarize(fit.level) | tests

    def compute_expected(self, theory: ConventionTheory) -> list[StatisticArrays]:
        solution = theory.baseline.design.solution
        model_based = theory.baseline.adapter.model_based.estimate_combination(self.rows)
        estimate_tolerance = tolerances.compute_estimate_tolerance(solution, self.rows)
        relative_tolerance = tolerances.compute_variance_tolerance(solution)
        if theory.errors:
            variance = self._get_distribution(theory.robust_adapter).variance
            # A robust variance depends on individual residuals, and may be near 0 by cancellation.
            variance_tolerance = (1e-5 + relative_tolerance) * (variance + model_based.variance)
        else:
            variance = model_based.variance
            variance_tolerance = relative_tolerance * variance
        dof = theory.scaling.dof if self.is_predictive else theory.compute_dof(self.rows, variance)
        signs = [(0, 0), *itertools.product((-1, 1), repeat=2)]
        return [
            self._apply_convention(
                theory,
                model_based.estimate + estimate_sign * estimate_tolerance,
                np.maximum(variance + variance_sign * variance_tolerance, 0),
                theory.rss * (1 + variance_sign * relative_tolerance),
                dof,
            )
            for estimate_sign, variance_sign in signs
        ]

    def _apply_convention(
        self,
        theory: ConventionTheory,
        estimate: Array,
        variance: Array,
        rss: float,
        dof: Array | float,
    ) -> StatisticArrays:
        """Return the statistics that the convention derives from the baseline's values."""
        scaling = theory.scaling

        def rescale_variance(divisor: float) -> Array:
            var_mean = variance if theory.errors else variance * theory.baseline_divisor / divisor
            return np.asarray(var_mean + rss / divisor if self.is_predictive else var_mean)

        scale = np.sqrt(rescale_variance(scaling.interval_divisor))
        half_width = scale * -special.stdtrit(dof, (1 - theory.baseline.level) / 2)
        t = estimate / np.where(scale > 0, scale, np.nan)
        statistics = {
            "lower": estimate - half_width,
            "upper": estimate + half_width,
            "statistic": t,
        }
        statistics["p_value"] = 2 * special.stdtr(dof, -np.abs(t))
        statistics["prob_positive"] = special.stdtr(dof, t)
        if scaling.divisor:
            reported_variance = rescale_variance(scaling.divisor)
        else:  # the posterior is t with dof = 2 (no variance) or dof = 1 (no mean)
            estimate = mask_undefined_mean(estimate, scaling.dof)
            reported_variance = mask_undefined_variance(scale, scaling.dof)
        return statistics | {
            "estimate": estimate,
            "variance": reported_variance,
            "std_error": np.sqrt(reported_variance),
        }

    def _get_distribution(self, adapter: Adapter) -> LinearCombination:
        return adapter.estimate_combination(self.rows)

    def transform_draws(self, draws: Draws) -> Array:
        means = draws.pooled_deviations @ self.rows.T
        return np.asarray(means + draws.predictive_noise[:, None] if self.is_predictive else means)

    def compute_origin(self, theta: Array) -> Array:
        return np.asarray(self.rows @ theta)

    def compute_variance(self, draws: Draws) -> Array:
        var_mean = np.var(draws.pooled_deviations @ self.rows.T, axis=0, ddof=1)
        return np.asarray(var_mean + np.mean(draws.sigma**2) if self.is_predictive else var_mean)

    def compute_marginals(self, posterior: AnyPosterior) -> Marginals:
        means = posterior.compute_deviation_marginals(self.rows)
        if self.is_predictive:
            return posterior.add_noise(means, np.ones(len(self.rows)))  # type: ignore[arg-type]
        return means

    def compute_rounding_error(self, theta: Array) -> Array:
        return np.asarray((16 + len(theta)) * EPSILON * (np.abs(self.rows) @ np.abs(theta)))


class Coefficients(Combinations):
    """θ itself, read from the arrays that the coefficient table is built from."""

    def get_reported(self, fit: BackendFit) -> StatisticArrays:
        return fit.coefficient_statistics | fit.adapter.coefficients.compute_tests()

    def _get_distribution(self, adapter: Adapter) -> LinearCombination:
        return adapter.coefficients


class NoiseVariance(PosteriorGroup):
    def get_reported(self, fit: BackendFit) -> StatisticArrays:
        statistics = fit.noise_statistics.items()
        return {name: np.array([value]) for name, value in statistics if not math.isnan(value)}

    def compute_expected(self, theory: ConventionTheory) -> list[StatisticArrays]:
        scaling, solution = theory.scaling, theory.baseline.design.solution
        lower, upper = scaling.compute_sigma2_limits(theory.baseline.level)
        per_rss = {"estimate": np.divide(1, scaling.divisor), "lower": lower, "upper": upper}
        relative_tolerance = tolerances.compute_rss_tolerance(solution)
        bias_factor = solution.dof * per_rss["estimate"]
        return [
            {name: np.array([theory.rss * multiplier * ratio]) for name, ratio in per_rss.items()}
            | {"bias_factor": np.array([bias_factor * multiplier])}
            for multiplier in (1, 1 + relative_tolerance)
        ]

    def transform_draws(self, draws: Draws) -> Array:
        return draws.sigma.reshape(-1, 1) ** 2

    def compute_marginals(self, posterior: AnyPosterior) -> Marginals:
        return posterior.sigma2


class Likelihood(StatisticGroup):
    """Statistics at the maximum of the likelihood, which are equal under every convention."""

    def get_reported(self, fit: BackendFit) -> StatisticArrays:
        statistics = ((statistic, getattr(fit.statistics, statistic)) for statistic in self.names)
        return {name: np.array([value]) for name, value in statistics if not math.isnan(value)}

    def compute_expected(self, theory: ConventionTheory) -> list[StatisticArrays]:
        solution, sigma = theory.baseline.design.solution, theory.baseline.adapter.options.sigma
        n, relative_tolerance, versions = solution.n, tolerances.compute_rss_tolerance(solution), []
        parameter_count = solution.column_count + 1 if sigma is None else solution.column_count
        for rss in theory.baseline.statistics.rss * np.array([1, 1 + relative_tolerance]):
            sigma2 = rss / n if sigma is None else sigma**2
            loglik = (solution.log_weight_sum - n * np.log(2 * np.pi * sigma2) - rss / sigma2) / 2
            total_sum_of_squares = solution.explained_sum_of_squares + solution.rss
            versions.append({
                "loglik": np.array([loglik]),
                "aic": np.array([2 * parameter_count - 2 * loglik]),
                "bic": np.array([math.log(n) * parameter_count - 2 * loglik]),
                "r_squared": np.array([1 - rss / total_sum_of_squares]),
            })  # fmt: skip
        return versions


def select_probe_rows(design: Design) -> Array:
    """Return the mean design row and a row of high leverage, at which predictions are compared."""
    if design.max_leverage_row is not None:
        rows = design.rows
        mean = rows.precisions @ rows.x / rows.precisions.sum()
        return np.array([np.append(1.0, mean) if rows.intercept else mean, design.max_leverage_row])
    qr_factor = design.qr_factor
    if not qr_factor.n:
        return np.array([np.eye(design.column_count)[0], np.ones(design.column_count)])
    # Without the rows, move one standard deviation along every direction of the design.
    steps = qr_factor.x / (qr_factor.x[0, 0] if qr_factor.intercept else math.sqrt(qr_factor.n))
    return np.array([steps[0], steps.sum(axis=0)])


def build_statistic_groups(design: Design, sigma: float | None) -> list[StatisticGroup]:
    """Return the statistics that a comparison reports, or derives its reported values from."""
    probes = select_probe_rows(design)
    statistic_groups: list[StatisticGroup] = [
        Coefficients(design.terms, TABLE_STATISTICS, np.eye(design.column_count))
    ]
    if sigma is None:
        limits = {"lower": "sigma2_lower", "upper": "sigma2_upper"}
        statistic_groups.append(
            NoiseVariance([""], {"estimate": "sigma2", **limits, "bias_factor": "bias_factor"})
        )
    statistic_groups += [
        Combinations(_PROBE_LABELS, MEAN_COLUMNS, probes),
        Combinations(_PROBE_LABELS, OBSERVATION_COLUMNS, probes, True),
    ]
    if design.has_maximum(sigma) and not design.solution.is_exact:
        statistic_groups.append(
            Likelihood([""], {name: name for name in ("loglik", "aic", "bic", "r_squared")})
        )
    return statistic_groups
