"""Each back end's estimates of the coefficients and of σ², with their intervals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.robust_covariance import CLUSTER_TYPES
from probreg.errors import InputError
from probreg.fitting.plots.terms import (
    compute_point_estimates,
    find_terms_with_intervals,
    rank_terms,
)
from probreg.linalg.arrays import Array
from probreg.reconciliation.fit_group import FitGroup, is_noiseless, select_primary_fit
from probreg.reporting import plot_style
from probreg.reporting.document import format_number, format_percent, format_to_precision
from probreg.reporting.plot_style import Terms, label_axes

_MAX_TERMS = 15
_MAX_MAGNITUDE_RATIO = 12  # rows whose magnitudes differ by more are unreadable on one scale
_ROUND_MANTISSAS = np.array([1, 1.5, 2, 3, 4, 5, 6, 8, 10])


def plot_coefficients(group: FitGroup, ax: Axes, terms: Terms | None = None) -> None:
    """Each coefficient and its interval, in its own units. An interval that crosses the line at 0
    leaves the sign in doubt. Where each row has its own scale, lengths do not compare across rows.
    """
    indices, primary_fit = _select_terms(group, terms), select_primary_fit(group)
    intervals = {name: _compute_intervals(fit, indices) for name, fit in group.fits.items()}
    values = np.concatenate(list(intervals.values()))
    values = np.where(np.isfinite(values), values, 0)
    magnitudes = np.abs(values).max(axis=0)
    has_row_scales = magnitudes.max() > _MAX_MAGNITUDE_RATIO * magnitudes.min()
    # In an exact fit, a separate scale would magnify a rounding error into an apparent effect.
    has_row_scales = has_row_scales and not is_noiseless(primary_fit)
    scales = [_round_up_scale(magnitude) if has_row_scales else 1.0 for magnitude in magnitudes]
    ax.axvline(0, color=plot_style.GRAY, linewidth=1, zorder=0)
    for row, scale in enumerate(scales):
        transform = Affine2D().scale(1 / scale, 1) + ax.transData
        for index, (name, interval) in enumerate(intervals.items()):
            y = row + _compute_row_offset(index, len(intervals))
            style = plot_style.get_marker_style(
                name, linestyle="-", linewidth=2, markersize=6, markevery=[1]
            )
            ax.plot(interval[:, row], [y, y, y], transform=transform, **style)
        if has_row_scales:
            _draw_row_axis(ax, row, scale, values[:, row])
    if has_row_scales:
        ax.set_xticks([0], ["0"])
        limit = 1.1 + 0.04 * max(
            len(format_number(scale)) for scale in scales
        )  # fits the tick labels
        ax.set_xlim(-limit if values.min() < 0 else -0.1, limit if values.max() > 0 else 0.1)
    _add_backend_legend(ax, group, indices)
    _set_row_labels(ax, _format_row_labels(primary_fit, indices))
    statistics = "estimate ± std. error" if primary_fit.prior is None else "posterior mean ± sd"
    subset = _describe_term_subset(group, indices, terms)
    label_axes(
        ax,
        f"Coefficients with {format_percent(primary_fit.level)} intervals{subset}",
        "value (each row has its own scale)" if has_row_scales else "value",
        f"{statistics} ({plot_style.format_label(primary_fit.backend_name)})",
    )


def plot_gaps(group: FitGroup, ax: Axes, terms: Terms | None = None) -> None:
    """How far each back end's estimate and interval lie from the least-squares estimate. The line
    marks that estimate, and not an effect of 0.
    """
    if group.baseline is None or is_noiseless(group.baseline):
        raise InputError(
            "Gaps are measured in standard errors of least squares, which these data do not give. "
            "Try plot('coefficients')."
        )
    indices, baseline = _select_terms(group, terms), group.baseline.adapter.model_based.coefficients
    estimates, std_errors = baseline.estimate[indices], np.sqrt(baseline.variance[indices])
    ax.axvline(0, color=plot_style.LIGHT_GRAY, zorder=0)
    for index, (name, fit) in enumerate(group.fits.items()):
        lower, center, upper = (_compute_intervals(fit, indices) - estimates) / std_errors
        y = np.arange(len(indices)) + _compute_row_offset(index, len(group.fits))
        ax.hlines(y, lower, upper, color=plot_style.get_color(name), linewidth=2)
        ax.plot(center, y, **plot_style.get_marker_style(name, markersize=6))
    _add_backend_legend(ax, group, indices)
    _set_row_labels(ax, plot_style.format_labels((group.design.terms[j] for j in indices), 24))
    title = f"Gaps between the back ends{_describe_term_subset(group, indices, terms)}"
    label_axes(ax, title, "standard errors from the least-squares estimate", "term")


def _select_terms(group: FitGroup, terms: Terms | None) -> list[int]:
    """Return the indices of `terms`, or by default of the top `_MAX_TERMS` in the model's order."""
    if terms is not None:
        return plot_style.find_term_indices(group.design.terms, terms)
    if group.design.column_count <= _MAX_TERMS:
        return list(range(group.design.column_count))
    return sorted(rank_terms(group)[:_MAX_TERMS])


def _describe_term_subset(group: FitGroup, indices: Sequence[int], terms: Terms | None) -> str:
    """Return the title's suffix, if only some of the terms are drawn."""
    if len(indices) == group.design.column_count:
        return ""
    count = f": {len(indices)} of {group.design.column_count:,}"
    if terms is not None:
        return count
    return f"{count},\nany in the verdict, then the clearest effects"


