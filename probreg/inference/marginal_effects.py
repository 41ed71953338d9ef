"""Estimated marginal means, their pairwise differences, and average marginal effects (slopes)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from probreg.adapters.linear_combination import (
    ConfidenceDistribution,
    LinearCombination,
    StatisticArrays,
)
from probreg.errors import InputError, require_choice
from probreg.formula.derivatives import to_doubles
from probreg.inference.averaging import (
    DataPopulation,
    GridPopulation,
    compute_mean_rows,
    compute_slope_rows,
    zero_rounding_errors,
)
from probreg.inference.estimates import (
    Estimand,
    EstimateTable,
    require_quantity_limit,
    summarize_with_tests,
    tabulate_estimates,
)
from probreg.inference.predictors import FactorLevels, Predictors
from probreg.io.columns import Dates
from probreg.reconciliation.fit_group import FitGroup

type By = str | Sequence[str] | None

_POPULATIONS = {"data": DataPopulation, "grid": GridPopulation}


def estimate_marginal_means(group: FitGroup, name: str, by: By, over: str) -> EstimateTable:
    """Estimate the mean response at each level of the factor `name`, within each group of `by`."""
    factor, population = _resolve_factor_and_population(group, "means", name, by, over)
    require_quantity_limit(population.group_count * len(factor.labels))
    rows = compute_mean_rows(population, factor)
    estimand = Estimand(
        f"Means by {factor.name}",
        f"mean of {population.predictors.encoder.response}",
        zero_rounding_errors(rows.reshape(-1, rows.shape[-1]), group.design),
        *_build_labels(population, factor.name, factor.labels),
        notes=list(_describe_averaging(group, population, factor.name)),
        is_effect=False,
    )
    return tabulate_estimates(group, estimand)


def estimate_pairwise_differences(
    group: FitGroup, name: str, by: By, over: str, adjust: str | None
) -> EstimateTable:
    """Estimate each pairwise difference of marginal means, as the later level minus the earlier."""
    factor, population = _resolve_factor_and_population(group, "differences", name, by, over)
    levels = factor.labels
    require_quantity_limit(population.group_count * len(levels) * (len(levels) - 1) // 2)
    earlier, later = np.triu_indices(len(levels), 1)
    rows = compute_mean_rows(population, factor)
    pair_rows = (rows[:, later] - rows[:, earlier]).reshape(-1, rows.shape[-1])
    pairs = [f"{levels[j]} - {levels[i]}" for i, j in zip(earlier, later, strict=True)]
    estimand = Estimand(
        f"Differences by {factor.name}",
        f"difference in mean {population.predictors.encoder.response}",
        zero_rounding_errors(pair_rows, group.design),
        *_build_labels(population, "contrast", pairs),
        notes=list(_describe_averaging(group, population, factor.name)),
    )
    if adjust is None:
        return tabulate_estimates(
            group, replace(estimand, qualifier="unadjusted" if len(pairs) > 1 else "")
        )
    require_choice("adjustment", adjust, ["tukey"])
    if all(fit.prior for fit in group.fits.values()):
        raise InputError(
            "Tukey's adjustment does not apply to a posterior. Use ols, or omit adjust=."
        )
    adjustment_note = (
        f"Tukey's adjustment covers the pairs of {len(levels)} levels in one group. Credible "
        "intervals are not adjusted, and the reconciliation is of the unadjusted values."
    )
    tukey = partial(_summarize_tukey, level_count=len(levels))
    notes = [*estimand.notes, adjustment_note]
    return tabulate_estimates(
        group, replace(estimand, summarize=tukey, qualifier="Tukey", notes=notes)
    )


def estimate_average_slopes(group: FitGroup, name: str, by: By) -> EstimateTable:
    """Estimate the mean derivative of the response with respect to `name`, within each group."""
    predictors = Predictors.from_design(group.design, "slopes")
    name = predictors.resolve_name(name)
    population = DataPopulation(predictors, _resolve_groupings(predictors, by))
    require_quantity_limit(population.group_count)
    unit = "day" if isinstance(predictors.columns[name], Dates) else "unit"
    action = f"The slope per {unit} of {name}, not counting any jump, is taken"
    estimand = Estimand(
        f"Slopes in {name}",
        f"average slope of {predictors.encoder.response}",
        compute_slope_rows(population, name),
        *_build_labels(population, "term", [name]),
        notes=list(_describe_averaging(group, population, name, action)),
    )
    return tabulate_estimates(group, estimand)


def _resolve_factor_and_population(
    group: FitGroup, method_name: str, name: str, by: By, over: str
) -> tuple[FactorLevels, DataPopulation]:
    """Return the factor's levels, and the rows (observed or a grid) that are averaged over."""
    predictors = Predictors.from_design(group.design, method_name)
    factor = predictors.get_levels(predictors.resolve_name(name))
    groupings = _resolve_groupings(predictors, by)
    if any(grouping.name == factor.name for grouping in groupings):
        raise InputError(f"{factor.name!r} is both the factor and in by=. Remove it from by=.")
    if len(factor.labels) < 2:
        raise InputError(
            f"{factor.name!r} has one level in the fitted rows. Supply rows of two levels."
        )
    population_class = _POPULATIONS[require_choice("value of over", over, list(_POPULATIONS))]
    return factor, population_class(predictors, groupings)


