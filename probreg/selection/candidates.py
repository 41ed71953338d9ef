"""A candidate model: its posterior, its selection criteria, and its tests against nested models."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.adapters.backend_fit import fit_backend
from probreg.adapters.options import FitOptions
from probreg.adapters.statistics import compute_likelihood_statistics
from probreg.backends import exact
from probreg.design.design import Design
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.qr_factor import compute_qr_factor
from probreg.mcmc.draws import Draws
from probreg.priors import Independent, ResolvedPrior
from probreg.priors.propriety import require_posterior
from probreg.random_streams import create_rng
from probreg.selection.leave_one_out import (
    PSISEstimate,
    compute_exact_elpd,
    compute_loo_mse,
    estimate_psis_elpd,
)

_FLAT_PRIOR_MESSAGE = (
    "A flat prior on coefficients that the models do not share leaves their Bayes factor "
    "arbitrary. Use a prior that is proper on those: Zellner() is, on all but the intercept."
)


@dataclass(frozen=True, eq=False)
class Candidate:
    formula: str
    design: Design
    prior: ResolvedPrior
    posterior: exact.AnyPosterior | None
    no_posterior_reason: str = ""  # why there is no exact posterior

    @classmethod
    def from_design(
        cls, formula: str, design: Design, options: FitOptions, all_terms: set[str]
    ) -> Candidate:
        """Raise CannotFitError if the model has neither an MLE nor a proper posterior.

        `all_terms` is the union of the terms of all the models.
        """
        prior, absent_terms = options.prior, all_terms - set(design.terms)
        if isinstance(prior, Independent) and isinstance(prior.coef, Mapping):
            # A prior for a term of another model is not a misspelled term.
            coef = {term: prior.coef[term] for term in prior.coef if term not in absent_terms}
            prior = replace(prior, coef=coef)
        try:
            resolved_prior = replace(options, prior=prior).resolve_prior(design)
            if not design.has_maximum(options.sigma):
                require_posterior(design.get_qr_factor(resolved_prior), resolved_prior)
        except CannotFitError as error:
            raise CannotFitError(f"In {formula}: {error}") from None
        try:
            posterior = exact.compute_posterior(
                design.get_qr_factor(resolved_prior), resolved_prior
            )
        except CannotFitError as error:
            return cls(formula, design, resolved_prior, None, str(error))
        return cls(formula, design, resolved_prior, posterior)


class Scores(NamedTuple):
    criteria: dict[str, float]
    pointwise_elpd: Array  # exact, or else from the draws, or else nan
    smoothed_row_count: int
    sampler_failures: list[str]  # failed diagnostics, if the criteria depend on the draws


def compute_scores(model: Candidate, options: FitOptions, psis: bool, sigma2: float) -> Scores:
    """Compute the selection criteria. Mallows' Cp takes `sigma2` as the true noise variance."""
    design, posterior, options = model.design, model.posterior, replace(options, prior=model.prior)
    statistics = compute_likelihood_statistics(design, options.sigma)
    exact_elpd = compute_exact_elpd(design, posterior) if posterior else None
    draws, psis_estimate = None, PSISEstimate(np.full(design.n, math.nan), math.nan, 0)
    if psis:
        with suppress(CannotFitError):
            draws = fit_backend(options, design, "pymc").adapter.sample()
            psis_estimate = estimate_psis_elpd(design, draws, exact_elpd)
    sampler_failures = draws.diagnostics.failures if draws and not posterior else []
    if posterior:
        draws = fit_backend(options, design, "exact").adapter.sample()
    criteria = {
        "d": design.column_count,
        "loglik": statistics.loglik,
        "aic": statistics.aic,
        "bic": statistics.bic,
        "cp": statistics.rss / sigma2 - design.n + 2 * design.column_count,
        "loo_mse": compute_loo_mse(design),
        "elpd_loo": math.nan if exact_elpd is None else exact_elpd.sum(),
        "elpd_psis": psis_estimate.pointwise_elpd.sum(),
        "pareto_k": psis_estimate.max_pareto_k,
        "log_evidence": posterior.log_evidence if posterior else math.nan,
        "bayes_r2": _compute_bayesian_r_squared(design, draws) if draws else math.nan,
    }
    pointwise_elpd = psis_estimate.pointwise_elpd if exact_elpd is None else exact_elpd
    return Scores(criteria, pointwise_elpd, psis_estimate.smoothed_row_count, sampler_failures)


