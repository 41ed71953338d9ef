"""The options of a fit, validated before any back end runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

from probreg.adapters.base import Backend
from probreg.adapters.bayesian import EXACT, PYMC
from probreg.adapters.external.adapter import build_external_backend, is_estimator
from probreg.adapters.mle import MLE
from probreg.adapters.ols import OLS
from probreg.adapters.robust_covariance import CLUSTER_TYPES, DEFAULT_CLUSTER_TYPE, HC_TYPES
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.builder import update_design
from probreg.design.design import Data, Design, PerRow
from probreg.errors import (
    InputError,
    format_count,
    make_unknown_name_error,
    quote_names,
    require_choice,
    require_level,
)
from probreg.mcmc.settings import SamplerSettings
from probreg.priors import Prior, Reference, ResolvedPrior
from probreg.priors.distributions import require_scale
from probreg.priors.parser import coerce_prior

BACKENDS = {backend.name: backend for backend in (MLE, OLS, PYMC, EXACT)}
AUDIT_BACKEND_NAME = "audited"  # the back end name of external draws
_KEYWORDS = ("prior", "sigma", "errors", "cluster", "weights", "level", "seed")


@dataclass(frozen=True)
class FitOptions:
    """The validated options of a fit or a comparison: every input except the data."""

    backends: tuple[Backend, ...]
    prior: Prior
    level: float
    sampler_settings: SamplerSettings
    sigma: float | None = None  # the noise standard deviation, if it is known
    errors: str | None = None
    user_prior: Prior | None = None  # as the user specified it, if `prior` is its resolved form

    @classmethod
    def from_arguments(
        cls,
        backends: object,
        prior: object = None,
        level: float = 0.95,
        seed: int = 0,
        sampler: Mapping[str, object] | None = None,
        *,
        sigma: float | None = None,
        errors: str | None = None,
        cluster: object = None,
        caller: Callable[..., object] | None = None,
    ) -> FitOptions:
        """Validate the arguments of a public function.

        `caller` is that function. Its keywords are suggested in place of an unknown keyword.
        """
        selected = resolve_backends(backends)
        names = " and ".join(backend.name for backend in selected)
        has_sampler = any(backend.is_sampler for backend in selected)
        settings = _build_sampler_settings(seed, sampler or {}, has_sampler, caller)
        if prior is not None and not any(backend.takes_prior for backend in selected):
            raise InputError(
                f"{names} would ignore the prior. Use the pymc or exact back end, or omit prior=."
            )
        covariance_type, model_prior = _resolve_errors(errors, cluster), coerce_prior(prior)
        if covariance_type and all(backend.takes_prior for backend in selected):
            raise InputError(
                f"{names} would ignore {covariance_type} errors, since a posterior is "
                "model-based. Use the mle or ols back end, or omit errors= and cluster=."
            )
        if sigma is None and model_prior.specified_sigma_prior is not None:
            sigma = model_prior.specified_sigma_prior.fixed_value  # from a fit's resolved prior
        if sigma is not None:
            sigma = _validate_known_sigma(sigma, model_prior, covariance_type)
        return cls(selected, model_prior, require_level(level), settings, sigma, covariance_type)

    @property
    def is_bayesian(self) -> bool:
        return any(backend.takes_prior for backend in self.backends)

    def resolve_prior(self, design: Design) -> ResolvedPrior:
        """Return the prior for `design`, in the user's units and with any known σ."""
        prior = self.prior.resolve(design.refined_qr_factor, design.terms)
        return prior if self.sigma is None else prior.freeze_sigma(self.sigma)

    def freeze_prior(self, prior: ResolvedPrior | None) -> FitOptions:
        """Return these options with the resolved `prior`, so that it is not scaled again."""
        if prior is None:
            return self
        return replace(self, prior=prior, user_prior=self.user_prior or self.prior)

    def prepare_update(
        self, design: Design, prior: ResolvedPrior | None, new_data: Data, weights: PerRow
    ) -> tuple[Design, FitOptions]:
        """Return the design extended by `new_data`, and the options to fit it with.

        `prior` is the resolved prior that `design` was fitted with.
        """
        extended = update_design(design, new_data, weights)
        user_prior = self.user_prior or self.prior
        if prior is None or not user_prior.is_frozen_by_update:
            is_flat = prior is not None and prior.is_reference  # so it applies to any columns
            options = replace(self, prior=Reference() if is_flat else user_prior, user_prior=None)
            return drop_aliased_columns(extended, options.prior, self.sigma), options
        if design.initial_row_count is None:
            note = f"The prior keeps the scale of the first {format_count(design.n, 'row')}."
            prior = replace(prior, notes=(*prior.notes, note))
        extended = drop_aliased_columns(extended, prior, self.sigma)
        if new_terms := [term for term in extended.terms if term not in prior.terms]:
            raise InputError(
                f"The new rows fill an empty cell, but the prior {prior.name} was scaled to the "
                f"earlier rows and does not cover {quote_names(new_terms)}. Fit all the rows at "
                "once."
            )
        return extended, self.freeze_prior(prior)


