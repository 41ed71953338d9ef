"""A fault injected into any reported statistic of any back end is detected."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import probreg as pr
from probreg.adapters import linear_combination
from probreg.adapters.ols import OLS
from probreg.adapters.options import BACKENDS
from probreg.backends import distributions, mle
from probreg.fitting.comparison import compare_design
from probreg.mcmc import nuts
from probreg.reconciliation.fit_group import get_fit_group
from tests.support import assert_matches_theory, inject_divisor_fault, simulate_dataset

DATA = simulate_dataset(25, 2).assign(y=lambda d: d["y"] / 4 + np.sin(np.arange(25)))
TABLE_STATISTICS = ["estimate", "std_error", "lower", "upper"]
FAULTS = [
    *(("coefficients", statistic, f"{statistic}[x1]") for statistic in TABLE_STATISTICS),
    *(
        ("coefficients", statistic, f"{statistic}[x1]")
        for statistic in ("statistic", "p_value", "prob_positive")
    ),
    ("mean", "estimate", "mean[high leverage]"),
    ("mean", "variance", "var_mean[high leverage]"),
    *(
        (prefix, limit, f"{prefix}_{limit}[high leverage]")
        for prefix in ("mean", "obs")
        for limit in ("lower", "upper")
    ),
    ("obs", "variance", "var_obs[mean row]"),
    ("noise", "value", "sigma2"),
    ("noise", "lower", "sigma2_lower"),
    ("noise", "upper", "sigma2_upper"),
    ("noise", "divisor", "bias_factor"),
    *(("statistics", statistic, statistic) for statistic in ("loglik", "aic", "bic", "r_squared")),
]
NOT_REPORTED = {
    "mle": {"prob_positive"},
    "ols": {"prob_positive"},
    "pymc": {"statistic", "p_value", "divisor"},
    "exact": {"statistic", "p_value"},
}


class Proxy:
    """Forwards every attribute to `target`, except `overrides`."""

    def __init__(self, target, **overrides):
        vars(self).update(overrides, target=target)

    def __getattr__(self, name):
        return getattr(self.target, name)


def inflate_statistic(distribution, statistic):
    """Return a distribution that reports `statistic` 1% too large."""

    def inflate_values(statistics):
        return {
            name: value * (1.01 if name == statistic else 1) for name, value in statistics.items()
        }

    return Proxy(
        distribution,
        summarize=lambda level: inflate_values(distribution.summarize(level)),
        compute_tests=lambda: inflate_values(distribution.compute_tests()),
    )


def inject_fault(adapter, source, statistic):
    def inflate_predictive(distribution):
        return Proxy(
            distribution,
            add_noise=lambda weights: inflate_statistic(distribution.add_noise(weights), statistic),
        )

    def inflate_field(record):
        return {statistic: getattr(record, statistic) * 1.01}

    overrides = {
        "coefficients": lambda: {
            "coefficients": inflate_statistic(adapter.coefficients, statistic)
        },
        "mean": lambda: {
            "estimate_combination": lambda x: inflate_statistic(
                adapter.estimate_combination(x), statistic
            )
        },
        "obs": lambda: {
            "estimate_combination": lambda x: inflate_predictive(adapter.estimate_combination(x))
        },
        "noise": lambda: {
            "estimate_noise": lambda level: (noise := adapter.estimate_noise(level))._replace(
                **inflate_field(noise)
            )
        },
        "statistics": lambda: {
            "compute_statistics": lambda: replace(
                statistics := adapter.compute_statistics(), **inflate_field(statistics)
            )
        },
    }
    return Proxy(adapter, **overrides[source]())


def get_unexplained(comparison):
    return set(comparison.reconciliation.query("verdict == 'unexplained'")["quantity"])


@pytest.fixture(scope="module")
def correct_comparison():
    return pr.compare("y ~ x1 + x2", DATA)


@pytest.mark.parametrize(
    ("name", "source", "statistic", "quantity"),
    [(name, *fault) for name in BACKENDS for fault in FAULTS if fault[1] not in NOT_REPORTED[name]],
)
def test_a_fault_in_each_statistic_of_each_back_end_is_detected(
    correct_comparison, name, source, statistic, quantity
):
    group = get_fit_group(correct_comparison)
    faulty = replace(
        group.fits[name], adapter=inject_fault(group.fits[name].adapter, source, statistic)
    )
    fits = {"ols": group.fits["ols"], "mle": group.fits["mle"]} | {name: faulty}
    options = replace(group.options, backends=tuple(fit.backend for fit in fits.values()))
    comparison = compare_design(group.design, options, fitted=fits)
    assert correct_comparison.ok
    assert not comparison.ok
    assert quantity in get_unexplained(comparison)


def test_narrow_intervals_in_both_frequentist_back_ends_are_detected(monkeypatch):
    def compute_narrow_interval(self, level):
        return self.estimate - self.variance**0.5 / 10, self.estimate + self.variance**0.5 / 10

    monkeypatch.setattr(
        linear_combination.ConfidenceDistribution, "compute_interval", compute_narrow_interval
    )
    assert "lower[x1]" in get_unexplained(pr.compare("y ~ x1", DATA, backends="mle,ols"))


def test_a_log_likelihood_of_zero_is_detected(monkeypatch):
    monkeypatch.setattr(mle, "log_likelihood", lambda *args: 0.0)
    assert "loglik" in get_unexplained(pr.compare("y ~ x1", DATA, backends="mle,ols"))


def test_a_wrong_predictive_variance_in_mle_is_detected(monkeypatch):
    original = mle.predictive_variance
    monkeypatch.setattr(mle, "predictive_variance", lambda *args: original(*args)[:1] * 2)
    assert "var_obs[mean row]" in get_unexplained(pr.compare("y ~ x1", DATA, backends="mle,ols"))


def test_quadrature_faults_are_not_attributed_to_the_prior(monkeypatch):
    options = {"prior": "Independent(Normal(0, 1), HalfCauchy(1))", "backends": "ols,pymc,exact"}
    mixture = distributions.NormalMixture
    with monkeypatch.context() as patch:
        original = mixture.interval
        patch.setattr(mixture, "interval", lambda self, level: original(self, 0.9))
        assert "lower[x1]" in get_unexplained(pr.compare("y ~ x1", DATA, **options))
    variance = mixture.variance.fget
    monkeypatch.setattr(mixture, "variance", property(lambda self: 2 * variance(self)))
    assert "std_error[x1]" in get_unexplained(pr.compare("y ~ x1", DATA, **options))


def test_draws_with_clipped_tails_are_detected(monkeypatch):
    def sample_clipped(*args, sample=nuts.sample_posterior):
        draws = sample(*args)
        limits = np.quantile(draws.pooled_deviations, [0.05, 0.95], axis=0)
        return replace(draws, deviations=np.clip(draws.deviations, *limits))

    monkeypatch.setattr(nuts, "sample_posterior", sample_clipped)
    assert "lower[x1]" in get_unexplained(pr.compare("y ~ x1", DATA))


@pytest.mark.parametrize("engine", ["batched", "backends"])
def test_a_studys_theory_does_not_follow_a_faulty_back_end(monkeypatch, engine):
    inject_divisor_fault(monkeypatch, 1)
    truth = pr.Truth("x", 1.0, {"x": range(5)})
    study = pr.sampling_study(truth, "y ~ x", backends=["mle"], engine=engine, replicates=2000)
    row = study.table.set_index("quantity").loc["bias_factor"]
    assert row["theory"] == pytest.approx(3 / 5)
    assert row["simulated"] == pytest.approx(3 / 4, abs=5 * row["mcse"])


def test_a_back_end_is_checked_by_its_convention_and_not_its_name():
    renamed = replace(OLS, name="another")
    comparison = pr.compare("y ~ x1", DATA, backends=["mle", renamed])
    assert comparison.ok
    assert len(comparison.plot("noise", ax=Figure().add_subplot()).lines) == 2
    study = pr.sampling_study(pr.Truth("x", 1.0, {"x": range(10)}), "y ~ x", backends=[renamed])
    assert study.table.set_index("quantity").loc["bias_factor", "theory"] == 1
    assert_matches_theory(study.table)
