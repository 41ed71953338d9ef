"""The prior and the posterior, as mean functions and as regions over two coefficients."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from probreg.adapters.backend_fit import BackendFit
from probreg.design.prediction_grids import AxisLimits, FixedValues, Slice
from probreg.errors import InputError, require_choice, require_count, require_number
from probreg.fitting.plots.predictions import select_plotted_rows
from probreg.fitting.plots.terms import select_default_pair
from probreg.linalg.arrays import Array
from probreg.random_streams import create_rng
from probreg.reconciliation.fit_group import FitGroup
from probreg.reporting import plot_style
from probreg.reporting.document import format_percent
from probreg.reporting.plot_style import format_label, label_axes

_MAX_LINES = 1000
_AXIS_HALF_WIDTH = 3.2  # in standard deviations
_MAX_WIDTH_RATIO = 25  # axes that spanned a wider prior would shrink the posterior to a point
_RANK_TOLERANCE = 1e-12
_STRIP_RADIUS = 1e3  # in half-widths of the axes: an ellipse this long appears as a strip
_ANGLES = np.linspace(0, 2 * math.pi, 401)
_COLORS = {
    "prior": plot_style.GRAY,
    "likelihood": plot_style.ORANGE,
    "posterior": plot_style.GREEN,
}


def plot_lines(
    group: FitGroup,
    ax: Axes,
    of: str = "posterior",
    draws: int = 20,
    x: str | None = None,
    xlim: AxisLimits | None = None,
    at: FixedValues | None = None,
    backend: str | None = None,
) -> None:
    """Each line is the mean response under one draw of the coefficients. The lines agree where
    the mean is well known, and they leave out the noise.
    """
    fit, grid = _select_bayesian_fit(group, backend), Slice.from_design(group.design, x, xlim, at)
    require_choice("distribution to draw from", of, ["posterior", "prior"])
    theta = _sample_coefficients(fit, of, require_count("draws", draws, 1, _MAX_LINES))
    grid.set_ticks(ax)
    color = plot_style.GRAY if of == "prior" else plot_style.get_color(fit.backend_name)
    alpha = float(np.clip(3 / np.sqrt(len(theta)), 0.1, 0.8))
    ax.plot(
        grid.get_coordinates(),
        grid.build_matrix() @ theta.T,
        color=color,
        alpha=alpha,
        linewidth=1.2,
    )
    n = group.design.n
    if (
        of == "posterior" and n and not grid.fixed_values
    ):  # held variables would require adjusted points
        row_indices = select_plotted_rows(n)
        positions = grid.get_coordinates(grid.frame[grid.name].iloc[row_indices])
        y = group.design.rows.y[row_indices]
        ax.plot(positions, y, ".", color=plot_style.BLACK, markersize=10 if n < 100 else 4, mew=0)
    if xlim is not None:
        ax.set_xlim(*grid.get_coordinates()[[0, -1]])
    source = f"posterior, N = {n:,}" if of == "posterior" and n else "prior"
    label_axes(
        ax,
        f"Lines from the {source}",
        grid.format_label(),
        format_label(group.design.encoder.response),
    )


def _select_bayesian_fit(group: FitGroup, backend: str | None) -> BackendFit:
    names = [fit.backend_name for fit in group.bayesian_fits]
    if not names:
        raise InputError("Only the pymc and exact back ends have a prior and a posterior to draw.")
    return group.fits[require_choice("Bayesian back end", backend or names[-1], names)]


def _sample_coefficients(fit: BackendFit, distribution: str, count: int) -> Array:
    """Return `count` draws of θ from the "prior" or the "posterior"."""
    rng, prior = create_rng(fit.options.sampler_settings.seed, "lines"), fit.prior
    if distribution == "prior" and prior is not None:
        # Lines have no noise, so an improper prior on σ matters only if it scales the prior on θ.
        prior = prior if prior.family == "scaled" else prior.freeze_sigma(1)
        theta, _ = prior.draw(count, rng)
        return theta
    sample = fit.adapter.sample()
    return np.asarray(sample.reference_theta + rng.permutation(sample.pooled_deviations)[:count])


def plot_joint(
    group: FitGroup,
    ax: Axes,
    terms: list[str] | None = None,
    xlim: AxisLimits | None = None,
    ylim: AxisLimits | None = None,
    backend: str | None = None,
) -> None:
    """The prior, the likelihood and the posterior over two coefficients, at one value of σ and
    with any other coefficients left free. A strip says nothing of the direction along it.
    """
    fit, all_terms = _select_bayesian_fit(group, backend), group.design.terms
    pair = [
        plot_style.find_term_index(all_terms, name) for name in terms or select_default_pair(group)
    ]
    if len(set(pair)) != 2 or len(pair) != 2:
        raise InputError("This plot needs two coefficients. Name them with terms=[..., ...].")
    sigma, kernels = _compute_kernels(fit, pair)
    sample = fit.adapter.sample()
    draws = sample.reference_theta[pair] + sample.pooled_deviations[:, pair]
    axis_limits = _compute_axis_limits(kernels, draws, {"xlim": xlim, "ylim": ylim})
    for name, kernel in kernels.items():
        if kernel.rank:
            _draw_region(ax, name, kernel, fit.level, axis_limits)
        else:
            reason = "flat" if len(all_terms) == 2 else "flat, with the rest free"
            plot_style.add_legend_note(ax, [name], reason)
    if "posterior" not in kernels:
        color = plot_style.get_color(fit.backend_name)
        ax.plot(*draws.T, ".", color=color, markersize=3, alpha=0.4, mew=0)
        ax.plot([], [], ".", color=color, label="posterior draws, over all σ")
        plot_style.add_legend_note(ax, ["prior"], "not normal, not drawn")
    ax.set(xlim=axis_limits[0], ylim=axis_limits[1])
    title = f"{format_percent(fit.level)} regions, N = {fit.design.n:,}, given σ = {sigma:.3g}"
    x_label, y_label = (plot_style.label_coefficient(all_terms[index]) for index in pair)
    label_axes(ax, title, x_label, y_label)


@dataclass(frozen=True, eq=False)
class _GaussianKernel:
    """exp(−½‖rows·θ − target‖²) over two coefficients: flat at rank 0, and a ridge at rank 1."""

    rows: Array
    target: Array

    @classmethod
    def from_marginal(cls, pair: list[int], rows: Array, target: Array) -> Self:
        """Profile out all coefficients but `pair`. For a Gaussian, that equals marginalizing."""
        norms = np.linalg.norm(rows, axis=0)
        scaled = rows / np.where(norms > 0, norms, 1)
        nuisance = np.delete(scaled, pair, axis=1)
        residuals = np.column_stack([scaled[:, pair], target])
        residuals -= nuisance @ np.linalg.lstsq(nuisance, residuals)[0]
        u, singular_values, vt = np.linalg.svd(residuals[:, :2], full_matrices=False)
        is_nonzero = singular_values > _RANK_TOLERANCE
        marginal_rows = singular_values[is_nonzero, None] * vt[is_nonzero] * norms[pair]
        return cls(marginal_rows, residuals[:, 2] @ u[:, is_nonzero])

    @property
    def rank(self) -> int:
        return len(self.rows)

    @property
    def mode(self) -> Array:
        """This and `sd` require rank 2."""
        return np.linalg.solve(self.rows, self.target)

    @property
    def sd(self) -> Array:
        return np.asarray(np.linalg.norm(np.linalg.inv(self.rows), axis=1))

    def compute_contour(self, level: float, axis_limits: Array) -> Array:
        """Return the boundary of the region with probability `level`, with shape (2, K)."""
        midpoint, half_width = axis_limits.mean(axis=1), np.ptp(axis_limits, axis=1) / 2
        u, singular_values, vt = np.linalg.svd(self.rows * half_width)
        center = (self.target - self.rows @ midpoint) @ u / singular_values @ vt[: self.rank]
        radii = np.full(2, _STRIP_RADIUS)
        radii[: self.rank] = math.sqrt(special.chdtri(self.rank, 1 - level)) / singular_values
        points = center + np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * radii @ vt
        return np.asarray((midpoint + half_width * points).T)


def _compute_kernels(fit: BackendFit, pair: list[int]) -> tuple[float, dict[str, _GaussianKernel]]:
    """Return σ, and those of the prior, likelihood and posterior that are Gaussian given σ.

    σ is its posterior median, unless it is known. The posterior's rows stack the other two's.
    """
    prior, qr_factor = fit.prior, fit.design.get_qr_factor()
    assert prior is not None
    sigma = prior.sigma.fixed_value or math.sqrt(fit.adapter.estimate_noise(1e-6).lower)
    likelihood_system = qr_factor.x / sigma, qr_factor.y / sigma
    if not prior.is_gaussian:
        return sigma, {"likelihood": _GaussianKernel.from_marginal(pair, *likelihood_system)}
    prior_system = [part / sigma for part in prior.get_pseudo_observations(sigma)]
    stacked = [np.concatenate(parts) for parts in zip(prior_system, likelihood_system, strict=True)]
    systems = {"prior": prior_system, "likelihood": likelihood_system, "posterior": stacked}
    return sigma, {
        name: _GaussianKernel.from_marginal(pair, *system) for name, system in systems.items()
    }


def _compute_axis_limits(
    kernels: dict[str, _GaussianKernel], draws: Array, user_limits: dict[str, AxisLimits | None]
) -> Array:
    """Return (low, high) for each axis, spanning the posterior and any kernel that is near it."""
    corners = list(np.quantile(draws, [0.005, 0.995], axis=0))
    max_widths = _MAX_WIDTH_RATIO * (corners[1] - corners[0])
    for kernel in (kernel for kernel in kernels.values() if kernel.rank == 2):
        half_width = _AXIS_HALF_WIDTH * kernel.sd
        bounds = [kernel.mode - half_width, kernel.mode + half_width]
        if (np.ptp([*corners, *bounds], axis=0) < max_widths).all():
            corners += bounds
    axis_limits = np.column_stack([np.min(corners, axis=0), np.max(corners, axis=0)])
    for axis, (name, limits) in enumerate(user_limits.items()):
        if limits is not None:
            if np.shape(np.asarray(limits, object)) != (2,):
                raise InputError(f"{name} must be a pair, (low, high), not {limits!r}.")
            low = require_number(f"The start of {name}", limits[0])
            axis_limits[axis] = low, require_number(f"The end of {name}", limits[1], low)
    return axis_limits


def _draw_region(
    ax: Axes, name: str, kernel: _GaussianKernel, level: float, axis_limits: Array
) -> None:
    color, contour = _COLORS[name], kernel.compute_contour(level, axis_limits)
    alpha = 0.5 if name == "posterior" else 0.15
    ax.fill(*contour, facecolor=(color, alpha), edgecolor=color, linewidth=1.6, label=name)
    if kernel.rank == 2:
        ax.plot(*kernel.mode, "+", color=color if name != "posterior" else plot_style.BLACK)
