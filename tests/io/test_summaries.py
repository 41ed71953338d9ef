"""Arithmetic decides whether a row is a summary. A label only lowers the evidence required."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import probreg as pr


def write_csv(tmp_path, text):
    (path := tmp_path / "data.csv").write_text(text, encoding="utf-8")
    return path


def build_grouped_rows(label, summary="sum", first=False):
    rng, rows = np.random.default_rng(0), []
    for g in "abc":
        part = pd.DataFrame(rng.uniform(1, 9, (4, 2)).round(1))
        lines = [[g, *row] for row in part.to_numpy().tolist()]
        lines.insert(0 if first else 4, [label.format(g), *part.agg(summary).round(1)])
        rows += lines
    return [["g", "x", "y"], *rows]


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "label",
    ["Total", "{} Total", "", "All", "ΣΥΝΟΛΟ", "Mean", "Zwischensumme", "{} Ergebnis", "{} yht."],
)
def test_subtotals_are_rejected(label, first, tmp_path):
    rows = build_grouped_rows(label, "mean" if label == "Mean" else "sum", first)
    path, book = write_csv(tmp_path, format_csv(rows)), openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(sheet := tmp_path / "data.xlsx")
    line = "(2|7|12)" if first else "(6|11|16)"
    for file in (path, sheet):
        with pytest.raises(pr.InputError, match=f"Line {line} .*summary.*--rows 15"):
            pr.fit("y ~ 1", file, backend="mle")
    assert len(pr.read_table(path, rows=15)) == 15
    # Stopping above a total does not exempt the subtotals.
    with pytest.raises(pr.InputError, match="summary"):
        pr.read_table(write_csv(tmp_path, format_csv([*rows, ["Total", 99, 99]])), rows=15)


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_level_called_total_and_blank_labels_are_data(label, tmp_path):
    assert (
        len(pr.read_table(write_csv(tmp_path, format_csv(build_grouped_rows(label, "max"))))) == 15
    )


@pytest.mark.parametrize(
    ("text", "is_summary"),
    [
        ("x,y\n1,2\n2,4\n3,6\n4,8\n10,20\n", False),
        ("x,y\n1,0.33\n2,0.67\n3,1\n4,1.33\n10,3.33\n", False),
        ("x,y\n1,3\n2,5\n3,4\n4,8\n10,21\n", False),
        ("x,y\n1,3\n2,5\n3,4\n4,8\n10,20\n", True),
        ("g,y\na,3\nb,5\nc,4\nd,8\ne,20\n", False),
        ("g,y\na,3\nb,5\nc,4\nd,8\nTotal,20\n", True),
        ("g,y\nTotal,20\na,3\nb,5\nc,4\nd,8\n", True),
        ("g,y\na,3\nb,5\nc,4\nd,8\nTotal,7\n", False),
        ("g,y\na,3.1\nb,5.2\nc,4.4\nd,8.3\nCount,4\nMax,8.3\nMean,5.25\n", True),
        ("year,x,y\n2001,11,3.5\n2002,27,5.1\n2003,32,4.2\nYhteensä,70,12.8\n", True),
        ("g,x,y\na,11,3.5\nb,27,5.1\nc,32,4.2\nd,15,9.9\nSuomi,85,5.675\n", True),
        ("film,x,y\nHeat,170,8.3\nTotal Eclipse,111,6.4\nBabe,91,6.9\nSeven,127,8.6\n", False),
        ("g,x,y\na,0.6,0.7\nb,62912,63325\nc,0.5,0.6\nd,62912,63325\ne,0.4,0.9\n", False),
        ("g,h,x,y\na,a,1,7\nb,a,,\nb,b,,\nb,c,,\nb,d,,\nc,a,4,2\n", False),
        ("x,y,,\n1,3,,\n2,5,Model,2\n3,4,Residual,21\n4,8,Total,23\n", False),
    ],
)
def test_small_tables(text, is_summary, tmp_path):
    path = write_csv(tmp_path, text)
    if is_summary:
        with pytest.raises(pr.InputError, match="summary"):
            pr.read_table(path)
    else:
        assert len(pr.read_table(path)) == text.count("\n") - 1


def test_center_point_of_a_factorial_design_is_data(tmp_path):
    corners = [(a, b, c) for a in (150, 200) for b in (10, 30) for c in (1.25, 3.75)]
    frame = pd.DataFrame([*corners, (175, 20, 2.5)]).add_prefix("x")
    frame["y"] = [54.1, 60.3, 58.2, 66.9, 61.7, 70.4, 64.8, 75.5, 67.2]
    assert len(pr.read_table(write_csv(tmp_path, frame.to_csv(index=False)))) == 9


def test_subtotals_after_a_group_of_one_row(tmp_path):
    rows = build_grouped_rows("{} yht.")
    rows[1:1] = [["z", 2.5, 7.1], ["z yht.", 2.5, 7.1]]
    with pytest.raises(pr.InputError, match="'a yht.*summary"):
        pr.read_table(write_csv(tmp_path, format_csv(rows)))


@pytest.mark.parametrize(
    ("index", "label", "statistic"),
    [(0, "Suomi", "sum"), (1500, "Suomi", "sum"), (3000, "Suomi", "sum"), (3000, "Mean", "mean")],
)
def test_summary_in_a_long_table(index, label, statistic, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(3000, 2)).round(3))
    rows = [["a", *row] for row in frame.to_numpy().tolist()]
    rows.insert(index, [label, *frame.agg(statistic).round(3)])
    path = write_csv(tmp_path, format_csv([["g", "x", "y"], *rows]))
    with pytest.raises(pr.InputError, match=f"Line {index + 2:,} .*{statistic}s"):
        pr.fit("y ~ x", path, backend="mle")


def test_random_tables_are_rarely_rejected(tmp_path):
    """Short tables of small counts are the worst case for a coincidence."""
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(150):
        counts = rng.poisson(rng.uniform(1, 20), (rng.integers(5, 30), rng.integers(2, 6)))
        try:
            pr.read_table(write_csv(tmp_path, pd.DataFrame(counts).add_prefix("x").to_csv()))
        except pr.InputError:
            rejected_count += 1
    assert rejected_count <= 2  # at a rate of 0.1%, three or more have probability 0.0005
