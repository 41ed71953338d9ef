"""Tables of several models: side by side in columns, or nested in the rows of an F test."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from scipy import special

from probreg.proofreading.candidates import Candidate
from probreg.proofreading.columns import find_heading, get_position, list_heading_labels
from probreg.proofreading.layout import Table, measure_distance
from probreg.proofreading.matching import (
    WHOLE_MODEL,
    CandidateIndex,
    Check,
    check_number,
    is_match,
)
from probreg.proofreading.scanner import Number, Span
from probreg.proofreading.tables import TableChecks


class ModelColumn(NamedTuple):
    name: str
    numbers: set[Number]


def split_models(table: Table, result: TableChecks) -> list[ModelColumn]:
    """Divide the table and its footers among models that stand side by side, if there are any.

    Either the headings repeat, or every column outside brackets could hold estimates.
    """
    columns = [
        (column, quantity)
        for column, quantity in result.columns
        if any(cell.number.bracket is None and not cell.layer for cell in column.values())
    ]
    quantities, labels = {quantity for _, quantity in columns}, list_heading_labels(table)
    model_count = labels.count(labels[0]) if len(labels) > 1 else 1
    if model_count < 2 or labels != labels[: len(labels) // model_count] * model_count:
        is_headed = any("estimate" not in label.quantities for label in labels[1:])
        model_count = 1 if is_headed or quantities - {None} != {"estimate"} else len(columns)
    if model_count < 2 or len(columns) % model_count:
        return []
    width, models = len(columns) // model_count, []
    for index, (column, _) in enumerate(columns[::width], 1):
        models.append(ModelColumn((find_heading(table, column) or [f"({index})"])[-1], set()))
    indices = {cell.number: i for i, (one, _) in enumerate(columns) for cell in one.values()}
    positions = [get_position(column) for column, _ in columns]
    runs = [[cell.number for cell in row.cells] for row in table.rows]
    for numbers in [*runs, *(numbers for _, numbers in table.footers)]:
        for number, index in _assign_columns(numbers, indices, positions, width):
            models[index // width].numbers.add(number)
    return models


def _assign_columns(
    numbers: list[Number], indices: dict[Number, int], positions: list[Span], width: int
) -> Iterator[tuple[Number, int]]:
    """A number in brackets belongs to the number before it."""
    anchors = [number for number in numbers if number.bracket is None] or numbers
    anchors = [number for number in anchors if number.line == anchors[0].line or number in indices]
    index = 0
    for number in numbers:
        if number in indices:
            index = indices[number]
        elif number in anchors and len(anchors) * width == len(positions):
            index = anchors.index(number) * width
        elif number in anchors:
            distances = [measure_distance(number.position, position) for position in positions]
            index = distances.index(min(distances))
        yield number, index


def check_nested_models(table: Table, index: CandidateIndex) -> dict[Number, Check]:
    """Check a table with each model's residual df and RSS, and F tests between adjacent rows.

    One row must be the fit's. The other rows' RSS is known only to the digits printed.
    """
    quantities = [label.quantities[-1] for label in list_heading_labels(table)]
    quantities = ["df" if quantity == "df_model" else quantity for quantity in quantities]
    if not ({"df_resid", "rss"} <= {*quantities} and len(table.rows) > 1):
        return {}
    start = max(max(len(row.cells) for row in table.rows) - len(quantities), 0)
    rows = [
        dict(zip(quantities, (cell.number for cell in row.cells[start:]), strict=False))
        for row in table.rows
    ]
    rows = [row for row in rows if {"df_resid", "rss"} <= row.keys()]
    [rss], [df, *_] = (index.list_variants([WHOLE_MODEL], one) for one in ("rss", "df_resid"))
    models = [
        (row["df_resid"].printed.value, row["rss"].printed.value, row["rss"].printed.max_error)
        for row in rows
    ]

    def count_matches(position: int) -> int:
        """Count which of the df, the RSS and the RSS implied by the row above are the fit's."""
        row, (_, previous_rss, tolerance) = rows[position], models[position - 1]
        difference = replace(rss, value=previous_rss - rss.value, tolerance=tolerance)
        pairs = {"df_resid": df, "rss": rss, "sum_sq": difference}.items()
        return sum(is_match(row[key].printed, expected) for key, expected in pairs if key in row)

    position = max(range(len(rows)), key=count_matches, default=None)
    if position is None or count_matches(position) < 2:
        return {}
    models[position], row = (df.value, rss.value, 0), rows[position]
    checks = {
        row[one.quantity]: check_number(row[one.quantity].printed, [one]) for one in (df, rss)
    }
    for row, pair in zip(rows[1:], pairwise(models), strict=False):
        expected = list(_iter_nested_tests(row, *pair, min(models)))
        for quantity in row.keys() - {"df_resid", "rss"}:
            variants = [candidate for candidate in expected if candidate.quantity == quantity]
            checks[row[quantity]] = check_number(row[quantity].printed, variants)
    return checks


type _Model = tuple[float, float, float]  # residual df, RSS, and the rounding error of the RSS


def _iter_nested_tests(
    row: dict[str, Number], previous: _Model, current: _Model, largest: _Model
) -> Iterator[Candidate]:
    df, error = previous[0] - current[0], previous[2] + current[2]
    yield Candidate("df", "any", df, "the difference in degrees of freedom")
    sum_sq = Candidate("sum_sq", "any", previous[1] - current[1], "the difference in RSS")
    yield (sum_sq := replace(sum_sq, tolerance=error))
    difference = sum_sq.value
    if "sum_sq" in row and is_match(printed := row["sum_sq"].printed, sum_sq):
        difference, error = min(
            (difference, error), (printed.value, printed.max_error), key=lambda pair: pair[1]
        )
    if not (df and largest[0] > 0 and largest[1] > largest[2]):
        return
    statistic = difference / df * largest[0] / largest[1]
    tolerance = (error / abs(df) * largest[0] + abs(statistic) * largest[2]) / (
        largest[1] - largest[2]
    )
    formula = "the F statistic of the nested models"
    yield Candidate("f_statistic", "any", statistic, formula, tolerance=tolerance)
    for dof in (largest[0], current[0]):  # programs differ on the denominator's df
        p_value, high = special.fdtrc(abs(df), dof, [statistic, max(statistic - tolerance, 0)])
        formula = "the p-value of the nested models' F"
        yield Candidate("f_p_value", "any", p_value, formula, tolerance=high - p_value)
