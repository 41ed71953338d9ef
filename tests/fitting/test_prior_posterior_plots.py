"""The prior and posterior plots, checked against dense linear algebra."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import probreg as pr
from tests.support import MAX_Z_SCORE, prepend_ones_column, simulate_dataset

DATA = simulate_dataset(12, 2).assign(w=np.linspace(1, 3, 12))
PRIOR, SIGMA = "Independent(Normal(0.5, 2))", 0.7


def draw_axes(result, kind, **options):
    return result.plot(kind, ax=Figure().add_subplot(), **options)


def fit_first_rows(formula, n, **options):
    options = {"prior": PRIOR, "sigma": SIGMA} | options
    return pr.fit(formula, DATA[:n], backend="exact", weights="w", **options)


def whiten_rows(x, n):
    row_scales = np.sqrt(DATA["w"].to_numpy()[:n]) / SIGMA
    return x[:n] * row_scales[:, None], DATA["y"].to_numpy()[:n] * row_scales


def compute_posterior(x, y):
    covariance = np.linalg.inv(np.eye(x.shape[1]) / 4 + x.T @ x)
    return covariance @ (0.5 / 4 + x.T @ y), covariance


def get_contours(ax):
    return {patch.get_label(): patch.get_xy() for patch in ax.patches}


def assert_on_contour(points, mean, covariance):
    deviations = points - mean
    distances = np.sum(deviations @ np.linalg.inv(covariance) * deviations, axis=1)
    np.testing.assert_allclose(distances, stats.chi2.ppf(0.95, 2))


@pytest.mark.parametrize("n", [0, 1, 2, 3, 12])
def test_joint_regions_match_the_marginals_of_two_coefficients(n):
    contours = get_contours(
        draw_axes(fit_first_rows("y ~ x1 + x2", n), "joint", terms=["x2", "Intercept"])
    )
    x, y = whiten_rows(prepend_ones_column(DATA[["x1", "x2"]]), n)
    (mean, covariance), pair = compute_posterior(x, y), [2, 0]
    assert_on_contour(contours["prior"], 0.5, 4 * np.eye(2))
    assert_on_contour(contours["posterior"], mean[pair], covariance[np.ix_(pair, pair)])
    assert ("likelihood" in contours) == (n > 1)
    if n > 2:
        covariance = np.linalg.inv(x.T @ x)[np.ix_(pair, pair)]
        assert_on_contour(contours["likelihood"], np.linalg.lstsq(x, y)[0][pair], covariance)


def test_likelihood_region_of_one_row_is_a_strip():
    ax = draw_axes(fit_first_rows("y ~ x1", 1), "joint", xlim=(-9, 9), ylim=(-7, 7))
    x, y = whiten_rows(prepend_ones_column(DATA["x1"]), 1)
    points = np.random.default_rng(0).uniform([-9, -7], [9, 7], (500, 2))
    strip = next(patch for patch in ax.patches if patch.get_label() == "likelihood").get_path()
    is_inside = np.abs(points @ x[0] - y[0]) < stats.norm.ppf(0.975)
    assert is_inside.any()
    assert list(strip.contains_points(points)) == list(is_inside)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-9, 9), (-7, 7))


def test_a_prior_that_is_scaled_by_sigma_is_drawn_at_its_posterior_median():
    fit = fit_first_rows("y ~ x1 + x2", 12, prior="Ridge(3)", sigma=None)
    sigma2 = fit.native.sum_of_squares / stats.chi2.median(11)
    contour = get_contours(draw_axes(fit, "joint"))["prior"]
    np.testing.assert_allclose(
        np.sum(contour**2, axis=1) * 3 / sigma2, stats.chi2.ppf(0.95, 2), 1e-5
    )


@pytest.mark.parametrize(("of", "n"), [("posterior", 0), ("posterior", 2), ("prior", 12)])
def test_sampled_lines_have_the_expected_mean_and_covariance(of, n):
    def evaluate_basis(x):
        return prepend_ones_column(np.exp(-((np.asarray(x)[:, None] - [-1, 0, 1]) ** 2) / 0.5))

    fit = fit_first_rows("y ~ rbf(x1, c(-1, 0, 1), 0.5)", n)
    lines = draw_axes(fit, "lines", of=of, draws=400, xlim=(-2, 2)).lines[:400]
    grid = evaluate_basis(lines[0].get_xdata())
    theta, rss, *_ = np.linalg.lstsq(grid, np.array([line.get_ydata() for line in lines]).T)
    assert rss.max() < 1e-18
    mean, covariance = compute_posterior(
        *whiten_rows(evaluate_basis(DATA["x1"]), n if of == "posterior" else 0)
    )
    standardized = np.linalg.solve(np.linalg.cholesky(covariance), theta - mean[:, None])
    assert np.abs(standardized.mean(axis=1)).max() < MAX_Z_SCORE / np.sqrt(400)
    assert np.abs(np.cov(standardized) - np.eye(4)).max() < MAX_Z_SCORE * np.sqrt(2 / 400)


def test_marginal_likelihood_is_sorted_with_its_maximum_marked():
    def compute_log_marginal_likelihood(x, alpha):
        covariance = x @ x.T / alpha + SIGMA**2 * np.eye(12)
        return stats.multivariate_normal.logpdf(DATA["y"], cov=covariance)

    options = {"prior": "Independent(Normal(0, 1))", "sigma": SIGMA}
    formula, x = "y ~ poly(x1, 1, raw=TRUE)", DATA["x1"].to_numpy()
    choice = pr.compare_models(formula, DATA, degrees=[3, 0, 1], psis=False, **options)
    sweep = pr.prior_sweep(formula, DATA, strengths=[9, 0.001, 0.3], **options)
    by_degree = [
        (degree, compute_log_marginal_likelihood(np.vander(x, degree + 1), 1))
        for degree in (0, 1, 3)
    ]
    by_alpha = [
        (alpha, compute_log_marginal_likelihood(prepend_ones_column(x), alpha))
        for alpha in (0.001, 0.3, 9)
    ]
    for result, expected in ((choice, by_degree), (sweep, by_alpha)):
        curve, maximum = draw_axes(result, "evidence").lines
        np.testing.assert_allclose(curve.get_xydata(), expected)
        np.testing.assert_allclose(
            maximum.get_xydata(), [max(expected, key=lambda point: point[1])]
        )


@pytest.mark.parametrize(
    ("build_result", "kind", "options", "message"),
    [
        (lambda: pr.fit("y ~ x1", DATA, backend="ols"), "lines", {}, "pymc and exact"),
        (lambda: fit_first_rows("y ~ x1", 0), "lines", {}, "xlim"),
        (
            lambda: fit_first_rows("y ~ x1", 5, prior="Ridge(1)"),
            "lines",
            {"of": "prior"},
            "improper",
        ),
        (lambda: fit_first_rows("y ~ x1", 5), "lines", {"of": "priors"}, "Did you mean 'prior'"),
        (lambda: fit_first_rows("y ~ 1", 5), "joint", {}, "two coefficients"),
        (lambda: fit_first_rows("y ~ x1", 5), "joint", {"ylim": (1, 0)}, "ylim"),
        (lambda: pr.compare_models(["y ~ 1", "y ~ x1"], DATA, psis=False), "evidence", {}, "flat"),
    ],
)
def test_invalid_options_raise_input_error(build_result, kind, options, message):
    with pytest.raises(pr.InputError, match=message):
        draw_axes(build_result(), kind, **options)
