"""Check the numbers that stand outside tables, which only their labels identify."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from probreg.proofreading.candidates import Candidate
from probreg.proofreading.labels import CONTEXT, Label
from probreg.proofreading.matching import (
    CONFIRMED,
    COUNTS,
    WHOLE_MODEL,
    CandidateIndex,
    Check,
    check_number,
    choose_conventions,
    is_compatible,
    is_match,
)
from probreg.proofreading.scanner import Line, Number

_MAX_LINE_DISTANCE = 5
_DEGREES_OF_FREEDOM = ("df_model", "df_resid")
_CRITERIA = "AIC and BIC"


def check_lone_numbers(
    runs: Iterable[tuple[Label, list[Number]]],
    lines: Sequence[Line],
    skipped: set[Number],
    index: CandidateIndex,
    table_checks: Mapping[Number, Check],
) -> dict[Number, Check]:
    """`runs` has each label with the numbers after it. `skipped` are those of other models."""
    labels, ambiguous = dict[Number, Label](), set[Number]()
    for label, run in runs:
        numbers = [number for number in run if number not in skipped]
        numbers = [number for number in numbers if number.bracket is None] or numbers
        labels |= dict.fromkeys(numbers, label)
        ambiguous.update(numbers if len(numbers) > 1 else ())
    for number in (number for line in lines for number in line.numbers if number not in skipped):
        if number.tag:
            labels[number] = Label((number.tag,), is_specific=number.tag not in CONTEXT)
    expected = {
        number: [c for one in label.quantities for c in index.list_expected([WHOLE_MODEL], one, {})]
        for number, label in labels.items()
    }
    matches = {n: [c for c in expected[n] if is_match(n.printed, c)] for n in labels}
    matched_lines = {
        (match.quantity, number.line)
        for number in labels
        for match in matches[number]
        # A short number matches one of the rarer conventions by chance.
        if number.printed.digit_count > 2
        or match.quantity in COUNTS
        or not index.get_penalty(match)
    }
    for number, (verdict, candidate, _) in table_checks.items():
        if (
            candidate
            and verdict == CONFIRMED
            and not (candidate.term and candidate.quantity != "t")
        ):
            matched_lines.add((candidate.quantity, number.line))
    # A line on which neither F nor its degrees of freedom are the fit's reports another test.
    other_tests = {
        number.line
        for number in labels
        if number.tag in _DEGREES_OF_FREEDOM and not matches[number]
        if matched_lines.isdisjoint((one, number.line) for one in CONTEXT["df_resid"]["same_line"])
    }
    counts = Counter(label.quantities for label in labels.values())
    tag_counts = Counter((number.tag, number.printed) for number in labels)
    line_counts = Counter(number.line for number in labels)
    conventions = choose_conventions([*matches.values()], {_CRITERIA: index.choices[_CRITERIA]})
    matched_quantities, checks = {quantity for quantity, _ in matched_lines}, dict[Number, Check]()
    for number, label in labels.items():
        candidates = expected[number]
        if counts[("aic",)] == counts[("bic",)] == 1:
            candidates = [c for c in candidates if is_compatible(c, conventions)]
        variants = [c for one in label.quantities for c in index.list_variants([WHOLE_MODEL], one)]
        check = check_number(number.printed, candidates, variants)
        if check.candidate is None:
            continue
        is_exclusive = len(label.quantities) == 1 or line_counts[number.line] == 1
        is_identified = label.is_specific or (
            number.line not in other_tests
            and _has_context(number, check.candidate, matched_lines, is_exclusive)
        )
        if check.verdict == CONFIRMED:
            is_informative = number.printed.digit_count > 1 and not number.tag
            checks |= {number: check} if is_identified or is_informative else {}
        elif is_identified and number not in ambiguous:
            # A statistic that is also printed correctly belongs to another model or test here.
            is_repeated = check.candidate.quantity in matched_quantities and not matches[number]
            # One model prints its df twice, so a wrong df is another's only if it repeats too.
            is_repeated &= not number.tag or tag_counts[number.tag, number.printed] > 1
            checks |= {} if is_repeated else {number: check}
    return checks


def _has_context(
    number: Number, candidate: Candidate, matched_lines: set[tuple[str, int]], is_exclusive: bool
) -> bool:
    """A label of several meanings takes context from other lines only if it is alone on its own."""
    rule = CONTEXT.get(candidate.quantity, {})
    offsets = range(-_MAX_LINE_DISTANCE, _MAX_LINE_DISTANCE + 1) if is_exclusive else ()
    required = [(quantity, number.line) for quantity in rule.get("same_line", ())]
    required += [
        (one, number.line + offset) for one in rule.get("nearby", ()) for offset in offsets
    ]
    return not matched_lines.isdisjoint(required)
