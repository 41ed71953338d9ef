"""Build a design from arrays. A large X with no missing value is read in place, with no copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probreg import limits
from probreg.design.design import Design
from probreg.design.encoders import Encoder, NewRows, read_numeric_column, read_weights
from probreg.design.observations import Observations, PerRow
from probreg.design.row_labels import read_clusters
from probreg.errors import InputError
from probreg.io.columns import format_row_label
from probreg.io.conversion import require_aligned, to_table
from probreg.io.tables import Table
from probreg.linalg.arrays import Array, make_read_only
from probreg.linalg.qr_factor import NonFiniteRowsError, compute_qr_factor
from probreg.linalg.rows import Rows

_MAX_COPIED_CELLS = 2**16
_KEEP_ROWS_HINT = "Pass keep_rows=True to fit_arrays, which otherwise does not copy a large X."


@dataclass(frozen=True, eq=False)
class ArrayEncoder(Encoder):
    names: tuple[str, ...]
    intercept: bool

    @property
    def terms(self) -> tuple[str, ...]:
        return ("Intercept",) * self.intercept + self.names

    @property
    def response(self) -> str:
        return "y"

    @property
    def description(self) -> str:
        labels = self.names if len(self.names) < 7 else (*self.names[:2], "…", self.names[-1])
        return f"y ~ {' + '.join(labels) or '1'}{'' if self.intercept else ' - 1'}"

    def encode(self, new: Any, weights: Any = None) -> NewRows:
        x = (
            _stack_columns(to_table(new), self.names)
            if _has_names(new)
            else _to_numeric_array("new", new)
        )
        if x.ndim < 2:
            x = x.reshape(-1, 1) if len(self.names) == 1 else x.reshape(1, -1)
        if x.shape[1:] != (len(self.names),):
            raise InputError(
                f"The new rows have shape {x.shape}, but the fit has {len(self.names)} predictors. "
                "Give one column for each, and none for the intercept."
            )
        precisions = _read_array_weights(weights, len(x))
        if precisions is not None and (precisions == 0).any():
            raise InputError("A new row has weight 0. Give it a positive weight.")
        positions = np.flatnonzero(_mask_complete_rows(x, self.names, _get_index(new)))
        rows = x if len(positions) == len(x) else x[positions]
        ones = np.ones(len(rows)) if precisions is None else precisions[positions]
        return NewRows(rows, ones, positions, len(x), self.intercept, _get_index(new))


def build_array_design(
    x: Any, y: Any, weights: Any, intercept: bool, keep_rows: bool, cluster: PerRow = None
) -> Design:
    require_aligned([x, y, weights])
    encoder, rows = _read_arrays(x, y, weights, intercept)
    keeps_rows = keep_rows or rows.x.size <= _MAX_COPIED_CELLS
    if not keeps_rows and (rows.weights is None or rows.weights.min() > 0):
        try:
            design = Design.from_qr_factor(encoder, compute_qr_factor(rows), rows, 0)
            return replace(design, keep_rows_hint=_KEEP_ROWS_HINT)
        except NonFiniteRowsError:
            pass  # the non-finite rows are located below
    design = Design.from_observations(_build_observations(encoder, rows, _get_index(x, y), cluster))
    return design if keeps_rows else replace(design, batches=(), keep_rows_hint=_KEEP_ROWS_HINT)


def encode_array_batch(encoder: Encoder, data: object, weights: PerRow) -> Observations:
    """Encode the pair (X, y) of additional rows for a fit that was made from arrays."""
    if not isinstance(data, tuple) or len(data) != 2:
        raise InputError("This fit was made from arrays. Give update the pair (X, y).")
    require_aligned([*data, weights])
    x, y = data
    new = encoder.encode(x)
    _, rows = _read_arrays(new.expand_rows(new.x), np.atleast_1d(y), weights, new.intercept)
    return _build_observations(encoder, rows, _get_index(x, y), None)


def _build_observations(
    encoder: Encoder, rows: Rows, index: pd.Index | None, cluster: PerRow
) -> Observations:
    """Return the observations, with a copy of the complete rows."""
    names = encoder.terms[rows.intercept :]
    is_complete = _mask_complete_rows(rows.x, names, index) & _mask_complete_rows(
        rows.y[:, None], ["y"], index
    )
    clusters = read_clusters(Table((), len(rows), lambda _: None, index), cluster)
    if clusters is not None:
        is_complete &= clusters.notna().to_numpy()
    positions = np.flatnonzero(is_complete & (rows.precisions > 0))
    selected = rows if len(positions) == len(rows) else rows[positions]
    copied = replace(
        selected, x=make_read_only(selected.x.astype(float)), y=make_read_only(selected.y.copy())
    )
    columns, dropped_count = dict(zip(names, copied.x.T, strict=True)), len(rows) - len(copied)
    clusters = None if clusters is None else clusters.iloc[positions]
    return Observations(encoder, copied, positions, dropped_count, columns, index, None, clusters)


def _get_index(*arrays: object) -> pd.Index | None:
    """Return the index of the first pandas object among `arrays`."""
    return next(
        (array.index for array in arrays if isinstance(array, pd.Series | pd.DataFrame)), None
    )


def _read_arrays(x: Any, y: Any, weights: Any, intercept: bool) -> tuple[ArrayEncoder, Rows]:
    table = to_table(x) if _has_names(x) else None
    matrix = _to_numeric_array("X", x) if table is None else _convert_frame(x, table)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    response = _to_numeric_array("y", y).astype(float, copy=False)
    response = response[:, 0] if response.shape[1:] == (1,) else response
    if matrix.ndim != 2 or response.shape != matrix.shape[:1]:
        raise InputError(
            f"X has shape {matrix.shape} and y has shape {response.shape}. Give X a row for each "
            "observation and a column for each predictor, and y one value a row."
        )
    if not 0 < matrix.shape[1] + intercept <= limits.DESIGN_COLUMNS:
        raise InputError(
            f"X has {matrix.shape[1]:,} columns. A design needs at least one, and the limit is "
            f"{limits.DESIGN_COLUMNS:,}."
        )
    names = table.names if table else tuple(f"x{j + 1}" for j in range(matrix.shape[1]))
    if len({*names, *["Intercept"] * intercept}) < len(names) + intercept:
        raise InputError(
            "X repeats a column name, or has its own 'Intercept'. Rename it, or pass "
            "intercept=False."
        )
    rows = Rows(matrix, response, _read_array_weights(weights, len(response)), intercept)
    return ArrayEncoder(names, intercept), rows


def _has_names(values: Any) -> bool:
    return hasattr(values, "columns") or isinstance(values, dict)


def _convert_frame(frame: Any, table: Table) -> Array:
    dtypes = getattr(frame, "dtypes", [None])
    if all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in dtypes):
        return np.asarray(frame)  # pandas can often give this without a copy
    return _stack_columns(table, table.names)


def _stack_columns(table: Table, names: tuple[str, ...]) -> Array:
    matrix = np.empty((table.row_count, len(names)), order="F")
    for column, name in zip(matrix.T, names, strict=True):
        column[:] = read_numeric_column(name, table)
    return matrix


def _to_numeric_array(name: str, values: Any) -> Array:
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(values.astype(float), np.nan))
        array = np.asarray(values)
        if array.dtype.kind in "fiub":
            return array if array.dtype.itemsize <= 8 else array.astype(float)
        if array.dtype.kind == "O":
            table = to_table({name: array.ravel()})
            return _stack_columns(table, (name,)).reshape(array.shape)
    except ValueError, TypeError:
        pass
    raise InputError(
        f"{name} must be a dense, rectangular array of real numbers. For text, dates or factors, "
        "use a formula."
    )


def _read_array_weights(weights: Any, row_count: int) -> Array | None:
    if isinstance(weights, str):
        raise InputError("With arrays, give the weights as an array too, not as a column's name.")
    return read_weights(Table((), row_count, lambda index: None), weights)


def _mask_complete_rows(x: Array, names: Sequence[str], index: pd.Index | None) -> Array:
    """Return a mask of the rows that have no NaN. Reject an infinite value."""
    with np.errstate(all="ignore"):
        is_complete = np.isfinite(x @ np.ones(x.shape[1], dtype=np.result_type(x, np.float32)))
    nonfinite_rows = np.flatnonzero(~is_complete)
    for row, column in np.argwhere(np.isinf(x[nonfinite_rows]))[:1]:
        label = format_row_label(nonfinite_rows[row], index)
        raise InputError(f"{names[column]!r} is infinite in {label}. Correct or remove that row.")
    is_complete[nonfinite_rows] = ~np.isnan(x[nonfinite_rows]).any(axis=1)
    return np.asarray(is_complete)
