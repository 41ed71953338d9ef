"""The semantics of formulas, the syntax that they reject, and their size limits."""

import contextlib
import re
import time

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import probreg as pr
from tests.support import get_design

DATA = pd.DataFrame(
    {
        "x": [1, 2, 2, 3.5, 4, 5.5, 6, 7, 7, 8.5, 9, 11],
        "y": [2.3, 2.9, 3.4, 5.1, 4.2, 4.4, 5.9, 7.7, 7.1, 7.4, 9.8, 9.1],
        "g": list("abc") * 4,
    }
)
_rng = np.random.default_rng(0)
MIXED_DATA = pd.DataFrame(
    {
        **{name: _rng.uniform(1, 5, 200) for name in ("y", "x", "z", "u", "Sepal.Length")},
        **{name: _rng.choice(list(levels), 200) for name, levels in (("g", "abc"), ("h", "pq"))},
        "n": _rng.choice([4, 6, 8], 200),
    }
)
# Coefficients, and predictions at x = 0, 5, 13 with g = b, from lm in R 4.2.2.
R_RESULTS = {
    "y ~ ns(x, 3)": (
        [2.6006809905, 4.609267156, 7.4486912562, 6.1472373626],
        [2.1179898555, 5.2389752771, 10.529409589],
    ),
    "y ~ ns(x, knots=c(4, 7))": (
        [2.6094136196, 4.6509595463, 7.4591640508, 6.1222536104],
        [2.1319668085, 5.2225555452, 10.490282738],
    ),
    "y ~ bs(x, df=5)": (
        [2.1801500887, 1.5474572774, 1.8886463715, 4.5719479047, 8.2523926741, 6.9502112555],
        [-0.049802349926, 5.0247050514, 4.1718203934],
    ),
    "y ~ bs(x, knots=5, degree=2)": (
        [2.5279304578, 0.95610618863, 5.5687661172, 7.0064338328],
        [2.1054372249, 5.3291006179, 10.34503963],
    ),
    "y ~ poly(x, 3)": (
        [5.775, 7.7171732814, -0.22048225298, -0.75927156119],
        [2.5422620657, 5.2547405684, 8.9917728909],
    ),
    "y ~ scale(x)": ([5.775, 2.3268152924], [1.6450748009, 5.3713231008, 11.333320381]),
    "y ~ g / x": (
        [2.116, -1.541862069, -0.36727436282, 0.644, 1.0137931034, 0.66686656672],
        [0.57413793103, 5.6431034483, 13.753448276],
    ),
    "y ~ x*C(g,contr.sum)": (
        [1.4796211894, 0.77488655672, 0.63637881059, -0.90548325837, -0.13088655672, 0.23890654673],
        [0.57413793103, 5.6431034483, 13.753448276],
    ),
    'y ~ relevel(g,ref="c")+log(x+1,2)': (
        [-1.7562853698, 0.34886211884, 0.60775962516, 2.8541030848],
        [-1.1485257446, 6.2292237028, 9.7180576834],
    ),
    "y ~ I(2*x^2+1)+I(x>3&x<8)": (
        [2.7989693163, 0.031626522449, 0.87336897076],
        [2.8305958387, 5.285290932, 13.520360427],
    ),
}


def fit_mle(formula, data=MIXED_DATA):
    return pr.fit(formula, data, backend="mle")


@pytest.mark.parametrize("formula", R_RESULTS)
def test_coefficients_and_predictions_match_r(formula):
    fit, (theta, predictions) = fit_mle(formula, DATA), R_RESULTS[formula]
    np.testing.assert_allclose(fit.coefficients["estimate"], theta, rtol=1e-9)
    np.testing.assert_allclose(fit.predict({"x": [0, 5, 13], "g": "b"})["mean"], predictions, 1e-9)


