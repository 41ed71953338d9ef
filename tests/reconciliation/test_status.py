"""What was not verified is never ok, and a result's truth value is its verdict."""

import itertools

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.reconciliation import importance_sampling
from tests.support import simulate_dataset

DATA = simulate_dataset(60, 2)


@pytest.fixture(scope="module")
def closed_forms():
    return pr.compare("y ~ .", DATA, backends="ols,exact")


@pytest.fixture(scope="module")
def draws_frame(closed_forms):
    posterior = closed_forms.fits["exact"].draws().posterior
    frame = posterior["theta"].to_series().unstack("term")
    return frame.assign(sigma=posterior["sigma"].to_series()).reset_index()


def test_draws_with_no_reference_posterior_are_not_ok(closed_forms, draws_frame, monkeypatch):
    monkeypatch.setattr(importance_sampling, "MIN_EFFECTIVE_SIZE", 10**9)
    audit = closed_forms.audit(draws_frame + 1000, "Independent(HalfNormal(1))")
    for result in (audit, audit.contrast("x1"), audit.anova()):
        assert (result.status, result.ok, bool(result)) == ("unrefereed", False, False)
        assert "Not OK" in result.explanation


def test_status_distinguishes_correct_shifted_and_too_few_draws(closed_forms, draws_frame):
    shifted = draws_frame.assign(x1=draws_frame["x1"] + 1)
    statuses = [closed_forms.audit(d).status for d in (draws_frame, shifted, draws_frame[:200])]
    assert statuses == ["explained", "unexplained", "unrefereed"]


@pytest.mark.parametrize(("column", "dtype"), [("divergent__", float), ("diverging", bool)])
def test_audit_counts_the_divergences_that_the_draws_record(
    closed_forms, draws_frame, column, dtype
):
    frame = draws_frame.assign(**{column: (draws_frame.index < 50).astype(dtype)})
    arrays = {name: frame[name].to_numpy().reshape(4, -1) for name in frame}
    for draws in (frame, arrays):
        audit = closed_forms.audit(draws)
        assert not audit.ok
        assert set(audit.diagnostics["divergences"]) == {50}


def test_an_unknown_count_of_divergences_is_not_zero(closed_forms, draws_frame):
    audit = closed_forms.audit(draws_frame)
    assert audit.diagnostics["divergences"].isna().all()
    assert "divergences not recorded" in audit.explanation


def test_the_truth_value_of_a_result_is_its_verdict(closed_forms):
    wrong_claim = pr.Claim(
        "σ̂² is unbiased", lambda fit: fit.noise["estimate"][0], mean=1, backend="mle"
    )
    truth = pr.Truth("x", 1.0, {"x": range(5)})
    assert not pr.validate(truth, "y ~ x", claims=[wrong_claim], replicates=300)
    assert not pr.grade(lambda X, y: np.zeros(X.shape[1]))
    assert pr.grade(lambda X, y: np.linalg.lstsq(X, y)[0])
    fit = closed_forms.fits["ols"]
    assert all([closed_forms, fit, fit.contrast("x1")])


def test_a_subnormal_probability_is_no_false_alarm():
    x = np.arange(20) - 9.5
    data = {"x": x, "y": -38 * x / np.linalg.norm(x) + np.cos(x)}
    assert pr.compare("y ~ x", data, sigma=1, backends="mle,ols,exact").ok


def test_check_uses_the_prior_in_any_order_of_the_back_ends():
    prior = "Independent({'x1': Normal(5, 0.01)})"
    expected = pr.fit("y ~ .", DATA, backend="exact", prior=prior).check().predictive_check
    for backends in itertools.permutations(["mle", "ols", "exact"]):
        actual = pr.compare("y ~ .", DATA, backends=backends, prior=prior).check()
        pd.testing.assert_frame_equal(actual.predictive_check, expected)
