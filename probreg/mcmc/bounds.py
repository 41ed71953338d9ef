"""A smooth bijection onto the support of a bounded prior, so that NUTS is unconstrained.

The usual log and logit transforms distort a posterior everywhere. This transform is the identity
except near a bound, so the whitened coordinates remain nearly standard normal.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from probreg.linalg.arrays import Array

Tensor = Any  # a NumPy array or a PyTensor variable

_NEAR_BOUND_SDS = 4.0  # the distance from a bound, in posterior standard deviations
_INFINITE_BOUND = 1e100  # replaces inf, which would make gradients nan


def apply_soft_clip(
    value: Tensor, low: Tensor, high: Tensor, softness: Tensor, xp: ModuleType
) -> tuple[Tensor, Tensor]:
    """Clip `value` with corners smoothed by softplus. Return the result and its log derivative."""
    clipped = xp.clip(value, low, high)
    low_term = xp.log1p(xp.exp(-xp.abs(value - low) / softness))
    high_term = xp.log1p(xp.exp(-xp.abs(value - high) / softness))
    width_term = xp.log1p(-xp.exp((low - high) / softness))
    log_derivative = width_term - xp.abs(value - clipped) / softness - low_term - high_term
    return clipped + softness * (low_term - high_term), log_derivative


class Bounds(NamedTuple):
    """Soft clips of the values of the prior's k components, applied in three stages.

    The stages are the value nearest to a bound, the other values near a bound, and the rest.
    Values not yet clipped are shifted by their regression on those that are, which preserves the
    correlations. The transform is therefore triangular, and its Jacobian is the product of the
    clips' derivatives. φ is the vector of centered and whitened coefficients.
    """

    lower_bounds: Tensor  # (3, k): −_INFINITE_BOUND for a value that is not in the stage
    upper_bounds: Tensor
    nearest_mask: Tensor  # (k,): 1 for the first stage's value, 0 for the others
    # These fields are for the later stages, and are computed at the typical σ.
    softness: Tensor  # (k,)
    phi_slopes: Tensor  # (D, k): the regression of φ on each value
    value_slopes: Tensor  # (k, k): the regression of the other values on each value

    def apply_first_stage(
        self, phi: Tensor, values: Tensor, rows: Tensor, sds: Tensor, xp: ModuleType
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new φ and values, and each value's log derivative. `sds` is sd(φ | σ)."""
        # With few rows the regression depends on σ, and fixed slopes would create a funnel.
        row = self.nearest_mask @ rows
        variance = ((sds * row) ** 2).sum(axis=-1, keepdims=True)
        clipped, log_derivatives = apply_soft_clip(
            values, self.lower_bounds[0], self.upper_bounds[0], xp.sqrt(variance), xp
        )
        shift = (clipped - values).sum(axis=-1, keepdims=True) * sds**2 * row / variance
        return phi + shift, clipped + (1 - self.nearest_mask) * (shift @ rows.T), log_derivatives

    def apply_later_stages(
        self, phi: Tensor, values: Tensor, xp: ModuleType
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the same as `apply_first_stage`, for the second and third stages."""
        second, second_log_derivatives = apply_soft_clip(
            values, self.lower_bounds[1], self.upper_bounds[1], self.softness, xp
        )
        shifted = second + (second - values) @ self.value_slopes.T
        third, third_log_derivatives = apply_soft_clip(
            shifted, self.lower_bounds[2], self.upper_bounds[2], self.softness, xp
        )
        total_shift = (second - values) + (third - shifted)
        return (
            phi + total_shift @ self.phi_slopes.T,
            third + (third - shifted) @ self.value_slopes.T,
            second_log_derivatives + third_log_derivatives,
        )


_VECTOR, _MATRIX = np.zeros(0), np.zeros((0, 0))
NO_BOUNDS = Bounds(_MATRIX, _MATRIX, _VECTOR, _VECTOR, _MATRIX, _MATRIX)


def replace_infinite_bounds(bounds: Array) -> Array:
    return np.clip(bounds, -_INFINITE_BOUND, _INFINITE_BOUND)


def build_bounds(rows: Array, values: Array, sds: Array, supports: Array) -> Bounds:
    """Bound values + rows·φ to `supports`, of shape (k, 2), where φ is about N(0, sds²)."""
    (low, high), loadings, k = supports.T, rows * sds, len(rows)
    distances = np.minimum(values - low, high - values) / np.linalg.norm(loadings, axis=1)
    is_nearest, is_near = np.arange(k) == distances.argmin(), distances < _NEAR_BOUND_SDS
    is_far = np.isfinite(distances) & ~is_near
    stages = np.array([is_nearest, is_near & ~is_nearest, is_far & ~is_nearest])
    softness, phi_slopes, value_slopes = np.ones(k), np.zeros(rows.T.shape), np.zeros((k, k))
    for stage, is_clipped in zip(stages[1:], np.logical_or.accumulate(stages)[1:], strict=True):
        # The minimum-norm shift that changes one clipped value by 1 and no other clipped value.
        q, r = np.linalg.qr(loadings[is_clipped].T)
        shifts = (q @ np.linalg.inv(r).T)[:, stage[is_clipped]]
        softness[stage] = 1 / np.linalg.norm(shifts, axis=0)
        phi_slopes[:, stage] = sds[:, None] * shifts
        value_slopes[np.ix_(~is_clipped, stage)] = loadings[~is_clipped] @ shifts
    lower = replace_infinite_bounds(np.where(stages, low, -np.inf))
    upper = replace_infinite_bounds(np.where(stages, high, np.inf))
    return Bounds(lower, upper, is_nearest.astype(float), softness, phi_slopes, value_slopes)
