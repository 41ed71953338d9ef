"""Interleaved timing, agreement of the results, and peak memory."""

import gc
import os
import platform
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import psutil

CASES = []


@dataclass
class Benchmark:
    """Implementations to time. `extract` maps an output to values, and `work` to units of work."""

    subject: Callable
    peers: dict[str, Callable]
    rtol: float = 1e-7
    atol: float = 0.0
    rounds: int = 5
    floor: Callable | None = None  # a bare operation that no full fit can beat by much
    extract: Callable = lambda output: output
    work: Callable = lambda output: 1
    warm_up: bool = True


def register_case(name, target, *args, **options):
    def register_builder(build):
        CASES.append(
            (build.__module__.rpartition(".")[2], name, target, lambda: build(*args, **options))
        )
        return build

    return register_builder


def time_call(function):
    gc.collect()
    time.sleep(0.15)  # another library's threads may still be spinning
    start, call_count = time.perf_counter(), 0
    while not call_count or time.perf_counter() - start < 0.02:
        output, call_count = function(), call_count + 1
    return (time.perf_counter() - start) / call_count, output


def measure_peak_memory(function):
    """Return the output and the peak increase of resident memory in MB, native code included."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory():
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    (watcher := threading.Thread(target=sample_memory)).start()
    try:
        output = function()
    finally:
        done.set()
        watcher.join()
    return output, (max(samples) - samples[0]) / 1e6


def format_duration(seconds):
    return next(
        f"{seconds / unit:.3g} {name}"
        for unit, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, ""))
        if seconds >= unit or unit == 1e-6
    )


def run_benchmark(name, target, benchmark):
    implementations = {"probreg": benchmark.subject, **benchmark.peers}
    peaks = {
        key: measure_peak_memory(call)[1] if benchmark.warm_up else None
        for key, call in implementations.items()
    }
    times, values_by_name, floors = {key: [] for key in implementations}, {}, []
    for _ in range(benchmark.rounds):
        for key, call in implementations.items():
            seconds, output = time_call(call)
            times[key].append(seconds / benchmark.work(output))
            values_by_name[key] = np.asarray(benchmark.extract(output), dtype=float)
        floors += [time_call(benchmark.floor)[0]] if benchmark.floor else []
    median = {key: statistics.median(values) for key, values in times.items()}
    agrees = {
        key: np.allclose(
            values_by_name[key], values_by_name["probreg"], benchmark.rtol, benchmark.atol
        )
        for key in benchmark.peers
    }
    ratio = min(median[key] for key in benchmark.peers) / median["probreg"]

    def format_measurement(key):
        return format_duration(median[key]) + (
            "" if peaks[key] is None else f", {peaks[key]:.0f} MB"
        )

    peers = "; ".join(
        f"{key} {format_measurement(key)}{'' if agrees[key] else ' (DISAGREES)'}"
        for key in benchmark.peers
    )
    floor = f"; {median['probreg'] / statistics.median(floors):.2f} of bare XᵀX" if floors else ""
    verdict = f"{target}x" + (", **missed**" if ratio < target else "")
    print(
        f"| {name} | {format_measurement('probreg')} | {peers} | {ratio:.1f}x{floor} | {verdict} |",
        flush=True,
    )
    return any(agrees.values())


def main(words, long_groups):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "statsmodels", "pymc"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}\n")
    for word in long_groups.keys() & set(words):
        long_groups[word]()
    selected_cases = [
        case
        for case in CASES
        if not words or any(word == case[0] or word in case[1] for word in words)
    ]
    if selected_cases:
        print("| work | probreg | peers | over the fastest | target |\n|---|---|---|---|---|")
    if not all([run_benchmark(name, target, build()) for _, name, target, build in selected_cases]):  # noqa: C419
        raise SystemExit("In some case, no peer agrees with probreg.")
