"""Prior distributions, shared by the `pymc` and `exact` back ends."""

from probreg.priors.coefficient_distributions import (
    HalfNormal,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)
from probreg.priors.distributions import (
    Exponential,
    Flat,
    HalfCauchy,
    InverseGamma,
    LogFlat,
)
from probreg.priors.empirical_bayes import EmpiricalBayes
from probreg.priors.families import (
    FlatSigma,
    Independent,
    Laplace,
    NormalInverseGamma,
    Reference,
    Ridge,
    WeaklyInformative,
    Zellner,
)
from probreg.priors.parser import parse, to_text
from probreg.priors.resolved import Prior, ResolvedPrior
from probreg.priors.term_priors import MultivariateNormal

__all__ = [
    "EmpiricalBayes",
    "Exponential",
    "Flat",
    "FlatSigma",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Laplace",
    "LogFlat",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "NormalInverseGamma",
    "Prior",
    "Reference",
    "ResolvedPrior",
    "Ridge",
    "StudentT",
    "Uniform",
    "WeaklyInformative",
    "Zellner",
    "parse",
    "to_text",
]
