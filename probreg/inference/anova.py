"""The analysis of variance, computed from the QR factor, with a Bayes factor for each term."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.adapters.backend_fit import BackendFit
from probreg.adapters.linear_combination import ConfidenceDistribution, JointTest
from probreg.adapters.robust_covariance import FReference, compute_f_reference
from probreg.backends import exact
from probreg.design.design import Design
from probreg.errors import CannotFitError, InputError, quote_names
from probreg.inference import hypotheses
from probreg.inference.estimates import (
    ReconciledResult,
    describe_assumptions,
    describe_data,
    reconcile_rows,
)
from probreg.inference.hypotheses import Hypothesis, describe_overall_test
from probreg.linalg.arrays import Array, compute_r_factor, compute_squared_norms
from probreg.linalg.least_squares import Solution
from probreg.linalg.qr_factor import QRFactor
from probreg.priors import ResolvedPrior
from probreg.reconciliation.fit_group import FitGroup, select_primary_fit
from probreg.reporting.document import Plot

_TYPES = {
    1: (hypotheses.iter_type1_hypotheses, "after those above it, so their order matters"),
    2: (hypotheses.iter_type2_hypotheses, "after all the others, except those that contain it"),
    3: (
        hypotheses.iter_type3_hypotheses,
        "after all the others. A term inside an interaction is tested with the other factors' "
        "levels weighted equally, and with the other numeric predictors at 0",
    ),
}
_MAX_REFINEMENT_CELLS = 1e7
_MAX_BAYES_FACTOR_COST = 1e10  # terms × D³: each term requires fitting reduced models


@dataclass(frozen=True, eq=False, repr=False)
class Anova(ReconciledResult):
    """`table`: term, df, sum_sq, mean_sq, statistic, p_value, and perhaps bayes_factor. Its last
    row is the residuals'."""

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.inference import plots

        arguments = self.table, self.title, self.quantity
        return {"terms": partial(plots.plot_sums_of_squares, *arguments)}


def compute_anova(group: FitGroup, anova_type: int) -> Anova:
    """Return the type 1, 2 or 3 table. In a comparison, the tested combinations are reconciled."""
    is_integer = isinstance(anova_type, int | np.integer) and not isinstance(anova_type, bool)
    if not is_integer or anova_type not in _TYPES:
        raise InputError(f"type must be 1, 2 or 3, not {anova_type!r}.")
    primary_fit = select_primary_fit(group, prefer_posterior=False)
    iter_hypotheses, description = _TYPES[anova_type]
    if not (design := primary_fit.design).has_maximum(primary_fit.options.sigma):
        raise InputError(
            "F tests need a unique least-squares solution, and there is none. Fit without a prior, "
            "which drops aliased indicator columns, or use contrast() or pr.compare_models."
        )
    solution = design.solution
    if not (tests := list(iter_hypotheses(design))):
        raise InputError("The model has no term but the intercept to test. Add a predictor.")
    # The rows of R are the sequential hypotheses, already whitened.
    rows = [
        test.tested @ solution.r if anova_type == 1 else _whiten_hypothesis(test, solution)
        for test in tests
    ]
    robust_fits = (fit for fit in (primary_fit, *group.fits.values()) if fit.adapter.options.errors)
    fit = next(robust_fits, primary_fit)
    bayes_factor_column, bayes_factor_notes = _compute_bayes_factors(group, tests)
    table = _tabulate_terms(fit, tests, rows, anova_type == 2).assign(**bayes_factor_column)
    terms = table.head(len(tests))  # without the residuals
    labels = [f"{test.term} {k + 1}" for test in tests for k in range(len(test.tested))]
    reconciliation_tables, status, verdict_notes = reconcile_rows(group, np.vstack(rows), labels)
    notes = [*_describe_tests(fit, terms), *bayes_factor_notes, *describe_assumptions(group)]
    return Anova(
        f"Analysis of variance, type {anova_type}: {design.encoder.description}",
        {"terms": table, **reconciliation_tables},
        (*describe_overall_test(fit, bool(group.bayesian_fits)), *notes, *verdict_notes),
        status,
        f"sum of squares of {design.encoder.response}",
        preamble=(f"Each term is tested {description}.", *describe_data(design)),
        _settings=group.settings,
        _alerts=group.design.alerts,
    )


