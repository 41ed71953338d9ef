"""Prediction grids for plots: one variable varies, and the others are held at fixed values."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from probreg.design.design import Design
from probreg.errors import InputError, require_choice, require_number
from probreg.linalg.arrays import Array
from probreg.reporting import plot_style
from probreg.reporting.document import format_cell

_UNIT_GRID = np.linspace(0, 1, 200)
_MAX_LEVEL_COUNT = 28  # with a tick label
_MAX_FIXED_COUNT = 8  # listed in the axis label

AxisLimits = Sequence[object]  # two numbers, or two dates
FixedValues = Mapping[str, object]


def select_x_variable(frame: pd.DataFrame, name: str | None) -> str:
    """Return the variable of the x axis: by default the first numeric one with over 2 values."""
    if name is not None:
        return require_choice("variable", name, list(frame.columns))
    if frame.columns.empty:
        raise InputError("The model has no variable to draw along. Choose another plot.")
    numeric = [str(column) for column in frame if frame[column].dtype.kind in "fiuM"]
    return next(
        (column for column in numeric if frame[column].nunique() > 2), str([*numeric, *frame][0])
    )


def build_grid_frame(
    frame: pd.DataFrame, name: str, values: object, factor_columns: set[str]
) -> pd.DataFrame:
    """Return a grid of `values` of `name`, with each other variable at its mean or its mode."""
    fixed_values = {
        column: _compute_typical_value(frame[column], column in factor_columns)
        for column in frame
        if column != name
    }
    return pd.DataFrame({**fixed_values, name: values})


def _compute_typical_value(column: pd.Series, is_factor: bool) -> object:
    if column.empty:
        raise InputError(
            f"With no rows, {column.name!r} has no typical value. Give one: "
            f"at={{{column.name!r}: ...}}."
        )
    return column.mean() if column.dtype.kind in "fiu" and not is_factor else column.mode()[0]


def _select_modal_cell(frame: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    """Return the rows of the most frequent combination of levels of `factors`."""
    if not factors:
        return frame
    cells = frame.groupby(factors, observed=True).ngroup()
    return frame[cells == cells.mode()[0]]


@dataclass(frozen=True, eq=False)
class Slice:
    """A grid along one variable of a design, with the others fixed."""

    design: Design
    frame: pd.DataFrame  # the variables in the training rows
    name: str  # of the variable that varies
    values: pd.Series
    is_continuous: bool
    fixed_values: FixedValues

    @classmethod
    def from_design(
        cls,
        design: Design,
        x: str | None,
        xlim: AxisLimits | None = None,
        at: FixedValues | None = None,
    ) -> Self:
        """Span `xlim` or the data's range. A variable not in `at` is fixed at its mean or mode."""
        frame, factors = design.observations.to_frame(), design.encoder.factor_columns
        name = select_x_variable(frame, x)
        other_names = [str(other) for other in frame if other != name]
        if not isinstance(at, Mapping | None):
            raise InputError("at must give a value for each name, as in at={'age': 40}.")
        specified = {
            require_choice("variable to hold", other, other_names): value
            for other, value in (at or {}).items()
        }
        modal_rows = frame
        if design.full_design is not None:  # the marginal modes might form an empty cell
            modal_rows = _select_modal_cell(
                frame, [other for other in other_names if other in factors]
            )
        fixed_values = {}
        for other in other_names:
            rows = modal_rows if other in factors else frame
            fixed_values[other] = (
                specified[other]
                if other in specified
                else _compute_typical_value(rows[other], other in factors)
            )
        column = frame[name]
        is_continuous = name not in factors and (column.dtype.kind in "fiuM" or column.empty)
        if is_continuous:
            return cls(
                design, frame, name, _build_grid(*_resolve_limits(column, xlim)), True, fixed_values
            )
        if xlim is not None or column.empty:
            raise InputError(
                f"{name!r} is a factor, so it is drawn at the levels in the data and takes no "
                "xlim. Choose a numeric x."
            )
        return cls(design, frame, name, column.drop_duplicates().sort_values(), False, fixed_values)

    def build_rows(self, values: pd.Series | None = None) -> pd.DataFrame:
        """Return new rows at `values` of the variable, by default those of the grid."""
        grid = self.values if values is None else values
        return pd.DataFrame({**self.fixed_values, self.name: grid.to_numpy()})

    def build_matrix(self, values: pd.Series | None = None) -> Array:
        """Return the design matrix at `values` of the variable, by default those of the grid."""
        encoded = self.design.encoder.encode(self.build_rows(values))
        if len(encoded.positions) < encoded.row_count:
            raise InputError(
                "The data have no rows with some of the levels to be drawn, so the mean there "
                "cannot be estimated. Choose others with x=, by= or at=."
            )
        return encoded.to_matrix()

    def set_range(self, column: pd.Series, margin: float = 0) -> Self:
        """Span the range of `column`, plus the fraction `margin` on each side if that is valid."""
        if not self.is_continuous:
            return replace(self, values=self.values[self.values.isin(column)])
        low, high = column.min(), column.max()
        extended = replace(self, values=_build_grid(low, high, margin))
        try:
            extended.build_matrix()
        except InputError:  # a transform such as log may be undefined beyond the data
            return replace(self, values=_build_grid(low, high))
        return extended

    def get_coordinates(self, values: pd.Series | None = None) -> Array:
        """Return the x coordinates of `values`, by default those of the grid."""
        grid = self.values if values is None else values
        return np.asarray(grid if self.is_continuous else pd.Index(self.values).get_indexer(grid))

    def set_ticks(self, ax: Axes) -> None:
        """Set the ticks of the x axis for dates or levels."""
        if self.values.dtype.kind == "M" and self.is_continuous:
            ax.xaxis.set_major_locator(ticks := dates.AutoDateLocator(maxticks=8))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        if not self.is_continuous:
            count = len(self.values)
            step = count // _MAX_LEVEL_COUNT + 1
            ax.set_xticks(
                range(0, count, step), plot_style.format_labels(self.values.iloc[::step], 12)
            )
            if count > 6:
                ax.tick_params("x", labelrotation=90)

    def format_label(self, without: str | None = None) -> str:
        """Return the axis label: the variable's name and, below it, the fixed values."""
        assignments = [
            f"{name} = {format_cell(value)}"
            for name, value in self.fixed_values.items()
            if name != without
        ]
        entries = [plot_style.format_label(text) for text in assignments[:_MAX_FIXED_COUNT]]
        if len(assignments) > _MAX_FIXED_COUNT:
            entries.append(f"and {len(assignments) - _MAX_FIXED_COUNT:,} more")
        # A no-break space keeps each name on the line of its value.
        note = ", ".join(text.replace(" ", "\xa0") for text in entries)
        lines = textwrap.wrap(f"held at {note}", 70) if assignments else []
        step = 1 if self.is_continuous else len(self.values) // _MAX_LEVEL_COUNT + 1
        suffix = f" (one level in {step} is named)" if step > 1 else ""
        return "\n".join([plot_style.format_label(self.name) + suffix, *lines])


def _resolve_limits(column: pd.Series, xlim: AxisLimits | None) -> tuple[float, float]:
    if xlim is None:
        if column.nunique() < 2:
            raise InputError(
                f"The data give {column.name!r} no range to draw over. Give one: xlim=(low, high)."
            )
        return column.min(), column.max()
    if np.shape(np.asarray(xlim, object)) != (2,):
        raise InputError(f"xlim must be a pair, (low, high), not {xlim!r}.")
    if column.dtype.kind == "M":
        low, high = (pd.to_datetime(str(end), errors="coerce") for end in xlim)
    else:
        low, high = (require_number("each end of xlim", end) for end in xlim)
    if not low < high:
        raise InputError(f"xlim must run from a lower value to a higher one, not {xlim!r}.")
    return low, high


def _build_grid(low: float, high: float, margin: float = 0) -> pd.Series:
    return low + pd.Series((1 + 2 * margin) * _UNIT_GRID - margin) * (high - low)
