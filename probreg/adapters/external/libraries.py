"""The statistics of scikit-learn regressors and of statsmodels results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from probreg.adapters.external.estimator_output import EstimatorError, extract_statsmodels_entries
from probreg.design.design import Design
from probreg.errors import quote_names
from probreg.linalg.arrays import Array

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from statsmodels.base.model import Results

_REFIT_REMEDY = "To refit other data, give a function such as `lambda X, y: sm.OLS(y, X).fit()`."


def is_regressor(value: object) -> bool:
    methods = ("fit", "predict", "get_params")
    return not isinstance(value, type) and all(hasattr(value, name) for name in methods)


def predict_with_clone(
    regressor: BaseEstimator,
    x: Array,
    y: Array,
    weights: Array | None,
    new_x: Array,
    intercept: bool,
    rng: np.random.Generator,
) -> Array:
    """Fit a clone to copies of the data, seeding it where it is not, and predict at `new_x`.

    With `intercept`, the first column of `x` and `new_x` is constant. The regressor gets that
    column only if it would otherwise have no intercept.
    """
    from sklearn.base import clone

    parameters = regressor.get_params()
    unseeded_keys = [
        key for key, value in parameters.items() if key.endswith("random_state") and value is None
    ]
    model = clone(regressor).set_params(**{key: int(rng.integers(2**31)) for key in unseeded_keys})
    first_column = int(intercept and _has_own_intercept(parameters))
    fit_options = {} if weights is None else {_find_weight_keyword(model): weights.copy()}
    model.fit(x[:, first_column:].copy(), y.copy(), **fit_options)
    return np.ravel(model.predict(new_x[:, first_column:].copy())).astype(float)


def _has_own_intercept(parameters: Mapping[str, object]) -> bool:
    """`parameters` include those of the steps of a pipeline, which may add a column of ones."""
    is_disabled = any(
        key.endswith("fit_intercept") and not value for key, value in parameters.items()
    )
    return not is_disabled or any(
        key.endswith("include_bias") and value for key, value in parameters.items()
    )


def _find_weight_keyword(regressor: BaseEstimator) -> str:
    """Return the keyword under which `fit` passes weights on to the final regressor."""
    from sklearn.utils.validation import has_fit_parameter

    if has_fit_parameter(regressor, "sample_weight"):
        return "sample_weight"
    if steps := getattr(regressor, "steps", None):
        name, final_step = steps[-1]
        return f"{name}__{_find_weight_keyword(final_step)}"
    for attribute in ("estimator", "regressor"):  # a search, or a transform of the response
        if (wrapped_regressor := getattr(regressor, attribute, None)) is not None:
            return _find_weight_keyword(wrapped_regressor)
    raise EstimatorError(
        f"{type(regressor).__name__}.fit takes no sample_weight",
        "Use a regressor that does, or leave the weights out.",
    )


def fit_regressor(regressor: object, design: Design, rng: np.random.Generator) -> dict[str, Array]:
    """Recover θ from the predictions, so that it is in X's units even if a pipeline rescales."""
    rows, x = design.rows, design.rows.to_matrix()
    fitted = predict_with_clone(regressor, x, rows.y, rows.weights, x, rows.intercept, rng)
    projection = design.replace_response(fitted).solution
    if np.sqrt(projection.rss) > 1e-6 * np.linalg.norm(design.rows.whiten(fitted)):
        raise EstimatorError(
            "Its predictions are not linear in the formula's columns, so it has no coefficients",
            "pr.bias_variance takes any regressor. If the formula has no intercept, set "
            "fit_intercept=False.",
        )
    return {"theta": projection.theta}


def read_statsmodels_result(result: Results, design: Design) -> dict[str, Array]:
    """Return its statistics in the order of the terms. Raise if it was fitted to other data."""
    model, rows = result.model, design.rows
    if len(model.endog) != design.n:
        raise EstimatorError(
            f"It was fitted to other rows: {len(model.endog):,}, against {design.n:,} here",
            f"Fit both to the same data. {_REFIT_REMEDY}",
        )
    order = _match_columns(list(model.exog_names), np.asarray(model.exog, float), design)
    result_data = np.column_stack([model.exog[:, order], model.endog]).astype(float)
    design_data = np.column_stack([rows.to_matrix(), rows.y])
    if not _has_same_gram(result_data, design_data):
        pairs = zip(
            [*design.terms, design.encoder.response], result_data.T, design_data.T, strict=True
        )
        differing_names = [name for name, a, b in pairs if not _has_same_values(a, b)]
        reason = (
            f"the values of {quote_names(differing_names)} differ"
            if differing_names
            else "their pairing differs"
        )
        raise EstimatorError(f"It was fitted to other rows: {reason}", _REFIT_REMEDY)
    if hasattr(model, "wexog"):
        whitened_data = np.column_stack([model.wexog[:, order], model.wendog])
        if not _has_same_gram(whitened_data, rows.whiten(design_data)):
            raise EstimatorError(
                "It was fitted with other weights", "Give the same ones as weights=."
            )
    statistics = {
        name: np.asarray(value) for name, value in extract_statsmodels_entries(result).items()
    }
    statistics["theta"] = statistics["theta"][order]
    if "covariance" in statistics:
        statistics["covariance"] = statistics["covariance"][np.ix_(order, order)]
    if "loglik" in statistics:  # convert to that of the whitened rows, which a function returns
        statistics["loglik"] = statistics["loglik"] - design.qr_factor.log_weight_sum / 2
    return statistics


def _match_columns(names: list[str], exog: Array, design: Design) -> list[int]:
    """Return each term's index in `exog`: by name, or by value, since term names can differ."""
    order = []
    for term, column in zip(design.terms, design.rows.to_matrix().T, strict=True):
        if term in names:
            order.append(names.index(term))
            continue
        order += [
            j for j, exog_column in enumerate(exog.T) if np.allclose(exog_column, column, 1e-9, 0)
        ][:1]
    if sorted(order) != list(range(len(names))) or len(order) != design.column_count:
        raise EstimatorError(
            f"Its terms are {quote_names(names)}, but the formula's are "
            f"{quote_names(design.terms)}",
            "Fit the same model to the same rows, with the same baseline levels.",
        )
    return order


def _has_same_values(a: Array, b: Array) -> bool:
    return np.allclose(np.sort(a), np.sort(b), rtol=1e-9, atol=0)


def _has_same_gram(a: Array, b: Array) -> bool:
    """Whether AᵀA = BᵀB, so that least squares agrees on both, in any order of the rows."""
    norms = np.linalg.norm(b, axis=0)
    return bool((np.abs(a.T @ a - b.T @ b) <= 1e-11 * np.outer(norms, norms)).all())
