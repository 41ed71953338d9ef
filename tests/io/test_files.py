"""Files as people save them give the fit of the clean file, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probreg as pr
from tests.support import INTERCEPT, SLOPE, K, Y, assert_estimates

ROWS = [(str(int(k)), str(y)) for k, y in zip(K, Y, strict=True)]


def format_table(template, header):
    body = (template.format(x=x, y=y, comma=y.replace(".", ",")) for x, y in ROWS)
    return "\n".join([header, *body]) + "\n"


CLEAN, SPANISH = format_table("{x},{y}", "x,y"), format_table("{x};{comma}", "x;y")
EQUIVALENT = {
    "clean": CLEAN,
    "semicolons and decimal commas": SPANISH,
    "semicolons and points": format_table("{x};{y}", "x;y"),
    "tabs and decimal commas": format_table("{x}\t{comma}", "x\ty"),
    "quoted decimal commas": format_table('{x},"{comma}"', '"x","y"'),
    "byte-order mark and CRLF": "\ufeff" + SPANISH.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Ventas, por año\n\n" + CLEAN,
    "padded title": "Πίνακας 1;\n;\n" + SPANISH,
    "title with a year": "Survey, 2024\n" + CLEAN,
    "separator line": "sep=;\n" + SPANISH,
    "comments": "# made by hand\n" + CLEAN + "# end\n",
    "empty rows": "\n" + CLEAN.replace("\n3", "\n\n,\n  \n3") + ",\n\n",
    "note below": CLEAN + ",\nSource: our survey,\n",
    "padded cells": format_table("  {x} , {y}\u00a0", " x , y "),
    "trailing delimiter": format_table("{x},{y},", "x,y,"),
    "trailing delimiter in the rows": format_table("{x},{y},", "x,y"),
    "R's row names": format_table('"{x}",{x},{y}', '"","x","y"'),
    "write.table": format_table('"r{x}" {x} {y}', '"x" "y"'),
    "missing": CLEAN.replace("\n1,", "\nNA,5\n9,\n1,"),
    "preamble of two cells": "Author,Unknown\nPlace,Here\n\n" + CLEAN,
    "comment with a comma": "# made, by hand\n" + CLEAN,
    "unused text": format_table('{x},{y},"a; b,\nc"', "x,y,note"),
}


@pytest.mark.parametrize("kind", EQUIVALENT)
def test_same_fit_as_the_clean_file(kind, tmp_path):
    path = tmp_path / "data.csv"
    path.write_bytes(EQUIVALENT[kind].encode())
    fit = pr.fit("y ~ x" if kind == "unused text" else "y ~ .", path, backend="mle")
    assert_estimates(fit, [INTERCEPT, SLOPE], rtol=1e-13)
    assert fit.statistics.n_dropped == 2 * (kind == "missing")


THOUSANDS = format_table("{x}.000;{x}{x}", "x;y")
NOTED, NAMED = format_table("{x},{y},", "x,y,note"), format_table("r,{x},{y}", "name,x,y")
REJECTED = {
    "cp1252": (format_table("{x},{y},é", "x,y,Año").encode("cp1252"), "--encoding.*cp1252.*cp1253"),
    "late bad byte": ((CLEAN + "1,2\n" * 9000).encode() + b"\xf1,1\n", "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "empty": (b"", "empty"),
    "header only": (b"x,y\n", "0 rows"),
    "no header": (CLEAN[4:].encode(), "not column names"),
    "stray word": (CLEAN.replace("\n3,", "\nthree,").encode(), "row 3 .* 'three'"),
    "stray word first": (CLEAN.replace("\n1,", "\n?,").encode(), "row 1 .*--missing"),
    "thousands or decimals": (THOUSANDS.encode(), "'1.000', which is ambiguous.*--decimal"),
    "mixed marks": (SPANISH.replace("7,2", "7.2").encode(), "looks numeric"),
    "unquoted decimal commas": (
        format_table("{x},{comma}", "x,y").encode(),
        "3 cells, but there are 2",
    ),
    "short row": (CLEAN.replace("3,7.2", "3").encode(), "Line 4 .'3'. does not have the 2"),
    "long row": (CLEAN.replace("7.2", "7,2").encode(), "Line 4 .*2 cells"),
    "unclosed quote": (NOTED.replace("10.7,", '10.7,"check').encode(), "quotation mark"),
    "unclosed quote first": (CLEAN.replace("\n5,", '\n"five,').encode(), "quotation mark"),
    "ditto marks": (format_table('{x},{y},"', "x,y,note").encode(), "quotation mark"),
    "ditto marks in the middle": (format_table('{x},",{y}', "x,g,y").encode(), "quotation mark"),
    "thousands with quoted commas": (
        format_table('{x}.250,"{comma}"', "x,y").encode(),
        "ambiguous",
    ),
    "thousands with codes": (format_table("1.{x};{x}.250;{x}", "code;x;y").encode(), "ambiguous"),
    "thousands with hundreds": (
        (format_table("{x}.200,{y}", "x,y") + "950,1").encode(),
        "ambiguous",
    ),
    "capital total": ((NAMED + "ΣΥΝΟΛΟ,,80\n").encode(), "'ΣΥΝΟΛΟ.*--rows 8"),
    "sums under another label": ((NAMED + "All,36,80.1\n").encode(), "Line 10 .*sums"),
    "sums first": (CLEAN.replace("x,y\n", "x,y\n36,80.1\n").encode(), "Line 2 .*holds the sums"),
    "subtotal": (NAMED.replace("r,3", "Total A,3,8\nr,3").encode() + b"r,1,1\n" * 9, "'Total A"),
    "five summaries": ((NAMED + "Mean,4,10\n" + "other,1,1\n" * 4).encode(), "--rows 8"),
    "units": (CLEAN.replace("x,y\n", "x,y\n,kg\n").encode(), "'kg'.*rows of units"),
    "times": (format_table("{x}:30,{y}", "x,y").encode(), "times or durations"),
    "months": (format_table("ene-2{x},{y}", "x,y").encode(), "holds dates"),
    "months in full": (format_table("January 202{x},{y}", "x,y").encode(), "holds dates"),
    "months by number": (format_table("0{x}/2020,{y}", "x,y").encode(), "holds dates"),
    "invisible character": ("x,y\na,1\na\u200b,2\nb,4\n".encode(), "typed in two ways"),
    "doubled space": (b"x,y\na b,1\na  b,2\nb,4\n", "typed in two ways"),
    "abbreviated mean": ((NAMED + "Avg,4.5,10\n").encode(), "'Avg.*--rows 8"),
    "median": ((NAMED + "Median,4.5,10\n").encode(), "'Median.*--rows 8"),
    "means with no label": ((NAMED + ",4.5,10.01\n").encode(), "holds the means.*--rows 8"),
    "means set apart": ((CLEAN + "\n4.5,10.01\n").encode(), "holds the means.*--rows 8"),
    "pivot total": (
        (format_table("r,{x},{y}", "g,x,y") + "Total general,36,80\nn,8,8").encode(),
        "--rows 8",
    ),
    "total": ((format_table("r,{x},{y}", "name,x,y") + "Total,36,80.1\n").encode(), "--rows 8"),
}


@pytest.mark.parametrize("kind", REJECTED)
def test_errors_name_the_cause(kind, tmp_path):
    (path := tmp_path / "data.csv").write_bytes(REJECTED[kind][0])
    with pytest.raises(pr.InputError, match=REJECTED[kind][1]):
        pr.fit("y ~ x", path, backend="mle")


@pytest.mark.parametrize("last", ["4.5,10.01", "\n4.5,11", "\n4.5,"])
def test_center_point_is_data(last, tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN + last)
    assert len(pr.read_table(path)) == 9


def test_options_resolve_ambiguity(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(THOUSANDS)
    assert list(pr.read_table(path, decimal=",")["x"]) == list(1000 * K)
    assert list(pr.read_table(path, decimal=".")["x"]) == list(K)
    path.write_bytes(format_table("{x};{comma}", "Έτος;Τιμή").encode("cp1253"))
    assert list(pr.read_table(path, encoding="cp1253")["Τιμή"]) == list(Y)
    path.write_text("a,b\n1,2\n" + CLEAN.replace("\n3,", "\n?,") + "Total,80.1,!\n")
    table = pr.read_table(path, skip=2, rows=8, missing="?")
    assert (list(table), len(table), table["x"].isna().sum()) == (["x", "y"], 8, 1)


def test_grouped_digits_and_one_column(tmp_path):
    (path := tmp_path / "data.csv").write_text("a;b;c\n1.234,5;1.000;1 500\n−2,5;12;20\n", "utf-8")
    assert pr.read_table(path).to_numpy().tolist() == [[1234.5, 1000, 1500], [-2.5, 12, 20]]
    path.write_text(format_table("{comma}", "y"))
    assert list(pr.read_table(path)["y"]) == list(Y)


@pytest.mark.parametrize("name", ["Año", "An\u0303o", "Τιμή", "Sepal.Length", "body mass (g)"])
def test_headers(name, tmp_path):
    (path := tmp_path / "data.csv").write_text(
        format_table("{x},{y}", f"{name},y"), encoding="utf-8"
    )
    variable = f"`{name}`" if " " in name else name.replace("n\u0303", "ñ")
    assert_estimates(pr.fit(f"y ~ {variable}", str(path), backend="mle"), [INTERCEPT, SLOPE])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20))
def test_numbers_parse_to_the_nearest_double(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("doubles") / "data.csv"
    path.write_text("a;b\n" + "".join(f"{v:.17e};{v:.25e}\n" for v in values).replace(".", ","))
    np.testing.assert_array_equal(pr.read_table(path, rows=20), np.column_stack([values, values]))


def test_parquet_and_ods(tmp_path):
    data = pd.DataFrame({"x": K, "y": Y}, index=K[::-1])
    data.to_parquet(tmp_path / "data.parquet")
    data.to_excel(tmp_path / "data.ods", engine="odf")
    for name in ("data.parquet", "data.ods"):
        assert_estimates(pr.fit("y ~ .", tmp_path / name, backend="mle"), [INTERCEPT, SLOPE])


@pytest.mark.parametrize("name", ["absent.csv", "broken.xlsx", "broken.parquet"])
def test_unreadable_files(name, tmp_path):
    if name.startswith("broken"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(pr.InputError, match=f"Cannot read .*{name}"):
        pr.read_table(tmp_path / name)


def test_missing_codes_match_by_value_and_the_decimal_option_is_strict(tmp_path):
    (path := tmp_path / "data.csv").write_text("x;y\n1;2,5\n-999;-999,00\n3;4,5\n")
    assert pr.read_table(path, missing=-999).isna().sum().tolist() == [1, 1]
    with pytest.raises(pr.InputError, match="looks numeric"):
        pr.fit("y ~ 1", pr.read_table(path, decimal="."), backend="mle")
    with pytest.raises(pr.InputError, match="Only a spreadsheet"):
        pr.read_table(path, sheet="a")


@pytest.mark.parametrize(
    ("text", "missing"), [("id,x\na,1\nb,2\nc,\n", [0, 0, 1]), ("x\n1\n\n3\n\n", [0, 1, 0])]
)
def test_new_rows_without_a_value_keep_their_index(tmp_path, text, missing):
    (path := tmp_path / "new.csv").write_text(text)
    predicted = pr.fit("y ~ x", {"x": K, "y": Y}, backend="mle").predict(path)
    assert predicted["mean"].isna().tolist() == missing


def test_a_title_above_a_header_of_years(tmp_path):
    (path := tmp_path / "data.csv").write_text(
        "PIB,,\n" + format_table("r,{x},{y}", "pais,2019,2020")
    )
    assert list(pr.read_table(path)["2020"]) == list(Y)


def test_doubling_columns_and_quoted_paragraphs_are_accepted(tmp_path):
    rows = (f'{2**k},{8 * 2**k},"Seen, 3 times\nagain",""' for k in range(20))
    (path := tmp_path / "data.csv").write_text("\n".join(["n,bytes,note,empty", *rows]))
    assert len(pr.read_table(path)) == 20
