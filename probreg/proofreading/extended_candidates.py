"""Candidate statistics that programs print: robust errors, sums of squares and diagnostics."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from probreg.adapters.backend_fit import fit_backend
from probreg.adapters.base import BackendOptions
from probreg.adapters.linear_combination import ConfidenceDistribution, JointTest
from probreg.adapters.mle import MLE, MleAdapter
from probreg.adapters.options import FitOptions
from probreg.adapters.robust_covariance import CLUSTER_TYPES, HC_TYPES
from probreg.adapters.statistics import compute_likelihood_statistics
from probreg.design.design import Design
from probreg.design.terms import list_terms
from probreg.errors import InputError
from probreg.inference.anova import compute_anova
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.proofreading import candidates
from probreg.proofreading.baselines import Coefficients
from probreg.proofreading.candidates import (
    STANDARD_ERRORS,
    Candidate,
    Conventions,
    InferenceMethod,
)
from probreg.reconciliation.fit_group import FitGroup

LEVELS = (0.95, 0.9, 0.99)
MODEL, RESIDUAL, TOTAL = "(model)", "(residual)", "(total)"  # rows of an ANOVA table
F_TEST, MODEL_BASED, SUMS_OF_SQUARES = "F test", "model-based", "sums of squares"
ESTIMATES, LEAST_SQUARES = "estimates", "least squares"
MAX_COLUMN_COUNT = 200  # beyond it, statistics that cost D³ operations each are skipped


def make_candidate(
    quantity: str,
    value: float,
    formula: str,
    term: str | None = None,
    conventions: Conventions | None = None,
) -> Candidate:
    return Candidate(
        quantity, "", float(value), formula, term, conventions=conventions or {}, is_extended=True
    )


def format_level(level: float) -> str:
    return f"{100 * level:.6g}%"


def list_covariance_types(design: Design, options: FitOptions) -> list[str]:
    """Return the robust covariance estimators that the fit's data allow."""
    if not design.has_rows:
        return []
    return [*HC_TYPES, *CLUSTER_TYPES] if options.errors in CLUSTER_TYPES else [*HC_TYPES]


def list_methods(design: Design, options: FitOptions) -> list[InferenceMethod]:
    """The fit's own method is first, so that it wins a tie."""
    methods = candidates.list_classical_methods(design)
    for errors in list_covariance_types(design, options):
        adapter = MleAdapter.from_design(design, BackendOptions(errors=errors))
        variants = [
            InferenceMethod.from_frequentist("", adapter, dof, f"{errors} errors")
            for dof in (design.solution.dof, math.inf)
        ]
        methods = variants + methods if errors == options.errors else methods + variants
    if options.sigma is not None:
        adapter = MleAdapter.from_design(design, BackendOptions(sigma=options.sigma))
        errors = f"σ known to be {options.sigma:g}"
        methods.insert(0, InferenceMethod.from_frequentist("", adapter, math.inf, errors))
    return methods


def iter_coefficient_statistics(
    methods: Sequence[InferenceMethod], coefficients: Coefficients, levels: Iterable[float]
) -> Iterator[Candidate]:
    terms, rows = coefficients
    for method in methods:
        linear = method.linear(rows)
        estimator = (
            LEAST_SQUARES if isinstance(linear, ConfidenceDistribution) else "the posterior mean"
        )
        errors = {STANDARD_ERRORS: method.conventions[STANDARD_ERRORS]}
        dependencies = {"estimate": {ESTIMATES: estimator}, "p_value": method.conventions}
        for base in candidates.iter_estimates(method, linear, terms):
            conventions = dependencies.get(base.quantity, errors)
            yield make_candidate(base.quantity, base.value, base.formula, base.term, conventions)
        if isinstance(linear, ConfidenceDistribution) and method.conventions["distribution"] == "t":
            for term, dof in zip(terms, np.broadcast_to(linear.dof, len(terms)), strict=True):
                yield make_candidate("df_resid", dof, "the degrees of freedom of t", term)
        for level in dict.fromkeys(levels):
            conventions = {**method.conventions, "level": format_level(level)}
            for base in candidates.iter_limits(method, linear, terms, level):
                formula = f"{base.formula}, at {conventions['level']}"
                yield make_candidate(base.quantity, base.value, formula, base.term, conventions)


