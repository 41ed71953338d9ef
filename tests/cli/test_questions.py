"""The analysis options of `probreg compare` give the same numbers as the Python API."""

import io

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.cli.test_commands import run_cli  # noqa: F401
from tests.support import simulate_dataset

DATA = (
    simulate_dataset(48, 1)
    .assign(g=list("abc") * 16, h=np.repeat(list("uv"), 24), firm=range(48))
    .eval("firm = firm // 6")
)
COMPARE = ("compare", "d.csv", "y ~ g * h + x1", "--backends", "mle,ols,exact")


@pytest.fixture
def run_on_data(run_cli):  # noqa: F811
    DATA.to_csv("d.csv", index=False)
    return run_cli


@pytest.mark.parametrize(
    ("arguments", "analyze"),
    [
        ("--contrast g[T.b]-g[T.c] --contrast x1", lambda c: c.contrast(["g[T.b]-g[T.c]", "x1"])),
        ("--means g --by h --over grid", lambda c: c.means("g", by="h", over="grid")),
        ("--differences g --adjust tukey", lambda c: c.differences("g", adjust="tukey")),
        ("--slopes x1 --by g", lambda c: c.slopes("x1", by="g")),
        ("--anova 3", lambda c: c.anova(3)),
        ("--check", lambda c: c.check()),
    ],
)
def test_analysis_option_matches_the_python_api(run_on_data, arguments, analyze):
    expected = analyze(pr.compare(COMPARE[2], DATA, backends=COMPARE[4], cluster="firm"))
    name = next(iter(expected.tables))
    options = ("--cluster", "firm", "--format", "csv", "--table", name)
    code, out, _ = run_on_data(*COMPARE, *arguments.split(), *options)
    numbers = expected.table.select_dtypes(float)
    assert code == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))[numbers.columns], numbers)


def test_saved_model_reproduces_the_output(run_on_data):
    options = ("--format", "csv", "--table", "coefficients")
    first = run_on_data(
        *COMPARE, "--sigma", "0.9", "--prior", "Ridge(2)", "--save", "a.toml", *options
    )
    assert first[0] == 0
    assert run_on_data("compare", "a.toml", *options) == first
    assert run_on_data("validate", "a.toml")[0] == 0


def test_table_command_prints_estimates_and_error_type(run_on_data):
    code, out, _ = run_on_data(
        "table", "d.csv", "y ~ x1", "y ~ x1 + g", "--errors", "HC1", "--digits", "2"
    )
    slope = np.polyfit(DATA["x1"], DATA["y"], 1)[0]
    assert code == 0
    assert f"{abs(slope):.2f}" in out
    assert "HC1" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--means g --slopes x1", "one analysis at a time"),
        ("--by g", "--by would have no effect"),
        ("--slopes x1 --over grid", "--over would have no effect on --slopes"),
        ("--means g --predict d.csv", "--predict would have no effect"),
        ("--errors HC7", "Unknown kind of errors"),
        ("--save d.csv", "in .toml"),
    ],
)
def test_invalid_options_exit_with_2(run_on_data, arguments, message):
    code, out, err = run_on_data(*COMPARE, *arguments.split())
    assert (code, out) == (2, "")
    assert message in err
