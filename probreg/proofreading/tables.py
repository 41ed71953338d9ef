"""Check the cells of a table whose rows and columns are identified."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace

from probreg.proofreading import columns as geometry
from probreg.proofreading.candidates import STANDARD_ERRORS
from probreg.proofreading.columns import Column
from probreg.proofreading.extended_candidates import RESIDUAL, format_level
from probreg.proofreading.layout import Row, Table
from probreg.proofreading.matching import (
    CONFIRMED,
    REFUTED,
    WHOLE_MODEL,
    Check,
    check_number,
    choose_conventions,
)
from probreg.proofreading.scanner import Number
from probreg.proofreading.table_matcher import MIN_TO_CONFIRM, ColumnFit, Context, TableMatcher

# In digits of evidence, as `table_matcher` counts them.
_MIN_FOR_HEADINGS = 5  # in the table, before a heading alone identifies a column
_MIN_FOR_OTHER_TABLE = 8  # to refute in a table most of whose rows are not the fit's
_TEST_QUANTITIES = ("t", "p_value", "lower", "upper")


@dataclass
class TableChecks:
    checks: dict[Number, Check] = field(default_factory=dict)
    columns: list[tuple[Column, str | None]] = field(default_factory=list)  # with their quantity
    missing_terms: list[str] = field(default_factory=list)  # coefficient rows that the fit lacks
    inferred_terms: dict[str, str] = field(default_factory=dict)  # by unknown row name

    def count_verdicts(self) -> Counter[str]:
        return Counter(check.verdict for check in self.checks.values())


def check_table(table: Table, context: Context) -> TableChecks:
    matcher = _TableChecker(table, context)
    if not (rows := list(matcher.terms)):
        return TableChecks()
    quantities = {n: {match.quantity for match in one} for n, one in matcher.matches.items()}
    groupings = [geometry.group_by_position(rows)]
    if any(len(row.cells) != len(groupings[0]) for row in rows):
        is_rectangular = len({len(row.cells) for row in rows}) == 1
        groupings.insert(0 if is_rectangular else 1, geometry.group_by_order(rows, quantities))
    results = [matcher.check_columns(columns) for columns in groupings if columns]
    # The second grouping is less certain, so it must confirm more and refute no more.
    first, last = results[0].count_verdicts(), results[-1].count_verdicts()
    return results[-(last[CONFIRMED] > first[CONFIRMED] and last[REFUTED] <= first[REFUTED])]


class _TableChecker(TableMatcher):
    def check_columns(self, columns: list[Column]) -> TableChecks:
        labels = self.choose_labels(columns)
        fits = list(map(self.identify_column, columns, labels, strict=True))
        supported = [fit for fit in fits if fit and len(fit.matched) >= len(fit.mismatched)]
        evidence = sum(max(fit.evidence, 0) for fit in supported)
        rows = self.identify_rows(columns, fits)
        # If the row of the residuals is not the fit's, the table is another model's.
        if evidence < MIN_TO_CONFIRM or any(
            row not in rows or not any(self.matches[cell.number] for cell in row.cells)
            for row in self.terms
            if {WHOLE_MODEL, RESIDUAL}.intersection(row.terms)
        ):
            return TableChecks()
        is_regression, is_strong = self.is_regression_table(rows), evidence >= _MIN_FOR_HEADINGS
        pairs = zip(fits, labels, strict=True)
        counts = Counter(
            fit.quantity for fit, one in pairs if fit and (one.label or fit.is_identified)
        )
        result, label_counts = TableChecks(), Counter(label for label, _ in labels)
        accepted: list[tuple[Column, ColumnFit]] = []
        irrefutable: set[Number] = set()
        for column, fit, (label, _) in zip(columns, fits, labels, strict=True):
            if fit and not fit.is_identified:
                is_modified = self.context.has_modified_test and fit.quantity in _TEST_QUANTITIES
                is_unique = label is not None and counts[fit.quantity] == label_counts[label] == 1
                if is_modified or not (is_unique and is_regression and is_strong):
                    irrefutable.update(cell.number for cell in column.values())
                    # One short number with no label matches some statistic by chance.
                    is_weak = len(fit.matched) < 2 or fit.evidence <= 0
                    is_chance = is_weak and not label and fit.quantity != "df"
                    fit = None if is_chance or fit.mismatched & rows else fit
            result.columns.append((column, fit.quantity if fit else None))
            accepted += [(column, fit)] if fit else []
        mismatch_count = sum(len(fit.mismatched & rows) for _, fit in accepted)
        is_doubtful = self.context.has_modified_test or evidence < _MIN_FOR_OTHER_TABLE
        # Unlabeled matches other than estimates arise by chance in any table of many numbers.
        is_anchored = evidence >= _MIN_FOR_OTHER_TABLE or any(
            fit and fit.matched and fit.quantity in (label.quantities if label else ["estimate"])
            for fit, (label, _) in zip(fits, labels, strict=True)
        )
        is_other = not is_regression and (is_doubtful or mismatch_count > 1 or len(rows) < 2)
        if is_regression and (noted := self._apply_bracket_note(result.columns)):
            accepted, irrefutable = accepted + noted, set()
        can_refute = is_anchored and not is_other
        for number, check in self._check_cells(accepted, rows, counts).items():
            is_exempt = number in irrefutable or self._is_program_dependent(check, counts)
            if check.verdict != REFUTED or (can_refute and not is_exempt):
                result.checks[number] = check
        if is_anchored:
            self._check_row_names(result, rows, is_regression)
        return result

    def _is_program_dependent(self, check: Check, counts: Counter[str]) -> bool:
        """Programs differ on the F test and the VIF of a term that an interaction contains."""
        if not (candidate := check.candidate) or not candidate.term or counts["sum_sq"]:
            return False
        variable = candidate.term.partition("[")[0]
        order, names = candidate.term.count(":"), self.context.coefficients
        is_contained = any(name.count(":") > order and variable in name for name in names)
        return is_contained and candidate.quantity in ("f_statistic", "f_p_value", "vif")

    def _apply_bracket_note(
        self, columns: list[tuple[Column, str | None]]
    ) -> list[tuple[Column, ColumnFit]]:
        """A note such as "standard errors in parentheses" is the heading of the brackets."""
        if not self.context.has_bracket_note or [one for _, one in columns] != ["estimate", None]:
            return []
        column = columns[1][0]
        is_bracketed = all(cell.number.bracket is not None for cell in column.values())
        return [(column, ColumnFit("std_error", {}, set(), set(column), 0))] * is_bracketed

    def _check_cells(
        self, columns: list[tuple[Column, ColumnFit]], rows: set[Row], counts: Counter[str]
    ) -> dict[Number, Check]:
        """The columns share their conventions, except for the level and repeated quantities."""
        choices = {key: value for key, value in self.index.choices.items() if key != "level"}
        if types := "|".join(self.context.covariance_types):
            allowed = [choice for choice in choices[STANDARD_ERRORS] if re.match(types, choice)]
            choices[STANDARD_ERRORS] = allowed or [types]
        matches = [
            [match for match in self.matches[cell.number] if match.quantity == fit.quantity]
            for column, fit in columns
            for row, cell in column.items()
            if row in rows
        ]
        shared, checks = choose_conventions(matches, choices), {}
        levels = [format_level(level) for level in self.table.levels]
        for column, fit in columns:
            is_repeated = counts[fit.quantity] > 1 and not self.context.covariance_types
            conventions = {**(fit.conventions if is_repeated else shared)}
            level = fit.conventions.get("level", self.index.choices["level"][0])
            conventions["level"] = level if level in levels or not levels else levels[0]
            for row in rows & column.keys():
                number, terms = column[row].number, self.terms[row]
                expected = self.index.list_expected(terms, fit.quantity, conventions)
                variants = self.index.list_variants(terms, fit.quantity)
                checks[number] = check_number(number.printed, expected, variants)
        return checks

    def _check_row_names(self, result: TableChecks, rows: set[Row], is_regression: bool) -> None:
        """Refute the rows that name an unused column, and record those that are no term's."""
        estimates = next((column for column, one in result.columns if one == "estimate"), {})
        min_width = min((len(row.cells) for row in rows & estimates.keys()), default=math.inf)
        has_tests = any(one in ("t", "f_statistic", "lower") for _, one in result.columns)
        last_index = max((i for i, row in enumerate(self.table.rows) if row in rows), default=0)
        for index, row in enumerate(self.table.rows):
            numbers = [cell.number for cell in row.cells]
            is_coefficient = len(numbers) >= min_width and any(n.printed.value for n in numbers)
            if (name := self.context.names.find_unused_column(row.name)) and (
                is_coefficient or (row in rows and has_tests and self.terms[row] != (WHOLE_MODEL,))
            ):
                explanation = f"the fit has no term {name}"
                if row in rows:
                    explanation += f"; these numbers are those of {self.terms[row][0]}"
                for number in numbers:
                    check = result.checks.get(number, Check(REFUTED))
                    result.checks[number] = check._replace(verdict=REFUTED, explanation=explanation)
            elif row in rows and not row.terms and self.terms[row] != (WHOLE_MODEL,):
                result.inferred_terms[row.name or "a row with no name"] = self.terms[row][0]
            elif row not in rows and is_coefficient and row.name:
                is_footer = len(numbers) == 1 and index > last_index
                if row in self.terms or (is_regression and not is_footer):
                    result.missing_terms.append(row.name)


def select_cells(table: Table, numbers: set[Number]) -> Table:
    """Return `table` with only the cells of `numbers`."""
    rows = [replace(row, cells=[c for c in row.cells if c.number in numbers]) for row in table.rows]
    return replace(table, rows=[row for row in rows if row.cells])
