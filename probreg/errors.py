"""The exceptions for invalid input, and the argument checks that many entry points share."""

import difflib
import linecache
import math
import traceback
from collections.abc import Iterable, Sequence
from itertools import islice
from numbers import Integral, Real

_MAX_SWEEP_LENGTH = 1000
_RED, _RESET = "\x1b[31m", "\x1b[0m"


class InputError(ValueError):
    """Input was rejected. The message names the cause and the remedy.

    It is a `ValueError`. A notebook shows the message and your own line, without probreg's frames.

    Examples
    --------
    >>> try:
    ...     pr.load_dataset("stakloss")
    ... except pr.InputError as error:
    ...     print("Did you mean 'stackloss'?" in str(error))
    True
    """

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython displays instead of the traceback."""
        lines = [f"{_RED}{type(self).__name__}{_RESET}: {self}", *getattr(self, "__notes__", [])]
        for frame, line_number in traceback.walk_tb(self.__traceback__):
            if frame.f_globals.get("__name__") == "__main__":
                code = frame.f_code
                scope = "the cell" if code.co_name == "<module>" else code.co_name
                source = linecache.getline(code.co_filename, line_number).strip()
                lines.append(f"  at line {line_number} of {scope}: {source}")
        return lines


class CannotFitError(InputError):
    """This estimate does not exist for these data, although another back end's may."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".rstrip())
        self.cause, self.remedy = cause, remedy


def quote_names(names: Iterable[object], max_count: int = 12) -> str:
    """Quote the first `max_count` names, and count the others."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun in the singular or plural, as in "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, with the closest match suggested."""
    names = list(choices)
    by_casefold = {option.casefold(): option for option in names}
    matches = difflib.get_close_matches(str(name).casefold()[:100], by_casefold, n=1)
    hint = f" Did you mean {by_casefold[matches[0]]!r}?" if matches else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from {quote_names(names, 30)}.")


def require_choice(kind: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise make_unknown_name_error(kind, value, choices)
    return value


def require_count(name: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum:,}, not {value!r}.")
    if int(value) > maximum:
        raise InputError(f"{name} is {int(value):,}; the maximum is {maximum:,}. Reduce it.")
    return int(value)


def require_counts(name: str, values: object, minimum: int, maximum: int) -> list[int]:
    """Validate the integer values of a parameter sweep, and return them as a list."""
    counts = list(islice(values, _MAX_SWEEP_LENGTH + 1)) if isinstance(values, Iterable) else []
    if not 0 < len(counts) <= _MAX_SWEEP_LENGTH:
        raise InputError(
            f"{name} must list 1 to {_MAX_SWEEP_LENGTH:,} integers, as range(1, 9) does."
        )
    return [require_count(f"Each of {name}", count, minimum, maximum) for count in counts]


def require_number(
    name: str, value: object, above: float = -math.inf, below: float = math.inf
) -> float:
    """Return a finite number that lies strictly between the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = {"above": above, "below": below}
        bounds = [f" {side} {limit:g}" for side, limit in limits.items() if math.isfinite(limit)]
        raise InputError(f"{name} must be a finite number{' and'.join(bounds)}, not {value!r}.")
    return float(value)


def require_level(level: object) -> float:
    return require_number("level (0.95 for a 95% interval)", level, 0, 1)


def require_seed(seed: object) -> int:
    return require_count("seed", seed, 0)
