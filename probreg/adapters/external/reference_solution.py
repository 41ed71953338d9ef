"""The correct statistics on one design, and the tolerances for comparing an estimator with them.

Every tolerance is a distance: in standard errors for θ, and relative for the other statistics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.adapters.base import BackendOptions
from probreg.adapters.conventions import MAXIMUM_LIKELIHOOD, PLUG_IN, UNBIASED, Convention
from probreg.adapters.external.estimator_output import (
    STATISTIC_NAMES,
    VARIANCE_STATISTICS,
    EstimatorOutput,
)
from probreg.adapters.mle import MleAdapter
from probreg.adapters.robust_covariance import CLUSTER_TYPES
from probreg.adapters.statistics import compute_likelihood_statistics
from probreg.design.design import Design
from probreg.linalg.arrays import EPSILON, Array, compute_squared_norms

# The error that remains when an iterative optimizer has converged.
OPTIMIZER_TOLERANCES = dict.fromkeys(STATISTIC_NAMES, 2e-3) | {"theta": 1e-2}
_MIN_ROUNDING_TOLERANCE, _MAX_ROUNDING_TOLERANCE = 1e-8, 1e-3
_EXACT_FIT_SIGMA = 1e-4  # times ‖y‖: scales the distances of an exact fit, whose σ̂ is 0


@dataclass(frozen=True, eq=False)
class ReferenceSolution:
    """The correct statistics under one convention for σ² and one covariance type."""

    design: Design
    options: BackendOptions
    convention: Convention
    sigma2: float
    covariance_factor: Array
    new_x: Array  # the rows at which var_mean and var_obs are evaluated

    @cached_property
    def values(self) -> dict[str, Array]:
        """The value of each of `STATISTIC_NAMES`."""
        solution = self.design.solution
        var_mean = compute_squared_norms(self.compute_combination_factor(self.new_x))
        loglik = compute_likelihood_statistics(self.design, self.options.sigma).loglik
        return {
            "theta": solution.theta,
            "sigma2": np.array(self.sigma2),
            "covariance": self.covariance_factor @ self.covariance_factor.T,
            "std_error": np.sqrt(compute_squared_norms(self.covariance_factor)),
            "loglik": np.array(loglik - solution.log_weight_sum / 2),  # of the whitened rows
            "var_mean": var_mean,
            "var_obs": var_mean + self.sigma2,
        }

    def compute_combination_factor(self, x: Array) -> Array:
        """Return a factor of the covariance of x·θ̂, with nan only in the rows that have none."""
        if self.options.errors and np.isnan(self.covariance_factor).any():
            return compute_robust_factor(self.design, self.options.errors, x)
        return np.asarray(x @ self.covariance_factor)

    @cached_property
    def _response_norm(self) -> float:
        return (
            self.design.solution.rounding_error / EPSILON / self.design.solution.cancellation_ratio
        )

    @cached_property
    def _scale_reference(self) -> ReferenceSolution:
        """The solution that scales the distances: this one, with a positive σ² if its own is 0."""
        if self.sigma2:
            return self
        sigma = _EXACT_FIT_SIGMA * self._response_norm or 1.0
        return replace(
            self, sigma2=sigma**2, covariance_factor=sigma * self.design.solution.r_inverse
        )

    @np.errstate(all="ignore")
    def compute_distance(
        self, name: str, value: Array, target: Array | float | None = None
    ) -> float:
        """Return the distance of `value` from the correct statistic `name`, or from `target`."""
        difference = value - (self.values[name] if target is None else target)
        error = np.abs(difference)
        scale = np.abs(self._scale_reference.values[name] if target is None else target)
        if name == "theta":  # the Mahalanobis distance
            error = np.array(np.linalg.norm(self.design.solution.r @ difference))
            scale = np.sqrt(self._scale_reference.sigma2)
        elif name == "covariance":
            scale = np.sqrt(np.outer(np.diag(scale), np.diag(scale)))
        elif name == "loglik":
            if not self.sigma2:  # the likelihood of an exact fit is unbounded
                return 0.0
            scale = np.array(self.design.n / 2)
        # A robust variance that depends on a single row or cluster is nan, and is not compared.
        can_be_undefined = name in VARIANCE_STATISTICS and target is None
        is_defined = ~np.isnan(self.values[name]) if can_be_undefined else True
        distance = float(np.max(error / scale, where=is_defined, initial=0))
        return math.inf if math.isnan(distance) else distance

    def bound_rounding_error(self, name: str) -> float:
        """Return the largest distance that rounding can cause in a solver that inverts XᵀX."""
        inverse_error = 10 * EPSILON * self.design.solution.condition_number**2
        signal_to_noise = self._response_norm / math.sqrt(self._scale_reference.sigma2)
        theta_error = (inverse_error + 10 * EPSILON * math.sqrt(self.design.n)) * signal_to_noise
        rss_error = (theta_error**2 + 10 * EPSILON * signal_to_noise**2) / self.design.n
        error = theta_error if name == "theta" else inverse_error + rss_error
        return _MIN_ROUNDING_TOLERANCE + error

    def compute_rounding_tolerance(self, name: str) -> float:
        """Cap the rounding error so that it changes no conclusion and hides no divisor off by 1."""
        max_tolerance = _MAX_ROUNDING_TOLERANCE
        if name != "theta":
            max_tolerance = min(max_tolerance / 10, 0.2 / self.design.n)
        return min(self.bound_rounding_error(name), max_tolerance)


@dataclass(frozen=True, eq=False)
class Submission:
    """An estimator's output, compared with one reference solution."""

    reference: ReferenceSolution
    output: EstimatorOutput

    @cached_property
    def distances(self) -> dict[str, float]:
        """The distance of each returned statistic from its correct value."""
        return {
            name: self.reference.compute_distance(name, value)
            for name, value in self.output.statistics.items()
        }

    @cached_property
    def mismatches(self) -> tuple[str, ...]:
        """The names of the statistics whose distance exceeds the rounding tolerance."""
        return tuple(
            name
            for name, distance in self.distances.items()
            if distance > self.reference.compute_rounding_tolerance(name)
        )

    @cached_property
    def rss(self) -> float:
        """The RSS at the estimator's own θ."""
        X, y = whiten_design(self.reference.design)
        theta = self.output.statistics.get("theta", self.reference.values["theta"])
        return float(np.sum((y - X @ theta) ** 2))

    @property
    def sigma2(self) -> float:
        """The estimator's own σ², or the correct one if it returned none."""
        return float(self.output.statistics.get("sigma2", self.reference.sigma2))


