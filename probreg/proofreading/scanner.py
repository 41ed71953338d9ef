"""Split a printout into lines and numbers. Each step preserves the character offsets."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, groupby, zip_longest
from typing import Self

from probreg.errors import InputError
from probreg.proofreading import labels

_NUMBER = re.compile(
    r"(<)?\s*([-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE](?:-\d{1,3}|\+?0?\d{1,2}))?)", re.ASCII
)
_RELATIVE_TOLERANCE = 1e-12  # digits beyond this are floating-point error
PROGRAM_TOLERANCE = 1e-9  # the same for another program, whose algorithm is unknown
type Span = tuple[int, int]

FILLER = "\x01"  # replaces markup without splitting a word or a cell
CELL_WIDTH = 10_000  # of each cell, in the horizontal positions of a delimited line
_MAX_TAB_WIDTH = 40
_TRANSLATION = str.maketrans('−–—‐‑│║┃⁻$"{}', "-----|||-" + FILLER * 4)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_LATEX = re.compile(
    r"\\\\(?:\[.*?\])?|\\(?:begin|end|c\w*(?:line|rule)\S*?|multicolumn|phantom|label|\w*space)"
    r"(?:\{(?:[^{}]|\{[^}]*\}+)*\}){1,2}|\\(?!bar|beta|sigma|times)[a-zA-Z]+|\\"
)
_CSV_COMMA = re.compile(r'(?:(?:[^\W\d]|["\)]),[-"\w.]|\.\d+,-?\d*\.)(?![^(\[]*[)\]])')
EQUATION = re.compile(r"[^=]+= *-? *[\d.,]+[^=\d]*\s(?:[-+] | -)[\d.][^=]*[^\W\d][^=]*")
_PERCENT = r"(\d\d(?:[.,]\d\d?)?)[ \x01]*%"
_LEVEL = re.compile(
    rf"(?:(?<=lower )|(?<=upper )){_PERCENT}"
    rf"|{_PERCENT}(?= ?(?:c\.?i|cl|conf|cred|(?:\w+ )?interv))",
    re.IGNORECASE,
)
_TAILS = re.compile(
    r"(?<![\d.])(\[0\.\d+|\d\d?(?:\.\d+)?[ \x01]*%)([^\d\n]+)(0\.\d+\]|\d\d(?:\.\d+)?[ \x01]*%)"
)


@dataclass(frozen=True)
class PrintedNumber:
    text: str
    value: float
    unit: float  # of the last digit
    is_bound: bool  # as in "< 0.001"
    is_after_dash: bool = False  # as in "0.2-0.5", where the dash may be a minus sign

    @classmethod
    def parse(cls, text: str) -> Self:
        """An empty `text`, as for a variable that the lasso drops, is exactly 0."""
        if not text.strip():
            return cls("a blank", 0.0, 0.0, False)
        if not (match := _NUMBER.fullmatch(text.strip().replace("−", "-"))):
            raise InputError(
                f"Cannot read the figure {text!r}. Write it with a decimal point and no grouping, "
                'as "1234.50", "1.5e-06" or "< 0.001".'
            )
        exponent = int(Decimal(match[2]).as_tuple().exponent)
        return cls(text.strip(), float(match[2]), 10.0**exponent, bool(match[1]))

    @cached_property
    def _significand(self) -> str:
        is_rounded = self.unit and self.value and not self.is_bound
        return str(round(abs(self.value) / self.unit)) if is_rounded else ""

    @property
    def digit_count(self) -> int:
        """The number of significant digits. It is 0 for a bound and for zero."""
        return len(self._significand)

    @property
    def trailing_zero_count(self) -> int:
        return self.digit_count - len(self._significand.rstrip("0"))

    @cached_property
    def max_error(self) -> float:
        """The largest error of a correct program, which may round twice and pad with zeros."""
        # The significant digits that programs keep before they pad, by the kind of number.
        kept_count = 2 if "e+" in self.text else 4 if self.unit >= 1 else 7
        padding = min(self.trailing_zero_count, max(self.digit_count - kept_count, 0))
        return 0.55 * self.unit * 10.0**padding + PROGRAM_TOLERANCE * abs(self.value)

    def matches(self, value: float, unit_multiplier: float = 1) -> bool:
        """Return whether `value` rounds to this number, or satisfies this bound."""
        if self.is_bound:
            # A positive bound means too small to print, which excludes negative values.
            return 0 <= value < self.value or value < self.value <= 0
        tolerance = unit_multiplier * self.unit / 2 + _RELATIVE_TOLERANCE * abs(self.value)
        return abs(value - self.value) <= tolerance

    def describe_rounding_error(self, value: float) -> str | None:
        """Name the incorrect rounding of `value` that gives this number, if there is one."""
        if not self.digit_count:
            return None
        if value * self.value > 0 and 0 <= abs(value) - abs(self.value) < self.unit:
            return "truncated, not rounded"
        is_padded = self.trailing_zero_count and self.matches(value, 10)
        return "rounded to one digit fewer" if is_padded else None

    def format_value(self, value: float, extra_decimals: int = 0) -> str:
        """Format `value` with this number's decimals."""
        decimals = -Decimal(repr(self.unit)).adjusted() + extra_decimals
        is_fixed_point = self.unit and 0 <= decimals < 9
        return f"{value:.{decimals}f}" if is_fixed_point else f"{value:.{6 + extra_decimals}g}"

    def format_correction(self, value: float) -> str:
        """As `format_value`, but with 3 significant digits if that would show fewer."""
        if self.is_bound or abs(value) < min(100 * self.unit, abs(self.value) / 10):
            return f"{value:.3g}"
        if 0 < self.unit < 1e-8:
            return f"{value:.{max(self.digit_count, 3)}g}"
        return self.format_value(value)


