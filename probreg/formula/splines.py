"""Spline bases. The knots are computed from the training rows and stored in `state`."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy  # which loads its slow interpolate on first use

from probreg.formula.transforms import Basis, State, require_size, require_training_rows
from probreg.linalg.arrays import Array

Bounds = tuple[float | None, float | None]


def compute_b_spline_basis(
    x: Array,
    df: float | None = None,
    knots: Sequence[float] | float | None = None,
    degree: float = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    state: State,
    derivative: bool,
) -> Basis:
    """Return the B-spline basis. As in R, it extrapolates the boundary polynomials."""
    spline_degree = require_size("The degree of bs", degree)
    first = 0 if include_intercept else 1
    inner_knot_count = (
        None if df is None else require_size("The df of bs", df) + first - (spline_degree + 1)
    )
    knot_vector = _fit_knots(
        x, inner_knot_count, knots, spline_degree, (lower_bound, upper_bound), state
    )
    splines = _build_b_splines(knot_vector, spline_degree)
    if derivative:  # where the derivative jumps, the mean of the one-sided derivatives
        values = (splines(np.nextafter(x, -np.inf), 1) + splines(x, 1)) / 2
    else:
        values = splines(x)
    columns = values.T[first:]
    return Basis(list(columns), range(first, first + len(columns)), bool(include_intercept))


def compute_natural_spline_basis(
    x: Array,
    df: float | None = None,
    knots: Sequence[float] | float | None = None,
    *,
    state: State,
    derivative: bool,
) -> Basis:
    """Return R's natural cubic spline basis: zero curvature at the boundary, and linear beyond."""
    inner_knot_count = None if df is None else require_size("The df of ns", df) - 1
    knot_vector = _fit_knots(x, inner_knot_count, knots, 3, (None, None), state)
    splines, boundary = _build_b_splines(knot_vector, 3), knot_vector[[0, -1]]
    values = _extrapolate_linearly(splines, x, boundary, derivative)
    constraint_basis, _ = np.linalg.qr(splines(boundary, 2)[:, 1:].T, mode="complete")
    columns = (values[:, 1:] @ constraint_basis[:, 2:]).T
    return Basis(list(columns), range(1, len(columns) + 1))


def compute_cardinal_spline_basis(
    x: Array, df: float, constraints: str | None = "center", *, state: State, derivative: bool
) -> Basis:
    """Return the cardinal natural cubic splines: each is 1 at its knot and 0 at the others.

    They extrapolate linearly.
    """
    spline_count = require_size("The df of cr", df) + (1 if constraints else 0)
    knots = _fit_quantile_knots(x, spline_count, (None, None), state)
    splines = scipy.interpolate.CubicSpline(knots, np.eye(spline_count), bc_type="natural")
    return _apply_constraint(
        _extrapolate_linearly(splines, x, knots[[0, -1]], derivative), constraints, state
    )


def compute_cyclic_spline_basis(
    x: Array,
    df: float,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = "center",
    *,
    state: State,
    derivative: bool,
) -> Basis:
    """Return the periodic cubic regression spline basis, whose last knot equals the first."""
    spline_count = require_size("The df of cc", df) + (1 if constraints else 0)
    knots = _fit_quantile_knots(x, spline_count + 1, (lower_bound, upper_bound), state)
    knot_values = np.eye(spline_count)[[*range(spline_count), 0]]
    splines = scipy.interpolate.CubicSpline(knots, knot_values, bc_type="periodic")
    return _apply_constraint(splines(x, int(derivative)), constraints, state)


def _apply_constraint(values: Array, constraints: str | None, state: State) -> Basis:
    """With "center", keep the combinations of mean 0, which exclude the intercept."""
    if constraints not in ("center", None):
        raise ValueError("the only constraint is 'center'")
    if constraints:
        if "centering" not in state:
            means = require_training_rows(values).mean(axis=0)
            state["centering"] = np.linalg.qr(means[:, None], mode="complete").Q[:, 1:]
        values = values @ state["centering"]
    return Basis(list(values.T), range(1, values.shape[1] + 1))


def _extrapolate_linearly(
    splines: Callable[..., Array], x: Array, boundary: Array, derivative: bool
) -> Array:
    """Evaluate `splines`, or their derivatives, with linear extrapolation beyond `boundary`."""
    clipped = np.clip(x, *boundary)
    if derivative:
        return splines(clipped, 1)
    return np.asarray(splines(clipped) + (x - clipped)[:, None] * splines(clipped, 1))


def _fit_quantile_knots(x: Array, count: int, bounds: Bounds, state: State) -> Array:
    """Return `count` knots in total, with the inner ones at quantiles of the distinct values."""
    return _fit_knots(x if "knots" in state else np.unique(x), count - 2, None, 0, bounds, state)


def _build_b_splines(knots: Array, degree: int) -> scipy.interpolate.BSpline:
    return scipy.interpolate.BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _fit_knots(
    x: Array,
    count: int | None,
    inner_knots: Sequence[float] | float | None,
    degree: int,
    bounds: Bounds,
    state: State,
) -> Array:
    """Return the knot vector: `inner_knots`, or `count` quantiles, between repeated end knots."""
    if "knots" not in state:
        if count is not None and (count < 0 or inner_knots is not None):
            raise ValueError("give either knots, or a df no smaller than the degree")
        low = require_training_rows(x).min() if bounds[0] is None else bounds[0]
        high = require_training_rows(x).max() if bounds[1] is None else bounds[1]
        inner = np.sort(np.ravel([] if inner_knots is None else inner_knots))
        if count:
            in_range = require_training_rows(x[(low <= x) & (x <= high)])
            inner = np.quantile(in_range, np.arange(1, count + 1) / (count + 1))
        require_size("The number of knots", len(inner) + 1)
        if not low < inner.min(initial=high) <= high or inner.max(initial=low) >= high:
            raise ValueError("the knots must lie strictly inside the data's range; reduce df")
        state["knots"] = np.pad(np.array([low, *inner, high], dtype=float), degree, mode="edge")
    return state["knots"]
