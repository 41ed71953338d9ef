"""K-fold cross-validation of ridge or the lasso, and the choice of α."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pandas as pd

from probreg.linalg.arrays import Array
from probreg.linalg.rows import Rows
from probreg.parallel import map_threads
from probreg.penalized.centered_problem import CenteredProblem, RowSummary
from probreg.penalized.penalties import Penalty, Ridge
from probreg.progress import track_progress


class Folds:
    """Rows split by fold `labels`, numbered from 0. `full_problem` uses all rows."""

    def __init__(self, rows: Rows, labels: Array) -> None:
        self.rows, self.labels, self.count = rows, labels, int(labels.max()) + 1
        self._summaries: list[RowSummary] = []
        if len(rows) < self.count * rows.column_count or rows.x.size < 2**14:
            self.full_problem = CenteredProblem.from_rows(rows)
            return
        # Large folds are each factorized once. The training set of a fold merges the cumulative
        # summaries of the folds before it and of those after it.
        self._summaries = list(map_threads(self._summarize_fold, range(self.count)))
        self._prefix_summaries = list(accumulate(self._summaries, RowSummary.merge))
        self._suffix_summaries = list(accumulate(self._summaries[:0:-1], RowSummary.merge))[::-1]
        self.full_problem = CenteredProblem.from_summary(self._prefix_summaries[-1])

    def _summarize_fold(self, fold: int) -> RowSummary:
        return RowSummary.from_rows(self.rows[self.labels == fold])

    def _merge_training_folds(self, fold: int) -> RowSummary:
        if fold == 0:
            return self._suffix_summaries[0]
        if fold == self.count - 1:
            return self._prefix_summaries[fold - 1]
        return self._prefix_summaries[fold - 1].merge(self._suffix_summaries[fold])

    def iter_test_rss(self, penalty: Penalty) -> Iterator[Array]:
        """Yield each fold's Σw(y − ŷ)² at each α, for the fit to the other folds."""
        rows = self.rows
        if isinstance(penalty, Ridge) and not penalty.standardize and len(rows) < rows.column_count:
            rows = self._rotate_rows()

        def evaluate_on_summaries(fold: int) -> Array:
            theta = penalty.fit(CenteredProblem.from_summary(self._merge_training_folds(fold)))[0]
            return self._summaries[fold].compute_rss(theta)

        def evaluate_on_rows(fold: int) -> Array:
            theta = penalty.fit(CenteredProblem.from_rows(rows[self.labels != fold]))[0]
            return _compute_rss(rows[self.labels == fold], theta)

        return map_threads(
            evaluate_on_summaries if self._summaries else evaluate_on_rows, range(self.count)
        )

    def _rotate_rows(self) -> Rows:
        """Return the rows in principal-component coordinates, which have at most N columns.

        Ridge predictions are invariant under this rotation.
        """
        left, values, _ = (part[0] for part in self.full_problem.svd)
        # Centering makes the last singular value 0.
        component_count = len(values) - self.rows.intercept
        x = (
            left[:, :component_count]
            * values[:component_count]
            / np.sqrt(self.rows.precisions)[:, None]
        )
        return replace(self.rows, x=x)


def _compute_rss(rows: Rows, theta: Array) -> Array:
    """Return Σw(y − Xθ)² for each row of `theta`."""
    return np.asarray(
        sum(
            (block.y - theta @ block.to_matrix().T) ** 2 @ block.precisions
            for block in rows.iter_blocks()
        )
    )


def cross_validate(folds: Folds, penalty: Penalty) -> tuple[Array, Array]:
    """Return the mean of the folds' mean squared errors at each α, and its standard error."""
    test_rss = []
    with track_progress("Cross-validating", folds.count) as advance:
        for fold_rss in folds.iter_test_rss(penalty):
            test_rss.append(fold_rss)
            advance(1)
    # One normalizer for all folds, so that weights apply between folds as they do within one.
    fold_sizes = np.bincount(folds.labels)
    mean_weight = np.mean(np.bincount(folds.labels, folds.rows.precisions) / fold_sizes)
    errors = np.transpose(test_rss) / fold_sizes / mean_weight
    return errors.mean(axis=1), errors.std(axis=1, ddof=1) / np.sqrt(folds.count)


def select_alpha(summary: pd.DataFrame, rule: str) -> int:
    """Return the index of the largest α whose `cv_error` satisfies the "min" or "1se" rule."""
    if len(summary) == 1:
        return 0
    best = summary.loc[summary["cv_error"].idxmin()]
    max_error = best["cv_error"] + (best["cv_error_se"] if rule == "1se" else 0.0)
    return int(summary["alpha"].where(summary["cv_error"] <= max_error).argmax())
