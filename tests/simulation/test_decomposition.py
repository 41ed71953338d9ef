from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import probreg as pr
from tests.support import MAX_Z_SCORE, prepend_ones_column, simulate_dataset

X = pd.DataFrame({"x": np.linspace(-2, 2, 25), "w": np.linspace(1, 3, 25)})
SINE = pr.Truth(lambda d: np.sin(2 * d["x"]), 0.3, X)
TEST_POINTS = pd.DataFrame({"x": np.linspace(-1.9, 2.2, 9)})
CUBIC = "y ~ x + I(x^2) + I(x^3)"


def build_vandermonde(frame):
    return np.vander(frame["x"], 4, increasing=True)


def assert_components_sum_to_error(table):
    total = table[["noise", "bias2", "variance"]].sum(axis=1)
    mcse = table[["error_mcse", "bias2_mcse", "variance_mcse"]].sum(axis=1)
    assert (abs(total - table["error"]) <= MAX_Z_SCORE * mcse + 1e-12).all()


def test_exact_ridge_matches_dense_matrix_formula():
    truth = replace(SINE, sigma="0.3 + x^2 / 9", noise=pr.noise.Autocorrelated(0.6), weights="w")
    decomposition = pr.bias_variance(truth, CUBIC, estimator=pr.Ridge([0, 2, 50]), at=TEST_POINTS)
    x, test_x, w = build_vandermonde(X), build_vandermonde(TEST_POINTS), X["w"].to_numpy()
    sd = (0.3 + X["x"].to_numpy() ** 2 / 9) / np.sqrt(w)
    covariance, f = (
        np.outer(sd, sd) * linalg.toeplitz(0.6 ** np.arange(25)),
        np.sin(2 * TEST_POINTS["x"].to_numpy()),
    )
    projection = test_x @ np.linalg.lstsq(test_x, f)[0]
    for row in decomposition.table.itertuples():
        solver = np.linalg.solve(x.T * w @ x + row.alpha * np.diag([0, 1, 1, 1]), x.T * w)
        mean, variance = (
            test_x @ solver @ np.sin(2 * X["x"]),
            np.diag(test_x @ solver @ covariance @ (test_x @ solver).T),
        )
        np.testing.assert_allclose(
            [row.bias2, row.model_bias2, row.estimation_bias2, row.variance, row.df],
            [
                *np.mean(
                    [(mean - f) ** 2, (f - projection) ** 2, (mean - projection) ** 2, variance],
                    axis=1,
                ),
                np.trace(x @ solver),
            ],
        )
        np.testing.assert_allclose(
            decomposition.points.query(f"alpha == {row.alpha}")["variance"], variance
        )
    assert not decomposition.table.filter(like="mcse").any(axis=None)
    assert_components_sum_to_error(decomposition.table)


def test_least_squares_variance_at_training_rows_is_sigma2_d_over_n():
    row = pr.bias_variance(SINE, CUBIC).table.iloc[0]
    assert (row["variance"], row["df"]) == pytest.approx((0.09 * 4 / 25, 4))
    assert row["estimation_bias2"] == pytest.approx(0, abs=1e-25)
    assert row["model_bias2"] == pytest.approx(row["bias2"])


@pytest.mark.parametrize(
    ("simulated_estimator", "exact_estimator", "replicates"),
    [
        (pr.Ridge([0.1, 30]), pr.Ridge([0.1, 30]), 20_000),
        (pr.Lasso(1e-9), None, 4000),
        (LinearRegression(), None, 300),
    ],
)
def test_simulated_decomposition_matches_exact_decomposition(
    simulated_estimator, exact_estimator, replicates
):
    truth = replace(SINE, weights="w")
    exact = pr.bias_variance(truth, CUBIC, estimator=exact_estimator, at=TEST_POINTS)
    estimated = pr.bias_variance(
        truth, CUBIC, estimator=simulated_estimator, at=TEST_POINTS, replicates=replicates
    )
    for actual, expected in ((estimated.table, exact.table), (estimated.points, exact.points)):
        for component in (name[:-5] for name in actual if name.endswith("_mcse")):
            assert (
                abs(actual[component] - expected[component])
                <= MAX_Z_SCORE * actual[f"{component}_mcse"] + 1e-12
            ).all(), component
    assert (
        estimated.table["error"] != estimated.table[["noise", "bias2", "variance"]].sum(axis=1)
    ).all()


