"""Run replicates in blocks, each with its own random stream, and pool the blocks' estimates.

The block sizes depend on the problem alone and the blocks are pooled in order, so a seed gives the
same result with any executor and any number of workers.
"""

import math
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probreg import limits
from probreg.errors import InputError, require_count
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.parallel import Executor, map_on_executor, map_threads
from probreg.progress import track_progress
from probreg.random_streams import create_rng

INFINITE_MCSE_NOTE = (
    "An mcse of inf marks a statistic that is dominated by a few extreme data sets. Its "
    "expectation may be infinite, and another seed can change it greatly."
)
_MIN_BLOCK_SIZE = 32
_MIN_BLOCK_COUNT = 8  # so that a short run can still be parallelized


class Estimate(NamedTuple):
    """An unbiased Monte Carlo estimate, and its squared standard error."""

    value: Any
    variance: Any

    @classmethod
    def from_sample_mean(cls, samples: Array) -> Estimate:
        """Estimate the mean of `samples` over the last axis."""
        count, mean = samples.shape[-1], samples.mean(axis=-1)
        if samples.dtype == bool:
            return cls(mean, mean * (1 - mean) / (count - 1))
        return cls(mean, compute_squared_norms(samples - mean[..., None]) / (count * (count - 1)))

    @classmethod
    def from_sample_covariance(cls, samples: Array) -> Estimate:
        """Estimate the covariance matrix of the rows of `samples`."""
        count, centered = samples.shape[-1], samples - samples.mean(axis=-1, keepdims=True)
        covariance, squares = centered @ centered.T / (count - 1), centered**2
        # (count − 3)/(count − 1) corrects the first-order variance of a sample covariance.
        variance = squares @ squares.T / count - covariance**2 * (count - 3) / (count - 1)
        return cls(covariance, np.maximum(variance, 0) / count)

    @property
    def mcse(self) -> Any:
        """The Monte Carlo standard error."""
        return np.sqrt(self.variance)

    def has_low_effective_size(self, replicate_count: int) -> Any:
        """Return whether a few replicates dominate this mean of non-negative values.

        Its expectation may then be infinite, and its standard error is meaningless. The effective
        size is (value/mcse)², which for a squared normal variable is half of `replicate_count`.
        """
        return self.value**2 < self.variance * min(400, replicate_count / 20)


def require_replicates(replicates: object) -> int:
    if isinstance(replicates, float) and replicates.is_integer():
        replicates = int(replicates)
    return require_count("replicates", replicates, 4, limits.REPLICATES)


def run_blocks[Output](
    simulate_block: Callable[[int, np.random.Generator], Output],
    replicate_count: int,
    max_block_size: int,
    seed: int,
    executor: Executor | None,
    threads: bool,
) -> Iterator[tuple[int, Output]]:
    """Yield each block's size and the output of `simulate_block(size, rng)`, in order.

    `threads` uses a thread pool if there is no `executor`. It suits work that is all in NumPy.
    """
    block_size = min(max(replicate_count // _MIN_BLOCK_COUNT, _MIN_BLOCK_SIZE), max_block_size)
    blocks = range(math.ceil(replicate_count / block_size))
    base_size, remainder = divmod(replicate_count, len(blocks))

    def run_block(index: int) -> tuple[int, Output]:
        size = base_size + (index < remainder)
        return size, simulate_block(size, create_rng(seed, "block", index))

    if executor is None:
        outputs = map_threads(run_block, blocks) if threads else map(run_block, blocks)
    elif hasattr(executor, "submit"):
        import cloudpickle  # a process pool's own pickler cannot serialize the lambdas of a Truth

        task = partial(_run_pickled, cloudpickle.dumps(run_block))
        outputs = map_on_executor(executor, task, blocks)
    else:
        raise InputError("executor must be a concurrent.futures pool or a dask.distributed client.")
    with track_progress("Simulating", replicate_count) as advance:
        try:
            for size, output in outputs:
                advance(size)
                yield size, output
        finally:
            getattr(outputs, "close", lambda: None)()  # on Ctrl-C, cancel the pending blocks


def pool_estimates[Name: Hashable](
    block_estimates: Iterator[tuple[int, Mapping[Name, Estimate]]],
) -> dict[Name, Estimate]:
    """Average the blocks' estimates, weighted by block size."""
    sums: dict[Name, Estimate] = {}
    count = 0
    for size, estimates in block_estimates:
        count += size
        for name, (value, variance) in estimates.items():
            value_sum, variance_sum = sums.get(name, (0.0, 0.0))
            sums[name] = Estimate(value_sum + size * value, variance_sum + size**2 * variance)
    return {
        name: Estimate(value_sum / count, variance_sum / count**2)
        for name, (value_sum, variance_sum) in sums.items()
    }


def _run_pickled(task: bytes, index: int) -> Any:
    return pickle.loads(task)(index)
