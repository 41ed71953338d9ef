"""Repeated sampling: simulate responses from a truth, refit, and compare with theory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.adapters.options import BACKENDS, FitOptions
from probreg.design.design import PerRow
from probreg.errors import require_choice
from probreg.linalg.arrays import Array
from probreg.parallel import Executor
from probreg.priors import Prior
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult
from probreg.simulation.blocks import Estimate, pool_estimates, require_replicates, run_blocks
from probreg.simulation.experiment import Experiment, StudyEstimates, build_experiment
from probreg.simulation.quantities import QUANTITIES, Estimand, Quantity
from probreg.simulation.scenario import Scenario
from probreg.simulation.summary import build_study_notes, describe_scenario
from probreg.simulation.theory import compute_expectations
from probreg.simulation.truth import Truth

_MAX_BLOCK_SIZE = 8192


@dataclass(frozen=True, eq=False, repr=False)
class SamplingStudy(TabularResult):
    """`table`: quantity, backend, theory, simulated, mcse. Theory is nan where none is known."""

    level: float
    _experiment: Experiment
    displayed_tables = ("study",)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates: backend, term, other, theory, simulated, mcse."""
        return self._tables["covariance"].copy()

    def examples(self, replicates: int = 100, seed: int = 0) -> pd.DataFrame:
        """Simulate single data sets, and return the estimates and intervals of each.

        Parameters
        ----------
        replicates, seed : int

        Returns
        -------
        DataFrame
            backend, replicate, quantity, truth, estimate, lower, upper. If the formula cannot
            express the true mean, a coefficient's `truth` is its projection coefficient.

        Examples
        --------
        >>> study = pr.sampling_study(pr.Truth("x", 1.0, {"x": range(9)}), "y ~ x", replicates=100)
        >>> study.examples(5)["replicate"].nunique()
        5
        """
        return self._experiment.simulate_examples(replicates, seed)

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.simulation import plots

        sigma2_plot = partial(plots.plot_sigma2_distribution, self._experiment, self.table)
        return {
            **({} if self._experiment.options.sigma else {"sigma2": sigma2_plot}),
            "coverage": partial(plots.plot_coverage, self._experiment, self.table),
            "intervals": partial(plots.plot_intervals, self._experiment),
        }


def sampling_study(
    truth: Truth,
    formula: str | None = None,
    *,
    replicates: int | None = None,
    at: Any = None,
    prior: Prior | str | None = None,
    draw_from_prior: bool = False,
    sigma: float | None = None,
    errors: str | None = None,
    cluster: PerRow = None,
    level: float = 0.95,
    engine: str = "batched",
    backends: Sequence[object] | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    **sampler: Any,
) -> SamplingStudy:
    """Fit `formula` to many data sets from `truth`, and compare the results with theory.

    Parameters
    ----------
    truth : Truth
    formula : str, optional
        By default the truth's own.
    replicates : int, optional
        By default as many as run in a few seconds.
    at : frame or dict of columns, optional
        The rows that statistics of predictions are averaged over. By default the training rows, or
        a large sample of a random design.
    draw_from_prior : bool
        Each data set takes its θ and σ from the prior, in place of the truth's.
    engine : {"batched", "backends"}
        "backends" sends the same responses through the real statsmodels and PyMC, one by one.
    executor : concurrent.futures pool or dask.distributed client, optional
    cluster : str or array, optional
        A column of a fixed design, or a label for each of its rows, for the fits' standard errors.
        The noise is still the truth's.
    prior, sigma, errors, level, backends, seed, **sampler
        As for `pr.compare`. `sigma` is taken as known by the fits, and need not be the truth's.
        `backends` may hold a function of (X, y) or a scikit-learn regressor. Its theory is that of
        the convention which it follows on one pilot data set, and nan if it follows none.

    Returns
    -------
    SamplingStudy

    Examples
    --------
    >>> study = pr.sampling_study(pr.Truth("2 * x", 1.0, {"x": range(10)}), "y ~ x")
    >>> study.table.query("quantity == 'bias_factor'")["theory"].round(2).tolist()
    [0.8, 1.0, 1.33]
    """
    is_batched = require_choice("engine", engine, ("batched", "backends")) == "batched"
    options = FitOptions.from_arguments(
        backends
        or [backend for backend in BACKENDS.values() if not (is_batched and backend.is_sampler)],
        prior,
        level,
        seed,
        sampler,
        sigma=sigma,
        errors=errors,
        cluster=cluster,
        caller=sampling_study,
    )
    scenario = (
        Scenario.from_truth(truth, formula, at, seed)
        .assign_clusters(cluster)
        .drop_aliased_columns()
    )
    experiment = build_experiment(scenario, options, is_batched, draw_from_prior)
    count = require_replicates(
        _choose_replicate_count(experiment) if replicates is None else replicates
    )
    use_threads = not (truth.is_random or experiment.unbatched_backends)
    estimates = pool_estimates(
        run_blocks(experiment.simulate_block, count, _MAX_BLOCK_SIZE, seed, executor, use_threads)
    )
    tables = _tabulate_estimates(experiment, estimates, count)
    dimensions = f"N = {scenario.n:,}, D = {len(scenario.terms)}"
    optional_settings = {"sigma": sigma, "errors": options.errors}
    settings = {"seed": seed, "engine": engine, "level": level}
    settings |= {name: value for name, value in optional_settings.items() if value}
    return SamplingStudy(
        f"{scenario.encoder.description}: {count:,} data sets of {dimensions}",
        tables,
        build_study_notes(experiment, tables["study"]),
        options.level,
        experiment,
        preamble=describe_scenario(scenario),
        _settings=settings | sampler,
    )


