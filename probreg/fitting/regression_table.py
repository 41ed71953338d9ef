"""Models or back ends side by side, for a paper."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.robust_covariance import CLUSTER_TYPES, describe_errors
from probreg.design.encoders import FormulaEncoder
from probreg.errors import InputError, quote_names, require_count
from probreg.fitting.document import describe_baseline_levels
from probreg.fitting.model_result import ModelResult
from probreg.reconciliation.decomposition import EXPLAINED
from probreg.reconciliation.fit_group import FitGroup, get_fit_group
from probreg.reporting import latex
from probreg.reporting.document import (
    Document,
    NumberText,
    Section,
    TextTable,
    format_percent,
    format_to_precision,
    make_printable,
)
from probreg.reporting.result import TabularResult

_R_SQUARED_LABELS = {"r_squared": "R²", "adj_r_squared": "Adjusted R²"}
_MISSING_TEXT = "n/a"
type Models = ModelResult | Sequence[ModelResult] | Mapping[str, ModelResult]


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable(TabularResult):
    """`table` has a row for each model and term, and `tables["models"]` one for each model."""

    intervals: bool
    digits: int | None
    _csv_notes: tuple[str, ...]  # the notes, worded for a layout without brackets

    def to_document(self) -> Document:
        section = Section("Estimates", self._build_display_table(), use_identifiers=True)
        return replace(super().to_document(), sections=[section])

    def export(self, format: str, table: str | None = None) -> str:
        """The table as it is printed. JSON, or a table that is named, is tidy and unrounded."""
        if table is not None or format not in ("latex", "markdown", "csv"):
            return super().export(format, table)
        if format == "latex":
            return self._render_latex()
        layout = self._build_csv_table() if format == "csv" else self._build_display_table()
        return TabularResult(self.title, {"estimates": layout}, self.notes).export(format)

    def _format_coefficients(self) -> dict[str, dict[str, dict[str, str]]]:
        """Return rounded text by term, model and statistic, with terms in order of first use."""
        table = self.table.merge(self.tables["models"][["model", "response"]])
        table["min_error"] = table.groupby(["term", "response"])["std_error"].transform("min")
        statistics = ("estimate", "lower", "upper") if self.intervals else ("estimate", "std_error")
        texts: dict[str, dict[str, dict[str, str]]] = {}
        for row in table.to_dict("records"):
            texts.setdefault(row["term"], {})[row["model"]] = {
                name: _format_statistic(row[name], self.digits, row["min_error"])
                for name in statistics
            }
        return texts

    def _build_footer(self) -> tuple[list[list[str]], list[list[str]]]:
        """Return the rows of the response and N, and the rows of R² and adjusted R²."""
        models, decimals = self.tables["models"], self.digits or 3
        data_rows = [
            ["Response", *models["response"]],
            ["N", *(NumberText(n) for n in models["n"])],
        ]
        r_squared_rows = [
            [label, *(NumberText(_format_statistic(value, decimals)) for value in models[column])]
            for column, label in _R_SQUARED_LABELS.items()
        ]
        return data_rows, r_squared_rows

    def _build_display_table(self) -> pd.DataFrame:
        models, rows = list(self.tables["models"]["model"]), []
        brackets = "[{lower}, {upper}]" if self.intervals else "({std_error})"
        for term, texts in self._format_coefficients().items():
            for label, template in ((term, "{estimate}"), ("", brackets)):
                cells = (template.format(**texts[name]) if name in texts else "" for name in models)
                rows.append([label, *map(NumberText, cells)])
        data_rows, r_squared_rows = self._build_footer()
        return pd.DataFrame(rows + data_rows + r_squared_rows, columns=["", *models], dtype=object)

    def _build_csv_table(self) -> pd.DataFrame:
        """Lay out numbers without brackets, since a spreadsheet reads (0.5) as −0.5."""
        models, rows = list(self.tables["models"]["model"]), []
        for term, texts in self._format_coefficients().items():
            for statistic in next(iter(texts.values())):
                values = (
                    _parse_statistic(texts[name][statistic]) if name in texts else ""
                    for name in models
                )
                rows.append([term, statistic, *values])
        data_rows, r_squared_rows = self._build_footer()
        rows += [["", *row] for row in data_rows]
        rows += [["", label, *map(_parse_statistic, cells)] for label, *cells in r_squared_rows]
        rows += [[note, "", *[""] * len(models)] for note in self._csv_notes]
        return pd.DataFrame(rows, columns=["term", "statistic", *models], dtype=object)

    def _render_latex(self) -> str:
        """Unlike other results' tables, this has centered columns, a ruled footer and notes."""
        cells = TextTable.from_frame(self._build_display_table())
        lines = list(map(_format_latex_row, cells.rows))
        footer_start = len(lines) - sum(map(len, self._build_footer()))
        notes = make_printable(" ".join(self.notes))
        return "\n".join([
            rf"\begin{{tabular}}{{l{'c' * (len(cells.header) - 1)}}}",
            r"\hline", _format_latex_row(cells.header),
            r"\hline", *lines[:footer_start],
            r"\hline", *lines[footer_start:],
            r"\hline", r"\end{tabular}",
            rf"\par\smallskip{{\footnotesize {latex.escape_text(notes)}\par}}",
        ])  # fmt: skip


