"""Parse a constructor call, such as `Normal(0, 1)`. Only the listed constructors can be called."""

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any

from probreg import limits
from probreg.errors import InputError, make_unknown_name_error

Constructors = Mapping[str, Callable[..., object]]
_PARSE_ERRORS = (SyntaxError, TypeError, ValueError, RecursionError, MemoryError, OverflowError)


def parse_constructor_call(text: str, kind: str, constructors: Constructors, example: str) -> Any:
    """Return the object that `text` describes. `kind` and `example` appear in error messages.

    Names are case-insensitive, and a call without arguments needs no parentheses.
    """
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(
            f"The {kind} is past the limit of {limits.FORMULA_CHARACTERS:,} characters."
        )
    by_folded_name = {name.casefold(): constructor for name, constructor in constructors.items()}

    def get_constructor(name: str) -> Callable[..., object]:
        if (key := name.replace("_", "").casefold()) not in by_folded_name:
            raise make_unknown_name_error(kind, name, constructors)
        return by_folded_name[key]

    try:
        return _evaluate_node(ast.parse(text.strip(), mode="eval").body, get_constructor)
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        raise InputError(
            f"Cannot read the {kind} {text[:200]!r}: {error}. Write it as in Python: {example}."
        ) from None


def _evaluate_node(node: ast.expr | None, lookup: Callable[[str], Callable[..., object]]) -> Any:
    """Evaluate `node`, calling only the constructors that `lookup` returns for its names."""
    match node:
        case ast.Name(id="inf"):
            return math.inf
        case ast.Name(id=name):
            return lookup(name)()
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            kwargs = {str(item.arg): _evaluate_node(item.value, lookup) for item in keywords}
            return lookup(name)(*(_evaluate_node(arg, lookup) for arg in args), **kwargs)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate_node(item, lookup) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {_evaluate_node(k, lookup): _evaluate_node(v, lookup) for k, v in pairs}
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("only listed names, numbers, lists and mappings may appear")
