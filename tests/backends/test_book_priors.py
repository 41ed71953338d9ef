"""Textbook priors, tested against SciPy's distributions and sums over dense grids."""

import numpy as np
import pytest
from scipy import integrate, interpolate, stats

import probreg as pr
from probreg import priors
from probreg.design.design import Design
from probreg.mcmc.reparameterization import GraphSpec, build_reparameterization
from probreg.priors.coefficient_distributions import COEFFICIENT_PRIOR_TYPES, PositiveStudentT
from tests.support import MAX_Z_SCORE, get_design, prepend_ones_column, simulate_dataset

DATA = simulate_dataset(12, 1)
X, Y = prepend_ones_column(DATA["x1"]), DATA["y"].to_numpy()
MEAN, COVARIANCE = np.array([1, -0.5]), np.array([[4, 1.5], [1.5, 1]])
JOINT = priors.MultivariateNormal(MEAN, COVARIANCE)
SCIPY_EQUIVALENTS = {
    priors.Normal(1, 2): stats.norm(1, 2),
    priors.StudentT(3, 0.5, 0.7): stats.t(3, 0.5, 0.7),
    priors.LogNormal(-0.5, 0.8): stats.lognorm(0.8, scale=np.exp(-0.5)),
    priors.HalfNormal(1.5): stats.halfnorm(scale=1.5),
    priors.Uniform(0.2, 0.9): stats.uniform(0.2, 0.7),
}
# This prior has the same graph as one in test_pymc.py, so it needs no further compilation.
BOUNDED = "Independent({'Intercept': Uniform(0, 1), 'x1': LogNormal(-1, 0.7)}, Uniform(0.2, 1.5))"


def resolve_prior(prior, data=DATA) -> tuple[Design, priors.ResolvedPrior]:
    design = get_design(pr.fit("y ~ x1", data, backend="mle"))
    return design, prior.resolve(design.qr_factor, design.terms)


@pytest.mark.parametrize("n", [1, 12])
@pytest.mark.parametrize(
    ("sigma_prior", "reference"),
    [
        *list(SCIPY_EQUIVALENTS.items())[1:],
        (priors.Uniform(0, 50), stats.uniform(0, 50)),
        (priors.Uniform(5, 5.01), stats.uniform(5, 0.01)),
        (priors.Uniform(0, 0.3), stats.uniform(0, 0.3)),
    ],
)
def test_exact_posterior_matches_numerical_integration_over_sigma(sigma_prior, reference, n):
    x, y, (low, high) = X[:n], Y[:n], np.clip(reference.support(), 1e-12, 1e6)
    log_sigma = np.linspace(np.log(low), np.log(high), 40_001)
    sigma = np.clip(np.exp(log_sigma), low * (1 + 1e-14), high * (1 - 1e-14))
    eigenvalues, eigenvectors = np.linalg.eigh(x @ COVARIANCE @ x.T)
    variances = np.where(eigenvalues > 1e-9, eigenvalues, 0) + sigma[:, None] ** 2
    errors = (y - x @ MEAN) @ eigenvectors
    joint = stats.norm.pdf(errors, scale=np.sqrt(variances)).prod(axis=1)
    joint *= sigma * reference.pdf(sigma) / reference.sf(0)
    cumulative = integrate.cumulative_simpson(joint, x=log_sigma, initial=0)
    means = MEAN + (errors / variances) @ (COVARIANCE @ x.T @ eigenvectors).T

    fit = pr.fit("y ~ x1", DATA[:n], backend="exact", prior=priors.Independent(JOINT, sigma_prior))
    assert fit.native.log_evidence == pytest.approx(np.log(cumulative[-1]), abs=1e-8)
    mean = integrate.simpson(joint * means.T, x=log_sigma) / cumulative[-1]
    np.testing.assert_allclose(fit.coefficients["estimate"], mean, rtol=1e-8)
    log_limits = np.log(fit.noise[["lower", "upper"]].to_numpy()[0]) / 2
    cdf = interpolate.CubicSpline(log_sigma, cumulative / cumulative[-1])
    np.testing.assert_allclose(cdf(log_limits), [0.025, 0.975], atol=1e-6)


