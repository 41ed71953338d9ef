"""Incorrect estimators fail with the right diagnosis, and correct ones pass."""

import pickle
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, optimize, stats
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probreg as pr
from probreg.backends import mle
from tests.estimators import make_textbook_estimator


def make_gradient_descent(steps):
    def estimate_parameters(X, y):
        theta = np.zeros(X.shape[1])
        for _ in range(steps):
            theta -= 0.1 * X.T @ (X @ theta - y) / len(y)
        return {"theta": theta, "sigma2": np.mean((y - X @ theta) ** 2)}

    return estimate_parameters


def make_likelihood_optimizer(method):
    def estimate_parameters(X, y):
        def compute_negative_loglik(parameters):
            return len(y) * parameters[-1] + np.sum((y - X @ parameters[:-1]) ** 2) / (
                2 * np.exp(2 * parameters[-1])
            )

        optimum = optimize.minimize(
            compute_negative_loglik, np.append(np.zeros(X.shape[1]), 2), method=method
        ).x
        theta, sigma = optimum[:-1], np.exp(optimum[-1])
        return {
            "theta": theta,
            "sigma2": sigma**2,
            "covariance": sigma**2 * np.linalg.inv(X.T @ X),
            "loglik": stats.norm.logpdf(y, X @ theta, sigma).sum(),
        }

    return estimate_parameters


def fit_with_column_vectors(X, y):
    theta = np.linalg.pinv(X) @ y[:, None]
    residuals = y[:, None] - X @ theta
    return {"theta": theta, "sigma2": residuals.T @ residuals / len(y), "residuals": residuals}


def fit_with_mutated_response(X, y):
    mean = y.mean()
    y -= mean
    return np.linalg.lstsq(X, y)[0] + mean * np.eye(X.shape[1])[0]


