"""A directory of Parquet files gives the fit of the whole frame, or names the file at fault."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.io import directories
from tests.support import simulate_dataset

pytest.importorskip("dask")


def assert_same_fit(formula, directory, data):
    split, combined = (pr.fit(formula, source, backend="mle") for source in (directory, data))
    pd.testing.assert_frame_equal(split.coefficients, combined.coefficients, rtol=1e-10)
    assert split.statistics.n_dropped == combined.statistics.n_dropped


@pytest.mark.parametrize(
    ("formula", "keys", "expected"),
    [
        ("y ~ x1 + k", ["01", "02", "10"], [1, 2, 10]),
        ("y ~ k", ["0.5", "-2", "10"], [0.5, -2, 10]),
        ("y ~ x1 + k", [1, None, 3], None),
        ("y ~ x1 + k", [None, "a/b c", "NA"], None),
        ("y ~ C(k)", ["1.1", "1.10", "01.1"], None),
        ("y ~ C(k)", [2**60, 2**60 + 1, 2**60 + 2], None),
    ],
)
def test_keys(formula, keys, expected, tmp_path):
    data = simulate_dataset(30, 1)
    data.assign(k=pd.array(keys * 10)).to_parquet(tmp_path, partition_cols=["k"])
    assert_same_fit(formula, tmp_path, data.assign(k=(expected or keys) * 10))


def test_unrelated_files_are_named(tmp_path):
    data = simulate_dataset(30, 1).assign(k=[1, 2, 4] * 10)
    data.to_parquet(tmp_path, partition_cols=["k"])
    for name in ("README.txt", "k=1/notes.csv", "_SUCCESS"):
        (tmp_path / name).write_text("a,b")
    assert_same_fit("y ~ .", tmp_path, data)
    [line] = directories.open_directory(tmp_path)[1].describe()
    assert "30 rows, 3 Parquet files, leaving out 'README.txt', 'k=1" in line
    for name, cause in [("old.parquet", "differ in the columns 'k'"), ("0000", "another name")]:
        data.drop(columns="k").to_parquet(extra_file := tmp_path / name)
        with pytest.raises(pr.InputError, match=f"{name}.*{cause}"):
            pr.fit("y ~ x1", tmp_path, backend="mle")
        extra_file.unlink()


def test_a_large_file_is_split_and_long_codes_keep_their_digits(tmp_path, monkeypatch):
    monkeypatch.setattr(directories, "_PARTITION_BYTES", 1)
    data = simulate_dataset(30, 1).assign(g=pd.array([2**60, 2**60 + 1, None] * 10))
    data.set_index(np.arange(30) ** 2).to_parquet(tmp_path / "a.parquet", row_group_size=10)
    data[:0].to_parquet(tmp_path / "b.parquet")
    assert directories.open_directory(tmp_path)[0].npartitions == 4
    assert_same_fit("y ~ x1 + C(g)", tmp_path, data)
