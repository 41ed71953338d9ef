"""Tests of serial correlation, homoskedasticity and normality, calibrated on the design matrix.

Residuals have covariance σ²(I − H) even under the true model, and the tabulated p-values ignore
that: on paired data Breusch-Pagan always rejects. The statistics do not depend on θ or σ, so the
residuals of simulated normal noise give their exact distribution. With many rows per coefficient,
the first two moments of that distribution are sufficient.

`basis` is an orthonormal basis of the weighted design matrix, and `residuals` are weighted.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.diagnostics.null_distributions import compute_scaled_chi2_tail, simulate_p_values
from probreg.linalg.arrays import Array, compute_squared_norms

# The values of the `assumption` column and of `doubts`, which users' programs compare with.
LINEARITY = "the shape of the mean"
INDEPENDENCE = "independent noise"
HOMOSKEDASTICITY = "equal variance"
NORMALITY = "normal noise"
KNOWN_SIGMA = "the stated σ"

_MIN_ASYMPTOTIC_ROW_COUNT = 500


class ResidualTest(NamedTuple):
    assumption: str
    test: str
    statistic: float
    p_value: float
    p_tabulated: float
    is_bound: bool = False  # no replicate reached the statistic, so p_value is an upper bound
    robust_f: float = math.nan  # the statistic of p_value, in a test of linearity


class SkippedTest(NamedTuple):
    test: str
    reason: str


def project_out(basis: Array, columns: Array) -> tuple[Array, Array]:
    """Return `columns` with `basis` projected out, and the rotation that makes them orthonormal.

    The rotation omits the directions that `basis` spans, so it may have no columns.
    """
    coordinates = basis.T @ columns
    projected = (coordinates.T @ basis.T).T  # column-major, as `columns` are
    np.subtract(columns, projected, out=projected)
    gram = projected.T @ projected
    return projected, _compute_whitening_matrix(
        gram, gram.diagonal() + compute_squared_norms(coordinates.T)
    )


def compute_added_basis(basis: Array, columns: Array) -> Array:
    """Return an orthonormal basis, possibly empty, of `columns` with `basis` projected out."""
    return np.asarray(np.matmul(*project_out(basis, columns)))


def compute_orthonormal_basis(columns: Array) -> Array:
    gram = columns.T @ columns
    return np.asarray((_compute_whitening_matrix(gram, gram.diagonal()).T @ columns.T).T)


def _compute_whitening_matrix(gram: Array, squared_scales: Array) -> Array:
    scales = np.sqrt(np.where(squared_scales > 0, squared_scales, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(scales, scales))
    is_kept = eigenvalues > 1e-10
    return np.asarray(eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]) / scales[:, None])


def run_known_sigma_test(statistic: float, dof: int) -> ResidualTest:
    """Return the two-sided test of `statistic` = RSS/σ² against χ² on `dof` degrees of freedom."""
    p_value = 2 * min(special.chdtr(dof, statistic), special.chdtrc(dof, statistic))
    return ResidualTest(KNOWN_SIGMA, "χ² of RSS/σ²", statistic, p_value, p_value)


def run_residual_tests(
    residuals: Array, basis: Array, rng: np.random.Generator
) -> list[ResidualTest | SkippedTest]:
    """Return the Ljung-Box, Breusch-Pagan, Jarque-Bera and Lilliefors tests."""
    from statsmodels.stats.diagnostic import lilliefors

    (n, column_count), residuals = basis.shape, residuals / np.abs(residuals).mean()
    constant = compute_added_basis(basis, np.ones((n, 1)))
    regressors = np.hstack([basis, constant]) if constant.size else basis
    df = regressors.shape[1] - 1
    correlation, breusch_pagan, jarque_bera, _ = _compute_statistics(
        residuals[None], regressors
    ).ravel()
    with np.errstate(divide="ignore", invalid="ignore"):  # without an intercept, all may be equal
        distance, lilliefors_p_value = lilliefors(residuals, pvalmethod="approx")
    statistics = [n * (n + 2) / (n - 1) * correlation**2, breusch_pagan, jarque_bera, distance]
    tabulated = [*special.chdtrc([1, df, 2], statistics[:3]), lilliefors_p_value]
    correlation_mean, correlation_std = compute_autocorrelation_moments(basis)
    # At this size, the mean of Breusch-Pagan is known to a tenth of its standard deviation.
    if n >= max(_MIN_ASYMPTOTIC_ROW_COUNT, 4 * column_count**1.5):
        p_values = np.array([
            2 * special.ndtr(-abs(correlation - correlation_mean) / correlation_std),
            _approximate_breusch_pagan_tail(breusch_pagan, regressors) if df else math.nan,
            # The constant 700 was found by simulation at N = 500 to 3,000.
            compute_scaled_chi2_tail(jarque_bera, 2, 4 + 700 / n),
            lilliefors_p_value,
        ])  # fmt: skip
        is_bound = np.zeros(4, dtype=bool)
    else:
        p_values, is_bound = _simulate_null_p_values(
            residuals, basis, regressors, correlation_mean, rng
        )
    assumptions = (INDEPENDENCE, HOMOSKEDASTICITY, NORMALITY, NORMALITY)
    names = ("Ljung-Box, lag 1", "Breusch-Pagan", "Jarque-Bera", "Lilliefors")
    return [
        test
        if df or test.assumption != HOMOSKEDASTICITY
        else SkippedTest(test.test, "no predictor")
        for test in map(
            ResidualTest, assumptions, names, statistics, p_values, tabulated, is_bound, strict=True
        )
    ]


@np.errstate(divide="ignore", invalid="ignore")
def _compute_statistics(residuals: Array, regressors: Array) -> Array:
    """Return the lag-1 correlation and the other three statistics for each row of `residuals`."""
    n = residuals.shape[1]
    z = (residuals - residuals.mean(axis=1, keepdims=True)) / residuals.std(axis=1, keepdims=True)
    z2, squares = z * z, residuals * residuals
    skewness, kurtosis = np.einsum("ij,ij->i", z2, z) / n, compute_squared_norms(z2) / n
    squares -= squares.mean(axis=1, keepdims=True)
    variation = compute_squared_norms(squares) + 1e-12 * n  # equal squares differ by rounding
    statistics: Array = np.array([
        np.einsum("ij,ij->i", z[:, 1:], z[:, :-1]) / n,
        n * compute_squared_norms(squares @ regressors) / variation,
        n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4),
        np.abs(special.ndtr(np.sort(z)) - (np.arange(n) + 0.5) / n).max(axis=1),
    ])  # fmt: skip
    return np.nan_to_num(statistics)


def _simulate_null_p_values(
    residuals: Array,
    basis: Array,
    regressors: Array,
    correlation_mean: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Rank each statistic among those of normal noise fitted on the same design matrix."""

    def compute_one_sided_statistics(samples: Array) -> Array:
        correlation, *other_statistics = _compute_statistics(samples, regressors)
        return np.array([np.abs(correlation - correlation_mean), *other_statistics])

    def simulate_null_statistics(count: int) -> Array:
        noise = rng.standard_normal((count, len(residuals)))
        return compute_one_sided_statistics(noise - noise @ basis @ basis.T)

    observed = compute_one_sided_statistics(residuals[None]).ravel()
    return simulate_p_values(observed, simulate_null_statistics, len(residuals))


