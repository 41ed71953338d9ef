"""The verdict on each number of a printout."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, product

import numpy as np

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT
from probreg.design.design import Design
from probreg.linalg.arrays import EPSILON
from probreg.proofreading import candidates as basic
from probreg.proofreading import extended_candidates as extended
from probreg.proofreading import labels
from probreg.proofreading.baselines import (
    Coefficients,
    NamePart,
    change_baselines,
    get_treatment_factors,
)
from probreg.proofreading.candidates import STANDARD_ERRORS, Candidate, InferenceMethod
from probreg.proofreading.columns import list_heading_labels
from probreg.proofreading.layout import Table, parse_tables
from probreg.proofreading.lone_numbers import check_lone_numbers
from probreg.proofreading.matching import (
    CONFIRMED,
    REFUTED,
    CandidateIndex,
    Check,
)
from probreg.proofreading.multiple_models import check_nested_models, split_models
from probreg.proofreading.scanner import Line, Number, scan_lines
from probreg.proofreading.table_matcher import Context
from probreg.proofreading.tables import TableChecks, check_table, select_cells
from probreg.proofreading.term_names import TermNames

_MAX_BASELINE_COMBINATIONS = 100
_MAX_RELATIVE_ERROR = 1e-6


@dataclass
class PrintoutChecks(TableChecks):
    other_models: set[Number] = field(default_factory=set)  # in columns beside the fit's
    conventions: list[tuple[str, str]] = field(default_factory=list)
    unavailable_covariance: Sequence[str] = ()  # stated, but not computable from the fit


def check_printout(text_lines: list[str], fit: BackendFit) -> tuple[list[Number], PrintoutChecks]:
    lines, names = scan_lines(text_lines), TermNames(fit.design)
    tables, text = parse_tables(lines, names), "\n".join(text_lines)
    baselines = _choose_baselines(fit.design, tables, names)
    coefficients = change_baselines(fit.design, baselines)
    # Programs that form XᵀX lose digits in proportion to the squared condition number.
    relative_error = min(
        20 * EPSILON * fit.design.solution.condition_number**2, _MAX_RELATIVE_ERROR
    )
    index = CandidateIndex(_iter_candidates(fit, coefficients, lines, tables), relative_error)
    has_bracket_note = bool(labels.BRACKET_NOTE.search(text))
    has_modified_test = bool(labels.MODIFIED_TEST.search(text))
    context = Context(index, names, coefficients.terms, has_bracket_note, has_modified_test)
    result = _check_tables(tables, lines, context)
    # A printout may have tables of several covariance types. One must be of the stated type.
    types = labels.find_covariance_types(text)
    used = [choice for category, choice in result.conventions if category == STANDARD_ERRORS]
    if types and not any(re.match("|".join(types), choice) for choice in used):
        result = _check_tables(tables, lines, replace(context, covariance_types=types))
        if not any(re.match("|".join(types), choice) for choice in index.choices[STANDARD_ERRORS]):
            result.unavailable_covariance = types
    if any(quantity in ("estimate", "lower") for _, quantity in result.columns):
        result.conventions += [(f"baseline of {name}", level) for name, level in baselines.items()]
    return [number for line in lines for number in line.numbers], result


def _choose_baselines(design: Design, tables: list[Table], names: TermNames) -> dict[str, str]:
    """Return the baselines that differ from the fit's, by the estimates and the row names."""
    rows = [row for table in tables for row in table.rows if row.cells[0].number.printed.value]
    named = {term for row in rows for term in row.terms}
    if named.issuperset(design.terms[design.qr_factor.intercept :]):
        return {}
    parts = {part for term in named for part in names.columns.get(term, ())}
    numbers = [cell.number.printed for row in rows for cell in row.cells]
    values, max_errors = np.array([(n.value, n.max_error) for n in numbers]).reshape(-1, 2).T
    weights = np.array([max(number.digit_count - 2, 0) for number in numbers])
    options = []
    for name, factor in get_treatment_factors(design).items():
        # A baseline has no row, and the last level is the most common alternative.
        levels = sorted(factor.levels, key=lambda x: NamePart.from_level(name, x) not in parts)
        options.append([{}, *({name: level} for level in levels[::-1] if level != factor.baseline)])

    def score_baselines(baselines: dict[str, str]) -> float:
        terms, combinations = change_baselines(design, baselines)
        estimates = combinations @ design.solution.theta
        is_equal = np.abs(estimates[:, None] - values) <= max_errors
        digits = (is_equal * weights).max(axis=1, initial=0).sum()
        return float(digits + 2 * len(named.intersection(terms)) - 1.5 * len(baselines))

    limit = _MAX_BASELINE_COMBINATIONS
    if design.column_count > extended.MAX_COLUMN_COUNT:
        options = [choices[:2] for choices in options]
    if math.prod(map(len, options)) <= limit:
        merged = ({k: v for one in parts for k, v in one.items()} for parts in product(*options))
        return max(merged, key=score_baselines)
    baselines: dict[str, str] = {}
    for choices in options:
        baselines = max([baselines | one for one in islice(choices, limit)], key=score_baselines)
    return baselines


