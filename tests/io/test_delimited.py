"""The delimiter, the decimal mark and the quotes of a valid file are detected correctly."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probreg as pr

FRAGMENTS = [*",;|\t\"' #*:\n\r\\", '""', "\r\n", "a", "Total", "Source: ", "é", "1", "1,3", "2.5"]
# A letter at one end keeps a cell from being a number, a missing-value code or padding.
TEXTS = st.builds(
    lambda fragments, is_prefix: (
        "z" * is_prefix + "".join(fragments) + "z" * (not is_prefix)
    ).strip(),
    st.lists(st.sampled_from(FRAGMENTS), max_size=5),
    st.booleans(),
)
INTEGERS = st.integers(-(10**6), 10**6)
FLOATS = st.integers(-(10**6), 10**6).map(lambda number: number / 100)


@st.composite
def generate_frame(draw):
    """A complete numeric column, and others of any type that may have nulls."""
    row_count = draw(st.integers(1, 8))
    others = st.sampled_from([TEXTS, TEXTS, TEXTS | st.none(), INTEGERS, FLOATS | st.none()])
    strategies = [draw(st.sampled_from([INTEGERS, FLOATS])), *draw(st.lists(others, max_size=4))]
    names = st.sampled_from(["x", "mass (g)", "price, EUR", "# of items", 'size "', "a;b", "Año"])
    return pd.DataFrame(
        {
            f"{draw(names) if len(strategies) > 1 else 'x'}{index}": draw(
                st.lists(cells, min_size=row_count, max_size=row_count)
            )
            for index, cells in enumerate(draw(st.permutations(strategies)))
        }
    )


def read_text(tmp_path, text, **options):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    return pr.read_table(path, **options)


def list_cells(frame):
    return {name: [None if pd.isna(x) else x for x in cells] for name, cells in frame.items()}


@settings(max_examples=300)
@given(
    generate_frame(),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_table_written_by_pandas_reads_back_equal(
    tmp_path_factory, frame, dialect, quoting, line_end, has_index
):
    delimiter, mark = dialect
    text = frame.to_csv(
        sep=delimiter, decimal=mark, quoting=quoting, lineterminator=line_end, index=has_index
    )
    assert list_cells(read_text(tmp_path_factory.getbasetemp(), text)) == list_cells(frame)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('g,x\n"12""",1\n"""a""",2\n12",4\n', ['12"', '"a"', '12"']),
        ('x, g\n1, "a, b"\n2,  "12"""\n4,"c, ""d"""\n', ["a, b", '12"', 'c, "d"']),
        ("x,y,g\n3.5,21,Python;R\n4,34,Python;SQL\n2.5,45,R\n", ["Python;R", "Python;SQL", "R"]),
        ("x,y,g\n3.5,21,a|b\n4,34,c|d\n2.5,45,e|f\n", ["a|b", "c|d", "e|f"]),
        ("h,g\na,b|1\nc,d|2\ne,f|4\n", ["b|1", "d|2", "f|4"]),
        ("Films, by year\n\ng;x\na;1,5\nb;2,5\n", ["a", "b"]),
        ("g\na;b\nc;d\n", ["a;b", "c;d"]),
        ('x,y,g\n1,2,"1 Main St\nAlton, IL, 62002"\n3,5,b\n', ["1 Main St\nAlton, IL, 62002", "b"]),
        ("g,x,h\na,1,b\nc,2,d\n#1 fan,,e\n", ["a", "c", "#1 fan"]),
    ],
)
def test_text_cells_are_preserved(text, expected, tmp_path):
    assert read_text(tmp_path, text)["g"].tolist() == expected


@pytest.mark.parametrize(
    ("delimiter", "other_cells", "expected"),
    [
        ("\t", ["1,3", "1,2,4"], None),
        ("\t", ["1,3", "2,4"], None),
        ("\t", ["1,3", "2,10"], None),
        (";", ["1,3", "none"], None),
        (",", ['"1,3"', '"1,2,4"'], [1.204, 2.317]),
        ("\t", ["1.5", "2.25"], [1.204, 2.317]),
        ("\t", ["1,5", "2,25"], [1204, 2317]),
        (";", ["1,5", "2,5"], [1204, 2317]),
    ],
)
def test_only_numeric_columns_vote_on_the_decimal_mark(delimiter, other_cells, expected, tmp_path):
    rows = [("a", "x"), *zip(other_cells, ["1.204", "2.317"], strict=True)]
    text = "\n".join(map(delimiter.join, rows))
    if expected is None:
        with pytest.raises(pr.InputError, match="'1.204', which is ambiguous.*--decimal"):
            read_text(tmp_path, text)
    else:
        assert read_text(tmp_path, text)["x"].tolist() == expected


def test_infinity_in_a_column_with_decimal_commas(tmp_path):
    assert read_text(tmp_path, "x;y\n1,5;1\ninf;2\n")["x"].tolist() == [1.5, float("inf")]
