"""Formulas have the same meaning as in R. The expected values are from lm in R 4.2.2."""

import itertools

import formulaic
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.support import REFERENCE_DIRECTORY, get_design

_i = np.arange(1, 61)
DATA = pd.DataFrame(
    {
        "y": np.sin(_i**2) + _i / 20,
        "x": np.sin(_i),
        "z": np.cos(3 * _i),
        "k": 1 + (_i * _i + _i // 7) % 4,
        "a": np.array(["p", "q", "r"])[_i % 3],
        "b": np.array(["u", "v"])[_i // 4 % 2],
        "c": np.array(["p", "q"])[_i // 9 % 2],
        "l": _i % 5 < 2,
    }
)
RANK_AND_RSS = {
    "x %in% a": (4, 84.8938023863),
    "z + x %in% a:b": (8, 82.0878007681),
    "x * z %in% b": (6, 85.9269315728),
    "(x + z) %in% (l + b)": (9, 81.1289903852),
    "(a + b) / x": (10, 81.7089661751),
    "a / b / x": (12, 79.4713517331),
    "a:b": (6, 83.4593144259),
    "0 + l": (2, 86.0901492384),
    "0 + l + b": (3, 86.0858448171),
    "l / x": (4, 84.0866591033),
    "x:I(z > 0)": (3, 85.5969148097),
    "x:ifelse(l, z > 0, FALSE)": (3, 85.8423659746),
    "x:ifelse(l, z > 0, 0)": (2, 85.9436727652),
    "(x - 1) + b": (3, 86.1253558994),
    "x - (z - 1)": (2, 86.1301584037),
    "0 + x + 1": (2, 86.1301584037),
    "-1 + x - 0": (2, 86.1301584037),
    "-x + z": (2, 85.9907464149),
    "x:z + x:a": (4, 85.7797581711),
    "(x + z + k + b)^3 - x:z": (14, 79.0307142466),
    "0 + b:z + b:a": (6, 134.1911746535),
    "0 + x:z + x:a": (4, 218.1822440740),
    "I(2 * k %% 3)": (2, 85.2207736229),
    "I(x / k %/% 2^-1)": (2, 86.0415340640),
    "I(-k %% 3 * x)": (2, 86.1468367723),
    "I(2 * k %in% 2:3 + x)": (2, 82.7514459977),
    "I((2 * k) %in% c(4, 8))": (2, 86.0496983666),
    "x:I(!a %in% c('p', 'q'))": (3, 85.7069367430),
    "I(a == c)": (2, 86.1322072244),
    "I(l == 'TRUE')": (2, 86.0901492384),
    "I(a)": (3, 85.6218733802),
    "ifelse(x > 0, 'up', 'down')": (2, 86.0811454363),
    "ifelse(l, a, 'other')": (4, 84.0140238124),
}
COEFFICIENTS = {
    "C(factor(a), contr.treatment(3))": [1.5832316, -0.2220542, -0.0620739],
    "C(factor(k), contr.treatment(4, base=3))": [1.0369492, 0.7864855, 0.3115747, 0.7146332],
    "C(factor(a), contr.treatment, base=2)": [1.3611774, 0.2220542, 0.1599803],
    "C(factor(a), base=3)": [1.5211577, 0.0620739, -0.1599803],
    "relevel(factor(a), ref=2)": [1.3611774, 0.2220542, 0.1599803],
    "relevel(factor(k + 1), ref=2)": [1.3485238, 0.4749109, -0.3115747, 0.4030586],
    "relevel(factor(k + 1), ref='4')": [1.0369492, 0.7864855, 0.3115747, 0.7146332],
    "0 + relevel(factor(a), 'r')": [1.5211577, 1.5832316, 1.3611774],
    "C(relevel(factor(a), 3), contr.sum(3))": [1.4885222, 0.0326355, 0.0947094],
    "C(factor(k), contr.helmert(4))": [1.4901225, -0.2374554, -0.1830100, 0.0871533],
    "C(factor(a), contr.poly(3, scores=c(1, 2, 9)))": [1.4885222, 0.0216953, 0.1605645],
    "factor(a, c('r', 'p', 'q'))": [1.5211577, 0.0620739, -0.1599803],
    "l / x": [1.4960896, -0.0587045, 0.2318457, -0.2966100],
}


def fit_rhs(rhs, data=DATA):
    return pr.fit(f"y ~ {rhs}", data, backend="mle")


@pytest.mark.parametrize("rhs", RANK_AND_RSS)
def test_rank_and_rss_match_r(rhs):
    fit, (rank, rss) = fit_rhs(rhs), RANK_AND_RSS[rhs]
    assert (len(fit.terms), fit.statistics.rss) == (rank, pytest.approx(rss, abs=1e-9))


@pytest.mark.parametrize("rhs", COEFFICIENTS)
def test_coefficients_match_r(rhs):
    np.testing.assert_allclose(fit_rhs(rhs).coefficients["estimate"], COEFFICIENTS[rhs], atol=1e-7)


@pytest.mark.parametrize("rhs", [*RANK_AND_RSS, *COEFFICIENTS])
def test_one_new_row_is_encoded_as_it_was_in_the_fit(rhs):
    design = get_design(fit_rhs(rhs))
    np.testing.assert_array_equal(design.encoder.encode(DATA.iloc[[7]]).x, design.rows.x[[7]])


def test_reference_formulas_match_r_or_are_rejected_by_design():
    directory = REFERENCE_DIRECTORY / "r_formulas"
    if not directory.exists():
        pytest.skip("the outside reference data (r_formulas) is not present")
    data, fitted_count = pd.read_csv(directory / "data.csv"), 0
    for case in pd.read_json(directory / "expected.json", precise_float=True).itertuples():
        try:
            fit = pr.fit(case.formula, data, backend="mle")
        except pr.InputError as error:
            if "would be lost" not in str(error) and case.rank == case.columns:
                raise
        else:
            assert fit.statistics.rss == pytest.approx(case.rss, rel=1e-9), case.formula
            fitted_count += 1
    assert fitted_count >= 320


def test_any_hierarchical_formula_has_formulaics_columns():
    rng = np.random.default_rng(0)
    for _ in range(40):
        groups = (rng.permutation(list("abxz"))[: rng.integers(1, 4)] for _ in range(2))
        products = (rng.choice(["*", "/"]).join(group) for group in groups)
        rhs = rng.choice(["0", "1"]) + " + " + " + ".join(products)
        expected, fit = formulaic.model_matrix(rhs, DATA), fit_rhs(rhs)
        assert list(fit.terms) == list(expected.columns), rhs
        np.testing.assert_allclose(get_design(fit).rows.to_matrix(), expected.to_numpy(float))


def test_a_label_parses_to_the_same_variable():
    operators = ["*", "/", "%%", "%/%", "+", "^"]
    for first, second in itertools.product(operators, repeat=2):
        for form in ("I(k {} 3 {} (x + 2))", "I((k {} 3) {} (x + 2))"):
            fit = fit_rhs("0 + x + z:" + form.format(first, second), DATA.assign(k=_i * 1.1 + 4))
            refit = fit_rhs("0 + x + " + fit.terms[1], DATA.assign(k=_i * 1.1 + 4))
            np.testing.assert_array_equal(get_design(refit).rows.x, get_design(fit).rows.x)


def test_a_boolean_has_two_columns_only_where_r_gives_it_two():
    assert fit_rhs("l * x").terms == ("Intercept", "l", "x", "l:x")
    assert fit_rhs("0 + l").terms == ("l[False]", "l[True]")
    assert fit_rhs("x:as.numeric(l)").terms == ("Intercept", "x:as.numeric(l)")
    means = DATA.groupby("l")["y"].mean()
    for rhs, new in itertools.product(["l", "0 + l"], [[False, True], [0, 1]]):
        np.testing.assert_allclose(fit_rhs(rhs).predict({"l": new})["mean"], means)


def test_a_level_index_counts_unobserved_levels():
    data = DATA.assign(a=pd.Categorical(DATA["a"], ["o", "p", "q", "r"]))
    assert [term[-5:] for term in fit_rhs("relevel(a, 3)", data).terms[1:]] == ["[T.p]", "[T.r]"]


@pytest.mark.parametrize(
    ("rhs", "message"),
    [
        ("C(a, contr.sum(4))", "does not match the 3 levels"),
        ("C(a, contr.sum, base=2)", "only treatment"),
        ("relevel(a, 4)", "must be one of 'p', 'q', 'r'"),
        ("I(x %in% z)", "must list constants"),
        ("I(k %in% 1:1e9)", "the maximum is"),
        ("I(a < 'q')", "needs numbers"),
        ("(x - x) * z", "would be lost"),
        ("(x + z)^2^2", "order of interactions"),
        ("(x + z)^k", "inside I"),
        ("x:-z:k", "leading minus"),
    ],
)
def test_invalid_formulas_are_rejected(rhs, message):
    with pytest.raises(pr.InputError, match=message):
        fit_rhs(rhs)


def test_a_comparison_that_becomes_a_level_is_true_or_false():
    assert fit_rhs("factor(z > 0)").terms[1] == "factor(z > 0)[T.True]"
    assert fit_rhs("factor(z > 0, levels=c(TRUE, FALSE))").terms[1].endswith("[T.False]")
    assert fit_rhs("ifelse(l, 'a', no=z > 0)").terms[1].endswith("[T.TRUE]")
    fit, expected_fit = (fit_rhs(f"I({test} | l)") for test in ("factor(z > 0) == 'TRUE'", "z > 0"))
    np.testing.assert_allclose(fit.coefficients["estimate"], expected_fit.coefficients["estimate"])


def test_numeric_text_is_rejected_inside_ifelse():
    with pytest.raises(pr.InputError, match="looks numeric"):
        fit_rhs("ifelse(l, k, 0)", DATA.assign(k=["?", *map(str, _i[1:])]))


def test_terms_and_their_columns_match_r():
    coding = get_design(fit_rhs("x + a * I(z^2) + a:x + l")).encoder.coding
    assert [term.label for term in coding.terms] == ["x", "a", "I(z^2)", "l", "a:I(z^2)", "x:a"]
    assigned = np.zeros(10, int)
    for number, term in enumerate(coding.terms, start=1):
        assigned[term.columns] = number
    assert assigned.tolist() == [0, 1, 2, 2, 3, 4, 5, 5, 6, 6]
    assert coding.terms[4].variables == {"a", "I(z ** 2)"}
    assert [term.label for term in coding.terms if not term.has_factor] == ["x", "I(z^2)"]


@pytest.mark.parametrize(
    ("rhs", "levels", "baseline"),
    [
        ("a", ("p", "q", "r"), "p"),
        ("C(a, Treatment('q'))", ("p", "q", "r"), "q"),
        ("relevel(a, 'r')", ("r", "p", "q"), "r"),
        ("C(a, Sum)", ("p", "q", "r"), None),
        ("0 + a", ("p", "q", "r"), None),
        ("l", ("False", "True"), "False"),
    ],
)
def test_factors_give_their_levels_and_baseline(rhs, levels, baseline):
    [factor] = get_design(fit_rhs(rhs)).encoder.coding.factors.values()
    assert (factor.levels, factor.baseline) == (levels, baseline)


def test_threads_fill_the_same_design(monkeypatch):
    serial_coefficients = fit_rhs("a * x + l:z").coefficients
    monkeypatch.setattr("probreg.formula.model_matrix._MIN_THREADED_ROWS", 0)
    pd.testing.assert_frame_equal(fit_rhs("a * x + l:z").coefficients, serial_coefficients)
