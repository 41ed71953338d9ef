"""Posterior draws from a user's own model, matched to a design's terms."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probreg.adapters.base import Backend, BackendOptions
from probreg.adapters.bayesian import PYMC, DrawsAdapter
from probreg.adapters.options import AUDIT_BACKEND_NAME
from probreg.design.design import Design
from probreg.errors import InputError, make_unknown_name_error, quote_names
from probreg.io.conversion import to_frame
from probreg.linalg.arrays import Array
from probreg.mcmc.draws import Draws
from probreg.priors.propriety import require_posterior

if TYPE_CHECKING:
    from xarray import DataArray

type Variables = Mapping[str, "DataArray"]  # or plain arrays, which have no `dims`
_DIVERGENCE_NAMES = ("diverging", "divergent__", "divergent")  # ArviZ's and Stan's
_LEVEL_PATTERN = re.compile(r"\[(?:T\.)?([^\]]*)\]")
_INDEXED_NAME_PATTERN = re.compile(r"\w+\[(.*)\]")  # one entry of a vector, as in theta[x]


def build_audit_backend(
    source: object, coefficients: str | Sequence[str] | None, sigma: str
) -> Backend:
    """Return a back end whose posterior is the draws in `source`."""
    names = [coefficients] if isinstance(coefficients, str) else coefficients
    return replace(
        PYMC,
        name=AUDIT_BACKEND_NAME,
        run=partial(_build_draws_adapter, source, names, sigma),
        is_sampler=False,
    )


def _build_draws_adapter(
    source: object, names: Sequence[str] | None, sigma: str, design: Design, options: BackendOptions
) -> DrawsAdapter:
    assert options.prior is not None
    qr_factor = design.get_qr_factor(options.prior)
    require_posterior(qr_factor, options.prior)
    draws = _read_draws(
        source, design.terms, qr_factor.reference_theta, names, options.sigma or sigma
    )
    return DrawsAdapter(design, options, draws)


def _read_draws(
    source: object,
    terms: Sequence[str],
    reference_theta: Array,
    names: Sequence[str] | None,
    sigma: str | float,
) -> Draws:
    """Read θ and σ from a DataTree, a data frame, or a mapping of arrays."""
    if hasattr(source, "columns"):
        variables = _read_frame_variables(to_frame(source), names or ())
    else:
        variables = _read_variables(source, sigma)
    if isinstance(sigma, str):
        sigmas = _read_variable(variables, sigma)
    else:  # σ is known, so the model has no such variable
        sigmas = np.full_like(_read_variable(variables, next(iter(variables), ""))[..., :1], sigma)
    chain_count, draw_count, sigma_count = sigmas.shape
    if names is None:
        theta = _match_terms(variables, terms, (chain_count, draw_count))
    else:
        theta = np.dstack(
            [_read_variable(variables, name, (chain_count, draw_count)) for name in names]
        )
    if theta.shape != (chain_count, draw_count, len(terms)) or sigma_count != 1:
        raise InputError(
            f"The draws have {theta.shape[2]} coefficients and {sigma_count} sigma, but the "
            f"model needs one sigma and, in this order, {quote_names(terms)}."
        )
    if not (np.isfinite(theta).all() and np.isfinite(sigmas).all() and sigmas.min() > 0):
        raise InputError(f"The draws must be finite, and {sigma!r} a positive standard deviation.")
    statistics = _read_divergences(variables) | _read_divergences(
        getattr(source, "sample_stats", {})
    )
    return Draws(reference_theta, theta - reference_theta, sigmas[..., 0], statistics)


def _read_divergences(variables: Variables) -> dict[str, Array]:
    names = [name for name in _DIVERGENCE_NAMES if name in variables]
    return {"diverging": _read_variable(variables, names[0])[..., 0] != 0} if names else {}


def _read_variables(source: object, sigma: str | float) -> Variables:
    """Return each variable with shape (chains, draws, ...), adding a chain axis if it has none."""
    posterior: DataArray = getattr(source, "posterior", source)
    if "sample" in getattr(posterior, "dims", ()) and "chain" in posterior.coords:  # az.extract's
        posterior = posterior.unstack("sample")
    variables = getattr(posterior, "data_vars", posterior)
    if not isinstance(variables, Mapping) or not variables:
        raise InputError(
            f"Cannot read draws from this {type(source).__name__}. Give what pm.sample or Bambi's "
            "fit returned, a data frame with a row for each draw, or a dict of arrays."
        )
    try:
        arrays: Variables = {
            str(name): values if hasattr(values, "dims") else np.asarray(values)
            for name, values in variables.items()
        }
    except ValueError:
        raise InputError("Every chain of a variable needs the same number of draws.") from None
    reference_variable = arrays.get(str(sigma), next(iter(arrays.values())))
    shape = reference_variable.shape
    if sigma in arrays:
        has_chains = len(shape) > 1 and shape[1] > 1
    else:  # a matrix is (chains, draws) or (draws, coefficients), and the draws' axis is the longer
        has_chains = len(shape) > 1 and shape[1] > shape[0]
    if has_chains or "chain" in getattr(reference_variable, "dims", ()):
        return arrays
    return {
        name: values.expand_dims("chain") if hasattr(values, "dims") else values[None]
        for name, values in arrays.items()
    }


def _read_frame_variables(frame: pd.DataFrame, names: Sequence[str]) -> Variables:
    """Read one draw from each row. Columns beta[0], beta[1], ... also form the variable beta."""
    frame = (
        frame.reset_index(allow_duplicates=True)
        .select_dtypes(["number", "bool"])
        .rename(columns=str)
    )
    # Stan names the index columns .chain or chain__.
    columns_by_name = {name.strip("._"): name for name in frame.columns}
    if "draw" in columns_by_name:
        frame = frame.sort_values(columns_by_name["draw"], kind="stable")
    chains = (
        [part for _, part in frame.groupby(columns_by_name["chain"])]
        if "chain" in columns_by_name
        else [frame]
    )
    if len({len(chain) for chain in chains}) != 1:
        raise InputError("Every chain in the frame needs the same number of rows, one a draw.")
    stacked = np.stack([chain.to_numpy(float) for chain in chains])
    variables = {name: stacked[..., index] for index, name in enumerate(frame.columns)}
    for name in names:
        if parts := [variables[column] for column in frame if column.startswith(f"{name}[")]:
            variables.setdefault(name, np.stack(parts, axis=-1))
    return variables


def _read_variable(variables: Variables, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """Return one variable as (chains, draws, K). `shape` is the expected (chains, draws)."""
    if name not in variables:
        error = make_unknown_name_error("variable in the draws", name, variables)
        raise InputError(f"{error} Name yours with sigma= and coefficients=.")
    values = variables[name]
    if {"chain", "draw"} <= set(getattr(values, "dims", ())):
        values = values.transpose("chain", "draw", ...)
    try:
        array = np.array(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"The draws of {name!r} must be numbers. Convert them.") from None
    if array.ndim < 2 or array.shape[1] < 10 or array.shape[:2] != (shape or array.shape[:2]):
        raise InputError(
            f"{name!r} has shape {array.shape}. Every variable needs the same chains and draws, "
            "with at least 10 draws."
        )
    return array.reshape(*array.shape[:2], -1)


def _match_terms(variables: Variables, terms: Sequence[str], shape: tuple[int, int]) -> Array:
    """Return θ, matching each term to a variable, a coordinate, or Bambi's variable and level."""
    locations: dict[object, tuple[str, int]] = {}
    for name, values in variables.items():
        extra_dims = [dim for dim in getattr(values, "dims", ()) if dim not in ("chain", "draw")]
        if np.ndim(values) == 2:
            locations[_normalize_term(name)] = name, 0
            if indexed_name := _INDEXED_NAME_PATTERN.fullmatch(name):
                locations.setdefault(_normalize_term(indexed_name[1]), (name, 0))
        for index, label in enumerate(values[extra_dims[0]].values if len(extra_dims) == 1 else ()):
            locations.setdefault(_normalize_term(str(label)), (name, index))
            locations[_normalize_term(name, str(label).split(", "))] = name, index
    if missing_terms := [term for term in terms if _normalize_term(term) not in locations]:
        raise InputError(
            f"Cannot find {quote_names(missing_terms)} among the variables "
            f"{quote_names(variables)}. Name them in the order of the terms, as in "
            "coefficients=['intercept', 'beta']."
        )
    term_locations = [locations[_normalize_term(term)] for term in terms]
    arrays = {name: _read_variable(variables, name, shape) for name in dict(term_locations)}
    return np.stack([arrays[name][..., index] for name, index in term_locations], axis=-1)


def _normalize_term(name: str, levels: Sequence[str] = ()) -> object:
    """Return a key under which x:g[T.b] and Bambi's g:x at level b are equal."""
    components = _LEVEL_PATTERN.sub("", name).replace(" ", "").split(":")
    return frozenset(components), (*_LEVEL_PATTERN.findall(name), *levels)
