"""An external estimator as a back end: a function of (X, y), a statsmodels result or a regressor.

A statistic that is within the rounding error of inverting XᵀX is replaced by its correct value.
One with a larger error is reported as it was returned. `native` is the unmodified return value.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from probreg.adapters.base import Adapter, Backend, BackendOptions, NoiseEstimate
from probreg.adapters.conventions import UNBIASED, Convention
from probreg.adapters.external.estimator_output import (
    VARIANCE_STATISTICS,
    Cloudpickled,
    Estimator,
    EstimatorError,
    EstimatorOutput,
    call_estimator,
    is_statsmodels_result,
)
from probreg.adapters.external.feedback import (
    describe_convention,
    describe_mismatches,
    describe_unknown_keys,
)
from probreg.adapters.external.known_errors import compute_mean_variances
from probreg.adapters.external.libraries import fit_regressor, is_regressor, read_statsmodels_result
from probreg.adapters.external.reference_solution import (
    ReferenceSolution,
    Submission,
    build_prediction_rows,
    compare_with_reference,
    whiten_design,
)
from probreg.adapters.linear_combination import ConfidenceDistribution, StatisticArrays
from probreg.adapters.statistics import Statistics
from probreg.design.design import Design
from probreg.errors import InputError
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.random_streams import create_rng


def is_estimator(value: object) -> bool:
    is_function = callable(value) and not isinstance(value, type)
    return is_function or is_regressor(value) or is_statsmodels_result(value)


def get_estimator_name(estimator: object) -> str:
    if is_statsmodels_result(estimator):
        return "statsmodels"
    unwrapped = estimator.func if isinstance(estimator, partial) else estimator
    return str(getattr(unwrapped, "__name__", type(unwrapped).__name__)).strip("<>")


def build_external_backend(estimator: object, used_names: Collection[str]) -> Backend:
    """Wrap `estimator` under its own name, with a numeric suffix if that is in `used_names`."""
    name = base_name = get_estimator_name(estimator)
    suffixes = itertools.count(2)
    while name in used_names:
        name = f"{base_name}_{next(suffixes)}"
    build_adapter = partial(ExternalAdapter.from_estimator, name, Cloudpickled(estimator))
    return Backend(name, build_adapter, UNBIASED, needs_rows=True)


def run_estimator(estimator: object, design: Design, seed: int) -> EstimatorOutput:
    """Run an estimator of any of the three kinds on `design`."""

    def call_library(X: Array, y: Array) -> object:
        if is_statsmodels_result(estimator):
            return read_statsmodels_result(estimator, design)
        return fit_regressor(estimator, design, create_rng(seed, "regressor"))

    is_function = not (is_statsmodels_result(estimator) or is_regressor(estimator))
    function = cast(Estimator, estimator) if is_function else call_library
    return call_estimator(function, *whiten_design(design), build_prediction_rows(design))


@dataclass(frozen=True, eq=False)
class ExternalCombination(ConfidenceDistribution):
    """Linear combinations of an external θ. A variance that was not returned is nan.

    The statistics that depend on such a variance are omitted.
    """

    new_observation_variance: Array  # at weight 1

    def add_noise(self, weights: Array) -> Self:
        variance = self.new_observation_variance + self.noise_variance * (1 / weights - 1)
        return replace(super().add_noise(weights), squared_std_error=variance)

    def compute_wald_statistic(self) -> tuple[float, int]:
        if np.isnan(self.get_covariance_factor()).any():
            return math.nan, len(self.estimate)
        return super().compute_wald_statistic()

    @np.errstate(invalid="ignore")  # an incorrect variance may be negative
    def summarize(self, level: float) -> StatisticArrays:
        if np.isnan(self.variance).all():
            return {"estimate": self.estimate}
        return super().summarize(level)

    def compute_tests(self) -> StatisticArrays:
        return {} if np.isnan(self.variance).all() else super().compute_tests()


@dataclass(frozen=True, eq=False)
class ExternalAdapter(Adapter):
    """Its intervals apply the detected convention to the estimator's own statistics."""

    name: str
    submission: Submission  # the statistics that are checked
    # All returned statistics, for diagnosis. Under a known σ its reference may be the one with σ²
    # estimated, which is what the estimator's author intended.
    full_submission: Submission
    requested_errors: str | None  # `options.errors` is the detected covariance type

    @classmethod
    def from_estimator(
        cls, name: str, estimator: Cloudpickled[object], design: Design, options: BackendOptions
    ) -> Self:
        design.require_maximum(options.sigma)
        if not design.has_rows:
            raise InputError(f"The back end {name} needs X and y. {design.keep_rows_hint}")
        try:
            output = run_estimator(estimator.value, design, options.sampler_settings.seed)
            for read_error in output.read_errors.values():
                raise read_error
        except EstimatorError as error:
            raise EstimatorError(f"The back end {name} failed. {error}") from error.__cause__
        submission = full_submission = compare_with_reference(design, options, output)
        if options.sigma is not None and submission.mismatches and design.has_maximum():
            submission, full_submission = _exclude_estimated_sigma(submission)
        detected_options = submission.reference.options
        return cls(design, detected_options, name, submission, full_submission, options.errors)

    @property
    def _reference(self) -> ReferenceSolution:
        return self.submission.reference

    @property
    def _output(self) -> EstimatorOutput:
        return self.submission.output

    @property
    def mismatches(self) -> tuple[str, ...]:
        return self.submission.mismatches

    @property
    def convention(self) -> Convention:
        return self._reference.convention

    @property
    def interval_type(self) -> str:
        if self.options.sigma is not None:
            return "z"
        if self.convention.uses_t_under(self.options.errors):
            return "t"
        return "z" if self.convention.counts_coefficients else "Wald"

    def _get_statistic(self, name: str) -> Array:
        """Return its value if it mismatches, the correct value if it matches, or nan if absent."""
        if name in self.mismatches:
            return self._output.statistics[name].copy()
        expected = self._reference.values[name]
        return (
            expected.copy() if name in self._output.statistics else np.full_like(expected, math.nan)
        )

    def _select_source(self, *names: str) -> str | None:
        """Choose among equivalent statistics. A mismatch comes first, so that it is reported."""
        returned_names = [name for name in names if name in self._output.statistics]
        mismatches = [name for name in returned_names if name in self.mismatches]
        return next(iter(mismatches or returned_names), None)

    def estimate_combination(self, rows: Array | None) -> ExternalCombination:
        x = np.eye(self.design.column_count) if rows is None else rows
        variance = self._compute_variance(x, "std_error" if rows is None else "var_mean")
        reference_variance = compute_squared_norms(self._reference.compute_combination_factor(x))
        if rows is not None and "var_obs" in self.mismatches:
            var_obs = self._output.evaluate_variance("var_obs", x)
        elif rows is not None and self.options.sigma and "sigma2" in self.mismatches:
            # No table reports a known σ², so an incorrect one is reported through var_obs.
            variance = np.where(np.isnan(variance), reference_variance, variance)
            var_obs = reference_variance + self._get_statistic("sigma2")
        elif "var_obs" in self._output.statistics:
            var_obs = reference_variance + self._reference.sigma2
        else:
            var_obs = variance + self._sigma2
        noise_variance = np.nan_to_num(var_obs - variance, nan=self._reference.sigma2)
        compute_factor = partial(self._compute_combination_factor, x)
        uses_t = self.convention.uses_t and self.options.sigma is None
        dof = float(self.design.solution.dof) if uses_t else math.inf
        combination = ExternalCombination(
            x @ self._get_statistic("theta"), variance, compute_factor, noise_variance, dof, var_obs
        )
        if self.interval_type != "t":
            return combination
        return combination.apply_cluster_dof(self.design, self.options.errors, rows)

    def _compute_variance(self, x: Array, preferred_source: str) -> Array:
        """Return the variance of x·θ̂ that the returned statistics imply, or nan if none does."""
        source = self._select_source(preferred_source, "covariance")
        if (
            source is None
            and preferred_source == "var_mean"
            and "var_obs" in self._output.statistics
        ):
            source = "var_obs"
        if source is None:
            return np.full(len(x), math.nan)
        if source not in self.mismatches:
            return compute_squared_norms(self._reference.compute_combination_factor(x))
        if source == "covariance":
            return compute_mean_variances(x, self.covariance)
        if source == "std_error":
            return self._get_statistic(source) * np.abs(self._get_statistic(source))
        noise_variance = self._reference.sigma2 if source == "var_obs" else 0
        return self._output.evaluate_variance(source, x) - noise_variance

    def _compute_combination_factor(self, x: Array) -> Array:
        if "covariance" not in self._output.statistics:
            return np.full(x.shape, math.nan)
        if "covariance" not in self.mismatches:
            return self._reference.compute_combination_factor(x)
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance)
        return np.asarray(x @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))

    @property
    def covariance(self) -> Array:
        return self._get_statistic("covariance")

    @property
    def _sigma2(self) -> float:
        if self.options.sigma is not None:
            return self._reference.sigma2
        return float(self._get_statistic("sigma2"))

    def estimate_noise(self, level: float) -> NoiseEstimate:
        sigma2 = self._sigma2
        if self.options.sigma is not None:
            return NoiseEstimate(sigma2, sigma2, sigma2)
        if math.isnan(sigma2) or "sigma2" in self.mismatches:
            return NoiseEstimate(sigma2, math.nan, math.nan)
        scaling = self.convention.get_scaling(self.design.n, self.design.column_count)
        lower, upper = sigma2 * scaling.divisor * scaling.compute_sigma2_limits(level)
        return NoiseEstimate(sigma2, lower, upper, scaling.divisor)

    def compute_statistics(self) -> Statistics:
        solution = self.design.solution
        theta_error = self._get_statistic("theta") - solution.theta
        excess_rss = float(compute_squared_norms(solution.r @ theta_error))
        loglik = float(self._get_statistic("loglik")) + solution.log_weight_sum / 2
        rss, explained = solution.rss + excess_rss, solution.explained_sum_of_squares - excess_rss
        return Statistics.from_sums_of_squares(
            self.design, rss, explained, loglik, self.options.sigma
        )

    def build_native_result(self) -> object:
        return self._output.return_value.value

    @property
    def notes(self) -> tuple[str, ...]:
        full_output, names = self.full_submission.output, ", ".join(self._output.statistics)
        notes = [f"{self.name} is checked on what it returns: {names}."]
        if len(self._output.statistics) < len(full_output.statistics):
            notes = [
                f"{self.name} estimates σ², which is known here, so it is checked on: {names}."
            ]
        correct_variances = full_output.statistics.keys() & VARIANCE_STATISTICS - {*self.mismatches}
        if self.options.sigma is None and correct_variances:
            notes.append(f"It uses {describe_convention(self._reference)}.")
        if self._output.has_standard_errors and self.requested_errors != self.options.errors:
            detected_errors = self.options.errors or "model-based"
            notes.append(f"Its standard errors are {detected_errors}, not {self.requested_errors}.")
        if not full_output.uses_t and self.options.sigma is None:
            notes.append("Its use_t is false, so its intervals and tests are normal, not t.")
        notes += describe_mismatches(self.full_submission, self.mismatches)
        if self.mismatches and self.design.is_weighted:
            notes.append("It is given rows times √w, so the intercept's column is not all ones.")
        if arguments := " and ".join(full_output.mutated_arguments):
            notes.append(f"It changes {arguments} in place, so it gets copies.")
        return (" ".join([*notes, *describe_unknown_keys(full_output)]),)


def _exclude_estimated_sigma(submission: Submission) -> tuple[Submission, Submission]:
    """Drop the statistics that mismatch only because the estimator is not given the known σ.

    Return the remaining submission, and the full one with the reference to diagnose it against.
    """
    reference, output = submission.reference, submission.output
    estimated_sigma = compare_with_reference(reference.design, BackendOptions(), output)
    excluded_names = set(submission.mismatches) - {"theta", *estimated_sigma.mismatches}
    statistics = {
        name: value for name, value in output.statistics.items() if name not in excluded_names
    }
    estimates_sigma = excluded_names or "sigma2" in submission.mismatches
    remaining = Submission(reference, replace(output, statistics=statistics))
    return remaining, estimated_sigma if estimates_sigma else submission
