"""Empirical Bayes: choose the prior precision α and σ to maximize the marginal likelihood."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a subpackage on first use

from probreg.errors import CannotFitError
from probreg.linalg.arrays import EPSILON, Array
from probreg.linalg.qr_factor import QRFactor
from probreg.priors.distributions import Estimated, Known
from probreg.priors.resolved import Prior, ResolvedPrior

# The search extends this far in ln(ασ²) beyond the scales of the data. There the fit equals its
# limit to 10 digits.
_LOG_PENALTY_MARGIN = 25.0
_INFINITE_ALPHA_NOTE = (
    "The marginal likelihood has no maximum at a finite α, so every slope is shrunk to 0."
)
_ZERO_SIGMA_NOTE = (
    "The marginal likelihood increases as σ → 0, so the fit interpolates the data and its "
    "intervals allow for no noise. Give sigma= if you know it."
)


@dataclass(frozen=True)
class EmpiricalBayes(Prior):
    """Slopes ~ N(0, 1/α) with a flat intercept, where α and σ maximize the marginal likelihood.

    With `sigma=`, only α is estimated. One α serves all slopes, so give them one scale.
    `update` estimates them again, from all the rows.

    Returns
    -------
    Prior
        A fit's `prior` then has `alpha`, `noise_sd` (σ) and `effective_parameters` (γ, which
        leaves out the intercept).

    Examples
    --------
    >>> data, prior = pr.load_dataset("stackloss"), pr.priors.EmpiricalBayes()
    >>> fitted = pr.fit("STACKLOSS ~ .", data, backend="exact", prior=prior).prior
    >>> round(fitted.noise_sd, 1), round(fitted.effective_parameters, 1)
    (3.2, 2.8)
    """

    def resolve(self, qr_factor: QRFactor, terms: tuple[str, ...]) -> EmpiricalPrior:
        if qr_factor.total_sum_of_squares <= (EPSILON * np.linalg.norm(qr_factor.y)) ** 2:
            raise CannotFitError(
                f"EmpiricalBayes estimates the prior from the data, but in these {qr_factor.n} "
                "rows the response does not vary.",
                "Add rows, or specify the prior with Independent(...).",
            )
        return _build_empirical_prior(_Spectrum.from_qr_factor(qr_factor), terms, None)


class _Spectrum(NamedTuple):
    """The centered data in the basis of X's singular vectors. Methods take the penalty ασ²."""

    eigenvalues: Array  # of XᵀX
    squared_projections: Array  # of y on each left singular vector
    rss: float  # the sum of squares of y orthogonal to those vectors
    n: int  # minus one for an intercept, which is integrated out
    intercept: bool

    @classmethod
    def from_qr_factor(cls, qr_factor: QRFactor) -> _Spectrum:
        first_slope, n = int(qr_factor.intercept), qr_factor.n
        x, y = qr_factor.x[first_slope:n, first_slope:], qr_factor.y[first_slope:n]
        u, singular_values, _ = np.linalg.svd(x)
        cutoff = max(x.shape) * EPSILON * singular_values.max(initial=0)
        rank, squares = np.count_nonzero(singular_values > cutoff), (y @ u) ** 2
        eigenvalues, rss = singular_values[:rank] ** 2, float(squares[rank:].sum())
        return cls(eigenvalues, squares[:rank], rss, n - first_slope, qr_factor.intercept)

    def compute_shrinkage(self, penalty: float) -> Array:
        return penalty / (penalty + self.eigenvalues)

    def compute_penalized_rss(self, penalty: float) -> float:
        """Return RSS + ασ²‖slopes‖² at the posterior mean. Divided by n, it is the optimal σ²."""
        return self.rss + float(self.compute_shrinkage(penalty) @ self.squared_projections)

    def compute_log_marginal_likelihood(self, penalty: float, sigma: float | None) -> float:
        """Return ln p(y) up to a constant, at `sigma`, or at the optimal σ if that is None."""
        penalized_rss = self.compute_penalized_rss(penalty)
        data_term = penalized_rss / sigma**2 if sigma else self.n * math.log(penalized_rss)
        return float(np.log(self.compute_shrinkage(penalty)).sum() - data_term) / 2

    def count_effective_parameters(self, penalty: float) -> float:
        return float(np.sum(self.eigenvalues / (penalty + self.eigenvalues)))

    def compute_gradient(self, penalty: float, sigma: float | None) -> float:
        """Return γ − α‖slopes‖², which is twice the derivative of ln p(y) with respect to ln α."""
        weights = penalty * self.eigenvalues / (penalty + self.eigenvalues) ** 2
        penalty_term = weights @ self.squared_projections
        sigma2 = sigma**2 if sigma else self.compute_penalized_rss(penalty) / self.n
        return self.count_effective_parameters(penalty) - float(penalty_term) / sigma2