@pytest.mark.parametrize("sigma_prior", ["Uniform(0, 5)", "HalfNormal(5)"])
@pytest.mark.parametrize("scale", [1e20, 1e30])
def test_extreme_conflict_with_the_sigma_prior_raises_input_error(sigma_prior, scale):
    prior = f"Independent(Normal(0, 10), {sigma_prior})"
    with pytest.raises(pr.InputError, match="nearer the scale"):
        pr.fit("y ~ x1", DATA.assign(y=scale * Y), backend="exact", prior=prior).draws()


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e7, 1e8, 1e10, 1e12])
def test_sigma_at_its_bound_is_drawn_until_precision_runs_out(scale):
    data, prior = DATA.assign(y=scale * Y), "Independent(Normal(0, 10), Uniform(0, 5))"
    if scale < 1e8:
        draws = pr.fit("y ~ x1", data, backend="exact", prior=prior).draws()
        np.testing.assert_allclose(draws.posterior["sigma"], 5, rtol=1e-5)
    else:
        with pytest.raises(pr.InputError, match="double precision"):
            pr.fit("y ~ x1", data, backend="exact", prior=prior)


@pytest.mark.parametrize(
    ("prior", "slope_sd"),
    [(priors.Independent({"x1": priors.Normal(0, 2)}), 2), (priors.Ridge(4), 3 / 2)],
)
def test_pseudo_observations_reproduce_the_prior_density(prior, slope_sd):
    sigma, theta, reference_theta = 3.0, np.array([0.7, -1.2]), np.array([5.0, 4.0])
    x, y = resolve_prior(prior)[1].get_pseudo_observations(sigma, reference_theta)
    z = (x @ (theta - reference_theta) - y) / sigma
    np.testing.assert_allclose(z, [theta[1] / slope_sd])


def test_hoffs_g_prior_matches_the_closed_form():
    g, dof, prior_variance = 12, 1, 8.54
    prior = priors.Zellner(
        g, priors.InverseGamma(dof / 2, dof * prior_variance / 2), flat_intercept=False
    )
    fit, ols_theta = pr.fit("y ~ x1", DATA, backend="exact", prior=prior), np.linalg.lstsq(X, Y)[0]
    np.testing.assert_allclose(fit.coefficients["estimate"], g / (g + 1) * ols_theta)
    squares = dof * prior_variance + Y @ Y - g / (g + 1) * Y @ X @ ols_theta
    assert fit.noise["estimate"][0] == pytest.approx(squares / (dof + 12 - 2))


@pytest.mark.parametrize("distribution", SCIPY_EQUIVALENTS)
def test_prior_draws_and_densities_match_scipy(distribution):
    _, prior = resolve_prior(priors.Independent(distribution, priors.StudentT(4, 1, 2)))
    grid, (theta, sigma) = np.linspace(-3, 3, 48), prior.draw(2000, np.random.default_rng(0))
    np.testing.assert_allclose(
        prior.compute_marginal_density(1, grid, 1), SCIPY_EQUIVALENTS[distribution].pdf(grid)
    )
    assert prior.compute_marginals()[0][1] == pytest.approx(SCIPY_EQUIVALENTS[distribution].mean())
    assert stats.kstest(theta[:, 1], SCIPY_EQUIVALENTS[distribution].cdf).pvalue > 1e-6
    sigma_prior = stats.t(4, 1, 2)
    assert stats.kstest(sigma_prior.sf(sigma) / sigma_prior.sf(0), "uniform").pvalue > 1e-6


def test_centered_intercept_density_matches_its_draws():
    coef = {"Intercept": priors.Uniform(0, 4), "x1": priors.HalfNormal(1)}
    _, prior = resolve_prior(priors.Independent(coef, centred=True), DATA.assign(x1=DATA["x1"] + 2))
    grid, theta = (
        np.linspace(-10, 5, 400),
        prior.draw_theta(np.ones(2000), np.random.default_rng(0)),
    )
    cdf = integrate.cumulative_trapezoid(
        prior.compute_marginal_density(0, grid, 1), grid, initial=0
    )
    assert np.abs(
        cdf - stats.ecdf(theta[:, 0]).cdf.evaluate(grid)
    ).max() < MAX_Z_SCORE / 2 / np.sqrt(1000)


def test_pymc_log_density_of_every_distribution_matches_scipy():
    from probreg.mcmc.log_density import _compute_component_log_priors
    from probreg.mcmc.named_model import build_named_model

    design = get_design(pr.fit("y ~ .", simulate_dataset(12, 4), backend="mle"))
    prior = priors.Independent(
        dict(zip(design.terms, SCIPY_EQUIVALENTS, strict=True)), priors.StudentT(3, 0, 2)
    )
    prior = prior.resolve(design.qr_factor, design.terms)
    data, values = (
        build_reparameterization(design.qr_factor, prior, None).data,
        np.linspace(0.3, 0.7, 5),
    )
    expected = [
        reference.logpdf(value)
        for reference, value in zip(SCIPY_EQUIVALENTS.values(), values, strict=True)
    ]
    spec = GraphSpec.from_prior(prior)
    assert (spec.family, spec.sigma_type, spec.bounded_count) == ("mixed", PositiveStudentT, 2)
    log_priors = _compute_component_log_priors(COEFFICIENT_PRIOR_TYPES, data, values)
    np.testing.assert_allclose(log_priors.eval(mode="FAST_COMPILE"), expected, rtol=1e-6)
    model = build_named_model(design.rows, prior, np.arange(12))
    names = [f"theta_{type(distribution).__name__.lower()}" for distribution in SCIPY_EQUIVALENTS]
    assert [variable.name for variable in model.free_RVs] == ["sigma", *names]


