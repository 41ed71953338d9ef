"""The input of every back end: the QR factor of [X y], and the rows if they are kept."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.design.encoders import Encoder, NewRows
from probreg.design.observations import (
    Data,
    Observations,
    PerRow,
    concatenate_observations,
    suggest_completing_rows,
)
from probreg.errors import CannotFitError, InputError
from probreg.io.provenance import Provenance
from probreg.linalg import extended_precision
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.linalg.cr2_leverage import ClusterLeverage
from probreg.linalg.least_squares import Solution, require_more_rows, solve_least_squares
from probreg.linalg.qr_factor import QRFactor, compute_qr_factor
from probreg.linalg.rows import Rows, RowSource
from probreg.priors import ResolvedPrior

__all__ = ["Data", "Design", "PerRow"]

_MAX_CANCELLATION = 1e4
_MAX_ORTHONORMAL_CONDITION = 300


@dataclass(frozen=True)
class RankDeficiency:
    """The reason why least squares has no unique solution."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


@dataclass(frozen=True, eq=False)
class Design:
    """An encoded data set. It is valid even if least squares has no unique solution."""

    encoder: Encoder
    qr_factor: QRFactor
    least_squares: Solution | RankDeficiency
    n_dropped: int
    batches: tuple[Observations, ...] = ()  # one for each update; none if the rows are not kept
    keep_rows_hint: str = ""  # the remedy in the error for rows that are not kept
    sources: tuple[Provenance, ...] = ()  # the files that the rows came from
    notes: tuple[str, ...] = ()  # on changes to the rows or the columns, for headings
    full_design: Design | None = None  # with its aliased columns, if any were dropped
    alerts: tuple[str, ...] = ()  # notes that every output format must include
    is_from_model_file: bool = False
    initial_row_count: int | None = None  # N before the first update, if there was one

    @classmethod
    def from_observations(cls, observations: Observations) -> Design:
        rows = observations.rows
        design = cls.from_qr_factor(
            observations.encoder, compute_qr_factor(rows), rows, observations.n_dropped
        )
        sources = () if observations.source is None else (observations.source,)
        return replace(design, batches=(observations,), sources=sources)

    @classmethod
    def from_qr_factor(
        cls, encoder: Encoder, qr_factor: QRFactor, rows: RowSource | None, n_dropped: int
    ) -> Design:
        """Solve immediately, because iterative refinement reads `rows`, which may not be kept."""
        return cls(
            encoder, qr_factor, _solve_least_squares(encoder, qr_factor, rows, n_dropped), n_dropped
        )

    def replace_qr_factor(
        self, encoder: Encoder, qr_factor: QRFactor, rows: RowSource | None, n_dropped: int
    ) -> Design:
        """Return the design of `qr_factor`, solved, with the batches and metadata of this one."""
        least_squares = _solve_least_squares(encoder, qr_factor, rows, n_dropped)
        return replace(
            self,
            encoder=encoder,
            qr_factor=qr_factor,
            least_squares=least_squares,
            n_dropped=n_dropped,
        )

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return self.encoder.terms

    @property
    def n(self) -> int:
        return self.qr_factor.n

    @property
    def column_count(self) -> int:
        return self.qr_factor.column_count

    @property
    def has_solution(self) -> bool:
        return isinstance(self.least_squares, Solution)

    @property
    def solution(self) -> Solution:
        if isinstance(self.least_squares, RankDeficiency):
            raise CannotFitError(self.least_squares.cause, self.least_squares.remedy)
        return self.least_squares

    def require_maximum(self, sigma: float | None = None) -> Solution:
        """Return the solution if the MLE exists. Unless `sigma` is known, that needs N > D."""
        solution = self.solution
        if sigma is None:
            require_more_rows(self.n, self.column_count)
        return solution

    def has_maximum(self, sigma: float | None = None) -> bool:
        return self.has_solution and (sigma is not None or self.n > self.column_count)

    @property
    def refined_qr_factor(self) -> QRFactor:
        """The QR factor with θ̂ as its reference, if θ̂ exists, for accuracy in a close fit."""
        return self.solution.qr_factor if self.has_solution else self.qr_factor

    def get_qr_factor(self, prior: ResolvedPrior | None = None) -> QRFactor:
        """Return the QR factor for estimates that may be far from θ̂, as under a `prior`.

        It is the refined factor, unless the terms of Xθ̂ are much larger than y. Their cancellation
        would make residuals relative to θ̂ inaccurate. A flat `prior` requires a unique θ̂.
        """
        if prior is not None and not len(prior.rows):
            return self.solution.qr_factor
        qr_factor = self.refined_qr_factor
        may_cancel = self.has_solution and not (self.solution.is_exact and self.solution.dof)
        if may_cancel and self.solution.cancellation_ratio > _MAX_CANCELLATION:
            qr_factor = self.qr_factor
        if prior is None:
            return qr_factor
        # Where the prior dominates the data, θ̂ can be so large that the posterior mean is below
        # its rounding error. Those coefficients get a reference value of 0.
        sigma = prior.sigma.fixed_value or qr_factor.residual_scale
        prior_x, _ = prior.get_pseudo_observations(sigma)
        is_prior_dominant = compute_squared_norms(prior_x.T) > compute_squared_norms(qr_factor.x.T)
        return qr_factor.shift_reference(
            np.where(is_prior_dominant, 0.0, qr_factor.reference_theta)
        )

    @property
    def has_rows(self) -> bool:
        return bool(self.batches)

    @cached_property
    def observations(self) -> Observations:
        if not self.batches:
            raise InputError(f"This operation needs the rows in memory. {self.keep_rows_hint}")
        return concatenate_observations(self.batches)

    @property
    def rows(self) -> Rows:
        return self.observations.rows

    @property
    def residuals(self) -> Array:
        """The unweighted least-squares residuals y − Xθ̂."""
        solution, rows = self.solution, self.rows
        if solution.is_exact:
            return np.zeros(len(rows))
        if solution.rounding_error < 1e-13 * np.sqrt(solution.rss):
            return np.asarray(rows.y - rows.multiply(solution.theta))
        return extended_precision.compute_residuals(rows, *solution.extended_theta)

    @cached_property
    def clusters(self) -> Array:
        """Each row's cluster, numbered from 0."""
        codes, labels = pd.factorize(self.observations.clusters)
        if len(labels) < 2:
            raise InputError(
                "All the rows are in one cluster, so clustered errors cannot be estimated. Name a "
                "column with several groups, or use errors='HC3'."
            )
        return np.asarray(codes)

    @cached_property
    def cluster_count(self) -> int:
        return int(self.clusters.max()) + 1

    @cached_property
    def cluster_leverage(self) -> ClusterLeverage:
        basis = self.reorthonormalize(self.rows.compute_orthonormal_basis(self.solution.r_inverse))
        return ClusterLeverage.from_basis(basis, self.clusters)

    def reorthonormalize(self, basis: Array) -> Array:
        """Remove from Q = √W·X·R⁻¹ the rounding error that would swamp 1 − h at a high leverage."""
        if (
            self.solution.condition_number < _MAX_ORTHONORMAL_CONDITION
            and compute_squared_norms(basis).max() < 0.99
        ):
            return basis
        return np.asarray(basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ basis)).T)

    @property
    def is_weighted(self) -> bool:
        has_weights = any(batch.rows.weights is not None for batch in self.batches[-1:])
        return has_weights or self.qr_factor.log_weight_sum != 0

    @property
    def weights_name(self) -> str | None:
        default_name = "given" if self.is_weighted else None
        return getattr(self.encoder, "weights_column", None) or default_name

    @cached_property
    def max_leverage_row(self) -> Array | None:
        """The training row of highest leverage, if leverages exist and the rows are in memory."""
        if not (self.has_rows and self.has_solution):
            return None

        def search_blocks(rows: Rows) -> Array:
            return select_row(
                np.array([select_row(block.to_matrix()) for block in rows.iter_blocks()])
            )

        def select_row(x: Array) -> Array:
            return np.array(x[self.solution.compute_leverages(x).argmax()])

        return self.rows.reduce(search_blocks, lambda a, b: select_row(np.array([a, b])))

    def encode_rows(self, new: Data | None, weights: PerRow = None) -> NewRows:
        """Encode `new` or, if it is None, return the training rows."""
        if new is not None:
            return self.encoder.encode(new, weights)
        if weights is not None:
            raise InputError(
                "The fitted rows have their own weights. Give new rows, or no weights."
            )
        rows, labels = self.rows, self.observations.labels
        return NewRows(rows.x, rows.precisions, np.arange(self.n), self.n, rows.intercept, labels)

    def replace_response(self, y: Array) -> Design:
        """Return the design of the same rows with the response `y`."""
        return Design.from_observations(replace(self.observations, rows=replace(self.rows, y=y)))


def _solve_least_squares(
    encoder: Encoder, qr_factor: QRFactor, rows: RowSource | None, n_dropped: int
) -> Solution | RankDeficiency:
    try:
        return solve_least_squares(qr_factor, rows, encoder.terms)
    except CannotFitError as error:
        remedy = f"{error.remedy} {suggest_completing_rows(qr_factor.n, n_dropped)}"
        return RankDeficiency(error.cause, remedy.strip())
