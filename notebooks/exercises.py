"""Check an answer to one of the course's exercises, or ask for its solution.

The hints and solutions are in answers.toml, so that a notebook does not give them away.
"""

import math
import tomllib
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

import probreg as pr
from probreg.errors import require_choice

EXERCISES = tomllib.loads(Path(__file__).with_name("answers.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, repr=False)
class Reply:
    text: str
    ok: bool = False

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


_UNANSWERED = Reply("**Not answered yet.** Put your answer in place of `...` and run the cell.")


def check(name: str, answer: object) -> Reply:
    """Say whether `answer` is right, with a hint if it is not. No answer makes it raise."""
    exercise = _get_exercise(name)
    if _is_blank(answer):
        return _UNANSWERED
    grader = {"number": _grade_number, "choice": _grade_choice, "estimator": _grade_estimator}[
        exercise["kind"]
    ]
    hint = grader(exercise, answer)
    if hint is None:
        return Reply(f'**Right.** To compare your reasons, run `solution("{name}")`.', ok=True)
    return Reply(f'**Not yet.** {hint}\n\nIf you are stuck, run `solution("{name}")`.')


def solution(name: str) -> Reply:
    """The reasoning, and code that can be pasted into the exercise's cell."""
    exercise = _get_exercise(name)
    return Reply(f"{exercise['why']}\n\n```python\n{exercise['code'].strip()}\n```")


def _get_exercise(name: str) -> dict:
    return EXERCISES[require_choice("exercise", str(name), list(EXERCISES))]


def _is_blank(answer: object) -> bool:
    if not callable(answer):
        return answer is ... or answer is None
    try:
        output = answer(np.vander(np.arange(5.0), 2, increasing=True), np.arange(5.0) ** 2)
    except Exception:  # an attempt, which the grader will report
        return False
    return any(
        value is ... for value in (output.values() if isinstance(output, dict) else [output])
    )


# A grader returns a hint for an incorrect answer, or None for a correct one.


def _grade_number(exercise: dict, answer: object) -> str | None:
    try:
        number = float(np.asarray(answer).item())
    except TypeError, ValueError, OverflowError:
        return f"Give one number, not a {type(answer).__name__}."
    if _matches_value(number, exercise["value"]):
        return None
    for error in exercise["known_errors"]:
        if _matches_value(number, error["value"]):
            return error["hint"]
    if _matches_value(number, exercise["value"], min_digits=1):
        return "That is close, but give at least two significant digits."
    return exercise["hint"]


def _matches_value(number: float, value: float, min_digits: int = 2) -> bool:
    """Compare at the digits given, assuming at least two: Python drops the last zero of 0.90."""
    if number == 0 or not math.isfinite(number):
        return number == value
    digits = Decimal(str(number)).normalize()
    last_exponent = min(digits.as_tuple().exponent, digits.adjusted() + 1 - min_digits, 0)
    # The relative part allows for working from the rounded figures that a notebook prints.
    return math.isclose(number, value, abs_tol=0.5001 * 10.0**last_exponent, rel_tol=5e-4)


def _grade_choice(exercise: dict, answer: object) -> str | None:
    hints = {exercise["value"]: None} | {
        error["value"]: error["hint"] for error in exercise["known_errors"]
    }
    options = " or ".join(f'`"{option}"`' for option in sorted(hints))
    return hints.get(str(answer).strip().lower(), f"Answer {options}.")


def _grade_estimator(exercise: dict, answer: object) -> str | None:
    if not callable(answer):
        return "Give the function itself, without calling it."
    grade = pr.grade(answer)
    if not grade.ok:
        return " ".join(grade.table.query("verdict == 'wrong'")["finding"])
    graded_names = set(grade.table.query("verdict == 'right'")["check"])
    missing = [f'`"{name}"`' for name in exercise["returns"] if name not in graded_names]
    return f"That is right so far. Also return {' and '.join(missing)}." if missing else None
