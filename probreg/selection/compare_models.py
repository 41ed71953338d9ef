"""Compare models by information criteria, leave-one-out prediction and marginal likelihood."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from probreg.adapters.options import FitOptions
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.builder import describe_provenance
from probreg.design.design import Data, Design, PerRow
from probreg.design.observations import (
    build_common_observations,
    format_row_count,
    list_dot_columns,
)
from probreg.errors import InputError, make_unknown_name_error, quote_names
from probreg.formula.parser import expand_formulas
from probreg.io.conversion import to_table
from probreg.priors import Prior
from probreg.priors.empirical_bayes import EmpiricalPrior
from probreg.progress import track_progress
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult
from probreg.selection.candidates import (
    Candidate,
    Scores,
    compute_bayes_factor,
    compute_scores,
    explain_undefined_bayes_factor,
    tabulate_nested_tests,
)

_CLASSICAL_CRITERIA = ("aic", "bic", "cp", "loo_mse")
_MAX_PARETO_K = 0.7
_TIE_TOLERANCE = 1e-9
_MIN_ELPD_LEAD = 4  # below it, the standard error of a difference in elpd is itself unreliable


@dataclass(frozen=True, eq=False, repr=False)
class ModelChoice(TabularResult):
    """`table`: formula, d, loglik, aic, bic, cp, loo_mse, elpd_loo, elpd_psis, pareto_k,
    log_evidence, bayes_r2, probability, elpd_diff, elpd_diff_se.

    `best` is the formula whose elpd leads every other model's by at least 4 and by more than two
    standard errors, or None. It is also None if any model's elpd is missing or unreliable.
    """

    _candidates: tuple[Candidate, ...]
    best: str | None

    @property
    def nested(self) -> pd.DataFrame:
        """The F test and the Bayes factor of each model against the largest one nested in it."""
        return self._tables["nested"].copy()

    @property
    def plots(self) -> tuple[str, ...]:
        """The kinds of plot that this result can draw."""
        has_evidence = not explain_undefined_bayes_factor(self._candidates)
        return tuple(kind for kind in super().plots if kind != "evidence" or has_evidence)

    def bayes_factor(self, model: int | str, other: int | str) -> float:
        """How many times more probable the data are under one model than under another.

        Parameters
        ----------
        model, other : str or int
            Each a formula, or a row index of `table`.

        Returns
        -------
        float
            p(y | model) / p(y | other).

        Examples
        --------
        >>> data, models = pr.load_dataset("stackloss"), ["STACKLOSS ~ 1", "STACKLOSS ~ ACIDCONC"]
        >>> choice = pr.compare_models(models, data, prior="Zellner", psis=False)
        >>> round(choice.bayes_factor(1, 0), 1)
        1.1
        """
        models: dict[int | str, Candidate] = dict(enumerate(self._candidates))
        models |= {candidate.formula.replace(" ", ""): candidate for candidate in self._candidates}
        keys = [key.replace(" ", "") if isinstance(key, str) else key for key in (model, other)]
        for key in keys - models.keys():
            raise make_unknown_name_error(
                "model", key, [candidate.formula for candidate in self._candidates]
            )
        pair = [models[key] for key in keys]
        if reason := explain_undefined_bayes_factor(pair):
            raise InputError(reason)
        return compute_bayes_factor(*pair)

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.selection import plots

        return {
            "criteria": partial(plots.plot_criteria, self.table),
            "evidence": partial(plots.plot_model_evidence, self.table, self._candidates),
        }


def compare_models(
    formulas: str | Sequence[str],
    data: Data,
    *,
    degrees: Iterable[int] | None = None,
    prior: Prior | str | None = None,
    sigma: float | None = None,
    weights: PerRow = None,
    psis: bool = True,
    seed: int = 0,
    **sampler: object,
) -> ModelChoice:
    """Compare models of one response, on the rows that are complete for all of them.

    Parameters
    ----------
    formulas : list of str, or one str with `degrees`
    data : frame, dict of columns, or path
    degrees : iterable of int, optional
        Replace the formula's first term, x, by poly(x, degree) for each.
    prior : Prior or str, optional
        The marginal likelihood needs one that is proper on the terms in which the models differ.
        Under a proper prior a model need have no least-squares solution.
    psis : bool
        Whether to run PyMC for `elpd_psis` and `pareto_k`. Under a normal or flat prior every
        other column is exact without it.
    sigma, weights, seed, **sampler
        As for `fit`.

    Returns
    -------
    ModelChoice
        Its `table` has a row for each model, with nan for a criterion that does not exist. It
        plots "criteria" and "evidence".

    Examples
    --------
    >>> data, models = pr.load_dataset("stackloss"), ["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ ."]
    >>> table = pr.compare_models(models, data, prior="Zellner", psis=False).table
    >>> table["probability"].round(2).tolist()
    [0.27, 0.73]
    """
    if robust_options := sorted(sampler.keys() & {"errors", "cluster"}):
        raise InputError(
            f"compare_models takes no {robust_options[0]}=, since its criteria are based on the "
            "likelihood. For a robust test of terms, use anova() or contrast() on a fit."
        )
    backends = ["pymc" if psis else "exact"]
    options = FitOptions.from_arguments(
        backends, prior, 0.95, seed, sampler, sigma=sigma, caller=compare_models
    )
    input_table = to_table(data)
    series = expand_formulas(formulas, degrees, list_dot_columns(input_table.names, weights))
    designs = _build_designs(list(series.values()), input_table, weights, options)
    all_terms = {term for design in designs for term in design.terms}
    models = [
        Candidate.from_design(formula, design, options, all_terms)
        for formula, design in zip(series.values(), designs, strict=True)
    ]
    scores, sigma2 = [], _estimate_noise_variance(designs, options.sigma)
    with track_progress("Comparing models", len(models)) as advance:
        for model in models:
            scores.append(compute_scores(model, options, psis, sigma2))
            advance(1)
    table = _tabulate_scores(models, scores)
    if degrees is not None:
        table.insert(0, "degree", list(series))
    tables = {"models": table, "nested": tabulate_nested_tests(models, options.sigma)}
    best, selection_notes = _select_best(table, scores)
    notes = (
        *selection_notes,
        *_describe_rankings(table),
        *_describe_caveats(table, models, scores),
    )
    settings = {"seed": seed, **sampler} | ({} if sigma is None else {"sigma": sigma})
    title = _format_title(models, options)
    preamble = tuple(dict.fromkeys(line for item in designs for line in describe_provenance(item)))
    return ModelChoice(
        title, tables, notes, tuple(models), best, preamble=preamble, _settings=settings
    )


def _build_designs(
    formulas: list[str], data: Data, weights: PerRow, options: FitOptions
) -> list[Design]:
    designs = [
        drop_aliased_columns(Design.from_observations(observations), options.prior, options.sigma)
        for observations in build_common_observations(formulas, data, weights)
    ]
    if not designs[0].n:
        raise InputError("The data have no rows, so models cannot be compared. Supply some.")
    if not all(np.array_equal(design.rows.y, designs[0].rows.y) for design in designs):
        responses = dict.fromkeys(design.encoder.response for design in designs)
        raise InputError(
            f"Likelihoods of different responses ({quote_names(responses)}) are not comparable. "
            "Use the same response in every formula."
        )
    return designs


def _estimate_noise_variance(designs: list[Design], sigma: float | None) -> float:
    """Return the known σ², or else s² of the largest model that has one."""
    solutions = [design.solution for design in designs if design.has_maximum()]
    if sigma or not solutions:
        return (sigma or math.nan) ** 2
    largest = max(solutions, key=lambda solution: (solution.column_count, -solution.rss))
    return largest.rss / largest.dof or math.nan


def _tabulate_scores(models: list[Candidate], scores: list[Scores]) -> pd.DataFrame:
    table = pd.DataFrame([score.criteria for score in scores])
    table.insert(0, "formula", [model.formula for model in models])
    if explain_undefined_bayes_factor(models):
        table["log_evidence"] = math.nan
    table["probability"] = special.softmax(table["log_evidence"].to_numpy())
    pointwise = np.array([score.pointwise_elpd for score in scores])
    totals = pointwise.sum(axis=1)
    with np.errstate(invalid="ignore"):  # a model that cannot predict some row has −inf
        differences = pointwise - pointwise[np.where(np.isnan(totals), -np.inf, totals).argmax()]
        n = differences.shape[1]
        standard_errors = np.sqrt(n * differences.var(axis=1, ddof=1)) if n > 1 else math.nan
    return table.assign(elpd_diff=differences.sum(axis=1), elpd_diff_se=standard_errors)


def _format_title(models: list[Candidate], options: FitOptions) -> str:
    design, prior_name = models[0].design, models[-1].prior.name
    known_sigma = f", σ = {options.sigma:g} known" if options.sigma else ""
    subject = f"{len(models)} models on the same {format_row_count(design.n, design.n_dropped)}"
    return f"{subject}, prior {prior_name}{known_sigma}"


def _select_best(table: pd.DataFrame, scores: list[Scores]) -> tuple[str | None, list[str]]:
    """Return the best model's formula, or None, and the sentences that say why."""
    is_ranked, is_exact = np.isfinite(table["elpd_diff_se"]), table["elpd_loo"].notna().all()
    ranked = table[is_ranked].sort_values("elpd_diff", ascending=False, kind="stable")
    column = "elpd_loo" if is_exact else "elpd_psis"
    if not len(ranked) or len(table) < 2:
        return None, []
    leader, others = ranked["formula"].iloc[0], ranked.iloc[1:]
    leads = -others["elpd_diff"]
    rivals = others[(leads < _MIN_ELPD_LEAD) | (leads <= 2 * others["elpd_diff_se"])]
    has_sampler_failure = pd.Series([bool(score.sampler_failures) for score in scores])
    is_unreliable = (has_sampler_failure | (table["pareto_k"] > _MAX_PARETO_K)) & (not is_exact)
    reasons = []
    if len(rivals):
        reasons.append(f"its closest rival, {_describe_elpd_difference(rivals.iloc[0])}")
    if not is_ranked.all():
        reasons.append(f"there is no finite elpd for {quote_names(table['formula'][~is_ranked])}")
    if is_unreliable.any():
        reasons.append(f"the elpd of {quote_names(table['formula'][is_unreliable])} is unreliable")
    rule = f"at least {_MIN_ELPD_LEAD} and more than two standard errors"
    if reasons:
        return None, [
            f"No winner by {column}: {leader} is highest, but {', and '.join(reasons)}. A winner "
            f"must lead each of the others by {rule}."
        ]
    return leader, [
        f"Best by {column}: {leader} leads each of the others by {rule}. The next, "
        f"{_describe_elpd_difference(others.iloc[0])}."
    ]


