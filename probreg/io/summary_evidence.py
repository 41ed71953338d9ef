"""Estimate the probability that a row matches the sum or the mean of its group by chance.

In one column, that is the precision of the match divided by the range that the value could take.
Independent columns and rows multiply, with a binomial correction for the number that were tried.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from probreg.linalg.arrays import Array

_RANGE_PER_STD = math.sqrt(12)  # of a uniform distribution
_MAX_SAMPLE_SIZE = 1000
_MAX_MATCHED_ROWS = 5  # more rows would add time, and no evidence that is still needed
_MAX_DIGITS = 10  # spreadsheets export about this many


@dataclass(frozen=True)
class Rule:
    """The evidence that makes a row a summary."""

    min_column_count: int  # of independent columns that match
    max_sum_probability: float
    max_mean_probability: float
    has_label: bool = False  # without one, a row of means must match in all of its numbers
    allows_other_statistics: bool = False  # a median or a standard deviation counts as a mean


@dataclass(frozen=True, eq=False)
class Candidates:
    """Possible summary rows. The group of each is the other rows from its start to its stop."""

    rule: Rule
    rows: Array
    starts: Array
    stops: Array

    def select(self, mask: Array) -> Candidates:
        return replace(self, rows=self.rows[mask], starts=self.starts[mask], stops=self.stops[mask])


@dataclass(frozen=True, eq=False)
class _Matches:
    """The comparisons with one statistic. Each array has shape (candidate_count, column_count)."""

    values: Array  # of the candidates
    errors: Array  # at least the resolution of the value, and inf where it does not match
    ranges: Array  # over which the value could have varied
    error_scales: Array  # how a column's residual standard deviation enters the comparison
    is_feasible: Array  # whether the statistic lies within the column's range


@np.errstate(all="ignore")
def find_summary_row(
    columns: Sequence[Array], candidate_sets: Sequence[Candidates]
) -> tuple[int, str] | None:
    """Return the first row that satisfies the rule of its set, and "sum" or "mean"."""
    step = len(columns[0]) // _MAX_SAMPLE_SIZE + 1
    sample = np.column_stack([values[::step] for values in columns])
    sample[~np.isfinite(sample)] = np.nan
    candidate_sets = [each.select(each.stops - each.starts > 1) for each in candidate_sets]
    comparisons = _compare_with_groups(columns, sample, candidate_sets)
    get_residual_stds = cache(partial(_compute_residual_stds, sample))  # most tables need none
    stop = 0
    for candidates in candidate_sets:
        start, stop = stop, stop + len(candidates.rows)
        for statistic, all_matches in comparisons.items():
            matches = _Matches(*(array[start:stop] for array in vars(all_matches).values()))
            index = _apply_rule(candidates.rule, statistic, matches, get_residual_stds, sample)
            if index is not None:
                return int(candidates.rows[index]), statistic
    return None


def _compute_residual_stds(sample: Array) -> Array:
    """Element (i, j) is the residual standard deviation of column j regressed on column i."""
    frame = pd.DataFrame(sample)
    unexplained = np.maximum(1 - np.nan_to_num(frame.corr().to_numpy()) ** 2, 0)
    return np.asarray(np.sqrt(unexplained) * frame.std().to_numpy())


def _compare_with_groups(
    columns: Sequence[Array], sample: Array, candidate_sets: Sequence[Candidates]
) -> dict[str, _Matches]:
    rows, starts, stops = np.hstack([[c.rows, c.starts, c.stops] for c in candidate_sets])
    counts, sums, stds = np.stack(
        [_aggregate_groups(values, rows, starts, stops) for values in columns], axis=-1
    )
    distinct_rows, row_indices = np.unique(rows, return_inverse=True)
    values = np.column_stack([column[distinct_rows] for column in columns])
    values, units = values[row_indices], np.fmin(_infer_resolution(values), 1)[row_indices]
    column_units = _infer_column_resolutions(sample)
    minima, maxima = np.array([[np.fmin.reduce(c), np.fmax.reduce(c)] for c in columns]).T

    def compare_values(
        expected: Array, tolerances: Array, ranges: Array, scales: Array
    ) -> _Matches:
        errors = np.abs(values - expected)
        is_match = (errors <= units / 2 + tolerances + 1e-9 * np.abs(values)) & (counts > 1)
        errors = np.where(is_match, np.maximum(2 * errors, np.minimum(units, column_units)), np.inf)
        is_feasible = (minima - units <= expected) & (expected <= maxima + units)
        return _Matches(values, errors, ranges, scales, is_feasible)

    # The parts of a total may have been rounded after it was computed.
    rounding = np.minimum(column_units * np.sqrt(counts) / 2, 0.01 * np.abs(values))
    group_ranges, scales = _RANGE_PER_STD * stds, np.sqrt(counts + 1)
    # If one part dominates the sum, a row that merely repeats that part also matches.
    norms = np.sqrt(stds**2 * (counts - 1) + sums**2 / counts)
    other_parts = 3 * np.abs(np.abs(sums) - norms)
    sum_ranges = np.minimum(np.maximum(np.abs(values), group_ranges * scales), other_parts)
    sum_matches = compare_values(sums, rounding, sum_ranges, scales)
    means = sums / counts
    is_footer = np.concatenate(
        [np.full(len(c.rows), c.rule.allows_other_statistics) for c in candidate_sets]
    )
    for index in np.flatnonzero(is_footer):
        medians = [pd.Series(c[starts[index] : stops[index]]).median() for c in columns]
        options = np.array([means[index], medians, stds[index]])
        means[index] = np.choose(np.abs(options - values[index]).argmin(axis=0), options)
    means = np.where(np.isfinite(sum_matches.errors) & (sums != 0), sums, means)  # mixed rows
    mean_matches = compare_values(means, rounding / counts, group_ranges, np.ones_like(scales))
    return {"sum": sum_matches, "mean": mean_matches}


def _aggregate_groups(values: Array, rows: Array, starts: Array, stops: Array) -> Array:
    """Return each group's count, sum and standard deviation, in linear time."""
    is_inside = (starts <= rows) & (rows < stops)

    def sum_groups(terms: Array) -> Array:
        cumulative = np.concatenate([[0], np.cumsum(terms)])
        return np.asarray(cumulative[stops] - cumulative[starts] - is_inside * terms[rows])

    is_finite = np.isfinite(values)
    values = np.where(is_finite, values, 0)
    center = values.sum() / is_finite.sum()  # centering keeps the digits of the variance
    counts, sums = sum_groups(is_finite), sum_groups(values)
    deviations = is_finite * (values - center)
    squares = sum_groups(deviations**2) - sum_groups(deviations) ** 2 / counts
    rounding_error = 1e-13 * (deviations @ deviations)  # a constant group must give exactly 0
    stds = np.sqrt(np.where(squares > rounding_error, squares, 0) / np.maximum(counts - 1, 1))
    return np.array([counts, sums, stds])


