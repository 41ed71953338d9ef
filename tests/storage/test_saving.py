"""A saved comparison reopens as the same comparison, and no file is damaged."""

import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import probreg as pr
from tests.support import CLOSED_FORM_BACKENDS, get_design, simulate_dataset

DATA = simulate_dataset(40, 2).assign(
    y=lambda d: np.exp(d["y"] / 4),
    x1=lambda d: d["x1"].where(d.index % 9 > 0),
    size=pd.Categorical(["small", "large", "medium", "large"] * 10, ["small", "medium", "large"]),
    name=['a "b"', "Τιμή\\", None, "NA ", "c"] * 8,
    cyl=[4, 6, 8, 4, 6] * 8,
    flag=[True, False, False] * 13 + [True],
    day=pd.date_range("2020-01-01", periods=40, freq="31h")[np.argsort(np.sin(np.arange(40)))],
    w=np.linspace(0, 2, 40),
)[2:]
NEW_ROWS = {"x1": [0.5, None], "x2": 1, "size": ["large", "small"], "w": [2, 3]}


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reopens(comparison, path="a.toml"):
    model = pr.load_model(path)
    reopened = model.compare()
    assert reopened.tables.keys() == comparison.tables.keys()
    for name, table in comparison.tables.items():
        pd.testing.assert_frame_equal(reopened.tables[name], table, rtol=1e-9, atol=1e-12)
    assert get_design(reopened).n_dropped == get_design(comparison).n_dropped
    assert model.validate().ok
    return reopened


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(y) ~ poly(x1, 2) * size + name + flag", {"weights": "w", "level": 0.8}),
        ("y ~ C(cyl) + days(day)", {"weights": np.arange(1.0, 39), "errors": "HC3"}),
        ("y ~ x2:flag + . - day - cyl", {"cluster": np.arange(38) % 7}),
        ("y ~ x1", {"cluster": "size", "prior": "WeaklyInformative"}),
        (
            "y ~ x1 + x2",
            {"sigma": 0.5, "prior": pr.priors.Independent({"x1": pr.priors.Normal(1, 2)})},
        ),
        (
            "y ~ x1 + x2 + size",
            {"new": NEW_ROWS, "weights": "w", "prior": "NormalInverseGamma(0, inf, 1, 2)"},
        ),
    ],
)
def test_a_frame_is_saved_inline(formula, options):
    comparison = pr.compare(formula, DATA, backends=CLOSED_FORM_BACKENDS, **options)
    comparison.save("a.toml")
    assert_reopens(comparison)


def test_sampler_is_reproduced_with_fewer_rows_than_coefficients():
    options = {"prior": "NormalInverseGamma(0, 2, 3, 2)", "seed": 7, "draws": 600, "chains": 2}
    comparison = pr.compare("y ~ x1 + x2", DATA.head(2), **options)
    comparison.save("a.toml")
    assert assert_reopens(comparison).settings == comparison.settings


def test_a_file_is_saved_by_path_and_moves_with_it():
    Path("old/data").mkdir(parents=True)
    DATA.to_csv("old/data/d.csv", sep=";", decimal=",", index=False, na_rep="?")
    table = pr.read_table("old/data/d.csv", missing=["?"])
    comparison = pr.compare("y ~ x1 + size", table, backends=CLOSED_FORM_BACKENDS)
    comparison.save("old/a.toml")
    shutil.move("old", "new")
    assert 'path = "data/d.csv"' in Path("new/a.toml").read_text(encoding="utf-8")
    assert "have changed" not in repr(assert_reopens(comparison, "new/a.toml"))
    DATA[1:].to_csv("new/data/d.csv", sep=";", decimal=",", index=False, na_rep="?")
    model = pr.load_model("new/a.toml")
    with pytest.warns(UserWarning, match="The data have changed") as caught:
        changed = model.compare()
    assert caught[0].filename == __file__
    results = [
        changed,
        changed.fits["ols"],
        changed.means("size"),
        changed.anova(),
        changed.check(),
    ]
    for result in (*results, pr.regression_table(changed), model.validate()):
        for format in ("text", "json", "markdown", "latex", "csv"):
            assert "The data have changed" in result.export(format)
    assert "The data have changed" in changed.export("csv", "coefficients")
    assert "The data have changed" in model.validate().explanation
    assert not model.validate().ok


def test_data_are_saved_inline_if_their_file_changed():
    DATA.to_csv("d.csv", index=False)
    comparison = pr.compare("y ~ x2", "d.csv", backends=CLOSED_FORM_BACKENDS)
    DATA.assign(y=DATA["y"] + 1).to_csv("d.csv", index=False)
    comparison.save("a.toml")
    assert_reopens(comparison)


@pytest.mark.parametrize("name", ["election", "grunfeld", "spring"])
def test_a_model_files_comparison_can_be_saved_again(name):
    comparison = pr.load_model(name).compare(backends=CLOSED_FORM_BACKENDS)
    comparison.save("a.toml")
    assert_reopens(comparison)