def _whiten_hypothesis(test: Hypothesis, solution: Solution) -> Array:
    """Return rows whose estimates have variance σ², independent of each other and `excluded`."""
    stacked_rows = np.vstack([test.excluded, test.tested])
    if not len(test.tested):
        return test.tested
    # Combining the given rows keeps their exact zeros, so a huge intercept adds no error.
    rows = linalg.solve_triangular(
        compute_r_factor((stacked_rows @ solution.r_inverse).T), stacked_rows, trans="T"
    )
    return np.asarray(rows[len(test.excluded) :])


@np.errstate(divide="ignore", invalid="ignore")  # an exact fit, or a term of no df
def _tabulate_terms(
    fit: BackendFit, tests: list[Hypothesis], rows: list[Array], is_type2: bool
) -> pd.DataFrame:
    solution, sigma = fit.design.solution, fit.options.sigma
    df = np.array([len(term_rows) for term_rows in rows])
    sum_sq = _compute_sums_of_squares(fit.design, rows)
    if not fit.adapter.options.errors:
        chi2 = sum_sq / (solution.rss / solution.dof if sigma is None else sigma**2)
    elif is_type2:  # car also adjusts for the other terms with the robust covariance
        wald_differences = [
            _compute_robust_wald(fit, np.vstack([test.excluded, test.tested]))
            - _compute_robust_wald(fit, test.excluded)
            for test in tests
        ]
        chi2 = np.maximum(wald_differences, 0)
    else:
        chi2 = np.array([_compute_robust_wald(fit, term_rows) for term_rows in rows])
    statistic, _, dof, p_value = np.transpose([
        *map(partial(_test_term, fit), rows, chi2, strict=True), np.full(4, np.nan)
    ])  # fmt: skip
    df, sum_sq = np.append(df, solution.dof), np.append(sum_sq, solution.rss)
    table = pd.DataFrame({
        "term": [*(test.term for test in tests), "Residuals"],
        "df": df, "sum_sq": sum_sq, "mean_sq": sum_sq / df,
        "statistic": statistic, "p_value": p_value,
    })  # fmt: skip
    return table.assign(dof=dof) if fit.adapter.options.errors == "CR2" else table


def _test_term(fit: BackendFit, rows: Array, wald_statistic: float) -> JointTest:
    reference = FReference(math.inf if fit.options.sigma else math.nan)
    if fit.options.sigma is None and len(rows) and not math.isnan(wald_statistic):
        reference = compute_f_reference(fit.design, fit.adapter.options.errors, rows)
    return JointTest.from_wald_statistic(wald_statistic, len(rows), reference)


def _compute_sums_of_squares(design: Design, rows: list[Array]) -> Array:
    solution = design.solution
    sum_squares = np.array(
        [compute_squared_norms(term_rows @ solution.theta) for term_rows in rows]
    )
    if solution.is_exact:  # rounding error divided by σ̂² = 0 must not be significant
        return np.where(sum_squares > solution.rounding_error_bound**2, sum_squares, 0)
    is_cheap = (
        design.has_rows and design.n * design.column_count * len(rows) < _MAX_REFINEMENT_CELLS
    )
    if not (is_cheap and design.qr_factor.is_well_conditioned and solution.condition_number < 100):
        return sum_squares
    # The Gram matrix loses a digit. Each term's contribution to the fitted values restores it.
    theta_changes = (
        solution.r_inverse @ ((term_rows @ solution.theta) @ (term_rows @ solution.r_inverse))
        for term_rows in rows
    )
    data, residuals = design.rows, design.residuals
    changes = map(data.multiply, theta_changes)  # in the fitted values
    return np.abs([np.sum(data.precisions * delta * (delta + 2 * residuals)) for delta in changes])


def _compute_robust_wald(fit: BackendFit, rows: Array) -> float:
    if not len(rows):
        return 0.0
    whitened = _whiten_hypothesis(Hypothesis("", rows, rows[:0]), fit.design.solution)
    distribution = fit.adapter.estimate_combination(whitened)
    assert isinstance(
        distribution, ConfidenceDistribution
    )  # only a frequentist fit has robust errors
    wald_statistic, rank = distribution.compute_wald_statistic()
    return wald_statistic if rank == len(rows) else math.nan  # too few clusters


