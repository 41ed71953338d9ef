"""The posterior's path between the prior and the MLE, as the prior tightens or the data grow."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg import limits
from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT, PYMC
from probreg.adapters.options import FitOptions
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.builder import build_design, describe_provenance_and_dropped_rows
from probreg.design.design import Data, PerRow
from probreg.errors import InputError, require_count, require_counts, require_number
from probreg.io.conversion import to_table
from probreg.priors import Prior, ResolvedPrior
from probreg.priors.distributions import ProperSigmaPrior
from probreg.progress import track_progress
from probreg.random_streams import create_rng
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult
from probreg.selection.leave_one_out import select_rows


@dataclass(frozen=True, eq=False, repr=False)
class PriorSweep(TabularResult):
    """`table`: strength, n, term, prior_mean, mle, estimate, std_error, lower, upper and
    log_evidence."""

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.selection import plots

        return {
            "path": partial(plots.plot_prior_path, self.table),
            "evidence": partial(plots.plot_prior_evidence, self.table),
        }


def prior_sweep(
    formula: str,
    data: Data,
    prior: Prior | str,
    *,
    strengths: ArrayLike | None = None,
    n: Iterable[int] | None = None,
    sigma: float | None = None,
    weights: PerRow = None,
    level: float = 0.95,
    seed: int = 0,
) -> PriorSweep:
    """Follow the posterior and the marginal likelihood as the prior tightens or the data grow.

    Parameters
    ----------
    formula, data, prior
        As for `fit`. A prior that scales itself to the data is frozen on all the rows.
    strengths : array, optional
        Each multiplies the prior's precision on the coefficients, so under Normal(0, 1) it is α.
        By default they run from 1e-4 to 1e4.
    n : iterable of int, optional
        Sweep the number of rows instead. The subsets are nested, in a random order.
    sigma, weights, level, seed
        As for `fit`.

    Returns
    -------
    PriorSweep
        Its `table` has a row for each step and term. It plots "path" and "evidence".

    Examples
    --------
    >>> data = pr.load_dataset("stackloss")
    >>> table = pr.prior_sweep("STACKLOSS ~ .", data, "Ridge(1)", strengths=[1, 20, 400]).table
    >>> float(table["strength"][table["log_evidence"].idxmax()])
    20.0
    """
    options = FitOptions.from_arguments(["exact"], prior, level, seed, {}, sigma=sigma)
    design = build_design(formula, to_table(data), weights)  # subsets need the rows in memory
    design = drop_aliased_columns(design, options.prior, options.sigma)
    resolved_prior = options.resolve_prior(design)
    if resolved_prior.flat.all():
        raise InputError(
            f"The prior {resolved_prior.name} is flat, so it has no strength. Use another, such "
            "as Ridge(1)."
        )
    steps = _list_steps(strengths, n, design.n)
    backend = EXACT if resolved_prior.is_gaussian else PYMC
    order, tables = create_rng(seed, "subsets").permutation(design.n), []
    with track_progress("Refitting", len(steps)) as advance:
        for strength, row_count in steps:
            is_full = row_count == design.n
            subset = design if is_full else select_rows(design, np.sort(order[:row_count]))
            step_options = replace(options, prior=resolved_prior.scale_precision(strength))
            fit = fit_backend(step_options, subset, backend)
            tables.append(_tabulate_step(fit, strength, resolved_prior))
            advance(1)
    table = pd.concat(tables, ignore_index=True)
    title = f"{design.encoder.description}: from the prior to the MLE"
    settings = {"seed": seed} | ({} if sigma is None else {"sigma": sigma})
    return PriorSweep(
        title,
        {"sweep": table},
        _build_notes(table, resolved_prior),
        preamble=describe_provenance_and_dropped_rows(design),
        _settings=settings,
    )


def _list_steps(
    strengths: ArrayLike | None, n: Iterable[int] | None, row_count: int
) -> list[tuple[float, int]]:
    """Return the strength and the number of rows of each fit."""
    if strengths is not None and n is not None:
        raise InputError("Sweep either strengths or n, not both.")
    if n is not None:
        return [(1.0, size) for size in require_counts("n", n, 0, row_count)]
    values = np.geomspace(1e-4, 1e4, 33) if strengths is None else np.ravel(strengths)
    require_count("The number of strengths", len(values), 1, limits.PENALTIES)
    return [
        (require_number("A strength", value, 1e-30, 1e30), row_count) for value in values.tolist()
    ]


def _tabulate_step(fit: BackendFit, strength: float, prior: ResolvedPrior) -> pd.DataFrame:
    design, posterior = fit.design, fit.adapter.posterior
    prior_mean, _ = prior.compute_marginals()
    columns = {"strength": strength, "n": design.n, "term": design.terms, "prior_mean": prior_mean}
    columns["mle"] = design.solution.theta if design.has_solution else math.nan
    table = pd.DataFrame(columns).join(
        fit.coefficients[["estimate", "std_error", "lower", "upper"]]
    )
    return table.assign(log_evidence=posterior.log_evidence if posterior else math.nan)


def _build_notes(table: pd.DataFrame, prior: ResolvedPrior) -> tuple[str, ...]:
    notes = [_describe_largest_shift(table), f"At strength 1, {prior}."]
    strengths = table["strength"]
    if table["log_evidence"].isna().all():
        return (*notes, "This prior has no exact posterior, so log_evidence is omitted.")
    if strengths.nunique() > 1 and table["n"].any():
        best_strength = strengths[table["log_evidence"].idxmax()]
        note = f"Of the strengths tried, {best_strength:.4g} has the highest marginal likelihood."
        if best_strength in (strengths.min(), strengths.max()):
            note += " That is an end of the range, so a peak may lie beyond it."
        notes.insert(0, note)
    if prior.flat.any() or not isinstance(prior.sigma, ProperSigmaPrior):
        notes.append("The prior is improper, so only differences in log_evidence are meaningful.")
    return tuple(notes)


def _describe_largest_shift(table: pd.DataFrame) -> str:
    """Describe the coefficient that the sweep moves by the most posterior standard deviations."""
    by_term = table.groupby("term", sort=False)
    first, last = by_term["estimate"].first(), by_term["estimate"].last()
    term = ((last - first).abs() / by_term["std_error"].median()).fillna(0).idxmax()
    shift = f"{first[term]:.4g} to {last[term]:.4g}"
    return f"Over the sweep, the posterior mean of {term} goes from {shift}."
