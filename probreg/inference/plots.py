"""Contrasts, means, differences, slopes and the analysis of variance."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probreg.reporting import plot_style
from probreg.reporting.document import format_number
from probreg.reporting.plot_style import label_axes

_MAX_ROW_COUNT = 40


def plot_intervals(
    table: pd.DataFrame,
    title: str,
    quantity: str,
    all_labels: tuple[str, ...],
    interval_types: Mapping[str, str],
    is_effect: bool,
    ax: Axes,
) -> None:
    labels, backend_count = all_labels[:_MAX_ROW_COUNT], len(interval_types)
    if is_effect:
        ax.axvline(0, color=plot_style.GRAY, linewidth=1, zorder=0)
    for index, (name, interval_type) in enumerate(interval_types.items()):
        rows = table[table["backend"] == name].head(_MAX_ROW_COUNT)
        y = np.arange(len(labels)) + 0.7 / max(backend_count, 4) * (index - (backend_count - 1) / 2)
        ax.hlines(y, rows["lower"], rows["upper"], color=plot_style.get_color(name), linewidth=2)
        ax.plot(
            rows["estimate"],
            y,
            **plot_style.get_marker_style(name, label=f"{name} ({interval_type})", markersize=6),
        )
    is_not_estimable = (
        table[["estimate", "lower"]]
        .isna()
        .all(axis=1)
        .to_numpy()
        .reshape(backend_count, -1)
        .all(axis=0)
    )
    for row in np.flatnonzero(is_not_estimable[:_MAX_ROW_COUNT]).tolist():
        text_style = {"ha": "right", "va": "center", "backgroundcolor": "white"}
        ax.text(0.98, row, "cannot be estimated", text_style, transform=ax.get_yaxis_transform())
    _label_rows(ax, labels, 0.25 + 0.06 * backend_count)
    label_axes(ax, _format_title(title, len(all_labels)), plot_style.format_label(quantity, 70), "")


def plot_sums_of_squares(table: pd.DataFrame, title: str, quantity: str, ax: Axes) -> None:
    *rows, residuals = table.itertuples()
    plotted_rows = [*rows[:_MAX_ROW_COUNT], residuals]
    colors = [
        plot_style.LIGHT_GRAY if row is residuals else plot_style.BLUE for row in plotted_rows
    ]
    bars = ax.barh(
        range(len(plotted_rows)), [row.sum_sq for row in plotted_rows], 0.6, color=colors
    )
    annotations = [f"{row.df} df{_format_p_value(row.p_value)}" for row in plotted_rows]
    ax.bar_label(bars, annotations, padding=5, fontsize=float(ax.xaxis.label.get_fontsize()) - 2)
    ax.margins(x=0.4)
    _label_rows(ax, tuple(str(row.term) for row in plotted_rows), 0.3)
    label_axes(ax, _format_title(title, len(rows)), plot_style.format_label(quantity, 70), "")


def _format_p_value(p: float) -> str:
    if np.isnan(p):
        return ""
    return ", p < 0.0001" if p < 1e-4 else f", p = {format_number(p, 2)}"


def _format_title(title: str, row_count: int) -> str:
    title = plot_style.format_label(title.partition(":")[0])
    return (
        f"{title}, the first {_MAX_ROW_COUNT} of {row_count:,}"
        if row_count > _MAX_ROW_COUNT
        else title
    )


def _label_rows(ax: Axes, labels: tuple[str, ...], inches_per_row: float) -> None:
    names = [textwrap.fill(name, 28) for name in plot_style.format_labels(labels, 54)]
    line_count = max(name.count("\n") + 1 for name in names)
    plot_style.ensure_height(ax, 1.6 + max(inches_per_row, 0.22 * line_count) * len(names))
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
