"""The data columns that a formula uses, looked up by name for marginal means and slopes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.design.terms import list_variable_inputs
from probreg.errors import InputError, make_unknown_name_error
from probreg.formula import functions
from probreg.formula.derivatives import to_doubles
from probreg.formula.expressions import Call, Name
from probreg.io.columns import Categorical, Column, format_level, match_column_name, to_categorical
from probreg.linalg.arrays import Array

_MAX_LEVEL_COUNT = 12  # for a numeric column to be treated as a factor


@dataclass(frozen=True, eq=False)
class FactorLevels:
    """The levels of a factor that occur in the fitted rows."""

    name: str
    labels: tuple[str, ...]
    values: Column  # one for each label
    codes: Array  # of the fitted rows


@dataclass(frozen=True, eq=False)
class Predictors:
    encoder: FormulaEncoder
    columns: Mapping[str, Column]
    variable_columns: list[set[str]]  # the data columns of each variable in the formula
    n: int

    @classmethod
    def from_design(cls, design: Design, method_name: str) -> Predictors:
        if not isinstance(design.encoder, FormulaEncoder):
            cause = "needs a formula, which a fit to arrays lacks. Fit one with pr.fit."
        elif not design.has_rows or not design.n:
            cause = f"averages over the rows, and none is in memory. {design.keep_rows_hint}"
        else:
            encoder = design.encoder
            return cls(
                encoder, design.observations.columns, list_variable_inputs(encoder), design.n
            )
        raise InputError(
            f"{method_name}() {cause.strip()} contrast() takes any sum of coefficients."
        )

    @cached_property
    def factors(self) -> dict[str, str]:
        """The variable label of each column that is a factor, directly or through C(g)."""
        labels = {}
        for variable in self.encoder.formula.variables:
            inner = variable.expression
            while isinstance(inner, Call) and inner.function in functions.FACTORS:
                inner = inner.args[0]
            if isinstance(inner, Name) and variable.label in self.encoder.coding.factors:
                labels[inner.column] = variable.label
        return labels

    @cached_property
    def discrete(self) -> list[str]:
        """The columns that a reference grid crosses.

        As in emmeans, they include a numeric column with two values, and one that a factor is
        computed from, as in C(year - 2000).
        """

        def is_discrete(name: str, column: Column) -> bool:
            if name in self.factors or isinstance(column, Categorical):
                return True
            x = to_doubles(column)
            if name in self.encoder.factor_columns:
                return len(np.unique(x)) <= _MAX_LEVEL_COUNT
            return bool(((x == x.min()) | (x == x.max())).all())

        return [name for name, column in self.columns.items() if is_discrete(name, column)]

    def resolve_name(self, name: object) -> str:
        """Return the column that `name` refers to. `name` may be a factor's label, such as C(g)."""
        by_label = {label: column for column, label in self.factors.items()}
        column_name = match_column_name(by_label.get(str(name), str(name)), list(self.columns))
        if column_name not in self.columns:
            raise make_unknown_name_error("predictor", name, self.columns)
        return column_name

    def get_levels(self, name: str) -> FactorLevels:
        """Return the levels that have rows, in the formula's order."""
        column = self.columns[name]
        labels, row_by_level = to_categorical(name, column), {}
        rows = np.full(len(labels.levels), -1)
        rows[labels.codes] = np.arange(self.n)
        if name in self.factors:
            order = self.encoder.coding.factors[self.factors[name]].levels
        elif isinstance(column, Categorical) or len(rows) <= _MAX_LEVEL_COUNT:
            order = tuple(dict.fromkeys(map(format_level, labels.levels)))
        else:
            raise InputError(
                f"{name!r} is numeric with {len(rows):,} values, not a factor. Use "
                f"slopes({name!r}), predict() at chosen values, or write C({name}) in the formula."
            )
        for code in np.flatnonzero(rows >= 0):
            row_by_level[format_level(labels.levels[code])] = rows[code]
        level_indices = {
            level: k for k, level in enumerate(level for level in order if level in row_by_level)
        }
        codes = np.array([level_indices.get(format_level(level), -1) for level in labels.levels])[
            labels.codes
        ]
        values = column[np.array([row_by_level[level] for level in level_indices])]
        return FactorLevels(name, tuple(level_indices), values, codes)

    def find_differentiable_variables(self, name: str) -> set[int]:
        """Return the indices of the variables that have a derivative in the column `name`."""
        variables, factors = self.encoder.formula.variables, self.encoder.coding.factors
        dependent = {i for i, names in enumerate(self.variable_columns) if name in names}
        differentiable = {i for i in dependent if variables[i].label not in factors}
        if not differentiable or isinstance(self.columns[name], Categorical):
            raise InputError(
                f"{name!r} enters the model as a factor or as text, so it has no slope. Use "
                f"differences({name!r}), or a contrast() of its coefficients."
            )
        return differentiable

    def find_interacting_columns(self, name: str) -> list[str]:
        """Return the other columns that share a term with the column `name`."""
        terms = (
            {n for i in term for n in self.variable_columns[i]}
            for term in self.encoder.formula.terms
        )
        shared = {other for names in terms if name in names for other in names}
        return [other for other in self.columns if other in shared and other != name]