CORRECT_ESTIMATORS = {
    "inverse, unbiased": make_textbook_estimator(),
    "inverse, maximum likelihood": make_textbook_estimator(divisor=lambda w: w.n),
    "lstsq alone": lambda X, y: np.linalg.lstsq(X, y)[0],
    "cholesky": lambda X, y: {"theta": list(linalg.cho_solve(linalg.cho_factor(X.T @ X), X.T @ y))},
    "column vectors": fit_with_column_vectors,
    "single precision": lambda X, y: make_textbook_estimator()(X.astype("f4"), y.astype("f4")),
    "a jitter": lambda X, y: np.linalg.solve(X.T @ X + 1e-8 * np.eye(X.shape[1]), X.T @ y),
    "gradient descent": make_gradient_descent(2000),
    "BFGS": make_likelihood_optimizer("BFGS"),
    "L-BFGS-B": make_likelihood_optimizer("L-BFGS-B"),
    "the mle back end": mle.fit,
    "statsmodels": lambda X, y: sm.OLS(y, X).fit(),
    "scikit-learn": make_pipeline(StandardScaler(), LinearRegression()),
}
INCORRECT_ESTIMATORS = [
    ("sigma2", "N − 1)", make_textbook_estimator(divisor=lambda w: w.n - 1)),
    ("sigma2", "one predictor only", make_textbook_estimator(divisor=lambda w: w.n - 2)),
    ("sigma2", "left out the intercept", make_textbook_estimator(divisor=lambda w: w.n - w.d + 1)),
    ("sigma2", "intercept twice", make_textbook_estimator(divisor=lambda w: w.n - w.d - 1)),
    ("sigma2", "1/N is missing", make_textbook_estimator(divisor=lambda w: 1)),
    ("sigma2", "σ, not σ²", make_textbook_estimator(sigma2=lambda w: w.s2**0.5)),
    ("sigma2", "variance of y", make_textbook_estimator(sigma2=lambda w: w.y.var())),
    (
        "sigma2",
        "same shape",
        make_textbook_estimator(sigma2=lambda w: np.mean((w.y[:, None] - w.X @ w.theta) ** 2)),
    ),
    (
        "sigma2",
        "square them",
        make_textbook_estimator(sigma2=lambda w: np.sum(w.y - w.X @ w.theta) ** 2 / w.n),
    ),
    ("sigma2", "keep to one", make_textbook_estimator(sigma2=lambda w: w.rss / w.n)),
    ("sigma2", "no known error", make_textbook_estimator(sigma2=lambda w: w.s2 * 1.001)),
    ("covariance", "lacks σ²", make_textbook_estimator(covariance=lambda w: w.G)),
    (
        "covariance",
        "off-diagonal",
        make_textbook_estimator(covariance=lambda w: np.diag(np.diag(w.s2 * w.G))),
    ),
    ("covariance", "σ, not σ²", make_textbook_estimator(covariance=lambda w: w.s2**0.5 * w.G)),
    ("covariance", "its inverse", make_textbook_estimator(covariance=lambda w: w.X.T @ w.X / w.s2)),
    ("covariance", "HC1", lambda X, y: sm.OLS(y, X).fit(cov_type="HC1")),
    (
        "covariance",
        "whole matrix",
        make_textbook_estimator(covariance=lambda w: np.diag(w.s2 * w.G)),
    ),
    ("std_error", "square root", make_textbook_estimator(std_error=lambda w: w.s2 * np.diag(w.G))),
    (
        "std_error",
        "entry by entry",
        make_textbook_estimator(std_error=lambda w: (w.s2 / (w.X**2).sum(0)) ** 0.5),
    ),
    (
        "var_obs",
        "variance of the mean",
        make_textbook_estimator(var_obs=lambda w: lambda Z: w.s2 * w.h(Z)),
    ),
    ("var_obs", "noise alone", make_textbook_estimator(var_obs=lambda w: lambda Z: w.s2)),
    (
        "var_mean",
        "new observation",
        make_textbook_estimator(var_mean=lambda w: lambda Z: w.s2 * (1 + w.h(Z))),
    ),
    (
        "var_mean",
        "diagonal",
        make_textbook_estimator(var_mean=lambda w: lambda Z: w.s2 * Z @ w.G @ Z.T),
    ),
    ("var_mean", "must be a function", make_textbook_estimator(var_mean=lambda w: w.s2 * w.h(w.X))),
    (
        "var_mean",
        "raised ValueError",
        make_textbook_estimator(var_mean=lambda w: lambda x: w.s2 * x @ w.G @ x),
    ),
    ("loglik", "its sign", make_textbook_estimator(loglik=lambda w: -w.loglik(w.rss / w.n))),
    ("loglik", "maximum is at", make_textbook_estimator(loglik=lambda w: w.loglik(w.s2))),
    ("theta", "stopped early", make_gradient_descent(30)),
    ("theta", "ridge", Ridge(1.0)),
    ("theta", "ridge", lambda X, y: np.linalg.solve(X.T @ X + 1e-3 * np.eye(X.shape[1]), X.T @ y)),
    ("theta", "factor of N", lambda X, y: np.linalg.solve(X.T @ X / len(y), X.T @ y)),
    ("theta", "intercept last", make_textbook_estimator(theta=lambda w: np.roll(w.theta, -1))),
    ("theta", "intercept counts", make_textbook_estimator(theta=lambda w: w.theta[1:])),
    ("theta", "nan", make_textbook_estimator(theta=lambda w: w.theta * np.nan)),
    ("theta", "real numbers", make_textbook_estimator(theta=lambda w: "θ")),
    ("theta", "rounded", make_textbook_estimator(theta=lambda w: w.theta.round(2))),
    ("theta", "off by", make_textbook_estimator(theta=lambda w: w.theta * 1e300)),
    ("call", "changes y in place", fit_with_mutated_response),
    ("call", "ZeroDivisionError", lambda X, y: 1 / 0),
    ("call", "SystemExit", lambda X, y: sys.exit()),
    ("call", "returned nothing", lambda X, y: None),
    ("call", "returned a tuple", lambda X, y: np.linalg.lstsq(X, y)),
    ("call", "'beta'", lambda X, y: {"beta": np.linalg.lstsq(X, y)[0]}),
    ("call", "does run with", lambda X, y: np.linalg.solve(X.T @ X + 0 * np.eye(2), X.T @ y)),
]


