"""Evaluate a formula's variables on the complete cases of a table."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from probreg.errors import InputError, quote_names
from probreg.formula import factors, functions
from probreg.formula.expressions import Call, Constant, Expression, Name
from probreg.formula.parser import Variable
from probreg.formula.transforms import Basis, State
from probreg.io.columns import Categorical, Dates, build_date_column_error, validate_factor
from probreg.io.conversion import Cases
from probreg.linalg.arrays import Array

Value = Array | Basis | Categorical
States = Mapping[Call, State]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A stateful transform that has no entry in `states` is fitted to `cases`, and adds one."""

    cases: Cases
    states: dict[Call, State]

    def evaluate_variable(self, variable: Variable) -> Value:
        """Return a numeric or boolean column, a basis of several columns, or a factor."""
        try:
            with np.errstate(all="ignore"):
                value = self._evaluate(variable.expression)
            if isinstance(value, Categorical):
                return replace(value, name=value.name or variable.label)
            if isinstance(value, Basis):
                return value
            column = self._to_column(value)
            if self._is_boolean(variable.expression):
                self.require_finite(variable.label, column)
                return column.astype(bool, copy=False)
            return column
        except InputError:
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError) as error:
            cause = str(error).rstrip(".")
            raise InputError(
                f"Cannot compute {variable.label!r}: {cause}. Check its arguments."
            ) from None

    def evaluate_numeric(self, variable: Variable) -> Array:
        """Return one column of finite doubles, as a response requires."""
        value = self.evaluate_variable(variable)
        if isinstance(value, Categorical):
            validate_factor(value, self.cases.positions, self.cases.index)
        if isinstance(value, Categorical | Basis):
            raise InputError(
                f"{variable.label!r} must be one column of numbers, but it is a factor or a set "
                "of columns. Choose a numeric column."
            )
        numbers = np.array(value, dtype=float)
        self.require_finite(variable.label, numbers)
        return numbers

    def require_finite(self, label: str, values: Array) -> None:
        if not np.isfinite(values).all():
            row = np.flatnonzero(~np.isfinite(values))[0]
            raise InputError(
                f"{label!r} is {values[row]} in {self.cases.format_row_label(row)}. Correct "
                "or remove that row, or use a transform that is finite there."
            )

    def evaluate_doubles(self, expression: Expression) -> Array:
        """Return the value of a numeric subexpression."""
        return self._to_doubles(self._evaluate(expression))

    def differentiate_transform(self, call: Call) -> Array | float | Basis:
        """Return the derivative of a stateful transform with respect to its first argument."""
        x, *args = map(self._evaluate, call.args)
        keywords = {
            name: _require_constant(self._evaluate(argument)) for name, argument in call.keywords
        }
        return self._apply_stateful(
            call, x, list(map(_require_constant, args)), keywords, derivative=True
        )

    def _evaluate(self, expression: Expression) -> object:
        match expression:
            case Constant(value):
                return value
            case Name(name):
                return self.cases.columns.get(name, functions.CONSTANTS.get(name))
        args = [self._evaluate(argument) for argument in expression.args]
        keywords = {name: self._evaluate(argument) for name, argument in expression.keywords}
        return self._evaluate_call(expression, args, keywords)

    def _cast_comparison(self, expression: Expression, value: object) -> object:
        """Cast a comparison to booleans, so that as a level or as text it is TRUE and not 1."""
        if isinstance(value, np.ndarray) and self._is_boolean(expression):
            return value if np.isnan(value).any() else value.astype(bool)
        return value

    def _is_boolean(self, expression: Expression) -> bool:
        """Infer the type from the syntax: comparisons evaluate to doubles, to propagate nan."""
        if not isinstance(expression, Call):
            value = self._evaluate(expression)
            return isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)
        name = functions.normalize_function_name(expression.function)
        if name in ("ifelse", "where"):
            arguments = expression.bind_arguments("test", "yes", "no")
            return self._is_boolean(arguments["yes"]) and self._is_boolean(arguments["no"])
        return self._is_boolean(expression.args[0]) if name == "I" else name in functions.LOGICAL

    def _evaluate_call(self, call: Call, args: list[object], keywords: dict[str, object]) -> object:
        name = functions.normalize_function_name(call.function)
        has_text = any(isinstance(arg, Categorical | str) for arg in (*args, *keywords.values()))
        if has_text or name in functions.FACTORS:
            args = list(map(self._cast_comparison, call.args, args, strict=True))
            keywords = {
                key: self._cast_comparison(argument, keywords[key])
                for key, argument in call.keywords
            }
        if name == "%in%":
            return self._test_membership(*args)
        if has_text and name in ("==", "!="):
            is_equal = factors.compare_text(*map(self._to_categorical, args))
            return (is_equal if name == "==" else ~is_equal).astype(float)
        if has_text and name in ("ifelse", "where"):
            return _invoke_function(call, self._choose_text, args, keywords)
        if name == "as.numeric":
            args = [
                arg.decode_value_labels() if isinstance(arg, Categorical) else arg for arg in args
            ]
        if name in functions.ARITHMETIC:
            doubles = {key: self._to_doubles(value) for key, value in keywords.items()}
            return _invoke_function(
                call, functions.ARITHMETIC[name], map(self._to_doubles, args), doubles
            )
        constants = {key: _require_constant(value) for key, value in keywords.items()}
        if name in functions.CONSTANT_FUNCTIONS:
            return _invoke_function(
                call, functions.CONSTANT_FUNCTIONS[name], map(_require_constant, args), constants
            )
        if not args or (name == "I" and (args[1:] or keywords)):
            raise ValueError("it takes one column as its first argument")
        return self._apply_transform(
            call, args[0], [_require_constant(arg) for arg in args[1:]], constants
        )

    def _apply_transform(
        self, call: Call, x: object, args: list[object], keywords: dict[str, object]
    ) -> object:
        """Apply a function whose first argument is a column and whose others are constants."""
        name = functions.normalize_function_name(call.function)
        if name == "I":
            return x
        if name in functions.FACTORS:
            column = x if isinstance(x, Categorical | Dates) else self._to_column(x)
            column_name = call.args[0].column if isinstance(call.args[0], Name) else ""
            categorical = factors.declare_factor(column_name, column)
            return _invoke_function(call, functions.FACTORS[name], [categorical, *args], keywords)
        return self._apply_stateful(call, x, args, keywords, derivative=False)

    def _apply_stateful(
        self,
        call: Call,
        x: object,
        args: list[object],
        keywords: dict[str, object],
        derivative: bool,
    ) -> Array | float | Basis:
        name = functions.normalize_function_name(call.function)
        if name != "days":
            x = self._to_doubles(self._to_column(x))
            self.require_finite(f"the argument of {name}", x)
        state = self.states.setdefault(call, {})
        transform = functions.STATEFUL[name]
        return _invoke_function(
            call, transform, [x, *args], keywords, state=state, derivative=derivative
        )

    def _test_membership(self, x: object, choices: object) -> Array:
        """Implement `x %in% choices`."""
        if _is_column(choices):
            raise ValueError("the right of %in% must list constants, as c('a', 'b') does")
        values = choices if isinstance(choices, tuple) else (_require_constant(choices),)
        if isinstance(x, Categorical) or any(isinstance(value, str) for value in values):
            return factors.match_levels(self._to_categorical(x), values).astype(float)
        numbers = self._to_doubles(x)
        return np.where(np.isnan(numbers), np.nan, np.isin(numbers, values))

    def _choose_text(self, test: object, yes: object, no: object) -> Categorical:
        return factors.choose_text(
            self._to_doubles(test), self._to_categorical(yes), self._to_categorical(no)
        )

    def _to_categorical(self, value: object) -> Categorical:
        """Convert text, or an operand that is combined with text, to a factor."""
        if isinstance(value, str | bool):
            return Categorical(
                "", np.zeros(len(self.cases.positions), int), (value,), declared=True
            )
        return (
            value
            if isinstance(value, Categorical)
            else factors.declare_factor("", self._to_column(value))
        )

    def _to_doubles(self, value: object) -> Array:
        """Convert an operand of arithmetic to doubles, because integers overflow silently."""
        if isinstance(value, Dates):
            raise build_date_column_error(value.name)
        if isinstance(value, Categorical):
            validate_factor(value, self.cases.positions, self.cases.index)
            raise ValueError(
                f"arithmetic needs numbers, not labels like {quote_names(value.levels, 3)}"
            )
        if not isinstance(value, np.ndarray | np.generic | float | bool):
            raise ValueError("arithmetic needs numbers or single columns of them")
        return np.asarray(value, dtype=float)

    def _to_column(self, value: object) -> Array:
        """Return `value` as a column, broadcasting a scalar."""
        if not isinstance(value, np.ndarray):
            value = self._to_doubles(value)
        return np.asarray(value if value.ndim else np.full(len(self.cases.positions), value))


def _invoke_function[Output](
    call: Call,
    function: Callable[..., Output],
    args: Iterable[object],
    keywords: Mapping[str, object],
    **internal_keywords: object,
) -> Output:
    """Call the implementation of `call`. A signature error names the function as it was written."""
    try:
        return function(*args, **keywords, **internal_keywords)
    except TypeError as error:
        python_name = rf"^\S*{re.escape(function.__name__)}\(\)"
        raise TypeError(re.sub(python_name, f"{call.function}()", str(error))) from None


def _is_column(value: object) -> bool:
    return isinstance(value, Categorical | Dates | Basis) or getattr(value, "ndim", 0) > 0


def _require_constant(value: object) -> object:
    if _is_column(value):
        raise ValueError("only its first argument may be a column")
    return value.item() if isinstance(value, np.ndarray | np.generic) else value
