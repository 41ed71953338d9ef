"""The likelihood's shape, and the confidence ellipse that it implies."""

import math
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.linear_combination import ConfidenceDistribution, Ellipsoid
from probreg.adapters.mle import MLE, compute_profile_path, compute_relative_log_likelihood
from probreg.adapters.ols import OLS
from probreg.backends.distributions import compute_critical_value
from probreg.errors import InputError
from probreg.fitting.plots.terms import select_default_pair, select_term
from probreg.linalg.arrays import Array
from probreg.reconciliation.fit_group import FitGroup
from probreg.reporting import plot_style
from probreg.reporting.document import format_percent
from probreg.reporting.plot_style import Terms, label_axes

_CONTOUR_LEVELS = (-8, -4, -2, -1, -0.25)
_CONTOUR_COLORS = ("#F4F4F4", "#E6E6E6", "#D6D6D6", "#C4C4C4", "#B0B0B0")


def _fit_maximum_likelihood(group: FitGroup, ax: Axes) -> BackendFit:
    """Fit with model-based errors, or raise if the likelihood has no maximum in both θ and σ."""
    options = group.options
    if options.sigma is not None:
        raise InputError(
            "With σ known the log-likelihood is exactly a parabola. Try plot('posterior')."
        )
    if group.design.require_maximum().is_exact:
        raise InputError("The fit is exact, so the likelihood has no maximum. Try plot('fit').")
    if options.errors:
        plot_style.add_legend_note(ax, [f"{options.errors} errors"], "not used here")
    return fit_backend(replace(options, errors=None), group.design, MLE)


def _trace_profile_path(fit: BackendFit, index: int, steps: Array) -> Array:
    """Return θ with coefficient `index` moved by `steps` standard errors and the rest profiled."""
    std_error = math.sqrt(fit.adapter.coefficients.variance[index])
    return compute_profile_path(fit.design.solution, index, steps * std_error)


def plot_likelihood(group: FitGroup, ax: Axes, term: str | None = None) -> None:
    """The log-likelihood over one coefficient and σ, with the other coefficients profiled out.
    OLS's σ lies above the maximum, since its divisor of RSS is smaller.
    """
    fit, index = _fit_maximum_likelihood(group, ax), select_term(group, term)
    solution = fit.design.solution
    sigma_mle = math.sqrt(fit.adapter.estimate_noise(fit.level).value)
    theta = _trace_profile_path(fit, index, np.linspace(-5, 5, 101))
    sigma = sigma_mle * np.exp(np.linspace(-3.5, 5.5, 101) / math.sqrt(2 * solution.n))
    surface = theta[:, index], sigma, compute_relative_log_likelihood(solution, theta, sigma)
    ax.contourf(*surface, [*_CONTOUR_LEVELS, 0.01], colors=_CONTOUR_COLORS)
    contours = ax.contour(
        *surface, _CONTOUR_LEVELS, colors=plot_style.GRAY, linestyles="solid", linewidths=1
    )
    ax.clabel(contours, fmt=lambda level: f"−{-level:g}", fontsize=10, colors=plot_style.BLACK)
    estimate = solution.theta[index]
    ax.plot(
        estimate,
        sigma_mle,
        **plot_style.get_marker_style(MLE.name, markersize=10, label="maximum: σ = √(RSS/N)"),
    )
    ax.plot(
        estimate,
        solution.s,
        **plot_style.get_marker_style(OLS.name, label="ols: σ = √(RSS/(N − D))"),
    )
    label_axes(
        ax, "Log-likelihood below its maximum", plot_style.label_coefficient(fit.terms[index]), "σ"
    )


