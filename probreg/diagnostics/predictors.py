"""Which predictor a rejected test points to, and what the formula already does with it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.design.terms import list_terms
from probreg.diagnostics.linearity import Projection, has_three_values, run_added_columns_test
from probreg.diagnostics.null_distributions import SIGNIFICANCE_LEVEL
from probreg.diagnostics.residual_tests import (
    ResidualTest,
    compute_added_basis,
    compute_orthonormal_basis,
)
from probreg.formula.expressions import Call, Expression, collect_names
from probreg.linalg.arrays import compute_squared_norms

_AFFINE_FUNCTIONS = {"I", "center", "scale", "as.numeric", "negative", "+", "-"}


@dataclass(frozen=True)
class Predictor:
    """A column of the data, with all its powers, spline columns or levels."""

    variables: frozenset[str]  # more than one for a term such as I(a / b)
    columns: list[int]  # of the design matrix
    interaction_columns: list[int]
    is_numeric: bool
    has_curve: bool

    @property
    def name(self) -> str:
        return ":".join(sorted(self.variables))


def list_predictors(design: Design) -> list[Predictor]:
    """Group the terms by the variables that they read. An interaction belongs to its operands."""
    blocks: dict[frozenset[str], list[int]] = {}
    for term in list_terms(design):
        if term.columns:
            blocks.setdefault(term.input_columns, []).extend(term.columns)
    encoder, factors = design.encoder, design.encoder.factor_columns
    formula_variables = encoder.formula.variables if isinstance(encoder, FormulaEncoder) else ()
    expressions = [variable.expression for variable in formula_variables]
    transformed = set(collect_names(item for item in expressions if not _is_affine(item)))
    products = {variables: columns for variables, columns in blocks.items() if len(variables) > 1}
    return [
        Predictor(
            variables,
            columns,
            [
                index
                for other, indices in products.items()
                if other > variables
                for index in indices
            ],
            is_numeric=not variables <= factors,
            has_curve=bool(variables & transformed - factors),
        )
        for variables, columns in blocks.items()
        if len(variables) < 2 or not any(other < variables for other in blocks)
    ]


def _is_affine(expression: Expression) -> bool:
    if not isinstance(expression, Call):
        return True
    operands = [operand for operand in expression.args if collect_names([operand])]
    is_scaling = expression.function == "*" and len(operands) == 1
    is_scaling |= expression.function == "/" and not collect_names(expression.args[1:])
    return (is_scaling or expression.function in _AFFINE_FUNCTIONS) and all(
        map(_is_affine, operands)
    )


def can_add_interaction(predictors: list[Predictor], suspect: Predictor | None) -> bool:
    """Return whether `suspect`, or any predictor if it is None, lacks an interaction."""
    return any(
        first is not second and not {*first.interaction_columns} & {*second.interaction_columns}
        for first in ([suspect] if suspect else predictors)
        for second in predictors
    )


def find_nonlinear_predictor(
    predictors: list[Predictor], projection: Projection, seed: int
) -> Predictor | None:
    """Return the predictor whose square and cube reduce RSS the most, if that is significant."""
    x, first_index = projection.rows.x, projection.rows.intercept

    def compute_reductions() -> Iterator[tuple[float, int, Predictor]]:
        for predictor in predictors:
            for index in predictor.columns if predictor.is_numeric else ():
                if has_three_values(column := x[:, index - first_index].astype(float)):
                    added = compute_added_basis(projection.basis, projection.compute_powers(column))
                    yield (
                        float(compute_squared_norms(projection.residuals @ added)),
                        index,
                        predictor,
                    )

    if not (reductions := list(compute_reductions())):
        return None
    _, index, predictor = max(reductions)
    powers = projection.compute_powers(x[:, index - first_index].astype(float))
    tests = (run_added_columns_test("", projection, z, seed) for z in (powers, powers[:, :1]))
    is_significant = len(predictors) == 1 or any(
        isinstance(test, ResidualTest) and test.p_value <= SIGNIFICANCE_LEVEL for test in tests
    )
    return predictor if is_significant else None


def find_heteroskedastic_predictor(
    predictors: list[Predictor], projection: Projection
) -> Predictor | None:
    """Return the predictor with the most significant Breusch-Pagan test of its own, if any is."""
    rows = projection.rows
    squares = (projection.residuals / np.abs(projection.residuals).max()) ** 2
    z = (squares - squares.mean()) / squares.std()

    def compute_normal_score(predictor: Predictor) -> float:
        columns = rows.x[:, np.array(predictor.columns) - rows.intercept].astype(float)
        added = compute_orthonormal_basis(columns - columns.mean(axis=0))
        if not (df := added.shape[1]):
            return -np.inf
        # The Wilson-Hilferty transformation orders χ² statistics whose p-values underflow.
        variance = 2 / (9 * df)
        return float(
            (np.cbrt(compute_squared_norms(z @ added) / df) - 1 + variance) / np.sqrt(variance)
        )

    if len(predictors) < 2:
        return next(iter(predictors), None)
    scores = list(map(compute_normal_score, predictors))
    is_significant = special.ndtr(-max(scores)) <= SIGNIFICANCE_LEVEL
    return predictors[int(np.argmax(scores))] if is_significant else None
