"""Claims about the likelihood of one data set, and about the hat matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from probreg.backends import mle
from probreg.claims.fixture import ClaimFixture, approximate_gradient
from probreg.claims.registry import ClaimGroup
from probreg.claims.verdicts import ValueComparison
from probreg.fitting.fit import fit_arrays
from probreg.linalg.arrays import EPSILON, Array
from probreg.simulation.scenario import Assumption

CLAIM_GROUP = ClaimGroup()
_MAX_DENSE_ROWS = 300  # for a check that forms an N × N matrix


def sum_log_densities(fixture: ClaimFixture, point: Array) -> float:
    """Return the log-likelihood at `point` = (θ, σ), as the sum of SciPy's log densities."""
    return float(stats.norm.logpdf(fixture.y, fixture.x @ point[:-1], point[-1]).sum())


def perturb_mle(fixture: ClaimFixture) -> tuple[Array, Array]:
    """Return a point (θ, σ) a few standard errors from the MLE, and the standard errors."""
    sigma = math.sqrt(fixture.rss / fixture.n)
    std_errors = sigma * np.append(
        np.sqrt(np.diag(fixture.gram_inverse)), 1 / math.sqrt(2 * fixture.n)
    )
    offset = sigma * fixture.design.solution.r_inverse @ np.linspace(1, 2, fixture.d)
    return np.append(fixture.theta_hat + offset, 1.3 * sigma), std_errors


def approximate_score(fixture: ClaimFixture, point: Array, std_errors: Array) -> Array:
    return approximate_gradient(
        lambda parameters: sum_log_densities(fixture, parameters), point, std_errors * 1e-3
    )


