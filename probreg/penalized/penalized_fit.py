"""Ridge and the lasso on real data: the path, a cross-validated α, and predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.design.encoders import Encoder
from probreg.design.observations import Observations, build_observations, format_row_count
from probreg.design.row_labels import read_labels
from probreg.errors import InputError, require_choice, require_count, require_seed
from probreg.io.columns import format_row_label
from probreg.io.conversion import to_table
from probreg.io.tables import Table
from probreg.linalg.arrays import Array, compute_squared_norms, make_read_only
from probreg.penalized.centered_problem import CenteredProblem
from probreg.penalized.cross_validation import Folds, cross_validate, select_alpha
from probreg.penalized.penalties import Penalty
from probreg.random_streams import create_rng
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(TabularResult):
    """Ridge or the lasso at each α that was tried, as `fit_penalised` returns it.

    Attributes
    ----------
    alpha : float
        The penalty that was chosen.
    table : DataFrame
        A row for each penalty: alpha, df, training_error, cv_error, cv_error_se.

    Examples
    --------
    >>> fit = pr.fit_penalised("STACKLOSS ~ .", pr.load_dataset("stackloss"), pr.Ridge([1, 1e6]))
    >>> fit.alpha
    1.0
    """

    penalty: Penalty
    alpha: float  # the selected value
    encoder: Encoder
    column_stds: Mapping[str, float]  # the standard deviation of each slope's column
    _theta: Array
    displayed_tables = ("coefficients",)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The columns term and estimate, at the chosen α."""
        return self._tables["coefficients"].copy()

    @property
    def path(self) -> pd.DataFrame:
        """The columns alpha, term and estimate, at every α."""
        return self._tables["path"].copy()

    def predict(self, new: Any) -> pd.DataFrame:
        """Predict the mean at the chosen α. A penalised fit has no valid standard interval.

        Parameters
        ----------
        new : frame, dict of columns, or list of dicts
            Needs the formula's predictors. The result keeps a frame's index.

        Returns
        -------
        DataFrame
            `row`, counted from 0, and `mean`, which is nan where a predictor is missing.

        Examples
        --------
        >>> data = pr.load_dataset("stackloss")
        >>> fit = pr.fit_penalised("STACKLOSS ~ .", data, pr.Ridge(10))
        >>> fit.predict(data.tail(2)).index.tolist()
        [19, 20]
        """
        rows = self.encoder.encode(new)
        mean = rows.expand_rows(rows.to_matrix() @ self._theta)
        return pd.DataFrame({"row": range(rows.row_count), "mean": mean}, index=rows.index)

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.penalized import plots

        name, tables = self.penalty.name, self._tables
        return {
            "path": partial(plots.plot_path, tables["path"], self.column_stds, name, self.alpha),
            "errors": partial(plots.plot_cross_validation, tables["penalties"], name, self.alpha),
        }


def fit_penalised(
    formula: str,
    data: Any,
    penalty: Penalty,
    *,
    weights: Any = None,
    folds: Any = 10,
    rule: str = "min",
    seed: int = 0,
) -> PenalisedFit:
    """Fit ridge or the lasso. Among several α, cross-validation chooses.

    Parameters
    ----------
    formula : str
        As for `fit`. It may have more columns than the data have rows.
    data : frame, dict of columns, or path
    penalty : Ridge or Lasso
        With one α, several, or none for a grid. On that grid the columns are standardised by
        default, so that the fit does not depend on their units.
    weights : str or array, optional
        Precisions (var = σ²/w), as a column's name or one for each row.
    folds : int, array or str, default 10
        Their number, a fold label for each row, or the name of a column of labels.
    rule : {"min", "1se"}
        Choose the minimum error, or the largest α within one standard error of it.
    seed : int, default 0
        For the random folds.

    Returns
    -------
    PenalisedFit
        With `alpha`, `coefficients`, `path`, `table` and `predict`.

    Examples
    --------
    >>> fit = pr.fit_penalised("STACKLOSS ~ .", pr.load_dataset("stackloss"), pr.Lasso())
    >>> fit.coefficients["term"].tolist()
    ['Intercept', 'AIRFLOW', 'WATERTEMP', 'ACIDCONC']
    """
    if not isinstance(penalty, Penalty):
        raise InputError(
            f"The penalty must be pr.Ridge(...) or pr.Lasso(...), not {penalty!r}. Those in "
            "pr.priors are priors, for fit and compare."
        )
    require_choice("rule", rule, ("min", "1se"))
    if penalty.standardize is None:
        penalty = replace(penalty, standardize=penalty.alphas is None and not penalty.is_single)
    table = to_table(data)
    if isinstance(folds, str):  # a column of labels is no predictor
        folds, table = read_labels(table, folds, "fold").array, table.drop_column(folds)
    observations = build_observations(formula, table, weights)
    if penalty.is_single:
        fold_split, problem = None, CenteredProblem.from_rows(observations.rows)
    else:
        labels = _assign_folds(folds, table, observations.positions, require_seed(seed))
        fold_split = Folds(observations.rows, labels)
        problem = fold_split.full_problem
    resolved_penalty = penalty.resolve_alphas(problem, len(observations.rows))
    theta = resolved_penalty.fit(problem)
    summary = _tabulate_penalties(resolved_penalty, problem, theta, fold_split)
    best_index = select_alpha(summary, rule)
    best_theta, terms = make_read_only(theta[0, best_index].copy()), observations.encoder.terms
    has_no_slopes = not best_theta[problem.intercept :].any()
    return PenalisedFit(
        f"{observations.encoder.description}  ({penalty.name})",
        {
            "penalties": summary,
            **_tabulate_coefficients(terms, summary["alpha"], theta[0], best_index),
        },
        _describe_selection(
            summary, best_index, observations, has_no_slopes, is_default_grid=penalty.alphas is None
        ),
        resolved_penalty,
        float(summary["alpha"][best_index]),
        observations.encoder,
        dict(zip(terms[problem.intercept :], problem.standardize().scale[0], strict=True)),
        best_theta,
        preamble=(*(table.source.describe() if table.source else ()), _describe_scaling(penalty)),
        _settings={"seed": seed, "rule": rule, "standardize": penalty.standardize},
    )


