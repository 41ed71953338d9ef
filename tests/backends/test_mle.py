import numpy as np
import pytest
from scipy import optimize, stats

import probreg as pr
from probreg.backends import mle
from tests.support import (
    SLOPE,
    K,
    Y,
    prepend_ones_column,
    simulate_dataset,
    solve_least_squares_exactly,
)

DATA = simulate_dataset(25, 2)
X, RESPONSE = prepend_ones_column(DATA[["x1", "x2"]]), DATA["y"].to_numpy()


def sum_log_densities(point):
    return stats.norm.logpdf(RESPONSE, X @ point[:-1], point[-1]).sum()


def test_log_likelihood_and_score_away_from_the_maximum():
    point = np.array([0.3, -1.0, 2.0, 1.7])
    assert mle.log_likelihood(X, RESPONSE, point[:-1], point[-1]) == pytest.approx(
        sum_log_densities(point)
    )
    score = mle.score(X, RESPONSE, point[:-1], point[-1])
    np.testing.assert_allclose(score, optimize.approx_fprime(point, sum_log_densities), rtol=1e-5)


def test_the_fit_is_the_maximum_and_its_covariance_the_inverse_curvature():
    estimate, (theta, _, rss) = mle.fit(X, RESPONSE), solve_least_squares_exactly(X, RESPONSE)
    np.testing.assert_allclose([*estimate.theta, estimate.sigma2], [*theta, rss / 25])
    sigma = np.sqrt(estimate.sigma2)
    curvature = optimize.approx_fprime(
        theta, lambda point: mle.score(X, RESPONSE, point, sigma)[:-1]
    )
    np.testing.assert_allclose(estimate.covariance, np.linalg.inv(-curvature), atol=1e-7)
    mean_variance, observation_variance = mle.predictive_variance(estimate, X)
    np.testing.assert_allclose(mean_variance, np.diag(X @ estimate.covariance @ X.T))
    np.testing.assert_allclose(observation_variance, mean_variance + rss / 25)


def test_fit_to_the_qr_factor_equals_fit_to_the_data():
    qr_factor = np.linalg.qr(np.column_stack([X, RESPONSE]), mode="r")
    reduced_fit, full_fit = mle.fit(qr_factor[:, :-1], qr_factor[:, -1], 25), mle.fit(X, RESPONSE)
    np.testing.assert_allclose(reduced_fit.theta, full_fit.theta)
    np.testing.assert_allclose(reduced_fit.covariance, full_fit.covariance)


@pytest.mark.parametrize(
    ("x", "y", "slope"),
    [(K, Y, SLOPE), (2000 + K, Y, SLOPE), (1.7e9 + 60 * K, Y, SLOPE / 60), (K, Y + 1e8, SLOPE)],
)
def test_optimizer_converges_to_the_closed_form(x, y, slope):
    optimization = pr.fit_arrays(x, y, backend="mle").native.maximise()
    assert optimization.reached
    assert optimization.theta[1] == pytest.approx(slope, rel=1e-6)
    assert optimization.path[0] < optimization.path[-1] - 10
    assert (np.diff(optimization.path) > -1e-6).all()


def test_optimizer_does_not_converge_on_an_exact_fit():
    assert not pr.fit_arrays(K, 3 + 2 * K, backend="mle").native.maximise().reached
