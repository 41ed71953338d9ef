"""Build the design matrix from evaluated variables, and map its columns to the formula's terms."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg import limits
from probreg.errors import InputError, quote_names
from probreg.formula.contrasts import get_contrast
from probreg.formula.evaluator import Value
from probreg.formula.factors import map_codes
from probreg.formula.marginality import CodedVariable, compute_term_blocks
from probreg.formula.parser import Formula
from probreg.formula.transforms import Basis
from probreg.io.columns import (
    Categorical,
    format_level,
    format_row_label,
    to_categorical,
    validate_factor,
)
from probreg.linalg.arrays import Array
from probreg.parallel import map_threads

Levels = Mapping[int, tuple[str, ...]]  # by the index of the variable

_MIN_THREADED_ROWS = 200_000


@dataclass(frozen=True)
class FactorLevels:
    """A factor, or a boolean, whose levels are "False" and "True"."""

    levels: tuple[str, ...]
    baseline: str | None  # None if no column compares a level with a baseline


@dataclass(frozen=True)
class Term:
    """A term of the formula, which is one row of an analysis of variance."""

    label: str  # as R prints it: g:I(x^2)
    variables: frozenset[str]  # their labels, as in the names of the columns
    columns: slice  # of the design, in which the intercept has column 0
    has_factor: bool


@dataclass(frozen=True, eq=False)
class VariableCoding:
    """The coding of one variable in a block. If `reduced`, its columns exclude the constant."""

    variable: int
    reduced: bool
    names: tuple[str, ...]
    contrast: Array | None = None  # (columns, levels), for a factor
    is_boolean: bool = False

    def compute_column(self, value: Array | Basis, index: int) -> Array:
        """Return column `index`. `value` is numbers, a basis, or codes of the training levels."""
        if isinstance(value, Basis):
            return value.columns[index + self.reduced]
        if self.contrast is not None:
            return np.asarray(self.contrast[index].take(value))
        numbers = np.asarray(value, dtype=float)
        is_for_false = self.is_boolean and not self.reduced and index == 0
        return 1 - numbers if is_for_false else numbers


Block = tuple[VariableCoding, ...]  # whose columns are the products of one column of each variable


@dataclass(frozen=True, eq=False)
class Coding:
    """The layout of the design matrix, without the intercept."""

    formula: Formula
    blocks: tuple[tuple[Block, ...], ...]  # of each term
    levels: Levels  # of the factors, without the booleans
    factors: Mapping[str, FactorLevels]  # by the variable's label, with the booleans

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(":".join(part.names[i] for part, i in parts) for parts in self.iter_products())

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The formula's terms but the intercept, in R's order, which is that of the columns."""
        terms, start = [], int(self.formula.intercept)
        for product, blocks in zip(self.formula.terms, self.blocks, strict=True):
            end = start + sum(math.prod(len(part.names) for part in block) for block in blocks)
            labels = frozenset(self.formula.variables[i].label for i in product)
            has_factor = any(label in self.factors for label in labels)
            terms.append(
                Term(self.formula.format_term(product), labels, slice(start, end), has_factor)
            )
            start = end
        return tuple(terms)

    def build_matrix(
        self, values: Sequence[Value], positions: Array, index: pd.Index | None = None
    ) -> Array:
        """Return the design matrix as a new column-major array, with no intermediate copy."""
        encoded = [
            self.encode_variable(i, value, positions, index) for i, value in enumerate(values)
        ]
        x = np.empty((len(positions), len(self.names)), order="F")
        products = list(self.iter_products())

        @np.errstate(all="ignore")
        def fill_column(column_index: int) -> None:
            column, ((first, i), *others) = x[:, column_index], products[column_index]
            column[:] = first.compute_column(encoded[first.variable], i)
            for part, i in others:
                column *= part.compute_column(encoded[part.variable], i)

        map_columns = map_threads if len(x) > _MIN_THREADED_ROWS else map
        list(map_columns(fill_column, range(len(products))))
        return x

    def encode_variable(
        self, variable: int, value: Value, positions: Array, index: pd.Index | None = None
    ) -> Array | Basis:
        """Return `value` in the form that a block takes, with levels coded as in the fit."""
        label = self.formula.variables[variable].label
        if variable in self.levels and not isinstance(value, Basis):
            return _recode_levels(
                to_categorical(label, value), self.levels[variable], positions, index
            )
        if isinstance(value, Categorical):
            validate_factor(value, positions, index)
            raise InputError(f"{label!r} was numeric in the fit, but is text here. Give numbers.")
        return value

    def iter_products(self) -> Iterator[list[tuple[VariableCoding, int]]]:
        """Yield the operands of each column's product, as pairs of a coding and a column index."""
        for block in itertools.chain(*self.blocks):  # as in R, the first variable varies fastest
            ranges = [range(len(part.names)) for part in reversed(block)]
            for indices in itertools.product(*ranges):
                yield list(zip(block, reversed(indices), strict=True))


