"""Refit simulated data sets: by calling a back end on each, or a whole batch in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.base import Backend
from probreg.adapters.options import FitOptions
from probreg.design.design import Design
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.augmented_qr import AugmentedQR
from probreg.priors import ResolvedPrior
from probreg.priors.distributions import get_conjugate_sum_of_squares
from probreg.simulation.replicates import Replicates, Simulator

INTERVAL_COLUMNS = ("estimate", "lower", "upper")


class Intervals(NamedTuple):
    """Point estimates and interval limits. The last axis is over the replicates."""

    value: Array
    lower: Array
    upper: Array

    @classmethod
    def from_half_width(cls, value: Array, half_width: Array) -> Intervals:
        return cls(value, value - half_width, value + half_width)

    def contains(self, true_value: Array) -> Array:
        """Return whether each interval covers `true_value`, or nan where there is no interval."""
        is_covered = (self.lower <= true_value) & (true_value <= self.upper)
        is_missing = np.isnan(self.lower)
        return np.where(is_missing, np.nan, is_covered) if is_missing.any() else is_covered


class FitOutputs(NamedTuple):
    """One back end's estimates for each replicate, relative to the reference θ except for σ²."""

    coef: Intervals
    mean: Intervals  # of the mean at the test point
    obs: Intervals  # of a new observation there
    sigma2: Intervals
    var_mean: Array


class PseudoObservations(NamedTuple):
    """A normal prior as additional rows, with their responses relative to a reference θ."""

    rows: Array
    target: Array
    sum_of_squares: float  # the contribution of the prior on σ

    @classmethod
    def from_prior(cls, prior: ResolvedPrior | None, reference_theta: Array) -> PseudoObservations:
        if prior is None:
            return cls(np.empty((0, len(reference_theta))), np.empty(0), 0.0)
        rows, y = prior.get_pseudo_observations(prior.sigma.fixed_value or np.nan, reference_theta)
        return cls(rows, y, get_conjugate_sum_of_squares(prior.sigma) or 0.0)


@dataclass(frozen=True, eq=False)
class BatchedSolver:
    """Reproduces a back end whose θ is least squares on the data and pseudo-observations.

    Its variances and squared interval widths are multiples of the augmented residual sum of squares
    S, which is taken as 1 if σ is known. The multipliers are measured on one real fit, so a fault
    in the back end shows in every replicate. Below, h is xᵀ(XᵀX)⁻¹x for the augmented X.
    """

    prior: ResolvedPrior | None
    is_sigma_known: bool
    has_point_estimate: bool  # false if the posterior has no mean
    half_width_multiplier: float  # of √(S·h)
    variance_multiplier: float  # of S·h
    sigma2_multipliers: Array  # of S, for the estimate and its two limits

    @classmethod
    def from_fit(cls, fit: BackendFit) -> BatchedSolver:
        qr_factor, is_sigma_known = fit.design.refined_qr_factor, fit.options.sigma is not None
        prior = PseudoObservations.from_prior(fit.prior, qr_factor.reference_theta)
        augmented_qr = AugmentedQR.from_rows(qr_factor.x[None], prior.rows)
        _, residuals = augmented_qr.solve(qr_factor.r[:, -1:], prior.target)
        rss = 1.0 if is_sigma_known else float(np.sum(residuals**2)) + prior.sum_of_squares
        coefficient = fit.coefficients.iloc[-1]
        half_width = (coefficient["upper"] - coefficient["lower"]) / 2
        unscaled_variance = rss * compute_squared_norms(augmented_qr.r_inverse[0, -1])
        return cls(
            fit.prior,
            is_sigma_known,
            has_point_estimate=not np.isnan(coefficient["estimate"]),
            half_width_multiplier=half_width / np.sqrt(unscaled_variance),
            variance_multiplier=coefficient["std_error"] ** 2 / unscaled_variance,
            sigma2_multipliers=np.array([fit.noise_statistics[k] for k in INTERVAL_COLUMNS]) / rss,
        )

    def solve(self, batch: Replicates, reference_theta: Array) -> FitOutputs:
        prior, designs = PseudoObservations.from_prior(self.prior, reference_theta), batch.designs
        augmented_qr = (
            AugmentedQR.from_rows(designs.r, prior.rows)
            if len(prior.rows)
            else designs.augmented_qr
        )
        theta, residuals = augmented_qr.solve(batch.rotated_responses, prior.target)
        rss = batch.rss + compute_squared_norms(residuals.T) + prior.sum_of_squares
        rss = np.ones_like(rss) if self.is_sigma_known else rss
        leverage = augmented_qr.compute_leverages(batch.test_x)
        prediction = np.einsum("jb,jb->b", theta, batch.test_x)
        scale = self.half_width_multiplier * np.sqrt(rss)

        def build_intervals(value: Array, h: Array) -> Intervals:
            intervals = Intervals.from_half_width(value, scale * np.sqrt(h))
            return (
                intervals if self.has_point_estimate else intervals._replace(value=value * np.nan)
            )

        return FitOutputs(
            coef=build_intervals(theta, compute_squared_norms(augmented_qr.r_inverse).T),
            mean=build_intervals(prediction, leverage),
            obs=build_intervals(prediction, leverage + 1 / batch.test_weight),
            sigma2=Intervals(*np.outer(self.sigma2_multipliers, rss)),
            var_mean=self.variance_multiplier * rss * leverage,
        )


