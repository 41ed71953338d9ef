import json
import shutil

import numpy as np
import pytest

import probreg as pr
from tests.support import INTERCEPT, PROJECT_ROOT, REFERENCE_DIRECTORY, SLOPE, K, Y

HEAD = 'format = 1\nformula = "y ~ x"\n'
DATA = f"[data]\ncolumns = {{ x = {K.tolist()}, y = {Y.tolist()} }}\n"
DATA += "[new]\ncolumns = { x = [4.5] }\n"


def load_text(directory, text):
    (path := directory / "model.toml").write_text(text, encoding="utf-8")
    return pr.load_model(path)


@pytest.mark.parametrize("name", pr.list_models()["name"])
def test_the_catalogue(name):
    model = pr.load_model(name)
    assert model.validate().ok
    assert model.contents.source
    assert model.contents.figures_source
    assert f"[{name}]({name}.toml) | {model.contents.title} | {model.contents.lesson}" in (
        PROJECT_ROOT / "models" / "README.md"
    ).read_text(encoding="utf-8")
    assert model.fit_penalised().alpha > 0 if model.contents.penalty else model.compare().ok


# RSS = 0.288214, so RSS/N = 0.036027, s² = 0.048036, and at x̄ the mean is 10.0125.
@pytest.mark.parametrize(
    ("figure", "explanation"),
    [
        ('quantity = "sigma2", printed = "0.0480"', None),
        ('quantity = "sigma2", printed = "3.60e-2", backend = "mle"', None),
        ('quantity = "p_value", term = "x", printed = "< 0.001"', None),
        (
            'quantity = "sigma2", printed = "0.0360"',
            "RSS/N; the unbiased estimate RSS/(N − D) is 0.0480",
        ),
        ('quantity = "sigma2", printed = "0.219"', "the root of the unbiased"),
        ('quantity = "aic", printed = "0.115"', "without σ"),
        ('quantity = "obs_upper", printed = "10.20"', "the mean (confidence)"),
        ('quantity = "estimate", term = "Intercept", printed = "1.028"', "truncated"),
        ('quantity = "estimate", term = "x", printed = "1.9960"', "one digit fewer"),
        ('quantity = "estimate", term = "x", printed = "2.1"', "No usual convention"),
        ('quantity = "estimate", term = "x", printed = ""', "No usual convention"),
    ],
)
def test_a_mismatch_names_the_convention_that_fits(tmp_path, figure, explanation):
    result = load_text(tmp_path, f"{HEAD}figures = [{{ {figure} }}]\n{DATA}").validate()
    assert result.ok == (explanation is None)
    assert (explanation or "") in result.table["explanation"][0]


