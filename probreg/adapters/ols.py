"""The `ols` back end: statsmodels' estimates, stored without its copies of the data."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from probreg.adapters.base import Backend, BackendOptions, NoiseEstimate
from probreg.adapters.conventions import UNBIASED
from probreg.adapters.frequentist import FrequentistAdapter
from probreg.adapters.linear_combination import ConfidenceDistribution
from probreg.adapters.robust_covariance import CLUSTER_TYPES, Sandwich
from probreg.adapters.statistics import Statistics
from probreg.backends.distributions import ScaledInverseChi2
from probreg.design.design import Design
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array
from probreg.linalg.cr2_leverage import find_unit_leverage_directions

if TYPE_CHECKING:
    from probreg.adapters.ols_standardized import StandardizedFit

_PEAK_COPY_COUNT = 6  # copies of the design matrix that statsmodels holds at its peak
_NEGLIGIBLE_BYTES = 2**26


class StatsmodelsConfidence(ConfidenceDistribution):
    """Takes quantiles and p-values from statsmodels, as an independent check of probreg's."""

    def compute_critical_value(self, level: float) -> Array:
        if isinstance(self.dof, float):
            return _get_cached_quantile(level, self.dof)
        return _compute_quantile(level, self.dof)

    def compute_p_values(self, statistics: Array) -> Array:
        from statsmodels.stats.contrast import ContrastResults

        return np.reshape(ContrastResults(t=statistics, df_denom=self.dof).pvalue, -1)


def _compute_quantile(level: float, dof: Array | float) -> Array:
    from statsmodels.stats.contrast import ContrastResults

    unit_contrast = ContrastResults(effect=np.zeros(np.size(dof)), sd=1.0, t=0.0, df_denom=dof)
    return np.asarray(unit_contrast.conf_int(1 - level)[:, 1])


_get_cached_quantile = cache(_compute_quantile)


@dataclass(frozen=True, eq=False)
class OlsAdapter(FrequentistAdapter):
    df_resid: float
    fit_statistics: Statistics
    distribution_class: ClassVar[type[ConfidenceDistribution]] = StatsmodelsConfidence

    @classmethod
    def from_design(cls, design: Design, options: BackendOptions) -> OlsAdapter:
        design.require_maximum(options.sigma)
        if not design.has_rows:
            raise CannotFitError("statsmodels needs the rows in memory, so ols cannot run.")
        required_bytes = _PEAK_COPY_COUNT * 8 * design.n * design.column_count
        try:
            _require_memory(required_bytes)
            return cls._fit_statsmodels(design, options)
        except MemoryError:
            raise CannotFitError(
                f"statsmodels needs about {required_bytes / 1e9:.1f} GB for these data, more than "
                "is free, so ols cannot run.",
                "mle gives the same estimates without it.",
            ) from None

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")  # an exact fit, or N = D
    def _fit_statsmodels(cls, design: Design, options: BackendOptions) -> OlsAdapter:
        from probreg.adapters.ols_standardized import StandardizedFit

        solution, sigma = design.solution, options.sigma
        standardized = StandardizedFit.from_rows(design.rows)
        results, loglik = standardized.results, standardized.compute_log_likelihood(sigma)
        rss, sigma2 = float(results.ssr), float(results.scale) if sigma is None else sigma**2
        # statsmodels reports the rounding error of an exact fit as if it were noise.
        if solution.is_exact and math.sqrt(rss) <= solution.rounding_error_bound:
            rss, sigma2, loglik = (0.0, 0.0, math.inf) if sigma is None else (0.0, sigma2, loglik)
        fit_statistics = Statistics.from_sums_of_squares(
            design, rss, float(results.ess), loglik, sigma
        )
        sandwich = (
            _compute_sandwich(design, options.errors, standardized, rss) if options.errors else None
        )
        theta, unscaled_factor = standardized.theta, standardized.unscaled_covariance_factor
        df_resid = float(results.df_resid)
        return cls(
            design, options, theta, unscaled_factor, sigma2, sandwich, df_resid, fit_statistics
        )

    @property
    def interval_type(self) -> str:
        return "t" if self.options.sigma is None else "z"

    @property
    def dof(self) -> float:
        return self.df_resid if self.options.sigma is None else math.inf

    def _estimate_unknown_noise(self, level: float) -> NoiseEstimate:
        lower, upper = ScaledInverseChi2(np.array(self.fit_statistics.rss), self.df_resid).interval(
            level
        )
        return NoiseEstimate(self.sigma2, float(lower), float(upper), self.df_resid)

    def compute_statistics(self) -> Statistics:
        return self.fit_statistics

    def build_native_result(self) -> object:
        from probreg.adapters.ols_native import build_native_results

        return build_native_results(self)


def _require_memory(required_bytes: int) -> None:
    if required_bytes > _NEGLIGIBLE_BYTES:
        import psutil

        if required_bytes > psutil.virtual_memory().available:
            raise MemoryError
        np.empty(required_bytes, dtype=np.uint8)  # never written: it tests only the process limit


def _compute_sandwich(
    design: Design, errors: str, standardized: StandardizedFit, rss: float
) -> Sandwich:
    """On orthonormal columns the bread is the identity, so statsmodels' covariance is the meat."""
    from statsmodels.stats.sandwich_covariance import cov_cluster

    from probreg.backends import ols

    basis = design.reorthonormalize(
        standardized.results.model.wexog @ standardized.standardized_factor
    )
    residuals = standardized.results.wresid if rss else np.zeros(len(basis))
    if errors in CLUSTER_TYPES:
        if errors == "CR2":  # statsmodels has no CR2, which is its sandwich on these residuals
            residuals = design.cluster_leverage.adjust_residuals(residuals)
        scores = basis * residuals[:, None], np.eye(design.column_count)
        meat = cov_cluster(scores, design.clusters, use_correction=errors == "CR1")
    else:
        # HC2 and HC3 divide by 1 − h. Duplicating a row of leverage 1 gives it leverage ½ and keeps
        # its residual 0, and no other row is affected.
        repeated_rows = (
            find_unit_leverage_directions(basis) if errors in ("HC2", "HC3") else basis[:0]
        )
        padded = (
            np.vstack([basis, repeated_rows]),
            np.append(residuals, np.zeros(len(repeated_rows))),
        )
        meat = ols.fit(*padded, None, False).get_robustcov_results(errors).cov_params()
    return Sandwich.from_meat(meat, basis, design, errors)


OLS = Backend("ols", OlsAdapter.from_design, UNBIASED, needs_rows=True, is_least_squares=True)
