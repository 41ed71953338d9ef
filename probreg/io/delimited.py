"""Split a delimited text file into cells, losing no line to a ragged row or a stray quote."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from probreg.errors import InputError, quote_names
from probreg.io.body import Body, build_stray_quote_error
from probreg.io.cells import MISSING_CODES, CellParser, is_number
from probreg.io.header import (
    HEAD_LINE_COUNT,
    Head,
    Header,
    Row,
    find_header,
    find_header_index,
    find_numeric_columns,
    format_row,
    get_modal_field_count,
)
from probreg.io.options import PYTHON_HINT, WHITESPACE, ReadOptions

# In order of precedence: a comma may be a decimal mark, and a space may be part of a text.
_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)
_NO_DELIMITER = "\x1f"  # for a file of one column: a control character that text does not contain
_LINE_BREAK = r"\r\n|\r|\n"
_BLOCK_SIZE = 2**18  # bytes that are searched at a time


def read_delimited(
    content: pa.Buffer, suffix: str, options: ReadOptions
) -> tuple[Header, Body, CellParser]:
    content, skip = _decode_to_utf8(content, suffix, options.encoding), options.skip or 0
    text = _read_lines(content, skip)
    split_head = cache(partial(_split_head, text, skip + 1))
    delimiter = options.sep or _detect_delimiter(text, split_head, options)
    head = split_head(delimiter)
    if delimiter == WHITESPACE:
        content, delimiter = copy_to_arrow(_collapse_whitespace(content.to_pybytes())), " "
        text = _read_lines(content, skip)
    header = find_header(head, options)
    data_head = {line: row for line, row in head.rows_by_line.items() if line > (header.line or 0)}
    rows = list(filter(any, data_head.values()))[: options.rows]
    header = _align_names(header, rows, delimiter, text)
    header = replace(header, preamble=_read_lines(content, 0, header.preamble_line_count))
    column_count, first_line = len(header.names), min(data_head, default=None)
    body = _read_body(content, delimiter, column_count, first_line, rows)
    columns = list(zip(*(row for row in rows if len(row) == column_count), strict=True))
    return header, body, CellParser.from_text(columns, delimiter, options)


def copy_to_arrow(content: bytes) -> pa.Buffer:
    """Copy to Arrow's memory: an Arrow thread that releases a Python object can abort at exit."""
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def _extract_single_member(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]
        if len(names) != 1:
            raise InputError(
                f"It holds {len(names)} files ({quote_names(names)}). Extract one first."
            )
        return archive.read(names[0])


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zip": _extract_single_member,
}


def _decode_to_utf8(content: pa.Buffer, suffix: str, encoding: str) -> pa.Buffer:
    if suffix not in DECOMPRESSORS and codecs.lookup(encoding).name == "utf-8":
        return content
    decompress = DECOMPRESSORS.get(suffix, bytes)
    return copy_to_arrow(decompress(content.to_pybytes()).decode(encoding).encode())


def _read_lines(content: pa.Buffer, skip: int, count: int = HEAD_LINE_COUNT) -> str:
    stream = io.TextIOWrapper(pa.BufferReader(content), "utf-8-sig", newline="")
    text = "".join(islice(stream, skip, skip + count))
    if "\0" in text:
        raise UnicodeError
    return text


def _collapse_whitespace(content: bytes) -> bytes:
    content = content.removeprefix(codecs.BOM_UTF8).replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    for line_end in (b"\r", b"\n"):
        content = content.replace(b" " + line_end, line_end).replace(line_end + b" ", line_end)
    return content.strip(b" ")


def _split_head(text: str, first_line: int, delimiter: str) -> Head:
    """Split the first lines of a file into cells, keyed by the line on which each row starts."""
    if delimiter == WHITESPACE:
        text, delimiter = _collapse_whitespace(text.encode()).decode(), " "
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, line = {}, first_line
    for row in reader:
        rows[line], line = [cell.strip() for cell in row], first_line + reader.line_num
    return Head(rows)


