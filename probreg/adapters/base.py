"""The `Backend` record, and the `Adapter` interface that every back end implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from probreg.adapters.conventions import Convention
from probreg.adapters.linear_combination import LinearCombination
from probreg.adapters.statistics import Statistics, compute_likelihood_statistics
from probreg.backends.exact import AnyPosterior
from probreg.design.design import Design
from probreg.errors import InputError
from probreg.linalg.arrays import BLOCK_CELLS, Array
from probreg.mcmc.draws import Draws
from probreg.mcmc.settings import SamplerSettings
from probreg.priors import ResolvedPrior

NO_POSTERIOR_MESSAGE = (
    "This back end has no prior and no posterior to draw from. Use backend='pymc' or "
    "backend='exact'."
)


class NoiseEstimate(NamedTuple):
    """An estimate of σ² and its interval. `divisor` is c if the estimate is RSS/c, and else nan."""

    value: float
    lower: float
    upper: float
    divisor: float = math.nan


@dataclass(frozen=True)
class BackendOptions:
    """The inputs of a back end, other than the design."""

    prior: ResolvedPrior | None = None  # only for a Bayesian back end
    sigma: float | None = None  # the noise standard deviation, if it is known
    errors: str | None = None  # HC0 to HC3, CR1 or CR2
    sampler_settings: SamplerSettings = field(default_factory=SamplerSettings)


@dataclass(frozen=True, eq=False)
class Adapter(ABC):
    """The result of one back end on one design."""

    design: Design
    options: BackendOptions

    @property
    @abstractmethod
    def interval_type(self) -> str:
        """The interval type: "Wald", "t", "z" or "credible"."""

    @abstractmethod
    def estimate_combination(self, rows: Array | None) -> LinearCombination:
        """Return the joint distribution of rows·θ, or of θ if `rows` is None."""

    @abstractmethod
    def estimate_noise(self, level: float) -> NoiseEstimate:
        """Return the estimate of σ², with its interval at `level`."""

    @abstractmethod
    def build_native_result(self) -> object:
        """Return the result object of the back end's own library."""

    def compute_statistics(self) -> Statistics:
        """Return the goodness-of-fit statistics at the maximum of the likelihood."""
        return compute_likelihood_statistics(self.design, self.options.sigma)

    @cached_property
    def coefficients(self) -> LinearCombination:
        return self.estimate_combination(None)

    @property
    def covariance(self) -> Array:
        return self.coefficients.covariance

    @property
    def model_based(self) -> Adapter:
        """The same fit without robust errors."""
        return self

    @property
    def convention(self) -> Convention | None:
        """The convention detected for this fit, which overrides that of its `Backend`."""
        return None

    @property
    def mismatches(self) -> tuple[str, ...]:
        """The names of the statistics, such as theta or sigma2, that match no known convention."""
        return ()

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on this fit, printed at the end of its summary or of a comparison."""
        return ()

    @property
    def noise_mcse(self) -> float:
        return 0.0

    @property
    def posterior(self) -> AnyPosterior | None:
        """The exact posterior, if the estimates are computed from it."""
        return None

    @property
    def draws(self) -> Draws | None:
        """The posterior draws, if the estimates are computed from them."""
        return None

    def sample(self) -> Draws:
        """Return draws from the posterior. Every call returns the same draws."""
        raise InputError(NO_POSTERIOR_MESSAGE)

    @property
    def prediction_block_size(self) -> int:
        """The number of new rows to predict at a time."""
        return max(BLOCK_CELLS // self.design.column_count, 256)


@dataclass(frozen=True)
class Backend:
    """A method of fitting the model. Other code branches on these fields, never on `name`.

    `run` raises `CannotFitError` if the back end's estimate does not exist for the data.
    """

    name: str
    run: Callable[[Design, BackendOptions], Adapter]
    convention: Convention  # the σ² divisor and interval distribution expected under a flat prior
    takes_prior: bool = False
    is_sampler: bool = False  # is an MCMC sampler, so it accepts draws, tune, chains and so on
    needs_rows: bool = False
    is_least_squares: bool = False  # if so, a sampling study may refit a batch by matrix algebra
