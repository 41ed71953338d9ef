"""The base classes of univariate priors, and the distributions that apply only to σ."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from probreg import limits
from probreg.errors import require_number
from probreg.linalg.arrays import Array


def require_scale(name: str, value: object) -> float:
    require_number(name, value, above=0)
    return require_number(name, value, 1 / limits.MAGNITUDE, limits.MAGNITUDE)


def require_location(name: str, value: object) -> float:
    return require_number(name, value, -limits.MAGNITUDE, limits.MAGNITUDE)


class Distribution(ABC):
    """A univariate prior distribution."""

    pymc_name: ClassVar[str] = ""  # empty if PyMC has no such distribution
    pymc_parameters: ClassVar[tuple[str, ...]] = ()  # PyMC's keyword for each constructor argument
    support: ClassVar[tuple[float, float]] = 0.0, math.inf

    @property
    def tail_index(self) -> float:
        """The t in p(x) ~ x^−(t+1) for large x. It determines which posterior moments exist."""
        return math.inf

    @property
    def parameters(self) -> Array:
        """The parameters, in the order of the constructor's arguments."""
        return np.array(list(vars(self).values()), dtype=float)

    @property
    def label(self) -> str:
        return f"{self.pymc_name}({', '.join(f'{value:.4g}' for value in self.parameters)})"

    @abstractmethod
    def compute_log_density(self, values: Array, /) -> Array:
        """Return ln p for `values` within the support, normalized if the prior is proper."""

    def compute_masked_log_density(self, values: Array) -> Array:
        """Return ln p for any `values`: −inf outside the support."""
        low, high = self.support
        with np.errstate(all="ignore"):
            return np.where(
                (low < values) & (values < high), self.compute_log_density(values), -np.inf
            )


class SigmaPrior(Distribution):
    """A prior on the standard deviation of the noise."""

    has_bounds: ClassVar[bool] = False  # whether its support can be narrower than (0, ∞)
    is_truncated: ClassVar[bool] = False  # whether PyMC's distribution must be truncated at 0

    @property
    def log_support(self) -> tuple[float, float]:
        low, high = self.support
        return math.log(low) if low else -math.inf, math.log(high)

    @property
    def min_feature_width(self) -> float:
        """The width in ln σ of any feature that the curvature at a mode would not reveal."""
        return math.inf

    @property
    def lower_tail_index(self) -> float:
        """The h in p(σ) ~ σ^(h−1) near 0. It determines whether RSS = 0 has a posterior."""
        return 1.0

    @property
    def fixed_value(self) -> float | None:
        """The value of σ if it is fixed, otherwise None."""
        return None

    @property
    def is_estimated(self) -> bool:
        """Whether the fixed value of σ was estimated from the data."""
        return False

    def __str__(self) -> str:
        return f"σ ~ {self.label}"


