"""The plot of the verdicts on claims."""

import pandas as pd
from matplotlib.axes import Axes

from probreg.reporting.plot_style import label_axes
from probreg.reporting.verdict_plot import plot_discrepancies


def plot_verdicts(table: pd.DataFrame, ax: Axes) -> None:
    """How far each observed value lies from what its statement predicts, in tolerances. Right of
    the line a statement is refuted. An inequality that holds is drawn at the far left.
    """
    ratios = (table["observed"] - table["predicted"]).abs() / table["tolerance"]
    plot_discrepancies(ax, list(table["id"]), ratios, table["verdict"], "tolerance")
    label_axes(ax, "Claims against what is observed", "discrepancy / tolerance (clipped)", "claim")
