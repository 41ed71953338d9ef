"""The sampler and the whole comparison, beside Bambi."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import arviz as az
import bambi
import numpy as np
import pymc as pm
import simuk
import statsmodels.formula.api as smf

import probreg as pr
from tests.benchmarks.harness import Benchmark, register_case
from tests.support import simulate_dataset

SAMPLERS = {"Bambi": "pymc", "Bambi with nutpie": "nutpie"}
HEAVY_TAILED = "Independent(StudentT(3, 0, 2.5), HalfNormal(2))"
SCRIPT = """
import sys, arviz, bambi, pandas, statsmodels.formula.api as smf
data, formula = pandas.read_csv(sys.argv[1]), sys.argv[2]
smf.ols(formula, data).fit().summary()
print(arviz.summary(bambi.Model(formula, data).fit(chains=4, progressbar=False)).loc["x1", "mean"])
"""


def build_problem(n, p):
    data = simulate_dataset(n, p)
    # Posterior means agree to a small part of a standard error, which is about 1.4/√N.
    return data, "y ~ " + " + ".join(data.columns[:-1]), 0.5 / n**0.5


def fit_bambi(formula, data, sampler):
    """The first slope's posterior mean and the minimum bulk ESS."""
    idata = bambi.Model(formula, data).fit(chains=4, progressbar=False, inference_method=sampler)
    summary = az.summary(idata, round_to="none")
    return summary.loc["x1", "mean"], summary["ess_bulk"].min()


@register_case(
    "time per effective draw, weakly informative, 20,000 x 10", 200, 20_000, 10, "WeaklyInformative"
)
@register_case(
    "time per effective draw, weakly informative, 100 x 3", 30, 100, 3, "WeaklyInformative"
)
@register_case("time per effective draw, 20,000 x 10", 200, 20_000, 10, None)
@register_case("time per effective draw, 100 x 3", 30, 100, 3, None)
def benchmark_effective_draws(n, p, prior):
    data, formula, atol = build_problem(n, p)

    def run_probreg():
        fit = pr.fit(formula, data, prior=prior, backend="pymc")
        return fit.coefficients["estimate"][1], fit.diagnostics["ess_bulk"].min()

    peers = {
        name: lambda s=sampler: fit_bambi(formula, data, s) for name, sampler in SAMPLERS.items()
    }
    options = {"extract": lambda output: output[0], "work": lambda output: output[1]}
    run_probreg()
    return Benchmark(
        run_probreg, peers, atol=atol, rounds=3 if n < 1000 else 1, warm_up=n < 1000, **options
    )


@register_case("whole compare, Student t prior, 100 x 3", 10, 100, 3, HEAVY_TAILED)
@register_case("whole compare, 20,000 x 10", 100, 20_000, 10)
@register_case("whole compare, 100 x 3", 30, 100, 3)
def benchmark_comparison(n, p, prior=None):
    data, formula, atol = build_problem(n, p)

    def run_probreg():
        comparison = pr.compare(formula, data, prior=prior)
        repr(comparison)
        return comparison.fits["pymc"].coefficients["estimate"][1]

    def run_peer(sampler):
        smf.ols(formula, data).fit().summary()
        return fit_bambi(formula, data, sampler)[0]

    peers = {
        f"statsmodels + {name}": lambda s=sampler: run_peer(s) for name, sampler in SAMPLERS.items()
    }
    run_probreg()
    return Benchmark(run_probreg, peers, atol=atol, rounds=3 if n < 1000 else 1, warm_up=n < 1000)


@register_case("new process, first run ever", 1, cold=True)
@register_case("new process, warm caches", 2, cold=False)
def benchmark_new_process(cold):
    (data, formula, atol), directory = build_problem(100, 3), tempfile.TemporaryDirectory()
    data.to_csv(path := Path(directory.name) / "data.csv", index=False)

    def run_python(*command):
        with tempfile.TemporaryDirectory(dir=directory.name) as cache:
            empty_cache_variables = {
                "NUMBA_CACHE_DIR": cache,
                "PYTENSOR_FLAGS": f"base_compiledir={cache}",
            }
            environment = os.environ | (empty_cache_variables if cold else {})
            options = {
                "env": environment,
                "capture_output": True,
                "encoding": "utf-8",
                "check": True,
            }
            return subprocess.run([sys.executable, *command, path, formula], **options).stdout

    def run_probreg():
        [row] = (
            line
            for line in run_python("-m", "probreg", "compare").splitlines()
            if line.startswith("  x1")
        )
        return float(row.split()[5])

    peers = {"a Bambi script": lambda: float(run_python("-c", SCRIPT).split()[-1])}
    if not cold:
        run_probreg(), peers["a Bambi script"]()
    return Benchmark(run_probreg, peers, atol=atol, rounds=2 if cold else 3, warm_up=False)


@register_case("calibration, per simulation", 10)
def benchmark_calibration():
    data = simulate_dataset(50, 2)
    x = np.column_stack([np.ones(50), data[["x1", "x2"]]])

    def run_probreg():
        prior = "Independent(Normal(0, 2), HalfNormal(1))"
        return pr.calibrate("y ~ x1 + x2", data, prior, simulations=200).ranks["sigma"] / 99

    def run_peer():
        with pm.Model() as model:
            theta, sigma = pm.Normal("theta", 0, 2, shape=3), pm.HalfNormal("sigma", 1)
            pm.Normal("y", x @ theta, sigma, observed=data["y"].to_numpy())
        settings = {"draws": 1000, "tune": 400, "chains": 4, "progressbar": False}
        sbc = simuk.SBC(model, num_simulations=20, sample_kwargs=settings, seed=0)
        sbc.run_simulations()
        return np.ravel(sbc.simulations["prior_sbc"]["sigma"]) / 4000

    pr.fit("y ~ x1", data, prior="Independent(Normal(0, 2), HalfNormal(1))", backend="pymc")
    # Mean ranks are near ½, with a standard error of 0.29/√20 for the peer's 20 simulations.
    return Benchmark(
        run_probreg,
        {"simuk": run_peer},
        atol=0.27,
        rounds=1,
        extract=np.mean,
        work=len,
        warm_up=False,
    )
