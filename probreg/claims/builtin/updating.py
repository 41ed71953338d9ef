"""Claims about sequential updating, and about a known σ."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from probreg import priors
from probreg.claims.fixture import ClaimFixture
from probreg.claims.registry import ClaimGroup
from probreg.claims.verdicts import ValueComparison
from probreg.fitting.fit import fit_arrays
from probreg.fitting.fit_result import Fit

CLAIM_GROUP = ClaimGroup()
_UPDATE_COUNT = 6  # rows that are added one at a time


def _fit_first_rows(fixture: ClaimFixture, row_count: int) -> Fit:
    """Fit the first `row_count` rows with σ known, under a unit-information normal prior."""
    prior_sds = np.sqrt(fixture.sigma2 / np.mean(fixture.x**2, axis=0))
    term_priors = {
        f"x{j + 1}": priors.Normal(fixture.theta[j], sd) for j, sd in enumerate(prior_sds)
    }
    x, y, prior = fixture.x[:row_count], fixture.y[:row_count], priors.Independent(term_priors)
    return fit_arrays(
        x, y, backend="exact", intercept=False, prior=prior, sigma=fixture.sigma2**0.5
    )


@CLAIM_GROUP.register(
    "updating-is-the-batch",
    "the posterior from some rows, as the prior for the rest, gives the posterior from all",
)
def check_sequential_updating(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """The likelihood is a product over rows, so p(θ | y₁, y₂) ∝ p(y₂ | θ) p(θ | y₁). With σ known,
    each batch adds XᵀX/σ² to the precision and Xᵀy/σ² to the precision times the mean. Checked by
    taking that step from the fit to half the rows, against the fit to all and against update."""
    n, sigma2 = fixture.n, fixture.sigma2
    half = n // 2
    first_fit, x, y = _fit_first_rows(fixture, half), fixture.x[half:], fixture.y[half:]
    mean = first_fit.coefficients["estimate"].to_numpy()
    covariance = np.linalg.inv(np.linalg.inv(first_fit.covariance) + x.T @ x / sigma2)
    mean = mean + covariance @ x.T @ (y - x @ mean) / sigma2
    sd = np.sqrt(np.diag(covariance))
    for full_fit in (_fit_first_rows(fixture, n), first_fit.update((x, y))):
        table = full_fit.coefficients
        yield fixture.compare_exact(sd, table["std_error"].to_numpy(), digits=7)
        yield fixture.compare_exact(mean, table["estimate"].to_numpy(), np.abs(mean) + sd, digits=7)


@CLAIM_GROUP.register(
    "variance-never-grows",
    "with σ known and a normal prior, a new row never raises the predictive variance at any x₀",
)
def check_predictive_variance_is_monotone(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """A row x adds xxᵀ/σ² to the precision. By Sherman and Morrison's formula the variance
    σ² + x₀ᵀVx₀ then falls by (x₀ᵀVx)²/(σ² + xᵀVx), where V is the posterior covariance, whatever
    the row's y. With σ unknown, a surprising y can raise it. Checked a row at a time, from none."""
    fit, new_x = _fit_first_rows(fixture, 0), fixture.x[fixture.probe_rows]
    previous_variance = fit.predict(new_x)["var_obs"].to_numpy()
    for x, y in zip(fixture.x[:_UPDATE_COUNT], fixture.y, strict=False):
        covariance, fit = fit.covariance.to_numpy(), fit.update(([x], [y]))
        reduction = (new_x @ covariance @ x) ** 2 / (fixture.sigma2 + x @ covariance @ x)
        variance = fit.predict(new_x)["var_obs"].to_numpy()
        yield fixture.compare_exact(previous_variance - reduction, variance, digits=7)
        previous_variance = variance


@CLAIM_GROUP.register(
    "known-sigma-closes-the-gaps",
    "with σ known and a flat prior, Wald, least-squares and credible intervals coincide",
)
def check_known_sigma_intervals(fixture: ClaimFixture) -> Iterator[ValueComparison]:
    """θ̂ − θ is N(0, σ²G) over repeated samples, and θ − θ̂ is N(0, σ²G) under the posterior. Each
    interval is θ̂ ± zσ√Gⱼⱼ, so any difference between them comes from estimating σ²."""
    half_width = special.ndtri(0.975) * np.sqrt(fixture.sigma2 * np.diag(fixture.gram_inverse))
    for backend in ("mle", "ols", "exact"):
        table = fixture.fit(backend, sigma=math.sqrt(fixture.sigma2)).coefficients
        yield fixture.compare_exact(
            half_width, (table["upper"] - table["lower"]).to_numpy() / 2, digits=7
        )
        midpoint = (table["upper"] + table["lower"]).to_numpy() / 2
        yield fixture.compare_exact(
            fixture.theta_hat, midpoint, np.abs(fixture.theta_hat) + half_width, digits=7
        )
