import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

from probreg import cli
from tests.design.test_inputs import INVALID_INPUTS
from tests.support import INTERCEPT, SLOPE, K, Y, inject_divisor_fault


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": K, "y": Y}).to_csv("data.csv", index=False)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["probreg", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.run_and_exit()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def test_demo_subprocess_writes_nothing_to_stderr():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = subprocess.run(
        [sys.executable, "-m", "probreg", "demo"], capture_output=True, env=environment
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert all(text in process.stdout.decode() for text in ("σ²", "8.52", "10.52", "11.92"))


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_progress_shows_on_a_terminal():
    reader, writer = os.openpty()
    options = {
        "stdout": subprocess.DEVNULL,
        "stderr": writer,
        "env": os.environ | {"TERM": "xterm"},
    }
    with subprocess.Popen([sys.executable, "-m", "probreg", "demo"], **options) as process:
        os.close(writer)
        output = b""
        try:
            while chunk := os.read(reader, 4096):
                output += chunk
        except OSError:  # how Linux ends a terminal's output
            pass
    assert process.returncode == 0
    assert b"Sampling 4 chains" in output


def test_compare_with_predictions_file_options_and_a_report(run_cli, tmp_path):
    pd.DataFrame({"Año": K, "y": Y}).to_csv(
        "es.csv", index=False, sep=";", decimal=",", encoding="cp1252"
    )
    (tmp_path / "new.csv").write_text("Año\n20,0\n", encoding="cp1252")
    options = ["--predict", "new.csv", "--encoding", "cp1252", "--backends", "mle,ols"]
    code, out, err = run_cli(
        "compare", "es.csv", "y ~ Año", *options, "--format", "json", "--report", "r.html"
    )
    assert (code, err) == (0, "")
    assert [row["mean"] for row in json.loads(out)["predictions"]] == pytest.approx(
        [INTERCEPT + 20 * SLOPE] * 2
    )
    assert "Predictions" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_failed_comparison_exits_with_1(run_cli, monkeypatch):
    inject_divisor_fault(monkeypatch, -1)
    code, out, _ = run_cli("compare", "data.csv", "y ~ x", "--backends", "mle,ols")
    assert code == 1
    assert "Unexplained" in out


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (
            ["compare", "data.csv", "y ~ x", "--prior", "Ridge(40)", "--draws", "900"],
            0,
            "dominates",
        ),
        (["compare", "engel", "--backends", "ols", "--table", "predictions"], 0, "obs_upper"),
        (["compare", "nile", "--backends", "mle,ols"], 0, "Nothing is left"),
        (["compare", "crime-ridge"], 0, "α = 10"),
        (
            ["study", "data.csv", "y ~ x", "--noise", "StudentT(9)", "--replicates", "500"],
            0,
            "heavy tails",
        ),
        (
            [
                "study",
                "data.csv",
                "y ~ x",
                "--prior",
                "zellner",
                "--sigma",
                "x / 9",
                "--format",
                "csv",
            ],
            0,
            "sigma2_mean",
        ),
        (["validate", "--claim", "sigma2-bias"], 0, "1 confirmed"),
        (["validate", "--claim", "sigma2-bias", "--mean", "x^2"], 1, "right mean"),
        (
            ["validate", "--claim", "optimism", "--data", "data.csv", "--formula", "y ~ x"],
            0,
            "N = 8",
        ),
        (["validate", "spring", "longley"], 0, "11 of 11"),
        (["identify", "0.0360", "data.csv", "y ~ x"], 0, "RSS/N"),
        (["identify", "77.777", "stackloss"], 1, "No usual figure"),
        (["identify", "-39.92", "stackloss"], 0, "estimate[Intercept]"),
        (["models"], 0, "grunfeld"),
        (["--version"], 0, "probreg-toolkit"),
    ],
)
def test_command_exit_status_and_output(run_cli, arguments, code, text):
    status, out, err = run_cli(*arguments)
    assert (status, err) == (code, "")
    assert text in out


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["compare", "absent.csv", "y ~ x"], "no such file"),
        (["compare", "data.csv"], "needs a formula"),
        (["compare", "y~x", "data.csv"], "is a formula"),
        (["compare", "stakloss"], "Did you mean 'stackloss'"),
        (["compare", "data.csv", "y ~ x", "--report", "out.csv"], "end 'out.csv' in .html"),
        (["compare", "data.csv", "y ~ x", "--report", "no/r.html"], "no directory"),
        (["compare", "data.csv", "y ~ x", "--encoding", "klingon"], "unknown encoding"),
        (["compare", "data.csv", "y ~ x", "--draws", "999999999"], "past the limit"),
        (
            ["compare", "data.csv", "y ~ x", "--backends", "ols", "--table", "nose"],
            "Did you mean 'noise'",
        ),
        (["study", "data.csv", "y ~ x", "--noise", "cauchy"], "Unknown noise"),
        (["validate", "spring", "--replicates", "9"], "no effect"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(run_cli, arguments, text):
    code, out, err = run_cli(*arguments)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert text in err


FILE_ERROR_CASES = [
    r
    for r in INVALID_INPUTS
    if isinstance(r[1], pd.DataFrame)
    and r[2] not in ("complex", "Convert it to numbers")
    and "as text" not in r[2]
]


@pytest.mark.parametrize(
    ("formula", "data", "message"), FILE_ERROR_CASES, ids=[r[2] for r in FILE_ERROR_CASES]
)
def test_invalid_data_file_exits_with_2(run_cli, formula, data, message):
    data.to_csv("fault.csv", index=False)
    code, _, err = run_cli("compare", "fault.csv", formula)
    assert code == 2
    assert re.search(re.sub(r"(row \d+) ", r"\1", message), err), err  # a file has no index


@pytest.mark.parametrize("report", ["input.html", "link.html"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["proofread", "input.html", "data.csv", "y ~ x"],
        ["compare", "input.html", "y ~ x"],
        ["compare", "data.csv", "y ~ x", "--predict", "input.html"],
        ["table", "input.html", "y ~ x"],
        ["compare", "model.toml"],
        ["validate", "model.toml"],
    ],
    ids=" ".join,
)
def test_a_report_never_replaces_an_input(run_cli, tmp_path, arguments, report):
    content = (tmp_path / "data.csv").read_bytes()
    (tmp_path / "input.html").write_bytes(content)
    (tmp_path / "link.html").symlink_to("input.html")
    keys = 'format = 3\nformula = "y ~ x"\ndata = { path = "input.html" }'
    (tmp_path / "model.toml").write_text(keys, encoding="utf-8")
    status, _, message = run_cli(*arguments, "--report", report)
    assert (status, (tmp_path / "input.html").read_bytes()) == (2, content)
    assert "would overwrite an input" in message


def test_saving_over_a_model_file_cannot_delete_its_prior(run_cli, tmp_path):
    run_cli(
        "compare",
        "data.csv",
        "y ~ x",
        "--backends",
        "exact",
        "--prior",
        "Ridge(2)",
        "--save",
        "r.toml",
    )
    status, _, message = run_cli("compare", "r.toml", "--backends", "ols", "--save", "r.toml")
    assert status == 2
    assert "'prior' would be lost" in message
    assert "Ridge" in (tmp_path / "r.toml").read_text(encoding="utf-8")
