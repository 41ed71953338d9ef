"""Stateful transforms: centering, scaling, orthogonal polynomials and radial basis functions.

Each stores its parameters in `state` when it is first called, on the training rows, and reuses them
afterwards. With `derivative` and a fitted state, it returns its derivative with respect to x.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy import linalg

from probreg import limits
from probreg.errors import require_count
from probreg.linalg.arrays import Array


class State(TypedDict, total=False):
    moments: Moments
    nodes: list[tuple[float, float]]  # of poly: the root and the scale of each Newton factor
    r: Array  # of poly: the R of the QR decomposition of the Newton basis
    centers: Array  # of rbf
    knots: Array  # of a spline
    centering: Array  # of a spline: the linear combinations of its columns that have mean 0


@dataclass(frozen=True, eq=False)
class Basis:
    """Several columns from one variable, with the label of each."""

    columns: Sequence[Array]
    labels: Sequence[object]
    spans_constant: bool = False


@dataclass(frozen=True)
class Moments:
    """Summary statistics of a column, which can be merged across partitions."""

    n: int
    mean: float
    sum_of_squares: float  # about the mean
    minimum: float

    @classmethod
    def from_column(cls, x: Array) -> Moments:
        mean = float(np.mean(x))
        return cls(np.size(x), mean, float(np.sum((x - mean) ** 2)), float(np.min(x)))

    def merge(self, other: Moments) -> Moments:
        n, difference = self.n + other.n, other.mean - self.mean
        squares = self.sum_of_squares + other.sum_of_squares + difference**2 * self.n * other.n / n
        return Moments(
            n, self.mean + difference * other.n / n, squares, min(self.minimum, other.minimum)
        )


def fit_moments(x: Array, state: State) -> Moments:
    """Return the moments in `state`, computing them from `x` on the first call."""
    if "moments" not in state:
        state["moments"] = Moments.from_column(require_training_rows(x))
    return state["moments"]


def compute_mean(x: Array, *, state: State, derivative: bool) -> float:
    return 0.0 if derivative else fit_moments(x, state).mean


def compute_std(x: Array, *, ddof: float = 1, state: State, derivative: bool) -> Array | float:
    summary = fit_moments(x, state)
    return (
        0.0
        if derivative
        else np.asarray(np.sqrt(np.divide(summary.sum_of_squares, summary.n - ddof)))
    )


def center_column(x: Array, *, state: State, derivative: bool) -> Array | float:
    return 1.0 if derivative else x - fit_moments(x, state).mean


def standardize_column(
    x: Array,
    center: bool = True,
    scale: bool = True,
    ddof: float = 1,
    *,
    state: State,
    derivative: bool,
) -> Array:
    """Standardize as in R: `center` and `scale` are each true, false, or the number to use."""
    if not len(x) and center is not True and scale is not True:
        return x
    summary = fit_moments(x, state)
    offset = summary.mean if center is True else float(center)
    squares = summary.sum_of_squares + summary.n * (summary.mean - offset) ** 2
    divisor = (
        np.sqrt(np.divide(squares, summary.n - ddof)) if scale is True else float(scale) or 1.0
    )
    return np.asarray((1.0 if derivative else x - offset) / divisor)


def compute_polynomial_basis(
    x: Array, degree: float = 1, raw: bool = False, *, state: State, derivative: bool
) -> Basis:
    """Return R's orthonormal polynomials or, with `raw`, the powers of x."""
    degree = require_size("The degree of poly", degree)
    labels = range(1, degree + 1)
    if raw and derivative:
        return Basis([power * x ** (power - 1.0) for power in labels], labels)
    if raw:
        return Basis([x ** float(power) for power in labels], labels)
    nodes = state.setdefault("nodes", [])
    newton = np.array([np.ones(len(x)), *_iter_newton_basis(x, degree, nodes)])
    if "r" not in state:
        r = np.linalg.qr(newton.T, mode="r")
        state["r"] = r * np.sign(np.diag(r))[:, None]
    if derivative:  # the product rule, along the recurrence
        values, newton = newton, np.zeros_like(newton)
        for k, (root, max_value) in enumerate(nodes):
            newton[k + 1] = (newton[k] * (x - root) + values[k]) / max_value
    columns = linalg.solve_triangular(state["r"], newton, trans="T", check_finite=False)
    return Basis(list(columns[1:]), labels)


