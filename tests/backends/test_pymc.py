import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import probreg as pr
from probreg.mcmc.reparameterization import build_reparameterization
from probreg.priors import (
    Exponential,
    HalfCauchy,
    Independent,
    Laplace,
    LogNormal,
    Normal,
    NormalInverseGamma,
    Reference,
    Uniform,
)
from tests.support import MAX_Z_SCORE, get_design, prepend_ones_column, simulate_dataset

DATA = simulate_dataset(20, 2).assign(w=np.linspace(0.5, 2, 20))
X = prepend_ones_column(DATA[["x1", "x2"]])
# Each prior with its log density, written out from its definition.
PRIORS = [
    (Reference(), lambda theta, sigma: -np.log(sigma)),
    (
        NormalInverseGamma(1.0, 4.0, 3, 2),
        lambda theta, sigma: (
            stats.norm.logpdf(theta, 1, 2 * sigma).sum()
            + stats.invgamma.logpdf(sigma**2, 3, scale=2)
            + np.log(2 * sigma)
        ),
    ),
    (
        Independent({"x1": Normal(2, 0.3)}, HalfCauchy(2.5)),
        lambda theta, sigma: (
            stats.norm.logpdf(theta[1], 2, 0.3) + stats.halfcauchy.logpdf(sigma, scale=2.5)
        ),
    ),
    (
        Independent(Normal(0, 3), Exponential(2)),
        lambda theta, sigma: (
            stats.norm.logpdf(theta, 0, 3).sum() + stats.expon.logpdf(sigma, scale=0.5)
        ),
    ),
    (
        Laplace(0.4),
        lambda theta, sigma: stats.laplace.logpdf(theta[1:], scale=0.4).sum() - np.log(sigma),
    ),
    (
        Independent(
            {"Intercept": Uniform(-4, 4), "x1": LogNormal(-1, 0.7), "x2": Uniform(0, 0.4)},
            Uniform(0.5, 1.5),
            centred=True,
        ),
        lambda theta, sigma: (
            stats.uniform.logpdf(np.average(X @ theta, weights=DATA["w"]), -4, 8)
            + stats.lognorm.logpdf(theta[1], 0.7, scale=np.exp(-1))
            + stats.uniform.logpdf(theta[2], 0, 0.4)
            + stats.uniform.logpdf(sigma, 0.5, 1)
        ),
    ),
]
IDS = [type(prior).__name__ for prior, _ in PRIORS]


def compute_log_posterior(theta, sigma, log_prior):
    likelihood = stats.norm.logpdf(DATA["y"], X @ theta, sigma / np.sqrt(DATA["w"])).sum()
    return likelihood + log_prior(theta, sigma)


@pytest.mark.parametrize(("prior", "log_prior"), PRIORS, ids=IDS)
def test_native_is_the_textbook_model_in_the_users_units(prior, log_prior):
    native = pr.fit("y ~ x1 + x2", DATA, weights="w", prior=prior, backend="pymc").native
    model, draw = native.model, native.idata.posterior.isel(chain=0, draw=0)
    point = {}
    for variable in model.free_RVs:
        value, name = draw[variable.name].to_numpy(), model.rvs_to_values[variable].name
        if transform := model.rvs_to_transforms[variable]:
            value = transform.forward(value, *variable.owner.inputs).eval(mode="FAST_COMPILE")
        point[name] = value
    actual = model.compile_fn(model.logp(jacobian=False), mode="FAST_COMPILE")(point)
    theta, sigma = draw["theta"].to_numpy(), float(draw["sigma"])
    # The model declares its prior on σ, ln σ or σ², whichever has a name in PyMC.
    jacobian = 1 / sigma if "log_sigma" in draw else 2 * sigma if "sigma2" in draw else 1
    assert actual + np.log(jacobian) == pytest.approx(
        compute_log_posterior(theta, sigma, log_prior)
    )


def test_pymc_predictive_sampling_works_on_the_native_model():
    import pymc as pm

    data, prior = DATA.set_axis(range(100, 120)), Independent(Normal(1, 2), Exponential(2))
    fit = pr.fit("y ~ x1", data, prior=prior, backend="pymc", draws=200)
    options = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "random_seed": 0}
    with fit.native.model:
        prior_draws = pm.sample_prior_predictive(400, **options)
        posterior_draws = pm.sample_posterior_predictive(
            fit.native.idata, progressbar=False, **options
        )
    assert prior_draws.prior["theta"].std() == pytest.approx(2, rel=MAX_Z_SCORE / 40)
    assert prior_draws.prior["sigma"].mean() == pytest.approx(0.5, rel=MAX_Z_SCORE / 20)
    simulated_y, expected = posterior_draws.posterior_predictive["y"], fit.predict()
    assert list(simulated_y["row"]) == list(fit.native.idata.observed_data["row"]) == [*data.index]
    errors = simulated_y.mean(["chain", "draw"]).to_numpy() - expected["mean"]
    assert (errors.abs() < MAX_Z_SCORE * np.sqrt(expected["var_obs"] / 800)).all()


def test_draws_are_labelled_for_arviz_and_agree_with_the_tables(comparison):
    import arviz as az

    fit = comparison.fits["pymc"]
    idata = fit.native.idata
    theta = idata.posterior["theta"]
    assert theta.shape == (4, 1000, 4)
    assert list(theta["term"].values) == ["Intercept", "AIRFLOW", "WATERTEMP", "ACIDCONC"]
    np.testing.assert_allclose(theta.mean(["chain", "draw"]), fit.coefficients["estimate"])
    np.testing.assert_allclose(az.mcse(idata)["theta"], fit.coefficients["mcse"], rtol=1e-6)
    np.testing.assert_allclose(az.ess(idata)["theta"], fit.diagnostics["ess_bulk"][:4], rtol=1e-6)
    np.testing.assert_allclose(az.rhat(idata)["theta"], fit.diagnostics["r_hat"][:4], rtol=1e-4)
    assert idata.sample_stats["diverging"].sum() == fit.diagnostics["divergences"][0]


def test_seeded_runs_repeat_exactly():
    def sample_coefficients(seed):
        return pr.fit("y ~ x1", DATA, backend="pymc", seed=seed).coefficients

    first = sample_coefficients(3)
    pr.fit("y ~ x1 + x2", DATA, backend="pymc")
    assert first.equals(sample_coefficients(3))
    assert not first.equals(sample_coefficients(4))


def test_sampler_input_size_is_independent_of_row_count():
    design = get_design(pr.fit("y ~ .", simulate_dataset(50_000, 3), backend="mle"))
    transform = build_reparameterization(
        design.qr_factor, Reference().resolve(design.qr_factor, design.terms), None
    )
    assert transform.data.x.shape == (5, 4)
    assert pr.compare("y ~ .", simulate_dataset(50_000, 3)).ok


def test_pymc_is_not_imported_where_it_is_not_needed():
    program = (
        "import sys, probreg as pr, probreg.cli;"
        "assert 'pandas' not in sys.modules;"
        "data = pr.load_dataset('stackloss');"
        "print(pr.compare('STACKLOSS ~ .', data, backends='mle,ols,exact'));"
        "assert not {'pymc', 'pytensor', 'arviz', 'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-X", "utf8", "-c", program], check=True, capture_output=True)
