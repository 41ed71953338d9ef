"""The coefficient path and the cross-validation curve of ridge or the lasso."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from probreg.errors import InputError
from probreg.reporting import plot_style
from probreg.reporting.plot_style import label_axes

_MAX_PATHS = 200


def plot_path(
    path: pd.DataFrame, column_stds: Mapping[str, float], penalty_name: str, alpha: float, ax: Axes
) -> None:
    """Each slope against the penalty α, with the largest labelled. Slopes are standardised if the
    columns' standard deviations differ more than tenfold.
    """
    slopes = path.drop_duplicates(["alpha", "term"]).pivot(
        index="alpha", columns="term", values="estimate"
    )
    slopes = slopes.drop(columns="Intercept", errors="ignore")
    stds = pd.Series(column_stds)
    should_standardize = stds.max() > 10 * stds.min()
    slopes = slopes * stds if should_standardize else slopes
    ranked_terms = slopes.abs().max().sort_values(ascending=False).index
    marker = "o" if len(slopes) < 5 else ""
    labels = plot_style.format_labels(ranked_terms[: len(plot_style.PALETTE)], 20)
    for name, label, color in zip(ranked_terms, labels, plot_style.PALETTE, strict=False):
        # The space keeps matplotlib from hiding a name that starts with an underscore.
        ax.plot(slopes[name], color=color, linewidth=2.2, marker=marker, label=f" {label}")
    if len(unlabeled_terms := ranked_terms[len(labels) : _MAX_PATHS]):
        lines = ax.plot(
            slopes[unlabeled_terms],
            color=plot_style.LIGHT_GRAY,
            linewidth=1,
            marker=marker,
            zorder=0,
        )
        lines[0].set_label(f"{len(unlabeled_terms)} more")
    ax.axvline(alpha, color=plot_style.GRAY, linestyle=":", label="chosen α")
    plot_style.set_penalty_scale(ax, path["alpha"])
    y_label = "coefficient × sd of its column" if should_standardize else "coefficient"
    title_suffix = (
        f": the largest {_MAX_PATHS} of {len(ranked_terms):,}"
        if len(ranked_terms) > _MAX_PATHS
        else ""
    )
    label_axes(ax, f"The {penalty_name} path{title_suffix}", "penalty α", y_label)


def plot_cross_validation(table: pd.DataFrame, penalty_name: str, alpha: float, ax: Axes) -> None:
    """The cross-validated error, which selects α. The training error cannot select it, because it
    is always lowest at the smallest penalty.
    """
    table = table.sort_values("alpha")
    if len(table) < 2:
        raise InputError("This plot needs at least two alphas. Pass several, or none for a grid.")
    low, high = (table["cv_error"] + sign * table["cv_error_se"] for sign in (-1, 1))
    ax.fill_between(table["alpha"], low, high, color=plot_style.RED, alpha=0.15, linewidth=0)
    x = table["alpha"]
    ax.plot(
        x, table["cv_error"], color=plot_style.RED, linewidth=2.4, label="cross-validated ± 1 se"
    )
    ax.plot(x, table["training_error"], "--", color=plot_style.BLACK, linewidth=2, label="training")
    ax.axvline(alpha, color=plot_style.GRAY, linestyle=":", label="chosen α")
    plot_style.set_penalty_scale(ax, table["alpha"])
    label_axes(ax, f"Error along the {penalty_name} path", "penalty α", "mean squared error")
