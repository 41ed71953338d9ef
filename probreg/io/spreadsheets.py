"""Read the cells of a spreadsheet as text."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from probreg.errors import InputError, quote_names, require_choice
from probreg.io.body import Body
from probreg.io.cells import (
    UNCALCULATED,
    CellParser,
    find_valid_marks,
    infer_decimal_mark,
    is_number,
    normalize_numbers,
)
from probreg.io.header import HEAD_LINE_COUNT, Head, Header, find_header
from probreg.io.options import PYTHON_HINT, ReadOptions

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

type Grid = list[list[object]]
type CellText = tuple[tuple[int, int], str]  # a row and a column index, and the text of the error

_RELATIONSHIP_ID = re.compile(r"\{.*relationships\}id")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_CALC_VALUE_TYPE = (
    "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
)
_ODS_ERROR = re.compile(r"#\S+[!?]|#N/A|Err:\d+")


def read_spreadsheet(
    content: pa.Buffer, suffix: str, options: ReadOptions
) -> tuple[Header, Body, CellParser]:
    sheet_name, grid = _select_sheet(content.to_pybytes(), suffix, options.sheet)
    skip = options.skip or 0
    rows = [list(map(_format_cell, row)) for row in grid[skip:]]
    left = next((index for index, cells in enumerate(zip(*rows, strict=True)) if any(cells)), 0)
    rows = [row[left:] for row in rows]
    header = find_header(Head(dict(enumerate(rows[:HEAD_LINE_COUNT], skip + 1))), options)
    if len(header.names) != (column_count := len(rows[0])):
        raise InputError(
            f"The sheet has {column_count} columns, but --names has {len(header.names)}. Name each."
        )
    start = header.line or skip
    columns, parser = _normalize_text_numbers(
        [[row[left + index] for row in grid[start:]] for index in range(column_count)],
        [[row[index] for row in rows[start - skip :]] for index in range(column_count)],
        options,
    )
    preamble = " ".join(map(_format_cell, chain(*grid[: header.preamble_line_count])))
    details = () if options.sheet else (f"sheet {sheet_name!r}",)
    body = Body(columns, np.arange(start, len(grid)) + 1)
    return replace(header, preamble=preamble, details=details), body, parser


def _normalize_text_numbers(
    raw_columns: Grid, text_columns: Sequence[list[str]], options: ReadOptions
) -> tuple[list[pa.ChunkedArray], CellParser]:
    """Rewrite numbers that are stored as text with a decimal point, as numeric cells have."""
    strings = [{cell.strip() for cell in cells if isinstance(cell, str)} for cells in raw_columns]
    sheet_mark = options.decimal or infer_decimal_mark(strings, options, count_digit_lists=False)
    columns, ambiguous_cells = [], []
    for raw_cells, cells, texts in zip(raw_columns, text_columns, strings, strict=True):
        numbers = sorted(filter(is_number, texts))
        if numbers and 2 * sum(map(is_number, cells)) >= sum(map(bool, cells)):
            marks = [mark for mark in find_valid_marks(numbers) if options.decimal in (None, mark)]
            marks = [sheet_mark] if sheet_mark in marks else marks
            if len(marks) == 1:
                normalized = normalize_numbers(pa.array(numbers), marks[0]).to_pylist()
                replacements: dict[object, str] = dict(zip(numbers, normalized, strict=True))
                cells = [
                    replacements.get(cell, cell) if isinstance(raw_cell, str) else cell
                    for raw_cell, cell in zip(raw_cells, cells, strict=True)
                ]
            elif marks:
                ambiguous_cells += [number for number in numbers if "." in number]
        columns.append(pa.chunked_array([cells], pa.string()))
    mark = "." if options.decimal else None
    return columns, CellParser(options, mark, True, bool(mark), None, tuple(ambiguous_cells))


def _select_sheet(content: bytes, suffix: str, requested_name: str | None) -> tuple[str, Grid]:
    """Return the requested sheet, or else the only visible one that contains numbers."""
    with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        if requested_name is None:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        else:
            names = [require_choice("sheet", requested_name, workbook.sheet_names)]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
            for name in names
        }
    data_names = [name for name, sheet in sheets.items() if _contains_numbers(sheet)] or names[:1]
    if len(data_names) > 1:
        raise InputError(
            f"The sheets {quote_names(data_names)} all hold data. Choose one with --sheet "
            f"({PYTHON_HINT})."
        )
    [name] = data_names
    cells = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
    grid = _insert_cells([list(row) for row in cells], find_failed_formulas(content, name))
    # A cell that is merged down one column has its value in each of those rows.
    for (top, left), (bottom, right) in sheets[name].merged_cell_ranges if suffix != ".ods" else ():
        for row in grid[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = grid[top][left : left + 1]
    return name, grid


def _insert_cells(grid: Grid, cells: dict[tuple[int, int], str]) -> Grid:
    """Set `cells`, keyed by row and column index, extending the grid where they lie outside it."""
    if not cells:
        return grid
    row_count, column_count = (max(indices) + 1 for indices in zip(*cells, strict=True))
    column_count = max(column_count, len(grid[0]) if grid else 0)
    grid = grid + [[] for _ in range(row_count - len(grid))]
    grid = [row + [""] * (column_count - len(row)) for row in grid]
    for (row_index, column_index), text in cells.items():
        grid[row_index][column_index] = text
    return grid


def _contains_numbers(sheet: calamine.CalamineSheet) -> bool:
    rows = sheet.to_python(nrows=HEAD_LINE_COUNT)
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1


def _format_cell(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, calamine.CellError):
        return cell.value
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def find_failed_formulas(content: bytes, sheet_name: str) -> dict[tuple[int, int], str]:
    """Return the error text of each such cell of an xlsx or ods sheet, by row and column index."""
    if not content.startswith(b"PK"):  # an xls file always stores its results
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        scan_sheet = _scan_ods if "content.xml" in archive.namelist() else _scan_xlsx
        return dict(scan_sheet(archive, sheet_name))


def _scan_xlsx(archive: zipfile.ZipFile, sheet_name: str) -> Iterator[CellText]:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    xml = archive.read(_find_xlsx_member(archive, workbook, sheet_name))
    if not re.search(rb"f(?<=[<:]f)[ >/]", xml):
        return
    # A library that cannot calculate stores 0 or nothing, and requests a calculation on loading.
    is_stale = any(
        element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr")
    )
    row_index = -1
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        row_index, column_index = int(row.get("r", row_index + 2)) - 1, -1
        for cell in row:
            column_index = _parse_column_index(cell.get("r", ""), column_index + 1)
            if cell.find("{*}f") is not None:
                value = cell.findtext("{*}v")
                is_text_result = cell.get("t") == "inlineStr" or (cell.get("t"), value) == (
                    "str",
                    "",
                )
                if not (value or is_text_result) or (is_stale and value == "0"):
                    yield (row_index, column_index), UNCALCULATED
        row.clear()


def _find_xlsx_member(
    archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str
) -> str:
    sheets = {sheet.get("name"): sheet.attrib for sheet in workbook.iterfind(".//{*}sheet")}
    [key] = filter(_RELATIONSHIP_ID.fullmatch, sheets[sheet_name])
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"] for link in relationships}
    return "xl/" + targets[sheets[sheet_name][key]].removeprefix("/").removeprefix("xl/")


def _parse_column_index(reference: str, default: int) -> int:
    """Return the zero-based column index of a cell reference such as "AB12", which is optional."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1 if number else default


