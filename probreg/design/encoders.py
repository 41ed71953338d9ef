"""Encoders, which store what is needed to convert new rows to rows of the design matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from probreg.errors import InputError, quote_names
from probreg.formula.evaluator import Evaluator, States, Value
from probreg.formula.expressions import Call, Name, collect_names
from probreg.formula.functions import CONSTANTS
from probreg.formula.model_matrix import Coding, check_design_size, count_columns
from probreg.formula.parser import Formula, Variable, parse_variable
from probreg.formula.transforms import State
from probreg.io.columns import format_row_label, match_column_name
from probreg.io.conversion import Cases, require_aligned, select_complete_cases, to_table
from probreg.io.provenance import Provenance
from probreg.io.tables import Table
from probreg.linalg.arrays import Array, make_read_only
from probreg.linalg.rank import ColumnAliasing
from probreg.linalg.rows import Rows, prepend_intercept


@dataclass(frozen=True, eq=False)
class NewRows:
    """The encoded complete rows of some new data, without the constant column."""

    x: Array
    weights: Array
    positions: Array  # of the complete rows in the new data
    row_count: int  # with the incomplete rows
    intercept: bool
    index: pd.Index | None = None  # the labels of all the new rows, if they have any

    def to_matrix(self, rows: slice = slice(None)) -> Array:
        return prepend_intercept(self.x[rows], self.intercept)

    def expand_rows(self, values: Array) -> Array:
        """Expand the first axis of `values` from the complete rows to all, filling with nan."""
        if len(self.positions) == self.row_count:
            return values
        expanded = np.full((self.row_count, *values.shape[1:]), np.nan)
        expanded[self.positions] = values
        return expanded


class Encoder(ABC):
    @property
    @abstractmethod
    def terms(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def response(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    def transforms_response(self) -> bool:
        """Whether the response is an expression, such as log(y), and not a plain column."""
        return False

    @property
    def factor_columns(self) -> set[str]:
        """The columns used in a factor. A prediction accepts only their training values."""
        return set()

    @property
    def full_encoder(self) -> Self:
        """The encoder of the full design, with its aliased columns."""
        return self

    @property
    def kept_columns(self) -> Array:
        """The indices of `terms` among the columns of the full design."""
        return np.arange(len(self.terms))

    def restrict_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return `rows` of the full design without aliased columns, and which are estimable."""
        return rows, np.ones(len(rows), dtype=bool)

    @abstractmethod
    def encode(self, new: object, weights: object = None) -> NewRows: ...


@dataclass(frozen=True, eq=False)
class FormulaEncoder(Encoder):
    formula: Formula
    columns: tuple[str, ...]  # those that the predictors read
    weights_column: str | None
    states: States
    coding: Coding
    redundancy: ColumnAliasing | None = None
    source: Provenance | None = None  # of the training file, whose cell formats apply to new rows

    @cached_property
    def terms(self) -> tuple[str, ...]:
        names = self.coding.names
        names = ("Intercept", *names) if self.formula.intercept else names
        return names if self.redundancy is None else tuple(names[i] for i in self.redundancy.kept)

    @property
    def transforms_response(self) -> bool:
        return not isinstance(self.formula.response.expression, Name)

    @property
    def full_encoder(self) -> Self:
        return self if self.redundancy is None else replace(self, redundancy=None)

    @property
    def kept_columns(self) -> Array:
        return super().kept_columns if self.redundancy is None else self.redundancy.kept

    def restrict_rows(self, rows: Array) -> tuple[Array, Array]:
        if self.redundancy is None:
            return super().restrict_rows(rows)
        return rows[:, self.redundancy.kept], self.redundancy.is_estimable(rows)

    def select_inputs(self, new: object) -> pd.DataFrame:
        """Return a copy of the columns of `new` that `encode` reads."""
        table = self.read_table(new)
        self._require_columns(table.names)
        required_names = (name for name in (*self.columns, self.weights_column) if name)
        names = {
            match_column_name(name, table.names)
            for name in required_names
            if self._has_column(name, table.names)
        }
        index = pd.RangeIndex(table.row_count) if table.index is None else table.index
        columns = {
            name: pd.Series(table.fetch_column(column_index)).array
            for column_index, name in enumerate(table.names)
            if name in names
        }
        return pd.DataFrame(columns, index, copy=True)

    def read_table(self, rows: object) -> Table:
        """Convert new rows to a table, parsing a file with the formats of the training file."""
        return to_table(rows, like=self.source)

    @property
    def response(self) -> str:
        return self.formula.response.label

    @property
    def description(self) -> str:
        return " ".join(self.formula.text.split())

    @property
    def factor_columns(self) -> set[str]:
        return set(collect_names(self.formula.variables[i].expression for i in self.coding.levels))

    def encode(self, new: object, weights: object = None) -> NewRows:
        """Encode the complete rows of `new`. A row whose mean is not estimable is omitted too."""
        table = self.read_table(new)
        self._require_columns(table.names)
        if (
            weights is None
            and self.weights_column
            and self._has_column(self.weights_column, table.names)
        ):
            weights = self.weights_column
        precisions = read_weights(table, weights)
        cases = select_complete_cases(table, self.columns)
        if precisions is None:
            precisions = np.ones(table.row_count)
        elif (zero_rows := np.flatnonzero(precisions == 0)).size:
            raise InputError(
                f"The weight of new {format_row_label(zero_rows[0], table.index)} is 0, "
                "so its noise has no finite variance. Give it a positive weight."
            )
        x = self.full_encoder.build_matrix(cases)
        positions = cases.positions
        intercept = self.formula.intercept
        if self.redundancy is not None:
            rows, estimable = self.restrict_rows(prepend_intercept(x, intercept))
            x, positions = rows[estimable, int(intercept) :], positions[estimable]
        return NewRows(x, precisions[positions], positions, table.row_count, intercept, table.index)

    def build_matrix(self, cases: Cases) -> Array:
        if self.redundancy is not None:
            first = int(self.formula.intercept)
            return self.full_encoder.build_matrix(cases)[:, self.redundancy.kept[first:] - first]
        if not len(cases.positions):
            return np.empty((0, len(self.coding.names)))
        evaluator = Evaluator(cases, dict(self.states))
        x = self.coding.build_matrix(
            evaluate_variables(self.formula, evaluator), cases.positions, cases.index
        )
        require_finite_design(x, self.coding.names, evaluator)
        return x

    def evaluate_response(self, cases: Cases) -> Array:
        return Evaluator(cases, dict(self.states)).evaluate_numeric(self.formula.response)

    def encode_cases(self, cases: Cases, weights: Array | None) -> Rows:
        """Return X, y and the `weights` of complete cases."""
        y = self.evaluate_response(cases) if len(cases.positions) else np.empty(0)
        x = self.build_matrix(cases)
        return Rows(make_read_only(x), make_read_only(y), weights, self.formula.intercept)

    def _has_column(self, name: str, names: Sequence[str]) -> bool:
        """Match `name` in any case, unless the match is a different column of the model."""
        match = match_column_name(name, names)
        model_columns = (*self.columns, *self.formula.response_names, self.weights_column)
        return match in names and (match == name or match not in model_columns)

    def _require_columns(self, names: Sequence[str]) -> None:
        if missing := [name for name in self.columns if not self._has_column(name, names)]:
            unused = [name for name in names if name not in self.columns]
            suggestions = [
                match for name in missing for match in get_close_matches(name, unused, n=1)
            ]
            raise InputError(
                f"The new rows lack {quote_names(missing)}, and have "
                f"{quote_names(suggestions or names) or 'no columns'}. Give them every column that "
                f"the predictors read: {quote_names(self.columns)}."
            )


