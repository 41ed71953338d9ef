"""y = Xθ + ε with ε ~ N(0, σ²I), fitted by maximum likelihood and written by hand.

X has N rows and D columns, the intercept's column of ones among them. The data enter only
through RSS(θ) and N. So a few rows with the same RSS(θ) can stand in for many, and `n` then says
how many there were. For known weights, multiply each row of X and y by √w first.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Array = NDArray[np.float64]


def rss(X: Array, y: Array, theta: Array) -> float:
    """The residual sum of squares, ‖y − Xθ‖²."""
    residuals = y - X @ theta
    return float(residuals @ residuals)


def log_likelihood(X: Array, y: Array, theta: Array, sigma: float, n: int | None = None) -> float:
    """ln L = −(N/2) ln 2π − N ln σ − RSS(θ)/2σ²."""
    N = n or len(y)
    return float(-N / 2 * np.log(2 * np.pi) - N * np.log(sigma) - rss(X, y, theta) / (2 * sigma**2))


def score(X: Array, y: Array, theta: Array, sigma: float, n: int | None = None) -> Array:
    """The gradient of ln L: D entries for θ, and one for σ."""
    N = n or len(y)
    by_theta = X.T @ (y - X @ theta) / sigma**2
    by_sigma = -N / sigma + rss(X, y, theta) / sigma**3
    return np.append(by_theta, by_sigma)


@dataclass(frozen=True, eq=False)
class Estimate:
    theta: Array
    sigma2: float
    R: Array  # from X = QR, so that XᵀX = RᵀR

    @cached_property
    def R_inverse(self) -> Array:
        """(XᵀX)⁻¹ = R⁻¹R⁻ᵀ. Inverting XᵀX itself would lose twice as many digits."""
        return np.asarray(linalg.solve_triangular(self.R, np.eye(len(self.R))))

    @property
    def covariance(self) -> Array:
        """σ̂²(XᵀX)⁻¹, the inverse of the Fisher information about θ."""
        return self.sigma2 * (self.R_inverse @ self.R_inverse.T)


def rotated(X: Array, y: Array) -> tuple[Array, Array]:
    """R and Qᵀy, where X = QR with R upper triangular and the columns of Q orthonormal."""
    D = X.shape[1]
    if not np.tril(X, -1).any():  # X is triangular already
        return X[:D], y[:D]
    Q, R = np.linalg.qr(X)
    return R, Q.T @ y


def fit(X: Array, y: Array, n: int | None = None) -> Estimate:
    """Set the score to zero. That gives XᵀXθ̂ = Xᵀy, solved here as Rθ̂ = Qᵀy, and σ̂² = RSS/N."""
    N = n or len(y)
    R, Qt_y = rotated(X, y)
    theta = linalg.solve_triangular(R, Qt_y)
    sigma2 = rss(X, y, theta) / N  # too small on average, by the factor 1 − D/N
    return Estimate(theta, sigma2, R)


def predictive_variance(estimate: Estimate, X_new: Array) -> tuple[Array, Array]:
    """σ̂²h for the fitted mean at each new row x, and σ̂²(1 + h) for a new observation there."""
    Z = X_new @ estimate.R_inverse
    h = np.einsum("ij,ij->i", Z, Z)  # the leverage xᵀ(XᵀX)⁻¹x is the squared length of a row of Z
    return estimate.sigma2 * h, estimate.sigma2 * (1 + h)


# If the variances are unequal, the covariance of θ̂ is a sandwich, R⁻¹·meat·R⁻ᵀ, with Q = XR⁻¹.


def meat(Q: Array, residuals: Array, kind: str = "HC3", n: int | None = None) -> Array:
    """Σ ωᵢqᵢqᵢᵀ, where ωᵢ is the squared residual, enlarged because fitting has shrunk it."""
    N, D = n or len(Q), Q.shape[1]
    h = np.einsum("ij,ij->i", Q, Q)
    shrinkage = {"HC0": 1.0, "HC1": 1 - D / N, "HC2": 1 - h, "HC3": (1 - h) ** 2}[kind]
    return np.asarray(Q.T * (residuals**2 / shrinkage) @ Q)


def clustered_meat(Q: Array, residuals: Array, clusters: NDArray[np.intp], kind: str) -> Array:
    """The same with each cluster's rows summed first. The G clusters are numbered from 0.

    CR1 scales the result by a constant. CR2 takes the residuals of `adjust_residuals` instead.
    """
    (N, D), G = Q.shape, clusters.max() + 1
    sums = np.array([np.bincount(clusters, column * residuals) for column in Q.T])
    correction = {"CR1": G / (G - 1) * (N - 1) / (N - D), "CR2": 1.0}[kind]
    return np.asarray(correction * (sums @ sums.T))


def adjust_residuals(Q: Array, residuals: Array) -> Array:
    """(I − QQᵀ)^−½·e for the rows of one cluster, or for a stack of clusters of equal size.

    Fitting shrinks the residuals along each column of U, where Q = U·diag(s)·Vᵀ, by √(1 − s²).
    Where s = 1 they are 0, and stay so.
    """
    U, s, _ = np.linalg.svd(Q, full_matrices=False)
    shrinkage = np.sqrt(np.where(s**2 < 1 - 1e-9, 1 - s**2, np.inf))
    return np.asarray(residuals + np.matvec(U, (1 / shrinkage - 1) * np.vecmat(residuals, U)))
