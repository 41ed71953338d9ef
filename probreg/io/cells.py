"""Parse text cells as numbers, dates or labels, and reject a value that is ambiguous."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probreg.errors import InputError
from probreg.io import dates
from probreg.io.columns import Values, convert_arrow_numbers
from probreg.io.options import PYTHON_HINT, ReadOptions

MISSING_CODES = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
UNCALCULATED = "#UNCALCULATED!"  # represents a spreadsheet formula that has no cached value
_OTHER_MARK = {".": ",", ",": "."}
_DEFAULT_MARK_BY_DELIMITER = {",": ".", " ": ".", ";": ","}
_GROUP_SEPARATORS = " \u00a0\u202f'’"  # these can only be thousands separators
_CURRENCIES = "$€£¥"
_CURRENCY = rf"(?:\s?[{_CURRENCIES}]\s?)?"
_NUMBER = re.compile(
    rf"[-+−]?{_CURRENCY}[-−]?[.,]?\d([\d.,]|[{_GROUP_SEPARATORS}](?=\d{{3}}))*"
    rf"([eE][-+]?\d+)?{_CURRENCY}"
)
_DIGIT_LIST = re.compile(r"1?\d(,1?\d)?")  # as a questionnaire records choices 2 and 10
_NUMERIC_CODE = re.compile(r"[-+]?[0-9]+([.,][0-9]*)?")
_SHEET_ERROR = r"^(#[¡¿]?[\p{Lu}/0_.]+[!?]|#{3,}|Err:\d+|#N/D|#Δ/Υ)$"  # as in #REF! and #¡DIV/0!
_BOOLEANS = {"true": True, "false": False}
_SAMPLE_SIZE = 2000


def is_number(cell: str) -> bool:
    """Return whether `cell` has the form of a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def _build_number_pattern(mark: str, separators: str) -> str:
    integer_part = rf"(\d+|[1-9]\d{{0,2}}([{separators}]\d{{3}})+)"
    return rf"^[-+−]?({integer_part}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$|^-?[iI]nf$"


# By decimal mark: numbers that may use the other mark as a thousands separator, and that do not.
_GROUPED = {
    mark: _build_number_pattern(mark, _GROUP_SEPARATORS + other_mark)
    for mark, other_mark in _OTHER_MARK.items()
}
_UNGROUPED = {mark: _build_number_pattern(mark, _GROUP_SEPARATORS) for mark in _OTHER_MARK}


def find_valid_marks(cells: Collection[str]) -> list[str]:
    """Return the decimal marks with which every one of `cells` is a number."""
    strip_currency = partial(re.compile(rf"\s?[{_CURRENCIES}]\s?").sub, "")
    return [
        mark
        for mark, pattern in _GROUPED.items()
        if all(map(re.compile(pattern).match, map(strip_currency, cells)))
    ]


def infer_decimal_mark(
    columns: Iterable[Iterable[str]], options: ReadOptions, *, count_digit_lists: bool
) -> str | None:
    """Return the mark that some numeric column requires, unless another requires the other.

    A column such as 1,3 and 2,4 may list choices, so it votes only if `count_digit_lists`.
    """
    votes: set[str] = set()
    for cells in columns:
        values = set(cells) - {*MISSING_CODES, *options.missing}
        if count_digit_lists or not all(map(_DIGIT_LIST.fullmatch, values)):
            marks = find_valid_marks(values)
            votes.update(marks if len(marks) == 1 else ())
    return votes.pop() if len(votes) == 1 else None