def _iter_newton_basis(x: Array, degree: int, nodes: list[tuple[float, float]]) -> Iterator[Array]:
    """Yield the Newton basis (x − x₀), (x − x₀)(x − x₁), ..., filling `nodes` if it is empty.

    The roots are Leja points: each is the x at which the previous polynomial is largest in
    magnitude. Scaled by its maximum, the basis is well conditioned for any distribution of x. The
    usual three-term recurrence loses all its precision to one outlier.
    """
    column = np.ones(len(x))
    for k in range(degree):
        if k == len(nodes):
            root = x[np.abs(column).argmax()] if k else require_training_rows(x).min()
            nodes.append((root, np.abs(column * (x - root)).max()))
        root, max_value = nodes[k]
        if max_value == 0:
            raise ValueError(f"the degree must be below the number of distinct values, {k + 1}")
        column = column * (x - root) / max_value
        yield column


def compute_radial_basis(
    x: Array,
    count: float | tuple[float, ...] | None = None,
    width: float | None = None,
    *,
    centres: float | tuple[float, ...] | None = None,
    state: State,
    derivative: bool,
) -> Basis:
    """Return exp(−(x − μ)² / 2 width²) for each center μ. `width` defaults to their mean spacing.

    A number as `count` spaces that many centers evenly over the range of the training rows. A list
    as `count` gives the centers themselves.
    """
    if (centres is None) == (count is None):
        raise ValueError("give a count or a list of centres, as in rbf(x, 9) or rbf(x, c(0, 1))")
    if "centers" not in state:
        explicit_centers = (centres,) if isinstance(centres, float) else centres
        state["centers"] = _compute_centers(
            x, count if explicit_centers is None else explicit_centers
        )
    centers = state["centers"]
    gaps = np.diff(np.sort(centers))
    if width is None and len(gaps):
        width = float(gaps.mean())
    if width is None or not 0 < width < np.inf:
        raise ValueError("give a width above 0")
    # The labels have three significant digits of the smallest gap.
    decimals = 2 - int(np.floor(np.log10(gaps.min(initial=width))))
    labels = [f"{round(location, decimals) + 0.0:.15g}" for location in centers.tolist()]
    distances = (x - centers[:, None]) / width
    gaussians = np.exp(-0.5 * distances**2)
    return Basis(list(-distances / width * gaussians if derivative else gaussians), labels)


def _compute_centers(x: Array, count_or_centers: float | tuple[float, ...] | None) -> Array:
    count = require_size(
        "The number of centres",
        len(count_or_centers) if isinstance(count_or_centers, tuple) else count_or_centers,
    )
    if isinstance(count_or_centers, tuple):
        centers = np.array(count_or_centers, dtype=float)
    else:
        low, high = require_training_rows(x).min(), x.max()
        centers = np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])
    if len(set(centers)) < count or not np.isfinite(centers).all():
        raise ValueError("the centres must be finite and differ; list them, as in c(0, 0.5, 1)")
    return centers


def require_training_rows(x: Array) -> Array:
    if not len(x):
        raise ValueError("it needs training rows, and there are none")
    return x


def require_size(name: str, value: object, max_size: int = limits.BASIS_COLUMNS) -> int:
    """Return `value` as an integer from 1 to `max_size`. Numbers in a formula are floats."""
    count = int(value) if isinstance(value, float) and value.is_integer() else value
    return require_count(name, count, 1, max_size)
