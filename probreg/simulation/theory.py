"""The theoretical value of each quantity of a sampling study. Those with no formula are omitted.

With Σ the covariance of the noise, G = (XᵀX)⁻¹, H the hat matrix and f the true mean, all after
weighting: cov θ̂ = GXᵀΣXG, and E RSS = tr((I − H)Σ) + ‖(I − H)f‖².
"""

import math
from typing import Any

import numpy as np
from scipy import special

from probreg.adapters.base import Backend
from probreg.adapters.conventions import Convention, Scaling
from probreg.linalg.arrays import compute_squared_norms
from probreg.linalg.augmented_qr import AugmentedQR
from probreg.priors import ResolvedPrior
from probreg.simulation.experiment import Experiment
from probreg.simulation.quantities import COVERAGES, QUANTITIES
from probreg.simulation.refitting import PseudoObservations
from probreg.simulation.replicates import Simulator
from probreg.simulation.scenario import Assumption, Scenario

type Expectations = dict[str, Any]  # by quantity, and "coef_cov" for the covariance of θ̂


def compute_expectations(experiment: Experiment, backend: Backend) -> Expectations:
    """Derive the quantities from the back end's convention, without calling the back end.

    A quantity is omitted if it depends on an output that does not follow the convention.
    """
    convention, mismatched_outputs, _ = experiment.conventions[backend.name]
    if "theta" in mismatched_outputs:
        return {}
    expectations = _apply_convention(experiment, convention, backend.takes_prior)
    for quantity in QUANTITIES.values():
        if quantity.dependencies.intersection(mismatched_outputs):
            expectations.pop(quantity.name, None)
    return expectations


def _apply_convention(
    experiment: Experiment, convention: Convention, is_bayesian: bool
) -> Expectations:
    simulator, prior, options = experiment.simulator, experiment.prior, experiment.options
    scenario, level, sigma = simulator.scenario, options.level, options.sigma
    extra_dof = prior.sigma.tail_index if is_bayesian and prior.has_rss_over_chi2_posterior else 0
    scaling = convention.get_scaling(scenario.n, len(scenario.terms), extra_dof)
    # Whether σ̂² and the squared interval widths are fixed multiples of RSS, or of the known σ².
    is_classical = not is_bayesian or prior.has_rss_over_chi2_posterior or prior.is_reference
    is_robust = options.errors is not None and not is_bayesian
    if experiment.draws_from_prior:
        violated = scenario.violated_assumptions - {Assumption.CORRECT_MEAN}
        if violated or is_robust or not scenario.is_homoskedastic(scenario.test_points):
            return {}
        if is_classical and sigma is None:
            return _compute_coverages(scenario, scaling, level)
        return dict.fromkeys(COVERAGES, level)
    expectations: Expectations = {}
    has_mean = not is_bayesian or prior.compute_posterior_dof(scenario.n) > 1
    if has_mean and (is_classical or prior.is_conjugate or (sigma and prior.is_gaussian)):
        expectations |= _compute_theta_moments(simulator, prior if is_bayesian else None)
    if is_classical and sigma is not None:
        return expectations | _compute_known_sigma_intervals(simulator, sigma, level)
    if is_classical:
        expectations |= _compute_sigma2_moments(simulator, scaling.divisor)
    if is_robust:
        expectations.pop("reported_variance", None)
    elif is_classical and not scenario.violated_assumptions:
        dof = scenario.n - len(scenario.terms)
        mean_sqrt_rss = math.sqrt(2 * scenario.sigma2) * special.poch(dof / 2, 0.5)
        half_width = _compute_half_width_multiplier(scaling, level) * mean_sqrt_rss
        coverages = _compute_coverages(scenario, scaling, level)
        expectations |= _compute_intervals(simulator, coverages, half_width)
    return expectations


def _compute_rss_moments(simulator: Simulator) -> tuple[float, float]:
    """Return the mean and the variance of RSS, or nan where they depend on a random design."""
    scenario, noise = simulator.scenario, simulator.scenario.truth.noise
    if simulator.fixed_design is None:
        dof, violated = scenario.n - len(scenario.terms), scenario.violated_assumptions
        mean = math.nan if violated - {Assumption.NORMALITY} else dof * scenario.sigma2
        return mean, math.nan if violated else 2 * dof * scenario.sigma2**2
    q, points = simulator.fixed_design.q[0], scenario.training_points
    misfit = np.sqrt(points.weights) * (points.mean - points.x @ simulator.reference_theta)
    variances, (sigma_q, q_sigma_q) = points.variances, scenario.project_noise_covariance(q)
    mean = variances.sum() - np.trace(q_sigma_q) + misfit @ misfit
    # tr((I − H)Σ(I − H)Σ), expanded so that no N x N matrix is formed.
    trace_sigma_squared = variances @ noise.apply_correlation(variances, 2)
    trace = trace_sigma_squared - 2 * np.sum(sigma_q**2) + np.sum(q_sigma_q**2)
    misfit_term = scenario.project_noise_covariance(misfit[:, None])[1].item()
    kurtosis_term = noise.excess_kurtosis * np.sum(
        ((1 - compute_squared_norms(q)) * variances) ** 2
    )
    return float(mean), float(2 * trace + 4 * misfit_term + kurtosis_term)