@dataclass(frozen=True)
class CellParser:
    """The number format of one file, and the conversion of its columns."""

    options: ReadOptions
    decimal_mark: str | None  # if the options or the file's numeric columns determine it
    point_is_decimal: bool  # 1.234 cannot mean 1234
    is_strict: bool = False  # the mark was specified, so no column may use the other
    probable_mark: str | None = None  # the mark that a text file suggests, even if undetermined
    ambiguous_cells: tuple[str, ...] = ()  # rejected in any column

    @classmethod
    def from_text(
        cls, columns: Sequence[Sequence[str]], delimiter: str, options: ReadOptions
    ) -> Self:
        """Infer the number format from the first cells of each column of a delimited file."""
        if (mark := options.decimal) is not None:
            return cls(options, mark, mark == ".", is_strict=True, probable_mark=mark)
        default_mark = _DEFAULT_MARK_BY_DELIMITER.get(delimiter)
        mark = infer_decimal_mark(columns, options, count_digit_lists=True)
        # Codes such as 1.1 and lists such as 1,3 have the form of decimals. They determine the
        # mark of other columns only if the delimiter agrees or, lacking that, is neutral.
        if mark and mark != (
            default_mark or infer_decimal_mark(columns, options, count_digit_lists=False)
        ):
            return cls(options, None, False, probable_mark=mark)
        return cls(options, mark, "." in (default_mark, mark), probable_mark=mark or default_mark)

    def restrict_to_mark(self, data_mark: str | None) -> Self:
        """Return a parser for new rows that rejects a 1.500 which `data_mark` reads differently."""
        is_sheet = self.probable_mark is None and self.point_is_decimal
        if data_mark is None or is_sheet or self.is_strict:
            return self
        return replace(
            self,
            decimal_mark=data_mark if self.decimal_mark == data_mark else None,
            point_is_decimal=data_mark == "." and self.decimal_mark != ",",
        )

    def parse_column(
        self, name: str, cells: pa.ChunkedArray, cell_format: str | None = None
    ) -> tuple[Values, str]:
        """Return a column's values and its format: "text", "dmy", "mdy", or "" for any other.

        For new rows, `cell_format` is the format of the same column in the data file.
        """
        if self.ambiguous_cells:
            for cell in cells.filter(pc.is_in(cells, pa.array(self.ambiguous_cells))):
                raise _build_ambiguity_error(name, cell.as_py())
        numbers = None
        if cell_format is None and self.point_is_decimal and not self.options.missing:
            numbers = self._reject_padded_thousands(name, cells, _cast_numbers(cells))
        if numbers is None:
            cells = self._trim_and_mask(cells)
            if cell_format != "text":
                numbers = self._parse_numbers(name, _strip_currency(cells))
        if numbers is not None and (self.options.decimal or not _is_code_column(cells, numbers)):
            return mask_missing_codes(numbers, self.options.missing), ""
        return self._parse_text(name, self._trim_and_mask(cells), cell_format)

    def _trim_and_mask(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_trim_whitespace(cells)
        codes = {*MISSING_CODES, *self.options.missing} - {*self.options.keep}
        return pc.if_else(pc.is_in(cells, pa.array(codes, pa.string())), None, cells)

    def _parse_text(
        self, name: str, cells: pa.ChunkedArray, cell_format: str | None
    ) -> tuple[Values, str]:
        distinct = pc.unique(cells).drop_null()
        for error in filter_matches(distinct, _SHEET_ERROR).to_pylist():
            if error not in self.options.keep:
                raise _build_sheet_error(name, error)
        if cell_format == "text":
            return cells.to_pandas(), "text"
        if _match_all(distinct, "(?i)^(true|false)$"):
            return cells.to_pandas().str.lower().map(_BOOLEANS).astype("boolean"), ""
        if dates.is_parsable_date(distinct[0].as_py()):
            order = self.options.dates or cell_format
            iso_dates_by_order = dates.convert_to_iso(distinct.to_pylist(), order)
            for order, iso_dates in iso_dates_by_order.items():
                column = pa.array(iso_dates).take(pc.index_in(cells, distinct)).to_pandas()
                return column, order if len(iso_dates_by_order) == 1 else ""
        return cells.to_pandas(), "text"

    def _parse_numbers(self, name: str, cells: pa.ChunkedArray) -> Values | None:
        numbers = _cast_numbers(cells)
        if numbers is not None and (self.point_is_decimal or numbers.dtype.kind == "i"):
            return self._reject_padded_thousands(name, cells, numbers)
        marks = [mark for mark, pattern in _GROUPED.items() if _match_all(cells, pattern)]
        if self.decimal_mark is not None and self.decimal_mark in marks:
            return _cast_numbers(normalize_numbers(cells, self.decimal_mark))
        if len(marks) == 2:
            for cell in filter_matches(cells, "[.,]"):
                raise _build_ambiguity_error(name, cell.as_py())
            return _cast_numbers(normalize_numbers(cells, "."))
        if marks and not self.is_strict and _match_all(cells, _UNGROUPED[marks[0]]):
            return _cast_numbers(normalize_numbers(cells, marks[0]))
        return None if self.is_strict else numbers

    def _reject_padded_thousands(
        self, name: str, cells: pa.ChunkedArray, numbers: Values | None
    ) -> Values | None:
        """Return `numbers`, unless 1.200 occurs with 950: as a decimal it would be written 1.2."""
        if numbers is None or self.is_strict or numbers.dtype.kind != "f":
            return numbers
        if _match_all(cells, _GROUPED[","]) and filter_matches(cells, r"^[-+]?\d{2,3}$"):
            for cell in filter_matches(cells, r"\.\d\d0$"):
                raise _build_ambiguity_error(name, cell.as_py())
        return numbers


def mask_missing_codes(values: Values, missing: Sequence[str]) -> Values:
    """Replace the `missing` codes with nulls. Numbers match by value, so −999 matches −999.0."""
    if not missing:
        return values
    series = pd.Series(values)
    return series.mask(series.isin(parse_codes(missing) if series.dtype.kind in "fiu" else missing))


def parse_codes(codes: Iterable[str]) -> list[float]:
    """Return the values of the numeric `codes`, as of the options `missing` and `keep`."""
    numbers = [float(code.replace(",", ".")) for code in codes if _NUMERIC_CODE.fullmatch(code)]
    # Stata and Parquet may store −99.99 in single precision. Long integers must stay exact.
    return numbers + [float(np.float32(number)) for number in numbers if not number.is_integer()]


def filter_matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return cells.filter(pc.match_substring_regex(cells, pattern))


def normalize_numbers(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Rewrite numbers that have the decimal `mark` with a point, and no thousands separators."""
    cells = pc.replace_substring_regex(cells, f"[{_GROUP_SEPARATORS}{_OTHER_MARK[mark]}]", "")
    return pc.replace_substring(pc.replace_substring(cells, "−", "-"), mark, ".")


def _strip_currency(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove one currency symbol only, so that a column of mixed currencies stays text."""
    sample = "".join(cells.drop_null()[:_SAMPLE_SIZE].to_pylist())
    for symbol in filter(sample.__contains__, _CURRENCIES):
        spaces = "[ \u00a0\u202f]*"
        pattern = f"^([-+−]?)[{symbol}]{spaces}|{spaces}[{symbol}]$"
        return pc.replace_substring_regex(cells, pattern, r"\1")
    return cells


def _is_code_column(cells: pa.ChunkedArray, numbers: Values) -> bool:
    """Return whether distinct cells would become equal numbers: 1.1 and 1.10, or long ids."""
    if numbers.dtype.kind == "f" and _match_all(cells, r"^\d+$"):  # these overflow int64
        return True
    sample = cells[:_SAMPLE_SIZE].drop_null()
    if len(pc.unique(sample)) > 0.75 * len(sample):  # measurements: a factor's levels repeat
        return False
    codes = filter_matches(pc.unique(cells), r"^\d+([.,]0*[1-9]\d*|[eE]\d+)?$")
    return bool(pd.Series(_cast_numbers(pc.replace_substring(codes, ",", "."))).duplicated().any())


def _build_ambiguity_error(name: str, cell: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {cell!r}, which is ambiguous: the mark may be the decimal mark or "
        "a thousands separator. Pass --decimal . or --decimal , (in Python, "
        "read_table(path, decimal=...))."
    )


def _build_sheet_error(name: str, error: str) -> InputError:
    cause = f"the spreadsheet error {error!r}. Correct the formula"
    if error == UNCALCULATED:
        cause = "a formula with no cached value. Recalculate and save the file in a spreadsheet app"
    return InputError(
        f"Column {name!r} holds {cause}, or pass --missing {error!r} to drop those rows "
        f"({PYTHON_HINT})."
    )


def _match_all(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(  # most text columns fail within the first cells
        pc.all(pc.match_substring_regex(subset, pattern), min_count=0).as_py()
        for subset in (cells[:100], cells)
    )


def _cast_numbers(cells: pa.ChunkedArray) -> Values | None:
    """Return integers, or the doubles nearest to the text, or None if a cell is neither."""
    doubles = _try_cast(cells, pa.float64())  # first, because Arrow parses 0x1A as an integer
    if doubles is None:
        return None
    integers = _try_cast(cells, pa.int64())
    return convert_arrow_numbers(doubles if integers is None else integers)


def _try_cast(cells: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    try:
        pc.cast(cells[:100], data_type)  # a failing cast is slow, so fail on a prefix
        return pc.cast(cells, data_type)
    except pa.ArrowInvalid:
        return None
