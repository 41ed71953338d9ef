"""The keys of a model file. An unknown key or a value of the wrong type is rejected by name."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from probreg.errors import InputError, make_unknown_name_error

FORMAT_VERSION = 3  # 2 adds keys to format 1, and 3 changes two defaults: `_migrate_format`
_TYPED_SUFFIXES = (".parquet", ".parq", ".pq", ".dta", ".sav", ".zsav")
MAX_FILE_BYTES = 10**7

FigureStatus = Literal["printed", "certified", "quoted", "computed"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class DataSection(_Section):
    """The section [data], [new] or [test]: rows from a file, from a data set, or inline."""

    path: str | None = None
    dataset: str | None = None
    columns: dict[str, Any] | None = None
    where: str | None = None  # keep the rows for which this expression is true
    levels: dict[str, list[Any]] = {}  # makes a column a factor with these levels, in this order
    sha256: str | None = None  # of the file at `path`
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    rows: int | None = None
    missing: list[str] | None = None
    keep: list[str] | None = None
    names: list[str] | None = None
    dates: str | None = None
    format_2_types: bool | None = None  # see `_migrate_format`

    @property
    def read_options(self) -> dict[str, Any]:
        other_keys = {"path", "dataset", "columns", "where", "levels", "sha256"}
        return self.model_dump(exclude=other_keys, exclude_none=True)

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if [self.path, self.dataset, self.columns].count(None) != 2:
            raise ValueError("give exactly one of path, dataset and columns")
        if self.read_options and self.path is None:
            raise ValueError(f"{', '.join(self.read_options)} can only be used with a path")
        return self


class PenaltySection(_Section):
    kind: Literal["ridge", "lasso"]
    alpha: float | None = None
    df: float | None = None
    standardize: bool = False

    @model_validator(mode="after")
    def _require_alpha_or_df(self) -> Self:
        if (self.alpha is None) == (self.df is None) or (self.kind == "lasso" and self.df):
            raise ValueError("give alpha or, for ridge, df")
        return self


class FigureSection(_Section):
    quantity: str
    printed: str  # text, so that 2.50 keeps its last digit
    term: str | None = None
    other: str | None = None  # the second term of a covariance
    row: int = Field(0, ge=0)
    backend: Literal["mle", "ols", "exact"] | None = None
    status: FigureStatus | None = None
    source: str | None = None


class ModelFileContents(_Section):
    format: int
    title: str = ""
    lesson: str = ""
    source: str = ""
    formula: str
    weights: str | None = None
    prior: str | None = None
    level: float = Field(0.95, gt=0, lt=1)
    sigma: float | None = None
    errors: str | None = None
    cluster: str | list[float] | None = None
    seed: int = 0
    backends: list[str] | None = None
    sampler: dict[str, Any] = {}
    derived: dict[str, str] = {}
    standardize: list[str] = []
    penalty: PenaltySection | None = None
    data: DataSection
    new: DataSection | None = None
    test: DataSection | None = None
    figures: list[FigureSection] = []
    figures_status: FigureStatus = "printed"  # for the figures that state none of their own
    figures_source: str = ""

    @model_validator(mode="after")
    def _reject_options_with_penalty(self) -> Self:
        for key in ("prior", "sigma", "errors", "cluster", "backends", "sampler"):
            if getattr(self, key) and self.penalty is not None:
                raise ValueError(f"give a {key} or a penalty, not both")
        return self


_SECTION_TYPES: dict[object, type[_Section]] = {
    "data": DataSection,
    "new": DataSection,
    "test": DataSection,
    "penalty": PenaltySection,
    "figures": FigureSection,
}


def read_model_file(path: Path) -> ModelFileContents:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                "It is larger than the maximum of 10 MB. Keep large data in a separate file, and "
                "name that in data.path."
            )
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"It cannot be read as TOML in UTF-8: {error}.") from None
    return parse_contents(table)


def parse_contents(table: dict[str, Any]) -> ModelFileContents:
    if table.get("format") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"It must start with format = {FORMAT_VERSION}, not {table.get('format', 'none')!r}. "
            "A higher number needs a newer probreg-toolkit."
        )
    try:
        return ModelFileContents.model_validate(_migrate_format(table))
    except ValidationError as error:
        raise _convert_validation_error(error) from None


def _migrate_format(table: dict[str, Any]) -> dict[str, Any]:
    """Make the meaning of a file of format 1 or 2 explicit in the keys of format 3.

    Its clustered errors are CR1. In its Parquet, Stata and SPSS files, a numeric column is a
    factor only if every value has a label of its own, and levels keep their stored order.
    """
    if table["format"] >= 3:
        return table
    sections = {
        name: {"format_2_types": True} | section
        for name in ("data", "new", "test")
        if isinstance(section := table.get(name), dict)
        and Path(str(section.get("path"))).suffix.lower() in _TYPED_SUFFIXES
    }
    return ({"errors": "CR1"} if "cluster" in table else {}) | table | sections


def _convert_validation_error(error: ValidationError) -> InputError:
    """Report one error. An unknown key comes first, since it may be a misspelled required key."""
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    path, error_type = details["loc"], details["type"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    if error_type == "extra_forbidden":
        section = _SECTION_TYPES[path[0]] if len(path) > 1 else ModelFileContents
        return make_unknown_name_error(
            f"key {key}:" if len(path) > 1 else "key", path[-1], section.model_fields
        )
    if error_type == "missing":
        return InputError(f"The key {key} is missing. Add it.")
    message = details["ctx"]["error"] if error_type == "value_error" else details["msg"]
    hint = ' Put the number in quotes, as in "2.50".' if path[-1:] == ("printed",) else ""
    return InputError(f"{key or 'The file'}: {message}.{hint}")
