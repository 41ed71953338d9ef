"""Printouts that R and statsmodels computed, whole, altered, and against the wrong fit."""

import pickle
import re
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import probreg as pr
from probreg import cli
from probreg.proofreading.identification import find_matches, list_candidates
from probreg.proofreading.scanner import PrintedNumber, split_lines
from tests.proofreading import layouts
from tests.proofreading.layouts import FORMULA, STYLES, WAGES, fit_statsmodels
from tests.support import REFERENCE_DIRECTORY, get_backend_fit, get_design, load_reference_cases

CREDIT = "textbook/credit.csv", "Balance ~ Income + Student + Ethnicity"
SAMPLES = {  # and how many statistics each has
    "credit_r_summary": (*CREDIT, 33),
    "credit_r_robust": (*CREDIT, 20),
    "credit_r_anova_confint": (*CREDIT, 28),
    "credit_statsmodels": (*CREDIT, 48),
    "mtcars_pspp": ("r_lm/mtcars_numeric_factor.csv", "mpg ~ wt + hp", 35),
}
COEFFICIENT_QUANTITIES = ["estimate", "std_error", "t", "p_value", "lower", "upper", "beta"]


@cache
def fit_wages(formula=FORMULA, **options):
    return pr.fit(formula, WAGES, **{"backend": "mle", **options})


def get_verdicts(text, fit=None):
    return "".join(v[0] for v in pr.proofread(text, fit or fit_wages()).table["verdict"])


def get_conventions(text, fit):
    return set(pr.proofread(text, fit).tables["conventions"].itertuples(index=False, name=None))


def iter_changed_digits(text, table, rng, count):
    """Each altered text and its line. A bound is left alone, since it may stay true."""
    lines, positions = split_lines(text), []
    figures = table[table["quantity"].isin(COEFFICIENT_QUANTITIES)]
    for line, row in figures.groupby("line"):
        plain = lines[line - 1].replace("−", "-")
        offset = len(plain)
        for printed in row["printed"][::-1]:
            offset = plain.rindex(printed := printed.lstrip("+-"), 0, offset)
            digits = re.finditer(r"\d", "" if "<" in printed else printed)
            positions += [(line - 1, offset + digit.start()) for digit in digits]
    for line, offset in rng.choice(positions, count):
        old = lines[line]
        new = f"{old[:offset]}{(int(old[offset]) + rng.integers(1, 10)) % 10}{old[offset + 1 :]}"
        yield "\n".join([*lines[:line], new, *lines[line + 1 :]]), line + 1


def assert_changes_are_caught(text, fit, count):
    table = pr.proofread(text, fit).table
    for altered, line in iter_changed_digits(text, table, np.random.default_rng(0), count):
        changed_table = pr.proofread(altered, fit).table
        assert changed_table.loc[changed_table["verdict"] == "refuted", "line"].tolist() == [
            line
        ], altered


@pytest.mark.parametrize("name", SAMPLES)
def test_reference_printouts_are_confirmed(name):
    data, formula, count = SAMPLES[name]
    if not (path := REFERENCE_DIRECTORY / "printouts" / f"{name}.txt").exists():
        pytest.skip("the outside reference data (printouts) is not present")
    text, fit = (
        path.read_text(),
        pr.fit(formula, pd.read_csv(REFERENCE_DIRECTORY / data), backend="mle"),
    )
    assert get_verdicts(text, fit) == "c" * count
    assert_changes_are_caught(text, fit, 4)


@pytest.mark.parametrize("name", STYLES)
def test_each_style_is_confirmed_and_a_changed_digit_is_not(name):
    style, formula = STYLES[name]
    result = pr.proofread(style(), fit_wages(formula))
    assert result.ok
    assert set(result.table["verdict"]) == {"confirmed"}, result
    assert (result.table["quantity"] == "estimate").sum() >= len(fit_wages(formula).terms)
    assert_changes_are_caught(style(), fit_wages(formula), 3)


