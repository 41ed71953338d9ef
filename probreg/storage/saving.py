"""Save a comparison as a model file, after checking that the file reproduces it."""

import hashlib
import math
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from probreg.adapters.options import BACKENDS
from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.errors import InputError, quote_names
from probreg.io.columns import Categorical, Column, format_level, to_pandas
from probreg.io.conversion import to_table
from probreg.linalg.arrays import Array
from probreg.priors import to_text
from probreg.reconciliation.fit_group import FitGroup
from probreg.reporting.atomic_write import write_atomically
from probreg.storage import schema
from probreg.storage.preparation import DataPreparation, build_analysis, compute_checksum

TomlTable = dict[str, object]
MaskedColumns = dict[str, tuple[Column | None, Array | None]]  # each with its mask of missing rows

_HEADER_PREFIX = "# Saved by probreg, which will replace this file only so long as it is unedited: "
_WEIGHTS_COLUMN, _ROW_INDEX_COLUMN = "(weights)", "(row)"
_ANALYSIS_KEYS = {"formula", "data", "new", "weights", "prior", "sigma", "errors", "cluster"}


def save_comparison(
    comparison: FitGroup,
    new_rows: pd.DataFrame | None,
    path: str | os.PathLike[str],
    overwrite: bool,
) -> None:
    target = Path(path).expanduser().resolve()
    if target.suffix.lower() != ".toml":
        raise InputError(f"A model file is TOML: end {target.name!r} in .toml.")
    settings = _serialize_options(comparison)
    output_keys: TomlTable = {
        "figures_status": "computed",
        "figures": list(_iter_reference_statistics(comparison)),
    }
    if new_rows is not None:
        table = to_table(new_rows)
        columns: MaskedColumns = {name: table.get_column(name) for name in table.names}
        # A model with no predictor reads no column, and one is needed to count the rows.
        columns = columns or {_ROW_INDEX_COLUMN: (np.arange(table.row_count), None)}
        output_keys["new"] = _serialize_columns(columns, table.row_count, None)
    for data_keys in _iter_data_encodings(comparison.design, target.parent):
        body = tomli_w.dumps(settings | output_keys | data_keys)
        if len(body.encode()) > schema.MAX_FILE_BYTES:
            raise InputError(
                "With its data the model file would exceed the maximum of 10 MB. Write the data to "
                "a file, and give compare that file's path."
            )
        if _can_reproduce(target, body, comparison):
            if target.is_file() and not overwrite:
                _require_safe_overwrite(target, body)
            write_atomically(target, f"{_build_header(body)}\n{body}")
            return
    raise InputError(
        "A model file cannot reproduce this comparison. That happens when update has frozen a "
        "transform or a prior, or the prior was taken from another fit. Run compare on all the "
        "rows, with the prior written out, and save that."
    )


def _build_header(body: str) -> str:
    """Return the first line, whose checksum of `body` reveals later edits."""
    return _HEADER_PREFIX + hashlib.sha256(body.encode()).hexdigest()[:8]


def _require_safe_overwrite(target: Path, new_body: str) -> None:
    """Allow only the replacement of an unedited file by a rerun of its own analysis."""
    remedy = "Choose another name, delete the file, or in Python give overwrite=True."
    first_line, _, old_body = target.read_text(encoding="utf-8", errors="replace").partition("\n")
    if first_line != _build_header(old_body):
        raise InputError(
            f"{target.name!r} exists, and has been written or edited by hand. {remedy}"
        )
    old_analysis, new_analysis = (_describe_analysis(body) for body in (old_body, new_body))
    if lost_keys := [key for key, value in old_analysis.items() if new_analysis.get(key) != value]:
        raise InputError(
            f"{target.name!r} holds another analysis, whose {quote_names(lost_keys)} would be "
            f"lost. {remedy}"
        )


def _describe_analysis(body: str) -> dict[str, str]:
    """Return the keys that define a saved analysis. As text, their nan values compare equal."""
    keys = schema.parse_contents(tomllib.loads(body)).model_dump(
        include=_ANALYSIS_KEYS, exclude={"data": {"sha256"}}, exclude_defaults=True
    )
    return {key: repr(value) for key, value in keys.items() if value != "Reference()"}


def _serialize_options(comparison: FitGroup) -> TomlTable:
    options, encoder = comparison.options, comparison.design.encoder
    if external_names := [
        backend.name for backend in options.backends if backend not in BACKENDS.values()
    ]:
        raise InputError(
            "A model file holds no code or draws, so it cannot reproduce "
            f"{quote_names(external_names)}. Save a comparison of the built-in back ends."
        )
    assert isinstance(encoder, FormulaEncoder)
    sampler = {
        key: value for key, value in asdict(options.sampler_settings).items() if value is not None
    }
    keys = {
        "format": schema.FORMAT_VERSION,
        "formula": encoder.formula.text,
        "weights": encoder.weights_column,
        "prior": to_text(options.user_prior or options.prior) if options.is_bayesian else None,
        "sigma": options.sigma,
        "errors": options.errors,
        "level": options.level,
        "seed": int(sampler.pop("seed")),
        "backends": [backend.name for backend in options.backends],
        "sampler": sampler if any(backend.is_sampler for backend in options.backends) else None,
    }
    return {key: value for key, value in keys.items() if value is not None}


