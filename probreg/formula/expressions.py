"""Parse a formula's variables, such as log(x + 1), to syntax trees. No code is executed."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probreg import limits
from probreg.errors import InputError
from probreg.io.columns import normalize_name


@dataclass(frozen=True)
class Name:
    column: str


@dataclass(frozen=True)
class Constant:
    value: bool | float | str


@dataclass(frozen=True)
class Call:
    """An allowed function or an operator, applied to other expressions."""

    function: str
    args: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()

    def bind_arguments(self, *parameters: str) -> dict[str, Expression]:
        """Return the arguments by name, given the names of the positional `parameters`."""
        return dict([*zip(parameters, self.args, strict=False), *self.keywords])


Expression = Name | Constant | Call


class Token(NamedTuple):
    kind: str
    text: str


_TOKEN = re.compile(
    r"""\s*(?:
      (?P<quoted>`[^`]+`)
    | (?P<string>"[^"\\\n]*"|'[^'\\\n]*')
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>\.?[^\W\d][\w.\u0300-\u036f]*)
    | (?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|[-+*/:^~|&!<>=%(){}\[\],.])
    | (?P<other>\w+|\S)
    )""",
    re.VERBOSE,
)
# R's operators, and their substitutes for Python's parser.
_TO_PYTHON = {
    "^": "**", "%%": "%", "%/%": "//", "%in%": "@", ":": "<<",
    "&": "and", "|": "or", "!": "not", "~": "not", "{": "(", "}": ")",
}  # fmt: skip
_LABEL_OPERATORS = {" and ": " & ", " or ": " | ", "not ": "!", " @ ": " %in% ", " << ": ":"}
_TO_R = {
    "**": "^", "%": "%%", "//": "%/%", "True": "TRUE", "False": "FALSE", ",": ", ",
    "{": "I(", "}": ")", "[": "c(", "]": ")",
}  # fmt: skip
# R's precedence, from highest: power, unary sign, colon, these %-operators, then * and /.
_HIGH_PRECEDENCE = {"%%", "%/%", "%in%", ":"}
_SPACED_OPERATORS = {"+", "-", "*", "<", "<=", ">", ">=", "==", "!=", "&", "|", "=", "%in%"}
_LOW_PRECEDENCE = {*_SPACED_OPERATORS, "/", "%", "//", "!", "~", ","} - _HIGH_PRECEDENCE
_BOOLEANS = {"TRUE": "True", "FALSE": "False", "True": "True", "False": "False"}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%",
    ast.FloorDiv: "//", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==",
    ast.NotEq: "!=", ast.And: "&", ast.Or: "|", ast.Not: "!", ast.USub: "negative",
    ast.UAdd: "as.numeric", ast.MatMult: "%in%", ast.LShift: "seq",
}  # fmt: skip
_DEPTH_CHANGES = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_MAX_DEPTH = 200  # of a chain such as a + b + c + ..., whose tree is deep without brackets
_PLACEHOLDER = re.compile(r"\bv[0-9]+\b")


def tokenize_formula(text: str) -> list[Token]:
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters; the maximum is "
            f"{limits.FORMULA_CHARACTERS:,}. Use 'y ~ .' for all other columns."
        )
    tokens, depth = [], 0
    for match in _TOKEN.finditer(text.rstrip()):
        token = Token(str(match.lastgroup), match.group().lstrip())
        if token.kind == "other":
            raise InputError(
                f"Cannot read {token.text!r} in the formula. Put a column name that has spaces "
                "or symbols, or starts with a digit, in backticks, as in `body mass (g)`."
            )
        depth += get_depth_change(token)
        if depth > limits.FORMULA_NESTING:
            raise InputError(
                f"The bracket depth of the formula exceeds the limit of {limits.FORMULA_NESTING}. "
                "Compute the column beforehand."
            )
        if depth < 0:
            break
        tokens.append(token)
    if depth:
        raise InputError("The brackets in the formula do not match. Close each one that opens.")
    return tokens


def get_depth_change(token: Token) -> int:
    """Return 1 for an opening bracket, −1 for a closing one, and otherwise 0."""
    return _DEPTH_CHANGES.get(token.text, 0)


def parse_expression(tokens: Sequence[Token]) -> tuple[str, Expression]:
    """Return the variable's label, with formulaic's spacing, and its syntax tree."""
    if len(tokens) == 1:
        name = normalize_name(tokens[0].text.strip("`"))
        return name, Name(name)
    placeholders = {f"v{index}": token.text for index, token in enumerate(tokens)}
    try:
        tree = ast.parse(_translate_to_python(tokens), mode="eval").body
        expression = _convert_node(tree, placeholders, 0)
    except SyntaxError, RecursionError, MemoryError, OverflowError:
        raise InputError(
            f"Cannot read {''.join(token.text for token in tokens)[:200]!r} in the formula. A "
            "variable may contain columns, numbers, arithmetic, comparisons and the allowed "
            f"functions, nested or chained at most {_MAX_DEPTH} deep."
        ) from None
    return _format_label(tree, placeholders), expression


def format_r_label(label: str) -> str:
    """Format a variable's label as R prints it: I(x^2) for I(x ** 2)."""
    tokens, texts = tokenize_formula(label), []
    for index, (kind, text) in enumerate(tokens):
        if kind == "string":
            texts.append(f'"{text[1:-1]}"')
        elif text in _SPACED_OPERATORS and not _is_sign(tokens, index):
            texts.append(f" {text} ")
        else:
            texts.append(_TO_R.get(text, text))
    return "".join(texts)


def walk_expression(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and all its subexpressions, in preorder."""
    yield expression
    if isinstance(expression, Call):
        for argument in (*expression.args, *(value for _, value in expression.keywords)):
            yield from walk_expression(argument)


def collect_names(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Return the distinct names that `expressions` refer to, in order of appearance."""
    nodes = (node for expression in expressions for node in walk_expression(expression))
    return tuple(dict.fromkeys(node.column for node in nodes if isinstance(node, Name)))


def _translate_to_python(tokens: Sequence[Token]) -> str:
    """Translate `tokens` to Python source, with brackets where R's precedence differs."""
    texts = [_translate_token(tokens, index) for index in range(len(tokens))]
    operator_indices = [
        index for index, token in enumerate(tokens) if token.text in _HIGH_PRECEDENCE
    ]
    if len(operator_indices) > _MAX_DEPTH:
        raise RecursionError
    for index in operator_indices:
        left_stops = (
            _LOW_PRECEDENCE | (_HIGH_PRECEDENCE - {":"})
            if tokens[index].text == ":"
            else _LOW_PRECEDENCE
        )
        first = _find_operand_end(tokens, index, -1, left_stops)
        right_stops = _LOW_PRECEDENCE | (
            _HIGH_PRECEDENCE if tokens[index].text == ":" else _HIGH_PRECEDENCE - {":"}
        )
        last = _find_operand_end(tokens, index, +1, right_stops)
        texts[first] = f"({texts[first]}"
        texts[last] = f"{texts[last]})"
    return " ".join(texts)


def _find_operand_end(tokens: Sequence[Token], index: int, step: int, stops: set[str]) -> int:
    """Return the index of the far end of an operand of the operator at `index`.

    The scan moves by `step` until it reaches one of `stops` or the enclosing bracket.
    """
    depth = 0
    while True:
        index += step
        depth += step * get_depth_change(tokens[index])
        is_stop = depth == 0 and tokens[index].text in stops and not _is_sign(tokens, index)
        if depth < 0 or is_stop:
            return index - step


def _is_sign(tokens: Sequence[Token], index: int) -> bool:
    """Return whether the token at `index` is a unary + or -."""
    previous = tokens[index - 1]
    follows_value = previous.kind != "symbol" or get_depth_change(previous) < 0
    return tokens[index].text in ("+", "-") and not follows_value


def _format_label(tree: ast.expr, placeholders: dict[str, str]) -> str:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult | ast.LShift):
            node.left, node.right = _add_brackets(node.left), _add_brackets(node.right)
    label = ast.unparse(tree)
    for python_operator, r_operator in _LABEL_OPERATORS.items():
        label = label.replace(python_operator, r_operator)
    label = re.sub(r"%in% \((-?\w+:-?\w+)\)", r"%in% \1", label)  # a range needs no brackets
    return _PLACEHOLDER.sub(lambda match: _normalize_quotes(placeholders[match.group()]), label)


def _add_brackets(node: ast.expr) -> ast.expr:
    """Bracket arithmetic next to %in% or a colon: `ast.unparse` applies Python's precedence."""
    return ast.Call(ast.Name(""), [node], []) if isinstance(node, ast.BinOp) else node


def _translate_token(tokens: Sequence[Token], index: int) -> str:
    """Translate one token. A name or a string becomes a placeholder, which is safe to parse."""
    kind, text = tokens[index]
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if text in ("T", "F") and tokens[index - 1].text == "=":
        return str(text == "T")
    return f"v{index}" if kind in ("name", "quoted", "string") else _TO_PYTHON.get(text, text)


def _normalize_quotes(text: str) -> str:
    return repr(text[1:-1]) if text[0] in "'\"" else text


def _convert_node(node: ast.AST, placeholders: dict[str, str], depth: int) -> Expression:
    """Convert Python's syntax tree to an `Expression`. Any other syntax raises SyntaxError."""
    if depth > _MAX_DEPTH:
        raise RecursionError

    def convert_children(*nodes: ast.AST) -> tuple[Expression, ...]:
        return tuple(_convert_node(child, placeholders, depth + 1) for child in nodes)

    match node:
        case ast.Constant(value=int() | float() as value):
            return Constant(value if isinstance(value, bool) else float(value))
        case ast.Name(id=key):
            return _parse_leaf(placeholders[key])
        case (
            ast.BinOp(left=left, op=op, right=right)
            | ast.Compare(left=left, ops=[op], comparators=[right])
        ) if type(op) in _OPERATORS:
            return Call(_OPERATORS[type(op)], convert_children(left, right))
        case ast.UnaryOp(op=op, operand=operand):
            return Call(_OPERATORS[type(op)], convert_children(operand))
        case ast.BoolOp(op=op, values=values):
            return Call(_OPERATORS[type(op)], convert_children(*values))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return Call("c", convert_children(*items))
        case ast.Call(func=ast.Name(id=key), args=args, keywords=keywords):
            if placeholders[key] == "Q" and len(args) == 1 and isinstance(args[0], ast.Name):
                return Name(normalize_name(placeholders[args[0].id].strip("'\"")))
            if all(keyword.arg for keyword in keywords):
                names = [placeholders[str(keyword.arg)] for keyword in keywords]
                pairs = zip(
                    names, convert_children(*(keyword.value for keyword in keywords)), strict=True
                )
                return Call(placeholders[key], convert_children(*args), tuple(pairs))
    raise SyntaxError


def _parse_leaf(text: str) -> Expression:
    if text[0] in "'\"":
        return Constant(normalize_name(text[1:-1]))
    return Name(normalize_name(text.strip("`")))
