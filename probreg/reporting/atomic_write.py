"""Atomic file writes."""

import secrets
from contextlib import suppress
from pathlib import Path

from probreg.errors import InputError


def write_atomically(path: Path, text: str) -> None:
    """Write `text` to a temporary file, then rename it to `path` in one step."""
    target = path.expanduser().resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.write_text(text, encoding="utf-8")
        with suppress(FileNotFoundError):
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {str(path)!r}: {error.strerror}. Choose another path."
        ) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
