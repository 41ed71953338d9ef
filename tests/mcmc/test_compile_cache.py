"""The cached nutpie model against PyMC's compilation, and with damaged or unwritable caches."""

import ctypes
import importlib
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import probreg as pr
from probreg.mcmc import nuts, pymc_nuts
from probreg.mcmc.bounds import Bounds
from probreg.mcmc.pytensor_config import configure_pytensor
from probreg.mcmc.reparameterization import GraphSpec
from probreg.priors import HalfCauchy, LogFlat, Normal
from tests.support import PROJECT_ROOT, simulate_dataset

compile_pymc = pytest.importorskip("nutpie.compile_pymc", reason="nutpie is not installed")
compile_cache = importlib.import_module("probreg.mcmc.compile_cache")


@pytest.fixture
def capture_inputs(monkeypatch):
    """Return a function that fits `data` and returns the sampler's spec, data and dimension."""

    def capture_inputs(data):
        calls, run = [], nuts.run_nuts
        with monkeypatch.context() as patch:
            patch.setattr(nuts, "run_nuts", lambda *args: calls.append(args) or run(*args))
            pr.fit("y ~ .", data, backend="pymc")
        spec, model_data, dimension, _ = calls[0]
        return spec, model_data, dimension

    return capture_inputs


def evaluate_model(model, point):
    """Return the status, and the log density followed by its gradient."""
    value, gradient = np.zeros(1), np.zeros(len(point))
    doubles = [a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in (point, gradient, value)]
    status = model.compiled_logp_func.ctypes(len(point), *doubles, model.user_data.ctypes.data)
    return status, np.append(value, gradient)


@pytest.mark.parametrize("n", [20, 5000])
def test_cached_log_density_and_gradient_match_pymc(capture_inputs, n):
    spec, model_data, dimension = capture_inputs(simulate_dataset(n, 2))
    cached_model = compile_cache.build_nutpie_model(spec, model_data, dimension)
    with configure_pytensor("Compiling"):
        _, log_density = pymc_nuts.load_model(spec, model_data, dimension)
    log_density.set_extra_values({})
    for point in np.random.default_rng(0).normal(0, 1.5, (5, dimension)):
        status, actual = evaluate_model(cached_model, point)
        assert status == 0
        np.testing.assert_allclose(actual, np.append(*log_density(point)), rtol=1e-9)


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (compile_pymc, "_make_c_logp_func", lambda *args: (None, "another signature")),
        (
            compile_cache,
            "_pack_data",
            lambda model_data: None,
        ),  # nutpie fails only as it starts to sample
    ],
    ids=["signature", "record"],
)
def test_changed_nutpie_internals_fall_back_to_pm_sample(monkeypatch, module, name, replacement):
    data = simulate_dataset(20, 2)
    compile_cache._require_known_signatures.cache_clear()
    monkeypatch.setattr(module, name, replacement)
    with pytest.warns(RuntimeWarning, match="samples with pm.sample"):
        assert pr.compare("y ~ .", data).ok


def test_exception_in_compiled_code_returns_an_error_status(capture_inputs):
    spec, model_data, dimension = capture_inputs(simulate_dataset(20, 2))
    model = compile_cache.build_nutpie_model(spec, model_data, dimension)
    assert evaluate_model(model, np.zeros(dimension + 1))[0] != 0  # the shapes do not fit


def test_cached_code_exports_only_its_entry_point(capture_inputs):
    function = compile_cache.build_nutpie_model(
        *capture_inputs(simulate_dataset(20, 2))
    ).compiled_logp_func
    exported = [
        symbol.name
        for symbol in function._library._get_module_for_linking().functions
        if not symbol.is_declaration and symbol.linkage.name != "private"
    ]
    assert function.native_name in exported
    assert all("log_density_" in name for name in exported)


