"""statsmodels results for the user's own columns and rows, which agree with the fit's tables."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy  # type: ignore[import-untyped]
from statsmodels.base.data import PandasData
from statsmodels.formula._manager import FormulaManager
from statsmodels.regression._prediction import PredictionResults
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)
from statsmodels.stats.contrast import ContrastResults

from probreg.adapters.frequentist import FrequentistAdapter
from probreg.adapters.linear_combination import ConfidenceDistribution
from probreg.adapters.ols_standardized import StandardizedFit, build_results
from probreg.adapters.robust_covariance import describe_errors
from probreg.design.design import Data, Design
from probreg.design.encoders import Encoder
from probreg.design.terms import list_terms
from probreg.linalg.arrays import Array


class NamedResults(RegressionResultsWrapper):  # type: ignore[misc]
    """As for a model made from a formula, a frame of new rows is matched to it by name."""

    def __init__(self, results: RegressionResults, encoder: Encoder) -> None:
        super().__init__(results)
        self._encoder = encoder

    def predict(
        self, exog: Data = None, transform: bool = True, *args: object, **kwargs: object
    ) -> object:
        return self._results.predict(self._encode(exog, transform)[0], False, *args, **kwargs)

    def get_prediction(
        self, exog: Data = None, transform: bool = True, weights: object = None, **kwargs: object
    ) -> object:
        """The weights default to those that `Fit.predict` uses."""
        matrix, default_weights = self._encode(exog, transform)
        prediction = self._results.get_prediction(matrix, False, **kwargs)
        # statsmodels' own argument rejects exactly as many weights as there are columns.
        weights = np.asarray(default_weights if weights is None else weights, dtype=float)
        prediction.var_resid = prediction.var_resid / weights
        return prediction

    def conf_int(self, *args: object, **kwargs: object) -> object:
        """The inherited wrapper would bypass the override in `_RobustResults`."""
        return self.model.data.wrap_output(self._results.conf_int(*args, **kwargs), "columns")

    def _encode(self, exog: Data, transform: bool) -> tuple[Data, Array | float]:
        """Return the design rows for `exog`, and their weights."""
        terms = list(self._encoder.terms)
        if exog is None:
            return self.model.data.orig_exog, self.model.weights
        if isinstance(exog, pd.DataFrame) and set(terms) <= set(exog.columns):
            weights_column = getattr(self._encoder, "weights_column", None)
            return exog[terms], exog.get(weights_column, 1.0)
        if not transform or not (hasattr(exog, "columns") or isinstance(exog, dict | pd.Series)):
            return exog, 1.0
        rows = self._encoder.encode(exog)
        return pd.DataFrame(
            rows.expand_rows(rows.to_matrix()), rows.index, terms
        ), rows.expand_rows(rows.weights)


class _RobustResults(RegressionResults):  # type: ignore[misc]
    """Takes its inference from the fit.

    statsmodels has one value for all degrees of freedom, and gives a finite error to a quantity
    that is determined by one row or cluster.
    """

    adapter: FrequentistAdapter

    @cached_property
    def bse(self) -> Array:
        return np.sqrt(self.adapter.coefficients.variance)

    @cached_property
    def pvalues(self) -> Array:
        return self.adapter.coefficients.compute_tests()["p_value"]

    def conf_int(self, alpha: float = 0.05, cols: Any = None) -> Array:
        limits = np.column_stack(self.adapter.coefficients.compute_interval(1 - alpha))
        return limits if cols is None else limits[cols]

    def t_test(self, r_matrix: object, cov_p: object = None, use_t: bool | None = None) -> object:
        if cov_p is not None or use_t is False:
            return super().t_test(r_matrix, cov_p, use_t)
        confidence, null_values = self._evaluate_constraints(r_matrix)
        effect, errors = confidence.estimate, np.sqrt(confidence.variance)
        statistics = (effect - null_values) / errors
        return ContrastResults(effect=effect, t=statistics, sd=errors, df_denom=confidence.dof)

    def wald_test(
        self,
        r_matrix: object,
        cov_p: object = None,
        invcov: object = None,
        use_f: bool | None = None,
        **options: object,
    ) -> object:
        if cov_p is not None or invcov is not None or use_f is False:
            return super().wald_test(r_matrix, cov_p, invcov, use_f, **options)
        confidence, null_values = self._evaluate_constraints(r_matrix)
        test = confidence.shift(-null_values).compute_joint_test()
        return ContrastResults(F=test.statistic, df_num=test.df, df_denom=test.dof)

    def get_prediction(self, exog: Data, transform: bool, **options: object) -> object:
        prediction = super().get_prediction(exog, transform, **options)
        rows = np.reshape(np.asarray(exog, dtype=float), (len(prediction.predicted), -1))
        return _RobustPrediction(self.adapter.estimate_combination(rows), prediction)

    def _evaluate_constraints(self, r_matrix: object) -> tuple[ConfidenceDistribution, Array]:
        constraints = FormulaManager().get_linear_constraints(r_matrix, self.model.exog_names)
        rows, null_values = constraints.constraint_matrix, constraints.constraint_values
        return self.adapter.estimate_combination(np.asarray(rows)), np.ravel(null_values)


class _RobustOLSResults(_RobustResults, OLSResults):  # type: ignore[misc]
    """With the methods that only unweighted results have."""


class _RobustPrediction(PredictionResults):  # type: ignore[misc]
    """The mean's interval has the robust degrees of freedom, and a new observation's N − D."""

    def __init__(self, mean: ConfidenceDistribution, prediction: PredictionResults) -> None:
        super().__init__(
            prediction.predicted,
            mean.variance,
            prediction.var_resid,
            prediction.df,
            "t",
            prediction.row_labels,
        )
        self._mean_dof = mean.dof

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Any:
        self.dist_args = (self.df if obs else self._mean_dof,)
        return super().conf_int(obs, alpha)


class _DataWithTerms(PandasData):  # type: ignore[misc]
    """Tells anova_lm each term's columns. That is built on demand, since it cannot be pickled."""

    @property
    def model_spec(self) -> patsy.DesignInfo:
        info = patsy.DesignInfo(self.xnames)
        info.term_slices = {
            patsy.Term(map(patsy.LookupFactor, variables)): columns
            for variables, columns in self.spans.items()
        }
        info.term_name_slices = {term.name(): span for term, span in info.term_slices.items()}
        info.term_codings = {term: [] for term in info.term_slices}
        return info