def _iter_candidates(
    fit: BackendFit, coefficients: Coefficients, lines: list[Line], tables: list[Table]
) -> Iterator[Candidate]:
    design, options = fit.design, fit.options
    levels = [fit.level, *extended.LEVELS, *(level for line in lines for level in line.levels)]
    methods = extended.list_methods(design, options)
    if fit.prior is not None:
        adapter = fit_backend(options, design, EXACT).adapter
        methods.append(InferenceMethod.from_posterior(adapter, "of the posterior"))
    yield from extended.iter_coefficient_statistics(methods, coefficients, levels)
    yield from extended.iter_model_statistics(design, methods, coefficients)
    yield from (one for one in basic.iter_fit_statistics(design) if one.quantity != "f_statistic")
    yield from basic.iter_noise_estimates(design)
    if design.column_count > extended.MAX_COLUMN_COUNT:
        return
    # Tests of terms are slow, so they are computed only for tables that can hold them.
    headings = [{q for one in list_heading_labels(t) for q in one.quantities} for t in tables]
    rows = (row for table in tables for row in table.rows if len(row.cells) > 2)
    has_df = any(cell.number.printed.unit == 1 for row in rows for cell in row.cells)
    if has_df or any(quantities & {"sum_sq", "f_statistic"} for quantities in headings):
        yield from extended.iter_term_tests(design, methods, coefficients)
        # A table of robust tests has no sums of squares, unless it is this package's.
        is_robust = any(one & {"f_statistic", "sum_sq", "t"} == {"f_statistic"} for one in headings)
        for errors in extended.list_covariance_types(design, options):
            if is_robust or errors == options.errors:
                yield from extended.iter_anova_tests(design, errors)


def _check_tables(tables: list[Table], lines: list[Line], context: Context) -> PrintoutChecks:
    result, parts = PrintoutChecks(), []
    for table in tables:
        if nested := check_nested_models(table, context.index):
            parts.append(TableChecks(nested))
            continue
        part = check_table(table, context)
        if models := split_models(table, part):
            options = [(check_table(select_cells(table, m.numbers), context), m) for m in models]
            part, model = max(options, key=lambda option: option[0].count_verdicts()[CONFIRMED])
            result.other_models |= set().union(*(m.numbers for m in models)) - model.numbers
            result.conventions.append(("column", model.name))
        parts.append(part)
    confirmed = [_collect_statistics(part.checks, CONFIRMED) for part in parts]
    for part in parts:
        # Several mismatches that another table prints correctly: this table is another model's.
        if len(_collect_statistics(part.checks, REFUTED) & set().union(*confirmed)) < 2:
            result.checks |= part.checks
            result.columns += part.columns
            result.missing_terms += part.missing_terms
            result.inferred_terms |= part.inferred_terms
    for line in lines:  # degrees of freedom in brackets belong to the number before them
        for previous, number in pairwise(line.numbers):
            if number.tag and previous in result.other_models:
                result.other_models.add(number)
    footers = [footer for table in tables for footer in table.footers]
    result.checks |= check_lone_numbers(
        footers, lines, result.other_models, context.index, result.checks
    )
    for number, (_, candidate, _) in list(result.checks.items()):
        if result.missing_terms and candidate and candidate.quantity == "condition_number":
            del result.checks[number]  # it depends on the coding, which is not the fit's
    matches = [check.candidate for check in result.checks.values() if check.verdict == CONFIRMED]
    conventions = dict.fromkeys(item for one in matches if one for item in one.conventions.items())
    conventions.pop((extended.ESTIMATES, extended.LEAST_SQUARES), None)
    result.conventions += sorted(conventions, key=lambda x: list(context.index.choices).index(x[0]))
    return result


def _collect_statistics(checks: dict[Number, Check], verdict: str) -> set[tuple[str | None, str]]:
    matches = (check.candidate for check in checks.values() if check.verdict == verdict)
    return {(candidate.term, candidate.quantity) for candidate in matches if candidate}
