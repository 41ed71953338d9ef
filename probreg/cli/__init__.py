"""The `probreg` command.

Exit status 0: success. 1: a check failed. 2: invalid input or usage. 3: a crash or a system error.
130: interrupted.
"""

import atexit
import gc
import io
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

from probreg.errors import InputError

_CHECK_FAILED, _INVALID_INPUT, _CRASHED, _INTERRUPTED = 1, 2, 3, 130


def main() -> None:
    # Imports dominate the run time, and create many objects but little garbage.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Otherwise `| head` would cause exit status 1, as a failed check does.
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected stream may default to cp1252
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *location, **options: f"Warning: {message}\n"
    run_and_exit()


def run_and_exit() -> None:
    try:
        _run_command()
    except InputError as error:
        _exit_with_message(_INVALID_INPUT, f"Error: {error}")
    except KeyboardInterrupt:
        _exit_with_message(_INTERRUPTED, "Interrupted.")
    except MemoryError:
        _exit_with_message(
            _CRASHED, "Error: out of memory. Use fewer rows, terms, draws or replicates."
        )
    except OSError as error:
        _exit_with_message(_CRASHED, f"Error: the system stopped the command. {error}")
    except SystemExit:
        raise
    except BaseException:  # a panic in a Rust library does not derive from Exception
        traceback.print_exc()
        _exit_with_message(
            _CRASHED, "Error: probreg crashed. This is not a failed check. See above."
        )


def _run_command() -> None:
    """Run the command, and re-raise the errors that Typer converts to an exit status."""
    import typer

    from probreg.cli.commands import app

    try:
        app(prog_name="probreg")
    except SystemExit as exit_error:
        if exit_error.code == _INTERRUPTED:
            raise KeyboardInterrupt from None
        has_status_one = exit_error.code == _CHECK_FAILED or isinstance(exit_error.code, str)
        if has_status_one and not isinstance(exit_error.__context__, typer.Exit):
            raise RuntimeError("The command exited unexpectedly.") from exit_error
        raise


def _exit_with_message(status: int, message: str) -> NoReturn:
    with suppress(OSError):  # exit with the status even if standard error is not writable
        print(message, file=sys.stderr)
    sys.exit(status)
