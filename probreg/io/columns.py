"""Convert one column of any frame to numbers, a factor or dates."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from probreg.errors import InputError
from probreg.io.dates import is_date_like
from probreg.io.options import PYTHON_HINT
from probreg.linalg.arrays import Array

type Values = Array | pd.Series  # a column as its frame or file stores it

_MAX_EXACT_INTEGER = 2**53  # above this, doubles cannot represent every integer
_EPOCH = pd.Timestamp("1970-01-01")
_NUMBER = re.compile(
    r"[-+−(]?\s?[$€£]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)]?(\s?[%€$£]|\s[^\W\d]{1,3})?"
)
_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")  # common in web text
_TIME = re.compile(r"(-?\d+ days?,? )?\d+:\d\d(:\d\d(\.\d+)?)?")


class ValueLabel(str):
    """A Stata or SPSS value label that retains its numeric `code` as a category of any frame."""

    code: float

    @classmethod
    def from_code(cls, code: float, text: str) -> Self:
        label = cls(text)
        label.code = code
        return label


@dataclass(frozen=True, eq=False)
class Categorical:
    """A factor. `codes` index `levels`, and are −1 where a value is missing."""

    name: str
    codes: Array
    levels: tuple[object, ...]
    declared: bool  # the user made it a factor, so it cannot be a misread number
    ordered: bool = False  # the user specified the order of the levels
    contrast: object = None  # a formula's Contrast, which is defined in a later layer

    def __getitem__(self, rows: Array) -> Categorical:
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)

    def get_observed_levels(self) -> list[object]:
        counts = np.bincount(self.codes, minlength=len(self.levels))
        return [self.levels[index] for index in np.flatnonzero(counts)]

    def decode_value_labels(self) -> Array | Categorical:
        """Return each row's Stata or SPSS code, or this factor if a level has no code."""
        codes = [level.code for level in self.levels if isinstance(level, ValueLabel)]
        return np.array(codes, dtype=float)[self.codes] if len(codes) == len(self.levels) else self


@dataclass(frozen=True, eq=False)
class Dates:
    name: str
    days: Array  # since 1970, in UTC

    def __getitem__(self, rows: Array) -> Dates:
        return Dates(self.name, self.days[rows])

    def __len__(self) -> int:
        return len(self.days)


Column = Array | Categorical | Dates


def normalize_name(name: str) -> str:
    """Return the NFC form of `name`, since accented letters have two encodings."""
    return unicodedata.normalize("NFC", name)


