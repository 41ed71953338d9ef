"""Ridge and the lasso, with scikit-learn's objectives and an unpenalised intercept."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy  # which loads a subpackage on first use

from probreg import limits
from probreg.errors import InputError, require_count, require_number
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.penalized.centered_problem import CenteredProblem

_MIN_GRID_SIZE = 60
_MAX_EXTRA_DECADES = 40  # by which the default grid may be extended downwards
# In units of σ²: a shift of the coefficients by a tenth of a standard error.
_NEGLIGIBLE_EXCESS_RSS = 0.01
_SATURATED_DF_RATIO = 0.95  # degrees of freedom / N at which the fit almost interpolates
_MIN_SINGULAR_VALUE_RATIO = 1e-5  # relative to the largest singular value; XᵀX squares this


@dataclass(frozen=True)
class Penalty(ABC):
    """The base class of ridge and the lasso: the alphas, column scaling and the default grid."""

    alphas: Any = None
    standardize: bool | None = None
    name: ClassVar[str]
    _alphas_per_decade: ClassVar[int]  # values of α in the default grid

    def __post_init__(self) -> None:
        if self.alphas is None:
            return
        require_count("The number of alphas", np.size(self.alphas), 1, limits.PENALTIES)
        alphas = tuple(require_number("alpha", alpha) for alpha in np.ravel(self.alphas).tolist())
        if min(alphas) < 0:
            raise InputError(f"alpha cannot be negative, but {min(alphas):g} was given.")
        object.__setattr__(self, "alphas", alphas)

    @property
    def is_single(self) -> bool:
        """Whether there is exactly one α, so that cross-validation is unnecessary."""
        return self.alphas is not None and len(self.alphas) == 1

    def resolve_alphas(self, problem: CenteredProblem, n: int) -> Self:
        """Return this penalty with explicit alphas, for one design of `n` rows."""
        if self.alphas is not None:
            return self
        scaled = self._scale_columns(problem)
        if not scaled.x.any():
            raise InputError(f"No predictor varies, so {self.name} has nothing to shrink. Add one.")
        return replace(self, alphas=self._build_grid(scaled, n))

    def _build_grid(self, problem: CenteredProblem, n: int) -> Array:
        """Return a log-spaced grid, from an α that removes the slopes to one with negligible
        effect.

        A plateau in the error is no stopping rule: the error is also constant between the α at
        which a column in large units enters and the α at which the next one does.
        """
        min_alpha, max_alpha = self._compute_alpha_range(problem)
        for _ in range(_MAX_EXTRA_DECADES):
            if self._is_unpenalized_limit(problem, n, min_alpha, max_alpha):
                break
            min_alpha /= 10
        alpha_count = round(self._alphas_per_decade * np.log10(max_alpha / min_alpha))
        return np.geomspace(min_alpha, max_alpha, max(alpha_count, _MIN_GRID_SIZE))

    def _is_unpenalized_limit(
        self, problem: CenteredProblem, n: int, alpha: float, max_alpha: float
    ) -> bool:
        """Return whether the fit at `alpha` almost equals least squares, or almost interpolates."""
        alphas = np.geomspace(alpha, max_alpha, 2 + int(3 * np.log10(max_alpha / alpha)))
        slopes = self._solve_slopes(problem, alphas)[:, :1]
        df = self._compute_slope_df(problem, slopes, alphas[:1]) + problem.intercept
        if (df >= _SATURATED_DF_RATIO * n).all():  # this avoids the SVD when P > N
            return True
        left, values, _ = (part[0] for part in problem.standardize().svd)
        residuals = problem.compute_residuals(slopes)
        excess_rss = compute_squared_norms(
            residuals @ left[:, values > _MIN_SINGULAR_VALUE_RATIO * values[0]]
        )
        sigma2 = compute_squared_norms(residuals) / np.maximum(n - df, 1)
        rounding_error = 1e-20 * compute_squared_norms(problem.y)[:, None]
        return bool(
            (
                (excess_rss <= _NEGLIGIBLE_EXCESS_RSS * sigma2 + rounding_error)
                | (df >= _SATURATED_DF_RATIO * n)
            ).all()
        )

    def fit(self, problem: CenteredProblem) -> Array:
        """Return θ, with shape (responses, alphas, D)."""
        scaled, alphas = self._scale_columns(problem), np.array(self.alphas)
        if not scaled.x.shape[-1]:
            return scaled.to_theta(np.empty((len(scaled.y), len(alphas), 0)))
        if alphas.min() == 0:
            _require_full_rank(problem)
        return scaled.to_theta(self._solve_slopes(scaled, alphas))

    def compute_dof(self, problem: CenteredProblem, theta: Array) -> Array:
        """Return the effective number of coefficients, intercept included, for θ from `fit`."""
        slopes, alphas = theta[..., problem.intercept :], np.array(self.alphas)
        return np.asarray(
            self._compute_slope_df(self._scale_columns(problem), slopes, alphas) + problem.intercept
        )

    def _scale_columns(self, problem: CenteredProblem) -> CenteredProblem:
        return problem.standardize() if self.standardize else problem

    @abstractmethod
    def _compute_alpha_range(self, problem: CenteredProblem) -> tuple[float, float]:
        """Return the minimum and maximum α of the default grid, before it is extended."""

    @abstractmethod
    def _solve_slopes(self, problem: CenteredProblem, alphas: Array) -> Array: ...

    @abstractmethod
    def _compute_slope_df(
        self, problem: CenteredProblem, slopes: Array, alphas: Array
    ) -> Array: ...


@dataclass(frozen=True)
class Ridge(Penalty):
    """The penalty that minimises RSS + α‖w‖², for `fit_penalised` and `bias_variance`.

    Parameters
    ----------
    alphas : float or list of float, optional
        By default, a grid that runs from almost no slopes down to almost no penalty.
    standardize : bool, optional
        Penalise columns of unit standard deviation (divisor N), as glmnet does. By default that is
        done only when `fit_penalised` finds α itself, so a penalty that you give applies to the
        columns as they are. Coefficients are reported in your units either way.
    df : float, optional
        In place of `alphas`: the degrees of freedom to leave the slopes.

    Examples
    --------
    >>> fit = pr.fit_penalised("STACKLOSS ~ .", pr.load_dataset("stackloss"), pr.Ridge(df=2))
    >>> fit.table["df"].round(6).item()  # with the intercept
    3.0
    """

    df: float | None = None
    name: ClassVar[str] = "ridge"
    _alphas_per_decade: ClassVar[int] = 5

    @property
    def is_single(self) -> bool:
        return self.df is not None or super().is_single

    def _compute_alpha_range(self, problem: CenteredProblem) -> tuple[float, float]:
        squares = _get_squared_singular_values(problem)
        return squares[-1] / 1e3, squares[0] * 1e2

    def _build_grid(self, problem: CenteredProblem, n: int) -> Array:
        if self.df is None:
            return super()._build_grid(problem, n)
        squares = _get_squared_singular_values(problem)
        target_df = require_number("df", self.df, 1e-6, len(squares) - 1e-6)

        def compute_df_excess(log_alpha: float) -> float:
            return float(np.sum(squares / (squares + np.exp(log_alpha)))) - target_df

        bracket = np.log(squares[[-1, 0]]) + np.array([-30, 30])
        return np.exp([scipy.optimize.brentq(compute_df_excess, *bracket, xtol=1e-13)])

    def resolve_alphas(self, problem: CenteredProblem, n: int) -> Ridge:
        if self.df is not None and self.alphas is not None:
            raise InputError("Pass either alphas or df to Ridge, not both.")
        return replace(super().resolve_alphas(problem, n), df=None)

    def _solve_slopes(self, problem: CenteredProblem, alphas: Array) -> Array:
        left, values, right = problem.svd
        gains = values[:, None] / (values[:, None] ** 2 + alphas[:, None])
        shrunk = problem.project(left)[:, None] * gains
        if len(right) > 1:
            return np.asarray(shrunk @ right)
        return np.asarray(np.tensordot(shrunk, right[0], axes=1))

    def _compute_slope_df(self, problem: CenteredProblem, slopes: Array, alphas: Array) -> Array:
        squares = problem.svd[1][:, None] ** 2
        shrinkage_factors = squares / (squares + alphas[:, None])
        return np.broadcast_to(shrinkage_factors.sum(axis=-1), slopes.shape[:2])


@dataclass(frozen=True)
class Lasso(Penalty):
    """The penalty that minimises RSS/2N + α‖w‖₁, for `fit_penalised` and `bias_variance`.

    Parameters
    ----------
    alphas : float or list of float, optional
        By default, a grid that runs from no slopes down to almost no penalty.
    standardize : bool, optional
        Penalise columns of unit standard deviation (divisor N), as glmnet does. By default that is
        done only when `fit_penalised` finds α itself, so a penalty that you give applies to the
        columns as they are. Coefficients are reported in your units either way.

    Examples
    --------
    >>> fit = pr.fit_penalised("STACKLOSS ~ .", pr.load_dataset("stackloss"), pr.Lasso(20))
    >>> fit.coefficients.query("estimate != 0")["term"].tolist()
    ['Intercept', 'AIRFLOW']
    """

    name: ClassVar[str] = "lasso"
    _alphas_per_decade: ClassVar[int] = 20

    def _compute_alpha_range(self, problem: CenteredProblem) -> tuple[float, float]:
        max_alpha = np.abs(problem.project(problem.x)).max() / problem.total_weight[0] or 1.0
        return max_alpha / 1e3, max_alpha

    def _solve_slopes(self, problem: CenteredProblem, alphas: Array) -> Array:
        from probreg.penalized.lasso import solve_paths

        descending_order = np.argsort(-alphas)
        rss_alphas = np.outer(
            np.broadcast_to(problem.total_weight, len(problem.y)), alphas[descending_order]
        )
        correlations = np.ascontiguousarray(problem.project(problem.x))
        slopes = solve_paths(problem.x, problem.y, correlations, rss_alphas)[
            :, np.argsort(descending_order)
        ]
        if np.isnan(slopes).any():
            raise InputError(
                "The lasso did not converge: the columns are too nearly dependent for so small a "
                "penalty. Raise the smallest alpha, or use poly() in place of raw powers."
            )
        return slopes

    def _compute_slope_df(self, problem: CenteredProblem, slopes: Array, alphas: Array) -> Array:
        return np.asarray(np.count_nonzero(slopes, axis=-1))


LEAST_SQUARES = Ridge(0.0, standardize=True)


def _get_squared_singular_values(problem: CenteredProblem) -> Array:
    return np.asarray(problem.svd[1][0, : problem.ranks[0]] ** 2)


def _require_full_rank(problem: CenteredProblem) -> None:
    if (problem.ranks < problem.x.shape[2]).any():
        raise InputError(
            "Without a penalty the fit is not unique, because the columns of a training design "
            "are linearly dependent or outnumber its rows. Use an alpha above 0, fewer terms or "
            "more rows."
        )
