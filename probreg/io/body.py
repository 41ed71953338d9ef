"""Classify each line below the header as data, as skipped for a reason, or as invalid.

The table ends at its last data row. Within the table, only empty lines are skipped.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.errors import InputError
from probreg.io.cells import MISSING_CODES, is_number
from probreg.io.header import YEAR, Row
from probreg.io.options import PYTHON_HINT
from probreg.linalg.arrays import Array

# A comment character that does not start a spreadsheet error, or a label such as "Source:".
_NOTE_PREFIX = re.compile(r'[\s"]*(#(?!\S+[!?])|[*†]|[^\W\d][^,;|\t"]*:([\s"]|$))')
_EMPTY_LINE = re.compile(r'[\s,;|"]*')
_SAMPLE_ROW_COUNT = 20  # the last data rows, with which a possible note is compared


@dataclass(frozen=True, eq=False)
class Body:
    """Every line below the header, as text."""

    columns: Sequence[pa.ChunkedArray]  # of the rows that have a field for each column
    lines: Array  # the line number of each of those rows
    ragged_lines: Mapping[int, str] = field(default_factory=dict)  # the others, by line number
    delimiter: str = "\t"
    stray_quotes: Mapping[int, str] = field(default_factory=dict)  # fields that contain rows

    def get_row(self, index: int) -> Row:
        return [cells[index].as_py().strip() for cells in self.columns]

    def get_rows(self, indices: Sequence[int]) -> list[Row]:
        """Return the rows at `indices`, with one Arrow call per column."""
        if not indices:
            return []
        start = min(indices)  # `take` would otherwise concatenate every chunk of a long column
        offsets = pa.array([index - start for index in indices])
        columns = (cells[start:].take(offsets).to_pylist() for cells in self.columns)
        return [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]

    def select_rows(self, indices: Array) -> Body:
        """Return the rows at `indices`, which must be ascending."""
        count = len(indices)
        if not count or indices[-1] == count - 1:  # a prefix needs no copy
            return Body([cells[:count] for cells in self.columns], self.lines[:count])
        return Body([cells.take(indices) for cells in self.columns], self.lines[indices])


@dataclass(frozen=True, eq=False)
class ClassifiedLines:
    data: Body  # the data rows only
    skipped_lines: dict[str, list[int]]  # by reason
    notes: list[str]
    is_truncated: bool  # whether rows remain after `max_row_count`


def build_stray_quote_error(location: str) -> InputError:
    return InputError(
        f'A quotation mark (") before or in {location} joins several rows into one cell. Remove or '
        "close it, or save the table as xlsx or Parquet."
    )


def classify_lines(body: Body, max_row_count: int | None) -> ClassifiedLines:
    """Select the data rows, up to `max_row_count`, and record why each other line is skipped."""
    ragged = {
        line: text for line, text in body.ragged_lines.items() if not _EMPTY_LINE.fullmatch(text)
    }
    is_data, note_candidates = _find_rows_and_note_candidates(body)
    notes = _find_notes(body, np.flatnonzero(is_data), note_candidates | ragged)
    is_data &= ~np.isin(body.lines, list(notes))
    if len(body.columns) == 1 and is_data.any():  # here an empty line is a missing value
        is_data[: np.flatnonzero(is_data)[-1]] = True
    indices = np.flatnonzero(is_data)[:max_row_count]
    last_line = body.lines[indices].max(initial=0) if len(indices) == max_row_count else np.inf
    if body.stray_quotes and (line := min(body.stray_quotes)) <= last_line:
        raise build_stray_quote_error(f"line {line:,} ({body.stray_quotes[line][:80]!r})")
    invalid_lines = sorted(ragged.keys() - notes.keys())
    if invalid_lines and invalid_lines[0] < last_line:
        raise _build_ragged_line_error(body, invalid_lines[0], body.lines[indices])
    skipped_lines: dict[str, list[int]] = {}
    for line in sorted([*np.delete(body.lines, indices).tolist(), *body.ragged_lines]):
        reason = "after the row limit" if line > last_line else "note" if line in notes else "empty"
        skipped_lines.setdefault(reason, []).append(line)
    is_truncated = bool(invalid_lines) or len(indices) < is_data.sum()
    data = body.select_rows(indices)
    return ClassifiedLines(data, skipped_lines, list(notes.values()), is_truncated)


def _find_rows_and_note_candidates(body: Body) -> tuple[Array, dict[int, str]]:
    """Return a mask of the non-empty rows and, by line number, the text of possible notes."""
    is_nonempty = _mask_nonempty_rows(body.columns[1:] or body.columns)
    has_first_cell_only = ~is_nonempty & _mask_nonempty_rows(body.columns[:1], ~is_nonempty)
    is_nonempty |= has_first_cell_only
    candidates = np.flatnonzero(has_first_cell_only).tolist()
    # The commas of a note can give it a field for each column, with text where numbers belong.
    last_indices = np.flatnonzero(is_nonempty)[-_SAMPLE_ROW_COUNT:].tolist()
    rows = dict(zip(last_indices, body.get_rows(last_indices), strict=True))
    text_rows = {index: row for index, row in rows.items() if not any(map(is_number, row))}
    numeric_rows = [row for index, row in rows.items() if text_rows and index not in text_rows]
    is_numeric = [
        all(cell in MISSING_CODES or is_number(cell) for cell in cells)
        and any(map(is_number, cells))
        for cells in zip(*numeric_rows, strict=True)
    ]
    candidates += [
        index
        for index, row in text_rows.items()
        if _NOTE_PREFIX.match(row[0]) and set(compress(row, is_numeric)) - set(MISSING_CODES)
    ]
    texts = (" ".join(body.get_row(index)).strip() for index in candidates)
    return is_nonempty, dict(zip(body.lines[candidates].tolist(), texts, strict=True))


def _mask_nonempty_rows(columns: Sequence[pa.ChunkedArray], subset: Array | None = None) -> Array:
    """Return a mask of the rows with a value in `columns`. Rows outside `subset` count as such."""
    mask = np.zeros(len(columns[0]), dtype=bool) if subset is None else ~subset
    for cells in reversed(columns):
        if mask.all():
            break
        mask |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
    return mask


def _find_notes(body: Body, indices: Array, candidates: dict[int, str]) -> dict[int, str]:
    """Return the `candidates` that end the file and cannot be malformed data rows."""
    if not candidates:
        return {}
    tail = indices[-_SAMPLE_ROW_COUNT - len(candidates) :]
    data_indices = tail[~np.isin(body.lines[tail], list(candidates))][-_SAMPLE_ROW_COUNT:].tolist()
    if not data_indices:
        return {}
    last_data_line = int(body.lines[data_indices[-1]])
    data_rows = [",".join(row) for row in body.get_rows(data_indices)]
    previous_line = last_data_line + data_rows[-1].count("\n")
    notes: dict[int, str] = {}
    for line in sorted(line for line in candidates if line > last_data_line):
        is_separated = bool(notes) or line > previous_line + 1
        if _is_note(candidates[line], data_rows, is_separated, body.delimiter):
            notes[line] = candidates[line]
        else:
            notes.clear()  # the table has not ended
        previous_line = line
    return notes


def _is_note(text: str, data_rows: Sequence[str], is_separated: bool, delimiter: str) -> bool:
    if _NOTE_PREFIX.match(text) and not any(map(_NOTE_PREFIX.match, data_rows)):
        return is_separated or not _count_numbers(text.replace('"', "").split(delimiter))
    if any(is_number(cell.strip()) for cell in re.split(r'[,;|\t"]', text)):
        return False
    number_count, word_count = _count_numbers(text.split()), _count_words(text)
    if is_separated:
        return word_count > number_count
    return not number_count and word_count > 2 * max(map(_count_words, data_rows))


def _count_numbers(cells: Sequence[str]) -> int:
    """Years are not counted, because notes often contain them."""
    return sum(is_number(cell) and not YEAR.fullmatch(cell) for cell in map(str.strip, cells))


def _count_words(text: str) -> int:
    return sum(word not in MISSING_CODES for word in re.findall(r"\b[^\W\d]+\b", text))


def _build_ragged_line_error(body: Body, line: int, data_lines: Array) -> InputError:
    preceding_row_count = int((data_lines < line).sum())
    remedy = "or locate the table with --sep, --skip and --rows"
    if preceding_row_count and preceding_row_count == len(data_lines):
        remedy = f"or if it is not data, stop above it with --rows {preceding_row_count}"
    return InputError(
        f"Line {line:,} ({body.ragged_lines[line][:80]!r}) does not have the {len(body.columns)} "
        f"cells of the table's rows. Correct it, leaving a cell empty for a missing value, "
        f"{remedy} ({PYTHON_HINT})."
    )
