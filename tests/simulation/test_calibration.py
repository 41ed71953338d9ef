import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.simulation.calibration import run_uniformity_test
from tests.support import MAX_Z_SCORE, simulate_dataset

DATA = simulate_dataset(12, 1)
SAMPLER_SETTINGS = {"chains": 2, "draws": 400, "tune": 200}


@pytest.mark.parametrize("prior", ["WeaklyInformative", "NormalInverseGamma(0, 4, 3, 2)"])
def test_pymc_backend_is_calibrated(prior):
    calibration = pr.calibrate("y ~ x1", DATA, prior, simulations=100, **SAMPLER_SETTINGS)
    assert calibration.ok, calibration
    assert calibration.ranks.shape == (100, 4)


@pytest.mark.parametrize(
    "misspecification",
    [
        {"fitted_prior": "NormalInverseGamma(0, 0.05, 3, 2)"},
        {"noise": pr.noise.Autocorrelated(0.9)},
    ],
)
def test_misspecified_model_is_not_calibrated(misspecification):
    prior = "NormalInverseGamma(0, 4, 3, 2)"
    calibration = pr.calibrate(
        "y ~ x1", DATA[["x1"]], prior, simulations=60, **SAMPLER_SETTINGS, **misspecification
    )
    assert not calibration.ok
    assert "Not calibrated" in calibration.explanation


def test_uniformity_test_has_nominal_type_one_error_rate():
    ranks = pd.DataFrame(np.random.default_rng(0).integers(100, size=(200, 5000)))
    rate = (run_uniformity_test(ranks)["p_value"] < 0.05).mean()
    assert rate == pytest.approx(0.05, abs=MAX_Z_SCORE * np.sqrt(0.05 * 0.95 / 5000))


def test_improper_prior_is_rejected():
    with pytest.raises(pr.InputError, match="improper .flat on 'Intercept'"):
        pr.calibrate("y ~ x1", DATA, "Zellner")
