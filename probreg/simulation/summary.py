"""The text of a study: a description of its truth, and notes on its results."""

import linecache
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.adapters.robust_covariance import describe_errors
from probreg.linalg.arrays import Array
from probreg.simulation.blocks import INFINITE_MCSE_NOTE
from probreg.simulation.experiment import Experiment
from probreg.simulation.quantities import COVERAGES, Estimand
from probreg.simulation.scenario import Assumption, Scenario, describe_violations
from probreg.simulation.truth import FittedMean

# A coverage is flagged if its distance from the nominal level exceeds both of these.
_MAX_COVERAGE_Z = 4  # in Monte Carlo standard errors
_COVERAGE_TOLERANCE = 0.01
_MAX_LISTED_ITEMS = 6
_ASSUMPTIONS_HOLD = "The model's assumptions hold."
_PROJECTION = "the projection coefficients (those of the best linear fit to the true mean)"


class _CoverageSummary(NamedTuple):
    text: str
    is_below_level: bool


def describe_scenario(
    scenario: Scenario, sample_sizes: Sequence[int] | None = None
) -> tuple[str, ...]:
    """Describe the data-generating process, for a reader who has only the report."""
    truth, points, frame = scenario.truth, scenario.training_points, scenario.training_frame
    sizes = " or ".join(f"{n:,}" for n in sample_sizes or [scenario.n])
    design = f"{sizes} rows, {'redrawn' if truth.is_random else 'the same'} in each data set"
    columns = [
        f"{name} {_describe_range(frame[name].to_numpy(float))}"
        if pd.api.types.is_numeric_dtype(frame[name])
        else f"{name} at {frame[name].nunique():,} levels"
        for name in frame.columns
    ]
    noise = f"Noise: {truth.noise.description}, with σ = {_describe_function(truth.sigma)}"
    if np.ptp(points.sd):
        noise += f". Its standard deviation ranges {_describe_range(points.sd)}"
    lines = [
        f"True mean: {_describe_function(truth.mean)}, {_describe_range(points.mean)} over the "
        "rows.",
        f"{noise}.",
        f"Design: {design}, with {_join_truncated(columns) or 'no predictors'}.",
    ]
    if truth.weights is not None:
        lines.append(f"Weights: {truth.weights}, which divide the noise variance and are known.")
    if isinstance(truth.mean, FittedMean):
        lines += [line for source in truth.mean.sources for line in source.describe()]
    if scenario.test_points is not scenario.training_points:
        lines.append(
            f"Predictions are evaluated at {len(scenario.test_points.mean):,} rows given as `at`."
        )
    return tuple(lines)


def build_study_notes(experiment: Experiment, table: pd.DataFrame) -> tuple[str, ...]:
    options, scenario = experiment.options, experiment.scenario
    notes = [
        summarize_results(table, options.level, experiment.targets_projection),
        _describe_assumptions(experiment),
    ]
    if experiment.targets_projection:
        coefficients = _format_coefficients(scenario.terms, scenario.target_theta)
        if scenario.truth.is_random:
            coefficients = f"approximately, from a large sample: {coefficients}"
        notes.append(
            f"Least squares estimates the projection coefficients ({coefficients}). They absorb "
            "what the formula omits, so they need not equal any coefficient of the true mean."
        )
    if options.errors:
        description = describe_errors(scenario.projection, options.errors)
        notes.append(f"The frequentist fits use these standard errors: {description}.")
    if not experiment.prior.is_reference:
        notes.append(f"Prior: {experiment.prior}.")
    if experiment.draws_from_prior:
        notes.append("Each data set has its own θ and σ, drawn from the prior, not the truth's.")
    notes += describe_external_backends(experiment)
    if np.isinf(table["mcse"]).any():
        notes.append(INFINITE_MCSE_NOTE)
    return tuple(notes)


def describe_external_backends(experiment: Experiment) -> list[str]:
    notes: list[str] = []
    for name, detected in experiment.conventions.items():
        notes += detected.notes
        if detected.mismatched_outputs:
            notes.append(f"Where {name} follows no convention, it has no theory.")
    return notes


def summarize_results(table: pd.DataFrame, level: float, targets_projection: bool) -> str:
    """State the simulated coverage and the bias of σ², from the table of a study or a sweep."""
    table = table.dropna(subset="simulated")
    sentences = _describe_coverages(table, level, targets_projection)
    if bias_factors := _format_quantity(table, "bias_factor", ".2f"):
        sentences.append(f"The mean estimate of σ², over the true σ², was {bias_factors}.")
    if sentences:
        return " ".join(sentences)
    if test_errors := _format_quantity(table, "test_error", ".4g"):
        return f"The mean squared error on new responses was {test_errors}."
    return "No back end gave intervals, so there is no coverage to report."


