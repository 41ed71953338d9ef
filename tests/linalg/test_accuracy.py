"""Correct digits, against NIST's certified values and against 80-digit arithmetic."""

import tracemalloc
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probreg as pr
from probreg.linalg import extended_precision
from probreg.linalg.least_squares import solve_least_squares
from probreg.linalg.qr_factor import compute_qr_factor
from probreg.linalg.rows import Rows
from tests.support import (
    count_correct_digits,
    load_reference_cases,
    prepend_ones_column,
    solve_least_squares_exactly,
)

SEEDS = st.integers(0, 2**32 - 1)
# The digits that the exact solution of each stored design has, where that is under 15.
NIST_LIMITS = {"Norris": 14.1, "Pontius": 13.5, "Filip": 7.6, "Longley": 14.6, "Wampler2": 13.2}


@pytest.mark.parametrize("case", load_reference_cases("nist/certified.json"))
def test_nist_accuracy_is_within_half_a_digit_of_the_float64_limit(case):
    fit = pr.fit(case["formula"], case["folder"] / f"{case['name']}.csv", backend="mle")
    statistics, table = fit.statistics, fit.coefficients
    assert (
        count_correct_digits(table["estimate"], case["coef"])
        >= NIST_LIMITS.get(case["name"], 15) - 0.5
    )
    if float(case["residual_sd"]) == 0:
        assert statistics.exact_fit
        assert not table["std_error"].any()
        return
    min_digits = 6 if case["name"] == "Filip" else 10
    assert (
        count_correct_digits(
            table["std_error"] * np.sqrt(statistics.n / statistics.df_resid), case["se"]
        )
        >= min_digits
    )
    assert (
        count_correct_digits(np.sqrt(statistics.rss / statistics.df_resid), case["residual_sd"])
        >= min_digits
    )
    assert count_correct_digits(statistics.r_squared, case["r_squared"]) >= min_digits


@pytest.mark.parametrize("case", load_reference_cases("nist/certified.json"))
def test_nist_comparisons_leave_nothing_unexplained(case):
    comparison = pr.compare(case["formula"], case["folder"] / f"{case['name']}.csv")
    assert comparison.ok, comparison
    exact = float(case["residual_sd"]) == 0
    assert list(comparison.fits) == ["mle", "ols", "pymc", "exact"][: 2 if exact else 4]
    assert ("exactly" in comparison.explanation) == exact


@given(SEEDS, st.integers(2, 7), st.floats(0, 11), st.floats(-9, 3), st.booleans(), st.booleans())
def test_ill_conditioned_designs_match_mpmath(
    seed, p, log_condition, log_noise, weighted, intercept
):
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(rng.normal(size=(24, p)))[0]
    right = np.linalg.qr(rng.normal(size=(p, p)))[0]
    x = left * np.logspace(0, -log_condition, p) @ right * 10.0 ** rng.integers(-6, 7, p)
    y = x @ (rng.normal(size=p) / np.linalg.norm(x, axis=0)) + 10**log_noise * rng.normal(size=24)
    weights = rng.lognormal(0, 2, 24) if weighted else None
    theta, errors, rss = solve_least_squares_exactly(
        prepend_ones_column(x) if intercept else x, y, weights
    )
    fit = pr.fit_arrays(x, y, backend="mle", weights=weights, intercept=intercept)
    table = fit.coefficients
    # The gradient has about 95 bits, and the solve multiplies its error by κ².
    tolerance = 100**log_condition * 2.0**-92 + 1e-15
    assert (np.abs(table["estimate"] - theta) <= tolerance * (np.abs(theta) + errors)).all()
    assert fit.statistics.rss == pytest.approx(rss, rel=1e-12 + tolerance)
    scale = np.sqrt(24 / fit.statistics.df_resid)
    assert count_correct_digits(table["std_error"] * scale, errors) >= 13.5 - log_condition


