"""Polynomials, splines and radial basis functions, and encoding with 0 or 1 training rows."""

import formulaic
import mpmath
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.formula import model_matrix
from probreg.formula.evaluator import Evaluator
from probreg.formula.functions import is_stateful
from probreg.formula.parser import parse_formula
from probreg.io.columns import Categorical, format_level
from probreg.io.conversion import select_complete_cases, to_table
from tests.support import get_design

UNIFORM = np.random.default_rng(0).uniform(size=99)


def fit_design(rhs, x):
    return get_design(pr.fit(f"y ~ {rhs}", {"x": x, "y": np.cos(np.arange(len(x)))}, backend="mle"))


def compute_exact_polynomials(x, degree, new):
    """Gram-Schmidt on the powers of x, in 300 digits, evaluated at `new`."""
    with mpmath.workdps(300):
        powers, new_powers = (
            mpmath.matrix([[mpmath.mpf(float(v)) ** k for k in range(degree + 1)] for v in values])
            for values in (x, new)
        )
        return np.array((new_powers * mpmath.cholesky(powers.T * powers).T ** -1).tolist(), float)[
            :, 1:
        ]


@pytest.mark.parametrize(
    "x",
    [
        [*UNIFORM, 50],
        [*UNIFORM, -1e6, 50],
        1.7e9 + 60 * UNIFORM,
        np.exp(12 * UNIFORM),
        [*UNIFORM, *UNIFORM + 1000],
    ],
    ids=["outlier", "outliers", "offset", "skewed", "clusters"],
)
def test_poly_is_orthonormal_for_any_distribution_of_x(x):
    design, new = fit_design("poly(x, 10)", x), [x[0], x[-1], (x[1] + x[2]) / 2]
    np.testing.assert_allclose(design.rows.x.T @ design.rows.x, np.eye(10), atol=1e-12)
    expected = compute_exact_polynomials(x, 10, new)
    np.testing.assert_allclose(design.encoder.encode({"x": new}).x, expected, 1e-9, 1e-12)


@pytest.mark.parametrize(
    "rhs",
    [
        "cr(x, df=4, constraints='center')",
        "cr(x, df=2, constraints='center')",
        "cc(x, df=2, constraints='center')",
        "cc(x, df=5, lower_bound=0, upper_bound=1.5, constraints='center')",
    ],
)
def test_regression_splines_extrapolate_as_in_formulaic(rhs):
    x, new = np.round(UNIFORM, 1), pd.DataFrame({"x": [-2, 0.33, 1.7]})
    trained = formulaic.model_matrix(f"0 + {rhs}", pd.DataFrame({"x": x}))
    expected = trained.model_spec.get_model_matrix(new)
    np.testing.assert_allclose(fit_design(rhs, x).encoder.encode(new).x, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("rhs", "centers", "width"),
    [
        ("rbf(x, 5)", ["0", "0.25", "0.5", "0.75", "1"], 0.25),
        ("rbf(x, 3, width=0.1)", ["0", "0.5", "1"], 0.1),
        ("rbf(x, c(-0.5, 0.3), 0.2)", ["-0.5", "0.3"], 0.2),
        ("rbf(x, centres=2, width=1)", ["2"], 1),
        ("rbf(x, centres=seq(0, 0.3, 0.1))", ["0", "0.1", "0.2", "0.3"], 0.1),
        ("rbf(x, seq(-1, 1, length.out=3))", ["-1", "0", "1"], 1),
    ],
)
def test_rbf_has_a_gaussian_at_each_centre(rhs, centers, width):
    design, new = fit_design(rhs, [0, *UNIFORM, 1]), np.array([-0.2, 0.4, 3])
    assert [term.rpartition("[")[2][:-1] for term in design.terms[1:]] == centers
    expected = np.exp(-((new[:, None] - np.array(centers, float)) ** 2) / (2 * width**2))
    np.testing.assert_allclose(design.encoder.encode({"x": new}).x, expected)
    [variable] = design.encoder.formula.variables
    assert is_stateful(variable.expression) == rhs.startswith(("rbf(x, 5", "rbf(x, 3"))


@pytest.mark.parametrize(
    ("rhs", "message"),
    [
        ("rbf(x)", "a count or a list"),
        ("rbf(x, 3, centres=c(0, 1))", "a count or a list"),
        ("rbf(x, 2.5)", "must be an integer"),
        ("rbf(x, 1)", "width above 0"),
        ("rbf(x, 3, 0)", "width above 0"),
        ("rbf(x, c(1, 1))", "differ"),
        ("rbf(x, 1e9)", "the maximum is"),
    ],
)
def test_invalid_rbf_arguments_are_rejected(rhs, message):
    with pytest.raises(pr.InputError, match=message):
        fit_design(rhs, UNIFORM)


def encode_first_rows(rhs, n):
    """Return the column names and the design matrix of the first n rows."""
    table = to_table({"x": [0.5, 1.0, 2.0][:n], "g": ["b", "a", "c"][:n]})
    formula, cases = parse_formula(f"y ~ {rhs}", ()), select_complete_cases(table, table.names)
    values = [Evaluator(cases, {}).evaluate_variable(variable) for variable in formula.variables]
    levels = {
        index: tuple(map(format_level, value.get_observed_levels()))
        for index, value in enumerate(values)
        if isinstance(value, Categorical)
    }
    coding = model_matrix.build_coding(formula, values, levels, n)
    return coding.names, coding.build_matrix(values, cases.positions)


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize(
    "rhs",
    [
        "log(x) * I(x > 1)",
        "I(g == 'a') + I(g %in% c('b', 'c'))",
        "poly(x, 3, raw=TRUE)",
        "rbf(x, seq(0, 1, length.out=9), 0.1)",
        "scale(x, 1, 2)",
        "bs(x, knots=1, lower_bound=0, upper_bound=3)",
        "x * C(g, levels=c('c', 'b', 'a'))",
    ],
)
def test_stateless_transforms_need_no_training_rows(rhs, n):
    (names, matrix), (all_names, full_matrix) = encode_first_rows(rhs, n), encode_first_rows(rhs, 3)
    assert names == all_names
    np.testing.assert_array_equal(matrix, full_matrix[:n])


@pytest.mark.parametrize(
    "rhs", ["center(x)", "scale(x)", "poly(x, 2)", "ns(x, 2)", "cr(x, 3)", "rbf(x, 3)", "C(g)"]
)
def test_stateful_transforms_are_rejected_without_training_rows(rhs):
    with pytest.raises(pr.InputError, match=r"there are none|no level"):
        encode_first_rows(rhs, 0)
