"""Pairwise differences, slopes and clustered errors.

marginaleffects needs Polars below 2, so these run in an environment of their own:
python -m tests.benchmarks.questions [WORD ...].
"""

import sys
import warnings

import numpy as np
import pyfixest
import statsmodels.formula.api as smf

import probreg as pr
from tests.benchmarks import harness
from tests.benchmarks.harness import Benchmark, register_case
from tests.support import simulate_dataset


def fit_both_libraries(n):
    data = simulate_dataset(n, 3).assign(g=np.random.default_rng(1).choice(list("abcd"), n))
    formula = "y ~ g * x1 + I(x1 ** 2) + x2 + x3"
    peer = smf.ols(formula, data.astype({"g": "category"})).fit()
    return pr.fit(formula, data, backend="ols"), peer


def sort_estimates(table):
    """Estimates and standard errors, whatever the order of the rows."""
    return np.sort([table["estimate"], table["std_error"]])


@register_case("pairwise differences, 200,000 rows", 5, 200_000)
@register_case("pairwise differences, 500 rows", 5, 500)
def benchmark_differences(n):
    from marginaleffects import avg_comparisons

    fit, peer = fit_both_libraries(n)
    peers = {"marginaleffects": lambda: avg_comparisons(peer, variables={"g": "pairwise"})}
    return Benchmark(lambda: fit.differences("g").table, peers, rtol=1e-3, extract=sort_estimates)


@register_case("average slope, 200,000 rows", 5, 200_000)
@register_case("average slope, 500 rows", 5, 500)
def benchmark_slopes(n):
    from marginaleffects import avg_slopes

    fit, peer = fit_both_libraries(n)
    peers = {"marginaleffects": lambda: avg_slopes(peer, variables="x1")}
    return Benchmark(lambda: fit.slopes("x1").table, peers, rtol=1e-3, extract=sort_estimates)


@register_case("clustered fit, 1,000,000 x 10 in 1,000 clusters", 2, 10**6, 1000)
@register_case("clustered fit, 200,000 x 10 in 500 clusters", 2, 200_000, 500)
@register_case("clustered fit, 500 x 10 in 25 clusters", 2, 500, 25)
def benchmark_clustered_errors(n, cluster_count):
    data = simulate_dataset(n, 10)
    formula = "y ~ " + " + ".join(data.columns[:-1])
    data = data.assign(firm=np.random.default_rng(1).integers(cluster_count, size=n))

    def run_probreg():
        fit = pr.fit(formula, data, backend="mle", cluster="firm", errors="CR1")  # as the peer's
        return fit.coefficients["std_error"]

    def fit_statsmodels():
        return smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": data.firm}).bse

    peers = {
        "pyfixest": lambda: pyfixest.feols(formula, data, vcov={"CRV1": "firm"}).se(),
        "statsmodels": fit_statsmodels,
    }
    return Benchmark(run_probreg, peers, rounds=3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    harness.main(sys.argv[1:], {})
