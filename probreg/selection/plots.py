"""Plots of model selection criteria, marginal likelihoods and prior sweeps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from probreg.errors import InputError
from probreg.reporting import plot_style
from probreg.reporting.plot_style import label_axes
from probreg.selection.candidates import Candidate, explain_undefined_bayes_factor


def plot_prior_path(table: pd.DataFrame, ax: Axes, term: str | None = None) -> None:
    """One coefficient's posterior, which moves from the MLE towards the prior as the prior
    tightens, and back as the data grow.
    """
    terms = tuple(table["term"].unique())
    name = terms[plot_style.find_term_index(terms, term)]
    rows, x, x_label = _configure_sweep_axis(ax, table[table["term"] == name])
    ax.fill_between(
        x,
        rows["lower"],
        rows["upper"],
        color=plot_style.GREEN,
        alpha=0.18,
        linewidth=0,
        label="credible interval",
    )
    ax.plot(x, rows["mle"], **plot_style.get_line_style("mle", label="MLE"))
    ax.plot(
        x,
        rows["estimate"],
        **plot_style.get_marker_style("exact", label="posterior mean", linestyle="-", markersize=4),
    )
    if rows["prior_mean"].notna().any():
        ax.plot(x, rows["prior_mean"], color=plot_style.BLACK, linestyle="--", label="prior mean")
    label_axes(ax, "Between the prior and the MLE", x_label, plot_style.label_coefficient(name))


def plot_prior_evidence(table: pd.DataFrame, ax: Axes) -> None:
    """The marginal likelihood: the likelihood averaged over the prior. It is low for a prior that
    is too diffuse, and for one that is concentrated away from the data.
    """
    rows, x, x_label = _configure_sweep_axis(ax, table.drop_duplicates(["strength", "n"]))
    if rows["log_evidence"].isna().all():
        raise InputError(
            "This prior has no exact posterior, so no marginal likelihood. Try plot('path')."
        )
    ax.plot(
        x, rows["log_evidence"], **plot_style.get_marker_style("exact", linestyle="-", markersize=4)
    )
    if x.name == "strength":  # marginal likelihoods of different rows are not comparable
        _mark_maximum(ax, x, rows["log_evidence"], f"{x[rows['log_evidence'].idxmax()]:.3g}")
    label_axes(ax, "Marginal likelihood", x_label, "log marginal likelihood")


def _configure_sweep_axis(ax: Axes, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, str]:
    """Set the x scale, and return the sorted rows, their x values and the axis label."""
    column = "n" if rows["n"].nunique() > 1 else "strength"
    rows = rows.sort_values(column)
    if rows[column].all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    label = "rows used, N" if column == "n" else "multiplier α of the prior precision"
    return rows, rows[column], label


def _mark_maximum(ax: Axes, x: pd.Series, y: pd.Series, name: str) -> None:
    index = y.idxmax()
    ax.plot(
        x[index], y[index], "o", color=plot_style.BLACK, ms=13, mfc="none", label=f"highest: {name}"
    )


def plot_criteria(table: pd.DataFrame, ax: Axes) -> None:
    """Each criterion on the scale of −2 log-likelihood, measured from its own lowest value. A
    difference of a few units may be noise: the table gives the standard errors of those in elpd.
    """
    table = _sort_by_degree(table)
    x, x_label = _configure_model_axis(ax, table)
    criteria = {
        "−2 log-likelihood": (-2 * table["loglik"], plot_style.GRAY, "."),
        "AIC": (table["aic"], plot_style.SKY_BLUE, "P"),
        "BIC": (table["bic"], plot_style.RED, "X"),
        "−2 elpd (leave-one-out)": (-2 * table["elpd_diff"], plot_style.GREEN, "D"),
        "−2 log marginal likelihood": (-2 * table["log_evidence"], plot_style.BLACK, "*"),
    }
    x_offset = 0.0 if "degree" in table else 0.08  # unconnected markers would overlap
    for index, (label, (values, color, marker)) in enumerate(criteria.items(), -2):
        if len(finite_values := values[np.isfinite(values)]):
            ax.plot(
                x + x_offset * index,
                values - finite_values.min(),
                color=color,
                marker=marker,
                linewidth=1.8 * ("degree" in table),
                markersize=8,
                label=label,
            )
    ax.set_yscale("symlog", linthresh=10)
    y_max = ax.get_ylim()[1]
    ticks = [tick for tick in (0, 2, 5, 10, 20, 50, *10 ** np.arange(2, 9)) if tick <= y_max]
    ax.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_ylim(bottom=-0.5)
    label_axes(ax, "Model choice: lower is better", x_label, "distance from the lowest")


def plot_model_evidence(table: pd.DataFrame, models: Sequence[Candidate], ax: Axes) -> None:
    """Each model's marginal likelihood: its likelihood averaged over its prior. Unlike the maximum
    likelihood, it falls when a model gains terms that the data do not need.
    """
    table = _sort_by_degree(table)
    if reason := explain_undefined_bayes_factor(models):
        raise InputError(reason)
    (x, x_label), y = _configure_model_axis(ax, table), table["log_evidence"]
    ax.plot(
        x, y, **plot_style.get_marker_style("exact", linestyle="-" if "degree" in table else "")
    )
    _mark_maximum(ax, x, y, f"probability {table['probability'].max():.2f} among these")
    label_axes(ax, "Marginal likelihood", x_label, "log marginal likelihood")


def _sort_by_degree(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("degree") if "degree" in table else table


def _configure_model_axis(ax: Axes, table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Set the x ticks, and return each model's x value and the axis label."""
    if "degree" in table:
        ax.set_xticks(table["degree"])
        return table["degree"], "polynomial degree"
    plot_style.label_models(ax, table.index, table["formula"])
    return table.index.to_series(), "model"
