"""Effects on the user's process, shell and notebook: global state, exit statuses and output."""

import errno
import logging
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import scipy.linalg  # noqa: F401  # so that its BLAS is among those counted
from threadpoolctl import threadpool_info, threadpool_limits

import probreg as pr
from probreg import cli
from probreg.library_isolation import suppress_warnings
from probreg.mcmc import nuts
from tests.support import PROJECT_ROOT


@contextmanager
def run_in_another_thread(context):
    """Enter `context` in another thread, and yield a function that makes that thread exit it."""
    entered, should_exit = threading.Event(), threading.Event()

    def wait_in_context():
        with context():
            entered.set()
            should_exit.wait()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(wait_in_context)
        assert entered.wait(10)
        try:
            yield lambda: (should_exit.set(), future.result())
        finally:
            should_exit.set()


def emit_warning_and_log(text):
    warnings.warn(text, stacklevel=1)
    logging.getLogger("pytensor.configdefaults").warning(text)


def test_warning_suppression_is_thread_local_and_restored(recwarn, caplog):
    filters = list(warnings.filters)
    with run_in_another_thread(suppress_warnings) as exit_other_thread:
        emit_warning_and_log("other thread")
        with suppress_warnings():
            exit_other_thread()  # the first to enter is the first to leave
            emit_warning_and_log("inside")
    emit_warning_and_log("after")
    assert (
        [str(warning.message) for warning in recwarn]
        == caplog.messages
        == ["other thread", "after"]
    )
    assert warnings.filters == filters
    assert not logging.getLogger("pytensor.configdefaults").filters


def test_chains_run_on_one_blas_thread_and_the_setting_is_restored(monkeypatch, stackloss):
    pytest.importorskip("nutpie", reason="nutpie is not installed")

    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    thread_counts, finish = [], nuts._wait_for_trace
    monkeypatch.setattr(
        nuts,
        "_wait_for_trace",
        lambda running: thread_counts.append(get_blas_thread_counts()) or finish(running),
    )
    with threadpool_limits(2):
        pr.fit("STACKLOSS ~ .", stackloss, backend="pymc")
        assert (thread_counts, get_blas_thread_counts()) == ([{1}], {2})


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 3, "out of memory"),
        (EOFError("Ran out of input"), 3, "Ran out of input"),
        (ZeroDivisionError("a bug"), 3, "crashed"),
        (BaseException("a panic"), 3, "crashed"),
        (SystemExit(1), 3, "exited unexpectedly"),
        (SystemExit("a library gave up"), 3, "a library gave up"),
        (OSError(errno.EPIPE, "Broken pipe"), 3, "Broken pipe"),
        (OSError(errno.ENOSPC, "No space left on device"), 3, "No space left"),
        (pr.InputError("Choose another."), 2, "Error: Choose another."),
    ],
    ids=repr,
)
def test_only_a_failed_check_exits_with_1(monkeypatch, capsys, error, status, message):
    def raise_error(*args):
        raise error

    monkeypatch.setattr(pr, "load_dataset", raise_error)
    monkeypatch.setattr(sys, "argv", ["probreg", "demo"])
    with pytest.raises(SystemExit) as exit_info:
        cli.run_and_exit()
    assert exit_info.value.code == status
    assert message in capsys.readouterr().err


@pytest.mark.notebook
def test_a_notebook_shows_errors_briefly_and_leaves_no_empty_progress():
    import nbclient
    from nbformat import v4

    sources = [
        "import time, probreg as pr, probreg.progress as p; p._NOTEBOOK_REFRESH_SECONDS = 0.2",
        "def load():\n    return pr.load_dataset('stakloss')\nload()",
        "with p.track_progress('Quick'): pass",
        "with p.track_progress('Compiling'): time.sleep(0.6)",
        "with p.track_progress('Simulating', 2):\n    time.sleep(0.6)\n    1 / 0",
    ]
    notebook = v4.new_notebook(cells=[v4.new_code_cell(source) for source in sources])
    nbclient.execute(notebook, cwd=str(PROJECT_ROOT), allow_errors=True)
    _, rejected, quick, long, stopped = (cell.outputs for cell in notebook.cells)
    message, *locations = rejected[0].traceback
    assert "Did you mean 'stackloss'?" in message
    assert [location.strip() for location in locations] == [
        "at line 3 of the cell: load()",
        "at line 2 of load: return pr.load_dataset('stakloss')",
    ]
    assert quick == []
    assert [output.data["text/plain"][:18] for output in long] == ["Compiling: done in"]
    assert stopped[0].data["text/plain"].startswith("Simulating: stopped after")


def test_a_closed_form_fit_of_a_file_imports_only_what_it_needs(tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    program = (
        "import sys, probreg as pr;"
        f"print(pr.compare('y ~ x', {str(tmp_path / 'd.csv')!r}, backends='mle'));"
        "slow = {'scipy.optimize', 'scipy.stats', 'statsmodels', 'narwhals', 'pyarrow.parquet'};"
        "assert not slow & set(sys.modules), slow & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-X", "utf8", "-c", program], check=True, capture_output=True)
