"""Simulation-based calibration: the rank of a true parameter among posterior draws is uniform."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.options import BACKENDS, FitOptions
from probreg.backends import mle
from probreg.design.builder import build_design, describe_provenance
from probreg.design.design import Data, Design, PerRow
from probreg.design.observations import parse_formulas
from probreg.errors import InputError, require_choice, require_count
from probreg.io.conversion import to_frame, to_table
from probreg.linalg.arrays import Array
from probreg.parallel import Executor
from probreg.priors import EmpiricalBayes, Prior, ResolvedPrior, WeaklyInformative
from probreg.random_streams import create_rng
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult
from probreg.simulation.blocks import run_blocks
from probreg.simulation.noise import Gaussian, Noise
from probreg.simulation.refitting import refit_dataset

_RANK_COUNT = 100  # the true value is ranked among 99 draws, thinned to be nearly independent
_FAMILYWISE_ERROR_RATE = 1e-3
_SMOOTH_TEST_ORDER = 4


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(TabularResult):
    """`table`: quantity, mean_rank, statistic, p_value, uniform."""

    displayed_tables = ("uniformity",)

    @property
    def ranks(self) -> pd.DataFrame:
        """A column for each quantity and a row for each simulation, with ranks from 0 to 99."""
        return self._tables["ranks"].copy()

    @property
    def ok(self) -> bool:
        return bool(self.table["uniform"].all())

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.simulation import plots

        return {
            "ranks": partial(plots.plot_rank_ecdf, self.ranks, self.table, _RANK_COUNT),
            "histogram": partial(plots.plot_rank_histogram, self.ranks, self.table, _RANK_COUNT),
        }


@dataclass(frozen=True, eq=False)
class _CalibrationExperiment:
    design: Design
    generating_prior: ResolvedPrior
    noise: Noise
    options: FitOptions

    def simulate_block(self, count: int, rng: np.random.Generator) -> Array:
        """Return the ranks of θ, σ and the log-likelihood, with a row for each simulation."""
        ranks = []
        for _ in range(count):
            [theta], [sigma] = self.generating_prior.draw(1, rng)
            design = self._draw_dataset(theta, sigma, rng)
            [fit] = refit_dataset(
                design, int(rng.integers(2**31)), self.options, self.options.backends
            )
            ranks.append(_rank_true_values(fit, theta, sigma))
        return np.array(ranks)

    def _draw_dataset(self, theta: Array, sigma: Array, rng: np.random.Generator) -> Design:
        rows = self.design.rows
        mean = rows.to_matrix() @ theta
        sd = self.noise.compute_sd(sigma / np.sqrt(rows.precisions), mean)
        return self.design.replace_response(mean + sd * self.noise.draw(mean.shape, rng))


def calibrate(
    formula: str,
    data: Data,
    prior: Prior | str,
    *,
    simulations: int = 200,
    sigma: float | None = None,
    fitted_prior: Prior | str | None = None,
    noise: Noise | None = None,
    backend: str = "pymc",
    weights: PerRow = None,
    seed: int = 0,
    executor: Executor | None = None,
    **sampler: object,
) -> Calibration:
    """Draw θ and σ from `prior`, simulate responses at the rows of `data`, fit, and test the ranks.

    Parameters
    ----------
    formula, data
        `data` need hold a response only if the prior scales itself to it, and is then frozen.
    prior : Prior or str
        It must be proper.
    simulations : int
    sigma : float, optional
        A known σ, which is then neither drawn nor ranked.
    fitted_prior, noise : optional
        To see a misspecified model fail: another prior to fit with, or noise from `pr.noise`.
    backend : {"pymc", "exact"}
    weights, seed, **sampler
        As for `pr.fit`.
    executor : optional
        Runs the simulations, as in `pr.sampling_study`.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> prior = "Independent(Normal(0, 1), Uniform(1, 2))"
    >>> pr.calibrate("y ~ x", {"x": [1, 2, 4]}, prior, backend="exact", simulations=40).ok
    True
    """
    bayesian_backends = [name for name in BACKENDS if BACKENDS[name].takes_prior]
    backend = require_choice("Bayesian back end", backend, bayesian_backends)
    generating_options, options = (
        FitOptions.from_arguments(
            [backend], model_prior, 0.95, seed, sampler, sigma=sigma, caller=calibrate
        )
        for model_prior in (prior, prior if fitted_prior is None else fitted_prior)
    )
    count = require_count("simulations", simulations, 20, 10**6)
    require_count(
        "chains x draws",
        options.sampler_settings.chains * options.sampler_settings.draws,
        _RANK_COUNT,
    )
    experiment = _build_experiment(
        formula, data, weights, generating_options, options, noise or Gaussian()
    )
    design, generating_prior = experiment.design, experiment.generating_prior
    outputs = run_blocks(experiment.simulate_block, count, 4, seed, executor, threads=False)
    names = [*(f"coef[{term}]" for term in design.terms), "sigma", "log_likelihood"]
    ranks = pd.DataFrame(np.concatenate([block_ranks for _, block_ranks in outputs]), columns=names)
    ranks = ranks.drop(columns="sigma") if generating_prior.sigma.fixed_value else ranks
    table = run_uniformity_test(ranks)
    title = f"Calibration of {backend} on {design.encoder.description}: {count:,} simulations"
    notes = _describe_uniformity(table), f"Prior: {generating_prior}.", *describe_provenance(design)
    tables = {"uniformity": table, "ranks": ranks}
    return Calibration(title, tables, notes, _settings={"seed": seed, **sampler})


def run_uniformity_test(ranks: pd.DataFrame) -> pd.DataFrame:
    """Apply Neyman's smooth test to each column, with a Bonferroni correction.

    The test is sensitive to the sloped and U-shaped histograms that a wrong posterior produces.
    """
    powers = np.vander(np.linspace(-1, 1, _RANK_COUNT), _SMOOTH_TEST_ORDER + 1, increasing=True)
    basis = np.linalg.qr(powers)[0]
    components = np.sqrt(_RANK_COUNT) * basis[ranks.to_numpy(), 1:].mean(axis=0)
    statistic = len(ranks) * (components**2).sum(axis=1)
    p_value = special.chdtrc(_SMOOTH_TEST_ORDER, statistic)
    columns = {"mean_rank": ranks.mean().to_numpy(), "statistic": statistic, "p_value": p_value}
    is_uniform = p_value > _FAMILYWISE_ERROR_RATE / ranks.shape[1]
    return pd.DataFrame({"quantity": ranks.columns, **columns, "uniform": is_uniform})


def _rank_true_values(fit: BackendFit, theta: Array, sigma: Array) -> Array:
    """Count the thinned draws below the true θ, the true σ and their log-likelihood."""
    draws, design = fit.adapter.sample(), fit.design
    indices = np.linspace(0, draws.sigma.size - 1, _RANK_COUNT - 1).astype(int)
    thetas = np.vstack([theta, draws.reference_theta + draws.pooled_deviations[indices]])
    sigmas = np.append(sigma, draws.sigma.ravel()[indices])
    # Without the log-likelihood, a sampler that ignored the data would pass.
    log_likelihoods = [
        mle.log_likelihood(design.qr_factor.x, design.qr_factor.y, *parameters, design.n)
        for parameters in zip(thetas, sigmas, strict=True)
    ]
    values = np.column_stack([thetas, sigmas, log_likelihoods])
    return np.asarray((values[1:] < values[0]).sum(axis=0))


def _build_experiment(
    formula: str,
    data: Data,
    weights: PerRow,
    generating_options: FitOptions,
    options: FitOptions,
    noise: Noise,
) -> _CalibrationExperiment:
    if not isinstance(noise, Noise):
        raise InputError(f"noise must be one of pr.noise, not {noise!r}.")
    priors = generating_options.prior, options.prior
    if any(isinstance(prior, EmpiricalBayes) for prior in priors):
        raise InputError(
            "EmpiricalBayes is estimated from the data, so there is no prior to simulate from. "
            "Pass a fixed prior, such as Independent(Normal(0, 1), HalfNormal(1))."
        )
    if not any(isinstance(prior, WeaklyInformative) for prior in priors):  # it needs the response
        data = _add_placeholder_response(formula, data)
    design = build_design(formula, to_table(data), weights)  # the rows are needed in memory
    generating_prior = generating_options.resolve_prior(design)
    generating_prior.require_proper()
    options = replace(options, prior=options.resolve_prior(design))
    return _CalibrationExperiment(design, generating_prior, noise, options)


def _add_placeholder_response(formula: str, data: Data) -> Data:
    """Return `data` with arbitrary values in any response column that it lacks."""
    table = to_table(data)
    missing_names = set(parse_formulas([formula], table.names, None)[0].response_names) - set(
        table.names
    )
    if not missing_names:
        return table
    placeholder = create_rng(0, "placeholder").uniform(1, 2, table.row_count)
    return to_frame(table).assign(**dict.fromkeys(missing_names, placeholder))


def _describe_uniformity(table: pd.DataFrame) -> str:
    if failed_quantities := ", ".join(table.loc[~table["uniform"], "quantity"]):
        return f"Not calibrated: the ranks of {failed_quantities} are not uniform."
    return "Calibrated: all ranks are uniform."