def _compute_theta_moments(simulator: Simulator, prior: ResolvedPrior | None) -> Expectations:
    """Return the mean and covariance of a θ̂ that is linear in y, and its prediction errors."""
    scenario = simulator.scenario
    design = simulator.fixed_design
    reference_theta = simulator.reference_theta
    d, n, test_points = len(reference_theta), scenario.n, scenario.test_points
    mean_rss, _ = _compute_rss_moments(simulator)
    if design is None:
        if not scenario.has_correct_mean() or (prior is not None and len(prior.rows)):
            return {}
        mean_leverage = d / n if math.isfinite(mean_rss) else math.nan
        return {
            "coef_mean": reference_theta,
            "training_error": scenario.sigma2 * (1 - mean_leverage),
            "in_sample_error": scenario.sigma2 * (1 + mean_leverage),
            "optimism": scenario.sigma2 * 2 * mean_leverage,
        }
    r, pseudo_observations = design.r[0], PseudoObservations.from_prior(prior, reference_theta)
    augmented_qr = AugmentedQR.from_rows(design.r, pseudo_observations.rows)
    bias = augmented_qr.solve(np.zeros((d, 1)), pseudo_observations.target)[0][:, 0]
    gain = augmented_qr.r_inverse[0] @ augmented_qr.q[0, :d].T  # θ̂ = reference θ + bias + gain·Qᵀε
    _, q_sigma_q = scenario.project_noise_covariance(design.q[0])
    loadings, shrinkage = test_points.x @ gain, np.eye(d) - r @ gain
    variances = np.sum(loadings @ q_sigma_q * loadings, axis=1)
    excess_rss = np.sum((r @ bias) ** 2) + np.trace(shrinkage @ q_sigma_q @ shrinkage.T)
    training_error = (mean_rss + excess_rss) / n
    optimism = 2 * np.trace(r @ gain @ q_sigma_q) / n
    squared_biases = (test_points.mean - test_points.x @ (reference_theta + bias)) ** 2
    test_errors = test_points.sd**2 + squared_biases + variances
    return {
        "coef_mean": reference_theta + bias,
        "coef_cov": gain @ q_sigma_q @ gain.T,
        "prediction_variance": variances.mean(),
        "training_error": training_error,
        "in_sample_error": training_error + optimism,
        "optimism": optimism,
        "test_error": np.mean(test_points.weights * test_errors),
    }


def _compute_sigma2_moments(simulator: Simulator, divisor: float) -> Expectations:
    """Return the mean, bias and MSE of RSS/divisor, and the mean reported variance."""
    sigma2, (mean, variance) = simulator.scenario.sigma2, _compute_rss_moments(simulator)
    mean, variance = (mean / divisor, variance / divisor**2) if divisor else (math.inf, math.inf)
    return {
        "sigma2_mean": mean,
        "bias_factor": mean / sigma2,
        "sigma2_bias": mean - sigma2,
        "sigma2_mse": variance + (mean - sigma2) ** 2,
        **_compute_reported_variance(simulator, mean),
    }


def _compute_reported_variance(simulator: Simulator, mean_sigma2: float) -> Expectations:
    if simulator.fixed_design is None:
        return {}
    leverages = simulator.scenario.projection.solution.compute_leverages(
        simulator.scenario.test_points.x
    )
    return {"reported_variance": mean_sigma2 * leverages.mean()}


def _compute_half_width_multiplier(scaling: Scaling, level: float) -> float:
    """Return an interval's half-width divided by √(RSS·h), where h = xᵀ(XᵀX)⁻¹x."""
    return scaling.compute_critical_value(level) / math.sqrt(scaling.interval_divisor)


def _compute_coverages(scenario: Scenario, scaling: Scaling, level: float) -> Expectations:
    """Return the coverages when the assumptions hold, from the t and χ² distributions."""
    dof = scenario.n - len(scenario.terms)
    t = _compute_half_width_multiplier(scaling, level) * math.sqrt(dof)
    above_lower, above_upper = special.chdtr(dof, 1 / scaling.compute_sigma2_limits(level))
    coverages = dict.fromkeys(COVERAGES, 2 * special.stdtr(dof, t) - 1)
    return coverages | {"sigma2_coverage": above_lower - above_upper}


def _compute_known_sigma_intervals(
    simulator: Simulator, sigma: float, level: float
) -> Expectations:
    """The fits take `sigma` as known, and it need not be the true σ."""
    scenario, expectations = simulator.scenario, _compute_reported_variance(simulator, sigma**2)
    if scenario.violated_assumptions:
        return expectations
    half_width = special.ndtri((1 + level) / 2) * sigma
    coverage = 2 * special.ndtr(half_width / math.sqrt(scenario.sigma2)) - 1
    coverages = dict.fromkeys(COVERAGES, coverage)
    return expectations | _compute_intervals(simulator, coverages, half_width)


def _compute_intervals(
    simulator: Simulator, coverages: Expectations, half_width: float
) -> Expectations:
    """Return the `coverages` that hold at the test points, and the widths 2·half_width·√h."""
    scenario = simulator.scenario
    test_points = simulator.scenario.test_points
    expectations = dict(coverages)
    if not scenario.has_correct_mean(test_points):
        del expectations["mean_coverage"], expectations["obs_coverage"]
    elif not scenario.is_homoskedastic(test_points):
        del expectations["obs_coverage"]
    if simulator.fixed_design is not None:
        solution = scenario.projection.solution
        width, leverages = 2 * half_width, solution.compute_leverages(test_points.x)
        expectations["coef_width"] = width * np.linalg.norm(solution.r_inverse, axis=1)
        expectations["mean_width"] = width * np.sqrt(leverages).mean()
        expectations["obs_width"] = width * np.sqrt(leverages + 1 / test_points.weights).mean()
    return expectations
