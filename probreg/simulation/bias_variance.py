"""The bias-variance decomposition over penalties and models, as tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.errors import require_seed
from probreg.linalg.arrays import Array
from probreg.linalg.least_squares import require_more_rows
from probreg.parallel import Executor
from probreg.penalized.penalties import Ridge
from probreg.reporting.document import Document, Plot, Section
from probreg.reporting.result import TabularResult
from probreg.simulation.bias_variance_decomposition import ComponentEstimates, Decomposition
from probreg.simulation.blocks import (
    INFINITE_MCSE_NOTE,
    Estimate,
    pool_estimates,
    require_replicates,
    run_blocks,
)
from probreg.simulation.estimators import PenalizedLearner, build_learner
from probreg.simulation.scenario import Scenario, expand_sweep_formulas
from probreg.simulation.summary import describe_scenario
from probreg.simulation.truth import Truth

_COMPONENTS = ("noise", "bias2", "model_bias2", "estimation_bias2", "variance", "error")
_POINTWISE_COMPONENTS = ("mean", "bias2", "variance", "error")
_MAX_BLOCK_CELLS = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance(TabularResult):
    """`table`: alpha, df, noise, bias2, model_bias2, estimation_bias2, variance, error.

    Each component has a column `<component>_mcse`, which is 0 where it is exact. A sweep over
    models adds a first column, degree or formula.
    """

    _decompositions: tuple[Decomposition, ...]  # one for each model

    @property
    def points(self) -> pd.DataFrame:
        """At each point: row, truth, mean (of the predictions), noise, bias2, variance, error."""
        return self._tables["points"].copy()

    @property
    def best(self) -> pd.Series:
        """The row of `table` where noise + bias² + variance is minimal."""
        return _select_best_row(self.table)

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.simulation import bias_variance_plots

        data = self._decompositions, self.table, int(self.best.name)
        return {
            "decomposition": partial(bias_variance_plots.plot_decomposition, *data),
            "fits": partial(bias_variance_plots.plot_resampled_fits, *data),
        }

    def to_document(self) -> Document:
        table = self.table.dropna(axis=1, how="all")
        columns = [
            name
            for name in table
            if not name.endswith("_mcse") or (name == "error_mcse" and table[name].any())
        ]
        return replace(super().to_document(), sections=[Section("Decomposition", table[columns])])


def bias_variance(
    truth: Truth,
    formula: str | Sequence[str] | None = None,
    *,
    estimator: Any = None,
    degrees: Iterable[int] | None = None,
    at: Any = None,
    replicates: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
) -> BiasVariance:
    """Split the expected squared error at the rows `at` into noise, bias² and variance.

    Parameters
    ----------
    truth : Truth
    formula : str or list of str, optional
        By default the truth's own.
    estimator : optional
        Left out for least squares, or pr.Ridge(alphas), pr.Lasso(alphas), a scikit-learn regressor,
        or a function of (X, y) that returns θ as a back end does.
    degrees : list of int, optional
        Each replaces the formula's first term x by poly(x, degree).
    at : frame or dict of columns, optional
        By default the training rows, or a large sample of a random design.
    replicates : int, optional
        Least squares and ridge on a fixed design are exact unless this is given.
    seed : int
    executor : concurrent.futures pool or dask.distributed client, optional

    Returns
    -------
    BiasVariance

    Examples
    --------
    >>> truth = pr.Truth("x^2", 1.0, {"x": range(10)})
    >>> int(pr.bias_variance(truth, "y ~ x", degrees=range(5)).best["degree"])
    2
    """
    formulas, seed = expand_sweep_formulas(truth, formula, degrees), require_seed(seed)
    sweep_column = "formula" if degrees is None else "degree"
    decompositions, average_tables, pointwise_tables = [], [], []
    for label, model_formula in formulas.items():
        scenario = Scenario.from_truth(truth, model_formula, at, seed)
        if estimator is None and scenario.n != len(scenario.terms):  # N = D interpolates
            require_more_rows(scenario.n, len(scenario.terms))
        decomposition = Decomposition(scenario, build_learner(estimator, scenario, seed))
        estimates, count = _estimate_components(decomposition, replicates, seed, executor)
        labels = {sweep_column: label} if degrees is not None or len(formulas) > 1 else {}
        is_unstable = _find_unstable_alphas(decomposition, estimates, count)
        averages = _tabulate_averages(decomposition, estimates, labels)
        pointwise = _tabulate_points(decomposition, estimates, labels)
        point_count = len(scenario.test_points.mean)
        decompositions.append(decomposition)
        average_tables.append(_mark_infinite_mcse(averages, truth, is_unstable))
        pointwise_tables.append(
            _mark_infinite_mcse(pointwise, truth, is_unstable.repeat(point_count))
        )
    table = pd.concat(average_tables, ignore_index=True)
    subject = scenario.encoder.description if len(formulas) == 1 else f"{len(formulas)} models"
    return BiasVariance(
        f"Bias and variance of {decomposition.learner.name}: {subject}, N = {scenario.n:,}",
        {"decomposition": table, "points": pd.concat(pointwise_tables, ignore_index=True)},
        _build_notes(table, count, point_count),
        tuple(decompositions),
        preamble=describe_scenario(scenario),
        _settings={"seed": seed},
    )


def _select_best_row(table: pd.DataFrame) -> pd.Series:
    return table.iloc[int(table[["bias2", "variance"]].sum(axis=1).argmin())]


def _build_notes(table: pd.DataFrame, replicate_count: int, point_count: int) -> tuple[str, ...]:
    best, sweep_columns = _select_best_row(table), table.filter(["formula", "degree", "alpha"])
    minimizer = " and ".join(
        f"{name} = {best[name]:{'' if name == 'formula' else '.4g'}}"
        for name in sweep_columns
        if sweep_columns[name].nunique() > 1
    )
    location = f"lowest at {minimizer}, where it is " if minimizer else ""
    bias2 = "indistinguishable from 0" if np.isnan(best["bias2"]) else f"{best['bias2']:z.3g}"
    if abs(best["bias2"]) < 1e-12 * best["error"]:
        bias2 = "0"
    method = "Exact, with no simulation,"
    if replicate_count:
        method = f"Simulated from {replicate_count:,} training sets"
    notes = (
        f"The expected squared error is {location}{best['error']:.3g}: noise {best['noise']:.3g}, "
        f"bias² {bias2} and variance {best['variance']:.3g}.",
        f"{method} and averaged over {point_count:,} points.",
    )
    return (*notes, INFINITE_MCSE_NOTE) if np.isinf(table["error_mcse"]).any() else notes


def _estimate_components(
    decomposition: Decomposition, replicates: int | None, seed: int, executor: Executor | None
) -> tuple[ComponentEstimates, int]:
    """Return the estimates and the number of replicates, which is 0 if they are exact."""
    scenario, learner = decomposition.scenario, decomposition.learner
    is_linear_in_y = isinstance(learner, PenalizedLearner) and isinstance(learner.penalty, Ridge)
    if replicates is None and is_linear_in_y and not scenario.truth.is_random:
        return decomposition.compute_exact(), 0
    is_batched = isinstance(learner, PenalizedLearner)
    count = require_replicates((2000 if is_batched else 200) if replicates is None else replicates)
    max_size = max(_MAX_BLOCK_CELLS // max(scenario.n, len(scenario.test_points.mean)), 32)
    use_threads = is_batched and not scenario.truth.is_random
    outputs = run_blocks(decomposition.simulate_block, count, max_size, seed, executor, use_threads)
    return pool_estimates(outputs), count


def _tabulate_averages(
    decomposition: Decomposition, estimates: ComponentEstimates, labels: dict[str, Any]
) -> pd.DataFrame:
    """Return a row for each α, with the components averaged over the test points."""
    test_points, weights, rows = decomposition.scenario.test_points, decomposition.point_weights, []
    model_bias2 = (test_points.mean - decomposition.projected_mean) ** 2
    exact = {"noise": test_points.sd**2, "model_bias2": model_bias2}
    for alpha_index, alpha in enumerate(decomposition.learner.alphas):
        components = {
            name: estimates[index, name] for index, name in estimates if index == alpha_index
        }
        components |= {name: Estimate(values @ weights, 0.0) for name, values in exact.items()}
        if np.isnan(components["estimation_bias2"].value):
            components["model_bias2"] = components["estimation_bias2"]
        if decomposition.scenario.has_sampled_test_points:  # add the variance of that sample
            pointwise = exact | {
                name: components[f"{name}_at"].value for name in _POINTWISE_COMPONENTS
            }
            pointwise["estimation_bias2"] = pointwise["bias2"] - model_bias2
            for name in _COMPONENTS:
                deviations = (pointwise[name] - pointwise[name] @ weights) * weights
                value, variance = components[name]
                components[name] = Estimate(value, variance + np.sum(deviations**2))
        values = {name: components[name].value for name in ("df", *_COMPONENTS)}
        mcse = {f"{name}_mcse": components[name].mcse for name in _COMPONENTS}
        rows.append({**labels, "alpha": alpha, **values, **mcse})
    return pd.DataFrame(rows)


def _tabulate_points(
    decomposition: Decomposition, estimates: ComponentEstimates, labels: dict[str, Any]
) -> pd.DataFrame:
    """Return a row for each α and test point."""
    test_points, alphas = decomposition.scenario.test_points, decomposition.learner.alphas
    point_count = len(test_points.mean)
    exact = {"row": np.arange(point_count), "truth": test_points.mean, "noise": test_points.sd**2}
    columns = {**labels, "alpha": np.repeat(alphas, point_count)}
    columns |= {name: np.tile(values, len(alphas)) for name, values in exact.items()}
    components = {
        name: Estimate(*np.hstack([estimates[index, f"{name}_at"] for index in range(len(alphas))]))
        for name in _POINTWISE_COMPONENTS
    }
    columns |= {name: estimate.value for name, estimate in components.items()}
    columns |= {f"{name}_mcse": estimate.mcse for name, estimate in components.items()}
    return pd.DataFrame(columns)


def _find_unstable_alphas(
    decomposition: Decomposition, estimates: ComponentEstimates, replicate_count: int
) -> Array:
    """Return, for each α, whether a few nearly singular random designs dominate the averages."""
    scenario, alphas = decomposition.scenario, decomposition.learner.alphas
    has_low_effective_size = [
        estimates[index, "variance"].has_low_effective_size(replicate_count)
        for index in range(len(alphas))
    ]
    has_heavy_tails = np.equal(alphas, 0) & (scenario.design_tail_index <= 4)
    return np.asarray(scenario.truth.is_random & (has_low_effective_size | has_heavy_tails))


def _mark_infinite_mcse(table: pd.DataFrame, truth: Truth, is_unstable: Array) -> pd.DataFrame:
    """Set each MCSE that does not exist to inf, and an unstable bias² under two MCSEs to nan."""
    # A mean of squared noise has no standard error either if the noise has no fourth moment.
    has_heavy_tails = truth.noise.tail_index <= 4
    for name in (*_POINTWISE_COMPONENTS, "estimation_bias2"):
        if name not in table:
            continue
        mcse = table[f"{name}_mcse"]
        if name.endswith("bias2"):
            table.loc[is_unstable & (table[name] < 2 * mcse), name] = np.nan
        is_infinite = is_unstable | (has_heavy_tails and name in ("variance", "error"))
        table.loc[is_infinite & (mcse > 0), f"{name}_mcse"] = np.inf
    return table
