"""One study for each of several sample sizes or models."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probreg.errors import require_counts
from probreg.progress import track_progress
from probreg.reporting.document import Plot
from probreg.reporting.result import TabularResult
from probreg.simulation.sampling_study import sampling_study
from probreg.simulation.scenario import Assumption, describe_violations, expand_sweep_formulas
from probreg.simulation.summary import (
    describe_external_backends,
    describe_scenario,
    summarize_results,
)
from probreg.simulation.truth import Truth

_BIAS_FACTOR_NOTE = (
    "Each range is over the studies. The bias factor is the mean estimate of σ² over σ². For the "
    "MLE it is 1 − D/N if the mean is correctly specified and the noise is independent and "
    "homoskedastic."
)


@dataclass(frozen=True, eq=False, repr=False)
class SamplingSweep(TabularResult):
    """`table`: formula, n, d, then the columns of a sampling study."""

    displayed_tables = ("bias_factor",)

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.simulation import plots

        return {"bias": partial(plots.plot_bias_factor, self._tables["bias_factor"])}


def sampling_sweep(
    truth: Truth,
    formula: str | Sequence[str] | None = None,
    *,
    n: Iterable[int] | None = None,
    degrees: Iterable[int] | None = None,
    replicates: int = 10_000,
    **options: Any,
) -> SamplingSweep:
    """`sampling_study` over sample sizes, over polynomial degrees, or over several formulas.

    Parameters
    ----------
    truth : Truth
    formula : str or list of str, optional
        By default the truth's own.
    n : list of int, optional
        For each, a fixed design's rows are taken (or repeated) at even steps.
    degrees : list of int, optional
        Each replaces the formula's first term x by poly(x, degree).
    replicates : int
        In each study.
    **options
        Those of `pr.sampling_study`, such as backends and seed.

    Returns
    -------
    SamplingSweep

    Examples
    --------
    >>> truth = pr.Truth("2 * x", 1.0, {"x": range(20)})
    >>> sweep = pr.sampling_sweep(truth, "y ~ x", n=[5, 10], replicates=100, backends=["mle"])
    >>> sweep.tables["bias_factor"]["theory"].round(2).tolist()
    [0.6, 0.8]
    """
    formulas = expand_sweep_formulas(truth, formula, degrees)
    sizes = None if n is None else require_counts("n", n, 2, 10**8)
    truths = [truth] if sizes is None else [_set_sample_size(truth, size) for size in sizes]
    study_tables, backend_notes = [], []
    violated: set[Assumption] = set()
    with track_progress("Simulating", len(truths) * len(formulas)) as advance:
        for study_truth, study_formula in product(truths, formulas.values()):
            study = sampling_study(study_truth, study_formula, replicates=replicates, **options)
            scenario = study._experiment.scenario
            labels = {"formula": [study_formula], "n": scenario.n, "d": len(scenario.terms)}
            study_tables.append(pd.DataFrame(labels).merge(study.table, how="cross"))
            violated |= scenario.violated_assumptions
            backend_notes += describe_external_backends(study._experiment)
            advance(1)
    table = pd.concat(study_tables, ignore_index=True)
    bias_factors = table[table["quantity"] == "bias_factor"].drop(columns="quantity")
    notes = (
        summarize_results(table, study.level, Assumption.CORRECT_MEAN in violated),
        f"{_BIAS_FACTOR_NOTE} {describe_violations(violated)}".strip(),
        *dict.fromkeys(backend_notes),
    )
    return SamplingSweep(
        f"{len(study_tables)} studies of {replicates:,} data sets each",
        {"sweep": table, "bias_factor": bias_factors.reset_index(drop=True)},
        notes,
        preamble=describe_scenario(scenario, sizes),
        _settings=study.settings,
    )


def _set_sample_size(truth: Truth, n: int) -> Truth:
    """Return `truth` with `n` rows: evenly spaced in a fixed design, or drawn from a random one."""
    if truth.is_random:
        size = len(truth.frames(1, np.random.default_rng(0)))
        return replace(truth, x=lambda rng: truth.frames(math.ceil(n / size), rng).head(n))
    indices = np.rint(np.linspace(0, len(truth.x) - 1, n)).astype(int)
    return replace(truth, x=truth.x.iloc[indices].reset_index(drop=True))
