"""Claims that relate the reference posterior to the MLE and to least squares.

S is RSS, ν is N − D, and G is (XᵀX)⁻¹.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import optimize, stats

from probreg.adapters.options import FitOptions
from probreg.claims.builtin.likelihood import perturb_mle, sum_log_densities
from probreg.claims.fixture import ClaimFixture, NotApplicableError
from probreg.claims.registry import SPHERICAL_NOISE, ClaimGroup
from probreg.claims.verdicts import ValueComparison
from probreg.fitting.comparison import compare_design
from probreg.fitting.fit import fit
from probreg.io.datasets import load_dataset
from probreg.linalg.arrays import Array
from probreg.reconciliation.fit_group import get_fit_group
from probreg.simulation.scenario import Assumption

CLAIM_GROUP = ClaimGroup()
_PROBABILITIES = np.array([0.05, 0.5, 0.95])
_BACKEND_NAMES = ("mle", "ols", "exact")


@lru_cache(maxsize=2)
def _sample_posterior(fixture: ClaimFixture, a: int) -> tuple[Array, Array]:
    """Draw θ − θ̂ and σ² under p(σ) ∝ σ⁻ᵃ by Gibbs sampling, one draw for each of many chains.

    The chains use only the joint density, which depends on θ through ‖X(θ − θ̂)‖². Gibbs steps mix
    slowly when N − D is small, so each is followed by a Metropolis step that rescales θ − θ̂ and σ
    together.
    """
    n, d = fixture.n, fixture.d

    def compute_log_density(squared_distance: Array, sigma2: Array) -> Array:
        """Return the joint log density of the logarithms of both arguments."""
        powers = d * np.log(squared_distance) - (n + a - 1) * np.log(sigma2)
        return np.asarray(powers - (fixture.rss + squared_distance) / sigma2) / 2

    rng, chain_count = fixture.create_rng(), min(fixture.replicates, 50_000)
    sigma2 = np.full(chain_count, fixture.rss / n)
    for _ in range(30 if n > 4 * d else 100):
        squared_distance = sigma2 * rng.chisquare(d, chain_count)
        sigma2 = (fixture.rss + squared_distance) / rng.chisquare(n + a - 1, chain_count)
        multiplier = np.exp(rng.normal(0, 4 / math.sqrt(fixture.dof), chain_count))
        proposed = compute_log_density(multiplier * squared_distance, multiplier * sigma2)
        log_ratio = proposed - compute_log_density(squared_distance, sigma2)
        sigma2 *= np.where(log_ratio > -rng.exponential(size=chain_count), multiplier, 1)
    deviations = np.linalg.cholesky(fixture.gram_inverse) @ rng.normal(size=(d, chain_count))
    return deviations * np.sqrt(sigma2), sigma2


def _compare_quantiles(
    fixture: ClaimFixture, draws: Array, distribution: stats.rv_continuous
) -> ValueComparison:
    """Compare the fraction of `draws` below each quantile of `distribution` with its level."""
    return fixture.compare_mean(
        _PROBABILITIES, draws < distribution.ppf(_PROBABILITIES)[:, None], 0, 0.02
    )


def _get_divisors(fixture: ClaimFixture) -> Array:
    """Return the divisor of RSS in the estimate of σ² of each of `_BACKEND_NAMES`."""
    if fixture.dof < 3:
        raise NotApplicableError
    return np.array([fixture.n, fixture.dof, fixture.dof - 2])


@CLAIM_GROUP.register(
    "posterior-sigma2",
    "with flat θ and p(σ) ∝ σ⁻ᵃ, σ² | y ~ InvGamma(m/2, S/2), where m = ν + a − 1",
)
def check_posterior_sigma2(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """RSS(θ) = S + (θ − θ̂)ᵀXᵀX(θ − θ̂), so integrating θ out leaves a factor σᴰ and the kernel
    σ^−(ν+a) exp(−S/2σ²). Checked against Gibbs sampling, for a = 1 and a = 0."""
    for a in (1, 0)[: 1 + (fixture.dof > 1)]:
        posterior = stats.invgamma((fixture.dof + a - 1) / 2, scale=fixture.rss / 2)
        yield _compare_quantiles(fixture, _sample_posterior(fixture, a)[1], posterior)


@CLAIM_GROUP.register("posterior-theta", "θ | y ~ tₘ(θ̂, SG/m)")
def check_posterior_theta(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Given σ, θ is N(θ̂, σ²G), and a normal whose variance is inverse-gamma is a t. Checked
    against Gibbs sampling."""
    for a in (1, 0)[: 1 + (fixture.dof > 1)]:
        m = fixture.dof + a - 1
        posterior = stats.t(m, scale=math.sqrt(fixture.rss * fixture.gram_inverse[-1, -1] / m))
        yield _compare_quantiles(fixture, _sample_posterior(fixture, a)[0][-1], posterior)


