"""An update equals the fit on all the rows, or says what it froze."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import probreg as pr
from tests.support import simulate_dataset

DATA = simulate_dataset(200, 1).assign(g=list("ab") * 100, h=list("uuvv") * 50)
IN_CELL = (DATA["g"] == "b") & (DATA["h"] == "v")


@pytest.mark.parametrize("sigma", [None, 1.0])
def test_empirical_bayes_is_estimated_again_from_all_the_rows(sigma):
    first = pd.DataFrame({"x1": [-2.0, -1, 0, 1, 2], "y": [0.5, -1, 1, -1, 0.6]})
    options = {"prior": "EmpiricalBayes", "sigma": sigma}
    comparison = pr.compare("y ~ x1", first, backends="ols,exact", **options)
    expected = pr.fit("y ~ x1", pd.concat([first, DATA]), backend="exact", **options)
    assert comparison.fits["exact"].coefficients["estimate"][1] == pytest.approx(0, abs=1e-9)
    for updated in (
        comparison.fits["exact"].update(DATA),
        comparison.update(DATA[:3]).update(DATA[3:]).fits["exact"],
    ):
        pd.testing.assert_frame_equal(updated.coefficients, expected.coefficients)


@pytest.mark.parametrize("term", ["bs(x1, 5)", "center(x1)", "I(x1 / sd(x1)):g", "rbf(x1, 3)"])
def test_a_frozen_transform_is_reported_with_its_training_rows(term):
    first = pr.fit(f"y ~ {term}", DATA[:30], backend="ols")
    text = " ".join(repr(first.update(DATA[30:50]).update(DATA[50:])).split())
    assert f"of {term.removesuffix(':g')!r} come from the first 30 rows" in text
    assert "Frozen" not in repr(first)


def test_only_what_depends_on_the_data_is_called_frozen():
    def update_twice(prior):
        first = pr.fit("y ~ log(x1 + 9)", DATA[:30], backend="exact", prior=prior)
        return " ".join(repr(first.update(DATA[30:50]).update(DATA[50:])).split())

    assert "first 30 rows" not in update_twice("Ridge(2)")
    assert update_twice("WeaklyInformative").count("keeps the scale of the first 30 rows") == 1


def test_an_update_may_fill_an_empty_cell_under_a_prior_with_nothing_frozen():
    first = pr.fit("y ~ g*h", DATA[~IN_CELL], backend="exact", prior="FlatSigma")
    estimates = first.update(DATA[IN_CELL]).coefficients["estimate"]
    np.testing.assert_allclose(estimates, smf.ols("y ~ g*h", DATA).fit().params)


@pytest.mark.parametrize("prior", ["Zellner", "WeaklyInformative"])
def test_a_frozen_prior_does_not_cover_a_cell_that_was_empty(prior):
    first = pr.fit("y ~ g*h", DATA[~IN_CELL][:60], backend="exact", prior=prior)
    assert first.update(DATA[~IN_CELL][60:]).statistics.n == 150
    with pytest.raises(pr.InputError, match=r"fill an empty cell.*g\[T.b\]:h\[T.v\]"):
        first.update(DATA[IN_CELL])