def _describe_elpd_difference(model: pd.Series) -> str:
    return (
        f"{model['formula']}, is {abs(model['elpd_diff']):.1f} ± {model['elpd_diff_se']:.1f} behind"
    )


def _describe_rankings(table: pd.DataFrame) -> Iterator[str]:
    """Rank the models by the criteria that have no standard error, and so select no model."""
    if len(table) < 2:
        return
    if table["probability"].notna().any():
        top_model = table.loc[table["probability"].idxmax()]
        probability = top_model["probability"]
        text = f"{probability:.2f}" if probability < 0.995 else "over 0.99"
        yield (
            f"Most probable, from equal odds and under this prior: {top_model['formula']} "
            f"({text} among these)."
        )
    criteria_by_minimizer: dict[str, list[str]] = {}
    for name in _CLASSICAL_CRITERIA:
        values = table[name][table[name] < np.inf]
        if len(values) > 1:
            is_minimum = np.isclose(values, values.min(), rtol=_TIE_TOLERANCE, atol=_TIE_TOLERANCE)
            minimizer = " = ".join(table["formula"][values.index[is_minimum]])
            criteria_by_minimizer.setdefault(minimizer, []).append(name)
    yield from (
        f"{formula} has the lowest {', '.join(names)}."
        for formula, names in criteria_by_minimizer.items()
    )
    if criteria_by_minimizer:
        yield (
            "Lowest is only a ranking, which may change with new data. Adding terms never lowers "
            "loglik, so it cannot choose a model."
        )


