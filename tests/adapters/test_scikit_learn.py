"""scikit-learn regressors that are equivalent to least squares give the same results."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures, StandardScaler

import probreg as pr
from tests.support import simulate_dataset

DATA = simulate_dataset(40, 2).assign(x1=lambda d: d["x1"] + 3, w=np.linspace(0.2, 5, 40))
REGRESSORS = [
    LinearRegression(fit_intercept=False),
    make_pipeline(StandardScaler(), LinearRegression()),
    make_pipeline(MaxAbsScaler(), LinearRegression(fit_intercept=False)),
    make_pipeline(PolynomialFeatures(1), make_pipeline(LinearRegression(fit_intercept=False))),
    GridSearchCV(make_pipeline(LinearRegression()), {}, cv=2),
    TransformedTargetRegressor(make_pipeline(LinearRegression())),
]


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("regressor", REGRESSORS)
@pytest.mark.parametrize("weights", [None, "w"])
def test_regressor_backend_matches_statsmodels(regressor, weights):
    expected = smf.wls("y ~ x1 + x2", DATA, weights=DATA["w"] if weights else 1.0).fit().params
    fit = pr.fit("y ~ x1 + x2", DATA, backend=regressor, weights=weights)
    np.testing.assert_allclose(fit.coefficients["estimate"], expected)


@pytest.mark.parametrize("regressor", REGRESSORS[:4])
def test_bias_and_variance_match_linear_regression(regressor):
    truth = pr.Truth("5 + x1", 1.0, DATA[["x1", "w"]], weights="w")
    expected, actual = (
        pr.bias_variance(truth, "y ~ x1", estimator=estimator, replicates=100).table
        for estimator in (LinearRegression(), regressor)
    )
    np.testing.assert_allclose(actual[["bias2", "variance"]], expected[["bias2", "variance"]])


def test_a_regressor_that_takes_no_weights_is_rejected_with_them():
    with pytest.raises(pr.InputError, match="KNeighborsRegressor.fit takes no sample_weight"):
        pr.fit("y ~ x1", DATA, backend=make_pipeline(KNeighborsRegressor()), weights="w")