def _format_statistic(value: float, decimals: int | None, std_error: float = math.nan) -> str:
    """Round to `decimals`, or by default to the third significant digit of `std_error`."""
    if math.isnan(value):
        return _MISSING_TEXT
    return (
        format_to_precision(value, std_error, 3) if decimals is None else f"{value:z.{decimals}f}"
    )


def _parse_statistic(text: str) -> float:
    return math.nan if text == _MISSING_TEXT else float(text)


def _format_latex_row(row: list[str]) -> str:
    texts = (text.replace("-", "−") if isinstance(text, NumberText) else text for text in row)
    return " & ".join(map(latex.escape_text, texts)) + r" \\"


def regression_table(
    fits: Models, *, intervals: bool = False, digits: int | None = None
) -> RegressionTable:
    """Set models or back ends side by side, with N and R².

    Parameters
    ----------
    fits : list of fits, mapping from names to fits, or a comparison
        A comparison gives a column for each of its back ends.
    intervals : bool
        Put each fit's intervals in the brackets, in place of its standard errors.
    digits : int, optional
        Decimal places. By default, those that give a row's standard errors three digits.

    Returns
    -------
    RegressionTable
        Print it, or `export` it as "latex", "markdown", "csv", "text" or "json". Its notes say
        what is in the brackets. `.table` is tidy and unrounded.

    Examples
    --------
    >>> data = pr.load_dataset("stackloss")
    >>> small = pr.fit("STACKLOSS ~ AIRFLOW", data, backend="ols")
    >>> full = pr.fit("STACKLOSS ~ .", data, backend="ols", errors="HC3")
    >>> pr.regression_table({"small": small, "full": full}, digits=2).notes[0]
    'In brackets: standard errors (small); HC3 robust standard errors (full).'
    """
    if not isinstance(intervals, bool):
        raise InputError("intervals must be True or False. A fit's own level= sets their level.")
    digits = None if digits is None else require_count("digits", digits, 0, 15)
    groups = _collect_groups(fits)
    columns = [pair for name, group in groups for pair in _label_columns(name, group)]
    fits_by_column = dict(columns)
    if (
        not fits_by_column
        or len(fits_by_column) < len(columns)
        or fits_by_column.keys() & {"", "term", "statistic"}
    ):
        raise InputError(
            "Give one or more fits. Their names must be unique, non-empty, and not 'term' or "
            "'statistic'."
        )
    term_names: dict[frozenset[str], str] = {}
    coefficient_tables = {
        name: fit.coefficients.merge(fit.tests).assign(term=_canonicalize_terms(fit, term_names))
        for name, fit in fits_by_column.items()
    }
    coefficients = (
        pd.concat(coefficient_tables, names=["model"]).reset_index("model").reset_index(drop=True)
    )
    models = pd.DataFrame(
        [_summarize_model(name, fit, intervals) for name, fit in fits_by_column.items()]
    )
    tables = {"coefficients": coefficients, "models": models}
    alerts = tuple(
        dict.fromkeys(alert for fit in fits_by_column.values() for alert in fit.design.alerts)
    )
    brackets = _format_note(dict(zip(fits_by_column, models["in_brackets"], strict=True)))
    other_notes = _build_notes(fits_by_column)
    if any(group.is_comparison and group.status != EXPLAINED for _, group in groups):
        other_notes.append("The back ends are not reconciled: print the comparison to see why.")
    notes = (*alerts, f"In brackets: {brackets}.", *other_notes)
    csv_notes = (*alerts, f"Below each estimate: {brackets}.", *other_notes)
    return RegressionTable(
        "Regression table", tables, notes, intervals, digits, csv_notes, _alerts=alerts
    )


def _canonicalize_terms(fit: BackendFit, term_names: dict[frozenset[str], str]) -> list[str]:
    """Return the fit's terms as earlier models named them, since a:b and b:a are one column."""
    encoder = fit.design.encoder
    if not isinstance(encoder, FormulaEncoder):
        return list(fit.terms)
    unified = {
        term: term_names.setdefault(frozenset(part.names[index] for part, index in product), term)
        for term, product in zip(encoder.coding.names, encoder.coding.iter_products(), strict=True)
    }
    return [unified.get(term, term) for term in fit.terms]


