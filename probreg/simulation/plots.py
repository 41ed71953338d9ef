"""Plots of sampling studies, sweeps and simulation-based calibration."""

import operator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from probreg.errors import InputError, require_choice
from probreg.reporting import plot_style
from probreg.reporting.plot_style import format_label, label_axes
from probreg.simulation.experiment import Experiment
from probreg.simulation.quantities import COVERAGES, Estimand

_MAX_COVERAGE_ROWS = 11
_MAX_RANK_CURVES = 6
_MAX_EXAMPLE_COUNT = 20_000


def plot_sigma2_distribution(
    experiment: Experiment, table: pd.DataFrame, ax: Axes, replicates: int | None = None
) -> None:
    """Each back end's estimates of σ² over repeated samples. An unbiased one has its mean at 1."""
    examples = experiment.simulate_examples(replicates or _choose_example_count(experiment))
    rows = examples.query("quantity == 'sigma2'")
    groups = (rows["estimate"] / rows["truth"]).groupby(rows["backend"], sort=False)
    ratios = {str(name): values for name, values in groups if np.isfinite(values).all()}
    if not ratios:
        raise InputError("No back end has a finite estimate of σ² here. Add rows.")
    pooled_ratios = np.concatenate(list(ratios.values()))
    lower, upper = np.quantile(pooled_ratios, [0.0005, 0.9905])
    edges = np.linspace(lower, upper, max(round(len(pooled_ratios) ** (1 / 3)), 10))
    bias_factors = table.query("quantity == 'bias_factor'").set_index("backend")["simulated"]
    for name, values in ratios.items():
        density = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
        drawstyle = "default" if len(values) > 5000 else "steps-mid"  # a curve needs many values
        ax.plot(
            (edges[1:] + edges[:-1]) / 2,
            density,
            **plot_style.get_line_style(name, drawstyle=drawstyle),
        )
        mean = bias_factors.get(name, values.mean())
        style = plot_style.get_marker_style(name, markersize=10, clip_on=False, zorder=5)
        ax.plot(mean, 0, **style, label=f"{name}: mean {mean:.2f}")
    omitted_backends = [name for name in experiment.backend_names if name not in ratios]
    plot_style.add_legend_note(ax, omitted_backends, "no finite estimate")
    ax.axvline(1, color=plot_style.BLACK, linewidth=1, label="true σ²")
    ax.set_ylim(bottom=0)
    label_axes(
        ax, "σ² over repeated samples", "estimate / true σ² (the outer 1% not drawn)", "density"
    )


