"""Misstatements that circulate in course notes, which the claims' own tests must refute."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from probreg.claims.builtin.likelihood import approximate_score, perturb_mle
from probreg.claims.builtin.prediction_error import get_error_components
from probreg.claims.builtin.repeated_sampling import (
    compute_prediction_errors,
    fit_simple_regression,
)
from probreg.claims.fixture import ClaimFixture, NotApplicableError, approximate_gradient
from probreg.claims.registry import ClaimGroup
from probreg.claims.verdicts import ValueComparison

CLAIM_GROUP = ClaimGroup()
_Z_975 = special.ndtri(0.975)


@CLAIM_GROUP.register(
    "univariate-without-n", "var x₀ᵀθ̂ = σ²(1 + (x₀ − x̄)²/s²)", correction="univariate-variance"
)
def check_univariate_without_n(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The inverse of XᵀX has lost its 1/N, so this is N times too large."""
    leverages, squared_z_scores = fit_simple_regression(fixture)
    yield fixture.compare_exact(fixture.sigma2 * (1 + squared_z_scores), fixture.sigma2 * leverages)


@CLAIM_GROUP.register("d-without-intercept", "E σ̂² = σ²(1 − features/N)", correction="sigma2-bias")
def check_d_without_intercept(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The intercept is fitted too, and uses up a degree of freedom like any other coefficient."""
    n, sigma2 = fixture.n, fixture.sigma2
    if not fixture.has_intercept:
        raise NotApplicableError
    predicted = sigma2 * (1 - (fixture.d - 1) / n)
    yield fixture.compare_mean(predicted, fixture.simulated.rss / n, 2, sigma2 / n / 2)


@CLAIM_GROUP.register(
    "mean-variance-for-new-y",
    "x₀ᵀθ̂ ± 1.96 σ√h₀ covers a new observation 95% of the time",
    correction="new-observation-variance",
)
def check_mean_variance_for_new_y(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """σ²h₀ is the variance of the fitted mean. A new observation also has noise of its own,
    which no amount of data removes."""
    errors = compute_prediction_errors(fixture)
    half_width = _Z_975 * math.sqrt(fixture.sigma2 * fixture.leverages[fixture.probe_rows[0]])
    yield fixture.compare_mean(0.95, np.abs(errors) < half_width, 0, 0.02)


@CLAIM_GROUP.register(
    "plug-in-is-exact",
    "x₀ᵀθ̂ ± 1.96 σ̂√(1 + h₀) covers a new observation 95% of the time",
    correction="prediction-interval",
)
def check_plug_in_is_exact(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """σ̂² is too small on average, and varies from sample to sample. Both lower the coverage."""
    n, dof = fixture.n, fixture.dof
    errors = compute_prediction_errors(fixture)
    variance_ratio = 1 + fixture.leverages[fixture.probe_rows[0]]
    coverage = 2 * special.stdtr(dof, _Z_975 * math.sqrt(dof / n)) - 1
    half_width = _Z_975 * np.sqrt(fixture.simulated.rss / n * variance_ratio)
    yield fixture.compare_mean(
        0.95, np.abs(errors) < half_width, 0, min((0.95 - coverage) / 2, 0.02)
    )


@CLAIM_GROUP.register("score-without-half", "∂ln L/∂θ = (1/σ²) ∂RSS/∂θ", correction="score")
def check_score_without_half(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The factor −½ is missing. The root is the same, so derivations of θ̂ hide the error."""
    point, std_errors = perturb_mle(fixture)
    rss_gradient = approximate_gradient(
        lambda theta: np.sum((fixture.y - fixture.x @ theta) ** 2), point[:-1], std_errors[:-1]
    )
    yield fixture.compare_exact(
        rss_gradient / point[-1] ** 2, approximate_score(fixture, point, std_errors)[:-1], digits=5
    )


@CLAIM_GROUP.register("wrong-cross-term", "E[(f − f̂)(E f̂ − f̂)] = 0", correction="bias-variance")
def check_wrong_cross_term(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The cross term that vanishes has f − E f̂, a constant, as its first factor. This one
    equals var f̂."""
    bias, deviation, _ = get_error_components(fixture)
    variance = fixture.sigma2 * fixture.leverages[fixture.probe_rows]
    yield fixture.compare_mean(0.0, (bias + deviation) * deviation, 2, variance / 20)


@CLAIM_GROUP.register(
    "unsquared-bias", "mean of Err(xᵢ) = σ² + mean bias + σ²D/N", correction="in-sample-error"
)
def check_unsquared_bias(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The bias must be squared. With an intercept its plain average is 0, however wrong the
    model."""
    fixture = fixture.misspecified
    predicted = fixture.sigma2 * (1 + fixture.d / fixture.n) - fixture.lack_of_fit.mean()
    resolution = min(np.mean(fixture.lack_of_fit**2) / 2, 0.05 * abs(predicted))
    yield fixture.compare_mean(predicted, fixture.simulated.test_mse, 2, resolution)
