"""A fit's predictions at new rows, and responses simulated there."""

import math

import numpy as np
import pandas as pd

from probreg import limits
from probreg.adapters.base import Adapter
from probreg.design.design import Design
from probreg.design.encoders import NewRows
from probreg.errors import InputError
from probreg.linalg.arrays import Array, iter_slices
from probreg.parallel import map_threads
from probreg.progress import track_progress

# The prediction table's column for each statistic of the mean and of a new observation.
MEAN_COLUMNS = {
    "estimate": "mean",
    "variance": "var_mean",
    "lower": "mean_lower",
    "upper": "mean_upper",
}
OBSERVATION_COLUMNS = {"variance": "var_obs", "lower": "obs_lower", "upper": "obs_upper"}
_COLUMNS = ("mean", "var_mean", "var_obs", "mean_lower", "mean_upper", "obs_lower", "obs_upper")
_BLOCKS_PER_TASK = 16


def predict_block(adapter: Adapter, x: Array, weights: Array, level: float) -> dict[str, Array]:
    """Return the prediction columns that the back end provides, at the design rows `x`."""
    mean = adapter.estimate_combination(x)
    columns: dict[str, Array] = {}
    observation = mean.add_noise(weights)
    for names, distribution in ((MEAN_COLUMNS, mean), (OBSERVATION_COLUMNS, observation)):
        statistics = distribution.summarize(level)
        columns |= {name: statistics[key] for key, name in names.items() if key in statistics}
    return columns


def build_prediction_table(
    backend_name: str, adapter: Adapter, new_rows: NewRows, level: float
) -> pd.DataFrame:
    """Return the prediction table for `new_rows`, computed in blocks on several threads."""
    design = adapter.design
    output = np.empty((len(_COLUMNS) + 1, len(new_rows.x)))
    *columns, leverages = output

    def fill_rows(task: slice) -> int:
        for block in iter_slices(task.stop - task.start, adapter.prediction_block_size):
            rows = slice(task.start + block.start, task.start + block.stop)
            x = new_rows.to_matrix(rows)
            statistics = predict_block(adapter, x, new_rows.weights[rows], level)
            for column, statistic in zip(columns, _COLUMNS, strict=True):
                column[rows] = statistics.get(statistic, math.nan)
            leverages[rows] = (
                design.solution.compute_leverages(x) if design.has_solution else math.nan
            )
        return int(task.stop - task.start)

    tasks = list(iter_slices(len(new_rows.x), adapter.prediction_block_size * _BLOCKS_PER_TASK))
    with track_progress("Predicting", len(new_rows.x)) as advance:
        for row_count in map_threads(fill_rows, tasks):
            advance(row_count)
    *columns, leverages = new_rows.expand_rows(output.T).T
    table = {"backend": backend_name, "row": np.arange(new_rows.row_count)}
    table |= dict(zip(_COLUMNS, columns, strict=True))
    table["extrapolates"] = _flag_extrapolation(design, leverages)
    return pd.DataFrame(table, new_rows.index, copy=False)


def _flag_extrapolation(design: Design, leverages: Array) -> pd.arrays.BooleanArray:
    """Return whether each leverage exceeds the largest training leverage, or NA if unknown."""
    max_leverage = math.nan
    if design.max_leverage_row is not None:
        rounding_multiplier = 1 + 1e-9 + 1e-14 * design.solution.condition_number
        max_leverage = rounding_multiplier * float(
            design.solution.compute_leverages(design.max_leverage_row)
        )
    return pd.arrays.BooleanArray(leverages > max_leverage, np.isnan(leverages + max_leverage))


def simulate_responses(
    rows: NewRows, theta: Array, sigma: Array, rng: np.random.Generator
) -> Array:
    """Simulate a response at each row for each draw of θ and σ, with shape (draws, rows)."""
    return rows.expand_rows(
        rng.normal(rows.to_matrix() @ theta.T, np.outer(rows.weights**-0.5, sigma))
    ).T


def require_draw_limit(draw_count: int, row_count: int) -> None:
    if draw_count * row_count > limits.STORED_DRAWS:
        raise InputError(
            f"{draw_count:,} draws for each of {row_count:,} rows exceed the maximum of "
            f"{limits.STORED_DRAWS:,} values. Use fewer draws or fewer rows."
        )