def plot_profile(group: FitGroup, ax: Axes, term: str | None = None) -> None:
    """The log-likelihood maximized over all other parameters, and the quadratic approximation
    behind Wald's interval. Each gives the interval in which it lies above the cut-off.
    """
    fit, index = _fit_maximum_likelihood(group, ax), select_term(group, term)
    theta = _trace_profile_path(fit, index, steps := np.linspace(-4, 4, 201))
    x = theta[:, index]
    log_likelihoods = compute_relative_log_likelihood(fit.design.solution, theta)
    ax.plot(x, log_likelihoods, color=plot_style.BLACK, linewidth=2.4, label="profile")
    ax.plot(x, -(steps**2) / 2, **plot_style.get_line_style(MLE.name, label="Wald's parabola"))
    cutoff = -(compute_critical_value(fit.level, math.inf) ** 2) / 2
    ax.axhline(
        cutoff, color=plot_style.GRAY, linestyle=":", label=f"{format_percent(fit.level)} cut-off"
    )
    x_label = plot_style.label_coefficient(fit.terms[index])
    label_axes(ax, "Profile log-likelihood", x_label, "log-likelihood below its maximum")


def plot_ellipse(group: FitGroup, ax: Axes, terms: Terms | None = None) -> None:
    """The pairs of values that a joint test of two coefficients would not reject, over any
    posterior draws. A tilt means that the two estimates are correlated.
    """
    design = group.design
    pair = plot_style.find_term_indices(
        design.terms, select_default_pair(group) if terms is None else terms
    )
    if len(pair) != 2:
        raise InputError("An ellipse needs two coefficients. Name them with terms=[..., ...].")
    regions = _compute_confidence_regions(group, pair)
    bayesian_fits = group.bayesian_fits
    if not (regions or bayesian_fits):
        raise InputError(
            "These two coefficients have no joint region: the fit is exact, or its errors leave "
            "their covariance unknown. Try plot('coefficients')."
        )
    for fit in bayesian_fits[:1]:
        sample, label = fit.adapter.sample(), f"{fit.backend_name} draws"
        draws = (sample.reference_theta + sample.pooled_deviations)[:, pair]
        for frequentist_fit, region in list(regions.items())[-1:]:
            label += f" ({region.contains(draws).mean():.1%} inside {frequentist_fit.backend_name})"
        ax.plot(
            *draws.T,
            ".",
            color=plot_style.get_color(fit.backend_name),
            markersize=4,
            alpha=0.4,
            mew=0,
        )
        ax.plot(
            [], [], ".", color=plot_style.get_color(fit.backend_name), markersize=10, label=label
        )
    angles = np.linspace(0, 2 * np.pi, 201)
    for fit, region in regions.items():
        boundary = region.center[:, None] + region.axes @ [np.cos(angles), np.sin(angles)]
        test_name = ", ".join(
            filter(None, ["F" if fit.interval == "t" else "Wald", group.options.errors])
        )
        ax.plot(
            *boundary,
            **plot_style.get_line_style(
                fit.backend_name, label=f"{plot_style.format_label(fit.backend_name)} ({test_name})"
            ),
        )
    drawn_backends = {fit.backend_name for fit in (*regions, *bayesian_fits)}
    plot_style.add_legend_note(
        ax, [name for name in group.fits if name not in drawn_backends], "no region"
    )
    title = (
        f"{format_percent(group.options.level)} confidence regions"
        if regions
        else "Posterior draws"
    )
    x_label, y_label = (plot_style.label_coefficient(design.terms[j]) for j in pair)
    label_axes(ax, title, x_label, y_label)


def _compute_confidence_regions(group: FitGroup, pair: list[int]) -> dict[BackendFit, Ellipsoid]:
    """Return each frequentist fit's confidence region, or else that of least squares."""
    design, options = group.design, group.options
    fits = [fit for fit in group.fits.values() if fit.prior is None]
    if not fits and design.has_maximum(options.sigma):
        fits = [fit_backend(options, design, OLS if design.has_rows else MLE)]
    regions, selector_rows = {}, np.array([np.eye(1, design.column_count, j)[0] for j in pair])
    for fit in fits:
        combination = fit.adapter.estimate_combination(selector_rows)
        if isinstance(combination, ConfidenceDistribution):
            test = combination.compute_joint_test()
            if test.df == 2 and not math.isnan(test.statistic):
                regions[fit] = combination.compute_confidence_region(options.level)
    return regions
