"""Group a printout's numbers into the rows of tables, and into lone numbers with labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from typing import NamedTuple

from probreg.proofreading.labels import Label, find_trailing_label, get_label, split_heading
from probreg.proofreading.scanner import CELL_WIDTH, EQUATION, FILLER, Line, Number, Span
from probreg.proofreading.term_names import TermNames

COEFFICIENT_QUANTITIES = ("estimate", "std_error", "t", "p_value", "lower", "upper")
# Between two numbers of one row: punctuation, a footnote mark or an empty cell.
_SEPARATOR = re.compile(r"[\W_]*(?:(?:[a-dB]|NA|NaN|nan|n\.?s|to)\b[^\w=:]*)*")
_CELL = re.compile(r"[^\s|&,;]+(?:,? [^\s|&,;]+)*")
_MAX_HEADING_LINES, _MAX_CONTINUATION_LINES = 3, 6


class Cell(NamedTuple):
    number: Number
    position: Span
    layer: int = 0  # above 0 for a number that is printed under another
    label: Label | None = None  # as in "SE = 0.5"


@dataclass(eq=False)
class Row:
    name: str
    terms: tuple[str, ...]  # that the name denotes
    cells: list[Cell]


class Heading(NamedTuple):
    text: str
    position: Span


@dataclass(eq=False)
class Table:
    headings: list[list[Heading]]  # by line, from the top
    levels: list[float]  # the confidence levels that the headings state
    rows: list[Row] = field(default_factory=list)
    # The labeled numbers up to the next table. A label has several if models stand side by side.
    footers: list[tuple[Label, list[Number]]] = field(default_factory=list)


class _Segment(NamedTuple):
    """Consecutive numbers of a line, and the text before them."""

    start: int
    label_start: int
    label: Label | None
    numbers: list[Number]


def parse_tables(lines: Sequence[Line], names: TermNames) -> list[Table]:
    tables, heading_lines = [Table([], [])], list[Line]()
    anchors: list[tuple[Row, Cell]] = []  # the last rows' cells, which the next line may continue
    names_in_table: set[tuple[str, ...]] = set()
    group, is_after_gap, starts_table = "", False, False
    for line in lines:
        segments = list(_split_segments(line))
        rows = _parse_rows(line, segments, heading_lines[-1:], group, names)
        if not rows and len(segments) == 1 and _is_error_line(line, segments[0], len(anchors)):
            rows = [Row("", (), [Cell(number, number.position) for number in segments[0].numbers])]
        in_rows = {cell.number for row in rows for cell in row.cells}
        footers = [part for part in segments if part.label and in_rows.isdisjoint(part.numbers)]
        text = line.text[: segments[0].label_start] if segments else line.text
        if len(rows) == 1 and _continue_rows(rows[0], anchors):
            pass
        elif rows:
            if starts_table or (rows[0].terms and rows[0].terms[:1] in names_in_table):
                names_in_table = set()
                tables.append(_start_table(heading_lines, tables[-1]))
            tables[-1].rows += rows
            names_in_table |= {row.terms[:1] for row in rows}
            # The unlabeled integers before a row's cells are its index, or a part of its name.
            start = min(number.span for number in in_rows)
            for number in (n for part in segments if part not in footers for n in part.numbers):
                if number.span < start and number.printed.unit == 1:
                    line.numbers.remove(number)
            anchors = [(row, cell) for row in rows for cell in row.cells]
            heading_lines, is_after_gap, starts_table = [], False, False
        elif re.search(r"[^\W_]", text) or line.levels:
            heading_lines.append(replace(line, text=text))
            headings = _split_headings(heading_lines[-1])
            group, anchors = text.strip(" |&"), []
            is_names = all(names.find_terms(heading.text) for heading in headings)
            is_heading = len(headings) > 1 or is_after_gap or bool(get_label(text))
            starts_table |= is_heading and not is_names
        elif not line.text.strip():
            is_after_gap = True
        tables[-1].footers += [(part.label, part.numbers) for part in footers if part.label]
    return tables


def _is_error_line(line: Line, segment: _Segment, cell_count: int) -> bool:
    """Return whether the line is labeled as the standard errors of the `cell_count` cells above."""
    label = get_label(line.text[: segment.numbers[0].span[0]])
    return bool(label and "std_error" in label.quantities and len(segment.numbers) == cell_count)


def _start_table(heading_lines: list[Line], previous: Table) -> Table:
    """A table that starts because a row name repeats shares the previous table's headings."""
    if not (heading_lines := heading_lines[-_MAX_HEADING_LINES:]):
        return Table(previous.headings, previous.levels)
    levels = [level for line in heading_lines for level in line.levels]
    return Table([_split_headings(line) for line in heading_lines], levels)


def _split_headings(line: Line) -> list[Heading]:
    headings: list[Heading] = []
    for cell in _CELL.finditer(line.text):
        spans = split_heading(cell[0], allow_stub=not headings) or [(0, len(cell[0]))]
        for start, end in spans:
            low, high = line.locate_span(cell.start() + start, cell.start() + end)
            if not line.is_aligned:
                low -= low % CELL_WIDTH
                high = low + CELL_WIDTH
            elif len(spans) == 1 and len(line.delimiters) > 1:  # it heads its whole cell
                low = max((offset for offset in line.delimiters if offset < low), default=low)
                high = min((offset for offset in line.delimiters if offset >= high), default=high)
            if re.search(r"[^\W_]", text := cell[0][start:end].replace(FILLER, "")):
                headings.append(Heading(text, (low, high)))
    return headings


