"""The inputs of the built-in claims: one design matrix, one data set, and simulated replicates.

Rows are multiplied by √w, so every claim has the same form as without weights.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from probreg.claims.verdicts import MIN_REPLICATES, RESOLUTION, ValueComparison
from probreg.design.design import Design
from probreg.fitting.fit import fit_arrays
from probreg.fitting.fit_result import Fit
from probreg.linalg.arrays import BLOCK_CELLS, EPSILON, Array, compute_squared_norms, iter_slices
from probreg.random_streams import create_rng
from probreg.reconciliation.fit_group import get_fit_group
from probreg.simulation.blocks import Estimate
from probreg.simulation.scenario import Scenario

STORED_ROW_COUNT = 3  # each replicate stores the responses of this many first rows
_MAX_CONDITION = 1e4  # above this the normal equations lose more than half of their digits


class NotApplicableError(Exception):
    """The claim does not apply to this design."""


class ReplicateStatistics(NamedTuple):
    """The statistics of each simulated data set. Replicates are on the last axis."""

    theta_error: Array  # θ̂ − θ, (D, B)
    rss: Array
    test_mse: Array  # the mean squared error on independent responses at the same rows
    response_deviations: Array  # y − Xθ at the first STORED_ROW_COUNT rows
    new_noise: Array  # the noise of a new observation at each probe row


@dataclass(frozen=True, eq=False)
class ClaimFixture:
    scenario: Scenario
    x: Array
    theta: Array  # the least-squares projection of the true mean onto X
    lack_of_fit: Array  # the true mean minus Xθ
    noise_sd: Array
    has_intercept: bool
    replicates: int
    seed: int
    is_orthogonalized: bool
    _stream_indices: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @classmethod
    def from_scenario(cls, scenario: Scenario, replicates: int, seed: int) -> Self:
        """A random design is drawn once: the claims are conditional on X."""
        points = scenario.draw_designs(1, create_rng(seed, "design"))
        sqrt_weights = np.sqrt(points.weights[0])
        projection = scenario.build_design(points.x[0], points.mean[0], points.weights[0]).solution
        x, theta = points.x[0] * sqrt_weights[:, None], projection.theta
        lack_of_fit = np.zeros(len(x))
        if not scenario.has_correct_mean():
            lack_of_fit = points.mean[0] * sqrt_weights - x @ theta
        sigma = math.sqrt(points.variances.mean())
        norm_ratio = projection.column_norms.max() / projection.column_norms.min()
        is_ill_conditioned = bool(
            max(projection.condition_number, norm_ratio) > _MAX_CONDITION
            or projection.rounding_error > 1e-10 * sigma
        )
        if is_ill_conditioned:
            # An orthogonal basis of the same column space, and a mean on the scale of the noise.
            x, theta = np.linalg.qr(x)[0] * math.sqrt(len(x)), np.full(len(theta), sigma)
        return cls(
            scenario,
            x,
            theta,
            lack_of_fit,
            points.sd[0] * sqrt_weights,
            scenario.intercept,
            replicates,
            seed,
            is_ill_conditioned,
        )

    @property
    def n(self) -> int:
        return len(self.x)

    @property
    def d(self) -> int:
        return len(self.theta)

    @property
    def dof(self) -> int:
        return self.n - self.d

    @property
    def sigma2(self) -> float:
        return float(np.mean(self.noise_sd**2))

    @property
    def mean(self) -> Array:
        return np.asarray(self.x @ self.theta + self.lack_of_fit)

    @cached_property
    def gram_inverse(self) -> Array:
        """(XᵀX)⁻¹ by explicit inversion, which is independent of the back ends' QR."""
        return np.linalg.inv(self.x.T @ self.x)

    @cached_property
    def leverages(self) -> Array:
        return np.asarray(np.sum(self.x @ self.gram_inverse * self.x, axis=1))

    @cached_property
    def probe_rows(self) -> Array:
        """The indices of the rows with the smallest positive and the largest leverage."""
        return np.array(
            [np.where(self.leverages > 0, self.leverages, 2).argmin(), self.leverages.argmax()]
        )

    def create_rng(self) -> np.random.Generator:
        """Return a generator that is independent of those returned before."""
        return create_rng(self.seed, "claims", next(self._stream_indices))

    def draw_noise(self, replicates: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.noise_sd * self.scenario.truth.noise.draw((replicates, self.n), rng))

    @cached_property
    def y(self) -> Array:
        """The response of the single data set that the algebraic checks use."""
        return np.asarray(self.mean + self.draw_noise(1, create_rng(self.seed, "claims"))[0])

    def fit(self, backend: str, **options: Any) -> Fit:
        """Fit `y` with one of the back ends."""
        return fit_arrays(
            self.x, self.y, backend=backend, intercept=False, keep_rows=True, **options
        )

    @property
    def design(self) -> Design:
        return get_fit_group(self.mle_fit).design

    @cached_property
    def mle_fit(self) -> Fit:
        return self.fit("mle")

    @cached_property
    def theta_hat(self) -> Array:
        """θ̂ for `y`, from LAPACK's least squares."""
        return np.asarray(np.linalg.lstsq(self.x, self.y)[0])

    @cached_property
    def rss(self) -> float:
        return float(np.sum((self.y - self.x @ self.theta_hat) ** 2))

    @cached_property
    def simulated(self) -> ReplicateStatistics:
        """The statistics of `replicates` independent responses, each fitted by least squares."""
        pseudoinverse, rng, blocks = np.linalg.pinv(self.x), self.create_rng(), []
        for span in iter_slices(self.replicates, BLOCK_CELLS // self.n):
            block_size = span.stop - span.start
            y, test_y = (self.lack_of_fit + self.draw_noise(block_size, rng) for _ in range(2))
            theta_error = pseudoinverse @ y.T
            fitted = theta_error.T @ self.x.T
            probe_sd = self.noise_sd[self.probe_rows]
            new_noise = self.scenario.draw_independent_noise(probe_sd, (block_size, 2), rng).T
            rss = compute_squared_norms(y - fitted)
            test_mse = compute_squared_norms(test_y - fitted) / self.n
            blocks.append((theta_error, rss, test_mse, y[:, :STORED_ROW_COUNT].T.copy(), new_noise))
        return ReplicateStatistics(
            *(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
        )

    @cached_property
    def misspecified(self) -> ClaimFixture:
        """This fixture with a true mean outside the column space of X, so that fits are biased."""
        if self.lack_of_fit.any():
            return self
        offset = self.create_rng().normal(size=self.n) + 4 * self.leverages / self.leverages.max()
        offset -= self.x @ np.linalg.lstsq(self.x, offset)[0]
        return replace(self, lack_of_fit=offset * math.sqrt(0.8 * self.sigma2 / np.mean(offset**2)))

    def compare_exact(
        self, predicted: Any, observed: Any, scale: Any = None, digits: int = 9
    ) -> ValueComparison:
        """Compare values that should agree to `digits` digits, less those lost to conditioning.

        The tolerance is relative to `predicted`. Pass `scale` if that can be near 0.
        """
        magnitude = np.abs(predicted if scale is None else scale)
        conditioning_error = 100 * EPSILON * self.design.solution.condition_number**2
        rounding = (10.0**-digits + conditioning_error) * magnitude
        return ValueComparison(predicted, observed, RESOLUTION * magnitude, rounding)

    def compare_mean(
        self, predicted: Any, samples: Array, noise_power: int, resolution: Any = None
    ) -> ValueComparison:
        """Compare `predicted` with the mean of `samples` over their last axis.

        `noise_power` is the statistic's degree in the noise: 2 for a variance, 0 for a probability.
        """
        sample_mean = Estimate.from_sample_mean(samples)
        replicates, mcse = samples.shape[-1], sample_mean.mcse
        if samples.dtype == bool:
            mcse = np.sqrt(np.maximum(predicted * (1 - predicted), 1 / replicates) / replicates)
        # A higher power is more skewed, so its mean needs more replicates to be nearly normal.
        min_replicates = MIN_REPLICATES * max(noise_power, 1) ** 3
        if replicates < min_replicates or 2 * noise_power >= self.scenario.truth.noise.tail_index:
            mcse = np.full_like(sample_mean.value, np.inf)
        resolution = RESOLUTION * np.abs(predicted) if resolution is None else resolution
        return ValueComparison(predicted, sample_mean.value, resolution, 1e-7 * resolution, mcse)


def split_replicates(samples: Array) -> tuple[Array, Array]:
    """Split the last axis into two independent halves of equal size."""
    half = samples.shape[-1] // 2
    return samples[..., :half], samples[..., half : 2 * half]


def compute_pair_variances(samples: Array) -> Array:
    """Return ½(a − b)² for disjoint pairs: independent, unbiased estimates of the variance."""
    first, second = split_replicates(samples)
    return np.asarray((first - second) ** 2 / 2)


def approximate_gradient(function: Callable[[Array], Any], point: Array, steps: Array) -> Array:
    """Return the gradient of `function` at `point` by central differences."""
    differences = [(function(point + step) - function(point - step)) / 2 for step in np.diag(steps)]
    return np.asarray(np.array(differences) / steps)
