"""Parse a formula to its response, its variables, and the terms that are their products."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

from probreg import limits
from probreg.errors import InputError, require_counts
from probreg.formula.expressions import (
    Expression,
    Name,
    Token,
    collect_names,
    format_r_label,
    get_depth_change,
    parse_expression,
    tokenize_formula,
)
from probreg.formula.functions import CONSTANTS, require_allowed_functions
from probreg.formula.term_algebra import (
    POWER_OPERATORS,
    PRECEDENCE,
    Product,
    check_term_count,
    expand_terms,
)
from probreg.io.columns import match_column_name, normalize_name

_EXAMPLE = "Write it as 'y ~ x1 + x2'."


@dataclass(frozen=True)
class Variable:
    label: str
    expression: Expression
    braced: bool = False  # written as {x**2}, formulaic's form of I(x**2)


Element = Variable | str  # a str is an operator, a bracket, a dot, 0 or 1


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    response: Variable
    variables: tuple[Variable, ...]
    terms: tuple[Product, ...]  # each a tuple of indices into `variables`
    intercept: bool
    mentioned_names: tuple[str, ...]  # every name on the right, those of removed terms included
    first_mentions: tuple[int, ...]  # each variable's rank in order of appearance in `text`

    def sort_by_appearance(self, variables: Iterable[int]) -> list[int]:
        """Sort the indices `variables` in order of first appearance in the text."""
        return sorted(variables, key=self.first_mentions.__getitem__)

    def format_term(self, term: Product) -> str:
        """Format `term` as R prints it: in x + g:x the second term is x:g."""
        variables = (self.variables[i] for i in self.sort_by_appearance(term))
        return ":".join(
            _format_variable(variable)
            if isinstance(variable.expression, Name)
            else format_r_label(_format_variable(variable))
            for variable in variables
        )

    @cached_property
    def predictor_names(self) -> tuple[str, ...]:
        return collect_names(variable.expression for variable in self.variables)

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return collect_names([self.response.expression])


def parse_formula(
    text: object, dot_columns: Sequence[str], column_names: Sequence[str] = ()
) -> Formula:
    """Parse a formula in which a dot expands to `dot_columns`.

    A name that differs only in case from one of `column_names` is replaced by it.
    """
    if not isinstance(text, str):
        raise InputError(f"The formula must be text, not a {type(text).__name__}. {_EXAMPLE}")
    return _parse_cached(text, tuple(dot_columns) if "." in text else (), tuple(column_names))


def parse_variable(text: str) -> tuple[Variable, tuple[str, ...]]:
    """Parse one expression, such as sin(x) + 1. Also return the names that it refers to."""
    tokens = tokenize_formula(f"({text})")
    try:
        _, expression = parse_expression(tokens)
    except InputError:
        raise InputError(
            f"Cannot read the expression {text!r}. It may contain columns, numbers, arithmetic, "
            "comparisons (== for equality) and the allowed functions."
        ) from None
    require_allowed_functions(expression)
    return Variable(text, expression), collect_names([expression])


def expand_formulas(
    formulas: object, degrees: Iterable[int] | None, columns: Sequence[str]
) -> dict[int | str, str]:
    """Return `formulas` keyed by their text or, with `degrees`, polynomials keyed by degree."""
    if degrees is not None:
        valid_degrees = require_counts("degrees", degrees, 0, limits.BASIS_COLUMNS)
        return {degree: _replace_degree(formulas, degree, columns) for degree in valid_degrees}
    sequence = formulas if isinstance(formulas, list | tuple) and formulas else [formulas]
    texts = [parse_formula(text, columns).text for text in sequence]
    return {text: text for text in texts}


def _replace_degree(text: object, degree: int, columns: Sequence[str]) -> str:
    """Return the formula with its first term, x or poly(x, k), replaced by poly(x, degree)."""
    formula = parse_formula(text, columns)
    if not formula.terms or any((0 in term) != (term == (0,)) for term in formula.terms):
        raise InputError(
            f"To sweep the degree, the formula's first term must be the variable to raise, and "
            f"in no interaction: 'y ~ x' or 'y ~ x + group', not {text!r}."
        )
    variable_texts = [_format_variable(variable) for variable in formula.variables]
    polynomial = re.fullmatch(r"poly\((.+), (?:degree=)?\d+(, raw=\w+)?\)", variable_texts[0])
    variable, options = polynomial.groups("") if polynomial else (variable_texts[0], "")
    terms = [f"poly({variable}, {degree}{options})"] if degree else []
    terms += [":".join(variable_texts[index] for index in term) for term in formula.terms[1:]]
    rhs = " + ".join(terms or ["1"]) + ("" if formula.intercept else " - 1")
    return f"{_format_variable(formula.response)} ~ {rhs}"


def _format_variable(variable: Variable) -> str:
    """Format `variable` as formula text that parses to the same variable."""
    if isinstance(variable.expression, Name):
        column = variable.expression.column
        return column if column.replace(".", "_").isidentifier() else f"`{column}`"
    return f"{{{variable.label}}}" if variable.braced else variable.label


@lru_cache(maxsize=256)
def _parse_cached(
    text: str, dot_columns: tuple[str, ...], column_names: tuple[str, ...]
) -> Formula:
    tokens = list(_match_column_case(tokenize_formula(text), column_names))
    response, rhs = _split_at_tilde(tokens)
    response_columns = {
        match_column_name(name, column_names) for name in collect_names([response.expression])
    }
    dot_variables = [
        Variable(column, Name(column)) for column in dot_columns if column not in response_columns
    ]
    all_variables = _collect_variables(rhs, dot_variables)
    index_by_expression = {
        variable.expression: old_index for old_index, variable in enumerate(all_variables)
    }
    products, intercept = expand_terms(
        [
            index_by_expression[element.expression] if isinstance(element, Variable) else element
            for element in rhs
        ],
        dot=[index_by_expression[variable.expression] for variable in dot_variables]
        if "." in rhs
        else [],
    )
    used_indices = tuple(dict.fromkeys(chain(*products)))
    if index_by_expression.get(response.expression) in used_indices:
        raise InputError(f"The response {response.label!r} is also a predictor. Remove it there.")
    if not products and not intercept:
        raise InputError("The formula has no terms. Add a predictor, or keep the intercept: y ~ 1.")
    new_indices = {old_index: index for index, old_index in enumerate(used_indices)}
    terms = tuple(tuple(new_indices[old_index] for old_index in product) for product in products)
    mentioned = collect_names(
        element.expression for element in rhs if isinstance(element, Variable)
    )
    variables = tuple(all_variables[old_index] for old_index in used_indices)
    return Formula(text, response, variables, terms, intercept, mentioned, used_indices)


def _split_at_tilde(tokens: Sequence[Token]) -> tuple[Variable, list[Element]]:
    """Return the response and the validated elements of the right-hand side."""
    tilde = next((index for index, token in enumerate(tokens) if token.text == "~"), 0)
    if not 0 < tilde < len(tokens) - 1:
        raise InputError(f"The formula needs a response, a ~ and predictors. {_EXAMPLE}")
    if sum(map(get_depth_change, tokens[:tilde])):
        raise InputError(f"Give the formula alone, with no call such as lm() around it. {_EXAMPLE}")
    response, *extra = _iter_elements(tokens[:tilde])
    if extra or not isinstance(response, Variable):
        raise InputError(
            "The left of the ~ must be one response. Put arithmetic in I(), as in I(y - z), and "
            "a name with spaces or symbols in backticks, as in `body mass (g)`."
        )
    rhs = list(_iter_elements(tokens[tilde + 1 :]))
    for previous, element, following in zip(["+", *rhs], rhs, [*rhs[1:], "+"], strict=False):
        if isinstance(element, Variable):
            _validate_variable_context(previous, element, following)
        else:
            _validate_symbol_context(previous, element, following)
    return response, rhs


def _match_column_case(tokens: Sequence[Token], column_names: Sequence[str]) -> Iterator[Token]:
    """Give names the case of the data's columns, so that a dot or a minus treats x and X as one."""
    exact_names = {*column_names, *CONSTANTS, "TRUE", "FALSE", "True", "False"}
    for token, following in zip(tokens, [*tokens[1:], Token("", "")], strict=False):
        name = normalize_name(token.text.strip("`"))
        if (
            token.kind not in ("name", "quoted")
            or following.text in ("(", "=")
            or name in exact_names
        ):
            yield token
        else:
            column_name = match_column_name(name, column_names)
            yield Token(token.kind, f"`{column_name}`" if token.kind == "quoted" else column_name)


