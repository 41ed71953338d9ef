"""Verdicts on claims, with a Bonferroni bound on the family-wise error rate of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from probreg.linalg.arrays import Array

CONFIRMED, REFUTED, INCONCLUSIVE = "confirmed", "refuted", "inconclusive"
FAMILY_ERROR_RATE = 1e-4  # the probability that a run refutes any true claim
RESOLUTION = 0.05  # a check confirms nothing if an error of this relative size could pass it
MIN_REPLICATES = 1000  # with fewer, the mean of skewed values is not approximately normal

Relation = Literal["=", ">=", ">"]  # of the observed value to the predicted one


@dataclass(frozen=True, eq=False)
class ValueComparison:
    """The values that a claim predicts, and those that an independent computation observes.

    The tolerance is `rounding` plus a multiple of `mcse`, the Monte Carlo standard error. An
    equality is confirmed only if the tolerance is at most `resolution`.
    """

    predicted: Array | float
    observed: Array | float
    resolution: Array | float
    rounding: Array | float = 0.0
    mcse: Array | float = 0.0
    relation: Relation = "="


@dataclass(frozen=True)
class Verdict:
    """A claim's verdict, with the comparison that decided it, or the first if it is confirmed."""

    relation: Relation
    predicted: float
    observed: float
    tolerance: float
    verdict: str


def decide_verdicts(comparisons_by_claim: Sequence[Sequence[ValueComparison]]) -> list[Verdict]:
    """Return each claim's verdict. All simulated comparisons share `FAMILY_ERROR_RATE`."""
    test_count = sum(
        np.count_nonzero(comparison.mcse)
        for comparisons in comparisons_by_claim
        for comparison in comparisons
    )
    critical_value = -special.ndtri(FAMILY_ERROR_RATE / 2 / max(test_count, 1))
    return [_decide_verdict(comparisons, critical_value) for comparisons in comparisons_by_claim]


@np.errstate(invalid="ignore", divide="ignore")
def _decide_verdict(comparisons: Sequence[ValueComparison], critical_value: float) -> Verdict:
    blocks, relations = [], []
    for comparison in comparisons:
        arrays = np.broadcast_arrays(
            comparison.predicted,
            comparison.observed,
            comparison.rounding + critical_value * comparison.mcse,
            comparison.resolution,
        )
        predicted, observed, tolerance, resolution = map(np.ravel, arrays)
        difference = observed - predicted
        violation = np.abs(difference) if comparison.relation == "=" else -difference
        can_confirm = (
            difference > tolerance
            if comparison.relation == ">"
            else (tolerance <= resolution) & np.isfinite(difference)
        )
        violation_ratio = np.nan_to_num(violation / tolerance)
        blocks.append([predicted, observed, tolerance, violation_ratio, can_confirm])
        relations += [comparison.relation] * len(difference)
    predicted, observed, tolerance, violation_ratio, can_confirm = np.hstack(blocks)
    if violation_ratio.max() > 1:
        verdict, index = REFUTED, int(np.argmax(violation_ratio > 1))
    elif can_confirm.all():
        verdict, index = CONFIRMED, 0
    else:
        verdict, index = INCONCLUSIVE, int(can_confirm.argmin())
    return Verdict(
        relations[index],
        float(predicted[index]),
        float(observed[index]),
        float(tolerance[index]),
        verdict,
    )
