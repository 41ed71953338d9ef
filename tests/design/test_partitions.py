import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.support import (
    count_correct_digits,
    prepend_ones_column,
    simulate_dataset,
    solve_least_squares_exactly,
)

N = 90_000
# Sorted by its factors, so that no partition holds every level. One has no complete row.
DATA = simulate_dataset(N, 3).assign(
    g=np.repeat(["north", "east", "south"], N // 3),
    k=np.repeat([10, 9, 100, 2, 9, 10], N // 6),
    size=pd.Categorical(np.tile(["small", "large"], N // 2), ["small", "medium", "large"]),
    w=np.linspace(0, 2, N),
    when=pd.date_range("2020", periods=N, freq="h")[::-1],
    x3=lambda d: d["x3"].where(d.index >= 10_000),
)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("y ~ x1 + x2", None),
        ("y ~ x3 * g + size", "w"),
        ("scale(y) ~ poly(scale(x1), 3, raw=TRUE) + C(k):center(x2) + days(when) - 1", None),
    ],
)
@pytest.mark.parametrize("partitions", [1, 3, 20])
def test_a_partitioned_fit_equals_the_fit_in_memory(formula, weights, partitions):
    in_memory, partitioned = (
        pr.fit(formula, data, weights=weights, backend="exact")
        for data in (DATA, dd.from_pandas(DATA, npartitions=partitions))
    )
    pd.testing.assert_frame_equal(
        partitioned.coefficients, in_memory.coefficients, rtol=1e-10, atol=1e-13
    )
    pd.testing.assert_frame_equal(
        partitioned.tables["statistics"], in_memory.tables["statistics"], rtol=1e-11
    )
    new = DATA.tail(3)
    np.testing.assert_allclose(
        partitioned.predict(new)["obs_upper"], in_memory.predict(new)["obs_upper"]
    )


def test_iterative_refinement_runs_on_partitions():
    x = np.vander(np.linspace(5, 9, 40), 8, increasing=True)[:, 1:]
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.cos(np.arange(40)))
    fit = pr.fit("y ~ .", dd.from_pandas(data, npartitions=9), backend="mle")
    assert (
        count_correct_digits(
            fit.coefficients["estimate"],
            solve_least_squares_exactly(prepend_ones_column(x), data["y"])[0],
        )
        > 13
    )


def test_a_directory_of_parquet_files_is_fitted(tmp_path):
    dd.from_pandas(DATA, npartitions=4).to_parquet(tmp_path, write_index=False)
    comparison = pr.compare("y ~ x1 + g + size", tmp_path)
    assert comparison.ok
    assert comparison.baseline == "mle"
    assert list(comparison.fits) == ["mle", "pymc", "exact"]
    assert "statsmodels needs the rows in memory" in comparison.explanation
    expected = pr.fit("y ~ x1 + g + size", DATA, backend="mle").coefficients
    pd.testing.assert_frame_equal(comparison.fits["mle"].coefficients, expected, rtol=1e-10)
    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(pr.InputError, match="Cannot read Parquet"):
        pr.compare("y ~ x1", empty)


@pytest.mark.parametrize(
    ("formula", "backend", "message"),
    [
        ("y ~ poly(x1, 2)", "mle", "poly in 'poly.x1, 2.' needs all the rows"),
        ("y ~ scale(center(x1)^2)", "mle", "scale in"),
        ("y ~ log(w)", "mle", "In partition 0: 'log.w.' is -inf in row 1 "),
        ("y ~ C(x1)", "mle", "the maximum is"),
        ("y ~ xx1", "mle", "Did you mean 'x1'"),
        ("y ~ x1", "ols", "rows in memory"),
    ],
)
def test_unsupported_partitioned_fits_are_rejected(formula, backend, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit(formula, dd.from_pandas(DATA, npartitions=3), backend=backend)


def test_partition_keys_keep_their_types(tmp_path):
    data = DATA[["y", "x1", "k", "g"]][::100]
    data.to_parquet(tmp_path, partition_cols=["k", "g"])
    partitioned, in_memory = (pr.fit("y ~ x1 + k + g", d, backend="mle") for d in (tmp_path, data))
    pd.testing.assert_frame_equal(partitioned.coefficients, in_memory.coefficients, rtol=1e-10)


def test_every_file_of_a_directory_is_read_or_reported(tmp_path):
    data = simulate_dataset(10, 2)
    for name in ("a.parquet", "b.PARQUET", "c.pq"):
        data.to_parquet(tmp_path / name)
    assert pr.fit("y ~ .", tmp_path, backend="mle").statistics.n == 30
    data.drop(columns="x2").to_parquet(mismatched_file := tmp_path / "d.parquet")
    with pytest.raises(pr.InputError, match="d.parquet.*differ in the columns 'x2'"):
        pr.fit("y ~ .", tmp_path, backend="mle")
    mismatched_file.write_bytes(b"")
    with pytest.raises(pr.InputError, match="Cannot read .*d.parquet"):
        pr.fit("y ~ .", tmp_path, backend="mle")


@pytest.mark.filterwarnings("error")
def test_a_function_that_needs_the_rows_collects_a_dask_frame():
    frame = pr.load_dataset("stackloss")
    expected, actual = (
        pr.compare_models(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ ."], data).table
        for data in (frame, dd.from_pandas(frame, npartitions=2))
    )
    pd.testing.assert_frame_equal(actual, expected)
