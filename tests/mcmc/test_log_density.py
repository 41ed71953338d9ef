import ctypes
import importlib

import numpy as np
import pytest

import probreg as pr
from probreg.mcmc.reparameterization import build_reparameterization
from tests.backends.test_pymc import DATA, IDS, PRIORS, compute_log_posterior
from tests.support import get_design, simulate_dataset

pytest.importorskip("nutpie", reason="nutpie is not installed")
compile_cache = importlib.import_module("probreg.mcmc.compile_cache")


def evaluate_compiled(model, point):
    value, gradient = np.zeros(1), np.zeros(len(point))
    arrays = (point, gradient, value, model.user_data)
    pointers = [array.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for array in arrays]
    assert model.compiled_logp_func.ctypes(len(point), *pointers) == 0
    return value[0], gradient


@pytest.mark.parametrize("from_rows", [True, False])
@pytest.mark.parametrize(("prior", "log_prior"), PRIORS, ids=IDS)
def test_the_compiled_density_is_the_textbook_model(prior, log_prior, from_rows):
    design = get_design(pr.fit("y ~ x1 + x2", DATA, weights="w", backend="mle"))
    resolved = prior.resolve(design.qr_factor, design.terms)
    transform = build_reparameterization(
        design.qr_factor, resolved, design.rows if from_rows else None
    )
    model = compile_cache.build_nutpie_model(transform.spec, transform.data, 4)

    def to_parameters(point):
        deviation, sigma = transform.to_parameters(point[:-1], np.array(point[-1]))
        return np.append(design.qr_factor.reference_theta + deviation, sigma)

    def differentiate_numerically(function, point):
        return (
            np.array([function(point + h) - function(point - h) for h in 1e-5 * np.eye(4)]) / 2e-5
        )

    differences = []
    for point in np.random.default_rng(0).normal(0, 1.5, (6, 4)):
        value, gradient = evaluate_compiled(model, point)
        jacobian = np.linalg.slogdet(differentiate_numerically(to_parameters, point))[1]
        differences.append(
            value
            - compute_log_posterior(to_parameters(point)[:-1], to_parameters(point)[-1], log_prior)
            - jacobian
        )
        expected_gradient = differentiate_numerically(
            lambda x: evaluate_compiled(model, x)[0], point
        )
        np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)
    assert np.ptp(differences) < 1e-6


def test_one_compilation_serves_every_column_count():
    pr.fit("y ~ x1", DATA, backend="pymc")
    before = compile_cache._compile_log_density.cache_info().misses
    pr.fit("y ~ .", simulate_dataset(60, 23), backend="pymc")
    assert compile_cache._compile_log_density.cache_info().misses == before
