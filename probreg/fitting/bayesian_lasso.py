"""Under a Laplace prior the posterior mode is a lasso, and the posterior mean is not."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy  # which loads a subpackage on first use

from probreg.adapters.backend_fit import BackendFit
from probreg.linalg.arrays import Array
from probreg.linalg.least_squares import Solution
from probreg.penalized.centered_problem import CenteredProblem
from probreg.penalized.penalties import Lasso
from probreg.priors import ResolvedPrior


def tabulate_lasso_comparison(fits: Iterable[BackendFit]) -> dict[str, pd.DataFrame]:
    """Return the table "lasso", if a sampler ran under a Laplace prior and the mode exists."""
    for fit in fits:
        prior = fit.prior if fit.backend.is_sampler else None
        if prior and prior.family == "laplace" and fit.design.has_maximum(fit.options.sigma):
            return {"lasso": _tabulate_mode_and_lasso(fit, prior)}
    return {}


def _tabulate_mode_and_lasso(fit: BackendFit, prior: ResolvedPrior) -> pd.DataFrame:
    """Tabulate the posterior mean and mode, and the lasso at the α that the mode implies."""
    solution, first_slope = fit.design.solution, int(fit.design.solution.intercept)
    posterior_mean, rate = fit.coefficients["estimate"].to_numpy(), float(prior.rows.max())
    total_weight = fit.design.rows.precisions.sum() if fit.design.has_rows else solution.n
    problem = CenteredProblem.from_qr_factor(
        solution.r, solution.r @ solution.theta, total_weight, solution.intercept
    )
    slopes, sigma = _find_posterior_mode(
        solution, prior, rate, np.nan_to_num(posterior_mean[first_slope:])
    )
    # RSS/2σ² + rate·‖w‖₁ is the lasso's RSS/2N + α‖w‖₁ at this α.
    alpha = rate * sigma**2 / total_weight
    columns = {
        "posterior_mean": posterior_mean,
        "posterior_mode": problem.to_theta(slopes[None, None])[0, 0],
    }
    columns |= {"lasso": Lasso(alpha).fit(problem)[0, 0], "alpha": alpha}
    return pd.DataFrame({"term": fit.terms, **columns})


def _find_posterior_mode(
    solution: Solution, prior: ResolvedPrior, rate: float, initial_slopes: Array
) -> tuple[Array, float]:
    """Return the slopes and σ at the joint posterior mode in (θ, ln σ).

    Each slope is split into positive and negative parts, which makes the L1 penalty smooth for
    L-BFGS-B. The lasso's solver is not used, so the two results check each other.
    """
    n, first_slope = solution.n, int(solution.intercept)
    r, ols_slopes = solution.r[first_slope:, first_slope:], solution.theta[first_slope:]
    initial_rss = solution.rss + np.sum((r @ (initial_slopes - ols_slopes)) ** 2)
    initial_sigma = math.sqrt(initial_rss / n) or 1.0
    initial_sigma = prior.sigma.fixed_value or float(np.clip(initial_sigma, *prior.sigma.support))
    # The optimizer's parameters are in units of roughly one standard error.
    slope_scales, log_sigma_scale = initial_sigma / np.linalg.norm(r, axis=0), 1 / math.sqrt(2 * n)
    penalties = np.tile(rate * slope_scales, 2)

    def unpack_parameters(point: Array) -> tuple[Array, float]:
        positive_parts, negative_parts = np.split(point[:-1], 2)
        sigma = initial_sigma * math.exp(log_sigma_scale * point[-1])
        return slope_scales * (positive_parts - negative_parts), sigma

    def compute_loss_and_gradient(point: Array) -> tuple[float, Array]:
        slopes, sigma = unpack_parameters(point)
        residuals = r @ (slopes - ols_slopes)
        scaled_rss = (solution.rss + residuals @ residuals) / sigma**2
        log_priors = prior.sigma.compute_log_density(sigma * np.exp([-1e-5, 0, 1e-5]))
        prior_gradient = (log_priors[2] - log_priors[0]) / 2e-5  # a central difference in ln σ
        data_loss = (n - 1) * log_sigma_scale * point[-1] + scaled_rss / 2
        loss = data_loss + penalties @ point[:-1] - log_priors[1]
        slope_gradient = slope_scales * (residuals @ r) / sigma**2
        part_gradient = penalties + np.concatenate([slope_gradient, -slope_gradient])
        sigma_gradient = log_sigma_scale * (n - 1 - scaled_rss - prior_gradient)
        return float(loss), np.append(part_gradient, sigma_gradient)

    signed_slopes = np.concatenate([initial_slopes, -initial_slopes]) / np.tile(slope_scales, 2)
    initial_point = np.append(np.maximum(signed_slopes, 0), 0)
    max_log_ratio = 0 if prior.sigma.fixed_value else 20
    log_ratios = np.subtract(prior.sigma.log_support, math.log(initial_sigma))
    sigma_bounds = np.clip(log_ratios, -max_log_ratio, max_log_ratio) / log_sigma_scale
    bounds = [(0, None)] * len(signed_slopes) + [tuple(sigma_bounds)]
    options = {"ftol": 0, "gtol": 1e-9, "maxcor": 50}
    optimum = scipy.optimize.minimize(
        compute_loss_and_gradient, initial_point, jac=True, bounds=bounds, options=options
    )
    return unpack_parameters(optimum.x)
