import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, model_selection, preprocessing

import probreg as pr
from probreg.penalized.centered_problem import CenteredProblem
from tests.support import (
    MAX_Z_SCORE,
    load_reference_cases,
    simulate_dataset,
    solve_least_squares_exactly,
)

ALPHAS = [0.3, 0.003, 0.03, 30.0]
SKLEARN_MODELS = {
    pr.Ridge: lambda **options: linear_model.Ridge(solver="svd", **options),
    pr.Lasso: lambda **options: linear_model.Lasso(tol=1e-14, max_iter=10**6, **options),
}


def get_path_matrix(fit):
    return fit.path["estimate"].to_numpy().reshape(len(fit.table), -1)


@pytest.mark.parametrize("penalty", SKLEARN_MODELS)
@pytest.mark.parametrize("shape", [(60, 8), (15, 40), (3000, 5)])
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (False, False)])
def test_agrees_with_scikit_learn(penalty, shape, weighted, intercept):
    data = simulate_dataset(*shape) + 1
    weights = np.linspace(1, 4, shape[0]) if weighted else None
    fit = pr.fit_penalised(
        "y ~ ." + " - 1" * (not intercept), data, penalty(ALPHAS), weights=weights
    )
    x = data.drop(columns="y")
    for alpha, theta in zip(ALPHAS, get_path_matrix(fit), strict=True):
        sklearn_model = SKLEARN_MODELS[penalty](alpha=alpha, fit_intercept=intercept).fit(
            x, data["y"], weights
        )
        np.testing.assert_allclose(
            theta, [*[sklearn_model.intercept_] * intercept, *sklearn_model.coef_], atol=1e-8
        )
        if alpha == fit.alpha:
            np.testing.assert_allclose(fit.predict(x)["mean"], sklearn_model.predict(x), atol=1e-7)


@pytest.mark.parametrize("penalty", SKLEARN_MODELS)
def test_cross_validation_matches_scikit_learn(penalty):
    data, folds = simulate_dataset(50, 12), np.arange(50) % 5
    fit = pr.fit_penalised("y ~ .", data.assign(fold=folds), penalty(ALPHAS), folds="fold")
    search = model_selection.GridSearchCV(
        SKLEARN_MODELS[penalty](),
        {"alpha": ALPHAS},
        cv=model_selection.PredefinedSplit(folds),
        scoring="neg_mean_squared_error",
    ).fit(data.drop(columns="y"), data["y"])
    np.testing.assert_allclose(fit.table["cv_error"], -search.cv_results_["mean_test_score"])
    assert fit.alpha == search.best_params_["alpha"]
    min_fit, one_se_fit = (
        pr.fit_penalised("y ~ .", data, penalty(), rule=r) for r in ("min", "1se")
    )
    assert one_se_fit.alpha > min_fit.alpha


@given(
    st.integers(0, 10**6),
    st.integers(3, 30),
    st.integers(2, 25),
    st.sampled_from([0, 0.9, 1 - 1e-8]),
)
def test_the_lasso_meets_its_optimality_conditions(seed, n, p, correlation):
    data = simulate_dataset(n, p, seed, correlation).assign(twin=lambda d: d["x1"], constant=0.1)
    alphas = np.array([1, 1e-2, 1e-5])
    theta = get_path_matrix(pr.fit_penalised("y ~ .", data, pr.Lasso(alphas), folds=2))
    x = data.drop(columns="y").to_numpy()
    score = (data["y"].to_numpy() - theta[:, :1] - theta[:, 1:] @ x.T) @ x / n / alphas[:, None]
    # The score is a small difference of terms of this magnitude, which bounds its rounding error.
    magnitude = (
        np.abs(theta[:, 1:]).sum(axis=1, keepdims=True) * np.abs(x).max() ** 2
        + data["y"].abs().max()
    )
    excess = np.where(theta[:, 1:] != 0, np.abs(score - np.sign(theta[:, 1:])), np.abs(score) - 1)
    assert (excess <= 1e-13 * magnitude / alphas[:, None]).all()
    assert not theta[:, -1].any()


def test_ridge_by_degrees_of_freedom_and_standardised():
    data = simulate_dataset(40, 5)
    fit = pr.fit_penalised("y ~ .", data, pr.Ridge(df=2.5))
    x = (data - data.mean()).drop(columns="y").to_numpy()
    assert np.trace(x @ np.linalg.solve(x.T @ x + fit.alpha * np.eye(5), x.T)) == pytest.approx(2.5)
    assert fit.table["df"][0] == pytest.approx(3.5)
    original, rescaled = (
        pr.fit_penalised("y ~ .", frame, pr.Ridge(7, standardize=True)).predict(frame)
        for frame in (data, data.assign(x1=1000 * data["x1"]))
    )
    pd.testing.assert_frame_equal(original, rescaled)


