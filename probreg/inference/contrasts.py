"""Contrasts: linear combinations of the coefficients, parsed from text or given as a mapping."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from probreg import limits
from probreg.adapters.linear_combination import (
    ConfidenceDistribution,
    JointTest,
    LinearCombination,
    StatisticArrays,
)
from probreg.errors import InputError, make_unknown_name_error, require_choice, require_number
from probreg.inference.estimates import (
    Estimand,
    EstimateTable,
    require_quantity_limit,
    summarize_with_tests,
    tabulate_estimates,
)
from probreg.linalg.arrays import Array
from probreg.reconciliation.fit_group import FitGroup

type Contrast = str | Mapping[str, float]

_SYNTAX_HINT = (
    "Write a sum of terms, each times a number, as in 'g[T.b] - g[T.c]' or '(a + b) / 2'."
)
_EQUATION_NOTE = (
    "For an equation, the estimate is its left side minus its right side. The reconciliation "
    "omits the constant."
)
_NO_JOINT_TEST_NOTE = (
    "A joint test is nan if the equations contradict each other, or if their covariance is "
    "singular, as with too few clusters."
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ANY_NAME = r"[\w.]+(?:\([^()]*\))?(?:\[[^\]]*\])?"


def estimate_contrasts(group: FitGroup, contrasts: Contrast | Sequence[Contrast]) -> EstimateTable:
    """Estimate one or more contrasts. Several estimable contrasts are also tested jointly."""
    specifications: Sequence[object] = (
        contrasts if isinstance(contrasts, list | tuple) and contrasts else [contrasts]
    )
    require_quantity_limit(len(specifications))
    design = group.design
    parsed = [
        _resolve_contrast(specification, design.encoder.full_encoder.terms)
        for specification in specifications
    ]
    labels, rows, constants = (np.array(part) for part in zip(*parsed, strict=True))
    fitted_rows, is_estimable = design.encoder.restrict_rows(rows)
    tests = (
        _compute_joint_tests(group, fitted_rows, constants)
        if len(rows) > 1 and is_estimable.all()
        else {}
    )
    notes = [_EQUATION_NOTE] if constants.any() else []
    if any(np.isnan(test.statistic) for test in tests.values()):
        notes.append(_NO_JOINT_TEST_NOTE)
    estimand = Estimand(
        "Contrasts",
        f"contrast in {design.encoder.response}",
        rows,
        labels.tolist(),
        {"contrast": labels.tolist()},
        notes=notes,
        summarize=partial(_summarize_with_constants, constants=constants[is_estimable]),
        joint_tests=tests,
    )
    return tabulate_estimates(group, estimand)


def _summarize_with_constants(
    distribution: LinearCombination, level: float, constants: Array
) -> StatisticArrays:
    if isinstance(distribution, ConfidenceDistribution):
        return summarize_with_tests(distribution.shift(constants), level)
    statistics = summarize_with_tests(distribution, level)
    prob_positive = np.where(
        constants, 1 - distribution.compute_cdf(-constants), statistics["prob_positive"]
    )
    shifted = {name: statistics[name] + constants for name in ("estimate", "lower", "upper")}
    return statistics | shifted | {"prob_positive": prob_positive}


def _compute_joint_tests(group: FitGroup, rows: Array, constants: Array) -> dict[str, JointTest]:
    # Equations that contradict each other have a higher rank with their constants, and no test.
    rank = int(np.linalg.matrix_rank(np.column_stack([rows, constants])))
    distributions = {
        name: fit.adapter.estimate_combination(rows) for name, fit in group.fits.items()
    }
    return {
        name: distribution.shift(constants).compute_joint_test(rank)
        for name, distribution in distributions.items()
        if isinstance(distribution, ConfidenceDistribution)
    }


def _format_weights(weights: Mapping[str, float]) -> str:
    parts = (
        f"{'-' if weight < 0 else '+'} {abs(weight):.4g}*{term}" for term, weight in weights.items()
    )
    return " ".join(parts).replace(" 1*", " ").removeprefix("+ ")


def _resolve_contrast(specification: object, terms: Sequence[str]) -> tuple[str, Array, float]:
    """Return a contrast's label, the weight of each term, and its constant."""
    weights, constant = np.zeros(len(terms)), 0.0
    if isinstance(specification, Mapping):
        for term, weight in specification.items():
            index = terms.index(require_choice("term", term, terms))
            weights[index] = require_number(f"The weight of {term!r}", weight)
        label = _format_weights(specification)
    elif isinstance(specification, str) and len(specification) <= limits.FORMULA_CHARACTERS:
        label, (weights, constant) = (
            " ".join(specification.split()),
            _parse_contrast(specification, terms),
        )
    else:
        raise InputError(
            f"A contrast is a short text, or a mapping from term to weight. {_SYNTAX_HINT}"
        )
    if not weights.any():
        raise InputError(
            f"The contrast {specification!r} gives no weight to any term. {_SYNTAX_HINT}"
        )
    return label, weights, constant


