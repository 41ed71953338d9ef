import errno
import importlib.util
import os
import sys

import numba
import pytest

SOURCE = """
from probreg.jit import compile_cached

@compile_cached
def scale(x):
    return {multiplier} * x
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Import a compiled function in a new module, so that only the disk cache is shared."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "scaling.py"

    def load_kernel(multiplier="3.0"):
        if not path.exists() or multiplier not in path.read_text():
            path.write_text(SOURCE.format(multiplier=multiplier))
        spec = importlib.util.spec_from_file_location("scaling", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "scaling", module)
        spec.loader.exec_module(module)
        return module.scale

    return load_kernel


def corrupt_machine_code(content):
    middle = len(content) // 3
    return content[:middle] + bytes([content[middle] ^ 0xFF]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("*.nbi", lambda content: b""),
        ("*.nbi", lambda content: content[:40]),
        ("*.nbc", lambda content: content[: len(content) // 2]),
        ("*.nbc", corrupt_machine_code),
    ],
)
def test_a_corrupt_cache_file_is_recompiled_and_replaced(load_kernel, tmp_path, pattern, corrupt):
    load_kernel()(2.0)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    for hits in (0, 1):
        kernel = load_kernel()
        assert kernel(2.0) == 6.0
        assert kernel.stats.cache_hits.total() == hits


def test_compiles_without_a_writable_directory(load_kernel, tmp_path, monkeypatch):
    # A file at the directory's path blocks writes even for a superuser.
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    assert load_kernel()(2.0) == 6.0


def fail_writes_of_machine_code(monkeypatch):
    replace = os.replace

    def replace_index_only(source, target):
        if target.endswith(".nbc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_index_only)


def test_a_full_disk_does_not_load_stale_code(load_kernel, monkeypatch):
    assert load_kernel()(2.0) == 6.0
    fail_writes_of_machine_code(monkeypatch)
    assert [load_kernel("50.0")(2.0), load_kernel("50.0")(2.0)] == [100.0, 100.0]


def test_a_failed_write_does_not_load_another_signature(load_kernel, tmp_path, monkeypatch):
    assert load_kernel()(2) == 6.0
    next(tmp_path.rglob("*.nbi")).unlink()
    fail_writes_of_machine_code(monkeypatch)
    assert load_kernel()(2.5) == 7.5  # the new index now names the file with the code for integers
    kernel = load_kernel()
    assert kernel(2.5) == 7.5
    assert kernel.stats.cache_hits.total() == 0


def test_a_failed_write_does_not_load_the_code_of_another_numba(load_kernel, monkeypatch):
    assert load_kernel()(2.0) == 6.0
    monkeypatch.setattr(numba, "__version__", "999.0")
    fail_writes_of_machine_code(monkeypatch)
    load_kernel()(2.0)
    kernel = load_kernel()
    assert kernel(2.0) == 6.0
    assert kernel.stats.cache_hits.total() == 0