class ProperSigmaPrior(SigmaPrior):
    """A prior on σ that integrates to 1, and so can be sampled."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class Flat(SigmaPrior):
    """A constant density, on a coefficient or on σ itself. It is improper.

    Examples
    --------
    >>> prior = pr.priors.Independent(pr.priors.Normal(0, 10), sigma=pr.priors.Flat())
    """

    pymc_name = "HalfFlat"

    @property
    def tail_index(self) -> float:
        return -1.0

    def compute_log_density(self, sigma: Array) -> Array:
        return np.zeros_like(sigma)

    def __str__(self) -> str:
        return "σ flat"


@dataclass(frozen=True)
class LogFlat(SigmaPrior):
    """p(σ) ∝ 1/σ: flat on log σ, and the same in any units. It is improper.

    Examples
    --------
    >>> prior = pr.priors.Ridge(1, sigma=pr.priors.LogFlat())
    """

    @property
    def tail_index(self) -> float:
        return 0.0

    @property
    def lower_tail_index(self) -> float:
        return 0.0

    def compute_log_density(self, sigma: Array) -> Array:
        return np.asarray(-np.log(sigma))

    def __str__(self) -> str:
        return "log σ flat"


@dataclass(frozen=True)
class InverseGamma(ProperSigmaPrior):
    """σ² ~ InvGamma(shape, scale). Unlike the others, it is a prior on the variance.

    Parameters
    ----------
    shape, scale : float

    Examples
    --------
    >>> prior = pr.priors.Zellner(sigma=pr.priors.InverseGamma(0.5, 4))
    """

    shape: float
    scale: float
    pymc_name = "InverseGamma"
    pymc_parameters = ("alpha", "beta")

    def __post_init__(self) -> None:
        require_number("The shape of InverseGamma", self.shape, 0, 1e12)
        require_scale("The scale of InverseGamma", self.scale)

    @property
    def tail_index(self) -> float:
        return 2.0 * self.shape

    @property
    def lower_tail_index(self) -> float:
        return math.inf

    def compute_log_density(self, sigma: Array) -> Array:
        constant = math.log(2) + self.shape * math.log(self.scale) - math.lgamma(self.shape)
        return np.asarray(constant - (self.tail_index + 1) * np.log(sigma) - self.scale / sigma**2)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return np.sqrt(self.scale / rng.gamma(self.shape, size=size))

    def __str__(self) -> str:
        return f"σ² ~ InverseGamma({self.shape:.4g}, {self.scale:.4g})"


@dataclass(frozen=True)
class HalfCauchy(ProperSigmaPrior):
    """A heavy-tailed prior on σ.

    Parameters
    ----------
    scale : float
        The median.

    Examples
    --------
    >>> prior = pr.priors.Independent(sigma=pr.priors.HalfCauchy(2.5))
    """

    scale: float
    pymc_name = "HalfCauchy"
    pymc_parameters = ("beta",)

    def __post_init__(self) -> None:
        require_scale("The scale of HalfCauchy", self.scale)

    @property
    def tail_index(self) -> float:
        return 1.0

    def compute_log_density(self, sigma: Array) -> Array:
        return np.asarray(math.log(2 / math.pi / self.scale) - np.log1p((sigma / self.scale) ** 2))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return np.abs(self.scale * rng.standard_cauchy(size))


@dataclass(frozen=True)
class Exponential(ProperSigmaPrior):
    """A prior on σ.

    Parameters
    ----------
    rate : float
        As in PyMC and Stan: the mean of σ is 1 / rate.

    Examples
    --------
    >>> prior = pr.priors.Independent(sigma=pr.priors.Exponential(1))
    """

    rate: float
    pymc_name = "Exponential"
    pymc_parameters = ("lam",)

    def __post_init__(self) -> None:
        require_scale("The rate of Exponential", self.rate)

    def compute_log_density(self, sigma: Array) -> Array:
        return math.log(self.rate) - self.rate * sigma

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return rng.exponential(1 / self.rate, size)

    def __str__(self) -> str:
        return f"σ ~ Exponential(rate {self.rate:.4g})"


@dataclass(frozen=True)
class Known(ProperSigmaPrior):
    """A point mass at `sigma`: the prior on σ when a fit is given `sigma=`."""

    sigma: float

    @property
    def lower_tail_index(self) -> float:
        return math.inf

    @property
    def fixed_value(self) -> float:
        return self.sigma

    def compute_log_density(self, sigma: Array) -> Array:
        return np.asarray(-np.log(sigma))  # unit mass in ln σ, the variable of integration

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return np.full(size, self.sigma)

    def __float__(self) -> float:
        return self.sigma

    def __str__(self) -> str:
        return f"σ = {self.sigma:.4g}, known"


@dataclass(frozen=True)
class Estimated(Known):
    """An estimate of σ that the posterior holds fixed. Least squares treats σ as unknown."""

    @property
    def is_estimated(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"σ = {self.sigma:.4g}, estimated"


def get_conjugate_sum_of_squares(prior: SigmaPrior) -> float | None:
    """Return c in p(σ) ∝ σ^−(tail+1) exp(−c/2σ²), or None for a prior of another form."""
    if isinstance(prior, InverseGamma):
        return 2.0 * prior.scale
    return 0.0 if isinstance(prior, Flat | LogFlat) else None
