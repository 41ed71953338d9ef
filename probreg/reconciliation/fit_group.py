"""The fits of one design, with the baseline and reference posterior they are checked against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pandas as pd

from probreg.adapters.backend_fit import BackendFit, run_backend
from probreg.adapters.base import Backend
from probreg.adapters.bayesian import EXACT
from probreg.adapters.mle import MLE
from probreg.adapters.ols import OLS
from probreg.adapters.options import FitOptions
from probreg.design.design import Design
from probreg.errors import CannotFitError, InputError, require_choice
from probreg.linalg.arrays import Array
from probreg.priors import ResolvedPrior
from probreg.reconciliation.decomposition import Reconciliation, determine_status
from probreg.reconciliation.sampler_check import fit_reference_posterior
from probreg.reconciliation.statistics import TABLE_STATISTICS, Combinations, build_statistic_groups
from probreg.reporting.result import Result


@dataclass(frozen=True, eq=False)
class FitGroup:
    """The state behind a `Fit` or a `Comparison`. A single fit has no reconciliation."""

    design: Design
    options: FitOptions
    prior: ResolvedPrior | None
    fits: Mapping[str, BackendFit]
    # The next two are fitted even if they were not requested, and so may be absent from `fits`.
    baseline: BackendFit | None = None  # the least-squares fit that gaps are measured from
    reference_posterior: BackendFit | None = None  # the exact posterior or an importance sample
    notes: tuple[str, ...] = ()  # why each requested back end that is absent could not run
    reconciliation: pd.DataFrame = field(default_factory=pd.DataFrame)
    is_comparison: bool = False

    @classmethod
    def from_fit(cls, fit: BackendFit) -> Self:
        return cls(fit.design, fit.options, fit.prior, {fit.backend_name: fit})

    @property
    def first_fit(self) -> BackendFit:
        return next(iter(self.fits.values()))

    @property
    def bayesian_fits(self) -> list[BackendFit]:
        return [fit for fit in self.fits.values() if fit.prior]

    @property
    def posterior_fit(self) -> BackendFit | None:
        """The reference posterior, or else the first Bayesian fit."""
        return self.reference_posterior or next(iter(self.bayesian_fits), None)

    @cached_property
    def status(self) -> str | None:
        if not self.is_comparison:
            return None
        return determine_status(self.reconciliation, self.fits.values())

    @property
    def settings(self) -> dict[str, object]:
        settings: dict[str, object] = {}
        if self.is_comparison:
            settings = {"seed": self.options.sampler_settings.seed, "backends": ",".join(self.fits)}
        for fit in self.fits.values():
            settings |= fit.settings
        return settings

    def reconcile_combinations(self, rows: Array, labels: Sequence[str]) -> pd.DataFrame | None:
        """Return the reconciliation of rows·θ, if this is a comparison."""
        if not self.is_comparison:
            return None
        groups = [Combinations(labels, TABLE_STATISTICS, rows)]
        return Reconciliation(groups, self.baseline, self.reference_posterior).tabulate(
            self.fits.values()
        )


@dataclass(frozen=True, eq=False, repr=False)
class FitGroupResult(Result):
    """The base of `Fit` and `Comparison`, by which lower packages recognize the two."""

    _group: FitGroup


def get_fit_group(result: object, requirement: str = "This needs") -> FitGroup:
    """Return the state of a user's `Fit` or `Comparison`. `requirement` opens the error message."""
    if not isinstance(result, FitGroupResult):
        raise InputError(
            f"{requirement} what pr.fit or pr.compare returns, not a {type(result).__name__}."
        )
    return result._group


def has_informative_prior(fit: FitGroup | BackendFit) -> bool:
    """Return whether there is a prior other than the reference prior."""
    return fit.prior is not None and not fit.prior.is_reference


def is_noiseless(fit: BackendFit) -> bool:
    """Return whether RSS = 0, with neither a known σ nor a prior to imply a positive variance."""
    return fit.statistics.exact_fit and fit.options.sigma is None and not has_informative_prior(fit)


def select_primary_fit(
    group: FitGroup, backend_name: str | None = None, *, prefer_posterior: bool = True
) -> BackendFit:
    """Return the fit called `backend_name`, or else the one to report when only one is reported.

    The order of preference is a built-in closed form, a fit with no mismatched statistic, t
    intervals, and a frequentist fit. With `prefer_posterior`, two criteria precede these: a fit
    that has intervals, and a posterior if the prior is informative and the errors are not robust.
    """
    if backend_name is not None:
        return group.fits[require_choice("back end", backend_name, list(group.fits))]
    is_posterior_first = (
        prefer_posterior and has_informative_prior(group) and not group.options.errors
    )

    def rank_fit(fit: BackendFit) -> tuple[bool, ...]:
        is_frequentist = fit.prior is None
        return (
            prefer_posterior and fit.has_intervals,
            is_posterior_first and not is_frequentist,
            fit.backend.is_least_squares,
            not fit.adapter.mismatches,
            is_frequentist and fit.convention.uses_t,
            is_frequentist,
        )

    return max(group.fits.values(), key=rank_fit)


def compare_backends(
    design: Design, options: FitOptions, existing_fits: Mapping[str, BackendFit]
) -> FitGroup:
    """Run the back ends that are not in `existing_fits`, and reconcile them all."""
    prior = options.resolve_prior(design) if options.is_bayesian else None
    frozen_options = options.freeze_prior(prior)
    if any(backend.is_sampler for backend in options.backends):
        options.sampler_settings.check_storage_limit(design.column_count)

    def try_backend(backend: Backend) -> BackendFit | CannotFitError:
        try:
            return run_backend(frozen_options, design, backend, prior)
        except CannotFitError as error:
            return error.with_traceback(None)  # its frames may hold copies of the data

    outcomes = {
        backend: existing_fits.get(backend.name) or try_backend(backend)
        for backend in options.backends
    }
    fits = {fit.backend_name: fit for fit in outcomes.values() if isinstance(fit, BackendFit)}
    if not fits:
        raise InputError(str(next(iter(outcomes.values()))))
    least_squares = fits.get(OLS.name) or outcomes.get(MLE) or try_backend(MLE)
    baseline = least_squares if isinstance(least_squares, BackendFit) else None
    bayesian_fit = next((fit for fit in fits.values() if fit.prior), None)
    posterior = (
        (fits.get(EXACT.name) or fit_reference_posterior(bayesian_fit)) if bayesian_fit else None
    )
    groups = build_statistic_groups(design, options.sigma)
    table = Reconciliation(groups, baseline, posterior).tabulate(fits.values())
    notes = _describe_skipped_backends(outcomes, has_posterior=bayesian_fit is not None)
    return FitGroup(
        design, options, prior, fits, baseline, posterior, notes, table, is_comparison=True
    )


def _describe_skipped_backends(
    outcomes: Mapping[Backend, BackendFit | CannotFitError], has_posterior: bool
) -> tuple[str, ...]:
    """Return a note for each distinct error. A remedy is omitted if a posterior was fitted."""
    names_by_reason: dict[str, list[str]] = {}
    for backend, outcome in outcomes.items():
        if isinstance(outcome, CannotFitError):
            reason = outcome.cause if has_posterior else str(outcome)
            names_by_reason.setdefault(reason, []).append(backend.name)
    return tuple(
        f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'} left out. {reason}"
        for reason, names in names_by_reason.items()
    )
