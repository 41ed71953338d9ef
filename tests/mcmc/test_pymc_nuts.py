"""Sampling with `pm.sample`, as on a Python for which nutpie has no build."""

import numpy as np
import pytest

import probreg as pr
from probreg.mcmc import nuts
from tests.support import simulate_dataset

SHORT_RUN = {"backend": "pymc", "draws": 30, "tune": 30, "chains": 2}


@pytest.fixture(autouse=True)
def hide_nutpie(monkeypatch):
    monkeypatch.setattr(nuts, "find_spec", lambda name: None)


@pytest.mark.fallback
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "FlatSigma"},
        {"prior": "Ridge(2)"},
        {"prior": "NormalInverseGamma(0, 10, 2, 2)"},
        {"prior": "Zellner"},
        {"prior": "WeaklyInformative"},
        {"prior": "EmpiricalBayes"},
        {"prior": "Independent(Normal(0, 10), Uniform(0, 5))"},
        {"prior": "Independent(Normal(0, 1))", "sigma": 1},
        {"prior": "Laplace(1)"},
        {"prior": "Independent(StudentT(3, 0, 2), HalfCauchy(2.5))"},
        {"prior": "Independent(Uniform(-5, 5), Exponential(1))"},
    ],
    ids=str,
)
def test_draws_match_the_reference_posterior(options):
    comparison = pr.compare("y ~ .", simulate_dataset(40, 2), **options)
    assert set(comparison.reconciliation["verdict"]) == {"explained"}, comparison
    assert comparison.ok, comparison


def test_a_seed_repeats_after_other_data_were_sampled():
    def sample_theta(data, seed):
        return pr.fit("y ~ .", data, seed=seed, **SHORT_RUN).draws().posterior["theta"]

    first = sample_theta(simulate_dataset(20, 2), seed=0)
    sample_theta(simulate_dataset(500, 2, seed=1), seed=0)
    np.testing.assert_array_equal(sample_theta(simulate_dataset(20, 2), seed=0), first)
    assert not np.array_equal(sample_theta(simulate_dataset(20, 2), seed=1), first)


@pytest.mark.parametrize("interrupted_step", [0, 10, 50, 110])
def test_an_interrupt_in_any_chain_is_raised(monkeypatch, interrupted_step):
    import pymc as pm

    take_step, step_indices = pm.NUTS.step, iter(range(10**6))

    def interrupt_once(self, point):
        if next(step_indices) == interrupted_step:
            raise KeyboardInterrupt
        return take_step(self, point)

    monkeypatch.setattr(pm.NUTS, "step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        pr.fit("y ~ .", simulate_dataset(20, 2), **SHORT_RUN)
