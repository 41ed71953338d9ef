"""Run NUTS with `pm.sample`. It is slower than nutpie, and works on every Python."""

from typing import Any

import numpy as np

from probreg.linalg.arrays import Array
from probreg.mcmc.pytensor_config import configure_pytensor
from probreg.mcmc.reparameterization import GraphSpec, ModelData
from probreg.mcmc.settings import SamplerSettings

_STATISTIC_NAMES = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "step_size": "step_size",
}
_compiled_models: dict[tuple[GraphSpec, int], tuple[Any, Any]] = {}


class _InterruptedChainError(Exception):
    """`pm.sample` swallowed a KeyboardInterrupt and went on to the next chain."""


def sample_with_pymc(
    spec: GraphSpec, data: ModelData, dimension: int, settings: SamplerSettings
) -> tuple[Array, dict[str, Array]]:
    """Return draws of `point`, (chains, draws, dimension), and statistics, each (chains, draws)."""
    with configure_pytensor("Compiling and sampling the PyMC model"):
        import pymc as pm

        model, log_density = load_model(spec, data, dimension)
        rng = np.random.default_rng(settings.seed)
        # Wider than the posterior, so that R-hat can detect chains that do not mix.
        starts = [{"point": point} for point in rng.uniform(-2, 2, (settings.chains, dimension))]
        step = pm.NUTS(
            model=model,
            target_accept=settings.target_accept,
            logp_dlogp_func=log_density,
            initial_point=starts[0],
        )
        trace = _run_chains(model, step, starts, settings, rng)
    statistics = {
        name: trace.sample_stats[pymc_name].to_numpy()
        for name, pymc_name in _STATISTIC_NAMES.items()
    }
    return trace.posterior["point"].to_numpy(), statistics


def load_model(spec: GraphSpec, data: ModelData, dimension: int) -> tuple[Any, Any]:
    """Return the model holding `data`, and its log density with gradient, compiled once."""
    from probreg.mcmc.log_density import build_sampling_model

    data = ModelData(*(np.array(value, dtype=float) for value in data))
    if (spec, dimension) not in _compiled_models:
        model = build_sampling_model(spec, data)
        start = {"point": np.zeros(dimension)}
        log_density = model.logp_dlogp_function(
            ravel_inputs=True, initial_point=start, mode="NUMBA"
        )
        _compiled_models[spec, dimension] = model, log_density
    model, log_density = _compiled_models[spec, dimension]
    for name, value in data._asdict().items():
        model[name].set_value(value)
    return model, log_density


def _run_chains(
    model: Any, step: Any, starts: list[dict[str, Array]], settings: SamplerSettings, rng: Any
) -> Any:
    """Run `pm.sample`, and raise the KeyboardInterrupt that it would turn into a short trace."""
    import pymc as pm

    chain_length, completed_count = settings.tune + settings.draws, 0

    def count_draw(trace: object, draw: Any) -> None:
        nonlocal completed_count
        if draw.chain * chain_length + draw.draw_idx != completed_count:
            raise _InterruptedChainError
        completed_count += 1

    try:
        trace = pm.sample(
            int(settings.draws),
            tune=int(settings.tune),
            chains=int(settings.chains),
            cores=1,  # worker processes would import the user's script again
            model=model,
            step=step,
            initvals=starts,
            random_seed=rng,
            callback=count_draw,
            quiet=True,
            compute_convergence_checks=False,
        )
    except _InterruptedChainError:
        raise KeyboardInterrupt from None
    if completed_count < settings.chains * chain_length:
        raise KeyboardInterrupt
    return trace
