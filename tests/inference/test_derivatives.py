"""Slopes against closed forms and against high-precision differences of the fit's predictions."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.formula import derivatives, functions

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(0.2, 0.9, 50), "z": RNG.uniform(1.5, 3, 50)})
DATA = DATA.assign(g=["a", "b"] * 25, y=np.sin(4 * DATA["x"]) + RNG.normal(size=50))
OPERATORS = {"+", "-", "*", "/", "%", "**", "negative"}
BINARY_FUNCTIONS = {"power", "pmax", "pmin", "maximum", "minimum"}
TERMS = [
    *(
        f"{name}(x * z / 3)"
        for name in sorted(derivatives.PARTIALS.keys() - OPERATORS - BINARY_FUNCTIONS)
    ),
    *(f"{name}({pair})" for name in sorted(BINARY_FUNCTIONS) for pair in ("x, z / 4", "z / 4, x")),
    "I(z / x - x * -x + 2^x)",
    "I((7 * x) %% z) + I(z %% x)",
    "log(z, base = x + 1)",
    "ifelse(g == 'a', x^2, no = log(x))",
    "I(floor(5 * x) * x + (x > 0.5))",
    "I((x - mean(x)) / sd(x) * center(x^2))",
    "scale(exp(x), center = 1, scale = TRUE)",
    "I(poly(x, 2))",
    "poly(log(x), 4):g",
    "poly(x, 3, raw = TRUE)",
    "rbf(x * z, 4)",
    "bs(x, 6)",
    "bs(x, knots = 0.5, degree = 1)",
    "ns(x^2, 4)",
    "cr(x, 4)",
    "cc(x, 4, 0, 1)",
]


def test_every_function_of_a_formula_has_a_derivative():
    differentiable = derivatives.PARTIALS.keys() | derivatives.STEP_FUNCTIONS | {"ifelse", "where"}
    assert functions.ARITHMETIC.keys() <= differentiable


@pytest.mark.parametrize("term", TERMS)
def test_the_slope_is_the_limit_of_differences_of_predictions(term):
    fit = pr.fit(f"y ~ {term}", DATA, backend="mle")
    above, below = (fit.predict(DATA.assign(x=DATA["x"] + step))["mean"] for step in (1e-7, -1e-7))
    expected = (above - below).mean() / 2e-7
    assert fit.slopes("x").table["estimate"].item() == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_the_slope_of_log1p_is_exact_at_zero():
    income = np.where(np.arange(50) % 3, np.exp(9 + 3 * DATA["x"]), 0)
    fit = pr.fit("y ~ log1p(income)", DATA.assign(income=income), backend="ols")
    expected = fit.coefficients["estimate"][1] * np.mean(1 / (1 + income))
    assert fit.slopes("income").table["estimate"].item() == pytest.approx(expected, rel=1e-12)


def test_a_raw_quadratic_in_julian_dates_has_the_centered_slope():
    data = DATA.assign(day=2_460_000 + 30 * DATA["x"])
    centered = data["day"] - data["day"].mean()
    expected = np.polyfit(centered, data["y"], 2)[1]
    table = pr.fit("y ~ day + I(day^2)", data, backend="ols").slopes("day").table
    assert table["estimate"].item() == pytest.approx(expected, rel=1e-4)  # day² keeps 5 digits


def test_a_constant_argument_adds_nothing_where_the_outer_slope_is_infinite():
    fit = pr.fit("y ~ sqrt(pmax(x - 0.5, 0))", DATA, backend="ols")
    excess = DATA["x"][DATA["x"] > 0.5] - 0.5
    expected = fit.coefficients["estimate"][1] * np.sum(0.5 / np.sqrt(excess)) / len(DATA)
    assert fit.slopes("x").table["estimate"].item() == pytest.approx(expected, rel=1e-12)