def test_only_an_unedited_saved_file_is_replaced(monkeypatch):
    first, second = (
        pr.compare("y ~ x1", DATA, backends="mle,ols", level=level) for level in (0.8, 0.9)
    )
    first.save("a.toml")
    second.save("a.toml")
    saved = Path("a.toml").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *_: (_ for _ in ()).throw(OSError(28, "Disk full")))
        with pytest.raises(pr.InputError, match="Disk full"):
            first.save("a.toml")
    assert_reopens(second)
    Path("a.toml").write_bytes(saved + b"# mine\n")
    with pytest.raises(pr.InputError, match="edited by hand"):
        first.save("a.toml")
    assert [path.read_bytes() for path in Path().iterdir()] == [saved + b"# mine\n"]


def test_irreproducible_comparison_is_rejected():
    def compare_centered(data, **options):
        return pr.compare("y ~ center(x2)", data, backends="mle,exact", **options)

    frozen = pr.fit("y ~ center(x2)", DATA[:9], backend="exact", prior="WeaklyInformative").prior
    for comparison, message in [
        (compare_centered(DATA[:9]).update(DATA[9:]), "update has frozen"),
        (compare_centered(DATA, prior=frozen), "The prior WeaklyInformative"),
        (compare_centered(dd.from_pandas(DATA[["x2", "y"]], 2)), "needs the rows in memory"),
        (
            compare_centered(DATA).audit(compare_centered(DATA).fits["exact"].draws()),
            "no code or draws",
        ),
    ]:
        with pytest.raises(pr.InputError, match=message):
            comparison.save("a.toml")
    with pytest.raises(pr.InputError, match="end 'd.csv' in .toml"):
        compare_centered(DATA).save("d.csv")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("change", "lost_key"),
    [
        ({"formula": "y ~ x1 + x2"}, "formula"),
        ({"data": DATA[1:]}, "data"),
        ({"backends": "ols", "prior": None}, "prior"),
        ({"errors": None}, "errors"),
        ({"new": None}, "new"),
    ],
)
def test_another_analysis_is_replaced_only_on_request(change, lost_key):
    options = {"formula": "y ~ x1", "data": DATA, "backends": "ols,exact", "prior": "Ridge(2)"}
    options |= {"errors": "HC3", "new": {"x1": [1], "x2": [2]}}
    pr.compare(**options).save("a.toml")
    saved, other = Path("a.toml").read_bytes(), pr.compare(**options | change)
    with pytest.raises(pr.InputError, match=f"another analysis, whose .*'{lost_key}'"):
        other.save("a.toml")
    assert Path("a.toml").read_bytes() == saved
    other.save("a.toml", overwrite=True)
    assert_reopens(other)


@pytest.mark.parametrize("prior", ["Ridge(2)", "Independent(Normal(0, 3))", "EmpiricalBayes"])
def test_an_update_with_nothing_frozen_can_be_saved(prior):
    comparison = pr.compare("y ~ x2", DATA[:20], backends="ols,exact", prior=prior).update(
        DATA[20:]
    )
    comparison.save("a.toml")
    reopened = pr.load_model("a.toml").compare()
    pd.testing.assert_frame_equal(reopened.coefficients, comparison.coefficients)


def test_new_rows_of_a_model_with_no_predictor_are_kept():
    pr.compare("y ~ 1", DATA, backends="ols", new=DATA[:3]).save("a.toml")
    assert len(pr.load_model("a.toml").compare().tables["predictions"]) == 3


@pytest.mark.parametrize(("format", "errors"), [(1, "CR1"), (2, "CR1"), (3, "CR2")])
def test_clusters_in_a_file_of_an_earlier_format_mean_cr1(format, errors):
    DATA.to_csv("d.csv", index=False)
    keys = f'format = {format}\nformula = "y ~ x2"\ncluster = "cyl"\ndata = {{ path = "d.csv" }}'
    Path("a.toml").write_text(keys, encoding="utf-8")
    model = pr.load_model("a.toml")
    for options, expected_errors in ({}, errors), ({"errors": "CR2"}, "CR2"):
        expected = pr.fit("y ~ x2", DATA, backend="ols", cluster="cyl", errors=expected_errors)
        actual = model.compare(backends="ols", **options)
        pd.testing.assert_frame_equal(actual.coefficients, expected.coefficients)


def test_clustered_format_2_file_reproduces_its_statistics():
    model = pr.load_model(Path(__file__).with_name("clustered_format_2.toml"))
    assert model.validate().ok
    assert model.compare().settings["errors"] == "CR1"


@pytest.mark.parametrize("path", ["d.parquet", "d.sav"])
def test_coded_columns_in_a_file_of_format_2_stay_numeric(path):
    frame = pd.DataFrame({"region": [1, 2, 3, 4] * 3, "y": np.sin(np.arange(12))})
    frame.astype({"region": "category"}).to_parquet("d.parquet")
    labels = {"region": {1: "North", 2: "South", 3: "East"}}
    measures = {"region": "nominal"}
    pyreadstat.write_sav(frame, "d.sav", variable_value_labels=labels, variable_measure=measures)
    comparisons = {}
    for format in (2, 3):
        keys = f'format = {format}\nformula = "y ~ region"\ndata = {{ path = "{path}" }}'
        Path("a.toml").write_text(keys, encoding="utf-8")
        comparisons[format] = pr.load_model("a.toml").compare(backends="ols")
    expected = np.polyfit(frame["region"], frame["y"], 1)[::-1]
    assert comparisons[2].coefficients["estimate"].tolist() == pytest.approx(expected)
    assert len(comparisons[3].coefficients) == 4
    comparisons[2].save("b.toml")
    assert_reopens(comparisons[2], "b.toml")
