"""Candidate statistics: the values that a textbook may print for a model, by convention."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.base import Adapter, BackendOptions
from probreg.adapters.frequentist import FrequentistAdapter
from probreg.adapters.linear_combination import ConfidenceDistribution, LinearCombination
from probreg.adapters.mle import MleAdapter
from probreg.adapters.statistics import compute_likelihood_statistics
from probreg.design.design import Design
from probreg.linalg.arrays import Array

STANDARD_ERRORS, UNBIASED, MAXIMUM_LIKELIHOOD = "standard errors", "RSS/(N − D)", "RSS/N"
_MAX_COVARIANCE_ROWS = 100

type WeightedRows = tuple[Array, Array]  # new rows of the design matrix, and their weights
type Conventions = Mapping[str, str]  # the choice for each category, such as "distribution": "t"


@dataclass(frozen=True, eq=False)
class Candidate:
    """`backend` is "any" for a value that all back ends share, and "" for one that none reports."""

    quantity: str
    backend: str
    value: float
    formula: str
    term: str | None = None
    other: str | None = None  # the second term of a covariance
    row: int = 0
    conventions: Conventions = field(default_factory=dict)
    is_extended: bool = False  # one of so many that a match may be a coincidence
    tolerance: float = 0.0  # of a value that is derived from rounded inputs

    @property
    def is_known_error(self) -> bool:
        """Whether it can explain a wrong number, but is no definition of `quantity`."""
        return not (self.backend or self.conventions or self.is_extended)


class InferenceMethod(NamedTuple):
    """A covariance estimator and a reference distribution, with their descriptions."""

    backend: str
    linear: Callable[[Array | None], LinearCombination]
    description: str
    interval_name: str
    conventions: Conventions

    @classmethod
    def from_frequentist(
        cls, backend: str, adapter: FrequentistAdapter, dof: float, errors: str
    ) -> Self:
        """With clustered errors, a finite `dof` is replaced by that of the estimator."""
        description, is_t = f"with {errors}", dof != math.inf
        if is_t:
            interval_name = "the t interval" if backend else f"the t interval {description}"
        elif backend:
            interval_name = f"the Wald interval, {description} and a normal quantile"
        else:
            interval_name = f"the interval {description} and a normal quantile"
            description += " and the normal"

        def compute_linear(rows: Array | None) -> ConfidenceDistribution:
            linear = replace(adapter.estimate_combination(rows), dof=dof)
            return linear.apply_cluster_dof(adapter.design, adapter.options.errors, rows)

        conventions = {STANDARD_ERRORS: errors, "distribution": "t" if is_t else "normal"}
        return cls(backend, compute_linear, description, interval_name, conventions)

    @classmethod
    def from_posterior(cls, adapter: Adapter, description: str) -> Self:
        conventions = {STANDARD_ERRORS: "the posterior's"}
        return cls(
            "exact", adapter.estimate_combination, description, "the credible interval", conventions
        )


def iter_by_term(
    quantity: str, backend: str, values: Array, formula: str, terms: Sequence[str]
) -> Iterator[Candidate]:
    for value, term in zip(values, terms, strict=True):
        yield Candidate(quantity, backend, float(value), formula, term)


def iter_by_row(quantity: str, backend: str, values: Array, formula: str) -> Iterator[Candidate]:
    for row, value in enumerate(values):
        yield Candidate(quantity, backend, float(value), formula, row=row)


def list_classical_methods(design: Design) -> list[InferenceMethod]:
    """From the refined solution, which has more correct digits than statsmodels'."""
    solution, wald = design.solution, MleAdapter.from_design(design, BackendOptions())
    variance = solution.rss / solution.dof
    unbiased = replace(wald, sigma2=variance, estimate=replace(wald.estimate, sigma2=variance))
    return [
        InferenceMethod.from_frequentist("ols", unbiased, solution.dof, UNBIASED),
        InferenceMethod.from_frequentist("mle", wald, math.inf, MAXIMUM_LIKELIHOOD),
        InferenceMethod.from_frequentist("", unbiased, math.inf, UNBIASED),
    ]


