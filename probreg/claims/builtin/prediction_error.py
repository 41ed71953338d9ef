"""Claims about prediction error, bias and variance.

A claim that is trivial under a linear mean is checked on the `misspecified` fixture.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probreg.claims.fixture import ClaimFixture, NotApplicableError, split_replicates
from probreg.claims.registry import SPHERICAL_NOISE, ClaimGroup
from probreg.claims.verdicts import RESOLUTION, ValueComparison
from probreg.linalg.arrays import Array, compute_r_factor, multiply_batched
from probreg.penalized.centered_problem import CenteredProblem
from probreg.penalized.penalties import Lasso, Ridge
from probreg.simulation.bias_variance_decomposition import Decomposition
from probreg.simulation.estimators import build_learner
from probreg.simulation.replicates import Simulator
from probreg.simulation.scenario import Assumption

CLAIM_GROUP = ClaimGroup()
_MAX_REFIT_COUNT = 10_000  # for the lasso and for random designs, which are slow to refit


def get_error_components(fixture: ClaimFixture) -> tuple[Array, Array, Array]:
    """Return f − E f̂, E f̂ − f̂ and a new observation's noise at the probe rows.

    E f̂ is the fit to noiseless data.
    """
    return (
        fixture.lack_of_fit[fixture.probe_rows, None],
        -fixture.x[fixture.probe_rows] @ fixture.simulated.theta_error,
        fixture.simulated.new_noise,
    )


@CLAIM_GROUP.register(
    "bias-variance", "Err(x₀) = σ² + (E f̂(x₀) − f(x₀))² + var f̂(x₀)", "y₀ not in the training set"
)
def check_bias_variance(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Write y₀ − f̂ as ε + (f − E f̂) + (E f̂ − f̂) and square it. Each of the three cross terms
    holds a factor of mean 0 that is independent of the other. Checked with the error, the bias
    and the variance all simulated."""
    fixture = fixture.misspecified
    bias, deviation, noise = get_error_components(fixture)
    (first, second), (new_noise, _) = split_replicates(bias + deviation), split_replicates(noise)
    component_sums = (
        fixture.noise_sd[fixture.probe_rows, None] ** 2 + first * second + (first - second) ** 2 / 2
    )
    expected_error = component_sums.mean(axis=1)
    yield fixture.compare_mean(
        expected_error, (new_noise + first) ** 2 - component_sums + expected_error[:, None], 2
    )
    for left, right in ((noise, bias), (noise, deviation), (bias, deviation)):
        yield fixture.compare_mean(0.0, left * right, 1, RESOLUTION * expected_error)