def _scan_ods(archive: zipfile.ZipFile, sheet_name: str) -> Iterator[CellText]:
    xml = archive.read("content.xml")
    if b":formula=" not in xml and b'value-type="error"' not in xml:
        return
    tables = ElementTree.fromstring(xml).iter(f"{_TABLE}table")
    rows = (
        row
        for table in tables
        if table.get(f"{_TABLE}name") == sheet_name
        for row in table.iter(f"{_TABLE}table-row")
    )
    row_indices = range(0)
    for row in rows:
        row_indices, column_indices = _get_next_range(row_indices, row, "rows"), range(0)
        for cell in row:
            column_indices = _get_next_range(column_indices, cell, "columns")
            if error := _get_ods_error(cell):
                yield from ((indices, error) for indices in product(row_indices, column_indices))


def _get_next_range(previous: range, element: ElementTree.Element, axis: str) -> range:
    """Return the indices that an ods row or cell covers, since one element can be repeated."""
    count = int(element.get(f"{_TABLE}number-{axis}-repeated", 1))
    return range(previous.stop, previous.stop + count)


def _get_ods_error(cell: ElementTree.Element) -> str | None:
    is_error = cell.get(_CALC_VALUE_TYPE) == "error"
    if not is_error and cell.get(f"{_TABLE}formula") is None:
        return None
    paragraph = cell.find("{*}p")
    text = "" if paragraph is None else "".join(paragraph.itertext())
    if _ODS_ERROR.fullmatch(text):
        return text
    if is_error:  # localized, or without text
        return "#N/A" if text in ("#NV", "#N/D", "#Δ/Υ") else "#ERROR!"
    return UNCALCULATED if paragraph is None and cell.get(_ODS_VALUE_TYPE) is None else None