@pytest.mark.parametrize("name", CORRECT_ESTIMATORS)
def test_correct_estimator_passes(name):
    assert pr.grade(CORRECT_ESTIMATORS[name])


@pytest.mark.parametrize(("check", "message", "estimator"), INCORRECT_ESTIMATORS)
def test_incorrect_estimator_fails_with_its_diagnosis(check, message, estimator):
    grade = pr.grade(estimator)
    assert not grade.ok
    first_failure = grade.table.query("verdict == 'wrong'").iloc[0]
    assert first_failure["check"] == check
    assert message in grade.notes[0]
    assert first_failure["finding"] in grade.explanation


@pytest.mark.parametrize("seed", range(1, 3))
def test_verdict_is_independent_of_the_seed(seed):
    assert pr.grade(CORRECT_ESTIMATORS["BFGS"], seed=seed)
    assert (
        "intercept"
        in pr.grade(make_textbook_estimator(divisor=lambda w: w.n - w.d + 1), seed=seed).title
    )


def test_wrong_divisor_is_reported_once():
    diagnoses = pr.grade(make_textbook_estimator(divisor=lambda w: w.n - 1)).table.set_index(
        "check"
    )["finding"]
    assert all("only because" in diagnoses[name] for name in ("covariance", "std_error", "var_obs"))
    assert diagnoses["theta"] == diagnoses["loglik"] == ""


def test_normal_equations_are_correct_but_unstable():
    inverting, stable = (
        pr.grade(make_textbook_estimator()),
        pr.grade(CORRECT_ESTIMATORS["lstsq alone"]),
    )
    assert "fragile" in inverting.explanation
    assert "stable" in stable.explanation
    # The standard bounds: 16 − 2 log κ digits for the normal equations, and 16 − log κ for QR.
    log_condition = np.log10(stable.digits["condition"])
    assert np.abs(inverting.digits["digits"] - np.maximum(16 - 2 * log_condition, 0)).max() < 2
    assert np.abs(stable.digits["digits"] - (16 - log_condition)).max() < 2


def test_unknown_key_is_reported():
    grade = pr.grade(lambda X, y: {"theta": np.linalg.lstsq(X, y)[0], "cov": 0})
    assert "not checked: 'cov'" in grade.explanation


def test_failed_assertion_shows_the_diagnosis():
    with pytest.raises(AssertionError, match="allows for one coefficient only"):
        assert pr.grade(make_textbook_estimator(divisor=lambda w: w.n - 1)).ok


def test_a_grade_pickles_and_exports(tmp_path):
    grade = pickle.loads(pickle.dumps(pr.grade(lambda X, y: 1 / 0)))
    grade.report(tmp_path / "grade.html")
    assert "ZeroDivisionError" in grade.export("json")
    assert grade.digits.empty


def test_object_that_cannot_be_run_is_rejected():
    X = np.column_stack([np.ones(5), np.arange(5)])
    for estimator in ({"theta": 1}, LinearRegression, sm.OLS(np.arange(5) ** 2, X).fit()):
        with pytest.raises(pr.InputError, match="uncalled"):
            pr.grade(estimator)


def test_only_a_linear_algebra_error_gets_the_intercept_remedy():
    def raise_value_error(X, y):
        raise ValueError("a singular opinion. Second sentence")

    assert "column of ones" in pr.grade(lambda X, y: np.linalg.inv(0 * X.T @ X)).explanation
    grade = pr.grade(raise_value_error)
    assert "column of ones" not in grade.explanation
    assert grade.table["finding"].item().endswith("Second sentence")


def test_exception_text_is_not_mistaken_for_a_propagated_error():
    def raise_value_error(X, y):
        raise ValueError("theta is wrong only because X is")

    assert "raised ValueError" in pr.grade(raise_value_error).explanation
