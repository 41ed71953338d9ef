"""One suite for all four back ends, against independently computed expected values."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probreg as pr
from tests.support import (
    BACKENDS,
    CLOSED_FORM_BACKENDS,
    MAX_Z_SCORE,
    assert_estimates,
    load_reference_cases,
    prepend_ones_column,
    simulate_dataset,
    solve_least_squares_exactly,
)

N, D, LEVEL = 30, 3, 0.9
DATA = simulate_dataset(N, 2).assign(w=np.random.default_rng(1).uniform(0.2, 5, N))
NEW = pd.DataFrame({"x2": [0.0, 9.0], "x1": [0.1, -9.0], "w": [1.0, 4.0]})
DIVISORS = {"mle": N, "ols": N - D, "pymc": N - D - 2, "exact": N - D - 2}
# The relative error of a variance from 4,000 draws, at an effective size of 1,000 or more.
VARIANCE_ERROR = MAX_Z_SCORE * np.sqrt(2.3 / 1000)


@dataclasses.dataclass
class Case:
    fit: pr.Fit
    theta: np.ndarray
    rss: float
    inverse_gram: np.ndarray
    weights: np.ndarray
    new_weights: np.ndarray

    @property
    def rtol(self):
        return VARIANCE_ERROR if self.fit.backend == "pymc" else 1e-10

    @property
    def sigma2(self):
        return self.rss / DIVISORS[self.fit.backend]

    def compute_half_width(self, variance_ratio):
        if self.fit.backend == "mle":
            return stats.norm.ppf(0.95) * np.sqrt(self.rss / N * variance_ratio)
        return stats.t.ppf(0.95, N - D) * np.sqrt(self.rss / (N - D) * variance_ratio)


@pytest.fixture(scope="module", params=[(b, w) for b in BACKENDS for w in (None, "w")], ids=str)
def case(request):
    backend, column = request.param
    x, weights = (
        prepend_ones_column(DATA[["x1", "x2"]]),
        DATA["w"].to_numpy() if column else np.ones(N),
    )
    theta, _, rss = solve_least_squares_exactly(x, DATA["y"], weights)
    fit = pr.fit("y ~ x1 + x2", DATA, backend=backend, weights=column, level=LEVEL)
    new_weights = NEW["w"].to_numpy() if column else np.ones(2)
    return Case(fit, theta, rss, np.linalg.inv(x.T * weights @ x), weights, new_weights)


def test_coefficients_match_exact_arithmetic(case):
    table = case.fit.coefficients
    assert list(table) == ["backend", "term", "estimate", "std_error", "lower", "upper", "mcse"]
    assert list(table["term"]) == ["Intercept", "x1", "x2"]
    assert_estimates(case.fit, case.theta)
    np.testing.assert_allclose(
        table["std_error"] ** 2, case.sigma2 * np.diag(case.inverse_gram), case.rtol
    )
    half_width = case.compute_half_width(np.diag(case.inverse_gram))
    np.testing.assert_allclose(table["upper"] - case.theta, half_width, case.rtol)
    np.testing.assert_allclose(case.theta - table["lower"], half_width, case.rtol)
    assert (table["mcse"] > 0).all() == (case.fit.backend == "pymc")


def test_covariance_matches_the_inverse_gram_matrix(case):
    actual, expected = case.fit.covariance, case.sigma2 * case.inverse_gram
    assert list(actual.index) == list(actual.columns) == ["Intercept", "x1", "x2"]
    np.testing.assert_allclose(actual, expected, atol=case.rtol * expected.max())


def test_noise_estimate_follows_the_back_ends_convention(case):
    row = case.fit.noise.iloc[0]
    assert list(row.index) == [
        "backend",
        "estimate",
        "divisor",
        "bias_factor",
        "lower",
        "upper",
        "mcse",
    ]
    assert row["estimate"] == pytest.approx(case.sigma2, abs=1e-12 + MAX_Z_SCORE * row["mcse"])
    divisor = np.nan if case.fit.backend == "pymc" else DIVISORS[case.fit.backend]
    np.testing.assert_allclose([row["divisor"], row["bias_factor"]], [divisor, (N - D) / divisor])
    limits = case.rss / stats.chi2.ppf([0.95, 0.05], N - D)
    if case.fit.backend == "mle":
        limits = case.sigma2 * np.exp(stats.norm.ppf([0.05, 0.95]) * np.sqrt(2 / N))
    np.testing.assert_allclose([row["lower"], row["upper"]], limits, case.rtol)


def test_predictions_match_the_closed_form(case):
    table, x = case.fit.predict(NEW), prepend_ones_column(NEW[["x1", "x2"]])
    mean, leverage = x @ case.theta, np.diag(x @ case.inverse_gram @ x.T)
    assert list(table["row"]) == [0, 1]
    assert list(table["extrapolates"]) == [False, True]
    assert (abs(table["mean"] - mean) < case.rtol * np.sqrt(table["var_mean"])).all()
    for kind, variance_ratio in (("mean", leverage), ("obs", leverage + 1 / case.new_weights)):
        np.testing.assert_allclose(table[f"var_{kind}"], case.sigma2 * variance_ratio, case.rtol)
        np.testing.assert_allclose(
            table[f"{kind}_upper"] - mean, case.compute_half_width(variance_ratio), case.rtol
        )
        np.testing.assert_allclose(
            mean - table[f"{kind}_lower"], case.compute_half_width(variance_ratio), case.rtol
        )


def test_a_prediction_does_not_depend_on_the_rows_around_it(case):
    many = case.fit.predict(pd.concat([NEW] * 1500)).drop(columns="row")
    expected = case.fit.predict(NEW).drop(columns="row")
    pd.testing.assert_frame_equal(many.tail(2).reset_index(drop=True), expected)
    assert case.fit.predict(NEW.head(0)).empty


def test_fit_statistics_match_the_closed_form(case):
    statistics, fitted = case.fit.statistics, prepend_ones_column(DATA[["x1", "x2"]]) @ case.theta
    loglik = stats.norm.logpdf(DATA["y"], fitted, np.sqrt(case.rss / N / case.weights)).sum()
    total = case.weights @ (DATA["y"] - np.average(DATA["y"], weights=case.weights)) ** 2
    assert (statistics.n, statistics.rank, statistics.n_dropped) == (N, D, 0)
    np.testing.assert_allclose(
        [
            statistics.rss,
            statistics.loglik,
            statistics.aic,
            statistics.bic,
            statistics.r_squared,
            statistics.f_statistic,
        ],
        [
            *(case.rss, loglik, 8 - 2 * loglik, 4 * np.log(N) - 2 * loglik, 1 - case.rss / total),
            (total - case.rss) / 2 / (case.rss / (N - D)),
        ],
        rtol=1e-11,
    )
    assert case.fit.leverages.sum() == pytest.approx(D)


def test_coefficient_tests_use_the_right_distribution(case):
    table, backend = case.fit.tests, case.fit.backend
    t = case.theta / np.sqrt(
        case.rss / (N if backend == "mle" else N - D) * np.diag(case.inverse_gram)
    )
    if backend in ("mle", "ols"):
        reference = stats.norm if backend == "mle" else stats.t(N - D)
        np.testing.assert_allclose(table["statistic"], t)
        np.testing.assert_allclose(table["p_value"], 2 * reference.sf(abs(t)))
    else:
        error = MAX_Z_SCORE * 0.5 / np.sqrt(1000) if backend == "pymc" else 1e-12
        np.testing.assert_allclose(table["prob_positive"], stats.t.cdf(t, N - D), atol=error)


def test_a_fit_is_immutable_and_picklable(case):
    fit, table = case.fit, case.fit.coefficients
    assert fit.native is fit.native
    table.loc[0, "estimate"] = 1e9
    assert fit.coefficients.loc[0, "estimate"] != 1e9
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.level = 0.5
    copy = pickle.loads(pickle.dumps(fit))
    assert "native" not in vars(copy)
    pd.testing.assert_frame_equal(copy.predict(NEW), fit.predict(NEW))
    assert repr(copy) == repr(fit)
    assert f"90% {fit.interval} intervals" in repr(fit)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("intercept", [True, False])
def test_fit_arrays_matches_exact_arithmetic(backend, intercept):
    x = DATA[["x1", "x2"]].to_numpy()
    theta, _, rss = solve_least_squares_exactly(
        prepend_ones_column(x) if intercept else x, DATA["y"]
    )
    fit = pr.fit_arrays(x, DATA[["y"]].to_numpy(), backend=backend, intercept=intercept)
    assert_estimates(fit, theta)
    total = ((DATA["y"] - intercept * DATA["y"].mean()) ** 2).sum()
    assert fit.statistics.r_squared == pytest.approx(1 - rss / total)
    assert fit.predict([1.0, 2.0])["mean"][0] == pytest.approx(
        fit.coefficients["estimate"] @ ([1] * intercept + [1, 2])
    )


@pytest.mark.parametrize("backend", ["pymc", "exact"])
@pytest.mark.parametrize(
    ("dof", "has_mean", "variance", "sigma2_error"),
    [(1, False, np.nan, np.nan), (2, True, np.inf, np.nan), (3, True, None, np.inf)],
)
def test_nonexistent_moments_are_inf_or_nan(backend, dof, has_mean, variance, sigma2_error):
    fit = pr.fit("y ~ x1 + x2", DATA.head(D + dof), backend=backend)
    table, predicted, noise = fit.coefficients, fit.predict(NEW), fit.noise.iloc[0]
    assert np.isfinite(table["estimate"]).all() == np.isfinite(predicted["mean"]).all() == has_mean
    assert np.isfinite(table[["lower", "upper"]]).all(axis=None)
    assert np.isinf(noise["estimate"]) == (variance is not None)
    if variance is not None:
        dispersions = [table["std_error"], predicted["var_obs"], np.diag(fit.covariance)]
        np.testing.assert_array_equal(np.concatenate(dispersions), variance)
    if backend == "pymc":
        np.testing.assert_array_equal(noise["mcse"], sigma2_error)


@pytest.mark.parametrize("formula_key", ["formula", "r_formula"])
@pytest.mark.parametrize("r_case", load_reference_cases("r_lm/expected.json"))
def test_results_match_r(r_case, formula_key):
    path, r_predictions = r_case["folder"] / r_case["data"], r_case["predict"]
    comparison = pr.compare(
        r_case[formula_key], path, weights=r_case["weights"], backends=CLOSED_FORM_BACKENDS
    )
    assert comparison.ok
    for backend, fit in comparison.fits.items():
        statistics = fit.statistics
        table = fit.coefficients.replace({r"^factor\(": "C("}, regex=True).set_index("term")
        table, predicted = table.loc[r_case["names"]], fit.predict(path).iloc[r_predictions["rows"]]
        pairs = [(table["estimate"], r_case["coef"]), (predicted["mean"], r_predictions["fit"])]
        pairs += [
            (getattr(statistics, n), r_case[n]) for n in ("n", "loglik", "aic", "bic", "r_squared")
        ]
        pairs += [(statistics.adj_r_squared, r_case["adj_r_squared"])]
        if backend == "ols":
            pairs += [
                (table["std_error"], r_case["se"]),
                (fit.noise["estimate"] ** 0.5, r_case["sigma"]),
            ]
            pairs += [(predicted["var_mean"] ** 0.5, r_predictions["se_fit"])]
        for limit in ("lower", "upper") if backend != "mle" else ():
            pairs += [(predicted[f"mean_{limit}"], r_predictions[f"conf_{limit}"])]
            pairs += [(predicted[f"obs_{limit}"], r_predictions[f"pred_{limit}"])]
        for actual, expected in pairs:
            np.testing.assert_allclose(actual, expected, rtol=1e-9)
        assert statistics.n_dropped == r_case["n_rows"] - r_case["n"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "OLS"}, "Did you mean 'ols'"),
        ({"backend": "mle", "prior": pr.priors.Reference()}, "would ignore the prior"),
        ({"backend": "ols", "draws": 100}, "Only the pymc back end"),
        ({"backend": "pymc", "drawz": 100}, "Did you mean 'draws'"),
        ({"backend": "pymc", "draws": 10**9}, "past the limit"),
        ({"backend": "pymc", "chains": 1}, "at least 2"),
        ({"backend": "pymc", "seed": -1}, "seed must be"),
        ({"backend": "mle", "level": 95}, "0.95 for a 95%"),
        ({"backend": "exact", "prior": pr.priors.Normal(0, 1)}, "not a prior on the whole model"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit("y ~ x1", DATA, **options)
