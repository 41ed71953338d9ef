"""The style of all plots: Okabe and Ito's colour-blind-safe palette, and fonts for projection."""

import textwrap
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from probreg.errors import InputError, require_choice
from probreg.reporting.document import make_printable

Terms = str | Sequence[str]


class BackendStyle(NamedTuple):
    color: str
    marker: str
    linestyle: str | tuple[float, tuple[float, ...]]


ORANGE, BLUE, PINK, GREEN = "#E69F00", "#0072B2", "#CC79A7", "#009E73"
RED, SKY_BLUE, BLACK, GRAY, LIGHT_GRAY = "#D55E00", "#56B4E9", "#222222", "#777777", "#CCCCCC"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY_BLUE, BLACK)
# The back ends' lines often coincide, so each also has its own dash pattern.
_BACKEND_STYLES = {
    "mle": BackendStyle(ORANGE, "o", "solid"),
    "ols": BackendStyle(BLUE, "s", (0, (3.5, 2.5))),
    "pymc": BackendStyle(PINK, "^", (0, (3, 1, 1, 1))),
    "exact": BackendStyle(GREEN, "D", (0, (1, 1.5))),
}
_EXTERNAL_STYLES = (
    BackendStyle(RED, "v", (0, (3, 1, 1, 1))),
    BackendStyle(GRAY, "P", (0, (6, 1))),
    BackendStyle(BLACK, "X", "dotted"),
)
_FIGURE_LABEL = "probreg"  # the label of figures that probreg created, and so may resize


def create_axes(figure: Figure) -> Axes:
    figure.set_size_inches(8, 4.8)
    figure.set_label(_FIGURE_LABEL)
    figure.set_layout_engine("constrained")
    ax = apply_style(figure.add_subplot())
    ax.locator_params(nbins=5)  # ticks are most of what a plot costs to draw
    return ax


def ensure_height(ax: Axes, inches: float) -> None:
    """Make the figure at least `inches` tall, unless the user created it."""
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_label() == _FIGURE_LABEL:
        figure.set_figheight(max(figure.get_figheight(), inches))


def apply_style(ax: Axes, font_size: float = 12) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=font_size)
    for text in (ax.xaxis.label, ax.yaxis.label, ax.title):
        text.set_fontsize(font_size + 1)
    return ax


def get_backend_style(backend: str) -> BackendStyle:
    return (
        _BACKEND_STYLES.get(backend)
        or _EXTERNAL_STYLES[zlib.crc32(backend.encode()) % len(_EXTERNAL_STYLES)]
    )


def get_color(backend: str) -> str:
    return get_backend_style(backend).color


def get_line_style(backend: str, **overrides: Any) -> dict[str, Any]:
    return {
        "color": get_color(backend),
        "linestyle": get_backend_style(backend).linestyle,
        "linewidth": 2.4,
        **overrides,
    }


def get_marker_style(backend: str, **overrides: Any) -> dict[str, Any]:
    return {
        "color": get_color(backend),
        "marker": get_backend_style(backend).marker,
        "markersize": 7,
        "linestyle": "",
        **overrides,
    }


def format_label(text: object, max_length: int = 44) -> str:
    """Truncate a user's name, and escape `$`, which matplotlib would parse as mathtext."""
    label = make_printable(str(text))
    # Keep more of the end, where a level or an added term distinguishes names.
    if len(label) > max_length:
        label = (
            f"{label[: max_length // 3]}…{label[len(label) - max_length + max_length // 3 + 1 :]}"
        )
    return label.replace("$", r"\$")


def format_labels(texts: Iterable[object], max_length: int) -> list[str]:
    """Truncate names to `max_length`, which is increased until distinct names stay distinct."""
    names = list(map(str, texts))
    while (
        len(set(labels := [format_label(name, max_length) for name in names])) < len(set(names))
        and max_length < 80
    ):
        max_length += 4
    return labels


def label_models(ax: Axes, positions: Any, formulas: Iterable[str]) -> None:
    """Label the x ticks with the formulas' right-hand sides, wrapped to avoid overlap."""
    line_width = max(70 // len(positions), 8)
    labels = format_labels(("~" + text.partition("~")[2] for text in formulas), 4 * line_width)
    ax.set_xticks(positions, [textwrap.fill(label, line_width) for label in labels])


def label_axes(ax: Axes, title: str, x_label: str, y_label: str, legend: bool = True) -> None:
    """Set the title and axis labels. The legend goes below the title, where it covers no data."""
    font_size = float(ax.xaxis.label.get_fontsize())
    ax.set(xlabel=x_label, ylabel=y_label)
    handles, labels = ax.get_legend_handles_labels() if legend else ([], [])
    axes_width = ax.get_position().width * ax.get_figure(root=True).get_figwidth() * 72  # type: ignore[union-attr]
    if isinstance(ax.yaxis.get_major_locator(), FixedLocator):  # long names will narrow the axes
        names = (line for tick in ax.get_yticklabels() for line in tick.get_text().splitlines())
        axes_width -= 0.5 * font_size * max(max(map(len, names), default=0) - 6, 0)
    ax.yaxis.offsetText.set_horizontalalignment("right")  # clear of the legend
    column_count = _count_legend_columns(labels, 1.05 * axes_width / (font_size - 2))
    row_count = -(-len(labels) // column_count)
    if labels:
        ax.legend(
            handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=column_count,
            frameon=False, fontsize=font_size - 2, borderaxespad=0.1, columnspacing=1.2,
            labelspacing=0.3, handletextpad=0.5, handlelength=2.4,
        )  # fmt: skip
    ax.set_title(
        title,
        loc="left",
        y=1,
        fontsize=font_size,
        fontweight="bold",
        pad=10 + 1.35 * (font_size - 2) * row_count,
    )


def _count_legend_columns(labels: Sequence[str], width_in_ems: float) -> int:
    def estimate_width(column_count: int) -> float:
        columns = np.array_split([len(label) for label in labels], column_count)
        return float(sum(0.54 * column.max() + 4.1 for column in columns))

    return max(
        (n for n in range(1, len(labels) + 1) if estimate_width(n) <= width_in_ems), default=1
    )


def label_coefficient(term: str) -> str:
    return {"Intercept": "intercept", "sigma2": "σ²"}.get(
        term
    ) or f"coefficient of {format_label(term)}"


def add_legend_note(ax: Axes, names: Sequence[str], reason: str) -> None:
    """Add a legend entry that lists the `names` that are not drawn, and the `reason`."""
    if names:
        ax.plot([], [], " ", label=f"{format_label(', '.join(names))}: {reason}")


def find_term_indices(all_terms: tuple[str, ...], terms: Terms) -> list[int]:
    """Return the indices in `all_terms` of one term or of several."""
    names = [terms] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
    if not names:
        raise InputError("terms is empty. Name at least one term, or omit the option.")
    return list(
        dict.fromkeys(all_terms.index(require_choice("term", name, all_terms)) for name in names)
    )


def find_term_index(terms: tuple[str, ...], term: str | None) -> int:
    """Return the index of `term`, or by default that of the first slope."""
    if term is None:
        return int(len(terms) > 1 and terms[0] == "Intercept")
    return terms.index(require_choice("term", term, terms))


def set_penalty_scale(ax: Axes, alphas: pd.Series) -> None:
    positive = alphas[alphas > 0]
    if len(positive) == len(alphas):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=positive.min())
