"""Map a function over tasks, in order, on threads or on the user's executor."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

_MAX_THREADS = 8  # above this, memory bandwidth and the GIL limit the speed
_MAX_PENDING_TASKS = 64  # bounds the memory of results that have not been consumed


class Executor(Protocol):
    """A `concurrent.futures` pool or a `dask.distributed` client."""

    def submit(self, function: Any, /, *args: Any) -> Any: ...


@cache
def _get_blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy's own BLAS is found only once it is loaded

    return ThreadpoolController().select(user_api="blas")


def map_on_executor[Task, Output](
    executor: Executor,
    function: Callable[[Task], Output],
    tasks: Iterable[Task],
    max_pending: int = _MAX_PENDING_TASKS,
) -> Iterator[Output]:
    """Yield the results in the order of `tasks`. An interrupt cancels the pending tasks."""
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(function, task))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_threads[Task, Output](
    function: Callable[[Task], Output], tasks: Sequence[Task]
) -> Iterator[Output]:
    """Map on a thread pool, for NumPy work that releases the GIL."""
    worker_count = min(len(tasks), os.process_cpu_count() or 1, _MAX_THREADS)
    if worker_count < 2 or not _is_main_thread():
        yield from map(function, tasks)
        return
    with limit_blas_threads(), ThreadPoolExecutor(worker_count) as pool:
        yield from map_on_executor(pool, function, tasks, max_pending=2 * worker_count)


def limit_blas_threads(enabled: bool = True) -> AbstractContextManager[object]:
    """Limit BLAS to one thread, if `enabled` and called from the main thread.

    BLAS threads gain little on narrow blocks, and their busy-waiting slows the thread pool.
    """
    if not (enabled and _is_main_thread()):
        return nullcontext()
    limit: AbstractContextManager[object] = _get_blas_controller().limit(limits=1)
    return limit


def _is_main_thread() -> bool:
    # In any other thread, the caller already manages the parallelism.
    return threading.current_thread() is threading.main_thread()