def _choose_replicate_count(experiment: Experiment) -> int:
    """Return a count that runs in a few seconds."""
    if experiment.unbatched_backends:
        return 200 if experiment.uses_sampler else 1000
    max_count = 10_000 if experiment.scenario.truth.is_random else 100_000
    return min(max_count, max(1000, round(10**8 // experiment.scenario.n, -3)))


def _tabulate_estimates(
    experiment: Experiment, study_estimates: StudyEstimates, replicate_count: int
) -> dict[str, pd.DataFrame]:
    """Return the tables "study" and "covariance"."""
    scenario, backends = experiment.scenario, experiment.options.backends
    quantities = [
        quantity for quantity in QUANTITIES.values() if _is_reported(quantity, experiment)
    ]
    rows: list[tuple[Any, ...]] = []
    covariances = []
    for backend in backends:
        estimates = _extract_estimates(experiment, study_estimates, backend.name)
        theory, covariance = compute_expectations(experiment, backend), estimates["coef_cov"]
        expected_covariance = np.broadcast_to(
            theory.get("coef_cov", np.nan), covariance.value.shape
        )
        theory["coef_var"] = np.diag(expected_covariance)
        mcse = {}
        for quantity in quantities:
            name, labels = quantity.name, quantity.get_row_labels(scenario.terms)
            mcse[name] = _compute_mcse(scenario, quantity, estimates[name], replicate_count)
            columns = (theory.get(name, np.nan), estimates[name].value, mcse[name])
            values = [np.broadcast_to(column, len(labels)) for column in columns]
            rows += zip(labels, [backend.name] * len(labels), *values, strict=True)
        if not experiment.draws_from_prior:
            is_infinite = np.isinf(mcse["coef_var"])
            covariance_mcse = np.where(is_infinite | is_infinite[:, None], np.inf, covariance.mcse)
            covariance_columns = {
                "backend": backend.name,
                "term": np.repeat(scenario.terms, len(scenario.terms)),
                "other": scenario.terms * len(scenario.terms),
                "theory": expected_covariance.ravel(),
                "simulated": covariance.value.ravel(),
                "mcse": covariance_mcse.ravel(),
            }
            covariances.append(pd.DataFrame(covariance_columns))
    table = pd.DataFrame(rows, columns=["quantity", "backend", "theory", "simulated", "mcse"])
    table.loc[table["simulated"].isna(), "theory"] = np.nan  # the back end has no such output
    quantity_order = np.arange(len(table)).reshape(len(backends), -1).T.ravel()
    return {
        "study": table.iloc[quantity_order].reset_index(drop=True),
        "covariance": pd.concat(covariances, ignore_index=True) if covariances else pd.DataFrame(),
    }


def _extract_estimates(
    experiment: Experiment, study_estimates: StudyEstimates, backend: str
) -> dict[str, Estimate]:
    """Return one back end's estimates in the user's units, and the derived quantities."""
    estimates = {
        name: value for (owner, name), value in study_estimates.items() if owner == backend
    }
    sigma2, (mean, variance) = experiment.scenario.sigma2, estimates["sigma2_mean"]
    theta = estimates["coef_mean"]
    return estimates | {
        "bias_factor": Estimate(mean / sigma2, variance / sigma2**2),
        "sigma2_bias": Estimate(mean - sigma2, variance),
        "coef_mean": Estimate(theta.value + experiment.simulator.reference_theta, theta.variance),
        "coef_var": Estimate(*map(np.diag, estimates["coef_cov"])),
    }


def _is_reported(quantity: Quantity, experiment: Experiment) -> bool:
    if quantity.estimand is Estimand.SIGMA2 and experiment.options.sigma:
        return False
    return quantity.is_coverage or not experiment.draws_from_prior  # a prior may have no moments


def _compute_mcse(
    scenario: Scenario, quantity: Quantity, estimate: Estimate, replicate_count: int
) -> Array:
    """Return the Monte Carlo standard error, or inf where the quantity may have no variance."""
    design_tail_index = scenario.design_tail_index if quantity.uses_inverse_gram else math.inf
    is_infinite = 2 * quantity.noise_power >= min(
        scenario.truth.noise.tail_index, design_tail_index
    )
    is_positive_moment = not quantity.is_coverage and quantity.name != "coef_mean"
    if scenario.truth.is_random and quantity.uses_inverse_gram and is_positive_moment:
        is_infinite |= estimate.has_low_effective_size(replicate_count)
    return np.where(is_infinite, np.inf, estimate.mcse)
