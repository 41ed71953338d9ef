"""Claims about the sampling distributions of the estimates."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from probreg.claims.fixture import (
    STORED_ROW_COUNT,
    ClaimFixture,
    NotApplicableError,
    compute_pair_variances,
    split_replicates,
)
from probreg.claims.registry import SPHERICAL_NOISE, ClaimGroup
from probreg.claims.verdicts import RESOLUTION, ValueComparison
from probreg.fitting.fit import fit_arrays
from probreg.linalg.arrays import Array
from probreg.simulation.scenario import Assumption

CLAIM_GROUP = ClaimGroup()
_MAX_PAIRED_TERMS = 6  # covariances are checked among this many first coefficients


def _compare_second_moments(
    fixture: ClaimFixture, predicted: Array, samples: Array, offset: Array | float = 0.0
) -> ValueComparison:
    """Compare `predicted` with E aaᵀ over the columns a of `samples`, adding `offset` to both."""
    rows, columns = np.triu_indices(len(samples))
    scale = np.sqrt(np.diag(predicted)[rows] * np.diag(predicted)[columns])
    comparison = fixture.compare_mean(
        predicted[rows, columns], samples[rows] * samples[columns], 2, RESOLUTION * scale
    )
    offsets = np.broadcast_to(offset, predicted.shape)[rows, columns]
    return replace(
        comparison, predicted=comparison.predicted + offsets, observed=comparison.observed + offsets
    )


def _compare_covariance(fixture: ClaimFixture, predicted: Array, samples: Array) -> ValueComparison:
    first, second = split_replicates(samples[:_MAX_PAIRED_TERMS])
    return _compare_second_moments(
        fixture, predicted[:_MAX_PAIRED_TERMS, :_MAX_PAIRED_TERMS], (first - second) / math.sqrt(2)
    )


def _compare_fitted_mean(fixture: ClaimFixture, rows: Array) -> ValueComparison:
    """Compare E x₀ᵀθ̂ with the true mean at the row indices `rows`."""
    resolution = RESOLUTION * np.sqrt(
        fixture.sigma2 * np.maximum(fixture.leverages[rows], 1 / fixture.n)
    )
    return fixture.compare_mean(
        fixture.mean[rows],
        fixture.x[rows] @ (fixture.theta[:, None] + fixture.simulated.theta_error),
        1,
        resolution,
    )


def compute_prediction_errors(fixture: ClaimFixture) -> Array:
    """Return y₀ − x₀ᵀθ̂ at the row with the smallest leverage."""
    row = fixture.probe_rows[0]
    return np.asarray(
        fixture.lack_of_fit[row]
        + fixture.simulated.new_noise[0]
        - fixture.x[row] @ fixture.simulated.theta_error
    )


def fit_simple_regression(fixture: ClaimFixture) -> tuple[Array, Array]:
    """Regress y on one column, and return h₀ and (x₀ − x̄)²/s² at two points x₀."""
    x = next(
        (column for column in fixture.x.T[::-1] if np.ptp(column) > 1e-9 * np.abs(column).max()),
        None,
    )
    if x is None or fixture.n < 3:
        raise NotApplicableError
    fit, new_x = fit_arrays(x, fixture.y, backend="mle"), x.mean() + x.std() * np.array([0.0, 2.0])
    leverages = fit.predict(new_x)["var_mean"].to_numpy() / fit.noise["estimate"][0]
    return leverages, (new_x - x.mean()) ** 2 / x.var()


@CLAIM_GROUP.register(
    "conditional-independence",
    "given θ, cov y = σ²I; with θ ~ N(m, V), cov y = σ²I + XVXᵀ",
    *SPHERICAL_NOISE,
)
def check_conditional_independence(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """With θ fixed only ε varies. A random θ is shared by all rows and independent of ε, so it adds
    cov Xθ = XVXᵀ: responses are independent only given θ. Checked by simulating both."""
    responses, x = fixture.simulated.response_deviations, fixture.x[:STORED_ROW_COUNT]
    noise_covariance = fixture.sigma2 * np.eye(len(x))
    yield _compare_covariance(fixture, noise_covariance, responses)
    prior_factor = math.sqrt(fixture.sigma2 * fixture.n) * fixture.design.solution.r_inverse
    random_means = (
        x @ prior_factor @ fixture.create_rng().normal(size=(fixture.d, fixture.replicates))
    )
    yield _compare_covariance(
        fixture,
        noise_covariance + x @ prior_factor @ prior_factor.T @ x.T,
        responses + random_means,
    )


@CLAIM_GROUP.register("theta-unbiased", "E θ̂ = θ", Assumption.CORRECT_MEAN)
def check_theta_unbiased(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """θ̂ = (XᵀX)⁻¹Xᵀ(Xθ + ε) = θ + (XᵀX)⁻¹Xᵀε, and E ε = 0. Checked by simulation, with the
    further test that this θ really gives the true mean."""
    std_errors = np.sqrt(fixture.sigma2 * np.diag(fixture.gram_inverse))
    yield fixture.compare_mean(
        fixture.theta,
        fixture.theta[:, None] + fixture.simulated.theta_error,
        1,
        RESOLUTION * std_errors,
    )
    yield _compare_fitted_mean(fixture, np.array([np.abs(fixture.lack_of_fit).argmax()]))


@CLAIM_GROUP.register(
    "second-moments",
    "E yyᵀ = XθθᵀXᵀ + σ²I; E θ̂θ̂ᵀ = θθᵀ + σ²(XᵀX)⁻¹",
    Assumption.CORRECT_MEAN,
    *SPHERICAL_NOISE,
)
def check_second_moments(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """A second moment is the mean's outer product plus the covariance. Checked by simulating the
    mean and the products about it separately, so that a large mean cannot hide an error."""
    mean, theta = fixture.x[:STORED_ROW_COUNT] @ fixture.theta, fixture.theta[:_MAX_PAIRED_TERMS]
    yield _compare_second_moments(
        fixture,
        fixture.sigma2 * np.eye(len(mean)),
        fixture.simulated.response_deviations,
        np.outer(mean, mean),
    )
    resolution = RESOLUTION * math.sqrt(fixture.sigma2)
    yield fixture.compare_mean(
        mean, mean[:, None] + fixture.simulated.response_deviations, 1, resolution
    )
    covariance = fixture.sigma2 * fixture.gram_inverse[:_MAX_PAIRED_TERMS, :_MAX_PAIRED_TERMS]
    yield _compare_second_moments(
        fixture,
        covariance,
        fixture.simulated.theta_error[:_MAX_PAIRED_TERMS],
        np.outer(theta, theta),
    )


@CLAIM_GROUP.register("theta-covariance", "cov θ̂ = σ²(XᵀX)⁻¹", *SPHERICAL_NOISE)
def check_theta_covariance(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """θ̂ = Ay with A = (XᵀX)⁻¹Xᵀ, so cov θ̂ = A(σ²I)Aᵀ, and AAᵀ = (XᵀX)⁻¹. Checked by
    simulation."""
    yield _compare_covariance(
        fixture, fixture.sigma2 * fixture.gram_inverse, fixture.simulated.theta_error
    )
    yield fixture.compare_mean(
        fixture.sigma2 * np.diag(fixture.gram_inverse),
        compute_pair_variances(fixture.simulated.theta_error),
        2,
    )


@CLAIM_GROUP.register(
    "sigma2-bias", "E σ̂² = σ²(1 − D/N)", Assumption.CORRECT_MEAN, *SPHERICAL_NOISE
)
def check_sigma2_bias(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The residuals are (I − H)ε, so E RSS = σ² tr(I − H) = σ²(N − D). Normality plays no part.
    Checked by simulation, finely enough to tell 1 − D/N from 1."""
    n, d, sigma2 = fixture.n, fixture.d, fixture.sigma2
    resolution = sigma2 * min(RESOLUTION, d / n / 2)
    yield fixture.compare_mean(sigma2 * (1 - d / n), fixture.simulated.rss / n, 2, resolution)


