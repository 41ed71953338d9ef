"""CR2 against its dense definition and R's clubSandwich, and errors determined by one cluster."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import probreg as pr
from probreg.backends import mle
from tests.support import MAX_Z_SCORE, REFERENCE_DIRECTORY, simulate_dataset

CLUSTER_SIZES = [1, 2, 2, 3, 5, 8, 13, 26]
DATA = simulate_dataset(60, 2).assign(
    y=lambda d: d["y"] * np.exp(d["x1"]),
    w=np.linspace(1, 3, 60),
    firm=np.random.default_rng(0).permutation(np.repeat(list("abcdefgh"), CLUSTER_SIZES)),
)


def compute_dense_cr2(x, y, clusters, contrasts):
    """Return standard errors and Satterthwaite's degrees of freedom, from N x N matrices."""
    pseudo_inverse = np.linalg.pinv(x)
    annihilator = np.eye(len(x)) - x @ pseudo_inverse
    projections = []
    for label in np.unique(clusters):
        rows = np.flatnonzero(clusters == label)
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        adjustment = vectors * np.where(values > 1e-10, values, np.inf) ** -0.5 @ vectors.T
        projections.append(contrasts @ pseudo_inverse[:, rows] @ adjustment @ annihilator[rows])
    projections = np.stack(projections, axis=1)  # (contrasts, clusters, N)
    gram = projections @ projections.mT
    errors = np.linalg.norm(projections @ y, axis=1)
    return errors, np.linalg.trace(gram) ** 2 / np.sum(gram**2, axis=(1, 2))


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_default_is_cr2_with_satterthwaite_degrees_of_freedom(weights):
    comparison = pr.compare(
        "y ~ x1 * x2", DATA, cluster="firm", weights=weights, backends="mle,ols,exact"
    )
    ols = comparison.fits["ols"]
    sqrt_weights = np.sqrt(DATA["w"].to_numpy() if weights else np.ones(60))
    errors, dof = compute_dense_cr2(
        ols.X * sqrt_weights[:, None], ols.y * sqrt_weights, DATA["firm"], np.eye(4)
    )
    assert comparison.ok, comparison
    for table in (comparison.fits["mle"].coefficients, ols.coefficients):
        half_widths = table["upper"] - table["estimate"]
        np.testing.assert_allclose(table["std_error"], errors)
        np.testing.assert_allclose(half_widths, errors * stats.t.ppf(0.975, dof))


@pytest.mark.parametrize("cluster_count", [4, 30], ids=["by cluster", "by the quartic form"])
def test_each_prediction_has_its_own_degrees_of_freedom(cluster_count):
    clusters = np.arange(60) % cluster_count
    fit = pr.fit("y ~ x1 + x2", DATA, cluster=clusters, backend="ols")
    errors, dof = compute_dense_cr2(fit.X, fit.y, clusters, fit.X)
    table = fit.predict()
    np.testing.assert_allclose(
        table["mean_upper"] - table["mean"], errors * stats.t.ppf(0.975, dof)
    )


