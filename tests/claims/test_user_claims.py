"""Both error rates of a user's claim. Most statistics are drawn from their known distributions."""

from collections import Counter

import numpy as np
import pytest

import probreg as pr
from probreg.claims.validate import build_default_truth
from probreg.claims.verdicts import decide_verdicts
from probreg.noise import StudentT
from probreg.reconciliation.fit_group import get_fit_group
from tests.support import K, Y, get_design

SEED_COUNT = 60


def make_event_sampler(p):
    return lambda rng, n: rng.random(n) < p


def make_inverse_rss_sampler(dof):
    """With σ = 1 its mean is 1/(dof − 2), and its variance is infinite up to dof = 4."""
    return lambda rng, n: 1 / rng.chisquare(dof, n)


def count_verdicts(draw, replicates=None, **claimed):
    claim, verdicts = pr.Claim("mine", float, **claimed), Counter()
    for seed in range(SEED_COUNT):
        rng = np.random.default_rng(seed)
        values = draw(rng, replicates or claim.choose_replicate_count(draw(rng, 1000)))
        verdicts[decide_verdicts([[claim.build_test(values).to_comparison()]])[0].verdict] += 1
    return verdicts


@pytest.mark.parametrize(
    ("draw", "claimed"),
    [
        (make_event_sampler(0.95), {"mean": 0.95}),
        (make_event_sampler(0.05), {"mean": 0.05}),
        (make_event_sampler(0), {"mean": 0}),
        (make_event_sampler(0.5), {"variance": 0.25}),
        (lambda rng, n: rng.chisquare(1, n), {"mean": 1}),
        (lambda rng, n: rng.normal(size=n), {"mean": 0}),
        (lambda rng, n: 0.3 + 1e-16 * rng.normal(size=n), {"mean": 0.3}),
    ],
)
def test_true_claims_are_confirmed(draw, claimed):
    verdicts = count_verdicts(draw, **claimed)
    assert verdicts["confirmed"] >= 0.9 * SEED_COUNT
    assert not verdicts["refuted"]


@pytest.mark.parametrize("replicates", [1000, None])
@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (make_event_sampler(0.0005), 0.0005),
        (make_event_sampler(0.9995), 0.9995),
        (make_inverse_rss_sampler(3), 1),
        (lambda rng, n: -make_inverse_rss_sampler(3)(rng, n), -1),
        (lambda rng, n: make_event_sampler(0.001)(rng, n) * rng.exponential(size=n), 0.001),
    ],
)
def test_rare_events_and_infinite_variances_are_not_refuted(draw, mean, replicates):
    assert not count_verdicts(draw, replicates, mean=mean)["refuted"]


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (make_event_sampler(0.931), 0.95),  # Wald intervals at N = 30
        (lambda rng, n: 100.0 * make_event_sampler(0.931)(rng, n), 95),
        (lambda rng, n: rng.binomial(3, 0.931, n) / 3, 0.95),
        (make_event_sampler(0.002), 0.0005),
        (make_event_sampler(0.002), 0),
        (make_inverse_rss_sampler(3), 1 / 3),  # 1/E[RSS]
        (lambda rng, n: np.full(n, 8.0), 9),
    ],
)
def test_false_claims_are_refuted(draw, mean):
    verdicts = count_verdicts(draw, mean=mean)
    assert verdicts["refuted"] >= 0.9 * SEED_COUNT
    assert not verdicts["confirmed"]


def test_a_mean_that_does_not_exist_is_not_confirmed():
    assert not count_verdicts(lambda rng, n: rng.standard_cauchy(n), mean=0)["confirmed"]


def test_zero_probability_is_inconclusive_if_the_resolution_is_too_fine():
    assert count_verdicts(make_event_sampler(0), 2000, mean=0, resolution=1e-6) == {
        "inconclusive": SEED_COUNT
    }


def test_user_claim_averages_over_random_designs_and_reports_it():
    truth = build_default_truth(x=lambda rng: {"x": rng.normal(size=10)}, noise=StudentT(3))
    claim = pr.Claim(
        "x₁ > 0", lambda fit: get_design(fit).rows.x[0, 0] > 0, mean=0.5, resolution=0.2
    )
    validation = pr.validate(truth, claims=claim, replicates=1000)
    assert validation.ok  # on one design it would be 0 or 1, and an event needs no moments
    assert "average over designs" in validation.explanation
    assert "conditional" not in validation.explanation
    assert "conditional" in pr.validate(truth, claims="hat-matrix").explanation


def test_rounding_error_does_not_refute_an_identity():
    def compute_rounding_error(fit):
        return abs(fit.statistics.rss / 3 * 3 - fit.statistics.rss)

    claim = pr.Claim("zero", compute_rounding_error, mean=0)
    validation = pr.validate(claims=claim, replicates=1000)
    assert validation.table["verdict"].item() == "inconclusive"
    assert "Give a resolution" in validation.explanation
    verdicts = count_verdicts(lambda rng, n: 1e-16 * rng.random(n), 1000, mean=0, resolution=1e-6)
    assert verdicts == {"confirmed": SEED_COUNT}


def test_the_table_gives_each_claims_relation():
    claim_ids = ["hat-matrix", "flexibility-raises-likelihood", "shrinkage-bias"]
    table = pr.validate(claims=claim_ids, replicates=2000).table
    assert list(table["relation"]) == ["=", ">=", ">"]


def test_a_bound_matches_no_negative_number():
    fit = pr.fit("y ~ x", {"x": K, "y": -Y}, backend="ols")
    assert set(pr.identify("<2e-16", fit).table["quantity"]) == {"p_value[x]"}  # Wald's
    table = pr.identify("< 1e-6", fit).table
    assert set(table["quantity"]) == {"p_value[x]", "p_value[Intercept]"}


def test_each_replicate_is_fitted_with_its_own_seed():
    seeds = set()

    def record_seed(fit):
        seeds.add(get_fit_group(fit).fits["exact"].options.sampler_settings.seed)
        return fit.statistics.rss

    pr.validate(claims=pr.Claim("RSS", record_seed, mean=8, backend="exact"), replicates=40)
    assert len(seeds) == 40