@CLAIM_GROUP.register(
    "likelihood-factorises", "Π N(yᵢ; θᵀxᵢ, σ²) = N(y; Xθ, σ²I)", Assumption.INDEPENDENCE
)
def check_likelihood_factorization(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """With a diagonal covariance the determinant is a product and the quadratic form a sum, so the
    joint density splits into one factor a row. Checked against the dense multivariate normal with
    the truth's own correlations."""
    residuals = (fixture.y - fixture.mean)[:_MAX_DENSE_ROWS]
    covariance = fixture.sigma2 * fixture.scenario.truth.noise.apply_correlation(
        np.eye(len(residuals))
    )
    product = stats.norm.logpdf(residuals, scale=math.sqrt(fixture.sigma2)).sum()
    joint = stats.multivariate_normal.logpdf(residuals, cov=covariance)
    yield fixture.compare_exact(product, joint, scale=abs(product) + 1)


@CLAIM_GROUP.register("log-likelihood", "ln L = −(N/2) ln 2π − N ln σ − RSS(θ)/2σ²")
def check_log_likelihood(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The log of each normal factor is −½ ln 2π − ln σ − (yᵢ − θᵀxᵢ)²/2σ²; add them. Checked
    against SciPy's densities, row by row."""
    point, _ = perturb_mle(fixture)
    predicted = mle.log_likelihood(fixture.x, fixture.y, point[:-1], point[-1])
    yield fixture.compare_exact(
        predicted, sum_log_densities(fixture, point), scale=abs(predicted) + 1
    )


@CLAIM_GROUP.register(
    "score", "∂ln L/∂θ = Xᵀ(y − Xθ)/σ²; ∂ln L/∂σ = −N/σ + RSS(θ)/σ³; both are 0 at the maximum"
)
def check_score_function(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The gradient of RSS(θ) is −2Xᵀ(y − Xθ), and ln L holds −RSS/2σ². In σ, differentiate −N ln
    σ and −RSS/2σ². Checked against finite differences."""
    point, std_errors = perturb_mle(fixture)
    predicted = mle.score(fixture.x, fixture.y, point[:-1], point[-1])
    observed = approximate_score(fixture, point, std_errors)
    yield fixture.compare_exact(
        predicted, observed, scale=np.abs(predicted) + 1 / std_errors, digits=5
    )
    mle_point = np.append(fixture.theta_hat, math.sqrt(fixture.rss / fixture.n))
    yield fixture.compare_exact(
        0.0, approximate_score(fixture, mle_point, std_errors), scale=1 / std_errors, digits=5
    )


@CLAIM_GROUP.register("mle-is-least-squares", "θ̂ = (XᵀX)⁻¹Xᵀy")
def check_mle_is_least_squares(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """θ enters ln L only through −RSS(θ), so the maximum minimises RSS, where XᵀXθ = Xᵀy. Checked
    against an optimiser that maximises the likelihood."""
    predicted = fixture.gram_inverse @ fixture.x.T @ fixture.y
    _, std_errors = perturb_mle(fixture)
    observed = fixture.mle_fit.native.maximise().theta
    yield fixture.compare_exact(
        predicted, observed, scale=np.abs(predicted) + std_errors[:-1], digits=5
    )


@CLAIM_GROUP.register("sigma2-mle", "σ̂² = RSS/N = (yᵀy − yᵀXθ̂)/N")
def check_sigma2_mle(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Set −N/σ + RSS/σ³ to 0. The second form uses XᵀXθ̂ = Xᵀy; it subtracts two large numbers,
    so never compute with it. Checked against the optimiser."""
    observed, sum_of_squares = fixture.mle_fit.native.maximise().sigma2, fixture.y @ fixture.y
    yield fixture.compare_exact(fixture.rss / fixture.n, observed, digits=5)
    comparison = fixture.compare_exact(
        (sum_of_squares - fixture.y @ fixture.x @ fixture.theta_hat) / fixture.n, observed, digits=5
    )
    yield replace(
        comparison, rounding=comparison.rounding + 100 * EPSILON * sum_of_squares / fixture.n
    )


@CLAIM_GROUP.register("max-log-likelihood", "max ln L = −(N/2)(1 + ln 2π) − (N/2) ln σ̂²", "RSS > 0")
def check_max_log_likelihood(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """At the maximum RSS/2σ̂² is N/2. Checked against the sum of the log densities at the
    optimiser's solution."""
    optimum = fixture.mle_fit.native.maximise()
    predicted = -fixture.n / 2 * (1 + math.log(2 * math.pi * fixture.rss / fixture.n))
    observed = sum_log_densities(fixture, np.append(optimum.theta, math.sqrt(optimum.sigma2)))
    yield fixture.compare_exact(predicted, observed, scale=abs(predicted) + 1)


@CLAIM_GROUP.register(
    "flexibility-raises-likelihood",
    "a larger model never has a lower maximum of ln L",
    "nested models",
)
def check_nested_log_likelihoods(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The larger model contains the smaller one, with its extra coefficients at 0. Its test error
    may still rise. Checked as the smallest increase in ln L as columns, then columns of pure noise,
    are added."""
    x = np.hstack(
        [fixture.x, fixture.create_rng().normal(size=(fixture.n, min(fixture.dof - 1, 6)))]
    )
    column_counts = np.unique(np.linspace(1, x.shape[1], 12).astype(int))
    fits = (
        fit_arrays(x[:, :column_count], fixture.y, backend="mle", intercept=False)
        for column_count in column_counts
    )
    increments = np.diff([fit.statistics.loglik for fit in fits])
    yield replace(
        fixture.compare_exact(0.0, min(increments, default=0.0), scale=fixture.n), relation=">="
    )


@CLAIM_GROUP.register("hat-matrix", "H = X(XᵀX)⁻¹Xᵀ = Hᵀ = H²; ‖h(xᵢ)‖² = Hᵢᵢ; tr H = D")
def check_hat_matrix(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """H projects onto the columns of X, and projecting twice changes nothing. So Hᵢᵢ = (HHᵀ)ᵢᵢ =
    ‖h(xᵢ)‖², and tr H = tr (XᵀX)⁻¹XᵀX = D. Checked on the fitted values of responses that are 1
    in a single row."""
    x, n = fixture.x, fixture.n
    yield fixture.compare_exact(fixture.d, fixture.mle_fit.leverages.sum())
    row_count = min(n, _MAX_DENSE_ROWS, 10**7 // n)
    hat = x @ np.linalg.lstsq(x, np.eye(n, row_count))[0]
    yield fixture.compare_exact(hat[:row_count].T, hat[:row_count], scale=1)
    yield fixture.compare_exact(hat, x @ np.linalg.lstsq(x, hat)[0], scale=1)
    yield fixture.compare_exact(fixture.leverages[:row_count], (hat**2).sum(axis=0), scale=1)
