"""A truth encoded by a model formula: the arrays to simulate from, and the points to predict at."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.design import Design, PerRow
from probreg.design.encoders import FormulaEncoder, exclude_constants
from probreg.design.observations import (
    Observations,
    fit_encoder,
    list_dot_columns,
    parse_formulas,
    require_known_names,
)
from probreg.design.row_labels import read_clusters
from probreg.errors import InputError, make_unknown_name_error
from probreg.formula.evaluator import Evaluator
from probreg.formula.parser import expand_formulas
from probreg.io.conversion import Cases, select_complete_cases, to_frame, to_table
from probreg.linalg.arrays import Array, compute_r_factor, iter_slices
from probreg.linalg.rows import Rows, prepend_intercept
from probreg.random_streams import create_rng
from probreg.simulation.truth import Truth, require_truth

_POPULATION_SIZE = 1000  # rows sampled to approximate the distribution of a random design
# The sample that defines a random design's projection coefficients and mean noise variance. Their
# error is at most 1/√200 of one replicate's, which changes a 95% coverage by 0.06 points.
_TARGET_DESIGN_COUNT, _TARGET_ROW_COUNT, _TARGET_BLOCK_ROWS = 200, 200_000, 20_000


class Assumption(StrEnum):
    """An assumption of the Gaussian linear model. The table of `validate` shows the values."""

    CORRECT_MEAN = "right mean"
    HOMOSKEDASTICITY = "equal variance"
    INDEPENDENCE = "independent noise"
    NORMALITY = "normal noise"


_VIOLATION_DESCRIPTIONS = {
    Assumption.CORRECT_MEAN: "the formula cannot express the mean",
    Assumption.HOMOSKEDASTICITY: "the noise variance is unequal",
    Assumption.INDEPENDENCE: "the noise is autocorrelated",
    Assumption.NORMALITY: "the noise has heavy tails",
}


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of a design matrix, with the true mean, noise sd and weight of each.

    In a stack of designs, each array has a leading axis over the designs.
    """

    x: Array  # with the constant column
    mean: Array
    sd: Array
    weights: Array

    def split(self, design_count: int) -> Points:
        """Split the rows into a stack of `design_count` designs of equal size."""
        arrays = (self.x, self.mean, self.sd, self.weights)
        return Points(*(array.reshape(design_count, -1, *array.shape[1:]) for array in arrays))

    def get_design(self, replicate_index: int) -> tuple[Array, Array]:
        """Return a replicate's X and weights from a stack. A fixed design is a stack of one."""
        index = replicate_index % len(self.x)
        return self.x[index], self.weights[index]

    @property
    def variances(self) -> Array:
        """The variances of the weighted noise √w·ε, which the model assumes to be equal."""
        return np.asarray(self.weights * self.sd**2)


