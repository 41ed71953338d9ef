"""Contrast coding of factors: treatment (dummy variables), sum, Helmert and polynomial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probreg.errors import quote_names
from probreg.formula.transforms import compute_polynomial_basis
from probreg.io.columns import Categorical, format_level
from probreg.linalg.arrays import Array

Level = str | float  # a level's name or, as in R, its 1-based index


@dataclass(frozen=True)
class Contrast:
    """A contrast specification. It is applied when the levels of all the rows are known."""

    kind: Literal["treatment", "sum", "helmert", "poly"] = "treatment"
    level_count: float | None = None  # the 3 of R's contr.sum(3)
    base: Level | None = None
    scores: tuple[float, ...] | None = None
    relevel_references: tuple[Level, ...] = ()  # the reference level of each relevel call, in order

    def reorder_levels(self, levels: Sequence[str], declared: Sequence[str]) -> tuple[str, ...]:
        """Return `levels` after relevel. Its indices count `declared` levels that have no row."""
        order = list(declared if set(levels) <= set(declared) else levels)
        for reference in self.relevel_references:
            first = _require_level(_resolve_level(reference, order), levels)
            order.sort(key=lambda level: level != first)
        observed = set(levels)
        return tuple(level for level in order if level in observed)

    def get_baseline(self, levels: Sequence[str]) -> str | None:
        """Return the reference level of treatment contrasts, or None for any other kind."""
        if self.kind != "treatment":
            return None
        return (
            levels[0]
            if self.base is None
            else _require_level(_resolve_level(self.base, levels), levels)
        )

    def build_matrix(self, levels: Sequence[str]) -> tuple[list[str], Array]:
        """Return the column labels and the contrast matrix, of shape (columns, levels)."""
        n = len(levels)
        if self.level_count not in (None, n) or len(self.scores or levels) != n:
            raise ValueError(f"it does not match the {n} levels {quote_names(levels)}")
        if self.kind == "treatment":
            base = self.get_baseline(levels)
            labels = [f"T.{level}" for level in levels if level != base]
            return labels, np.delete(np.eye(n), levels.index(base), axis=0)
        if self.kind == "sum":  # each level against the mean of all
            labels = [f"S.{level}" for level in levels[:-1]]
            return labels, np.column_stack([np.eye(n - 1), -np.ones(n - 1)])
        if self.kind == "helmert":  # each level against the mean of those before it
            labels = [f"H.{level}" for level in levels[1:]]
            return labels, np.diag(np.arange(n))[1:] - np.tri(n - 1, n)
        labels = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, n))][: n - 1]
        scores = np.array(self.scores or range(n), dtype=float)
        return labels, np.array(
            compute_polynomial_basis(scores, n - 1, state={}, derivative=False).columns
        )


def get_contrast(categorical: Categorical) -> Contrast:
    return categorical.contrast if isinstance(categorical.contrast, Contrast) else Contrast()


def build_treatment_contrast(reference: Level | None = None, base: Level | None = None) -> Contrast:
    """Implement Treatment, in which a number is a level's name: Treatment(4) is the level 4."""
    level = base if reference is None else reference
    return Contrast(base=None if level is None else format_level(level))


def build_r_treatment_contrast(n: Level | None = None, base: Level | None = None) -> Contrast:
    """Implement R's contr.treatment(3, base=2): three levels, with the second as the baseline."""
    return build_treatment_contrast(n) if isinstance(n, str) else Contrast("treatment", n, base)


def build_sum_contrast(n: float | None = None) -> Contrast:
    return Contrast("sum", n)


def build_helmert_contrast(n: float | None = None) -> Contrast:
    return Contrast("helmert", n)


def build_polynomial_contrast(
    n: float | None = None, scores: tuple[float, ...] | None = None
) -> Contrast:
    return Contrast("poly", n, scores=scores)


def _resolve_level(level: Level, levels: Sequence[str]) -> str:
    """Resolve an index to its level. Any other number is a name, as in relevel(year, ref=2020)."""
    if isinstance(level, float) and level.is_integer() and 1 <= level <= len(levels):
        return levels[int(level) - 1]
    return format_level(level)


def _require_level(level: str, levels: Sequence[str]) -> str:
    if level not in levels:
        raise ValueError(f"the reference level must be one of {quote_names(levels)}")
    return level