@given(SEEDS)
def test_invariant_under_shifting_rescaling_and_permuting(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(-50, 50, (30, 3)).astype(float), rng.integers(-99, 99, 30).astype(float)
    rows, columns = rng.permutation(30), rng.permutation(3)
    scale, shift = 2.0 ** rng.integers(-40, 40, 3), rng.integers(-(10**6), 10**6, 3)
    transformed = ((x + shift) * scale)[rows][:, columns]
    for backend, tolerance in (("mle", 1e-11), ("exact", 1e-11), ("ols", 1e-9)):
        before = pr.fit_arrays(x, y, backend=backend).coefficients[1:]
        after = pr.fit_arrays(transformed, y[rows] + 1e5, backend=backend).coefficients[1:]
        for column in ("estimate", "std_error"):
            expected = (before[column].to_numpy() / scale)[columns]
            np.testing.assert_allclose(after[column], expected, rtol=tolerance)


def make_known_problem(n, p, noise, offset=0.0, shared_std=1.0):
    """Return integer data with residuals exactly orthogonal to X, and their known θ̂ and RSS."""
    rng = np.random.default_rng(n + p)
    half = rng.integers(-1000, 1000, (n // 2, p)) + np.rint(
        shared_std * rng.normal(size=(n // 2, 1))
    )
    half = half[np.argsort(half[:, 0])] + offset
    errors = rng.integers(1, 9, n // 2) * noise
    x, theta = np.repeat(half, 2, axis=0), rng.integers(1, 20, p + 1).astype(float)
    y = theta[0] + x @ theta[1:] + np.column_stack([errors, -errors]).ravel()
    return x, y, theta, 2 * float(errors @ errors)


@pytest.mark.parametrize(
    "design_options",
    [
        {"noise": 1000.0},
        {"noise": 2.0**-8},
        {"noise": 2.0**-26},
        {"noise": 1.0, "offset": 1e4},
        {"noise": 1.0, "offset": 1.7e9},
        {"noise": 1.0, "shared_std": 1e7},
    ],
    ids=str,
)
@pytest.mark.parametrize("order", "CF")
def test_large_sorted_fits_keep_twelve_digits(design_options, order):
    x, y, theta, rss = make_known_problem(400_000, 6, **design_options)
    fit = pr.fit_arrays(np.asarray(x, order=order), y, backend="mle")
    assert count_correct_digits(fit.coefficients["estimate"], theta) >= 12
    assert count_correct_digits(fit.statistics.rss, rss) >= 12


def test_large_standard_errors_keep_twelve_digits():
    x, y, _, rss = make_known_problem(200_000, 4, 10.0, offset=500.0, shared_std=2000.0)
    integers = prepend_ones_column(x).astype(np.int64)
    with mpmath.workdps(60):
        inverse = mpmath.matrix((integers.T @ integers).tolist()) ** -1
        errors = [float(mpmath.sqrt(inverse[j, j] * rss / len(y))) for j in range(5)]
    assert (
        count_correct_digits(pr.fit_arrays(x, y, backend="mle").coefficients["std_error"], errors)
        >= 12
    )


def test_float32_input_is_fitted_in_float64():
    x, y, theta, _ = make_known_problem(100_000, 5, 64.0)
    fit = pr.fit_arrays(x.astype(np.float32), y, backend="mle")
    assert count_correct_digits(fit.coefficients["estimate"], theta) >= 12


@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_fit_takes_under_a_quarter_of_the_memory_of_x(weighted):
    x, y, _, _ = make_known_problem(1_000_000, 20, 1000.0, offset=5000.0)
    weights = np.full(len(y), 2.0) if weighted else None
    pr.fit_arrays(x[:99], y[:99], backend="mle")
    tracemalloc.start()
    pr.fit_arrays(x, y, weights=weights, backend="mle")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@given(SEEDS, st.integers(1, 38), st.booleans())
def test_factors_of_blocks_merge(seed, split_index, intercept):
    rng = np.random.default_rng(seed)
    rows = Rows(rng.normal(5, 1, (40, 3)), rng.normal(9, 1, 40), rng.uniform(0.5, 2, 40), intercept)
    merged = compute_qr_factor(rows[:split_index]).merge(compute_qr_factor(rows[split_index:]))
    columns = np.column_stack(
        [rows.to_matrix(), rows.y - rows.to_matrix() @ merged.reference_theta]
    )
    np.testing.assert_allclose(merged.r.T @ merged.r, columns.T * rows.weights @ columns, atol=1e-9)
    assert merged.log_weight_sum == pytest.approx(np.log(rows.weights).sum())
    theta, _, _ = solve_least_squares_exactly(rows.to_matrix(), rows.y, rows.weights)
    np.testing.assert_allclose(
        solve_least_squares(merged, rows, "abcd"[: rows.column_count]).theta, theta, rtol=1e-13
    )


def test_the_gradient_has_more_than_ninety_bits():
    rng = np.random.default_rng(0)
    rows = Rows(rng.normal(size=(3000, 2)), rng.normal(size=3000), rng.uniform(1, 2, 3000), False)
    theta, rational = rng.normal(size=2), np.vectorize(Fraction, otypes=[object])
    x = rational(rows.x)
    expected = x.T @ (rational(rows.weights) * (rational(rows.y) - x @ rational(theta)))
    high, low = extended_precision.compute_gradient(rows, (theta, 0 * theta))
    assert max(abs(rational(high[:2]) + rational(low[:2]) - expected)) < 3000 * 2.0**-90


@pytest.mark.parametrize("shared_std", [3e4, 1e6, 1e8])
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_large_correlated_designs_are_as_accurate_as_householder_qr(
    shared_std, weighted, intercept
):
    x, y, _, _ = make_known_problem(40_000, 4, 10.0, offset=500.0, shared_std=shared_std)
    weights = np.arange(len(y)) % 3 + 1
    integers = (
        np.column_stack([prepend_ones_column(x) if intercept else x, y])
        .astype(np.int64)
        .astype(object)
    )
    with mpmath.workdps(80):
        gram = mpmath.matrix(((integers.T * (weights if weighted else 1)) @ integers).tolist())
        last = gram.rows - 1
        inverse = gram[:last, :last] ** -1
        theta = inverse * gram[:last, last]
        rss = gram[last, last] - (gram[last, :last] * theta)[0]
        errors = [float(mpmath.sqrt(inverse[j, j] * rss / len(y))) for j in range(last)]
    fit = pr.fit_arrays(
        x, y, backend="mle", weights=weights if weighted else None, intercept=intercept
    )
    assert count_correct_digits(fit.coefficients["estimate"], list(theta)) >= 12
    # The condition number is about shared_std / 100.
    assert count_correct_digits(fit.coefficients["std_error"], errors) >= min(
        12, 17 - np.log10(shared_std)
    )


def test_fit_is_accurate_when_the_pilot_sample_is_collinear():
    x, y, theta, _ = make_known_problem(100_000, 3, 8.0)
    y -= theta[3] * x[:, 2]
    x[:, 2] = x[:, 1]
    x[:2, 2] += 300
    fit = pr.fit_arrays(x, y + theta[3] * x[:, 2], backend="mle")
    assert count_correct_digits(fit.coefficients["estimate"], theta) >= 12


def test_leverages_are_accurate_for_an_interaction_with_timestamps():
    rng = np.random.default_rng(0)
    seconds, group = rng.integers(10, size=30), np.arange(30) % 3
    data = {"t": 1.7e9 + seconds, "g": group, "y": rng.normal(size=30)}
    indicators = np.eye(3)[group]
    q = np.linalg.qr(np.hstack([indicators, indicators * seconds[:, None]]))[0]
    leverages = pr.fit("y ~ t * C(g)", data, backend="mle").leverages
    np.testing.assert_allclose(leverages, (q**2).sum(axis=1), rtol=1e-5)