@dataclass(frozen=True, eq=False)
class Number:
    printed: PrintedNumber
    line: int  # of the printout, from 1
    column: int  # the offset in that line
    span: Span  # the offsets in `Line.text`
    position: Span  # horizontal, for comparison with other lines
    bracket: int | None  # the offset of the bracket that encloses it
    tag: str | None = None  # the quantity that the text around it names


@dataclass(frozen=True)
class Line:
    text: str  # without markup, ignored text and tagged numbers
    numbers: list[Number]
    levels: list[float]  # the confidence levels that it states
    delimiters: list[int]  # the offsets of the cell delimiters
    is_aligned: bool  # whether offsets can be compared with those of other lines

    def locate_span(self, start: int, end: int) -> Span:
        """Convert offsets to a horizontal position."""
        if self.is_aligned:
            return start, end
        cell_index = bisect_right(self.delimiters, start)
        cell_start = self.delimiters[cell_index - 1] if cell_index else 0
        offset = CELL_WIDTH * cell_index + len(
            re.findall(r"\d[\d.,]*", self.text[cell_start:start])
        )
        return offset, offset + 1


def split_lines(text: str) -> list[str]:
    """Align tab-separated cells, and replace control characters with spaces."""
    rows = [line.split("\t") for line in text.splitlines()]
    columns = zip_longest(*(row[:-1] for row in rows if len(row) > 1), fillvalue="")
    widths = [min(max(map(len, column)), _MAX_TAB_WIDTH) for column in columns]
    lines = ("  ".join([*map(str.ljust, row[:-1], widths, strict=False), row[-1]]) for row in rows)
    return ["".join(c if c.isprintable() else " " for c in line).rstrip() for line in lines]


def scan_lines(lines: list[str]) -> list[Line]:
    text = "\n".join(lines)
    line_starts = [0, *accumulate(len(line) + 1 for line in lines)]
    # A LaTeX row continues on the next line after "&".
    texts = [_remove_markup(line) for line in text.replace("&\n", "& ").split("\n")]
    pattern, offset = _compile_number_pattern(_detect_decimal_mark("\n".join(texts))), 0
    scanned = []
    for _, group in groupby(texts, key=lambda line: line.count("|") > 1):
        block = list(group)
        is_ragged = len(set(map(len, block))) > 1
        for line_text in block:
            line, masked, tags = _parse_line(line_text, is_ragged)
            for match, printed in _iter_numbers(masked, pattern):
                start, index = match.start(), bisect_right(line_starts, offset + match.start())
                bracket = re.search(r"[(\[][^()\[\]]*$", masked[max(start - 40, 0) : start])
                line.numbers.append(
                    Number(
                        printed,
                        line=index,
                        column=offset + start - line_starts[index - 1],
                        span=match.span(),
                        position=line.locate_span(*match.span()),
                        bracket=start - len(bracket[0]) if bracket else None,
                        tag=tags.get(start),
                    )
                )
            scanned.append(line)
            offset += len(line_text) + 1
    return scanned


def _fill_match(match: re.Match[str], filler: str = FILLER) -> str:
    return filler * len(match[0])


