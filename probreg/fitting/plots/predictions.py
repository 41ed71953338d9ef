"""The fit and its uncertainty along one variable, with the others held at fixed values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.predictions import build_prediction_table
from probreg.design.prediction_grids import AxisLimits, FixedValues, Slice
from probreg.errors import InputError, require_choice
from probreg.fitting.plots.estimates import describe_undefined_interval
from probreg.fitting.plots.terms import compute_point_estimates
from probreg.linalg.arrays import Array
from probreg.reconciliation.fit_group import FitGroup, is_noiseless, select_primary_fit
from probreg.reporting import plot_style
from probreg.reporting.document import format_percent
from probreg.reporting.plot_style import format_label, label_axes

_MAX_POINTS = 3000
_EXTRAPOLATION_FRACTION = 0.3  # of the data's range, on each side, to show the variance growing


class _Curve(NamedTuple):
    """One back end's predictions along a slice, for all rows or for one level of `by`."""

    name: str
    fit: BackendFit
    table: pd.DataFrame


def plot_fit(
    group: FitGroup,
    ax: Axes,
    x: str | None = None,
    by: str | bool = True,
    xlim: AxisLimits | None = None,
    at: FixedValues | None = None,
    backend: str | None = None,
) -> None:
    """The fitted mean along one variable, with intervals for it and for a new observation. Where
    other variables are held, each point is adjusted: moved by what the model says that holding
    them would change, so it keeps its residual and is not the value in the data.
    """
    grid = Slice.from_design(group.design, x, xlim, at)
    primary_fit = select_primary_fit(group, backend)
    by_column = _select_grouping_column(grid, by, at or {})
    row_indices = select_plotted_rows(len(grid.frame))
    is_adjusted = bool(grid.fixed_values.keys() - {by_column}) and len(row_indices) > 0
    grid.set_ticks(ax)
    if by_column is None:
        _draw_points(ax, grid, primary_fit, row_indices, plot_style.BLACK, 0)
        other_fits = [] if backend else [f for f in group.fits.values() if f is not primary_fit]
        curves = _draw_backends(ax, grid, primary_fit, other_fits)
    else:
        curves = _draw_levels(ax, grid, by_column, primary_fit, row_indices, xlim is None)
    if xlim is not None:
        ax.set_xlim(*grid.get_coordinates()[[0, -1]])
    if len(row_indices):
        label = "data, adjusted to the held values" if is_adjusted else "data"
        if len(row_indices) < len(grid.frame):
            label += f" ({len(row_indices):,} of {len(grid.frame):,})"
        ax.plot([], [], ".", color=plot_style.BLACK, markersize=8, label=label)
    _add_interval_legend(ax, grid, primary_fit, curves)
    title = "Fitted mean" if len(row_indices) else "The mean before any data"
    title += f" of each group ({primary_fit.backend_name})" if by_column else ""
    y_label = format_label(group.design.encoder.response) + (", adjusted" if is_adjusted else "")
    label_axes(ax, title, grid.format_label(without=by_column), y_label)


def select_plotted_rows(row_count: int) -> Array:
    """Return the indices of at most `_MAX_POINTS` evenly spaced rows."""
    return np.linspace(0, row_count - 1, min(row_count, _MAX_POINTS)).astype(int)


def _select_grouping_column(grid: Slice, by: str | bool, at: FixedValues) -> str | None:
    """Return `by`, or a categorical with few levels, preferably one that interacts with x."""
    frame, max_levels = grid.frame, len(plot_style.PALETTE)
    free_columns = [name for name in grid.fixed_values if name not in at]
    if not isinstance(by, bool):
        level_count = frame[require_choice("variable for by", by, free_columns)].nunique()
        if level_count > max_levels:
            raise InputError(
                f"by={by!r} has {level_count:,} values; the maximum is {max_levels}. Draw one "
                f"with at={{{by!r}: ...}}."
            )
        return by
    # With aliased columns dropped, a level's mean may not be estimable at the held values.
    if not by or grid.design.full_design is not None:
        return None
    candidates = [
        name
        for name in free_columns
        if name in grid.design.encoder.factor_columns and frame[name].nunique() <= max_levels
    ]
    interactions = [term for term in grid.design.terms if ":" in term and grid.name in term]
    return max(candidates, key=lambda name: any(name in t for t in interactions), default=None)


