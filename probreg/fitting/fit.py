"""The entry points: `fit` and `fit_arrays` for one back end, and `compare` for several."""

from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from probreg.adapters.backend_fit import fit_backend
from probreg.adapters.base import Backend
from probreg.adapters.options import BACKENDS, FitOptions
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.arrays import build_array_design
from probreg.design.builder import build_design
from probreg.design.design import Data, PerRow
from probreg.fitting.comparison import Comparison, compare_design
from probreg.fitting.fit_result import Fit
from probreg.priors import Prior


def fit(
    formula: str,
    data: Data,
    *,
    backend: str | Backend | Callable[..., object],
    prior: Prior | str | None = None,
    sigma: float | None = None,
    errors: str | None = None,
    cluster: PerRow = None,
    weights: PerRow = None,
    level: float = 0.95,
    seed: int = 0,
    **sampler: object,
) -> Fit:
    """Fit `formula` with one back end.

    Parameters
    ----------
    formula : str
        As in R: "y ~ x + group".
    data : frame, dict of columns, or path
        A pandas, Polars, Arrow or Dask frame. Incomplete rows are dropped and counted.
    backend : {"mle", "ols", "pymc", "exact"}
        There is no default, because the intervals differ. Your own function of (X, y) or a
        scikit-learn regressor will do too.
    prior : Prior or str, optional
        For "pymc" and "exact". By default flat on θ and on ln σ. Under a proper prior any number
        of rows will do.
    sigma : float, optional
        The standard deviation of the noise, if it is known. Intervals are then z intervals.
    errors : {"HC0", "HC1", "HC2", "HC3", "CR1", "CR2"}, optional
        For "mle" and "ols": standard errors that do not assume equal variance. CR1 and CR2 need
        `cluster`.
    cluster : str or array, optional
        A column's name, or a label for each row: errors that allow correlation within a group.
        They are CR2 unless `errors` says CR1. A row with no label is dropped.
    weights : str or array, optional
        Precisions (var = σ²/w), as a column's name or one for each row.
    level : float
        The probability of every interval.
    seed : int
        Makes the draws reproducible.
    **sampler
        For "pymc": draws, tune, chains, target_accept, and likelihood ("auto", "rows", "factor").

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="ols")
    >>> fit.coefficients["estimate"].round(2).tolist()
    [-44.13, 1.02]
    """
    options = FitOptions.from_arguments(
        [backend],
        prior,
        level,
        seed,
        sampler,
        sigma=sigma,
        errors=errors,
        cluster=cluster,
        caller=fit,
    )
    design = build_design(formula, data, weights, cluster)
    design = drop_aliased_columns(design, options.prior, options.sigma)
    return Fit.from_backend_fit(fit_backend(options, design, *options.backends))


def fit_arrays(
    X: ArrayLike,
    y: ArrayLike,
    *,
    backend: str | Backend | Callable[..., object],
    intercept: bool = True,
    keep_rows: bool = False,
    prior: Prior | str | None = None,
    sigma: float | None = None,
    errors: str | None = None,
    cluster: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    level: float = 0.95,
    seed: int = 0,
    **sampler: object,
) -> Fit:
    """Like `fit`, for arrays. The terms are x1, x2, ..., or X's column names.

    Parameters
    ----------
    X : array of shape (N, P)
        The predictors, without a column of ones.
    y : array of shape (N,)
    intercept : bool
        Whether to add a column of ones.
    keep_rows : bool
        A large X is not copied unless this is set. Residuals and leverages need it.
    backend, prior, sigma, errors, cluster, weights, level, seed, **sampler
        As for `fit`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit = pr.fit_arrays([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8], backend="mle")
    >>> fit.coefficients["estimate"].round(2).tolist()
    [0.15, 0.94]
    """
    options = FitOptions.from_arguments(
        [backend],
        prior,
        level,
        seed,
        sampler,
        sigma=sigma,
        errors=errors,
        cluster=cluster,
        caller=fit_arrays,
    )
    [resolved_backend] = options.backends
    needs_rows = (
        keep_rows or resolved_backend.needs_rows or options.sampler_settings.likelihood == "rows"
    )
    design = build_array_design(
        X, y, weights, bool(intercept), needs_rows or bool(options.errors), cluster
    )
    return Fit.from_backend_fit(fit_backend(options, design, resolved_backend))


def compare(
    formula: str,
    data: Data,
    *,
    prior: Prior | str | None = None,
    sigma: float | None = None,
    errors: str | None = None,
    cluster: PerRow = None,
    weights: PerRow = None,
    level: float = 0.95,
    seed: int = 0,
    backends: str | Sequence[object] = tuple(BACKENDS),
    new: Data | None = None,
    **sampler: object,
) -> Comparison:
    """Fit `formula` with each back end, and account for every difference between them.

    A back end whose estimates do not exist for these data, such as least squares on too few rows
    or the posterior of an exact fit, is omitted, and the comparison states why.

    Parameters
    ----------
    formula : str
        As in R: "y ~ x + group".
    data : frame, dict of columns, or path
    backends : list
        Some of "mle", "ols", "pymc" and "exact", and any functions of (X, y), statsmodels results
        or scikit-learn regressors of your own.
    new : frame or dict of columns, optional
        Rows whose predictions become part of the display and the exports.
    prior, sigma, errors, cluster, weights, level, seed, **sampler
        As for `pr.fit`. Each goes to the back ends that take it.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss")).ok
    True
    """
    options = FitOptions.from_arguments(
        backends,
        prior,
        level,
        seed,
        sampler,
        sigma=sigma,
        errors=errors,
        cluster=cluster,
        caller=compare,
    )
    return compare_design(build_design(formula, data, weights, cluster), options, new)
