"""The allowlist of functions. A formula cannot call anything else."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from probreg import limits
from probreg.errors import InputError, make_unknown_name_error
from probreg.formula import contrasts, factors, splines, transforms
from probreg.formula.expressions import Call, Constant, Expression, walk_expression
from probreg.formula.transforms import State
from probreg.io.columns import Categorical, Column, Dates, to_dates
from probreg.linalg.arrays import Array


def _wrap_comparison(compare: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap a comparison so that it returns 0 or 1, and nan where an operand is nan."""

    def apply_comparison(first: Array, *others: Array) -> Array:
        is_true = reduce(compare, others, first) if others else compare(first)
        return np.where(reduce(np.logical_or, map(np.isnan, (first, *others))), np.nan, is_true)

    return apply_comparison


def _compute_log(x: Array, base: float = math.e) -> Array:
    return np.asarray(np.log(x) / np.log(base))


def _select_branch(test: Array, yes: Array, no: Array) -> Array:
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


def _wrap_unary(function: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: function(x)  # a ufunc would write into a second argument


def _wrap_binary(function: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, y: function(x, y)


def _concatenate_values(*items: object) -> tuple[object, ...]:
    """Implement R's c, which concatenates lists and scalars."""
    return tuple(value for item in items for value in (item if isinstance(item, tuple) else [item]))


def _build_sequence(*args: float, **keywords: float) -> tuple[float, ...]:
    """Implement R's seq(from, to, by), seq(from, to, length.out=) and from:to."""
    arguments = dict(zip(("from", "to", "by")[: len(args)], args, strict=True), **keywords)
    if arguments.keys() == {"from", "to", "length.out"}:
        count = transforms.require_size(
            "length.out", arguments["length.out"], limits.DESIGN_COLUMNS
        )
        return tuple(np.linspace(arguments["from"], arguments["to"], count).tolist())
    if arguments.keys() - {"by"} != {"from", "to"}:
        raise ValueError("seq takes from and to, and then either by or length.out")
    span = arguments["to"] - arguments["from"]
    step = arguments.get("by", math.copysign(1, span))
    count = math.floor(span / step + 1e-10) + 1  # 0.3 / 0.1 is just below 3
    transforms.require_size("The length of a sequence", count, limits.DESIGN_COLUMNS)
    return tuple(arguments["from"] + step * index for index in range(count))


def _compute_elapsed_days(x: Column, *, state: State, derivative: bool) -> Array | float:
    """Return the days elapsed since the earliest training date."""
    dates = to_dates(x) if isinstance(x, Categorical) else x
    if not isinstance(dates, Dates):
        raise ValueError("it needs a column of dates, not of numbers")
    return 1.0 if derivative else dates.days - transforms.fit_moments(dates.days, state).minimum


_NUMPY_NAMES = (
    "abs", "sqrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh",
    "arcsin", "arctan", "floor", "ceil", "sign", "square", "negative",
)  # fmt: skip
_UNARY: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in _NUMPY_NAMES},
    "asin": np.arcsin, "atan": np.arctan, "ceiling": np.ceil, "as.numeric": np.positive,
}  # fmt: skip
_BINARY: dict[str, np.ufunc] = {
    "power": np.power, "pmax": np.maximum, "maximum": np.maximum, "pmin": np.minimum,
    "minimum": np.minimum, "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide,
    "**": np.power, "%": np.mod, "//": np.floor_divide,
}  # fmt: skip
_COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less, "<=": np.less_equal, "==": np.equal, ">": np.greater, ">=": np.greater_equal,
    "!=": np.not_equal, "&": np.logical_and, "|": np.logical_or, "!": np.logical_not,
}  # fmt: skip

# Elementwise functions.
ARITHMETIC: dict[str, Callable[..., Array]] = {
    **{name: _wrap_unary(ufunc) for name, ufunc in _UNARY.items()},
    **{name: _wrap_binary(ufunc) for name, ufunc in _BINARY.items()},
    **{name: _wrap_comparison(ufunc) for name, ufunc in _COMPARISONS.items()},
    "log": _compute_log,
    "ifelse": _select_branch,
    "where": _select_branch,
}

