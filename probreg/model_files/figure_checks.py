"""Check a model file's printed figures against the computed statistics, at the digits printed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from probreg.adapters.options import BACKENDS
from probreg.design.encoders import FormulaEncoder, exclude_constants
from probreg.design.observations import Observations, build_observations
from probreg.errors import InputError, make_unknown_name_error, require_choice
from probreg.fitting.comparison import Comparison, compare_design
from probreg.io.conversion import select_complete_cases, to_table
from probreg.io.tables import Table
from probreg.penalized.penalized_fit import PenalisedFit
from probreg.proofreading.candidates import (
    Candidate,
    compute_centered_intercept,
    iter_by_row,
    iter_by_term,
    iter_test_errors,
)
from probreg.proofreading.identification import (
    encode_weighted_rows,
    find_matches,
    format_quantity,
    list_candidates,
)
from probreg.proofreading.matching import CONFIRMED, REFUTED
from probreg.proofreading.scanner import PrintedNumber
from probreg.reporting import document
from probreg.reporting.document import Document, Plot, Section
from probreg.reporting.result import TabularResult
from probreg.storage.preparation import DataPreparation, build_analysis
from probreg.storage.schema import FigureSection

# A figure that does not match is compared with the other quantities of its group.
_QUANTITY_GROUPS = (
    ("estimate",),
    ("std_error", "covariance"),
    ("t",),
    ("p_value",),
    ("lower", "upper"),
    ("sigma2", "sigma", "rss"),
    ("loglik", "aic", "bic"),
    ("r_squared", "adj_r_squared"),
    ("f_statistic",),
    ("mean",),
    ("var_mean", "var_obs"),
    ("mean_lower", "mean_upper", "obs_lower", "obs_upper"),
    ("test_mse", "test_mse_se", "base_error"),
)
QUANTITIES = tuple(quantity for group in _QUANTITY_GROUPS for quantity in group)


@dataclass(frozen=True, eq=False, repr=False)
class FigureChecks(TabularResult):
    """`table`: model, quantity, backend, printed, computed, verdict, explanation, status,
    source."""

    @property
    def ok(self) -> bool:
        return bool((self.table["verdict"] == CONFIRMED).all())

    def to_document(self) -> Document:
        columns = ["model", "quantity", "backend", "printed", "computed", "verdict", "status"]
        table = self.table[columns]
        computed = [
            PrintedNumber.parse(text).format_value(value, 2)
            for text, value in zip(table["printed"], table["computed"], strict=True)
        ]
        for name, texts in (("printed", table["printed"]), ("computed", computed)):
            table[name] = pd.Series(list(map(document.NumberText, texts)), dtype=object)
        return replace(super().to_document(), sections=[Section("Figures", table)])

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.model_files.plots import plot_figure_checks

        return {"verdicts": partial(plot_figure_checks, self.table)}


def check_figure(
    figure: FigureSection, backend: str, candidates: Sequence[Candidate]
) -> dict[str, str | float]:
    printed = PrintedNumber.parse(figure.printed)
    expected = _find_expected(figure, backend, candidates)
    is_match = printed.matches(expected.value)
    return {
        "quantity": format_quantity(expected),
        "backend": backend,
        "printed": figure.printed,
        "computed": expected.value,
        "verdict": CONFIRMED if is_match else REFUTED,
        "explanation": "" if is_match else _explain_mismatch(printed, expected, candidates),
    }


def _find_expected(
    figure: FigureSection, backend: str, candidates: Sequence[Candidate]
) -> Candidate:
    require_choice("quantity", figure.quantity, QUANTITIES)
    eligible = [
        candidate
        for candidate in candidates
        if candidate.quantity == figure.quantity and candidate.backend in (backend, "any")
    ]
    if not eligible:
        raise InputError(
            f"This model has no {figure.quantity} for {backend}. Predictions need [new], test "
            "errors need [test], and a penalised fit has only estimates, means and test errors."
        )
    terms = {_remove_spaces(candidate.term): candidate.term for candidate in eligible}
    requested = [_remove_spaces(name).replace("^", "**") for name in (figure.term, figure.other)]
    for name in filter(None, requested):
        if name not in terms and "" not in terms:
            raise make_unknown_name_error("term", name, map(str, terms.values()))
    for candidate in eligible:
        names = [_remove_spaces(candidate.term), _remove_spaces(candidate.other)]
        if names == requested and candidate.row == figure.row:
            return candidate
    keys = [key for key in ("term", "other") if getattr(eligible[0], key) is not None]
    raise InputError(
        f"The figure {figure.quantity} takes {' and '.join(keys) or 'no term'}, and a row from 0 "
        f"to {max(candidate.row for candidate in eligible)}. Correct those keys."
    )


def _remove_spaces(term: str | None) -> str:
    return (term or "").replace(" ", "")


def _explain_mismatch(
    printed: PrintedNumber, expected: Candidate, candidates: Sequence[Candidate]
) -> str:
    if math.isnan(expected.value):
        return (
            "This quantity is undefined, as when a robust standard error rests on one row or one "
            f"cluster, so {printed.text} cannot be confirmed. Remove the figure, or save again."
        )
    group = next(group for group in _QUANTITY_GROUPS if expected.quantity in group)
    related = [
        candidate
        for candidate in candidates
        if candidate.quantity in group
        if (candidate.term, candidate.row) == (expected.term, expected.row)
        if (candidate.other or candidate.term) == (expected.other or expected.term)
    ]
    related.sort(key=lambda other: (other.backend != expected.backend, not other.backend))
    explanations = []
    if error := printed.describe_rounding_error(expected.value):
        explanations.append(f"{printed.text} is {printed.format_value(expected.value, 2)} {error}")
    correction = f"{expected.formula} is {printed.format_correction(expected.value)}"
    if match := next(iter(find_matches(printed, related)), None):
        explanations.append(f"{printed.text} is {match.formula}; {correction}")
    default = f"No usual convention gives {printed.text}; {correction}"
    return f"{'. Or: '.join(explanations) or default}."


def list_model_candidates(
    preparation: DataPreparation, new: Table | None, penalized_fit: PenalisedFit | None
) -> list[Candidate]:
    """`penalized_fit` is the fit of the file's [penalty], if it has one."""
    contents = preparation.contents
    if contents.penalty and penalized_fit is not None:
        observations = build_observations(
            contents.formula, preparation.training_table, contents.weights
        )
        candidates = list(_iter_penalized(contents.penalty.kind, penalized_fit, observations, new))
    else:
        closed_forms = [backend for backend in BACKENDS.values() if not backend.is_sampler]
        design, options = build_analysis(preparation, backends=closed_forms)
        observations, candidates = design.observations, []
        if contents.backends or options.sigma or options.errors:
            candidates += _iter_comparison(compare_design(design, options, new))
        if not candidates or design.has_maximum():
            new_rows = None if new is None else encode_weighted_rows(design.encoder, new)
            candidates += list_candidates(design, options, new_rows)
    if contents.test is None:
        return candidates
    test_table = to_table(preparation.prepare_frame(contents.test))
    return [*candidates, *_iter_test_errors(test_table, observations, candidates)]


