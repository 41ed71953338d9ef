import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.reporting.conftest import page  # noqa: F401
from tests.support import PROJECT_ROOT

NOTEBOOK_DIRECTORY = PROJECT_ROOT / "notebooks"
PATHS = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))
NOTEBOOKS = pytest.mark.parametrize("path", PATHS, ids=lambda p: p.stem)
exercises = SimpleNamespace(**runpy.run_path(NOTEBOOK_DIRECTORY / "exercises.py"))
check, EXERCISES = exercises.check, exercises.EXERCISES
CHECK_CALL = re.compile(r'^check\("([\d.]+)", (\w+)\)', re.MULTILINE)
README = (NOTEBOOK_DIRECTORY / "README.md").read_text(encoding="utf-8")


def read_cells(path):
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


@NOTEBOOKS
def test_stored_outputs_are_small_and_free_of_errors_and_paths(path):
    outputs = [output for cell in read_cells(path) for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
    text = json.dumps([o.get("text") or o["data"].get("text/plain") for o in outputs])
    assert not re.findall(r"(?<!\w)/(?:tmp|home|Users|var|usr|opt|root)/|\w/\w+/\w+/\w", text)
    assert path.stat().st_size < 600_000
    assert f"({path.name})" in README


def test_every_exercise_has_a_cell_that_is_stored_unanswered():
    stored_replies = {
        name: "".join(cell["outputs"][-1]["data"]["text/plain"])
        for path in PATHS
        for cell in read_cells(path)
        for name, _ in CHECK_CALL.findall("".join(cell["source"]))
    }
    assert list(stored_replies) == list(EXERCISES)
    assert all("Not answered yet" in reply for reply in stored_replies.values())


@pytest.mark.parametrize("name", [name for name in EXERCISES if "value" in EXERCISES[name]])
def test_known_errors_get_specific_hints(name):
    exercise = EXERCISES[name]
    assert check(name, exercise["value"]).ok
    assert exercise["known_errors"]
    for known_error in exercise["known_errors"]:
        reply = check(name, known_error["value"])
        assert not reply.ok
        assert known_error["hint"] in reply.text
        assert exercise["why"] not in reply.text
    assert exercise["why"] in exercises.solution(name).text


@pytest.mark.parametrize(
    "submission", [0.90, 0.8997, "0.90", np.sqrt(17 / 21), np.float32(0.9), pd.Series([0.9], [7])]
)
def test_number_is_accepted_at_its_precision(submission):
    assert check("1.1", submission).ok


@pytest.mark.parametrize(
    ("submission", "expected"),
    [
        (..., "Not answered"),
        (None, "Not answered"),
        (0.81, "ratio of the variances"),
        (1, "two significant digits"),
        *[(incorrect, "same RSS") for incorrect in (0.89, 0.904, -0.9, 90, 0, np.nan, np.inf)],
        *[
            (malformed, "Give one number")
            for malformed in ("ninety", [0.9, 0.9], {}, 1j, len, 10**400)
        ],
    ],
    ids=lambda value: str(value)[:12],
)
def test_incorrect_submission_gets_feedback(submission, expected):
    reply = check("1.1", submission)
    assert not reply.ok
    assert expected in reply.text


def test_a_choice_ignores_case_and_lists_the_options():
    assert check("2.2", " No").ok
    assert '`"no"` or `"yes"`' in check("2.2", 3).text
    with pytest.raises(pr.InputError, match="Unknown exercise"):
        check("1.9", 0.9)


@pytest.mark.parametrize(
    ("name", "original", "replacement", "expected"),
    [
        ("10.1", "(N - D)", "N", "Right."),
        ("10.1", "(N - D)", "(N - 1)", "N − 1"),
        ("10.1", "np.linalg.qr(X)", "np.linalg.qr(Z)", "NameError"),
        ("10.1", ', "covariance": sigma2 * root @ root.T', "", 'Also return `"covariance"`'),
        ("10.1", '"theta": theta', '"theta": ...', "Not answered"),
        ("10.2", ' + found["sigma2"]', "", "Not yet"),
    ],
)
def test_estimators_are_graded(name, original, replacement, expected):
    code, namespace = EXERCISES["10.1"]["code"] + EXERCISES["10.2"]["code"], {"np": np}
    exec(code.replace(original, replacement), namespace)
    reply = check(name, namespace["mine" if name == "10.1" else "with_predictions"])
    assert expected in reply.text
    assert reply.ok == (expected == "Right.")


@pytest.mark.notebook
@NOTEBOOKS
def test_runs_unanswered_and_every_solution_is_right(path):
    import nbformat

    notebook, solved = nbformat.read(path, as_version=4), []
    for cell in notebook.cells:
        solved.append(cell)
        for name, variable in CHECK_CALL.findall(cell.source):
            code = f"{EXERCISES[name]['code']}\nprint(check({name!r}, {variable}))"
            solved.append(nbformat.v4.new_code_cell(code, metadata={"tags": ["solution"]}))
    notebook.cells = solved
    runpy.run_path(NOTEBOOK_DIRECTORY / "refresh.py")["execute_notebook"](notebook)
    replies = [cell.outputs[-1].text for cell in solved if cell.metadata.get("tags")]
    assert len(replies) >= 2
    assert all("**Right.**" in reply for reply in replies), replies


@pytest.fixture
def jupyter_url(tmp_path):
    """Yield the URL that the README's command opens, using this environment as its .venv."""
    create_command, install_command, start_command = re.search(r"```sh\n(.*)", README)[1].split(
        " && "
    )
    assert create_command == "python3 -m venv .venv"
    extra = re.fullmatch(r'\.venv/bin/pip install -q "\.\[(\w+)\]"', install_command)[1]
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))[
        "project"
    ]
    assert any(name.startswith("jupyterlab") for name in project["optional-dependencies"][extra])
    (tmp_path / ".venv").symlink_to(sys.prefix)
    shutil.copytree(NOTEBOOK_DIRECTORY, tmp_path / "notebooks")
    # Replace the browser with a command that prints the URL.
    settings = {"BROWSER": "echo OPEN %s", "JUPYTER_CONFIG_DIR": str(tmp_path / "config")}
    options = ["--allow-root", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(
        [*shlex.split(start_command), *options],
        cwd=tmp_path,
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("OPEN"))
        finally:
            server.terminate()


@pytest.mark.browser
def test_the_readmes_command_leads_to_a_running_notebook(page, jupyter_url):  # noqa: F811
    page.set_default_timeout(120_000)
    page.goto(jupyter_url)
    page.get_by_text("| Idle").wait_for()
    first_cell = page.locator(".jp-Notebook .jp-CodeCell").first
    first_cell.locator(".cm-content").click()
    page.keyboard.press("Control+End")
    page.keyboard.insert_text('\ncheck("1.1", 0.90)')
    page.keyboard.press("Shift+Enter")
    first_cell.locator(".jp-OutputArea strong").wait_for()
    assert first_cell.locator(".jp-OutputArea").inner_text().count("Right.") == 1
