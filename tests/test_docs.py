"""The manual's examples run, and its pages agree with the code."""

import re
import runpy
import shlex
import sys

import matplotlib.pyplot as plt
import pytest

import probreg as pr
from probreg import cli
from probreg.claims.builtin import BUILTIN_CLAIMS
from probreg.model_files.figure_checks import QUANTITIES
from tests.support import PROJECT_ROOT

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(python|console|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_page(name):
    return (PROJECT_ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE_BLOCK.search(read_page(p))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in CODE_BLOCK.findall(read_page(page)):
        if language == "python":
            exec(code, namespace)
        elif language == "toml":
            (tmp_path / code.split()[1]).write_text(code, encoding="utf-8")
        for line in code.splitlines() if language == "console" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line)[1:])
            with pytest.raises(SystemExit) as exit_info:
                cli.run_and_exit()
            assert exit_info.value.code == 0, line
    plt.close("all")


@pytest.mark.parametrize(
    "page", [*PAGES, PROJECT_ROOT / "notebooks" / "README.md"], ids=lambda p: p.name
)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_page(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_theory_page_matches_its_generator():
    assert (
        read_page("docs/theory.md")
        == runpy.run_path(PROJECT_ROOT / "docs" / "theory.py")["render_page"]()
    )


def test_the_readme_shows_real_output_and_counts(comparison):
    printout = re.search(r"```text\n(.*?)```", read_page("README.md"), re.DOTALL)[1]
    sampler_words = ("pymc", "R-hat", "divergences")
    for line in (
        line for line in printout.splitlines() if not any(word in line for word in sampler_words)
    ):
        assert line in repr(comparison)
    misstatement_count = sum(bool(statement.correction) for statement in BUILTIN_CLAIMS.values())
    claim_count = len(BUILTIN_CLAIMS) - misstatement_count
    expected = f"{claim_count} textbook claims and {misstatement_count} misstatements"
    assert expected in read_page("README.md")


def test_the_reference_pages_are_complete():
    assert all(getattr(pr, name) and f"`{name}" in read_page("docs/api.md") for name in pr.__all__)
    assert all(quantity in read_page("docs/model-files.md") for quantity in QUANTITIES)
