"""Inputs that other tools mishandle give the correct values with every back end."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import probreg as pr
from tests.support import (
    BACKENDS,
    INTERCEPT,
    MAX_Z_SCORE,
    RSS,
    SLOPE,
    K,
    Y,
    assert_estimates,
    get_design,
    prepend_ones_column,
    solve_least_squares_exactly,
)

DATA = pd.DataFrame({"x": K, "y": Y})
GROUPS = list("abababab")
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def predict_approx_mean(fit, new):
    row = fit.predict(new).iloc[0]
    error = MAX_Z_SCORE * np.sqrt(row["var_mean"] / 1000) if fit.backend == "pymc" else 0
    return pytest.approx(row["mean"], abs=error + 1e-9)


@every_backend
@pytest.mark.parametrize(
    ("x", "y", "theta"),
    [
        (K, Y, [INTERCEPT, SLOPE]),
        (1.7e9 + 60 * K, Y, [INTERCEPT - 1.7e9 * SLOPE / 60, SLOPE / 60]),
        (K, Y + 1e8, [INTERCEPT + 1e8, SLOPE]),
        (2000 + K, Y, [INTERCEPT - 2000 * SLOPE, SLOPE]),
        (K, Y[:, None], [INTERCEPT, SLOPE]),
    ],
)
def test_estimates_are_accurate_for_any_unit_offset_and_shape(backend, x, y, theta):
    for fit in (
        pr.fit("y ~ x", {"x": x, "y": y}, backend=backend),
        pr.fit_arrays(x, y, backend=backend),
    ):
        assert_estimates(fit, theta, rtol=1e-8)
        assert fit.statistics.rss == pytest.approx(RSS, rel=1e-6)
        assert fit.statistics.df_resid == 6


INVALID_INPUTS = [
    ("y ~ x + z + u", DATA.assign(z=2 * K, u=Y**2), "columns 'x', 'z' are linearly dependent"),
    ("y ~ x + z", DATA.assign(z=0.1), "'Intercept', 'z' are linearly"),
    ("y ~ a + b + c", DATA.assign(a=1.7e9 + K**2, b=1.7e9 + K**3, c=K**3 - K**2), "'a', 'b', 'c'"),
    ("y ~ poly(x, 4, raw=T)", DATA.assign(x=2000 + K), r"use poly\(x, degree\) or center"),
    ("y ~ x + g", DATA.assign(g="a"), "one level 'a'"),
    ("y ~ x", DATA.head(2), "2 rows and 2 coefficients"),
    ("y ~ x", DATA.assign(x=np.nan), "0 are complete; 'x' has no values"),
    ("y ~ x + x**2", DATA, r"I\(x\*\*2\)"),
    ("y ~ x + x^2", DATA, r"I\(x\*\*2\)"),
    ("y ~ I(x - x.mean())", DATA, r"center\(x\)"),
    ("y ~ log(x)", DATA.assign(x=K - 1), r"'log\(x\)' is -inf in row 1 "),
    ("y ~ x", DATA.assign(x=[np.nan, 2, np.inf, 4, 5, 6, 7, 8]), "'x' is inf in row 3 "),
    ("y ~ center(x)", DATA.assign(x=[1, 2, np.inf, 4, 5, 6, 7, 8]), "inf in row 3 "),
    ("y ~ x", DATA.assign(x=K * 1e200), "Change its units"),
    ("y ~ x", DATA.assign(y=Y * 1e-200), "Change its units"),
    ("y ~ d", DATA.assign(d=pd.date_range("2024-01-01", periods=8)), r"days\(d\)"),
    ("y ~ d", DATA.assign(d=[f"0{k}/01/2024" for k in range(1, 9)]), r"days\(d\)"),
    ("y ~ xx", DATA, "Did you mean 'x'"),
    ("y ~ . - xx", DATA, "Did you mean 'x'"),
    ("y ~ heigth", DATA.assign(height=K), "Did you mean 'height'"),
    ("y ~ x", DATA.assign(x=[1, 2, "three", 4, 5, 6, 7, 8]), "row 3 .* holds 'three'"),
    ("y ~ x", DATA.assign(x=list("11223344")), r"numbers as text.*C\(x\)"),
    ("y ~ x", DATA.assign(x=[f"{k}%" for k in "11223344"]), "looks numeric"),
    ("y ~ g", DATA.assign(g=["n", "s"] * 3 + ["S.", "n"]), "both 'S.' and 's'"),
    ("y ~ x", DATA.assign(x=K * 1j), "complex"),
    ("y ~ x", DATA.assign(x=pd.to_timedelta(K, "D")), "Convert it to numbers"),
    ("y ~ x", pd.concat([DATA, DATA["x"]], axis=1), "2 columns are named 'x'"),
    ("y ~ x", {"x": K, "y": Y[1:]}, "differ in length"),
    ("y ~ x", {"x": DATA["x"][::-1], "y": DATA["y"]}, "different indexes"),
    ("y ~ x", np.ones((8, 2)), "fit_arrays"),
]


@every_backend
@pytest.mark.parametrize(
    ("formula", "data", "message"), INVALID_INPUTS, ids=[r[2] for r in INVALID_INPUTS]
)
def test_invalid_inputs_are_rejected(backend, formula, data, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit(formula, data, backend=backend)


@pytest.mark.parametrize("y", [3 + 2 * K, 0.3 + 0.1 * K, 0 * K, 0 * K + 0.7])
def test_an_exact_fit_has_zero_noise_and_no_posterior(y):
    for backend in ("mle", "ols"):
        fit = pr.fit("y ~ x", {"x": K, "y": y}, backend=backend)
        np.testing.assert_allclose(fit.predict({"x": K})["mean"], y, atol=1e-14)
        assert (fit.noise["estimate"][0], fit.statistics.loglik) == (0, np.inf)
        assert fit.tests["p_value"].isna().all()
        assert "does not exist" in fit.explanation
    for backend in ("pymc", "exact"):
        with pytest.raises(pr.InputError, match="posterior does not exist"):
            pr.fit("y ~ x", {"x": K, "y": y}, backend=backend)


@every_backend
@pytest.mark.parametrize(
    ("rhs", "x", "column"),
    [
        ("I(x^2)", K, K**2),
        ("I(2*x^2 + 1)", K, 2 * K**2 + 1),
        ("I(-x^2)", K, -(K**2)),
        ("I(x**6)", 2000 + K, (2000 + K) ** 6),
        ("x:z", 4e9 + K, (4e9 + K) ** 2),
    ],
)
def test_powers_of_integers_do_not_overflow(backend, rhs, x, column):
    fit = pr.fit(f"y ~ {rhs}", {"x": x.astype(int), "z": x.astype(int), "y": Y}, backend=backend)
    assert_estimates(fit, solve_least_squares_exactly(prepend_ones_column(column), Y)[0], rtol=1e-6)


@every_backend
@pytest.mark.parametrize("rhs", ["center(x)", "I(x - mean(x))", "scale(x)"])
def test_predictions_use_the_training_mean(backend, rhs):
    assert (
        predict_approx_mean(pr.fit(f"y ~ {rhs}", DATA, backend=backend), {"x": 20})
        == INTERCEPT + 20 * SLOPE
    )


@every_backend
def test_incomplete_rows_are_dropped_and_counted(backend):
    data, kept = DATA.assign(x=np.where(K == 3, np.nan, K), unused=np.nan), K != 3
    fit = pr.fit("y ~ center(x)", data, backend=backend)
    assert_estimates(
        fit, solve_least_squares_exactly(prepend_ones_column(K[kept] - K[kept].mean()), Y[kept])[0]
    )
    assert (fit.statistics.n, fit.statistics.n_dropped) == (7, 1)
    assert "1 dropped" in repr(fit)
    assert list(fit.predict(data)["mean"].notna()) == list(kept)
    assert fit.predict({"x": [None]})["mean"].isna().all()


@every_backend
def test_new_rows_are_matched_by_name_and_level(backend):
    fit = pr.fit("y ~ x + g", DATA.assign(g=GROUPS), backend=backend)
    theta = solve_least_squares_exactly(np.column_stack([K**0, K, K % 2 == 0]), Y)[0]
    for new in (
        {"g": "b", "x": 3},
        pd.Series({"g": "b", "x": 3}),
        pl.DataFrame({"g": ["b"], "x": [3]}),
    ):
        assert predict_approx_mean(fit, new) == theta @ [1, 3, 1]
    with pytest.raises(pr.InputError, match="'g' has the level 'c' in row 2, .* 'a', 'b'"):
        fit.predict({"g": ["a", "c"], "x": [1, 2]})
    with pytest.raises(pr.InputError, match="new rows lack 'g'"):
        fit.predict({"x": [1]})
    with pytest.raises(pr.InputError, match="was numeric"):
        fit.predict({"g": "a", "x": "tall"})


@every_backend
@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-02-26", periods=8),
        pd.date_range("2024-02-26", periods=8, tz="Europe/Athens"),
        [datetime.date(2024, 2, 26) + datetime.timedelta(k) for k in range(8)],
        [f"2024-03-0{k}" for k in range(1, 9)],
    ],
)
def test_dates_are_converted_to_elapsed_days(backend, dates):
    fit = pr.fit("y ~ days(d)", {"d": dates, "y": Y}, backend=backend)
    assert_estimates(fit, [INTERCEPT + SLOPE, SLOPE])
    assert predict_approx_mean(fit, {"d": dates[7:]}) == INTERCEPT + 8 * SLOPE


def test_levels_keep_their_format_and_order():
    def fit_terms(values, rhs="C(g)"):
        return pr.fit(f"y ~ {rhs}", {"g": values, "y": Y}, backend="mle").terms[1:]

    assert (
        fit_terms([4, 6, 10, 4] * 2)
        == fit_terms([4, 6, 10, None] * 2)
        == ("C(g)[T.6]", "C(g)[T.10]")
    )
    assert fit_terms([2**60, 2**60 + 1] * 4) == (f"C(g)[T.{2**60 + 1}]",)
    assert fit_terms([True, False] * 4) == ("C(g)[T.True]",)
    assert fit_terms(pd.Categorical(GROUPS, ["z", "b", "a"]), "g") == ("g[T.a]",)
    assert fit_terms(pl.Series(GROUPS, dtype=pl.Enum(["b", "a"])), "g") == ("g[T.a]",)
    assert fit_terms(pl.Series(GROUPS[::-1], dtype=pl.Categorical), "g") == ("g[T.b]",)
    assert fit_terms(["1st", "2nd"] * 4, "g") == ("g[T.2nd]",)


COLUMNS = {
    "x": [1, 2, 3, 4, 5, 6, 7, 8, None, 1, 1],
    "g": [*GROUPS, "a", None, "a"],
    "b": [True, True, False, True, False, False, False, True, True, True, None],
    "y": [*Y.tolist(), 0.0, 0.0, 0.0],
}
FRAMES = {
    "dict": COLUMNS,
    "pandas": pd.DataFrame(COLUMNS),
    "object": pd.DataFrame(COLUMNS, dtype=object),
    "nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "arrow-backed": pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "categorical": pd.DataFrame(COLUMNS).astype({"g": "category"}),
    "duplicate index": pd.DataFrame(COLUMNS, index=[0] * 11),
    "decimal": {**COLUMNS, "y": [decimal.Decimal(str(y)) for y in COLUMNS["y"]]},
    "masked": {**COLUMNS, "x": np.ma.masked_equal([1, 2, 3, 4, 5, 6, 7, 8, -9, 1, 1], -9)},
    "polars": pl.DataFrame(COLUMNS),
    "lazy polars": pl.LazyFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "arrow dictionary": pa.table({**COLUMNS, "g": pa.array(COLUMNS["g"]).dictionary_encode()}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_frame_type_gives_the_same_fit(kind):
    fit = pr.fit("y ~ x + g + b", FRAMES[kind], backend="mle")
    x = np.column_stack([K**0, K, K % 2 == 0, COLUMNS["b"][:8]])
    assert fit.terms == ("Intercept", "x", "g[T.b]", "b")
    assert_estimates(fit, solve_least_squares_exactly(x, Y)[0])
    assert fit.predict(FRAMES[kind])["mean"].isna().sum() == fit.statistics.n_dropped == 3


@every_backend
def test_the_fit_shares_no_memory_with_its_input(backend):
    x, y, w = K.copy(), Y.copy(), K.copy()
    fits = [
        pr.fit("y ~ x + log(x)", {"x": x, "y": y, "w": w}, weights="w", backend=backend),
        pr.fit_arrays(x, y, weights=w, backend=backend),
    ]
    np.testing.assert_array_equal([x, y, w], [K, Y, K])
    x[:], y[:], w[:] = 0, 0, 0
    for fit in fits:
        rows = get_design(fit).rows
        np.testing.assert_array_equal([rows.x[:, 0], rows.y, rows.weights], [K, Y, K])
        np.testing.assert_array_equal(get_design(fit).observations.to_frame().iloc[:, 0], K)


def test_zero_and_missing_weights_are_dropped_and_invalid_ones_rejected():
    weights = np.array([1, 0, np.nan, 2, 3, 1, 2, 5])
    kept = weights > 0
    theta = solve_least_squares_exactly(prepend_ones_column(K[kept]), Y[kept], weights[kept])[0]
    for fit in (
        pr.fit("y ~ x", DATA, weights=weights, backend="mle"),
        pr.fit_arrays(K, Y, weights=list(weights), backend="mle"),
    ):
        assert_estimates(fit, theta)
        assert fit.statistics.n_dropped == 2
    for invalid_weights, message in (
        (-K, "cannot be negative"),
        (K[1:], "7 weights for 8"),
        ("v", "column 'v'"),
    ):
        with pytest.raises(pr.InputError, match=message):
            pr.fit("y ~ x", DATA, weights=invalid_weights, backend="mle")


def test_a_rank_error_mentions_dropped_rows_only_if_they_are_the_majority():
    data = DATA.assign(z=2 * K)
    with pytest.raises(pr.InputError, match="linearly dependent.* weight 0: 5 of 8 rows"):
        pr.fit("y ~ x + z", data.assign(y=data["y"].where(K <= 3)), backend="mle")
    with pytest.raises(pr.InputError, match="linearly dependent") as error_info:
        pr.fit("y ~ x + z", data.assign(y=data["y"].where(K <= 4)), backend="mle")
    assert "Dropped" not in str(error_info.value)


def test_large_arrays_are_checked_and_keep_their_rows_only_on_request():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200_000, 3)), rng.normal(size=200_000)
    with pytest.raises(pr.InputError, match="keep_rows=True"):
        _ = pr.fit_arrays(x, y, backend="mle").leverages
    assert pr.fit_arrays(x, y, backend="mle", keep_rows=True).leverages.sum() == pytest.approx(4)
    x[150_000, 1] = np.nan
    assert pr.fit_arrays(x, y, backend="mle").statistics.n_dropped == 1
    x[150_000, 1] = np.inf
    with pytest.raises(pr.InputError, match="'x2' is infinite in row 150,001"):
        pr.fit_arrays(x, y, backend="mle")
    x[:, 1] = x[:, 0] + x[:, 2]
    with pytest.raises(pr.InputError, match="'x1', 'x2', 'x3' are linearly dependent"):
        pr.fit_arrays(x, y, backend="mle")


def test_named_arrays_match_by_name_and_invalid_shapes_are_rejected():
    fit = pr.fit_arrays(pd.DataFrame({"a": K, "b": K**2}), Y, backend="mle")
    assert fit.predict(pd.DataFrame({"b": [9], "a": [3]})).equals(fit.predict([[3, 9]]))
    for x, y in ((K, Y[1:]), (K, np.ones((8, 2))), (GROUPS, Y), ([[1, 2], [3]], Y), (None, Y)):
        with pytest.raises(pr.InputError):
            pr.fit_arrays(x, y, backend="mle")
    with pytest.raises(pr.InputError, match="2 predictors"):
        fit.predict([[1, 2, 3]])
