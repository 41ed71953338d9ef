"""The formula functions that create factors or compare text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probreg.errors import quote_names
from probreg.formula.contrasts import Contrast, Level, get_contrast
from probreg.io.columns import Categorical, Column, format_level, to_categorical
from probreg.linalg.arrays import Array


def build_factor(
    x: Categorical,
    contrast: Contrast | tuple[Level, ...] | None = None,
    levels: Sequence[Level] | None = None,
    *,
    base: Level | None = None,
) -> Categorical:
    """Implement both R's factor and C: the second argument is the levels or a contrast."""
    if isinstance(contrast, tuple) and levels is None:
        contrast, levels = None, contrast
    if not isinstance(contrast, Contrast | None):
        raise ValueError("its second argument must be a contrast, such as Treatment('a') or Sum")
    contrast = contrast or Contrast()
    if base is not None:
        if contrast.kind != "treatment":
            raise ValueError("only treatment contrasts have a base")
        contrast = replace(contrast, base=base)
    if levels is None:
        return replace(
            x, contrast=replace(contrast, relevel_references=get_contrast(x).relevel_references)
        )
    order = tuple(dict.fromkeys(map(format_level, levels)))
    if unlisted := set(map(format_level, x.get_observed_levels())) - set(order):
        raise ValueError(
            f"the data also contain {quote_names(sorted(unlisted))}; add that to the levels"
        )
    return replace(x, codes=map_codes(x, order), levels=order, ordered=True, contrast=contrast)


def set_reference_level(x: Categorical, ref: Level) -> Categorical:
    return replace(
        x, contrast=Contrast(relevel_references=(*get_contrast(x).relevel_references, ref))
    )


def declare_factor(name: str, column: Column) -> Categorical:
    """Convert any column to a declared factor. A numeric one must be finite."""
    if (
        isinstance(column, np.ndarray)
        and column.dtype.kind == "f"
        and not np.isfinite(column).all()
    ):
        raise ValueError("it is not finite in every row")
    return to_categorical(name, column)


def map_codes(categorical: Categorical, levels: Sequence[str]) -> Array:
    """Return the index in `levels` of each row's level, or −1 if it is absent."""
    index_by_level = {level: index for index, level in enumerate(levels)}
    indices = np.array(
        [index_by_level.get(format_level(level), -1) for level in categorical.levels], dtype=int
    )
    return np.asarray(indices[categorical.codes])


def match_levels(x: Categorical, values: Sequence[object]) -> Array:
    texts = set(map(_to_text, values))
    return np.array([_to_text(level) in texts for level in x.levels], dtype=bool)[x.codes]


def compare_text(first: Categorical, second: Categorical) -> Array:
    """Compare two factors row by row, by the text of their levels."""
    _, (first_codes, second_codes) = _unify_levels(first, second)
    return np.asarray(first_codes == second_codes)


def choose_text(test: Array, yes: Categorical, no: Categorical) -> Categorical:
    """Implement ifelse for branches that are text."""
    if np.isnan(test).any():
        raise ValueError("its test is not a number in every row")
    levels, codes = _unify_levels(yes, no)
    return Categorical("", np.where(test, *codes), levels, yes.declared and no.declared)


def _unify_levels(*columns: Categorical) -> tuple[tuple[str, ...], list[Array]]:
    """Return the sorted union of the levels as text, and each column's codes in it."""
    texts = [replace(column, levels=tuple(map(_to_text, column.levels))) for column in columns]
    levels = tuple(sorted({str(level) for column in texts for level in column.levels}))
    return levels, [map_codes(column, levels) for column in texts]


def _to_text(value: object) -> str:
    """Convert `value` to text as R does, in which True is TRUE."""
    return str(value).upper() if isinstance(value, bool) else format_level(value)