def _describe_caveats(
    table: pd.DataFrame, models: list[Candidate], scores: list[Scores]
) -> Iterator[str]:
    formulas = table["formula"]
    if len(unfitted := formulas[table["loglik"].isna()]):
        yield f"No unique MLE, so no aic, bic or cp: {quote_names(unfitted)}."
    if reason := explain_undefined_bayes_factor(models):
        yield f"The marginal likelihood is omitted. {reason}"
    elif isinstance(models[0].prior, EmpiricalPrior):
        yield "Each prior was fitted to these rows, so log_evidence and the elpd are optimistic."
    row_count = max(score.smoothed_row_count for score in scores)
    is_exact = table["elpd_loo"].notna().all()
    if 0 < row_count < models[0].design.n:
        method = "their exact values" if is_exact else "plain importance sampling"
        yield (
            f"elpd_psis smooths the {row_count:,} most influential rows; the others take {method}."
        )
    if (table["pareto_k"] > _MAX_PARETO_K).any():
        remedy = "trust elpd_loo, not elpd_psis" if is_exact else "do not trust the elpd"
        yield f"Where pareto_k exceeds {_MAX_PARETO_K}, {remedy}."
    for formula, score in zip(formulas, scores, strict=True):
        for failure in score.sampler_failures:
            yield f"The sampler failed a check in {formula}: {failure}."
