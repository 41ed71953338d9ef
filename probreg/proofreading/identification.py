"""Find the statistics of a fit that round to one unlabeled number."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT
from probreg.adapters.options import FitOptions
from probreg.design.design import Data, Design
from probreg.design.encoders import Encoder
from probreg.errors import CannotFitError, InputError
from probreg.proofreading import candidates as basic
from probreg.proofreading import extended_candidates as extended
from probreg.proofreading.baselines import change_baselines, get_treatment_factors
from probreg.proofreading.candidates import Candidate, WeightedRows
from probreg.proofreading.scanner import PrintedNumber
from probreg.reconciliation.fit_group import FitGroupResult, get_fit_group
from probreg.reporting.result import TabularResult

_MAX_CHANCE_MATCH_RATE = 0.03  # of an unrelated number against the extended candidates
_MAX_LEVEL_COUNT = 12  # of a factor whose every baseline is tried


def identify(figure: str, fit: FitGroupResult, new: Data | None = None) -> TabularResult:
    """Which formula gave this number? Tries the model's statistics under every usual convention.

    Parameters
    ----------
    figure : str
        As printed, so that its digits count: "0.0360", "1.5e-06" or "< 0.001".
    fit : Fit or Comparison
    new : frame or dict of columns, optional
        Rows at which to try predictions too.

    Returns
    -------
    TabularResult
        `table` has a row for each match: quantity, formula, value and printed_by. Robust errors,
        other levels and the like are named only if `figure` has the digits to rule out chance.

    Examples
    --------
    >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
    >>> pr.identify("8.516", fit).explanation
    '8.516 is the maximum-likelihood estimate RSS/N.'
    """
    backend_fit = select_fit(fit, "identify takes the figure")
    design = backend_fit.design
    new_rows = None if new is None else encode_weighted_rows(design.encoder, new)
    return identify_among(figure, list_candidates(design, backend_fit.options, new_rows))


def select_fit(fit: object, usage: str) -> BackendFit:
    """From a comparison, select a fit that has the prior, if any has."""
    if not isinstance(fit, FitGroupResult):
        raise InputError(f"{usage} as text, then a fit or a comparison.")
    return max(get_fit_group(fit).fits.values(), key=lambda member: member.prior is not None)


def encode_weighted_rows(encoder: Encoder, new: Data) -> WeightedRows:
    """Return the design rows and the weights of `new`, with nan where a row is incomplete."""
    rows = encoder.encode(new)
    return rows.expand_rows(rows.to_matrix()), rows.expand_rows(rows.weights)


def list_candidates(
    design: Design, options: FitOptions, new_rows: WeightedRows | None
) -> list[Candidate]:
    design.require_maximum()
    candidates = list(basic.iter_least_squares(design, options.level, new_rows))
    with suppress(CannotFitError):
        exact_fit = fit_backend(replace(options, errors=None), design, EXACT)
        candidates += basic.iter_posterior(exact_fit, new_rows)
    if design.column_count <= extended.MAX_COLUMN_COUNT:
        candidates += _iter_extended(design, options)
    return candidates


def _iter_extended(design: Design, options: FitOptions) -> Iterator[Candidate]:
    methods, coefficients = extended.list_methods(design, options), change_baselines(design, {})
    levels = [options.level, *extended.LEVELS]
    for candidate in (
        *extended.iter_coefficient_statistics(methods, coefficients, levels),
        *extended.iter_model_statistics(design, methods, coefficients),
        *extended.iter_term_tests(design, methods, coefficients),
    ):
        is_overall_test = candidate.term == extended.MODEL and candidate.quantity.startswith("f_")
        if not (candidate.term and (is_overall_test or candidate.quantity == "df_resid")):
            yield candidate  # the others repeat a candidate that has no term
    for name, factor in get_treatment_factors(design).items():
        for level in factor.levels if len(factor.levels) <= _MAX_LEVEL_COUNT else ():
            if level != factor.baseline:
                coefficients = change_baselines(design, {name: level})
                suffix = f" if {name}'s baseline is {level}"
                for base in extended.iter_coefficient_statistics(methods[:1], coefficients, []):
                    if base.quantity != "df_resid":
                        yield replace(base, formula=base.formula + suffix)


def identify_among(figure: str, candidates: Sequence[Candidate]) -> TabularResult:
    printed = PrintedNumber.parse(str(figure))
    if printed.is_bound:  # only p-values are printed as bounds
        candidates = [candidate for candidate in candidates if candidate.quantity == "p_value"]
    matches = [(match, "rounded") for match in find_matches(printed, candidates)] or [
        (candidate, error)
        for candidate in candidates
        if not candidate.is_extended and (error := printed.describe_rounding_error(candidate.value))
    ]
    table = pd.DataFrame(
        [(format_quantity(match), match.formula, match.value, how) for match, how in matches],
        columns=["quantity", "formula", "value", "printed_by"],
    ).drop_duplicates(["quantity", "value"], ignore_index=True)
    if len(table) > 1:
        note = f"{len(table)} figures print as {printed.text}. More digits would tell them apart."
    elif matches:
        note = f"{printed.text} is {matches[0][0].formula}."
    elif _can_match_by_chance(printed, candidates):
        note = (
            f"No usual figure of this model is {printed.text}, and it has too few digits to be "
            "tried as a rarer one, such as a robust error. Give more, or proofread its table."
        )
    else:
        note = f"No usual figure of this model is {printed.text}. Check the data and the formula."
    return TabularResult(f"What gives {printed.text}?", {"matches": table}, (note,))


def find_matches(printed: PrintedNumber, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the basic candidates that round to `printed`, or else the extended ones."""
    matches = [candidate for candidate in candidates if printed.matches(candidate.value)]
    basic_matches = [match for match in matches if not match.is_extended]
    return basic_matches if basic_matches or _can_match_by_chance(printed, candidates) else matches


def _can_match_by_chance(printed: PrintedNumber, candidates: Sequence[Candidate]) -> bool:
    """Estimate the share of numbers of this size and precision that extended candidates match."""
    if not printed.digit_count:
        return True
    magnitude = abs(printed.value)
    rounded_values = {
        round(candidate.value / printed.unit)
        for candidate in candidates
        if candidate.is_extended and abs(candidate.value - printed.value) < magnitude / 2
    }
    return len(rounded_values) * printed.unit > _MAX_CHANCE_MATCH_RATE * magnitude


def format_quantity(candidate: Candidate) -> str:
    indices = [term for term in (candidate.term, candidate.other) if term is not None]
    if candidate.row:
        indices.append(f"row {candidate.row}")
    return f"{candidate.quantity}[{', '.join(indices)}]" if indices else candidate.quantity