@pytest.mark.parametrize("name", STYLES)
def test_other_rows_or_another_model_are_not_ok(name):
    style, formula = STYLES[name]
    assert not pr.proofread(style(), pr.fit(formula, WAGES[1:], backend="mle")).ok
    assert not pr.proofread(style(), fit_wages(f"{formula} + firm")).ok


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stata", {"standard errors": "RSS/(N − D)", "level": "95%", "F test": "model-based"}),
        ("stata_robust", {"F test": "HC1 errors", "level": "90%", "baseline of C(grade)": "8"}),
        ("journal", {"standard errors": "HC3 errors"}),
        ("statsmodels", {"standard errors": "HC2 errors", "distribution": "normal"}),
        ("gretl", {"AIC and BIC": "without σ (as in statsmodels)"}),
        ("latex", {"level": "99%"}),
        ("r", {"level": "80%", "sums of squares": "type I"}),
    ],
)
def test_conventions_are_named(name, expected):
    style, formula = STYLES[name]
    assert expected.items() <= get_conventions(style(), fit_wages(formula))


def test_criteria_for_each_row():
    r = fit_statsmodels()
    text = f"Akaike info criterion  {r.aic / r.nobs:.5f}\nSchwarz criterion  {r.bic / r.nobs:.5f}"
    assert get_verdicts(text) == "cc"
    assert get_conventions(text, fit_wages()) == {("AIC and BIC", "for each row (as in EViews)")}


def test_estimates_alone_show_no_convention():
    assert not get_conventions(
        f"experience {fit_statsmodels().params['experience']:.3f}", fit_wages()
    )


def test_a_table_follows_one_convention():
    r, names = fit_statsmodels(), fit_statsmodels().params.index
    by_n = r.bse * (53 / 58) ** 0.5

    def format_table(errors):
        return "\n".join(f"{name} {r.params[name]:.3f} ({errors[name]:.3f})" for name in names)

    assert ("standard errors", "RSS/N") in get_conventions(format_table(by_n), fit_wages())
    mixed = pr.proofread(format_table(r.bse.where(names != "x2", by_n)), fit_wages()).table
    [wrong] = mixed[mixed["verdict"] == "refuted"].itertuples()
    assert (wrong.line, wrong.quantity, wrong.term) == (5, "std_error", "x2")
    assert wrong.computed == pytest.approx(r.bse["x2"])
    assert wrong.explanation.startswith(f"should be {r.bse['x2']:.3f}")
    assert wrong.explanation.endswith("it is the standard error with RSS/N")


def test_headings_names_and_levels_are_binding():
    book = layouts.format_book()
    swapped = book.replace("Coefficient Std. error", "Std. error Coefficient")
    assert get_verdicts(swapped) == "rrcc" * 5
    renamed = book.replace("North West", "@").replace("South", "North West").replace("@", "South")
    assert get_verdicts(renamed) == "cccc" + "rrrr" * 2 + "cccc" * 2
    assert get_verdicts(layouts.format_stata().replace("95% conf", "90% conf")).endswith(
        "ccccrr" * 5
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("Table 2.1\nMon, 04 Jan 2027 14:48:02\n* p < 0.05, ** p < 0.01\n> lm(y ~ I(x^2))", ""),
        ("N = 58", "c"),
        ("We paid 49.668 for 53 of them.\nexperience rose by 4 percent in 2020.", "uuu"),
        ("Pseudo R2 = 0.766\nW = 0.95, p-value = 0.000", "uuu"),
        ("Variable  Obs   Mean\nx2  58  49.57", "uu"),
        ("      1      2      3\n  49.76   7.77   8.88", "uuuuuu"),
    ],
)
def test_text_with_nothing_to_check_is_not_ok(text, expected):
    assert get_verdicts(text) == expected
    result = pr.proofread(text, fit_wages())
    assert not result.ok
    assert result.notes[0].startswith("Nothing could be checked")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("experience 49.67 3.91 777.7", "ccu"),  # neither values nor a heading identify it
        ("Coef  SE  t\nexperience 49.67 3.91 777.7", "ccr"),
        ("experience 49.67 3.91 2", "ccu"),
        ("experience 0.000", "u"),  # its p-value, but with too few digits to identify it
        ("experience 4.967 × 10^1 (3.9e0)\nx2 –1.82 ± 4.00", "cccc"),
        ("| **experience** (in 1 year) | 49.67 | 3.91 |", "cc"),
        ("Intercept 1.319,06 223,70", "cc"),
        ("R² = 0.766, adjusted R² = 0.766", "cr"),
        # R's own rounding: to four digits, and twice.
        ("Residuals 53 2.9720e+06 5.6000e+04", "ccc"),
        ("Intercept 1319.06\nexperience 49.667", "cr"),
        ("Intercept 1,319.06\nx2 -1.82", "cc"),
        ("Coef  95% CI\nx2  -1.818  -9.84-6.20", "ccc"),
    ],
)
def test_single_lines(text, expected):
    assert get_verdicts(text) == expected