@CLAIM_GROUP.register(
    "sigma2-bias-in-general",
    "E σ̂² = [tr((I − H)Σ) + ‖(I − H)f‖²]/N for any mean f and noise covariance Σ",
)
def check_sigma2_bias_in_general(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The residuals are (I − H)f + (I − H)ε, and the cross term has mean 0. Checked by
    simulation."""
    scaled_x = fixture.noise_sd[:, None] * fixture.x
    hat_trace = np.sum(
        fixture.gram_inverse
        * (scaled_x.T @ fixture.scenario.truth.noise.apply_correlation(scaled_x))
    )
    predicted = (
        np.sum(fixture.noise_sd**2) - hat_trace + fixture.lack_of_fit @ fixture.lack_of_fit
    ) / fixture.n
    yield fixture.compare_mean(predicted, fixture.simulated.rss / fixture.n, 2)


@CLAIM_GROUP.register("prediction-unbiased", "E x₀ᵀθ̂ = x₀ᵀθ", Assumption.CORRECT_MEAN)
def check_prediction_unbiased(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The prediction is linear in θ̂, which is unbiased. Checked by simulation at three rows."""
    yield _compare_fitted_mean(
        fixture, np.append(fixture.probe_rows, np.abs(fixture.lack_of_fit).argmax())
    )


@CLAIM_GROUP.register(
    "prediction-variance",
    "var x₀ᵀθ̂ = σ²h₀ = x₀ᵀ cov(θ̂) x₀ = σ²‖h(x₀)‖², with h(x₀) = X(XᵀX)⁻¹x₀",
    *SPHERICAL_NOISE,
)
def check_prediction_variance(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The prediction is h(x₀)ᵀy, a weighted sum of uncorrelated responses. Checked by
    simulation, and the three forms against each other."""
    x, leverages = fixture.x[fixture.probe_rows], fixture.leverages[fixture.probe_rows]
    yield fixture.compare_mean(
        fixture.sigma2 * leverages, compute_pair_variances(x @ fixture.simulated.theta_error), 2
    )
    yield fixture.compare_exact(
        leverages, ((fixture.x @ fixture.gram_inverse @ x.T) ** 2).sum(axis=0)
    )
    reported_variances = np.diag(x @ fixture.mle_fit.covariance.to_numpy() @ x.T)
    yield fixture.compare_exact(fixture.rss / fixture.n * leverages, reported_variances)


@CLAIM_GROUP.register("new-observation-variance", "var(y₀ − x₀ᵀθ̂) = σ²(1 + h₀)", *SPHERICAL_NOISE)
def check_new_observation_variance(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The new observation's noise is independent of θ̂, so the two variances add. Checked by
    simulation."""
    errors = (
        fixture.simulated.new_noise - fixture.x[fixture.probe_rows] @ fixture.simulated.theta_error
    )
    yield fixture.compare_mean(
        fixture.sigma2 * (1 + fixture.leverages[fixture.probe_rows]),
        compute_pair_variances(errors),
        2,
    )


@CLAIM_GROUP.register(
    "prediction-interval",
    "x₀ᵀθ̂ ± t·s√(1 + h₀), with s² = RSS/(N − D), covers a new observation at the stated rate",
    Assumption.CORRECT_MEAN,
    *SPHERICAL_NOISE,
    Assumption.NORMALITY,
)
def check_prediction_interval(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The error is normal, and independent of RSS/σ², which is χ². So the error over s√(1 + h₀)
    has a t distribution with N − D degrees of freedom. Checked by simulation at 95%."""
    std_errors = np.sqrt(
        fixture.simulated.rss / fixture.dof * (1 + fixture.leverages[fixture.probe_rows[0]])
    )
    is_covered = (
        np.abs(compute_prediction_errors(fixture))
        < special.stdtrit(fixture.dof, 0.975) * std_errors
    )
    yield fixture.compare_mean(0.95, is_covered, 0, 0.02)


@CLAIM_GROUP.register(
    "univariate-variance",
    "σ²h₀ = (σ²/N)(1 + (x₀ − x̄)²/s²), where s² has the divisor N",
    "one feature and an intercept",
)
def check_univariate_variance(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """With x centred, XᵀX is diag(N, Ns²), and h₀ does not depend on the centring. Checked
    against a fit."""
    leverages, squared_z_scores = fit_simple_regression(fixture)
    yield fixture.compare_exact(
        fixture.sigma2 / fixture.n * (1 + squared_z_scores), fixture.sigma2 * leverages
    )
