"""Least squares with a normal prior, whose pseudo-observations are stacked below the data."""

from dataclasses import dataclass

import numpy as np

from probreg.linalg.arrays import Array, compute_squared_norms, multiply_batched


@dataclass(frozen=True, eq=False)
class AugmentedQR:
    """The QR decomposition of A = [data; prior], for a batch of designs on the first axis.

    The prior's rows can give A full column rank when the data have too few rows or dependent
    columns.
    """

    q: Array  # (B, rows, D), orthonormal columns
    residual_basis: Array  # (B, rows, rows − D), the orthogonal complement of the columns of q
    r_inverse: Array  # (B, D, D): R⁻¹, so that (AᵀA)⁻¹ = R⁻¹·R⁻ᵀ
    log_det_inverse: Array  # (B,): ln |det R⁻¹|

    @classmethod
    def from_rows(cls, data: Array, prior: Array) -> AugmentedQR:
        """Factorize upper-triangular `data`, (B, m, D), with the `prior` rows, (k, D), of all B."""
        batch_size, row_count, column_count = data.shape
        q, r, column_order = np.eye(row_count)[None], data, np.arange(column_count)
        if len(prior):
            stacked = np.concatenate(
                [data, np.broadcast_to(prior, (batch_size, *prior.shape))], axis=1
            )
            # Sorting rows and columns by decreasing magnitude keeps Householder QR accurate for the
            # data's rows when a very tight prior has much larger ones.
            magnitudes = np.abs(stacked[0])
            row_order, column_order = (
                np.argsort(-magnitudes.max(axis=axis), kind="stable") for axis in (1, 0)
            )
            q, r = np.linalg.qr(stacked[:, row_order][:, :, column_order], mode="complete")
            q = q[:, np.argsort(row_order)]
        r_inverse = np.linalg.inv(r[:, :column_count])[:, np.argsort(column_order)]
        log_det_inverse = -np.log(np.abs(np.diagonal(r, axis1=1, axis2=2))).sum(axis=1)
        return cls(q[..., :column_count], q[..., column_count:], r_inverse, log_det_inverse)

    def solve(self, y: Array, prior_response: Array) -> tuple[Array, Array]:
        """Return θ and the residuals of all rows, for each column of `y`.

        `prior_response` is the response of the prior's pseudo-observations.
        """
        response = np.vstack([y, np.repeat(prior_response[:, None], y.shape[1], axis=1)])
        theta = multiply_batched(self.r_inverse, multiply_batched(self.q.swapaxes(1, 2), response))
        return theta, multiply_batched(
            self.residual_basis, multiply_batched(self.residual_basis.swapaxes(1, 2), response)
        )

    def compute_leverages(self, x: Array) -> Array:
        """Return xᵀ(AᵀA)⁻¹x for each column of `x`."""
        return compute_squared_norms(multiply_batched(self.r_inverse.swapaxes(1, 2), x).T)