def refit_dataset(
    design: Design, seed: int, options: FitOptions, backends: Sequence[Backend]
) -> list[BackendFit]:
    """Fit one simulated data set with each of `backends`. `seed` seeds their samplers."""
    seeded_options = replace(options, sampler_settings=replace(options.sampler_settings, seed=seed))
    return [fit_backend(seeded_options, design, backend) for backend in backends]


def refit_batch(
    batch: Replicates,
    simulator: Simulator,
    backends: Sequence[Backend],
    options: FitOptions,
    seeds: Array,
) -> dict[str, FitOutputs]:
    """Call each of `backends` on each replicate of `batch`, and return the outputs by name."""
    if not backends:
        return {}
    outputs: dict[str, list[FitOutputs]] = {backend.name: [] for backend in backends}
    for index, seed in enumerate(seeds.tolist()):
        fits = refit_dataset(simulator.extract_dataset(batch, index), seed, options, backends)
        x, weight = batch.test_x[None, :, index], batch.test_weight[index : index + 1]
        for backend, fit in zip(backends, fits, strict=True):
            outputs[backend.name].append(
                _extract_outputs(fit, x, weight, simulator.reference_theta)
            )
    return {name: _concatenate_outputs(replicates) for name, replicates in outputs.items()}


def _extract_outputs(
    fit: BackendFit, x: Array, weight: Array, reference_theta: Array
) -> FitOutputs:
    def shift_intervals(columns: dict[str, Array], offset: Array) -> Intervals:
        return Intervals(*(columns.get(name, np.nan) - offset for name in INTERVAL_COLUMNS))

    mean, noise = fit.adapter.estimate_combination(x), fit.adapter.estimate_noise(fit.level)
    return FitOutputs(
        coef=shift_intervals(fit.adapter.coefficients.summarize(fit.level), reference_theta),
        mean=shift_intervals(mean.summarize(fit.level), x @ reference_theta),
        obs=shift_intervals(mean.add_noise(weight).summarize(fit.level), x @ reference_theta),
        sigma2=Intervals(*np.array([[noise.value], [noise.lower], [noise.upper]])),
        var_mean=mean.variance,
    )


def _concatenate_outputs(outputs: list[FitOutputs]) -> FitOutputs:
    coef, mean, obs, sigma2, var_mean = zip(*outputs, strict=True)
    return FitOutputs(
        coef=Intervals(*np.stack(coef, axis=-1)),
        mean=Intervals(*np.concatenate(mean, axis=-1)),
        obs=Intervals(*np.concatenate(obs, axis=-1)),
        sigma2=Intervals(*np.concatenate(sigma2, axis=-1)),
        var_mean=np.concatenate(var_mean),
    )
