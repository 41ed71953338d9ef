"""The plots of `check()`. Each takes its table of residuals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import special

from probreg.diagnostics.influence import format_row_label
from probreg.reporting import plot_style
from probreg.reporting.plot_style import format_label, label_axes


def plot_residuals(residuals: pd.DataFrame, ax: Axes) -> None:
    """Each row's standardised residual against its fitted value. A curve or a V means that the
    mean has the wrong shape, and a funnel that the variance is unequal."""
    rows, title_suffix = _drop_unit_leverage(residuals)
    ax.axhspan(-2, 2, color="#F0F0F0", label="about 95% should fall here")
    ax.axhline(0, color=plot_style.GRAY, linewidth=1)
    _draw_points(ax, rows["fitted"], rows["standardised"])
    label_axes(
        ax, f"Residuals against the fit{title_suffix}", "fitted value", "standardised residual"
    )


def plot_quantiles(residuals: pd.DataFrame, ax: Axes) -> None:
    """The sorted residuals against those expected of normal noise. Skewed noise or heavy tails
    bend them off the line, but so does a wrong mean or unequal variance."""
    rows, title_suffix = _drop_unit_leverage(residuals)
    normal_quantiles = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
    ax.axline((0, 0), slope=1, color=plot_style.GRAY, label="normal noise")
    _draw_points(ax, normal_quantiles, np.sort(rows["standardised"]))
    title = f"Residuals against normal quantiles{title_suffix}"
    label_axes(ax, title, "normal quantile", "standardised residual")


def plot_influence(residuals: pd.DataFrame, has_index: bool, ax: Axes) -> None:
    """How far deleting each row would move the fit (Cook's distance), against how unusual its
    predictors are (leverage). The three largest distances are labelled, and one near 1 is large.
    A dashed line marks rows of leverage 1, which have no Cook's distance."""
    leverage, distance = residuals["leverage"].to_numpy(), residuals["cooks_distance"].to_numpy()
    _draw_points(ax, leverage, distance)
    unit_leverage = np.flatnonzero(np.isnan(distance))
    if len(unit_leverage):
        others = f" and {len(unit_leverage) - 1:,} more" if len(unit_leverage) > 1 else ""
        label = f"leverage 1: {format_row_label(residuals, unit_leverage[0], has_index)}{others}"
        ax.axvline(1, color=plot_style.RED, linestyle="--", label=format_label(label))
    ranking = np.argsort(-distance)[: len(distance) - len(unit_leverage)]  # nan sorts last
    for index, marker in zip(ranking, "osD", strict=False):
        ax.plot(
            leverage[index],
            distance[index],
            marker,
            label=format_label(format_row_label(residuals, index, has_index)),
            markersize=11,
            markerfacecolor="none",
            color=plot_style.RED,
        )
    ax.margins(0.1)
    label_axes(ax, "Influence of each row", "leverage", "Cook's distance")


def _draw_points(ax: Axes, x: ArrayLike, y: ArrayLike) -> None:
    marker_size = 9 if np.size(x) < 300 else 3
    ax.plot(x, y, ".", color=plot_style.BLUE, markersize=marker_size, rasterized=True)


def _drop_unit_leverage(residuals: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows that have a standardised residual, and a title suffix counting the rest."""
    dropped_count = residuals["standardised"].isna().sum()
    suffix = f" ({dropped_count:,} left out, at leverage 1)" if dropped_count else ""
    return residuals.dropna(), suffix
