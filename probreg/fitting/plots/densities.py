"""One coefficient's prior, posterior and sampling densities."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT
from probreg.errors import CannotFitError, InputError
from probreg.fitting.plots.terms import select_term
from probreg.linalg.arrays import Array
from probreg.priors import Reference
from probreg.reconciliation.fit_group import FitGroup
from probreg.reporting import plot_style
from probreg.reporting.plot_style import label_axes


def plot_posterior(group: FitGroup, ax: Axes, term: str | None = None) -> None:
    """Each back end's distribution for one coefficient: a posterior, or the estimate's sampling
    distribution centred on the estimate.
    """
    index = select_term(group, term)
    fits = [fit for fit in group.fits.values() if np.ptp(_compute_density_range(fit, index)) > 0]
    grid = _build_grid(fits, index)
    for fit in fits:
        _draw_density(ax, fit, index, grid)
    plot_style.add_legend_note(
        ax, [name for name, fit in group.fits.items() if fit not in fits], "no interval"
    )
    distribution_names = sorted(
        {"posterior" if fit.prior else "sampling distribution" for fit in fits}
    )
    x_label = plot_style.label_coefficient(group.design.terms[index])
    label_axes(ax, " and ".join(distribution_names).capitalize(), x_label, "density")


def plot_prior(group: FitGroup, ax: Axes, term: str | None = None) -> None:
    """One coefficient's prior, what the data alone say of it (the posterior under a flat prior),
    and the posterior that joins the two.
    """
    fits = group.bayesian_fits
    if group.prior is None or not fits:
        raise InputError("Only the pymc and exact back ends have a prior to draw.")
    index = select_term(group, term)
    try:
        reference_fits = [
            fit_backend(replace(fits[0].options, prior=Reference()), group.design, EXACT)
        ]
    except CannotFitError:
        reference_fits = []
    grid = _build_grid([*fits, *reference_fits], index)
    grid = _draw_prior(ax, fits[0], index, grid)
    for fit in reference_fits:
        ax.plot(
            *_evaluate_density(fit, index, grid),
            color=plot_style.BLUE,
            ls="--",
            lw=2.4,
            label="data alone",
        )
    plot_style.add_legend_note(ax, [] if reference_fits else ["data alone"], "no distribution")
    for fit in fits:
        _draw_density(ax, fit, index, grid)
    label_axes(
        ax,
        "From prior to posterior",
        plot_style.label_coefficient(group.design.terms[index]),
        "density",
    )


def _draw_prior(ax: Axes, fit: BackendFit, index: int, grid: Array) -> Array:
    """Draw the prior. Return `grid`, widened to span it if the posterior then stays visible."""
    prior = fit.prior
    sigma = math.sqrt(fit.adapter.estimate_noise(1e-6).lower)  # the posterior median
    assert prior is not None
    center, scale = (part[index] for part in prior.compute_marginals(sigma))
    if np.isinf(scale):
        label, density = "prior (flat, at any height)", np.full_like(grid, 0.2 / np.ptp(grid))
    else:
        if scale < 3 * np.ptp(grid) and abs(center - grid.mean()) < 5 * np.ptp(grid):
            half_width = min(3 * scale, np.ptp(grid))
            grid = np.linspace(
                min(grid[0], center - half_width), max(grid[-1], center + half_width), 1500
            )
        depends_on_sigma = (
            prior.compute_marginals(2 * sigma)[1][index] != scale and fit.options.sigma is None
        )
        label = f"prior, given σ = {sigma:.3g}" if depends_on_sigma else "prior"
        density = prior.compute_marginal_density(index, grid, sigma)
    ax.plot(grid, density, color=plot_style.BLACK, linewidth=2, label=label)
    return grid


def _compute_density_range(fit: BackendFit, index: int) -> Array:
    """Return the range that holds nearly all of the density of coefficient `index`."""
    lower, upper = fit.adapter.coefficients.compute_interval(0.9)
    margin = 0.6 * (upper[index] - lower[index])
    return np.array([lower[index] - margin, upper[index] + margin])


def _build_grid(fits: Iterable[BackendFit], index: int) -> Array:
    """Return evenly spaced values that span the density of every fit."""
    ranges = np.array([_compute_density_range(fit, index) for fit in fits])
    if not len(ranges):
        raise InputError(
            "This coefficient has no distribution to draw: the fit is exact, or gives no standard "
            "error for it. Try plot('coefficients')."
        )
    return np.linspace(ranges.min(), ranges.max(), 801)


def _evaluate_density(fit: BackendFit, index: int, grid: Array) -> tuple[Array, Array]:
    """Return midpoints and densities over `grid`, refined so that a narrow peak is resolved."""
    low, high = _compute_density_range(fit, index)
    step = (high - low) / 800
    outside = grid[(grid < low - step) | (grid > high + step)]
    edges = np.sort([*outside, *np.linspace(low, high, 801)])
    return (edges[1:] + edges[:-1]) / 2, _compute_bin_densities(fit, index, edges)


def _compute_bin_densities(fit: BackendFit, index: int, edges: Array) -> Array:
    """Return the mean density between consecutive `edges`, from the CDF."""
    coefficient = fit.adapter.estimate_combination(np.eye(1, fit.design.column_count, index))
    return np.asarray(np.diff(coefficient.compute_cdf(edges[:, None])[:, 0]) / np.diff(edges))


def _draw_density(ax: Axes, fit: BackendFit, index: int, grid: Array) -> None:
    name = plot_style.format_label(fit.backend_name)
    if fit.adapter.draws is not None:
        low, high = _compute_density_range(fit, index)
        edges = np.linspace(low, high, 45)
        densities = _compute_bin_densities(fit, index, edges)
        color = plot_style.get_color(fit.backend_name)
        ax.stairs(densities, edges, fill=True, color=color, alpha=0.45, label=f"{name} draws")
        return
    family = ", ".join(
        filter(None, ["t" if fit.interval == "t" else "normal", fit.adapter.options.errors])
    )
    label = f"{name} posterior" if fit.prior else f"{name}: sampling ({family})"
    ax.plot(
        *_evaluate_density(fit, index, grid),
        **plot_style.get_line_style(fit.backend_name, label=label),
    )