def _compute_intervals(fit: BackendFit, indices: Sequence[int]) -> Array:
    """Return lower bounds, point estimates and upper bounds, with shape (3, len(indices))."""
    coefficients = fit.adapter.coefficients
    lower, upper = coefficients.compute_interval(fit.level)
    return np.array([lower, compute_point_estimates(coefficients), upper])[:, indices]


def _compute_row_offset(index: int, backend_count: int) -> float:
    """Return the vertical offset that separates the back ends within a term's row."""
    return 0.56 / max(backend_count, 4) * (index - (backend_count - 1) / 2)


def _round_up_scale(magnitude: float) -> float:
    candidates = _ROUND_MANTISSAS * 10 ** np.floor(np.log10(magnitude or 1))
    return float(candidates[candidates >= 0.9999 * magnitude][0])


def _draw_row_axis(ax: Axes, row: int, scale: float, values: Array) -> None:
    """Draw an axis for one row, from 0 to ±`scale` on each side that has any of `values`."""
    signs = [sign for sign in (-1, 1) if (sign * values > 0).any()]
    ticks, y = sorted([0, *signs]), row + 0.36
    ax.plot(ticks, [y] * len(ticks), "|-", color=plot_style.LIGHT_GRAY, linewidth=1, zorder=0)
    for sign in signs:
        text = f" {format_number(sign * scale)} ".replace("-", "−")
        alignment = "left" if sign > 0 else "right"
        ax.text(sign, y, text, ha=alignment, va="center", size=10, color="#555")


def _add_backend_legend(ax: Axes, group: FitGroup, indices: Sequence[int]) -> None:
    """Name each back end's type of interval, and the cause if any of `indices` has none."""
    names_by_cause: dict[str, list[str]] = {}
    for name, fit in group.fits.items():
        with_intervals, covariance_type = find_terms_with_intervals(fit), fit.adapter.options.errors
        interval_type = ", ".join(filter(None, [fit.interval, covariance_type]))
        description = interval_type if with_intervals else "no interval"
        label = f"{plot_style.format_label(name)} ({description})"
        ax.plot([], [], **plot_style.get_marker_style(name, markersize=6, label=label))
        if covariance_type and set(indices) - set(with_intervals):
            names_by_cause.setdefault(describe_undefined_interval(fit, "term"), []).append(name)
    for cause, names in names_by_cause.items():
        plot_style.add_legend_note(ax, names, cause)


def describe_undefined_interval(fit: BackendFit, estimand: str) -> str:
    """Return the legend text for an interval that is nan, with the cause under robust errors."""
    if not (covariance_type := fit.adapter.options.errors):
        return "no interval"
    unit = "cluster" if covariance_type in CLUSTER_TYPES else "row"
    return f"no {covariance_type} interval where the {estimand} depends on one {unit}"


def _format_row_labels(fit: BackendFit, indices: Sequence[int]) -> list[str]:
    """Return each term's name above its estimate ± standard error."""
    coefficients, labels = fit.adapter.coefficients, []
    names = plot_style.format_labels((fit.terms[j] for j in indices), 24)
    for name, j in zip(names, indices, strict=True):
        std_error = float(np.sqrt(np.abs(coefficients.variance[j])))
        error_text = (
            "unknown" if np.isnan(std_error) else format_to_precision(std_error, std_error, 2)
        )
        labels.append(
            f"{name}\n{format_to_precision(coefficients.estimate[j], std_error, 2)} ± {error_text}"
        )
    return labels


def _set_row_labels(ax: Axes, labels: Sequence[str]) -> None:
    """Label the rows from the top, on one line each if the figure is too short for two."""
    plot_style.ensure_height(ax, 1.6 + 0.5 * len(labels))
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_figheight() < 0.5 * len(labels):
        labels = [label.replace("\n", "  ") for label in labels]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def plot_noise(group: FitGroup, ax: Axes) -> None:
    """Each back end's estimate of the noise variance σ², and what it divides RSS by."""
    noises = {name: fit.adapter.estimate_noise(fit.level) for name, fit in group.fits.items()}
    noises = {name: noise for name, noise in noises.items() if noise.upper > noise.lower}
    if not noises:
        raise InputError(
            "There is no estimate of σ² to draw: σ is known, the fit is exact, or the back end "
            "gives none. Try plot('coefficients')."
        )
    labels, size = [], ax.xaxis.label.get_fontsize()
    for row, (name, noise) in enumerate(noises.items()):
        sigma2 = noise.value
        ax.hlines(row, noise.lower, noise.upper, color=plot_style.get_color(name), linewidth=2.4)
        ax.plot(sigma2, row, **plot_style.get_marker_style(name, markersize=10))
        has_mean = np.isfinite(sigma2)
        text, x = (
            (format_to_precision(sigma2, sigma2), sigma2) if has_mean else ("no mean", noise.upper)
        )
        ax.annotate(text, (x, row), (0, 10), textcoords="offset points", ha="center", size=size)
        divisor_text = f"\nRSS/{noise.divisor:.0f}" if noise.divisor > 0 else ""
        labels.append(plot_style.format_label(name) + divisor_text)
    omitted_backends = [name for name in group.fits if name not in noises]
    plot_style.add_legend_note(ax, omitted_backends, "no interval for σ²")
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.7)
    if any(noise.upper > 100 * noise.lower for noise in noises.values()):
        ax.set_xscale("log")
    label_axes(
        ax,
        f"Estimates of σ², with {format_percent(group.options.level)} intervals",
        "σ²",
        "back end",
    )