def test_joint_tests_equal_hotellings_approximation_in_clubsandwich():
    data = pr.load_dataset("grunfeld")
    data["era"] = np.array(["a", "b", "c"])[((data["year"] - 1935) // 7).astype(int)]
    data = data[np.arange(len(data)) % 7 != 0]
    # Wald_test(test = "HTZ") of clubSandwich 0.5.8: F, its denominator's df, and p.
    for formula, expected in {
        "invest ~ value + capital + era": (29.65375457083, 1.472580090791, 0.06462329915316),
        "invest ~ value + capital + firm": (5.571716225821, 0.7589623625156, 0.351854281796),
    }.items():
        fit = pr.fit(formula, data, backend="ols", cluster="firm")
        test = fit.contrast(["value", "capital"]).tables["joint_test"]
        np.testing.assert_allclose(test[["statistic", "dof", "p_value"]].iloc[0], expected)
    terms = fit.anova().table.set_index("term")
    np.testing.assert_allclose(
        terms.loc["value", ["dof", "p_value"]], [1.802438816666, 0.0455796622]
    )
    assert np.isnan(terms.loc["firm", "p_value"])


def test_cr2_equals_the_reference_values_from_r():
    if not (path := REFERENCE_DIRECTORY / "r_workflow" / "expected.json").exists():
        pytest.skip("the outside reference data (r_workflow) is not present")
    case = json.loads(path.read_text(encoding="utf-8"))["cr2"]
    fit = pr.fit(
        case["formula"], REFERENCE_DIRECTORY / case["data"], backend="ols", cluster=case["cluster"]
    )
    np.testing.assert_allclose(fit.coefficients["std_error"], case["std_errors"])
    np.testing.assert_allclose(fit.tests["p_value"], case["p_values"])


def test_a_fault_in_the_hand_written_adjustment_is_unexplained(monkeypatch):
    monkeypatch.setattr(mle, "adjust_residuals", lambda Q, residuals: residuals)
    assert pr.compare("y ~ x1", DATA, cluster="firm", backends="mle,ols").status == "unexplained"


def test_two_treated_clusters_hold_the_level_under_cr2_and_not_under_cr1():
    state = np.arange(100) % 20
    truth = pr.Truth(0.0, 1.0, {"state": state, "treated": (state < 2) * 1.0})

    def simulate_coverage(errors):
        study = pr.sampling_study(
            truth, "y ~ treated", backends=["ols"], cluster="state", errors=errors, replicates=400
        )
        return study.table.set_index("quantity").loc["coef_coverage[treated]", "simulated"]

    min_coverage = 0.95 - MAX_Z_SCORE * np.sqrt(0.95 * 0.05 / 400)
    assert simulate_coverage("CR1") < min_coverage < simulate_coverage("CR2")


@pytest.mark.parametrize("errors", ["HC0", "HC1", "HC2", "HC3", "CR1", "CR2"])
def test_a_standard_error_determined_by_one_row_or_cluster_is_nan(errors):
    is_clustered = errors.startswith("CR")
    data = DATA.assign(treated=(DATA["firm"] == ("g" if is_clustered else "a")) * 1.0)
    comparison = pr.compare(
        "y ~ x1 + treated",
        data,
        errors=errors,
        cluster="firm" if is_clustered else None,
        backends="mle,ols",
    )
    assert comparison.ok, comparison
    assert comparison.coefficients["std_error"].isna().tolist() == [False, False, True] * 2
    assert comparison.fits["ols"].native.bse.isna().tolist() == [False, False, True]
    assert comparison.contrast("treated + x1").table["p_value"].isna().all()


def test_a_slope_keeps_its_standard_error_with_fixed_effects_and_an_offset():
    data = DATA.assign(t=1.7e9 + 60 * DATA["x1"])
    unclustered_fit = pr.fit("y ~ x1 + firm", data, backend="mle")
    [error], _ = compute_dense_cr2(
        unclustered_fit.X, unclustered_fit.y, data["firm"], np.eye(9)[1:2]
    )
    comparison = pr.compare("y ~ t + firm", data, cluster="firm", backends="mle,ols")
    errors = comparison.coefficients.dropna(subset="std_error")
    assert errors["term"].tolist() == ["t", "t"]
    np.testing.assert_allclose(errors["std_error"], error / 60, rtol=1e-6)


@pytest.mark.parametrize("errors", ["CR1", "CR2"])
def test_native_results_agree_with_the_tables(errors):
    fit = pr.fit("y ~ x1 + x2", DATA, backend="ols", cluster="firm", errors=errors, weights="w")
    native, table = pickle.loads(pickle.dumps(fit.native)), fit.coefficients
    np.testing.assert_allclose(native.conf_int(), table[["lower", "upper"]])
    np.testing.assert_allclose(native.pvalues, fit.tests["p_value"])
    contrast = fit.contrast("x1 - x2 = 1").table
    np.testing.assert_allclose(native.t_test("x1 - x2 = 1").pvalue, contrast["p_value"])
    joint = fit.contrast(["x1", "x2"]).tables["joint_test"].iloc[0]
    np.testing.assert_allclose([native.fvalue, native.f_pvalue], [joint.statistic, joint.p_value])
    limits = native.get_prediction().summary_frame()[["mean_ci_upper", "obs_ci_upper"]]
    np.testing.assert_allclose(limits, fit.predict()[["mean_upper", "obs_upper"]])
    assert errors in str(native.summary())


@pytest.mark.parametrize("row_count", [3, 4, None])
def test_native_predictions_use_the_weights(row_count):
    fit = pr.fit("y ~ x1 + x2", DATA, backend="ols", weights="w")
    statsmodels_prediction = smf.wls("y ~ x1 + x2", DATA, weights=DATA["w"]).fit().get_prediction()
    actual = fit.native.get_prediction(DATA[:row_count] if row_count else None)
    np.testing.assert_allclose(
        actual.conf_int(obs=True), statsmodels_prediction.conf_int(obs=True)[:row_count]
    )


def test_a_row_with_no_cluster_is_dropped():
    data = DATA.assign(firm=DATA["firm"].where(DATA.index % 7 > 0))
    expected = pr.fit("y ~ x1", data.dropna(), backend="ols", cluster="firm").coefficients
    for fit in (
        pr.fit("y ~ x1", data, backend="ols", cluster="firm"),
        pr.fit("y ~ x1", data, backend="ols", cluster=list(data["firm"])),
        pr.fit_arrays(data[["x1"]], data["y"], backend="ols", cluster=data["firm"]),
        pr.fit("y ~ x1", data[:30], backend="ols", cluster="firm").update(data[30:]),
    ):
        assert fit.statistics.n_dropped == 9
        pd.testing.assert_frame_equal(fit.coefficients, expected)


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ([1, 2, 3], ["01", "02", "03"]),
        ([1.5, 2.0, 3.0], ["1.50", "2.0", "3e0"]),
        ([True, False, True], ["TRUE", "FALSE", "TRUE"]),
        (pd.date_range("2020-01-01", periods=3), ["2020-01-01", "2020-01-02", "2020-01-03"]),
    ],
    ids=["padded", "decimal", "boolean", "date"],
)
def test_an_update_matches_cluster_labels_of_another_type(typed, text):
    first, second = DATA[:30].assign(firm=list(typed) * 10), DATA[30:].assign(firm=text * 10)
    codes = pd.factorize(np.array(text * 20))[0]
    expected = pr.fit("y ~ x1", DATA, backend="ols", cluster=codes).coefficients
    for earlier, later in ((first, second), (second, first)):
        updated = pr.fit("y ~ x1", earlier, backend="ols", cluster="firm").update(later)
        pd.testing.assert_frame_equal(updated.coefficients, expected)


