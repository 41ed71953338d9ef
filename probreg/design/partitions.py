"""Build a design from a Dask frame, by summarizing each partition and merging the summaries.

One pass computes the QR factor. It follows one pass for the state of the transforms and one for the
levels of the factors, if the formula has any. Iterative refinement, if needed, makes more passes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import batched
from typing import Any

import dask
import numpy as np

from probreg import limits
from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder, evaluate_variables
from probreg.design.observations import (
    build_encoder,
    list_required_columns,
    parse_formulas,
    select_weighted_cases,
)
from probreg.errors import InputError, make_unknown_name_error
from probreg.formula import model_matrix
from probreg.formula.evaluator import Evaluator
from probreg.formula.expressions import Call
from probreg.formula.functions import find_stateful_calls, normalize_function_name
from probreg.formula.parser import Formula, Variable
from probreg.formula.transforms import Moments, State
from probreg.io.columns import Categorical, format_level, validate_factor
from probreg.io.conversion import Cases, to_table
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor, compute_qr_factor
from probreg.progress import track_progress

_MERGEABLE_TRANSFORMS = ("center", "scale", "mean", "sd", "days")
_FAN_IN = 8
_SAMPLE_ROW_COUNT = 100
# With this row count the limit on columns applies, but not that on cells, which is for memory.
_NOMINAL_ROW_COUNT = limits.WIDE_ROWS + 1
_KEEP_ROWS_HINT = (
    "The rows of partitioned data are not kept. Call .compute() on a subset that fits in memory, "
    "and fit that."
)


@dataclass(frozen=True, eq=False)
class Partitions[Batch]:
    """The complete rows of a Dask frame, read as one `Batch` for each partition that has any."""

    frames: Sequence[Any]  # delayed pandas frames
    names: tuple[str, ...]  # of the columns that must have a value
    weights: str | None
    build_batch: Callable[[Cases, Array | None], Batch]  # from the complete cases and their weights

    def reduce[Summary](
        self, summarize: Callable[[Batch], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return self.reduce_and_count(summarize, merge)[0]

    def reduce_and_count[Summary](
        self, summarize: Callable[[Batch], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> tuple[Summary, int]:
        """Return the summaries merged in a tree, and the row count with the incomplete rows."""
        tasks = list(self._create_tasks(summarize))
        while len(tasks) > 1:
            groups = batched(tasks, _FAN_IN, strict=False)
            tasks = [dask.delayed(partial(_merge_summaries, merge))(*group) for group in groups]
        with track_progress(f"Reading {len(self.frames):,} partitions"):
            summary, row_count = tasks[0].compute()
        if summary is None:
            raise InputError(
                f"The data have {row_count:,} rows, of which 0 are complete. Supply more."
            )
        return summary, row_count

    def summarize_first[Summary](self, summarize: Callable[[Batch], Summary]) -> Summary:
        """Return the summary of the first partition that has a complete row."""
        for task in self._create_tasks(summarize):
            summary: Summary | None = task.compute()[0]
            if summary is not None:
                return summary
        raise InputError("The data have no complete rows. Supply more.")

    def _create_tasks[Summary](self, summarize: Callable[[Batch], Summary]) -> Iterator[Any]:
        # The function must not refer to `self`: each task would then serialize all the frames.
        read = partial(_summarize_partition, summarize, self.build_batch, self.names, self.weights)
        return (dask.delayed(read)(frame, index) for index, frame in enumerate(self.frames))


def build_partitioned_design(text: str, frame: Any, weights: Any) -> Design:
    if not (weights is None or isinstance(weights, str)):
        raise InputError("With partitioned data, give the weights as the name of a column.")
    labels = dict(zip(to_table(frame._meta).names, frame.columns, strict=True))
    [formula] = parse_formulas([text], list(labels), weights)
    names = list_required_columns([formula], list(labels))
    required_names = list(dict.fromkeys([*names, *filter(None, [weights])]))
    for name in set(required_names) - labels.keys():
        raise make_unknown_name_error("column", name, labels)
    stateful_calls = _find_stateful_calls(formula)
    frames = frame[[labels[name] for name in required_names]].to_delayed()
    encoder = _fit_encoder(formula, Partitions(frames, names, weights, _get_cases), stateful_calls)
    rows = Partitions(frames, names, weights, encoder.encode_cases)
    qr_factor, row_count = rows.reduce_and_count(compute_qr_factor, QRFactor.merge)
    design = Design.from_qr_factor(encoder, qr_factor, rows, row_count - qr_factor.n)
    return replace(design, keep_rows_hint=_KEEP_ROWS_HINT)


def _summarize_partition[Batch, Summary](
    summarize: Callable[[Batch], Summary],
    build_batch: Callable[[Cases, Array | None], Batch],
    names: Sequence[str],
    weights: str | None,
    frame: Any,
    index: int,
) -> tuple[Summary | None, int]:
    """Return the summary, or None if no row is complete, and the partition's row count."""
    try:
        cases, precisions = select_weighted_cases(to_table(frame), names, weights)
        summary = summarize(build_batch(cases, precisions)) if len(cases.positions) else None
    except InputError as error:
        raise InputError(f"In partition {index}: {error}") from None
    return summary, len(frame)


