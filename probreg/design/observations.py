"""Select the complete rows of a table, and encode them with a formula."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.design.encoders import (
    Encoder,
    FormulaEncoder,
    evaluate_variables,
    exclude_constants,
    read_weights,
    require_finite_design,
)
from probreg.design.row_labels import join_cluster_labels, read_clusters
from probreg.errors import InputError, format_count, make_unknown_name_error, quote_names
from probreg.formula import model_matrix
from probreg.formula.evaluator import Evaluator
from probreg.formula.parser import Formula, parse_formula
from probreg.io.columns import (
    Categorical,
    Column,
    Dates,
    format_level,
    match_column_name,
    read_column,
    to_pandas,
    validate_factor,
)
from probreg.io.conversion import Cases, select_complete_cases, to_table
from probreg.io.provenance import Provenance
from probreg.io.tables import Table
from probreg.linalg.arrays import Array, make_read_only
from probreg.linalg.rows import Rows

# Frames of several libraries are accepted, and they share no type.
type Data = pd.DataFrame | Mapping[str, object] | Sequence[object] | os.PathLike[str] | Any
type PerRow = str | ArrayLike | None  # a column's name, or a value for each row


@dataclass(frozen=True, eq=False)
class Observations:
    """The complete rows of a data set, encoded. They share no memory with the user's data."""

    encoder: Encoder
    rows: Rows
    positions: Array  # of the rows in the user's data
    n_dropped: int
    columns: Mapping[str, Column] = field(default_factory=dict)  # that the predictors read
    index: pd.Index | None = None  # the labels of all the user's rows, if they have any
    source: Provenance | None = None
    clusters: pd.Series | None = None  # named after its column, if it was one
    responses: Mapping[str, Column] = field(default_factory=dict)  # that the response reads
    names: tuple[str, ...] = ()  # of all the columns that the formula mentions, in the data's order
    unused_names: tuple[str, ...] = ()  # of the data's columns that the formula does not read

    @property
    def inputs(self) -> Mapping[str, Column]:
        return {**self.responses, **self.columns}

    @property
    def labels(self) -> pd.Index:
        """Each row's label in the index of the user's frame, or else its position."""
        return pd.Index(self.positions) if self.index is None else self.index[self.positions]

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the columns that the predictors read."""
        columns = {name: to_pandas(column) for name, column in self.columns.items()}
        return pd.DataFrame(columns, index=range(len(self.rows)), copy=True)


def concatenate_observations(batches: Sequence[Observations]) -> Observations:
    """Concatenate `batches`, with consecutive row positions."""
    first = batches[0]
    if len(batches) == 1:
        return first
    row_counts = [len(batch.rows) + batch.n_dropped for batch in batches]
    starts = np.cumsum([0, *row_counts])
    indexes = [
        pd.RangeIndex(start, start + row_count) if batch.index is None else batch.index
        for batch, start, row_count in zip(batches, starts, row_counts, strict=False)
    ]
    nonempty = [batch for batch in batches if len(batch.rows)] or [first]
    positions = [batch.positions + start for batch, start in zip(batches, starts, strict=False)]
    clusters = None
    if first.clusters is not None:
        clusters = join_cluster_labels([batch.clusters for batch in nonempty])
    return replace(
        first,
        rows=Rows.concatenate([batch.rows for batch in batches]),
        positions=np.concatenate(positions),
        n_dropped=sum(batch.n_dropped for batch in batches),
        columns=_concatenate_columns([batch.columns for batch in nonempty]),
        responses=_concatenate_columns([batch.responses for batch in nonempty]),
        index=indexes[0].append(indexes[1:]),
        clusters=clusters,
    )


def _concatenate_columns(batches: Sequence[Mapping[str, Column]]) -> dict[str, Column]:
    return {
        name: read_column(name, pd.concat([pd.Series(to_pandas(b[name])) for b in batches]))[0]
        for name in batches[0]
    }


def list_dot_columns(names: Sequence[str], weights: PerRow) -> list[str]:
    """Return `names` without the weights column. The parser also excludes the response."""
    weights_name = match_column_name(weights, names) if isinstance(weights, str) else None
    return [name for name in names if name != weights_name]


def parse_formulas(formulas: Sequence[Any], names: Sequence[str], weights: PerRow) -> list[Formula]:
    return [parse_formula(text, list_dot_columns(names, weights), names) for text in formulas]


def require_known_names(formula: Formula, available: Sequence[str]) -> None:
    """Reject an unknown name in a removed term, which is never evaluated and has no effect."""
    mentioned_names = set(exclude_constants(formula.mentioned_names, available))
    for name in mentioned_names - {*available, *formula.predictor_names}:
        raise make_unknown_name_error("column", name, available)


def list_required_columns(formulas: Sequence[Formula], available: Sequence[str]) -> tuple[str, ...]:
    """Return the names of the columns that `formulas` read."""
    for formula in formulas:
        require_known_names(formula, available)
    names = [name for f in formulas for name in (*f.response_names, *f.predictor_names)]
    return exclude_constants(names, available)


def select_weighted_cases(
    table: Table, names: Sequence[str], weights: PerRow, clusters: pd.Series | None = None
) -> tuple[Cases, Array | None]:
    """Return the complete rows and their weights. As in R, a row of weight 0 is dropped."""
    precisions = read_weights(table, weights)
    skip = None if precisions is None else ~(precisions > 0)
    if clusters is not None:
        skip = clusters.isna().to_numpy() | (False if skip is None else skip)
    cases = select_complete_cases(table, names, skip if skip is not None and skip.any() else None)
    return cases, None if precisions is None else make_read_only(precisions[cases.positions])


def build_observations(
    formula: str, data: Data, weights: PerRow = None, cluster: PerRow = None
) -> Observations:
    return build_common_observations([formula], data, weights, cluster)[0]


def build_common_observations(
    formulas: Sequence[str], data: Data, weights: PerRow = None, cluster: PerRow = None
) -> list[Observations]:
    """Encode each formula on the rows that are complete for all of them."""
    table = to_table(data)
    parsed_formulas = parse_formulas(formulas, table.names, weights)
    clusters = read_clusters(table, cluster)
    cases, precisions = select_weighted_cases(
        table, list_required_columns(parsed_formulas, table.names), weights, clusters
    )
    if table.row_count and not len(cases.positions):
        cause = f"; {quote_names(cases.empty_columns)} has no values" if cases.empty_columns else ""
        raise InputError(
            f"The data have {table.row_count:,} rows, of which 0 are complete{cause}. Supply rows "
            "with a value in every column that the model uses."
        )
    observations = []
    for formula in parsed_formulas:
        evaluator = Evaluator(cases, {})
        y = make_read_only(evaluator.evaluate_numeric(formula.response))
        try:
            encoder, x = fit_encoder(formula, evaluator, weights)
        except InputError as error:
            remedy = suggest_completing_rows(len(y), table.row_count - len(y))
            raise InputError(f"{error} {remedy}".rstrip()) from None
        rows = Rows(x, y, precisions, formula.intercept)
        observations.append(
            _build_observations(replace(encoder, source=table.source), rows, table, cases, clusters)
        )
    return observations


def encode_batch(
    encoder: FormulaEncoder, data: Data, weights: PerRow, cluster: PerRow
) -> Observations:
    """Encode additional rows with a fitted `encoder`."""
    table, formula = encoder.read_table(data), encoder.formula
    names = [*exclude_constants(formula.response_names, table.names), *encoder.columns]
    clusters = read_clusters(table, cluster)
    cases, precisions = select_weighted_cases(table, names, weights, clusters)
    rows = encoder.encode_cases(cases, precisions)
    return _build_observations(encoder, rows, table, cases, clusters)


def format_row_count(row_count: int, dropped_count: int, reason: str = "") -> str:
    """Return text such as "21 rows (2 dropped)". `reason` is appended to "dropped"."""
    dropped_note = f" ({dropped_count:,} dropped{reason})" if dropped_count else ""
    return format_count(row_count, "row") + dropped_note


def describe_dropped_rows(row_count: int, dropped_count: int) -> str:
    total = row_count + dropped_count
    return f"Dropped as incomplete or of weight 0: {dropped_count:,} of {total:,} rows."


def suggest_completing_rows(row_count: int, dropped_count: int) -> str:
    """Return the remedy for an error whose cause may be that most rows were dropped, or ""."""
    if dropped_count <= row_count:
        return ""
    description = describe_dropped_rows(row_count, dropped_count)
    return f"{description} Check the columns that the model uses for missing values."


def _build_observations(
    encoder: FormulaEncoder, rows: Rows, table: Table, cases: Cases, clusters: pd.Series | None
) -> Observations:
    formula = encoder.formula
    design_columns = dict(zip(encoder.coding.names, rows.x.T, strict=True))
    responses = [name for name in formula.response_names if name in cases.columns]
    mentioned = {*formula.mentioned_names, *cases.columns}
    used_names = {*encoder.columns, *responses}
    return Observations(
        encoder,
        rows,
        cases.positions,
        table.row_count - len(rows),
        _copy_columns(encoder.columns, cases, design_columns),
        table.index,
        table.source,
        None if clusters is None else clusters.iloc[cases.positions],
        _copy_columns(responses, cases, {formula.response.label: rows.y}),
        tuple(name for name in table.names if name in mentioned),
        tuple(name for name in table.names if name not in used_names),
    )


def fit_encoder(
    formula: Formula, evaluator: Evaluator, weights: PerRow
) -> tuple[FormulaEncoder, Array]:
    """Fit the levels and the transforms to the evaluator's cases. Return the encoder and X."""
    cases = evaluator.cases
    values = evaluate_variables(formula, evaluator)
    levels = {}
    for index, value in enumerate(values):
        if isinstance(value, Categorical):
            validate_factor(value, cases.positions, cases.index)
            levels[index] = tuple(dict.fromkeys(map(format_level, value.get_observed_levels())))
    coding = model_matrix.build_coding(formula, values, levels, len(cases.positions))
    encoder = build_encoder(formula, list(cases.columns), weights, evaluator, coding)
    x = coding.build_matrix(values, cases.positions)
    require_finite_design(x, coding.names, evaluator)
    return encoder, make_read_only(x)