def _collect_groups(fits: object) -> list[tuple[str | None, FitGroup]]:
    """Return each result's name and group. The name is None if `fits` is a single result."""
    if isinstance(fits, ModelResult):
        return [(None, get_fit_group(fits))]
    if isinstance(fits, Sequence) and not isinstance(fits, str):
        fits = {f"Model {index}": model for index, model in enumerate(fits, 1)}
    groups: list[tuple[str | None, FitGroup]] = []
    for name, model in fits.items() if isinstance(fits, Mapping) else [("fits", fits)]:
        if not isinstance(model, ModelResult):
            raise InputError(
                f"{name} is a {type(model).__name__}. Give results of pr.fit or pr.compare: one, "
                "a list of them, or a mapping from names to them."
            )
        groups.append((str(name), get_fit_group(model)))
    return groups


def _label_columns(name: str | None, group: FitGroup) -> Iterable[tuple[str, BackendFit]]:
    if name is None:
        return group.fits.items()
    has_one_backend = len(group.fits) == 1
    return [
        (name if has_one_backend else f"{name}: {backend}", fit)
        for backend, fit in group.fits.items()
    ]


def _summarize_model(name: str, fit: BackendFit, intervals: bool) -> dict[str, object]:
    statistics, encoder = fit.statistics, fit.design.encoder
    return {
        "model": name,
        "backend": fit.backend_name,
        "formula": encoder.description,
        "response": encoder.response,
        "n": statistics.n,
        "r_squared": statistics.r_squared,
        "adj_r_squared": statistics.adj_r_squared,
        "in_brackets": _describe_brackets(fit, intervals),
    }


def _describe_brackets(fit: BackendFit, intervals: bool) -> str:
    level = format_percent(fit.level)
    covariance_type = fit.adapter.options.errors
    design = fit.design
    if fit.prior is not None:
        return f"{level} credible intervals" if intervals else "posterior standard deviations"
    if np.isnan(fit.adapter.coefficients.variance).all():
        return "nothing, as there are no standard errors"
    errors = f"{covariance_type} robust standard errors" if covariance_type else "standard errors"
    if covariance_type in CLUSTER_TYPES:
        errors = f"standard errors of type {describe_errors(design, str(covariance_type))}"
    elif not covariance_type and fit.interval == "Wald":
        errors = "maximum-likelihood standard errors"
    if not intervals:
        return errors
    confidence = f"{level} {fit.interval} confidence intervals"
    return f"{confidence} from {errors}" if covariance_type else confidence


def _collect_note_values(fit: BackendFit) -> dict[str, object]:
    """Return the value of each note for this column, by label. It is falsy if it does not apply."""
    design, encoder, fitted_terms = fit.design, fit.design.encoder, set(fit.terms)
    r_squared = ["that of least squares"] if fit.prior and design.has_solution else []
    if not design.qr_factor.intercept:
        r_squared.append("uncentred, for lack of an intercept")
    return {
        "Baselines": describe_baseline_levels(design),
        "Left out as redundant": quote_names(
            (t for t in encoder.full_encoder.terms if t not in fitted_terms), 6
        ),
        "Weights": design.weights_name,
        "Known σ": fit.options.sigma,
        "Prior": str(fit.prior or "").replace(";", ","),  # semicolons separate a note's values
        "R²": " and ".join(r_squared),
        "Rows dropped": design.n_dropped,
        "Departs from least squares in": ", ".join(fit.adapter.mismatches),
        "The sampler failed a check": ", ".join(fit.sampler_failures),
    }


def _build_notes(fits: Mapping[str, BackendFit]) -> list[str]:
    """Return one note for each label that applies to any column."""
    values_by_label: dict[str, dict[str, object]] = {}
    for name, fit in fits.items():
        for label, value in _collect_note_values(fit).items():
            values_by_label.setdefault(label, {})[name] = value
    notes = {label: _format_note(values) for label, values in values_by_label.items()}
    return [f"{label}: {note}." for label, note in notes.items() if note]


def _format_note(values_by_column: Mapping[str, object]) -> str:
    """List each distinct value once, with its columns unless it applies to all of them."""
    columns_by_value: dict[str, list[str]] = {}
    for column, value in values_by_column.items():
        if value:
            columns_by_value.setdefault(str(value), []).append(column)
    return "; ".join(
        value if len(columns) == len(values_by_column) else f"{value} ({', '.join(columns)})"
        for value, columns in columns_by_value.items()
    )
