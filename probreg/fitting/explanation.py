"""The sentences that explain why a comparison's back ends differ, and that state its verdict."""

import math
from typing import NamedTuple

import numpy as np

from probreg.adapters.backend_fit import BackendFit
from probreg.reconciliation.decomposition import EXPLAINED, UNEXPLAINED, UNREFEREED
from probreg.reconciliation.fit_group import FitGroup, has_informative_prior
from probreg.reconciliation.importance_sampling import MIN_EFFECTIVE_SIZE, ImportanceSample
from probreg.reporting.document import format_number, format_to_precision, join_with_and

# The shifts, in least-squares standard errors, beyond which a prior "matters" and "dominates".
_MATERIAL_SHIFT, _DOMINANT_SHIFT = 0.25, 2.0
# Posterior sd / standard error. Below this, the prior supplies over 3/4 of the precision.
_DOMINANT_SD_RATIO = 0.5
_MAX_LISTED_STATISTICS = 3


class Verdict(NamedTuple):
    """A comparison's `status` as text."""

    ok: bool
    headline: str  # precedes the tables
    conclusion: str  # ends the explanation


def describe_verdict(comparison: FitGroup) -> Verdict:
    """Render `comparison.status`. The other fields only select the cause that is named."""
    if comparison.status == EXPLAINED:
        return Verdict(True, *_describe_agreement(comparison))
    if comparison.status == UNEXPLAINED:
        return Verdict(False, *_describe_disagreement(comparison))
    if any(fit.sampler_failures for fit in comparison.fits.values()):
        return Verdict(
            False,
            "The back ends cannot be compared: the draws fail their diagnostics.",
            "Not OK: the draws cannot be trusted.",
        )
    return Verdict(
        False,
        "The draws are unrefereed: there is no reference posterior to check them against.",
        "Not OK: the draws are unrefereed. Nothing else is left unexplained.",
    )


def _describe_agreement(comparison: FitGroup) -> tuple[str, str]:
    prior_clause = ", the prior's effect included" if has_informative_prior(comparison) else ""
    headline = (
        f"Every difference between the back ends is accounted for{prior_clause}."
        if len(comparison.fits) > 1
        else "There is only one back end here."
    )
    if comparison.reconciliation.empty:
        return headline, "With one back end there is nothing to reconcile."
    return headline, "Nothing is left unexplained."


def _describe_disagreement(comparison: FitGroup) -> tuple[str, str]:
    table = comparison.reconciliation
    unexplained = table[table["verdict"] == UNEXPLAINED]
    if unexplained.empty:
        backends = [name for name, fit in comparison.fits.items() if fit.adapter.mismatches]
        verb = "departs" if len(backends) == 1 else "depart"
        cause = f"{join_with_and(backends)} {verb} from least squares."
        return f"The back ends disagree: {cause}", f"Not OK: {cause}"
    count = len(unexplained)
    labels = [
        f"{row.quantity} of {row.backend} ({format_number(row.unexplained, 3)})"
        for row in unexplained.head(_MAX_LISTED_STATISTICS).itertuples()
    ]
    if count > len(labels):
        labels.append(f"{count - len(labels)} more")
    verb = "is" if count == 1 else "are"
    return (
        f"The back ends disagree: {count:,} of {len(table):,} statistics {verb} unexplained.",
        f"Not OK. Left unexplained: {join_with_and(labels)}. See the reconciliation table.",
    )


def explain_differences(comparison: FitGroup) -> list[str]:
    """Return a paragraph for each cause of a difference between the back ends."""
    paragraphs = [
        _describe_variance_conventions(comparison),
        _describe_robust_error_ratios(comparison),
        *comparison.notes,
        *_describe_prior_in_comparison(comparison),
        _describe_sampler_checks(comparison),
        *(remark for fit in comparison.fits.values() for remark in fit.adapter.notes),
    ]
    return [paragraph for paragraph in dict.fromkeys(paragraphs) if paragraph]