def test_which_formula_gave_this_number(comparison):
    fit = comparison.fits["ols"]
    assert "RSS/N" in pr.identify("8.516", comparison).explanation
    assert list(pr.identify("11.922", fit).table["formula"]) == ["the posterior mean, RSS/15"]
    assert pr.identify("77.777", fit).table.empty


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "formla = 1\n" + DATA, "'formla'. Did you mean 'formula'"),
        (HEAD + DATA + "colums = 1", "new.colums.*Did you mean 'columns'"),
        (HEAD + 'level = "high"\n' + DATA, "level: .*valid number"),
        (
            HEAD + 'figures = [{ quantity = "rss", printed = 0.29 }]\n' + DATA,
            r"figures\[1\].printed.*quotes",
        ),
        (HEAD + 'figures = [{ quantity = "RSS", printed = "1" }]\n' + DATA, "Did you mean 'rss'"),
        (
            HEAD + 'figures = [{ quantity = "t", term = "z", printed = "1" }]\n' + DATA,
            "Unknown term 'z'",
        ),
        (HEAD + 'figures = [{ quantity = "t", printed = "1" }]\n' + DATA, "takes term"),
        (HEAD + 'figures = [{ quantity = "rss", printed = "0,29" }]\n' + DATA, "decimal point"),
        (HEAD + 'figures = [{ quantity = "test_mse", printed = "1" }]\n' + DATA, r"need \[test\]"),
        (HEAD + DATA, "no ..figures"),
        (HEAD, "data is missing"),
        (HEAD + '[data]\npath = "a.csv"\ndataset = "nile"', "exactly one"),
        (
            HEAD + 'figures = [{ quantity = "rss", printed = "1" }]\n[data]\ndataset = "os"',
            "Unknown data set",
        ),
        (
            HEAD
            + 'derived = { z = "exec(1)" }\nfigures = [{ quantity = "rss", printed = "1" }]\n'
            + DATA,
            "no other code",
        ),
        (
            HEAD + 'prior = "exit()"\nfigures = [{ quantity = "rss", printed = "1" }]\n' + DATA,
            "Unknown prior",
        ),
        (HEAD.replace("1", "4") + DATA, "newer"),
        ("format = ", "TOML"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(pr.InputError, match=f"model.toml: .*{message}"):
        load_text(tmp_path, text).validate()


def test_paths_are_relative_to_the_file_and_standardising_precedes_the_split(tmp_path):
    (tmp_path / "rows.csv").write_text("x;y;train\n1;2,5;1\n2;3;1\n3;5;1\n6;7;0\n")
    text = HEAD + 'standardize = ["x"]\n[data]\npath = "rows.csv"\nwhere = "train == 1"'
    assert list(load_text(tmp_path, text).data["x"]) == pytest.approx(
        [k / (14 / 3) ** 0.5 for k in (-2, -1, 0)]
    )


THEIR_NAMES = {
    "coef": "estimate", "se": "std_error", "residual_sd": "sigma", "fit": "mean",
    "conf_lower": "mean_lower", "conf_upper": "mean_upper", "pred_lower": "obs_lower",
    "pred_upper": "obs_upper", "sigma2_mle": "sigma2", "cov_mle": "covariance",
    "base_error_rate": "base_error",
}  # fmt: skip


def convert_to_model_file(case, figures):
    lines = [
        "format = 1",
        f"formula = {json.dumps(case['formula'])}",
        "[data]",
        f"path = '{case['data']}'",
    ]
    if "test_data" in case:
        lines += ["[test]", f"path = '{case['test_data']}'"]
    if "new_data" in case:
        lines += [
            "[new.columns]",
            *(f"{name} = [{value}]" for name, value in case["new_data"].items()),
        ]
    if case["method"] != "ols":
        size = "df = 5" if case["method"] == "ridge" else "alpha = 0.2092\nstandardize = true"
        lines += ["[penalty]", f"kind = '{case['method']}'", size]
    for figure in figures:
        quantity = figure["quantity"]
        lines += ["[[figures]]", f"quantity = '{THEIR_NAMES.get(quantity, quantity)}'"]
        lines += [
            f"printed = '{figure['printed']}'",
            *["backend = 'mle'"] * quantity.endswith("_mle"),
        ]
        terms = figure["term"].split(",") if figure["term"] else []
        lines += [f"{key} = '{term}'" for key, term in zip(("term", "other"), terms, strict=False)]
    return "\n".join(lines)


@pytest.mark.skipif(
    not (REFERENCE_DIRECTORY / "textbook").exists(),
    reason="the outside textbook data is not present",
)
def test_printed_textbook_figures(tmp_path):
    shutil.copytree(
        REFERENCE_DIRECTORY / "textbook",
        tmp_path,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    tmp_path.chmod(0o700)
    verdicts = []
    for case in json.loads((tmp_path / "expected.json").read_text(encoding="utf-8"))[
        "cases"
    ].values():
        if figures := [figure for figure in case["figures"] if figure["status"] == "printed"]:
            table = load_text(tmp_path, convert_to_model_file(case, figures)).validate().table
            assert list(table["verdict"] == "confirmed") == [figure["agrees"] for figure in figures]
            verdicts += list(table["verdict"])
    assert (verdicts.count("confirmed"), verdicts.count("refuted")) == (120, 11)


def test_the_aic_without_constants_has_no_term_for_the_weights(stackloss):
    fit = pr.fit("STACKLOSS ~ AIRFLOW", stackloss, backend="ols", weights="WATERTEMP")
    figure = 21 * np.log(fit.native.ssr / 21) + 2 * 2
    assert "without constants" in repr(pr.identify(f"{figure:.4f}", fit))


def test_derived_columns_remember_the_training_rows(tmp_path):
    (path := tmp_path / "model.toml").write_text(
        'format = 1\nformula = "twice ~ centred"\n'
        'derived = { centred = "x - mean(x)", twice = "2 * y" }\n'
        + DATA.replace("x = [4.5] }", "x = [20, 30], g = ['a', 'b'] }\nwhere = \"g == 'a'\"")
    )
    predicted = pr.load_model(path).compare(backends=["mle"]).tables["predictions"]["mean"]
    assert predicted.tolist() == pytest.approx([2 * (INTERCEPT + 20 * SLOPE)])


def test_an_undefined_standard_error_is_not_blamed_on_a_convention(tmp_path):
    head = 'format = 2\nformula = "y ~ I(x == 1)"\nerrors = "HC1"\n'
    figure = 'quantity = "std_error", term = "I(x == 1)", printed = "0.5"'
    checks = load_text(tmp_path, f"{head}figures = [{{ {figure} }}]\n{DATA}").validate()
    assert not checks.ok
    assert "undefined, as when a robust standard error rests on one row" in checks.explanation
