"""Read a directory of Parquet files as a Dask frame."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from probreg.errors import InputError, quote_names
from probreg.io.binary_formats import PARQUET_SUFFIXES, find_unordered_factors, sort_levels
from probreg.io.columns import map_integer_type
from probreg.io.provenance import Provenance, format_file_name

if TYPE_CHECKING:
    from dask.dataframe import DataFrame

_PARTITION_BYTES = 2**27
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "nan", "<NA>", "")  # as different writers encode one
_PANDAS_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class _Partition:
    file: Path
    row_groups: list[int]
    keys: Mapping[str, object]  # the columns in its directory names, as in year=2020


def open_directory(directory: Path) -> tuple[DataFrame, Provenance]:
    files, others = _list_files(directory)
    if find_spec("dask") is None:
        raise InputError(
            f"{str(directory)!r} is a directory, and reading its Parquet files needs Dask. In a "
            'checkout run: pip install ".[dask]" (or simply: pip install "dask[dataframe]").'
        )
    import dask.dataframe as dd

    stored, partitions, row_count = _read_metadata(files[0])[0], [], 0
    raw_keys = [_parse_keys(file.relative_to(directory)) for file in files]
    for file, keys, typed_keys in zip(files, raw_keys, _convert_keys(raw_keys), strict=True):
        columns, metadata = _read_metadata(file)
        if differing := {*columns, *keys} ^ {*stored, *raw_keys[0]}:
            raise InputError(
                f"{str(file)!r} and {str(files[0])!r} differ in the columns "
                f"{quote_names(sorted(differing))}. Give every file the same ones, in itself or in "
                "its directory names, or move the other file out."
            )
        unstored = {name: typed_keys[name] for name in keys if name not in columns}
        partitions += [_Partition(file, groups, unstored) for groups in _split_row_groups(metadata)]
        row_count += metadata.num_rows
    details = [f"{len(files):,} Parquet files" if len(files) > 1 else "1 Parquet file"]
    details += [f"leaving out {quote_names(others, 3)}"] if others else []
    empty = _read_partition(_Partition(files[0], [], partitions[0].keys))
    frame = dd.from_map(_read_partition, partitions, meta=empty, enforce_metadata=False)
    return frame, Provenance(
        str(directory.absolute()),
        name=format_file_name(directory),
        row_count=row_count,
        details=tuple(details),
    )


def _list_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the Parquet files and the others, except writers' metadata, named .* or _*."""
    files, others = [], []
    for file in sorted(filter(Path.is_file, directory.rglob("*"))):
        parts = file.relative_to(directory).parts
        if any(part.startswith((".", "_")) and "=" not in part for part in parts):
            continue
        if file.suffix.lower() in PARQUET_SUFFIXES:
            files.append(file)
        elif _has_parquet_signature(file):
            raise InputError(
                f"{str(file)!r} is a Parquet file under another name. End its name in .parquet "
                "if it is part of the data, or else move it out of the directory."
            )
        else:
            others.append(file.relative_to(directory))
    if not files:
        raise InputError(
            f"Cannot read Parquet files from the directory {str(directory)!r}: it has none. "
            "Name a file."
        )
    return files, others


def _has_parquet_signature(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def _open_parquet(file: Path) -> Iterator[parquet.ParquetFile]:
    try:
        # Arrow requires a str path to be UTF-8.
        with pa.OSFile(os.fsencode(file)) as stream, parquet.ParquetFile(stream) as parquet_file:
            yield parquet_file
    except (OSError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise InputError(f"Cannot read {str(file)!r}: {cause}. Repair or remove it.") from None


def _read_metadata(file: Path) -> tuple[set[str], parquet.FileMetaData]:
    with _open_parquet(file) as parquet_file:
        return set(parquet_file.schema_arrow.names) - {_PANDAS_INDEX}, parquet_file.metadata


def _parse_keys(file: Path) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in file.parent.parts if "=" in part)
    return {name: None if value in _NULL_KEYS else value for name, value in pairs}


def _convert_keys(keys: list[dict[str, str | None]]) -> list[dict[str, object]]:
    """A key is a number if each of its values is, and no two of them are the same number."""
    table = pd.DataFrame(keys, dtype=object)
    for name, texts in table.items():
        numbers = pd.to_numeric(texts, errors="coerce").astype(float)
        if numbers.nunique() == texts.nunique() and not (numbers.abs() >= 2**53).any():
            table[name] = numbers
    return [{name: table.at[row, name] for name in file_keys} for row, file_keys in enumerate(keys)]


def _split_row_groups(metadata: parquet.FileMetaData) -> list[list[int]]:
    """Split a file's row groups into batches that fit in memory. An empty file has one batch."""
    sizes = [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]
    batches = np.cumsum(sizes) // _PARTITION_BYTES
    return [np.flatnonzero(batches == batch).tolist() for batch in np.unique(batches)] or [[]]


def _read_partition(partition: _Partition, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Read one partition. Dask passes the `columns` that are used."""
    with _open_parquet(partition.file) as parquet_file:
        factor_names = find_unordered_factors(parquet_file.metadata)
        names = columns or [*parquet_file.schema_arrow.names, *partition.keys]
        stored = [name for name in names if name not in (*partition.keys, _PANDAS_INDEX)]
        table = parquet_file.read_row_groups(partition.row_groups, stored, use_threads=False)
    frame = table.to_pandas(ignore_metadata=True, types_mapper=map_integer_type)
    for name in factor_names.intersection(stored):
        frame[name] = sort_levels(frame[name])
    for name in filter(partition.keys.__contains__, names):
        frame[name] = partition.keys[name]
    return frame[list(columns)] if columns else frame