def _describe_coverages(table: pd.DataFrame, level: float, targets_projection: bool) -> list[str]:
    """State the first estimand's coverage, and any other that is too low for every back end."""
    names = {quantity.estimand: name for name, quantity in COVERAGES.items()}
    sentences: list[str] = []
    for estimand in filter(names.__contains__, Estimand):
        is_projection = targets_projection and estimand is Estimand.COEFFICIENTS
        target = _PROJECTION if is_projection else estimand.value
        rows = table[table["quantity"].str.startswith(names[estimand])]
        coverages = {
            backend: _summarize_coverage(backend_rows, level)
            for backend, backend_rows in rows.groupby("backend", sort=False)
        }
        rates = _group_backends({backend: summary.text for backend, summary in coverages.items()})
        if coverages and not sentences:
            sentences.append(
                f"The {100 * level:.10g}% intervals covered {target} in this proportion of data "
                f"sets: {rates}."
            )
        elif coverages and all(summary.is_below_level for summary in coverages.values()):
            sentences.append(f"For {target}: {rates}.")
    return sentences


def _summarize_coverage(rows: pd.DataFrame, level: float) -> _CoverageSummary:
    # The MCSE of a rate near 0 or 1 is too small for a test, so rescale it to the nominal level.
    rates = rows["simulated"]
    variances = rates * (1 - rates)
    null_mcse = rows["mcse"] * np.sqrt(level * (1 - level) / variances.where(variances > 0))
    tolerance = np.maximum(_MAX_COVERAGE_Z * null_mcse, _COVERAGE_TOLERANCE).fillna(0.5)
    text = _format_range(rates, ".0%" if level < 0.99 else ".1%")
    if (level - rates > tolerance).any():
        return _CoverageSummary(f"{text} (below nominal)", True)
    is_above_level = (rates - level > tolerance).any()
    return _CoverageSummary(f"{text} (above nominal)" if is_above_level else text, False)


def _describe_assumptions(experiment: Experiment) -> str:
    scenario, sigma = experiment.scenario, experiment.options.sigma
    violated = scenario.violated_assumptions
    if experiment.draws_from_prior:
        return describe_violations(violated - {Assumption.CORRECT_MEAN}) or _ASSUMPTIONS_HOLD
    suffix = " on average" if Assumption.HOMOSKEDASTICITY in violated else ""
    text = describe_violations(violated) or _ASSUMPTIONS_HOLD
    text += f" The true σ² is {scenario.sigma2:.4g}{suffix}."
    if sigma is not None:
        return f"{text} The fits take σ = {sigma:.4g} as known."
    if violated - {Assumption.NORMALITY}:
        return f"{text} The textbook's bias factor for RSS/N, 1 − D/N, does not apply."
    bias_factor = 1 - len(scenario.terms) / scenario.n
    return f"{text} The bias factor of RSS/N is 1 − D/N = {bias_factor:.4g}."


def _describe_function(function: Callable[..., object] | str | float) -> str:
    """Describe a truth's `mean` or `sigma`."""
    if isinstance(function, FittedMean):
        coefficients = _format_coefficients(function.encoder.terms, function.theta)
        return f"the least-squares fit of {function.encoder.description} ({coefficients})"
    if callable(function):
        name = getattr(function, "__name__", type(function).__name__)
        if name == "<lambda>":
            return _get_lambda_source(function.__code__) or "a function of the rows"
        return f"the function {name}"
    if isinstance(function, str):
        return function
    return "the values given" if np.ndim(function) else f"{function:.4g}"


def _get_lambda_source(code: CodeType) -> str:
    """Return a lambda's body, or "" if its source is unavailable or spans several lines."""
    positions = [
        (first_line, last_line, start, end)
        for first_line, last_line, start, end in code.co_positions()
        if start and end
    ]
    if {line for position in positions for line in position[:2]} != {code.co_firstlineno}:
        return ""
    _, _, starts, ends = zip(*positions, strict=True)
    source = linecache.getline(code.co_filename, code.co_firstlineno)
    return source.encode()[min(starts) : max(ends)].decode(errors="replace")


def _describe_range(values: Array) -> str:
    minimum, maximum = np.nanmin(values), np.nanmax(values)
    return f"at {minimum:.4g}" if minimum == maximum else f"from {minimum:.4g} to {maximum:.4g}"


def _format_range(values: pd.Series[float], format_spec: str) -> str:
    limits = (format(limit, format_spec) for limit in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(limits))


def _format_quantity(table: pd.DataFrame, quantity: str, format_spec: str) -> str:
    """Return each back end's range of simulated values, or "" if there are none."""
    groups = table[table["quantity"] == quantity].groupby("backend", sort=False)["simulated"]
    return _group_backends({name: _format_range(values, format_spec) for name, values in groups})


def _format_coefficients(terms: Sequence[str], theta: Array) -> str:
    pairs = zip(terms, theta, strict=True)
    return _join_truncated([f"{term} = {value:.4g}" for term, value in pairs])


def _join_truncated(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + suffix


def _group_backends(text_by_backend: Mapping[object, str]) -> str:
    """Return, for example, "92% with mle, 95% with ols and exact"."""
    backends: dict[str, list[str]] = {}
    for backend, text in text_by_backend.items():
        backends.setdefault(text, []).append(str(backend))
    return ", ".join(f"{text} with {' and '.join(names)}" for text, names in backends.items())
