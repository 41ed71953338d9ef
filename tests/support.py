"""Data and reference solutions that several test modules use."""

import json
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.adapters.backend_fit import BackendFit
from probreg.backends import mle
from probreg.design.design import Design
from probreg.reconciliation.fit_group import get_fit_group

PROJECT_ROOT = Path(__file__).resolve().parents[1]
REFERENCE_DIRECTORY = PROJECT_ROOT.parent / "shared" / "reference"
BACKENDS = ["mle", "ols", "pymc", "exact"]
CLOSED_FORM_BACKENDS = ["mle", "ols", "exact"]

# The regression of Y on K has these statistics, by exact rational arithmetic.
K = np.arange(1.0, 9.0)
Y = np.array([3.1, 4.8, 7.2, 9.1, 10.7, 13.3, 14.9, 17.0])
INTERCEPT, SLOPE, RSS = 36 / 35, 559 / 280, 807 / 2800

# A normal statistic deviates by this many standard errors about once in two million.
MAX_Z_SCORE = 5


def load_reference_cases(file, key=None):
    """Return an external file's cases as parameters, or one skipped case if it is absent."""
    path = REFERENCE_DIRECTORY / file
    if not path.exists():
        skip = pytest.mark.skip(reason=f"the outside reference data ({file}) is not present")
        return [pytest.param(None, marks=skip)]
    cases = json.loads(path.read_text(encoding="utf-8"))
    return [
        pytest.param({**case, "name": name, "folder": path.parent}, id=name)
        for name, case in (cases[key] if key else cases).items()
    ]


def simulate_dataset(n, p, seed=0, correlation=0.5):
    """Columns x1..xp and y, with correlated predictors."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) * (1 - correlation) ** 0.5
    x += rng.normal(size=(n, 1)) * correlation**0.5
    frame = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(p)])
    return frame.assign(y=1 + x @ rng.normal(size=p) + rng.normal(size=n))


def get_design(result) -> Design:
    return get_fit_group(result).design


def get_backend_fit(fit) -> BackendFit:
    return get_fit_group(fit).first_fit


def prepend_ones_column(x):
    return np.column_stack([np.ones(len(x)), x])


def solve_least_squares_exactly(x, y, weights=None):
    """θ̂, its standard errors and RSS for the stored doubles, in 80-digit arithmetic."""
    with mpmath.workdps(80):
        a, b = mpmath.matrix(np.asarray(x, float).tolist()), mpmath.matrix(list(map(float, y)))
        w = mpmath.diag([1] * len(y) if weights is None else list(map(float, weights)))
        inverse = (a.T * w * a) ** -1
        theta = inverse * (a.T * w * b)
        rss = ((b - a * theta).T * w * (b - a * theta))[0]
        errors = [mpmath.sqrt(rss / (a.rows - a.cols) * inverse[j, j]) for j in range(a.cols)]
        return np.array(list(theta), float), np.array(errors, float), float(rss)


def count_correct_digits(actual, expected):
    """Return the minimum number of correct significant digits, up to 15."""
    error = np.max(np.abs(np.asarray(actual, float) / np.asarray(expected, float) - 1))
    return float(-np.log10(max(error, 1e-15)))


def assert_estimates(fit, expected, rtol=1e-9):
    """Assert equality within `rtol`, plus the Monte Carlo error if there is any."""
    table = fit.coefficients
    tolerance = rtol * np.abs(expected) + MAX_Z_SCORE * table["mcse"]
    assert (np.abs(table["estimate"] - expected) <= tolerance).all(), table


def assert_matches_theory(
    table, theory_column="theory", simulated_column="simulated", error_column="mcse"
):
    finite_rows = table[np.isfinite(table[theory_column]) & np.isfinite(table[error_column])]
    assert len(finite_rows)
    tolerance = (
        MAX_Z_SCORE * finite_rows[error_column] + 1e-9 * finite_rows[theory_column].abs() + 1e-20
    )
    mismatches = finite_rows[
        ~((finite_rows[simulated_column] - finite_rows[theory_column]).abs() <= tolerance)
    ]
    assert mismatches.empty, mismatches.to_string()


SPECIAL_CHARACTER_LEVELS = [
    "!",
    "<b>bold</b>",
    "<script>alert(1)</script>",
    "a|b*c* `d` & #{e}~^\\",
    "Τιμή año",
]


def compare_with_special_characters():
    """Use names with characters special to HTML, Markdown, LaTeX, matplotlib or spreadsheets."""
    names = {"x1": "=SUM(A1) $x_1$ 5%", "y": "_<i>$\\oops$"}
    data = simulate_dataset(40, 1).rename(columns=names).assign(g=SPECIAL_CHARACTER_LEVELS * 8)
    return pr.compare(f"`{names['y']}` ~ .", data, backends=CLOSED_FORM_BACKENDS, prior="Ridge(1)")


def inject_divisor_fault(monkeypatch, offset):
    """Inject a fault into the hand-written fit: σ̂² = RSS/(N − offset)."""
    original_fit = mle.fit
    monkeypatch.setattr(mle, "fit", lambda X, y, n: original_fit(X, y, n - offset))
