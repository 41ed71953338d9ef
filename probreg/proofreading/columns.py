"""Assign a table's cells to columns, and its headings to those columns."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from probreg.proofreading.labels import Label, get_label
from probreg.proofreading.layout import Cell, Row, Table, measure_distance
from probreg.proofreading.scanner import Number, Span

type Column = dict[Row, Cell]


class ColumnLabel(NamedTuple):
    label: Label | None
    is_ordinal: bool = False  # the heading line has exactly one label for each column


def get_position(column: Column) -> Span:
    starts, ends = zip(*(cell.position for cell in column.values()), strict=True)
    return min(starts), max(ends)


def group_by_position(rows: Sequence[Row]) -> list[Column]:
    """Group the cells that overlap horizontally. Return [] if the rows are not aligned."""
    groups: list[dict[int, Column]] = []
    end = -1
    entries = ((row, cell) for row in rows for cell in row.cells)
    for row, cell in sorted(entries, key=lambda entry: entry[1].position):
        if cell.position[0] >= end:
            groups.append({})
        end = max(end, cell.position[1])
        column = groups[-1].setdefault(cell.layer, {})
        if row in column:
            return []
        column[row] = cell
    return [group[layer] for group in groups for layer in sorted(group)]


def group_by_order(rows: Sequence[Row], quantities: Mapping[Number, set[str]]) -> list[Column]:
    """Group the longest rows' cells by index, and align shorter rows by their `quantities`."""
    width = max(len(row.cells) for row in rows)
    full_rows = [row for row in rows if len(row.cells) == width]
    columns = [{row: row.cells[index] for row in full_rows} for index in range(width)]
    shared = [
        set().union(*(quantities[cell.number] for cell in column.values())) for column in columns
    ]
    for row in (row for row in rows if len(row.cells) < width):
        scores = [[bool(quantities[cell.number] & one) for one in shared] for cell in row.cells]
        for cell, index in zip(row.cells, _align_cells(scores, width), strict=True):
            if index is not None:
                columns[index][row] = cell
    return columns


def _align_cells(scores: list[list[bool]], width: int) -> list[int | None]:
    """Return each cell's column in the best order-preserving alignment, or None in a tie."""
    gap_count = width - len(scores)
    if len(scores) * gap_count > 400:  # bounds the recursion; no regression table is so wide
        return [None] * len(scores)

    @cache
    def score_path(index: int, shift: int, step: int) -> int:
        """The best score from cell `index` in column `index + shift` to one end of the row."""
        shifts = range(shift, gap_count + 1) if step > 0 else range(shift + 1)
        has_next = 0 <= index + step < len(scores)
        rest = max(score_path(index + step, other, step) for other in shifts) if has_next else 0
        return scores[index][index + shift] + rest

    indices: list[int | None] = []
    for index, row in enumerate(scores):
        totals = [
            score_path(index, shift, 1) + score_path(index, shift, -1) - row[index + shift]
            for shift in range(gap_count + 1)
        ]
        indices.append(
            index + totals.index(max(totals)) if totals.count(max(totals)) == 1 else None
        )
    return indices


def list_heading_labels(table: Table) -> list[Label]:
    """Return the labels of the last heading line that has any. An interval counts twice."""
    for headings in reversed(table.headings):
        if labels := [label for heading in headings if (label := get_label(heading.text))]:
            return [part for label in labels for part in _split_interval(label)]
    return []


def _split_interval(label: Label) -> list[Label]:
    is_interval = label.quantities == ("lower", "upper")
    return [Label((end,)) for end in label.quantities] if is_interval else [label]


def find_heading(table: Table, column: Column) -> list[str]:
    """Return the heading text over `column` on each line that has any, from the top."""
    position, texts = get_position(column), []
    first, last = (extreme(cell.position for cell in column.values()) for extreme in (min, max))
    for headings in table.headings if measure_distance(first, last) < 3 else ():  # if aligned
        distances = {h.text: measure_distance(h.position, position) for h in headings}
        if distances and min(distances.values()) < 0:
            texts.append(min(distances, key=distances.__getitem__))
    return texts


def list_labelings(table: Table, columns: Sequence[Column]) -> list[list[ColumnLabel]]:
    """Return the possible assignments of labels to `columns`: by order, and by position."""
    by_position: list[ColumnLabel] = []
    for column in columns:
        cell, texts = next(iter(column.values())), find_heading(table, column)
        joined = (get_label(" ".join(texts[start:])) for start in range(len(texts)))
        label = cell.label or (None if cell.layer else next(filter(None, joined), None))
        if label and len(ends := _split_interval(label)) > 1:
            label = ends[by_position[-1:] == [ColumnLabel(ends[0])]]
        by_position.append(ColumnLabel(label))
    labels = list_heading_labels(table)
    if len(labels) != len(columns):
        return [by_position]
    return [[ColumnLabel(label, is_ordinal=True) for label in labels], by_position]
