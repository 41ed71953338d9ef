"""Upper-tail probabilities under a null hypothesis, by simulation or by matching two moments."""

from collections.abc import Callable

import numpy as np
from scipy import special

from probreg.linalg.arrays import BLOCK_CELLS, Array, iter_slices

SIGNIFICANCE_LEVEL = 0.01

_REPLICATE_COUNTS = (199, 499, 999, 1999)  # the simulation may stop after any of these
_SUFFICIENT_EXCEEDANCES = 20
_MAX_SIMULATED_CELLS = 2 * 10**7


def simulate_p_values(
    observed: Array, simulate_statistics: Callable[[int], Array], row_count: int
) -> tuple[Array, Array]:
    """Return sequential Monte Carlo p-values, and whether each is only an upper bound.

    `simulate_statistics(count)` returns non-negative statistics of shape (len(observed), count).
    """
    # On some designs a statistic is constant, so a tie must count in spite of rounding error.
    thresholds = observed[:, None] * (1 - 1e-7) - 1e-9
    exceedances, completed_count = np.zeros(len(observed), dtype=int), 0
    for target_count in _REPLICATE_COUNTS:
        for block in iter_slices(
            target_count - completed_count, max(BLOCK_CELLS // (4 * row_count), 16)
        ):
            exceedances += (simulate_statistics(block.stop - block.start) >= thresholds).sum(axis=1)
        completed_count = target_count
        is_significant = (exceedances == 0) & (completed_count >= _REPLICATE_COUNTS[1])
        is_decided = is_significant | (exceedances >= _SUFFICIENT_EXCEEDANCES)
        if is_decided.all() or 2 * completed_count * row_count > _MAX_SIMULATED_CELLS:
            break
    return (exceedances + 1) / (completed_count + 1), exceedances == 0


def compute_scaled_chi2_tail(statistic: float, mean: float, variance: float) -> float:
    """Return P(X ≥ statistic) for the multiple of a χ² variable with this mean and variance."""
    return float(special.gammaincc(mean**2 / variance, statistic * mean / variance))