def iter_least_squares(
    design: Design, level: float, new_rows: WeightedRows | None
) -> Iterator[Candidate]:
    yield from iter_fit_statistics(design)
    yield from iter_noise_estimates(design)
    for method in list_classical_methods(design):
        yield from _iter_method_statistics(method, design.terms, level, new_rows)
        if method.backend == "ols":
            one_sided = method.linear(None).compute_tests()["p_value"] / 2
            yield from iter_by_term("p_value", "", one_sided, "the one-sided p-value", design.terms)


def iter_posterior(fit: BackendFit, new_rows: WeightedRows | None) -> Iterator[Candidate]:
    description = f"of the posterior under the prior {fit.prior and fit.prior.name}"
    method = InferenceMethod.from_posterior(fit.adapter, description)
    yield from _iter_method_statistics(method, fit.terms, fit.level, new_rows)
    noise = fit.adapter.estimate_noise(fit.level)
    formula = "the posterior mean" + (f", RSS/{noise.divisor:.0f}" if noise.divisor > 0 else "")
    yield Candidate("sigma2", "exact", noise.value, formula)
    formula = "the root of the posterior mean of σ²"
    yield Candidate("sigma", "exact", math.sqrt(noise.value), formula)


def iter_test_errors(
    backend: str, predicted: Array, y: Array, training_mean: float
) -> Iterator[Candidate]:
    squares = (y - predicted) ** 2
    yield Candidate("test_mse", backend, float(squares.mean()), "the mean squared test error")
    yield Candidate("test_mse", "", math.sqrt(squares.mean()), "the root mean squared test error")
    if len(y) > 1:
        std_error = float(squares.std(ddof=1)) / math.sqrt(len(y))
        formula = "the standard error of the mean squared test error"
        yield Candidate("test_mse_se", backend, std_error, formula)
    formula = "the test error of predicting the training mean"
    yield Candidate("base_error", "any", float(np.mean((y - training_mean) ** 2)), formula)


def compute_centered_intercept(y: Array, weights: Array | None) -> Candidate:
    formula = "the mean response, which is the intercept for centred predictors"
    return Candidate("estimate", "", float(np.average(y, weights=weights)), formula, "Intercept")


def iter_estimates(
    method: InferenceMethod, linear: LinearCombination, terms: Sequence[str]
) -> Iterator[Candidate]:
    is_frequentist, suffix = isinstance(linear, ConfidenceDistribution), method.description
    formula = "the least-squares estimate" if is_frequentist else f"the mean {suffix}"
    statistics = [
        ("estimate", linear.estimate, formula),
        ("std_error", np.sqrt(linear.variance), f"the standard error {suffix}"),
    ]
    if is_frequentist:
        t_values, p_values = linear.compute_tests().values()
        statistics.append(("t", t_values, f"the estimate over its error {suffix}"))
        statistics.append(("p_value", p_values, f"the two-sided p-value {suffix}"))
    for quantity, values, formula in statistics:
        yield from iter_by_term(quantity, method.backend, values, formula, terms)


def iter_limits(
    method: InferenceMethod, linear: LinearCombination, terms: Sequence[str], level: float
) -> Iterator[Candidate]:
    for end, values in zip(("lower", "upper"), linear.compute_interval(level), strict=True):
        formula = f"the {end} end of {method.interval_name}"
        yield from iter_by_term(end, method.backend, values, formula, terms)


def _iter_method_statistics(
    method: InferenceMethod, terms: Sequence[str], level: float, new_rows: WeightedRows | None
) -> Iterator[Candidate]:
    linear, formula = method.linear(None), f"the covariance {method.description}"
    yield from iter_estimates(method, linear, terms)
    yield from iter_limits(method, linear, terms, level)
    for other, row in zip(terms[:_MAX_COVARIANCE_ROWS], linear.covariance, strict=False):
        for candidate in iter_by_term("covariance", method.backend, row, formula, terms):
            yield replace(candidate, other=other)
    if new_rows is not None:
        yield from _iter_predictions(method, *new_rows, level)


