"""External estimators as back ends: in a comparison, a study, a claim and a decomposition."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import probreg as pr
from tests.estimators import make_textbook_estimator
from tests.support import assert_matches_theory, get_backend_fit, simulate_dataset

DATA = simulate_dataset(30, 2).assign(
    g=list("abc") * 10, w=np.linspace(1, 4, 30), year=2007 + np.arange(30) % 4
)
DATA.loc[4, "x1"] = np.nan
FORMULA = "y ~ x1 + x2 + g"
LINE = pr.Truth("1 + 2 * x - z", 0.5, {"x": np.arange(10.0), "z": np.arange(10.0) % 3})


def compare_with_ols(*backends, formula=FORMULA, data=DATA, **options):
    return pr.compare(formula, data, backends=["ols", *backends], **options)


def get_quantities(comparison, verdict):
    rows = comparison.reconciliation.query(f"verdict == '{verdict}'")
    return set(rows["quantity"].str.replace(r"\[.*", "", regex=True))


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"errors": "HC3"}, {"cluster": "year"}])
@pytest.mark.parametrize(("builtin_backend", "dof_correction"), [("mle", 0), ("ols", 5)])
def test_either_convention_is_detected_and_explained(builtin_backend, dof_correction, options):
    comparison = compare_with_ols(
        "mle", make_textbook_estimator(divisor=lambda w: w.n - dof_correction), **options
    )
    assert comparison.ok
    assert ("model-based, not" in comparison.explanation) == bool(options.keys() - {"weights"})
    builtin_fit = pr.fit(FORMULA, DATA, backend=builtin_backend, weights=options.get("weights"))
    expected, actual = (
        fit.predict(DATA[:3]).filter(like="_") for fit in (builtin_fit, comparison.fits["mine"])
    )
    np.testing.assert_allclose(actual, expected)
    assert comparison.fits["mine"].statistics.loglik == pytest.approx(builtin_fit.statistics.loglik)


@pytest.mark.parametrize(
    ("overrides", "quantity", "message"),
    [
        ({"divisor": lambda w: w.n - 1}, "sigma2", "RSS/(N − 1)"),
        ({"covariance": lambda w: np.diag(np.diag(w.s2 * w.G))}, "var_mean", "off-diagonal"),
        ({"covariance": lambda w: w.G}, "std_error", "lacks σ²"),
        ({"covariance": lambda w: -w.s2 * w.G}, "std_error", "wrong sign"),
        ({"std_error": lambda w: w.s2 * np.diag(w.G)}, "std_error", "square root"),
        ({"var_obs": lambda w: lambda Z: w.s2 * w.h(Z)}, "var_obs", "variance of the mean"),
        ({"var_mean": lambda w: lambda Z: w.h(Z)}, "var_mean", "lacks σ²"),
        ({"loglik": lambda w: w.loglik(w.s2)}, "loglik", "maximum"),
        ({"theta": lambda w: w.theta * (1 + 1e-6)}, "estimate", "off by only"),
    ],
)
def test_one_incorrect_statistic_among_correct_ones_is_unexplained(overrides, quantity, message):
    comparison = compare_with_ols(make_textbook_estimator(**overrides))
    assert not comparison.ok
    assert quantity in get_quantities(comparison, "unexplained")
    assert message in comparison.explanation


def test_incorrect_statistic_is_reported_unchanged():
    fit = pr.fit(FORMULA, DATA, backend=make_textbook_estimator(divisor=lambda w: 1))
    assert fit.noise["estimate"].item() == fit.native["sigma2"]
    np.testing.assert_array_equal(fit.covariance, fit.native["covariance"])


@pytest.mark.parametrize("only", [(), ("sigma2",), ("std_error",), ("var_mean",), ("var_obs",)])
def test_only_returned_statistics_are_checked(only):
    comparison = compare_with_ols(make_textbook_estimator(only=only))
    assert comparison.ok
    checked_names = {"sigma2", "std_error", "var_obs", "loglik"}
    assert get_quantities(comparison, "explained") & checked_names == checked_names & set(only)
    assert "mine" in repr(comparison)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x1 + year + g", DATA),
        ("y ~ x1 + x2 - 1", DATA.assign(x2=1e6 * DATA["x2"])),
        ("y ~ x2", DATA.assign(y=3 + 2 * DATA["x2"])),
        ("TOTEMP ~ .", sm.datasets.longley.load_pandas().data),
    ],
)
def test_rounding_error_of_the_normal_equations_is_tolerated(formula, data):
    comparison = compare_with_ols(
        make_textbook_estimator(only=("sigma2", "covariance", "var_obs")),
        formula=formula,
        data=data,
    )
    assert comparison.ok
    assert "Its " not in comparison.explanation


def test_large_rounding_error_is_reported():
    comparison = compare_with_ols(make_textbook_estimator(only=()), formula="y ~ year + I(year^2)")
    assert not comparison.ok
    assert "rounding alone" in comparison.explanation


def test_known_sigma_excludes_statistics_that_use_an_estimated_sigma():
    known_sigma_estimator = make_textbook_estimator(
        only=("covariance",), covariance=lambda w: 4 * w.G
    )
    assert "std_error" in get_quantities(
        compare_with_ols(known_sigma_estimator, sigma=2), "explained"
    )
    assert not compare_with_ols(known_sigma_estimator, sigma=3).ok
    comparison = compare_with_ols(make_textbook_estimator(), sigma=2)
    assert comparison.ok
    assert "known here, so it is checked on: theta." in comparison.explanation


@pytest.mark.parametrize("only", [("sigma2",), ("sigma2", "var_obs"), None])
def test_incorrect_sigma2_is_reported_under_a_known_sigma(only):
    correct_var_obs = {"var_obs": lambda w: lambda Z: 4 * (1 + w.h(Z))}
    comparison = compare_with_ols(
        make_textbook_estimator(only=only, sigma2=lambda w: w.rss, **correct_var_obs), sigma=2
    )
    assert not comparison.ok
    assert "the 1/N is missing" in repr(comparison).replace("\n", " ")


def test_only_the_incorrect_statistic_mismatches_under_a_known_sigma():
    comparison = compare_with_ols(
        make_textbook_estimator(only=("sigma2", "loglik", "covariance"), covariance=lambda w: w.G),
        sigma=2,
    )
    assert not comparison.ok
    assert get_backend_fit(comparison.fits["mine"]).adapter.mismatches == ("covariance",)
    assert "lacks σ²" in comparison.explanation


def test_function_on_partitions_is_rejected_by_name():
    with pytest.raises(pr.InputError, match=r"mine needs X and y.*compute"):
        compare_with_ols(make_textbook_estimator(), data=dd.from_pandas(DATA, 2))


def test_a_function_gives_the_same_study_on_threads_and_when_pickled():
    class PicklingExecutor(ThreadPoolExecutor):
        def submit(self, *task):
            function, *arguments = pickle.loads(pickle.dumps(task))
            return super().submit(function, *arguments)

    def run_studies(**options):
        return [
            pr.sampling_study(
                LINE, "y ~ x", backends=[make_textbook_estimator()], replicates=100, **options
            ).table,
            pr.bias_variance(
                LINE, "y ~ x", estimator=make_textbook_estimator(), replicates=100, **options
            ).table,
        ]

    with PicklingExecutor(2) as pool:
        for table, expected_table in zip(run_studies(executor=pool), run_studies(), strict=True):
            assert table.equals(expected_table)


def test_names_never_collide():
    def exact(X, y):  # has the name of a built-in back end
        return np.zeros(X.shape[1])

    estimator = make_textbook_estimator()
    comparison = compare_with_ols(
        estimator,
        make_textbook_estimator(),
        estimator,
        exact,
        "exact",
        lambda X, y: estimator(X, y),
    )
    assert list(comparison.fits) == ["ols", "mine", "mine_2", "exact_2", "exact", "lambda"]
    assert set(comparison.reconciliation.query("verdict != 'explained'")["backend"]) == {"exact_2"}


def test_results_with_closures_pickle_and_update():
    comparison = compare_with_ols(make_textbook_estimator(var_obs=lambda w: lambda Z: w.h(Z)))
    unpickled = pickle.loads(pickle.dumps(comparison))
    assert unpickled.predict().equals(comparison.predict())
    assert unpickled.update(DATA).fits["mine"].statistics.n == 58


def test_argument_mutation_is_isolated_and_exceptions_are_reported():
    def fit_and_zero_arguments(X, y):
        theta = np.linalg.lstsq(X, y)[0]
        X[:], y[:] = 0, 0
        return theta

    comparison = pr.compare(FORMULA, DATA, backends=[fit_and_zero_arguments, "ols"])
    assert comparison.ok
    assert "changes X and y in place" in comparison.explanation
    np.testing.assert_array_equal(comparison.fits["ols"].y, DATA.dropna()["y"])
    with pytest.raises(pr.InputError, match=r"lambda failed.*ZeroDivision.*1 / 0") as caught:
        compare_with_ols(lambda X, y: 1 / 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(pr.InputError, match="instance of a scikit-learn"):
        compare_with_ols(LinearRegression)


def test_a_statsmodels_result_is_matched_by_its_terms():
    shuffled = DATA.sample(frac=1, random_state=0)
    assert compare_with_ols(smf.ols("y ~ g + x2 + x1", shuffled).fit()).ok
    assert compare_with_ols(
        smf.wls("y ~ C(g) + x2 + x1", DATA, weights=DATA["w"]).fit(), weights="w"
    ).ok
    robust = smf.ols(FORMULA, DATA).fit(cov_type="HC1")
    assert compare_with_ols(robust, errors="HC1").ok
    assert not compare_with_ols(robust).ok
    assert "errors='HC1'" in compare_with_ols(robust).explanation
    assert not compare_with_ols(smf.rlm(FORMULA, DATA).fit()).ok


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (smf.ols(FORMULA, DATA[1:]), "other rows: 28, against 29"),
        (smf.ols(FORMULA, DATA.assign(y=DATA["y"] + 1e-4)), "values of 'y' differ"),
        (smf.ols("y ~ x1 + g", DATA), "Its terms are"),
        (smf.wls(FORMULA, DATA, weights=DATA["w"]), "other weights"),
    ],
)
def test_statsmodels_result_for_other_data_is_rejected(result, message):
    with pytest.raises(pr.InputError, match=message):
        compare_with_ols(result.fit())


def test_regressor_is_cloned_and_checked():
    regressor = LinearRegression()
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    assert compare_with_ols(regressor, pipeline, LinearRegression(fit_intercept=False)).ok
    assert compare_with_ols(regressor, weights="w").ok
    assert not hasattr(regressor, "coef_")
    assert "ridge regression" in compare_with_ols(Ridge(2.0)).explanation
    with pytest.raises(pr.InputError, match="not linear"):
        compare_with_ols(DecisionTreeRegressor())
    with pytest.raises(pr.InputError, match="raised ValueError: "):  # and quotes no line of probreg
        compare_with_ols(regressor, formula="y ~ 1")


def test_study_detects_the_convention_and_omits_theory_for_a_wrong_divisor():
    backends = [
        "mle",
        make_textbook_estimator(lambda w: w.n),
        make_textbook_estimator(lambda w: w.n - 1),
        make_textbook_estimator(only=()),
    ]
    study = pr.sampling_study(LINE, "y ~ x + z", backends=backends, replicates=120)
    assert_matches_theory(study.table)
    table = study.table.set_index(["backend", "quantity"])
    np.testing.assert_allclose(table.loc["mine"], table.loc["mle"], atol=1e-9)
    bias_factors = table.xs("bias_factor", level="quantity")
    np.testing.assert_allclose(bias_factors["theory"], [0.7, 0.7, np.nan, np.nan])
    assert bias_factors["simulated"]["mine_2"] == pytest.approx(
        bias_factors["simulated"]["mle"] * 10 / 9
    )
    assert table.loc[("mine_2", "coef_mean[x]"), "theory"] == pytest.approx(2)
    assert "RSS/(N − 1)" in study.explanation
    assert pickle.loads(pickle.dumps(study)).table.equals(study.table)


def test_bias_and_variance_of_a_function_match_least_squares():
    truth = pr.Truth("x^2", 1.0, {"x": np.arange(8.0), "w": np.arange(1.0, 9)}, weights="w")
    actual, expected = (
        pr.bias_variance(truth, "y ~ x", estimator=estimator, replicates=100).table.drop(
            columns=["alpha", "df"]
        )
        for estimator in (make_textbook_estimator(), None)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_claim_can_read_the_data_and_the_return_value():
    def is_orthogonal(fit):
        return bool(np.allclose(fit.X.T @ (fit.y - fit.X @ fit.native["theta"]), 0, atol=1e-8))

    claim = pr.Claim("orthogonal", is_orthogonal, mean=1, backend=make_textbook_estimator(only=()))
    validation = pr.validate(LINE, "y ~ x + z", claims=claim, replicates=100)
    assert validation.table["observed"].item() == 1
    assert not is_orthogonal(
        pr.fit(FORMULA, DATA, backend=make_textbook_estimator(theta=lambda w: 2 * w.theta))
    )


def test_normal_equations_pass_and_an_off_by_one_divisor_fails_on_random_designs():
    rng = np.random.default_rng(0)
    for seed in range(10):
        data = simulate_dataset(
            int(rng.integers(8, 400)), 3, seed, correlation=rng.uniform(0, 0.95)
        )
        data = (data + 10 ** rng.uniform(-1, 3, 4)) * 10 ** rng.uniform(-3, 3, 4)
        correct_estimator = make_textbook_estimator(only=("sigma2", "covariance", "loglik"))
        comparison = compare_with_ols(
            correct_estimator,
            make_textbook_estimator(lambda w: w.n - w.d + 1),
            formula="y ~ .",
            data=data,
        )
        assert set(comparison.reconciliation.query("verdict != 'explained'")["backend"]) == {
            "mine_2"
        }


def test_undefined_robust_errors_do_not_spread_to_other_coefficients():
    data = simulate_dataset(30, 1).assign(is_first=np.arange(30) == 0)
    result = smf.ols("y ~ is_first + x1", data).fit(cov_type="HC1")
    comparison = pr.compare("y ~ is_first + x1", data, errors="HC1", backends=["ols", result])
    errors = comparison.coefficients.set_index(["backend", "term"])["std_error"]["statsmodels"]
    assert errors["x1"] == pytest.approx(result.bse["x1"])
    assert errors.isna().sum() == 1
    assert comparison.ok
