"""The provenance of a table: its file, and how each line of that file was classified."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pandas as pd

from probreg.errors import format_count

_MAX_RANGE_COUNT = 3
_MAX_CELL_COUNT = 10**6  # of a frame that carries its provenance, since each use hashes them all
_ATTRS_KEY = "probreg_source"
# pandas writes `attrs` into files, so the paths stay here, listed by the digest of their frame.
_PATHS_BY_DIGEST: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Provenance:
    """A file's provenance. Each line is the header, a data row, or in `skipped_lines`."""

    path: str  # absolute, or "" if the file cannot be reopened, as for a pipe
    options: Mapping[str, object] = field(default_factory=dict)  # the arguments of `read_table`
    name: str = ""  # for display
    row_count: int | None = None
    header_line: int | None = None  # counted from 1
    skipped_lines: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by reason
    details: Sequence[str] = ()  # what was detected, such as the sheet
    decimal_mark: str | None = None  # of a text file
    # "text", "dmy" or "mdy", by case-folded name. A column is added when it is first parsed.
    cell_formats: dict[str, str] = field(default_factory=dict, compare=False)

    def describe(self) -> list[str]:
        """Return one or two lines for the heading of a result."""
        facts = [self.name]
        if self.row_count is not None:
            facts.append(format_count(self.row_count, "row"))
        facts += self.details
        facts += [f"{name}={value!r}" for name, value in self.options.items()]
        skipped = [
            f"{_format_lines(lines)} ({reason})" for reason, lines in self.skipped_lines.items()
        ]
        data_line = f"Data: {', '.join(facts)}."
        return [data_line, f"Skipped: {'; '.join(skipped)}."] if skipped else [data_line]


def format_file_name(path: Path) -> str:
    """Return the last component of `path`, with U+FFFD for each byte that is not UTF-8."""
    return os.fsencode(path.absolute().name).decode(errors="replace")


def _format_lines(lines: Sequence[int]) -> str:
    line_set = set(lines)
    starts = [line for line in lines if line - 1 not in line_set]
    ends = [line for line in lines if line + 1 not in line_set]
    if len(starts) > _MAX_RANGE_COUNT:
        return f"{len(lines):,} lines from {lines[0]} to {lines[-1]}"
    ranges = (str(a) if a == b else f"{a}–{b}" for a, b in zip(starts, ends, strict=True))
    return f"{'line' if len(lines) == 1 else 'lines'} {', '.join(ranges)}"


def attach_provenance(frame: pd.DataFrame, source: Provenance) -> None:
    """Store `source` in `frame.attrs` as JSON, without its path."""
    if (digest := _hash_frame(frame)) is None:
        return
    paths = _PATHS_BY_DIGEST.setdefault(digest, [])
    if source.path not in paths:
        paths.append(source.path)
    fields = asdict(replace(source, path=""))
    payload = {"digest": digest, "path_index": paths.index(source.path), "source": fields}
    frame.attrs[_ATTRS_KEY] = json.dumps(payload)


def get_provenance(frame: pd.DataFrame) -> Provenance | None:
    """Return the provenance of an unmodified frame from `read_table`.

    Its path is known only in the process that read the file.
    """
    payload = json.loads(frame.attrs.get(_ATTRS_KEY, "{}"))
    if "path_index" not in payload or payload["digest"] != _hash_frame(frame):
        return None
    source, paths = Provenance(**payload["source"]), _PATHS_BY_DIGEST.get(payload["digest"], [])
    return replace(
        source,
        path=dict(enumerate(paths)).get(payload["path_index"], ""),
        skipped_lines={reason: tuple(lines) for reason, lines in source.skipped_lines.items()},
        details=tuple(source.details),
    )


def _hash_frame(frame: pd.DataFrame) -> str | None:
    if frame.size > _MAX_CELL_COUNT:
        return None
    try:
        row_hashes = pd.util.hash_pandas_object(frame).to_numpy()
    except TypeError:  # a column contains lists or records
        return None
    schema = repr(list(frame.dtypes.items())).encode()
    return hashlib.sha256(schema + row_hashes.tobytes()).hexdigest()