def _get_term_spans(design: Design) -> dict[tuple[str, ...], slice]:
    """The columns of each term that has any, by the term's variables."""
    spans: dict[tuple[str, ...], slice] = {(): slice(0, 1)} if design.qr_factor.intercept else {}
    terms = (term for term in list_terms(design) if term.columns)
    return spans | {term.variables: slice(term.columns.start, term.columns.stop) for term in terms}


def build_native_results(adapter: FrequentistAdapter) -> NamedResults:
    design, sigma = adapter.design, adapter.options.sigma
    standardized = StandardizedFit.from_rows(design.rows)
    model = _build_model(design, standardized)
    if adapter.options.errors:
        results = _build_robust_results(model, standardized.theta, adapter)
    elif sigma is None:
        results = build_results(model, standardized.theta, use_t=True)
    else:
        fixed_scale = {"cov_type": "fixed scale", "cov_kwds": {"scale": sigma**2}, "use_t": False}
        results = build_results(model, standardized.theta, **fixed_scale)
    results.scale = adapter.sigma2
    results.effects = design.solution.r @ standardized.theta  # or anova_lm would ignore the weights
    return NamedResults(results, design.encoder)


def _build_model(design: Design, standardized: StandardizedFit) -> WLS:
    """Return a model of the user's columns, with the pseudo-inverse of the standardized ones."""
    rows, labels = design.rows, design.observations.labels
    x = pd.DataFrame(rows.to_matrix(), labels, design.terms)
    y = pd.Series(rows.y, labels, name=design.encoder.response, copy=True)
    if rows.weights is None:
        model = OLS(y, x, hasconst=rows.intercept)
    else:
        model = WLS(y, x, rows.weights.copy(), hasconst=rows.intercept)
    model.data = _DataWithTerms(y, x, hasconst=rows.intercept, spans=_get_term_spans(design))
    model.rank, model.df_model = rows.column_count, standardized.results.df_model
    model.df_resid = standardized.results.df_resid
    model.pinv_wexog = standardized.back_transform @ standardized.results.model.pinv_wexog
    model.normalized_cov_params = model.pinv_wexog @ model.pinv_wexog.T
    model.wexog_singular_values = np.linalg.svd(model.wexog, compute_uv=False)
    return model


def _build_robust_results(model: WLS, theta: Array, adapter: FrequentistAdapter) -> _RobustResults:
    errors = str(adapter.options.errors)
    results_class = _RobustOLSResults if isinstance(model, OLS) else _RobustResults
    results = results_class(model, theta, model.normalized_cov_params, use_t=True)
    results.adapter, results.cov_type = adapter, errors
    results.cov_kwds = {
        "description": f"Standard errors: {describe_errors(adapter.design, errors)}"
    }
    results.cov_params_default = adapter.covariance
    return results
