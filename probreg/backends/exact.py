"""The exact posterior, which is the reference that the sampler's draws are tested against.

Given σ, θ is Gaussian, and is found by least squares on the data augmented with the prior's
pseudo-observations. Under a conjugate prior σ is integrated out analytically, which gives a t
distribution. Under any other prior on σ the integral is computed by quadrature, to 10 digits.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.backends.conditional_posterior import ConditionalPosterior
from probreg.backends.distributions import Marginals, NormalMixture, ScaledInverseChi2, StudentT
from probreg.backends.quadrature import KnownSigma, SigmaGrid
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.qr_factor import QRFactor
from probreg.priors import ResolvedPrior
from probreg.priors.distributions import get_conjugate_sum_of_squares
from probreg.priors.propriety import require_posterior


@dataclass(frozen=True, eq=False)
class Posterior[MarginalType: Marginals](ABC):
    """`mean`, `covariance`, `sigma2` and `log_evidence` are in the units of the data."""

    conditional: ConditionalPosterior

    @property
    def reference_theta(self) -> Array:
        """A θ near the posterior mean. Deviations from it keep a narrow posterior accurate."""
        return self.conditional.qr_factor.reference_theta

    @property
    def dof(self) -> float:
        return self.conditional.prior.compute_posterior_dof(self.conditional.qr_factor.n)

    @property
    def mean(self) -> Array:
        return np.asarray(
            self.reference_theta
            + self.compute_deviation_marginals(np.eye(len(self.reference_theta))).mean
        )

    @property
    def covariance(self) -> Array:
        """The covariance of θ. It is valid only between coefficients with a finite variance."""
        return np.asarray(self.covariance_factor @ self.covariance_factor.T)

    @property
    @abstractmethod
    def covariance_factor(self) -> Array:
        """A matrix L such that the covariance is LLᵀ."""

    @property
    @abstractmethod
    def sigma2(self) -> Marginals: ...

    @abstractmethod
    def compute_deviation_marginals(self, x: Array) -> MarginalType:
        """Return the distribution of xᵀ(θ − reference_theta), for each row of `x`."""

    @abstractmethod
    def add_noise(self, means: MarginalType, weights: Array) -> MarginalType:
        """Return the predictive distributions: `means` plus noise of variance σ²/`weights`."""

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log marginal likelihood, ln p(y): up to a constant if the prior is improper."""

    @property
    @abstractmethod
    def log_sigma_location_scale(self) -> tuple[float, float]:
        """The approximate posterior mean and standard deviation of ln σ."""

    @abstractmethod
    def draw_sigma(self, size: int, rng: np.random.Generator) -> Array: ...

    @property
    def antimodes(self) -> Array:
        """The values of σ² at the minima of the density between its modes."""
        return np.empty(0)


@dataclass(frozen=True, eq=False)
class ConjugatePosterior(Posterior[StudentT]):
    """σ² | y ~ InvGamma(m/2, S/2) and θ | y ~ t_m(mean, (S/m)·V).

    The mean, S and V are the θ̂, RSS and (XᵀX)⁻¹ of the augmented data. The reference prior
    adds no pseudo-observations, and has m = N − D.
    """

    @property
    def sum_of_squares(self) -> float:
        from_sigma_prior = get_conjugate_sum_of_squares(self.conditional.prior.sigma) or 0.0
        return self.conditional.rss + from_sigma_prior

    @property
    def sigma2(self) -> ScaledInverseChi2:
        return ScaledInverseChi2(np.array([self.sum_of_squares]), self.dof)

    def compute_deviation_marginals(self, x: Array) -> StudentT:
        leverage = compute_squared_norms(x @ self.conditional.basis)
        scale = np.sqrt(self.sum_of_squares / self.dof * leverage)
        return StudentT(x @ self.conditional.offset, scale, self.dof)

    def add_noise(self, means: StudentT, weights: Array) -> StudentT:
        noise = self.sum_of_squares / self.dof / weights
        return replace(means, scale=np.sqrt(means.scale**2 + noise))

    @property
    def covariance_factor(self) -> Array:
        sigma2 = self.sigma2.mean.item() if self.dof > 2 else math.nan
        return math.sqrt(sigma2) * self.conditional.basis

    @property
    def log_evidence(self) -> float:
        # p(y) = p(y, ln σ) / p(ln σ | y) at any σ. Take σ² = S/m.
        shape, (log_sigma, _) = self.dof / 2, self.log_sigma_location_scale
        log_posterior = math.log(2) + shape * math.log(shape) - shape - math.lgamma(shape)
        return float(self.conditional.compute_log_joint(np.array([log_sigma]))[0]) - log_posterior

    @property
    def log_sigma_location_scale(self) -> tuple[float, float]:
        return math.log(self.sum_of_squares / self.dof) / 2, 1 / math.sqrt(2 * self.dof)

    def draw_sigma(self, size: int, rng: np.random.Generator) -> Array:
        return np.sqrt(self.sum_of_squares / rng.chisquare(self.dof, size))


