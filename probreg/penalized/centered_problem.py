"""A regression with its intercept removed by centering, so that a penalty acts on the slopes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.qr_factor import QRFactor, compute_qr_factor
from probreg.linalg.rank import compute_rank
from probreg.linalg.rows import Rows
from probreg.linalg.svd import compute_svd


@dataclass(frozen=True, eq=False)
class RowSummary:
    """The QR factor of some rows, and each column's range, which identifies constant columns."""

    qr_factor: QRFactor
    column_min: Array
    column_max: Array
    total_weight: float

    @classmethod
    def from_rows(cls, rows: Rows) -> RowSummary:
        return cls(
            compute_qr_factor(rows), rows.x.min(axis=0), rows.x.max(axis=0), rows.precisions.sum()
        )

    def merge(self, other: RowSummary) -> RowSummary:
        return RowSummary(
            self.qr_factor.merge(other.qr_factor),
            np.minimum(self.column_min, other.column_min),
            np.maximum(self.column_max, other.column_max),
            self.total_weight + other.total_weight,
        )

    def compute_rss(self, theta: Array) -> Array:
        """Return Σw(y − Xθ)² for each row of `theta`."""
        r = self.qr_factor.r
        return compute_squared_norms(
            r[:, -1] - (theta - self.qr_factor.reference_theta) @ r[:, :-1].T
        )


@dataclass(frozen=True, eq=False)
class CenteredProblem:
    """A batch of B regressions, centered if there is an intercept, and multiplied by √w.

    `y` has a row for each response. The other arrays have one entry on the first axis that all
    responses share, or one for each response.
    """

    x: Array  # (1 or B, rows, P)
    y: Array  # (B, rows)
    x_mean: Array
    y_mean: Array
    scale: Array  # the divisor of each column of x
    total_weight: Array
    intercept: bool

    @classmethod
    def from_arrays(cls, x: Array, y: Array, weights: Array, intercept: bool) -> CenteredProblem:
        total_weight = weights.sum(axis=-1)
        normalized_weights = intercept * weights / total_weight[:, None]
        x_mean = np.einsum("bn,bnp->bp", normalized_weights, x)
        y_mean = (normalized_weights * y).sum(axis=-1)
        centered = x - x_mean[:, None]
        # Centering a constant column leaves rounding error. Set it to exactly 0.
        centered *= (np.ptp(x, axis=1, keepdims=True) > 0) | (not intercept)
        sqrt_weights = np.sqrt(weights)
        y = (y - y_mean[:, None]) * sqrt_weights
        return cls(
            centered * sqrt_weights[..., None],
            y,
            x_mean,
            y_mean,
            np.ones_like(x_mean),
            total_weight,
            intercept,
        )

    @classmethod
    def from_rows(cls, rows: Rows) -> CenteredProblem:
        """Build one regression. If N is much larger than D, the R factor replaces the rows."""
        if len(rows) < 2 * rows.column_count + 200:
            return cls.from_arrays(
                rows.x[None], rows.y[None], rows.precisions[None], rows.intercept
            )
        return cls.from_summary(RowSummary.from_rows(rows))

    @classmethod
    def from_summary(cls, summary: RowSummary) -> CenteredProblem:
        qr_factor = summary.qr_factor
        r = qr_factor.r[:, :-1].copy()
        y = qr_factor.r[:, -1] + r @ qr_factor.reference_theta
        if qr_factor.intercept:
            r[1:, 1:] *= summary.column_min < summary.column_max
        return cls.from_qr_factor(r, y, summary.total_weight, qr_factor.intercept)

    @classmethod
    def from_qr_factor(
        cls, r: Array, y: Array, total_weight: float, intercept: bool
    ) -> CenteredProblem:
        """Build one regression from X = QR and Qᵀy. The intercept's row of R gives the means."""
        start, multiplier = int(intercept), 1 / r[0, 0] if intercept else 0.0
        x, means = r[None, start:, start:], multiplier * r[:1, start:]
        total_weights = np.array([total_weight])
        return cls(
            x,
            y[None, start:],
            means,
            multiplier * y[:1],
            np.ones_like(means),
            total_weights,
            intercept,
        )

    def standardize(self) -> CenteredProblem:
        """Divide each column by its standard deviation, computed with divisor N."""
        return self._standardized

    @cached_property
    def _standardized(self) -> CenteredProblem:
        stds = np.sqrt(compute_squared_norms(self.x.swapaxes(1, 2)) / self.total_weight[:, None])
        stds = np.where(stds > 0, stds, 1.0)
        return replace(self, x=self.x / stds[:, None], scale=self.scale * stds)

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        return compute_svd(self.x)

    @property
    def ranks(self) -> Array:
        return compute_rank(self.standardize().svd[1])

    def project(self, columns: Array) -> Array:
        """Return columnsᵀ·y for each response."""
        if len(columns) == 1:
            return np.asarray(self.y @ columns[0])
        return np.asarray((self.y[:, None] @ columns)[:, 0])

    def compute_residuals(self, slopes: Array) -> Array:
        """Return y − Xw, for slopes w of shape (B, alphas, P)."""
        return np.asarray(self.y[:, None] - slopes @ self.x.swapaxes(1, 2))

    def to_theta(self, slopes: Array) -> Array:
        """Convert slopes, (B, alphas, P), to the original units, and prepend the intercept."""
        slopes = slopes / self.scale[:, None]
        if not self.intercept:
            return np.asarray(slopes)
        intercept = self.y_mean[:, None, None] - slopes @ self.x_mean[..., None]
        return np.concatenate([intercept, slopes], axis=-1)
