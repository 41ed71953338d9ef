"""The exact derivative of a formula's variable with respect to one column, by the chain rule."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from probreg.formula import functions
from probreg.formula.evaluator import Evaluator
from probreg.formula.expressions import Call, Expression, Name, walk_expression
from probreg.formula.parser import Variable
from probreg.formula.transforms import Basis
from probreg.io.columns import Column, Dates
from probreg.linalg.arrays import Array

type Partials = Callable[..., tuple[Array | float, ...]]

# These are piecewise constant. Their derivative is taken as 0, at a discontinuity too.
STEP_FUNCTIONS = {*functions.LOGICAL, *functions.FACTORS, "floor", "ceil", "ceiling", "sign", "//"}


def _differentiate_power(x: Array, y: Array) -> tuple[Array, Array]:
    return np.where(y == 0, 0, y * x ** (y - 1)), special.xlogy(x**y, x)


def _differentiate_maximum(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the partial derivatives of max(x, y). At a tie, average the one-sided ones."""
    return np.heaviside(x - y, 0.5), np.heaviside(y - x, 0.5)


def _differentiate_log(x: Array, base: Array | float = math.e) -> tuple[Array, Array]:
    return 1 / (x * np.log(base)), -np.log(x) / (base * np.log(base) ** 2)


# The partial derivatives of each function in `functions.ARITHMETIC`, under the same parameters.
_PARTIALS_BY_ALIASES: dict[tuple[str, ...], Partials] = {
    ("+",): lambda x, y: (1, 1),
    ("-",): lambda x, y: (1, -1),
    ("*",): lambda x, y: (y, x),
    ("/",): lambda x, y: (1 / y, -x / y / y),
    ("%",): lambda x, y: (1, -(x // y)),
    ("**", "power"): _differentiate_power,
    ("as.numeric",): lambda x: (1,),
    ("negative",): lambda x: (-1,),
    ("abs",): lambda x: (np.sign(x),),
    ("square",): lambda x: (2 * x,),
    ("sqrt",): lambda x: (0.5 / np.sqrt(x),),
    ("exp", "expm1"): lambda x: (np.exp(x),),
    ("exp2",): lambda x: (math.log(2) * np.exp2(x),),
    ("log",): _differentiate_log,
    ("log2",): lambda x: (1 / (x * math.log(2)),),
    ("log10",): lambda x: (1 / (x * math.log(10)),),
    ("log1p",): lambda x: (1 / (1 + x),),
    ("sin",): lambda x: (np.cos(x),),
    ("cos",): lambda x: (-np.sin(x),),
    ("tan",): lambda x: (np.cos(x) ** -2,),
    ("tanh",): lambda x: (np.cosh(x) ** -2,),
    ("asin", "arcsin"): lambda x: (((1 - x) * (1 + x)) ** -0.5,),
    ("atan", "arctan"): lambda x: (1 / (1 + x**2),),
    ("pmax", "maximum"): _differentiate_maximum,
    ("pmin", "minimum"): lambda x, y: _differentiate_maximum(y, x),
}
PARTIALS = {name: rule for aliases, rule in _PARTIALS_BY_ALIASES.items() for name in aliases}


def to_doubles(column: Column) -> Array:
    """Return `column` as doubles. Dates become days since 1970."""
    return np.asarray(column.days if isinstance(column, Dates) else column, dtype=float)


def replace_numbers(column: Column, numbers: Array) -> Column:
    """Return `numbers` as a column of the same type as `column`: the inverse of `to_doubles`."""
    return replace(column, days=numbers) if isinstance(column, Dates) else numbers


@np.errstate(all="ignore")
def differentiate_variable(variable: Variable, evaluator: Evaluator, column: str) -> Array | Basis:
    """Return ∂variable/∂column in each row. Stateful transforms use their fitted state."""
    return _differentiate(variable.expression, evaluator, column)


def _differentiate(expression: Expression, evaluator: Evaluator, column: str) -> Array | Basis:
    row_count = len(evaluator.cases.positions)
    if not isinstance(expression, Call):
        return np.full(row_count, float(expression == Name(column)))
    function = functions.normalize_function_name(expression.function)
    if function in STEP_FUNCTIONS or Name(column) not in walk_expression(expression):
        return np.zeros(row_count)
    if function == "I":  # it passes a basis through
        return _differentiate(expression.args[0], evaluator, column)

    def differentiate_argument(argument: Expression) -> Array:
        return np.asarray(_differentiate(argument, evaluator, column))

    if function in functions.STATEFUL:
        outer = evaluator.differentiate_transform(expression)
        inner = differentiate_argument(expression.args[0])
        if isinstance(outer, Basis):
            return replace(outer, columns=[_apply_chain_rule(c, inner) for c in outer.columns])
        return _apply_chain_rule(outer, inner)
    if function in ("ifelse", "where"):
        arguments = expression.bind_arguments("test", "yes", "no")
        branches = (differentiate_argument(arguments[name]) for name in ("yes", "no"))
        return np.where(evaluator.evaluate_doubles(arguments["test"]), *branches)
    parameters = list(inspect.signature(PARTIALS[function]).parameters)
    arguments = expression.bind_arguments(*parameters)
    values = {name: evaluator.evaluate_doubles(argument) for name, argument in arguments.items()}
    partials = dict(zip(parameters, PARTIALS[function](**values), strict=True))
    terms = (
        _apply_chain_rule(partials[n], differentiate_argument(a)) for n, a in arguments.items()
    )
    return sum(terms, np.zeros(row_count))


def _apply_chain_rule(outer: Array | float, inner: Array) -> Array:
    """A constant argument contributes 0, even where the outer derivative is infinite or nan."""
    return np.where(inner == 0, 0.0, outer * inner)