def evaluate_variables(formula: Formula, evaluator: Evaluator) -> list[Value]:
    values: list[Value] = []
    sizes, row_count = [], len(evaluator.cases.positions)
    for variable in formula.variables:
        values.append(value := evaluator.evaluate_variable(variable))
        sizes.append(count_columns(value))
        if sizes[-1] > 1:  # many wide bases could exhaust memory before the layout is checked
            check_design_size(formula, sizes, sum(sizes) - len(sizes), row_count)
    return values


def require_finite_design(x: Array, names: Sequence[str], evaluator: Evaluator) -> None:
    with np.errstate(all="ignore"):
        nonfinite_columns = np.flatnonzero(~np.isfinite(np.ones(len(x)) @ x))
    for index in nonfinite_columns.tolist():
        evaluator.require_finite(names[index], x[:, index])


def exclude_constants(names: Sequence[str], available: Sequence[str]) -> tuple[str, ...]:
    """Return `names` without the constants, such as pi, that no `available` column shadows."""
    return tuple(name for name in names if name not in CONSTANTS or name in available)


def evaluate_expression(text: str, data: object, states: dict[Call, State] | None = None) -> Array:
    """Evaluate an expression such as sin(x) on each row, with nan where an input is missing.

    Stateful transforms such as center read their parameters from `states`, or fit and add them.
    """
    (variable, names), table = parse_variable(text), to_table(data)
    names = exclude_constants(names, table.names)
    return _evaluate_complete_rows(variable, names, table, {} if states is None else states)


def read_numeric_column(name: str, table: Table) -> Array:
    """Return a copy of a numeric column as doubles, with nan where a value is missing."""
    return _evaluate_complete_rows(Variable(name, Name(name)), [name], table, {})


def _evaluate_complete_rows(
    variable: Variable, names: Sequence[str], table: Table, states: dict[Call, State]
) -> Array:
    cases, values = select_complete_cases(table, names), np.full(table.row_count, np.nan)
    if len(cases.positions):
        values[cases.positions] = Evaluator(cases, states).evaluate_numeric(variable)
    return values


def read_weights(table: Table, weights: object) -> Array | None:
    """Read a column's name or one value per row as doubles, with nan for a missing weight."""
    if weights is None:
        return None
    if isinstance(weights, str):
        name, source = weights, table
    else:
        require_aligned([weights], table.index)
        name, source = "weights", to_table({"weights": weights})
        if source.row_count != table.row_count:
            raise InputError(
                f"There are {source.row_count:,} weights for {table.row_count:,} rows. "
                "Give one weight a row, or the name of a column."
            )
    values = read_numeric_column(name, source)
    if (negative_rows := np.flatnonzero(values < 0)).size:
        row = negative_rows[0]
        raise InputError(
            f"The weight in {format_row_label(row, table.index)} is {values[row]:g}. "
            "Weights are precisions (var = σ²/w), so they cannot be negative."
        )
    return values