def _draw_backends(
    ax: Axes, grid: Slice, primary_fit: BackendFit, other_fits: Sequence[BackendFit]
) -> list[_Curve]:
    """Draw a curve for each back end. Only that of `primary_fit` has a shaded band."""
    curves = []
    for index, fit in enumerate([*other_fits, primary_fit]):
        style = plot_style.get_backend_style(fit.backend_name)
        style = style if other_fits else style._replace(linestyle="solid")
        table = _predict_on_grid(fit, grid)
        positions = (
            grid.get_coordinates()
            if grid.is_continuous
            else grid.get_coordinates() + (0.12 + 0.1 * index)
        )
        _draw_curve(
            ax, positions, table, style, fit.backend_name, grid.is_continuous, fit is primary_fit
        )
        curves.append(_Curve(fit.backend_name, fit, table))
    return curves


def _draw_levels(
    ax: Axes, grid: Slice, by_column: str, fit: BackendFit, row_indices: Array, trim: bool
) -> list[_Curve]:
    """Draw points and a curve for each level. With `trim`, a curve spans only its level's data."""
    column, curves = grid.frame[by_column], []
    levels = column.drop_duplicates().sort_values()
    level_labels = plot_style.format_labels(levels, 20)
    for index, (level, level_label) in enumerate(zip(levels, level_labels, strict=True)):
        level_grid = replace(grid, fixed_values={**grid.fixed_values, by_column: level})
        in_level = column == level
        style = plot_style.BackendStyle(plot_style.PALETTE[index], "osD^vPX"[index], "solid")
        offset = 0.7 * (index + 0.5) / len(levels) - 0.35
        level_rows = row_indices[in_level.to_numpy()[row_indices]]
        _draw_points(ax, level_grid, fit, level_rows, style.color, offset - 0.05)
        if trim:
            level_grid = level_grid.set_range(grid.frame[grid.name][in_level])
        table = _predict_on_grid(fit, level_grid)
        positions = grid.get_coordinates(level_grid.values)
        positions = positions if grid.is_continuous else positions + offset
        label = f"{format_label(by_column, 16)} = {level_label}"
        _draw_curve(ax, positions, table, style, label, grid.is_continuous, has_band=True)
        curves.append(_Curve(str(level), fit, table))
    return curves


def _draw_points(
    ax: Axes, grid: Slice, fit: BackendFit, row_indices: Array, color: str, offset: float
) -> None:
    """Draw partial residuals: each row's residual plus its fitted mean at the held values."""
    if not len(row_indices):
        return
    rows, values = grid.design.rows[row_indices], grid.frame[grid.name].iloc[row_indices]
    x_shift, y = grid.build_matrix(values) - rows.to_matrix(), rows.y
    if x_shift.any():
        y = y + x_shift @ compute_point_estimates(fit.adapter.coefficients)
    positions = (
        grid.get_coordinates(values)
        if grid.is_continuous
        else grid.get_coordinates(values) + offset
    )
    size = float(np.interp(len(grid.frame), [10, 100, 1000], [14, 8, 4]))
    ax.plot(positions, y, ".", color=color, markersize=size, alpha=0.7, mew=0, zorder=1.5)


def _draw_curve(
    ax: Axes,
    positions: Array,
    table: pd.DataFrame,
    style: plot_style.BackendStyle,
    label: str,
    is_continuous: bool,
    has_band: bool,
) -> None:
    color, linestyle = style.color, style.linestyle
    if not is_continuous:
        ax.vlines(positions, table["obs_lower"], table["obs_upper"], color=color, linewidth=1)
        ax.vlines(positions, table["mean_lower"], table["mean_upper"], color=color, linewidth=4)
        ax.plot(positions, table["mean"], style.marker, color=color, markersize=7, label=label)
        return
    ax.plot(positions, table["mean"], color=color, ls=linestyle, linewidth=2.4, label=label)
    ax.plot(positions, table[["obs_lower", "obs_upper"]], color=color, ls=linestyle, linewidth=1)
    if has_band:
        lower, upper = table["mean_lower"], table["mean_upper"]
        ax.fill_between(positions, lower, upper, color=color, alpha=0.22, linewidth=0)