def _merge_summaries[Summary](
    merge: Callable[[Summary, Summary], Summary], *pairs: tuple[Summary | None, int]
) -> tuple[Summary | None, int]:
    summaries = [summary for summary, _ in pairs if summary is not None]
    return reduce(merge, summaries) if summaries else None, sum(count for _, count in pairs)


def _get_cases(cases: Cases, weights: Array | None) -> Cases:
    return cases


def _take_sample(cases: Cases) -> Cases:
    """Return the first few cases, which suffice to determine the type of each variable."""
    indices = np.arange(min(len(cases.positions), _SAMPLE_ROW_COUNT))
    columns = {name: column[indices] for name, column in cases.columns.items()}
    return replace(cases, columns=columns, positions=cases.positions[indices])


def _find_stateful_calls(formula: Formula) -> list[Call]:
    """Return the calls that need training rows. Reject those whose state cannot be merged."""
    calls = []
    for variable in (formula.response, *formula.variables):
        for call in find_stateful_calls(variable.expression):
            is_nested = len(find_stateful_calls(call)) > 1
            if is_nested or normalize_function_name(call.function) not in _MERGEABLE_TRANSFORMS:
                raise InputError(
                    f"{call.function} in {variable.label!r} needs all the rows at once, so it "
                    "cannot run on partitions. Use center, scale or raw powers, as in "
                    "poly(scale(x), 3, raw=TRUE), or compute the columns beforehand."
                )
            calls.append(call)
    return calls


def _fit_encoder(
    formula: Formula, partitions: Partitions[Cases], stateful_calls: list[Call]
) -> FormulaEncoder:
    states: dict[Call, State] = {}
    if stateful_calls:
        all_moments = partitions.reduce(partial(_compute_moments, stateful_calls), _merge_moments)
        for call, moments in zip(stateful_calls, all_moments, strict=True):
            states[call] = {"moments": moments}
    evaluator = Evaluator(partitions.summarize_first(_take_sample), states)
    values, levels = evaluate_variables(formula, evaluator), {}
    if any(isinstance(value, Categorical) for value in values):
        level_sets = partitions.reduce(partial(_collect_levels, formula, states), _merge_levels)
        levels = {index: level_set.to_levels() for index, level_set in level_sets.items()}
    coding = model_matrix.build_coding(formula, values, levels, _NOMINAL_ROW_COUNT)
    return build_encoder(formula, partitions.names, partitions.weights, evaluator, coding)


def _compute_moments(calls: list[Call], cases: Cases) -> list[Moments]:
    evaluator = Evaluator(cases, {})
    for call in calls:
        evaluator.evaluate_variable(Variable(call.function, call))
    return [evaluator.states[call]["moments"] for call in calls]


def _merge_moments(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return [a.merge(b) for a, b in zip(first, second, strict=True)]


@dataclass(frozen=True, eq=False)
class _LevelSet:
    """The levels of a factor that occur in some partitions."""

    name: str
    declared: bool
    observed: frozenset[Any]
    order: tuple[Any, ...] | None  # the declared order, if it is the same in all the partitions

    def merge(self, other: _LevelSet) -> _LevelSet:
        order = self.order if self.order == other.order else None
        return replace(self, observed=self.observed | other.observed, order=order)

    def to_levels(self) -> tuple[str, ...]:
        """Return the validated names of the levels, in the declared order or else sorted."""
        order = self.order or sorted(self.observed)
        levels = tuple(level for level in order if level in self.observed)
        codes = np.arange(len(levels))
        validate_factor(Categorical(self.name, codes, levels, self.declared), codes)
        return tuple(dict.fromkeys(map(format_level, levels)))


def _collect_levels(
    formula: Formula, states: dict[Call, State], cases: Cases
) -> dict[int, _LevelSet]:
    """Return the levels in `cases`, by the index of each variable that is a factor."""
    level_sets = {}
    for index, value in enumerate(evaluate_variables(formula, Evaluator(cases, dict(states)))):
        if isinstance(value, Categorical):
            validate_factor(value, cases.positions, cases.index)
            observed = frozenset(value.get_observed_levels())
            sizes = [0] * index + [len(observed)]
            model_matrix.check_design_size(formula, sizes, len(observed) - 1, _NOMINAL_ROW_COUNT)
            order = value.levels if value.ordered else None
            level_sets[index] = _LevelSet(value.name, value.declared, observed, order)
    return level_sets


def _merge_levels(
    first: dict[int, _LevelSet], second: dict[int, _LevelSet]
) -> dict[int, _LevelSet]:
    if first.keys() != second.keys():
        raise InputError(
            "A column is text in some partitions and numbers in others. Give it one type."
        )
    return {index: level_set.merge(second[index]) for index, level_set in first.items()}