@CLAIM_GROUP.register("posterior-predictive", "y₀ | y ~ tₘ(x₀ᵀθ̂, S(1 + h₀)/m)")
def check_posterior_predictive(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Given σ, y₀ is N(x₀ᵀθ̂, σ²(1 + h₀)); mix over σ as before. Checked against Gibbs sampling."""
    (theta, sigma2), row = _sample_posterior(fixture, 1), fixture.probe_rows[1]
    new_y = fixture.create_rng().normal(fixture.x[row] @ theta, np.sqrt(sigma2))
    scale = math.sqrt(fixture.rss * (1 + fixture.leverages[row]) / fixture.dof)
    yield _compare_quantiles(fixture, new_y, stats.t(fixture.dof, scale=scale))


@CLAIM_GROUP.register(
    "three-divisors",
    "σ² is estimated by S/N (mle), S/ν (ols) and S/(ν − 2) (reference posterior mean)",
    "ν ≥ 3",
)
def check_three_divisors(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The mean of InvGamma(ν/2, S/2) is S/(ν − 2). Checked against the back ends, and against the
    integral of that density."""
    predicted = fixture.rss / _get_divisors(fixture)
    yield fixture.compare_exact(
        predicted, [fixture.fit(backend).noise["estimate"][0] for backend in _BACKEND_NAMES]
    )
    yield fixture.compare_exact(
        predicted[2], predicted[1] * _compute_truncated_moment(fixture.dof, 1, 1e30), digits=6
    )


@CLAIM_GROUP.register(
    "three-bias-factors",
    "their expectations over σ² are 1 − D/N, 1 and ν/(ν − 2)",
    Assumption.CORRECT_MEAN,
    *SPHERICAL_NOISE,
    "ν ≥ 3",
)
def check_three_bias_factors(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """E S = σ²ν, and each divides S by a constant. Checked by simulation against the factors
    that the back ends report."""
    ratios = fixture.simulated.rss / _get_divisors(fixture)[:, None] / fixture.sigma2
    bias_factors = [fixture.fit(backend).noise["bias_factor"][0] for backend in _BACKEND_NAMES]
    yield fixture.compare_mean(np.array(bias_factors), ratios, 2)


@CLAIM_GROUP.register(
    "three-standard-errors",
    "standard errors over those of ols are √(ν/N) for mle and √(ν/(ν − 2)) for the posterior",
    "ν ≥ 3",
)
def check_three_standard_errors(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Each covariance is that back end's σ² times G. Checked against the back ends."""
    std_errors = np.array(
        [fixture.fit(backend).coefficients["std_error"] for backend in _BACKEND_NAMES]
    )
    yield fixture.compare_exact(
        np.sqrt(fixture.dof / _get_divisors(fixture))[:, None], std_errors / std_errors[1]
    )


@CLAIM_GROUP.register(
    "three-predictive-variances",
    "each back end's predictive variances are its σ² times h₀, and times 1 + h₀",
    "ν ≥ 3",
)
def check_three_predictive_variances(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """For the posterior, average the conditional variances σ²h₀ and σ²(1 + h₀) over σ; the
    conditional mean does not depend on σ. Checked against the back ends."""
    variance_ratios = fixture.leverages[fixture.probe_rows, None] + [0, 1]
    for backend, divisor in zip(_BACKEND_NAMES, _get_divisors(fixture), strict=True):
        predictions = fixture.fit(backend).predict(fixture.x[fixture.probe_rows])
        variances = predictions[["var_mean", "var_obs"]]
        yield fixture.compare_exact(fixture.rss / divisor * variance_ratios, variances.to_numpy())


@CLAIM_GROUP.register(
    "intervals-coincide", "reference credible intervals equal the t and χ² intervals of ols"
)
def check_intervals_coincide(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """(θⱼ − θ̂ⱼ)/seⱼ is t with ν degrees of freedom and S/σ² is χ², whether θ̂ or θ is the
    random one. Checked by counting Gibbs draws inside statsmodels' intervals."""
    (theta, sigma2), ols_fit = _sample_posterior(fixture, 1), fixture.fit("ols", level=0.9)
    lower, upper = ols_fit.native.conf_int(0.1).to_numpy().T - fixture.theta_hat
    yield fixture.compare_mean(0.9, (lower[:, None] < theta) & (theta < upper[:, None]), 0, 0.02)
    sigma2_interval = ols_fit.noise.iloc[0]
    yield fixture.compare_mean(
        0.9, (sigma2_interval["lower"] < sigma2) & (sigma2 < sigma2_interval["upper"]), 0, 0.02
    )


def _compute_truncated_moment(dof: int, order: float, limit: float) -> float:
    """Return E[(σ²/s²)^order; σ²/s² < limit] under the reference posterior."""
    scale = 1 / math.sqrt(dof)
    log_grid = (
        np.sinh(np.linspace(np.arcsinh(-8 / scale), np.arcsinh(math.log(limit) / scale), 40_001))
        * scale
    )
    integrand = np.exp(
        stats.invgamma.logpdf(np.exp(log_grid), dof / 2, scale=dof / 2) + (order + 1) * log_grid
    )
    return float(np.trapezoid(integrand, log_grid))


@CLAIM_GROUP.register(
    "posterior-moments",
    "θ has a mean for ν ≥ 2; θ has a variance and σ² a mean for ν ≥ 3; σ² has a variance for ν ≥ 5",
)
def check_posterior_moments(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The density of σ falls as σ^−(ν+1), so E σᵏ is finite just when k < ν, and θ − θ̂ scales
    with σ. Checked as the least ν at which each integral stops growing with its upper limit."""

    def is_convergent(dof: int, order: float) -> bool:
        moment = _compute_truncated_moment(dof, order, 1e30)
        return _compute_truncated_moment(dof, order, 1e60) < 1.01 * moment

    min_dofs = [
        next(dof for dof in range(1, 9) if is_convergent(dof, order)) for order in (0.5, 1, 2)
    ]
    yield fixture.compare_exact(np.array([2, 3, 5]), min_dofs)


@CLAIM_GROUP.register(
    "best-divisor",
    "S/c has mean squared error σ⁴(2ν + (ν − c)²)/c², which is least at c = ν + 2",
    Assumption.CORRECT_MEAN,
    *SPHERICAL_NOISE,
    Assumption.NORMALITY,
)
def check_min_mse_divisor(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """S/σ² is χ² with mean ν and variance 2ν; add the variance and the squared bias, and set the
    derivative in c to 0. Checked by simulation, where the best c is E S²/σ²E S."""
    dof, sigma2 = fixture.dof, fixture.sigma2
    ratio = fixture.simulated.rss / sigma2
    divisors = dof + np.array([0.0, 2.0, 5.0])
    predicted = (2 * dof + (dof - divisors) ** 2) / divisors**2
    yield fixture.compare_mean(
        sigma2**2 * predicted, (sigma2 * (ratio / divisors[:, None] - 1)) ** 2, 4
    )
    yield fixture.compare_mean(dof + 2, dof + 2 + ratio * (ratio - dof - 2) / dof, 4, 1.0)


@CLAIM_GROUP.register(
    "posterior-mode",
    "the reference posterior's joint mode in (θ, ln σ) is the MLE; in (θ, σ) its σ² is S/(N + 1)",
)
def check_posterior_mode(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The prior is flat in (θ, ln σ), so there the posterior is the likelihood. In σ it carries
    a factor 1/σ, which moves the mode. Checked by maximising each over σ at θ̂."""
    sigma = perturb_mle(fixture)[0][-1]

    def find_mode(power: int) -> float:
        def compute_negative_log_density(ratio: float) -> float:
            point = np.append(fixture.theta_hat, sigma * ratio)
            return power * math.log(ratio) - sum_log_densities(fixture, point)

        optimum = optimize.minimize_scalar(
            compute_negative_log_density, bounds=(0.1, 2), options={"xatol": 1e-9}
        )
        return float((sigma * optimum.x) ** 2)

    yield fixture.compare_exact(
        fixture.rss / np.array([fixture.n, fixture.n + 1]), [find_mode(0), find_mode(1)], digits=5
    )


@CLAIM_GROUP.register(
    "stack-loss",
    "on the stack-loss data σ² is 8.52 (mle), 10.52 (ols), 11.92 (reference) and 12.77 (flat σ)",
)
def check_stack_loss(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """S = 178.83 is divided by 21, 17, 15 and 14: convention alone. Checked against the back
    ends."""
    data = load_dataset("stackloss")
    fits = [fit("STACKLOSS ~ .", data, backend=backend) for backend in _BACKEND_NAMES]
    fits.append(fit("STACKLOSS ~ .", data, backend="exact", prior="FlatSigma"))
    estimates = [backend_fit.noise["estimate"][0] for backend_fit in fits]
    yield ValueComparison(np.array([8.52, 10.52, 11.92, 12.77]), np.array(estimates), 0.01, 0.005)


@CLAIM_GROUP.register("pymc-agrees", "PyMC's draws follow the exact posterior", uses_pymc=True)
def check_pymc_posterior(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """NUTS samples the density that the model defines. Checked as the number of statistics that a
    comparison leaves unexplained."""
    options = FitOptions.from_arguments(["ols", "pymc"], None, 0.95, fixture.seed, {})
    comparison = compare_design(fixture.design, options)
    unexplained_count = (comparison.reconciliation["verdict"] != "explained").sum()
    failure_count = len(get_fit_group(comparison).fits["pymc"].sampler_failures)
    yield replace(fixture.compare_exact(0, unexplained_count + failure_count, 1), rounding=0.01)
