"""Each line of a file is the header, data, or skipped for a stated reason."""

import pickle
import random

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.io.conversion import to_table
from probreg.io.files import open_file
from tests.support import load_reference_cases

TOWNS = ["Ash Vale", "Cole", "Rio de la Plata", "Άργος", "Dun", "O'Neil"]


def write_csv(tmp_path, text):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    return path


def generate_table(rng):
    """Lines of cells in a random dialect, and NumPy's fit to their numbers."""
    sep, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|.", " ."])
    n, quoting = rng.randint(6, 14), rng.choice(["none", "text", "all"])
    x, y = rng.sample(range(1, 99), n), [rng.randint(100, 999) / 10 for _ in range(n)]
    columns = {"x": list(map(str, x)), "y": [str(value).replace(".", mark) for value in y]}
    columns["z"] = [str(rng.randint(0, 3)) for _ in range(n)]
    columns |= {name: rng.choices(TOWNS[: n - 1], k=n) for name in ("town", "note")}
    names = ["x", "y", *rng.sample(["z", "town", "note"], rng.randint(0, 3))]
    rng.shuffle(names)

    def quote_cell(cell):
        is_text = cell[0].isalpha()
        needs_quotes = quoting == "all" or (quoting == "text" and is_text) or sep in cell
        return f'"{cell}"' if needs_quotes else cell

    rows = [names, *zip(*(columns[name] for name in names), strict=True)]
    return [list(map(quote_cell, row)) for row in rows], sep, np.polyfit(x, y, 1)[::-1]


def corrupt_line(rng, lines, sep):
    """One line loses or gains a cell, a delimiter, a quotation mark or a line break."""
    index = rng.choice([0, 1, len(lines) - 1, rng.randrange(len(lines))])
    cells, texts = list(lines[index]), [sep.join(line) for line in lines]
    cell = rng.randrange(len(cells))
    cut = rng.randrange(1, len(cells))
    before, after = sep.join(cells[:cut]), sep.join(cells[cut:])
    texts[index] = rng.choice(
        [
            sep.join(cells[:cell] + cells[cell + 1 :]),
            sep.join([*cells[:cell], rng.choice(["7", "extra", '"extra"', ""]), *cells[cell:]]),
            before,
            after,
            f"{before}\n{after}",
            f'{before}{sep}"{after}',
            f'"{texts[index]}',
            texts[index].replace('"', "", 1),
            (";" if sep != ";" else "\t").join(cells),
        ]
    )
    # Over distinct labels, a header that is one name short is how R writes row names.
    first = [line[0] for line in lines[1:]]
    return None if index == 0 and len(set(first)) == len(first) and "town" in texts[0] else texts


def fit_or_reject(path):
    try:
        fit = pr.fit("y ~ x", path, backend="mle")
    except pr.InputError:
        return None
    return fit.statistics.n, *fit.coefficients["estimate"]


@pytest.mark.parametrize("seed", range(4))
def test_corrupt_line_gives_the_clean_fit_or_an_error(seed, tmp_path):
    rng, rejected_count = random.Random(seed), 0
    for _ in range(100):
        lines, sep, coefficients = generate_table(rng)
        clean = pytest.approx((len(lines) - 1, *coefficients))
        above = rng.choice([[], ["Survey of towns", ""], ["# by hand"]])
        below = rng.choice([[], [], ["", "Source: our survey"], ["# end"]])
        end = rng.choice(["\n", "\r\n"])
        text = end.join([*above, *map(sep.join, lines), *below]) + rng.choice([end, ""])
        assert (fit_or_reject(write_csv(tmp_path, text)) or ()) == clean, text
        source = open_file(tmp_path / "data.csv").source
        skipped_count = sum(map(len, source.skipped_lines.values()))
        assert skipped_count + 1 + source.row_count == len(text.splitlines()), text
        if texts := corrupt_line(rng, lines, sep):
            text = end.join([*above, *texts, *below]) + end
            actual = fit_or_reject(write_csv(tmp_path, text))
            assert actual is None or actual == clean, text
            rejected_count += actual is None
    assert rejected_count > 50


@pytest.mark.parametrize("case", load_reference_cases("files/expected.json"))
def test_shapes_of_public_files(case):
    try:
        fit = pr.fit(case["formula"], case["folder"] / case["name"], backend="mle")
    except pr.InputError as error:
        actual = str(error).replace(case["name"], "")
        assert "or_refusal_naming" in case, actual
        assert case["or_refusal_naming"] in actual
    else:
        assert fit.statistics.n == case["n"]
        assert fit.coefficients["estimate"].iloc[1] == pytest.approx(case["slope"], rel=1e-12)