def resolve_backends(specifications: object) -> tuple[Backend, ...]:
    """Return the back ends for names (a list, or comma-separated), estimators or `Backend`s."""
    if isinstance(specifications, str):
        specifications = [name.strip() for name in specifications.split(",")]
    elif is_estimator(specifications):
        specifications = [specifications]
    if not isinstance(specifications, Sequence) or not specifications:
        raise InputError(f"backends must list one or more of {', '.join(BACKENDS)}.")
    backends: list[Backend] = []
    distinct = {id(specification): specification for specification in specifications}
    for specification in distinct.values():
        if isinstance(specification, Backend):
            backends.append(specification)
        elif isinstance(specification, str):
            backends.append(BACKENDS[require_choice("back end", specification, [*BACKENDS])])
        elif is_estimator(specification):
            used_names = [*BACKENDS, AUDIT_BACKEND_NAME, *(other.name for other in backends)]
            backends.append(build_external_backend(specification, used_names))
        else:
            raise InputError(
                f"A back end is one of {', '.join(BACKENDS)}, a function of (X, y), a fitted "
                f"statsmodels result or an instance of a scikit-learn regressor, not "
                f"{specification!r:.80}."
            )
    return tuple(dict.fromkeys(backends))


def _build_sampler_settings(
    seed: int,
    sampler: Mapping[str, object],
    has_sampler: bool,
    caller: Callable[..., object] | None,
) -> SamplerSettings:
    names = [field.name for field in fields(SamplerSettings) if field.name != "seed"]
    for name in sampler.keys() - set(names):
        keywords = inspect.getfullargspec(caller).kwonlyargs if caller else _KEYWORDS
        raise make_unknown_name_error(
            "keyword", name, [*keywords, *names] if has_sampler else keywords
        )
    if sampler and not has_sampler:
        raise InputError(
            f"Only the pymc back end takes {', '.join(sampler)}. Use it, or omit those keywords."
        )
    return SamplerSettings(seed=seed, **sampler)  # type: ignore[arg-type]


def _resolve_errors(errors: str | None, cluster: object) -> str | None:
    if errors is None:
        return None if cluster is None else DEFAULT_CLUSTER_TYPE
    require_choice("kind of errors", errors, (*HC_TYPES, *CLUSTER_TYPES))
    if cluster is None and errors in CLUSTER_TYPES:
        raise InputError(f"errors={errors!r} needs clusters. Name their column with cluster=.")
    if cluster is not None and errors in HC_TYPES:
        raise InputError(
            "Clustered errors allow for unequal variance already. Leave errors out for CR2, or "
            "give errors='CR1'."
        )
    return errors


def _validate_known_sigma(sigma: float, prior: Prior, errors: str | None) -> float:
    if errors:
        raise InputError(f"sigma= is incompatible with {errors} errors. Give only one.")
    if prior.specified_sigma_prior is not None and prior.specified_sigma_prior.fixed_value is None:
        raise InputError(
            f"sigma= fixes σ, but the prior specifies {prior.specified_sigma_prior}. Omit one of "
            "them."
        )
    return require_scale("sigma (the known standard deviation of the noise)", sigma)
