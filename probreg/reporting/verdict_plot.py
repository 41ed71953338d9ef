"""A dot plot of each check's discrepancy divided by its tolerance."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probreg.reporting import plot_style
from probreg.reporting.plot_style import format_label

_VERDICT_STYLES = {
    "confirmed": (plot_style.BLUE, "o"),
    "refuted": (plot_style.RED, "X"),
    "inconclusive": (plot_style.GRAY, "s"),
}
_MAX_ROWS = 60


def plot_discrepancies(
    ax: Axes, names: list[str], ratios: pd.Series, verdicts: pd.Series, threshold_label: str
) -> None:
    """Plot `ratios`, each a discrepancy over its tolerance, so that 1 separates the verdicts."""
    ratios = ratios.mask((ratios > 1) & (verdicts != "refuted"), 0)  # an inequality that holds
    clipped_ratios = np.clip(np.nan_to_num(np.asarray(ratios, float)), 1e-3, 1e3)
    displayed = np.sort(np.argsort(-clipped_ratios, kind="stable")[:_MAX_ROWS])
    ax.axvline(1, color=plot_style.BLACK, linewidth=1, label=threshold_label)
    for verdict, (color, marker) in _VERDICT_STYLES.items():
        if len(rows := np.flatnonzero(verdicts.iloc[displayed] == verdict)):
            ax.plot(clipped_ratios[displayed][rows], rows, marker, color=color, label=verdict)
    if len(displayed) < len(clipped_ratios):
        plot_style.add_legend_note(
            ax, [f"{len(clipped_ratios) - len(displayed):,} more"], "smaller, and not drawn"
        )
    ax.set_yticks(
        range(len(displayed)), [format_label(names[row], 34) for row in displayed], fontsize=11
    )
    ax.set(xscale="log", xlim=(5e-4, 2e3), ylim=(len(displayed) - 0.5, -0.5))
    ax.grid(axis="y", color="#EEEEEE")
    plot_style.ensure_height(ax, 1.4 + 0.21 * len(displayed))
