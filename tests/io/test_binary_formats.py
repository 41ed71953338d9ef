"""Parquet, Stata, SPSS and SAS files keep the types and labels that they declare."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import probreg as pr
from tests.support import INTERCEPT, REFERENCE_DIRECTORY, SLOPE, K, Y, assert_estimates

LEVELS = {1: "low", 2: "mid", 5: "high"}


@pytest.fixture(params=["dta", "sav"])
def write_labeled(request, tmp_path):
    def write_file(codes, labels):
        path, write = (
            tmp_path / f"data.{request.param}",
            getattr(pyreadstat, f"write_{request.param}"),
        )
        write(pd.DataFrame({"x": codes, "y": Y}), path, variable_value_labels={"x": labels})
        return path

    return write_file


def assert_linear_fit(formula, data, x, y=Y):
    assert_estimates(pr.fit(formula, data, backend="mle"), np.polyfit(x, y, 1)[::-1])


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_stata_and_spss(suffix, tmp_path):
    data, path = pd.DataFrame({"x": K, "y": Y, "g": [2, 1] * 4}), tmp_path / f"data.{suffix}"
    labels = {"g": {1: "low", 2: "high"}, "x": {1: "never", 8: "always"}}
    getattr(pyreadstat, f"write_{suffix}")(data, path, variable_value_labels=labels)
    assert_estimates(pr.fit("y ~ x", path, backend="mle"), [INTERCEPT, SLOPE])
    assert pr.fit("y ~ g", path, backend="mle").terms == ("Intercept", "g[T.high]")
    codes = pr.fit("y ~ as.numeric(g)", pr.read_table(path), backend="mle")
    assert_estimates(codes, np.polyfit(data["g"], Y, 1)[::-1])
    assert pr.read_table(path, missing=[8, "low"]).isna().sum().tolist() == [1, 0, 4]
    path.write_text("x,y")
    with pytest.raises(pr.InputError, match="Cannot read"):
        pr.read_table(path)


@pytest.mark.parametrize(("suffix", "writer"), [("parquet", "to_parquet"), ("dta", "to_stata")])
def test_a_missing_code_stored_in_single_precision(suffix, writer, tmp_path):
    data = pd.DataFrame({"x": np.float32([1, -99.99, -99.98])})
    getattr(data, writer)(path := tmp_path / f"data.{suffix}")
    assert pr.read_table(path, missing=-99.99)["x"].isna().tolist() == [False, True, False]


def test_parquet_integers_with_a_null_keep_their_digits(tmp_path):
    table = pa.table({"g": [2**60, 2**60 + 1] * 4 + [None], "y": [*Y, 0]})
    parquet.write_table(table, path := tmp_path / "data.parquet")
    assert_estimates(pr.fit("y ~ 0 + C(g)", path, backend="mle"), [Y[::2].mean(), Y[1::2].mean()])


@pytest.mark.parametrize("index", ["x", "g", ["g", "x"]])
def test_parquet_keeps_a_named_index_and_the_order_of_levels(index, tmp_path):
    levels = pd.Categorical(["low", "high"] * 4, ["low", "high"])
    data = pd.DataFrame({"x": range(1, 9), "y": Y, "g": levels})
    data.set_index(index).to_parquet(path := tmp_path / "data.parquet")
    actual, expected = (pr.fit("y ~ x + g", d, backend="mle").coefficients for d in (path, data))
    pd.testing.assert_frame_equal(actual, expected)
    assert pr.read_table(path, rows=3).shape == (3, 3)


@pytest.mark.parametrize("missing", [9, 9.0, "Refused"])
def test_missing_matches_a_code_or_its_label(missing, write_labeled):
    path = write_labeled([1, 2, 5, 1, 2, 5, 1, 9], LEVELS | {9: "Refused"})
    fit = pr.fit("y ~ x", pr.read_table(path, missing=missing), backend="mle")
    assert (fit.terms, fit.statistics.n) == (("Intercept", "x[T.mid]", "x[T.high]"), 7)


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([21, 34, 45, 29, 51, 62, 38, 999], {999: "Refused"}),
        ([21, 34, 45, 29, 51, 62, 38, 999], {0: "Newborn", 999: "Refused"}),
        ([21, 34, 45, 29, 51, 89, 38, 99], {0: "Not asked", 99: "Refused"}),
        ([0, 1, 2, 3, 1, 2, 4, -1], {-1: "Refused"}),
        ([1, 2, 3, 4, 5, 6, 7, 8], {1: "Never", 7: "Always", 8: "Refused"}),
    ],
)
def test_labeled_code_among_numbers_needs_an_option(codes, labels, write_labeled):
    path = write_labeled(codes, labels)
    frame = pr.read_table(path)
    for data in (path, frame, frame[frame["y"] > 4]):
        with pytest.raises(pr.InputError, match=f"'Refused'.*--missing={codes[-1]} .*--keep"):
            pr.fit("y ~ x", data, backend="mle")
    assert pr.fit("y ~ 1", path, backend="mle").statistics.n == 8
    assert_linear_fit("y ~ x", pr.read_table(path, missing=codes[-1]), codes[:7], Y[:7])
    assert_linear_fit("y ~ x", pr.read_table(path, keep=list(labels)), codes)


@pytest.mark.parametrize(
    "labels", [{0: "Left", 10: "Right"}, {0: "Left", 5: "Center", 10: "Right"}, {77: "Refused"}]
)
def test_anchored_scale_and_unused_labels_are_numeric(labels, write_labeled):
    codes = [0, 2, 3, 5, 6, 8, 9, 10]
    assert_linear_fit("y ~ x", write_labeled(codes, labels), codes)


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        ({1: "North", 2: "South"}, ["North", "South", "3", "4"]),
        ({1: "North", 4: "West"}, ["North", "2", "3", "West"]),
        ({1: "North", 2: "Other", 3: "Other"}, ["North", "Other (2)", "Other (3)", "4"]),
    ],
)
def test_nominal_column_with_unlabeled_codes_is_a_factor(labels, levels, tmp_path):
    frame, path = pd.DataFrame({"x": [1, 2, 3, 4] * 2, "y": Y}), tmp_path / "data.sav"
    measures = {"x": "nominal", "y": "nominal"}
    pyreadstat.write_sav(
        frame, path, variable_value_labels={"x": labels}, variable_measure=measures
    )
    fit = pr.fit("y ~ 0 + x", path, backend="mle")
    assert fit.terms == tuple(f"x[{level}]" for level in levels)
    assert_estimates(fit, (Y[:4] + Y[4:]) / 2)


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([0, 14, 25, 37, 49, 61, 72, 98], {0: "Keine", 98: "Weiß nicht"}),
        ([0, 1, 2, 3, 4, 5, 6, 9], {0: "Nunca", 9: "No contesta"}),
        ([1, 2, 3, 4, 5, 6, 7, 8], {0: "None", 8: "Don't know"}),
    ],
)
def test_a_nonresponse_code_is_not_the_end_of_a_scale(codes, labels, write_labeled):
    with pytest.raises(pr.InputError, match="--missing"):
        pr.fit("y ~ x", write_labeled(codes, labels), backend="mle")


@pytest.mark.parametrize("special_codes", [[997, 998, 999], [-3, -2, -1]])
def test_missing_codes_do_not_make_a_nominal_measurement_a_factor(special_codes, tmp_path):
    frame, path = (
        pd.DataFrame({"x": [21, 34, 45, 29, 51, *special_codes], "y": Y}),
        tmp_path / "d.sav",
    )
    labels = {"x": dict(zip(special_codes, "abc", strict=True))}
    pyreadstat.write_sav(
        frame, path, variable_value_labels=labels, variable_measure={"x": "nominal"}
    )
    with pytest.raises(pr.InputError, match="--missing"):
        pr.fit("y ~ x", path, backend="mle")


def test_as_numeric_gives_the_codes_on_every_route(write_labeled, tmp_path):
    codes, formula = [1, 2, 5, 1, 2, 5, 2, 5], "y ~ as.numeric(x)"
    path, expected = write_labeled(codes, LEVELS), np.polyfit(codes, Y, 1)[::-1]
    frame = pickle.loads(pickle.dumps(pr.read_table(path)))
    assert_linear_fit(formula, frame[2:], codes[2:], Y[2:])
    assert_linear_fit("as.numeric(x) ~ y", path, Y, codes)
    comparison = pr.compare(formula, path, backends=["mle", "ols"])
    for new in ({"x": [5]}, frame[2:3]):
        assert comparison.predict(new)["mean"].iloc[0] == pytest.approx(expected @ [1, 5])
    comparison.save(tmp_path / "model.toml")
    assert_estimates(pr.load_model(tmp_path / "model.toml").compare().fits["mle"], expected)
    assert_estimates(pr.fit(formula, frame[:4], backend="mle").update(frame[4:]), expected)
    frame.to_parquet(tmp_path / "copy.parquet")
    with pytest.raises(pr.InputError, match="needs numbers"):  # Parquet stores only the labels
        pr.fit(formula, tmp_path / "copy.parquet", backend="mle")


def test_stata_integers_with_nulls_match_missing_codes(tmp_path):
    pd.DataFrame({"x": pd.array([1, None, 9], "Int32")}).to_stata(path := tmp_path / "data.dta")
    assert pr.read_table(path, missing=9)["x"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize("in_directory", [False, True])
@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"g": pd.Categorical([8, 4, 6, 8, 4, 6, 8, 4]), "y": Y}),
        pd.DataFrame({"g": pd.Categorical([8, 4, 6, None, 4, 6, 8, 4]), "y": Y}),
        pd.DataFrame({"g": pd.Categorical([2.5, 0.5] * 4), "y": Y}),
        pl.DataFrame({"g": pl.Series(list("cabcabca"), dtype=pl.Categorical), "y": Y}),
        pl.DataFrame({"g": pl.Series(list("cabcabca"), dtype=pl.Enum(list("bca"))), "y": Y}),
    ],
)
def test_parquet_categorical_gives_the_fit_of_its_frame(frame, in_directory, tmp_path):
    write = frame.write_parquet if isinstance(frame, pl.DataFrame) else frame.to_parquet
    write(path := tmp_path / "data.parquet")
    sources = tmp_path if in_directory else path, frame
    actual, expected = (pr.fit("y ~ g", data, backend="mle").coefficients for data in sources)
    pd.testing.assert_frame_equal(actual, expected)


def test_arrow_dictionary_of_integers_is_a_factor(tmp_path):
    table = pa.table({"g": pa.array([8, 4] * 4).dictionary_encode(), "y": Y})
    parquet.write_table(table, path := tmp_path / "data.parquet")
    assert pr.fit("y ~ g", path, backend="mle").terms == ("Intercept", "g[T.8]")


def test_sas_file_gives_the_estimates_of_r():
    if not (path := REFERENCE_DIRECTORY / "public_cases" / "sample.sas7bdat").exists():
        pytest.skip("the outside reference data (sample.sas7bdat) is not present")
    expected = json.loads((path.parent / "expected.json").read_text())["sas_file"]
    assert_estimates(pr.fit(expected["formula"], path, backend="mle"), expected["estimates"])


def test_corrupt_sas_file_is_not_read_as_text(tmp_path):
    (path := tmp_path / "data.sas7bdat").write_text("x,y\n1,2\n")
    with pytest.raises(pr.InputError, match="Cannot read"):
        pr.read_table(path)
