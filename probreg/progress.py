"""Progress on standard error for a terminal, in the cell for a notebook, and nowhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

Advance = Callable[[int], None]

_NOTEBOOK_REFRESH_SECONDS = 2.0  # seconds between updates, and before the first
_is_active: ContextVar[bool] = ContextVar("is_active", default=False)


@contextmanager
def track_progress(description: str, total: int | None = None) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done. Nested tasks are not displayed."""
    if _is_active.get():
        display = _show_nothing
    elif sys.stderr.isatty():
        display = _show_in_terminal
    else:
        display = _show_in_notebook if "ipykernel" in type(sys.stderr).__module__ else _show_nothing
    token = _is_active.set(True)
    try:
        with display(description, total) as advance:
            yield advance
    finally:
        _is_active.reset(token)


@contextmanager
def _show_nothing(description: str, total: int | None) -> Iterator[Advance]:
    yield lambda amount: None


@contextmanager
def _show_in_terminal(description: str, total: int | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _show_in_notebook(description: str, total: int | None) -> Iterator[Advance]:
    """Display a status line for a long task.

    The line ends with the elapsed time, because a notebook cannot remove a single output.
    """
    from IPython.display import DisplayHandle

    handle, finished, start = DisplayHandle(), threading.Event(), time.monotonic()
    completed, is_displayed = 0, False

    def advance(amount: int) -> None:
        nonlocal completed
        completed += amount

    def show_status(status: str) -> None:
        nonlocal is_displayed
        line = f"{description}: {status} {time.monotonic() - start:.0f} s"
        (handle.update if is_displayed else handle.display)({"text/plain": line}, raw=True)
        is_displayed = True

    def refresh_periodically() -> None:
        while not finished.wait(_NOTEBOOK_REFRESH_SECONDS):
            show_status(f"{completed / total:.0%} after" if total else "running for")

    # The context tells the kernel which cell the line belongs to.
    timer_thread = threading.Thread(
        target=copy_context().run, args=(refresh_periodically,), daemon=True
    )
    timer_thread.start()
    final_status = "stopped after"
    try:
        yield advance
        final_status = "done in"
    finally:
        finished.set()
        timer_thread.join()
        if is_displayed:
            show_status(final_status)
