"""Claims about informative priors."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from probreg import priors
from probreg.claims.builtin.likelihood import sum_log_densities
from probreg.claims.fixture import ClaimFixture, NotApplicableError
from probreg.claims.registry import ClaimGroup
from probreg.claims.verdicts import ValueComparison
from probreg.fitting.fit import fit, fit_arrays
from probreg.penalized.centered_problem import CenteredProblem
from probreg.penalized.penalties import Ridge

CLAIM_GROUP = ClaimGroup()


def _compare_with_bayes_rule(fixture: ClaimFixture, flat_count: int) -> Iterator[ValueComparison]:
    """Check that prior × likelihood over the claimed posterior density is constant in (θ, σ²).

    The first `flat_count` coefficients have a flat prior.
    """
    x, n, d = fixture.x, fixture.n, fixture.d
    prior_precisions = np.diag(x.T @ x) / n * (np.arange(d) >= flat_count)
    m0 = fixture.theta + 0.1 * np.sqrt(fixture.sigma2 * np.diag(fixture.gram_inverse))
    a0 = 2.0
    b0 = fixture.sigma2
    precision = np.diag(prior_precisions) + x.T @ x
    mn = np.linalg.solve(precision, prior_precisions * m0 + x.T @ fixture.y)
    bn = b0 + (np.sum((fixture.y - x @ mn) ** 2) + prior_precisions @ (mn - m0) ** 2) / 2
    an, rng, log_ratios = a0 + (n - flat_count) / 2, fixture.create_rng(), []
    for sigma2 in bn / an * np.array([0.7, 1.0, 1.3, 1.9]):
        theta = mn + math.sqrt(sigma2) * fixture.design.solution.r_inverse @ rng.normal(size=d)
        log_prior = stats.norm.logpdf(
            theta[flat_count:], m0[flat_count:], np.sqrt(sigma2 / prior_precisions[flat_count:])
        ).sum()
        log_joint = (
            log_prior
            + stats.invgamma.logpdf(sigma2, a0, scale=b0)
            + sum_log_densities(fixture, np.append(theta, sigma2**0.5))
        )
        log_normal_kernel = (
            -(d * math.log(sigma2) + (theta - mn) @ precision @ (theta - mn) / sigma2) / 2
        )
        log_ratios.append(
            log_joint - log_normal_kernel - stats.invgamma.logpdf(sigma2, an, scale=bn)
        )
    with np.errstate(divide="ignore"):
        exact_fit = fixture.fit(
            "exact", prior=priors.NormalInverseGamma(m0, 1 / prior_precisions, a0, b0)
        )
    yield fixture.compare_exact(bn / (an - 1), exact_fit.noise["estimate"][0])
    yield fixture.compare_exact(0.0, np.ptp(log_ratios), scale=n, digits=7)


@CLAIM_GROUP.register(
    "normal-inverse-gamma",
    "θ | σ² ~ N(m₀, σ²V₀), σ² ~ InvGamma(a₀, b₀) gives Vₙ = (V₀⁻¹ + XᵀX)⁻¹, "
    "mₙ = Vₙ(V₀⁻¹m₀ + Xᵀy), aₙ = a₀ + N/2, bₙ = b₀ + ½[‖y − Xmₙ‖² + (mₙ − m₀)ᵀV₀⁻¹(mₙ − m₀)]",
)
def check_normal_inverse_gamma(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Complete the square in θ. The prior's factor σ⁻ᴰ cancels the σᴰ from integrating over θ, so
    even its vague limit has N degrees of freedom, not ν. Checked against Bayes' rule, point by
    point."""
    yield from _compare_with_bayes_rule(fixture, flat_count=0)
    vague_fit = fixture.fit(
        "exact", prior=priors.NormalInverseGamma(0, 1e30, 1e-10, 1e-10 * fixture.rss)
    )
    yield fixture.compare_exact(
        fixture.rss / stats.chi2.ppf(0.975, fixture.n), vague_fit.noise["lower"][0], digits=7
    )


@CLAIM_GROUP.register("flat-coefficients", "with k flat coefficients, aₙ = a₀ + (N − k)/2")
def check_flat_coefficients(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The prior of a flat coefficient contributes no factor 1/σ. Checked against Bayes' rule, with
    k = 1."""
    yield from _compare_with_bayes_rule(fixture, flat_count=1)


@CLAIM_GROUP.register(
    "ridge-is-a-posterior-mean",
    "with m₀ = 0, a flat intercept and V₀ = I/α on the slopes, mₙ is ridge",
)
def check_ridge_is_a_posterior_mean(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The log posterior given σ is −(RSS + α‖w‖²)/2σ², and a Gaussian's mean is its mode.
    Checked against the ridge solver."""
    x = fixture.x[:, fixture.has_intercept :]
    if not x.size or np.linalg.matrix_rank(np.column_stack([x, np.ones(fixture.n)])) <= x.shape[1]:
        raise NotApplicableError
    alpha = float(x.var(axis=0).mean()) * fixture.n / 4
    ridge_theta = Ridge(alpha).fit(
        CenteredProblem.from_arrays(x[None], fixture.y[None], np.ones((1, fixture.n)), True)
    )[0, 0]
    coefficients = fit_arrays(x, fixture.y, backend="exact", prior=priors.Ridge(alpha)).coefficients
    yield fixture.compare_exact(
        ridge_theta,
        coefficients["estimate"].to_numpy(),
        scale=np.abs(ridge_theta) + np.abs(ridge_theta).mean(),
        digits=7,
    )


@CLAIM_GROUP.register(
    "one-dimensional-integral",
    "under an independent normal prior the posterior is one integral over σ, and can have two "
    "modes",
)
def check_one_dimensional_integral(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """Given σ, prior and likelihood are both Gaussian in θ. When they conflict, either σ is
    small and θ follows the data, or σ is large and θ follows the prior. Checked against a grid
    over θ and σ."""
    y, prior = np.tile([-1.0, 1.0], 15), priors.Independent(priors.Normal(12, 1))
    exact_fit = fit("y ~ 1", {"y": y}, prior=prior, backend="exact")
    theta, sigma = np.meshgrid(np.linspace(-3, 18, 701), np.geomspace(0.4, 60, 601))
    log_joint = -30 * np.log(sigma) - 30 * (1 + theta**2) / (2 * sigma**2) - (theta - 12) ** 2 / 2
    joint = np.exp(log_joint - log_joint.max())
    yield fixture.compare_exact(
        exact_fit.coefficients["estimate"][0], np.average(theta, weights=joint), digits=7
    )
    is_increasing = np.diff(joint.sum(axis=1)) > 0
    yield fixture.compare_exact(2, np.sum(is_increasing[:-1] & ~is_increasing[1:]))