def iter_model_statistics(
    design: Design, methods: Sequence[InferenceMethod], coefficients: Coefficients
) -> Iterator[Candidate]:
    solution, statistics = design.solution, compute_likelihood_statistics(design)
    slope_count = solution.column_count - solution.intercept
    yield make_candidate("n", solution.n, "the number of rows")
    yield make_candidate("n_dropped", design.n_dropped, "the number of incomplete rows")
    yield make_candidate("df_model", slope_count, "the model's degrees of freedom")
    yield make_candidate("df_resid", solution.dof, "the residual degrees of freedom")
    yield make_candidate("r", math.sqrt(statistics.r_squared), "R, the root of R²")
    if statistics.adj_r_squared < 0:
        yield make_candidate("adj_r_squared", 0, "the adjusted R², clipped at 0")
    criterion = 2 * solution.column_count * math.log(math.log(solution.n)) - 2 * statistics.loglik
    yield make_candidate("hannan_quinn", criterion, "the Hannan-Quinn criterion")
    yield make_candidate("hannan_quinn", criterion / solution.n, "Hannan-Quinn for each row")
    yield from _iter_sums_of_squares(design)
    for term in list_terms(design):
        yield make_candidate("df", len(term.columns), "the term's number of columns", term.label)
    if design.column_count <= MAX_COLUMN_COUNT:
        yield from _iter_overall_tests(design, methods)
        yield from _iter_column_statistics(design, coefficients)
    if design.has_rows and not solution.is_exact:
        yield from _iter_residual_statistics(design)


def _iter_sums_of_squares(design: Design) -> Iterator[Candidate]:
    solution = design.solution
    total = solution.explained_sum_of_squares + solution.rss
    uncentered = (solution.r @ solution.theta) ** 2
    for term, name, sum_sq, df in (
        (
            MODEL,
            "model",
            solution.explained_sum_of_squares,
            solution.column_count - solution.intercept,
        ),
        (RESIDUAL, "residual", solution.rss, solution.dof),
        (TOTAL, "total", total, solution.n - solution.intercept),
        (TOTAL, "uncorrected total", uncentered.sum() + solution.rss, solution.n),
    ):
        yield make_candidate("sum_sq", sum_sq, f"the {name} sum of squares", term)
        yield make_candidate("df", df, f"the {name} degrees of freedom", term)
        yield make_candidate("mean_sq", sum_sq / max(df, 1), f"the {name} mean square", term)


def iter_anova_tests(design: Design, errors: str | None) -> Iterator[Candidate]:
    """Yield the tests of types I to III under the covariance estimator `errors`."""
    group = FitGroup.from_fit(
        fit_backend(replace(FitOptions.from_arguments([MLE]), errors=errors), design, MLE)
    )
    for anova_type, name in enumerate(("type I", "type II", "type III"), 1):
        conventions = {SUMS_OF_SQUARES: name, F_TEST: f"{errors} errors" if errors else MODEL_BASED}
        with suppress(InputError):  # no term, or type III with aliased columns
            table = compute_anova(group, anova_type).table.iloc[:-1]
            for term, *test in table[["term", "df", "sum_sq", "statistic", "p_value"]].to_numpy():
                yield from _iter_term_test(term, test, conventions)
                if anova_type == 2 and not errors:
                    yield from _iter_reduced_model(design, term, *test[:2])


def _iter_term_test(
    term: str, test: Sequence[float], conventions: Conventions
) -> Iterator[Candidate]:
    (df, sum_sq, statistic, p_value), name = test, conventions[SUMS_OF_SQUARES]
    if conventions[F_TEST] == MODEL_BASED:
        yield make_candidate("df", df, "the term's degrees of freedom", term)
        shared = {SUMS_OF_SQUARES: name}
        yield make_candidate("sum_sq", sum_sq, f"the sum of squares of {name}", term, shared)
        mean_sq = sum_sq / max(df, 1)
        yield make_candidate("mean_sq", mean_sq, f"the mean square of {name}", term, shared)
    yield make_candidate("f_statistic", statistic, f"the F statistic of {name}", term, conventions)
    yield make_candidate("f_p_value", p_value, f"the p-value of F of {name}", term, conventions)


def _iter_reduced_model(design: Design, term: str, df: float, sum_sq: float) -> Iterator[Candidate]:
    if rss := design.solution.rss:
        yield make_candidate("rss", rss + sum_sq, "the RSS if the term is dropped", term)
        aic = (
            compute_likelihood_statistics(design).aic + design.n * math.log1p(sum_sq / rss) - 2 * df
        )
        for variant in candidates.iter_criterion_variants(design, "aic", aic, 2, term):
            yield replace(variant, is_extended=True)


