"""The posterior of θ given σ under a normal prior, in a basis that makes it independent."""

import math
from dataclasses import dataclass

import numpy as np

from probreg.linalg.arrays import Array
from probreg.linalg.augmented_qr import AugmentedQR
from probreg.linalg.qr_factor import QRFactor
from probreg.priors.resolved import ResolvedPrior


@dataclass(frozen=True, eq=False)
class DiagonalSystem:
    """One observation of each coordinate: targetᵢ = weightᵢ·φᵢ + noise."""

    weight: Array
    target: Array


@dataclass(frozen=True, eq=False)
class ConditionalPosterior:
    """θ = reference_theta + offset + basis·φ, where the φᵢ are independent normals given σ.

    The noise has sd σ in `data_system`, and `prior_noise_sd` in `prior_system`. A prior that is
    scaled by σ has the same noise as the data, so it is part of `data_system`. Methods take σ with
    shape (J,) and return a row for each value.
    """

    qr_factor: QRFactor
    prior: ResolvedPrior
    prior_noise_sd: float
    offset: Array
    basis: Array
    log_determinant: float  # ln |det basis|
    data_system: DiagonalSystem
    prior_system: DiagonalSystem
    rss: float  # the minimum over φ, for the rows that have noise σ

    @classmethod
    def from_prior(cls, qr_factor: QRFactor, prior: ResolvedPrior) -> ConditionalPosterior:
        is_scaled, data = prior.family == "scaled", qr_factor.r[: qr_factor.n]
        noise_sd = 1.0 if is_scaled else prior.sigma.fixed_value or qr_factor.residual_scale
        prior_x, prior_y = prior.get_pseudo_observations(noise_sd, qr_factor.reference_theta)
        augmented = AugmentedQR.from_rows(data[None, :, :-1], prior_x)
        offset, residuals = (array[:, 0] for array in augmented.solve(data[:, -1:], prior_y))
        basis, zeros = augmented.r_inverse[0], np.zeros(qr_factor.column_count)
        if is_scaled:
            systems = DiagonalSystem(zeros + 1, zeros), DiagonalSystem(zeros, zeros)
            rss = float(residuals @ residuals)
        else:
            rotation, systems, rss = _diagonalize_blocks(augmented.q[0], residuals, len(data))
            basis = basis @ rotation
        log_determinant = augmented.log_det_inverse.item()
        return cls(qr_factor, prior, noise_sd, offset, basis, log_determinant, *systems, rss)

    def _compute_variance_ratio(self, sigma: Array) -> Array:
        """Return the weight of a prior row relative to a data row, with shape (J, 1)."""
        return (sigma[:, None] / self.prior_noise_sd) ** 2

    def compute_precisions(self, sigma: Array) -> Array:
        """Return the precision of each φᵢ, in units of 1/σ²."""
        prior_precisions = self._compute_variance_ratio(sigma) * self.prior_system.weight**2
        return np.asarray(self.data_system.weight**2 + prior_precisions)

    def compute_means(self, sigma: Array) -> Array:
        data, prior = self.data_system, self.prior_system
        prior_term = self._compute_variance_ratio(sigma) * prior.weight * prior.target
        return np.asarray((data.weight * data.target + prior_term) / self.compute_precisions(sigma))

    def compute_variances(self, sigma: Array) -> Array:
        return np.asarray(sigma[:, None] ** 2 / self.compute_precisions(sigma))

    def compute_log_joint(self, log_sigma: Array) -> Array:
        """Return ln p(y, ln σ), with θ integrated out. A flat direction has prior density 1."""
        qr_factor, prior, sigma = self.qr_factor, self.prior, np.exp(log_sigma)
        dof = qr_factor.n + len(prior.rows) - qr_factor.column_count
        constant = prior.log_determinant + self.log_determinant
        constant += (qr_factor.log_weight_sum - dof * math.log(2 * math.pi)) / 2
        power = dof if prior.family == "scaled" else qr_factor.n - qr_factor.column_count
        conflict = (
            self.data_system.target * self.prior_system.weight
            - self.prior_system.target * self.data_system.weight
        )
        precisions = self.compute_precisions(sigma)
        coordinate_terms = np.log(precisions) + (conflict / self.prior_noise_sd) ** 2 / precisions
        deviance = self.rss / sigma**2 + coordinate_terms.sum(axis=1)
        log_likelihood = constant - power * log_sigma - deviance / 2
        return np.asarray(log_likelihood + prior.sigma.compute_log_density(sigma) + log_sigma)

    def draw(self, sigma: Array, rng: np.random.Generator) -> Array:
        """Draw θ − reference_theta, with a row for each σ."""
        phi = rng.normal(self.compute_means(sigma), np.sqrt(self.compute_variances(sigma)))
        return np.asarray(self.offset + phi @ self.basis.T)


def _diagonalize_blocks(
    q: Array, residuals: Array, m: int
) -> tuple[Array, tuple[DiagonalSystem, DiagonalSystem], float]:
    """Compute the cosine-sine decomposition of `q`, whose first `m` rows are the data's.

    Return the rotation that gives both blocks of `q` orthogonal columns, the data's and the
    prior's diagonal systems, and the RSS. Each direction is taken from the block in which its
    singular value is the smaller, since a singular value near 1 is insensitive to the direction.
    """
    column_count = q.shape[1]
    _, sines, rotation = np.linalg.svd(q[m:])
    rotation = rotation[::-1].T.copy()
    split = column_count - np.count_nonzero(sines > math.sqrt(0.5))  # the data dominate before it
    data_q, data_r = np.linalg.qr(q[:m] @ rotation, mode="complete")
    u, small_cosines, vt = np.linalg.svd(data_r[split:, split:])
    data_q[:, split:], rotation[:, split:] = data_q[:, split:] @ u, rotation[:, split:] @ vt.T
    rotated_residuals = residuals[:m] @ data_q
    cosines = np.concatenate([np.diag(data_r)[:split], small_cosines])
    data_system = DiagonalSystem(
        _pad_or_truncate(cosines, column_count), _pad_or_truncate(rotated_residuals, column_count)
    )

    # The prior's k rows constrain the last k coordinates, with the largest weight last.
    prior_q, prior_r = np.linalg.qr(q[m:] @ rotation[:, ::-1])
    prior_system = DiagonalSystem(
        _pad_or_truncate(np.diag(prior_r), column_count)[::-1],
        _pad_or_truncate(residuals[m:] @ prior_q, column_count)[::-1],
    )
    rss = float(rotated_residuals[column_count:] @ rotated_residuals[column_count:])
    return rotation, (data_system, prior_system), rss


def _pad_or_truncate(values: Array, length: int) -> Array:
    return np.concatenate([values, np.zeros(length)])[:length]
