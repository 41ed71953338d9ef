"""The setup of a sampling study, and the simulation and refitting of one block of replicates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.adapters.backend_fit import fit_backend
from probreg.adapters.base import Backend
from probreg.adapters.conventions import Convention
from probreg.adapters.options import FitOptions
from probreg.errors import CannotFitError, InputError
from probreg.linalg.arrays import iter_slices
from probreg.linalg.least_squares import require_more_rows
from probreg.priors import EmpiricalBayes, ResolvedPrior, Zellner
from probreg.random_streams import create_rng
from probreg.simulation.blocks import Estimate, require_replicates
from probreg.simulation.noise import Multiplicative
from probreg.simulation.quantities import measure_quantities
from probreg.simulation.refitting import INTERVAL_COLUMNS, BatchedSolver, FitOutputs, refit_batch
from probreg.simulation.replicates import Replicates, Simulator
from probreg.simulation.scenario import Scenario

_MAX_BATCH_CELLS = 2**17

type StudyEstimates = dict[tuple[str, str], Estimate]  # by back end and quantity


class DetectedConvention(NamedTuple):
    """The convention that a back end declares, or else follows on the pilot data set."""

    convention: Convention
    mismatched_outputs: tuple[str, ...] = ()  # those that follow no convention
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a worker needs to simulate a block of replicates."""

    simulator: Simulator
    options: FitOptions
    prior: ResolvedPrior
    batched_solvers: Mapping[str, BatchedSolver]  # by back end
    conventions: Mapping[str, DetectedConvention]  # by back end

    @property
    def scenario(self) -> Scenario:
        return self.simulator.scenario

    @property
    def backend_names(self) -> list[str]:
        return [backend.name for backend in self.options.backends]

    @property
    def unbatched_backends(self) -> list[Backend]:
        """The back ends that have no batched solver, and so are called once for each replicate."""
        backends = self.options.backends
        return [backend for backend in backends if backend.name not in self.batched_solvers]

    @property
    def draws_from_prior(self) -> bool:
        return self.simulator.generating_prior is not None

    @property
    def targets_projection(self) -> bool:
        """Whether the formula cannot express the true mean, so that there is no true θ."""
        return not self.draws_from_prior and not self.scenario.has_correct_mean()

    @property
    def uses_sampler(self) -> bool:
        return any(backend.is_sampler for backend in self.unbatched_backends)

    @np.errstate(invalid="ignore")  # a moment that does not exist stays nan or inf throughout
    def simulate_block(self, count: int, rng: np.random.Generator) -> StudyEstimates:
        """Estimate each quantity, and the covariance "coef_cov", from `count` replicates."""
        batch_samples, batch_test_x = [], []
        for size in self._split_into_batches(count):
            batch, outputs = self._simulate_batch(size, rng)
            batch_samples.append(
                {name: measure_quantities(batch, outputs[name]) for name in outputs}
            )
            batch_test_x.append(batch.test_x)
        test_x = np.hstack(batch_test_x)
        estimates: StudyEstimates = {}
        for backend in self.backend_names:
            samples = {
                name: np.concatenate([part[backend][name] for part in batch_samples], axis=-1)
                for name in batch_samples[0][backend]
            }
            estimates |= {
                (backend, name): Estimate.from_sample_mean(samples[name]) for name in samples
            }
            theta = samples["coef_mean"]
            deviations = theta - estimates[backend, "coef_mean"].value[:, None]
            squares = np.einsum("jb,jb->b", test_x, deviations) ** 2 * count / (count - 1)
            estimates[backend, "prediction_variance"] = Estimate.from_sample_mean(squares)
            estimates[backend, "coef_cov"] = Estimate.from_sample_covariance(theta)
        return estimates

    def simulate_examples(self, replicates: int, seed: int = 0) -> pd.DataFrame:
        """Return the table of `SamplingStudy.examples`."""
        sizes = self._split_into_batches(require_replicates(replicates))
        rng = create_rng(seed, "examples")
        offsets = np.append(self.simulator.reference_theta, 0.0)[:, None]
        names, tables, start = [*self.scenario.terms, "sigma2"], [], 0
        for size in sizes:
            batch, outputs = self._simulate_batch(size, rng)
            true_theta = np.broadcast_to(batch.true_theta, (len(names) - 1, size))
            columns = {"truth": (true_theta, np.broadcast_to(batch.true_sigma2, size))}
            for backend, output in outputs.items():
                pairs = zip(output.coef, output.sigma2, strict=True)
                columns |= dict(zip(INTERVAL_COLUMNS, pairs, strict=True))
                labels = {
                    "backend": backend,
                    "replicate": np.tile(start + np.arange(size), len(names)),
                    "quantity": np.repeat(names, size),
                }
                values = {name: (np.vstack(columns[name]) + offsets).ravel() for name in columns}
                tables.append(pd.DataFrame(labels | values))
            start += size
        return pd.concat(tables, ignore_index=True)

    def _simulate_batch(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Replicates, dict[str, FitOutputs]]:
        """Draw `count` data sets, and refit them with every back end."""
        batch, seeds = self.simulator.draw(count, rng), rng.integers(2**31, size=count)
        outputs = refit_batch(batch, self.simulator, self.unbatched_backends, self.options, seeds)
        for name, solver in self.batched_solvers.items():
            outputs[name] = solver.solve(batch, self.simulator.reference_theta)
        return batch, {name: outputs[name] for name in self.backend_names}

    def _split_into_batches(self, count: int) -> list[int]:
        """Return batch sizes that sum to `count` and bound the memory in use."""
        scenario = self.scenario
        cell_count = scenario.n * (len(scenario.terms) if scenario.truth.is_random else 1)
        return [
            span.stop - span.start for span in iter_slices(count, _MAX_BATCH_CELLS // cell_count)
        ]


def build_experiment(
    scenario: Scenario, options: FitOptions, is_batched: bool, draw_from_prior: bool
) -> Experiment:
    """Resolve the prior, conventions and batched solvers on one pilot data set."""
    require_more_rows(scenario.n, len(scenario.terms))
    if scenario.sigma2 == 0:
        raise InputError("The truth has no noise, so every replicate is the same. Raise sigma.")
    pilot = scenario.draw_dataset(create_rng(options.sampler_settings.seed, "pilot"))
    prior = options.resolve_prior(pilot)
    if draw_from_prior:
        _require_generating_prior(scenario, prior)
    # Empirical Bayes depends on y, and Zellner's prior on X, so each replicate may need its own.
    is_prior_fixed = not isinstance(options.prior, EmpiricalBayes) and not (
        scenario.truth.is_random and isinstance(options.prior, Zellner)
    )
    options = replace(options, prior=prior) if is_prior_fixed else options
    is_linear = is_prior_fixed and (prior.is_conjugate or (prior.is_gaussian and options.sigma))
    # Subtracting the mean keeps cancellation out of the widths of the pilot's intervals.
    pilot_mean = pilot.rows.multiply(scenario.projection.solution.theta)
    centered_pilot = pilot.replace_response(pilot.rows.y - pilot_mean)
    solvers, conventions = {}, {}
    for backend in options.backends:
        conventions[backend.name] = DetectedConvention(backend.convention)
        if backend.is_sampler:
            continue
        try:
            fit = fit_backend(
                options, centered_pilot if backend.is_least_squares else pilot, backend
            )
        except CannotFitError as error:
            raise InputError(f"{error} In Python, backends= chooses a study's back ends.") from None
        if convention := fit.adapter.convention:
            conventions[backend.name] = DetectedConvention(
                convention, fit.adapter.mismatches, fit.adapter.notes
            )
        has_closed_form = is_linear if backend.takes_prior else not options.errors
        if is_batched and backend.is_least_squares and has_closed_form:
            solvers[backend.name] = BatchedSolver.from_fit(fit)
    simulator = Simulator.from_scenario(scenario, prior if draw_from_prior else None)
    return Experiment(simulator, options, prior, solvers, conventions)


def _require_generating_prior(scenario: Scenario, prior: ResolvedPrior) -> None:
    prior.require_proper()
    if isinstance(scenario.truth.noise, Multiplicative):
        raise InputError(
            "Multiplicative noise takes σ as a fraction of the mean, but draw_from_prior=True "
            "draws σ in the units of y. For heteroskedasticity, give the truth a sigma that varies "
            "with x."
        )
