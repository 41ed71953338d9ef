"""Common errors in a hand-written estimator, each with the value that it produces.

A candidate is computed from the estimator's own θ, σ² or covariance where it depends on them, so an
error that only propagates from one of those is recognized as such.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probreg.adapters.external.reference_solution import (
    Submission,
    compute_robust_factor,
    whiten_design,
)
from probreg.adapters.robust_covariance import HC_TYPES
from probreg.linalg.arrays import Array

_DIVISOR_REMEDY = "Divide by N for maximum likelihood, or by N − D for no bias"
_CONVENTION_REMEDY = "Both conventions are right, but keep to one"
_ORDER_REMEDY = "Keep the order of X's columns"
_SOLVE_REMEDY = "Solve XᵀXθ = Xᵀy"
_SQRT_REMEDY = "Leave out the square root"
# A candidate matches within this distance, and within this fraction of the statistic's own error.
_MAX_MATCH_DISTANCE, _MAX_MATCH_FRACTION = 2e-3, 1 / 30


@dataclass(frozen=True)
class KnownError:
    diagnosis: str  # completes a sentence whose subject is the statistic's name
    remedy: str = ""
    is_propagated: bool = False  # the statistic is computed correctly from an incorrect one

    @classmethod
    def from_upstream(cls, name: str) -> Self:
        """The error of a statistic that is computed from the incorrect statistic `name`."""
        return cls(f"is wrong only because {name} is", is_propagated=True)

    def add_prefix(self, prefix: str) -> Self:
        return self if self.is_propagated else replace(self, diagnosis=f"{prefix} {self.diagnosis}")


type Candidates = Iterator[tuple[KnownError, Array | float]]
type CovarianceCandidates = Iterator[tuple[KnownError, Array]]


@np.errstate(all="ignore")
def match_known_errors(submission: Submission, name: str) -> list[KnownError]:
    """Return the known errors that reproduce the statistic `name`, the most likely first."""
    reference = submission.reference
    actual, expected = submission.output.statistics[name], reference.values[name]
    if name == "sigma2" and abs(actual) < 1e-20 * expected:
        return [KnownError("is 0", "The residuals sum to 0, so square them before summing")]
    rounding_error = KnownError("is rounded", "Return every digit")
    candidates = [
        *_CANDIDATE_GENERATORS[name](submission),
        *((rounding_error, expected.round(decimals)) for decimals in range(5)),
    ]
    tolerance = min(submission.distances[name] * _MAX_MATCH_FRACTION, _MAX_MATCH_DISTANCE)
    matches = (
        known_error
        for known_error, value in candidates
        if reference.compute_distance(name, actual, value) < tolerance
    )
    return list(dict.fromkeys(matches))


def _iter_theta_errors(submission: Submission) -> Candidates:
    X, y = whiten_design(submission.reference.design)
    theta = submission.reference.values["theta"]
    n, gram, slopes, x_mean = len(y), X.T @ X, theta[1:], X[:, 1:].mean(axis=0)
    centered_x = X[:, 1:] - x_mean

    def add_intercept(slopes: Array) -> Array:
        return np.append(y.mean() - x_mean @ slopes, slopes)

    yield KnownError("has the intercept last", _ORDER_REMEDY), np.roll(theta, -1)
    yield KnownError("is in reverse", _ORDER_REMEDY), theta[::-1]
    yield KnownError("has the wrong sign", "The residual is y − Xθ"), -theta
    error = KnownError("is off by a factor of N", "Divide both XᵀX and Xᵀy by N, or neither")
    yield from ((error, value) for value in (theta * n, theta / n))
    yield KnownError("has no inverse in it", _SOLVE_REMEDY), gram @ X.T @ y
    yield KnownError("inverts XᵀX entry by entry", "Use np.linalg.solve"), (1 / gram) @ X.T @ y
    yield KnownError("has an intercept of 0", "It should be ȳ − x̄ᵀslopes"), np.append(0, slopes)
    error = KnownError("is fitted without the intercept")
    yield error, np.append(0, np.linalg.lstsq(X[:, 1:], y)[0])
    error = KnownError("has ȳ for its intercept", "Subtract x̄ᵀslopes from that")
    yield error, np.append(y.mean(), slopes)
    error = KnownError("is for standardised columns", "Convert it back to X's units")
    yield error, np.append(y.mean(), slopes * centered_x.std(axis=0))
    error = KnownError("fits each column by itself, which ignores their correlation", _SOLVE_REMEDY)
    yield error, add_intercept(centered_x.T @ y / np.sum(centered_x**2, axis=0))
    error = KnownError("mixes divisors: np.cov divides by N − 1, and np.var by N")
    yield from ((error, add_intercept(slopes * ratio)) for ratio in (n / (n - 1), (n - 1) / n))
    # The ridge penalty, on all coefficients or on the slopes, that best explains the returned θ.
    actual = submission.output.statistics["theta"]
    for mask in (np.ones(len(theta)), np.append(0, np.ones(len(slopes)))):
        alpha = (mask * actual) @ X.T @ (y - X @ actual) / np.sum(mask * actual**2)
        if 0 < alpha < math.inf and len(theta) > 1:
            ridge_theta = np.linalg.lstsq(gram + np.diag(alpha * mask), X.T @ y)[0]
            yield KnownError("is ridge regression", "Least squares has no penalty"), ridge_theta


def _iter_sigma2_formulas(submission: Submission) -> Candidates:
    """Yield incorrect formulas for σ². Each diagnosis is a noun phrase, and needs a prefix."""
    design, rss = submission.reference.design, np.float64(submission.rss)
    n, d = design.n, design.column_count
    for diagnosis, remedy, divisor in (
        ("RSS/N, while other statistics use RSS/(N − D)", _CONVENTION_REMEDY, n),
        ("RSS/(N − D), while other statistics use RSS/N", _CONVENTION_REMEDY, n - d),
        ("RSS/(N − 1), which allows for one coefficient only", _DIVISOR_REMEDY, n - 1),
        ("RSS/(N − D + 1), as if D left out the intercept", "D is X.shape[1]", n - d + 1),
        ("RSS/(N − D − 1), which counts the intercept twice", "D is X.shape[1]", n - d - 1),
        ("RSS/(N − 2), which suits one predictor only", _DIVISOR_REMEDY, n - 2),
        ("RSS/(N − D − 2), which is the posterior mean, not an estimate", "", n - d - 2),
        ("RSS itself: the 1/N is missing", _DIVISOR_REMEDY, 1),
        ("RSS/D", _DIVISOR_REMEDY, d),
    ):
        yield KnownError(diagnosis, remedy), rss / divisor
    yield KnownError("RSS/N − D: the parentheses around N − D are missing"), rss / n - d
    X, y = whiten_design(design)
    fitted = X @ submission.reference.values["theta"]
    # Σᵢⱼ(yᵢ − ŷⱼ)²/N, which results when a column vector is broadcast against a flat array.
    broadcast_rss = n * (y.var() + fitted.var() + (y.mean() - fitted.mean()) ** 2)
    for divisor in (n, n - d):
        sigma2 = rss / divisor
        error = KnownError("made from N x N differences", "Give y and Xθ̂ the same shape")
        yield from ((error, total / divisor) for total in (broadcast_rss, n * broadcast_rss))
        yield KnownError("σ, not σ²", _SQRT_REMEDY), np.sqrt(sigma2)
        yield KnownError("the square of σ²", "It is a variance already"), sigma2**2
        yield KnownError("σ²/2", "The ½ belongs to the loss, not to the variance"), sigma2 / 2
        yield KnownError("σ²/N", "The sum has been divided by N already"), sigma2 / n
        yield KnownError("‖y − Xθ̂‖ over the divisor", "Square the norm"), np.sqrt(rss) / divisor
    error = KnownError("the variance of y, not of the residuals y − Xθ̂")
    yield from ((error, n * y.var() / divisor) for divisor in (n, n - 1, n - d))


def _iter_sigma2_errors(submission: Submission) -> Candidates:
    reference, design = submission.reference, submission.reference.design
    if reference.compute_distance("sigma2", np.array(submission.rss), design.solution.rss) > 1e-6:
        for divisor in (design.n, design.solution.dof):
            yield KnownError.from_upstream("theta"), submission.rss / np.float64(divisor)
    for error, value in _iter_sigma2_formulas(submission):
        yield error.add_prefix("is"), value


def _iter_covariance_errors(submission: Submission) -> CovarianceCandidates:
    design = submission.reference.design
    gram, r_inverse = design.solution.r.T @ design.solution.r, design.solution.r_inverse
    gram_inverse = r_inverse @ r_inverse.T
    if "sigma2" in submission.output.statistics:
        yield KnownError.from_upstream("sigma2"), submission.sigma2 * gram_inverse
    yield KnownError("lacks σ²", "The covariance is σ̂²(XᵀX)⁻¹"), gram_inverse
    for error, value in _iter_sigma2_errors(submission):
        yield error.add_prefix("uses a σ² that"), value * gram_inverse
    for sigma2 in (submission.sigma2, submission.rss / design.n):
        error = KnownError("lacks the off-diagonal of (XᵀX)⁻¹", "The estimates are correlated")
        yield error, sigma2 * np.diag(np.diag(gram_inverse))
        error = KnownError("inverts XᵀX entry by entry", "Use np.linalg.inv")
        yield from ((error, value) for value in (sigma2 / gram, np.diag(sigma2 / np.diag(gram))))
        yield KnownError("uses XᵀX where its inverse belongs"), sigma2 * gram
        error = KnownError("uses the information XᵀX/σ²", "The covariance is its inverse")
        yield error, gram / sigma2
        yield KnownError("divides (XᵀX)⁻¹ by σ²", "Multiply by it"), gram_inverse / sigma2
        error = KnownError("has the wrong sign", "Invert minus the Hessian of ln L")
        yield error, -sigma2 * gram_inverse
        error = KnownError("has the factors of R⁻¹R⁻ᵀ in the wrong order")
        yield error, sigma2 * r_inverse.T @ r_inverse
    for errors in HC_TYPES if design.has_maximum() else ():
        robust_factor = compute_robust_factor(design, errors)
        error = KnownError(
            f"is the robust {errors}, not the model-based one", f"`compare` takes errors={errors!r}"
        )
        yield error, robust_factor @ robust_factor.T


def _propagate_covariance_errors(
    submission: Submission, transform: Callable[[Array], Array]
) -> Candidates:
    """Yield the candidates for a statistic that is `transform` of the covariance."""
    if (covariance := submission.output.statistics.get("covariance")) is not None:
        yield KnownError.from_upstream("covariance"), transform(covariance)
    yield from ((error, transform(value)) for error, value in _iter_covariance_errors(submission))


def _iter_std_error_errors(submission: Submission) -> Candidates:
    for statistics in (submission.reference.values, submission.output.statistics):
        if (covariance := statistics.get("covariance")) is not None:
            yield KnownError("is the variance", "Take its square root"), np.diag(covariance)
    yield from _propagate_covariance_errors(submission, lambda matrix: np.sqrt(np.diag(matrix)))


def _iter_var_mean_errors(submission: Submission) -> Candidates:
    design, new_x = submission.reference.design, submission.reference.new_x
    sigma2, h = submission.sigma2, design.solution.compute_leverages(new_x)
    yield from _propagate_covariance_errors(
        submission, lambda covariance: compute_mean_variances(new_x, covariance)
    )
    error = KnownError("is the variance of a new observation", "The mean's has no σ̂² added")
    yield error, sigma2 * (1 + h)
    yield KnownError("is a standard deviation", _SQRT_REMEDY), np.sqrt(sigma2 * h)
    error = KnownError("is σ̂²/N, which holds only at the mean row")
    yield error, np.full(len(h), sigma2 / design.n)


def _iter_var_obs_errors(submission: Submission) -> Candidates:
    design, new_x = submission.reference.design, submission.reference.new_x
    sigma2, h = submission.sigma2, design.solution.compute_leverages(new_x)
    error = KnownError("is the variance of the mean", "A new observation has its own noise: add σ̂²")
    yield error, sigma2 * h
    error = KnownError("is the noise alone", "Add the variance of the fitted mean")
    yield error, np.full(len(h), sigma2)
    yield KnownError("is a standard deviation", _SQRT_REMEDY), np.sqrt(sigma2 * (1 + h))
    yield KnownError("adds σ̂ to the variance of the mean", "Add σ̂²"), sigma2 * h + np.sqrt(sigma2)
    yield KnownError("adds 1 to the variance of the mean", "Add σ̂²"), sigma2 * h + 1
    yield from _propagate_covariance_errors(
        submission, lambda covariance: sigma2 + compute_mean_variances(new_x, covariance)
    )
    if (var_mean := submission.output.statistics.get("var_mean")) is not None:
        yield KnownError.from_upstream("var_mean"), sigma2 + var_mean
    for error, value in _iter_sigma2_formulas(submission):
        yield error.add_prefix("uses a σ² that is"), value * (1 + h)


def _iter_loglik_errors(submission: Submission) -> Candidates:
    design = submission.reference.design
    n, rss = design.n, np.float64(submission.rss)

    def compute_loglik(sigma2: float) -> float:
        return float(-n / 2 * np.log(2 * np.pi * sigma2) - rss / (2 * sigma2))

    yield KnownError.from_upstream("theta"), compute_loglik(rss / n)
    error = KnownError("is taken at RSS/(N − D)", "The likelihood's maximum is at σ² = RSS/N")
    yield error, compute_loglik(rss / design.solution.dof)
    yield KnownError.from_upstream("sigma2"), compute_loglik(np.float64(submission.sigma2))
    for sigma2 in (rss / n, np.float64(submission.sigma2)):
        loglik = compute_loglik(sigma2)
        yield KnownError("is the negative log-likelihood", "Change its sign"), -loglik
        yield KnownError("lacks the constant −(N/2) ln 2π"), loglik + n / 2 * math.log(2 * math.pi)
        yield KnownError("is the mean over the rows", "Take the sum"), loglik / n
        yield KnownError("lacks the term −RSS/2σ²"), loglik + rss / (2 * sigma2)
        yield KnownError("has RSS/σ² where RSS/2σ² belongs"), loglik - rss / (2 * sigma2)
        yield KnownError("has ln σ² where ln σ belongs"), loglik - n / 2 * np.log(sigma2)
        yield KnownError("has ln σ where ln σ² belongs"), loglik + n / 4 * np.log(sigma2)
        error = KnownError("takes σ² for σ", "SciPy's `scale` is the standard deviation")
        yield error, compute_loglik(sigma2**2)
        yield KnownError("takes σ for σ²"), compute_loglik(np.sqrt(sigma2))


def compute_mean_variances(x: Array, covariance: Array) -> Array:
    """Return xᵢᵀ·covariance·xᵢ for each row xᵢ of `x`."""
    return np.asarray(np.sum(x @ covariance * x, axis=1))


_CANDIDATE_GENERATORS: dict[str, Callable[[Submission], Candidates]] = {
    "theta": _iter_theta_errors,
    "sigma2": _iter_sigma2_errors,
    "covariance": _iter_covariance_errors,
    "std_error": _iter_std_error_errors,
    "loglik": _iter_loglik_errors,
    "var_mean": _iter_var_mean_errors,
    "var_obs": _iter_var_obs_errors,
}