def _choose_example_count(experiment: Experiment) -> int:
    """Return a number of replicates that is fast enough to simulate for a plot."""
    if experiment.unbatched_backends:
        return 100 if experiment.uses_sampler else 500
    return max(min(_MAX_EXAMPLE_COUNT, 10**7 // experiment.scenario.n), 100)


def plot_coverage(experiment: Experiment, table: pd.DataFrame, ax: Axes) -> None:
    """The proportion of simulated data sets in which each interval covered its target. Left of the
    line, an interval's coverage is below its nominal level.
    """
    tick_labels = _build_coverage_labels(experiment)
    table = table[table["quantity"].isin(tick_labels)]
    all_names = list(table["quantity"].unique())
    lowest_names = table.sort_values("simulated")["quantity"].unique()[:_MAX_COVERAGE_ROWS]
    names = [name for name in all_names if name in lowest_names]
    groups = table[table["quantity"].isin(names)].groupby("backend", sort=False)
    level = experiment.options.level
    ax.axvline(100 * level, color=plot_style.BLACK, linewidth=1, label="nominal level")
    for index, (backend, rows) in enumerate(groups):
        y = rows["quantity"].map(names.index) + 0.2 * (index - (len(groups) - 1) / 2)
        style = plot_style.get_marker_style(str(backend), label=backend)
        ax.errorbar(100 * rows["simulated"], y, xerr=200 * rows["mcse"], **style)
    labels = plot_style.format_labels((tick_labels[name][0] for name in names), 24)
    suffixes = (tick_labels[name][1] for name in names)
    ax.set_yticks(range(len(names)), list(map(operator.add, labels, suffixes, strict=True)))
    ax.set_ylim(len(names) - 0.5, -0.5)
    title = "Interval coverage"
    if names != all_names:
        title += f": the worst {len(names)} of {len(all_names)}"
    label_axes(ax, title, "coverage in % (± 2 Monte Carlo errors)", "interval for")


def _build_coverage_labels(experiment: Experiment) -> dict[str, tuple[str, str]]:
    """Map each coverage's row label to a tick label, and a suffix that is never truncated."""
    terms, labels = experiment.scenario.terms, {}
    suffix = " (projection)" if experiment.targets_projection else ""
    for quantity in COVERAGES.values():
        if quantity.estimand is Estimand.COEFFICIENTS:
            for row_label, term in zip(quantity.get_row_labels(terms), terms, strict=True):
                labels[row_label] = term, suffix
        else:
            labels[quantity.name] = quantity.estimand.value, ""
    return labels


def plot_intervals(
    experiment: Experiment,
    ax: Axes,
    term: str | None = None,
    backend: str | None = None,
    replicates: int = 100,
) -> None:
    """One interval for each data set. Those that miss the true value are marked."""
    backends, terms = experiment.backend_names, experiment.scenario.terms
    backend = require_choice("back end", backend or backends[0], backends)
    term = term if term == "sigma2" else terms[plot_style.find_term_index(terms, term)]
    rows = experiment.simulate_examples(replicates)
    rows = rows[(rows["quantity"] == term) & (rows["backend"] == backend)]
    is_miss = (rows["truth"] < rows["lower"]) | (rows["truth"] > rows["upper"])
    cover_style = plot_style.get_marker_style(
        backend, markersize=3, linewidth=1, label=f"covers ({(~is_miss).sum()})"
    )
    miss_style = cover_style | {"color": plot_style.BLACK, "marker": "x", "markersize": 6}
    miss_style |= {"linewidth": 2.2, "label": f"misses ({is_miss.sum()})"}
    for subset, style in ((rows[~is_miss], cover_style), (rows[is_miss], miss_style)):
        x = subset["replicate"] + 1
        ax.vlines(x, subset["lower"], subset["upper"], color=style["color"], lw=style["linewidth"])
        ax.plot(x, subset["estimate"], **style)
    fmt = "-" if rows["truth"].nunique() == 1 else "_"
    is_projection = experiment.targets_projection and term != "sigma2"
    label = "projection coefficient" if is_projection else "truth"
    ax.plot(rows["replicate"] + 1, rows["truth"], fmt, color=plot_style.RED, lw=1.5, label=label)
    title = f"{100 * experiment.options.level:g}% intervals from {backend}"
    label_axes(ax, title, "data set", plot_style.label_coefficient(term))


def plot_bias_factor(table: pd.DataFrame, ax: Axes) -> None:
    """The mean estimate of σ² over the true σ², which is 1 for an unbiased estimator."""
    x_column, curve_column = ("n", "d") if table["n"].nunique() > 1 else ("d", "n")
    ax.axhline(1, color=plot_style.LIGHT_GRAY, zorder=0)
    for backend, rows in table.sort_values(x_column).groupby("backend", sort=False):
        name = str(backend)
        for _, curve in rows.groupby(curve_column):
            ax.plot(
                curve[x_column], curve["theory"], **plot_style.get_line_style(name, linewidth=1.6)
            )
        formulas = {": 1 − D/N": 1 - rows["d"] / rows["n"], ": 1": 1}
        suffix = next(
            (text for text, values in formulas.items() if np.allclose(rows["theory"], values)), ""
        )
        ax.plot(
            rows[x_column],
            rows["simulated"],
            **plot_style.get_marker_style(name, label=name + suffix),
        )
    omitted_backends = table.loc[np.isinf(table["simulated"]), "backend"].unique()
    plot_style.add_legend_note(ax, list(omitted_backends), "infinite where not drawn")
    if ax.get_ylim()[1] > 4:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    label_axes(
        ax,
        "Bias of σ²: theory (lines), simulation (points)",
        {"n": "rows, N", "d": "coefficients, D"}[x_column],
        "mean estimate / true σ²",
    )


def plot_rank_ecdf(ranks: pd.DataFrame, table: pd.DataFrame, rank_count: int, ax: Axes) -> None:
    """The ECDF of the true value's rank among the posterior draws, minus the uniform CDF. A
    calibrated posterior keeps every line inside the band.
    """
    (simulation_count, quantity_count), x = ranks.shape, np.arange(rank_count + 1) / rank_count
    # A Kolmogorov-Smirnov band, with a Bonferroni correction over the quantities.
    half_width = stats.kstwo.isf(0.01 / quantity_count, simulation_count)
    ax.axhspan(-half_width, half_width, color="#EEEEEE", label="99% band if uniform")
    names = table.nsmallest(_MAX_RANK_CURVES, "p_value").sort_index()["quantity"]
    for name, color in zip(names, plot_style.PALETTE, strict=False):
        counts = np.bincount(ranks[name], minlength=rank_count)
        ecdf = np.append(0, counts.cumsum()) / simulation_count
        ax.plot(x, ecdf - x, color=color, linewidth=2, label=format_label(name, 24))
    title = "Rank of the truth among the draws"
    if quantity_count > _MAX_RANK_CURVES:
        title += f": the worst {_MAX_RANK_CURVES} of {quantity_count}"
    label_axes(ax, title, "fractional rank", "ECDF minus uniform CDF")


def plot_rank_histogram(
    ranks: pd.DataFrame, table: pd.DataFrame, rank_count: int, ax: Axes, quantity: str | None = None
) -> None:
    """One quantity's ranks, by default the least uniform. The histogram is flat if the posterior is
    calibrated, U-shaped if it is too narrow, and peaked if it is too wide.
    """
    quantity = require_choice(
        "quantity", quantity or table["quantity"][table["p_value"].idxmin()], list(ranks)
    )
    edges = range(0, rank_count + 1, rank_count // 10)
    band = stats.binom.interval(0.99, len(ranks), 0.1)
    ax.axhspan(*band, color="#DDDDDD", label="99% band for one bar")
    ax.hist(ranks[quantity], edges, color=plot_style.PINK, alpha=0.8, rwidth=0.92)
    x_label = f"rank of the truth among {rank_count - 1} draws"
    label_axes(ax, f"Ranks of {format_label(quantity)}", x_label, "simulations")
