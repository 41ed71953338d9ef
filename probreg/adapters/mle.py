"""The `mle` back end on the rows of the QR factor, with its native result and its profiles."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from probreg.adapters.base import Backend, BackendOptions, NoiseEstimate
from probreg.adapters.conventions import MAXIMUM_LIKELIHOOD
from probreg.adapters.frequentist import FrequentistAdapter
from probreg.adapters.robust_covariance import CLUSTER_TYPES, Sandwich
from probreg.backends import mle
from probreg.backends.distributions import compute_critical_value
from probreg.design.design import Design
from probreg.linalg.arrays import BLOCK_CELLS, Array, compute_squared_norms, iter_slices
from probreg.linalg.cr2_leverage import UNIT_LEVERAGE, iter_equal_size_clusters
from probreg.linalg.least_squares import Solution
from probreg.parallel import limit_blas_threads


@dataclass(frozen=True, eq=False)
class MleAdapter(FrequentistAdapter):
    estimate: mle.Estimate

    @classmethod
    def from_design(cls, design: Design, options: BackendOptions) -> MleAdapter:
        design.require_maximum(options.sigma)
        qr_factor = design.solution.qr_factor
        with limit_blas_threads(design.column_count > 100):
            estimate = _refine_estimate(
                mle.fit(qr_factor.x, qr_factor.y, qr_factor.n), design.solution
            )
            if options.sigma is not None:
                estimate = replace(estimate, sigma2=options.sigma**2)
            r_inverse = estimate.R_inverse
        sandwich = _compute_sandwich(design, options.errors, r_inverse) if options.errors else None
        return cls(design, options, estimate.theta, r_inverse, estimate.sigma2, sandwich, estimate)

    @property
    def interval_type(self) -> str:
        if MAXIMUM_LIKELIHOOD.uses_t_under(self.options.errors):
            return "t"
        return "Wald" if self.options.sigma is None else "z"

    @property
    def dof(self) -> float:
        return math.inf

    def compute_prediction_variances(self, rows: Array) -> tuple[Array, Array]:
        mean_variance, observation_variance = mle.predictive_variance(self.estimate, rows)
        return mean_variance, observation_variance - mean_variance

    @property
    def covariance(self) -> Array:
        return self.estimate.covariance if self.sandwich is None else super().covariance

    def _estimate_unknown_noise(self, level: float) -> NoiseEstimate:
        # Wald's interval is for ln σ², whose inverse Fisher information is 2/N.
        ratio = math.exp(compute_critical_value(level, math.inf) * math.sqrt(2 / self.design.n))
        return NoiseEstimate(self.sigma2, self.sigma2 / ratio, self.sigma2 * ratio, self.design.n)

    def build_native_result(self) -> MleEstimate:
        return MleEstimate(
            self.theta.copy(), self.sigma2, self.estimate.R.copy(), self.design.solution
        )


def _refine_estimate(estimate: mle.Estimate, solution: Solution) -> mle.Estimate:
    """Replace θ̂ by the refined solution, and rescale σ̂², if they differ only by rounding error.

    A larger difference is kept, so that the reconciliation reports it.
    """
    qr_factor = solution.qr_factor
    if (
        np.linalg.norm(solution.r @ (estimate.theta - solution.theta))
        > solution.rounding_error_bound
    ):
        return estimate
    rounded_rss = float(compute_squared_norms(qr_factor.y - qr_factor.x @ estimate.theta))
    sigma2 = estimate.sigma2 * (solution.rss / rounded_rss) if rounded_rss else estimate.sigma2
    return replace(estimate, theta=solution.theta, sigma2=sigma2)


def _compute_sandwich(design: Design, errors: str, r_inverse: Array) -> Sandwich:
    basis = design.reorthonormalize(design.rows.compute_orthonormal_basis(r_inverse))
    residuals = design.rows.whiten(design.residuals)
    if errors == "CR2":
        for indices in iter_equal_size_clusters(design.clusters):
            residuals[indices] = mle.adjust_residuals(basis[indices], residuals[indices])
    if errors in CLUSTER_TYPES:
        meat = mle.clustered_meat(basis, residuals, design.clusters, errors)
    else:
        meat = np.zeros_like(r_inverse)
        for span in iter_slices(len(basis), BLOCK_CELLS // design.column_count):
            # At leverage 1 the residual is 0, and HC2 and HC3 would divide it by 0.
            block = np.where(
                compute_squared_norms(basis[span])[:, None] > UNIT_LEVERAGE, 0, basis[span]
            )
            meat += mle.meat(block, residuals[span], errors, len(basis))
    return Sandwich.from_meat(meat, basis, design, errors)


@dataclass(frozen=True, eq=False)
class OptimizationResult:
    """The optimizer's solution, and its distance from the closed form."""

    theta: Array
    sigma2: float
    path: Array  # the log-likelihood at the start and after each step
    distance: float  # from the closed form, in standard errors of (θ, ln σ)

    @property
    def reached(self) -> bool:
        return self.distance < 1e-4


