"""Approximate a non-Gaussian prior by a Gaussian one, which has an exact posterior.

Expectation propagation (EP) replaces each component of the prior by a normal site. The resulting
posterior preconditions NUTS and is the proposal for importance sampling. A poor approximation
reduces their efficiency but biases neither.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from probreg.backends import exact
from probreg.backends.conditional_posterior import ConditionalPosterior
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.qr_factor import QRFactor
from probreg.priors import ResolvedPrior
from probreg.priors.propriety import require_posterior
from probreg.random_streams import create_rng

_CELL_EDGES = np.sinh(np.linspace(-3.5, 3.5, 101))  # in standard deviations
_LOG_SIGMA_OFFSETS = np.sinh(np.linspace(-5, 5, 41)) / 40
_MAX_ITERATIONS = 40
_DAMPING = 0.7


@dataclass(frozen=True, eq=False)
class GaussianApproximation:
    """The prior with each component replaced by a normal site, N(means[i], sds[i]²)."""

    qr_factor: QRFactor
    prior: ResolvedPrior
    means: Array
    sds: Array

    @property
    def gaussian_prior(self) -> ResolvedPrior:
        rows, target = self.prior.component_rows / self.sds[:, None], self.means / self.sds
        return replace(self.prior, family="normal", components=(), rows=rows, target=target)

    @cached_property
    def posterior(self) -> exact.AnyPosterior:
        return exact.compute_posterior(self.qr_factor, self.gaussian_prior)

    def scale_sds(self, multiplier: float) -> GaussianApproximation:
        """Multiply the sites' sds, and shift their means so that the posterior mean is kept."""
        typical_sigma = math.exp(self.posterior.log_sigma_location_scale[0])
        posterior_means, _, _ = _compute_marginals(self, typical_sigma)
        means = posterior_means + multiplier**2 * (self.means - posterior_means)
        return replace(self, means=means, sds=multiplier * self.sds)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw θ − reference_theta and σ from the approximate posterior."""
        sigma = self.posterior.draw_sigma(size, rng)
        return self.posterior.conditional.draw(sigma, rng), sigma

    def compute_log_density(self, values: Array) -> Array:
        """Return the approximate log posterior at the components' `values`.

        It omits the likelihood and the prior on σ, which cancel in the importance weights.
        """
        constant = np.log(math.sqrt(2 * math.pi) * self.sds).sum() + self.posterior.log_evidence
        return np.asarray(-compute_squared_norms((values - self.means) / self.sds) / 2 - constant)


def compute_component_values(qr_factor: QRFactor, prior: ResolvedPrior, deviations: Array) -> Array:
    """Return each prior component's value at θ = reference_theta + `deviations`."""
    rows = prior.component_rows
    return np.asarray(rows @ qr_factor.reference_theta + deviations @ rows.T)


def compute_log_prior(prior: ResolvedPrior, values: Array) -> Array:
    """Return the sum of the components' log densities, for each row of `values`."""
    pairs = zip(prior.components, np.ascontiguousarray(values.T), strict=True)
    return np.asarray(
        sum(component.compute_masked_log_density(column) for component, column in pairs)
    )


def approximate_posterior(qr_factor: QRFactor, prior: ResolvedPrior) -> exact.AnyPosterior:
    """Return the exact posterior if there is one, or an approximation at the dominant mode."""
    if prior.is_gaussian:
        return exact.compute_posterior(qr_factor, prior)

    def estimate_log_mass(candidate: GaussianApproximation) -> float:
        values = compute_component_values(
            qr_factor, prior, candidate.draw(500, create_rng(0, "guide"))[0]
        )
        return float(
            special.logsumexp(
                compute_log_prior(prior, values) - candidate.compute_log_density(values)
            )
        )

    candidates = fit_gaussian_approximations(qr_factor, prior)
    best = max(candidates, key=estimate_log_mass) if len(candidates) > 1 else candidates[0]
    return best.posterior


def fit_gaussian_approximations(
    qr_factor: QRFactor, prior: ResolvedPrior
) -> list[GaussianApproximation]:
    """Run EP from the prior's scales and from diffuse sites. Return both if their modes differ."""
    require_posterior(qr_factor, prior)
    locations = np.array([component.location for component in prior.components], dtype=float)
    scales = np.array([component.nominal_sd for component in prior.components], dtype=float)
    first, means, sds = _run_ep(GaussianApproximation(qr_factor, prior, locations, scales))
    second, second_means, _ = _run_ep(
        GaussianApproximation(qr_factor, prior, locations, 1e6 * scales)
    )
    return [first] if (np.abs(second_means - means) < sds).all() else [first, second]


