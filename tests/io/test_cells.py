"""Each cell is parsed to its value in every format, or is rejected with its column name."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg import cli
from probreg.io.conversion import to_frame, to_table
from tests.support import INTERCEPT, SLOPE, K, Y, assert_estimates


def read_cells(tmp_path, cells, **options):
    (path := tmp_path / "data.csv").write_text(
        "\n".join(["v\ti", *(f"{cell}\t1" for cell in cells)]), encoding="utf-8"
    )
    return pr.read_table(path, **options)["v"].tolist()


@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10"],
        ["0x1A", "26"],
        ["01", "1"],
        ["10E2", "1E3"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_distinct_codes_stay_distinct(codes, tmp_path):
    pd.DataFrame({"g": codes * 4, "y": Y}).to_csv(path := tmp_path / "data.csv", index=False)
    fit = pr.fit("y ~ 0 + C(g)", path, backend="mle")
    assert_estimates(fit, [Y[::2].mean(), Y[1::2].mean()])
    with pytest.raises(pr.InputError, match=r"C\(g\)"):
        pr.fit("y ~ g", path, backend="mle")


def test_repeated_numbers_with_a_null_are_numeric(tmp_path):
    np.testing.assert_array_equal(read_cells(tmp_path, ["1.5", "NaN"] * 4), [1.5, np.nan] * 4)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["2.5", "2.50", "3.1"], {}, [2.5, 2.5, 3.1]),
        (["3", "3.0", "-3"] * 3, {}, [3, 3, -3] * 3),
        (["0.5", ".5", "1e-1", "0.1", "1 000", "1000"] * 2, {}, [0.5, 0.5, 0.1, 0.1, 1e3, 1e3] * 2),
        (["1.1", "1.10"] * 3, {"decimal": "."}, [1.1] * 6),
        (["$1,200.50", "-$3", "4"], {}, [1200.5, -3, 4]),
        (["1.200,50 €", "3 €"], {}, [1200.5, 3]),
        (["$1", "€3"], {}, ["$1", "€3"]),
        (["NA", "EU"], {"keep": "NA"}, ["NA", "EU"]),
        (["3 Jan 2020", "14-feb-2021"], {}, ["2020-01-03", "2021-02-14"]),
        (["March 3rd, 2020", "1 de enero de 2020"], {}, ["2020-03-03", "2020-01-01"]),
        (["3 Ιουλ 2020", "3 Μαΐου 2020"], {}, ["2020-07-03", "2020-05-03"]),
        (["31/01/2020", "01/02/2020"], {}, ["2020-01-31", "2020-02-01"]),
        (["1/31/2020 1:05 PM", "1/2/2020"], {}, ["2020-01-31 13:05:00", "2020-01-02"]),
        (["01.02.20", "01.03.20"], {"dates": "dmy"}, ["2020-02-01", "2020-03-01"]),
        (["01/02/2020", "01/03/2020"], {}, None),
        (["31/01/2020", "01/31/2020"], {}, None),
        (["31/01/20", "30/01/20"], {}, None),
    ],
)
def test_number_and_date_formats(cells, options, expected, tmp_path):
    assert read_cells(tmp_path, cells, **options) == (expected or cells)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(suffix, tmp_path):
    path = tmp_path / f"data.csv.{suffix}"
    pd.DataFrame({"x": K, "y": Y}).to_csv(path, sep=";", decimal=",")
    assert_estimates(pr.fit("y ~ .", path, backend="mle"), [INTERCEPT, SLOPE])
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(pr.InputError, match="Cannot read"):
        pr.read_table(path)


def test_ambiguous_dates_name_their_option(tmp_path):
    (path := tmp_path / "data.csv").write_text("d,y\n1/2/2020,1\n3/2/2020,2\n4/2/2020,4\n")
    with pytest.raises(pr.InputError, match="--dates dmy or --dates mdy"):
        pr.fit("y ~ days(d)", path, backend="mle")


def run_prediction(tmp_path, monkeypatch, capsys, data, formula, new, **dialect):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(data).to_csv("data.csv", index=False, **dialect)
    (tmp_path / "new.csv").write_text(new)
    options = ["--predict", "new.csv", "--backends", "mle", "--format", "json"]
    monkeypatch.setattr(sys, "argv", ["probreg", "compare", "data.csv", formula, *options])
    with pytest.raises(SystemExit):
        cli.run_and_exit()
    out, err = capsys.readouterr()
    return err or json.loads(out)["predictions"][0]["mean"]


def test_new_rows_use_the_formats_of_the_data_file(tmp_path, monkeypatch, capsys):
    def predict_mean(*arguments, **dialect):
        return run_prediction(tmp_path, monkeypatch, capsys, *arguments, **dialect)

    line, spanish = {"x": K, "y": Y}, {"sep": ";", "decimal": ","}
    assert "'1.500', which is ambiguous" in predict_mean(line, "y ~ x", "x,z\n1.500,1\n", **spanish)
    assert "'1.500', which is ambiguous" in predict_mean(line, "y ~ x", "x;z\n1.500;0,5\n")
    for new, dialect in [("x\n1.500\n", {}), ("x,z\n1.5,1\n", spanish), ("x\n1,5\n", spanish)]:
        assert predict_mean(line, "y ~ x", new, **dialect) == pytest.approx(INTERCEPT + 1.5 * SLOPE)
    codes = {"g": ["1.1", "1.10"] * 4, "y": Y}
    assert predict_mean(codes, "y ~ C(g)", "G,z\n1.10,1\n") == pytest.approx(np.mean(Y[1::2]))
    dates = {"d": [f"{day}/01/2020" for day in range(10, 18)], "y": Y}
    assert predict_mean(dates, "y ~ days(d)", "d\n01/02/2020\n") == pytest.approx(
        INTERCEPT + 23 * SLOPE
    )


def test_new_rows_share_the_codes_of_the_data(tmp_path):
    (path := tmp_path / "data.csv").write_text("g,x\nNA,-9\nEU,2\n")
    data = pr.read_table(path, keep="NA", missing=-9)
    pd.testing.assert_frame_equal(to_frame(to_table(path, like=to_table(data).source)), data)


def test_single_column_of_levels_may_start_with_text(tmp_path):
    (path := tmp_path / "new.csv").write_text("dose\ncontrol\n10\n20\n")
    assert len(pr.read_table(path)) == 3


def test_a_model_file_takes_the_options(tmp_path):
    rows = (
        f"{g},{day:02}/01/2020,{y}\n" for g, day, y in zip(["NA"] * 8, range(1, 9), Y, strict=True)
    )
    (tmp_path / "data.csv").write_text("".join(rows))
    (path := tmp_path / "model.toml").write_text(
        'format = 1\nformula = "y ~ days(d)"\n[data]\npath = "data.csv"\n'
        'names = ["g", "d", "y"]\nkeep = ["NA"]\ndates = "dmy"\n'
    )
    model = pr.load_model(path)
    assert set(model.data["g"]) == {"NA"}
    assert_estimates(model.compare(backends="mle").fits["mle"], [INTERCEPT + SLOPE, SLOPE])
