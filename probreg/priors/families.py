"""The public priors on the whole model: the coefficients and σ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from probreg.errors import CannotFitError, InputError, make_unknown_name_error, quote_names
from probreg.linalg.arrays import EPSILON
from probreg.linalg.qr_factor import QRFactor
from probreg.linalg.rank import find_dependent_columns
from probreg.priors.coefficient_distributions import (
    COEFFICIENT_PRIOR_TYPES,
    CoefficientPrior,
    DoubleExponential,
    Normal,
    PositiveStudentT,
    StudentT,
)
from probreg.priors.distributions import (
    Exponential,
    Flat,
    InverseGamma,
    LogFlat,
    SigmaPrior,
    require_scale,
)
from probreg.priors.resolved import Prior, ResolvedPrior
from probreg.priors.term_priors import (
    MultivariateNormal,
    TermPrior,
    Terms,
    add_correlation,
    broadcast_to_terms,
    copy_as_floats,
    invert_cholesky_factor,
    resolve_term_priors,
)


@dataclass(frozen=True)
class Reference(Prior):
    """Flat on θ and on log σ. Its credible intervals equal the t intervals of least squares.

    Examples
    --------
    >>> prior = pr.priors.Reference()
    """

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        return resolve_term_priors("Reference", terms, "scaled", [Flat()] * len(terms), LogFlat())


@dataclass(frozen=True)
class FlatSigma(Prior):
    """Flat on θ and on σ itself: what Stan uses when no prior is written.

    Examples
    --------
    >>> prior = pr.priors.FlatSigma()
    """

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        return resolve_term_priors("FlatSigma", terms, "scaled", [Flat()] * len(terms), Flat())


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(Prior):
    """θ | σ² ~ N(mean, σ²·variance) and σ² ~ InvGamma(shape, scale).

    Parameters
    ----------
    mean : float, or one for each term
    variance : float, one for each term (inf for a flat coefficient), or a D x D matrix
    shape, scale : float

    Examples
    --------
    >>> prior = pr.priors.NormalInverseGamma(0, 100, 2, 1)
    """

    mean: ArrayLike
    variance: ArrayLike
    shape: float
    scale: float

    def __post_init__(self) -> None:
        InverseGamma(self.shape, self.scale)
        for name in ("mean", "variance"):
            values = copy_as_floats(f"The {name} of NormalInverseGamma", getattr(self, name))
            object.__setattr__(self, name, values)

    @property
    def sigma(self) -> InverseGamma:
        return InverseGamma(self.shape, self.scale)

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        mean, variance = broadcast_to_terms("mean", self.mean, terms), np.asarray(self.variance)
        is_matrix = variance.ndim == 2
        diagonal = broadcast_to_terms(
            "variance", np.diag(variance) if is_matrix else variance, terms
        )
        coef = [
            Flat() if v == math.inf else Normal(m, math.sqrt(require_scale("The variance", v)))
            for m, v in zip(mean.tolist(), diagonal.tolist(), strict=True)
        ]
        prior = resolve_term_priors("NormalInverseGamma", terms, "scaled", coef, self.sigma)
        if not is_matrix:
            return prior
        rows = invert_cholesky_factor("The variance matrix of NormalInverseGamma", variance)
        return add_correlation(prior, rows, mean)


@dataclass(frozen=True)
class Ridge(Prior):
    """Slopes ~ N(0, σ²/alpha) with a flat intercept. Its posterior mean is ridge regression.

    Parameters
    ----------
    alpha : float
    sigma : a prior on σ

    Examples
    --------
    >>> prior = pr.priors.Ridge(10)
    """

    alpha: float
    sigma: SigmaPrior = field(default_factory=LogFlat)

    def __post_init__(self) -> None:
        require_scale("The alpha of Ridge", self.alpha)
        _normalize_sigma_prior(self)

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        coef = _build_slope_priors(qr_factor, Normal(0, self.alpha**-0.5))
        return resolve_term_priors(f"Ridge({self.alpha:.4g})", terms, "scaled", coef, self.sigma)


@dataclass(frozen=True)
class Zellner(Prior):
    """The g-prior: slopes ~ N(0, gσ²(XᵀX)⁻¹) for centred X, with a flat intercept.

    Parameters
    ----------
    g : float, optional
        By default N.
    sigma : a prior on σ
    flat_intercept : bool
        If false the intercept is shrunk with the slopes and X is not centred, as in Hoff's book.

    Examples
    --------
    >>> hoff = pr.priors.Zellner(sigma=pr.priors.InverseGamma(0.5, 4.27), flat_intercept=False)
    """

    g: float | None = None
    sigma: SigmaPrior = field(default_factory=LogFlat)
    flat_intercept: bool = True

    def __post_init__(self) -> None:
        if self.g is not None:
            require_scale("The g of Zellner", self.g)
        _normalize_sigma_prior(self)

    @property
    def is_frozen_by_update(self) -> bool:
        return True

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        _require_scalable(
            "Zellner", find_dependent_columns(qr_factor.x, terms), "linearly dependent"
        )
        g = qr_factor.n if self.g is None else self.g
        first_slope = int(qr_factor.intercept and bool(self.flat_intercept))
        rows, flat = qr_factor.x[first_slope:-1] / math.sqrt(g), np.arange(len(terms)) < first_slope
        normal_text = f"~ Normal(0, {g:.4g}·σ²(XᵀX)⁻¹)"
        descriptions = (
            ("Intercept flat", f"slopes {normal_text}")
            if first_slope
            else (f"coefficients {normal_text}",)
        )
        name, target = f"Zellner(g={g:.4g})", np.zeros(len(rows))
        return ResolvedPrior(name, terms, "scaled", rows, target, flat, self.sigma, descriptions)


@dataclass(frozen=True, eq=False)
class Independent(Prior):
    """A prior on the coefficients that is not scaled by σ, and any prior on σ.

    Parameters
    ----------
    coef : a distribution, a mapping from term to distribution, or MultivariateNormal
        Each is Flat, Normal, StudentT, LogNormal, HalfNormal or Uniform. One distribution serves
        every coefficient, the intercept too. Terms left out of a mapping are flat.
    sigma : a prior on σ
    centred : bool
        Put the intercept's prior on the mean response at the average predictors, as Bambi does.

    Examples
    --------
    >>> from probreg.priors import Independent, LogNormal, Normal, Uniform
    >>> coef = {"Intercept": Normal(178, 20), "weight": LogNormal(0, 1)}
    >>> prior = Independent(coef, sigma=Uniform(0, 50), centred=True)
    """

    coef: TermPrior | Mapping[str, TermPrior] | MultivariateNormal = field(default_factory=Flat)
    sigma: SigmaPrior = field(default_factory=LogFlat)
    centred: bool = False

    def __post_init__(self) -> None:
        _normalize_sigma_prior(self)
        if isinstance(self.coef, MultivariateNormal):
            return
        if isinstance(self.coef, Mapping):
            object.__setattr__(self, "coef", dict(self.coef))
        for term_prior in self.coef.values() if isinstance(self.coef, Mapping) else [self.coef]:
            if type(term_prior) not in (*COEFFICIENT_PRIOR_TYPES, Flat):
                public_types = (t for t in COEFFICIENT_PRIOR_TYPES if t is not DoubleExponential)
                names = ", ".join(prior_type.__name__ for prior_type in public_types)
                raise InputError(
                    f"A coefficient's prior must be {names} or Flat, not {term_prior!r}."
                )

    @property
    def is_frozen_by_update(self) -> bool:
        return self.centred

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        prior = self._resolve_uncentered(terms, terms)
        if not (self.centred and qr_factor.intercept) or prior.flat[0]:
            return prior
        if not qr_factor.n:
            raise CannotFitError(
                "centred=True requires at least one row, to average the predictors."
            )
        prior = self._resolve_uncentered(
            terms, ("mean response at the average predictors", *terms[1:])
        )
        centering = np.vstack([qr_factor.column_means, np.eye(len(terms))[1:]])
        return replace(prior, terms=terms, rows=prior.rows @ centering)

    def _resolve_uncentered(self, terms: Terms, labels: Terms) -> ResolvedPrior:
        """Look up each prior by its name in `terms`, and describe it by its name in `labels`."""
        if isinstance(self.coef, MultivariateNormal):
            return self.coef.resolve(labels, self.sigma)
        priors_by_term = (
            self.coef if isinstance(self.coef, Mapping) else dict.fromkeys(terms, self.coef)
        )
        for term in priors_by_term.keys() - set(terms):
            raise make_unknown_name_error("term in the prior", term, terms)
        coef = [priors_by_term.get(term, Flat()) for term in terms]
        return resolve_term_priors("Independent", labels, "normal", coef, self.sigma)


@dataclass(frozen=True)
class WeaklyInformative(Prior):
    """Scaled to the data as rstanarm's default is.

    Slopes ~ N(0, scale·sd(y)/sd(x)), the mean response at the average predictors ~
    N(mean(y), scale·sd(y)), and σ ~ Exponential(1/sd(y)). Without an intercept, root mean squares
    replace the standard deviations.

    Parameters
    ----------
    scale : float

    Examples
    --------
    >>> prior = pr.priors.WeaklyInformative()
    """

    scale: float = 2.5

    def __post_init__(self) -> None:
        require_scale("The scale of WeaklyInformative", self.scale)

    @property
    def is_frozen_by_update(self) -> bool:
        return True

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        first_slope, y_norm = int(qr_factor.intercept), math.sqrt(qr_factor.total_sum_of_squares)
        if y_norm <= EPSILON * np.linalg.norm(qr_factor.y):
            raise CannotFitError("The response is constant, so no prior can be scaled to it.")
        x_norms = np.linalg.norm(qr_factor.x[first_slope:, first_slope:], axis=0)
        is_constant = x_norms <= EPSILON * np.linalg.norm(qr_factor.x[:, first_slope:], axis=0)
        _require_scalable(
            "WeaklyInformative", list(compress(terms[first_slope:], is_constant)), "constant"
        )
        coef = [Normal(0, self.scale * y_norm / x_norm) for x_norm in x_norms.tolist()]
        sigma_scale = y_norm / math.sqrt(qr_factor.n - first_slope)
        if qr_factor.intercept:
            # σ refers to a row of weight 1, and sd(y) to a row of average weight.
            y_sd = sigma_scale * math.sqrt(qr_factor.n) / abs(float(qr_factor.x[0, 0]))
            coef.insert(0, Normal(float(qr_factor.y[0] / qr_factor.x[0, 0]), self.scale * y_sd))
        prior = Independent(dict(zip(terms, coef, strict=True)), Exponential(1 / sigma_scale), True)
        return replace(prior.resolve(qr_factor, terms), name="WeaklyInformative")


@dataclass(frozen=True)
class Laplace(Prior):
    """The Bayesian lasso: slopes ~ Laplace(0, scale) with a flat intercept.

    Parameters
    ----------
    scale : float
    sigma : a prior on σ

    Examples
    --------
    >>> prior = pr.priors.Laplace(0.2)
    """

    scale: float
    sigma: SigmaPrior = field(default_factory=LogFlat)

    def __post_init__(self) -> None:
        require_scale("The scale of Laplace", self.scale)
        _normalize_sigma_prior(self)

    def resolve(self, qr_factor: QRFactor, terms: Terms) -> ResolvedPrior:
        coef = _build_slope_priors(qr_factor, DoubleExponential(0, self.scale))
        return resolve_term_priors(f"Laplace({self.scale:.4g})", terms, "laplace", coef, self.sigma)


def _require_scalable(name: str, columns: list[str], defect: str) -> None:
    if columns:
        raise CannotFitError(
            f"The prior {name} is scaled to the data, but in these rows the columns "
            f"{quote_names(columns)} are {defect}.",
            "Remove one, add rows, or specify the prior with Independent(...).",
        )


def _normalize_sigma_prior(prior: Ridge | Zellner | Independent | Laplace) -> None:
    """Validate `prior.sigma`, and truncate a StudentT at 0."""
    sigma: object = prior.sigma
    if type(sigma) is StudentT:
        object.__setattr__(prior, "sigma", PositiveStudentT(sigma.df, sigma.mean, sigma.scale))
    elif not isinstance(sigma, SigmaPrior):
        raise InputError(
            "The prior on σ must be LogFlat, Flat, HalfNormal, HalfCauchy, Exponential, LogNormal, "
            f"StudentT, Uniform or InverseGamma, not {sigma!r}. For a known σ, pass sigma= to fit."
        )
    elif sigma.support[0] < 0:
        raise InputError(f"σ cannot be negative, but {sigma.label} allows it. Use low >= 0.")


def _build_slope_priors(qr_factor: QRFactor, slope: CoefficientPrior) -> list[TermPrior]:
    """Return `slope` for each term except the intercept, which is flat."""
    return [
        Flat() if index < qr_factor.intercept else slope for index in range(qr_factor.column_count)
    ]
