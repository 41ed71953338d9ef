"""Resolve a row's name to the fit's terms: (Intercept), _cons, StudentYes, 2.rep78, Ethnic~n."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import product

from probreg.design.design import Design
from probreg.design.terms import list_terms
from probreg.proofreading.baselines import (
    Column,
    NamePart,
    format_column,
    get_treatment_factors,
    list_columns,
)
from probreg.proofreading.labels import ROW_ALIASES, normalize_name

_WRAPPERS = re.compile(
    r"\b(?:as\.factor|factor|relevel|ordered|C|I|Q)\(|\bnp\.|(?<=\[)[TS]\.|\b[ci]\.(?=\w)|\b_I"
    r"|, *(?:Treatment\([^)]*\)|ref *=[^)]*)|(?<=\w) x (?=\w)"
)
_ELLIPSIS = re.compile(r"~|…|\.\.+")


class TermNames:
    """A name can be that of a coefficient and of a row of an ANOVA table at once."""

    def __init__(self, design: Design) -> None:
        self.columns = {format_column(column): column for column in _list_all_columns(design)}
        self._coefficients: dict[str, set[str]] = defaultdict(set)
        for name, column in self.columns.items():
            for alias in _list_aliases(column):
                for key in (alias, _make_key(alias)):
                    self._coefficients[key].add(name)
            if len(column) > 1 or any(part.suffix for part in column):
                self._coefficients[_make_unordered_key(name)].add(name)
        self._sources = {
            alias: term
            for alias, term in ROW_ALIASES.items()
            if term != "Intercept" or design.qr_factor.intercept
        }
        for term in list_terms(design):
            self._sources[_make_key(term.label)] = term.label
            if ":" in term.label:
                self._sources[_make_unordered_key(term.label)] = term.label
            if len(term.columns) == 1:  # a textbook's "Student" is Student[T.Yes]
                self._coefficients.setdefault(
                    _make_key(term.label), {design.terms[term.columns[0]]}
                )
        unused_names = design.batches[0].unused_names if design.has_rows else ()
        self._unused_names = {_make_key(name): name for name in unused_names}

    def find_terms(self, name: str) -> tuple[str, ...]:
        """Return the coefficient and the ANOVA row that `name` denotes, each if it is unique."""
        key, unordered_key = _make_key(name), _make_unordered_key(name)
        if not key:
            return ()
        keys = [name, key] if key in self._unused_names else [name, key, unordered_key]
        keys = [name] if "~" in name or "…" in name else keys  # it is truncated
        sources = [self._sources[key] for key in keys if key in self._sources][:1]
        matches = next(filter(None, map(self._coefficients.get, keys)), set[str]())
        if not matches and len(parts := _ELLIPSIS.split(name)) > 1 and _make_key(parts[0]):
            pattern = "*".join(map(_make_key, parts))
            entries = self._coefficients.items()
            matches = {
                term for key, terms in entries if fnmatchcase(key, pattern) for term in terms
            }
        return tuple(dict.fromkeys([*(matches if len(matches) == 1 else ()), *sources]))

    def find_unused_column(self, name: str) -> str | None:
        """Return the column of the data that `name` denotes, if the formula does not read it."""
        key = _make_key(name)
        return self._unused_names.get(key) if key and not self.find_terms(name) else None


def _list_all_columns(design: Design) -> list[Column]:
    """Return the design matrix's columns under every choice of baselines."""
    factors = get_treatment_factors(design)
    columns: list[Column] = []
    for column in list_columns(design):
        choices = [
            [part, NamePart.from_level(part.variable, str(factors[part.variable].baseline))]
            if part.suffix.startswith("[T.") and part.variable in factors
            else [part]
            for part in column
        ]
        columns += product(*choices)
    return columns


def _list_aliases(column: Column) -> list[str]:
    if not column:
        return []
    variables = [part.variable for part in column]
    levels = [re.sub(r"^\[(?:[TS]\.)?|\]$", "", part.suffix) for part in column]
    joined = ":".join(map(str.__add__, variables, levels, strict=True))
    aliases = [format_column(column), joined, f"{joined}TRUE", " ".join(variables + levels)]
    if all(re.search(r"[^\W\d]", level) for level in levels):
        aliases.append(":".join(levels))
    return aliases


def _make_key(name: str) -> str:
    return normalize_name(_WRAPPERS.sub("", name))


def _make_unordered_key(name: str) -> str:
    """Programs order the variables and the levels of one name differently."""
    return "#" + "".join(sorted(_make_key(name)))