def build_coding(
    formula: Formula, values: Sequence[Value], levels: Levels, row_count: int
) -> Coding:
    """Lay out the columns, and check the size limits before allocating any of them.

    `levels` has the observed levels of each factor.
    """
    labels = [variable.label for variable in formula.variables]
    factor_levels = {
        i: _resolve_factor_levels(labels[i], value, levels.get(i, ()))
        for i, value in enumerate(values)
        if isinstance(value, Categorical) or (isinstance(value, np.ndarray) and value.dtype == bool)
    }
    levels = {i: factor_levels[i].levels for i in levels}
    sizes = [
        len(factor_levels[i].levels) if i in factor_levels else count_columns(v)
        for i, v in enumerate(values)
    ]
    splines = (i for i, v in enumerate(values) if isinstance(v, Basis) and v.spans_constant)
    spanning = frozenset([*factor_levels, *splines])
    min_column_count = sum(
        math.prod(sizes[i] - (i in spanning) for i in term) for term in formula.terms
    )
    check_design_size(formula, sizes, min_column_count, row_count)
    blocks_by_term = compute_term_blocks(formula, frozenset(factor_levels), spanning)
    all_blocks = list(itertools.chain(*blocks_by_term))
    column_count = sum(
        math.prod(sizes[i] - reduced for i, reduced in block) for block in all_blocks
    )
    check_design_size(formula, sizes, column_count, row_count)
    codings = {
        use: _build_variable_coding(
            use, labels[use.variable], values[use.variable], levels.get(use.variable, ())
        )
        for use in dict.fromkeys(itertools.chain(*all_blocks))
    }
    blocks = tuple(
        tuple(tuple(codings[use] for use in block) for block in term) for term in blocks_by_term
    )
    factors = {
        labels[i]: factor
        if CodedVariable(i, True) in codings
        else FactorLevels(factor.levels, None)
        for i, factor in factor_levels.items()
    }
    return Coding(formula, blocks, levels, factors)


def check_design_size(
    formula: Formula, sizes: Sequence[int], column_count: int, row_count: int
) -> None:
    """Reject a design matrix that is too large. `sizes` counts each variable's columns."""
    column_count += formula.intercept
    # Ridge and the lasso accept more columns. Other fits reject them in the QR factorization.
    is_wide = column_count <= limits.WIDE_COLUMNS and row_count <= limits.WIDE_ROWS
    if (
        column_count > limits.DESIGN_COLUMNS and not is_wide
    ) or column_count * row_count > limits.DESIGN_CELLS:
        largest = int(np.argmax(sizes))
        raise InputError(
            f"The design matrix would have {column_count:,} columns or more; the maximum is "
            f"{limits.DESIGN_COLUMNS:,} columns or {limits.DESIGN_CELLS:,} cells in memory. Its "
            f"largest variable is {formula.variables[largest].label!r}, with {sizes[largest]:,} "
            "levels or columns. Omit identifiers, merge levels, or fit large data on Dask."
        )


def count_columns(value: Value) -> int:
    return len(value.columns) if isinstance(value, Basis) else 1


def _resolve_factor_levels(label: str, value: Value, observed: tuple[str, ...]) -> FactorLevels:
    if not isinstance(value, Categorical):
        return FactorLevels(("False", "True"), "False")
    declared = tuple(dict.fromkeys(map(format_level, value.levels)))
    if len(value) < 2 and len(observed) < 2 and value.ordered:
        observed = declared  # fewer than 2 rows cannot contain the levels that the user listed
    if len(observed) < 2:
        description = f"the one level {quote_names(observed)}" if observed else "no level"
        raise InputError(
            f"The factor {label!r} has {description} in the complete rows, so it is constant. "
            "Remove it, or for a fit to 0 or 1 rows, list its levels: C(g, levels=c('a', 'b'))."
        )
    contrast = get_contrast(value)
    try:
        levels = (
            contrast.reorder_levels(observed, declared) if contrast.relevel_references else observed
        )
        return FactorLevels(levels, contrast.get_baseline(levels))
    except ValueError as error:
        raise _build_contrast_error(label, error) from None


def _build_variable_coding(
    use: CodedVariable, label: str, value: Value, levels: tuple[str, ...]
) -> VariableCoding:
    if isinstance(value, Basis):
        return VariableCoding(*use, tuple(f"{label}[{key}]" for key in value.labels[use.reduced :]))
    if not isinstance(value, Categorical):
        is_boolean = value.dtype == bool
        if is_boolean and not use.reduced:
            return VariableCoding(*use, (f"{label}[False]", f"{label}[True]"), is_boolean=True)
        return VariableCoding(*use, (label,), is_boolean=is_boolean)
    if not use.reduced:
        return VariableCoding(
            *use, tuple(f"{label}[{level}]" for level in levels), np.eye(len(levels))
        )
    try:
        keys, contrast = get_contrast(value).build_matrix(levels)
    except (ValueError, TypeError) as error:
        raise _build_contrast_error(label, error) from None
    return VariableCoding(*use, tuple(f"{label}[{key}]" for key in keys), contrast)


def _build_contrast_error(label: str, cause: Exception) -> InputError:
    return InputError(f"The contrast in {label!r} is invalid for its levels: {cause}.")


def _recode_levels(
    categorical: Categorical,
    training_levels: tuple[str, ...],
    positions: Array,
    index: pd.Index | None,
) -> Array:
    """Return the codes of `categorical` in `training_levels`. Reject an unseen level."""
    codes = map_codes(categorical, training_levels)
    if codes.min(initial=0) < 0:
        row = int(codes.argmin())
        level = format_level(categorical.levels[categorical.codes[row]])
        raise InputError(
            f"{categorical.name!r} has the level {level!r} in "
            f"{format_row_label(positions[row], index)}, which is not in the training data. Its "
            f"levels are {quote_names(training_levels, 30)}. Correct or remove that row."
        )
    return codes