def _iter_joint_tests(
    methods: Sequence[InferenceMethod], rows: Array
) -> Iterator[tuple[InferenceMethod, JointTest, str]]:
    """Yield each F test of rows·θ = 0, with the name of its convention."""
    for method in methods if len(rows) else ():
        if method.conventions.get("distribution") == "t":
            linear = method.linear(rows)
            assert isinstance(
                linear, ConfidenceDistribution
            )  # only a frequentist method has a distribution
            choice = MODEL_BASED if method.backend else method.conventions[STANDARD_ERRORS]
            yield method, linear.compute_joint_test(), choice


def _iter_overall_tests(design: Design, methods: Sequence[InferenceMethod]) -> Iterator[Candidate]:
    slopes = np.eye(design.column_count)[design.solution.intercept :]
    for method, test, choice in _iter_joint_tests(methods, slopes):
        name, conventions = f"the F statistic of all slopes {method.description}", {F_TEST: choice}
        yield make_candidate("df_resid", test.dof, "the denominator degrees of freedom")
        for term in (None, MODEL):
            yield make_candidate("f_statistic", test.statistic, name, term, conventions)
            formula = f"the p-value of {name}"
            yield make_candidate("f_p_value", test.p_value, formula, term, conventions)


def iter_term_tests(
    design: Design, methods: Sequence[InferenceMethod], coefficients: Coefficients
) -> Iterator[Candidate]:
    """Yield the model-based ANOVA tests, and Wald tests of each term's coefficients as coded."""
    yield from iter_anova_tests(design, None)
    blocks = {term.label: coefficients.rows[term.columns] for term in list_terms(design)}
    blocks |= {"Intercept": coefficients.rows[:1]} if design.solution.intercept else {}
    for term, rows in blocks.items():
        for _, (statistic, df, _, p_value), choice in _iter_joint_tests(methods, rows):
            test = df, df * statistic * design.solution.s**2, statistic, p_value
            conventions = {SUMS_OF_SQUARES: "type III, factors as coded", F_TEST: choice}
            yield from _iter_term_test(term, test, conventions)


def _iter_column_statistics(design: Design, coefficients: Coefficients) -> Iterator[Candidate]:
    solution, (terms, rows) = design.solution, coefficients
    qr_factor = np.linalg.solve(rows.T, solution.r.T).T  # under the printout's baselines
    condition_number = np.linalg.cond(qr_factor)
    yield make_candidate("condition_number", condition_number, "the design's condition number")
    if solution.intercept and (total := solution.explained_sum_of_squares + solution.rss):
        centered_squares = compute_squared_norms(qr_factor[1:].T)
        betas = rows @ solution.theta * np.sqrt(centered_squares / total)
        vifs = centered_squares * compute_squared_norms(rows @ solution.r_inverse)
        for term, beta, vif in zip(terms, betas, vifs, strict=True):
            yield make_candidate("beta", beta, "the standardised coefficient", term)
            if vif:
                yield make_candidate("vif", vif, "the variance inflation factor", term)
                yield make_candidate("tolerance", 1 / vif, "the tolerance, 1/VIF", term)


def _iter_residual_statistics(design: Design) -> Iterator[Candidate]:
    """The residuals are multiplied by √weight, as in R and statsmodels."""
    from statsmodels.stats import stattools

    rows = design.rows
    residuals = rows.whiten(design.residuals)
    yield make_candidate("mean_y", np.average(rows.y, weights=rows.weights), "the mean response")
    yield make_candidate("sd_y", rows.y.std(ddof=1), "the standard deviation of the response")
    quartiles = np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1])
    for name, value in zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True):
        yield make_candidate(f"residual_{name}", value, f"the {name} of the residuals")
    durbin_watson = stattools.durbin_watson(residuals)
    yield make_candidate("durbin_watson", durbin_watson, "the Durbin-Watson statistic")
    statistic, p_value, skewness, kurtosis = stattools.jarque_bera(residuals)
    yield make_candidate("skewness", skewness, "the skewness of the residuals")
    yield make_candidate("kurtosis", kurtosis, "the kurtosis of the residuals")
    tests = {("jarque_bera", "Jarque-Bera"): (statistic, p_value)}
    if design.n >= 20:  # SciPy warns about smaller samples
        tests["omnibus", "D'Agostino's omnibus"] = stattools.omni_normtest(residuals)
    for (quantity, name), (statistic, p_value) in tests.items():
        yield make_candidate(quantity, statistic, f"{name} statistic")
        yield make_candidate(f"{quantity}_p", p_value, f"the p-value of {name} statistic")
