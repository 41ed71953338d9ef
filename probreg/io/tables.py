"""A table whose columns are fetched from a frame or a file, and converted, on request."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from probreg.errors import InputError, make_unknown_name_error
from probreg.io.columns import Column, Values, format_level, match_column_name, read_column
from probreg.io.options import PYTHON_HINT
from probreg.io.provenance import Provenance
from probreg.linalg.arrays import Array

_SPECIAL_CODES_KEY = "probreg_special_codes"  # in a frame's `attrs`, as JSON


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are converted on request, so unused columns can contain anything."""

    names: tuple[str, ...]
    row_count: int
    fetch_column: Callable[[int], Values]
    index: pd.Index | None = None  # the rows' labels, if they came from pandas
    parses_on_fetch: bool = False  # if so, threads can fetch columns in parallel
    source: Provenance | None = None  # the file that it was read from
    # By column: labelled codes among unlabelled numbers, such as an age of 999 for "Refused".
    # They are rejected on use, so that `read_table` can return a survey with many such columns.
    special_codes: Mapping[str, Mapping[float, str]] = field(default_factory=dict)

    def drop_column(self, name: str) -> Table:
        name = match_column_name(name, self.names)
        kept_indices = [index for index, other in enumerate(self.names) if other != name]
        names = tuple(self.names[index] for index in kept_indices)
        return replace(
            self, names=names, fetch_column=lambda index: self.fetch_column(kept_indices[index])
        )

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name, []).append(index)
        return indices

    def get_column(self, name: str) -> tuple[Column, Array | None]:
        if name not in self._indices_by_name:
            name = match_column_name(name, self.names)
        if not (indices := self._indices_by_name.get(name)):
            raise make_unknown_name_error("column", name, self.names)
        if len(indices) > 1:
            raise InputError(f"{len(indices)} columns are named {name!r}. Rename them.")
        values = self.fetch_column(indices[0])
        _reject_special_codes(name, values, self.special_codes.get(name, {}))
        return read_column(name, values)

    def to_frame(self) -> pd.DataFrame:
        """Fetch every column. The frame's `attrs` retain the special codes."""
        frame = pd.DataFrame({index: self.fetch_column(index) for index in range(len(self.names))})
        if self.special_codes:
            pairs = {name: list(labels.items()) for name, labels in self.special_codes.items()}
            frame.attrs[_SPECIAL_CODES_KEY] = json.dumps(pairs)
        frame.columns = pd.Index(self.names)
        return frame


def get_special_codes(frame: pd.DataFrame) -> dict[str, dict[float, str]]:
    """Return the special codes that `Table.to_frame` stored in `frame`."""
    pairs_by_name = json.loads(frame.attrs.get(_SPECIAL_CODES_KEY, "{}"))
    return {name: dict(pairs) for name, pairs in pairs_by_name.items()}


def _reject_special_codes(name: str, values: Values, labels: Mapping[float, str]) -> None:
    if not labels or values.dtype.kind not in "fiu":
        return
    if codes := [code for code in labels if (values == code).any()]:
        described = ", ".join(f"{format_level(code)} ({labels[code]!r})" for code in codes[:12])
        code = format_level(codes[-1])
        raise InputError(
            f"Column {name!r} holds unlabelled numbers and also the labelled {described}. For each "
            f"labelled code, pass --missing={code} if it means a missing value, or --keep={code} "
            f"if it is a measurement ({PYTHON_HINT}). Both options also accept the label."
        )
