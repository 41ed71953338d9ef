"""Read Parquet, Stata, SPSS and SAS files, which store the names and types of their columns."""

import base64
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from probreg.io.cells import mask_missing_codes, parse_codes
from probreg.io.columns import ValueLabel, Values, convert_arrow_numbers, format_level
from probreg.io.options import ReadOptions

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
READSTAT_FUNCTIONS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
}
_NONRESPONSE = re.compile(r"refus|know|answer|applic|missing|^(dk|na|iap)$", re.IGNORECASE)


@dataclass(frozen=True)
class StoredColumns:
    loaders: Mapping[str, Callable[[], Values]]  # by name: a column is read when it is requested
    row_count: int
    special_codes: Mapping[str, Mapping[float, str]] = field(default_factory=dict)  # see `Table`


def read_parquet(get_content: Callable[[], pa.Buffer], options: ReadOptions) -> StoredColumns:
    """Return the columns of a Parquet file. A named pandas index counts as columns."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(pa.BufferReader(get_content()))
    schema, categorical_names = metadata.schema.to_arrow_schema(), find_unordered_factors(metadata)
    index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
    names = [name for name in schema.names if name not in index_columns]

    def read_frame(columns: list[str]) -> pd.DataFrame:
        return pd.read_parquet(pa.BufferReader(get_content()), columns=columns)

    index = read_frame([]).index if index_columns else pd.RangeIndex(0)

    def load_column(name: str) -> Values:
        if name not in names:
            values = pd.Series(index.get_level_values(name))
        elif _is_plain_number(schema.field(name)):
            with parquet.ParquetFile(pa.BufferReader(get_content()), metadata=metadata) as file:
                values = convert_arrow_numbers(file.read([name], use_threads=False).column(name))
        else:
            values = read_frame([name]).iloc[:, 0].reset_index(drop=True)
        if name in categorical_names and not options.format_2_types:
            values = sort_levels(values)
        return mask_missing_codes(values, options.missing)

    index_names = [name for name in index.names if name and name not in names]
    loaders = {name: partial(load_column, name) for name in [*index_names, *names]}
    return StoredColumns(loaders, metadata.num_rows)


def _is_plain_number(column: pa.Field) -> bool:
    is_extension = b"ARROW:extension:name" in (column.metadata or {})  # such as a pandas period
    is_numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return is_numeric and not is_extension


def find_unordered_factors(metadata: FileMetaData) -> set[str]:
    """Return the names of the categorical columns whose level order the file does not define.

    Arrow returns a categorical that is not text as plain values. Polars stores a Categorical's
    levels in order of appearance, although its frame has no such order.
    """
    schema = metadata.schema.to_arrow_schema()
    pandas_columns = (schema.pandas_metadata or {}).get("columns", ())
    names = {c.get("field_name") for c in pandas_columns if c.get("pandas_type") == "categorical"}
    if encoded_schema := (metadata.metadata or {}).get(b"ARROW:schema"):
        original = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema)))
        names |= {column.name for column in original if pa.types.is_dictionary(column.type)}
    return {
        column.name
        for column in schema
        if (column.name in names and not pa.types.is_dictionary(column.type))
        or any(key.startswith(b"_PL_CATEGORICAL") for key in column.metadata or ())
    }


def sort_levels(values: Values) -> pd.Series:
    """Return `values` as a categorical whose levels are in ascending order."""
    factor = pd.Series(values).astype("category")
    return factor.cat.reorder_categories(factor.cat.categories.sort_values())


def read_readstat(content: pa.Buffer, suffix: str, options: ReadOptions) -> StoredColumns:
    """Return the columns of a Stata, SPSS or SAS file. Codes that it declares missing are null."""
    import pyreadstat

    read_file = getattr(pyreadstat, READSTAT_FUNCTIONS[suffix])
    encoding = None if options.encoding == "utf-8" else options.encoding
    try:
        frame, metadata = read_file(io.BytesIO(content), encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    columns, special_codes = {}, {}
    for name, values in frame.items():
        labels = metadata.variable_value_labels.get(name, {})
        is_nominal = metadata.variable_measure.get(name) == "nominal"
        columns[name], special_codes[name] = _apply_labels(values, labels, is_nominal, options)
    loaders = {name: partial(columns.__getitem__, name) for name in columns}
    return StoredColumns(loaders, len(frame), special_codes)


def _apply_labels(
    values: pd.Series, labels: Mapping[Any, str], is_nominal: bool, options: ReadOptions
) -> tuple[pd.Series, dict[float, str]]:
    """Return a column as a factor or as its codes, and the labels of its special codes."""
    if pd.api.types.infer_dtype(values) in ("integer", "mixed-integer-float"):
        values = pd.to_numeric(values)  # a Stata integer with missing values has dtype object
    missing = {*options.missing, *parse_codes(options.missing)}
    missing |= {code for code, label in labels.items() if label in missing}
    values = values.mask(values.isin(missing)) if missing else values
    if not (labels := {code: label for code, label in labels.items() if code not in missing}):
        return values, {}
    codes = sorted(values.dropna().unique().tolist())
    used_labels = {code: labels[code] for code in codes if code in labels}
    is_fully_labeled = bool(codes) and len(set(used_labels.values())) == len(codes)
    if options.format_2_types and not is_fully_labeled:
        return values, {}
    if is_fully_labeled or (is_nominal and _has_labeled_levels(codes, used_labels)):
        return _build_factor(values, codes, used_labels), {}
    if values.dtype.kind not in "fiu" or _is_anchored_scale(codes, labels):
        return values, {}
    kept = {*options.keep, *parse_codes(options.keep)}
    return values, {code: text for code, text in used_labels.items() if not {code, text} & kept}


def _has_labeled_levels(codes: list[Any], labels: Mapping[Any, str]) -> bool:
    """Return whether labels confirm "nominal", which SPSS declares by default for measurements.

    Three labels suffice, unless they are negative or above the other codes, as missing codes are.
    """
    top = max((code for code in codes if code not in labels), default=None)
    interior_labels = {
        text
        for code, text in labels.items()
        if isinstance(code, str) or top is None or 0 <= code < top
    }
    return len(set(labels.values())) >= max(len(codes) / 2, 1) or len(interior_labels) >= 3


def _build_factor(values: pd.Series, codes: list[Any], labels: Mapping[Any, str]) -> pd.Series:
    """Name each level by its label, by its code if it has none, or by both if names collide."""
    texts = [labels.get(code, format_level(code)) for code in codes]
    counts, levels = Counter(texts), []
    for code, text in zip(codes, texts, strict=True):
        name = text if counts[text] == 1 else f"{text} ({format_level(code)})"
        levels.append(ValueLabel.from_code(code, name) if isinstance(code, int | float) else name)
    indices = pd.Index(codes).get_indexer(values)
    return pd.Series(pd.Categorical.from_codes(indices, pd.Index(levels, dtype=object)))


def _is_anchored_scale(codes: list[float], labels: Mapping[Any, str]) -> bool:
    """Return whether the labels mark evenly spaced points of a scale, including both ends.

    Any two labels are evenly spaced, so each that occurs must also adjoin the unlabelled codes.
    """
    anchors = sorted(code for code in labels if isinstance(code, int | float))
    if len(set(np.diff(anchors))) != 1 or anchors[-1] in (99, 999, 9999):
        return False
    if any(_NONRESPONSE.search(labels[code]) for code in (anchors[0], anchors[-1])):
        return False
    unlabeled = [code for code in codes if code not in labels] or anchors
    margins = unlabeled[0] - anchors[0], anchors[-1] - unlabeled[-1]
    max_margin = max(unlabeled[-1] - unlabeled[0], 2)
    if len(anchors) == 2:
        max_margin = np.diff(unlabeled).max(initial=1)
    ends = anchors[0], anchors[-1]
    used_margins = [margin for margin, end in zip(margins, ends, strict=True) if end in codes]
    return min(margins) >= 0 and all(margin <= max_margin for margin in used_margins)
