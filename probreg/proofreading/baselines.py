"""The same fit with other baseline levels. Each of its coefficients is a row of an L."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.formula.model_matrix import FactorLevels
from probreg.linalg.arrays import Array


class NamePart(NamedTuple):
    """The part of a column name that belongs to one variable."""

    variable: str
    suffix: str = ""  # such as [T.b]

    @classmethod
    def from_level(cls, variable: str, level: str) -> NamePart:
        return cls(variable, f"[T.{level}]")


type Column = tuple[NamePart, ...]  # the intercept's is empty


class Coefficients(NamedTuple):
    terms: tuple[str, ...]
    rows: Array  # L


def format_column(column: Column) -> str:
    return ":".join(part.variable + part.suffix for part in column) or "Intercept"


def list_columns(design: Design) -> list[Column]:
    """In the order of the design's terms."""
    columns: dict[str, Column] = {"Intercept": ()} if design.qr_factor.intercept else {}
    if isinstance(design.encoder, FormulaEncoder):
        coding = design.encoder.coding
        for name, parts in zip(coding.names, coding.iter_products(), strict=True):
            labels = [coding.formula.variables[part.variable].label for part, _ in parts]
            suffixes = map(
                str.removeprefix, (part.names[i] for part, i in parts), labels, strict=True
            )
            columns[name] = tuple(map(NamePart, labels, suffixes, strict=True))
    return [columns.get(term, (NamePart(term),)) for term in design.terms]


def get_treatment_factors(design: Design) -> dict[str, FactorLevels]:
    """The factors whose levels are compared with one of them."""
    encoder = design.encoder
    if not isinstance(encoder, FormulaEncoder) or encoder.redundancy is not None:
        return {}
    variables = {part.variable for column in list_columns(design) for part in column if part.suffix}
    factors = encoder.coding.factors
    return {name: f for name, f in factors.items() if name in variables and f.baseline is not None}


def change_baselines(design: Design, baselines: Mapping[str, str]) -> Coefficients:
    """Each factor in `baselines` is compared with the level given, where the formula allows."""
    rows = dict(zip(list_columns(design), np.eye(design.column_count), strict=True))
    for variable, level in baselines.items():
        old = str(get_treatment_factors(design)[variable].baseline)
        rows = _change_baseline(
            rows, NamePart.from_level(variable, old), NamePart.from_level(variable, level)
        )
    return Coefficients(tuple(map(format_column, rows)), np.array(list(rows.values())))


def _change_baseline(
    rows: dict[Column, Array], old: NamePart, new: NamePart
) -> dict[Column, Array]:
    """The new baseline's effect leaves every level, and joins the term that lacks the factor."""
    changed = {}
    for column, row in rows.items():
        if new in column:
            parent = tuple(part for part in column if part != new)
            if parent not in rows:
                return rows
            changed[parent] = rows[parent] + row
            changed[tuple(old if part == new else part for part in column)] = -row
        elif column not in changed:
            at_new = tuple(new if part.variable == new.variable else part for part in column)
            changed[column] = row - rows[at_new] if new in at_new and at_new in rows else row
    return changed