@dataclass(frozen=True, eq=False)
class MleEstimate(mle.Estimate):
    """The estimate that `mle.fit` returned, in the user's units."""

    _solution: Solution = field(repr=False)

    def maximise(self) -> OptimizationResult:
        """Maximize the likelihood over θ and σ numerically from θ = 0, and compare with θ̂, σ̂."""
        solution, theta = self._solution, np.zeros(len(self.theta))
        sigma = float(np.linalg.norm(solution.qr_factor.y)) / math.sqrt(solution.n) or 1.0
        path = [_compute_log_likelihood(solution, theta, sigma)]
        for _ in range(50):  # σ may have to fall by many orders of magnitude, so restart rescaled
            previous = path[-1]
            theta, sigma = _run_lbfgs(solution, theta, sigma, path)
            if path[-1] - previous < 1e-12:
                break
        if solution.is_exact:
            return OptimizationResult(theta, sigma**2, np.array(path), math.inf)
        sigma2 = solution.rss / solution.n
        theta_distance = np.linalg.norm(solution.r @ (theta - solution.theta)) / math.sqrt(sigma2)
        sigma_distance = math.sqrt(solution.n / 2) * math.log(sigma**2 / sigma2)
        return OptimizationResult(
            theta, sigma**2, np.array(path), math.hypot(theta_distance, sigma_distance)
        )


def _compute_log_likelihood(solution: Solution, theta: Array, sigma: float) -> float:
    return solution.log_weight_sum / 2 + mle.log_likelihood(
        *_shift_to_reference(solution, theta), sigma, solution.n
    )


def _shift_to_reference(solution: Solution, theta: Array) -> tuple[Array, Array, Array]:
    """Return X, y and θ relative to the reference θ, to avoid cancellation of an offset in y."""
    return (
        solution.qr_factor.x,
        solution.qr_factor.r[:, -1],
        theta - solution.qr_factor.reference_theta,
    )


def _run_lbfgs(
    solution: Solution, theta: Array, sigma: float, path: list[float]
) -> tuple[Array, float]:
    """Run L-BFGS on parameters whitened by the Fisher information, and append to `path`.

    On unscaled θ it fails to converge when a predictor is a year or a date.
    """
    from scipy import optimize

    n, step_to_theta = solution.n, sigma * math.sqrt(solution.n) * solution.r_inverse

    def to_parameters(step: Array) -> tuple[Array, float]:
        return theta + step_to_theta @ step[:-1], sigma * math.exp(step[-1])

    def compute_loss(step: Array) -> tuple[float, Array]:
        trial_theta, trial_sigma = to_parameters(step)
        score = mle.score(*_shift_to_reference(solution, trial_theta), trial_sigma, n)
        gradient = np.append(score[:-1] @ step_to_theta, score[-1] * trial_sigma)
        return -_compute_log_likelihood(solution, trial_theta, trial_sigma) / n, -gradient / n

    optimum = optimize.minimize(
        compute_loss,
        np.zeros(len(theta) + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] * len(theta) + [(-2, 2)],
        callback=lambda step: path.append(_compute_log_likelihood(solution, *to_parameters(step))),
        options={"ftol": 0, "gtol": 1e-13, "maxiter": 100},
    )
    return to_parameters(optimum.x)


def compute_profile_path(solution: Solution, index: int, offsets: Array) -> Array:
    """Return θ with θ[index] = θ̂[index] + each offset, and the rest at their conditional MLE."""
    covariances = solution.r_inverse @ solution.r_inverse[index]
    return np.asarray(solution.theta + offsets[:, None] * covariances / covariances[index])


def compute_relative_log_likelihood(
    solution: Solution, thetas: Array, sigmas: Array | None = None
) -> Array:
    """Return ln L − max ln L, with shape (σ, θ). Without `sigmas`, σ is profiled out."""
    rss = np.array([mle.rss(*_shift_to_reference(solution, theta)) for theta in thetas])
    mle_sigma2 = solution.rss / solution.n
    sigma2 = rss / solution.n if sigmas is None else sigmas[:, None] ** 2
    return np.asarray(solution.n * (1 - np.log(sigma2 / mle_sigma2)) / 2 - rss / (2 * sigma2))


MLE = Backend("mle", MleAdapter.from_design, MAXIMUM_LIKELIHOOD, is_least_squares=True)