def _remove_markup(line: str) -> str:
    line = re.sub(r"\$[-−]\$", "  -", re.sub(r"\|([tzTZ])\|", r"/\1/", line))
    line = line.replace("|", FILLER) if line.count("&") > 1 else line
    line = _LATEX.sub(_fill_match, line)
    if _CSV_COMMA.search(line) and not re.search(r"[|&]|\S  +\S| ~ ", line):
        line = re.sub(r'"[^"]*"|,(?![^(\[]*[)\]])', lambda m: "&" if m[0] == "," else m[0], line)
    line = labels.IGNORED.sub(lambda match: _fill_match(match, " "), line.translate(_TRANSLATION))
    return re.sub(r"- (?=[\d.])", " -", line) if EQUATION.fullmatch(line) else line


def _parse_line(text: str, is_ragged: bool) -> tuple[Line, str, dict[int, str]]:
    """Return the line, its text with only the digits of numbers, and the tags by offset."""
    levels = [float((m[1] or m[2]).replace(",", ".")) / 100 for m in _LEVEL.finditer(text)]

    def replace_tails(match: re.Match[str]) -> str:
        low, high = (float(re.sub(r"[^\d.]", "", match[group])) for group in (1, 3))
        scale = 100 if "%" in match[1] else 1
        if abs(low + high - scale) > 1e-9 or low >= high:
            return match[0]
        levels.append((high - low) / scale)
        return "lo".ljust(len(match[1]), FILLER) + match[2] + "hi".ljust(len(match[3]), FILLER)

    text = _TAILS.sub(replace_tails, _LEVEL.sub(_fill_match, text))
    tags, tagged = dict[int, str](), []
    for pattern in labels.TAGGED:
        for match in pattern.finditer(text):
            tags |= {match.start(quantity): quantity for quantity in match.groupdict()}
            tagged.append(match)
        text = pattern.sub(_fill_match, text)
    masked = labels.NAMES.sub(lambda match: _fill_match(match, "_"), text)
    for match in tagged:
        masked = masked[: match.start()] + match[0].replace(",", ";") + masked[match.end() :]
    delimiters = [match.start() for match in re.finditer(r"[|&]", text)]
    is_aligned = "&" not in text and not (is_ragged and len(delimiters) > 1)
    levels = [round(level, 6) for level in levels if level]
    return Line(text, [], levels, delimiters, is_aligned), masked, tags


def _detect_decimal_mark(text: str) -> str:
    """Return the mark that more numbers require. 1,234 and 1.234 count only in a tie."""

    def count_votes(mark: str) -> tuple[int, int]:
        parts = re.findall(rf"(?<![\w.,])(?<!F\()[\d.,]*?(\d*)[{mark}](\d+)(?![.,]?\d)", text)
        return sum(len(tail) != 3 or head in ("", "0") for head, tail in parts), len(parts)

    return max(".,", key=count_votes)


def _compile_number_pattern(mark: str) -> re.Pattern[str]:
    separator = "," if mark == "." else "."
    integer = rf"[1-9]\d{{0,2}}(?:[{separator}]\d{{3}}){{1,6}}(?!\d)|\d{{1,40}}|(?=[{mark}]\d)"
    return re.compile(
        rf"(?P<bound>[<≤]=?[ \x01]*)?(?<![\w.])(?P<integer>[-+]?(?>{integer}))"
        rf"(?:[{mark}](?P<fraction>\d{{1,40}}+))?+(?:\.?[eE](?P<exponent>[-+]? {{0,2}}\d{{1,3}})"
        r"|[ \x01]*(?:[×x·]|times)[ \x01]*10\^?\x01?(?P<power>-?[\d⁰¹²³⁴⁵⁶⁷⁸⁹]{1,3}))?"
        r"(?P<percent>\x01?%)?(?(fraction)(?!\.?\d)|(?!\w|\.\w))",
        re.ASCII,
    )


def _iter_numbers(
    text: str, pattern: re.Pattern[str]
) -> Iterator[tuple[re.Match[str], PrintedNumber]]:
    for match in pattern.finditer(text):
        power = (match["exponent"] or match["power"] or "0").translate(_SUPERSCRIPTS)
        exponent = int(power.replace(" ", "")) - (2 if match["percent"] else 0)
        if exponent < 100:
            digits = f"{re.sub('[.,]', '', match['integer'])}.{match['fraction'] or ''}"
            bound = "<" if match["bound"] else ""
            printed = PrintedNumber.parse(f"{bound}{digits}e{max(exponent, -999)}")
            is_after_dash = bool(
                re.fullmatch(r"\d-", text[max(match.start() - 2, 0) : match.start()])
            )
            yield (
                match,
                replace(printed, text=match[0].replace(FILLER, ""), is_after_dash=is_after_dash),
            )
