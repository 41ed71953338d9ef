"""One interface to the estimators whose bias and variance are studied."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from probreg.adapters.external.adapter import get_estimator_name
from probreg.adapters.external.estimator_output import Cloudpickled, Estimator, call_estimator
from probreg.adapters.external.libraries import is_regressor, predict_with_clone
from probreg.errors import InputError
from probreg.linalg.arrays import Array
from probreg.penalized.centered_problem import CenteredProblem
from probreg.penalized.penalties import LEAST_SQUARES, Penalty
from probreg.random_streams import create_rng
from probreg.simulation.scenario import Points, Scenario

_PILOT_RESPONSE_COUNT = 20  # the range of α that suits a single response can be atypical

type Learner = PenalizedLearner | ExternalLearner


@dataclass(frozen=True, eq=False)
class PenalizedLearner:
    """Least squares, ridge or the lasso, fitted to a whole batch at once."""

    penalty: Penalty
    intercept: bool

    @property
    def name(self) -> str:
        return "least squares" if self.penalty == LEAST_SQUARES else self.penalty.name

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(self.penalty.alphas)

    def predict(
        self, designs: Points, y: Array, test_x: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """Fit each of the B rows of `y`, and predict at the M rows of `test_x`.

        For each α, yield the predictions (B, M) and each fit's degrees of freedom (B,).
        """
        problem = CenteredProblem.from_arrays(
            designs.x[..., self.intercept :], y, designs.weights, self.intercept
        )
        theta = self.penalty.fit(problem)
        dof = self.penalty.compute_dof(problem, theta)
        return ((theta[:, index] @ test_x.T, dof[:, index]) for index in range(theta.shape[1]))


@dataclass(frozen=True, eq=False)
class ExternalLearner:
    """A user's function or scikit-learn regressor, which is called once for each replicate."""

    name: str
    fit_predict: Callable[[Array, Array, Array, Array, np.random.Generator], Array]
    alphas: tuple[float, ...] = (np.nan,)

    def predict(
        self, designs: Points, y: Array, test_x: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """As `PenalizedLearner.predict`, with one α and with nan for the degrees of freedom."""
        predictions = np.empty((len(y), len(test_x)))
        for index, response in enumerate(y):
            x, weights = designs.get_design(index)
            predictions[index] = self.fit_predict(x, response, weights, test_x, rng)
        yield predictions, np.full(len(y), np.nan)


def build_learner(estimator: Any, scenario: Scenario, seed: int) -> Learner:
    intercept = scenario.intercept
    if estimator is None:
        return PenalizedLearner(LEAST_SQUARES, intercept)
    if isinstance(estimator, Penalty):
        rng = create_rng(seed, "pilot")
        designs = scenario.draw_designs(1, rng)
        y = scenario.draw_responses(designs, _PILOT_RESPONSE_COUNT, rng)
        pilot = CenteredProblem.from_arrays(
            designs.x[..., intercept:], y, designs.weights, intercept
        )
        return PenalizedLearner(estimator.resolve_alphas(pilot, scenario.n), intercept)
    if is_regressor(estimator):
        fit_predict = partial(_predict_with_regressor, estimator, scenario)
        return ExternalLearner(type(estimator).__name__, fit_predict)
    if callable(estimator) and not isinstance(estimator, type):
        fit_predict = partial(_predict_with_function, Cloudpickled(estimator))
        return ExternalLearner(get_estimator_name(estimator), fit_predict)
    raise InputError(
        "The estimator must be pr.Ridge(alphas), pr.Lasso(alphas), a function of (X, y) or an "
        f"instance of a scikit-learn regressor, not {estimator!r}. Leave it out for least squares."
    )


def _predict_with_regressor(
    regressor: Any,
    scenario: Scenario,
    x: Array,
    y: Array,
    weights: Array,
    test_x: Array,
    rng: np.random.Generator,
) -> Array:
    sample_weight = None if scenario.truth.weights is None else weights
    return predict_with_clone(regressor, x, y, sample_weight, test_x, scenario.intercept, rng)


def _predict_with_function(
    function: Cloudpickled[Estimator],
    x: Array,
    y: Array,
    weights: Array,
    test_x: Array,
    rng: np.random.Generator,
) -> Array:
    """Call a function of (X, y) as a back end is called, and use only its θ."""
    sqrt_weights = np.sqrt(weights)
    output = call_estimator(function.value, x * sqrt_weights[:, None], y * sqrt_weights, test_x[:1])
    if "theta" in output.read_errors:
        raise output.read_errors["theta"]
    return np.asarray(test_x @ output.statistics["theta"])