@pytest.mark.parametrize(
    "case",
    load_reference_cases("textbook/expected.json", "cases")[2:4]
    or load_reference_cases("textbook/expected.json"),
)
def test_prostate_coefficients_match_esl(case):
    penalty = pr.Ridge(df=5) if case["method"] == "ridge" else pr.Lasso(0.2092, standardize=True)
    fit = pr.fit_penalised(case["formula"], case["folder"] / case["data"], penalty)
    expected = [figure["recomputed"] for figure in case["figures"] if figure["quantity"] == "coef"]
    np.testing.assert_allclose(fit.coefficients["estimate"], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pr.Ridge(-1), "negative"),
        (lambda: pr.Lasso([]), "at least 1"),
        (lambda: pr.Lasso([np.nan]), "finite"),
        (lambda: pr.fit_penalised("y ~ .", simulate_dataset(5, 9), pr.Ridge([0, 1])), "not unique"),
        (lambda: pr.fit_penalised("y ~ .", simulate_dataset(9, 2), "ridge"), r"pr.Ridge\(...\)"),
        (lambda: pr.fit_penalised("y ~ .", simulate_dataset(9, 2), pr.Ridge(df=3)), "df must be"),
        (
            lambda: pr.fit_penalised("y ~ 1", simulate_dataset(9, 2), pr.Lasso()),
            "nothing to shrink",
        ),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(pr.InputError, match=message):
        call()


@pytest.mark.parametrize("n", [40, 8])
def test_ridge_on_columns_of_very_different_sizes(n):
    x = np.vander(np.linspace(0, 100, n), 10, increasing=True)
    data = (
        pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=np.sin(x[:, 1] / 17) + np.cos(x[:, 1]) / 9)
    )
    # Ridge is least squares with a row √α for each slope.
    expected = solve_least_squares_exactly(
        np.vstack([x, np.eye(10)[1:]]), np.append(data["y"], np.zeros(9))
    )[0]
    estimates = pr.fit_penalised("y ~ .", data, pr.Ridge(1)).coefficients["estimate"]
    np.testing.assert_allclose(x @ estimates, x @ expected, atol=1e-8)
    np.testing.assert_allclose(estimates, expected, rtol=1e-6)


def test_weights_apply_between_folds():
    data = simulate_dataset(10, 1).assign(w=np.geomspace(0.01, 100, 10))
    fit = pr.fit_penalised("y ~ x1", data, pr.Ridge([0.1, 10]), weights="w")
    for alpha, error in fit.table[["alpha", "cv_error"]].to_numpy():
        predicted = model_selection.cross_val_predict(
            linear_model.Ridge(alpha), data[["x1"]], data["y"], cv=10,
            params={"sample_weight": data["w"]},
        )  # fmt: skip
        assert error == pytest.approx(np.average((data["y"] - predicted) ** 2, weights=data["w"]))


def simulate_houses(seed, income_effect=1e-4):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"income": rng.normal(5e4, 1.5e4, 200), "rooms": rng.integers(1, 7, 200)})
    data["garden"] = rng.integers(0, 2, 200)
    return data.assign(y=data @ np.array([income_effect, 5, 10]) + rng.normal(size=200))


def make_badly_scaled_cases():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 200))
    return {
        "large units": simulate_houses(0),
        "large units and no effect": simulate_houses(1, income_effect=0),
        "little noise": pd.DataFrame({"x": x, "z": z, "y": 1e6 * (x + z) + noise}),
        "a small difference": pd.DataFrame({"x": x, "z": x + 1e-3 * z, "y": 9 * (x + z) + noise}),
    }


