"""Read a file as a table, with a record of how each of its lines was classified."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from probreg.errors import InputError
from probreg.io import binary_formats, summaries
from probreg.io.body import Body, ClassifiedLines, classify_lines
from probreg.io.cells import CellParser
from probreg.io.columns import Values, normalize_name
from probreg.io.delimited import read_delimited
from probreg.io.header import Header
from probreg.io.options import PYTHON_HINT, ReadOptions, expand_path
from probreg.io.paths import (
    convert_read_errors,
    is_reopenable,
    open_content,
    reject_unsupported_format,
)
from probreg.io.provenance import Provenance, attach_provenance, format_file_name
from probreg.io.spreadsheets import SPREADSHEET_SUFFIXES, read_spreadsheet
from probreg.io.tables import Table

Codes = Sequence[str | float] | str | float

_MISSING_KEYWORD = re.compile(
    r"(?i)missing|no data|not available|perdid|faltan|sin dato|ελλ[εέ]?[ιί]π"
)
_NEGATIVE_OR_NINES = re.compile(r"(?<![\w.])(-\d+(?:[.,]\d+)?|99+(?:[.,]9+)?)(?![\w%]|[.,]\d)")


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    skip: int | None = None,
    rows: int | None = None,
    missing: Codes = (),
    keep: Codes = (),
    names: Sequence[str] | str = (),
    dates: str | None = None,
) -> pd.DataFrame:
    r"""Read a file as `fit` and `compare` read a path, with options for what is ambiguous.

    Each line is the header, data, or skipped for a reason that a result's heading states.
    A line within the table is never skipped, unless it is empty.

    Parameters
    ----------
    path : str or path
        Delimited text (also as gz, bz2, xz or zip), xlsx, xls, ods, Parquet, Stata, SPSS or
        sas7bdat. It may be a pipe.
    sep : str, optional
        The delimiter: one character, "tab" or "whitespace". Detected from the file if not given.
    decimal : {".", ","}, optional
        The decimal mark. Detected from the file if not given.
    encoding : str
        Of a text file, such as "cp1252" or "utf-16".
    sheet : str, optional
        Needed where several visible sheets hold numbers.
    skip : int, optional
        The number of lines above the header, or above the data if `names` is given.
    rows : int, optional
        The number of rows of data. Whatever follows them is skipped.
    missing : str, float or a list of them
        Further codes that mean a missing value, such as "?" or -999.
    keep : str, float or a list of them
        Codes that are values although they look missing, such as "NA" for Namibia, or a
        labelled 89 for "89 or older".
    names : list of str, or one string with commas
        The names of the columns, for a file that has no header.
    dates : {"dmy", "mdy"}, optional
        The order in dates such as 01/02/2020. They are returned as text, year first.

    Returns
    -------
    DataFrame
        Until it is changed, results fitted to it name the file and the lines skipped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sales.csv")
    ...     _ = path.write_text("NA;1,5\nEU;2,5\n")
    ...     sales = pr.read_table(path, names="region,price", keep="NA")
    >>> sales.to_dict("list")
    {'region': ['NA', 'EU'], 'price': [1.5, 2.5]}
    """
    layout = {"sep": sep, "sheet": sheet, "skip": skip, "rows": rows, "names": names}
    cell_options = {"decimal": decimal, "missing": missing, "keep": keep, "dates": dates}
    table = open_file(path, ReadOptions.from_arguments(**layout, **cell_options, encoding=encoding))
    frame = table.to_frame()
    if table.source is not None:
        attach_provenance(frame, table.source)
    return frame


def open_file(
    path: str | os.PathLike[str], options: ReadOptions | None = None, like: Provenance | None = None
) -> Table:
    """Open a file as a table whose columns are parsed on request.

    For a file of new rows, `like` is the data's provenance: a cell must mean the same in both.
    """
    path, like = expand_path(path), like or Provenance("")
    inherited = {name: like.options.get(name) for name in ("missing", "keep", "dates")}
    options = ReadOptions.from_arguments(
        **(inherited | (options.get_overrides() if options else {}))
    )
    suffix = path.suffix.lower()
    with convert_read_errors(path, options.encoding):
        reject_unsupported_format(path)
        if options.sheet is not None and suffix not in SPREADSHEET_SUFFIXES:
            raise InputError("Only a spreadsheet has sheets. Omit --sheet.")
        absolute_path = str(path.absolute()) if is_reopenable(path) else ""
        source = Provenance(absolute_path, options.get_overrides(), format_file_name(path))
        if suffix in (*binary_formats.PARQUET_SUFFIXES, *binary_formats.READSTAT_FUNCTIONS):
            return _open_binary_table(path, options, source)
        read_cells = read_spreadsheet if suffix in SPREADSHEET_SUFFIXES else read_delimited
        header, body, parser = read_cells(open_content(path)(), suffix, options)
        parser = parser.restrict_to_mark(like.decimal_mark)
        return _build_table(path, header, body, parser, source, like)


def _open_binary_table(path: Path, options: ReadOptions, source: Provenance) -> Table:
    if options.skip or options.names:
        raise InputError("This file stores its column names. Omit --skip and --names.")
    if (suffix := path.suffix.lower()) in binary_formats.PARQUET_SUFFIXES:
        stored = binary_formats.read_parquet(open_content(path), options)
    else:
        stored = binary_formats.read_readstat(open_content(path)(), suffix, options)
    loaders = list(stored.loaders.values())
    row_count = stored.row_count if options.rows is None else min(stored.row_count, options.rows)

    def fetch_column(index: int) -> Values:
        with convert_read_errors(path, options.encoding):
            return loaders[index]()[:row_count]

    return Table(
        tuple(normalize_name(str(name)) for name in stored.loaders),
        row_count,
        fetch_column,
        parses_on_fetch=True,
        source=replace(source, row_count=row_count),
        special_codes={normalize_name(name): c for name, c in stored.special_codes.items() if c},
    )


def _build_table(
    path: Path, header: Header, body: Body, parser: CellParser, source: Provenance, like: Provenance
) -> Table:
    options, lines = parser.options, classify_lines(body, parser.options.rows)
    data, source = lines.data, _record_layout(source, header, lines, parser)
    # An unnamed column holds row names, whether R or pandas wrote it.
    names = [normalize_name(re.sub(r"\s|^Unnamed: 0$", " ", name)).strip() for name in header.names]
    named_indices = [index for index, name in enumerate(names) if name]
    declared_codes = _find_declared_codes([header.preamble, *lines.notes], options)
    checks_summaries = options.rows is None or lines.is_truncated  # --rows N keeps all N rows

    @cache
    def parse_column(index: int) -> Values:
        key, cells = names[index].casefold(), data.columns[index]
        values, cell_format = parser.parse_column(names[index], cells, like.cell_formats.get(key))
        if cell_format:
            source.cell_formats[key] = cell_format
        return values

    @cache
    def reject_summaries() -> None:
        summaries.reject_summary_rows(data, names, parse_column)

    def fetch_column(index: int) -> Values:
        with convert_read_errors(path, options.encoding):
            values = parse_column(named_indices[index])
            _reject_declared_codes(names[named_indices[index]], values, declared_codes)
            if checks_summaries and summaries.has_extreme_value(values):
                reject_summaries()
        return values

    if checks_summaries and summaries.needs_full_search(data, names, parser):
        reject_summaries()
    column_names = tuple(filter(None, names))
    return Table(column_names, len(data.lines), fetch_column, parses_on_fetch=True, source=source)


def _record_layout(
    source: Provenance, header: Header, lines: ClassifiedLines, parser: CellParser
) -> Provenance:
    reason = "--skip" if header.line is None else "above the header"
    skipped_lines = {reason: range(1, header.preamble_line_count + 1), **lines.skipped_lines}
    has_decimal_commas = parser.decimal_mark == "," and not parser.is_strict
    details = ("decimal commas",) if has_decimal_commas else ()
    return replace(
        source,
        row_count=len(lines.data.lines),
        header_line=header.line,
        skipped_lines={key: tuple(numbers) for key, numbers in skipped_lines.items() if numbers},
        details=(*header.details, *details),
        decimal_mark=parser.probable_mark,
    )


def _find_declared_codes(notes: Iterable[str], options: ReadOptions) -> list[str]:
    """Return numbers such as −1 or 999 that the file's notes may declare as missing-value codes."""
    text = "\n".join(notes).replace("−", "-")
    codes = _NEGATIVE_OR_NINES.findall(text)
    if not _MISSING_KEYWORD.search(text):
        codes = [code for code in codes if code.startswith("-99")]
    return [code for code in codes if code not in options.keep]


def _reject_declared_codes(name: str, values: Values, codes: Sequence[str]) -> None:
    for code in codes if values.dtype.kind in "fiu" else ():
        if (pd.Series(values) == float(code.replace(",", "."))).any():
            raise InputError(
                f"Column {name!r} holds {code}, which the file's notes seem to declare as a "
                f"missing-value code. Pass --missing={code} if so, or else --keep={code} "
                f"({PYTHON_HINT})."
            )
