"""Empty paths, pipes, file names that are not UTF-8, and what a frame reveals of its path."""

import os
import sys
import threading
import tomllib

import pandas as pd
import pytest

import probreg as pr
from probreg import cli
from probreg.io import provenance
from tests.support import INTERCEPT, SLOPE, K, Y, assert_estimates

FRAME = pd.DataFrame({"x": K, "y": Y})
WRITERS = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel", "dta": "to_stata"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs FIFOs and byte file names")


def serialize_frame(tmp_path, suffix):
    getattr(FRAME, WRITERS[suffix])(path := tmp_path / f"original.{suffix}")
    return path.read_bytes()


def run_command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["probreg", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        cli.run_and_exit()
    return exit_info.value.code


def save_data_section(data, path):
    pr.compare("y ~ x", data, backends=["mle", "ols"]).save(path)
    return tomllib.loads(path.read_text(encoding="utf-8"))["data"]


@pytest.fixture
def parquet_directory(tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "data.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "call",
    [
        lambda: pr.fit("y ~ x", "", backend="mle"),
        lambda: pr.compare("y ~ x", "", backends="mle"),
        lambda: pr.compare_models(["y ~ x", "y ~ 1"], ""),
        lambda: pr.read_table(""),
        lambda: pr.fit("y ~ x", FRAME, backend="mle").predict(""),
        lambda: pr.fit("y ~ x", FRAME, backend="mle").update(""),
    ],
)
def test_empty_path_is_rejected(call, parquet_directory):
    with pytest.raises(pr.InputError, match="path of the data is empty"):
        call()


def test_empty_path_in_a_model_file_is_rejected(parquet_directory):
    (path := parquet_directory / "m.toml").write_text(
        'format = 1\nformula = "y ~ x"\ndata.path = ""'
    )
    with pytest.raises(pr.InputError, match="directory"):
        pr.load_model(path).compare(backends="mle")


@pytest.mark.parametrize(
    "arguments",
    [
        ["compare", "", "y ~ x"],
        ["compare", "data.parquet", "y ~ x", "--predict", ""],
        ["table", "", "y ~ x"],
        ["study", "", "y ~ x"],
        ["validate", "--data", ""],
    ],
)
def test_empty_path_is_rejected_by_commands(arguments, parquet_directory, monkeypatch, capsys):
    assert run_command(monkeypatch, *arguments) == 2
    assert "path is empty" in capsys.readouterr().err


def test_dot_is_the_working_directory(parquet_directory):
    assert_estimates(pr.fit("y ~ x", ".", backend="mle"), [INTERCEPT, SLOPE])


@linux_only
@pytest.mark.parametrize("suffix", WRITERS)
def test_fifo_is_read_once_and_saved_inline(suffix, tmp_path):
    os.mkfifo(path := tmp_path / f"pipe.{suffix}")
    content = serialize_frame(tmp_path, suffix)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    assert save_data_section(path, tmp_path / "model.toml")["columns"] == FRAME.to_dict("list")


@linux_only
def test_command_reads_a_pipe_descriptor(tmp_path, monkeypatch, capsys):
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "wb") as stream:
        stream.write(serialize_frame(tmp_path, "csv"))
        stream.close()
        assert run_command(monkeypatch, "table", f"/dev/fd/{reader}", "y ~ x", "y ~ 1") == 0
    assert "1.996" in capsys.readouterr().out


@linux_only
@pytest.mark.parametrize("suffix", WRITERS)
def test_file_name_that_is_not_utf8(suffix, tmp_path, monkeypatch, capsys):
    path = tmp_path / os.fsdecode(b"a\xf1o." + suffix.encode())
    path.write_bytes(serialize_frame(tmp_path, suffix))
    report, model = tmp_path / "report.html", path.with_suffix(".toml")
    options = ["--backends", "mle,ols", "--save", model, *["--report", report] * (suffix == "csv")]
    assert run_command(monkeypatch, "compare", path, "y ~ x", *options) == 0
    assert f"Data: a\ufffdo.{suffix}, 8 rows" in capsys.readouterr().out
    assert suffix != "csv" or "a\ufffdo.csv" in report.read_text(encoding="utf-8")
    for command in ("compare", "validate"):
        assert run_command(monkeypatch, command, model) == 0
        assert "a\ufffdo" in capsys.readouterr().out


@linux_only
def test_directory_name_that_is_not_utf8(tmp_path):
    (directory := tmp_path / os.fsdecode(b"a\xf1o")).mkdir()
    (directory / "data.parquet").write_bytes(serialize_frame(tmp_path, "parquet"))
    assert_estimates(pr.fit("y ~ x", directory, backend="mle"), [INTERCEPT, SLOPE])


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.RData", "R data.*write.csv"), ("a.rds", "readRDS"), ("a.arff.gz", "ARFF.*CSV")],
)
def test_unsupported_format_is_named_with_a_remedy(name, message, tmp_path):
    (path := tmp_path / name).write_bytes(b"\x1f\x8b\x08")
    with pytest.raises(pr.InputError, match=message) as error_info:
        pr.read_table(path)
    assert "--encoding" not in str(error_info.value)


def test_frame_names_its_file_but_not_its_directory(tmp_path, monkeypatch):
    frames = []
    for name in ("private_a", "private_b"):
        (tmp_path / name).mkdir()
        FRAME.to_csv(tmp_path / name / "data.csv", index=False)
        frames.append(pr.read_table(tmp_path / name / "data.csv"))
    frames[0].to_parquet(tmp_path / "copy.parquet")
    frames[0].to_feather(tmp_path / "copy.feather")
    frames[0].to_pickle(tmp_path / "copy.pickle")
    assert not any(b"private" in path.read_bytes() for path in tmp_path.glob("copy.*"))
    assert "private" not in repr(frames[0].attrs)
    assert save_data_section(frames[0], tmp_path / "a.toml")["path"] == "private_a/data.csv"
    assert save_data_section(frames[1], tmp_path / "b.toml")["path"] == "private_b/data.csv"
    monkeypatch.setattr(provenance, "_PATHS_BY_DIGEST", {})  # as in another process
    assert "data.csv" in str(pr.fit("y ~ x", frames[0], backend="mle"))
    assert "columns" in save_data_section(frames[0], tmp_path / "c.toml")
