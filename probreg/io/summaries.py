"""Reject totals, subtotals and means, which a fit would otherwise treat as observations.

A row is a summary if it equals the sum or the mean of a group of rows, to rounding, and chance is
an unlikely cause. A label such as "Total" never suffices: it lowers the evidence required.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probreg.errors import InputError
from probreg.io.body import Body
from probreg.io.cells import MISSING_CODES, CellParser, filter_matches, is_number
from probreg.io.columns import Values
from probreg.io.header import format_row
from probreg.io.options import PYTHON_HINT
from probreg.io.summary_evidence import Candidates, Rule, find_summary_row
from probreg.linalg.arrays import Array

type ColumnParser = Callable[[int], Values]

_LETTERS = "a-zà-ÿά-ώ"  # with all of Unicode's, compiling the pattern takes 2 ms on every call
_SUMMARY_WORD = (
    r"(sub-?|sous-)?total[ei]?s?|sum[as]?|som(me|ma|a)|σ[υύ]νολο|[αά]θροισμα|σ|all|overall|todos"
    r"|[a-zäöüß]*(summe|ergebnis)|(ins)?gesamt|result|means?|averages?|avg|m[eé]dia|promedio|moyenne"
    r"|mittelwert|durchschnitt|μ[εέ]σος [οό]ρος|mediana?|sd|std?\.? ?dev|standard deviation"
)
_CONTAINS_LABEL = rf"(?i)(^|[^{_LETTERS}])({_SUMMARY_WORD})([^{_LETTERS}]|$)"
_FOOTER_LABEL = rf"(?i)^(grand |overall )?({_SUMMARY_WORD}|min(imum)?|max(imum)?|count|n)[.:]?$"
_FOOTER_ROW_COUNT = 8  # a total may be followed by a count, a mean and so on
_END_ROW_COUNT = 500  # the candidates at each end of a long table
_MAX_NUMERIC_COLUMNS, _MAX_TEXT_COLUMNS = 30, 5

_FOOTER = Rule(1, 0.5, 0.05, has_label=True, allows_other_statistics=True)
_LABELED = Rule(1, 0.05, 2e-3, has_label=True)
_BLANK = Rule(1, 1e-3, 1e-3)
_FIRST_OR_LAST = Rule(2, 0.02, 1e-4)
_INTERIOR = Rule(2, 1e-4, 1e-6)


def reject_summary_rows(data: Body, names: Sequence[str], parse_column: ColumnParser) -> None:
    """Raise `InputError` if a row of `data` summarizes other rows in the named columns."""
    if match := _search_table(data, names, parse_column):
        raise _build_summary_error(data, *match)


def needs_full_search(data: Body, names: Sequence[str], parser: CellParser) -> bool:
    """Return whether `data` is short, or has a summary or a summary label near one of its ends.

    This avoids parsing the unused columns of a long table.
    """
    row_count = len(data.lines)
    if row_count <= 2 * _END_ROW_COUNT:
        return True
    for cells in _select_text_columns(data):
        if filter_matches(pa.array(_get_end_cells(cells)), _CONTAINS_LABEL):
            return True
    ends = slice(_END_ROW_COUNT), slice(row_count - _END_ROW_COUNT, None)
    columns = [
        pa.chunked_array([chunk for end in ends for chunk in cells[end].chunks])
        for cells in data.columns
    ]
    sample = Body(columns, np.concatenate([data.lines[end] for end in ends]))
    return bool(_search_table(sample, names, lambda i: parser.parse_column("", columns[i])[0]))


def has_extreme_value(values: Values) -> bool:
    """Return whether a value is large enough to sum more rows than `needs_full_search` reads."""
    if len(values) <= 2 * _END_ROW_COUNT or values.dtype.kind not in "fiu":
        return False
    numbers = _to_doubles(values)
    sample = pd.Series(numbers[1 :: len(numbers) // _END_ROW_COUNT + 1]).abs()
    typical = sample[sample < sample.max()].mean()
    return bool(max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) > 300 * typical > 0)


def _to_doubles(values: Values) -> Array:
    if isinstance(values, np.ndarray):
        return values.astype(float, copy=False)
    return np.asarray(values.to_numpy(float, na_value=np.nan))


def _search_table(
    data: Body, names: Sequence[str], parse_column: ColumnParser
) -> tuple[int, str] | None:
    columns: list[Array] = []
    for index, name in enumerate(names if len(data.lines) > 2 else ()):
        if (
            name
            and len(columns) < _MAX_NUMERIC_COLUMNS
            and any(map(is_number, _get_end_cells(data.columns[index])))
        ):
            with suppress(InputError):  # an unused column need not be valid
                if (values := parse_column(index)).dtype.kind in "fiu":
                    columns.append(_to_doubles(values))
    return find_summary_row(columns, list(_generate_candidates(data, columns))) if columns else None


def _get_end_cells(cells: pa.ChunkedArray) -> set[str]:
    ends = cells[:_FOOTER_ROW_COUNT], cells[max(len(cells) - _FOOTER_ROW_COUNT, 0) :]
    return {cell.strip() for end in ends for cell in end.to_pylist()} - set(MISSING_CODES)


def _select_text_columns(data: Body) -> list[pa.ChunkedArray]:
    columns = (cells for cells in data.columns if not all(map(is_number, _get_end_cells(cells))))
    return list(islice(columns, _MAX_TEXT_COLUMNS))


def _find_footer_rows(cells: pa.ChunkedArray) -> Array:
    """Return the last rows whose cell is a summary label that occurs nowhere else."""
    start = max(len(cells) - _FOOTER_ROW_COUNT, 0)
    is_label = pc.match_substring_regex(pc.utf8_trim_whitespace(cells[start:]), _FOOTER_LABEL)
    rows = start + np.flatnonzero(np.asarray(is_label))
    return rows[[pc.sum(pc.equal(cells, cells[row])).as_py() == 1 for row in rows.tolist()]]


def _generate_candidates(data: Body, columns: Sequence[Array]) -> Iterator[Candidates]:
    row_count, text_columns = len(data.lines), _select_text_columns(data)
    indices = np.arange(row_count)
    largest = [np.fmax(np.abs(values), 0).argmax() for values in columns]
    rows = np.unique(np.r_[indices[:_END_ROW_COUNT], indices[-_END_ROW_COUNT:], largest])
    first, last = np.zeros_like(rows), np.full_like(rows, row_count)
    for cells in text_columns:
        yield from _group_marked_rows(_FOOTER, _find_footer_rows(cells), row_count)
        labels = filter_matches(pc.unique(cells), _CONTAINS_LABEL)
        has_label = np.asarray(pc.is_in(cells, labels))
        yield from _group_marked_rows(_LABELED, indices[has_label], row_count)
        is_blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""))
        yield from _group_marked_rows(_BLANK, indices[is_blank], row_count)
    previous_row, last_row = data.get_row(row_count - 2), data.get_row(row_count - 1)
    last_cells = zip(previous_row, last_row, strict=True)
    has_new_blank = any(above and not cell for above, cell in last_cells)
    next_line = data.lines[-2] + 1 + "".join(previous_row).count("\n")
    if has_new_blank or data.lines[-1] > next_line:
        yield from _group_marked_rows(_BLANK, indices[-1:], row_count)
    yield Candidates(_FIRST_OR_LAST, indices[[0, -1]], first[:2], last[:2])
    # Any total sums all other rows. The outermost subtotal sums all the rows on one side.
    for starts, stops in [(first, last), (first, rows), (rows + 1, last)]:
        yield Candidates(_INTERIOR, rows, starts, stops)
    for cells in text_columns:  # a group is also a run of one label, or of blanks below it
        codes = pd.factorize(cells.to_pandas().replace("", None).ffill())[0]
        bounds = np.r_[0, np.flatnonzero(np.diff(codes)) + 1, row_count]
        starts = bounds[np.maximum(np.searchsorted(bounds, rows) - 1, 0)]
        stops = bounds[np.searchsorted(bounds, np.minimum(rows + 2, row_count))]
        at_bound = np.isin(rows, bounds) | np.isin(rows + 1, bounds)
        yield Candidates(_INTERIOR, rows, starts, rows).select(at_bound)
        yield Candidates(_INTERIOR, rows, rows + 1, stops).select(at_bound)


def _group_marked_rows(rule: Rule, rows: Array, row_count: int) -> Iterator[Candidates]:
    """Pair `rows` with the groups above them, the groups below them, and the rest of the table."""
    if not len(rows):
        return
    limit = slice(_END_ROW_COUNT)
    yield Candidates(rule, rows[limit], np.r_[0, rows[:-1] + 1][limit], rows[limit])
    yield Candidates(rule, rows[limit], rows[limit] + 1, np.r_[rows[1:], row_count][limit])
    if len(rows) <= _FOOTER_ROW_COUNT:
        stop = rows[0] if rule is _FOOTER else row_count
        yield Candidates(rule, rows, np.zeros_like(rows), np.full_like(rows, stop))


def _build_summary_error(data: Body, row: int, statistic: str) -> InputError:
    row_count, remedy = len(data.lines), "Remove it and any other totals or subtotals"
    if row >= max(row_count - _FOOTER_ROW_COUNT, 2):
        remedy += f", or if no data follow it, pass --rows {row} to stop above it"
    return InputError(
        f"Line {data.lines[row]:,} ({format_row(data.get_row(row))}) holds the {statistic}s of "
        f"other rows, so it may be a summary and not an observation. {remedy}. To keep it, pass "
        f"--rows {row_count} ({PYTHON_HINT})."
    )
