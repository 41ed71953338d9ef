"""R's algebra of terms: a * b is a + b + a:b, and so on. A term is a product of variables."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain

from probreg import limits
from probreg.errors import InputError

Product = tuple[int, ...]  # indices of variables, in the order of the column names
Sum = dict[frozenset[int], Product]  # ordered, and with a:b the same term as b:a

PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 5, "**": 5}
POWER_OPERATORS = ("^", "**")
_MAX_PRODUCT_COUNT = 30_000  # in one step of raising a sum to a power


def expand_terms(elements: Sequence[int | str], dot: Sequence[int]) -> tuple[list[Product], bool]:
    """Return the terms in order of degree, and whether the model has an intercept.

    `elements` are indices of variables, and the symbols between them. A dot is the sum of `dot`.
    """
    parser = _TermParser(elements, dot)
    terms = parser.parse_sum(is_negated=False)
    if parser.elements:
        raise _build_syntax_error()
    return sorted(terms.values(), key=len), parser.intercept


class _TermParser:
    """A precedence-climbing parser. The last 0 or 1, at any depth, determines the intercept."""

    def __init__(self, elements: Sequence[int | str], dot: Sequence[int]) -> None:
        self.elements, self.dot, self.intercept = deque(elements), dot, True

    def parse_sum(self, is_negated: bool, min_precedence: int = 1) -> Sum:
        """Parse operators of at least `min_precedence`. `is_negated` is true under a minus."""
        left = self._parse_operand(is_negated)
        while self.elements and PRECEDENCE.get(str(self.elements[0]), 0) >= min_precedence:
            operator = str(self._take_element())
            if operator in POWER_OPERATORS:
                left = _expand_power(left, int(self._take_element()))
            else:
                right = self.parse_sum(is_negated != (operator == "-"), PRECEDENCE[operator] + 1)
                left = _apply_operator(operator, left, right)
        return left

    def _parse_operand(self, is_negated: bool) -> Sum:
        signs = []
        while (element := self._take_element()) in ("+", "-"):
            signs.append(element)
        terms = self._parse_atom(element, is_negated != (signs.count("-") % 2 == 1))
        if "-" not in signs:
            return terms
        if terms and self.elements and PRECEDENCE.get(str(self.elements[0]), 0) > PRECEDENCE["-"]:
            raise InputError("A leading minus has no terms to remove from. Put it after them.")
        return {}

    def _parse_atom(self, element: int | str, is_negated: bool) -> Sum:
        if isinstance(element, int):
            return _build_sum([(element,)])
        if element == ".":
            return _build_sum((variable,) for variable in self.dot)
        if element in ("0", "1"):
            self.intercept = (element == "1") != is_negated
            return {}
        if element == "(":
            terms = self.parse_sum(is_negated)
            if self._take_element() == ")":
                return terms
        raise _build_syntax_error()

    def _take_element(self) -> int | str:
        if not self.elements:
            raise _build_syntax_error()
        return self.elements.popleft()


def _apply_operator(operator: str, left: Sum, right: Sum) -> Sum:
    """Apply a binary operator. A sum or a difference mutates `left`, to take linear time."""
    if operator == "+":
        left.update({key: term for key, term in right.items() if key not in left})
        check_term_count(len(left))
        return left
    if operator == "-":
        for key in right:
            left.pop(key, None)
        return left
    if not left:
        raise InputError(f"No term precedes the {operator}, so the terms after it would be lost.")
    if operator == "%in%":
        return _multiply_terms([_join_variables(right)], left.values())
    if operator == "/":
        return _apply_operator("+", left, _multiply_terms([_join_variables(left)], right.values()))
    check_term_count(len(left) * len(right))
    products = _multiply_terms(left.values(), right.values())
    return (
        products
        if operator == ":"
        else _apply_operator("+", _apply_operator("+", left, right), products)
    )


def _expand_power(base: Sum, order: int) -> Sum:
    """Return the terms of `base` and their interactions up to `order`."""
    if len(base) < 2:
        raise InputError("A power of one term would be lost. Write it as I(x**2).")
    crossed = base
    for _ in range(min(order, len(base)) - 1):
        check_term_count(len(base) * len(crossed), _MAX_PRODUCT_COUNT)
        crossed = _multiply_terms(base.values(), crossed.values())
    return crossed


def _join_variables(terms: Sum) -> Product:
    """Return the interaction of all the variables in `terms`."""
    return tuple(dict.fromkeys(chain(*terms.values())))


def _multiply_terms(firsts: Iterable[Product], seconds: Iterable[Product]) -> Sum:
    return _build_sum(tuple(dict.fromkeys(a + b)) for a in firsts for b in seconds)


def _build_sum(products: Iterable[Product]) -> Sum:
    terms: Sum = {}
    for product in products:
        if len(product) > limits.INTERACTION_ORDER:
            raise InputError(
                f"The formula has an interaction of more than {limits.INTERACTION_ORDER} "
                "variables, which is the limit. Use (a + b + c)**2 for low orders, or "
                "I(a * b * c) for a product."
            )
        terms.setdefault(frozenset(product), product)
    check_term_count(len(terms))
    return terms


def check_term_count(count: int, max_count: int = limits.WIDE_COLUMNS) -> None:
    if count > max_count:
        raise InputError(
            f"The expanded formula exceeds the limit of {limits.WIDE_COLUMNS:,} design columns. "
            "Use fewer variables or interactions."
        )


def _build_syntax_error() -> InputError:
    return InputError(
        "An operator in the formula lacks a term on one side, or two terms lack an operator "
        "between them. Write it as 'y ~ x1 + x2'."
    )
