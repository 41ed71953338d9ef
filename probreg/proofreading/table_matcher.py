"""Identify a table's rows and columns: by their values first, and their labels second."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probreg.proofreading import columns as geometry
from probreg.proofreading.candidates import Candidate, Conventions
from probreg.proofreading.columns import Column, ColumnLabel
from probreg.proofreading.layout import COEFFICIENT_QUANTITIES, Row, Table
from probreg.proofreading.matching import (
    COUNTS,
    WHOLE_MODEL,
    CandidateIndex,
    count_digits,
    is_compatible,
)
from probreg.proofreading.term_names import TermNames

# Evidence is measured in matching significant digits. A mismatch costs one digit.
_LABEL_EVIDENCE = 2  # of a label that agrees with the values
MIN_TO_CONFIRM = 2  # in the table
_MIN_FOR_COLUMN = 3  # to refute a number in that column
_MIN_FOR_ROW = 4  # of the first row with an unknown name; further rows need MIN_TO_CONFIRM


@dataclass(frozen=True)
class Context:
    """The fit, and what the printout states outside the table."""

    index: CandidateIndex
    names: TermNames
    coefficients: tuple[str, ...]
    has_bracket_note: bool
    has_modified_test: bool
    covariance_types: Sequence[str] = ()  # if not empty, the only ones allowed


class ColumnFit(NamedTuple):
    """One hypothesis on what a column holds."""

    quantity: str
    conventions: Conventions
    matched: set[Row]
    mismatched: set[Row]
    evidence: float

    @property
    def is_identified(self) -> bool:
        return self.evidence >= _MIN_FOR_COLUMN and len(self.matched) >= len(self.mismatched)


class TableMatcher:
    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.context, self.index = table, context, context.index
        self.scores = {
            row: self.index.score_terms(cell.number.printed for cell in row.cells)
            for row in table.rows
        }
        self.terms = self._assign_terms()
        self.matches = {
            cell.number: self.index.find_matches(cell.number.printed, terms)
            for row, terms in self.terms.items()
            for cell in row.cells
        }

    def _assign_terms(self) -> dict[Row, tuple[str, ...]]:
        """A row has the terms that it names, or else the unclaimed term that its values match."""
        terms = {row: tuple(filter(self.index.has_term, row.terms)) for row in self.table.rows}
        claimed = {term for row_terms in terms.values() for term in row_terms}
        options = [(s, row, term) for row in terms for term, s in self.scores[row].items()]
        threshold = _MIN_FOR_ROW
        for score, row, term in sorted(options, key=lambda option: -option[0]):
            if score < threshold:
                break
            if not (row.terms or terms[row] or term in claimed):
                terms[row] = (term,)
                claimed.add(term)
            if term in terms[row] and term in self.context.coefficients:
                threshold = MIN_TO_CONFIRM
        return {row: row_terms for row, row_terms in terms.items() if row_terms}

    def _fit_column(self, column: Column, candidate: Candidate, has_label: bool) -> ColumnFit:
        quantity, conventions = candidate.quantity, candidate.conventions
        matched = {
            row
            for row, cell in column.items()
            for match in self.matches[cell.number]
            if match.quantity == quantity and is_compatible(match, conventions)
        }
        mismatched = {
            row
            for row in column.keys() - matched
            if self.index.list_variants(self.terms[row], quantity)
        }
        distinct = {column[row].number.printed for row in matched}
        digits = sum(count_digits(printed, quantity) for printed in distinct)
        bonus = _LABEL_EVIDENCE if has_label and digits else 0
        evidence = digits + bonus - len(mismatched) - self.index.get_penalty(candidate)
        return ColumnFit(quantity, conventions, matched, mismatched, evidence)

    def _list_fits(self, column: Column, quantities: Sequence[str]) -> list[ColumnFit]:
        """Return a fit for each statistic that some cell matches, the best first."""
        # Without a label, brackets and the position after a term's name suggest the quantity.
        if not quantities and all(cell.number.bracket is not None for cell in column.values()):
            quantities = COEFFICIENT_QUANTITIES[1:]
        elif not quantities and all(row.terms and row.cells[0] is column[row] for row in column):
            quantities = ["estimate"]
        hypotheses = {
            (match.quantity, *match.conventions.items()): match
            for cell in column.values()
            for match in reversed(self.matches[cell.number])
        }.values()
        fits = [self._fit_column(column, one, one.quantity in quantities) for one in hypotheses]
        # A statistic that some rows lack has fewer mismatches, which must not favor it.
        fits.sort(key=lambda fit: fit.quantity not in COEFFICIENT_QUANTITIES)  # decides a tie
        return sorted(fits, key=lambda f: -f.evidence - 2 * len(f.matched) - 2 * len(f.mismatched))

    def choose_labels(self, columns: list[Column]) -> list[ColumnLabel]:
        """Return the labeling that agrees best with the values. A shifted one is discarded."""
        best_fits = [next(iter(self._list_fits(column, ())), None) for column in columns]
        known = {i: fit.quantity for i, fit in enumerate(best_fits) if fit and fit.is_identified}

        def count_agreements(labels: list[ColumnLabel]) -> int:
            return sum(known[i] in label.quantities for i in known if (label := labels[i].label))

        labels = max(geometry.list_labelings(self.table, columns), key=count_agreements)
        labeled = [quantity for index, quantity in known.items() if labels[index].label]
        quantities = {quantity for label, _ in labels if label for quantity in label.quantities}
        is_permutation = labels[0].is_ordinal and quantities.issuperset(labeled)
        is_shifted = 2 * count_agreements(labels) < len(labeled) and not is_permutation
        return [ColumnLabel(None)] * len(columns) if is_shifted else labels

    def identify_column(self, column: Column, heading: ColumnLabel) -> ColumnFit | None:
        """Values come first. Where they identify nothing, the label decides."""
        quantities = heading.label.quantities if heading.label else ()
        fits = self._list_fits(column, quantities)
        if fits and (not quantities or fits[0].is_identified):
            # Between the statistics of a coefficient, an unambiguous heading is binding.
            is_binding = {fits[0].quantity, *quantities[:1]} <= {*COEFFICIENT_QUANTITIES}
            if fits[0].quantity in quantities or not (heading.is_ordinal and is_binding):
                return fits[0]
        if labeled := [fit for fit in fits if fit.quantity in quantities]:
            return max(labeled, key=lambda fit: len(fit.matched))
        terms = [term for row in column for term in self.terms[row]]
        available = [
            quantity for quantity in quantities if self.index.list_variants(terms, quantity)
        ]
        # Only a term has one number of degrees of freedom that the label "df" could mean.
        if not available or (available[0] in COUNTS and available[0] != quantities[0]):
            return None
        return ColumnFit(available[0], {}, set(), set(column), 0)

    def identify_rows(self, columns: list[Column], fits: list[ColumnFit | None]) -> set[Row]:
        """Return the rows whose numbers, in the columns that have matches, are their term's."""
        matches, mismatches, all_mismatches = Counter[Row](), Counter[Row](), Counter[Row]()
        for column, fit in zip(columns, fits, strict=True):
            all_mismatches.update(fit.mismatched if fit else ())
            if fit and fit.matched and fit.evidence + len(fit.mismatched) > 1:
                mismatches.update(fit.mismatched)
                printed = {row: column[row].number.printed for row in fit.matched}
                matches.update(row for row in printed if count_digits(printed[row], fit.quantity))
        rows = {row for row in matches if mismatches[row] < max(matches[row], 2)}
        rows |= {row for row in self.terms if not all_mismatches[row]}
        # A row with nothing but one mismatch has only its name, which suffices once in a table.
        rest = [row for row in self.terms if row not in rows]
        if len(rest) == 1 and rest[0].terms and all_mismatches[rest[0]] == 1:
            rows.add(rest[0])
        # A row with another term's numbers is identified, and its name is the error.
        for row in (row for row in rest if row.terms):
            other_scores = (self.scores[row].get(term, 0) for term in self.context.coefficients)
            if max(other_scores) >= 2 * _MIN_FOR_ROW and not matches[row]:
                rows.add(row)
        return rows

    def is_regression_table(self, rows: set[Row]) -> bool:
        """Tables of contrasts or of several models have some of the fit's rows, but not these."""
        width = max((len(row.cells) for row in rows), default=0)
        row_count = sum(row in rows or len(row.cells) >= width for row in self.table.rows)
        terms = {term for row in rows for term in self.terms[row]}
        if terms == {WHOLE_MODEL}:
            return len(self.table.rows) == 1
        is_complete = terms.issuperset(self.context.coefficients)
        is_named = 2 * sum(bool(row.terms) for row in rows) >= len(rows)
        return 2 * len(rows) > row_count and (is_complete or is_named)
