"""Estimate the rows of L with every back end, and build the result's table and notes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from probreg.adapters.backend_fit import BackendFit, describe_robust_errors
from probreg.adapters.linear_combination import JointTest, LinearCombination, StatisticArrays
from probreg.design.builder import describe_provenance_and_dropped_rows
from probreg.design.design import Design
from probreg.errors import InputError, quote_names
from probreg.inference.hypotheses import format_joint_test
from probreg.linalg.arrays import Array
from probreg.reconciliation.decomposition import (
    EXPLAINED,
    UNEXPLAINED,
    UNREFEREED,
    determine_status,
)
from probreg.reconciliation.fit_group import FitGroup, select_primary_fit
from probreg.reporting.document import Document, Plot, format_percent
from probreg.reporting.result import TabularResult

STATISTIC_COLUMNS = ("estimate", "std_error", "lower", "upper", "p_value", "prob_positive", "mcse")
_MAX_QUANTITY_COUNT = 5_000


@dataclass(frozen=True, eq=False, repr=False)
class ReconciledResult(TabularResult):
    """`status` and `ok` are as for a comparison, on these estimates. For one fit they are None."""

    status: str | None
    quantity: str  # the label of a plot's value axis

    @property
    def ok(self) -> bool | None:
        return None if self.status is None else self.status == EXPLAINED

    @property
    def displayed_tables(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name in self._tables if name != "reconciliation")

    @property
    def reconciliation(self) -> pd.DataFrame:
        """The table that determines `ok`, with the columns of `Comparison.reconciliation`."""
        if "reconciliation" not in self._tables:
            raise InputError("A single fit has no reconciliation. Use the result of pr.compare().")
        return self._tables["reconciliation"].copy()

    def to_document(self) -> Document:
        document = super().to_document()
        main, *others = document.sections
        main = replace(main, table=_blank_missing_values(self.table))
        return replace(document, sections=[main, *others])


@dataclass(frozen=True, eq=False, repr=False)
class EstimateTable(ReconciledResult):
    """`table`: backend, the labels, estimate, std_error, lower, upper, p_value, prob_positive,
    mcse."""

    labels: tuple[str, ...]  # a short label for each quantity
    intervals: Mapping[str, str]  # each back end's interval type, such as "95% t"
    is_effect: bool  # whether 0 means no effect, so that a plot marks it

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.inference import plots

        arguments = self.table, self.title, self.quantity, self.labels, self.intervals
        return {"intervals": partial(plots.plot_intervals, *arguments, self.is_effect)}


def summarize_with_tests(distribution: LinearCombination, level: float) -> StatisticArrays:
    """Return the estimates, intervals, tests against 0 and Monte Carlo standard errors."""
    return (
        distribution.summarize(level) | distribution.compute_tests() | {"mcse": distribution.mcse}
    )


@dataclass(frozen=True, eq=False)
class Estimand:
    """The linear combinations to estimate, and how to label them.

    `rows` has a column for each column of the formula, including aliased ones.
    """

    title: str
    quantity: str
    rows: Array
    labels: Sequence[str]
    columns: Mapping[str, Sequence[str]]  # the table's label columns
    notes: Sequence[str] = ()
    is_effect: bool = True
    summarize: Callable[[LinearCombination, float], StatisticArrays] = summarize_with_tests
    qualifier: str = ""  # appended to the name of a confidence interval, as "Tukey" is
    joint_tests: Mapping[str, JointTest] = field(default_factory=dict)  # by back end


def require_quantity_limit(quantity_count: int) -> None:
    if quantity_count > _MAX_QUANTITY_COUNT:
        raise InputError(
            f"The table would have {quantity_count:,} quantities; the maximum is "
            f"{_MAX_QUANTITY_COUNT:,}. Merge levels, omit by=, or select some with contrast()."
        )


def tabulate_estimates(group: FitGroup, estimand: Estimand) -> EstimateTable:
    """Return every back end's estimates of `estimand`, with nan for those not estimable."""
    if not np.isfinite(estimand.rows).all():
        raise InputError(
            f"The {estimand.quantity} is not finite, like the slope of sqrt(x) at 0. Remove "
            "such rows, or choose another transform."
        )
    rows, is_estimable = group.design.encoder.restrict_rows(estimand.rows)
    rows, labels = rows[is_estimable], np.array(estimand.labels)[is_estimable].tolist()
    statistics, intervals = {}, {}
    for name, fit in group.fits.items():
        statistics[name] = _summarize_fit(fit, estimand, rows, is_estimable)
        intervals[name] = _describe_interval(fit, statistics[name], estimand)
    tables = {"estimates": _stack_statistics(estimand, statistics)}
    reconciliation_tables, status, verdict_notes = reconcile_rows(group, rows, labels)
    primary = select_primary_fit(group, prefer_posterior=False).backend_name
    interval_types = "; ".join(map(", ".join, intervals.items()))
    notes = [
        *_describe_degenerate_estimates(estimand, is_estimable, statistics[primary]),
        f"Intervals: {interval_types}.",
    ]
    if tests := estimand.joint_tests:
        records = [{"backend": name, **test._asdict()} for name, test in tests.items()]
        tables["joint_test"] = pd.DataFrame(records)
        backend_name = primary if primary in tests else next(iter(tests))
        headline = (
            f"Joint test that all {len(estimand.labels)} contrasts are 0 ({backend_name}): "
            f"{format_joint_test(tests[backend_name])}."
        )
    else:
        source = f"{primary}, {intervals[primary]}"
        headline = _describe_estimates(estimand, statistics[primary], source)
    return EstimateTable(
        f"{estimand.title}: {group.design.encoder.description}",
        tables | reconciliation_tables,
        (headline, *notes, *describe_assumptions(group), *verdict_notes),
        status,
        estimand.quantity,
        tuple(estimand.labels),
        intervals,
        estimand.is_effect,
        preamble=(*estimand.notes, *describe_data(group.design)),
        _settings=group.settings,
        _alerts=group.design.alerts,
    )


