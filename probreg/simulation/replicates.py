"""Draw a batch of simulated data sets, with the QR decompositions that refit them.

Responses and coefficients are stored relative to a reference θ, that of the best linear fit to the
true mean. Least squares is equivariant under this shift, and without it the rounding error of a
mean far from 0 would exceed the noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Design
from probreg.errors import InputError
from probreg.linalg.arrays import Array, compute_squared_norms, multiply_batched
from probreg.linalg.augmented_qr import AugmentedQR
from probreg.linalg.rank import RANK_TOLERANCE
from probreg.priors import ResolvedPrior
from probreg.simulation.scenario import Points, Scenario


@dataclass(frozen=True, eq=False)
class FactorizedDesigns:
    """A stack of designs with √w·X = QR."""

    points: Points
    q: Array
    r: Array

    @classmethod
    def from_points(cls, points: Points) -> FactorizedDesigns:
        q, r = np.linalg.qr(points.x * np.sqrt(points.weights)[..., None])
        pivots = np.abs(np.diagonal(r, axis1=1, axis2=2))
        if (pivots <= RANK_TOLERANCE * np.linalg.norm(r, axis=1)).any():
            raise InputError(
                "A random design has linearly dependent columns, as when a factor level is never "
                "drawn. Draw more rows, or use a fixed design."
            )
        return cls(points, q, r)

    @cached_property
    def augmented_qr(self) -> AugmentedQR:
        """The augmented QR decomposition with no pseudo-observations: ordinary least squares."""
        return AugmentedQR.from_rows(self.r, np.empty((0, self.r.shape[-1])))


@dataclass(frozen=True, eq=False)
class Replicates:
    """B simulated data sets, on the last axis of each array except the two of shape (B, N)."""

    designs: FactorizedDesigns
    responses: Array  # (B, N), times √w
    new_responses: Array  # (B, N): a second, independent draw at the same rows
    true_theta: Array
    true_sigma2: Array
    test_x: Array  # one of the scenario's test points for each data set
    test_weight: Array
    test_mean: Array
    test_y: Array

    @cached_property
    def rotated_responses(self) -> Array:
        """Qᵀy, which is Rθ̂."""
        return multiply_batched(self.designs.q.swapaxes(1, 2), self.responses.T)

    @cached_property
    def rss(self) -> Array:
        total_squares = compute_squared_norms(self.responses)
        rss = total_squares - compute_squared_norms(self.rotated_responses.T)
        if (rss < 1e-6 * total_squares).any():  # ‖y‖² − ‖Qᵀy‖² has lost digits to cancellation
            return compute_squared_norms(
                self.responses - multiply_batched(self.designs.q, self.rotated_responses).T
            )
        return np.asarray(rss)

    @cached_property
    def _new_response_statistics(self) -> tuple[Array, Array]:
        """‖y‖² and Qᵀy of `new_responses`."""
        y = self.new_responses
        return compute_squared_norms(y), multiply_batched(self.designs.q.swapaxes(1, 2), y.T)

    def compute_mse(self, theta: Array) -> tuple[Array, Array]:
        """Return the mean squared error of Xθ on `responses` and on `new_responses`."""
        fitted, n = multiply_batched(self.designs.r, theta), self.responses.shape[1]
        new_squares, new_rotated = self._new_response_statistics
        training_sse = self.rss + compute_squared_norms((fitted - self.rotated_responses).T)
        in_sample_sse = new_squares + (fitted * (fitted - 2 * new_rotated)).sum(axis=0)
        return training_sse / n, in_sample_sse / n


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws replicates of a scenario. With a `generating_prior`, each draws its own θ and σ."""

    scenario: Scenario
    reference_theta: Array
    fixed_design: FactorizedDesigns | None
    generating_prior: ResolvedPrior | None

    @classmethod
    def from_scenario(
        cls, scenario: Scenario, generating_prior: ResolvedPrior | None = None
    ) -> Simulator:
        fixed_design = None
        if not scenario.truth.is_random:
            fixed_design = FactorizedDesigns.from_points(scenario.training_points.split(1))
        return cls(scenario, scenario.target_theta, fixed_design, generating_prior)

    def draw(self, count: int, rng: np.random.Generator) -> Replicates:
        scenario, test_points = self.scenario, self.scenario.draw_test_points(count, rng)
        designs = self.fixed_design or FactorizedDesigns.from_points(
            scenario.draw_designs(count, rng)
        )
        points, sqrt_weights = designs.points, np.sqrt(designs.points.weights)
        indices = rng.choice(
            len(test_points.mean), count, replace=not scenario.has_sampled_test_points
        )
        test_x, test_sd = test_points.x[indices].T, test_points.sd[indices]
        if self.generating_prior is None:
            theta, sigma2 = np.zeros((len(self.reference_theta), 1)), np.array(scenario.sigma2)
            mean = sqrt_weights * (points.mean - points.x @ self.reference_theta)
            sd = sqrt_weights * points.sd
            test_mean = test_points.mean[indices] - self.reference_theta @ test_x
        else:
            theta_draws, sigma = self.generating_prior.draw(count, rng)
            theta, sigma2 = (theta_draws - self.reference_theta).T, sigma**2
            scale = sigma / np.sqrt(scenario.sigma2)  # the truth still sets how σ varies by row
            mean = sqrt_weights * multiply_batched(points.x, theta).T
            sd = scale[:, None] * sqrt_weights * points.sd
            test_mean, test_sd = (theta * test_x).sum(axis=0), scale * test_sd
        y = scenario.truth.noise.draw((2, count, scenario.n), rng)
        y *= sd
        y += mean
        test_y = test_mean + scenario.draw_independent_noise(test_sd, (count,), rng)
        test_weight = test_points.weights[indices]
        return Replicates(
            designs, y[0], y[1], theta, sigma2, test_x, test_weight, test_mean, test_y
        )

    def extract_dataset(self, batch: Replicates, index: int) -> Design:
        """Return one replicate, with the shift and the weighting of its responses undone."""
        x, weights = batch.designs.points.get_design(index)
        y = x @ self.reference_theta + batch.responses[index] / np.sqrt(weights)
        return self.scenario.build_design(x, y, weights)