def compute_autocorrelation_moments(basis: Array) -> tuple[float, float]:
    """Return the exact mean and sd of eᵀAe/eᵀe, where A averages adjacent rows and e = (I − H)ε."""
    n, dof = len(basis), len(basis) - basis.shape[1]
    lagged = basis[1:].T @ basis[:-1]
    inner = (lagged + lagged.T) / 2  # QᵀAQ
    adjacent = basis[2:] + basis[:-2]
    outer = (
        compute_squared_norms(adjacent).sum() + compute_squared_norms(basis[[1, -2]]).sum()
    ) / 4  # ‖AQ‖²
    trace = -inner.trace()
    trace_of_square = (n - 1) / 2 - 2 * outer + compute_squared_norms(inner).sum()
    variance = 2 * (dof * trace_of_square - trace**2) / (dof**2 * (dof + 2))
    return trace / dof, math.sqrt(max(variance, 0))


def _approximate_breusch_pagan_tail(statistic: float, regressors: Array) -> float:
    """Use the moments of χ², corrected by Σh².

    The fit adds Σh² to the mean for groups and nothing for symmetric predictors, so half is used.
    Where a few rows have most of the leverage, the excess kurtosis of e², 12, adds variance.
    """
    n, df = len(regressors), regressors.shape[1] - 1
    leverages = compute_squared_norms(regressors) - 1 / n
    correction = float(compute_squared_norms(leverages * (1 - leverages)))
    variance = 2 * df + 12 * max(correction - df * (df + 2) / n, 0)
    return compute_scaled_chi2_tail(statistic, df + correction / 2, variance)