def _describe_tests(fit: BackendFit, table: pd.DataFrame) -> Iterator[str]:
    design, errors = fit.design, fit.adapter.options.errors
    reference = f"F(df, {design.cluster_count - 1 if errors == 'CR1' else design.solution.dof:,})"
    if fit.options.sigma is not None:
        yield "The statistic is mean_sq/σ², and df times it is referred to χ²(df)."
    elif errors == "CR2":
        yield "The statistic is Wald's, from the CR2 covariance, scaled to follow F(df, dof)."
    elif errors:
        yield f"The statistic is Wald's, from the robust covariance and not sum_sq, on {reference}."
    else:
        yield f"The statistic is that of least squares, whichever the back end, on {reference}."
    if len(aliased_terms := table["term"][table["df"] == 0]):
        yield f"{quote_names(aliased_terms)} adds nothing to the terms that it is tested after."
    untested_terms = table["term"][(table["df"] > 0) & table["statistic"].isna()]
    if len(untested_terms) and fit.adapter.options.errors:
        cause = "too few clusters, or a level in only one row or cluster"
        yield f"{quote_names(untested_terms)} has no robust test: {cause}."


def _compute_bayes_factors(
    group: FitGroup, tests: list[Hypothesis]
) -> tuple[dict[str, Array], list[str]]:
    """Return the bayes_factor column, if the prior defines one, and notes on it."""
    design = group.design
    if (prior := next((fit.prior for fit in group.fits.values() if fit.prior), None)) is None:
        return {}, []
    if not prior.is_gaussian:
        return {}, ["There is no Bayes factor, since this prior has no exact marginal likelihood."]
    if prior.sigma.is_estimated:
        return {}, ["There is no Bayes factor, since the prior was tuned to the whole model."]
    if len(prior.rows) and len(tests) * design.column_count**3 > _MAX_BAYES_FACTOR_COST:
        return {}, [
            f"Bayes factors are skipped for {len(tests):,} terms and {design.column_count:,} "
            "columns, which would take too long. Use pr.compare_models."
        ]

    compute_log_marginal = partial(_compute_log_marginal_likelihood, design, prior)
    get_full_log_marginal = cache(partial(compute_log_marginal, np.empty((0, design.column_count))))
    log_bayes_factors = np.full(len(tests) + 1, np.nan)
    for k, (_, tested, excluded) in enumerate(tests):
        stacked_rows = np.vstack([excluded, tested])
        if len(tested) and len(prior.rows) and not _has_flat_component(stacked_rows, prior):
            with_term = compute_log_marginal(excluded) if len(excluded) else get_full_log_marginal()
            log_bayes_factors[k] = with_term - compute_log_marginal(stacked_rows)
    flat_note = "A flat prior on a term leaves its Bayes factor arbitrary. Zellner() gives one."
    if np.isnan(log_bayes_factors).all():
        return {}, [flat_note]
    notes = [
        "A Bayes factor is the ratio of the marginal likelihoods of the two models that F "
        "compares. Above 1 favours the term. It depends on the prior's scale, and assumes "
        "homoskedasticity."
    ]
    if prior.flat[1:].any():
        notes.append(flat_note)
    with np.errstate(over="ignore"):
        return {"bayes_factor": np.exp(log_bayes_factors)}, notes


def _has_flat_component(rows: Array, prior: ResolvedPrior) -> bool:
    directions = prior.flat_directions
    return bool((np.abs(rows @ directions) > 1e-10 * np.abs(directions).max(axis=0)).any())


def _compute_log_marginal_likelihood(
    design: Design, prior: ResolvedPrior, constraints: Array
) -> float:
    """Return the log marginal likelihood of the reduced model in which constraints·θ = 0.

    Its prior is the full model's, conditional on the constraints and σ.
    """
    qr_factor, flat_basis = design.get_qr_factor(prior), prior.flat_directions
    q = np.linalg.qr(constraints[:, ~prior.flat].T, mode="complete").Q
    null_basis = q[:, len(constraints) :]
    basis = np.hstack([flat_basis, np.eye(design.column_count)[:, ~prior.flat] @ null_basis])
    rotation, rows = np.linalg.qr(prior.rows[:, ~prior.flat] @ null_basis)
    reduced_prior = replace(
        prior,
        terms=tuple(map(str, range(basis.shape[1]))),
        rows=np.hstack([np.zeros((len(rows), flat_basis.shape[1])), rows]),
        target=rotation.T @ prior.target,
        flat=np.arange(basis.shape[1]) < flat_basis.shape[1],
    )
    r = compute_r_factor(np.column_stack([qr_factor.x @ basis, qr_factor.y]))
    reduced_factor = QRFactor(
        r, np.zeros(basis.shape[1]), qr_factor.n, qr_factor.log_weight_sum, intercept=False
    )
    try:
        return exact.compute_posterior(reduced_factor, reduced_prior).log_evidence
    except CannotFitError:
        return math.nan
