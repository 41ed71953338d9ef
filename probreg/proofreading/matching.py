"""Match printed numbers with candidate statistics, and weigh each match as evidence."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from probreg.linalg.arrays import EPSILON
from probreg.proofreading.candidates import Candidate, Conventions
from probreg.proofreading.scanner import PROGRAM_TOLERANCE, PrintedNumber

CONFIRMED, REFUTED, UNRECOGNIZED = "confirmed", "refuted", "unrecognised"
WHOLE_MODEL = ""  # the term of the statistics that belong to no term
COUNTS = ("n", "n_dropped", "df", "df_model", "df_resid")
_MODEL_INDEPENDENT = (*COUNTS, "mean_y", "sd_y")  # many models and tables share them
_DESIGN_ONLY = ("vif", "tolerance")  # simple fractions in a balanced design
_SENSITIVE = ("p_value", "f_p_value", "f_statistic")
_EPSILON_BOUNDS = (2e-16, 2.2e-16)  # machine epsilon, rounded down


class Check(NamedTuple):
    verdict: str
    candidate: Candidate | None = None
    explanation: str = ""


def is_match(printed: PrintedNumber, candidate: Candidate) -> bool:
    """Compare at the digits printed, allowing for double rounding and for padding with zeros."""
    value = abs(candidate.value) if printed.is_after_dash else candidate.value
    error = abs(value - printed.value) - candidate.tolerance
    if printed.is_bound:
        limit = EPSILON if printed.value in _EPSILON_BOUNDS else printed.value
        return (
            printed.matches(candidate.value) or 0 <= candidate.value < limit + candidate.tolerance
        )
    return error <= printed.max_error


def is_compatible(candidate: Candidate, conventions: Conventions) -> bool:
    return all(conventions.get(key, value) == value for key, value in candidate.conventions.items())


def count_digits(printed: PrintedNumber, quantity: str) -> int:
    """Return the digits of a match that are evidence for this model."""
    is_small_integer = printed.unit == 1 and printed.digit_count < 3  # as likely a count
    return 0 if is_small_integer or quantity in _MODEL_INDEPENDENT else printed.digit_count


def check_number(
    printed: PrintedNumber, expected: Sequence[Candidate], alternatives: Iterable[Candidate] = ()
) -> Check:
    """Confirm or refute an identified number. `alternatives` can explain a mismatch."""
    if not expected:
        return Check(UNRECOGNIZED)
    if match := next((candidate for candidate in expected if is_match(printed, candidate)), None):
        return Check(CONFIRMED, match, match.formula)
    value = expected[0].value
    explanation = f"should be {printed.format_correction(value)}, {expected[0].formula}"
    if rounding_error := printed.describe_rounding_error(value):
        explanation += f"; it looks {rounding_error}"
    elif printed.digit_count > 2:
        formulas = [other.formula for other in alternatives if printed.matches(other.value)]
        explanation += f"; it is {formulas[0]}" if formulas else ""
    return Check(REFUTED, expected[0], explanation)


def choose_conventions(
    matches: Sequence[Sequence[Candidate]], choices: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Choose for each category the first choice under which the most numbers have a match."""
    chosen: dict[str, str] = {}

    def count_matches(conventions: Conventions) -> int:
        return sum(any(is_compatible(match, conventions) for match in row) for row in matches)

    for category, options in choices.items():
        chosen[category] = max(options, key=lambda x: count_matches(chosen | {category: x}))
    return chosen


class CandidateIndex:
    """Candidates by term and by value. Earlier candidates are the more usual conventions."""

    def __init__(self, candidates: Iterable[Candidate], relative_error: float) -> None:
        self._by_term: dict[str, dict[str, list[Candidate]]] = defaultdict(dict)
        self._ranks: dict[Candidate, int] = {}
        choices: dict[str, dict[str, None]] = defaultdict(dict)
        for candidate in candidates:
            if not math.isnan(candidate.value):
                # Inverting a covariance for F, and a small p-value, magnify the relative error.
                error = relative_error * (1000 if candidate.quantity in _SENSITIVE else 1)
                if error > PROGRAM_TOLERANCE and math.isfinite(candidate.value):
                    candidate = replace(candidate, tolerance=error * abs(candidate.value))
                by_quantity = self._by_term[candidate.term or WHOLE_MODEL]
                variants = by_quantity.setdefault(candidate.quantity, [])
                variants.append(candidate)
                self._ranks[candidate] = len(variants)
                for category, choice in candidate.conventions.items():
                    choices[category][choice] = None
        self.choices = {category: list(options) for category, options in choices.items()}
        self._sorted = sorted(self._ranks, key=lambda candidate: candidate.value)
        self._values = [candidate.value for candidate in self._sorted]

    def has_term(self, term: str) -> bool:
        return bool(self._by_term.get(term))

    def list_variants(self, terms: Iterable[str], quantity: str) -> list[Candidate]:
        """Return the definitions of `quantity` and the known errors in computing it."""
        return [variant for term in terms for variant in self._by_term[term].get(quantity, ())]

    def list_expected(
        self, terms: Iterable[str], quantity: str, conventions: Conventions
    ) -> list[Candidate]:
        variants = self.list_variants(terms, quantity)
        return [v for v in variants if not v.is_known_error and is_compatible(v, conventions)]

    def find_matches(self, printed: PrintedNumber, terms: Sequence[str]) -> list[Candidate]:
        groups = (variants for term in terms for variants in self._by_term[term].values())
        candidates = (candidate for variants in groups for candidate in variants)
        return [c for c in candidates if not c.is_known_error and is_match(printed, c)]

    def get_penalty(self, candidate: Candidate) -> float:
        """Return the digits of evidence that trying the earlier conventions has used up."""
        return math.log10(self._ranks[candidate])

    def score_terms(self, numbers: Iterable[PrintedNumber]) -> dict[str, float]:
        """Return each term's evidence in digits, from the numbers that match no other term."""
        scores: dict[str, float] = defaultdict(float)
        for printed in (printed for printed in dict.fromkeys(numbers) if printed.digit_count > 1):
            low = bisect_left(self._values, printed.value - 2 * printed.max_error)
            high = bisect_right(self._values, printed.value + 2 * printed.max_error)
            evidence: dict[str, float] = defaultdict(float)
            for match in self._sorted[low:high]:
                is_eligible = not match.is_known_error and match.quantity not in _DESIGN_ONLY
                if is_eligible and is_match(printed, match):
                    digits = count_digits(printed, match.quantity) - self.get_penalty(match)
                    term = match.term or WHOLE_MODEL
                    evidence[term] = max(evidence[term], digits)
            best = max(evidence.values(), default=0)
            terms = [term for term, digits in evidence.items() if digits == best]
            for term in terms if len(terms) == 1 else {WHOLE_MODEL}.intersection(terms):
                scores[term] += best
        return scores