def build_encoder(
    formula: Formula,
    available: Sequence[str],
    weights: PerRow,
    evaluator: Evaluator,
    coding: model_matrix.Coding,
) -> FormulaEncoder:
    columns = exclude_constants(formula.predictor_names, available)
    weights_column = weights if isinstance(weights, str) else None
    encoder = FormulaEncoder(formula, columns, weights_column, evaluator.states, coding)
    if len(set(encoder.terms)) < len(encoder.terms):
        duplicates = {term for term in encoder.terms if encoder.terms.count(term) > 1}
        raise InputError(
            f"Two design columns would be named {quote_names(duplicates)}. Rename the column."
        )
    return encoder


def _copy_columns(
    names: Sequence[str], cases: Cases, design_columns: Mapping[str, Array]
) -> dict[str, Column]:
    """Copy the raw columns. One that is unchanged in `design_columns` is a view of that."""
    copies: dict[str, Column] = {}
    for name in names:
        column = cases.columns[name]
        if isinstance(column, Categorical):
            copies[name] = replace(column, codes=column.codes.copy())
        elif isinstance(column, Dates):
            copies[name] = column
        else:
            is_unchanged = name in design_columns and column.dtype.kind != "b"
            copies[name] = design_columns[name] if is_unchanged else column.copy()
    return copies
