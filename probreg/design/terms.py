"""The terms of a design, with the columns of each before and after aliased columns are dropped."""

from typing import NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.formula.expressions import collect_names


class FittedTerm(NamedTuple):
    label: str
    variables: tuple[str, ...]  # their labels
    input_columns: frozenset[str]  # the data columns that it reads
    columns: range  # of the design
    full_columns: range  # of the full design, with its aliased columns


def list_terms(design: Design) -> list[FittedTerm]:
    """Return the terms other than the intercept. Without a formula, each column is a term."""
    encoder, terms = design.encoder, []
    if not isinstance(encoder, FormulaEncoder):
        for j in range(design.qr_factor.intercept, design.column_count):
            name, column = design.terms[j], range(j, j + 1)
            terms.append(FittedTerm(name, (name,), frozenset([name]), column, column))
        return terms
    variable_inputs, kept_columns = list_variable_inputs(encoder), encoder.kept_columns
    for product, term in zip(encoder.formula.terms, encoder.coding.terms, strict=True):
        variables = tuple(encoder.formula.variables[i].label for i in product)
        names = frozenset(name for i in product for name in variable_inputs[i])
        full_columns = range(term.columns.start, term.columns.stop)
        columns = range(*np.searchsorted(kept_columns, [full_columns.start, full_columns.stop]))
        terms.append(FittedTerm(term.label, variables, names, columns, full_columns))
    return terms


def list_variable_inputs(encoder: FormulaEncoder) -> list[set[str]]:
    """Return the data columns that each variable of the formula reads."""
    columns = set(encoder.columns)
    expressions = (variable.expression for variable in encoder.formula.variables)
    return [columns.intersection(collect_names([expression])) for expression in expressions]