# R printed these, of the complete rows.
NESTED = """\
  Res.Df     RSS Df Sum of Sq      F  Pr(>F)
1     56 3469902
2     53 2971627  3    498275 2.9623 0.04035 *"""
DROP1 = """\
           Df Sum of Sq      RSS    AIC  F value  Pr(>F)
<none>                   2971627 638.96
region      2    443878  3415505 643.04   3.9584 0.02499 *"""
CORRELATIONS = """\
                  wage  experience          x2
experience  0.85256161  1.00000000 -0.04056544
x2         -0.09996687 -0.04056544  1.00000000"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NESTED, "uuuu" + "cccccc"),
        (NESTED.replace("2971627", "3469902").replace("  53 ", "  56 "), "u" * 10),
        (DROP1, "cc" + "cccccc"),
        (CORRELATIONS, "u" * 6),
        ("F(  1,    53) =    0.21\n     Prob > F =    0.6513", "uuuu"),
        ("R² = 0.766. For x2, F(1, 53) = 0.21, p = .651", "cuuuu"),
        ("F = 0.52816, num df = 32, denom df = 24, p-value = 0.09175", "uuuu"),
        ("t(42) = -0.61, p = .54", "uuu"),
        ("'log Lik.' -396.7796 (df=6)", "cu"),
        (" Max.   :2908   Max.   :29.800", "uu"),
        ("Source  SS  df\nTotal  232692434.715  58\nCorrected Total  12703808.378  57", "cccc"),
        ("    Estimate  t value  DF  Partial\nx2    -1.818   -0.455  53   -0.062", "cccu"),
        (WAGES[["experience", "x2"]].describe().T.to_string(), "u" * 16),
        ("    Estimate  Wald\nx2    -1.818  0.21", "cu"),
        # These labels do settle it.
        ("F(4, 53) = 44.39\nProb > F = 0.0100", "uuru"),
        ("F(5, 53) = 43.39", "rcc"),
        ("R-squared 0.766\nF-statistic 44.39", "cr"),
        ("Source  SS  df\nError  2971627  53\nTotal  12703908  57", "ccrc"),
    ],
)
def test_a_statistic_of_another_model_or_test_is_not_refuted(text, expected):
    assert get_verdicts(text) == expected


@pytest.mark.parametrize(("heading", "expected"), [("Std. Error", "crc"), ("Unbekannt", "cuc")])
def test_a_wrong_column_is_refuted_only_under_a_known_heading(heading, expected):
    table = "\n".join(
        f"{name:12}{estimate:14.3f}{1.3 * std_error:16.3f}{t:10.2f}"
        for name, estimate, std_error, t, *_ in layouts.list_rows(fit_statsmodels(), layouts.NAMES)
    )
    assert get_verdicts(f"{'Koeffizient':>26}{heading:>16}{'t-Wert':>10}\n{table}") == expected * 5


def test_every_changed_number_of_a_nested_test_fails():
    assert pr.proofread(NESTED, fit_wages()).ok
    for correct, changed in {
        "3469902": "3479902", "  53": "  52", "2971627": "2971637", "  3 ": "  4 ",
        "498275": "498285", "2.9623": "2.9625", "0.04035": "0.04055",
    }.items():  # fmt: skip
        assert "r" in get_verdicts(NESTED.replace(correct, changed)), changed


def test_a_row_named_after_an_unused_column_is_refuted():
    result = pr.proofread(layouts.format_book().replace("x2", "firm"), fit_wages())
    assert result.table["verdict"].tolist() == ["confirmed"] * 16 + ["refuted"] * 4
    assert result.table["explanation"].iloc[-1].endswith("firm; these numbers are those of x2")
    assert pr.proofread(layouts.format_book().replace("x2", "Age"), fit_wages()).ok


@pytest.mark.parametrize(
    ("statement", "computed_as", "expected"),
    [
        ("Covariance Type: HC3", "HC3", "cc"),
        ("Covariance Type: HC3", "nonrobust", "cr"),
        ("Covariance Type: HC3", "HC1", "cr"),
        ("Covariance Type: nonrobust", "HC1", "cr"),
        ("Robust standard errors in parentheses", "HC1", "cc"),
        ("Robust standard errors in parentheses", "nonrobust", "cr"),
        ("Newey-West standard errors", "nonrobust", "cu"),
        ("Clustered standard errors", "nonrobust", "cu"),
        ("The results are robust to outliers", "nonrobust", "cc"),
    ],
)
def test_a_stated_covariance_type_is_binding(statement, computed_as, expected):
    rows = layouts.list_rows(fit_statsmodels(cov_type=computed_as), layouts.NAMES)
    text = "\n".join([*(f"{name} {b:.3f} ({se:.3f})" for name, b, se, *_ in rows), statement])
    assert get_verdicts(text) == expected * 5
    assert pr.proofread(text, fit_wages()).ok == (expected == "cc")


def test_ok_needs_half_of_the_numbers_confirmed():
    text = "R-squared: 0.766\nAdjusted R-squared: 0.748\nSeeds 3 4"
    assert pr.proofread(text, fit_wages()).ok
    result = pr.proofread(f"{text} 5", fit_wages())
    assert not result.ok
    assert result.notes[0].startswith("Fewer than half are confirmed: 2 of 5")


@pytest.mark.parametrize("seed", range(6))
def test_correct_tables_of_other_quantities_are_never_refuted(seed):
    """Balanced designs are the hard case: other tables share standard errors with the fit."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": list("abc") * 8, "h": ["u", "v"] * 12, "x": rng.normal(size=24)})
    data["y"] = 10 ** rng.uniform(-1, 3) * (rng.normal(size=24) + 2 * (data["g"] == "b"))
    large, small = (smf.ols(formula, data).fit() for formula in ("y ~ g + h", "y ~ g"))
    printouts = [
        large.t_test_pairwise("g", method="bonferroni").result_frame,
        large.cov_params(),
        smf.ols("y ~ C(g, Sum) + h", data).fit().summary(),
        f"{small.summary()}\n\n{large.summary()}",
        f"{anova_lm(small)}\n\n{anova_lm(large)}",
        anova_lm(small, large, smf.ols("y ~ g + h + x", data).fit()),
        f"H0: h[T.v] = 1\n{large.t_test('h[T.v] = 1')}",
        data.groupby("g")["y"].agg(["mean", "sem", "count"]),
        data.describe().T,
        pd.get_dummies(data).corr(),
        pr.fit("y ~ g + h", data, backend="ols"),
    ]
    fit, decimals = pr.fit("y ~ g + h", data, backend="mle"), int(rng.integers(2, 6))
    for printout in printouts:
        is_frame = isinstance(printout, pd.DataFrame)
        text = printout.round(decimals).to_string() if is_frame else str(printout)
        assert "r" not in get_verdicts(text, fit), pr.proofread(text, fit).listing


