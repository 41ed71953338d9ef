"""A printout opens with the overall test and status, and describes the data and settings."""

import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import probreg as pr
from probreg.fitting import document
from probreg.fitting.comparison import compare_design
from probreg.reconciliation.fit_group import get_fit_group
from probreg.reporting.result import TabularResult
from tests.support import get_design, simulate_dataset

DATA = simulate_dataset(30, 2).assign(
    g=["b", "a", "c"] * 10, w=np.arange(30.0), size=np.arange(1.0, 31)
)


def flatten_printout(result):
    return " ".join(repr(result).split())


def test_the_overall_test_and_the_status_come_before_the_tables(comparison):
    expected = (
        "Test that every slope is 0 (least squares): F(3, 17) = 59.9, p = 3.02e-09."  # as in R
    )
    for text in (
        flatten_printout(comparison),
        comparison._repr_html_(),
        comparison.export("markdown"),
    ):
        assert text.index(expected) < text.index("accounted for") < text.index("Coefficients")
    stored = TabularResult("T", {"t": pd.DataFrame({"x": [1]})}, ("Found.", "Besides."))
    assert flatten_printout(stored) == "T Found. T x 1 Besides."
    assert stored.explanation == "Found. Besides."


def test_collinear_slopes_open_with_their_joint_test():
    data = DATA.assign(x2=DATA["x1"] + 1e-3 * DATA["x2"], y=3 * DATA["x1"] + np.sin(DATA["w"]))
    fit, reference = pr.fit("y ~ x1 + x2", data, backend="ols"), smf.ols("y ~ x1 + x2", data).fit()
    assert reference.pvalues.min() > 0.05
    expected = f"F(2, 27) = {reference.fvalue:.4g}, p = {reference.f_pvalue:.3g}."
    for result in (fit, fit.anova(), fit.contrast(["x1", "x2"])):
        [opening] = json.loads(result.export("json"))["finding"]
        assert opening.endswith(expected)


def test_the_overall_test_is_labelled_with_a_prior_or_robust_errors():
    shrunk = flatten_printout(pr.fit("y ~ x1", DATA, backend="exact", prior="Ridge(1000)"))
    assert "least-squares R²" in shrunk
    assert "every slope is 0 (least squares)" in shrunk
    assert "least" not in flatten_printout(pr.fit("y ~ x1", DATA, backend="ols"))
    reference = smf.ols("y ~ x1", DATA).fit(cov_type="HC3")
    for backends in ("exact,ols", "ols,exact"):
        robust = pr.compare("y ~ x1", DATA, backends=backends, errors="HC3")
        assert f"(HC3, least squares): F(1, 28) = {reference.fvalue:.4g}" in flatten_printout(
            robust
        )


@pytest.mark.parametrize(("prior_sd", "dominates"), [(0.01, True), (100, False)])
def test_fit_and_comparison_report_prior_dominance_identically(prior_sd, dominates):
    prior = f"Independent({{'x1': Normal(0, {prior_sd})}})"
    fit = pr.fit("y ~ x1", DATA, backend="exact", prior=prior)
    [sentence] = re.findall(r"The prior (?:dominates|moves).*?errors\.", fit.explanation)
    assert ("dominates" in sentence) is dominates
    assert sentence in pr.compare("y ~ x1", DATA, backends="ols,exact", prior=prior).explanation


def test_no_probability_is_printed_as_certain():
    data = DATA.assign(y=DATA["y"] + 1e12 * DATA["x1"] - 1e12 * DATA["x2"])
    tests = pr.compare("y ~ x1 + x2", data, backends="ols,exact").export("text", "tests")
    assert all(bound in tests for bound in ("< 1e-300", "> 0.999", "< 0.001"))
    assert "$<$ 1e-300" in pr.fit("y ~ x1 + x2", data, backend="ols").export("latex", "tests")


