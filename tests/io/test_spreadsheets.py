"""A sheet gives its cells' values, and a formula without a valid result is rejected."""

import datetime
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

import probreg as pr
from tests.support import INTERCEPT, SLOPE, K, Y, assert_estimates

CALC_NAMESPACE = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"


def write_xlsx(path, rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "=1+1"])
    sheet = workbook.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    workbook.save(path)
    return path


def replace_in_archive(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(re.search(pattern, text) for text in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, re.sub(pattern, replacement, text))


@pytest.mark.parametrize("name", ["x", "g"])
def test_spreadsheet_errors_and_hidden_sheets(name, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    error = {"x": 9, "y": 1, "g": "a", name: "#REF!"}
    for row in [list(error), *zip(K, Y, "abababab", strict=True), list(error.values())]:
        book.active.append(row)
    book.active.append(["#N/A", 1, "a"])
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(path)
    with pytest.raises(pr.InputError, match=f"'{name}' holds .*'#REF!'.*--missing"):
        pr.fit("y ~ x + g", path, backend="mle")
    assert_estimates(
        pr.fit("y ~ x", pr.read_table(path, missing="#REF!").dropna(), backend="mle"),
        [INTERCEPT, SLOPE],
    )
    assert len(pr.read_table(path, sheet="Sheet Copy", rows=8)) == 8


def test_spreadsheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Datos")
    for row in (["Ventas"], [], [None, "x", " y ", "d", "b"]):
        sheet.append(row)
    for k, y in zip(K, Y, strict=True):
        sheet.append([None, k, y if k > 1 else "3.1", datetime.date(2024, 1, int(k)), bool(k % 2)])
    book.save(path)
    assert_estimates(pr.fit("y ~ x", path, backend="mle"), [INTERCEPT, SLOPE])
    assert_estimates(pr.fit("y ~ days(d)", path, backend="mle"), [INTERCEPT + SLOPE, SLOPE])
    assert pr.read_table(path)["b"].sum() == 4
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(pr.InputError, match="--sheet"):
        pr.read_table(path)
    assert len(pr.read_table(path, sheet="Datos")) == 8


def test_a_spreadsheets_merged_cells_and_numbers_typed_as_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "data.xlsx"
    for row in (["g", "x"], ["a", 950], [None, "1.200"], ["b", 1300.125], [None, 7]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(path)
    with pytest.raises(pr.InputError, match="'1.200', which is ambiguous"):
        pr.read_table(path)
    assert list(pr.read_table(path, decimal=".")["x"]) == [950, 1.2, 1300.125, 7]
    table = pr.read_table(path, decimal=",")
    assert list(table["x"]) == [950, 1200, 1300.125, 7]
    assert list(table["g"].fillna("")) == ["a", "a", "b", ""]


@pytest.mark.parametrize("cached_value", ["", "<v></v>", "<v>0</v>"])
def test_xlsx_formula_without_a_cached_value_is_rejected(cached_value, tmp_path):
    rows = [["x", "y", "z"], *([x, y, "=A2*2"] for x, y in zip(K, Y, strict=True))]
    path = write_xlsx(tmp_path / "data.xlsx", rows)
    replace_in_archive(path, r"<v ?/>|<v></v>", cached_value)
    with pytest.raises(pr.InputError, match="'z' holds a formula with no cached value"):
        pr.fit("y ~ z", path, backend="mle")
    assert_estimates(pr.fit("y ~ x", path, backend="mle"), [INTERCEPT, SLOPE])
    assert pr.read_table(path, missing="#UNCALCULATED!")["z"].isna().all()


def test_xlsx_last_row_of_uncalculated_formulas_is_rejected(tmp_path):
    path = write_xlsx(tmp_path / "data.xlsx", [["x", "y"], [1, 3], [2, 4], ["=A3+1", "=B3+1"]])
    with pytest.raises(pr.InputError, match="no cached value"):
        pr.read_table(path)


@pytest.mark.parametrize(
    ("attribute", "value", "expected"), [("", "0", 0), ("", "7", 7), (' t="str"', "", -1)]
)
def test_xlsx_cached_results_are_read(attribute, value, expected, tmp_path):
    path = write_xlsx(tmp_path / "data.xlsx", [["x", "y"], [1, 3], [2, "=B2"], [4, 5]])
    replace_in_archive(path, ' fullCalcOnLoad="1"', "")
    replace_in_archive(
        path, r'<c r="B3".*?</c>', f'<c r="B3"{attribute}><f>B2</f><v>{value}</v></c>'
    )
    assert pr.read_table(path)["y"].fillna(-1).tolist() == [3, expected, 5]


@pytest.mark.parametrize(
    ("attributes", "text", "message"),
    [
        (
            'office:value-type="string" office:string-value="" c:value-type="error"',
            "#DIV/0!",
            "#DIV",
        ),
        ('office:value-type="float" office:value="0"', "Err:502", "Err:502"),
        ('office:value-type="string" office:string-value="" c:value-type="error"', "#N/A", None),
        ("", "", "no cached value"),
    ],
)
def test_ods_error_cells(attributes, text, message, tmp_path):
    path = tmp_path / "data.ods"
    pd.DataFrame({"a": [1, 2, 4], "x": [3, 777, 5]}).to_excel(path, index=False, engine="odf")
    cell = (
        f'<table:table-cell xmlns:c="{CALC_NAMESPACE}" table:formula="of:=1/0" {attributes}>'
        f"{text and f'<text:p>{text}</text:p>'}</table:table-cell>"
    )
    replace_in_archive(path, r'<table:table-cell [^>]*"777[.0]*".*?</table:table-cell>', cell)
    if message is None:
        assert pr.read_table(path)["x"].isna().tolist() == [False, True, False]
    else:
        with pytest.raises(pr.InputError, match=f"'x' holds .*{message}"):
            pr.read_table(path)


def test_text_column_of_a_sheet_does_not_vote_on_the_decimal_mark(tmp_path):
    rows = [["a", "x", "n"], ["1,3", "1.204", 1], ["1,2,4", "2.317", 2], ["2", "3.951", 4]]
    path = write_xlsx(tmp_path / "data.xlsx", rows)
    with pytest.raises(pr.InputError, match="'1.204', which is ambiguous"):
        pr.read_table(path)
    assert pr.read_table(path, decimal=",")["a"].tolist() == ["1,3", "1,2,4", "2"]
