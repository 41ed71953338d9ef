"""Convert dates in regional formats to ISO 8601, if they are unambiguous."""

import datetime
import re
from collections.abc import Sequence

_MONTH_NAMES = (
    "january enero ιανουαρίου ιανουάριος",
    "february febrero φεβρουαρίου φεβρουάριος",
    "march marzo μαρτίου μάρτιος",
    "april abril απριλίου απρίλιος",
    "may mayo μαΐου μαϊ μάιος μαι",
    "june junio ιουνίου ιούνιος",
    "july julio ιουλίου ιούλιος",
    "august agosto αυγούστου αύγουστος",
    "september septiembre σεπτεμβρίου σεπτέμβριος",
    "october octubre οκτωβρίου οκτώβριος",
    "november noviembre νοεμβρίου νοέμβριος",
    "december diciembre δεκεμβρίου δεκέμβριος",
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(4 if name.startswith("ιο") else 3, len(name) + 1)
}
_DAY_OR_MONTH, _SEPARATOR = r"(\d{1,2}|[^\W\d]{3,})(?:st|nd|rd|th)?", r"(?: de |[-/., ]{1,2})"
_DATE = re.compile(
    rf"{_DAY_OR_MONTH}{_SEPARATOR}{_DAY_OR_MONTH}{_SEPARATOR}(\d{{4}}|\d\d)"
    r"(?:,? (\d\d?):(\d\d)(?::(\d\d))? ?([ap]m)?)?"
)
_DATE_LIKE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ t].*)?|\d{1,2}[- ][^\W\d]{3,}[- ]\d{2,4}"
    rf"|({'|'.join(_MONTH_NUMBERS)})\.?[- /]\d{{2,4}}|(19|20)\d\d-(0\d|1[012])|[01]?\d/(19|20)\d\d"
)


def is_parsable_date(text: str) -> bool:
    """Return whether `text` has a format that `convert_to_iso` supports."""
    return bool(_DATE.fullmatch(text.lower()))


def is_date_like(text: str) -> bool:
    """Return whether `text` is more likely a date or a month than a factor's level."""
    return bool(_DATE_LIKE.fullmatch(text.lower()))


def convert_to_iso(texts: Sequence[str], order: str | None) -> dict[str, list[str]]:
    """Return the ISO dates by each order that parses all `texts`, or {} if orders disagree."""
    iso_dates = {}
    for candidate in [order] if order else ["dmy", "mdy"]:
        try:
            iso_dates[candidate] = [
                _convert_date(text, candidate, order is not None) for text in texts
            ]
        except ValueError, KeyError:
            continue
    return iso_dates if len(set(map(tuple, iso_dates.values()))) == 1 else {}


def _convert_date(text: str, order: str, allow_short_year: bool) -> str:
    if (match := _DATE.fullmatch(text.lower())) is None:
        raise ValueError(text)
    first, second, year, hour, minute, seconds, meridiem = match.groups()
    month_first = first.isalpha() or (order == "mdy" and not second.isalpha())
    day, month = (second, first) if month_first else (first, second)
    if len(year) == 2 and not allow_short_year:  # 31/01/20 may be in 2020, 1920 or 2031
        raise ValueError(text)
    full_year = int(year) if len(year) == 4 else datetime.datetime.strptime(year, "%y").year
    date = datetime.date(
        full_year, _MONTH_NUMBERS[month] if month.isalpha() else int(month), int(day)
    )
    if hour is None:
        return date.isoformat()
    hours = int(hour) if meridiem is None else int(hour) % 12 + (12 if meridiem == "pm" else 0)
    return f"{date} {datetime.time(hours, int(minute), int(seconds or 0))}"
