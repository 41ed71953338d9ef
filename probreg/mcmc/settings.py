"""The sampler's options, with their validation and defaults."""

from dataclasses import dataclass, replace

from probreg import limits
from probreg.errors import InputError, require_choice, require_count, require_number, require_seed
from probreg.linalg.qr_factor import QRFactor
from probreg.priors import ResolvedPrior

_MAX_AUTO_ROWS = 300  # with more rows, the likelihood dominates the cost of a gradient
_MIN_NEARLY_NORMAL_DOF = 30
_VALUES_PER_DRAW = 30  # the statistics that the sampler stores with each draw's parameters


@dataclass(frozen=True)
class SamplerSettings:
    draws: int = 1000
    tune: int = 400
    chains: int = 4
    target_accept: float | None = None
    likelihood: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 10)
        require_count("tune", self.tune, 10)
        require_count("chains", self.chains, 2, limits.CHAINS)
        if self.target_accept is not None:
            require_number("target_accept", self.target_accept, 0, 1)
        require_choice("likelihood", self.likelihood, ("auto", "rows", "factor"))
        require_seed(self.seed)

    def resolve_target_accept(self, qr_factor: QRFactor, prior: ResolvedPrior) -> SamplerSettings:
        """Set the default `target_accept`: higher if the posterior may be far from Gaussian."""
        is_smooth = prior.is_gaussian and not prior.sigma.has_bounds
        dof = qr_factor.n - qr_factor.column_count
        default = 0.8 if is_smooth and dof >= _MIN_NEARLY_NORMAL_DOF else 0.95
        return replace(self, target_accept=self.target_accept or default)

    def uses_rows(self, n: int, has_rows: bool) -> bool:
        return self.likelihood == "rows" or (
            self.likelihood == "auto" and has_rows and n <= _MAX_AUTO_ROWS
        )

    def check_storage_limit(self, column_count: int) -> None:
        iteration_count = int(self.chains) * (int(self.draws) + int(self.tune))
        max_count = limits.STORED_DRAWS // (3 * column_count + _VALUES_PER_DRAW)
        if iteration_count > max_count:
            raise InputError(
                f"chains x (draws + tune) is {iteration_count:,}, past the limit of {max_count:,} "
                f"for {column_count} coefficients. Ask for fewer draws."
            )
