"""Render a result as HTML: a fragment for a notebook, or a self-contained page."""

import base64
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from probreg.errors import InputError
from probreg.reporting.document import Document, Plot, Report, Section, TextTable, format_heading
from probreg.reporting.export import MAX_DISPLAYED_ROWS

_MAX_REPORT_ROWS = 2000
_LIBRARIES = (
    "probreg-toolkit",
    "numpy",
    "scipy",
    "pandas",
    "statsmodels",
    "pymc",
    "nutpie",
    "arviz",
)


class _Image(NamedTuple):
    title: str
    caption: str
    png: str  # in base 64


def render_fragment(document: Document) -> str:
    sections = _format_sections(document.sections, MAX_DISPLAYED_ROWS)
    template = _load_template("fragment.html")
    return template.render(
        document=document, conclusion=document.conclusion, sections=sections
    ).strip()


def require_html_path(path: str | os.PathLike[str]) -> Path:
    if not str(path).lower().endswith((".html", ".htm")):
        raise InputError(f"A report is an HTML file: end {str(path)!r} in .html.")
    return Path(path)


def render_report(
    report: Report, tables: Mapping[str, pd.DataFrame], settings: Mapping[str, object]
) -> str:
    document = report.document
    panel_lines = {line for panel in report.panels for line in panel.lines}
    details = _list_remaining_tables(tables, [*document.sections, *report.diagnostic_sections])
    return _load_template("report.html").render(
        document=document,
        panels=report.panels,
        explanation=[line for line in document.remaining_explanation if line not in panel_lines],
        sections=_format_sections(document.sections, _MAX_REPORT_ROWS),
        details=_format_sections(details, _MAX_REPORT_ROWS),
        images=list(_render_images(report.plots.values())),
        diagnostic_images=list(_render_images(report.diagnostic_plots)),
        diagnostics=_format_sections(report.diagnostic_sections, _MAX_REPORT_ROWS),
        diagnostic_notes=report.diagnostic_notes,
        provenance=[*_describe_settings(settings), _describe_versions()],
    )


@cache
def _load_template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("probreg.reporting")
    return jinja2.Environment(loader=loader, autoescape=True).get_template(name)


def _format_sections(sections: Iterable[Section], max_rows: int) -> list[tuple[str, TextTable]]:
    return [
        (section.heading, section.to_text_table(max_rows))
        for section in sections
        if len(section.table)
    ]


def _list_remaining_tables(
    tables: Mapping[str, pd.DataFrame], sections: Sequence[Section]
) -> list[Section]:
    return [
        Section(format_heading(name), table)
        for name, table in tables.items()
        if not any(table.equals(section.table) for section in sections)
    ]


def _render_images(plots: Iterable[Plot]) -> Iterator[_Image]:
    from probreg.reporting.plotting import get_caption, render_png

    for plot in plots:
        with suppress(InputError):  # this plot does not apply to this result
            title, png = render_png(plot)
            yield _Image(title, get_caption(plot), base64.b64encode(png).decode())


def _describe_settings(settings: Mapping[str, object]) -> list[str]:
    text = ", ".join(f"{name} = {value}" for name, value in settings.items())
    return [f"Settings: {text}."] if text else []


@cache
def _describe_versions() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # nutpie is not installed on every Python
            versions.append(f"{name} {version(name)}")
    return f"Versions: {', '.join(versions)}."
