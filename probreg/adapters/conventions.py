"""The conventions for estimating σ² and intervals from RSS.

The reconciliation checks the built-in back ends against these formulas, so they must not compute
their estimates from them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from probreg.linalg.arrays import Array


@dataclass(frozen=True)
class Scaling:
    """σ² is RSS/divisor, and an interval is ± quantile·√(h·RSS/interval_divisor)."""

    divisor: float
    interval_divisor: float
    dof: float  # of the quantile's t distribution, and inf for the normal

    def compute_critical_value(self, level: float) -> float:
        return -float(special.stdtrit(self.dof, (1 - level) / 2))

    def compute_sigma2_limits(self, level: float) -> Array:
        """Return the interval limits of σ²/RSS: χ² for finite `dof`, and else Wald's for ln σ²."""
        if math.isinf(self.dof):
            half_width = self.compute_critical_value(level) * math.sqrt(2 / self.divisor)
            return np.exp([-half_width, half_width]) / self.divisor
        return np.asarray(1 / special.chdtri(self.dof, [(1 - level) / 2, (1 + level) / 2]))


@dataclass(frozen=True)
class Convention:
    counts_coefficients: bool  # whether the divisor is based on N − D rather than N
    divisor_offset: int = 0  # subtracted from N − D in the divisor of σ²
    uses_t: bool = True  # whether intervals use t rather than normal quantiles

    def uses_t_under(self, errors: str | None) -> bool:
        """CR2 is defined with a t distribution, so maximum likelihood also uses t under CR2."""
        return self.uses_t or (errors == "CR2" and not self.counts_coefficients)

    def get_scaling(self, n: int, column_count: int, extra_dof: float = 0) -> Scaling:
        """Return the divisors for N rows and D columns.

        `extra_dof` is what a prior on σ other than the reference prior adds to N − D.
        """
        if not self.counts_coefficients:
            return Scaling(n, n, math.inf)
        dof = n - column_count + extra_dof
        if not self.uses_t:
            return Scaling(n - column_count, n - column_count, math.inf)
        return Scaling(max(dof - self.divisor_offset, 0), dof, dof)


MAXIMUM_LIKELIHOOD = Convention(counts_coefficients=False, uses_t=False)
UNBIASED = Convention(counts_coefficients=True)
PLUG_IN = Convention(counts_coefficients=True, uses_t=False)  # RSS/(N − D), treated as known
POSTERIOR_MEAN = Convention(counts_coefficients=True, divisor_offset=2)  # under the reference prior
KNOWN_SIGMA = Scaling(1, 1, math.inf)  # for any convention, with the known σ² substituted for RSS