def _resolve_groupings(predictors: Predictors, by: By) -> list[FactorLevels]:
    names = [] if by is None else by if isinstance(by, list | tuple) else [by]
    return [
        predictors.get_levels(name) for name in dict.fromkeys(map(predictors.resolve_name, names))
    ]


def _build_labels(
    population: DataPopulation, heading: str, group_labels: Sequence[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return a short label for each quantity, and the table's label columns.

    `group_labels` is repeated within each group.
    """
    by, groups = population.by, np.repeat(population.nonempty_groups, len(group_labels))
    codes = np.unravel_index(groups, [len(grouping.labels) for grouping in by]) if by else ()
    columns = {
        grouping.name: [grouping.labels[k] for k in level_codes]
        for grouping, level_codes in zip(by, codes, strict=True)
    }
    labels = repeated = list(group_labels) * (len(groups) // len(group_labels))
    for name, levels in columns.items():
        labels = [f"{label}, {name} = {level}" for label, level in zip(labels, levels, strict=True)]
    return labels, columns | {f"{heading}_" if heading in columns else heading: repeated}


def _describe_averaging(
    group: FitGroup, population: DataPopulation, name: str, action: str = ""
) -> Iterator[str]:
    action = action or f"{name} is set to each level"
    predictors, by = population.predictors, [grouping.name for grouping in population.by]
    if isinstance(population, GridPopulation):
        others = [other for other in predictors.columns if other not in (name, *by)]
        crossed = [other for other in others if other in predictors.discrete]
        held_at_mean = [_format_mean(predictors, other) for other in others if other not in crossed]
        yield f"{action} on a balanced grid."
        if crossed:
            yield f"The levels of {', '.join(crossed)} count equally."
        if held_at_mean:
            yield f"Held at the mean: {', '.join(held_at_mean)}."
    else:
        within = f" within each level of {' and '.join(by)}" if by else ""
        weighted = ", each once whatever its weight" if group.design.is_weighted else ""
        averaged = f"which are then averaged{within}{weighted}"
        yield f"{action} in all {predictors.n:,} fitted rows, {averaged}."
    interacting = [other for other in predictors.find_interacting_columns(name) if other not in by]
    if interacting:
        yield f"In this model the effect of {name} depends on {', '.join(interacting)}."


def _format_mean(predictors: Predictors, name: str) -> str:
    column = predictors.columns[name]
    return name if isinstance(column, Dates) else f"{name} = {to_doubles(column).mean():.6g}"


def _summarize_tukey(
    distribution: LinearCombination, level: float, level_count: int
) -> StatisticArrays:
    """Return the statistics with intervals and p-values adjusted by the studentized range."""
    from scipy.stats import studentized_range  # slow to import

    statistics = summarize_with_tests(distribution, level)
    if (
        not isinstance(distribution, ConfidenceDistribution)
        or "p_value" not in statistics
        or level_count == 2
    ):
        return statistics
    # Rounding makes a balanced design's dof equal, so that its quantile is computed only once.
    quantiles = [
        _compute_tukey_quantile(level, level_count, dof)
        for dof in np.round(np.ravel(distribution.dof), 9)
    ]
    half_widths = np.array(quantiles) * statistics["std_error"]
    p_values = studentized_range.sf(
        np.sqrt(2) * np.abs(statistics["statistic"]), level_count, distribution.dof
    )
    # SciPy's tail is accurate to about 1e-11. Below that, Bonferroni's bound is more accurate.
    bonferroni = statistics["p_value"] * level_count * (level_count - 1) / 2
    p_values = np.where(
        bonferroni < 1e-9, bonferroni, np.clip(p_values, statistics["p_value"], bonferroni)
    )
    return statistics | {
        "lower": distribution.estimate - half_widths,
        "upper": distribution.estimate + half_widths,
        "p_value": p_values,
    }


@cache
def _compute_tukey_quantile(level: float, level_count: int, dof: float) -> float:
    from scipy.stats import studentized_range

    return float(studentized_range.ppf(level, level_count, dof) / np.sqrt(2))
