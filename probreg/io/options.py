"""The options that resolve what is ambiguous in a file."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from probreg.errors import InputError, require_choice, require_count

WHITESPACE = "whitespace"  # as a delimiter: any run of spaces and tabs
PYTHON_HINT = "in Python, an argument of read_table"


def expand_path(path: object) -> Path:
    """Return `path` with ~ expanded. An empty one is rejected: `Path` would take it for "."."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of the file, not a {type(path).__name__}.")
    if not os.fspath(path):
        raise InputError("The path of the data is empty. Give the path of a file or a directory.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's method raises for "~x + y"


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`. Each is an option of the command line too."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    skip: int | None = None
    rows: int | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    dates: str | None = None
    format_2_types: bool = False  # only for model files: see `storage.schema._migrate_format`

    @classmethod
    def from_arguments(cls, **arguments: object) -> Self:
        """Build the options from user arguments: a scalar for a list, "tab" for a tab."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if arguments.get("sep") in ("tab", r"\t"):
            arguments["sep"] = "\t"
        if isinstance(names := arguments.get("names"), str):
            arguments["names"] = [name.strip() for name in names.split(",")]
        for name in arguments.keys() & {"missing", "keep", "names"}:
            arguments[name] = tuple(map(str, np.ravel(np.array(arguments[name], object))))
        for name in arguments.keys() & {"skip", "rows"}:
            arguments[name] = require_count(name, arguments[name], 0)
        return cls(**arguments)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        sep = self.sep
        is_character = isinstance(sep, str) and len(sep.encode()) == 1 and sep not in '"\r\n'
        if sep not in (None, WHITESPACE) and not is_character:
            raise InputError(
                f"sep must be one character, such as ; or , (or tab, or whitespace), not {sep!r}."
            )
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))
        if self.dates is not None:
            require_choice("order of dates", self.dates, ("dmy", "mdy"))
        for code in set(self.missing) & set(self.keep):
            raise InputError(f"{code!r} is both in missing and in keep. Remove it from one.")

    def get_overrides(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        defaults = asdict(ReadOptions())
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if value != defaults[name]
        }
