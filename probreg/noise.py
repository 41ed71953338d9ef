"""The kinds of noise that a `Truth` can have. For unequal variances, make its sigma a function."""

from probreg.simulation.noise import Autocorrelated, Gaussian, Multiplicative, StudentT

__all__ = ["Autocorrelated", "Gaussian", "Multiplicative", "StudentT"]
