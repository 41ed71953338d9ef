"""The sentences that close `check()`. Each is rendered from the fields of `Diagnosis`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.diagnostics.influence import INFLUENCE, RowInfluence, format_row_label
from probreg.diagnostics.null_distributions import SIGNIFICANCE_LEVEL
from probreg.diagnostics.predictors import Predictor
from probreg.diagnostics.prior_conflict import ALL_COEFFICIENTS, PRIOR_CONFLICT
from probreg.diagnostics.residual_tests import (
    HOMOSKEDASTICITY,
    INDEPENDENCE,
    KNOWN_SIGMA,
    LINEARITY,
    NORMALITY,
    SkippedTest,
)
from probreg.errors import quote_names

_MAX_VIF = 10  # the conventional threshold for one column
_HIGH_LEVERAGE = 0.5
_STANDARD_TERMS = {
    LINEARITY: "linearity",
    INDEPENDENCE: "no serial correlation",
    HOMOSKEDASTICITY: "homoskedasticity",
    NORMALITY: "normality",
}


class Description(NamedTuple):
    evidence: str
    remedy: str


@dataclass(frozen=True)
class ModelFeatures:
    """What the fit already uses, so that no note advises it."""

    has_robust_errors: bool
    has_clusters: bool
    has_weights: bool
    has_transformed_response: bool
    can_add_interaction: bool
    can_add_curve: bool


@dataclass(frozen=True, eq=False)
class Diagnosis:
    doubts: tuple[str, ...]
    suspects: Mapping[str, Predictor | None]  # by assumption
    rows: RowInfluence
    skipped: list[SkippedTest]
    tables: Mapping[str, pd.DataFrame]
    features: ModelFeatures
    has_index: bool

    def format_row(self, index: int) -> str:
        return format_row_label(self.tables["residuals"], index, self.has_index)


def write_notes(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield the summary, then a note for each doubt, then the notes that are not doubts."""
    if diagnosis.doubts:
        names = (
            f"{doubt} ({_STANDARD_TERMS[doubt]})" if doubt in _STANDARD_TERMS else doubt
            for doubt in diagnosis.doubts
        )
        yield f"Doubts: {', '.join(names)}."
    else:
        yield (
            f"No test rejects an assumption at the {SIGNIFICANCE_LEVEL:.0%} level. That does not "
            "prove the assumptions: look at the residual plots too."
        )
    yield from _describe_doubts(diagnosis)
    if diagnosis.skipped:
        yield f"Skipped: {'; '.join(f'{test} ({reason})' for test, reason in diagnosis.skipped)}."
    yield from _describe_other_tables(diagnosis)
    yield from _describe_rows(diagnosis)


def _describe_doubts(diagnosis: Diagnosis) -> Iterator[str]:
    """An influential row or a wrong mean can cause the later doubts, which then get no remedy.

    An influential row always gets its remedy, since a mistyped value needs correcting regardless.
    """
    first, *later = [doubt for doubt in diagnosis.doubts if doubt != PRIOR_CONFLICT] or [""]
    is_cause = first in (INFLUENCE, LINEARITY)
    dependent = [doubt for doubt in later if is_cause and doubt != INFLUENCE]
    for doubt in diagnosis.doubts:
        evidence, remedy = _DESCRIBERS[doubt](diagnosis)
        yield evidence if doubt in dependent else f"{evidence} {remedy}"
        if dependent and doubt == first:
            yield f"Then check again: that may also account for {', '.join(dependent)}."


def _join_remedies(remedies: Mapping[str, bool]) -> str:
    """Return "a, b or c" of the remedies that apply."""
    *others, last = [remedy for remedy, applies in remedies.items() if applies] or [""]
    return f"{', '.join(others)} or {last}" if others else last


def _describe_linearity(diagnosis: Diagnosis) -> Description:
    features, suspect = diagnosis.features, diagnosis.suspects[LINEARITY]
    location = f" in {suspect.name!r}" if suspect else ""
    remedies = _join_remedies({
        f"a nonlinear term{location}": features.can_add_curve,
        "another form for its existing curve": bool(suspect and suspect.has_curve),
        "an interaction": features.can_add_interaction,
        "a transformed response": not features.has_transformed_response,
    })  # fmt: skip
    return Description(
        f"The residuals have a nonlinear pattern{location and f', most clearly{location}'}.",
        f"Try {remedies or 'another form for the mean'}.",
    )


def _describe_independence(diagnosis: Diagnosis) -> Description:
    clusters = (
        "The fit's clustered standard errors allow for correlation only within a cluster."
        if diagnosis.features.has_clusters
        else "For correlation within groups, use cluster=."
    )
    return Description(
        "The residuals of adjacent rows are correlated.",
        "If the rows are in order of time, location or group, look for a missing trend or group "
        f"effect. {clusters}",
    )


def _describe_homoskedasticity(diagnosis: Diagnosis) -> Description:
    features, suspect = diagnosis.features, diagnosis.suspects[HOMOSKEDASTICITY]
    subject = "weighted residuals" if features.has_weights else "residuals"
    location = f": it changes most clearly with {suspect.name!r}" if suspect else ""
    allowance = (
        "The fit's robust standard errors allow for that"
        if features.has_robust_errors
        else "With errors='HC3', the standard errors of least squares allow for that"
    )
    remedies = _join_remedies({
        "weights=": not features.has_weights,
        "another variance function for the existing weights": features.has_weights,
        "a transformed response": not features.has_transformed_response,
    })  # fmt: skip
    return Description(
        f"The variance of the {subject} is not constant{location}.",
        f"{allowance}, but prediction and credible intervals do not. For those, try {remedies}.",
    )


