"""Convert priors to and from text, for the command line and model files. No code is executed."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from fractions import Fraction

import numpy as np

from probreg.errors import InputError
from probreg.priors import (
    coefficient_distributions,
    distributions,
    empirical_bayes,
    families,
    term_priors,
)
from probreg.priors.constructor_parser import parse_constructor_call
from probreg.priors.resolved import Prior, ResolvedPrior

# The concrete public classes of these modules, except those that only a fit creates.
_CONSTRUCTORS = {
    name: member
    for module in (families, empirical_bayes, term_priors, coefficient_distributions, distributions)
    for name, member in vars(module).items()
    if inspect.isclass(member)
    and member.__module__ == module.__name__
    and not inspect.isabstract(member)
    and not name.startswith("_")
    and not issubclass(member, distributions.Known | ResolvedPrior)
}


def parse(text: str) -> Prior:
    """Read a prior from text, written as in Python.

    Parameters
    ----------
    text : str

    Returns
    -------
    Prior

    Examples
    --------
    >>> pr.priors.parse("Zellner(g=50)").g
    50
    """
    example = "'Zellner(g=50)' or 'Independent(Normal(0, 10), HalfCauchy(2.5))'"
    return _require_model_prior(parse_constructor_call(text, "prior", _CONSTRUCTORS, example))


def to_text(prior: Prior | str | None) -> str:
    """Write a prior as text that `parse` reads back, at full precision.

    Parameters
    ----------
    prior : Prior
        As you specified it. A fit's frozen `prior` has no text form.

    Returns
    -------
    str

    Examples
    --------
    >>> pr.priors.to_text(pr.priors.Ridge(0.1))
    'Ridge(alpha=0.1, sigma=LogFlat())'
    """
    return _format_value(coerce_prior(prior))


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{str(k)!r}: {_format_value(v)}" for k, v in value.items()) + "}"
    name = type(value).__name__
    if is_dataclass(value) and _CONSTRUCTORS.get(name) is type(value):
        arguments = (f"{f.name}={_format_value(getattr(value, f.name))}" for f in fields(value))
        return f"{name}({', '.join(arguments)})"
    if isinstance(value, Prior | distributions.Distribution):
        raise InputError(
            f"The prior {value} cannot be written as text: it was frozen on some data, or is not "
            "from probreg.priors. Pass the prior as it was first specified."
        )
    builtin_value = np.asarray(value).tolist()
    return repr(float(builtin_value) if isinstance(builtin_value, Fraction) else builtin_value)


def coerce_prior(prior: object) -> Prior:
    """Return a Prior from a Prior, from its text, or from None (the reference prior)."""
    if prior is None:
        return families.Reference()
    return parse(prior) if isinstance(prior, str) else _require_model_prior(prior)


def _require_model_prior(prior: object) -> Prior:
    if not isinstance(prior, Prior):
        raise InputError(
            f"{prior!r} is not a prior on the whole model. Use one from probreg.priors, such as "
            "Reference(), WeaklyInformative() or Independent(coef=Normal(0, 10), sigma=...)."
        )
    return prior