def test_an_update_rejects_a_label_that_matches_two():
    fit = pr.fit("y ~ x1", DATA[:30].assign(firm=[1, 2] * 15), backend="ols", cluster="firm")
    with pytest.raises(pr.InputError, match="could be any of '01', '1'"):
        fit.update(DATA[30:].assign(firm=["01", "1", "A"] * 10))


def test_a_study_of_a_comparison_keeps_its_clusters():
    comparison = pr.compare("y ~ x1", DATA, cluster="firm", errors="CR1", backends="mle,ols")
    study = comparison.study(replicates=100, backends=["ols"])
    assert "CR1, clustered, 8 clusters" in study.explanation
    widths = study.examples(20).query("quantity == 'x1'").eval("upper - lower")
    model_based = pr.sampling_study(pr.Truth.from_fit(comparison.fits["ols"]), replicates=100)
    others = model_based.examples(20).query("quantity == 'x1' and backend == 'ols'")
    assert not np.allclose(widths, others.eval("upper - lower"))


@pytest.mark.parametrize("errors", ["CR1", "CR2"])
@pytest.mark.parametrize("use_t", [True, False])
def test_a_clustered_statsmodels_result_is_explained_and_keeps_its_intervals(errors, use_t):
    groups = {"groups": DATA["firm"].factorize()[0]}
    result = smf.ols("y ~ x1", DATA).fit(cov_type="cluster", cov_kwds=groups, use_t=use_t)
    comparison = pr.compare("y ~ x1", DATA, backends=["ols", result], cluster="firm", errors=errors)
    fit = comparison.fits["statsmodels"]
    assert comparison.ok, comparison
    np.testing.assert_allclose(fit.coefficients[["lower", "upper"]], result.conf_int())
    np.testing.assert_allclose(fit.tests["p_value"], result.pvalues)


def test_a_statsmodels_result_keeps_its_normal_quantiles():
    result = smf.ols("y ~ x1", DATA).fit(use_t=False)
    for backend in (result, lambda X, y: type(result.model)(y, X).fit(use_t=False)):
        comparison = pr.compare("y ~ x1", DATA, backends=["ols", backend])
        _, fit = comparison.fits.values()
        assert comparison.ok, comparison
        np.testing.assert_allclose(fit.coefficients[["lower", "upper"]], result.conf_int())
