"""Render a result as text, JSON, Markdown, LaTeX or CSV. Each format escapes users' text."""

import json
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from rich.cells import cell_len

from probreg.errors import InputError, require_choice
from probreg.reporting import latex
from probreg.reporting.document import (
    Document,
    NumberText,
    Section,
    TextTable,
    format_heading,
    make_printable,
)

FORMATS = ("text", "json", "markdown", "latex", "csv")
MAX_DISPLAYED_ROWS = 60
_LINE_WIDTH = 96
_DIGITS = 6
_PROSE_PREFIXES = {"statement": "", "correction": "should be: "}
_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]|$~#!])")
_SPREADSHEET_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")
_ASCII_REPLACEMENTS = {
    "σ": "sigma", "θ": "theta", "α": "alpha", "γ": "gamma", "χ": "chi", "ν": "nu", "ε": "epsilon",
    "π": "pi", "Σ": "Sum", "\u0302": "_hat", "²": "^2", "¹": "1", "⁻": "^-", "ᵀ": "'", "−": "-",
    "–": "-", "≤": "<=", "≥": ">=", "±": "+/-", "·": "*", "×": "x", "√": "sqrt ", "‖": "||",
    "→": "->", "∞": "inf", "…": "...", "✓": "+", "✗": "x",
}  # fmt: skip

Tables = dict[str, pd.DataFrame]


def export_tables(
    format: str,
    tables: Tables,
    table: str | None,
    alerts: Sequence[str],
    build_document: Callable[[], Document],
) -> str:
    """Render all of a result's tables, or the one named `table`."""
    require_choice("format", format, FORMATS)
    if table == "predictions" and table not in tables:
        raise InputError("There are no predictions. Pass new rows with --predict, or new=.")
    if table is not None:
        tables = {table: tables[require_choice("table", table, list(tables))]}
    if format == "latex":
        parts = (
            latex.render_tabular(name, TextTable.from_frame(t, digits=_DIGITS))
            for name, t in tables.items()
        )
        return "\n\n".join([*map(latex.escape_text, map(make_printable, alerts)), *parts])
    if format == "csv":
        return _render_csv(tables, alerts)
    document = build_document()
    if format == "json":
        return _render_json(document, tables)
    if format == "markdown" or table is not None:
        sections = [
            Section(format_heading(name), t, use_identifiers=True)
            for name, t in tables.items()
            if len(t)
        ]
        document = (
            replace(document, sections=sections)
            if table is None
            else Document("", alerts, sections)
        )
    return _render_markdown(document) if format == "markdown" else _render_text(document, None)


def render_summary(document: Document) -> str:
    """Render the document as text, with long tables truncated."""
    return _render_text(document, MAX_DISPLAYED_ROWS)


def make_encodable(text: str, encoding: str) -> str:
    """Replace each character that `encoding` lacks by ASCII text, or else by an escape.

    An encoding such as cp1252 has no Greek letters and few mathematical signs.
    """
    missing = (char for char in set(text) if not char.encode(encoding, "ignore"))
    replacements = {
        ord(char): _ASCII_REPLACEMENTS.get(char) or unicodedata.normalize("NFKC", char)
        for char in missing
    }
    return text.translate(replacements).encode(encoding, "backslashreplace").decode(encoding)


def _join_paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(part for part in parts if part)


def _render_text(document: Document, max_rows: int | None) -> str:
    def wrap_lines(lines: Iterable[str]) -> str:
        return "\n".join(textwrap.fill(make_printable(line), _LINE_WIDTH) for line in lines if line)

    tables = [
        f"{section.heading}\n{_render_text_table(section.to_text_table(max_rows))}"
        for section in document.sections
    ]
    header = wrap_lines([document.title, *document.preamble])
    return _join_paragraphs(
        [
            header,
            wrap_lines(document.conclusion),
            document.listing,
            *tables,
            wrap_lines(document.remaining_explanation),
        ]
    )