def _detect_delimiter(text: str, split_head: Callable[[str], Head], options: ReadOptions) -> str:
    """Return the delimiter that splits the header into as many fields as most rows have.

    If none does, return one with which the header's error can be reported, if there is any.
    """
    scores: dict[str, tuple[bool, bool, bool, int]] = {}
    numeric_delimiters = []
    for delimiter in (mark for mark in _DELIMITERS if mark in text or mark == WHITESPACE):
        if delimiter == WHITESPACE and any(score[0] for score in scores.values()):
            break  # it cannot outrank a delimiter that gives a rectangular table
        head = split_head(delimiter)
        all_rows, rows = head.rows, list(filter(any, head.rows))
        if (field_count := head.field_count) < 2:
            continue
        header_index = 0
        if not options.names and options.skip is None:
            header_index = find_header_index(rows, field_count, head.numeric_columns)
        name_count, numeric_count = len(rows[header_index]), len(head.numeric_columns)
        has_numbers = numeric_count > 0
        numeric_delimiters += [delimiter] if numeric_count > 1 and field_count > 2 else []
        # R omits the name of its row-name column, and some programs end each row in a delimiter.
        splits_header = name_count > 1 and abs(name_count - field_count) <= 1
        is_character = delimiter != WHITESPACE
        # Without numbers, only an empty line distinguishes a title from a one-column header.
        is_after_gap = is_character and not any(all_rows[all_rows.index(rows[header_index]) - 1])
        if splits_header and (has_numbers or header_index == 0 or is_after_gap):
            ragged_count = sum(len(row) != field_count for row in rows[header_index + 1 :])
            is_rectangular = is_character and all(len(row) == field_count for row in rows)
            scores[delimiter] = is_rectangular, has_numbers, is_character, -ragged_count
    if scores:
        return max(scores, key=scores.__getitem__)
    first_line = re.sub('"[^"]*"', "", text).lstrip().partition("\n")[0]
    first_line_delimiters = [mark for mark in "\t;|," if mark in first_line]
    return [*first_line_delimiters, *numeric_delimiters, _NO_DELIMITER][0]


def _align_names(header: Header, rows: Sequence[Row], delimiter: str, text: str) -> Header:
    """Return the header with one name for each field of most rows."""
    names, field_count = header.names, get_modal_field_count(rows)
    regular_rows = [row for row in rows if len(row) == field_count]
    if not rows or any(len(row) == len(names) for row in rows):  # other lengths are ragged rows
        return header
    if field_count == len(names) - 1 and not names[-1]:
        return replace(header, names=names[:-1])
    if field_count == len(names) + 1 and names[-1]:
        if not any(row[-1] for row in regular_rows):
            return replace(header, names=[*names, ""])
        if header.line and _is_row_name_column([row[0] for row in regular_rows], delimiter, text):
            return replace(header, names=["", *names], details=("row names in the first column",))
    raise InputError(
        f"The rows have {field_count} cells, but there are {len(names)} column names "
        f"({format_row(names)}). Name every column, in the header or with --skip and --names. "
        f"Quote values that contain the delimiter, or choose another with --sep ({PYTHON_HINT})."
    )


def _is_row_name_column(cells: Sequence[str], delimiter: str, text: str) -> bool:
    """Distinguish R's write.table from an unquoted decimal comma or an omitted column name."""
    if len(set(cells)) < len(cells):
        return False
    is_integer, is_text = all(map(str.isdecimal, cells)), not any(map(is_number, cells))
    is_quoted = all(f'"{cell}"' in text for cell in cells)
    if is_quoted and is_integer:  # in any order, provided that the data's numbers are unquoted
        return bool(re.search(r"\d", re.sub('"[^"]*"', "", text)))
    is_ascending = is_integer and all(a < b for a, b in pairwise(map(int, cells)))
    return (is_text or is_ascending) and (is_quoted or delimiter in "\t ")