def match_column_name(name: str, names: Sequence[str]) -> str:
    """Return `name` or, if it is absent, its unique case-insensitive match in `names`."""
    if name in names or name in ("T", "F"):  # which in R are more likely TRUE and FALSE
        return name
    matches = [other for other in names if other.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else name


def map_integer_type(data_type: pa.DataType) -> pd.ArrowDtype | None:
    """A `types_mapper` for Arrow's `to_pandas`, which converts integers with nulls to doubles."""
    return pd.ArrowDtype(data_type) if pa.types.is_integer(data_type) else None


def convert_arrow_numbers(numbers: pa.ChunkedArray) -> Values:
    """Return a NumPy array, except for integers with nulls, which as doubles could lose digits."""
    if pa.types.is_integer(numbers.type) and numbers.null_count:
        return numbers.to_pandas(types_mapper=pd.ArrowDtype)
    return np.asarray(numbers)


def read_column(name: str, values: Values) -> tuple[Column, Array | None]:
    """Return the column, which may share memory with `values`, and its null mask or None."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        numbers = np.asarray(values)
        return numbers, _drop_empty_mask(np.isnan(numbers)) if numbers.dtype.kind == "f" else None
    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, levels = series.array.codes, tuple(series.array.categories.tolist())
        return Categorical(name, codes, levels, declared=True, ordered=True), _drop_empty_mask(
            codes < 0
        )
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("string", "mixed", "mixed-integer", "categorical", "unknown-array"):
        labels = _factorize_text(name, series)
        return labels, _drop_empty_mask(labels.codes < 0)
    missing = _drop_empty_mask(series.isna().to_numpy())
    try:
        if kind == "boolean":
            return series.to_numpy(bool, na_value=False), missing
        if kind == "integer" or (kind == "decimal" and _has_long_integers(series.dropna())):
            return _convert_integers(series), missing
        if kind in ("floating", "mixed-integer-float", "decimal", "empty"):
            return read_column(name, series.to_numpy(float, na_value=np.nan))
        if kind in ("date", "datetime", "datetime64"):
            return Dates(name, _convert_to_days(pd.to_datetime(series, utc=True))), missing
    except ValueError, TypeError, OverflowError:
        pass
    raise InputError(
        f"Column {name!r} holds {kind} values, which are neither numbers, labels nor dates that "
        "can be read. Convert it to numbers in the unit that you mean."
    )


def to_categorical(name: str, column: Column) -> Categorical:
    if isinstance(column, Categorical):
        return replace(column, declared=True)
    is_float = isinstance(column, np.ndarray) and column.dtype.kind == "f"
    if is_float and (np.abs(to_pandas(column)) >= _MAX_EXACT_INTEGER).any():
        raise InputError(
            f"{repr(name) if name else 'A factor'} holds floats of 16 digits or more, so different "
            "codes may have become one. Read that column as text, or as the integer type Int64."
        )
    codes, levels = pd.factorize(to_pandas(column), sort=True)
    return Categorical(name, codes, tuple(levels.tolist()), declared=True)


def to_dates(labels: Categorical) -> Dates:
    parsed = pd.to_datetime(
        list(map(str, labels.levels)), format="ISO8601", utc=True, errors="coerce"
    )
    days = _convert_to_days(pd.Series(parsed))[labels.codes]
    if np.isnan(days).any():
        raise InputError(
            f"Column {labels.name!r} holds {labels.levels[labels.codes[np.isnan(days)][0]]!r}, "
            "which is not a date written year first. If a text file or a sheet has dates such as "
            f"01/02/2020, give their order with --dates dmy or --dates mdy ({PYTHON_HINT}). "
            "Otherwise write 2024-01-31, or convert the column with pandas.to_datetime."
        )
    return Dates(labels.name, days)


def to_pandas(column: Column) -> Array | pd.Categorical | pd.DatetimeIndex:
    if isinstance(column, Categorical):
        # The str dtype would convert a ValueLabel to a plain string.
        dtype = object if any(isinstance(level, ValueLabel) for level in column.levels) else None
        categories = pd.Index(column.levels, dtype=dtype, tupleize_cols=False)
        return pd.Categorical.from_codes(column.codes, categories)
    if isinstance(column, Dates):
        return _EPOCH + pd.to_timedelta(np.rint(column.days * 86_400_000), unit="ms")
    return column


def format_level(level: object) -> str:
    """Format a level for a term name. 6.0 is 6, since a null converts integers to floats."""
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    return str(level).removesuffix(" 00:00:00") if isinstance(level, pd.Timestamp) else str(level)


def format_row_label(position: int, index: pd.Index | None = None) -> str:
    """Format a row's number from 1, with its label in the frame's `index`, as `drop` takes it."""
    if index is None:
        return f"row {position + 1:,}"
    [label] = index[position : position + 1].tolist()  # as Python's types, which print plainly
    return f"row {position + 1:,} (index {label!r})"


def validate_factor(labels: Categorical, positions: Array, index: pd.Index | None = None) -> None:
    """Reject text that is probably unparsed numbers or dates, or that has a mistyped level."""
    if labels.declared or not len(labels):
        return
    name = labels.name
    sample = labels.codes[:: len(labels) // 2000 + 1]
    codes, counts = np.unique(sample, return_counts=True)
    texts = [str(labels.levels[code]).strip() for code in codes]

    def compute_share(predicate: Callable[[str], object]) -> float:
        return float(np.average([bool(predicate(text)) for text in texts], weights=counts))

    if compute_share(is_date_like) > 0.5:
        raise build_date_column_error(name)
    if compute_share(_TIME.fullmatch) > 0.5:
        raise InputError(
            f"Column {name!r} holds times or durations, such as {texts[0]!r}. Convert it to "
            f"numbers in the unit that you mean, or write C({name}) for a coefficient per value."
        )
    numeric = list(filter(_NUMBER.fullmatch, texts))
    if compute_share(_NUMBER.fullmatch) >= 0.5 or 2 * len(numeric) > len(texts):
        raise _build_numeric_text_error(labels, positions, index)
    _reject_near_duplicates(labels)


def _reject_near_duplicates(labels: Categorical) -> None:
    """Reject levels that differ only in case, spacing, a full stop or invisible characters."""
    levels_by_key: dict[str, str] = {}
    for level in map(str, labels.get_observed_levels()):
        key = _INVISIBLE.sub("", unicodedata.normalize("NFKC", level).casefold())
        if (first := levels_by_key.setdefault(" ".join(key.split()).strip(" ."), level)) != level:
            raise InputError(
                f"Column {labels.name!r} holds both {first!r} and {level!r}, which look like one "
                f"level typed in two ways. Correct one, or write C({labels.name}) if they really "
                "differ."
            )


def _build_numeric_text_error(
    labels: Categorical, positions: Array, index: pd.Index | None
) -> InputError:
    name, levels = labels.name, list(map(str, labels.levels))
    as_factor = f"or write C({name}) if it really is a factor"
    is_invalid = np.array([not _PLAIN_NUMBER.fullmatch(level) for level in levels])
    if not is_invalid.any():
        return InputError(
            f"Column {name!r} holds numbers as text, such as {levels[0]!r}. Convert it to "
            f"numbers (in a file, specify the decimal mark with --decimal), {as_factor}."
        )
    location, cell = "an incomplete row", levels[is_invalid.argmax()]
    if len(invalid_rows := np.flatnonzero(is_invalid[labels.codes])):
        text_rows = (
            row for row in invalid_rows if not _NUMBER.fullmatch(levels[labels.codes[row]])
        )
        row = next(text_rows, invalid_rows[0])
        location, cell = format_row_label(positions[row], index), levels[labels.codes[row]]
    return InputError(
        f"Column {name!r} looks numeric, but {location} holds {cell!r}. Leave only the number in "
        "each cell, and remove rows of units or notes. Or give its format (--missing for a "
        "missing-value code, --decimal for the decimal mark, --rows to stop above a note), "
        f"{as_factor}."
    )


def build_date_column_error(name: str) -> InputError:
    return InputError(
        f"Column {name!r} holds dates. Write days({name}) for the days elapsed since the earliest "
        f"(as text they must be like 2024-01-31), or C({name}) for a coefficient per date."
    )


def _has_long_integers(decimals: pd.Series) -> bool:
    values = decimals.tolist()
    is_long = any(abs(value) >= _MAX_EXACT_INTEGER for value in values)
    return is_long and all(value == value.to_integral_value() for value in values)


def _convert_integers(series: pd.Series) -> Array:
    """Keep every digit, in Python integers if necessary, since these may be a factor's codes."""
    present = series.dropna()
    if not len(present) or max(-int(present.min()), int(present.max())) < 2**63:
        return np.asarray(series.to_numpy(np.int64, na_value=0))
    return np.array([0 if pd.isna(value) else int(value) for value in series], dtype=object)


def _factorize_text(name: str, series: pd.Series) -> Categorical:
    try:
        codes, uniques = pd.factorize(series)
    except TypeError, NotImplementedError:
        raise InputError(f"Column {name!r} holds lists or records. Give one value a row.") from None
    texts = [
        level if isinstance(level, ValueLabel) else normalize_name(format_level(level))
        for level in uniques.tolist()
    ]
    levels = sorted(text for text in set(texts) if text.strip())
    rank = {level: index for index, level in enumerate(levels)}
    recoded = np.array([*(rank.get(text, -1) for text in texts), -1])[codes]
    return Categorical(name, recoded, tuple(levels), declared=False)


def _convert_to_days(instants: pd.Series) -> Array:
    return np.asarray((instants.dt.tz_localize(None) - _EPOCH) / pd.Timedelta(days=1), dtype=float)


def _drop_empty_mask(missing: Array) -> Array | None:
    return missing if missing.any() else None