def _describe_normality(diagnosis: Diagnosis) -> Description:
    evidence = "The residuals are not normal"
    if (index := diagnosis.rows.outlier_index) is not None:
        residual = diagnosis.tables["residuals"]["standardised"].iloc[index]
        evidence += (
            f": the largest outlier is at {diagnosis.format_row(index)}, with a standardised "
            f"residual of {residual:.1f}"
        )
    return Description(
        f"{evidence}.", "That affects prediction intervals, and with few rows all intervals."
    )


def _describe_known_sigma(diagnosis: Diagnosis) -> Description:
    return Description(
        "The size of the residuals contradicts sigma=.", "Omit it, so that σ is estimated."
    )


def _describe_influence(diagnosis: Diagnosis) -> Description:
    row = diagnosis.tables["residuals"].iloc[diagnosis.rows.most_influential_index]
    row_count = len(diagnosis.tables["influence"])
    count = f" It is one of {row_count:,} influential rows." if row_count > 1 else ""
    remedy = "Verify its values. If they are correct, report the fit with and without it"
    has_high_leverage = row["leverage"] > _HIGH_LEVERAGE and not np.isnan(row["cooks_distance"])
    if has_high_leverage and diagnosis.features.can_add_curve:
        remedy += ", or reduce its leverage by transforming a skewed predictor"
    return Description(_describe_deletion(diagnosis) + count, f"{remedy}.")


def _describe_deletion(diagnosis: Diagnosis) -> str:
    index = diagnosis.rows.most_influential_index
    rows = diagnosis.tables["residuals"]
    distance, leverage = rows["cooks_distance"].iat[index], rows["leverage"].iat[index]
    _, term, estimate, estimate_without_row, _ = diagnosis.tables["influence"].to_numpy()[0]
    opening = f"The most influential row is at {diagnosis.format_row(index)}:"
    if np.isnan(distance):
        return f"{opening} its leverage is 1, so it alone determines the coefficient of {term!r}."
    distance = float(f"{distance:.2g}")  # prints 470, where .2g prints 4.7e+02
    return (
        f"{opening} Cook's distance {distance:g}, leverage {leverage:.3g}. Without it, the "
        f"least-squares coefficient of {term!r} changes from "
        f"{estimate:.4g} to {estimate_without_row:.4g}."
    )


def _describe_prior_conflict(diagnosis: Diagnosis) -> Description:
    table = diagnosis.tables["prior_conflict"]
    conflicts = table[table["p_value"] <= SIGNIFICANCE_LEVEL].dropna()
    evidence = f"The data conflict with the prior on {ALL_COEFFICIENTS} taken together."
    if len(conflicts):
        name, estimate, std_error, lower, upper, _ = conflicts.loc[conflicts["p_value"].idxmin()]
        evidence = (
            f"The data conflict with the prior on {quote_names(conflicts['parameter'])}. It gives "
            f"{name!r} a 95% interval of {lower:.4g} to {upper:.4g}, and least squares estimates "
            f"{estimate:.4g} with a standard error of {std_error:.3g}."
        )
    return Description(evidence, "Check the prior's location, scale and units.")


_DESCRIBERS = {
    INFLUENCE: _describe_influence,
    LINEARITY: _describe_linearity,
    INDEPENDENCE: _describe_independence,
    HOMOSKEDASTICITY: _describe_homoskedasticity,
    NORMALITY: _describe_normality,
    KNOWN_SIGMA: _describe_known_sigma,
    PRIOR_CONFLICT: _describe_prior_conflict,
}


def _describe_other_tables(diagnosis: Diagnosis) -> Iterator[str]:
    inflation, check = diagnosis.tables["variance_inflation"], diagnosis.tables["predictive_check"]
    if diagnosis.features.has_clusters:
        yield "The tests ignore the clusters, so correlation within them can cause any rejection."
    factors = inflation["std_error_factor"].to_numpy()
    if len(inflated := inflation["predictor"].to_numpy()[factors > _MAX_VIF**0.5]):
        yield (
            f"Multicollinearity widens the standard errors of {quote_names(inflated)}, by up to "
            f"{factors.max():,.1f} times. That violates no assumption, but it makes their separate "
            "effects imprecise."
        )
    pairs = zip(check["discrepancy"], check["p_value"], strict=True)
    if extreme := [name for name, p in pairs if min(p, 1 - p) < SIGNIFICANCE_LEVEL / 2]:
        yield f"Data replicated from the posterior differ in {', '.join(extreme)}."


def _describe_rows(diagnosis: Diagnosis) -> Iterator[str]:
    if INFLUENCE not in diagnosis.doubts:
        yield _describe_deletion(diagnosis)
    distances = diagnosis.tables["residuals"]["cooks_distance"].to_numpy()
    if len(unit_leverage := np.flatnonzero(np.isnan(distances))):
        yield (
            "A row of leverage 1 has no Cook's distance, and a coefficient that depends on one has "
            f"no robust standard error. The data have {len(unit_leverage):,}, the first at "
            f"{diagnosis.format_row(unit_leverage[0])}."
        )
