import io
import json
import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt

import probreg as pr
from tests.estimators import make_textbook_estimator
from tests.support import compare_with_special_characters, inject_divisor_fault, simulate_dataset

DATA = simulate_dataset(60, 2).assign(
    firm=list("abcdef") * 10, x2=lambda d: d["x2"].where(d.index > 4)
)
STATSMODELS_FITS = {
    "small": smf.ols("y ~ x1", DATA).fit(),
    "full": smf.ols("y ~ x1 + x2", DATA).fit(cov_type="HC3", use_t=True),
}
FITS = {
    "small": pr.fit("y ~ x1", DATA, backend="ols"),
    "full": pr.fit("y ~ x1 + x2", DATA, backend="ols", errors="HC3"),
}


def test_the_tidy_tables_are_unrounded():
    result = pr.regression_table(FITS, digits=1)
    for name, reference in STATSMODELS_FITS.items():
        rows = result.table[result.table["model"] == name]
        np.testing.assert_allclose(
            rows[["estimate", "std_error"]].T, [reference.params, reference.bse]
        )
        summary = result.tables["models"].set_index("model").loc[name]
        assert (summary["n"], summary["r_squared"]) == pytest.approx(
            (reference.nobs, reference.rsquared)
        )
    exported = json.loads(result.export("json"))["coefficients"]
    assert [row["estimate"] for row in exported] == list(result.table["estimate"])
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
@pytest.mark.parametrize("intervals", [False, True])
def test_each_statistic_is_in_the_column_of_its_model(format, intervals):
    text = pr.regression_table(FITS, digits=2, intervals=intervals).export(format)
    for markup, plain in {"$-$": "-", "{[}": "[", "{]}": "]", "&": "", "|": "", "\\": ""}.items():
        text = text.replace(markup, plain)
    small, full = STATSMODELS_FITS.values()

    def format_brackets(reference):
        low, high = reference.conf_int().loc["x1"]
        return f"[{low:.2f}, {high:.2f}]" if intervals else f"({reference.bse['x1']:.2f})"

    text = " ".join(text.split())
    brackets = f"{format_brackets(small)} {format_brackets(full)}"
    estimates = f"{small.params['x1']:.2f} {full.params['x1']:.2f}"
    assert f"x1 {estimates} {brackets} x2 {full.params['x2']:.2f}" in text
    assert "N 60 55" in text
    assert f"{small.rsquared:.2f} {full.rsquared:.2f}" in text
    assert "HC3 robust standard errors (full)" in text


def test_csv_has_plain_numbers_without_brackets():
    text = pr.regression_table(FITS, digits=4).export("csv")
    table = pd.read_csv(io.StringIO(text)).set_index(["term", "statistic"])
    errors = table.xs("std_error", level="statistic").astype(float)
    np.testing.assert_array_equal(errors["full"], STATSMODELS_FITS["full"].bse.round(4))
    assert np.isnan(errors["small"]["x2"])
    assert "'" not in text


def test_by_default_a_small_coefficient_keeps_its_digits():
    fit = pr.fit("y ~ x1", DATA.assign(x1=DATA["x1"] * 1e4), backend="ols")
    assert f"({STATSMODELS_FITS['small'].bse['x1'] / 1e4:.7f})" in repr(pr.regression_table(fit))


def test_notes_describe_each_column():
    comparison = pr.compare("y ~ x1", DATA, backends="mle,ols,exact", level=0.9)
    assert pr.regression_table(comparison, intervals=True).notes[0] == (
        "In brackets: 90% Wald confidence intervals (mle); 90% t confidence intervals (ols); "
        "90% credible intervals (exact)."
    )
    results = [
        comparison,
        pr.fit("y ~ 0 + x1", DATA, backend="mle", cluster="firm"),
        pr.fit("y ~ firm", DATA, backend="ols", sigma=2),
        pr.fit("y ~ x1", DATA[:1], backend="exact", sigma=2, prior="Independent(Normal(0, 1))"),
    ]
    text = pr.regression_table(results).explanation
    for expected in (
        "maximum-likelihood standard errors (Model 1: mle)",
        "posterior standard deviations (Model 1: exact, Model 4)",
        "clustered by firm, 6 clusters (Model 2)",
        "for lack of an intercept (Model 2)",
        "firm = a (Model 3)",
        "Known σ: 2.0 (Model 3, Model 4)",
    ):
        assert expected in text


def test_unreconciled_comparison_adds_a_warning(monkeypatch):
    inject_divisor_fault(monkeypatch, 1)
    comparison = pr.compare("y ~ x1", DATA, backends="mle,ols")
    for fits in (comparison, [FITS["small"], comparison], {"a": comparison}):
        assert "not reconciled" in pr.regression_table(fits).explanation


def test_notes_report_deviations_missing_errors_and_aliased_terms():
    nested = DATA.assign(trade=DATA["firm"] < "c")
    fits = [
        pr.fit(
            "y ~ x1",
            DATA,
            backend=make_textbook_estimator(only=("std_error",), divisor=lambda w: 1),
        ),
        pr.fit("y ~ x1", DATA, backend=make_textbook_estimator(only=())),
        pr.fit("y ~ trade + firm", nested, backend="ols"),
    ]
    notes = pr.regression_table(fits, intervals=True).notes
    assert "nothing, as there are no standard errors (Model 2)" in notes[0]
    assert "Departs from least squares in: std_error (Model 1)." in notes
    assert "Left out as redundant: 'firm[T.f]' (Model 3)." in notes


@pytest.fixture(scope="module")
def special_character_table():
    return pr.regression_table({"=a_b & 5%\n": compare_with_special_characters()}, intervals=True)


def test_user_text_is_escaped(special_character_table):
    cells = (
        pd.read_csv(io.StringIO(special_character_table.export("csv")), header=None)
        .stack()
        .dropna()
    )
    assert not cells.str.startswith("=").any()
    assert "'=SUM(A1) $x_1$ 5%" in list(cells)
    tokens = MarkdownIt().enable("table").parse(special_character_table.export("markdown"))
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert r"=a\_b \& 5\% : ols" in special_character_table.export("latex")
    assert "<script>" not in special_character_table._repr_html_()


@pytest.mark.browser
def test_latex_compiles(special_character_table, tmp_path):
    latex = special_character_table.export("latex")
    source = rf"\documentclass{{article}}\begin{{document}}{latex}\end{{document}}"
    (tmp_path / "t.tex").write_text(source, encoding="utf-8")
    command = [shutil.which("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]


@pytest.mark.parametrize(
    ("fits", "options", "message"),
    [
        ([], {}, "one or more fits"),
        ("y ~ x1", {}, "fits is a str"),
        ([FITS["small"], STATSMODELS_FITS["small"]], {}, "Model 2 is a RegressionResultsWrapper"),
        ({1: FITS["small"], "1": FITS["full"]}, {}, "names must be unique"),
        (FITS, {"digits": -1}, "digits must be"),
        (FITS, {"intervals": 0.9}, "level="),
    ],
)
def test_invalid_arguments_raise_input_error(fits, options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.regression_table(fits, **options)


def test_an_interaction_has_one_row_however_it_is_ordered():
    data = simulate_dataset(40, 2).assign(g=["a:1", "b:2"] * 20)
    fits = [pr.fit(f, data, backend="ols") for f in ("y ~ x1 * x2 * g", "y ~ g * x2 * x1")]
    estimates = pr.regression_table(fits).table.pivot(index="term", columns="model")["estimate"]
    assert len(estimates) == 8
    np.testing.assert_allclose(estimates["Model 1"], estimates["Model 2"])