def reconcile_rows(
    group: FitGroup, rows: Array, labels: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], str | None, list[str]]:
    """Reconcile rows·θ. Return the table by name (if any), the status, and notes on it."""
    failures = [failure for fit in group.fits.values() for failure in fit.sampler_failures]
    notes = [f"The sampler failed a check: {failure}." for failure in failures]
    nonzero_indices = np.flatnonzero(rows.any(axis=1))  # a row of zeros is 0 under every fit
    rows, labels = rows[nonzero_indices], [labels[k] for k in nonzero_indices.tolist()]
    if not len(rows):  # a comparison still has its own verdict
        return {}, group.status, notes
    if (reconciliation := group.reconcile_combinations(rows, labels)) is None:
        return {}, None, notes
    unexplained = reconciliation[reconciliation["verdict"] == UNEXPLAINED]
    if len(unexplained):
        names = quote_names(unexplained["backend"] + " " + unexplained["quantity"], 4)
        notes.append(f"UNEXPLAINED: {names}. See .reconciliation.")
    elif (reconciliation["verdict"] == UNREFEREED).any():
        notes.append("Not OK: the draws are unrefereed, since there is no reference posterior.")
    elif len(reconciliation):
        notes.append("Every gap between the back ends is accounted for in .reconciliation.")
    status = determine_status(reconciliation, group.fits.values())
    return {"reconciliation": reconciliation}, status, notes


def describe_assumptions(group: FitGroup) -> Iterator[str]:
    """Yield a note for each assumption of the estimates, other than the formula."""
    fits = group.fits.values()
    for fit in fits:
        if mismatches := ", ".join(fit.adapter.mismatches):
            yield f"{fit.backend_name} departs from least squares in {mismatches}: print its fit."
        if fit.options.errors != fit.adapter.options.errors and not fit.prior:
            yield f"{fit.backend_name} does not give the {fit.options.errors} errors asked for."
    yield from describe_robust_errors(fits)
    if sigma := group.first_fit.options.sigma:
        yield f"σ = {sigma:.4g} is known."
    if prior := next((fit.prior for fit in fits if fit.prior), None):
        yield f"Prior: {prior.name}."
        yield from prior.notes
    if not group.design.has_solution:
        yield "Some coefficients are not identified, so an estimate may reflect only the prior."


def describe_data(design: Design) -> Iterator[str]:
    """Yield the data's source and dropped rows, since the fit itself may never be printed."""
    yield from describe_provenance_and_dropped_rows(design)
    if design.encoder.transforms_response:
        yield f"All values are on the scale of {design.encoder.response}, not back-transformed."


