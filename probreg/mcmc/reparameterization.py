"""Transform the data and the prior to coordinates in which the posterior is nearly N(0, I).

NUTS samples (z, u). These map to ln σ and to φ, the centered and whitened coefficients. In each
function, `xp` is `numpy` or `pytensor.tensor`.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from probreg.linalg import extended_precision
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor
from probreg.linalg.rows import Rows
from probreg.mcmc.bounds import (
    NO_BOUNDS,
    Bounds,
    Tensor,
    apply_soft_clip,
    build_bounds,
    replace_infinite_bounds,
)
from probreg.mcmc.gaussian_approximation import approximate_posterior
from probreg.priors.coefficient_distributions import COEFFICIENT_PRIOR_TYPES, CoefficientPrior
from probreg.priors.distributions import Known, SigmaPrior
from probreg.priors.resolved import Family, ResolvedPrior


class GraphSpec(NamedTuple):
    """The properties of a prior that determine the graph. Each distinct value is compiled once."""

    family: Family
    sigma_type: type[SigmaPrior]
    # For the family "mixed". One graph for all distributions takes three times as long to compile.
    component_types: tuple[type[CoefficientPrior], ...] = ()
    bounded_count: int = 0  # of components with a bound; 2 means two or more

    @classmethod
    def from_prior(cls, prior: ResolvedPrior) -> GraphSpec:
        sigma_type = Known if prior.sigma.fixed_value else type(prior.sigma)
        if prior.family != "mixed":
            return cls(prior.family, sigma_type)
        component_types = sorted({type(component) for component in prior.components}, key=repr)
        bounded_count = min(prior.bounded_component_count, 2)
        return cls(prior.family, sigma_type, tuple(component_types), bounded_count)


class ModelData(NamedTuple):
    """The numerical inputs of the graph. σ and y are in units of `typical_sigma`."""

    typical_sigma: Tensor
    log_sigma_sd: Tensor
    omitted_row_count: Tensor  # N, minus the number of data rows in x
    sigma_parameters: Tensor  # of the prior on σ
    data_precision: Tensor  # (D,): of each φᵢ given σ, at the typical σ
    prior_precision: Tensor  # (D,)
    prior_gradient: Tensor  # (D,): at φ = 0, where the likelihood's gradient cancels it
    prior_target: Tensor  # (k,)
    response: Tensor  # (rows,)
    prior_rows: Tensor  # (k, D)
    x: Tensor  # (rows, D)
    min_u: Tensor  # the support of the prior on σ
    max_u: Tensor
    # The remaining fields are for the family "mixed".
    type_indices: Tensor  # (k,): each component's index in COEFFICIENT_PRIOR_TYPES
    component_parameters: Tensor  # (the maximum parameter count, k)
    lower_bounds: Tensor  # this and the following are the fields of `Bounds`
    upper_bounds: Tensor
    nearest_mask: Tensor
    softness: Tensor
    phi_slopes: Tensor
    value_slopes: Tensor

    def constrain_u(self, u: Tensor, xp: ModuleType) -> tuple[Tensor, Tensor]:
        """Map `u` into the support of the prior on σ. Return it and the log Jacobian."""
        return apply_soft_clip(u, self.min_u, self.max_u, 1.0, xp)

    def constrain_phi(
        self, phi: Tensor, log_sd: Tensor, bounded_count: int, xp: ModuleType
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Map `phi` into the prior's support. Return it, the components and the log Jacobian."""
        bounds = Bounds(*(getattr(self, name) for name in Bounds._fields))
        values = phi @ self.prior_rows.T - self.prior_target
        first_log_jacobian = later_log_jacobian = 0
        if bounded_count:
            phi, values, first_log_jacobian = bounds.apply_first_stage(
                phi, values, self.prior_rows, xp.exp(log_sd), xp
            )
        if bounded_count > 1:
            phi, values, later_log_jacobian = bounds.apply_later_stages(phi, values, xp)
        return phi, values, first_log_jacobian + later_log_jacobian

    def transform_point(
        self, z: Tensor, u: Tensor, family: Family, xp: ModuleType
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return φ, ln σ and ln |∂φᵢ/∂zᵢ| at the sampler's point (z, u)."""
        log_sigma = self.log_sigma_sd * u
        if family == "scaled":
            return xp.exp(log_sigma) * z, log_sigma, log_sigma
        # Standardize by the mean and sd of θ given σ. Otherwise the posterior would be a funnel.
        sigma2 = xp.exp(2 * log_sigma)
        precision = self.data_precision + self.prior_precision * sigma2
        log_sd = log_sigma - xp.log(precision) / 2
        mean = self.prior_gradient * (sigma2 - 1) / precision
        return mean + xp.exp(log_sd) * z, log_sigma, log_sd


@dataclass(frozen=True, eq=False)
class Reparameterization:
    """θ = reference_theta + offset + typical_sigma·basis·φ."""

    spec: GraphSpec
    data: ModelData
    offset: Array
    basis: Array

    def to_parameters(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return θ − reference_theta and σ, for z of shape (..., D) and u of shape (...)."""
        u, _ = self.data.constrain_u(u, np)
        phi, log_sigma, log_sd = self.data.transform_point(z, u[..., None], self.spec.family, np)
        if self.spec.bounded_count:
            phi, _, _ = self.data.constrain_phi(phi, log_sd, self.spec.bounded_count, np)
        deviations = phi @ (self.data.typical_sigma * self.basis.T)
        return self.offset + deviations, self.data.typical_sigma * np.exp(log_sigma[..., 0])


def build_reparameterization(
    qr_factor: QRFactor, prior: ResolvedPrior, rows: Rows | None
) -> Reparameterization:
    """Whiten the posterior. The likelihood uses `rows`, or `qr_factor` if `rows` is None."""
    posterior = approximate_posterior(qr_factor, prior)
    conditional = posterior.conditional
    log_sigma, log_sigma_sd = posterior.log_sigma_location_scale
    sigma = prior.sigma.fixed_value or math.exp(log_sigma)
    [mean], basis = conditional.compute_means(np.array([sigma])), conditional.basis
    offset = conditional.offset + basis @ mean
    x, y = _get_likelihood_rows(qr_factor, rows, offset)
    omitted_row_count = qr_factor.n - len(y)
    prior_target = prior.target - prior.rows @ qr_factor.reference_theta - prior.rows @ offset
    if prior.family == "scaled":
        x, y = np.vstack([x, prior.rows]), np.concatenate([y, prior_target])
    u_support = np.subtract(prior.sigma.log_support, log_sigma) / (log_sigma_sd or 1)
    min_u, max_u = replace_infinite_bounds(u_support)
    weight, target = conditional.prior_system.weight, conditional.prior_system.target
    variance_ratio = (sigma / conditional.prior_noise_sd) ** 2
    data = ModelData(
        typical_sigma=sigma,
        log_sigma_sd=log_sigma_sd,
        omitted_row_count=float(omitted_row_count),
        sigma_parameters=prior.sigma.parameters,
        data_precision=conditional.data_system.weight**2,
        prior_precision=variance_ratio * weight**2,
        prior_gradient=variance_ratio * weight * (target - weight * mean) / sigma,
        prior_target=prior_target,
        response=y / sigma,
        prior_rows=sigma * prior.rows @ basis,
        x=x @ basis,
        min_u=min_u,
        max_u=max_u,
        type_indices=np.zeros(0),
        component_parameters=np.zeros((0, 0)),
        **NO_BOUNDS._asdict(),
    )
    if prior.family == "mixed":
        data = _add_components(data, prior, qr_factor.reference_theta + offset, sigma * basis)
    return Reparameterization(GraphSpec.from_prior(prior), data, offset, basis)


def _add_components(data: ModelData, prior: ResolvedPrior, theta: Array, basis: Array) -> ModelData:
    """Fill in the fields for the family "mixed", where θ = `theta` + `basis`·φ.

    prior_rows·φ − prior_target then gives each component's value in the user's units.
    """
    components, rows = prior.components, prior.component_rows
    max_count = max(len(prior_type.pymc_parameters) for prior_type in COEFFICIENT_PRIOR_TYPES)
    parameters = np.zeros((max_count, len(components)))
    for column, component in zip(parameters.T, components, strict=True):
        column[: len(component.parameters)] = component.parameters
    sds = (data.data_precision + data.prior_precision) ** -0.5
    supports = np.array([component.support for component in components], dtype=float)
    type_indices = [COEFFICIENT_PRIOR_TYPES.index(type(component)) for component in components]
    return data._replace(
        prior_rows=rows @ basis,
        prior_target=-rows @ theta,
        type_indices=np.array(type_indices, dtype=float),
        component_parameters=parameters,
        **build_bounds(rows @ basis, rows @ theta, sds, supports)._asdict(),
    )


def _get_likelihood_rows(
    qr_factor: QRFactor, rows: Rows | None, offset: Array
) -> tuple[Array, Array]:
    """Return the weighted rows of X, and their residuals at reference_theta + `offset`."""
    if not rows:
        return qr_factor.x, qr_factor.r[:, -1] - qr_factor.x @ offset
    x = rows.to_matrix()
    residuals = extended_precision.compute_residuals(rows, qr_factor.reference_theta) - x @ offset
    return rows.whiten(x), rows.whiten(residuals)