@CLAIM_GROUP.register(
    "in-sample-error",
    "mean of Err(xᵢ) = σ² + mean bias² + σ²D/N",
    *SPHERICAL_NOISE,
    "fresh y at the training x",
)
def check_in_sample_error(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Average the decomposition over the training rows. The variances σ²Hᵢᵢ add up to σ²D.
    Checked by simulation."""
    fixture = fixture.misspecified
    predicted = fixture.sigma2 * (1 + fixture.d / fixture.n) + np.mean(fixture.lack_of_fit**2)
    yield fixture.compare_mean(predicted, fixture.simulated.test_mse, 2)


@CLAIM_GROUP.register(
    "optimism",
    "in-sample error − E training error = 2σ²D/N; for ridge, tr H(α) replaces D",
    *SPHERICAL_NOISE,
)
def check_optimism(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The difference is (2/N) Σ cov(ŷᵢ, yᵢ), and for ŷ = Hy that sum is σ² tr H. Checked by
    simulation."""
    x, n, d, sigma2 = fixture.x, fixture.n, fixture.d, fixture.sigma2
    optimism = fixture.simulated.test_mse - fixture.simulated.rss / n
    yield fixture.compare_mean(2 * sigma2 * d / n, optimism, 2, sigma2 * d / n / 2)
    gram = x.T @ x
    ridge_operator = np.linalg.solve(gram + np.trace(gram) / d**2 * np.eye(d), x.T)
    replicates, rng = min(fixture.replicates, 2 * 10**6 // n), fixture.create_rng()
    y, test_y = (fixture.lack_of_fit + fixture.draw_noise(replicates, rng) for _ in range(2))
    fitted, trace = y @ ridge_operator.T @ x.T, np.trace(ridge_operator @ x)
    optimism = ((test_y - fitted) ** 2 - (y - fitted) ** 2).mean(axis=1)
    yield fixture.compare_mean(2 * sigma2 * trace / n, optimism, 2, sigma2 * trace / n)


@CLAIM_GROUP.register(
    "bias-split",
    "mean bias² = mean (f − xᵀb*)² + mean (xᵀb* − E xᵀb̂)²",
    "b* projects f over the same points",
    "E f̂ linear in the features",
)
def check_bias_split(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """f − xᵀb* is orthogonal to every linear function over those points, so Pythagoras applies
    to the average, though not at any one point. Checked for a shrunken fit, where both parts are
    positive."""
    x = fixture.x
    mean = fixture.misspecified.mean
    projection = x @ np.linalg.lstsq(x, mean)[0]
    gram = x.T @ x
    expected_fit = x @ np.linalg.solve(gram + np.diag(np.diag(gram)) / 4, x.T @ mean)
    component_sum = np.mean((mean - projection) ** 2) + np.mean((projection - expected_fit) ** 2)
    yield fixture.compare_exact(component_sum, np.mean((mean - expected_fit) ** 2))


@CLAIM_GROUP.register("no-model-bias", "model bias is 0", Assumption.CORRECT_MEAN)
def check_no_model_bias(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """If f is linear in the features it is its own best linear approximation. Checked by projecting
    the truth's mean."""
    scenario = fixture.scenario
    projection = Decomposition(scenario, build_learner(None, scenario, fixture.seed)).projected_mean
    yield fixture.compare_exact(
        0.0,
        np.mean(scenario.test_points.weights * (scenario.test_points.mean - projection) ** 2),
        scale=fixture.sigma2,
    )


@CLAIM_GROUP.register(
    "no-estimation-bias", "E b̂ = b* for least squares", "fixed X, evaluated at X (or a right mean)"
)
def check_no_estimation_bias(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """E b̂ = (XᵀX)⁻¹Xᵀf, which is the definition of b*. With a random X and a curved f, the mean
    of that ratio is not the ratio of the means. Checked by simulation, over random designs if
    the truth has them."""
    if fixture.scenario.truth.is_random:
        simulator = Simulator.from_scenario(fixture.scenario)
        batch = simulator.draw(
            min(fixture.replicates, _MAX_REFIT_COUNT, 10**7 // fixture.x.size), fixture.create_rng()
        )
        # b* is estimated from these same designs. Subtracting each design's influence on b* from
        # its estimate leaves the mean unchanged, and makes the Monte Carlo error include b*'s.
        r, points = batch.designs.r, batch.designs.points
        scores = np.einsum(
            "bnd,bn->db",
            points.x,
            points.weights * (points.mean - points.x @ simulator.reference_theta),
        )
        grams = r.swapaxes(1, 2) @ r
        shift = np.linalg.solve(grams.mean(axis=0), scores.mean(axis=1))
        influences = np.linalg.solve(grams.mean(axis=0), scores - (grams @ shift).T)
        best_theta = simulator.reference_theta + shift
        estimates = (
            multiply_batched(batch.designs.augmented_qr.r_inverse, batch.rotated_responses)
            - shift[:, None]
            - influences
        )
    else:
        best_theta, estimates = fixture.theta, fixture.misspecified.simulated.theta_error
    resolution = 2 * RESOLUTION * estimates.std(axis=1)
    yield fixture.compare_mean(best_theta, best_theta[:, None] + estimates, 1, resolution)


@CLAIM_GROUP.register(
    "shrinkage-bias",
    "ridge and the lasso have estimation bias > 0, and tend to least squares as α → 0",
    "a penalised part of b* is not 0",
)
def check_shrinkage_bias(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Both shrink the slopes towards 0, so the mean fit falls short of b*, and both objectives
    become RSS at α = 0. Checked by simulating the fraction of b* that is lost, and by fitting at a
    tiny α."""
    first_slope = int(fixture.has_intercept)
    r = compute_r_factor(fixture.x)[first_slope:, first_slope:]  # with the intercept projected out
    target = r @ fixture.theta[first_slope:]
    if not target @ target > 1e-6 * fixture.sigma2:
        raise NotApplicableError
    responses = target + (r @ fixture.simulated.theta_error[first_slope:, :_MAX_REFIT_COUNT]).T
    problem = CenteredProblem.from_arrays(
        r[None], responses, np.ones((1, len(r))), False
    ).standardize()
    columns = problem.x[0]
    large_alphas = {
        Ridge: len(r),
        Lasso: (np.abs(target @ columns).max() / len(r) + math.sqrt(fixture.sigma2)) / 2,
    }
    for penalty, alpha in large_alphas.items():
        shrunken_fits, unpenalized_fits = (
            np.moveaxis(penalty([alpha, alpha * 1e-14]).fit(problem), 1, 0) @ r.T
        )
        yield replace(
            fixture.compare_mean(0.0, 1 - shrunken_fits @ target / (target @ target), 1),
            relation=">",
        )
        yield fixture.compare_exact(
            responses[0], unpenalized_fits[0], scale=np.linalg.norm(responses[0]), digits=5
        )