def test_arbitrary_fragments_get_verdicts_and_no_exception():
    rng, text = np.random.default_rng(0), "\n".join(style() for style, _ in STYLES.values())
    tokens = [*re.split(r"(\s+)", text), *["&", "|", "(", ")", "=", "1e999", "0", "%", "\n"] * 50]
    for start in rng.integers(len(tokens) - 600, size=40):
        fragment = tokens[start : start + 150]
        for index in rng.integers(150, size=15):
            fragment[index] = tokens[rng.integers(len(tokens))]
        result = pr.proofread("".join(fragment), fit_wages())
        assert result.tables["verdicts"].sum(axis=None) == len(result.table)


PUBLIC_CASES = [
    parameter
    for parameter in load_reference_cases("public_cases/expected.json")
    if parameter.marks or parameter.values[0]["check"] == "proofread"
]


@pytest.mark.parametrize("case", PUBLIC_CASES)
def test_public_layouts_are_confirmed(case):
    directory = REFERENCE_DIRECTORY / "public_cases"
    fit = pr.fit(case["formula"], directory / case["data"], backend="mle")
    result = pr.proofread((directory / case["printout"]).read_text(encoding="utf-8"), fit)
    assert result.ok
    assert {*case["confirmed"]} <= {*result.table.query("verdict == 'confirmed'")["printed"]}