def _read_body(
    content: pa.Buffer,
    delimiter: str,
    column_count: int,
    first_line: int | None,
    first_rows: Sequence[Row],
) -> Body:
    if first_line is None:
        return Body([pa.chunked_array([], pa.string())] * column_count, np.arange(0))
    blocks = (content[start : start + _BLOCK_SIZE] for start in range(0, len(content), _BLOCK_SIZE))
    has_quotes = any(b'"' in block.to_pybytes() for block in blocks)
    if has_quotes and delimiter != " ":
        content = _strip_padding_before_quotes(content, delimiter)
    columns, ragged = _parse_csv(content, delimiter, column_count, first_line - 1, has_quotes)
    multiline = [
        index for index, cells in enumerate(columns) if has_quotes and _contains_line_break(cells)
    ]
    if not ragged and not multiline:
        return Body(columns, np.arange(first_line, first_line + len(columns[0])), {}, delimiter)
    # Arrow counts rows, and a row has one more line for each line break inside its quotes.
    line_counts = np.ones(len(columns[0]) + len(ragged), dtype=int)
    regular = np.delete(np.arange(len(line_counts)), list(ragged))
    stray_quotes, numeric_columns = {}, find_numeric_columns(first_rows)
    for row, text in ragged.items():
        line_counts[row] += len(continuation_lines := re.split(_LINE_BREAK, text)[1:])
        if any(line.count(delimiter) == column_count - 1 for line in continuation_lines):
            stray_quotes[row] = text
    for index in multiline:
        rows = np.flatnonzero(np.asarray(pc.match_substring_regex(columns[index], _LINE_BREAK)))
        for row, text in zip(regular[rows], columns[index].take(rows).to_pylist(), strict=True):
            line_counts[row] += len(re.findall(_LINE_BREAK, text))
            if _spans_table_rows(text, delimiter, index, column_count, numeric_columns):
                stray_quotes[row] = text
    lines = first_line + np.cumsum(line_counts) - line_counts
    ragged, stray_quotes = (
        {int(lines[row]): text for row, text in texts.items()} for texts in (ragged, stray_quotes)
    )
    return Body(columns, lines[regular], ragged, delimiter, stray_quotes)


def _strip_padding_before_quotes(content: pa.Buffer, delimiter: str) -> pa.Buffer:
    """Rewrite `1, "a"` as `1,"a"`, since Arrow takes a quote after a space for part of the text."""
    separators = re.escape(delimiter).encode() + rb"\r\n"
    if not re.search(rb'"(?<= ")(?<![^ ' + separators + rb'] ")', content):
        return content
    quoted_field = rb"(?<![^" + separators + rb']) *("[^"]*(?:""[^"]*)*")'
    return copy_to_arrow(
        re.sub(quoted_field, rb"\1", content.to_pybytes().removeprefix(codecs.BOM_UTF8))
    )


def _parse_csv(
    content: pa.Buffer, delimiter: str, column_count: int, skip: int, has_quotes: bool
) -> tuple[list[pa.ChunkedArray], dict[int, str]]:
    """Return the columns and, by row index, the text of the rows with another field count."""
    keys, ragged = [str(index) for index in range(column_count)], {}

    def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - skip - 1] = row.text
        return "skip"

    def read_columns(allow_ragged: bool) -> list[pa.ChunkedArray]:
        # Threads lose the row numbers, and must not hold the callback: see copy_to_arrow.
        read_options = pyarrow.csv.ReadOptions(
            use_threads=not allow_ragged, skip_rows=skip, column_names=keys
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,  # searching for them doubles the time
            ignore_empty_lines=False,
            invalid_row_handler=record_ragged_row if allow_ragged else None,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        return list(pyarrow.csv.read_csv(content, read_options, parse_options, as_text).columns)

    with suppress(pa.ArrowInvalid):
        return read_columns(allow_ragged=False), {}
    str(content, "utf-8")  # Arrow has no distinct error for a wrong encoding
    try:
        return read_columns(allow_ragged=True), ragged
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):  # Arrow's term for a cell longer than a block
            raise build_stray_quote_error("a very long cell") from None
        raise


def _contains_line_break(cells: pa.ChunkedArray) -> bool:
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return any(b"\n" in text or b"\r" in text for text in texts)


def _spans_table_rows(
    text: str, delimiter: str, column_index: int, column_count: int, numeric_columns: Sequence[int]
) -> bool:
    """Return whether a multiline cell, unquoted, would complete its own row and begin another.

    That requires the table's field count in both rows, and numbers in their numeric columns.
    """
    first, *later = (line.split(delimiter) for line in re.split(r"[\r\n]+", text))
    if column_index + len(first) != column_count:
        return False
    rows = [fields for fields in later if len(fields) == column_count]
    rows += [later[-1]] if len(later[-1]) == column_index + 1 else []
    for fields in rows:
        indexed_fields = [*enumerate(first, column_index), *enumerate(fields)]
        cells = {cell.strip(' "') for index, cell in indexed_fields if index in numeric_columns}
        if (values := cells - set(MISSING_CODES)) and all(map(is_number, values)):
            return True
    return False
