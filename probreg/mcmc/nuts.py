"""Sample the posterior with NUTS: by nutpie if it is installed, and by `pm.sample` otherwise."""

import warnings
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from probreg.library_isolation import suppress_warnings
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor
from probreg.linalg.rows import Rows
from probreg.mcmc.draws import Draws
from probreg.mcmc.pymc_nuts import sample_with_pymc
from probreg.mcmc.pytensor_config import PYTENSOR_LOCK
from probreg.mcmc.reparameterization import GraphSpec, ModelData, build_reparameterization
from probreg.mcmc.settings import SamplerSettings
from probreg.parallel import limit_blas_threads
from probreg.priors import ResolvedPrior
from probreg.progress import track_progress

_STATISTICS = ("diverging", "energy", "depth", "step_size")
_FALLBACK_WARNING = (
    "probreg cannot use these versions of nutpie and numba, so it samples with pm.sample, which "
    "is slower. The posterior is the same. ({reason:.200})"
)


def sample_posterior(
    qr_factor: QRFactor, prior: ResolvedPrior, rows: Rows | None, settings: SamplerSettings
) -> Draws:
    """Sample the posterior. The likelihood uses `rows`, or `qr_factor` if `rows` is None."""
    # The chains run in parallel, and BLAS threads would compete with them for the cores.
    with limit_blas_threads():
        transform = build_reparameterization(qr_factor, prior, rows)
        dimension = qr_factor.column_count + 1
        points, statistics = run_nuts(transform.spec, transform.data, dimension, settings)
        deviations, sigma = transform.to_parameters(points[..., :-1], points[..., -1])
    return Draws(qr_factor.reference_theta, deviations, sigma, statistics)


def run_nuts(
    spec: GraphSpec, data: ModelData, dimension: int, settings: SamplerSettings
) -> tuple[Array, dict[str, Array]]:
    """Return draws of `point`, (chains, draws, dimension), and statistics, each (chains, draws)."""
    job = _start_nutpie(spec, data, dimension, settings) if find_spec("nutpie") else None
    if job is None:
        return sample_with_pymc(spec, data, dimension, settings)
    with track_progress(f"Sampling {settings.chains} chains of {settings.draws:,} draws"):
        chains, statistics = _wait_for_trace(job).get_arrow_trace()
    points = _read_column(chains, "point", settings).reshape(settings.chains, -1, dimension)
    return points, {name: _read_column(statistics, name, settings) for name in _STATISTICS}


def _start_nutpie(
    spec: GraphSpec, data: ModelData, dimension: int, settings: SamplerSettings
) -> Any:
    """Return nutpie's running sampler, or None if the internals that it needs have changed."""
    try:
        with track_progress("Loading the sampler"), suppress_warnings():
            from probreg.mcmc import compile_cache
        with PYTENSOR_LOCK:
            model = compile_cache.build_nutpie_model(spec, data, dimension)
            return _launch_sampler(model, settings)
    except Exception as error:  # changed internals may fail in any way
        reason = f"{type(error).__name__}: {error}"
    warnings.warn(_FALLBACK_WARNING.format(reason=reason), RuntimeWarning, stacklevel=1)
    return None


def _launch_sampler(model: Any, settings: SamplerSettings) -> Any:
    import nutpie

    # A blocking call would swallow Ctrl-C and return an incomplete trace.
    return nutpie.sample(
        model,
        draws=int(settings.draws),
        tune=int(settings.tune),
        chains=int(settings.chains),
        target_accept=settings.target_accept and float(settings.target_accept),
        seed=int(np.random.SeedSequence(settings.seed).generate_state(1)[0]),
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )


def _wait_for_trace(job: Any) -> Any:
    try:
        return job.wait()
    except BaseException:
        with suppress(Exception):  # it has stopped already if it raised the error itself
            job.cancel()
        raise


def _read_column(batches: list[Any], name: str, settings: SamplerSettings) -> Array:
    """Return the post-warmup draws of the variable `name`, with a row for each chain."""
    import pyarrow as pa

    def read_chain(batch: Any) -> Array:
        column = pa.array(batch.column(name)).slice(settings.tune)
        flat_column = column.flatten() if pa.types.is_nested(column.type) else column
        return np.asarray(flat_column.to_numpy(zero_copy_only=False))

    return np.stack([read_chain(batch) for batch in batches])