def test_cache_key_depends_on_the_spec_and_on_every_graph_source(monkeypatch, tmp_path):
    from probreg.backends.pymc_model import textbook_model
    from probreg.mcmc.log_density import build_sampling_model

    sources = compile_cache._list_graph_sources()
    for definition in (textbook_model, build_sampling_model, Bounds, GraphSpec, Normal, LogFlat):
        assert Path(inspect.getfile(definition)) in sources
    source = tmp_path / "source.py"
    monkeypatch.setattr(compile_cache, "_list_graph_sources", lambda: [source])
    keys = set()
    for text, sigma_type in [("a", LogFlat), ("b", LogFlat), ("a", HalfCauchy)]:
        source.write_text(text)
        keys.add(compile_cache._compute_cache_key(GraphSpec("scaled", sigma_type), "0"))
    assert len(keys) == 3


FIT_SCRIPT = """
import sys, probreg as pr
data = pr.load_dataset("stackloss")
fit = pr.fit("STACKLOSS ~ .", data, backend="pymc")
print(fit.coefficients["estimate"].round(6).tolist(), "pymc" in sys.modules)
"""
THREADED_SCRIPT = """
import logging, os, warnings
from concurrent.futures import ThreadPoolExecutor
import probreg as pr

def fit_models(seed):
    data = pr.load_dataset("stackloss")
    pr.fit_penalised("STACKLOSS ~ .", data, pr.Lasso(0.1))
    fit = pr.fit("STACKLOSS ~ .", data, backend="pymc", seed=seed)
    assert fit.native.model.free_RVs and fit.native.idata.posterior
    return fit.coefficients["estimate"].round(6).tolist()

flags = os.environ["PYTENSOR_FLAGS"]
with ThreadPoolExecutor(3) as pool:
    print(list(pool.map(fit_models, range(3)))[0])
import pytensor
assert (pytensor.config.floatX, os.environ["PYTENSOR_FLAGS"]) == ("float32", flags)
logging.warning("my log")
warnings.warn("my warning")
"""


def run_python(program, directory, **environment):
    process = subprocess.run(
        [sys.executable, "-c", program],
        cwd=directory,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process


def get_estimates(stackloss):
    fit = pr.fit("STACKLOSS ~ .", stackloss, backend="pymc")
    return fit.coefficients["estimate"].round(6).tolist()


@pytest.mark.cold
def test_truncated_cache_is_rebuilt_and_a_cache_hit_does_not_import_pymc(tmp_path, stackloss):
    expected = get_estimates(stackloss)
    assert (
        run_python(FIT_SCRIPT, PROJECT_ROOT, NUMBA_CACHE_DIR=tmp_path).stdout
        == f"{expected} True\n"
    )
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:50])
    assert (
        run_python(FIT_SCRIPT, PROJECT_ROOT, NUMBA_CACHE_DIR=tmp_path).stdout
        == f"{expected} True\n"
    )
    assert (
        run_python(FIT_SCRIPT, PROJECT_ROOT, NUMBA_CACHE_DIR=tmp_path).stdout
        == f"{expected} False\n"
    )


@pytest.mark.cold
def test_threads_sample_with_no_writable_directory_and_float32_flags(tmp_path, stackloss):
    # A file at the directory's path blocks writes even for a superuser.
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(PROJECT_ROOT / "probreg", tmp_path / "probreg", ignore=ignored)
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    unwritable_paths = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], package / "__pycache__"
    )
    process = run_python(
        THREADED_SCRIPT, tmp_path, PYTENSOR_FLAGS="floatX=float32", **unwritable_paths
    )
    assert process.stdout == f"{get_estimates(stackloss)}\n"
    log, warning = process.stderr.splitlines()[:2]
    assert "my log" in log
    assert "my warning" in warning


USER_MODEL_SCRIPT = """
import nutpie, pymc as pm, probreg as pr
data = pr.load_dataset("stackloss")
fit = pr.fit("STACKLOSS ~ .", data, backend="pymc", prior="WeaklyInformative")
with pm.Model() as model:
    x, theta = pm.Data("x", fit.X), pm.Normal("theta", shape=4)
    pm.Normal("y", x @ theta, 3, observed=fit.y)
nutpie.sample(nutpie.compile_pymc_model(model), draws=20, tune=20, chains=1, progress_bar=False)
print("survived")
"""


@pytest.mark.cold
def test_a_users_model_compiled_after_ours_does_not_run_our_code(tmp_path):
    assert (
        run_python(USER_MODEL_SCRIPT, PROJECT_ROOT, NUMBA_CACHE_DIR=tmp_path).stdout == "survived\n"
    )
