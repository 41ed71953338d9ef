"""Locate the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from probreg.errors import InputError
from probreg.io.cells import MISSING_CODES, is_number
from probreg.io.options import PYTHON_HINT, ReadOptions

type Row = list[str]

HEAD_LINE_COUNT = 200  # the number of lines searched for the header
YEAR = re.compile(r"(1[6-9]|20)\d\d")
_NAMES_OPTION = "--names a,b,c"


@dataclass(frozen=True)
class Header:
    names: Row  # "" for an unnamed column
    line: int | None  # None if the `names` option supplied the names
    preamble_line_count: int  # the lines above the table
    preamble: str = ""  # their text
    details: tuple[str, ...] = ()  # for `Source.details`


@dataclass(frozen=True, eq=False)
class Head:
    """The first rows of a file after `options.skip`, split into trimmed cells."""

    rows_by_line: Mapping[int, Row]  # by the line on which each starts

    @cached_property
    def rows(self) -> list[Row]:
        return list(self.rows_by_line.values())

    @cached_property
    def field_count(self) -> int:
        return get_modal_field_count(self.rows)

    @cached_property
    def numeric_columns(self) -> list[int]:
        return find_numeric_columns(self.rows)


def format_row(row: Row) -> str:
    """Quote the start of a row for an error message."""
    return repr(", ".join(filter(None, row))[:80])


def get_modal_field_count(rows: Sequence[Row]) -> int:
    """Return the most frequent length of the non-empty rows, and the larger one in a tie."""
    frequencies = Counter(len(row) for row in rows if any(row))
    return max(frequencies, key=lambda count: (frequencies[count], count), default=0)


def find_numeric_columns(rows: Sequence[Row]) -> list[int]:
    """Return the indices of the columns in which at least half of the values are numbers.

    The sample is from the second half of `rows`, because titles come first.
    """
    field_count = get_modal_field_count(rows)
    regular_rows = [row for row in rows if len(row) == field_count and any(row)]
    columns = zip(*regular_rows[len(regular_rows) // 2 :][:20], strict=True)
    samples = ([cell for cell in cells if cell not in MISSING_CODES] for cells in columns)
    return [
        index
        for index, cells in enumerate(samples)
        if 2 * sum(map(is_number, cells)) >= len(cells) > 0
    ]


def find_header_index(rows: Sequence[Row], field_count: int, numeric_columns: Sequence[int]) -> int:
    """Return the index of the row with the most names above the first two numeric rows."""
    nonempty = [index for index, row in enumerate(rows) if any(row)]

    def is_data_start(start: int) -> bool:
        indices = nonempty[start : start + 2]
        return all(_is_numeric_row(rows, index, numeric_columns) for index in indices)

    def rank_candidate(index: int) -> tuple[int, ...]:
        row = rows[index]
        fits_table = not any(row[field_count:])
        name_count = sum(cell not in MISSING_CODES for cell in row[1:])  # row names have no name
        number_count = sum(map(is_number, row))
        is_comment = row[0].partition(" ")[0] == "#"
        precedes_row = any(map(any, rows[index + 1 : index + 2]))
        empty_line_count = index - nonempty.index(index)
        return fits_table, name_count, -number_count, not is_comment, precedes_row, empty_line_count

    data_start = next(filter(is_data_start, range(len(nonempty) + 1)))
    # If the header is repeated, the table starts at its first occurrence.
    return rows.index(rows[max(nonempty[: max(data_start, 1)], key=rank_candidate)])


def _is_numeric_row(rows: Sequence[Row], index: int, numeric_columns: Sequence[int]) -> bool:
    row = rows[index]
    cells = [row[column] for column in numeric_columns if column < len(row)]
    cells = [cell for cell in cells if cell not in MISSING_CODES]
    if 2 * sum(map(is_number, cells)) <= len(cells) or len(row) <= max(numeric_columns):
        return False
    next_row = next(filter(any, rows[index + 1 :]), row)
    return not _is_year_header(row) or _is_year_header(next_row)


def _is_year_header(row: Row) -> bool:
    numbers = list(filter(is_number, row))
    has_text = len(numbers) < sum(map(bool, row))
    return has_text and bool(numbers) and all(map(YEAR.fullmatch, numbers))


def find_header(head: Head, options: ReadOptions) -> Header:
    lines, rows = list(head.rows_by_line), head.rows
    if not any(map(any, rows)):
        raise InputError("The file is empty. It needs a row of column names, then rows of data.")
    if options.names:
        return Header(list(options.names), None, options.skip or 0)
    if options.skip is not None:
        index = next(index for index, row in enumerate(rows) if any(row))
    else:
        index = find_header_index(rows, head.field_count, head.numeric_columns)
        _require_names(head, index, lines[index])
    _reject_second_header(rows[index:], lines[index:], options)
    return Header(rows[index], lines[index], lines[index] - 1)


def _require_names(head: Head, index: int, line: int) -> None:
    row, numeric_columns = head.rows[index], head.numeric_columns
    cells = [row[column] for column in numeric_columns if column < len(row)]
    has_text = any(cell not in MISSING_CODES and not is_number(cell) for cell in cells)
    if not has_text and _is_numeric_row(head.rows, index, numeric_columns):
        raise InputError(
            f"Line {line} ({format_row(row)}) holds numbers, not column names. If the file has no "
            f"header, name its columns with {_NAMES_OPTION}. If those are the names, pass --skip "
            f"{line - 1} ({PYTHON_HINT})."
        )
    if len(numeric_columns) > 2 and sum(map(bool, row)) == 1:
        raise InputError(
            f"Line {line} ({format_row(row)}) is a title, and no header follows. Pass --skip with "
            f"the number of lines above the header, and {_NAMES_OPTION} if there is none "
            f"({PYTHON_HINT})."
        )


def _reject_second_header(rows: Sequence[Row], lines: Sequence[int], options: ReadOptions) -> None:
    """Reject a row of units or questions: it has text in the numeric columns, and no number."""
    second = next((index for index in range(1, len(rows)) if any(rows[index])), None)
    if second is None or len(row := rows[second]) < 2 or any(map(is_number, row)):
        return
    if options.rows is not None and second > options.rows:
        return
    later_rows = rows[second + 1 :]
    cells = {row[column] for column in find_numeric_columns(later_rows) if column < len(row)}
    texts = cells - {*MISSING_CODES, *options.missing, *options.keep}
    if texts and all(map(texts.isdisjoint, later_rows)):
        raise InputError(
            f"Line {lines[second]} ({format_row(row)}) has text where the rows below have numbers. "
            f"If it holds the column names, pass --skip {lines[second] - 1}. Remove rows of units "
            f"or labels, or pass --skip {lines[second]} and {_NAMES_OPTION}. Declare a "
            f"missing-value code with --missing ({PYTHON_HINT})."
        )
