import numpy as np
import pytest
import statsmodels.formula.api as smf

import probreg as pr
from probreg.backends import mle as mle_backend
from tests.support import MAX_Z_SCORE, load_reference_cases, simulate_dataset

DATA = simulate_dataset(60, 2).assign(
    y=lambda d: d["y"] * np.exp(d["x1"]), w=np.linspace(1, 3, 60), firm=list("abcdef") * 10
)
ERROR_OPTIONS = [{"errors": f"HC{k}"} for k in range(4)] + [{"cluster": "firm", "errors": "CR1"}]


@pytest.mark.parametrize("options", ERROR_OPTIONS, ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
def test_robust_errors_intervals_and_tests_match_statsmodels(options, weights):
    comparison = pr.compare(
        "y ~ x1 + x2", DATA, weights=weights, backends="mle,ols,exact", **options
    )
    statsmodels_options = {
        "cov_type": "cluster" if "cluster" in options else options["errors"],
        "use_t": True,
    }
    if "cluster" in options:
        statsmodels_options["cov_kwds"] = {"groups": DATA["firm"].factorize()[0]}
    expected = smf.wls("y ~ x1 + x2", DATA, weights=DATA["w"] if weights else 1.0).fit(
        **statsmodels_options
    )
    mle, ols, _ = comparison.fits.values()
    assert comparison.ok, comparison
    for covariance in (mle.covariance, ols.covariance, ols.native.cov_params()):
        np.testing.assert_allclose(covariance, expected.cov_params())
    np.testing.assert_allclose(ols.coefficients[["lower", "upper"]], expected.conf_int())
    np.testing.assert_allclose(ols.tests["p_value"], expected.pvalues)
    assert f"= {float(expected.fvalue):.4g}, p = {float(expected.f_pvalue):.3g}" in repr(ols)
    rows = comparison.reconciliation.set_index(["quantity", "backend"])
    model_based = pr.fit("y ~ x1 + x2", DATA, weights=weights, backend="ols").coefficients[
        "std_error"
    ]
    assert rows.loc[("std_error[x1]", "exact"), "robust"] == pytest.approx(
        model_based[1] - expected.bse["x1"]
    )
    component_sum = rows[["convention", "robust", "prior", "monte_carlo", "unexplained"]].sum(
        axis=1
    )
    np.testing.assert_allclose(component_sum, rows["gap"], atol=1e-9)


def test_the_two_sandwiches_check_each_other(monkeypatch):
    original = mle_backend.meat
    monkeypatch.setattr(
        mle_backend, "meat", lambda Q, e, covariance_type, n: original(Q, e, "HC2", n)
    )
    assert not pr.compare("y ~ x1", DATA, errors="HC3", backends="mle,ols").ok


@pytest.mark.parametrize("covariance_type", ["HC2", "HC3"])
def test_a_level_with_one_row_loses_only_its_own_error(covariance_type):
    data = DATA.assign(firm=["z", *DATA["firm"][1:]])
    comparison = pr.compare("y ~ x1 + firm", data, errors=covariance_type, backends="mle,ols")
    others = smf.ols("y ~ x1 + firm", data[1:]).fit(cov_type=covariance_type).bse
    assert comparison.ok
    for fit in comparison.fits.values():
        errors = fit.coefficients.set_index("term")["std_error"]
        np.testing.assert_allclose(errors[others.index], others)
        assert np.isnan(errors["firm[T.z]"])
        assert "'firm[T.z]' has none" in repr(fit)


def test_robust_errors_are_accurate_with_large_offsets():
    data = DATA.assign(t=1.7e9 + 60 * DATA["x1"], y=DATA["y"] + 1e8)
    comparison = pr.compare("y ~ t", data, errors="HC3", backends="mle,ols")
    expected = smf.ols("y ~ x1", DATA).fit(cov_type="HC3").bse["x1"] / 60
    assert comparison.ok
    np.testing.assert_allclose(comparison.coefficients["std_error"][[1, 3]], expected, rtol=1e-6)


def test_robust_intervals_keep_their_coverage_under_heteroskedasticity():
    truth = pr.Truth("x", "0.05 + x^2", {"x": np.linspace(-2, 2, 80)})

    def simulate_coverage(**options):
        study = pr.sampling_study(truth, "y ~ x", backends=["mle"], replicates=1000, **options)
        return study.table.set_index("quantity").loc["coef_coverage[x]"]

    model_based, robust = simulate_coverage(), simulate_coverage(errors="HC3")
    assert model_based["simulated"] < 0.95 - MAX_Z_SCORE * model_based["mcse"]
    assert robust["simulated"] == pytest.approx(0.95, abs=MAX_Z_SCORE * robust["mcse"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "hc3"}, "Did you mean 'HC3'"),
        ({"errors": "HC1", "cluster": "firm"}, "Leave errors out"),
        ({"errors": "HC1", "sigma": 1}, "Give only one"),
        ({"errors": "HC1", "backend": "exact"}, "model-based"),
        ({"cluster": np.ones(60)}, "one cluster"),
        ({"cluster": [1, 2]}, "2 cluster labels for 60 rows"),
        ({"errors": "CR1"}, "needs clusters"),
        ({"cluster": "frim"}, "Did you mean 'firm'"),
    ],
)
def test_invalid_error_options_are_rejected(options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit("y ~ x1", DATA, **({"backend": "mle"} | options))


@pytest.mark.parametrize("case", load_reference_cases("r_questions/expected.json"))
def test_standard_errors_match_rs_sandwich(case):
    data = case["folder"].parent / case["data"]
    for covariance_type, expected in case["std_errors"].items():
        options = (
            {"errors": "CR1", "cluster": case["cluster"]}
            if covariance_type == "cluster"
            else {"errors": covariance_type}
        )
        comparison = pr.compare(
            case["formula"], data, weights=case.get("weights"), backends="mle,ols", **options
        )
        for fit in comparison.fits.values():
            errors = fit.coefficients.set_index("term")["std_error"]
            # Two species of penguin live on one island each. R gives their terms finite errors.
            is_undefined = errors.index.str.contains("species") & (
                options.get("cluster") == "island"
            )
            np.testing.assert_allclose(errors, np.where(is_undefined, np.nan, expected), 1e-8)


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"errors": "HC0"}], ids=str)
def test_residuals_that_must_cancel_give_no_error_rather_than_one_of_zero(options):
    data = DATA.assign(firm=["z", *DATA["firm"][1:]])
    comparison = pr.compare("y ~ 0 + firm", data, backends="mle,ols", **options)
    assert comparison.ok, comparison
    for fit in comparison.fits.values():
        assert fit.coefficients["std_error"].isna().tolist() == ["cluster" in options] * 6 + [True]


