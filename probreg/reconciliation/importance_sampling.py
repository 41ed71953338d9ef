"""The reference posterior, by importance sampling, for a prior that has no exact posterior.

The proposals are exact posteriors that differ from the target only in their prior on θ, so an
importance weight is a ratio of priors. The densities are probreg's own, and there is no Markov
chain. Only the Gaussian approximation is shared with NUTS, and it affects the efficiency of each
method but not its correctness.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from probreg.adapters.base import Backend, BackendOptions
from probreg.adapters.bayesian import DrawsAdapter
from probreg.adapters.conventions import POSTERIOR_MEAN
from probreg.design.design import Design
from probreg.errors import CannotFitError
from probreg.linalg.arrays import Array
from probreg.linalg.qr_factor import QRFactor
from probreg.mcmc.draws import Draws
from probreg.mcmc.gaussian_approximation import (
    GaussianApproximation,
    compute_component_values,
    compute_log_prior,
    fit_gaussian_approximations,
)
from probreg.parallel import limit_blas_threads
from probreg.priors import ResolvedPrior
from probreg.random_streams import create_rng

MIN_EFFECTIVE_SIZE = 1000  # below this, the estimated Monte Carlo error is unreliable
_TARGET_EFFECTIVE_SIZE = 4000
_PROPOSAL_COUNTS = (30_000, 240_000)  # the second is used if the first misses the target
_MAX_CELLS = 10**7
_RESAMPLE_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class ImportanceSample(Draws):
    """One chain in which each proposal is repeated in proportion to its weight."""

    # The index of the first copy of each distinct proposal.
    run_starts: Array = field(default_factory=lambda: np.zeros(1, int))

    @property
    def effective_size(self) -> float:
        copy_counts = np.diff(self.run_starts, append=self.sigma.size)
        return float(self.sigma.size**2 / (copy_counts @ copy_counts))

    def compute_effective_sizes(self, series: Array) -> Array:
        """Return the effective sample size for the mean of each column of `series`."""
        deviations = series - series.mean(axis=0)
        run_sum_squares = np.sum(np.add.reduceat(deviations, self.run_starts) ** 2, axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            effective_sizes = len(series) * np.sum(deviations**2, axis=0) / run_sum_squares
        return np.asarray(np.fmin(effective_sizes, self.effective_size))


def draw_importance_sample(
    qr_factor: QRFactor, prior: ResolvedPrior, rng: np.random.Generator
) -> ImportanceSample:
    """Return resampled draws, or raise `CannotFitError` if their effective size is too small."""
    approximations = fit_gaussian_approximations(qr_factor, prior)
    mixture_weights = {}
    for approximation in approximations:  # wide components keep the weights bounded
        mixture_weights[approximation.scale_sds(1.1)] = 0.6
        mixture_weights[replace(approximation, sds=1.6 * approximation.sds)] = 0.25
        mixture_weights[replace(approximation, sds=5 * approximation.sds)] = 0.15
    max_size = _MAX_CELLS // qr_factor.column_count
    for size in dict.fromkeys(min(size, max_size) for size in _PROPOSAL_COUNTS):
        counts = {
            proposal: round(weight * size / len(approximations))
            for proposal, weight in mixture_weights.items()
        }
        draws = _resample_proposals(qr_factor, prior, counts, rng)
        if draws.effective_size >= _TARGET_EFFECTIVE_SIZE:
            break
    if draws.effective_size < MIN_EFFECTIVE_SIZE:
        raise CannotFitError(
            f"Importance sampling gave {draws.effective_size:.0f} effective draws; the minimum is "
            f"{MIN_EFFECTIVE_SIZE:,}."
        )
    return draws


def _resample_proposals(
    qr_factor: QRFactor,
    prior: ResolvedPrior,
    counts: dict[GaussianApproximation, int],
    rng: np.random.Generator,
) -> ImportanceSample:
    """Draw `counts` points from each proposal, and resample them by their importance weights."""
    batches = [proposal.draw(count, rng) for proposal, count in counts.items()]
    deviations, sigma = (np.concatenate(part) for part in zip(*batches, strict=True))
    values = compute_component_values(qr_factor, prior, deviations)
    log_densities = [
        np.log(count) + proposal.compute_log_density(values) for proposal, count in counts.items()
    ]
    log_weights = compute_log_prior(prior, values) - np.logaddexp.reduce(log_densities)
    if not np.isfinite(log_weights.max()):
        raise CannotFitError("The prior density is 0 at every importance sampling proposal.")
    # Systematic resampling, which adds the least variance.
    positions = (np.arange(_RESAMPLE_SIZE) + rng.uniform()) / _RESAMPLE_SIZE
    cumulative = np.cumsum(special.softmax(log_weights))
    indices = np.searchsorted(cumulative / cumulative[-1], positions)
    run_starts = np.flatnonzero(np.diff(indices, prepend=-1))
    return ImportanceSample(
        qr_factor.reference_theta,
        deviations[None, indices],
        sigma[None, indices],
        run_starts=run_starts,
    )


def _run_importance_sampling(design: Design, options: BackendOptions) -> DrawsAdapter:
    assert options.prior is not None
    rng = create_rng(options.sampler_settings.seed, "importance")
    with limit_blas_threads():
        draws = draw_importance_sample(design.get_qr_factor(options.prior), options.prior, rng)
    return DrawsAdapter(design, options, draws)


IMPORTANCE = Backend("importance", _run_importance_sampling, POSTERIOR_MEAN, takes_prior=True)