def _summarize_fit(
    fit: BackendFit, estimand: Estimand, rows: Array, is_estimable: Array
) -> StatisticArrays:
    available = (
        estimand.summarize(fit.adapter.estimate_combination(rows), fit.level) if len(rows) else {}
    )
    statistics = {column: np.full(len(is_estimable), np.nan) for column in STATISTIC_COLUMNS}
    for column in statistics.keys() & available.keys():
        statistics[column][is_estimable] = available[column]
    return statistics


def _stack_statistics(
    estimand: Estimand, statistics: Mapping[str, StatisticArrays]
) -> pd.DataFrame:
    """Return a row for each back end and quantity. A label column whose name is taken gets "_"."""
    columns: dict[str, object] = {"backend": [name for name in statistics for _ in estimand.labels]}
    for name, labels in estimand.columns.items():
        column = f"{name}_" if name in (*STATISTIC_COLUMNS, "backend") else name
        columns[column] = list(labels) * len(statistics)
    for column in STATISTIC_COLUMNS:
        columns[column] = np.concatenate([arrays[column] for arrays in statistics.values()])
    return pd.DataFrame(columns)


def _describe_interval(fit: BackendFit, statistics: StatisticArrays, estimand: Estimand) -> str:
    if np.isnan(statistics["lower"]).all():
        return "no interval"
    interval_type = f"{format_percent(fit.level)} {fit.interval}"
    is_qualified = estimand.qualifier and fit.prior is None
    return f"{interval_type}, {estimand.qualifier}" if is_qualified else interval_type


def _describe_estimates(estimand: Estimand, statistics: StatisticArrays, source: str) -> str:
    """Return the headline: the estimate with its interval, or the range of several."""

    def format_estimate(k: int) -> str:
        width = statistics["upper"][k] - statistics["lower"][k]
        if not 0 < width < math.inf:
            return f"{statistics['estimate'][k]:.6g} for {estimand.labels[k]}"
        decimals = 2 - math.floor(math.log10(width))
        value, lower, upper = (
            f"{round(statistics[column][k], decimals):z.12g}"
            for column in ("estimate", "lower", "upper")
        )
        return f"{value} [{lower}, {upper}] for {estimand.labels[k]}"

    defined_indices = np.flatnonzero(~np.isnan(statistics["estimate"]))
    if not len(defined_indices) and np.isfinite(statistics["lower"]).any():
        return f"With so few rows, the {estimand.quantity} has an interval but no posterior mean."
    if not len(defined_indices):
        return f"The {estimand.quantity} cannot be estimated."
    order = defined_indices[np.argsort(statistics["estimate"][defined_indices])]
    lowest, highest = format_estimate(order[0]), format_estimate(order[-1])
    if len(defined_indices) == 1:
        return f"The {estimand.quantity} is {lowest} ({source})."
    return f"The {estimand.quantity} runs from {lowest} to {highest} ({source})."


def _describe_degenerate_estimates(
    estimand: Estimand, is_estimable: Array, statistics: StatisticArrays
) -> Iterator[str]:
    """Yield notes on quantities that are identically 0, not estimable, or lack an error."""
    labels = np.array(estimand.labels)
    if (is_zero := ~estimand.rows.any(axis=1)).any():
        yield f"The formula makes {quote_names(labels[is_zero], 4)} 0, whatever the response."
    if not is_estimable.all():
        yield (
            f"{quote_names(labels[~is_estimable], 4)} cannot be estimated, since no row has some "
            "combination of levels (an empty cell, or a nested factor). means() with by= gives "
            "the combinations that have rows."
        )
    lacks_error = np.isfinite(statistics["estimate"]) & np.isnan(statistics["std_error"])
    if lacks_error.any():
        yield (
            f"There is no standard error for {quote_names(labels[lacks_error], 4)}: the back end "
            "gives none, or a robust one would depend on a single row or cluster."
        )


def _blank_missing_values(table: pd.DataFrame) -> pd.DataFrame:
    """Blank each missing value except an estimate, and drop the columns that are all blank."""
    is_blank = table.isna()
    if "estimate" in table:
        is_blank = is_blank.assign(estimate=False, mcse=is_blank["mcse"] | (table["mcse"] == 0))
    return table.astype(object).mask(is_blank, "").loc[:, ~is_blank.all()]