def _infer_resolution(values: Array) -> Array:
    """Return the unit of each value's last digit, which is at most 1, or nan for 0 and nan."""
    magnitudes = 10 ** np.floor(np.log10(np.abs(values)))
    units = magnitudes * 10.0**-_MAX_DIGITS
    for digit_count in range(_MAX_DIGITS, 0, -1):
        unit = magnitudes * 10.0 ** (1 - digit_count)
        multiples = values / unit
        units = np.where(np.abs(multiples / np.rint(multiples) - 1) < 1e-14, unit, units)
    return np.where(values == 0, np.nan, np.minimum(units, 1))


def _infer_column_resolutions(sample: Array) -> Array:
    """Return the lower quartile of each column's resolutions, or 1 if it has none."""
    units = np.sort(_infer_resolution(sample), axis=0)  # nan sorts last
    ranks = np.ceil((np.isfinite(units).sum(axis=0) - 1) / 4).astype(int)
    return np.asarray(np.nan_to_num(units[ranks, np.arange(len(ranks))], nan=1))


def _apply_rule(
    rule: Rule,
    statistic: str,
    matches: _Matches,
    get_residual_stds: Callable[[], Array],
    sample: Array,
) -> int | None:
    """Return the index of the first matching candidate, if the matches together satisfy `rule`."""
    probabilities = np.fmin(matches.errors / matches.ranges, 1)
    is_number = np.isfinite(matches.values)
    is_match = (probabilities < 0.5).sum(axis=1) >= rule.min_column_count
    if statistic == "mean" and not rule.has_label:
        is_match &= (np.isfinite(matches.errors) == is_number).all(axis=1)
    if not len(indices := np.flatnonzero(is_match)):
        return None
    indices = indices[np.argsort(probabilities[indices].prod(axis=1))[:_MAX_MATCHED_ROWS]]
    residual_stds = get_residual_stds()
    row_probabilities = {}  # keyed by the matching values: a repeated row is no further evidence
    for index in indices.tolist():
        key = matches.values[index, probabilities[index] < 0.5].tobytes()
        independent = _compute_conditional_probabilities(matches, index, residual_stds, sample)
        trial_count = int(is_number[index].sum())
        probability = _combine_probabilities(independent, trial_count, rule.min_column_count)
        row_probabilities[key] = probability, index
    trial_count = int((matches.is_feasible.sum(axis=1) >= rule.min_column_count).sum())
    evidence = [pair for pair in row_probabilities.values() if pair[0] < 1]
    limit = rule.max_sum_probability if statistic == "sum" else rule.max_mean_probability
    if _combine_probabilities((pair[0] for pair in evidence), trial_count, 1) < limit:
        return int(min(index for _, index in evidence))
    return None


def _compute_conditional_probabilities(
    matches: _Matches, index: int, residual_stds: Array, sample: Array
) -> list[float]:
    """Return the probability of each match of a candidate, given its less probable matches.

    A column that is a linear function of another, such as y = 2x, adds nothing and is omitted.
    """
    errors, ranges = matches.errors[index], matches.ranges[index]
    probabilities: dict[int, float] = {}
    for column in np.argsort(errors / ranges).tolist():
        residual_std = residual_stds[list(probabilities), column].min(initial=np.inf)
        residual_range = _RANGE_PER_STD * residual_std * matches.error_scales[index, column]
        probability = errors[column] / min(ranges[column], residual_range)
        if probability < 0.5:  # a frequent value matches at least as often as it occurs
            repeat_count = (sample[:, column] == matches.values[index, column]).sum() - 1
            probabilities[column] = max(probability, repeat_count / len(sample))
    return [probability for probability in probabilities.values() if probability < 0.5]


def _combine_probabilities(
    probabilities: Iterable[float], trial_count: int, min_count: int
) -> float:
    """Bound the probability that some `min_count` or more of the trials match this closely."""
    ascending = sorted(probabilities)
    bounds = (
        math.comb(max(trial_count, count), count) * math.prod(ascending[:count])
        for count in range(min_count, len(ascending) + 1)
    )
    return min(bounds, default=1)
