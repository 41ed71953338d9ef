"""Simulation, per replicate. A slow peer runs fewer replicates, and agrees within its own error."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from mlxtend.evaluate import bias_variance_decomp
from sklearn import linear_model, model_selection

import probreg as pr
from tests.benchmarks.harness import Benchmark, register_case
from tests.support import prepend_ones_column, simulate_dataset

PER_REPLICATE = {"extract": lambda output: output[0], "work": lambda output: output[1], "rounds": 3}


def simulate_mean_sigma2(truth, replicates):
    table = pr.sampling_study(truth, "y ~ .", replicates=replicates).table
    return table.query("quantity == 'sigma2_mean' and backend == 'ols'")[
        "simulated"
    ].item(), replicates


@register_case("sampling study, 2,000 x 40, per replicate", 50, 2000, 39, 5000, 200)
@register_case("sampling study, 50 x 5, per replicate", 50, 50, 4, 200_000, 3000)
def benchmark_fixed_design(n, p, replicates, peer_replicates):
    frame = simulate_dataset(n, p).drop(columns="y")
    truth, x, mean = pr.Truth("x1", 1.0, frame), prepend_ones_column(frame), frame["x1"].to_numpy()

    def run_peer_loop():
        rng = np.random.default_rng(0)
        fits = (sm.OLS(mean + rng.normal(size=n), x).fit() for _ in range(peer_replicates))
        return np.mean([(fit.scale, fit.bse[0]) for fit in fits], axis=0)[0], peer_replicates

    return Benchmark(
        lambda: simulate_mean_sigma2(truth, replicates),
        {"statsmodels loop": run_peer_loop},
        0.02,
        **PER_REPLICATE,
    )


@register_case("random design given as a frame, 50 x 5, per replicate", 10, True)
@register_case("random design given as a dict, 50 x 5, per replicate", 10, False)
def benchmark_random_design(as_frame):
    names = ["x1", "x2", "x3", "x4"]

    def draw_design(rng):
        x = rng.normal(size=(50, 4))
        return pd.DataFrame(x, columns=names) if as_frame else dict(zip(names, x.T, strict=True))

    def run_peer_loop(count, by_formula):
        rng, estimates = np.random.default_rng(0), []
        for _ in range(count):
            rows = draw_design(rng)
            y = np.asarray(rows["x1"]) + rng.normal(size=50)
            if by_formula:
                fit = smf.ols("y ~ x1 + x2 + x3 + x4", pd.DataFrame(rows).assign(y=y)).fit()
            else:
                fit = sm.OLS(
                    y, prepend_ones_column(rows if as_frame else np.column_stack([*rows.values()]))
                ).fit()
            estimates.append((fit.scale, fit.conf_int()))
        return np.mean([scale for scale, _ in estimates]), count

    peers = {
        "statsmodels loop on arrays": lambda: run_peer_loop(2000, False),
        "on formulas": lambda: run_peer_loop(200, True),
    }
    return Benchmark(
        lambda: simulate_mean_sigma2(pr.Truth("x1", 1.0, draw_design), 20_000),
        peers,
        0.08,
        **PER_REPLICATE,
    )


FRAME = simulate_dataset(100, 20).drop(columns="y")
MEAN = FRAME.to_numpy() @ np.append(np.linspace(1, 2, 5), np.zeros(15))
TRUTH = pr.Truth(lambda rows: MEAN, 1.0, FRAME)


@register_case("simulated ridge, 100 x 20, per fit", 100)
def benchmark_ridge():
    def run_probreg():
        table = pr.bias_variance(TRUTH, "y ~ .", estimator=pr.Ridge(5), replicates=100_000).table
        return table["variance"].item(), 100_000

    def run_peer():
        x, y = FRAME.to_numpy(), MEAN + np.random.default_rng(0).normal(size=100)
        decomposition = bias_variance_decomp(
            linear_model.Ridge(5), x, y, x, y, "mse", 500, random_seed=0
        )
        return decomposition[2], 500

    # mlxtend resamples one data set where we draw fresh noise, so only the size is comparable.
    return Benchmark(run_probreg, {"mlxtend": run_peer}, rtol=0.6, **PER_REPLICATE)


@register_case("lasso, 1,000 replicates x 30 penalties, 100 x 20", 5)
def benchmark_lasso():
    alphas = np.geomspace(1, 1e-3, 30)
    x = np.asfortranarray(FRAME - FRAME.mean())

    def run_peer_loop():
        responses = MEAN + np.random.default_rng(0).normal(size=(1000, 100))
        paths = [
            y.mean()
            + x
            @ linear_model.lasso_path(x, y - y.mean(), alphas=alphas, tol=1e-10, max_iter=10**5)[1]
            for y in responses
        ]
        return np.var(paths, axis=0, ddof=1).mean(axis=0)

    def run_probreg():
        return pr.bias_variance(TRUTH, "y ~ .", estimator=pr.Lasso(alphas), replicates=1000).table[
            "variance"
        ]

    return Benchmark(run_probreg, {"lasso_path loop": run_peer_loop}, rtol=0.12, rounds=2)


@register_case("lasso by cross-validation, 20,000 x 100", 2, 20_000, 100)
@register_case("lasso by cross-validation, 100 x 2,000", 2, 100, 2000)
def benchmark_lasso_cross_validation(n, p):
    """Both get the same folds and the same grid, so they should choose the same α."""
    data, x, y = build_sparse_problem(n, p)
    folds = np.arange(n) % 10

    def run_probreg():
        return pr.fit_penalised("y ~ .", data, pr.Lasso(standardize=False), folds=folds)

    split = model_selection.PredefinedSplit(folds)
    peer = linear_model.LassoCV(alphas=run_probreg().table["alpha"].unique(), cv=split)
    peers = {"LassoCV": lambda: peer.fit(x, y).alpha_}
    return Benchmark(
        lambda: run_probreg().alpha, peers, rtol=0.3, rounds=3
    )  # two steps of the grid


@register_case("ridge by cross-validation, 100 x 2,000", 1, 100, 2000)
def benchmark_ridge_cross_validation(n, p):
    """RidgeCV leaves one row out where we use ten folds, so the fits agree only roughly."""
    data, x, y = build_sparse_problem(n, p)

    def run_probreg():
        return pr.fit_penalised("y ~ .", data, pr.Ridge(standardize=False))

    def run_peer():
        return linear_model.RidgeCV(alphas=grid).fit(x, y).coef_

    grid = run_probreg().table["alpha"].unique()
    peers = {"RidgeCV": run_peer}
    return Benchmark(lambda: run_probreg().coefficients["estimate"][1:], peers, atol=0.05, rounds=3)


def build_sparse_problem(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    y = x[:, :10].sum(axis=1) + rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), x, y
