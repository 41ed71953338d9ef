"""Look up labels in `labels.toml`, the one table of what printouts call each quantity."""

import re
import tomllib
import unicodedata
from importlib.resources import files
from typing import NamedTuple

_TABLE = tomllib.loads((files(__package__) / "labels.toml").read_text(encoding="utf-8"))
_MAX_WORD_COUNT = 9  # of an alias
_CONNECTOR = r"(?:the|an?|and|with|has|its|is|of|was)"
_BOUNDARY = re.compile(rf"(?:^|\s\s|[|&,;:(]|\b{_CONNECTOR}\s)[\W_]*$", re.IGNORECASE)
_TRAILER = re.compile(r"(?:\s(?:is|of|was))?[\W_]*$")


class Label(NamedTuple):
    quantities: tuple[str, ...]
    is_specific: bool = False


def normalize_name(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("\N{COMBINING MACRON}", "bar"))
    return "".join(filter(str.isalnum, text)).casefold()


def _index_aliases(section: str) -> dict[str, str]:
    entries = _TABLE[section].items()
    return {normalize_name(alias): key for key, aliases in entries for alias in aliases.split(",")}


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.MULTILINE)


_LABELS = {
    alias: Label(tuple(key.split()), section == "specific")
    for section in ("specific", "generic")
    for alias, key in _index_aliases(section).items()
}
_PATTERNS = _TABLE["patterns"]
ROW_ALIASES = _index_aliases("rows")
CONTEXT: dict[str, dict[str, list[str]]] = _TABLE["context"]
TAGGED = [_compile_pattern(pattern) for pattern in _PATTERNS["tagged"]]
IGNORED, NAMES = (_compile_pattern("|".join(_PATTERNS[key])) for key in ("ignored", "names"))
BRACKET_NOTE = _compile_pattern(_PATTERNS["bracket_note"])
MODIFIED_TEST = _compile_pattern(_PATTERNS["modified_test"])


def get_label(text: str) -> Label | None:
    return _LABELS.get(normalize_name(text))


def find_trailing_label(text: str) -> tuple[int, Label | None]:
    """Return the offset and the meaning of the longest alias that ends `text`.

    An alias after an unknown qualifier, as in "Pseudo R2", is no label.
    """
    text = _TRAILER.sub("", text[: len(text.rstrip())], count=1)
    for word in list(re.finditer(r"[^\s|&,;:(]+", text))[-_MAX_WORD_COUNT:]:
        if (label := get_label(text[word.start() :])) and _BOUNDARY.search(text[: word.start()]):
            return word.start(), label
    return len(text), None


def split_heading(cell: str, allow_stub: bool) -> list[tuple[int, int]]:
    """Return the offsets of the aliases that make up `cell`, or [] if other words remain.

    With `allow_stub`, unknown words may precede the first alias, as in "Variable Coef SE".
    """
    words, index = list(re.finditer(r"\S+", cell)), 0
    spans: list[tuple[int, int]] = []
    while index < len(words):
        start = words[index].start()
        ends = range(min(index + _MAX_WORD_COUNT, len(words)), index, -1)
        end = next((end for end in ends if get_label(cell[start : words[end - 1].end()])), None)
        if end is not None:
            spans.append((start, words[end - 1].end()))
        elif normalize_name(words[index][0]) and (spans or not allow_stub):
            return []
        index = end or index + 1
    return spans


def find_covariance_types(text: str) -> list[str]:
    """Return the covariance types that `text` states, as patterns for the conventions' names."""
    types, families = (
        [name for name, pattern in _PATTERNS[key].items() if _compile_pattern(pattern).search(text)]
        for key in ("covariance", "covariance_family")
    )
    return types or families[:1]