def _iter_elements(tokens: Sequence[Token]) -> Iterator[Element]:
    """Group `tokens` into variables and, between them, the symbols of the term algebra."""
    start = 0
    while start < len(tokens):
        token, end = tokens[start], start + 1
        is_call = token.kind == "name" and end < len(tokens) and tokens[end].text == "("
        if is_call or token.text == "{":
            depth, end = 1, start + (2 if is_call else 1)  # just inside the opening bracket
            while depth:
                depth, end = depth + get_depth_change(tokens[end]), end + 1
        if token.kind in ("name", "quoted") or token.text == "{":
            variable = Variable(*parse_expression(tokens[start:end]), token.text == "{")
            require_allowed_functions(variable.expression)
            yield variable
        else:
            yield token.text
        start = end


def _collect_variables(
    elements: Sequence[Element], dot_variables: Sequence[Variable]
) -> list[Variable]:
    """Return the distinct variables in order of appearance. A dot expands to `dot_variables`."""
    check_term_count(len(dot_variables) * elements.count("."))
    variables: dict[Expression, Variable] = {}
    for element in elements:
        for variable in dot_variables if element == "." else [element]:
            if isinstance(variable, Variable):
                variables.setdefault(variable.expression, variable)
    return list(variables.values())


def _validate_variable_context(previous: Element, variable: Variable, following: Element) -> None:
    label = variable.label
    if isinstance(following, Variable):
        raise InputError(
            f"The formula has no operator between {label!r} and {following.label!r}. Join terms "
            f"with +, or put a name with spaces in backticks: `{label} {following.label}`."
        )
    if previous in POWER_OPERATORS:
        raise InputError(f"A power belongs inside I(), as in I(2**{label}).")
    if following in POWER_OPERATORS:
        raise InputError(
            f"In a formula, {label}{following}2 crosses a term with itself, so the power would "
            f"be lost. Write I({label}**2), or poly({label}, 2)."
        )


def _validate_symbol_context(previous: Element, symbol: str, following: Element) -> None:
    if symbol in ("*", ":") and isinstance(previous, Variable) and previous == following:
        raise InputError(
            f"In a formula, {previous.label}{symbol}{previous.label} crosses a term with itself, "
            f"so the square would be lost. Write I({previous.label}**2)."
        )
    if previous in POWER_OPERATORS:
        if not re.fullmatch("[1-9][0-9]?", symbol) or following in POWER_OPERATORS:
            raise InputError(
                f"After {previous} give the order of interactions, as in (a + b + c)**2."
            )
    elif symbol == "|":
        raise InputError("Random effects such as (1 | g) are not supported. Use g as a factor.")
    elif symbol in ("0", "1"):
        if {previous, following} & {"*", "/", ":", "**", "^", "%in%"}:
            raise InputError(f"Arithmetic with {symbol} belongs inside I(), as in I(1 / x).")
    elif symbol not in {*PRECEDENCE, ".", "(", ")"}:
        raise InputError(
            f"{symbol!r} is not allowed between the terms of a formula. Put arithmetic and "
            "comparisons inside I(), as in I(2 * x), and names with symbols in backticks."
        )