def test_the_sampler_is_calibrated_within_bounds():
    calibration = pr.calibrate(
        "y ~ x1", DATA, BOUNDED, simulations=40, chains=2, draws=200, tune=150
    )
    assert calibration.ok, calibration


@pytest.mark.parametrize("n", [0, 1, 12, 20_000])
def test_no_divergences_at_a_bound(n):
    data = simulate_dataset(20_000, 1)[:n]
    comparison = pr.compare("y ~ x1", data.assign(y=data["y"] + 0.5 - data["x1"]), prior=BOUNDED)
    assert comparison.ok
    assert "importance sample" in comparison.explanation
    assert not comparison.diagnostics["divergences"].any()


def test_unidentified_coefficient_inherits_the_cauchy_tail_index():
    design, prior = resolve_prior(priors.Independent({"x1": priors.StudentT(1, 0, 1)}))
    prior = prior.freeze_sigma(1)
    assert np.isinf(prior.compute_tail_indices(np.eye(2), design.qr_factor)).all()
    one_row = get_design(pr.fit("y ~ x1", DATA[:1], backend="exact", prior="Ridge(1)", sigma=1))
    assert prior.compute_tail_indices(np.vstack([np.eye(2), X[0]]), one_row.qr_factor).tolist() == [
        1,
        1,
        np.inf,
    ]


def test_a_known_sigma_is_not_ranked():
    prior = priors.Independent(JOINT)
    calibration = pr.calibrate("y ~ x1", DATA, prior, sigma=2, backend="exact", simulations=40)
    assert calibration.ok
    assert "sigma" not in calibration.ranks


@pytest.mark.parametrize(
    "prior",
    [
        priors.Independent(JOINT, priors.StudentT(3, 0, np.float64(2.5)), centred=np.True_),
        priors.Independent({np.str_("x1"): priors.LogNormal(np.int64(-1), 1 / 3)}),
        priors.NormalInverseGamma(0, [np.inf, 0.1], 1, 1),
        priors.Zellner(sigma=priors.Uniform(0, 9)),
        priors.Laplace(0.1),
        priors.EmpiricalBayes(),
    ],
)
def test_prior_round_trips_through_text(prior):
    (_, original), (_, parsed) = (
        resolve_prior(prior),
        resolve_prior(priors.parse(priors.to_text(prior))),
    )
    assert (repr(parsed), parsed.sigma, parsed.components) == (
        repr(original),
        original.sigma,
        original.components,
    )
    assert np.array_equal(parsed.rows, original.rows)
    with pytest.raises(pr.InputError, match="frozen"):
        priors.to_text(original)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("Independent(Uniform(2, 2))", r"Uniform\(2, 2\) is empty"),
        ("Independent(Uniform(0, inf))", "high end of Uniform"),
        ("Ridge(1, Uniform(-1, 2))", "σ cannot be negative"),
        ("Ridge(1, StudentT(3, -1, 2))", "On σ, the mean of StudentT"),
        ("Independent(StudentT(0, 0, 1))", "df of StudentT"),
        ("Independent(LogNormal(178, 20))", "that of the logarithm"),
        ("Independent(LogNormal(0, 100))", "too vague"),
        ("Independent(MultivariateNormal(0, [[1, 2], [2, 1]]))", "positive definite"),
        ("Independent(MultivariateNormal(0, [[1, 0.5], [0, 1]]))", "symmetric"),
        ("Independent(MultivariateNormal(0, [[1]]))", "2 coefficients"),
        ("Independent({'x1': MultivariateNormal(0, [[1]])})", "must be Normal"),
    ],
)
def test_invalid_priors_raise_errors_that_name_the_parameter(prior, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit("y ~ x1", DATA, backend="exact", prior=prior)


def test_strength_sweep_rejects_a_bounded_prior():
    with pytest.raises(pr.InputError, match="has a bound"):
        pr.prior_sweep("y ~ x1", DATA, BOUNDED)
