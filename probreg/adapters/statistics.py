"""Goodness-of-fit statistics at the maximum of the likelihood, common to all back ends."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from probreg.backends import mle
from probreg.design.design import Design
from probreg.linalg.rank import compute_null_space


@dataclass(frozen=True)
class Statistics:
    """AIC and BIC count an estimated σ as a parameter, as R does. The F test is model-based.

    Where the likelihood has no unique maximum, all but the counts are nan.
    """

    n: int
    rank: int
    n_dropped: int
    df_resid: int
    rss: float = math.nan
    loglik: float = math.nan
    aic: float = math.nan
    bic: float = math.nan
    r_squared: float = math.nan  # about the mean, or about 0 without an intercept
    adj_r_squared: float = math.nan
    f_statistic: float = math.nan
    exact_fit: bool = False
    f_p_value: float = math.nan
    residual_std_error: float = math.nan  # √(RSS/(N − D))

    @classmethod
    def from_sums_of_squares(
        cls, design: Design, rss: float, explained_ss: float, loglik: float, sigma: float | None
    ) -> Statistics:
        solution = design.solution
        n, dof, slope_count = solution.n, solution.dof, solution.column_count - solution.intercept
        if not slope_count or math.sqrt(max(explained_ss, 0)) <= solution.rounding_error:
            explained_ss = 0.0
        parameter_count = solution.column_count + 1 if sigma is None else solution.column_count
        with np.errstate(divide="ignore", invalid="ignore"):
            r_squared, s2 = np.divide([explained_ss, rss], [explained_ss + rss, dof])
            adj_r_squared = 1 - (1 - r_squared) * (n - solution.intercept) / dof
            f_statistic = explained_ss / s2 / slope_count
        return cls(
            n=n,
            rank=solution.column_count,
            n_dropped=design.n_dropped,
            df_resid=dof,
            rss=rss,
            loglik=loglik,
            aic=2 * parameter_count - 2 * loglik,
            bic=math.log(n) * parameter_count - 2 * loglik,
            r_squared=float(r_squared),
            adj_r_squared=float(adj_r_squared),
            f_statistic=float(f_statistic),
            exact_fit=rss == 0,
            f_p_value=float(special.fdtrc(slope_count, dof, f_statistic)),
            residual_std_error=math.sqrt(s2),
        )


def compute_likelihood_statistics(design: Design, sigma: float | None = None) -> Statistics:
    """Return the statistics from the `mle` log-likelihood, at the known `sigma` or at σ̂."""
    if not design.has_maximum(sigma):
        rank = design.column_count - len(compute_null_space(design.qr_factor.x))
        return Statistics(design.n, rank, design.n_dropped, design.n - rank)
    solution = design.solution
    loglik, evaluated_sigma = math.inf, sigma or math.sqrt(solution.rss / solution.n)
    if evaluated_sigma:  # residuals computed relative to θ̂ avoid cancellation
        x, y = solution.qr_factor.x, solution.qr_factor.r[:, -1]
        loglik = mle.log_likelihood(x, y, solution.theta_remainder, evaluated_sigma, solution.n)
        loglik += solution.log_weight_sum / 2
    return Statistics.from_sums_of_squares(
        design, solution.rss, solution.explained_sum_of_squares, loglik, sigma
    )
