"""The plot of printed figures against computed ones."""

import pandas as pd
from matplotlib.axes import Axes

from probreg.proofreading.scanner import PrintedNumber
from probreg.reporting.plot_style import label_axes
from probreg.reporting.verdict_plot import plot_discrepancies


def plot_figure_checks(table: pd.DataFrame, ax: Axes) -> None:
    """How far each printed figure lies from the computed one. Left of the line, rounding accounts
    for the difference.
    """
    printed = [PrintedNumber.parse(text) for text in table["printed"]]
    differences = (table["computed"] - [number.value for number in printed]).abs()
    ratios = differences / [number.unit / 2 for number in printed]
    names = table["quantity"] + " (" + table["backend"] + ")"
    names = names if table["model"].nunique() == 1 else table["model"] + ": " + names
    plot_discrepancies(ax, list(names), ratios, table["verdict"], "rounding")
    label_axes(
        ax, "Printed against computed", "difference / half the last digit (clipped)", "figure"
    )
