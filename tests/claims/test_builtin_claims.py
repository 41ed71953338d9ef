import numpy as np
import pytest

import probreg as pr
from probreg.claims.builtin import BUILTIN_CLAIMS, CLAIM_GROUPS
from probreg.claims.validate import build_default_truth
from probreg.noise import Autocorrelated, StudentT
from tests.support import K, Y, inject_divisor_fault, simulate_dataset

COURSE_CLAIM_IDS = """likelihood-factorises conditional-independence log-likelihood score
mle-is-least-squares sigma2-mle max-log-likelihood flexibility-raises-likelihood theta-unbiased
second-moments theta-covariance sigma2-bias prediction-unbiased prediction-variance
new-observation-variance univariate-variance hat-matrix bias-variance in-sample-error optimism
bias-split no-model-bias no-estimation-bias shrinkage-bias univariate-without-n d-without-intercept
mean-variance-for-new-y plug-in-is-exact score-without-half wrong-cross-term unsquared-bias"""


def tabulate_verdicts(*args, **options):
    return pr.validate(*args, **options).table.set_index("id")


@pytest.mark.parametrize("seed", range(3))
def test_claims_are_confirmed_and_misstatements_refuted(seed):
    validation = pr.validate(seed=seed, pymc=seed == 0)
    table = validation.table.set_index("id")
    assert validation.ok, validation
    assert set(COURSE_CLAIM_IDS.split()) <= set(table.index)
    assert len(table) == len(BUILTIN_CLAIMS) - (seed != 0)
    misstatements = table.loc[
        ["d-without-intercept", "mean-variance-for-new-y", "plug-in-is-exact"]
    ]
    np.testing.assert_allclose(misstatements["observed"], [0.8, 0.446, 0.882], atol=0.005)
    assert table.loc["d-without-intercept", "correction"] == "E σ̂² = σ²(1 − D/N)"


@pytest.mark.parametrize("replicates", [4, 200, 1000])
def test_simulated_claims_are_inconclusive_with_too_few_replicates(replicates):
    table = tabulate_verdicts(replicates=replicates)
    assert set(table.loc[["sigma2-bias", "theta-covariance", "optimism"], "verdict"]) == {
        "inconclusive"
    }
    assert table.loc["hat-matrix", "verdict"] == "confirmed"
    assert not ((table["kind"] == "claim") & (table["verdict"] == "refuted")).any()
    assert not ((table["kind"] == "misstatement") & (table["verdict"] == "confirmed")).any()


@pytest.mark.parametrize(
    ("changes", "confirmed_ids", "refuted_ids"),
    [
        ({"noise": StudentT(10)}, ["sigma2-bias", "theta-covariance"], ["best-divisor"]),
        (
            {"mean": "x^2 / 9"},
            ["theta-covariance", "in-sample-error"],
            ["sigma2-bias", "theta-unbiased", "no-model-bias"],
        ),
        (
            {"sigma": "0.2 + x / 4"},
            ["theta-unbiased", "bias-variance"],
            ["theta-covariance", "optimism"],
        ),
        (
            {"noise": Autocorrelated(0.6)},
            ["theta-unbiased"],
            ["likelihood-factorises", "sigma2-bias"],
        ),
    ],
)
def test_violated_assumption_refutes_only_claims_that_require_it(
    changes, confirmed_ids, refuted_ids
):
    table = tabulate_verdicts(build_default_truth(**changes)).query("kind == 'claim'")
    assert set(table.loc[[*confirmed_ids, "sigma2-bias-in-general"], "verdict"]) == {"confirmed"}
    assert set(table.loc[refuted_ids, "verdict"]) == {"refuted"}
    assert table.loc[table["verdict"] == "refuted", "broken"].all()


def test_without_a_fourth_moment_a_variance_is_inconclusive():
    table = tabulate_verdicts(
        build_default_truth(noise=StudentT(3)), claims=["sigma2-bias", "theta-unbiased"]
    )
    assert list(table["verdict"]) == ["inconclusive", "confirmed"]


def test_least_squares_is_biased_under_a_random_design_and_a_curved_mean():
    def draw_design(rng):
        return {"x": rng.uniform(0, 3, 6)}

    for mean, verdict in (("x^3", "refuted"), ("x", "confirmed")):
        table = tabulate_verdicts(
            build_default_truth(mean=mean, x=draw_design), claims="no-estimation-bias"
        )
        assert table["verdict"].item() == verdict
    truth = build_default_truth(
        mean="3 * x", x=draw_design
    )  # here b̂ is a plain mean, which has no bias
    assert (
        tabulate_verdicts(truth, "y ~ 1", claims="no-estimation-bias")["verdict"].item()
        == "confirmed"
    )


DATA = simulate_dataset(40, 2).assign(g=list("abcd") * 10, w=np.linspace(1, 5, 40))


@pytest.mark.parametrize(
    ("formula", "data", "weights"),
    [
        ("y ~ x1 * g", DATA, "w"),
        ("y ~ g - 1", DATA, None),
        ("y ~ 1", DATA.head(3), None),
        ("y ~ x1 + x2", DATA.head(4), None),
        ("y ~ x", {"x": 1.7e9 + 60 * K, "y": Y + 1e8}, None),
        ("y ~ .", simulate_dataset(3000, 2), None),
        ("y ~ .", simulate_dataset(30, 28), None),
        ("y ~ .", simulate_dataset(30, 27), None),
        ("y ~ x1", DATA.assign(x1=1e14 * DATA["x1"]), None),
    ],
)
def test_no_verdict_is_wrong_on_a_fitted_design(formula, data, weights):
    fit = pr.fit(formula, data, weights=weights, backend="mle")
    table = tabulate_verdicts(fit, replicates=3000 if fit.statistics.n > 100 else 60_000)
    is_wrong = table["verdict"] == table["kind"].map(
        {"claim": "refuted", "misstatement": "confirmed"}
    )
    assert not is_wrong.any(), table[is_wrong].to_string()
    assert (table["verdict"] == "confirmed").sum() > 15


def test_a_fault_in_a_back_end_refutes_a_claim(monkeypatch):
    inject_divisor_fault(monkeypatch, 1)
    assert tabulate_verdicts(claims="three-divisors")["verdict"].item() == "refuted"


def test_user_claims_get_verdicts_and_invalid_ones_are_rejected():
    def estimate_sigma2(fit):
        return fit.statistics.rss / 10

    def get_slope(fit):
        return fit.native.theta[1]

    claims = [
        pr.Claim("my book", estimate_sigma2, mean=0.8),
        pr.Claim("my notes", estimate_sigma2, mean=0.9),
        pr.Claim("slope", get_slope, variance=1 / 150, resolution=0.001),
    ]
    assert list(tabulate_verdicts(claims=claims)["verdict"]) == [
        "confirmed",
        "refuted",
        "confirmed",
    ]
    pr.assert_claim("sigma2-bias")
    with pytest.raises(AssertionError, match="my book is inconclusive"):
        pr.assert_claim(claims[0], replicates=50)
    with pytest.raises(pr.InputError, match="one finite number"):
        pr.validate(claims=pr.Claim("table", lambda fit: fit.coefficients, mean=0))
    with pytest.raises(pr.InputError, match="either its mean or its variance"):
        pr.Claim("both", get_slope, mean=0, variance=1)


def test_claim_ids_are_unique():
    assert len(BUILTIN_CLAIMS) == sum(map(len, CLAIM_GROUPS.values()))