@pytest.mark.parametrize("penalty", SKLEARN_MODELS)
@pytest.mark.parametrize("case", make_badly_scaled_cases())
def test_the_default_grid_reaches_the_error_of_least_squares(penalty, case):
    data = make_badly_scaled_cases()[case]
    fit = pr.fit_penalised("y ~ .", data, penalty(), folds=np.arange(200) // 20)
    least_squares = model_selection.cross_val_score(
        linear_model.LinearRegression(tol=1e-15), data.drop(columns="y"), data["y"], cv=10,
        scoring="neg_mean_squared_error",
    )  # fmt: skip
    assert fit.table["cv_error"].min() <= -1.005 * least_squares.mean()
    assert "edge" not in fit.explanation


@pytest.mark.parametrize("penalty", SKLEARN_MODELS)
@pytest.mark.parametrize("size", [1, 1e6])
def test_the_default_grid_of_a_study_reaches_the_error_of_least_squares(penalty, size):
    mean = f"{size} * (1e-4 * income + 5 * rooms + 10 * garden)"
    truth = pr.Truth(mean=mean, sigma=1.0, x=simulate_houses(0).drop(columns="y"))
    best = pr.bias_variance(truth, "y ~ .", estimator=penalty(), replicates=200).best
    max_error = 4 / 200 + MAX_Z_SCORE * (best["variance_mcse"] + best["bias2_mcse"])  # σ²D/N
    assert best["bias2"] + best["variance"] <= max_error


@given(st.integers(0, 10**6), st.sampled_from([0, 0.9]), st.sampled_from([[1e-3], None]))
def test_a_wide_lasso_meets_its_optimality_conditions(seed, correlation, alphas):
    data = simulate_dataset(12, 400, seed, correlation).to_numpy()
    x, y = data[:, :-1] * np.geomspace(1, 30, 400), data[:, -1]
    x[:, :5] = x[:, -5:]
    problem = CenteredProblem.from_arrays(x[None], y[None], np.ones((1, 12)), True)
    lasso = pr.Lasso(alphas).resolve_alphas(problem, 12)
    theta = lasso.fit(problem)[0]
    score = (y - theta[:, :1] - theta[:, 1:] @ x.T) @ x / 12 / np.array(lasso.alphas)[:, None]
    excess = np.where(theta[:, 1:] != 0, np.abs(score - np.sign(theta[:, 1:])), np.abs(score) - 1)
    assert excess.max() < 1e-6


@pytest.mark.parametrize("penalty", SKLEARN_MODELS)
@pytest.mark.parametrize("shape", [(24, 260), (4000, 4)])
@pytest.mark.parametrize(
    ("standardize", "intercept"), [(True, True), (False, True), (False, False)]
)
def test_shortcuts_for_wide_and_tall_folds_equal_refitting(penalty, shape, standardize, intercept):
    folds, weights = np.arange(shape[0]) % 4, np.linspace(1, 3, shape[0])
    # One column is constant in a training set, and another in each fold but not over them.
    data = (
        simulate_dataset(*shape).assign(rare=0.1 + (np.arange(shape[0]) == 0), step=0.3 * folds) + 1
    )
    x, y, alphas = data.drop(columns="y").to_numpy(), data["y"].to_numpy(), [0.5, 3.0]
    formula = "y ~ ." if intercept else "y ~ . - 1"
    fit = pr.fit_penalised(
        formula, data, penalty(alphas, standardize), weights=weights, folds=folds
    )
    squared_errors = np.empty((2, len(y)))
    for (index, alpha), fold in itertools.product(enumerate(alphas), range(4)):
        train, scaler = folds != fold, preprocessing.StandardScaler(with_mean=False)
        scaled = (
            scaler.fit(x[train], sample_weight=weights[train]).transform(x) if standardize else x
        )
        sklearn_model = SKLEARN_MODELS[penalty](alpha=alpha, fit_intercept=intercept)
        sklearn_model.fit(scaled[train], y[train], weights[train])
        squared_errors[index, ~train] = (y - sklearn_model.predict(scaled))[~train] ** 2
    np.testing.assert_allclose(
        fit.table["cv_error"], np.average(squared_errors, 1, weights), rtol=1e-7
    )
    training_error = np.average((y - fit.predict(data)["mean"]) ** 2, weights=weights)
    assert fit.table.set_index("alpha")["training_error"][fit.alpha] == pytest.approx(
        training_error
    )


def test_predictions_keep_the_frames_index():
    data = simulate_dataset(30, 2).set_axis(list(range(90, 0, -3)))
    data.loc[60, "x1"] = np.nan
    predictions = pr.fit_penalised("y ~ .", data, pr.Ridge(1)).predict(data)
    assert predictions.index.equals(data.index)
    assert list(predictions["row"]) == list(range(30))
    assert list(predictions.index[predictions["mean"].isna()]) == [60]


def test_preamble_names_the_data_file(tmp_path):
    data, file = simulate_dataset(30, 2), tmp_path / "rows.csv"
    data.to_csv(file, index=False)
    assert "rows.csv" in pr.fit_penalised("y ~ .", file, pr.Ridge(1)).preamble[0]
    assert "Data:" not in repr(pr.fit_penalised("y ~ .", data, pr.Ridge(1)))


def test_lasso_kernels_use_the_fault_tolerant_cache():
    from probreg import jit
    from probreg.penalized import lasso

    kernels = [value for value in vars(lasso).values() if hasattr(value, "py_func")]
    assert kernels
    for kernel in kernels:
        assert type(kernel._cache) is type(jit.create_disk_cache(kernel.py_func))


@pytest.mark.parametrize("penalty", [pr.Lasso, pr.Ridge])
def test_a_penalty_found_by_cross_validation_does_not_depend_on_units(penalty):
    data, units = simulate_dataset(80, 4), np.array([1e-4, 1, 1e3, 30, 1])
    original, rescaled = (pr.fit_penalised("y ~ .", d, penalty()) for d in (data, data * units))
    slopes = rescaled.coefficients["estimate"][1:] * units[:-1]
    np.testing.assert_allclose(slopes, original.coefficients["estimate"][1:], rtol=1e-7)
    assert "standardised columns" in repr(original)
    for explicit_penalty in (penalty(0.1), penalty([0.1, 1]), penalty(standardize=False)):
        assert "in their own units" in repr(pr.fit_penalised("y ~ .", data, explicit_penalty))


@pytest.mark.parametrize("labels", [["a", "b", None] * 10, [1.0, 2.0, np.nan] * 10], ids=str)
def test_a_missing_fold_label_is_rejected(labels):
    data = simulate_dataset(30, 2)
    for rows, folds in ((data, labels), (data.assign(fold=labels), "fold")):
        with pytest.raises(pr.InputError, match="fold label is missing in row 3"):
            pr.fit_penalised("y ~ .", rows, pr.Ridge(), folds=folds)
