"""Posterior draws in ArviZ's format, labeled by term and row, in the user's units."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probreg.adapters.predictions import require_draw_limit, simulate_responses
from probreg.design.design import Design
from probreg.library_isolation import suppress_warnings
from probreg.linalg import extended_precision
from probreg.linalg.arrays import Array
from probreg.mcmc.draws import Draws
from probreg.priors import ResolvedPrior

_DRAW_DIMENSIONS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class PyMCObjects:
    """A fit's own PyMC model, in the user's units, and its draws. Each is built on first use."""

    _design: Design
    _prior: ResolvedPrior
    _draws: Draws

    @cached_property
    def model(self) -> Any:
        with suppress_warnings():
            from probreg.mcmc.named_model import build_named_model

        return build_named_model(self._design.rows, self._prior, _get_row_labels(self._design))

    @cached_property
    def idata(self) -> Any:
        """The draws, with every free variable of `model`, as PyMC's functions require."""
        with suppress_warnings():
            from probreg.mcmc.named_model import compute_free_variables

        idata = build_inference_data(self._design, self._draws)
        idata.posterior.update(compute_free_variables(self._prior, idata.posterior))
        return idata

    def __repr__(self) -> str:
        return "PyMCObjects(model, idata)"


def _get_row_labels(design: Design) -> Array:
    """Return the data's index if it is unique and has one level, and else the row numbers."""
    observations = design.observations
    labels = observations.labels
    return np.array(labels if labels.nlevels == 1 and labels.is_unique else observations.positions)


def compute_pointwise_log_likelihood(design: Design, draws: Draws) -> Array:
    """Return ln p(yᵢ | θ, σ), with shape (chains, draws, N)."""
    rows = design.rows
    require_draw_limit(draws.sigma.size, len(rows))
    residuals = (
        extended_precision.compute_residuals(rows, draws.reference_theta)
        - draws.deviations @ rows.to_matrix().T
    )
    precision = rows.precisions / draws.sigma[..., None] ** 2
    return np.asarray((np.log(precision / (2 * math.pi)) - precision * residuals**2) / 2)


def build_inference_data(
    design: Design,
    draws: Draws,
    log_likelihood: bool = False,
    predictive_rng: np.random.Generator | None = None,
) -> Any:
    """Return the draws as a DataTree with the groups that ArviZ reads.

    A posterior predictive group is simulated if `predictive_rng` is given.
    """
    import xarray as xr

    coords = {
        name: np.arange(size)
        for name, size in zip(_DRAW_DIMENSIONS, draws.sigma.shape, strict=True)
    }
    theta = draws.reference_theta + draws.deviations
    posterior = {
        "theta": ((*_DRAW_DIMENSIONS, "term"), theta),
        "sigma": (_DRAW_DIMENSIONS, draws.sigma.copy()),
    }
    groups = {"posterior": xr.Dataset(posterior, coords | {"term": list(design.terms)})}
    if draws.statistics:
        statistics = {
            name: (_DRAW_DIMENSIONS, values.copy()) for name, values in draws.statistics.items()
        }
        groups["sample_stats"] = xr.Dataset(statistics, coords)
    row_groups = {}
    if log_likelihood:
        row_groups["log_likelihood"] = compute_pointwise_log_likelihood(design, draws)
    if predictive_rng is not None:
        require_draw_limit(draws.sigma.size, design.n)
        pooled, sigma = draws.reference_theta + draws.pooled_deviations, draws.sigma.ravel()
        simulated = simulate_responses(design.encode_rows(None), pooled, sigma, predictive_rng)
        row_groups["posterior_predictive"] = simulated.reshape(*draws.sigma.shape, design.n)
    if design.has_rows:
        row_coords = {"row": _get_row_labels(design)}
        groups["observed_data"] = xr.Dataset({"y": ("row", design.rows.y.copy())}, row_coords)
        for name, values in row_groups.items():
            groups[name] = xr.Dataset(
                {"y": ((*_DRAW_DIMENSIONS, "row"), values)}, coords | row_coords
            )
    return xr.DataTree.from_dict(groups)
