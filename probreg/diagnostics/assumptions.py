"""`check()`: run the diagnostics of a fit, and decide which of them raise a doubt."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from probreg.adapters.base import Adapter, BackendOptions
from probreg.adapters.mle import MLE
from probreg.design.builder import describe_provenance_and_dropped_rows
from probreg.design.design import Design
from probreg.diagnostics import influence, predictors, residual_tests
from probreg.diagnostics.influence import INFLUENCE
from probreg.diagnostics.linearity import Projection, has_three_values, run_linearity_tests
from probreg.diagnostics.multicollinearity import compute_variance_inflation
from probreg.diagnostics.notes import Diagnosis, ModelFeatures, write_notes
from probreg.diagnostics.null_distributions import SIGNIFICANCE_LEVEL
from probreg.diagnostics.predictive_check import run_predictive_check
from probreg.diagnostics.predictors import Predictor
from probreg.diagnostics.prior_conflict import PRIOR_CONFLICT, tabulate_prior_conflict
from probreg.diagnostics.residual_tests import (
    HOMOSKEDASTICITY,
    LINEARITY,
    ResidualTest,
    SkippedTest,
)
from probreg.errors import InputError
from probreg.linalg.arrays import Array, compute_squared_norms
from probreg.random_streams import create_rng
from probreg.reporting.document import (
    Document,
    NumberText,
    Plot,
    Section,
    format_heading,
    format_number,
)
from probreg.reporting.result import TabularResult

_MIN_RESIDUAL_DOF = 3
_MIN_PRINTED_P_VALUE = 1e-4  # the approximate distributions are inaccurate below this


@dataclass(frozen=True, eq=False, repr=False)
class AssumptionChecks(TabularResult):
    """The diagnostics of a fit, computed from the residuals of least squares.

    `table` has assumption, test, statistic, p_value, the p_tabulated that other tools print,
    is_bound, which marks a p-value that is the smallest that its simulation could give, and
    robust_f, the statistic of p_value in a test of linearity. `tables` also has "doubts",
    "influence" and "prior_conflict".

    Examples
    --------
    >>> pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols").check().doubts
    ()
    """

    has_index: bool  # whether the rows have labels
    displayed_tables = (
        "tests",
        "prior_conflict",
        "variance_inflation",
        "predictive_check",
        "robust_errors",
    )

    @property
    def doubts(self) -> tuple[str, ...]:
        """The rejected assumptions, "influence" and "prior-data conflict", in order of priority."""
        return tuple(self._tables["doubts"]["doubt"])

    @property
    def residuals(self) -> pd.DataFrame:
        """row (a position), fitted, residual, standardised, leverage, cooks_distance."""
        return self._tables["residuals"].copy()

    @property
    def variance_inflation(self) -> pd.DataFrame:
        """predictor, df, vif, and std_error_factor = vif^(1/2df), which compares across df."""
        return self._tables["variance_inflation"].copy()

    @property
    def robust_errors(self) -> pd.DataFrame:
        """term, std_error, std_error_hc3, and std_error_clustered if the fit has clusters."""
        return self._tables["robust_errors"].copy()

    @property
    def predictive_check(self) -> pd.DataFrame:
        """discrepancy, observed, replicated, and p_value = P(replicated ≥ observed | y)."""
        return self._tables["predictive_check"].copy()

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.diagnostics import plots

        residuals = self._tables["residuals"]
        return {
            "residuals": partial(plots.plot_residuals, residuals),
            "quantiles": partial(plots.plot_quantiles, residuals),
            "influence": partial(plots.plot_influence, residuals, self.has_index),
        }

    def to_document(self) -> Document:
        tables = self.tables
        tests, predictive = tables["tests"], tables["predictive_check"]
        conflict = tables["prior_conflict"]
        tests["p_value"] = _make_column(
            map(_format_p_value, tests["p_value"], tests.pop("is_bound"), strict=True)
        )
        tests["p_tabulated"] = _make_column(map(_format_p_value, tests["p_tabulated"]))
        predictive["p_value"] = _make_column(map(_format_proportion, predictive["p_value"]))
        predictive["replicated"] = predictive["replicated"].round(12)  # prints 0 in place of 1e-17
        robust_f = ["robust_f"] if tests["robust_f"].notna().any() else []
        tests["robust_f"] = _make_column(map(_format_optional, tests["robust_f"]))
        tables["tests"] = tests[
            ["assumption", "test", "statistic", "p_tabulated", *robust_f, "p_value"]
        ]
        for name in conflict.columns[1:-1]:  # the joint test has only a p-value
            conflict[name] = _make_column(map(_format_optional, conflict[name]))
        conflict["p_value"] = _make_column(map(_format_p_value, conflict["p_value"]))
        sections = [
            Section(format_heading(name), tables[name])
            for name in self.displayed_tables
            if len(tables[name])
        ]
        return replace(super().to_document(), sections=sections)


def check_assumptions(adapter: Adapter, seed: int, errors: str | None = None) -> AssumptionChecks:
    """Run every diagnostic. `adapter` supplies the design, the prior and the fit's options.

    `errors` is the robust covariance type of a comparison, which a posterior's options omit.
    """
    design = adapter.design
    options = replace(adapter.options, errors=errors or adapter.options.errors)
    _require_residuals(design)
    solution, residuals = design.solution, design.residuals
    fitted = design.rows.y - residuals
    projection = Projection.from_design(design, residuals)
    candidates = predictors.list_predictors(design)
    outcomes = _run_tests(design, projection, options.sigma, seed)
    rows = influence.measure_influence(design, projection, candidates, options.sigma)
    by_row = {"row": design.observations.positions, "fitted": fitted, "residual": residuals}
    tables = {
        "tests": pd.DataFrame([test for test in outcomes if isinstance(test, ResidualTest)]),
        "variance_inflation": compute_variance_inflation(solution, candidates),
        "predictive_check": run_predictive_check(adapter, residuals, fitted, seed),
        "robust_errors": _tabulate_robust_errors(design, options),
        "residuals": pd.DataFrame(by_row | rows.measures, design.observations.labels),
        "influence": influence.tabulate_deletions(design, projection, rows),
        "prior_conflict": tabulate_prior_conflict(options.prior, solution, options.sigma, seed),
    }
    doubts = _list_doubts(
        outcomes, projection, rows.influential_indices, tables["prior_conflict"], seed
    )
    suspects = _find_suspects(doubts, candidates, projection, seed)
    names = [suspect.name if (suspect := suspects.get(doubt)) else None for doubt in doubts]
    tables["doubts"] = pd.DataFrame(
        np.array([doubts, names], object).T, columns=["doubt", "predictor"], dtype=object
    )
    skipped = [test for test in outcomes if isinstance(test, SkippedTest)]
    if not solution.intercept:
        skipped.append(SkippedTest("variance inflation", "no intercept"))
    features = _describe_model(design, options, candidates, suspects.get(LINEARITY))
    has_index = design.observations.index is not None
    notes = write_notes(Diagnosis(doubts, suspects, rows, skipped, tables, features, has_index))
    return AssumptionChecks(
        f"Assumptions of {design.encoder.description}",
        tables,
        tuple(notes),
        has_index,
        preamble=describe_provenance_and_dropped_rows(design),
        _settings={"seed": seed},
        _alerts=design.alerts,
    )


def _require_residuals(design: Design) -> None:
    if not design.has_solution:
        raise InputError(
            "check() examines the residuals of least squares, and there are none. "
            f"{design.least_squares}"
        )
    if design.solution.is_exact or design.solution.dof < _MIN_RESIDUAL_DOF:
        raise InputError(
            f"There are too few residuals to check: the fit is exact, or N − D < "
            f"{_MIN_RESIDUAL_DOF}. Give more rows, or fewer predictors."
        )


def _run_tests(
    design: Design, projection: Projection, known_sigma: float | None, seed: int
) -> list[ResidualTest | SkippedTest]:
    """Return the tests in an order in which one violation can cause the later rejections."""
    outcomes, rng = run_linearity_tests(projection, seed), create_rng(seed, "residual tests")
    outcomes += residual_tests.run_residual_tests(projection.residuals, projection.basis, rng)
    if known_sigma is not None:
        statistic = design.solution.rss / known_sigma**2
        outcomes.append(residual_tests.run_known_sigma_test(statistic, design.solution.dof))
    return outcomes


def _list_rejected(outcomes: Iterable[ResidualTest | SkippedTest]) -> list[str]:
    tests = (test for test in outcomes if isinstance(test, ResidualTest))
    return [*dict.fromkeys(test.assumption for test in tests if test.p_value <= SIGNIFICANCE_LEVEL)]


def _list_doubts(
    outcomes: list[ResidualTest | SkippedTest],
    projection: Projection,
    influential_indices: Array,
    prior_conflict: pd.DataFrame,
    seed: int,
) -> tuple[str, ...]:
    """Influence comes first, unless linearity is rejected without the influential rows too."""
    doubts = _list_rejected(outcomes)
    if len(influential_indices):
        is_nonlinear = LINEARITY in doubts and _list_rejected(
            run_linearity_tests(projection.drop_rows(influential_indices), seed)
        )
        doubts.insert(1 if is_nonlinear else 0, INFLUENCE)
    if (prior_conflict["p_value"].to_numpy() <= SIGNIFICANCE_LEVEL).any():
        doubts.append(PRIOR_CONFLICT)
    return tuple(doubts)


def _find_suspects(
    doubts: tuple[str, ...], candidates: list[Predictor], projection: Projection, seed: int
) -> dict[str, Predictor | None]:
    suspects = {}
    if LINEARITY in doubts:
        suspects[LINEARITY] = predictors.find_nonlinear_predictor(candidates, projection, seed)
    if HOMOSKEDASTICITY in doubts:
        suspects[HOMOSKEDASTICITY] = predictors.find_heteroskedastic_predictor(
            candidates, projection
        )
    return suspects


def _describe_model(
    design: Design, options: BackendOptions, candidates: list[Predictor], suspect: Predictor | None
) -> ModelFeatures:
    x, first_index = design.rows.x, design.rows.intercept
    return ModelFeatures(
        has_robust_errors=options.errors is not None,
        has_clusters=design.observations.clusters is not None,
        has_weights=design.is_weighted,
        has_transformed_response=design.encoder.transforms_response,
        can_add_interaction=predictors.can_add_interaction(candidates, suspect),
        can_add_curve=any(
            item.is_numeric
            and not item.has_curve
            and has_three_values(x[:, item.columns[0] - first_index])
            for item in ([suspect] if suspect else candidates)
        ),
    )


def _tabulate_robust_errors(design: Design, options: BackendOptions) -> pd.DataFrame:
    sigma = options.sigma or design.solution.s
    columns = {"std_error": sigma * np.sqrt(compute_squared_norms(design.solution.r_inverse))}
    estimators = {"std_error_hc3": "HC3"}
    if design.observations.clusters is not None:
        estimators["std_error_clustered"] = options.errors or "CR2"
    for name, estimator in estimators.items():
        columns[name] = np.sqrt(
            MLE.run(design, BackendOptions(errors=estimator)).coefficients.variance
        )
    return pd.DataFrame({"term": design.terms, **columns})


def _make_column(texts: Iterable[str]) -> pd.Series:
    return pd.Series(list(map(NumberText, texts)), dtype=object)


def _format_optional(value: float) -> str:
    return "" if math.isnan(value) else format_number(value)


def _format_p_value(p_value: float, is_bound: bool = False) -> str:
    if is_bound:
        return f"≤ {p_value:g}"
    return (
        f"< {_MIN_PRINTED_P_VALUE:g}"
        if p_value < _MIN_PRINTED_P_VALUE
        else format_number(p_value, 2)
    )


def _format_proportion(proportion: float) -> str:
    """Format a proportion of 1,000 replicates."""
    if proportion < 0.001:
        return "< 0.001"
    return "> 0.999" if proportion > 0.999 else f"{proportion:.3f}"
