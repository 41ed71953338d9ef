"""Convert a frame, a dict of columns or a file to a table, and select its complete cases."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probreg.errors import InputError
from probreg.io.columns import (
    Column,
    Values,
    format_row_label,
    map_integer_type,
    normalize_name,
)
from probreg.io.provenance import Provenance, get_provenance
from probreg.io.tables import Table, get_special_codes
from probreg.linalg.arrays import Array
from probreg.parallel import map_threads

if TYPE_CHECKING:
    import narwhals as nw


@dataclass(frozen=True, eq=False)
class Cases:
    """Some columns of a table, on the rows where none of them is missing."""

    columns: dict[str, Column]
    positions: Array  # of those rows in the table
    empty_columns: tuple[str, ...]  # the columns that have no value at all
    index: pd.Index | None = None  # the labels of all the table's rows

    def format_row_label(self, row: int) -> str:
        """Format the table row at index `row` of these cases, for an error message."""
        return format_row_label(self.positions[row], self.index)


def select_complete_cases(table: Table, names: Iterable[str], skip: Array | None = None) -> Cases:
    """Return the columns `names` on the rows that have no null and are not masked by `skip`."""
    unique_names = list(dict.fromkeys(names))
    map_columns = map_threads if table.parses_on_fetch and table.row_count > 100_000 else map
    results = dict(zip(unique_names, map_columns(table.get_column, unique_names), strict=True))
    masks = [
        mask for mask in (skip, *(missing for _, missing in results.values())) if mask is not None
    ]
    if not masks:
        columns = {name: column for name, (column, _) in results.items()}
        return Cases(columns, np.arange(table.row_count), (), table.index)
    positions = np.flatnonzero(~np.logical_or.reduce(masks))
    empty = tuple(name for name, (_, mask) in results.items() if mask is not None and mask.all())
    columns = {name: column[positions] for name, (column, _) in results.items()}
    return Cases(columns, positions, empty, table.index)


def to_table(data: object, like: Provenance | None = None) -> Table:
    """Wrap `data`. For new rows, `like` is the data's provenance: see `open_file`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from probreg.io.files import open_file  # the file readers are slow to import

        return open_file(data, like=like)
    if isinstance(data, pd.Series):
        data = data.to_dict()
    if isinstance(data, pd.DataFrame):
        names, source = _normalize_names(data.columns.tolist()), get_provenance(data)
        fetch, codes = _build_fetcher(data), get_special_codes(data)
        return Table(names, len(data), fetch, data.index, source=source, special_codes=codes)
    if isinstance(data, Mapping):
        return _wrap_mapping(data)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return _wrap_mapping({key: [row.get(key) for row in data] for key in keys})
    return _wrap_other_frame(data)


def is_dask_frame(data: object) -> bool:
    dask = sys.modules.get("dask.dataframe")  # `data` cannot be a Dask frame unless it is loaded
    return dask is not None and isinstance(data, dask.DataFrame)


def _wrap_other_frame(data: object) -> Table:
    import narwhals as nw

    if is_dask_frame(data):  # Narwhals is dropping its support for Dask
        return to_table(data.compute().reset_index(drop=True))  # type: ignore[attr-defined]
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"Cannot read data from a {type(data).__name__}. Give a pandas, Polars or Arrow "
            "frame, a dict of columns, a list of dicts or the path of a file. Plain arrays go to "
            "fit_arrays."
        )
    return Table(
        _normalize_names(frame.columns),
        len(frame),
        lambda index: _convert_narwhals_series(frame[:, index]),
    )


def to_frame(data: object) -> pd.DataFrame:
    """Return any table as a pandas frame, which may be `data` itself."""
    return data if isinstance(data, pd.DataFrame) else to_table(data).to_frame()


def require_aligned(values: Iterable[object], index: pd.Index | None = None) -> None:
    """Reject pandas objects with different indexes, because rows are matched by position."""
    indexes = [value.index for value in values if isinstance(value, pd.Series | pd.DataFrame)]
    indexes += [] if index is None else [index]
    if any(not other.equals(indexes[0]) for other in indexes[1:]):
        raise InputError(
            "The pandas objects given have different indexes, so it is unclear which rows belong "
            "together. Align them, or pass plain arrays (.to_numpy()) to match by position."
        )


def _build_fetcher(frame: pd.DataFrame) -> Callable[[int], Values]:
    """Extract a wide frame's doubles at once, since a Series costs more than a short column."""
    labels, doubles = frame.columns.tolist(), {}
    if len(labels) > len(frame):
        indices = np.flatnonzero(frame.dtypes == np.float64)
        doubles = dict(zip(indices.tolist(), frame.iloc[:, indices].to_numpy().T, strict=True))
    return lambda index: doubles[index] if index in doubles else frame[labels[index]]


def _normalize_names(labels: Iterable[object]) -> tuple[str, ...]:
    return tuple(normalize_name(str(label)) for label in labels)


def _convert_narwhals_series(series: nw.Series[Any]) -> Values:
    import narwhals as nw

    if series.dtype.is_float():
        return series.to_numpy()
    if series.dtype == nw.Categorical and series.implementation.is_polars():
        # Polars numbers these levels in order of appearance, which the user did not choose.
        return series.cast(nw.String).to_pandas().astype("category")
    # Through Arrow, since narwhals' own conversion loses a dictionary's nulls.
    return series.to_arrow().to_pandas(types_mapper=map_integer_type)


def _wrap_mapping(data: Mapping[object, object]) -> Table:
    columns = [_convert_to_vector(str(name), values) for name, values in data.items()]
    lengths = Counter(len(column) for column in columns if column.ndim)
    if len(lengths) > 1:
        sizes = (
            f"{name!r} has {np.size(values)}" for name, values in zip(data, columns, strict=True)
        )
        raise InputError(f"The columns differ in length: {', '.join(sizes)}. Give each one a row.")
    require_aligned(data.values())
    length = next(iter(lengths), 1)
    columns = [column if column.ndim else np.full(length, column) for column in columns]
    indexes = (values.index for values in data.values() if isinstance(values, pd.Series))
    return Table(_normalize_names(data), length, columns.__getitem__, next(indexes, None))


def _convert_to_vector(name: str, values: object) -> Values:
    import narwhals as nw

    if nw.dependencies.is_into_series(values) and not isinstance(values, pd.Series):
        return _convert_narwhals_series(nw.from_native(values, series_only=True))
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # with None where it is masked
    if isinstance(values, list | tuple | range) and not (len(values) and np.ndim(values[0])):
        series = pd.Series(values)
        rounded = series.dtype.kind == "f" and pd.api.types.infer_dtype(values) == "integer"
        return pd.Series(values, dtype=object) if rounded else series  # integers with nulls
    vector: Values = values if hasattr(values, "dtype") else np.asarray(values, dtype=object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        return np.asarray(vector)[:, 0]
    if vector.ndim > 1:
        raise InputError(f"Column {name!r} has shape {vector.shape}. Give one value a row.")
    return vector