def compare_with_reference(
    design: Design, options: BackendOptions, output: EstimatorOutput
) -> Submission:
    """Compare `output` with the reference solution whose variances are closest to its own."""

    def measure_mismatch(submission: Submission) -> tuple[int, float]:
        names = [name for name in submission.mismatches if name in VARIANCE_STATISTICS]
        return len(names), sum(submission.distances[name] for name in names)

    if not output.has_standard_errors:
        options = replace(options, errors=None)
    references = _iter_reference_solutions(design, options, output)
    return min((Submission(reference, output) for reference in references), key=measure_mismatch)


def whiten_design(design: Design) -> tuple[Array, Array]:
    """Return X and y times √w, on which ordinary least squares is weighted least squares."""
    rows = design.rows
    return rows.whiten(rows.to_matrix()), rows.whiten(rows.y)


def build_prediction_rows(design: Design) -> Array:
    """Return rows of the design matrix scaled by 1 to 2, so that some of them extrapolate.

    Their number differs from N and from D, so a reduction over the wrong axis has the wrong shape.
    """
    row_count = next(count for count in (7, 11, 13) if count not in (design.n, design.column_count))
    rows = design.rows[np.linspace(0, design.n - 1, row_count).astype(int)]
    return replace(rows, x=rows.x * np.linspace(1, 2, row_count)[:, None]).to_matrix()


def compute_robust_factor(design: Design, errors: str, x: Array | None = None) -> Array:
    """Return a factor F of the robust covariance FFᵀ of θ̂, or of x·θ̂, of the type `errors`."""
    return (
        MleAdapter.from_design(design, BackendOptions(errors=errors))
        .estimate_combination(x)
        .get_covariance_factor()
    )


def _iter_reference_solutions(
    design: Design, options: BackendOptions, output: EstimatorOutput
) -> Iterator[ReferenceSolution]:
    """Yield each convention with the requested robust errors, then with model-based errors."""
    solution, error_types = design.solution, [options.errors] if options.errors else []
    if options.errors in CLUSTER_TYPES:  # most libraries have only CR1
        error_types += [errors for errors in CLUSTER_TYPES if errors != options.errors]
    covariance_factors: dict[str | None, Array] = {
        errors: compute_robust_factor(design, errors) for errors in error_types
    }
    for convention in (UNBIASED if output.uses_t else PLUG_IN, MAXIMUM_LIKELIHOOD):
        divisor = convention.get_scaling(design.n, design.column_count).divisor
        sigma2 = solution.rss / divisor if options.sigma is None else options.sigma**2
        covariance_factors[None] = math.sqrt(sigma2) * solution.r_inverse
        for errors, covariance_factor in covariance_factors.items():
            yield ReferenceSolution(
                design,
                replace(options, errors=errors),
                convention,
                sigma2,
                covariance_factor,
                output.new_x,
            )
