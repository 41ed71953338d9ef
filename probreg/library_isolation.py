"""Suppress libraries' warnings and give them a cache directory, with no lasting global change."""

import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_Context = Callable[[], AbstractContextManager[object]]

_VERBOSE_LOGGERS = (
    "arviz",
    "matplotlib",
    "matplotlib.font_manager",
    "pytensor.configdefaults",
    "pytensor.link.c.cmodule",
    "pytensor.tensor.blas",
)
_is_suppressing: ContextVar[bool] = ContextVar("is_suppressing", default=False)


def _share_between_threads(context: _Context) -> _Context:
    """Reference-count `context`: the first thread enters it, and the last one exits it.

    If each thread saved and restored a setting, one could restore what another had changed.
    """
    lock, exit_stack, thread_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def enter_shared() -> Iterator[None]:
        nonlocal thread_count
        with lock:
            if thread_count == 0:
                exit_stack.enter_context(context())
            thread_count += 1
        try:
            yield
        finally:
            with lock:
                thread_count -= 1
                if thread_count == 0:
                    exit_stack.close()

    return enter_shared


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress the warnings and log messages of PyMC and ArviZ, in the calling thread only.

    PyTensor also gets a temporary cache directory if its default is not writable.
    """
    token = _is_suppressing.set(True)
    try:
        with _filter_warnings(), _filter_log_records(), _ensure_writable_compile_directory():
            yield
    finally:
        _is_suppressing.reset(token)


class _MatchesWhileSuppressing(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_suppressing.get()


class _SuppressedWarning(Warning, metaclass=_MatchesWhileSuppressing):
    """A filter category that matches every warning in a suppressing thread, and none elsewhere."""


@contextmanager
def _filter_warnings() -> Iterator[None]:
    # `warnings.catch_warnings` would affect every thread, and permanently if two overlapped.
    filters, ignore_filter = warnings.filters, ("ignore", None, _SuppressedWarning, None, 0)
    filters.insert(0, ignore_filter)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        if ignore_filter in filters:  # unless the user has reset them
            filters.remove(ignore_filter)  # type: ignore[attr-defined]


@_share_between_threads
@contextmanager
def _filter_log_records() -> Iterator[None]:
    def should_log(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING or not _is_suppressing.get()

    with ExitStack() as exit_stack:
        for logger in map(logging.getLogger, _VERBOSE_LOGGERS):
            logger.addFilter(should_log)
            exit_stack.callback(logger.removeFilter, should_log)
        yield


@_share_between_threads
@contextmanager
def _ensure_writable_compile_directory() -> Iterator[None]:
    """PyTensor cannot be imported unless it can write in its cache directory."""
    if _is_writable(Path(os.path.expanduser("~/.pytensor"))):  # noqa: PTH111  # Path's may raise
        yield
        return
    user_flags = os.environ.get("PYTENSOR_FLAGS")
    # Later flags take precedence, so the user's own base_compiledir still applies.
    os.environ["PYTENSOR_FLAGS"] = (
        f"base_compiledir='{_get_temporary_directory().name}',{user_flags or ''}"
    )
    try:
        yield
    finally:
        del os.environ["PYTENSOR_FLAGS"]
        if user_flags is not None:
            os.environ["PYTENSOR_FLAGS"] = user_flags


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` is writable, or can be created."""
    existing_path = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    return os.access(existing_path, os.W_OK | os.X_OK) and existing_path.is_dir()


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="probreg-", ignore_cleanup_errors=True)
