"""Expected squared error = noise + bias² + variance, for one estimator in one scenario."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.rank import RANK_TOLERANCE
from probreg.simulation.blocks import Estimate
from probreg.simulation.estimators import Learner, PenalizedLearner
from probreg.simulation.scenario import Scenario

# By the index of α and the name of the component. A name that ends in "_at" has a value for each
# test point, and the others are averages over the test points.
type ComponentEstimates = dict[tuple[int, str], Estimate]


@dataclass(frozen=True, eq=False)
class Decomposition:
    scenario: Scenario
    learner: Learner

    @cached_property
    def point_weights(self) -> Array:
        """The regression weights of the test points, normalized to sum to 1 for averaging."""
        return np.asarray(
            self.scenario.test_points.weights / self.scenario.test_points.weights.sum()
        )

    @cached_property
    def _test_basis(self) -> Array:
        weighted_x = self.scenario.test_points.x * np.sqrt(self.point_weights)[:, None]
        return _compute_orthonormal_basis(weighted_x)

    def _project(self, values: Array) -> Array:
        """Return the weighted least-squares fit of `values` on the test points' columns."""
        sqrt_weights, basis = np.sqrt(self.point_weights), self._test_basis
        return np.asarray((values * sqrt_weights) @ basis @ basis.T / sqrt_weights)

    @cached_property
    def projected_mean(self) -> Array:
        """xᵀb* at each test point, for the b* nearest to the true mean over these points."""
        return self._project(self.scenario.test_points.mean)

    def compute_exact(self) -> ComponentEstimates:
        """Compute the components for a fixed design and an estimator that is linear in y.

        The estimator depends on the noise only through its projection on the columns of X.
        """
        scenario = self.scenario
        test_points = self.scenario.test_points
        training_points = self.scenario.training_points
        sqrt_weights = np.sqrt(training_points.weights)
        basis = _compute_orthonormal_basis(training_points.x * sqrt_weights[:, None], cutoff=0.0)
        eigenvalues, eigenvectors = np.linalg.eigh(scenario.project_noise_covariance(basis)[1])
        # The projected noise is a sum of these vectors, with uncorrelated unit-variance
        # coefficients, so the variance of a prediction is the sum of their squared predictions.
        noise_modes = (basis @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T / sqrt_weights
        y, rng = np.vstack([training_points.mean, noise_modes]), np.random.default_rng(0)
        fits = self.learner.predict(scenario.draw_designs(1, rng), y, test_points.x, rng)
        estimates: ComponentEstimates = {}
        for index, (predictions, dof) in enumerate(fits):
            mean, variance = predictions[0], compute_squared_norms(predictions[1:].T)
            bias2 = (mean - test_points.mean) ** 2
            error = test_points.sd**2 + bias2 + variance
            pointwise = {"mean": mean, "bias2": bias2, "variance": variance, "error": error}
            components = {
                "df": dof[0],
                "estimation_bias2": (mean - self.projected_mean) ** 2 @ self.point_weights,
                **{name: values @ self.point_weights for name, values in pointwise.items()},
                **{f"{name}_at": values for name, values in pointwise.items()},
            }
            for name, value in components.items():
                estimates[index, name] = Estimate(value, 0 * value)
        return estimates

    def simulate_predictions(
        self, count: int, rng: np.random.Generator
    ) -> Iterable[tuple[Array, Array]]:
        """Fit `count` simulated training sets, and return the output of the learner's `predict`."""
        designs = self.scenario.draw_designs(count, rng)
        y = self.scenario.draw_responses(designs, count, rng)
        return self.learner.predict(designs, y, self.scenario.test_points.x, rng)

    def simulate_block(self, count: int, rng: np.random.Generator) -> ComponentEstimates:
        test_points = self.scenario.test_points
        noise = self.scenario.draw_independent_noise(
            test_points.sd, (count, len(test_points.mean)), rng
        )
        test_y = test_points.mean + noise
        estimates: ComponentEstimates = {}
        for index, (predictions, dof) in enumerate(self.simulate_predictions(count, rng)):
            estimates[index, "df"] = Estimate(dof.mean(), 0)
            for name, estimate in self._estimate_components(predictions, test_y).items():
                estimates[index, name] = estimate
        return estimates

    def _estimate_components(self, predictions: Array, test_y: Array) -> dict[str, Estimate]:
        count = len(predictions)
        true_mean = self.scenario.test_points.mean
        weights = self.point_weights
        mean = predictions.mean(axis=0)
        deviations = predictions - mean
        squared_deviations, squared_errors = deviations**2, (test_y - predictions) ** 2
        squared_deviations *= count / (count - 1)
        variance = _estimate_column_means(squared_deviations)
        # The square of a simulated mean is biased upward by the variance of that mean.
        mean_variance = variance.value / count

        def estimate_average_bias2(target: Array) -> Estimate:
            influence = Estimate.from_sample_mean(deviations @ (2 * (mean - target) * weights))
            return Estimate(((mean - target) ** 2 - mean_variance) @ weights, influence.variance)

        estimation_bias2 = Estimate(np.nan, np.nan)
        if self._is_linear(predictions[:2]):
            estimation_bias2 = estimate_average_bias2(self.projected_mean)
        bias2 = (mean - true_mean) ** 2
        return {
            "bias2": estimate_average_bias2(true_mean),
            "estimation_bias2": estimation_bias2,
            "variance": Estimate.from_sample_mean(squared_deviations @ weights),
            "error": Estimate.from_sample_mean(squared_errors @ weights),
            "mean_at": Estimate(mean, mean_variance),
            "bias2_at": Estimate(bias2 - mean_variance, 4 * bias2 * mean_variance),
            "variance_at": variance,
            "error_at": _estimate_column_means(squared_errors),
        }

    def _is_linear(self, predictions: Array) -> bool:
        """Return whether `predictions` are verifiably linear in the formula's columns.

        Unless the test points outnumber the rank of the columns, any predictions would appear so.
        """
        if isinstance(self.learner, PenalizedLearner):
            return True
        point_count, rank = self._test_basis.shape
        max_residual = np.abs(predictions - self._project(predictions)).max()
        return rank < point_count and bool(max_residual <= 1e-8 * np.abs(predictions).max())


def _estimate_column_means(values: Array) -> Estimate:
    """The one-pass variance is accurate for squares, whose sd is as large as their mean."""
    count = len(values)
    mean = np.full(count, 1 / count) @ values
    return Estimate(
        mean, np.maximum(compute_squared_norms(values.T) / count - mean**2, 0) / (count - 1)
    )


def _compute_orthonormal_basis(x: Array, cutoff: float = RANK_TOLERANCE) -> Array:
    norms = np.linalg.norm(x, axis=0)
    u, singular_values, _ = np.linalg.svd(x / np.where(norms > 0, norms, 1), full_matrices=False)
    return np.asarray(u[:, singular_values >= cutoff * singular_values[0]])