def test_reference_penguin_printouts_are_not_refuted():
    if not (paths := sorted((REFERENCE_DIRECTORY / "printouts" / "r_penguins").glob("*.txt"))):
        pytest.skip("the outside reference data (printouts) is not present")
    formula = "body_mass_g ~ species * sex + flipper_length_mm + year"
    fit = pr.fit(formula, REFERENCE_DIRECTORY / "r_lm" / "penguins_missing.csv", backend="mle")
    for path in paths:
        result = pr.proofread(path.read_text(encoding="utf-8"), fit)
        assert "refuted" not in set(result.table["verdict"]), path.name
        assert result.ok or path.stem.startswith(("em", "vif")), path.name


def test_a_coefficient_that_the_fit_lacks_is_not_ok():
    result = pr.proofread(layouts.format_t_beside() + "\nOlder  3.33 (4.44)", fit_wages())
    assert "refuted" not in set(result.table["verdict"])
    assert not result.ok
    assert "no coefficient that matches 'Older'" in result.notes[0]


def test_only_the_best_model_column_is_checked():
    for formula, column in ((FORMULA, "(2)"), ("wage ~ experience", "(1)")):
        assert pr.proofread(layouts.format_side_by_side(), fit_wages(formula)).ok
        assert ("column", column) in get_conventions(
            layouts.format_side_by_side(), fit_wages(formula)
        )
    assert not pr.proofread(layouts.format_side_by_side(), fit_wages("wage ~ experience + x2")).ok
    renamed = (
        layouts.format_side_by_side().replace("    (1)     ", "Model 1 ").replace("(2)", "Model 2")
    )
    assert ("column", "Model 2") in get_conventions(renamed, fit_wages())


def test_other_baselines_in_an_interaction():
    data = WAGES.assign(
        region=pd.Categorical(WAGES["region"], ["South", "East", "North West"]),
        union=pd.Categorical(WAGES["union"], ["Yes", "No"]),
    )
    formula = "wage ~ region * union + region * experience"
    text = str(smf.ols(formula, data).fit().summary())
    assert set(get_verdicts(text, fit_wages(formula))) == {"c"}
    expected = {("baseline of region", "South"), ("baseline of union", "Yes")}
    assert expected <= get_conventions(text, fit_wages(formula))


def test_sums_of_squares_of_type_two():
    text = anova_lm(fit_statsmodels(), typ=2).to_string()
    assert set(get_verdicts(text)) == {"c"}
    assert ("sums of squares", "type II") in get_conventions(text, fit_wages())


# R's estimatr::lm_robust printed this.
CR2 = """\
                    Estimate Std. Error    t value     Pr(>|t|)   CI Lower   CI Upper       DF
(Intercept)      1319.061708 175.695538  7.5076563 4.336988e-05  919.68619 1718.43723 8.724058
regionNorth West   74.194718  63.178258  1.1743711 2.730665e-01  -70.75847  219.14790 8.240275
regionSouth      -142.808563 105.751243 -1.3504197 2.119196e-01 -384.41275   98.79562 8.453525
experience         49.667905   3.585457 13.8526014 2.327818e-07   41.55272   57.78309 8.968679
x2                 -1.818418   3.630608 -0.5008578 6.314031e-01  -10.35364    6.71680 7.207312"""


def test_weights_clusters_and_a_known_sigma():
    weighted = smf.wls(FORMULA, WAGES, weights=WAGES["firm"]).fit()
    assert set(get_verdicts(str(weighted.summary()), fit_wages(weights="firm"))) == {"c"}
    complete_rows = WAGES.dropna()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": complete_rows["firm"]}, "use_t": True}
    clustered = str(smf.ols(FORMULA, complete_rows).fit(**options).summary())
    for errors in ("CR1", "CR2"):
        assert set(get_verdicts(clustered, fit_wages(cluster="firm", errors=errors))) == {"c"}
        assert set(get_verdicts(CR2, fit_wages(cluster="firm", errors=errors))) == {"c"}
    assert not pr.proofread(clustered, fit_wages()).ok
    known = f"x2 -1.82 ({200 * fit_statsmodels().normalized_cov_params.loc['x2', 'x2'] ** 0.5:.3f})"
    assert (get_verdicts(known, fit_wages(sigma=200)), get_verdicts(known)) == ("cc", "cu")