def _add_interval_legend(
    ax: Axes, grid: Slice, primary_fit: BackendFit, curves: Sequence[_Curve]
) -> None:
    """Add an entry for each type of interval that was drawn, and the cause of any that was not."""
    level, gray = format_percent(primary_fit.level), plot_style.GRAY
    fits_with_bands = [curve.fit for curve in curves if curve.table["mean_lower"].notna().any()]
    if grid.is_continuous and primary_fit in fits_with_bands:
        interval_type = "confidence" if primary_fit.prior is None else "credible"
        label = f"{level} {interval_type} band for the mean ({primary_fit.backend_name})"
        ax.fill_between([], [], color=gray, alpha=0.3, linewidth=0, label=label)
    elif not grid.is_continuous and fits_with_bands:
        ax.plot([], [], color=gray, linewidth=4, label=f"{level} interval for the mean")
    if any(curve.table["obs_lower"].notna().any() for curve in curves):
        suffix = ", at the median weight" if grid.design.is_weighted else ""
        ax.plot([], [], color=gray, linewidth=1, label=f"{level} prediction interval{suffix}")
    names_by_cause: dict[str, list[str]] = {}
    for name, fit, table in curves:
        if (table["mean_lower"].isna() & table["mean"].notna()).any():
            names_by_cause.setdefault(describe_undefined_interval(fit, "mean"), []).append(name)
    for cause, names in names_by_cause.items():
        plot_style.add_legend_note(ax, names, cause)


def _predict_on_grid(fit: BackendFit, grid: Slice) -> pd.DataFrame:
    """Predict along `grid`. In a weighted fit, new observations have the median weight."""
    new, weights = grid.build_rows(), fit.design.rows.weights
    has_weights = weights is not None and len(weights)
    new_weights = np.full(len(new), np.median(fit.design.rows.precisions)) if has_weights else None
    return build_prediction_table(
        fit.backend_name, fit.adapter, fit.design.encode_rows(new, new_weights), fit.level
    )


def plot_variance(
    group: FitGroup,
    ax: Axes,
    x: str | None = None,
    xlim: AxisLimits | None = None,
    at: FixedValues | None = None,
) -> None:
    """The variance of the fitted mean, which grows away from the data, and that of a new
    observation, which adds the noise.
    """
    grid, primary_fit = Slice.from_design(group.design, x, xlim, at), select_primary_fit(group)
    column = grid.frame[grid.name]
    grid = grid.set_range(column, _EXTRAPOLATION_FRACTION) if xlim is None else grid
    tables = {name: _predict_on_grid(fit, grid) for name, fit in group.fits.items()}
    tables = {name: table for name, table in tables.items() if np.isfinite(table["var_mean"]).all()}
    if not tables and (covariance_type := primary_fit.adapter.options.errors):
        raise InputError(
            f"The predictive variance is undefined under {covariance_type} errors: the fitted mean "
            "depends on a single row or cluster. Try plot('fit')."
        )
    if not tables or is_noiseless(primary_fit):
        raise InputError("The predictive variance is 0, infinite or unknown here. Try plot('fit').")
    grid.set_ticks(ax)
    positions = grid.get_coordinates()
    get_style = plot_style.get_line_style if grid.is_continuous else plot_style.get_marker_style
    if grid.is_continuous and len(column):
        ax.axvspan(column.min(), column.max(), color="#F0F0F0", zorder=0, label="range of the data")
    for name, table in tables.items():
        ax.plot(positions, table["var_mean"], **get_style(name, label=name))
        ax.plot(positions, table["var_obs"], **get_style(name, linewidth=1, fillstyle="none"))
    style: dict[str, Any] = {"color": plot_style.GRAY, "marker": "" if grid.is_continuous else "o"}
    ax.plot([], [], **style, linewidth=2.4, label="of the fitted mean (lower)")
    ax.plot([], [], **style, linewidth=1, fillstyle="none", label="of a new observation (upper)")
    omitted_backends = [name for name in group.fits if name not in tables]
    plot_style.add_legend_note(ax, omitted_backends, "no finite variance")
    ax.set_ylim(bottom=0)
    label_axes(ax, "Predictive variance", grid.format_label(), "variance")
