"""A comparison computes each shared value once, and selects one primary fit."""

from collections import Counter

import numpy as np
import pytest

import probreg as pr
from probreg.adapters.bayesian import ExactAdapter
from probreg.adapters.linear_combination import ExactCombination
from probreg.adapters.options import FitOptions
from probreg.reconciliation.fit_group import get_fit_group, select_primary_fit
from tests.support import simulate_dataset

DATA = simulate_dataset(30, 2)


def estimate_theta(X, y):
    return {"theta": np.linalg.lstsq(X, y)[0]}


@pytest.fixture
def call_counts(monkeypatch):
    counts = Counter()

    def count_calls(label, owner, method):
        def call_method(*args):
            counts[label] += 1
            return method(*args)

        monkeypatch.setattr(owner, method.__name__, call_method)

    count_calls("prior", FitOptions, FitOptions.resolve_prior)
    count_calls("noise", ExactAdapter, ExactAdapter.estimate_noise)
    count_calls("summary", ExactCombination, ExactCombination.summarize)
    return counts


def test_a_comparison_resolves_its_prior_once(call_counts):
    assert pr.compare("y ~ .", DATA, backends="mle,ols,exact").ok
    assert call_counts["prior"] == 1


def test_tables_are_computed_once_and_returned_as_copies(call_counts):
    fit = pr.fit("y ~ .", DATA, backend="exact")
    for _ in range(3):
        for table in (fit.coefficients, fit.noise):
            assert table.loc[0, "estimate"] != 1e9
            table.loc[0, "estimate"] = 1e9
    assert (call_counts["summary"], call_counts["noise"]) == (1, 1)


@pytest.mark.parametrize(
    ("backends", "options", "expected_without_posterior", "expected_with_posterior"),
    [
        ("exact,mle,ols", {}, "ols", "ols"),
        ("exact,mle", {}, "mle", "mle"),
        ("mle,ols,exact", {"prior": "Zellner"}, "ols", "exact"),
        ("mle,ols,exact", {"prior": "Zellner", "errors": "HC3"}, "ols", "ols"),
        ([estimate_theta, "exact"], {}, "exact", "exact"),
    ],
)
def test_the_primary_fit_is_a_posterior_only_if_preferred_and_informative(
    backends, options, expected_without_posterior, expected_with_posterior
):
    group = get_fit_group(pr.compare("y ~ .", DATA, backends=backends, **options))
    assert (
        select_primary_fit(group, prefer_posterior=False) is group.fits[expected_without_posterior]
    )
    assert select_primary_fit(group) is group.fits[expected_with_posterior]


def test_the_primary_fit_can_be_selected_by_name():
    group = get_fit_group(pr.compare("y ~ .", DATA, backends="mle,ols"))
    assert select_primary_fit(group, "mle") is group.fits["mle"]
    with pytest.raises(pr.InputError, match="'mle', 'ols'"):
        select_primary_fit(group, "exact")