@dataclass(frozen=True, eq=False)
class Scenario:
    """A data-generating process together with the model that is fitted to it.

    Stateful transforms are trained once, so that a coefficient means the same in every replicate.
    """

    truth: Truth
    encoder: FormulaEncoder
    n: int
    training_points: Points  # the fixed design, or a large sample of a random one
    test_points: Points  # where predictions are evaluated
    training_frame: pd.DataFrame
    test_frame: pd.DataFrame
    clusters: pd.Series | None = None  # for the fits' standard errors; the noise ignores them

    @classmethod
    def from_truth(cls, truth: Truth, formula: str | None, at: Any, seed: int) -> Scenario:
        require_truth(truth)
        rng = create_rng(seed, "population")
        n = len(frame := truth.frames(1, rng))
        if truth.weights is not None and truth.weights not in frame:
            raise make_unknown_name_error(
                "column of weights", truth.weights, map(str, frame.columns)
            )
        if truth.is_random:
            frame = truth.frames(max(math.ceil(_POPULATION_SIZE / max(n, 1)), 2), rng)
            _require_rowwise_truth(truth, frame, n)
        names = to_table(frame).names
        [parsed] = parse_formulas([formula or truth.formula], names, truth.weights)
        if parsed.text != truth.formula:  # a fit's own formula has been checked on its full data
            require_known_names(parsed, names)
        cases = _require_complete_cases(frame, exclude_constants(parsed.predictor_names, names))
        encoder, _ = fit_encoder(parsed, Evaluator(cases, {}), truth.weights)
        points = _build_points(truth, encoder, frame)
        scenario = cls(truth, encoder, n, points, points, frame, frame)
        if at is None:
            return scenario
        return scenario.replace_test_points(to_frame(at).reset_index(drop=True))

    @property
    def terms(self) -> tuple[str, ...]:
        return self.encoder.terms

    @property
    def intercept(self) -> bool:
        return self.encoder.formula.intercept

    def replace_test_points(self, frame: pd.DataFrame) -> Scenario:
        return replace(
            self, test_points=_build_points(self.truth, self.encoder, frame), test_frame=frame
        )

    def assign_clusters(self, cluster: PerRow) -> Scenario:
        if cluster is None:
            return self
        if self.truth.is_random:
            raise InputError("cluster= needs a fixed design. Give the truth a frame for x.")
        labels = read_clusters(to_table(self.training_frame), cluster)
        if labels is None or labels.isna().any():
            raise InputError("A row of x has no cluster label. Drop that row first.")
        return replace(self, clusters=labels)

    def drop_aliased_columns(self) -> Scenario:
        """Drop the aliased dummy columns, as a fit does."""
        encoder = drop_aliased_columns(self.projection).encoder
        if encoder is self.encoder or not isinstance(encoder, FormulaEncoder):
            return self

        def drop_columns(points: Points) -> Points:
            x, is_estimable = encoder.restrict_rows(points.x)
            if not is_estimable.all():
                raise InputError("A row of `at` lies in an empty cell of the design. Drop it.")
            return replace(points, x=x)

        training_points = test_points = drop_columns(self.training_points)
        if self.test_points is not self.training_points:
            test_points = drop_columns(self.test_points)
        return replace(
            self, encoder=encoder, training_points=training_points, test_points=test_points
        )

    @property
    def has_sampled_test_points(self) -> bool:
        """Whether the test points are a sample from the distribution of a random design."""
        return self.truth.is_random and self.test_points is self.training_points

    def draw_test_points(self, count: int, rng: np.random.Generator) -> Points:
        """Return the fixed test points, or at least `count` new rows of a random design."""
        if not self.has_sampled_test_points:
            return self.test_points
        frame = self.truth.frames(math.ceil(count / self.n), rng)
        return _build_points(self.truth, self.encoder, frame)

    def draw_designs(self, count: int, rng: np.random.Generator) -> Points:
        """Return a stack of `count` random designs, or of the one fixed design."""
        if not self.truth.is_random:
            return self.training_points.split(1)
        frame = self.truth.frames(count, rng)
        if len(frame) != count * self.n:
            raise InputError("x drew designs with different numbers of rows. Keep N the same.")
        return _build_points(self.truth, self.encoder, frame).split(count)

    def draw_responses(self, designs: Points, count: int, rng: np.random.Generator) -> Array:
        """Return simulated responses for the stack `designs`, with shape (count, N)."""
        responses = self.truth.noise.draw((count, self.n), rng)
        responses *= designs.sd
        responses += designs.mean
        return responses

    def draw_independent_noise(
        self, sd: Array, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Array:
        """Draw noise for new observations, independent even if the truth's is autocorrelated."""
        return np.asarray(sd * self.truth.noise.draw((*shape, 1), rng)[..., 0])

    def build_design(self, x: Array, y: Array, weights: Array) -> Design:
        """Wrap one data set in the form that the back ends take."""
        known_weights = None if self.truth.weights is None else weights
        rows = Rows(x[:, self.intercept :], y, known_weights, self.intercept)
        return Design.from_observations(
            Observations(self.encoder, rows, np.arange(len(y)), 0, clusters=self.clusters)
        )

    def draw_dataset(self, rng: np.random.Generator) -> Design:
        """Simulate one data set."""
        designs = self.draw_designs(1, rng)
        [y] = self.draw_responses(designs, 1, rng)
        return self.build_design(designs.x[0], y, designs.weights[0])

    @cached_property
    def projection(self) -> Design:
        """The regression of the noiseless mean on X, at the training points."""
        return self.build_design(
            self.training_points.x, self.training_points.mean, self.training_points.weights
        )

    @property
    def target_theta(self) -> Array:
        """The true θ or, if the mean is misspecified, the projection coefficients."""
        if self.truth.is_random and not self.has_correct_mean():
            return self._population_parameters[0]
        return self.projection.solution.theta

    @property
    def sigma2(self) -> float:
        """The noise variance, averaged over the rows if it is heteroskedastic."""
        variances = self.training_points.variances
        if self.truth.is_random and np.ptp(variances) > 1e-9 * variances.max():
            return self._population_parameters[1]
        return float(variances.mean())

    @cached_property
    def _population_parameters(self) -> tuple[Array, float]:
        """The projection coefficients and the mean noise variance of a large random sample."""
        rng, column_count = create_rng(0, "population parameters"), len(self.terms)
        design_count = max(_TARGET_DESIGN_COUNT, math.ceil(_TARGET_ROW_COUNT / self.n))
        r, variance_sum = np.empty((0, column_count + 1)), 0.0
        for block in iter_slices(design_count, _TARGET_BLOCK_ROWS // self.n):
            frame = self.truth.frames(block.stop - block.start, rng)
            points = _build_points(self.truth, self.encoder, frame)
            rows = np.column_stack([points.x, points.mean]) * np.sqrt(points.weights)[:, None]
            r = compute_r_factor(np.vstack([r, rows]))
            variance_sum += points.variances.sum()
        theta = np.linalg.solve(r[:column_count, :-1], r[:column_count, -1])
        return theta, variance_sum / (design_count * self.n)

    def has_correct_mean(self, points: Points | None = None) -> bool:
        """Return whether Xθ equals the true mean at `points`, by default the training points."""
        points, solution = points or self.training_points, self.projection.solution
        misfit = np.abs(points.mean - points.x @ solution.theta) * np.sqrt(points.weights)
        return bool(misfit.max() <= 1e-7 * math.sqrt(self.sigma2) + solution.rounding_error_bound)

    def is_homoskedastic(self, points: Points | None = None) -> bool:
        variances = (points or self.training_points).variances
        return bool(np.allclose(variances, self.sigma2, rtol=1e-9, atol=0))

    @cached_property
    def violated_assumptions(self) -> frozenset[Assumption]:
        is_satisfied = {
            Assumption.CORRECT_MEAN: self.has_correct_mean(),
            Assumption.HOMOSKEDASTICITY: self.is_homoskedastic(),
            Assumption.INDEPENDENCE: self.truth.noise.is_independent,
            Assumption.NORMALITY: self.truth.noise.excess_kurtosis == 0,
        }
        return frozenset(assumption for assumption in Assumption if not is_satisfied[assumption])

    @property
    def design_tail_index(self) -> float:
        """The order from which the design alone makes the moments of least squares' θ̂ infinite."""
        # A random (XᵀX)⁻¹ has heavy tails. This is a Gaussian design's index; others can be lower.
        return self.n - len(self.terms) + 1 if self.truth.is_random else math.inf

    def project_noise_covariance(self, basis: Array) -> tuple[Array, Array]:
        """Return Σ·basis and basisᵀ·Σ·basis without forming Σ.

        Σ is the N x N covariance of the weighted noise √w·ε at the fixed design.
        """
        sd = np.sqrt(self.training_points.variances)[:, None]
        product = sd * self.truth.noise.apply_correlation(sd * basis)
        return product, basis.T @ product


def describe_violations(violated: Collection[Assumption]) -> str:
    """Return a sentence that lists the `violated` assumptions, or "" if there are none."""
    phrases = [text for name, text in _VIOLATION_DESCRIPTIONS.items() if name in violated]
    return f"Here {', and '.join(phrases)}." if phrases else ""


def expand_sweep_formulas(
    truth: Truth, formula: Any, degrees: Iterable[int] | None
) -> dict[Any, str]:
    """Return the formulas of a sweep, keyed by degree if `degrees` is given."""
    require_truth(truth)
    columns = to_table(truth.frames(1, np.random.default_rng(0))).names
    return expand_formulas(
        formula or truth.formula, degrees, list_dot_columns(columns, truth.weights)
    )


def _require_complete_cases(frame: pd.DataFrame, names: tuple[str, ...]) -> Cases:
    cases = select_complete_cases(to_table(frame), names)
    if len(cases.positions) < len(frame):
        raise InputError("The rows of x or of `at` have missing values. Drop those rows first.")
    return cases


def _build_points(truth: Truth, encoder: FormulaEncoder, frame: pd.DataFrame) -> Points:
    predictors = encoder.build_matrix(_require_complete_cases(frame, encoder.columns))
    return Points(prepend_intercept(predictors, encoder.formula.intercept), *truth.at(frame))


def _require_rowwise_truth(truth: Truth, frame: pd.DataFrame, n: int) -> None:
    """Many random designs are evaluated in one call, which must not change any row's value."""
    separate, batched = np.array(truth.at(frame.head(n))), np.array(truth.at(frame))[:, :n]
    if not np.allclose(separate, batched, rtol=1e-9, atol=1e-9 * np.abs(batched).max()):
        raise InputError(
            "With a random design, the truth's mean and sigma must depend on each row alone. "
            "Replace sample statistics such as d['x'].mean() by fixed numbers."
        )
