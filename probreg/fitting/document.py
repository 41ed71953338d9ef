"""The document of a fit and of a comparison, which every text format renders."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from probreg.adapters.backend_fit import BackendFit, describe_robust_errors
from probreg.adapters.predictions import predict_block
from probreg.design.builder import describe_provenance
from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.design.observations import format_row_count
from probreg.errors import format_count, quote_names
from probreg.fitting.explanation import describe_prior_effect, describe_verdict, explain_differences
from probreg.inference.hypotheses import describe_overall_test
from probreg.reconciliation.decomposition import UNEXPLAINED
from probreg.reconciliation.fit_group import FitGroup, is_noiseless, select_primary_fit
from probreg.reconciliation.statistics import select_probe_rows
from probreg.reporting.document import (
    Document,
    NumberText,
    Section,
    format_heading,
    format_number,
    format_percent,
    format_to_precision,
)


def build_fit_document(group: FitGroup) -> Document:
    fit = group.first_fit
    table, tests = fit.coefficients, fit.tests.dropna(axis=1, how="all")
    table = table.merge(tests, on=["backend", "term"]).drop(columns="backend")
    for column in ("estimate", "lower", "upper"):
        pairs = zip(table[column], table["std_error"], strict=True)
        table[column] = pd.Series(
            [NumberText(format_to_precision(*pair, 3)) for pair in pairs], dtype=object
        )
    if not table["mcse"].any():
        table = table.drop(columns="mcse")
    sections = [
        Section(f"Coefficients, with {format_percent(fit.level)} {fit.interval} intervals", table),
        *_build_noise_sections(group.fits),
    ]
    closing = [
        *_describe_goodness_of_fit(fit),
        *describe_prior_effect(fit),
        *fit.adapter.notes,
        *(f"The sampler failed a check: {failure}." for failure in fit.sampler_failures),
    ]
    title = f"{fit.design.encoder.description}  ({fit.backend_name})"
    preamble = _build_preamble([fit])
    return Document(title, preamble, sections, closing, conclusion=describe_fit_outcome(group))


def build_comparison_document(
    comparison: FitGroup, extra_tables: Mapping[str, pd.DataFrame]
) -> Document:
    fits, design, reconciliation = comparison.fits, comparison.design, comparison.reconciliation
    sections = [
        _build_coefficient_section(fits),
        *_build_noise_sections(fits),
        *_build_predictive_variance_sections(design, fits),
    ]
    for name, table in extra_tables.items():
        suffix = _describe_response_scale(design) if name == "predictions" else ""
        sections.append(Section(format_heading(name) + suffix, table))
    unexplained = reconciliation[reconciliation["verdict"] == UNEXPLAINED]
    if len(unexplained):
        omitted = ["verdict", "prior_in_se", *([] if comparison.options.errors else ["robust"])]
        sections.append(Section("Unexplained", unexplained.drop(columns=omitted)))
    verdict, summary = describe_verdict(comparison), describe_fit_outcome(comparison)
    if len(fits) > 1 or not verdict.ok:
        summary.append(verdict.headline)
    title, preamble = design.encoder.description, _build_preamble(list(fits.values()))
    closing = [*explain_differences(comparison), verdict.conclusion]
    return Document(title, preamble, sections, closing, verdict.ok, conclusion=summary)


def describe_fit_outcome(group: FitGroup) -> list[str]:
    """Return the overall F test, after any condition that limits the use of the tables."""
    fit = select_primary_fit(group)
    baseline = group.baseline if group.is_comparison else fit
    test = describe_overall_test(baseline, group.prior is not None) if baseline else []
    if fit.sampler_failures:
        return [
            f"The {fit.backend_name} draws fail their diagnostics, so their statistics are "
            "unreliable.",
            *test,
        ]
    if not fit.design.n:
        return ["There are no rows yet, so the statistics below are the prior's."]
    if is_noiseless(fit):
        return ["The data lie exactly on the fit, so there is no residual variance for intervals."]
    if not fit.has_intervals:
        return [f"{fit.backend_name} gives estimates but no intervals.", *test]
    return test


def _build_preamble(fits: Sequence[BackendFit]) -> list[str]:
    """Describe the data, coding, prior and standard errors of fits that share a design."""
    design, options, r_squared = fits[0].design, fits[0].options, fits[0].statistics.r_squared
    prior = next((fit.prior for fit in fits if fit.prior), None)
    r_squared_text = f", {'least-squares ' if prior else ''}R² = {r_squared:.4f}"
    rows = format_row_count(design.n, design.n_dropped, " as incomplete or of weight 0")
    dimensions = f"N = {rows}, D = {format_count(design.column_count, 'coefficient')}"
    lines = [
        *describe_provenance(design),
        dimensions + ("" if math.isnan(r_squared) else r_squared_text),
        *_describe_weights_and_coding(design),
    ]
    if prior:
        lines.append(f"Prior: {prior}")
    elif options.sigma is not None:
        lines.append(f"σ = {options.sigma:.4g}, known")
    if robust_fits := [fit for fit in fits if fit.adapter.options.errors]:
        lines += [*describe_robust_errors(robust_fits), *_describe_undefined_errors(robust_fits[0])]
    return lines


def _describe_weights_and_coding(design: Design) -> list[str]:
    encoder, lines = design.encoder, []
    if design.is_weighted:
        column = getattr(encoder, "weights_column", None) or "as given"
        lines.append(f"Weights: {column}. A row of weight w has variance σ²/w.")
    if baseline_levels := describe_baseline_levels(design):
        lines.append(f"Baseline levels: {baseline_levels}")
    if encoder.transforms_response:
        lines.append(f"Coefficients, σ and predictions are on the scale of {encoder.response}.")
    return lines


def describe_baseline_levels(design: Design) -> str:
    """Return "g = a, h = b" for the categorical variables that have a baseline level."""
    encoder = design.encoder
    categoricals = encoder.coding.factors if isinstance(encoder, FormulaEncoder) else {}
    return ", ".join(
        f"{name} = {categorical.baseline}"
        for name, categorical in categoricals.items()
        if categorical.baseline is not None
    )


def _describe_undefined_errors(fit: BackendFit) -> list[str]:
    """Name the terms whose robust standard error is nan, and the cause."""
    terms = np.array(fit.terms)[np.isnan(fit.adapter.coefficients.variance)]
    if not len(terms):
        return []
    predicate = "has none: it" if len(terms) == 1 else "have none: each"
    return [
        f"{quote_names(terms, 4)} {predicate} depends on a single row or cluster, whose residuals "
        "carry no information about its variance."
    ]


def _describe_response_scale(design: Design) -> str:
    """Return the suffix for a heading of predictions, if the formula transforms the response."""
    encoder = design.encoder
    return f", on the scale of {encoder.response}" if encoder.transforms_response else ""


def _describe_goodness_of_fit(fit: BackendFit) -> list[str]:
    """State the statistics at the maximum of the likelihood, or why there are none."""
    statistics = fit.statistics
    if math.isnan(statistics.rss):
        return ["The likelihood has no single maximum: the prior identifies what the data do not."]
    if statistics.exact_fit and fit.options.sigma is None:
        return [
            "The model fits the data exactly: σ̂² = 0, and the reference posterior does not exist."
        ]
    prefix = "Least squares has " if fit.prior else ""
    sentences = [
        f"{prefix}RSS = {format_number(statistics.rss, 6)}, log-likelihood = "
        f"{statistics.loglik:.2f}, AIC = {statistics.aic:.2f}, BIC = {statistics.bic:.2f}."
    ]
    if statistics.df_resid:
        subject = "Its residual standard error is" if fit.prior else "Residual standard error"
        sentences.append(
            f"{subject} {format_number(statistics.residual_std_error)} on {statistics.df_resid:,} "
            f"degrees of freedom, adjusted R² = {statistics.adj_r_squared:.4f}."
        )
    return sentences


def _build_coefficient_section(fits: Mapping[str, BackendFit]) -> Section:
    """Tabulate a column for each back end. A row is rounded by its smallest standard error."""
    tables = {name: fit.coefficients for name, fit in fits.items()}
    std_errors = np.array([table["std_error"] for table in tables.values()])
    min_errors = np.where(np.isfinite(std_errors), std_errors, np.inf).min(axis=0)
    columns: dict[str, object] = {"term": next(iter(tables.values()))["term"]}
    for name, table in tables.items():
        rows = zip(table["estimate"], table["std_error"], min_errors, strict=True)
        columns[name] = pd.Series([_format_estimate_and_error(*row) for row in rows], dtype=object)
    return Section(
        "Coefficients: estimate (standard error, or posterior sd)", pd.DataFrame(columns)
    )


def _format_estimate_and_error(estimate: float, std_error: float, min_error: float) -> NumberText:
    is_missing = np.isnan(std_error) and np.isfinite(estimate)
    error_text = "none" if is_missing else format_to_precision(std_error, min_error, 3)
    return NumberText(f"{format_to_precision(estimate, min_error, 3)} ({error_text})")


def _build_noise_sections(fits: Mapping[str, BackendFit]) -> list[Section]:
    """Tabulate σ² for each back end that estimates it. There is no section if σ is known."""
    first_fit = next(iter(fits.values()))
    noises = {name: fit.noise_statistics for name, fit in fits.items()}
    noises = {name: noise for name, noise in noises.items() if not np.isnan(noise["estimate"])}
    if first_fit.options.sigma is not None or not noises:
        return []
    estimates = [noise["estimate"] for noise in noises.values() if np.isfinite(noise["estimate"])]
    median_estimate, rows = float(np.median(estimates or [np.nan])), []
    for name, noise in noises.items():
        fit, has_divisor = fits[name], np.isfinite(noise["divisor"])
        method = "credible" if fit.prior else "χ²" if fit.convention.uses_t else "Wald"
        interval = f"{format_number(noise['lower'])} to {format_number(noise['upper'])} ({method})"
        rows.append({
            "backend": name,
            "estimate": NumberText(format_to_precision(noise["estimate"], median_estimate)),
            "divisor of RSS": _format_divisor(fit.design, noise["divisor"]),
            "bias factor": NumberText(f"{noise['bias_factor']:.3f}" if has_divisor else ""),
            f"{format_percent(fit.level)} interval": interval if noise["lower"] >= 0 else "none",
        })  # fmt: skip
    return [Section("Noise variance σ²", pd.DataFrame(rows, dtype=object))]


def _format_divisor(design: Design, divisor: float) -> str:
    if not divisor > 0:
        return ""
    offset = design.n - design.column_count - divisor
    expression = "N" if offset < 0 else f"N − D − {offset:.0f}" if offset else "N − D"
    return f"{expression} = {divisor:,.0f}"


def _build_predictive_variance_sections(
    design: Design, fits: Mapping[str, BackendFit]
) -> list[Section]:
    """Tabulate the variances at the two probe rows, if any back end gives them."""
    probes, variances = select_probe_rows(design), {}
    for name, fit in fits.items():
        prediction = predict_block(fit.adapter, probes, np.ones(2), fit.level)
        if "var_obs" in prediction:
            variances[name] = np.concatenate([prediction["var_mean"], prediction["var_obs"]])
    if not variances:
        return []
    probe_labels = (
        ["the mean row", "a high-leverage row"] if design.n else ["x = (1, 0, …)", "x = (1, 1, …)"]
    )
    observation = "a new observation of weight 1" if design.is_weighted else "a new observation"
    labels = [
        f"{target}, at {probe_label}"
        for target in ("the fitted mean", observation)
        for probe_label in probe_labels
    ]
    first_variances = next(iter(variances.values()))
    columns = {
        name: [
            NumberText(format_to_precision(*pair))
            for pair in zip(values, first_variances, strict=True)
        ]
        for name, values in variances.items()
    }
    table = pd.DataFrame({"of": labels, **columns}, dtype=object)
    return [Section(f"Predictive variance{_describe_response_scale(design)}", table)]