def _describe_scaling(penalty: Penalty) -> str:
    if penalty.standardize:
        return "α applies to standardised columns (standardize=True). Estimates are in your units."
    return "α applies to the columns in their own units (standardize=False)."


def _assign_folds(folds: Any, table: Table, row_indices: Array, seed: int) -> Array:
    """Return the fold of each fitted row, numbered from 0."""
    if np.ndim(folds) == 0:
        labels = create_rng(seed, "folds").permutation(len(row_indices)) % require_count(
            "folds", folds, 2
        )
    elif np.shape(folds) == (table.row_count,):
        labels = pd.factorize(read_labels(table, folds, "fold").iloc[row_indices])[0]
    else:
        raise InputError(
            f"folds must be an integer, or a label for each of {table.row_count} rows."
        )
    if labels.min() < 0:
        row = format_row_label(row_indices[labels.argmin()], table.index)
        raise InputError(f"The fold label is missing in {row}. Give it one, or remove that row.")
    if labels.max() < 1:
        raise InputError("Cross-validation needs at least two folds. Add rows, or give one alpha.")
    return np.asarray(labels)


def _tabulate_penalties(
    penalty: Penalty, problem: CenteredProblem, theta: Array, folds: Folds | None
) -> pd.DataFrame:
    cv_error, cv_error_se = (np.nan, np.nan) if folds is None else cross_validate(folds, penalty)
    rss = compute_squared_norms(problem.compute_residuals(theta[..., problem.intercept :]))[0]
    columns = {
        "alpha": penalty.alphas,
        "df": penalty.compute_dof(problem, theta)[0],
        "training_error": rss / problem.total_weight[0],
        "cv_error": cv_error,
        "cv_error_se": cv_error_se,
    }
    return pd.DataFrame(columns)


def _tabulate_coefficients(
    terms: Sequence[str], alphas: pd.Series, theta: Array, best_index: int
) -> dict[str, pd.DataFrame]:
    names = pd.Index(terms)
    path = {
        "alpha": np.repeat(alphas.to_numpy(), len(names)),
        "term": names.take(np.tile(np.arange(len(names)), len(alphas))),
        "estimate": theta.ravel(),
    }
    coefficients = {"term": names, "estimate": theta[best_index]}
    return {"coefficients": pd.DataFrame(coefficients), "path": pd.DataFrame(path)}


def _describe_selection(
    summary: pd.DataFrame,
    best_index: int,
    observations: Observations,
    has_no_slopes: bool,
    is_default_grid: bool,
) -> tuple[str, ...]:
    row, alphas = summary.iloc[best_index], summary["alpha"]
    rows = format_row_count(len(observations.rows), observations.n_dropped)
    notes = [f"N = {rows}. α = {row['alpha']:.4g} leaves {row['df']:.3g} effective coefficients."]
    if len(summary) == 1:
        return tuple(notes)
    notes.append(
        f"Cross-validation chose it from {len(summary)}, with a mean squared error of "
        f"{row['cv_error']:.4g} ± {row['cv_error_se']:.2g}."
    )
    if has_no_slopes:
        notes.append("It sets every slope to 0, as any larger α would.")
    elif is_default_grid and row["alpha"] == alphas.min():
        notes.append("A penalty does not help here: this α is too small to have an effect.")
    elif is_default_grid and row["alpha"] == alphas.max():
        notes.append("The predictors do not help here: this α shrinks every slope to almost 0.")
    elif row["alpha"] > 0 and row["alpha"] in (alphas.min(), alphas.max()):
        notes.append("This α is at the edge of the grid, so the optimum may lie outside it.")
    return tuple(notes)
