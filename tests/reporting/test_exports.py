"""Every export format escapes users' text and preserves numbers."""

import html
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import probreg as pr
from probreg.reporting.document import format_number, format_to_precision
from probreg.reporting.result import TabularResult
from tests.support import (
    SPECIAL_CHARACTER_LEVELS,
    compare_with_special_characters,
    get_design,
    simulate_dataset,
)


@pytest.fixture(scope="module")
def special_characters():
    return compare_with_special_characters()


def test_json_is_strict_and_distinguishes_inf_from_nan():
    comparison = pr.compare(
        "y ~ x1", simulate_dataset(4, 1), backends="ols,exact", new={"x1": [1, None]}
    )
    payload = json.loads(comparison.export("json"), parse_constant=pytest.fail)
    assert payload["ok"] is True
    assert payload["noise"][1]["estimate"] == "inf"
    assert payload["predictions"][1]["mean"] is None
    assert payload["coefficients"][0]["estimate"] == comparison.coefficients["estimate"][0]


def test_csv_keeps_every_digit_and_escapes_formulas(special_characters):
    text = io.StringIO(special_characters.export("csv", "coefficients"))
    table = pd.read_csv(text, converters={"estimate": float})
    np.testing.assert_array_equal(table["estimate"], special_characters.coefficients["estimate"])
    assert table["term"][1] == "'=SUM(A1) $x_1$ 5%"
    stacked = pd.read_csv(io.StringIO(special_characters.export("csv")))
    assert set(stacked["table"]) == {"coefficients", "noise", "tests", "reconciliation"}
    assert not stacked["term"].str.startswith("=").any()


def test_markdown_renders_names_as_typed(special_characters):
    tokens = MarkdownIt().enable("table").parse(special_characters.export("markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    assert set(get_design(special_characters).terms) <= {
        "".join(c.content for c in children) for children in inline
    }


def test_text_and_notebook_display_are_escaped(special_characters):
    assert "<b>" not in special_characters._repr_html_()
    assert "&lt;b&gt;" in special_characters._repr_html_()
    data = simulate_dataset(9, 1).rename(columns={"x1": "a\x1b[2Jb"})
    assert "\x1b" not in repr(pr.fit("y ~ .", data, backend="mle"))


def test_a_listing_keeps_its_alignment_and_is_escaped(tmp_path):
    listing = "a\t<b>\n```\n  \x1b[2J*c*"
    result = TabularResult("T", {"t": pd.DataFrame({"x": [1]})}, ("Found.",), listing=listing)
    expected = "a       <b>\n```\n   [2J*c*"
    assert expected in repr(result)
    blocks = [t.content for t in MarkdownIt().parse(result.export("markdown")) if t.tag == "code"]
    assert blocks == [expected + "\n"]
    result.report(tmp_path / "r.html")
    for page in (result._repr_html_(), (tmp_path / "r.html").read_text()):
        assert html.escape(expected) + "</pre>" in page


def test_long_tables_are_truncated_for_display_only():
    comparison = pr.compare(
        "y ~ x1", simulate_dataset(9, 1), backends="ols", new=simulate_dataset(100, 1)
    )
    assert "… and 40 more rows" in repr(comparison)
    assert "more rows" not in comparison.export("text")


@pytest.mark.browser
def test_latex_compiles(special_characters, tmp_path):
    body = (
        special_characters.export("latex") + "\n\n" + pr.validate(replicates=1000).export("latex")
    )
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8"
    )
    command = [shutil.which("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]


def test_latex_escapes(special_characters):
    text = special_characters.export("latex", "coefficients")
    assert r"=SUM(A1) \$x\_1\$ 5\%" in text
    assert r"\textless{}b\textgreater{}" in text
    assert len(text.splitlines()) == 7 + 3 * (len(SPECIAL_CHARACTER_LEVELS) + 1)


@pytest.mark.parametrize("stage", ["write_text", "replace"])
def test_an_interrupted_write_preserves_the_old_report(tmp_path, monkeypatch, stage):
    (path := tmp_path / "report.html").write_text("old")
    result, write = pr.load_model("spring").validate(), Path.write_text

    def interrupt_write(self, *args, **options):
        write(self, "half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, stage, interrupt_write)
    with pytest.raises(KeyboardInterrupt):
        result.report(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("report.html", "old")
    ]
    with pytest.raises(pr.InputError, match="data.csv' in .html"):
        result.report(tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("formatted", "expected"),
    [
        (format_to_precision(8.51571, 10.519), "8.52"),
        (format_to_precision(-0.00001, 0.5, 2), "0.00"),
        (format_to_precision(1e8 + 1.0286, 0.17, 3), "100000001.029"),
        (format_to_precision(-3.16081e-15, 4.9e-17, 3), "-3.1608e-15"),
        (format_to_precision(np.inf, 1), "inf"),
        (format_number(123456.7), "123457"),
        (format_number(9999.7), "10000"),
    ],
)
def test_number_formats(formatted, expected):
    assert formatted == expected