def _describe_variance_conventions(comparison: FitGroup) -> str:
    """State the divisor of RSS in each estimate of σ², and the estimate that results."""
    if comparison.baseline is None:
        return ""
    if comparison.options.sigma is not None:
        return (
            "With σ known there is no σ² to estimate, and so no convention to differ by: under a "
            "flat prior every back end has the same estimates, errors and z intervals."
        )
    solution = comparison.design.solution
    if solution.is_exact:
        return "" if comparison.notes else "The model fits the data exactly (RSS = 0), so σ̂² = 0."
    rss, n, dof, column_count = solution.rss, solution.n, solution.dof, solution.column_count

    def describe_division(divisor: int) -> str:
        return f"{divisor:,} and gets {format_to_precision(rss / divisor, rss / dof)}"

    bias_factor = format_to_precision(
        dof / n, min(column_count / n, 0.9), 2 + (column_count > n / 10)
    )
    sentences = [
        f"σ² differs by convention. Maximum likelihood divides RSS = {format_number(rss, 5)} by "
        f"N = {describe_division(n)}, which is too small on average by the factor "
        f"1 − D/N = {bias_factor}.",
        f"OLS divides by N − D = {describe_division(dof)}, which is unbiased.",
    ]
    if comparison.prior and comparison.prior.sigma.is_estimated:
        sentences.append(
            "Empirical Bayes starts from that divisor too, but treats its σ as exact, so its "
            "intervals use z where OLS uses t."
        )
    elif comparison.bayesian_fits:
        sentences.append(
            "The posterior mean under the reference prior divides by N − D − 2 = "
            f"{describe_division(dof - 2)}, because it averages over the large σ² that the data "
            "allow."
            if dof > 2
            else f"With N − D = {dof}, the reference posterior has intervals but no finite "
            "mean of σ² and no variances, whatever draws from it average to."
        )
    if comparison.options.errors is None:
        sentences.append("Standard errors and predictive variances follow from σ².")
    return " ".join(sentences)


def _describe_robust_error_ratios(comparison: FitGroup) -> str:
    """State the range of the ratios of robust to model-based standard errors."""
    baseline, covariance_type = comparison.baseline, comparison.options.errors
    if baseline is None or covariance_type is None or comparison.design.solution.is_exact:
        return ""
    adapter = baseline.adapter
    ratios = np.sqrt(adapter.coefficients.variance / adapter.model_based.coefficients.variance)
    if np.isnan(ratios).all():
        return ""
    low, high = (format_number(float(ratio), 3) for ratio in (np.nanmin(ratios), np.nanmax(ratios)))
    ratio_range = low if low == high else f"{low} to {high}"
    sentence = (
        f"The {covariance_type} standard errors do not use σ², and are {ratio_range} times those "
        "that do."
    )
    if comparison.bayesian_fits:
        return f"{sentence} A posterior is model-based, so that gap is in the column named robust."
    return sentence


def _describe_prior_in_comparison(comparison: FitGroup) -> list[str]:
    posteriors = comparison.bayesian_fits
    if not (has_informative_prior(comparison) and posteriors):
        return []
    if comparison.baseline is None:
        return ["The prior identifies what the data do not, so the posterior still exists."]
    # An exact posterior is preferred to draws, which have Monte Carlo error.
    return describe_prior_effect(min(posteriors, key=lambda fit: fit.adapter.draws is not None))


def describe_prior_effect(fit: BackendFit) -> list[str]:
    """State how far the prior shifts and narrows the coefficients, relative to least squares."""
    prior, known_sigma = fit.prior, fit.options.sigma
    if prior is None or prior.is_reference or not fit.design.has_maximum(known_sigma):
        return []
    sentences = [_describe_prior_on_coefficients(fit)]
    if known_sigma is None:
        sigma2 = fit.noise_statistics["estimate"]
        statistic_name = "estimate" if prior.sigma.is_estimated else "posterior mean"
        sentences.append(
            f"It makes the {statistic_name} of σ² {format_to_precision(sigma2, sigma2)}."
        )
    return [" ".join(sentences)]