@dataclass(frozen=True, eq=False)
class QuadraturePosterior(Posterior[NormalMixture]):
    """A mixture of the conditional Gaussians p(θ | σ, y) over a quadrature grid of σ."""

    grid: SigmaGrid | KnownSigma

    @property
    def sigma2(self) -> Marginals:
        return self.grid

    @cached_property
    def _conditional_moments(self) -> tuple[Array, Array]:
        return self.conditional.compute_means(self.grid.sigma), self.conditional.compute_variances(
            self.grid.sigma
        )

    def compute_deviation_marginals(self, x: Array) -> NormalMixture:
        conditional, (means, variances) = self.conditional, self._conditional_moments
        loadings = x @ conditional.basis
        dof = conditional.prior.compute_tail_indices(x, conditional.qr_factor)
        component_means = (x @ conditional.offset)[:, None] + loadings @ means.T
        return NormalMixture(component_means, loadings**2 @ variances.T, self.grid.weights, dof)

    def add_noise(self, means: NormalMixture, weights: Array) -> NormalMixture:
        noise = self.grid.sigma**2 / weights[:, None]
        return replace(means, variances=means.variances + noise, dof=np.full(len(noise), self.dof))

    @property
    def covariance_factor(self) -> Array:
        basis, weights = self.conditional.basis, self.grid.weights
        means, variances = self._conditional_moments
        within = basis * np.sqrt(weights @ variances)
        between = basis @ (means - weights @ means).T * np.sqrt(weights)
        return np.hstack([within, between])

    @property
    def log_evidence(self) -> float:
        return self.grid.log_normalizer

    @property
    def log_sigma_location_scale(self) -> tuple[float, float]:
        log_sigma, weights = np.log(self.grid.sigma), self.grid.weights
        location = float(weights @ log_sigma)
        return location, math.sqrt(weights @ (log_sigma - location) ** 2)

    def draw_sigma(self, size: int, rng: np.random.Generator) -> Array:
        return np.sqrt(self.grid.compute_quantiles(rng.uniform(size=size)))

    @property
    def antimodes(self) -> Array:
        return self.grid.antimodes


AnyPosterior = ConjugatePosterior | QuadraturePosterior


def compute_posterior(qr_factor: QRFactor, prior: ResolvedPrior) -> AnyPosterior:
    """Return the posterior in closed form if `prior` is conjugate, and by quadrature otherwise."""
    require_posterior(qr_factor, prior)
    if not prior.is_gaussian:
        raise CannotFitError(
            f"The prior {prior.name} has no exact posterior, because it is not normal on every "
            "coefficient.",
            "Only the pymc back end can fit it.",
        )
    conditional = ConditionalPosterior.from_prior(qr_factor, prior)
    if prior.is_conjugate:
        return ConjugatePosterior(conditional)
    if prior.sigma.fixed_value:
        return QuadraturePosterior(
            conditional, KnownSigma(conditional.compute_log_joint, prior.sigma.fixed_value)
        )
    dof, sigma_prior = prior.compute_posterior_dof(qr_factor.n), prior.sigma
    grid = SigmaGrid.from_log_density(
        conditional.compute_log_joint,
        qr_factor.residual_scale,
        dof,
        sigma_prior.log_support,
        sigma_prior.min_feature_width,
    )
    return QuadraturePosterior(conditional, grid)
