"""The comparison explains legitimate differences, and fails on injected faults."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probreg as pr
from probreg.adapters import bayesian
from probreg.design import design
from probreg.mcmc import nuts
from tests.support import K, inject_divisor_fault, simulate_dataset

FORMULA = "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC"


def get_unexplained(comparison):
    table = comparison.reconciliation
    unexplained_rows = table[table["verdict"] == "unexplained"]
    return set(zip(unexplained_rows["quantity"], unexplained_rows["backend"], strict=True))


def patch_draws(monkeypatch, transform):
    original = nuts.sample_posterior
    monkeypatch.setattr(nuts, "sample_posterior", lambda *args: transform(original(*args)))


def test_stack_loss_differs_by_convention_alone(comparison):
    assert comparison.ok
    noise = comparison.noise.set_index("backend")
    assert list(noise.loc[["mle", "ols", "exact"], "estimate"].round(2)) == [8.52, 10.52, 11.92]
    assert noise.loc["mle", "bias_factor"] == pytest.approx(1 - 4 / 21)
    rows = comparison.reconciliation.set_index(["quantity", "backend"])
    assert rows.loc[("sigma2", "mle"), "convention"] == pytest.approx(
        178.83 * (1 / 21 - 1 / 17), 1e-5
    )
    assert not rows["prior"].any()
    assert rows.loc[("sigma2", "pymc"), "monte_carlo"] == pytest.approx(
        noise.loc["pymc", "estimate"] - noise.loc["exact", "estimate"]
    )
    assert {"lower[AIRFLOW]", "p_value[AIRFLOW]", "loglik"} <= set(rows.index.get_level_values(0))


def test_the_components_sum_to_the_gap(stackloss):
    table = pr.compare(
        FORMULA, stackloss, prior="Independent(Normal(0, 10), HalfCauchy(2.5))"
    ).reconciliation
    component_sum = table[["convention", "robust", "prior", "monte_carlo", "unexplained"]].sum(
        axis=1
    )
    np.testing.assert_allclose(component_sum, table["gap"], atol=1e-10)


def test_the_printout_fits_a_screen_and_explains_itself(comparison):
    lines = repr(comparison).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert all(value in comparison.explanation for value in ("8.52", "10.52", "11.92", "1 − D/N"))
    assert lines[-1] == "Nothing is left unexplained."
    assert repr(pickle.loads(pickle.dumps(comparison))) == repr(comparison)


def test_a_wrong_divisor_is_caught(monkeypatch, stackloss):
    inject_divisor_fault(monkeypatch, 1)
    comparison = pr.compare(FORMULA, stackloss, backends=["mle", "ols"])
    assert not comparison.ok
    assert ("sigma2", "mle") in get_unexplained(comparison)
    assert ("estimate[AIRFLOW]", "mle") not in get_unexplained(comparison)
    assert "Not OK" in comparison.explanation


def test_a_divisor_off_by_one_in_a_million_rows_is_caught(monkeypatch):
    inject_divisor_fault(monkeypatch, 1)
    assert not pr.compare("y ~ x1", simulate_dataset(1_000_000, 1), backends=["mle", "ols"]).ok


@pytest.mark.parametrize("n", [21, 30_000])
@pytest.mark.parametrize("entry", [(1, 1), (1, 2)])
def test_a_corrupted_factor_is_caught(monkeypatch, n, entry):
    original = design.compute_qr_factor

    def factorize_with_error(rows):
        factor = original(rows)
        factor.r[entry] *= 1 + 1e-5
        return factor

    monkeypatch.setattr(design, "compute_qr_factor", factorize_with_error)
    assert not pr.compare("y ~ .", simulate_dataset(n, 3), backends=["mle", "ols"]).ok


def test_pymc_on_the_rows_detects_an_error_in_the_qr_solution(monkeypatch, stackloss):
    original = design.solve_least_squares
    monkeypatch.setattr(
        design, "solve_least_squares", lambda *args: replace(original(*args), rss=178.83 * 1.3)
    )
    assert not pr.compare(FORMULA, stackloss, backends=["mle", "pymc"]).ok
    assert pr.compare(FORMULA, stackloss, backends=["mle", "pymc"], likelihood="factor").ok


@pytest.mark.parametrize("backends", [["ols", "pymc"], ["pymc"]])
def test_draws_shifted_by_a_fifth_of_an_sd_are_caught(monkeypatch, stackloss, backends):
    def shift_draws(draws):
        shift = 0.2 * draws.pooled_deviations.std(axis=0) * [0, 1, 0, 0]
        return replace(draws, deviations=draws.deviations + shift)

    patch_draws(monkeypatch, shift_draws)
    comparison = pr.compare(FORMULA, stackloss, backends=backends)
    assert not comparison.ok
    assert ("estimate[AIRFLOW]", "pymc") in get_unexplained(comparison)
    assert ("estimate[WATERTEMP]", "pymc") not in get_unexplained(comparison)


@pytest.mark.parametrize("n", [5, 21])
def test_draws_with_the_wrong_scale_are_detected(monkeypatch, n):
    patch_draws(monkeypatch, lambda draws: replace(draws, deviations=1.5 * draws.deviations))
    assert ("std_error[x1]", "pymc") in get_unexplained(pr.compare("y ~ .", simulate_dataset(n, 3)))


def test_an_error_in_summarizing_the_draws_is_detected(monkeypatch, stackloss):
    original = bayesian.DrawsAdapter.estimate_noise
    monkeypatch.setattr(
        bayesian.DrawsAdapter,
        "estimate_noise",
        lambda self, level: original(self, level)._replace(value=self.draws.sigma.mean() ** 2),
    )
    assert get_unexplained(pr.compare(FORMULA, stackloss)) == {("sigma2", "pymc")}


def test_diagnostics_count_towards_ok(monkeypatch, stackloss):
    assert "bulk ESS falls" in pr.compare(FORMULA, stackloss, draws=20).explanation
    diverging = {"diverging": np.arange(4000).reshape(4, 1000) < 5}
    patch_draws(monkeypatch, lambda draws: replace(draws, statistics=diverging))
    comparison = pr.compare(FORMULA, stackloss)
    assert not get_unexplained(comparison)
    assert not comparison.ok
    assert "5 of 4,000 draws diverged" in comparison.explanation


def test_the_false_alarm_rate_is_at_most_nominal():
    # At the designed rate of 1 in 1,000, three alarms in 120 runs have probability 0.0003.
    shapes = [(p, dof) for p in (0, 1, 4) for dof in (1, 2, 3, 30, 500)] * 8
    alarms = [
        (p, dof, seed)
        for seed, (p, dof) in enumerate(shapes)
        if not pr.compare("y ~ .", simulate_dataset(p + 1 + dof, p, seed), seed=seed).ok
    ]
    assert len(alarms) <= 2, alarms


@pytest.mark.parametrize("noise", [1e-10, 1e-13, 3e-14])
@pytest.mark.parametrize("likelihood", ["rows", "factor"])
def test_a_posterior_as_narrow_as_rounding_error_is_reconciled(noise, likelihood):
    data = simulate_dataset(200, 1)
    data["y"] = 3 + 2 * data["x1"] + noise * np.random.default_rng(1).normal(size=200)
    comparison = pr.compare("y ~ x1", data, likelihood=likelihood)
    assert "pymc" in comparison.fits
    assert comparison.ok, comparison


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_units_are_reconciled(scale):
    data = simulate_dataset(30, 2)
    assert pr.compare("y ~ .", data.assign(y=data["y"] * scale, x1=data["x1"] / scale)).ok


def test_an_exact_fit_shows_the_back_ends_that_exist():
    comparison = pr.compare("y ~ x", {"x": K, "y": 3 + 2 * K})
    assert comparison.ok
    assert list(comparison.fits) == ["mle", "ols"]
    assert not comparison.noise["estimate"].any()
    assert "posterior does not exist" in comparison.explanation


@pytest.mark.parametrize("n", [1000, 100_000])
def test_an_offset_in_the_response_hides_no_fault(monkeypatch, n):
    data = simulate_dataset(n, 1).assign(y=lambda d: 1.7e9 + d["y"] / 100)
    assert pr.compare("y ~ x1", data).ok
    inject_divisor_fault(monkeypatch, 2)
    assert not pr.compare("y ~ x1", data, backends=["mle", "ols"]).ok


@given(
    st.integers(0, 10**6),
    st.sampled_from([6, 40, 30_000]),
    st.floats(0, 8),
    st.floats(-12, 1),
    st.booleans(),
)
def test_rounding_alone_raises_no_alarm(seed, n, log_condition, log_noise, intercept):
    rng = np.random.default_rng(seed)
    x = (
        rng.normal(size=(n, 1))
        + rng.normal(size=(n, 3)) / 10**log_condition
        + rng.choice([0, 1e3], 3)
    )
    y = (
        x @ rng.normal(size=3)
        + intercept * rng.choice([0, 1e9])
        + 10**log_noise * rng.normal(size=n)
    )
    data = {
        "y": y,
        **{f"x{j}": column * 10.0 ** rng.integers(-5, 6) for j, column in enumerate(x.T)},
    }
    weights = rng.lognormal(0, 2, n) if seed % 2 else None
    formula = "y ~ ." if intercept else "y ~ . - 1"
    assert pr.compare(formula, data, weights=weights, backends=["mle", "ols", "exact"]).ok


def test_timestamps_are_reconciled_in_an_interaction_and_an_exact_fit():
    data = simulate_dataset(30, 1).assign(g=list("abc") * 10, t=lambda d: 1.7e9 + d["x1"])
    with_offset, centered = (
        pr.compare(f"y ~ {x} * g", data, backends="mle,ols") for x in ("t", "I(t - 1.7e9)")
    )
    assert with_offset.ok
    np.testing.assert_allclose(
        with_offset.predict()["var_mean"], centered.predict()["var_mean"], rtol=1e-4
    )
    exact = pr.compare("I(3 + 2 * (t - 1.7e9)) ~ t", data, backends="mle,ols,exact")
    assert list(exact.fits) == ["mle", "ols"]


def test_an_update_keeps_the_predictions():
    data = simulate_dataset(20, 1)
    first, full = (
        pr.compare("y ~ x1", d, backends="mle,ols", new=data[:2]) for d in (data[:9], data)
    )
    means = [c.tables["predictions"]["mean"] for c in (first.update(data[9:]), full)]
    np.testing.assert_allclose(*means)
