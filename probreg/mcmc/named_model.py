"""The model in `native.model`: the user's units, with the priors as named PyMC variables."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from probreg.backends.pymc_model import textbook_model
from probreg.linalg.arrays import Array
from probreg.linalg.rows import Rows
from probreg.mcmc.log_density import to_pymc
from probreg.priors import InverseGamma, LogFlat, ResolvedPrior
from probreg.priors.coefficient_distributions import PositiveStudentT
from probreg.priors.distributions import SigmaPrior


def build_named_model(rows: Rows, prior: ResolvedPrior, labels: Array) -> pm.Model:
    coords = {"row": labels.tolist(), "term": list(prior.terms)}
    theta_prior, sigma_prior = partial(_declare_theta, prior), partial(_declare_sigma, prior.sigma)
    return textbook_model(
        rows.to_matrix(), rows.y.copy(), theta_prior, sigma_prior, rows.precisions.copy(), coords
    )


def compute_free_variables(prior: ResolvedPrior, posterior: Any) -> dict[str, Any]:
    """Return the draws of the model's free variables, from which theta and sigma are derived."""
    variables = {}
    if isinstance(prior.sigma, LogFlat):
        variables["log_sigma"] = np.log(posterior["sigma"])
    if isinstance(prior.sigma, InverseGamma):
        variables["sigma2"] = posterior["sigma"] ** 2
    if prior.components:
        values = posterior["theta"].copy(
            data=posterior["theta"].to_numpy() @ _build_component_matrix(prior).T
        )
        for name, indices in _group_by_distribution(prior).items():
            variables[f"theta_{name}"] = values.isel(term=indices).rename(term=f"{name}_term")
    elif prior.flat.any() and not prior.flat.all():
        for name, mask in (("flat", prior.flat), ("proper", ~prior.flat)):
            draws = posterior["theta"].isel(term=mask)
            variables[f"theta_{name}"] = draws.rename(term=f"{name}_term")
    return variables


def _declare_sigma(prior: SigmaPrior) -> TensorVariable:
    if prior.fixed_value is not None:
        return pt.constant(prior.fixed_value, dtype="float64")
    if isinstance(prior, LogFlat):
        return pm.Deterministic("sigma", pt.exp(pm.Flat("log_sigma")))
    if isinstance(prior, InverseGamma):
        return pm.Deterministic("sigma", pt.sqrt(to_pymc(InverseGamma, prior.parameters, "sigma2")))
    if isinstance(prior, PositiveStudentT) and not prior.mean:
        return pm.HalfStudentT("sigma", nu=prior.df, sigma=prior.scale)
    if prior.is_truncated:
        return pm.Truncated("sigma", to_pymc(type(prior), prior.parameters), lower=0)
    return to_pymc(type(prior), prior.parameters, "sigma")


def _build_component_matrix(prior: ResolvedPrior) -> Array:
    """Return the map from θ to the prior's variables: the identity, except for centering."""
    matrix = np.eye(len(prior.terms))
    matrix[~prior.flat] = prior.component_rows
    return matrix


def _group_by_distribution(prior: ResolvedPrior) -> dict[str, Array]:
    """Return the indices of the terms that have each distribution, by its lowercase name."""
    names = np.full(len(prior.terms), "flat", dtype=object)
    names[~prior.flat] = [component.pymc_name.lower() for component in prior.components]
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names)}


def _declare_mixed_theta(prior: ResolvedPrior) -> TensorVariable:
    """Declare a variable for each distribution, such as theta_lognormal, and assemble θ."""
    components = dict(zip(np.flatnonzero(~prior.flat), prior.components, strict=True))
    variables, groups = [], _group_by_distribution(prior)
    for name, indices in groups.items():
        variable_name, dims = f"theta_{name}", f"{name}_term"
        pm.modelcontext(None).add_coord(dims, np.array(prior.terms)[indices])
        if name == "flat":
            variables.append(pm.Flat(variable_name, dims=dims))
        else:
            parameters = np.column_stack([components[index].parameters for index in indices])
            prior_type = type(components[indices[0]])
            variables.append(to_pymc(prior_type, parameters, variable_name, dims=dims))
    order = np.concatenate(list(groups.values()))
    to_theta = np.linalg.inv(_build_component_matrix(prior))[:, order]
    return pm.Deterministic("theta", to_theta @ pt.concatenate(variables), dims="term")


def _declare_theta(prior: ResolvedPrior, sigma: TensorVariable) -> TensorVariable:
    if prior.components:
        return _declare_mixed_theta(prior)
    if prior.flat.all():
        return pm.Flat("theta", dims="term")
    if not prior.flat.any():
        return _declare_normal("theta", "term", prior, prior.target, sigma)
    terms, model = np.array(prior.terms), pm.modelcontext(None)
    model.add_coords({"flat_term": terms[prior.flat], "proper_term": terms[~prior.flat]})
    flat = pm.Flat("theta_flat", dims="flat_term")
    target = prior.target - prior.rows[:, prior.flat] @ flat
    proper = _declare_normal("theta_proper", "proper_term", prior, target, sigma)
    order = np.argsort(np.argsort(~prior.flat, kind="stable"))
    return pm.Deterministic("theta", pt.concatenate([flat, proper])[order], dims="term")


def _declare_normal(
    name: str, dims: str, prior: ResolvedPrior, target: Any, sigma: TensorVariable
) -> TensorVariable:
    """Declare the non-flat coefficients of a Gaussian prior, as independent normals if possible."""
    covariance_factor = np.linalg.inv(prior.rows[:, ~prior.flat])
    scale, mean = sigma if prior.family == "scaled" else 1.0, covariance_factor @ target
    if np.count_nonzero(covariance_factor) == len(covariance_factor):
        return pm.Normal(name, mu=mean, sigma=scale * np.abs(np.diag(covariance_factor)), dims=dims)
    cholesky_factor = np.linalg.cholesky(covariance_factor @ covariance_factor.T)
    return pm.MvNormal(name, mu=mean, chol=scale * cholesky_factor, dims=dims)