def _parse_contrast(text: str, terms: Sequence[str]) -> tuple[Array, float]:
    """Return the weights and the constant of `text`.

    Terms are replaced by placeholders for Python's parser. Nothing is executed.
    """
    # A term may be spaced in any way: I(x**2) is I(x ** 2).
    term_indices = {"".join(term.split()): i for i, term in enumerate(terms)}
    term_pattern = "|".join(
        r"\s*".join(map(re.escape, term)) for term in sorted(term_indices, key=len, reverse=True)
    )

    def substitute_placeholder(match: re.Match[str]) -> str:
        if match["other"]:
            error = make_unknown_name_error("term", match["other"], terms)
            raise InputError(f"{error} A baseline level has no term: differences() compares all.")
        if (term := match["term"]) is None:
            return match.group()
        return f"t{terms.index(term) if term in terms else term_indices[''.join(term.split())]}"

    token_pattern = (
        rf"(?P<term>{term_pattern})(?![\w.\[:(])|{_NUMBER}|(?P<other>{_ANY_NAME}(?::{_ANY_NAME})*)"
    )
    left, equals, right = re.sub(
        token_pattern, substitute_placeholder, text.replace("−", "-")
    ).partition("=")
    try:
        source = f"({left}) - ({right.removeprefix('=')})" if equals else f"({left})"
        return _evaluate_linear_form(ast.parse(source, mode="eval").body, len(terms))
    except SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError:
        raise InputError(
            f"The contrast {text!r} is not linear in the terms. {_SYNTAX_HINT}"
        ) from None


def _evaluate_linear_form(node: ast.expr, column_count: int) -> tuple[Array, float]:
    """Return the weight of each term, and the constant. Raise SyntaxError if not linear."""
    match node:
        case ast.Constant(value=int() | float() as value) if np.isfinite(float(value)):
            return np.zeros(column_count), float(value)
        case ast.Name(id=placeholder):
            return np.eye(1, column_count, int(placeholder.removeprefix("t")))[0], 0.0
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as op, operand=operand):
            sign = ast.Add() if isinstance(op, ast.UAdd) else ast.Sub()
            return _evaluate_linear_form(ast.BinOp(ast.Constant(0), sign, operand), column_count)
        case ast.BinOp(left=left, op=operator, right=right):
            (a, a0), (b, b0) = (
                _evaluate_linear_form(left, column_count),
                _evaluate_linear_form(right, column_count),
            )
            match operator:
                case ast.Add():
                    return a + b, a0 + b0
                case ast.Sub():
                    return a - b, a0 - b0
                case ast.Mult() if not (a.any() and b.any()):
                    return a * b0 + b * a0, a0 * b0
                case ast.Div() if not b.any():
                    return a * (1 / b0), a0 / b0
    raise SyntaxError