@pytest.mark.parametrize("encoding", ["cp1252", "cp1253", "ascii"])
def test_a_result_prints_on_a_stream_that_lacks_its_symbols(comparison, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stream:
        print(
            comparison,
            comparison.check(),
            pr.fit("y ~ 値", DATA.assign(値=DATA["w"]), backend="ols"),
        )
        stream.seek(0)
        text = stream.read()
    assert "N - D = 17" in text
    assert ("σ" if encoding == "cp1253" else "sigma") in text
    assert "\\u5024" in text


def test_incorrect_back_end_is_reported_as_a_disagreement():
    def double_estimates(X, y):
        return {"theta": 2 * np.linalg.lstsq(X, y)[0]}

    text = repr(pr.compare("y ~ x1", DATA, backends=["ols", double_estimates]))
    assert "The back ends disagree" in text
    assert "accounted for" not in text
    assert "nan" not in text  # it gives no errors and no σ², so none are shown


def test_preamble_states_source_weights_baselines_and_scale(tmp_path):
    DATA.to_csv(path := tmp_path / "trial.csv", index=False)
    comparison = pr.compare(
        "log(size) ~ x1 + g", path, weights="w", backends="mle", new=DATA.tail(1)
    )
    design = replace(get_design(comparison), notes=("Filtered.",))
    comparison = compare_design(design, get_fit_group(comparison).options, DATA.tail(1))
    comparison.report(tmp_path / "r.html")
    for text in (flatten_printout(comparison), (tmp_path / "r.html").read_text(encoding="utf-8")):
        for expected in ("trial.csv", "1 dropped", "Weights: w.", "g = a", "Filtered."):
            assert expected in text
        assert "Predictions, on the scale of log(size)" in text
    assert "scale of" not in flatten_printout(pr.fit("size ~ x1", DATA, backend="mle"))


def test_display_labels_do_not_rename_user_terms():
    fit = pr.fit("y ~ p_value", DATA.rename(columns={"x1": "p_value"}), backend="ols")
    assert all(words in repr(fit) for words in ("std. error", "p-value", "\n  p_value"))
    assert "std_error" in fit.export("text", "coefficients")


@pytest.fixture(scope="module")
def validation():
    return pr.validate(claims=["flexibility-raises-likelihood", "score-without-half"])


def test_a_validation_shows_statements_and_marks_the_refuted(validation):
    lines = repr(validation).splitlines()
    [bound_line] = [line for line in lines if "flexibility" in line]
    assert bound_line.startswith("  ")
    assert "≥ 0 " in bound_line
    assert [line.split()[1] for line in lines if line.startswith("✗")] == ["score-without-half"]
    assert all(
        statement in flatten_printout(validation) for statement in validation.table["statement"]
    )
    assert validation._repr_html_().count('<tr class="marked">') == 1


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x1 + g", "'g[T.c]' have none: each depends"),
        ("y ~ x1 + z", "'z' has none: it depends"),
    ],
)
def test_note_on_undefined_errors_agrees_in_number(formula, expected):
    data = DATA.assign(g=["a"] * 28 + ["b", "c"], z=[1] + [0] * 29)
    assert expected in flatten_printout(pr.fit(formula, data, backend="ols", errors="HC3"))


@pytest.mark.parametrize("formula", ["y ~ 0 + x1", "y ~ x1"])
def test_robust_error_ratio_is_a_range_only_if_its_ends_differ(formula):
    model = smf.ols(formula, DATA)
    ratios = sorted(model.fit(cov_type="HC3").bse / model.fit().bse)
    expected = " to ".join(f"{ratio:.3g}" for ratio in ratios)
    comparison = pr.compare(formula, DATA, backends="ols", errors="HC3")
    assert f"and are {expected} times those" in comparison.explanation


def test_probe_predictions_are_computed_once_for_all_formats(monkeypatch):
    spy = Mock(wraps=document._build_predictive_variance_sections)
    monkeypatch.setattr(document, "_build_predictive_variance_sections", spy)
    comparison = pr.compare("y ~ x1", DATA, backends="mle,ols,exact")
    assert all([repr(comparison), comparison._repr_html_(), comparison.explanation])
    assert spy.call_count == 1


def test_editing_a_document_does_not_change_the_result():
    comparison = pr.compare("y ~ x1", DATA, backends="mle,ols")
    expected, edited = repr(comparison), comparison.to_document()
    edited.sections[0].table["term"] = "edited"
    edited.explanation.clear()
    assert repr(comparison) == expected


def test_printing_imports_nothing_that_it_does_not_use():
    code = (
        "import sys, probreg as pr\n"
        "repr(pr.compare('y ~ x', {'x': [1, 2, 3, 4], 'y': [1, 3, 2, 5]}, backends='mle'))\n"
        "heavy = ('probreg.claims', 'probreg.simulation', 'matplotlib', 'jinja2')\n"
        "print([name for name in sys.modules if name.startswith(heavy)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
