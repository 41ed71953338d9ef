"""Plots of a bias-variance decomposition: its components, and fits to resampled training sets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probreg.design.prediction_grids import build_grid_frame, select_x_variable
from probreg.errors import InputError, require_count
from probreg.linalg.arrays import Array
from probreg.random_streams import create_rng
from probreg.reporting import plot_style
from probreg.reporting.plot_style import format_label, label_axes
from probreg.simulation.bias_variance_decomposition import Decomposition

_COMPONENT_STYLES = {
    "noise": ("noise", plot_style.LIGHT_GRAY),
    "model_bias2": ("model bias²", plot_style.RED),
    "estimation_bias2": ("estimation bias²", "#F0E442"),
    "bias2": ("bias²", plot_style.RED),
    "variance": ("variance", plot_style.SKY_BLUE),
}
_NUMERIC_AXIS_LABELS = {"alpha": "penalty α", "degree": "polynomial degree"}


def plot_decomposition(
    decompositions: Sequence[Decomposition], table: pd.DataFrame, best_index: int, ax: Axes
) -> None:
    """Expected squared error as noise, bias² and variance, stacked. Flexibility trades bias for
    variance, and nothing lowers the noise.
    """
    rows, x_column = _select_plotted_rows(table)
    is_bias_split = rows["model_bias2"].notna().all()
    omitted = {"bias2"} if is_bias_split else {"model_bias2", "estimation_bias2"}
    styles = {name: style for name, style in _COMPONENT_STYLES.items() if name not in omitted}
    components = rows[list(styles)].fillna(0).clip(lower=0).to_numpy().T
    totals = components.sum(axis=0)
    y_max = min(1.12 * totals.max(), 8 * totals.min())
    x = rows[x_column].to_numpy() if x_column in _NUMERIC_AXIS_LABELS else np.arange(len(rows))
    if x_column == "alpha":
        labels, colors = zip(*styles.values(), strict=True)
        ax.stackplot(x, components, labels=labels, colors=colors, linewidth=0)
        plot_style.set_penalty_scale(ax, rows["alpha"])
        ax.margins(x=0)
    else:
        bottoms = components.cumsum(axis=0) - components
        for values, bottom, (label, color) in zip(
            components, bottoms, styles.values(), strict=True
        ):
            ax.bar(x, values, 0.8, bottom, color=color, label=label)
        _label_clipped_bars(ax, x, totals, y_max)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if x_column != "degree":
            first_formula = decompositions[0].scenario.encoder.description
            plot_style.label_models(ax, x, rows.get("formula", [first_formula]))
    if rows["error_mcse"].any():
        ax.plot(x, rows["error"], ".", color=plot_style.BLACK, label="measured error")
    if x_column:
        best_x, best_y = x[rows.index.get_loc(best_index)], totals.min() * 1.06
        ax.plot(best_x, best_y, "v", color=plot_style.BLACK, markersize=10, label="minimum error")
    ax.set_ylim(0, y_max)
    title, x_label = "Expected squared error", _NUMERIC_AXIS_LABELS.get(x_column, "model")
    if totals.max() > y_max:
        title += f" (clipped at {y_max:.3g}, reaches {totals.max():.3g})"
    if len(rows) < len(table):
        x_label += ", each model at its best α"
    label_axes(ax, title, x_label, "squared error")


def plot_resampled_fits(
    decompositions: Sequence[Decomposition],
    table: pd.DataFrame,
    best_index: int,
    ax: Axes,
    row: int | None = None,
    x: str | None = None,
    replicates: int = 30,
) -> None:
    """One model fitted to new training sets. The spread of the fits is its variance, and the
    distance from their average to the true mean is its bias.

    `row` is the index of a row of the table, by default the best.
    """
    row = best_index if row is None else require_count("row", row, 0, len(table) - 1)
    model_index, alpha_index = divmod(row, len(table) // len(decompositions))
    scenario, learner = decompositions[model_index].scenario, decompositions[model_index].learner
    frame, encoder = scenario.test_frame, scenario.encoder
    name = select_x_variable(frame[list(encoder.columns) or list(frame)], x)
    if frame[name].dtype.kind not in "fiu":
        raise InputError(f"{name!r} is not numeric. Choose another variable with x=.")
    grid = np.linspace(frame[name].min(), frame[name].max(), 200)
    grid_scenario = scenario.replace_test_points(
        build_grid_frame(frame, name, grid, encoder.factor_columns)
    )
    count, rng = require_count("replicates", replicates, 2, 500), create_rng(0, "examples")
    predictions = Decomposition(grid_scenario, learner).simulate_predictions(count, rng)
    (fits, _), true_mean = list(predictions)[alpha_index], grid_scenario.test_points.mean
    ax.plot(grid, fits.T, color=plot_style.SKY_BLUE, alpha=0.45, linewidth=1)
    ax.plot([], [], color=plot_style.SKY_BLUE, label="one fit")
    ax.plot(grid, fits.mean(axis=0), color=plot_style.RED, linewidth=2.6, label="their average")
    ax.plot(
        grid, true_mean, color=plot_style.BLACK, linestyle="--", linewidth=2.2, label="true mean"
    )
    margin = np.ptp(true_mean) / 2 + 3 * grid_scenario.test_points.sd.mean()
    y_min, y_max = true_mean.min() - margin, true_mean.max() + margin
    ax.set_ylim(max(ax.get_ylim()[0], y_min), min(ax.get_ylim()[1], y_max))
    title = f"{count} fits{_describe_hyperparameters(table.iloc[row])}"
    if fits.min() < y_min or fits.max() > y_max:
        title += f" (clipped: the fits span {fits.min():.3g} to {fits.max():.3g})"
    suffix = ", with the other variables held fixed" if len(encoder.columns) > 1 else ""
    label_axes(ax, title, format_label(name) + suffix, format_label(encoder.response))


def _select_plotted_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows to draw and the column that varies, or "" if none does.

    If both the model and α vary, each model is drawn at its best α.
    """
    columns = table.filter(["degree", "formula", "alpha"])
    x_column = next((name for name in columns if columns[name].nunique() > 1), "")
    if x_column != "alpha" and table["alpha"].nunique() > 1:
        reducible_error = table[["bias2", "variance"]].sum(axis=1)
        table = table.loc[reducible_error.groupby(table[x_column], sort=False).idxmin()]
    return table.sort_values(x_column) if x_column in _NUMERIC_AXIS_LABELS else table, x_column


def _label_clipped_bars(ax: Axes, x: Array, totals: Array, y_max: float) -> None:
    """Print the value of each bar that exceeds `y_max`, since they would all look equal."""
    for position, total in zip(x[totals > y_max], totals[totals > y_max], strict=True):
        ax.text(position, 0.98 * y_max, f"{total:.3g} →", rotation=90, ha="center", va="top")


def _describe_hyperparameters(row: pd.Series) -> str:
    degree = f", degree {row['degree']:.0f}" if "degree" in row else ""
    return degree + (f", α = {row['alpha']:.3g}" if row["alpha"] > 0 else "")
