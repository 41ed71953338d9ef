"""The three implementations are self-contained, and are the code that the back ends run."""

import runpy

import numpy as np
import pytest

import probreg as pr
from probreg.backends import mle, ols
from tests.support import INTERCEPT, PROJECT_ROOT, RSS, SLOPE, K, Y, prepend_ones_column


def run_standalone(name):
    path = PROJECT_ROOT / "probreg" / "backends" / f"{name}.py"
    source = path.read_text(encoding="utf-8")
    assert "import probreg" not in source
    assert "from probreg" not in source
    return runpy.run_path(path, run_name="__main__")


def test_mle_and_ols_modules_run_standalone():
    mle_fit, ols_fit = (
        run_standalone(name)["fit"](prepend_ones_column(K), Y) for name in ("mle", "ols")
    )
    np.testing.assert_allclose([*mle_fit.theta, mle_fit.sigma2], [INTERCEPT, SLOPE, RSS / 8])
    np.testing.assert_allclose([*ols_fit.params, ols_fit.scale], [INTERCEPT, SLOPE, RSS / 6])


def test_pymc_model_module_runs_standalone():
    model = run_standalone("pymc_model")["textbook_model"](prepend_ones_column(K), Y)
    assert {rv.name for rv in model.free_RVs} == {"theta", "sigma"}
    assert not model.potentials
    likelihood = model.compile_fn(model.observedlogp, mode="FAST_COMPILE")
    mle_point = {"theta": [INTERCEPT, SLOPE], "sigma_log__": np.log(RSS / 8) / 2}
    assert likelihood(mle_point) == pytest.approx(-4 * (1 + np.log(2 * np.pi * RSS / 8)))


@pytest.mark.parametrize(("module", "backend"), [(mle, "mle"), (ols, "ols")])
def test_backend_calls_its_implementation_module(monkeypatch, module, backend):
    original_fit = module.fit
    monkeypatch.setattr(module, "fit", lambda X, y, *rest: original_fit(X, 2 * y, *rest))
    fit = pr.fit("y ~ x", {"x": K, "y": Y}, backend=backend)
    assert fit.coefficients["estimate"][1] == pytest.approx(2 * SLOPE)
