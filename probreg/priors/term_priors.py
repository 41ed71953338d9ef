"""Build a `ResolvedPrior` from a distribution for each term, or from a multivariate normal."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from probreg.errors import InputError
from probreg.linalg.arrays import Array
from probreg.priors.coefficient_distributions import CoefficientPrior, Normal
from probreg.priors.distributions import Flat, SigmaPrior
from probreg.priors.resolved import Family, ResolvedPrior

Terms = tuple[str, ...]
TermPrior = CoefficientPrior | Flat


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    """A normal prior on all the coefficients together, as the `coef` of `Independent`.

    Parameters
    ----------
    mean : float, or one for each term
    covariance : D x D matrix
        In the order of the terms, with the intercept first. It is not scaled by σ.

    Examples
    --------
    >>> coef = pr.priors.MultivariateNormal([0, 1], [[100, -2], [-2, 1]])
    >>> prior = pr.priors.Independent(coef, sigma=pr.priors.InverseGamma(0.5, 4))
    """

    mean: ArrayLike
    covariance: ArrayLike

    def __post_init__(self) -> None:
        for name in ("mean", "covariance"):
            values = copy_as_floats(f"The {name} of MultivariateNormal", getattr(self, name))
            object.__setattr__(self, name, values)
        self._compute_whitening_matrix()

    def _compute_whitening_matrix(self) -> Array:
        return invert_cholesky_factor(
            "The covariance of MultivariateNormal", np.asarray(self.covariance)
        )

    def resolve(self, terms: Terms, sigma: SigmaPrior) -> ResolvedPrior:
        diagonal = np.diag(self.covariance)
        variances = broadcast_to_terms("covariance's diagonal", diagonal, terms).tolist()
        mean, rows = broadcast_to_terms("mean", self.mean, terms), self._compute_whitening_matrix()
        coef = [Normal(m, math.sqrt(v)) for m, v in zip(mean.tolist(), variances, strict=True)]
        marginal = resolve_term_priors("Independent", terms, "normal", coef, sigma)
        return add_correlation(marginal, rows, mean)


def resolve_term_priors(
    name: str, terms: Terms, family: Family, coef: Sequence[TermPrior], sigma: SigmaPrior
) -> ResolvedPrior:
    """Return a prior with a row for each non-flat term, and a description of each distribution."""
    flat = np.array([isinstance(term_prior, Flat) for term_prior in coef])
    components = tuple(term_prior for term_prior in coef if not isinstance(term_prior, Flat))
    scales = np.array([term_prior.nominal_sd for term_prior in components], dtype=float)
    rows = np.eye(len(terms))[~flat] / scales[:, None]
    target = np.array([term_prior.location for term_prior in components], dtype=float) / scales
    terms_by_prior: dict[TermPrior, list[str]] = {}
    for term, term_prior in zip(terms, coef, strict=True):
        terms_by_prior.setdefault(term_prior, []).append(term)
    descriptions = tuple(
        f"{'every coefficient' if len(terms_by_prior) == 1 else ', '.join(names)} "
        f"{_describe_term_prior(term_prior, family)}"
        for term_prior, names in terms_by_prior.items()
    )
    family = family if components else "scaled"  # with no rows the families coincide
    prior = ResolvedPrior(name, terms, family, rows, target, flat, sigma, descriptions)
    if all(isinstance(term_prior, Normal) for term_prior in components):
        return prior
    return replace(prior, family="mixed" if family == "normal" else family, components=components)


def _describe_term_prior(term_prior: TermPrior, family: Family) -> str:
    if isinstance(term_prior, Flat):
        return "flat"
    if family == "scaled":
        return f"~ Normal({term_prior.location:.4g}, {term_prior.nominal_sd:.4g}·σ)"
    return f"~ {term_prior.label}"


def add_correlation(marginal: ResolvedPrior, rows: Array, mean: Array) -> ResolvedPrior:
    """Replace the independent rows of `marginal` by `rows`, the joint prior's whitening matrix."""
    descriptions = (*marginal.descriptions, "correlated as in the given matrix")
    return replace(marginal, rows=rows, target=rows @ mean, descriptions=descriptions)


def copy_as_floats(name: str, values: ArrayLike) -> ArrayLike:
    """Return `values` as a float or nested lists, so that mutating the input has no effect."""
    try:
        copy: ArrayLike = np.array(values, dtype=float).tolist()
    except TypeError, ValueError:
        raise InputError(f"{name} must be numbers.") from None
    return copy


def broadcast_to_terms(name: str, values: ArrayLike, terms: Terms) -> Array:
    if np.shape(values) not in ((), (len(terms),)):
        raise InputError(
            f"The prior's {name} has shape {np.shape(values)}, but the model has {len(terms)} "
            f"coefficients ({', '.join(terms)}). Give one for each."
        )
    return np.broadcast_to(values, len(terms))


def invert_cholesky_factor(name: str, matrix: Array) -> Array:
    """Return L⁻¹, where `matrix` = LLᵀ. `name` identifies the matrix in the error message."""
    if matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] and np.isfinite(matrix).all():
        sds = np.sqrt(np.abs(np.diag(matrix)))
        with suppress(np.linalg.LinAlgError):
            cholesky_factor = np.linalg.cholesky(matrix)
            is_symmetric = (np.abs(matrix - matrix.T) <= 1e-8 * np.outer(sds, sds)).all()
            # Rounding can give a singular matrix a tiny positive pivot.
            if is_symmetric and (np.diag(cholesky_factor) > 1e-7 * sds).all():
                return np.linalg.inv(cholesky_factor)
    raise InputError(f"{name} must be a finite, symmetric and positive definite matrix.")
