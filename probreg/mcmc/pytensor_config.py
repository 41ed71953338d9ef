"""The PyTensor settings under which the sampler's graphs are built and compiled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from probreg.library_isolation import suppress_warnings
from probreg.progress import track_progress

PYTENSOR_LOCK = threading.RLock()  # PyTensor's configuration is process-wide


@contextmanager
def configure_pytensor(description: str) -> Iterator[None]:
    """Use double precision and no C compiler, regardless of the user's PyTensor configuration."""
    with PYTENSOR_LOCK, track_progress(description), suppress_warnings():
        import pytensor

        # PyTensor's own cache would fail on a damaged file.
        with pytensor.config.change_flags(floatX="float64", cxx="", numba__cache=False):
            yield