def test_a_posterior():
    x, y = fit_statsmodels().model.exog, fit_statsmodels().model.endog
    mean = np.linalg.solve(x.T @ x + np.diag([0, 50, 50, 50, 50]), x.T @ y)
    text = "\n".join(f"{name} {b:.3f}" for name, b in zip(layouts.NAMES, mean, strict=True))
    assert get_verdicts(text, fit_wages(backend="exact", prior="Ridge(50)")) == "ccccc"
    assert not pr.proofread(text, fit_wages()).ok


def test_the_printout_is_shown_marked_and_stays_text():
    result = pr.proofread(
        "<script>\x1b[2J</script>\nexperience\t49.76\t3.91\nx2\t-1.82\t4.00", fit_wages()
    )
    assert result.listing.splitlines()[1:] == [
        "2 ✗ experience  49.76  3.91",
        "                ^^^^^ should be 49.67, the least-squares estimate",
        "3 ✓ x2          -1.82  4.00",
    ]
    assert result.listing in repr(pickle.loads(pickle.dumps(result)))
    assert "\x1b" not in repr(result)
    assert "&lt;script&gt;" in result._repr_html_()
    assert "<script>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("text", "fit", "message"),
    [
        (b"x2 1", fit_wages, "as text"),
        ("x2 1\n" * 10_001, fit_wages, "limit of 50,000"),
        ("1" * 1001, fit_wages, "1,000 in a line"),
        ("x2 1", lambda: WAGES, "a fit or a comparison"),
        (
            "x2 1",
            lambda: pr.fit("wage ~ x2", WAGES[:1], backend="exact", prior="Ridge(1)", sigma=1),
            "row",
        ),
    ],
    ids=["bytes", "long", "wide", "no fit", "no least squares"],
)
def test_invalid_arguments_are_rejected(text, fit, message):
    fit = fit()
    with pytest.raises(pr.InputError, match=message):
        pr.proofread(text, fit)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (layouts.format_excel().encode("utf-8-sig"), 0),
        (layouts.format_excel().encode("utf-16"), 2),
        (b"x2 1\n" * 10_001, 2),
        (layouts.format_book().replace("49.", "48.").encode(), 1),
        (b"no figures", 1),
        (b"\x80\x81", 2),
        (None, 2),
    ],
    ids=["right", "UTF-16", "long", "wrong", "empty", "binary", "absent"],
)
def test_the_command(content, status, tmp_path, monkeypatch):
    if content is not None:
        (tmp_path / "out.txt").write_bytes(content)
    files = [str(tmp_path / "out.txt"), str(layouts.DIRECTORY / "wages.csv")]
    monkeypatch.setattr(sys, "argv", ["probreg", "proofread", *files, FORMULA])
    with pytest.raises(SystemExit) as stop:
        cli.run_and_exit()
    assert stop.value.code == status


def test_identify_knows_the_extended_statistics():
    r, other = (
        fit_statsmodels(),
        fit_statsmodels("wage ~ C(region, Treatment('South')) + experience + x2"),
    )
    for figure, words in {
        f"{fit_statsmodels(cov_type='HC1').bse['x2']:.5f}": "standard error with HC1",
        f"{r.ess:.0f}": "model sum of squares",
        f"{r.f_pvalue:.3e}": "is the p-value of the F statistic",
        f"{r.conf_int(0.1).loc['x2', 0]:.4f}": "at 90%",
        f"{other.params.iloc[0]:.3f}": "baseline is South",
    }.items():
        assert words in pr.identify(figure, fit_wages()).explanation, figure
    assert "too few digits" in pr.identify("-8.5", fit_wages()).explanation  # that 90% limit


def test_extended_candidates_seldom_match_by_chance():
    candidates = list_candidates(
        get_design(fit_wages()), get_backend_fit(fit_wages()).options, None
    )
    rng = np.random.default_rng(0)
    texts = [f"{10 ** rng.uniform(-2, 3):.{rng.integers(1, 4)}e}" for _ in range(300)]
    matches = [find_matches(PrintedNumber.parse(text), candidates) for text in texts]
    # At most 3% each, which gives more than 24 of 300 once in 100,000 runs.
    assert sum(any(match.is_extended for match in row) for row in matches) <= 24
