"""What can be estimated or tested does not depend on units, or on rounding error."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({
    "g": np.repeat(list("abc"), 20),
    "h": (["u"] * 17 + ["v"] * 3) * 2 + ["u"] * 20,  # no row has g = c and h = v
    "t": RNG.uniform(50, 60, 60),
    "y": RNG.normal(size=60),
})  # fmt: skip
DATA["level_t"] = np.where(DATA["g"] == "c", 55.0, DATA["t"])  # constant within g = c


def compute_estimates(formula, multiplier):
    data = DATA.assign(t=DATA["t"] * multiplier, level_t=DATA["level_t"] * multiplier)
    fit = pr.fit(formula, data, backend="ols")
    new = {"g": list("ccca"), "h": list("vuuv"), "t": 55 * multiplier}
    new["level_t"] = np.array([55, 55, 56, 56]) * multiplier
    return np.concatenate([
        fit.predict(new)["mean"],
        fit.means("g").table["estimate"],
        fit.means("g", over="grid").table["estimate"],
        fit.differences("g", by="h").table["p_value"],
        fit.anova().table[["df", "p_value"]].to_numpy().ravel(),
        fit.contrast(["g[T.b]", "h[T.v]"]).tables["joint_test"]["p_value"],
    ])  # fmt: skip


@pytest.mark.parametrize("multiplier", [1e-14, 1e-7, 1e7, 1e14, 1e20])
@pytest.mark.parametrize("formula", ["y ~ g*h + t", "y ~ g*h*t", "y ~ h + g*level_t"])
def test_estimates_do_not_depend_on_a_covariates_units(formula, multiplier):
    expected = compute_estimates(formula, 1.0)
    assert np.isnan(expected[:4]).any()
    np.testing.assert_allclose(compute_estimates(formula, multiplier), expected, rtol=1e-7)


@pytest.mark.parametrize("term", ["poly(x, 1)", "scale(x)", "center(x)", "I(x - mean(x))"])
def test_a_quantity_that_is_zero_by_construction_has_no_p_value(term):
    data = DATA.assign(x=np.tile([1.1, 2, 4, 7.3], 15))
    differences = pr.fit(f"y ~ {term}:g", data, backend="ols").differences("g", over="grid").table
    means = pr.fit(f"y ~ 0 + {term}:g", data, backend="ols").means("g", over="grid").table
    table = pd.concat([differences, means])
    assert (table["estimate"] == 0).all()
    assert table["p_value"].isna().all()


def test_with_sigma_known_an_empty_cell_may_leave_as_many_rows_as_columns():
    data = {"g": list("aabbc"), "h": list("uvuvu"), "y": [1, 2, 3, 5, 4.0]}
    np.testing.assert_allclose(
        pr.fit("y ~ g*h", data, backend="ols", sigma=1).predict()["mean"], data["y"]
    )
