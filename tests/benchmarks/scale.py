"""Growth with size, memory over many comparisons, and a fit that does not fit in memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import probreg as pr
from tests.benchmarks.harness import format_duration, measure_peak_memory, time_call
from tests.support import simulate_dataset

# A child's ru_maxrss starts at its parent's, so it reads its own high-water mark.
PARQUET_SCRIPT = """
import re, sys, probreg as pr
comparison = pr.compare("y ~ .", sys.argv[1])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(comparison.fits["mle"].statistics.n, comparison.ok, int(peak) / 1e6)
"""


def prepare_array_fit(n):
    x = np.random.default_rng(0).standard_normal((n, 20))
    y = x.sum(axis=1) + np.random.default_rng(1).standard_normal(n)
    return lambda: pr.fit_arrays(x, y, backend="mle").coefficients


def prepare_formula_fit(n):
    data = simulate_dataset(n, 20).copy()
    return lambda: pr.fit("y ~ .", data, backend="mle").coefficients


def prepare_prediction(n, backend="ols"):
    fit, new = pr.fit("y ~ .", simulate_dataset(100, 10), backend=backend), simulate_dataset(n, 10)
    return lambda: fit.predict(new)


def prepare_study(replicates):
    truth = pr.Truth("x1", 1.0, simulate_dataset(50, 4).drop(columns="y"))
    return lambda: pr.sampling_study(truth, "y ~ .", replicates=replicates)


def measure_scaling():
    print("| work | size | time, peak memory | at ten times the size |\n|---|---|---|---|")
    for name, build, size in (
        ("arrays, 20 columns", prepare_array_fit, 10**6),
        ("formula, 20 columns", prepare_formula_fit, 10**6),
        ("both intervals, ols", prepare_prediction, 10**6),
        ("both intervals, pymc", lambda n: prepare_prediction(n, "pymc"), 10**5),
        ("sampling study, replicates", prepare_study, 200_000),
    ):
        cells = []
        for call in map(build, (size, 10 * size)):
            peak = measure_peak_memory(call)[1]
            cells.append(f"{format_duration(time_call(call)[0])}, {peak:.0f} MB")
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


def measure_memory_growth():
    sizes = []
    for index in range(1001):
        pr.compare("y ~ .", simulate_dataset(60, 1 + index % 25, index), seed=index)
        sizes += [f"{psutil.Process().memory_info().rss / 1e6:.0f}"] * (index % 250 == 0)
    print(
        f"\nResident MB after each 250 comparisons of 2 to 26 columns: {', '.join(sizes)}",
        flush=True,
    )


def measure_out_of_core_fit():
    with tempfile.TemporaryDirectory() as directory:
        rng, data = np.random.default_rng(0), simulate_dataset(10**6, 10)
        for index in range(100):
            partition = data.assign(y=data["y"] + rng.standard_normal(len(data)))
            partition.to_parquet(
                Path(directory) / f"{index:03}.parquet", compression=None, use_dictionary=False
            )
        start, command = time.perf_counter(), [sys.executable, "-c", PARQUET_SCRIPT, directory]
        n, ok, peak = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stdout.split()
    elapsed = format_duration(time.perf_counter() - start)
    print(f"compare on {int(n):,} x 10 in Parquet: ok = {ok}, {elapsed}, peak {float(peak):.2f} GB")


def main():
    measure_memory_growth()
    measure_scaling()
    measure_out_of_core_fit()
