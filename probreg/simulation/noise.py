"""Noise distributions. Each draws unit-variance errors, which a Truth's σ then scales."""

import math
from dataclasses import dataclass

import numpy as np

from probreg.errors import require_number
from probreg.linalg.arrays import Array
from probreg.priors.constructor_parser import parse_constructor_call


@dataclass(frozen=True)
class Noise:
    """Independent standard normal errors, unless a subclass overrides this."""

    @property
    def description(self) -> str:
        return "independent and normal"

    @property
    def tail_index(self) -> float:
        """Moments below this order are finite."""
        return math.inf

    @property
    def excess_kurtosis(self) -> float:
        return 0.0

    @property
    def is_independent(self) -> bool:
        return True

    def compute_sd(self, sigma: Array, mean: Array) -> Array:
        """Return the standard deviation of each row's error, before weighting."""
        return sigma

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw errors for successive rows along the last axis."""
        return rng.standard_normal(shape)

    def apply_correlation(self, columns: Array, power: int = 1) -> Array:
        """Return C·columns, for the correlation matrix C with each entry raised to `power`."""
        return columns


@dataclass(frozen=True)
class Gaussian(Noise):
    """Independent normal noise, which is what the model assumes.

    Examples
    --------
    >>> truth = pr.Truth("1 + x", 0.5, {"x": range(30)}, noise=pr.noise.Gaussian())
    >>> study = pr.sampling_study(truth, "y ~ x", replicates=100, backends=["ols"])
    >>> study.table.query("quantity == 'bias_factor'")["theory"].round(2).item()
    1.0
    """


@dataclass(frozen=True)
class Multiplicative(Noise):
    """y = f(x)·(1 + σε): σ is relative, so the noise grows with the mean.

    Examples
    --------
    >>> truth = pr.Truth("1 + x", 0.5, {"x": range(30)}, noise=pr.noise.Multiplicative())
    >>> study = pr.sampling_study(truth, "y ~ x", replicates=100, backends=["ols"])
    >>> study.table.query("quantity == 'bias_factor'")["theory"].round(2).item()
    0.99
    """

    @property
    def description(self) -> str:
        return "independent and normal, in proportion to the mean"

    def compute_sd(self, sigma: Array, mean: Array) -> Array:
        return np.asarray(sigma * np.abs(mean))


@dataclass(frozen=True)
class StudentT(Noise):
    """Heavy tails, scaled so that σ is still the standard deviation.

    Parameters
    ----------
    df : float
        The degrees of freedom, above 2. The fewer, the heavier the tails.

    Examples
    --------
    >>> truth = pr.Truth("1 + x", 0.5, {"x": range(30)}, noise=pr.noise.StudentT(5))
    >>> study = pr.sampling_study(truth, "y ~ x", replicates=100, backends=["ols"])
    >>> study.table.query("quantity == 'bias_factor'")["theory"].round(2).item()
    1.0
    """

    df: float

    def __post_init__(self) -> None:
        require_number("The df of StudentT (so that it has a variance)", self.df, above=2)

    @property
    def description(self) -> str:
        return f"independent, from Student's t with {self.df:g} degrees of freedom"

    @property
    def tail_index(self) -> float:
        return self.df

    @property
    def excess_kurtosis(self) -> float:
        return 6 / (self.df - 4) if self.df > 4 else math.inf

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, shape) * math.sqrt(1 - 2 / self.df)


@dataclass(frozen=True)
class Autocorrelated(Noise):
    """Stationary Gaussian AR(1) in the order of the rows: corr(εᵢ, εⱼ) = ρ^|i − j|.

    Parameters
    ----------
    rho : float
        The correlation of neighbouring rows, between −1 and 1.

    Examples
    --------
    >>> truth = pr.Truth("1 + x", 0.5, {"x": range(30)}, noise=pr.noise.Autocorrelated(0.7))
    >>> study = pr.sampling_study(truth, "y ~ x", replicates=100, backends=["ols"])
    >>> study.table.query("quantity == 'bias_factor'")["theory"].round(2).item()
    0.74
    """

    rho: float

    def __post_init__(self) -> None:
        require_number("The rho of Autocorrelated", self.rho, -1, 1)

    @property
    def description(self) -> str:
        return f"normal, with a correlation of {self.rho:g} between neighbouring rows (AR(1))"

    @property
    def is_independent(self) -> bool:
        return self.rho == 0

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        innovations = rng.standard_normal(shape)
        innovations[..., 1:] *= math.sqrt(1 - self.rho**2)
        return _apply_ar1_filter(innovations, self.rho, axis=-1)

    def apply_correlation(self, columns: Array, power: int = 1) -> Array:
        # A forward and a backward recursion avoid forming the N x N matrix.
        rho = self.rho**power
        forward = _apply_ar1_filter(columns, rho, 0)
        backward = _apply_ar1_filter(columns[::-1], rho, 0)[::-1]
        return np.asarray(forward + backward - columns)


def _apply_ar1_filter(values: Array, rho: float, axis: int) -> Array:
    """Return z with zᵢ = valuesᵢ + ρ·zᵢ₋₁ along `axis`."""
    from scipy.signal import lfilter

    return np.asarray(lfilter([1.0], [1.0, -rho], values, axis=axis))


def parse_noise(text: str) -> Noise:
    """Parse a constructor call such as "StudentT(5)"."""
    classes = [Gaussian, StudentT, Autocorrelated, Multiplicative]
    noise: Noise = parse_constructor_call(
        text, "noise", {cls.__name__: cls for cls in classes}, "'StudentT(5)'"
    )
    return noise