# The operators that give TRUE or FALSE.
LOGICAL = {*_COMPARISONS, "%in%"}

# These take one column and constants, and store parameters estimated from the training rows.
STATEFUL: dict[str, Callable[..., Array | float | transforms.Basis]] = {
    "center": transforms.center_column,
    "scale": transforms.standardize_column,
    "mean": transforms.compute_mean,
    "sd": transforms.compute_std,
    "poly": transforms.compute_polynomial_basis,
    "rbf": transforms.compute_radial_basis,
    "days": _compute_elapsed_days,
    "bs": splines.compute_b_spline_basis,
    "ns": splines.compute_natural_spline_basis,
    "cr": splines.compute_cardinal_spline_basis,
    "cc": splines.compute_cyclic_spline_basis,
}

FACTORS: dict[str, Callable[..., Categorical]] = {
    "C": factors.build_factor,
    "factor": factors.build_factor,
    "as.factor": factors.build_factor,
    "relevel": factors.set_reference_level,
}

CONTRASTS: dict[str, Callable[..., contrasts.Contrast]] = {
    "Treatment": contrasts.build_treatment_contrast,
    "contr.treatment": contrasts.build_r_treatment_contrast,
    "Sum": contrasts.build_sum_contrast,
    "contr.sum": contrasts.build_sum_contrast,
    "Helmert": contrasts.build_helmert_contrast,
    "contr.helmert": contrasts.build_helmert_contrast,
    "Poly": contrasts.build_polynomial_contrast,
    "contr.poly": contrasts.build_polynomial_contrast,
}

CONSTANT_FUNCTIONS: dict[str, Callable[..., object]] = {
    "c": _concatenate_values,
    "seq": _build_sequence,
    **CONTRASTS,
}

# Predefined names. A column of the same name takes precedence.
CONSTANTS: dict[str, object] = {
    "pi": math.pi,
    "np.pi": math.pi,
    **{name: build() for name, build in CONTRASTS.items()},
}

_ALLOWED_FUNCTIONS = ["I", "%in%", *FACTORS, *STATEFUL, *ARITHMETIC, *CONSTANT_FUNCTIONS]


def normalize_function_name(function: str) -> str:
    """Strip a module prefix: np.log is log, and splines.ns is ns."""
    return function.removeprefix("np.").removeprefix("numpy.").removeprefix("splines.")


def is_stateful(call: Call) -> bool:
    """Return whether `call` itself, apart from its arguments, needs the training rows."""
    name = normalize_function_name(call.function)
    if name == "poly":
        return call.bind_arguments("x", "degree", "raw").get("raw") != Constant(True)
    if name == "rbf":
        arguments = call.bind_arguments("x", "count")
        count = arguments.get("count")
        is_list = isinstance(count, Call) and count.function in ("c", "seq")
        return not (is_list or "centres" in arguments)
    return name in STATEFUL


def find_stateful_calls(expression: Expression) -> list[Call]:
    """Return the calls in `expression` that estimate parameters from the training rows."""
    return [
        node for node in walk_expression(expression) if isinstance(node, Call) and is_stateful(node)
    ]


def require_allowed_functions(expression: Expression) -> None:
    for node in walk_expression(expression):
        if (
            isinstance(node, Call)
            and normalize_function_name(node.function) not in _ALLOWED_FUNCTIONS
        ):
            raise _build_unknown_function_error(node.function)


def _build_unknown_function_error(function: str) -> InputError:
    column, _, method = function.rpartition(".")
    if method in ("mean", "std"):
        return InputError(
            f"{function}() would be recomputed on new rows and give wrong predictions. Write "
            f"center({column}) or scale({column}), which store the training statistics."
        )
    if function == "offset":
        return InputError("For an offset z, subtract it from the response: I(y - z) ~ x.")
    error = make_unknown_name_error(
        "function", function, [name for name in _ALLOWED_FUNCTIONS if name[0].isalpha()]
    )
    return InputError(f"{error} A formula runs no other code: compute the column beforehand.")