ANNOTATED = 'Sales\n\ng;x;y\n"a\nb";1;2,5\n\n  \nc;2;3,5\nd;3;7\n;;\nSource: INE; 2024\n'


def test_provenance_gives_each_line_its_reason(tmp_path):
    source = pickle.loads(pickle.dumps(open_file(write_csv(tmp_path, ANNOTATED)).source))
    assert source.header_line == 3
    assert source.describe() == [
        "Data: data.csv, 3 rows, decimal commas.",
        "Skipped: lines 1–2 (above the header); lines 6–7, 10 (empty); line 11 (note).",
    ]
    frame = pr.read_table(source.path, rows=2, missing=-9)
    source = to_table(frame).source
    assert source.skipped_lines["after the row limit"] == (9, 10, 11)
    pd.testing.assert_frame_equal(pr.read_table(source.path, **source.options), frame)


def test_a_frame_carries_its_provenance_until_it_is_changed(tmp_path):
    frame = pr.read_table(path := write_csv(tmp_path, ANNOTATED))
    assert to_table(frame.copy()).source == open_file(path).source
    frame.to_parquet(tmp_path / "saved.parquet")
    changes = [frame[1:], frame[::-1], frame.assign(x=-frame.x), frame.rename(columns={"x": "z"})]
    frame.loc[0, "y"] = 0
    assert [to_table(changed).source for changed in [*changes, frame]] == [None] * 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('g,x,y\n"a",1,2\n"b",2\n"c",3,5\n', "Line 3 .*b.*3 cells"),
        ('g,x,y\n"a\n\nb",1,2\n\n"c",3,5\n"d"\n', "Line 7 .*--rows 2"),
        ("x,y\n1,2\n2,4\n# a remark\n3,5\n", "Line 4 .*remark"),
        ("g,x,y\nSite: a,1,2\nSite: b,2,4\nSite: c,3\n", "Line 4"),
        ("g,x,y\na,1,2\nb,2,4\n*c,3\n", "Line 4"),
        ("x;y\n1;2;7\n2;4;8\n3;5;1\n", "3 cells, but there are 2"),
        ("M,9,26.2\nF,10,25.5\nM,3,7.5\n", "no header.*--names"),
        ("Herds\n1,9,26.2\n2,10,25.5\n3,3,7.5\n", "Line 1 .*--skip.*--names"),
        ("x,y\nHow far?,How long?\n1,2\n2,4\n", "Line 2 .*How far.*--skip 2 and --names"),
        ("x,y\n1,2\n\nx,y\n2,4\n3,5\n4,9\n5,9\n", "holds 'y'"),
        ("Missing: -1\n\nx,y\n1,-1\n2,4\n3,5\n", "--missing=-1 .*--keep=-1"),
        ("x,y\n1,999\n2,4\n3,5\n\n999 means no data\n", "--missing=999"),
    ],
)
def test_lines_that_may_be_data_are_rejected(text, message, tmp_path):
    with pytest.raises(pr.InputError, match=message):
        pr.fit("y ~ x", write_csv(tmp_path, text), backend="mle")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("   x    y\n   1   -1\n   2    4 \n", {}),
        ('y x g\n-1  1 \t"a b"\n4   2 \t"c"\n', {}),
        ("x y\n1 -1\n2 4\nFrom the survey of herds\n", {}),
        ("1,-1\n2,4\n", {"names": "x, y"}),
        ("a,b\nm,kg\n1,-1\n2,4\n", {"names": ["x", "y"], "skip": 2}),
        ("Missing: -1\n\nx,y\n1,-1\n2,4\n", {"keep": -1}),
        ("n,x,y,g\n1,1,-1,seen in total twice\n2,2,4,\n", {}),
        ('x,y\n1,-1\n\n2,4\nend,of,it\n"3,3\n4,4\n', {"rows": 2}),
        ("x g y\n1  -1\n2 a 4\n", {"sep": " "}),
    ],
)
def test_layouts(text, options, tmp_path):
    table = pr.read_table(write_csv(tmp_path, text), **options)
    assert table[["x", "y"]].to_numpy().tolist() == [[1, -1], [2, 4]]


def test_spaces_within_a_single_text_column_are_not_delimiters(tmp_path):
    assert pr.read_table(write_csv(tmp_path, "\n".join(["g", *TOWNS[:1] * 9])))["g"][0] == TOWNS[0]


def test_skipped_lines_still_declare_a_code(tmp_path):
    with pytest.raises(pr.InputError, match="--missing=-9 "):
        pr.read_table(write_csv(tmp_path, "-9 is missing\nx,y\n1,-9\n2,4\n"), skip=1)
