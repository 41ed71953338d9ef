import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import probreg as pr
from probreg.noise import Autocorrelated, Multiplicative, StudentT
from probreg.priors import HalfNormal, Independent, Normal, NormalInverseGamma
from tests.support import MAX_Z_SCORE, assert_matches_theory, prepend_ones_column

X = pd.DataFrame({"x": np.linspace(0, 3, 10), "w": np.linspace(1, 4, 10)})
LINE = pr.Truth(lambda d: 1 + 2 * d["x"], 0.5, X)


def draw_uniform_design(rng):
    return pd.DataFrame({"x": rng.uniform(0, 3, 10)})


TRUTHS = {
    "assumptions hold": LINE,
    "weighted": replace(LINE, weights="w"),
    "misspecified mean": replace(LINE, mean="sin(2 * x)"),
    "heavy tails": replace(LINE, noise=StudentT(12)),
    "heteroskedastic": replace(LINE, sigma=lambda d: 0.1 + d["x"]),
    "autocorrelated": replace(LINE, noise=Autocorrelated(0.7)),
    "multiplicative": replace(LINE, noise=Multiplicative(), weights="w"),
    "multiple violations": pr.Truth("exp(x)", "0.2 + x", X, Autocorrelated(-0.5), "w"),
    "large offset": replace(LINE, mean=lambda d: 1e9 + d["x"], x=X.assign(x=2000 + X["x"])),
    "random design": replace(LINE, x=draw_uniform_design),
}


def get_column(study, column="theory"):
    return study.table.set_index(["quantity", "backend"])[column]


@pytest.mark.parametrize("prior", [None, "FlatSigma", "NormalInverseGamma(0, 0.5, 2, 1)"])
@pytest.mark.parametrize("truth_name", TRUTHS)
def test_simulation_agrees_with_theory(truth_name, prior):
    truth = TRUTHS[truth_name]
    study = pr.sampling_study(
        truth, "y ~ x", prior=prior, replicates=2000 if truth.is_random else 60_000
    )
    assert_matches_theory(study.table)
    assert not study.table.duplicated(["quantity", "backend"]).any()
    if not truth.is_random:
        assert_matches_theory(study.covariance)
        assert np.isfinite(get_column(study)["sigma2_mse", "mle"])


def test_theory_matches_textbook_formulas():
    study = pr.sampling_study(LINE, "y ~ x", at={"x": [1.5]}, replicates=100)
    theory, t = get_column(study), stats.t(8)
    assert study.table["theory"].notna().all()
    np.testing.assert_allclose(
        theory["sigma2_mean"][["mle", "ols", "exact"]], [0.2, 0.25, 0.25 * 8 / 6]
    )
    assert theory["sigma2_mse", "mle"] == pytest.approx(0.5**4 * (16 + 4) / 100)
    assert theory["obs_coverage", "mle"] == pytest.approx(2 * t.cdf(1.959964 * 0.8**0.5) - 1)
    assert theory["obs_coverage", "exact"] == theory["mean_coverage", "ols"] == pytest.approx(0.95)
    assert theory["prediction_variance", "ols"] == pytest.approx(0.25 / 10)
    assert theory["optimism", "ols"] == pytest.approx(2 * 0.25 * 2 / 10)


def test_theory_under_violated_assumptions_matches_dense_matrix_formula():
    truth, x = (
        TRUTHS["multiple violations"],
        prepend_ones_column(X["x"]) * np.sqrt(X[["w"]].to_numpy()),
    )
    sd, f = 0.2 + X["x"].to_numpy(), (np.exp(X["x"]) * np.sqrt(X["w"])).to_numpy()
    sigma = np.outer(sd, sd) * linalg.toeplitz((-0.5) ** np.arange(10))
    solver = np.linalg.pinv(x)
    residual_maker = np.eye(10) - x @ solver
    study = pr.sampling_study(truth, "y ~ x", replicates=100)
    assert get_column(study)["sigma2_mean", "mle"] == pytest.approx(
        (np.trace(residual_maker @ sigma) + f @ residual_maker @ f) / 10
    )
    np.testing.assert_allclose(study.covariance["theory"][:4], (solver @ sigma @ solver.T).ravel())
    assert np.isnan(get_column(study)["obs_coverage", "ols"])


def test_mcse_matches_variation_across_seeds():
    tables = [pr.sampling_study(LINE, "y ~ x", replicates=2000, seed=s).table for s in range(60)]
    z = np.array([(t["simulated"] - t["theory"]) / t["mcse"] for t in tables])
    # The root mean square of 60 standard normals has a standard error of 1/√120.
    assert np.abs(np.sqrt((z**2).mean(axis=0)) - 1).max() < MAX_Z_SCORE / np.sqrt(120)


