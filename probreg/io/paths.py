"""Open the path of a data file or a pipe, and report each failure as an `InputError`."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import python_calamine as calamine

from probreg.errors import InputError
from probreg.io.delimited import DECOMPRESSORS, copy_to_arrow
from probreg.io.options import PYTHON_HINT
from probreg.io.provenance import format_file_name

_READ_ERRORS = (
    OSError, EOFError, ValueError, LookupError, RuntimeError, csv.Error, pa.ArrowException,
    calamine.CalamineError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ElementTree.ParseError,
)  # fmt: skip
_WRITE_CSV = 'write.csv(data, "data.csv", row.names = FALSE)'
_R_DATA = "an R data file (RData)", f"In R, load() it and export the frame with {_WRITE_CSV}"
_FEATHER = "a Feather file", "In Python, pass the frame from pandas.read_feather(path)"
_UNSUPPORTED_FORMATS = {  # by suffix: the format and the remedy
    ".rdata": _R_DATA,
    ".rda": _R_DATA,
    ".rds": ("an R data file (RDS)", f"In R, readRDS() it and export the frame with {_WRITE_CSV}"),
    ".arff": (
        "an ARFF file",
        'Save it as CSV in Weka, or in R with write.csv(foreign::read.arff(path), "data.csv")',
    ),
    ".xpt": ("a SAS transport file", "In Python, pass the frame from pandas.read_sas(path)"),
    ".feather": _FEATHER,
    ".arrow": _FEATHER,
}


def reject_unsupported_format(path: Path) -> None:
    uncompressed = path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path
    if unsupported := _UNSUPPORTED_FORMATS.get(uncompressed.suffix.lower()):
        description, remedy = unsupported
        raise InputError(f"This is {description}, which probreg does not read. {remedy}.")


def is_reopenable(path: Path) -> bool:
    """Return whether `path` names a regular file, and not a pipe or a descriptor of a process."""
    is_descriptor = str(path.absolute()).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return path.is_file() and not is_descriptor


def open_content(path: Path) -> Callable[[], pa.Buffer]:
    """Return a function that gives the bytes of `path`. A pipe is read once, at this call."""
    if not is_reopenable(path):
        content = copy_to_arrow(path.read_bytes())
        return lambda: content
    encoded_path = os.fsencode(path.absolute())  # Arrow requires a str path to be UTF-8

    def map_file() -> pa.Buffer:
        with pa.memory_map(encoded_path) as mapped:
            return mapped.read_buffer()

    return map_file


@contextmanager
def convert_read_errors(path: Path, encoding: str) -> Iterator[None]:
    """Convert the libraries' exceptions to an `InputError` that names the file."""
    name = format_file_name(path)
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not {encoding} text. Name its encoding with --encoding ({PYTHON_HINT}): "
            "cp1252 for Western European Windows, cp1253 for Greek, or utf-16. If it has a binary "
            "format, give it that format's suffix or export it as CSV."
        ) from None
    except _READ_ERRORS as error:
        cause, exists = getattr(error, "strerror", None) or str(error), path.exists()
        if not exists and "~" in name[1:]:
            raise InputError(
                f"{name!r} is a formula, but was given as the data. In Python the formula comes "
                "first; on the command line the file does."
            ) from None
        raise InputError(
            f"Cannot read {str(path)!r}: {cause if exists else 'there is no such file'}. Check the "
            "path, and that it is a CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS file."
        ) from None
