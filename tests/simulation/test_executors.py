"""A seed gives the same table wherever the blocks run."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import probreg as pr
from tests.support import simulate_dataset

FIXED_DESIGN_TRUTH = pr.Truth(lambda d: np.sin(d["x"]), 0.3, {"x": np.linspace(0, 3, 12)})
RANDOM_DESIGN_TRUTH = pr.Truth(lambda d: d["x"], 0.3, lambda rng: {"x": rng.normal(size=12)})


def run_studies(executor):
    options = {"seed": 7, "executor": executor}
    prior, sampler_settings = (
        "NormalInverseGamma(0, 1, 3, 2)",
        {"chains": 2, "draws": 100, "tune": 100},
    )
    return [
        pr.sampling_study(FIXED_DESIGN_TRUTH, "y ~ x", replicates=20_000, **options).table,
        pr.sampling_study(RANDOM_DESIGN_TRUTH, "y ~ x", replicates=300, **options).table,
        pr.bias_variance(
            FIXED_DESIGN_TRUTH, "y ~ x", estimator=pr.Ridge([1, 9]), replicates=900, **options
        ).table,
        pr.calibrate(
            "y ~ x", FIXED_DESIGN_TRUTH.x, prior, simulations=20, **sampler_settings, **options
        ).ranks,
    ]


@pytest.fixture(scope="module")
def expected_tables():
    return run_studies(None)


@pytest.fixture(scope="module")
def client():
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def assert_tables_equal(actual, expected):
    for table, expected_table in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(table, expected_table, check_exact=True)


@pytest.mark.parametrize("workers", [1, 3])
def test_thread_pool_matches_default_executor(expected_tables, workers):
    with ThreadPoolExecutor(workers) as pool:
        assert_tables_equal(run_studies(pool), expected_tables)


def test_process_pool_matches_default_executor(expected_tables):
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_tables_equal(run_studies(pool), expected_tables)


def test_dask_results_are_unchanged_by_worker_failure(expected_tables, client, tmp_path):
    assert_tables_equal(run_studies(client), expected_tables)
    parent_pid, marker = os.getpid(), tmp_path / "killed"

    def draw_design_or_exit(rng):
        # The exit is decided by a separate generator, so the designs match an uninterrupted run.
        if (
            os.getpid() != parent_pid
            and np.random.default_rng().random() < 0.01
            and not marker.exists()
        ):
            marker.touch()
            os._exit(1)
        return {"x": rng.normal(size=12)}

    truth = pr.Truth("x", 0.3, draw_design_or_exit)
    actual = pr.sampling_study(truth, "y ~ x", replicates=3000, executor=client).table
    assert marker.exists()
    assert_tables_equal([actual], [pr.sampling_study(truth, "y ~ x", replicates=3000).table])


def test_partitioned_fit_on_cluster_matches_in_memory_fit(client):
    data = simulate_dataset(3000, 2).assign(g=list("abc") * 1000)
    fits = [
        pr.fit("y ~ g * scale(x1)", frame, backend="mle")
        for frame in (data, dd.from_pandas(data, npartitions=12))
    ]
    pd.testing.assert_frame_equal(*(fit.coefficients for fit in fits))