@pytest.mark.parametrize("truth_name", ["weighted", "random design"])
@pytest.mark.parametrize("prior", [None, "NormalInverseGamma(0, 2, 3, 1)"])
def test_backends_engine_matches_batched_engine(truth_name, prior):
    options = {"formula": "y ~ x", "prior": prior, "replicates": 12}
    batched = get_column(pr.sampling_study(TRUTHS[truth_name], **options), "simulated")
    unbatched = get_column(
        pr.sampling_study(TRUTHS[truth_name], engine="backends", **options), "simulated"
    )
    np.testing.assert_allclose(unbatched[batched.index], batched, rtol=1e-8, atol=1e-12)
    for quantity in ("sigma2_mean", "obs_width", "coef_width[x]"):
        # Each is a mean over 12 fits, whose own error is under 3%.
        assert unbatched[quantity, "pymc"] == pytest.approx(
            batched[quantity, "exact"], rel=MAX_Z_SCORE * 0.03 / 12**0.5
        )


@pytest.mark.parametrize(
    ("prior", "replicates"),
    [
        (NormalInverseGamma(0, 0.05, 3, 1), 40_000),
        (Independent(Normal(0, 0.2), HalfNormal(1)), 250),
    ],
)
def test_credible_intervals_cover_over_the_prior_but_not_at_a_fixed_theta(prior, replicates):
    options = {"prior": prior, "backends": ["ols", "exact"], "level": 0.8}
    prior_study = pr.sampling_study(
        LINE, "y ~ x", draw_from_prior=True, replicates=replicates, **options
    )
    np.testing.assert_allclose(prior_study.table["theory"], 0.8)
    assert_matches_theory(prior_study.table)
    fixed_theta_study = pr.sampling_study(LINE, "y ~ x", replicates=40, **options)
    assert get_column(fixed_theta_study, "simulated")["coef_coverage[x]", "exact"] < 0.2


def test_infinite_moments_are_reported_as_inf():
    small_sample = get_column(
        pr.sampling_study(replace(LINE, x=X.head(4)), "y ~ x", replicates=99), "simulated"
    )
    assert small_sample["sigma2_mean", "exact"] == np.inf
    heavy_tailed = pr.sampling_study(replace(LINE, noise=StudentT(3)), "y ~ x", replicates=99)
    assert (
        get_column(heavy_tailed, "mcse")["sigma2_mean", "ols"]
        == get_column(heavy_tailed)["sigma2_mse", "ols"]
        == np.inf
    )


def test_truth_from_fit_reproduces_its_estimates_and_covariance(comparison):
    study = comparison.study(replicates=20_000)
    assert_matches_theory(study.table)
    assert get_column(study)["sigma2_mean", "mle"] == pytest.approx(8.5157, abs=1e-4)
    assert get_column(study)["coef_mean[AIRFLOW]", "ols"] == pytest.approx(0.71564, abs=1e-5)
    data = LINE.sample().assign(
        g=list("ab") * 5,
        d=pd.date_range("2020", periods=10)[::-1] + pd.to_timedelta(X["x"] ** 2, "D"),
    )
    for fit in (
        pr.fit("log(y + 9) ~ g * center(x) + days(d)", data, weights=data["w"], backend="ols"),
        pr.fit_arrays(data[["x"]].to_numpy(), data["y"], intercept=False, backend="ols"),
    ):
        theory = pr.sampling_study(pr.Truth.from_fit(fit), replicates=50).covariance["theory"]
        np.testing.assert_allclose(
            theory[: fit.covariance.size], np.ravel(fit.covariance), rtol=1e-6
        )


def test_sweep_bias_factor_is_one_minus_d_over_n():
    for truth, options in (
        (LINE, {"n": [4, 30]}),
        (TRUTHS["random design"], {"n": [25]}),
        (LINE, {"degrees": [1, 5]}),
    ):
        table = pr.sampling_sweep(truth, "y ~ x", replicates=400, **options).table
        curve = table.query("quantity == 'bias_factor' and backend == 'mle'")
        np.testing.assert_allclose(curve["theory"], 1 - curve["d"] / curve["n"])
        assert list(curve["n"]) == options.get("n", [10, 10])
        assert_matches_theory(curve)


def test_memory_grows_with_neither_replicates_nor_n_squared():
    def measure_peak_memory(truth, replicates):
        tracemalloc.start()
        pr.sampling_study(truth, "y ~ x", replicates=replicates)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(LINE, 1_000_000) < 2 * measure_peak_memory(LINE, 100_000)
    large_truth = pr.Truth("x", 1.0, {"x": np.arange(30_000.0)}, Autocorrelated(0.5))
    assert measure_peak_memory(large_truth, 64) < 30_000**2 * 8 / 50