def _optimize_penalty(spectrum: _Spectrum, sigma: float | None) -> tuple[float, str]:
    """Return the optimal ασ², and a note if it is at a boundary of the search range.

    The marginal likelihood can be multimodal, so a grid search precedes the root finding.
    """
    eigenvalues, squares = spectrum.eigenvalues, spectrum.squared_projections
    if not len(eigenvalues):
        return math.exp(_LOG_PENALTY_MARGIN), ""
    noise_variance = sigma**2 if sigma else spectrum.rss / spectrum.n
    signal_variance = max((squares / eigenvalues).max(), noise_variance / eigenvalues[0])
    min_penalty = min(eigenvalues[-1], noise_variance / signal_variance or math.inf)
    start = math.log(eigenvalues[0]) + _LOG_PENALTY_MARGIN
    log_grid = np.arange(start, math.log(min_penalty) - _LOG_PENALTY_MARGIN, -0.25)
    grid = np.exp(log_grid).tolist()
    log_likelihoods = np.array(
        [spectrum.compute_log_marginal_likelihood(penalty, sigma) for penalty in grid]
    )
    is_maximal = log_likelihoods >= log_likelihoods.max() - 1e-9
    if is_maximal[0]:
        return grid[0], _INFINITE_ALPHA_NOTE
    if is_maximal[-1]:
        return grid[-1], _ZERO_SIGMA_NOTE
    best_index = int(log_likelihoods.argmax())
    bracket = log_grid[best_index + 1], log_grid[best_index - 1]
    log_penalty = scipy.optimize.brentq(
        lambda t: spectrum.compute_gradient(math.exp(t), sigma), *bracket
    )
    return math.exp(log_penalty), ""


@dataclass(frozen=True, eq=False, repr=False)
class EmpiricalPrior(ResolvedPrior):
    """The resolved form of `EmpiricalBayes`. It keeps its α and σ when applied to other data."""

    alpha: float = math.nan
    noise_sd: float = math.nan
    effective_parameters: float = math.nan
    _spectrum: _Spectrum | None = None  # kept to estimate α again if σ turns out to be known

    def resolve(self, qr_factor: QRFactor, terms: tuple[str, ...]) -> ResolvedPrior:
        super().resolve(qr_factor, terms)
        return replace(self, _spectrum=None)

    def freeze_sigma(self, sigma: float) -> ResolvedPrior:
        if self._spectrum:
            return _build_empirical_prior(self._spectrum, self.terms, sigma)
        return replace(self, sigma=Known(sigma), noise_sd=sigma)


def _build_empirical_prior(
    spectrum: _Spectrum, terms: tuple[str, ...], sigma: float | None
) -> EmpiricalPrior:
    penalty, boundary_note = _optimize_penalty(spectrum, sigma)
    noise_sd = sigma or math.sqrt(spectrum.compute_penalized_rss(penalty) / spectrum.n)
    alpha, gamma = penalty / noise_sd**2, spectrum.count_effective_parameters(penalty)
    flat = np.arange(len(terms)) < spectrum.intercept
    rows = math.sqrt(alpha) * np.eye(len(terms))[~flat]
    descriptions = ["Intercept flat"] if spectrum.intercept else []
    if len(rows):
        descriptions.append(f"slopes ~ Normal(0, 1/√α) with α = {alpha:.4g}, estimated")
        descriptions.append(f"effective number of parameters γ = {gamma:.2f} of {len(rows)} slopes")
    subject = "α was" if sigma else "α and σ were"
    caveat = (
        f"{subject} chosen to maximise the marginal likelihood and then held fixed, so the "
        f"credible intervals leave out the uncertainty of that choice. {boundary_note}"
    )
    return EmpiricalPrior(
        name="EmpiricalBayes",
        terms=terms,
        family="normal" if len(rows) else "scaled",
        rows=rows,
        target=np.zeros(len(rows)),
        flat=flat,
        sigma=Known(sigma) if sigma else Estimated(noise_sd),
        descriptions=tuple(descriptions),
        notes=(caveat.strip(),),
        alpha=alpha if len(rows) else math.nan,
        noise_sd=noise_sd,
        effective_parameters=gamma,
        _spectrum=None if sigma else spectrum,
    )
