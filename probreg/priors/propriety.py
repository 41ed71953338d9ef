"""Check that the posterior is proper: the data must identify whatever the prior leaves flat."""

import math

import numpy as np

from probreg.errors import CannotFitError, quote_names
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor
from probreg.linalg.rank import find_dependent_columns
from probreg.priors.resolved import ResolvedPrior

_PROPER_PRIOR_EXAMPLE = "Independent(Normal(0, 10), HalfNormal(10))"


def require_posterior(qr_factor: QRFactor, prior: ResolvedPrior) -> None:
    _require_flat_terms_identified(qr_factor, prior)
    if prior.compute_posterior_dof(qr_factor.n) <= 0:
        raise CannotFitError(
            f"With {qr_factor.n} rows and {qr_factor.column_count} coefficients, "
            f"{len(prior.flat_terms)} of them flat and {prior.sigma}, the posterior does not "
            "exist.",
            "Add rows, give a known sigma=, or use a proper prior such as "
            f"{_PROPER_PRIOR_EXAMPLE}.",
        )
    is_saturated = qr_factor.n <= qr_factor.column_count
    is_exact = _is_exact_fit(qr_factor.r) if is_saturated else qr_factor.r[-1, -1] == 0
    if is_exact and not _is_integrable_at_zero_sigma(qr_factor, prior):
        remedy = "a proper prior on σ" if is_saturated else "InverseGamma on σ²"
        raise CannotFitError(
            "The model fits the data exactly (RSS = 0), so σ̂² = 0 and the posterior does not "
            "exist: its density is unbounded as σ → 0.",
            f"Give a known sigma=, or use {remedy}.",
        )


def _require_flat_terms_identified(qr_factor: QRFactor, prior: ResolvedPrior) -> None:
    flat_terms = prior.flat_terms
    if len(flat_terms) > qr_factor.n:
        raise CannotFitError(
            f"{qr_factor.n:,} rows cannot identify the {len(flat_terms):,} coefficients on which "
            f"the prior {prior.name} is flat, so the posterior does not exist.",
            f"Supply at least {len(flat_terms) + 1:,} complete rows, or use a proper prior such as "
            f"{_PROPER_PRIOR_EXAMPLE}.",
        )
    if not flat_terms:
        return
    if collinear_terms := find_dependent_columns(qr_factor.x @ prior.flat_directions, flat_terms):
        raise CannotFitError(
            f"The columns {quote_names(collinear_terms)} are linearly dependent (collinear) and "
            "their prior is flat, so the posterior does not exist.",
            f"Remove one, or use a proper prior such as {_PROPER_PRIOR_EXAMPLE}.",
        )


def _is_exact_fit(rows: Array) -> bool:
    """Whether the last column of `rows` is a linear combination of the others."""
    x, y = rows[:, :-1], rows[:, -1]
    x = x / np.where(x.any(axis=0), np.linalg.norm(x, axis=0), 1)
    return bool(np.linalg.norm(y - x @ np.linalg.lstsq(x, y)[0]) <= 1e-12 * np.linalg.norm(y))


def _is_integrable_at_zero_sigma(qr_factor: QRFactor, prior: ResolvedPrior) -> bool:
    """Whether the posterior is integrable as σ → 0, given data that some θ fits exactly.

    Each residual degree of freedom then multiplies the density by 1/σ.
    """
    if prior.sigma.lower_tail_index == math.inf:
        return True
    if prior.family != "scaled":
        return prior.sigma.lower_tail_index > max(qr_factor.n - qr_factor.column_count, 0)
    data = np.column_stack([qr_factor.x, qr_factor.y])
    stacked = np.vstack([data, np.column_stack([prior.rows, prior.target])])
    if len(prior.rows) and not _is_exact_fit(stacked):
        return True
    return prior.sigma.lower_tail_index > qr_factor.n - len(prior.flat_terms)