def _iter_data_encodings(design: Design, directory: Path) -> Iterator[TomlTable]:
    """Yield alternative keys for the data: by path if they came from one file, then inline."""
    observations, row_count = design.observations, design.n + design.n_dropped
    columns: MaskedColumns = {
        name: (observations.inputs.get(name), None) for name in observations.names
    }
    keys: TomlTable = {}
    if (clusters := observations.clusters) is not None:
        codes = _fill_dropped_rows(design.clusters.tolist(), observations.positions, row_count)
        keys["cluster"] = clusters.name or codes
    has_unnamed_weights = design.is_weighted and not getattr(design.encoder, "weights_column", None)
    if len(design.sources) == 1 and not has_unnamed_weights:
        with suppress(OSError, ValueError):  # deleted, on another drive, or its path is not UTF-8
            file = Path(design.sources[0].path)
            path_key = {"path": Path(os.path.relpath(file, directory)).as_posix().encode().decode()}
            file_keys = {**design.sources[0].options, "sha256": compute_checksum(file)}
            yield keys | {"data": path_key | file_keys}
    if design.is_weighted:
        keys["weights"] = name = (
            _WEIGHTS_COLUMN if has_unnamed_weights else str(design.weights_name)
        )
        columns[name] = design.rows.precisions, None
    if clusters is not None and clusters.name:
        columns[clusters.name] = to_table({"cluster": clusters}).get_column("cluster")
    yield keys | {"data": _serialize_columns(columns, row_count, observations.positions)}


def _serialize_columns(
    columns: MaskedColumns, row_count: int, row_indices: Array | None
) -> TomlTable:
    """Return inline data. TOML has no null, so missing values and unread columns are nan."""
    values: TomlTable = {}
    levels: TomlTable = {}
    for name, (column, missing_mask) in columns.items():
        if column is None:
            values[name] = math.nan
            continue
        cells = list(pd.Series(to_pandas(column)))
        if isinstance(column, Categorical):
            cells = list(map(_serialize_level, cells))
            levels |= {name: list(map(_serialize_level, column.levels))} if column.declared else {}
        if missing_mask is not None:
            cells = [
                math.nan if is_missing else cell
                for cell, is_missing in zip(cells, missing_mask, strict=True)
            ]
        values[name] = (
            cells if row_indices is None else _fill_dropped_rows(cells, row_indices, row_count)
        )
    return {"columns": values, "levels": levels} if levels else {"columns": values}


def _serialize_level(level: object) -> object:
    return level if isinstance(level, str | int | float) else format_level(level)


def _fill_dropped_rows(cells: list[object], row_indices: Array, row_count: int) -> list[object]:
    """Return `row_count` cells: `cells` at `row_indices`, and nan elsewhere."""
    cells_by_index = dict(zip(row_indices.tolist(), cells, strict=True))
    return [cells_by_index.get(row_index, math.nan) for row_index in range(row_count)]


def _iter_reference_statistics(comparison: FitGroup) -> Iterator[TomlTable]:
    """Yield the [[figures]] entries of the closed-form back ends.

    Each is rounded to a millionth of its standard error, so that any machine reproduces it.
    """

    def build_entry(quantity: str, backend: str, value: float, scale: float) -> TomlTable:
        decimals = 6 - math.floor(math.log10(max(scale, 1e-5 * abs(value))))
        printed = f"{value:z.{decimals}f}" if 0 <= decimals <= 30 else f"{value:.6e}"
        return {"quantity": quantity, "backend": backend, "printed": printed}

    for name, fit in comparison.fits.items():
        for row in () if fit.backend.is_sampler else fit.coefficients.itertuples():
            if 0 < row.std_error < math.inf:
                for quantity in ("estimate", "std_error", "lower", "upper"):
                    value = getattr(row, quantity)
                    yield build_entry(quantity, name, value, row.std_error) | {"term": row.term}
        sigma2 = fit.noise_statistics["estimate"]
        if not fit.backend.is_sampler and 1e-99 < sigma2 < 1e99:
            yield build_entry("sigma2", name, sigma2, sigma2)


def _can_reproduce(target: Path, body: str, comparison: FitGroup) -> bool:
    """Whether a file with the text `body` gives the design and the prior of `comparison`."""
    try:
        design, options = build_analysis(
            DataPreparation(target, schema.parse_contents(tomllib.loads(body)))
        )
    except InputError:
        return False
    original = comparison.design
    pairs = [(design.rows.x, original.rows.x), (design.rows.y, original.rows.y)]
    pairs.append((design.rows.precisions, original.rows.precisions))
    if original.observations.clusters is not None:
        pairs.append((design.clusters, original.clusters))
    if comparison.prior is not None and repr(options.resolve_prior(design)) != repr(
        comparison.prior
    ):
        return False
    has_same_rows = (design.n, design.n_dropped) == (original.n, original.n_dropped)
    if design.terms != original.terms or not has_same_rows:
        return False
    return all(np.allclose(actual, expected, 1e-12, 0) for actual, expected in pairs)
