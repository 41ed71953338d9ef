"""`proofread` and its result: a verdict on every number, and the printout marked."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from probreg.errors import InputError, quote_names
from probreg.proofreading.checking import PrintoutChecks, check_printout
from probreg.proofreading.identification import select_fit
from probreg.proofreading.matching import CONFIRMED, COUNTS, REFUTED, UNRECOGNIZED, Check
from probreg.proofreading.scanner import Number, split_lines
from probreg.reconciliation.fit_group import FitGroupResult
from probreg.reporting.result import TabularResult

MAX_CHARACTER_COUNT, MAX_LINE_LENGTH = 50_000, 1_000
_MARKS = {REFUTED: "✗", UNRECOGNIZED: "?", CONFIRMED: "✓"}  # a line gets the first that applies


@dataclass(frozen=True, eq=False, repr=False)
class Proofreading(TabularResult):
    """The verdict on each number of a printout, as `proofread` returns it.

    Attributes
    ----------
    table : DataFrame
        line, printed, quantity, term, computed, verdict and explanation.
    ok : bool
        No number is refuted, at least half are confirmed (not only counts), and the printout has
        no coefficient or covariance type that the fit lacks.
    listing : str
        The printout, marked.

    Examples
    --------
    >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
    >>> pr.proofread("R-squared: 0.914", fit).listing
    '1 ✓ R-squared: 0.914'
    """

    _ok: bool
    displayed_tables = ("verdicts",)

    @property
    def ok(self) -> bool:
        return self._ok


def proofread(text: str, fit: FitGroupResult) -> Proofreading:
    """Check every number in a program's printout or a book's table, at the digits printed.

    Parameters
    ----------
    text : str
        The printout itself, of up to 50,000 characters.
    fit : Fit or Comparison
        The model and the data that it should be of. Any back end will do.

    Returns
    -------
    Proofreading
        It prints as the printout, marked. `table` gives each number's verdict: confirmed, refuted
        or unrecognised. `tables["conventions"]` names the divisor, level and the like.

    Examples
    --------
    >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="ols")
    >>> result = pr.proofread("Constant  -44.13 (6.11)\\nAIRFLOW  1.20 (0.10)", fit)
    >>> result.table["verdict"].tolist()
    ['confirmed', 'confirmed', 'refuted', 'confirmed']
    """
    backend_fit = select_fit(fit, "proofread takes the printout")
    lines = split_lines(_require_text(text))
    design = backend_fit.design
    design.require_maximum()
    numbers, result = check_printout(lines, backend_fit)
    other_models = dict.fromkeys(result.other_models, Check(UNRECOGNIZED, None, "of another model"))
    checks = dict.fromkeys(numbers, Check(UNRECOGNIZED)) | result.checks | other_models
    counts = Counter(check.verdict for check in checks.values())
    tally = {f"{one} ({_MARKS[one]})": counts[one] for one in (CONFIRMED, REFUTED, UNRECOGNIZED)}
    tables = {
        "figures": _tabulate_checks(checks),
        "verdicts": pd.DataFrame([tally]),
        "conventions": pd.DataFrame(result.conventions, columns=["topic", "convention"]),
    }
    failures = list(_iter_failures(result, counts))
    summary = f"Confirmed as printed: {counts[CONFIRMED]} of {len(checks)} numbers."
    summary += " The rest were not checked." if counts[UNRECOGNIZED] else ""
    notes = [*(failures or [summary]), *_iter_notes(result)]
    if failures and not design.has_rows:
        notes.append("The fit has kept no rows, so robust errors and residuals were not tried.")
    title = f"A printout against {design.encoder.description}"
    marked_text = "\n".join(_mark_lines(lines, checks))
    return Proofreading(title, tables, tuple(notes), not failures, listing=marked_text)


def _require_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(
            f"proofread takes the printout as text, not as a {type(text).__name__}. Pass "
            "str(results.summary()), or for a file Path(name).read_text()."
        )
    line_length = max(map(len, text.splitlines()), default=0)
    if len(text) > MAX_CHARACTER_COUNT or line_length > MAX_LINE_LENGTH:
        raise InputError(
            f"The printout exceeds the limit of {MAX_CHARACTER_COUNT:,} characters, or of "
            f"{MAX_LINE_LENGTH:,} in a line. Pass only the part that is about this model."
        )
    return text


def _tabulate_checks(checks: Mapping[Number, Check]) -> pd.DataFrame:
    rows = [
        (
            number.line,
            number.printed.text,
            candidate.quantity if candidate else "",
            (candidate.term or "") if candidate else "",
            candidate.value if candidate else math.nan,
            verdict,
            explanation,
        )
        for number, (verdict, candidate, explanation) in checks.items()
    ]
    columns = ["line", "printed", "quantity", "term", "computed", "verdict", "explanation"]
    return pd.DataFrame(rows, columns=columns)


def _iter_failures(result: PrintoutChecks, counts: Counter[str]) -> Iterator[str]:
    """Yield a message for each condition of `ok` that does not hold."""
    matches = (check.candidate for check in result.checks.values() if check.verdict == CONFIRMED)
    number_count = counts.total() - len(result.other_models)
    advice = "Check that the printout is of this formula, these rows and these weights."
    if counts[REFUTED]:
        yield f"Refuted: {counts[REFUTED]} of {counts.total()} numbers."
        if counts[REFUTED] > max(counts[CONFIRMED] / 2, 2):
            yield advice
    elif not any(match and match.quantity not in COUNTS for match in matches):
        yield f"Nothing could be checked: no number is identified as the fit's. {advice}"
    elif 2 * counts[CONFIRMED] < number_count:
        yield f"Fewer than half are confirmed: {counts[CONFIRMED]} of {number_count}. {advice}"
    if result.missing_terms:
        yield (
            f"The fit has no coefficient that matches {quote_names(result.missing_terms)}. Check "
            "the formula and the coding of the terms."
        )
    if result.unavailable_covariance:
        yield (
            f"The printout states {' or '.join(result.unavailable_covariance)} standard errors, "
            "which were not checked. Fit the model with the same errors= and cluster=."
        )


def _iter_notes(result: PrintoutChecks) -> Iterator[str]:
    if result.inferred_terms:
        pairs = (f"{name} for {term}" for name, term in result.inferred_terms.items())
        yield f"Identified by the numbers alone: {'; '.join(pairs)}."
    if result.conventions:
        yield f"It follows: {'; '.join(': '.join(pair) for pair in result.conventions)}."


def _mark_lines(lines: Sequence[str], checks: Mapping[Number, Check]) -> Iterator[str]:
    by_line, width = defaultdict(list), len(str(len(lines)))
    for number, check in checks.items():
        by_line[number.line].append((number, check))
    for index, line in enumerate(lines, 1):
        verdicts = {check.verdict for _, check in by_line[index]}
        mark = next((mark for verdict, mark in _MARKS.items() if verdict in verdicts), " ")
        yield f"{index:>{width}} {mark} {line}".rstrip()
        for number, (verdict, _, explanation) in by_line[index]:
            if verdict == REFUTED or (verdict == UNRECOGNIZED and len(verdicts) > 1):
                carets = "^" * (number.span[1] - number.span[0])
                yield f"{' ' * (width + 3 + number.column)}{carets} {explanation or verdict}"