def _compute_bayesian_r_squared(design: Design, draws: Draws) -> float:
    """Return the posterior median of V/(V + σ²), where V is the variance of Xθ over the rows."""
    if design.n < 2:
        return math.nan
    qr_factor = design.qr_factor
    slopes = (draws.reference_theta + draws.pooled_deviations)[:, design.qr_factor.intercept :]
    if not qr_factor.intercept:
        qr_factor = compute_qr_factor(replace(design.rows, intercept=True))
    centered_r = qr_factor.x[1:, 1:]  # R without the intercept is R of the centered columns
    variance = compute_squared_norms(slopes @ centered_r.T) / (design.n - 1)
    return float(np.median(variance / (variance + draws.sigma.ravel() ** 2)))


def explain_undefined_bayes_factor(models: Sequence[Candidate]) -> str | None:
    """Return why the marginal likelihoods of `models` cannot be compared, or None if they can."""
    for model in models:
        if model.posterior is None:
            return model.no_posterior_reason
    flat_term_sets = {frozenset(model.prior.flat_terms) for model in models}
    return _FLAT_PRIOR_MESSAGE if len(flat_term_sets) > 1 else None


def compute_bayes_factor(model: Candidate, other: Candidate) -> float:
    if not (model.posterior and other.posterior) or explain_undefined_bayes_factor([model, other]):
        return math.nan
    with np.errstate(over="ignore"):
        return float(np.exp(model.posterior.log_evidence - other.posterior.log_evidence))


def tabulate_nested_tests(models: Sequence[Candidate], sigma: float | None) -> pd.DataFrame:
    """Test each model that has an MLE against the largest model nested in it."""
    fitted_models = [model for model in models if model.design.has_maximum(sigma)]
    rows, largest_first = [], sorted(fitted_models, key=lambda model: -model.design.column_count)
    for model in fitted_models:
        full = model.design.solution
        smaller = (
            other for other in largest_first if other.design.column_count < full.column_count
        )
        reduced = next((other for other in smaller if _is_nested(other.design, model.design)), None)
        if reduced is not None and (sigma or not full.is_exact):
            dof = full.column_count - reduced.design.column_count
            extra_sum_of_squares = max(reduced.design.solution.rss - full.rss, 0)
            f = extra_sum_of_squares / dof / (sigma**2 if sigma else full.rss / full.dof)
            p = special.chdtrc(dof, dof * f) if sigma else special.fdtrc(dof, full.dof, f)
            bayes_factor = compute_bayes_factor(model, reduced)
            rows.append((model.formula, reduced.formula, dof, f, p, bayes_factor))
    return pd.DataFrame(
        rows, columns=["formula", "against", "added", "f_statistic", "p_value", "bayes_factor"]
    )


def _is_nested(reduced: Design, full: Design) -> bool:
    """Return whether the column space of `full` contains that of `reduced`.

    One random linear combination of the columns of `reduced` decides this with probability 1.
    """
    coefficients = create_rng(0, "nesting").normal(size=(reduced.column_count, 1))
    combination = reduced.rows.compute_orthonormal_basis(reduced.solution.r_inverse @ coefficients)
    basis = full.rows.compute_orthonormal_basis(full.solution.r_inverse)
    residual = combination - basis @ (basis.T @ combination)
    tolerance = 1e-9 + 1e-14 * (full.solution.condition_number + reduced.solution.condition_number)
    return bool(np.linalg.norm(residual) < tolerance * np.linalg.norm(coefficients))
