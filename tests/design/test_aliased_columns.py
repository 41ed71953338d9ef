"""Designs with nested factors or empty cells are fitted, and inestimable quantities are nan."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import probreg as pr
from tests.support import assert_matches_theory, get_design, simulate_dataset

DATA = simulate_dataset(36, 1).assign(
    site=np.repeat(list("abc"), 12),
    plot=np.repeat([f"p{k}" for k in range(9)], 4),
    sex=list("fm") * 18,
)
EMPTY_CELL_DATA = DATA.query("not (site == 'b' and sex == 'm')")


def test_a_nested_factor_with_unique_labels_is_fitted():
    comparison = pr.compare("y ~ site / plot", DATA)
    assert comparison.ok
    assert len(comparison.fits) == 4
    fit, means = comparison.fits["ols"], DATA.groupby("plot")["y"].transform("mean")
    np.testing.assert_allclose(fit.predict(DATA)["mean"], means)
    assert (fit.statistics.rank, fit.statistics.df_resid) == (9, 27)
    assert np.isnan(fit.predict({"site": "a", "plot": "p8"})["mean"][0])
    assert "Left out" in get_design(comparison).notes[0]


@given(st.integers(0, 10**6), st.sampled_from(["a * b", "0 + a:b", "a * b + a:x", "a / b * x"]))
def test_only_estimable_means_are_predicted(seed, rhs):
    rng = np.random.default_rng(seed)
    grid = pd.DataFrame([(a, b) for a in "pqr" for b in "stu"], columns=["a", "b"])
    empty = rng.choice([1, 2, 3, 5, 6, 7], 2, replace=False)  # the diagonal keeps every level
    data = pd.concat([grid.drop(index=empty)] * 4).assign(
        x=rng.normal(size=28), y=rng.normal(size=28)
    )
    fit, new = pr.fit(f"y ~ {rhs}", data, backend="mle"), grid.assign(x=0.7)
    x, new_x = (
        get_design(fit).encoder.full_encoder.encode(rows).to_matrix() for rows in (data, new)
    )
    expected = new_x @ np.linalg.pinv(x, rcond=1e-10) @ data["y"]
    expected[empty] = np.nan
    np.testing.assert_allclose(fit.predict(new)["mean"], expected, atol=1e-8)


def test_the_later_aliased_column_is_dropped_as_in_r():
    fit = pr.fit("y ~ site * sex", EMPTY_CELL_DATA, backend="ols")
    assert fit.terms == ("Intercept", "site[T.b]", "site[T.c]", "sex[T.m]", "site[T.c]:sex[T.m]")
    assert "'site[T.b]:sex[T.m]'" in get_design(fit).notes[0]


@pytest.mark.parametrize("rhs", ["site + level", "level + site", "x1:site + twice:site"])
def test_collinear_numeric_columns_are_rejected(rhs):
    data = DATA.assign(level=DATA["site"].map({"a": 1.5, "b": 4, "c": 2}), twice=2 * DATA["x1"])
    with pytest.raises(pr.InputError, match="linearly dependent"):
        pr.fit(f"y ~ {rhs}", data, backend="mle")


def test_a_proper_prior_keeps_the_empty_cell_and_a_scaled_one_cannot():
    proper_fit = pr.fit(
        "y ~ site * sex", EMPTY_CELL_DATA, backend="exact", prior="Independent(Normal(0, 3))"
    )
    row = proper_fit.coefficients.set_index("term").loc["site[T.b]:sex[T.m]"]
    assert (row["estimate"], row["std_error"]) == pytest.approx((0, 3))
    assert (
        len(
            pr.fit(
                "y ~ site * sex", EMPTY_CELL_DATA, backend="exact", prior="WeaklyInformative"
            ).terms
        )
        == 5
    )


@pytest.mark.parametrize("backend", ["mle", "exact"])
def test_an_update_can_fill_the_cell(backend):
    updated_fit = pr.fit("y ~ site * sex", EMPTY_CELL_DATA, backend=backend).update(
        DATA.drop(EMPTY_CELL_DATA.index)
    )
    full_fit = pr.fit("y ~ site * sex", DATA, backend=backend)
    pd.testing.assert_frame_equal(updated_fit.coefficients, full_fit.coefficients)
    assert not get_design(updated_fit).notes


def test_aliased_columns_are_dropped_on_partitions():
    partitioned_fit, full_fit = (
        pr.fit("y ~ site / plot + x1", d, backend="mle") for d in (dd.from_pandas(DATA, 3), DATA)
    )
    pd.testing.assert_frame_equal(partitioned_fit.coefficients, full_fit.coefficients)


def test_a_study_with_an_empty_cell_matches_theory():
    study = pr.compare("y ~ site * sex", EMPTY_CELL_DATA, backends="mle,ols").study(replicates=2000)
    assert study.table.set_index(["quantity", "backend"])["theory"][
        "bias_factor", "mle"
    ] == pytest.approx(1 - 5 / 30)
    assert_matches_theory(study.table)


def test_compare_models_counts_only_the_kept_columns():
    choice = pr.compare_models(["y ~ site + sex", "y ~ site * sex"], EMPTY_CELL_DATA, psis=False)
    assert list(choice.table["d"]) == [4, 5]
    assert choice.nested["added"][0] == 1


@pytest.mark.parametrize(
    ("rhs", "data"),
    [("site / plot + x1", DATA), ("site / plot", DATA), ("site * sex + x1", EMPTY_CELL_DATA)],
)
def test_a_report_draws_only_what_can_be_estimated(rhs, data, tmp_path):
    comparison = pr.compare(f"y ~ {rhs}", data, backends="ols,exact")
    comparison.report(tmp_path / "r.html")
    assert "Left out" in (tmp_path / "r.html").read_text(encoding="utf-8")
    if "x1" in rhs:
        lines = comparison.plot("fit", ax=Figure().add_subplot()).lines
        assert all(np.isfinite(line.get_ydata()).all() for line in lines)
