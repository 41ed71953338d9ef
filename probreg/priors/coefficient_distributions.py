"""Prior distributions for one coefficient. Those that subclass `SigmaPrior` also apply to σ.

The parser and the sampler discover the classes in this module, so none needs registering.
"""

import inspect
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from probreg import limits
from probreg.errors import InputError, require_number
from probreg.linalg.arrays import Array
from probreg.priors.distributions import (
    Distribution,
    ProperSigmaPrior,
    require_location,
    require_scale,
)

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class CoefficientPrior(Distribution):
    """A proper prior on a coefficient, in that coefficient's own units."""

    @property
    @abstractmethod
    def location(self) -> float:
        """The mean, or the center of symmetry."""

    @property
    @abstractmethod
    def nominal_sd(self) -> float:
        """A scale of the order of the standard deviation."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Array: ...

    def shrink_scale(self, divisor: float) -> Self:
        """Return the distribution with the same location and its scale divided by `divisor`."""
        raise InputError(
            f"{self.label} has a bound, so its strength cannot be varied. Sweep n, or use Normal "
            "or StudentT."
        )


class LocationScalePrior(CoefficientPrior):
    """The distribution of mean + scale·z, where z has a standard distribution symmetric about 0."""

    mean: float
    scale_field: ClassVar[str] = "scale"  # the dataclass field that holds the scale
    support = -math.inf, math.inf

    def __post_init__(self) -> None:
        require_location(f"The mean of {self.pymc_name}", self.mean)
        require_scale(f"The {self.scale_field} of {self.pymc_name}", self.nominal_sd)

    @abstractmethod
    def _compute_standard_log_density(self, z: Array) -> Array: ...

    @abstractmethod
    def _draw_standard(self, size: int, rng: np.random.Generator) -> Array: ...

    @property
    def location(self) -> float:
        return self.mean

    @property
    def nominal_sd(self) -> float:
        scale: float = getattr(self, self.scale_field)
        return scale

    def compute_log_density(self, values: Array) -> Array:
        z = (values - self.mean) / self.nominal_sd
        return np.asarray(self._compute_standard_log_density(z) - math.log(self.nominal_sd))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return self.mean + self.nominal_sd * self._draw_standard(size, rng)

    def shrink_scale(self, divisor: float) -> Self:
        return type(self)(**vars(self) | {self.scale_field: self.nominal_sd / divisor})


@dataclass(frozen=True)
class Normal(LocationScalePrior):
    """A normal prior on a coefficient.

    Parameters
    ----------
    mean, sd : float

    Examples
    --------
    >>> prior = pr.priors.Independent({"weight": pr.priors.Normal(0, 10)})
    """

    mean: float
    sd: float
    pymc_name = "Normal"
    pymc_parameters = ("mu", "sigma")
    scale_field = "sd"

    def _compute_standard_log_density(self, z: Array) -> Array:
        return np.asarray(-(z**2) / 2 - _LOG_SQRT_TWO_PI)

    def _draw_standard(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal(size)


@dataclass(frozen=True)
class DoubleExponential(LocationScalePrior):
    """The Laplace distribution, which the prior `Laplace` assigns to each slope."""

    mean: float
    scale: float
    pymc_name = "Laplace"
    pymc_parameters = ("mu", "b")

    def _compute_standard_log_density(self, z: Array) -> Array:
        return np.asarray(-np.abs(z) - math.log(2))

    def _draw_standard(self, size: int, rng: np.random.Generator) -> Array:
        return rng.laplace(size=size)


@dataclass(frozen=True)
class StudentT(LocationScalePrior):
    """A heavy-tailed prior on a coefficient. On σ it is truncated at 0, as in Stan and brms.

    Parameters
    ----------
    df, mean, scale : float
        With df = 1 it is the Cauchy distribution.

    Examples
    --------
    >>> prior = pr.priors.Independent(pr.priors.StudentT(3, 0, 5), pr.priors.StudentT(3, 0, 2.5))
    """

    df: float
    mean: float
    scale: float
    pymc_name = "StudentT"
    pymc_parameters = ("nu", "mu", "sigma")

    def __post_init__(self) -> None:
        require_number("The df of StudentT", self.df, 0, 1e7)
        super().__post_init__()

    @property
    def tail_index(self) -> float:
        return self.df

    def _compute_standard_log_density(self, z: Array) -> Array:
        kernel = -(self.df + 1) / 2 * np.log1p(z**2 / self.df)
        return np.asarray(kernel - math.log(self.df) / 2 - special.betaln(self.df / 2, 0.5))

    def _draw_standard(self, size: int, rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, size)


@dataclass(frozen=True)
class PositiveStudentT(StudentT, ProperSigmaPrior):
    """`StudentT` truncated at 0, which replaces it as a prior on σ."""

    support = 0.0, math.inf
    is_truncated = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.mean <= 1000 * self.scale:
            raise InputError(
                f"On σ, the mean of {self.label} must lie between 0 and 1,000 times its scale. "
                "If σ is known, pass sigma=."
            )

    @property
    def min_feature_width(self) -> float:
        return self.scale / (self.mean + self.scale)

    @property
    def _mass_above_zero(self) -> float:
        return float(special.stdtr(self.df, self.mean / self.scale))

    def compute_log_density(self, values: Array) -> Array:
        return super().compute_log_density(values) - math.log(self._mass_above_zero)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        survival = self._mass_above_zero * (1 - rng.uniform(size=size))
        return np.asarray(self.mean - self.scale * special.stdtrit(self.df, survival))

    def __str__(self) -> str:
        return f"σ ~ {self.label} above 0"


@dataclass(frozen=True)
class HalfNormal(CoefficientPrior, ProperSigmaPrior):
    """The positive half of N(0, scale²), on a coefficient or on σ.

    Parameters
    ----------
    scale : float

    Examples
    --------
    >>> prior = pr.priors.Independent({"dose": pr.priors.HalfNormal(2)}, pr.priors.HalfNormal(5))
    """

    scale: float
    pymc_name = "HalfNormal"
    pymc_parameters = ("sigma",)

    def __post_init__(self) -> None:
        require_scale("The scale of HalfNormal", self.scale)

    @property
    def location(self) -> float:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def nominal_sd(self) -> float:
        return self.scale * math.sqrt(1 - 2 / math.pi)

    def compute_log_density(self, values: Array) -> Array:
        return math.log(2 / self.scale) - _LOG_SQRT_TWO_PI - (values / self.scale) ** 2 / 2

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return np.abs(rng.normal(0, self.scale, size))


@dataclass(frozen=True)
class LogNormal(CoefficientPrior, ProperSigmaPrior):
    """A positive coefficient, or σ, whose logarithm is normal.

    Parameters
    ----------
    mean, sd : float
        Of the logarithm, as in R's dlnorm.

    Examples
    --------
    >>> prior = pr.priors.Independent({"weight": pr.priors.LogNormal(0, 1)})
    """

    mean: float
    sd: float
    pymc_name = "LogNormal"
    pymc_parameters = ("mu", "sigma")

    def __post_init__(self) -> None:
        limit = math.log(limits.MAGNITUDE)
        require_number("The mean of LogNormal (that of the logarithm)", self.mean, -limit, limit)
        require_scale("The sd of LogNormal", self.sd)

    @property
    def lower_tail_index(self) -> float:
        return math.inf

    @property
    def location(self) -> float:
        if self.mean + self.sd**2 > math.log(limits.MAGNITUDE):
            raise InputError(
                f"{self.label} is too vague for a coefficient: its sd exceeds about "
                f"{limits.MAGNITUDE:g}. The parameter sd is that of the logarithm: reduce it."
            )
        return math.exp(self.mean + self.sd**2 / 2)

    @property
    def nominal_sd(self) -> float:
        return self.location * math.sqrt(math.expm1(self.sd**2))

    def compute_log_density(self, values: Array) -> Array:
        log_values = np.log(values)
        return np.asarray(Normal(self.mean, self.sd).compute_log_density(log_values) - log_values)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return rng.lognormal(self.mean, self.sd, size)


@dataclass(frozen=True)
class Uniform(CoefficientPrior, ProperSigmaPrior):
    """A constant density between two bounds, on a coefficient or on σ.

    Parameters
    ----------
    low, high : float

    Examples
    --------
    >>> prior = pr.priors.Independent(pr.priors.Normal(0, 10), pr.priors.Uniform(0, 50))
    """

    low: float
    high: float
    pymc_name = "Uniform"
    pymc_parameters = ("lower", "upper")
    has_bounds = True

    def __post_init__(self) -> None:
        low = require_location("The low end of Uniform", self.low)
        if require_location("The high end of Uniform", self.high) - low <= 1e-9 * abs(low):
            raise InputError(f"The range of {self.label} is empty. Give low < high.")

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return self.low, self.high

    @property
    def lower_tail_index(self) -> float:
        return math.inf if self.low else 1.0

    @property
    def location(self) -> float:
        return (self.low + self.high) / 2

    @property
    def nominal_sd(self) -> float:
        return (self.high - self.low) / math.sqrt(12)

    def compute_log_density(self, values: Array) -> Array:
        return np.full(np.shape(values), -math.log(self.high - self.low))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.low, self.high, size)


# The distributions that a coefficient can have. `PositiveStudentT` is only for σ.
COEFFICIENT_PRIOR_TYPES: tuple[type[CoefficientPrior], ...] = tuple(
    subclass
    for subclass in (*LocationScalePrior.__subclasses__(), *CoefficientPrior.__subclasses__())
    if not inspect.isabstract(subclass)
)