@pytest.mark.parametrize(
    "rhs",
    [
        "x * z + g",
        "g * h * x",
        "g:h - 1",
        "0 + g + h",
        "x + g:x",
        "g:h",
        "h / g",
        "(x + z + g)**2",
        "(x + z + u + h)^3 - x:z:u",
        "C(n) * x",
        "C(g, Treatment('b')) + x",
        "C(g, contr.sum):x + x",
        "C(g, levels=['c', 'a', 'b'])",
        "C(n, contr.poly)",
        "C(g, Helmert)",
        "poly(x, 3) * h",
        "bs(x, df=5)",
        "bs(x, df=5, include_intercept=True)",
        "cr(x, df=4, constraints='center')",
        "cc(x, df=4, constraints='center')",
        "center(x) + scale(z)",
        "np.log(x) + I(z**2) + {x * u}",
        "`Sepal.Length` + log(`Sepal.Length`)",
        "Q('Sepal.Length')",
        "I(x > 3)",
        "g %in% h + h",
        "1",
    ],
)
def test_names_and_columns_match_formulaic(rhs):
    expected = formulaic.model_matrix(rhs, MIXED_DATA)
    design = get_design(fit_mle(f"y ~ {rhs}"))
    assert list(design.terms) == list(expected.columns)
    np.testing.assert_allclose(design.rows.to_matrix(), expected.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize(
    "rhs",
    ["poly(x, 3)", "bs(x, 5) + ns(z, 3)", "cr(x, 4)", "scale(log(x)):g", "I(center(x)^2 / sd(z))"],
)
def test_transforms_reuse_their_training_state(rhs):
    fit = fit_mle(f"y ~ {rhs}")
    fitted = get_design(fit).rows.to_matrix() @ fit.coefficients["estimate"]
    assert fit.predict(MIXED_DATA.iloc[[7]])["mean"].iloc[0] == pytest.approx(fitted[7])


def test_transform_state_is_not_shared_between_fits():
    fit_mle("y ~ center(x) + g", DATA)
    other = DATA.assign(x=DATA["x"] + 100, g=list("st") * 6)
    assert fit_mle("y ~ center(x) + g", other).terms == ("Intercept", "center(x)", "g[T.t]")
    assert get_design(fit_mle("y ~ center(x) + g", other)).rows.x[:, 0].mean() == pytest.approx(0)


def test_the_dot_is_every_other_column():
    terms = fit_mle("log(y) ~ . - g - h - n").terms
    assert terms == ("Intercept", "x", "z", "u", "Sepal.Length")
    fit = pr.fit("y ~ .^2", MIXED_DATA[["y", "x", "z", "u"]], weights="u", backend="mle")
    assert fit.terms[1:] == ("x", "z", "x:z")


@pytest.mark.parametrize(
    "name", ["class", "in", "log", "C", "T", "pi", "µg", "Año", "Τιμή", "v0", "a.1"]
)
def test_any_word_can_name_a_column(name):
    fit = fit_mle(f"y ~ {name} + log({name})", DATA.rename(columns={"x": name}))
    assert fit.terms == ("Intercept", name, f"log({name})")
    assert fit.statistics.rss == fit_mle("y ~ x + log(x)", DATA).statistics.rss


@pytest.mark.parametrize(
    "rhs",
    [
        "__import__('pathlib').Path('{path}').touch()",
        "open('{path}', 'w')",
        "np.save('{path}', x)",
        "I(x.tofile('{path}'))",
        "{{open('{path}', 'w')}}",
        "eval('1')",
        "I(x.__class__)",
        "I(x[0])",
        "I([a for a in x])",
        "I(lambda: 1)",
        "I((a := x))",
        "I(f'{{x}}')",
        "secret",
        "I(secret * x)",
        "log(x, out=z)",
        "sqrt(x, z)",
        "poly(x, 2, state=1)",
        "I(*x)",
        "I(**x)",
    ],
)
def test_a_formula_runs_no_code(rhs, tmp_path):
    secret = np.arange(200.0)  # noqa: F841
    before = MIXED_DATA.copy()
    with pytest.raises(pr.InputError):
        fit_mle("y ~ " + rhs.format(path=tmp_path / "made"))
    assert not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(MIXED_DATA, before)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + z", "needs a response"),
        ("y ~", "needs a response"),
        ("y ~ x ~ z", "not allowed between"),
        ("y + z ~ x", "one response"),
        ("g ~ x", "one column of numbers"),
        ("y ~ y", "also a predictor"),
        ("y ~ x +", "lacks a term"),
        ("y ~ (x", "brackets"),
        ("y ~ 0", "no terms"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ 1 / x", r"I\(1 / x\)"),
        ("y ~ body mass", "backticks"),
        ("y ~ x + (1 | g)", "Random effects"),
        ("y ~ x + offset(z)", "subtract it"),
        ("y ~ Log(x)", "Did you mean 'log'"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ (x)**2", "would be lost"),
        ("y ~ poly(n, 3)", "distinct values"),
        ("y ~ poly(x, 2.5)", "must be an integer"),
        ("y ~ C(g, Treatment('k'))", "'a', 'b', 'c'"),
        ("y ~ C(g, levels=['a'])", "also contain 'b', 'c'"),
        ("y ~ I(log(x - 2) > 0)", "nan in row"),
        ("y ~ I(g == 'k')", "zero in every row"),
        (None, "must be text"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(pr.InputError, match=message):
        fit_mle(formula)


LARGE_DATA = pd.DataFrame({f"v{j}": _rng.normal(size=20_000) for j in range(60)}).assign(
    y=0.0,
    id=[f"p{i}" for i in range(20_000)],
    a=np.arange(20_000) % 200,
    b=np.arange(20_000) // 100,
)


@pytest.mark.parametrize(
    "rhs",
    [
        "id",
        "C(a) * C(b)",
        "poly(v1, 1000000000)",
        "bs(v1, df=1e9)",
        "(. - id)**9",
        ". * . * . * .",
        "*".join(f"v{j}" for j in range(40)),
        "(" * 1000 + "v1" + ")" * 1000,
        "v1 + " * 20_000 + "v2",
        "I(" + "v1 + " * 5000 + "v1)",
        "I(" + "-" * 9000 + "v1)",
        "I(v1 + 9**9**9**9)",
        "poly(v1, 90):poly(v2, 90)",
        "I(" + "v1^" * 9000 + "2)",
    ],
    ids=lambda rhs: rhs[:24],
)
def test_input_over_a_limit_is_rejected_before_evaluation(rhs):
    start = time.process_time()
    with pytest.raises(pr.InputError):
        fit_mle(f"y ~ {rhs}", LARGE_DATA)
    assert time.process_time() - start < 10  # the work itself would take minutes or never end


TOKENS = [
    *"x z g n y 0 1 2 .5 1e999 . + - * / : ** ^ ( ) , = ~ | & ! { } [ ]".split(),
    *"== > %in% %% %/% TRUE 'a' `x` pi relevel( Treatment( Sum".split(),
    *"I( C( log( poly( bs( ns( cr( cc( center( scale( days( c( Q( mean( rbf( seq(".split(),
    *"df= knots= levels= raw= degree= ifelse( constraints= Helmert( base= lower_bound=".split(),
]
ARGUMENTS = st.sampled_from(["x", "g", "n", "0", "2", "-1", "'a'", "TRUE", "c()", "Sum", "1e999"])
FUNCTIONS = [token for token in TOKENS if token.endswith("(") and len(token) > 1]
KEYWORDS = ["", "", "", *(token for token in TOKENS if token[0].isalpha() and token.endswith("="))]
CALLS = st.recursive(
    ARGUMENTS,
    lambda inner: (
        st.builds(
            lambda function, args: function + ", ".join(map("".join, args)) + ")",
            st.sampled_from(FUNCTIONS),
            st.lists(st.tuples(st.sampled_from(KEYWORDS), inner), max_size=3),
        )
        | st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "/", "^", "==", "&", "%in%", ":"]),
            inner,
        )
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | CALLS | st.text(max_size=9))
@example("x:(z - z)")
def test_any_formula_gives_a_fit_or_an_input_error(rhs):
    with contextlib.suppress(pr.InputError):
        fit = fit_mle(f"y ~ {rhs}")
        assert np.isfinite(fit.coefficients["estimate"]).all()
        assert np.isfinite(fit.predict(MIXED_DATA.head(3))["mean"]).all()


@pytest.mark.parametrize(
    ("rhs", "cause"),
    [
        ("log(poly(x, degre=2))", "poly() got an unexpected keyword argument 'degre'"),
        ("poly(x, 2, state=1)", "poly() got multiple values for keyword argument 'state'"),
        ("cr(x)", "cr() missing 1 required positional argument: 'df'"),
        ("np.sqrt(x, z)", "np.sqrt() takes 1 positional argument"),
        ("relevel(g)", "relevel() missing 1 required positional argument: 'ref'"),
        ("C(g, contr.sum(k=3))", "contr.sum() got an unexpected keyword argument 'k'"),
        ("ifelse(x > 2, 'a')", "ifelse() missing 1 required positional argument: 'no'"),
    ],
)
def test_signature_errors_name_the_function_as_written(rhs, cause):
    with pytest.raises(pr.InputError, match=re.escape(f": {cause}")):
        fit_mle(f"y ~ {rhs}")


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [("lm(y ~ x)", "formula alone"), ("y ~ x + x*x", r"I\(x\*\*2"), ("y ~ x + x:x", r"I\(x\*\*2")],
)
def test_common_r_mistakes_are_rejected_with_a_remedy(formula, remedy):
    with pytest.raises(pr.InputError, match=remedy):
        pr.fit(formula, {"x": [1, 2, 3], "y": [1, 3, 2]}, backend="mle")