@np.errstate(divide="ignore", invalid="ignore")  # an exact fit has standard errors of 0
def _describe_prior_on_coefficients(fit: BackendFit) -> str:
    solution, posterior, terms = fit.design.solution, fit.adapter.coefficients, fit.terms
    std_errors = (fit.options.sigma or solution.s) * np.linalg.norm(solution.r_inverse, axis=1)
    shifts = np.abs(posterior.estimate - solution.theta) / std_errors
    if not np.isfinite(shifts).any():
        return "The prior is not the reference prior."
    posterior_sds, shifted_index = np.sqrt(posterior.variance), np.nanargmax(shifts)
    narrowed_index = np.nan_to_num(posterior_sds / std_errors, nan=np.inf).argmin()
    std_error, posterior_sd = std_errors[narrowed_index], posterior_sds[narrowed_index]
    shift = shifts[shifted_index]
    shift_text = "nothing" if shift <= 1e-9 else f"at most {max(shift, 0.01):.2f} standard errors"
    if shift <= _DOMINANT_SHIFT and posterior_sd < _DOMINANT_SD_RATIO * std_error:
        return (
            "The prior dominates the data: it narrows the standard error of "
            f"{terms[narrowed_index]} from {format_number(std_error, 3)} to "
            f"{format_number(posterior_sd, 3)}, and moves the coefficients by {shift_text}."
        )
    if shift < _MATERIAL_SHIFT:
        return f"The prior moves the coefficients by {shift_text}."
    return (
        f"The prior {'dominates the data' if shift > _DOMINANT_SHIFT else 'matters'}: it moves "
        f"{terms[shifted_index]} from {format_number(solution.theta[shifted_index])} to "
        f"{format_number(posterior.estimate[shifted_index])}, which is {format_number(shift, 3)} "
        "standard errors."
    )


def _describe_sampler_checks(comparison: FitGroup) -> str:
    """State whether each sampler's draws converged and match the reference posterior."""
    table, sentences = comparison.reconciliation, []
    for name, fit in comparison.fits.items():
        if fit.adapter.draws is None:
            continue
        if fit.sampler_failures:
            sentences.append(
                f"The {name} draws fail their diagnostics: {join_with_and(fit.sampler_failures)}. "
                "Take more draws or tuning steps, or raise target_accept."
            )
            continue
        verdicts = set(table.loc[table["backend"] == name, "verdict"])
        convergence = _summarize_convergence(fit)
        if UNREFEREED in verdicts:
            sentences.append(
                f"The {name} draws pass their diagnostics ({convergence}), but have no reference "
                f"posterior: importance sampling kept fewer than {MIN_EFFECTIVE_SIZE:,} effective "
                "draws."
            )
        elif UNEXPLAINED in verdicts:
            sentences.append(f"The {name} draws pass their diagnostics ({convergence}).")
        else:
            reference = _describe_reference_posterior(comparison)
            sentences.append(f"The {name} draws match {reference} ({convergence}).")
    return " ".join(sentences)


def _summarize_convergence(fit: BackendFit) -> str:
    diagnostics = fit.diagnostics
    count = diagnostics["divergences"].iloc[0]
    divergences = "divergences not recorded" if math.isnan(count) else f"{count} divergences"
    max_r_hat = math.ceil(diagnostics["r_hat"].max() * 1000) / 1000
    return f"R-hat ≤ {max_r_hat:.3f}, bulk ESS ≥ {diagnostics['ess_bulk'].min():.0f}, {divergences}"


def _describe_reference_posterior(comparison: FitGroup) -> str:
    draws = comparison.reference_posterior.adapter.draws if comparison.reference_posterior else None
    if isinstance(draws, ImportanceSample):
        return (
            f"an independent importance sample, worth {round(draws.effective_size, -2):,.0f} "
            "draws, within the Monte Carlo error of both"
        )
    return "the exact posterior within Monte Carlo error"