def test_keyboard_interrupt_stops_simulation():
    calls = []

    def draw_design(rng):
        calls.append(1)
        if len(calls) == 500:
            raise KeyboardInterrupt  # not the signal, which a background job ignores
        return draw_uniform_design(rng)

    with pytest.raises(KeyboardInterrupt):
        pr.sampling_study(replace(LINE, x=draw_design), "y ~ x", replicates=10**9)
    assert len(calls) == 500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pr.Truth("x", 0, X), "sigma must be"),
        (lambda: pr.Truth(lambda d: d["z"], 1, X), "uses the column 'z'"),
        (lambda: pr.Truth(lambda d: [1, 2], 1, X), "one finite number for each"),
        (lambda: pr.Truth("x", "-x", X), "cannot be negative"),
        (lambda: StudentT(2), "has a variance"),
        (lambda: pr.sampling_study(X, "y ~ x"), "needs a pr.Truth"),
        (lambda: pr.sampling_study(LINE, "y ~ x", replicates=10**10), "the maximum is"),
        (lambda: pr.sampling_study(LINE, "y ~ x + I(2 * x)"), "linearly dependent"),
        (lambda: pr.sampling_study(LINE, "y ~ x", draw_from_prior=True), "improper"),
        (
            lambda: pr.sampling_study(pr.Truth("center(x)", 1, draw_uniform_design), "y ~ x"),
            "each row alone",
        ),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(pr.InputError, match=message):
        call()


def test_draws_from_diffuse_prior_keep_numerical_accuracy():
    truth = pr.Truth(0, 1, {"x": np.linspace(1e4, 1e6, 20)})
    options = {"prior": NormalInverseGamma(0, 1e6, 3, 2), "draw_from_prior": True}
    assert_matches_theory(pr.sampling_study(truth, "y ~ x", replicates=20_000, **options).table)


def test_random_design_with_low_residual_dof_has_infinite_mcse_for_variance():
    truth = pr.Truth("x", 1, lambda rng: {"x": rng.normal(size=3)})
    mcse = get_column(pr.sampling_study(truth, "y ~ x", replicates=100), "mcse")
    assert mcse["coef_var[x]", "ols"] == np.inf > mcse["sigma2_mean", "ols"]


def test_simulated_noise_is_independent_of_default_rng_with_same_seed():
    truth = pr.Truth("x", 1, {"x": np.random.default_rng(0).normal(size=20)})
    fit = pr.fit("y ~ x", truth.sample(seed=0), backend="mle")
    assert fit.statistics.rss > 1
    assert_matches_theory(pr.sampling_study(pr.Truth.from_fit(fit), replicates=2e4).table)


def test_from_fit_with_multiplicative_noise_preserves_average_variance(stackloss):
    fit = pr.fit("STACKLOSS ~ .", stackloss, backend="ols")
    truth = pr.Truth.from_fit(fit, noise=Multiplicative())
    assert np.mean(truth.at(truth.x)[1] ** 2) == pytest.approx(fit.native.scale)


def test_draw_from_prior_preserves_heteroskedasticity():
    options = {"prior": NormalInverseGamma(0, 1, 4, 3), "draw_from_prior": True}
    study = pr.sampling_study(replace(LINE, sigma="0.01 + x^4"), "y ~ x", **options)
    row = study.table.query("quantity == 'coef_coverage[x]' and backend == 'exact'").iloc[0]
    assert np.isnan(row["theory"])
    assert row["simulated"] < 0.95 - MAX_Z_SCORE * row["mcse"]
    assert "unequal" in study.explanation
    with pytest.raises(pr.InputError, match="fraction of the mean"):
        pr.sampling_study(replace(LINE, noise=Multiplicative()), "y ~ x", **options)


def test_zellner_prior_is_resolved_for_each_random_design():
    truth = pr.Truth("2 * x", 0.01, draw_uniform_design)
    table = pr.sampling_study(truth, "y ~ x", prior="Zellner(1)", replicates=100).table
    row = table.query("quantity == 'coef_mean[x]' and backend == 'exact'").iloc[0]
    assert abs(row["simulated"] - 2 * 1 / (1 + 1)) < MAX_Z_SCORE * row["mcse"] < 0.01


def test_low_effective_size_gives_infinite_mcse():
    truth = pr.Truth("x", 0.3, lambda rng: {"x": rng.uniform(-1, 1, 15)})
    linear, polynomial = (pr.sampling_study(truth, f"y ~ poly(x, {degree})") for degree in (1, 7))
    assert np.isfinite(linear.table["mcse"]).all()
    assert np.isinf(polynomial.table.query("quantity == 'test_error'")["mcse"]).all()
    assert "few extreme data sets" in polynomial.explanation


def test_sweep_reports_violated_assumption():
    sweep = pr.sampling_sweep(TRUTHS["misspecified mean"], "y ~ x", n=[8], replicates=100)
    assert "cannot express the mean" in sweep.explanation


def test_empirical_bayes_prior_is_estimated_for_each_replicate():
    truth = pr.Truth("x / 2", 1.0, {"x": np.linspace(-1, 1, 12)})
    options = {"prior": "EmpiricalBayes", "backends": ["exact"], "replicates": 50}
    examples = pr.sampling_study(truth, "y ~ x", **options).examples(20)
    assert examples.query("quantity == 'sigma2'")["estimate"].nunique() == 20
