"""numba compilation with a fault-tolerant disk cache. Importing this imports numba.

With `cache=True`, numba fails on a truncated file, executes the machine code in a corrupt one, and
raises an error if no directory is writable. Here each of these only causes a recompilation.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.serialize import dumps


def compile_cached[Function: Callable[..., object]](function: Function) -> Function:
    """Decorate `function` with `numba.njit`, with the disk cache and without the GIL."""
    dispatcher = numba.njit(nogil=True)(function)
    dispatcher._cache = create_disk_cache(function)
    return cast(Function, dispatcher)


def create_disk_cache(function: Callable[..., object]) -> object:
    """Return a cache object for the `_cache` attribute of a numba dispatcher."""
    try:
        return _FaultTolerantCache(function)
    except RuntimeError, OSError:  # no directory is writable
        return NullCache()


class _ChecksummedFile(IndexDataCacheFile):  # type: ignore[misc]
    """Stores with each entry a checksum of its code, key, source stamp and numba version.

    numba writes the index first. If the second write fails, the index points to a file that holds
    the code of another signature, processor, source file or version of numba.
    """

    def save(self, key: object, data: object) -> None:
        payload = dumps(data)
        super().save(key, (payload, self._compute_checksum(key, payload)))

    def load(self, key: object) -> Any:
        if (stored := super().load(key)) is None:
            return None
        payload, checksum = stored
        if checksum != self._compute_checksum(key, payload):
            raise pickle.UnpicklingError("The cached code does not match its checksum.")
        return pickle.loads(payload)

    def _compute_checksum(self, key: object, payload: bytes) -> bytes:
        context = repr((key, self._source_stamp, self._version))
        return hashlib.sha256(payload + context.encode()).digest()


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFile(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: object, context: object) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, result)