def _run_ep(approximation: GaussianApproximation) -> tuple[GaussianApproximation, Array, Array]:
    """Return the converged approximation, and the components' posterior means and sds under it."""
    means, sds, sigma = _compute_marginals(approximation, approximation.qr_factor.residual_scale)
    for _ in range(_MAX_ITERATIONS):
        approximation = _update_sites(approximation, means, sds)
        previous_means, previous_sds = means, sds
        means, sds, sigma = _compute_marginals(approximation, sigma)
        if (np.abs(means - previous_means) + np.abs(sds - previous_sds) < 0.05 * sds).all():
            break
    return approximation, means, sds


def _compute_marginals(
    approximation: GaussianApproximation, initial_sigma: float
) -> tuple[Array, Array, float]:
    """Return the components' posterior means and sds given σ, and σ.

    σ is the most probable value on a grid around `initial_sigma`.
    """
    qr_factor, prior = approximation.qr_factor, approximation.prior
    conditional = ConditionalPosterior.from_prior(qr_factor, approximation.gaussian_prior)
    grid = np.clip(math.log(initial_sigma) + _LOG_SIGMA_OFFSETS, *prior.sigma.log_support)
    mode = prior.sigma.fixed_value or math.exp(grid[conditional.compute_log_joint(grid).argmax()])
    sigma, basis = np.array([mode]), conditional.basis
    means = compute_component_values(
        qr_factor, prior, conditional.offset + basis @ conditional.compute_means(sigma)[0]
    )
    variances = (prior.component_rows @ basis) ** 2 @ conditional.compute_variances(sigma)[0]
    return means, np.sqrt(variances), sigma.item()


def _update_sites(
    approximation: GaussianApproximation, means: Array, sds: Array
) -> GaussianApproximation:
    """Take one damped, parallel EP step towards the moments of the tilted distributions."""
    prior, site_means = approximation.prior, approximation.means
    site_precision = approximation.sds**-2
    # The cavity distribution (the data and the other sites): its precision, and the gradient of
    # its log density at the current posterior mean.
    cavity_precision = np.maximum(sds**-2 - site_precision, 0)
    cavity_gradient = site_precision * (means - site_means)
    tilted_means, tilted_variances = _compute_tilted_moments(
        prior, means, sds, cavity_precision, cavity_gradient
    )
    site_gradient = cavity_precision * (tilted_means - means) - cavity_gradient
    # A site whose mean lay far beyond its component would create a spurious mode at a large σ.
    max_distance = np.abs(tilted_means - [component.location for component in prior.components])
    max_distance += [component.nominal_sd for component in prior.components]
    min_precision = np.maximum(np.abs(site_gradient) / max_distance, (3 * max_distance) ** -2)
    precision = np.maximum(1 / tilted_variances - cavity_precision, min_precision)
    # Without damping, the simultaneous updates of correlated components would overshoot.
    weight = _DAMPING * precision / (_DAMPING * precision + (1 - _DAMPING) * site_precision)
    new_means = site_means + weight * (tilted_means + site_gradient / precision - site_means)
    return replace(approximation, means=new_means, sds=np.sqrt(weight / _DAMPING / precision))


def _compute_tilted_moments(
    prior: ResolvedPrior, means: Array, sds: Array, cavity_precision: Array, cavity_gradient: Array
) -> tuple[Array, Array]:
    """Return the mean and variance of each component times its cavity, by the midpoint rule."""
    low, high = np.array([component.support for component in prior.components], dtype=float).T
    edges = np.clip(
        np.clip(means, low, high) + np.minimum(sds, high - low) * _CELL_EDGES[:, None], low, high
    )
    midpoints, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0)
    pairs = zip(prior.components, midpoints.T, strict=True)
    log_masses = np.column_stack(
        [component.compute_masked_log_density(column) for component, column in pairs]
    )
    offsets = midpoints - means
    with np.errstate(divide="ignore"):
        log_masses += np.log(widths) + offsets * (cavity_gradient - cavity_precision * offsets / 2)
    weights = special.softmax(log_masses, axis=0)
    mean = np.sum(weights * midpoints, axis=0)
    return mean, np.sum(weights * ((midpoints - mean) ** 2 + widths**2 / 12), axis=0)