def _render_text_table(cells: TextTable) -> str:
    """Render aligned columns. Cells that hold sentences go below their row, to keep lines short."""
    prose_columns = [j for j, name in enumerate(cells.header) if name in _PROSE_PREFIXES]
    columns = [j for j in range(len(cells.header)) if j not in prose_columns]
    widths = {j: max(cell_len(row[j]) for row in (cells.header, *cells.rows)) for j in columns}

    def format_row(row: list[str], margin: str) -> str:
        padded = []
        for j, column_width in widths.items():
            padding = " " * (column_width - cell_len(row[j]))
            padded.append(padding + row[j] if cells.is_numeric[j] else row[j] + padding)
        return (margin + "  ".join(padded)).rstrip()

    lines = [format_row(cells.header, "  ")]
    for index, row in enumerate(cells.rows):
        lines.append(format_row(row, "✗ " if index in cells.failed_rows else "  "))
        for text in (_PROSE_PREFIXES[cells.header[j]] + row[j] for j in prose_columns if row[j]):
            lines.append(textwrap.indent(textwrap.fill(text, _LINE_WIDTH - 6), " " * 6))
    return "\n".join([*lines, f"  {cells.omission_note}"] if cells.omitted_count else lines)


def _render_markdown(document: Document) -> str:
    def escape_markdown(text: str) -> str:
        if isinstance(text, NumberText):
            return text
        text = _MARKDOWN_SPECIAL.sub(r"\\\1", make_printable(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def render_table(cells: TextTable) -> str:
        delimiter_row: list[str] = [
            NumberText("---:" if is_numeric else ":---") for is_numeric in cells.is_numeric
        ]
        rows = (cells.header, delimiter_row, *cells.rows)
        return "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)

    parts = [f"# {escape_markdown(document.title)}"] if document.title else []
    parts += map(
        escape_markdown, [*document.preamble, *document.conclusion, *document.remaining_explanation]
    )
    if document.listing:  # indented, since the text could close any fence
        parts.append(textwrap.indent(document.listing, "    "))
    for section in document.sections:
        parts += [
            f"## {section.heading}",
            render_table(TextTable.from_frame(section.table, digits=_DIGITS)),
        ]
    return _join_paragraphs(parts)


def _render_json(document: Document, tables: Tables) -> str:
    """Render strict JSON, in which nan is null and the infinities are "inf" and "-inf"."""

    def to_json_value(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return None if value is pd.NA else value

    rows = {
        name: [
            {key: to_json_value(value) for key, value in row.items()}
            for row in t.to_dict("records")
        ]
        for name, t in tables.items()
    }
    metadata = {"title": document.title, "about": [*document.preamble], "ok": document.ok}
    payload = {
        **metadata,
        "finding": [*document.conclusion],
        "explanation": [*document.explanation],
        **rows,
    }
    return json.dumps(payload, allow_nan=False, ensure_ascii=False, indent=1)


def _render_csv(tables: Tables, alerts: Sequence[str]) -> str:
    """Render one CSV table. Several tables are stacked, with their names in a first column."""
    frame = next(iter(tables.values()))
    if len(tables) > 1:
        parts = {name: table.astype(object) for name, table in tables.items() if len(table)}
        frame = pd.concat(parts, names=[_find_unused_name("table", tables)]).reset_index(level=0)
    if alerts:
        frame = frame.assign(**{_find_unused_name("warning", tables): " ".join(alerts)})
    text_columns = (
        frame.select_dtypes(exclude=["number", "bool"]).astype(object).map(_escape_formula)
    )
    escaped_frame = frame.assign(**text_columns).rename(columns=_escape_formula)
    return str(escaped_frame.to_csv(index=False, lineterminator="\n")).removesuffix("\n")


def _find_unused_name(name: str, tables: Tables) -> str:
    """Append underscores to `name` until it differs from every column name in `tables`."""
    while any(name in table for table in tables.values()):
        name += "_"
    return name


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return _SPREADSHEET_FORMULA.sub("'", value) if isinstance(value, str) else value