def test_a_singleton_level_is_detected_with_timestamps():
    data = DATA.assign(firm=["z", *DATA["firm"][1:]], t=1.7e9 + DATA["x1"])
    expected = smf.ols("y ~ x1 + firm", data[1:]).fit(cov_type="HC3").bse
    comparison = pr.compare("y ~ firm * t", data, errors="HC3", backends="mle,ols")
    assert comparison.coefficients.query("term == 'firm[T.z]'")["std_error"].isna().all()
    for backend in ("mle", "ols"):
        errors = pr.fit("y ~ t + firm", data, errors="HC3", backend=backend).coefficients
        np.testing.assert_allclose(
            errors.set_index("term")["std_error"]["t"], expected["x1"], rtol=1e-5
        )


def test_an_update_accepts_cluster_labels_as_text():
    data = DATA.assign(firm=np.arange(60) % 6)
    first = pr.fit("y ~ x1", data[:30], cluster="firm", errors="CR1", backend="ols")
    expected = smf.ols("y ~ x1", data).fit(cov_type="cluster", cov_kwds={"groups": data["firm"]})
    updated = first.update(data[30:].astype({"firm": str}))
    np.testing.assert_allclose(updated.coefficients["std_error"], expected.bse)


def test_few_clusters_do_not_widen_the_noise_of_a_new_observation():
    comparison = pr.compare("y ~ x1", DATA, cluster=np.arange(60) % 3, backends="mle,ols")
    ols = comparison.fits["ols"]
    predictions, expected = ols.predict(DATA), ols.native.get_prediction(DATA).summary_frame()
    assert comparison.ok
    np.testing.assert_allclose(predictions["obs_upper"], expected["obs_ci_upper"])