def test_squared_bias_estimate_is_unbiased():
    truth = replace(SINE, mean="x")
    estimates = [
        pr.bias_variance(truth, CUBIC, replicates=8, seed=seed).table["bias2"][0]
        for seed in range(150)
    ]
    standard_error = np.std(estimates) / np.sqrt(150)
    uncorrected_bias = 0.09 * 4 / 25 / 8
    assert abs(np.mean(estimates)) < MAX_Z_SCORE * standard_error < uncorrected_bias


def test_nonlinear_estimator_has_no_bias_split_and_is_reproducible():
    def compute_table():
        tree = DecisionTreeRegressor(max_depth=2, splitter="random")
        return pr.bias_variance(SINE, "y ~ x", estimator=tree, replicates=60).table

    table = compute_table()
    assert table[["model_bias2", "estimation_bias2"]].isna().all(axis=None)
    assert_components_sum_to_error(table)
    pd.testing.assert_frame_equal(table, compute_table())


@pytest.mark.parametrize("estimator", [None, pr.Ridge([0.01, 3]), pr.Lasso([0.01, 0.3])])
def test_components_sum_to_error_under_random_design(estimator):
    truth = replace(SINE, x=lambda rng: {"x": rng.uniform(-2, 2, 30)})
    table = pr.bias_variance(
        truth, "y ~ x", estimator=estimator, at=TEST_POINTS, replicates=1500
    ).table
    assert_components_sum_to_error(table)
    np.testing.assert_allclose(table["model_bias2"] + table["estimation_bias2"], table["bias2"])
    if estimator is None:
        rng = np.random.default_rng(5)
        x = rng.uniform(-2, 2, (4000, 30))
        fits = [np.polyfit(row, np.sin(2 * row) + 0.3 * rng.normal(size=30), 1)[::-1] for row in x]
        variance = (np.array(fits) @ prepend_ones_column(TEST_POINTS["x"]).T).var(axis=0).mean()
        assert table["variance"][0] == pytest.approx(
            variance, abs=MAX_Z_SCORE * 1.2 * table["variance_mcse"][0]
        )


def test_error_has_interior_minimum_over_degree_and_penalty():
    by_degree = pr.bias_variance(SINE, "y ~ x", degrees=range(13))
    assert by_degree.best["degree"] == 5
    assert by_degree.table["variance"].is_monotonic_increasing
    wide_design = simulate_dataset(20, 60).drop(columns="y")
    truth = pr.Truth(lambda d: d.sum(axis=1) / 10, 2.0, wide_design)
    by_penalty = pr.bias_variance(truth, "y ~ .", estimator=pr.Ridge())
    assert (
        by_penalty.table["alpha"].min() < by_penalty.best["alpha"] < by_penalty.table["alpha"].max()
    )
    with pytest.raises(pr.InputError, match="20 rows and 61 coefficients"):
        pr.bias_variance(truth, "y ~ .")
    with pytest.raises(pr.InputError, match="instance of a scikit-learn"):
        pr.bias_variance(SINE, "y ~ x", estimator=LinearRegression)


def test_weighted_least_squares_has_no_estimation_bias_at_training_rows():
    row = pr.bias_variance(replace(SINE, weights="w"), "y ~ x").table.iloc[0]
    assert row["estimation_bias2"] == pytest.approx(0, abs=1e-25)
    assert row["variance"] / row["noise"] == pytest.approx(2 / 25)


def test_mcse_includes_sampling_error_of_test_points():
    truth = pr.Truth("x^2", 0.3, lambda rng: {"x": rng.uniform(-1, 1, 30)})
    row = pr.bias_variance(truth, "y ~ x", replicates=50).table.iloc[0]
    # The best line through x² on (−1, 1) is 1/3, which leaves 1/5 − 1/9.
    assert 0 < abs(row["model_bias2"] - 4 / 45) < MAX_Z_SCORE * row["model_bias2_mcse"] < 0.02


def test_nearly_singular_random_designs_have_infinite_mcse():
    truth = pr.Truth("sin(pi * x)", 0.3, lambda rng: {"x": rng.uniform(-1, 1, 15)})
    study = pr.bias_variance(truth, "y ~ x", degrees=[1, 9])
    linear, polynomial = (row for _, row in study.table.iterrows())
    assert np.isfinite(linear.drop("alpha")).all()
    assert np.isinf(polynomial["variance_mcse"])
    assert not polynomial["bias2"] < 0
    assert study.best["degree"] == 1
    assert "few extreme data sets" in study.explanation
    # With three normal points, the slope's variance is E[1/χ²₂], which is infinite.
    three_row_truth = pr.Truth("x", 1.0, lambda rng: {"x": rng.normal(size=3)})
    assert np.isinf(pr.bias_variance(three_row_truth, "y ~ x").table["variance_mcse"]).all()
