"""The report, in headless Chromium."""

import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import probreg as pr
from tests.support import compare_with_special_characters, get_design, simulate_dataset

pytestmark = pytest.mark.browser


def test_report_is_self_contained_ordered_and_responsive(page, comparison, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    comparison.report(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    assert all(url.startswith(("file:", "data:")) for url in requests)
    assert "Nothing is left unexplained" in page.inner_text("#verdict")
    assert (
        page.locator("#verdict").bounding_box()["y"]
        < page.locator("table").first.bounding_box()["y"]
    )
    assert page.locator("h2").all_inner_texts() == [
        "Tables",
        "Plots",
        "Diagnostics",
        "To reproduce this",
    ]
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 10
    assert min(widths) > 500
    assert all(text in page.inner_text("body") for text in ("seed = 0", "statsmodels 0.", "R-hat"))
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_are_escaped_in_the_report(page, tmp_path):
    (comparison := compare_with_special_characters()).report(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    assert page.locator("b, i, script").count() == 0
    assert all(term in page.inner_text("body") for term in get_design(comparison).terms)


@pytest.fixture(scope="module")
def misspecified(tmp_path_factory):
    """The report of a straight line through a parabola, with wide tables."""
    data = simulate_dataset(80, 1).assign(group=["first", "second"] * 40)
    data["y"] += 3 * data["x1"] ** 2
    comparison = pr.compare("y ~ x1 * group", data, backends="mle,ols,exact", new=data.head(2))
    comparison.report(path := tmp_path_factory.mktemp("report") / "misspecified.html")
    return SimpleNamespace(comparison=comparison, path=path)


def test_agreement_and_diagnostics_have_separate_panels_at_the_top(page, misspecified):
    page.goto(misspecified.path.as_uri())
    assert "back ends agree" in page.inner_text("#verdict .ok")
    assert misspecified.comparison.check().notes[0] in page.inner_text("#verdict .failed")
    box = page.locator("#verdict").bounding_box()
    assert box["y"] + box["height"] < 700
    captions = page.locator("figure figcaption").all_inner_texts()
    assert len(captions) == page.locator("img").count()
    assert min(map(len, captions)) > 40


def test_overflowing_tables_show_a_scroll_hint(page, misspecified):
    page.goto(misspecified.path.as_uri())
    script = """boxes => boxes.filter(box => box.offsetHeight).map(box =>
        [box.scrollWidth > box.clientWidth + 1, box.querySelector(".more").offsetHeight > 0])"""
    page.set_viewport_size({"width": 390, "height": 800})
    overflows, has_hint = np.transpose(page.eval_on_selector_all(".scroll", script))
    assert 0 < overflows.sum() < len(overflows)
    assert list(has_hint) == list(overflows)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    collapsed = page.locator("details + div").first
    assert not collapsed.is_visible()
    page.locator("summary").first.click()
    assert collapsed.is_visible()


def test_a4_print_includes_all_columns_and_tables(page, misspecified, tmp_path):
    truth = pr.Truth("sin(x)", 0.3, {"x": np.linspace(-2, 2, 15)})
    pr.bias_variance(truth, "y ~ x", degrees=[1, 2], replicates=50).report(tmp_path / "wide.html")
    width = round(180 / 25.4 * 96)  # A4 less the margins, in pixels
    page.set_viewport_size({"width": width, "height": 1000})
    page.emulate_media(media="print")
    for path in (tmp_path / "wide.html", misspecified.path):
        page.goto(path.as_uri())
        boxes = [table.bounding_box() for table in page.locator("table").all()]
        assert all(box and box["x"] + box["width"] <= width + 0.5 for box in boxes)
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
    assert "extrapolates" in text  # the last column of a wide table
    # A collapsed table.
    assert text.count("explained") >= len(misspecified.comparison.reconciliation)
