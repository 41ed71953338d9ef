"""The Bayesian back ends: `exact` (closed form or quadrature) and `pymc` (MCMC)."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.adapters.base import Adapter, Backend, BackendOptions, NoiseEstimate
from probreg.adapters.conventions import PLUG_IN, POSTERIOR_MEAN, Convention
from probreg.adapters.linear_combination import (
    ExactCombination,
    SampledCombination,
    compute_interval_limits,
)
from probreg.backends import exact
from probreg.backends.distributions import mask_undefined_variance
from probreg.design.design import Design
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.mcmc import nuts
from probreg.mcmc.draws import Draws, compute_mcse
from probreg.priors import ResolvedPrior
from probreg.priors.propriety import require_posterior
from probreg.random_streams import create_rng


def _get_prior(options: BackendOptions) -> ResolvedPrior:
    assert options.prior is not None, "a back end that takes a prior is always given one"
    return options.prior


@dataclass(frozen=True, eq=False)
class BayesianAdapter(Adapter):
    @property
    def interval_type(self) -> str:
        return "credible"

    @property
    def prior(self) -> ResolvedPrior:
        return _get_prior(self.options)

    @property
    def convention(self) -> Convention | None:
        return PLUG_IN if self.prior.sigma.is_estimated else None

    @property
    def notes(self) -> tuple[str, ...]:
        return self.prior.notes

    def estimate_noise(self, level: float) -> NoiseEstimate:
        estimate = self._summarize_sigma2(level)
        if self.prior.sigma.is_estimated:  # a zero-width interval would imply that σ is known
            return NoiseEstimate(estimate.value, math.nan, math.nan)
        return estimate

    @abstractmethod
    def _summarize_sigma2(self, level: float) -> NoiseEstimate:
        """Return the posterior mean of σ² and its credible interval."""


@dataclass(frozen=True, eq=False)
class ExactAdapter(BayesianAdapter):
    exact_posterior: exact.AnyPosterior

    @classmethod
    def from_design(cls, design: Design, options: BackendOptions) -> ExactAdapter:
        prior = _get_prior(options)
        return cls(design, options, exact.compute_posterior(design.get_qr_factor(prior), prior))

    @property
    def posterior(self) -> exact.AnyPosterior:
        return self.exact_posterior

    def build_native_result(self) -> exact.AnyPosterior:
        return self.exact_posterior

    def estimate_combination(self, rows: Array | None) -> ExactCombination:
        rows = np.eye(self.design.column_count) if rows is None else rows
        return ExactCombination(
            self.exact_posterior, rows, self.exact_posterior.compute_deviation_marginals(rows)
        )

    def _summarize_sigma2(self, level: float) -> NoiseEstimate:
        sigma2 = self.exact_posterior.sigma2
        lower, upper = sigma2.interval(level)
        divisor = (
            max(self.exact_posterior.dof - 2, 0)
            if self.prior.has_rss_over_chi2_posterior
            else math.nan
        )
        return NoiseEstimate(sigma2.mean.item(), lower.item(), upper.item(), divisor)

    def sample(self) -> Draws:
        settings = self.options.sampler_settings
        shape, rng = (settings.chains, settings.draws), create_rng(settings.seed, "posterior")
        sigma = self.exact_posterior.draw_sigma(math.prod(shape), rng)
        deviations = self.exact_posterior.conditional.draw(sigma, rng)
        return Draws(
            self.exact_posterior.reference_theta,
            deviations.reshape(*shape, -1),
            sigma.reshape(shape),
        )

    @property
    def prediction_block_size(self) -> int:
        return super().prediction_block_size if self.prior.is_conjugate else 1024


@dataclass(frozen=True, eq=False)
class DrawsAdapter(BayesianAdapter):
    """Computes every estimate from the draws. The prior determines only which moments exist."""

    posterior_draws: Draws

    @classmethod
    def from_design(cls, design: Design, options: BackendOptions) -> DrawsAdapter:
        prior, settings = _get_prior(options), options.sampler_settings
        qr_factor = design.get_qr_factor(prior)
        require_posterior(qr_factor, prior)
        settings.check_storage_limit(design.column_count)
        options = replace(
            options, sampler_settings=(settings := settings.resolve_target_accept(qr_factor, prior))
        )
        rows = design.rows if settings.uses_rows(design.n, design.has_rows) else None
        return cls(design, options, nuts.sample_posterior(qr_factor, prior, rows, settings))

    @property
    def draws(self) -> Draws:
        return self.posterior_draws

    def sample(self) -> Draws:
        return self.posterior_draws

    def build_native_result(self) -> object:
        from probreg.adapters.inference_data import PyMCObjects

        return PyMCObjects(self.design, self.prior, self.posterior_draws)

    @property
    def _noise_dof(self) -> float:
        return self.prior.compute_posterior_dof(self.design.n)

    def estimate_combination(self, rows: Array | None) -> SampledCombination:
        rows = np.eye(self.design.column_count) if rows is None else rows
        draws = self.posterior_draws
        return SampledCombination(
            draws,
            origin=rows @ draws.reference_theta,
            deviations=rows @ draws.pooled_deviations.T,
            mean=rows @ draws.mean,
            sample_variance=compute_squared_norms(rows @ draws.covariance_factor),
            dof=self.prior.compute_tail_indices(rows, self.design.qr_factor),
            noise_dof=self._noise_dof,
        )

    def _summarize_sigma2(self, level: float) -> NoiseEstimate:
        sigma2 = self.posterior_draws.sigma.reshape(1, -1) ** 2
        mean = float(sigma2.mean()) if self._noise_dof > 2 else math.inf
        lower, upper = compute_interval_limits(sigma2, level)
        return NoiseEstimate(mean, lower.item(), upper.item())

    @cached_property
    def noise_mcse(self) -> float:
        if self.posterior_draws.has_fixed_sigma:
            return 0.0
        error = compute_mcse(self.posterior_draws.sigma[..., None] ** 2)
        return float(mask_undefined_variance(error, self._noise_dof / 2).item())

    @property
    def prediction_block_size(self) -> int:
        return max(2**18 // self.posterior_draws.sigma.size, 1)


PYMC = Backend("pymc", DrawsAdapter.from_design, POSTERIOR_MEAN, takes_prior=True, is_sampler=True)
EXACT = Backend(
    "exact", ExactAdapter.from_design, POSTERIOR_MEAN, takes_prior=True, is_least_squares=True
)
