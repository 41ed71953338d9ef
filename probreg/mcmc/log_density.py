"""`textbook_model` in coordinates where its posterior is nearly a standard normal.

Every numerical input is a `pm.Data` variable, so that one compilation serves every data set.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from probreg.backends.pymc_model import textbook_model
from probreg.mcmc.bounds import Tensor
from probreg.mcmc.reparameterization import GraphSpec, ModelData
from probreg.priors.coefficient_distributions import COEFFICIENT_PRIOR_TYPES, CoefficientPrior
from probreg.priors.distributions import Distribution, InverseGamma, Known, LogFlat, SigmaPrior


def build_sampling_model(spec: GraphSpec, initial_data: ModelData) -> pm.Model:
    """Return the model in terms of φ (θ centered and whitened) and σ / typical_sigma.

    Its one free variable, `point`, is z followed by u. The choice of coordinates affects
    efficiency but not the posterior, because the map from (z, u) is a bijection and its Jacobian
    is included.
    """
    with pm.Model(check_bounds=False) as model:
        data = ModelData(*(pm.Data(name, value) for name, value in initial_data._asdict().items()))
        point = pm.Flat("point", shape=data.x.shape[1] + 1)
        z, u = point[:-1], point[-1]
        if spec.sigma_type.has_bounds:
            u, log_jacobian = data.constrain_u(u, pt)
            pm.Potential("sigma_bounds_jacobian", log_jacobian)
        phi, log_sigma, log_sd = data.transform_point(z, u, spec.family, pt)
        sigma = pt.exp(log_sigma)
        pm.Potential("jacobian", pt.mean(log_sd) * z.size + log_sigma)

        if spec.sigma_type is Known:  # nothing depends on u, so any proper density is valid
            pm.Potential("u_prior", pm.logp(pm.Normal.dist(), u))
        else:
            log_prior = _compute_sigma_log_prior(
                spec.sigma_type, data.sigma_parameters, data.typical_sigma * sigma
            )
            pm.Potential("sigma_prior", log_prior)
        if spec.family == "mixed":
            phi, values, log_jacobian = data.constrain_phi(phi, log_sd, spec.bounded_count, pt)
            log_priors = _compute_component_log_priors(spec.component_types, data, values)
            pm.Potential("theta_prior", log_priors + log_jacobian)
        elif spec.family != "scaled":  # a prior scaled by σ is already in x, as pseudo-observations
            standard = pm.Laplace.dist(0.0, 1.0) if spec.family == "laplace" else pm.Normal.dist()
            standardized_values = data.prior_rows @ phi - data.prior_target
            pm.Potential("theta_prior", pm.logp(standard, standardized_values))

        model.add_coord("row", length=data.response.shape[0])
        textbook_model(data.x, data.response, lambda _: phi, lambda: sigma, coords={})
        # Large data are passed as the QR factor's D + 1 rows, which have the RSS of all N rows.
        pm.Potential("omitted_rows", -data.omitted_row_count * log_sigma)
    return model


def to_pymc(
    prior_type: type[Distribution], parameters: Tensor, name: str | None = None, **options: Any
) -> TensorVariable:
    """Return PyMC's equivalent of `prior_type(*parameters)`.

    With a `name` it is a variable of the current model. Otherwise it is an unregistered `.dist`.
    """
    distribution = getattr(pm, prior_type.pymc_name)
    options |= {key: parameters[index] for index, key in enumerate(prior_type.pymc_parameters)}
    return distribution(name, **options) if name else distribution.dist(**options)


def _compute_sigma_log_prior(
    sigma_type: type[SigmaPrior], parameters: TensorVariable, sigma: TensorVariable
) -> TensorVariable:
    """Return ln p(σ) from PyMC's distributions, independently of the exact posterior's code."""
    if issubclass(sigma_type, LogFlat):
        return -pt.log(sigma)
    distribution = to_pymc(sigma_type, parameters)  # truncation at 0 would only add a constant
    if issubclass(sigma_type, InverseGamma):
        return pm.logp(distribution, sigma**2) + pt.log(2 * sigma)
    return pm.logp(distribution, sigma)


def _compute_component_log_priors(
    component_types: tuple[type[CoefficientPrior], ...], data: ModelData, values: TensorVariable
) -> TensorVariable:
    """Return the log prior density of each entry of `values`.

    Every distribution is evaluated at every entry and then masked, so that one graph serves any
    number and order of components.
    """
    log_priors = pt.zeros_like(values)
    for prior_type in component_types:
        mask = pt.eq(data.type_indices, COEFFICIENT_PRIOR_TYPES.index(prior_type))
        # Masked entries get parameters 1, 2, ... and the value 1.5, valid for every distribution.
        parameters = [
            pt.where(mask, data.component_parameters[index], index + 1)
            for index in range(len(prior_type.pymc_parameters))
        ]
        log_density = pm.logp(to_pymc(prior_type, parameters), pt.where(mask, values, 1.5))
        log_priors += pt.where(mask, log_density, 0)
    return log_priors
