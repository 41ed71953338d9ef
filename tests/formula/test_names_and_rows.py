"""Matching names to columns, and identifying rows in error messages."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import probreg as pr
from tests.support import SLOPE, K, Y

DATA = pd.DataFrame({"length": K, "y": Y, "g": list("ab") * 4, "w": 1.0})


def fit_mle(formula, data=DATA, **options):
    return pr.fit(formula, data, backend="mle", **options)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ . - z", "`y` ~ `x`"])
def test_names_match_case_insensitively(formula):
    data = {"X": K, "Y": Y, "Z": K**2, "W": np.ones(8)}
    fit = fit_mle(formula, data, weights="w")
    assert fit.terms == ("Intercept", "X")
    assert np.diff(fit.predict({"x": [0, 1]})["mean"]) == pytest.approx(SLOPE)


def test_ambiguous_case_insensitive_matches_are_rejected():
    with pytest.raises(pr.InputError, match="Unknown column 'ab'"):
        fit_mle("y ~ ab", {"y": Y, "Ab": K, "AB": K**2})
    with pytest.raises(pr.InputError, match="also a predictor"):
        fit_mle("y ~ Y")
    with pytest.raises(pr.InputError, match="Unknown column 'T'"):
        fit_mle("y ~ I(t == T)", {"y": Y, "t": K})
    data = {"y": Y, "n": K, "N": K**2, "Y": K**3}
    assert fit_mle("y ~ n", data, weights="n").terms == ("Intercept", "n")
    with pytest.raises(pr.InputError, match="lack 'N'"):
        fit_mle("y ~ n + N", data).predict({"n": [1]})
    with pytest.raises(pr.InputError, match="lack 'Y'"):
        fit_mle("y ~ Y", data).predict({"y": [1]})


@pytest.mark.parametrize("index", [range(8), range(80, 0, -10), list("stuvwxyz")])
@pytest.mark.parametrize(
    ("formula", "column", "invalid_value"),
    [
        ("y ~ log(length)", "length", 0),
        ("y ~ center(length)", "length", np.inf),
        ("y ~ length", "y", np.inf),
        ("y ~ length", "length", "five"),
        ("y ~ length", "y", "five"),
        ("y ~ length", "w", -1),
    ],
)
def test_errors_report_the_index_label_of_the_row(formula, column, invalid_value, index):
    values = [None, *DATA[column][1:5], invalid_value, *DATA[column][6:]]
    data = DATA.assign(**{column: values}).set_axis(index)
    for frame in (data, data.dropna(), dict(data.iloc[2:].items())):
        with pytest.raises(pr.InputError, match=re.escape(f"(index {index[5]!r})")):
            fit_mle(formula, frame, weights="w")


@pytest.mark.parametrize("change", [{"g": "c"}, {"w": 0}, {"length": np.inf}])
def test_errors_in_new_rows_report_an_index_label_only_for_frames(change):
    fit, new = fit_mle("y ~ length + g", weights="w"), DATA.iloc[[5]].assign(**change)
    with pytest.raises(pr.InputError, match=re.escape("row 1 (index 5)")):
        fit.predict(new)
    with pytest.raises(pr.InputError, match="row 1") as error_info:
        fit.predict(new.to_dict("list"))
    assert "index" not in str(error_info.value)


def test_new_rows_may_be_a_list_of_dicts():
    fit = fit_mle("y ~ length + g")
    rows = [{"length": 2, "g": "a"}, {"g": "b"}, {"g": "b", "length": 3}]
    expected = fit.predict({"length": [2, np.nan, 3], "g": ["a", "b", "b"]})
    pd.testing.assert_frame_equal(fit.predict(rows), expected)


def test_a_misspelled_column_in_new_rows_is_reported():
    with pytest.raises(pr.InputError, match="new rows lack 'length', and have 'lenght'"):
        fit_mle("y ~ length + g").predict({"lenght": [1], "g": "a"})


@pytest.mark.parametrize(
    ("first", "column"),
    [
        (2**60, list),
        (2**60, lambda codes: pd.array(codes, "Int64")),
        (2**60, lambda codes: pa.chunked_array([codes])),
        (2**63, lambda codes: pd.array(codes, "UInt64")),
        (10**20, list),
        (10**20, lambda codes: [code and Decimal(code) for code in codes]),
    ],
)
def test_long_integer_codes_with_nulls_stay_distinct(first, column):
    codes = [first, first + 1] * 3 + [first, None]
    data = {"y": Y, "id": column(codes), "x": K}
    fit = fit_mle("y ~ C(id)", data)
    assert fit.terms == ("Intercept", f"C(id)[T.{first + 1}]")
    assert fit.predict({"id": [first + 1]})["mean"][0] == pytest.approx(Y[1:6:2].mean())
    assert fit_mle("y ~ 0 + x:id", data).statistics.rss == pytest.approx(
        fit_mle("y ~ 0 + x", {"y": Y[:7], "x": K[:7]}).statistics.rss
    )


def test_codes_beyond_float_precision_are_rejected():
    codes = pd.Series([2**60, 2**60 + 1, 2**61] * 2 + [2**61, None])
    with pytest.raises(pr.InputError, match="16 digits"):
        fit_mle("y ~ C(id)", {"y": Y, "id": codes})
