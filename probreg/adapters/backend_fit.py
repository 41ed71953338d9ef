"""One back end's fit of one design, with the tables that every back end shares."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.adapters.base import Adapter, Backend, BackendOptions
from probreg.adapters.conventions import Convention
from probreg.adapters.linear_combination import StatisticArrays
from probreg.adapters.options import FitOptions, resolve_backends
from probreg.adapters.robust_covariance import describe_errors
from probreg.adapters.statistics import Statistics
from probreg.design.design import Design
from probreg.linalg.arrays import Array
from probreg.priors import ResolvedPrior


@dataclass(frozen=True, eq=False)
class BackendFit:
    """The fit that the packages below `fitting` use. Users receive it wrapped in a `Fit`."""

    backend: Backend
    adapter: Adapter
    options: FitOptions

    @property
    def backend_name(self) -> str:
        """The name of the back end."""
        return self.backend.name

    @property
    def convention(self) -> Convention:
        """The convention that this fit's σ² and intervals are checked against."""
        return self.adapter.convention or self.backend.convention

    @property
    def level(self) -> float:
        return self.options.level

    @property
    def design(self) -> Design:
        return self.adapter.design

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients, in order."""
        return self.design.terms

    @property
    def interval(self) -> str:
        """The interval type: "Wald", "t", "z" or "credible"."""
        return self.adapter.interval_type

    @property
    def prior(self) -> ResolvedPrior | None:
        """The prior in the user's units, or None for a frequentist fit."""
        return self.adapter.options.prior

    @property
    def has_intervals(self) -> bool:
        """False if no coefficient has one, as for an external back end that returns only θ̂."""
        return not np.isnan(self.coefficient_statistics.get("lower", math.nan)).all()

    @cached_property
    def coefficient_statistics(self) -> StatisticArrays:
        """The arrays that both the coefficient table and the reconciliation read."""
        return self.adapter.coefficients.summarize(self.level)

    @property
    def coefficients(self) -> pd.DataFrame:
        """A copy of the table: backend, term, estimate, std_error, lower, upper, mcse."""
        return self._coefficient_table.copy()

    @cached_property
    def _coefficient_table(self) -> pd.DataFrame:
        statistics = self.coefficient_statistics | {"mcse": self.adapter.coefficients.mcse}
        return self._tabulate_by_term(
            statistics, ("estimate", "std_error", "lower", "upper", "mcse")
        )

    @property
    def tests(self) -> pd.DataFrame:
        """backend, term, statistic and p_value (frequentist), prob_positive (Bayesian)."""
        statistics = self.adapter.coefficients.compute_tests()
        return self._tabulate_by_term(statistics, ("statistic", "p_value", "prob_positive"))

    @property
    def noise(self) -> pd.DataFrame:
        """backend, estimate (of σ²), divisor, bias_factor, lower, upper, mcse."""
        row = {
            "backend": self.backend_name,
            **self.noise_statistics,
            "mcse": self.adapter.noise_mcse,
        }
        return pd.DataFrame([row])

    @property
    def noise_statistics(self) -> dict[str, float]:
        """A copy of the statistics of σ²: estimate, divisor, bias_factor, lower and upper."""
        return dict(self._noise_summary)

    @cached_property
    def _noise_summary(self) -> dict[str, float]:
        noise = self.adapter.estimate_noise(self.level)
        dof = self.design.n - self.design.column_count
        return {
            "estimate": noise.value,
            "divisor": float(noise.divisor),
            "bias_factor": dof / noise.divisor if noise.divisor else math.inf,
            "lower": noise.lower,
            "upper": noise.upper,
        }

    @cached_property
    def statistics(self) -> Statistics:
        """N, RSS, the log-likelihood, AIC, R² and F, at the maximum of the likelihood."""
        return self.adapter.compute_statistics()

    @property
    def diagnostics(self) -> pd.DataFrame:
        """backend, parameter, r_hat, ess_bulk, mcse, divergences. Empty without a sampler."""
        columns = ["backend", "parameter", "r_hat", "ess_bulk", "mcse", "divergences"]
        if (draws := self.adapter.draws) is None:
            return pd.DataFrame(columns=columns)
        names, mcse = list(self.terms), self.adapter.coefficients.mcse
        if not draws.has_fixed_sigma:
            names, mcse = [*names, "sigma2"], np.append(mcse, self.adapter.noise_mcse)
        diagnostics = draws.diagnostics
        divergences = math.nan if diagnostics.divergences is None else diagnostics.divergences
        values = [
            self.backend_name,
            names,
            diagnostics.r_hat,
            diagnostics.ess_bulk,
            mcse,
            divergences,
        ]
        return pd.DataFrame(dict(zip(columns, values, strict=True)))

    @property
    def sampler_failures(self) -> list[str]:
        """The sampler's diagnostics that did not pass."""
        return [] if (draws := self.adapter.draws) is None else draws.diagnostics.failures

    @property
    def settings(self) -> dict[str, object]:
        options = self.adapter.options
        optional = {"sigma": options.sigma, "errors": options.errors}
        sampler = asdict(options.sampler_settings) if self.backend.is_sampler else {}
        common = {"level": self.level, "weights": self.design.weights_name}
        return common | {name: value for name, value in optional.items() if value} | sampler

    def _tabulate_by_term(
        self, statistics: dict[str, Array], columns: tuple[str, ...]
    ) -> pd.DataFrame:
        labels = {"backend": [self.backend_name] * len(self.terms), "term": list(self.terms)}
        return pd.DataFrame(labels | {name: statistics.get(name, math.nan) for name in columns})


def fit_backend(options: FitOptions, design: Design, backend: Backend | str) -> BackendFit:
    """Resolve the prior if `backend` takes one, and fit `design`."""
    [backend] = resolve_backends([backend])
    prior = options.resolve_prior(design) if backend.takes_prior else None
    return run_backend(options, design, backend, prior)


def run_backend(
    options: FitOptions, design: Design, backend: Backend, prior: ResolvedPrior | None
) -> BackendFit:
    """Fit `design` under a `prior` that is already resolved. A frequentist back end ignores it."""
    prior, errors = (prior, None) if backend.takes_prior else (None, options.errors)
    backend_options = BackendOptions(prior, options.sigma, errors, options.sampler_settings)
    frozen_options = replace(options.freeze_prior(prior), backends=(backend,))
    return BackendFit(backend, backend.run(design, backend_options), frozen_options)


def describe_robust_errors(fits: Iterable[BackendFit]) -> list[str]:
    """Return a sentence for each robust estimator among `fits`, naming its back ends."""
    backends_by_errors: dict[str, list[str]] = {}
    for fit in fits:
        if errors := fit.adapter.options.errors:
            description = describe_errors(fit.design, errors)
            backends_by_errors.setdefault(description, []).append(fit.backend_name)
    return [
        f"Standard errors of {' and '.join(backends)}: {description}."
        for description, backends in backends_by_errors.items()
    ]
