"""Least squares with standard errors, through arrays, formulas and files."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import probreg as pr
from tests.benchmarks.harness import Benchmark, register_case
from tests.support import simulate_dataset


def extract_last_coefficient(fit):
    """The last coefficient and its usual standard error."""
    row, statistics = fit.coefficients.iloc[-1], fit.statistics
    return row["estimate"], row["std_error"] * (statistics.n / statistics.df_resid) ** 0.5


def fit_statsmodels(model):
    fit = model.fit()
    return np.asarray(fit.params)[-1], np.asarray(fit.bse)[-1]


def fit_polars(frame):
    names = [name for name in frame.columns if name.startswith("x")]
    report = pds.lin_reg_report(*names, target="y", add_bias=True)
    row = frame.select(report.alias("r")).unnest("r").row(-2, named=True)
    return row["beta"], row["std_err"]


@register_case("arrays, near-perfect fit, 1,000,000 x 20", 2, 10**6, 20, noise=1e-9)
@register_case("arrays, ill-conditioned, 1,000,000 x 20", 2, 10**6, 20, correlation=1 - 1e-6)
@register_case("arrays, far from 0, 1,000,000 x 20", 2, 10**6, 20, offset=100)
@register_case("arrays, weighted, 1,000,000 x 20", 2, 10**6, 20, weighted=True)
@register_case("arrays, float32, 1,000,000 x 20", 2, 10**6, 20, dtype="float32")
@register_case("arrays, column-major, 1,000,000 x 20", 2, 10**6, 20, order="F")
@register_case("arrays, 5,000,000 x 3", 2, 5 * 10**6, 3)
@register_case("arrays, 5,000 x 1,000", 2, 5000, 1000)
@register_case("arrays, 30,000 x 7", 2, 30_000, 7)
@register_case("arrays, 100,000 x 200", 2, 10**5, 200)
@register_case("arrays, 1,000,000 x 20", 2, 10**6, 20)
def benchmark_arrays(
    n, p, order="C", dtype="float64", weighted=False, correlation=0.5, offset=0, noise=1
):
    rng = np.random.default_rng(0)
    x = simulate_dataset(n, p, correlation=correlation).drop(columns="y").to_numpy() + offset
    x = np.asarray(x, dtype=dtype, order=order)
    y = x @ rng.normal(size=p) + noise * rng.normal(size=n)
    weights = rng.uniform(0.5, 2, n) if weighted else None
    frame = pl.from_numpy(x, [f"x{j}" for j in range(p)]).with_columns(y=y)
    constant = sm.add_constant(x.astype(float))
    peers = {
        "polars-ds": lambda: fit_polars(frame),
        "statsmodels": lambda: fit_statsmodels(
            sm.WLS(y, constant, weights) if weighted else sm.OLS(y, constant)
        ),
    }

    if weighted:  # polars-ds 0.13 cannot take weights under Polars 2
        del peers["polars-ds"]

    def fit_probreg():
        return extract_last_coefficient(pr.fit_arrays(x, y, weights=weights, backend="mle"))

    return Benchmark(fit_probreg, peers, rtol=1e-5, floor=lambda: x.T @ x)


@register_case("formula, factor of 300 levels, 100,000 rows", 2, 10**5, 3, levels=300)
@register_case("formula, factor of 10 levels, 1,000,000 rows", 2, 10**6, 3, levels=10)
@register_case("formula with a factor, 100 x 3", 1, 100, 3, levels=4)
@register_case("formula, 100 x 3", 2, 100, 3)
@register_case("formula, 1,000,000 x 20", 4, 10**6, 20)
def benchmark_formulas(n, p, levels=0):
    data = simulate_dataset(n, p).copy()
    formula = "y ~ " + "g + " * bool(levels) + " + ".join(data.columns[:-1])
    if levels:
        data["g"] = [f"g{k}" for k in np.random.default_rng(1).integers(levels, size=n)]

    def fit_pyfixest():
        fit = pyfixest.feols(formula, data, vcov="iid")
        return fit.coef()[f"x{p}"], fit.se()[f"x{p}"]

    peers = {
        "pyfixest": fit_pyfixest,
        "statsmodels": lambda: fit_statsmodels(smf.ols(formula, data)),
    }
    return Benchmark(
        lambda: extract_last_coefficient(pr.fit(formula, data, backend="mle")),
        peers,
        rounds=3 if n > 100 else 15,
    )


@register_case("Parquet file, 1,000,000 x 10", 2, ".parquet")
@register_case("CSV file, 1,000,000 x 10", 2, ".csv")
def benchmark_files(suffix):
    directory = tempfile.TemporaryDirectory()
    path, frame = (
        Path(directory.name) / f"data{suffix}",
        pl.from_pandas(simulate_dataset(10**6, 10)),
    )
    getattr(frame, f"write_{suffix[1:]}")(path)
    formula = "y ~ " + " + ".join(frame.columns[:-1])
    peers = {
        "Polars + polars-ds": lambda: fit_polars(getattr(pl, f"read_{suffix[1:]}")(path)),
        "pandas + statsmodels": lambda: fit_statsmodels(
            smf.ols(formula, getattr(pd, f"read_{suffix[1:]}")(path))
        ),
    }
    return Benchmark(
        lambda keep=directory: extract_last_coefficient(pr.fit(formula, path, backend="mle")),
        peers,
        rounds=3,
    )


@register_case("both intervals, exact, 1,000,000 x 10", 2, "exact")
@register_case("both intervals, ols, 1,000,000 x 10", 2, "ols")
def benchmark_intervals(backend):
    data, new = simulate_dataset(1000, 10), simulate_dataset(10**6, 10, seed=1).copy()
    formula = "y ~ " + " + ".join(data.columns[:-1])
    fit, peer = pr.fit(formula, data, backend=backend), smf.ols(formula, data).fit()
    peers = {"statsmodels": lambda: peer.get_prediction(new).summary_frame()["obs_ci_upper"]}
    return Benchmark(lambda: fit.predict(new)["obs_upper"], peers, atol=1e-9)
