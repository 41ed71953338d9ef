"""Decompose each gap between back ends into convention, prior, Monte Carlo error and a residual."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT
from probreg.adapters.conventions import UNBIASED, Convention
from probreg.adapters.linear_combination import StatisticArrays
from probreg.linalg.arrays import EPSILON, Array
from probreg.priors import Reference
from probreg.reconciliation.sampler_check import check_draws, find_cdf_mismatches
from probreg.reconciliation.statistics import ConventionTheory, PosteriorGroup, StatisticGroup

COMPONENTS = ["convention", "robust", "prior", "monte_carlo", "unexplained"]
COLUMNS = ["quantity", "backend", "gap", *COMPONENTS, "verdict", "prior_in_se"]
_MIN_NORMAL = float(np.finfo(float).smallest_normal)
EXPLAINED, UNEXPLAINED, UNREFEREED = "explained", "unexplained", "unrefereed"


class Expected(NamedTuple):
    value: Array
    tolerance: Array  # the largest difference that rounding error can cause


class Discrepancy(NamedTuple):
    """The unexplained differences from one check. A failure of unknown size has difference nan."""

    difference: Array
    is_failure: Array

    @classmethod
    def from_values(cls, actual: Array, expected: Expected) -> Discrepancy:
        difference = _subtract_statistics(actual, expected.value)
        is_failure = ~(np.abs(difference) <= np.nan_to_num(expected.tolerance, posinf=0))
        return cls(np.where(is_failure, difference, 0.0), is_failure)


class Step(NamedTuple):
    """One step from the baseline to a back end: the components that it explains, and its checks."""

    components: StatisticArrays
    discrepancies: list[Discrepancy]


@dataclass(frozen=True, eq=False)
class Reconciliation:
    """The statistics of `groups` as one vector, and the values they are checked against.

    `baseline` is a least-squares fit. `reference_posterior` is the exact posterior or an importance
    sample. Either is None if it does not exist.
    """

    groups: Sequence[StatisticGroup]
    baseline: BackendFit | None
    reference_posterior: BackendFit | None
    _theoretical_cache: dict[tuple[Convention, str | None], Expected] = field(default_factory=dict)

    @cached_property
    def quantity_names(self) -> list[str]:
        return [
            f"{name}[{label}]" if label else name
            for group in self.groups
            for name in group.names.values()
            for label in group.labels
        ]

    def flatten(
        self, statistics_by_group: Iterable[StatisticArrays], fill_value: float = math.nan
    ) -> Array:
        """Concatenate the statistics of each group, in the order of `quantity_names`."""
        return np.concatenate([
            statistics[name] if name in statistics else np.full(len(group.labels), fill_value)
            for group, statistics in zip(self.groups, statistics_by_group, strict=True)
            for name in group.names
        ])  # fmt: skip

    def collect_reported(self, fit: BackendFit) -> tuple[Array, Array]:
        """Return the statistics of `fit`, and a mask of those that it reports."""
        reported = [group.get_reported(fit) for group in self.groups]
        indicators = (
            {statistic: np.ones(len(values)) for statistic, values in statistics.items()}
            for statistics in reported
        )
        return self.flatten(reported), self.flatten(indicators, 0) > 0

    def compute_theoretical(self, convention: Convention, errors: str | None) -> Expected:
        """Return the values that `convention` and `errors` derive from the baseline."""
        assert self.baseline is not None
        if (key := (convention, errors)) not in self._theoretical_cache:
            theory = ConventionTheory(self.baseline, *key)
            versions_by_group = [group.compute_expected(theory) for group in self.groups]
            value = self.flatten(unperturbed for unperturbed, *_ in versions_by_group)
            tolerance = self.flatten(
                _compute_tolerances(*versions) for versions in versions_by_group
            )
            self._theoretical_cache[key] = Expected(value, tolerance)
        return self._theoretical_cache[key]

    @cached_property
    def depends_on_posterior(self) -> Array:
        """A mask of the statistics that depend on the posterior."""
        sizes = [len(group.labels) * len(group.names) for group in self.groups]
        return np.repeat([isinstance(group, PosteriorGroup) for group in self.groups], sizes)

    @cached_property
    def baseline_std_errors(self) -> Array:
        """The least-squares standard error of each estimate, and nan for the other statistics."""
        if self.baseline is None:
            return np.full(len(self.quantity_names), math.nan)
        theory = ConventionTheory(self.baseline, UNBIASED, errors=None)
        return self.flatten(
            {"estimate": group.compute_expected(theory)[0]["std_error"]}
            if "std_error" in group.names
            else {}
            for group in self.groups
        )

    @cached_property
    def posterior_values(self) -> Array:
        """The statistics of the reference posterior, under the user's prior."""
        if self.reference_posterior is None:
            return np.full(len(self.quantity_names), math.nan)
        return self.collect_reported(self.reference_posterior)[0]

    @cached_property
    def reference_prior_values(self) -> Array:
        """The statistics of the exact posterior under the reference prior."""
        assert self.baseline is not None
        design, sigma = self.baseline.design, self.baseline.adapter.options.sigma
        prior = self.reference_posterior.prior if self.reference_posterior else None
        if prior and prior.is_reference and not prior.sigma.is_estimated:
            return self.posterior_values
        # Under empirical Bayes, σ is fixed at its estimate.
        if self.reference_posterior and prior and prior.sigma.is_estimated:
            return self.compute_theoretical(self.reference_posterior.convention, None).value
        if design.solution.is_exact and sigma is None:  # the posterior's limit is a point mass at θ̂
            return self.compute_theoretical(EXACT.convention, None).value
        options = replace(self.baseline.options, prior=Reference(), sigma=sigma)
        return self.collect_reported(fit_backend(options, design, EXACT))[0]

    @cached_property
    def checked_baseline(self) -> tuple[Array, Discrepancy]:
        """The values that gaps are measured from, and their own discrepancy from theory."""
        if self.baseline is None:
            values = self.posterior_values
            return values, Discrepancy.from_values(values, Expected(values, 0 * values))
        reported, is_reported = self.collect_reported(self.baseline)
        expected = self.compute_theoretical(
            self.baseline.convention, _get_covariance_type(self.baseline)
        )
        values = np.where(is_reported, reported, expected.value)
        discrepancy = Discrepancy.from_values(values, expected)
        return values, Discrepancy(-discrepancy.difference, discrepancy.is_failure)

    @np.errstate(all="ignore")
    def tabulate(self, fits: Iterable[BackendFit]) -> pd.DataFrame:
        """Return a row for each statistic of each fit, except the fit that gaps are relative to."""
        origin = self.baseline or self.reference_posterior
        gaps = {fit.backend_name: self._decompose_gaps(fit) for fit in fits if fit is not origin}
        if not gaps:
            return pd.DataFrame(columns=COLUMNS)
        table = {"quantity": np.repeat(self.quantity_names, len(gaps))}
        table["backend"] = np.tile(list(gaps), len(self.quantity_names))
        for name in [*COLUMNS[2:], "is_reported"]:
            table[name] = np.column_stack([columns[name] for columns in gaps.values()]).ravel()
        return pd.DataFrame({name: table[name][table["is_reported"]] for name in COLUMNS})

    def _decompose_gaps(self, fit: BackendFit) -> dict[str, Array]:
        """Decompose the gaps of `fit` from the baseline, and check each step independently."""
        reported, is_reported = self.collect_reported(fit)
        baseline_values, baseline_discrepancy = self.checked_baseline
        components = dict.fromkeys(COMPONENTS, np.zeros(len(reported)))
        discrepancies = [baseline_discrepancy]
        for step in (
            self._explain_convention(fit, reported),
            self._explain_prior(fit),
            self._explain_monte_carlo_error(fit, reported),
        ):
            components |= step.components
            discrepancies += step.discrepancies
        lacks_reference = fit.prior is not None and self.reference_posterior is None
        is_unrefereed = self.depends_on_posterior & lacks_reference
        is_failure = np.any([discrepancy.is_failure for discrepancy in discrepancies], axis=0)
        unexplained = np.sum([discrepancy.difference for discrepancy in discrepancies], axis=0)
        prior_effect = np.where(is_unrefereed, reported - baseline_values, components["prior"])
        return components | {
            "gap": _subtract_statistics(reported, baseline_values),
            "unexplained": np.where(is_unrefereed & ~is_failure, math.nan, unexplained),
            "verdict": np.select([is_failure, is_unrefereed], [UNEXPLAINED, UNREFEREED], EXPLAINED),
            "prior_in_se": prior_effect / self.baseline_std_errors,
            "is_reported": is_reported,
        }

    def _explain_convention(self, fit: BackendFit, reported: Array) -> Step:
        """Explain the σ² divisor, the interval distribution and the robust covariance."""
        if (baseline := self.baseline) is None:
            return Step({}, [])
        expected = self.compute_theoretical(fit.convention, _get_covariance_type(fit))
        with_fit_errors = self.compute_theoretical(baseline.convention, _get_covariance_type(fit))
        with_baseline_errors = self.compute_theoretical(
            baseline.convention, _get_covariance_type(baseline)
        )
        components = {
            "convention": _subtract_statistics(expected.value, with_fit_errors.value),
            "robust": _subtract_statistics(with_fit_errors.value, with_baseline_errors.value),
        }
        if fit.prior is not None:
            reported = np.where(self.depends_on_posterior, self.reference_prior_values, reported)
        return Step(components, [Discrepancy.from_values(reported, expected)])

    def _explain_prior(self, fit: BackendFit) -> Step:
        """Explain the change in the posterior from the reference prior to the user's prior."""
        if fit.prior is None:
            return Step({}, [])
        if self.reference_posterior is None:
            return Step({"prior": np.where(self.depends_on_posterior, math.nan, 0.0)}, [])
        discrepancies = [self._check_against_cdf(self.reference_posterior)]
        if self.baseline is None:
            return Step({}, discrepancies)
        effect = _subtract_statistics(self.posterior_values, self.reference_prior_values)
        return Step({"prior": np.where(self.depends_on_posterior, effect, 0.0)}, discrepancies)

    def _explain_monte_carlo_error(self, fit: BackendFit, reported: Array) -> Step:
        """Explain a sampler's error relative to the reference posterior, up to a critical value."""
        if (draws := fit.adapter.draws) is None:
            return Step({}, [])
        is_sampled, exact = self.depends_on_posterior, self.posterior_values
        pairs = (group.summarize_draws(draws, fit.level) for group in self.groups)
        recomputed, tolerance = map(self.flatten, zip(*pairs, strict=True))
        # A moment that does not exist must be reported as inf or nan, whatever its sample value.
        moments = reported if self.reference_posterior is None else exact
        recomputed = np.where(np.isfinite(moments), recomputed, moments)
        recomputed = np.where(is_sampled, recomputed, reported)
        discrepancies = [Discrepancy.from_values(reported, Expected(recomputed, tolerance))]
        if self.reference_posterior is None:
            return Step({"monte_carlo": np.where(is_sampled, math.nan, 0.0)}, discrepancies)
        critical_ratios = self.flatten(check_draws(self.groups, draws, self.reference_posterior), 0)
        error = np.where(is_sampled, _subtract_statistics(recomputed, exact), 0.0)
        explained_error, is_failure = error / np.maximum(critical_ratios, 1), critical_ratios > 1
        excess_error = np.where(np.isfinite(exact), error - explained_error, math.nan)
        discrepancies.append(Discrepancy(np.where(is_failure, excess_error, 0.0), is_failure))
        return Step({"monte_carlo": explained_error}, discrepancies)

    def _check_against_cdf(self, fit: BackendFit) -> Discrepancy:
        """Check the reference posterior's reported statistics against its own CDF."""
        if (posterior := fit.adapter.posterior) is None:  # both would come from the same draws
            zeros = np.zeros(len(self.quantity_names))
            return Discrepancy(zeros, zeros.astype(bool))
        mismatches = (
            find_cdf_mismatches(group, group.get_reported(fit), posterior, fit.level)
            for group in self.groups
        )
        is_failure = self.flatten(mismatches, 0) > 0
        return Discrepancy(np.where(is_failure, math.nan, 0.0), is_failure)


def _get_covariance_type(fit: BackendFit) -> str | None:
    return fit.adapter.options.errors


def _compute_tolerances(
    unperturbed: StatisticArrays, *perturbed: StatisticArrays
) -> StatisticArrays:
    """Return each statistic's largest perturbation, plus special functions' rounding error."""
    return {
        statistic: np.fmax.reduce([np.abs(version[statistic] - value) for version in perturbed])
        + 32 * EPSILON * np.abs(value)
        + _MIN_NORMAL  # subnormal tail probabilities underflow in some libraries only
        for statistic, value in unperturbed.items()
    }


def _subtract_statistics(a: Array, b: Array) -> Array:
    """Return a − b, or 0 where both are the same infinity or both are nan."""
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, a - b)


def determine_status(reconciliation: pd.DataFrame, fits: Collection[BackendFit]) -> str:
    """Return EXPLAINED only if every statistic was verified and no difference is unexplained."""
    verdicts = set(reconciliation["verdict"])
    if UNEXPLAINED in verdicts or any(fit.adapter.mismatches for fit in fits):
        return UNEXPLAINED
    if UNREFEREED in verdicts or any(fit.sampler_failures for fit in fits):
        return UNREFEREED
    return EXPLAINED