def _iter_predictions(
    method: InferenceMethod, x: Array, weights: Array, level: float
) -> Iterator[Candidate]:
    mean, backend = method.linear(x), method.backend
    suffix = "" if isinstance(mean, ConfidenceDistribution) else f" {method.description}"
    yield from iter_by_row("mean", backend, mean.estimate, f"the predicted mean{suffix}")
    for kind, linear, subject in (
        ("mean", mean, "the mean (confidence)"),
        ("obs", mean.add_noise(weights), "a new observation (prediction)"),
    ):
        variance, suffix = linear.variance, f"for {subject} {method.description}"
        yield from iter_by_row(f"var_{kind}", backend, variance, f"the variance {suffix}")
        yield from iter_by_row(f"var_{kind}", "", np.sqrt(variance), f"the standard error {suffix}")
        for end, values in zip(("lower", "upper"), linear.compute_interval(level), strict=True):
            formula = f"the {end} end for {subject} of {method.interval_name}"
            yield from iter_by_row(f"{kind}_{end}", backend, values, formula)


def iter_noise_estimates(design: Design) -> Iterator[Candidate]:
    solution = design.solution
    yield Candidate("rss", "any", solution.rss, "the residual sum of squares")
    for backend, divisor, formula in (
        ("ols", solution.dof, "the unbiased estimate RSS/(N − D)"),
        ("mle", solution.n, "the maximum-likelihood estimate RSS/N"),
        ("", solution.dof + 1, "RSS/(N − D + 1), which leaves the intercept out of D"),
        ("", solution.n - 1, "RSS/(N − 1), the sample variance of the residuals"),
        ("", solution.dof + 2, "RSS/(N − D + 2), which has the least mean squared error"),
        ("", solution.dof - 3, "RSS/(N − D − 3), the posterior mean under a flat prior on σ"),
    ):
        if divisor > 0:
            variance, conventions = solution.rss / divisor, {"σ²": formula} if backend else {}
            yield Candidate("sigma2", backend, variance, formula, conventions=conventions)
            formula = f"the root of {formula}"
            yield Candidate("sigma", backend, math.sqrt(variance), formula, conventions=conventions)


def iter_fit_statistics(design: Design) -> Iterator[Candidate]:
    statistics, solution = compute_likelihood_statistics(design), design.solution
    yield Candidate("loglik", "any", statistics.loglik, "the maximised log-likelihood")
    yield Candidate("loglik", "", -statistics.loglik, "minus the log-likelihood")
    yield Candidate("loglik", "", -2 * statistics.loglik, "−2 times the log-likelihood")
    for quantity, penalty in (("aic", 2.0), ("bic", math.log(solution.n))):
        yield from iter_criterion_variants(design, quantity, getattr(statistics, quantity), penalty)
    yield Candidate("r_squared", "any", statistics.r_squared, "R²")
    yield Candidate("r_squared", "", math.sqrt(statistics.r_squared), "R, the root of R²")
    yield Candidate("r_squared", "", 100 * statistics.r_squared, "R² as a percentage")
    yield Candidate("adj_r_squared", "any", statistics.adj_r_squared, "the adjusted R²")
    yield Candidate("f_statistic", "any", statistics.f_statistic, "the F statistic of all slopes")
    if design.has_rows and not solution.is_exact:
        rows = design.rows
        center = 0.0 if solution.intercept else np.average(rows.y, weights=rows.weights)
        if total := rows.precisions @ (rows.y - center) ** 2:
            formula = "R² about 0" if solution.intercept else "R² about the mean"
            yield Candidate("r_squared", "", float(1 - solution.rss / total), formula)
        if solution.intercept:
            yield compute_centered_intercept(rows.y, rows.weights)


def iter_criterion_variants(
    design: Design, quantity: str, value: float, penalty: float, term: str | None = None
) -> Iterator[Candidate]:
    """`value` counts σ as a parameter, and `penalty` is the criterion's cost per parameter."""
    constant = design.n * (1 + math.log(2 * math.pi)) - design.solution.log_weight_sum
    for backend, variant, choice in (
        ("any", value, "with σ counted (as in R)"),
        ("", value - penalty, "without σ (as in statsmodels)"),
        ("", value - penalty - constant, "without constants (as in R's step)"),
        ("", (value - penalty) / design.n, "for each row (as in EViews)"),
    ):
        formula = f"the {quantity.upper()} {choice}" + (" if the term is dropped" if term else "")
        conventions = {"AIC and BIC": choice}
        yield Candidate(quantity, backend, variant, formula, term, conventions=conventions)