def _iter_penalized(
    kind: str, fit: PenalisedFit, observations: Observations, new: Table | None
) -> Iterator[Candidate]:
    theta, rows = fit.coefficients["estimate"].to_numpy(), observations.rows
    terms = observations.encoder.terms
    yield from iter_by_term("estimate", kind, theta, f"the {kind} estimate", terms)
    if rows.intercept:
        yield compute_centered_intercept(rows.y, rows.weights)
    if new is not None:
        yield from iter_by_row(
            "mean", kind, fit.predict(new)["mean"].to_numpy(), "the predicted mean"
        )


def _iter_comparison(comparison: Comparison) -> Iterator[Candidate]:
    """Yield the statistics in its tables, which follow a known σ or robust errors."""
    predictions = comparison.tables.get("predictions", pd.DataFrame())
    for name, fit in comparison.fits.items():
        tests = fit.tests[["statistic", "p_value"]].rename(columns={"statistic": "t"})
        table = fit.coefficients.join(tests)
        for quantity in table.columns.intersection(QUANTITIES):
            values = table[quantity].to_numpy()
            yield from iter_by_term(quantity, name, values, f"the {quantity} of {name}", fit.terms)
        yield Candidate("sigma2", name, fit.noise["estimate"].item(), f"the σ² of {name}")
        for quantity in predictions.columns.intersection(QUANTITIES):
            values = predictions.loc[predictions["backend"] == name, quantity].to_numpy()
            yield from iter_by_row(quantity, name, values, f"the {quantity} of {name}")


def _iter_test_errors(
    table: Table, observations: Observations, candidates: list[Candidate]
) -> Iterator[Candidate]:
    """Yield the test errors of each back end that has estimates among `candidates`."""
    encoder, rows = observations.encoder, observations.rows
    assert isinstance(encoder, FormulaEncoder)
    names = [*exclude_constants(encoder.formula.response_names, table.names), *encoder.columns]
    cases = select_complete_cases(table, names)
    if not len(cases.positions):
        raise InputError("[test] has no complete rows. Check its data and its `where` key.")
    x, y = encoder.build_matrix(cases), encoder.evaluate_response(cases)
    training_mean = float(np.average(rows.y, weights=rows.weights))
    estimates = {
        (candidate.backend, candidate.term): candidate.value
        for candidate in candidates
        if candidate.quantity == "estimate"
    }
    for backend in dict.fromkeys(backend for backend, _ in estimates if backend):
        theta = np.array([estimates[backend, term] for term in encoder.terms])
        predictions = theta[: rows.intercept].sum() + x @ theta[rows.intercept :]
        yield from iter_test_errors(backend, predictions, y, training_mean)