def _split_segments(line: Line) -> Iterator[_Segment]:
    segment, end = None, 0
    for number in (number for number in line.numbers if not number.tag):
        gap = line.text[end : number.span[0]]
        if segment is None or not _SEPARATOR.fullmatch(gap):
            if segment:
                yield segment
            label_start, label = find_trailing_label(gap)
            segment = _Segment(end, end + (label_start if label else len(gap)), label, [])
        segment.numbers.append(number)
        end = number.span[1]
    if segment:
        yield segment


def _parse_rows(
    line: Line, segments: list[_Segment], above: list[Line], group: str, names: TermNames
) -> list[Row]:
    if not segments:
        return []
    numbers = [number for segment in segments for number in segment.numbers]
    if row_names := _find_transposed_names(line, numbers, above, names):
        # An equation, or names over their numbers: each number is a row of one column.
        return [
            Row(name, names.find_terms(name), [Cell(number, (0, 1))])
            for name, number in zip(row_names, numbers, strict=True)
        ]
    for index, segment in enumerate(segments):
        name = line.text[: segment.label_start]
        is_estimate = segment.label and "estimate" in segment.label.quantities
        if is_estimate and "=" in line.text[segment.label_start : segment.numbers[0].span[0]]:
            cells = [  # as in "x: b = 3.4, SE = 0.5"
                Cell(number, (0, 1), layer, label)
                for layer, (number, label) in enumerate(_iter_inline(segments[index:]))
            ]
            return [Row(name.strip(" :,("), names.find_terms(name), cells)]
    # The row is the longest segment before the first labeled statistic.
    rows = takewhile(bool, (_parse_row(line, segment, group, names) for segment in segments))
    return sorted(filter(None, rows), key=lambda row: len(row.cells))[-1:]


def _iter_inline(segments: list[_Segment]) -> Iterator[tuple[Number, Label | None]]:
    for _, _, label, numbers in segments:
        if label and not set(label.quantities) & {*COEFFICIENT_QUANTITIES, "beta"}:
            return
        yield from ((number, label) for number in numbers)


def _parse_row(line: Line, segment: _Segment, group: str, names: TermNames) -> Row | None:
    def find_terms(end: int) -> tuple[str, ...]:
        """The line above, `group`, may name the factor whose level is the row's name."""
        text = line.text[segment.start : end].strip()
        is_named = bool(re.search(r"\w", text))
        return names.find_terms(text) or (names.find_terms(f"{group} {text}") if is_named else ())

    numbers, (end, level_end) = segment.numbers, segment.numbers[0].span
    terms = find_terms(end)
    # An integer after the name may be a factor's level, or the term's degrees of freedom.
    if len(numbers) > 1 and numbers[0].printed.unit == 1 and names.columns.keys().isdisjoint(terms):
        if (level_terms := find_terms(level_end)) and not terms:
            numbers, end = numbers[1:], level_end
        terms += level_terms
    if segment.label and not terms:
        return None
    name = line.text[segment.start : end].replace(FILLER, "").strip(" |&,;:[*").rstrip(" (")
    return Row(name, terms, [Cell(number, number.position) for number in numbers])


def _find_transposed_names(
    line: Line, numbers: list[Number], above: list[Line], names: TermNames
) -> list[str]:
    ends = [*(number.span[0] for number in numbers[1:]), len(line.text)]
    gaps = [line.text[number.span[1] : end] for number, end in zip(numbers, ends, strict=True)]
    if EQUATION.fullmatch(line.text):
        return [gap.strip(" +-*×·.,") or "Intercept" for gap in gaps]
    label = get_label(name := line.text[: numbers[0].span[0]])
    is_unnamed = "estimate" in label.quantities if label else not name.strip()
    if above and is_unnamed and not re.search(r"[^\W\d_eE]", line.text[len(name) :]):
        for pattern in (r"\S+", _CELL):
            words = re.findall(pattern, above[0].text)
            if len(words) == len(numbers) <= 2 * sum(bool(names.find_terms(w)) for w in words):
                return words
    return []


def _continue_rows(row: Row, anchors: list[tuple[Row, Cell]]) -> bool:
    """Attach the numbers of a row with no name to the cells above. Return whether they fit."""
    numbers = [cell.number for cell in row.cells]
    is_bracketed = all(number.bracket is not None for number in numbers)
    if row.name or not anchors or not anchors[0][0].name:
        return False
    if numbers[0].line - anchors[0][1].number.line > _MAX_CONTINUATION_LINES:
        return False
    if not is_bracketed and len(numbers) != len(anchors):
        return False
    entries = [list(entry) for _, entry in groupby(numbers, lambda n: n.bracket or n.span)]
    for index, entry in enumerate(entries):
        distances = [
            measure_distance(cell.number.position, entry[0].position) for _, cell in anchors
        ]
        parent, anchor = anchors[
            index if len(entries) == len(anchors) else distances.index(min(distances))
        ]
        for number in entry:
            stack = [cell for cell in parent.cells if cell.position == anchor.position]
            cell = Cell(number, anchor.position, len(stack))
            parent.cells.insert(parent.cells.index(stack[-1]) + 1, cell)
    return True


def measure_distance(first: Span, second: Span) -> int:
    """Return the gap between two positions, which is negative if they overlap."""
    return max(first[0], second[0]) - min(first[1], second[1])
