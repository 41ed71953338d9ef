"""Check claims under a data-generating process, and tabulate the verdicts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from probreg import limits
from probreg.claims.builtin import BUILTIN_CLAIMS
from probreg.claims.fixture import ClaimFixture, NotApplicableError
from probreg.claims.registry import BuiltinClaim
from probreg.claims.user_claims import Claim
from probreg.claims.verdicts import (
    CONFIRMED,
    INCONCLUSIVE,
    REFUTED,
    ValueComparison,
    Verdict,
    decide_verdicts,
)
from probreg.errors import InputError, require_choice, require_count, require_seed
from probreg.fitting.fit_result import Fit
from probreg.linalg.least_squares import require_more_rows
from probreg.progress import track_progress
from probreg.reporting.document import Document, NumberText, Plot, Section, format_number
from probreg.reporting.result import TabularResult
from probreg.simulation.scenario import Scenario, describe_violations
from probreg.simulation.truth import Truth

_DEFAULT_REPLICATES = 400_000
_DEFAULT_CELLS = 5 * 10**7  # replicates × rows that take a few seconds
_RELATION_PREFIXES = {"=": "", ">": "> ", ">=": "≥ "}


@dataclass(frozen=True, eq=False, repr=False)
class Validation(TabularResult):
    """The verdict on each claim, as `validate` returns it.

    Attributes
    ----------
    table : DataFrame
        id, kind, relation, predicted, observed, tolerance, verdict, statement, needs, broken and
        correction. The statement holds if `observed` is in that `relation` ("=", ">=" or ">") to
        `predicted`. `broken` lists the assumptions that a claim needs and the truth lacks.

    Examples
    --------
    >>> pr.validate(claims="hat-matrix").ok
    True
    """

    @property
    def ok(self) -> bool:
        """Every claim is confirmed, and every misstatement refuted."""
        table = self.table
        expected_verdicts = table["kind"].map({"claim": CONFIRMED, "misstatement": REFUTED})
        return bool((table["verdict"] == expected_verdicts).all())

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.claims import plots

        return {"verdicts": partial(plots.plot_verdicts, self.table)}

    def to_document(self) -> Document:
        table = self.table
        pairs = zip(table["relation"], table["predicted"], strict=True)
        predicted_texts = [
            NumberText(_RELATION_PREFIXES[relation] + format_number(value))
            for relation, value in pairs
        ]
        table["predicted"] = pd.Series(predicted_texts, table.index, dtype=object)
        sections = []
        for kind, title in (("claim", "Claims"), ("misstatement", "Misstatements, to be refuted")):
            rows = table[table["kind"] == kind]
            optional_columns = [
                name for name in ("broken", "statement", "correction") if rows[name].any()
            ]
            displayed_rows = rows[
                ["id", "predicted", "observed", "tolerance", "verdict", *optional_columns]
            ]
            if len(rows):
                sections.append(
                    Section(title, displayed_rows.rename(columns={"broken": "assumption broken"}))
                )
        return replace(super().to_document(), sections=sections)


def build_default_truth(**overrides: Any) -> Truth:
    """Return the default truth: ten rows on a line, one at the mean of x, one of high leverage."""
    x = {"x": [0.0, 1, 2, 3, 4, 5, 6, 7, 8, 14]}
    fields: dict[str, Any] = {"mean": "1 + 0.5 * x", "sigma": 1.0, "x": x, "formula": "y ~ x"}
    return Truth(**(fields | overrides))


def validate(
    truth: Truth | Fit | None = None,
    formula: str | None = None,
    *,
    claims: Sequence[str | Claim] | str | Claim | None = None,
    replicates: int | None = None,
    pymc: bool = False,
    seed: int = 0,
) -> Validation:
    """Check the textbook's claims and misstatements, or your own, by two independent routes.

    Parameters
    ----------
    truth : Truth or Fit, optional
        The data-generating process. By default, ten rows of a straight line.
    formula : str, optional
        The model that is fitted, if not the truth's own.
    claims : str, Claim, or a list of them, optional
        Ids from the theory page, or your own claims. By default, all of the textbook's.
    replicates : int, optional
        Simulated data sets. By default up to 400,000, or for a `Claim` as many as its resolution
        takes, up to 60,000.
    pymc : bool, default False
        Add the check of the sampler to the default claims.
    seed : int, default 0

    Returns
    -------
    Validation
        `table` has a verdict for each: confirmed, refuted or inconclusive.

    Examples
    --------
    >>> pr.validate(claims=["hat-matrix", "score-without-half"]).table["verdict"].tolist()
    ['confirmed', 'refuted']
    """
    truth = Truth.from_fit(truth) if isinstance(truth, Fit) else truth
    truth = build_default_truth() if truth is None else truth
    scenario = Scenario.from_truth(truth, formula, None, require_seed(seed)).drop_aliased_columns()
    require_more_rows(scenario.n, len(scenario.terms))
    if replicates is not None:
        require_count(
            "replicates", replicates, 4, limits.STORED_DRAWS // (len(scenario.terms) + 30)
        )
    default_replicates = min(
        _DEFAULT_REPLICATES, max(_DEFAULT_CELLS // max(scenario.n, 4 * len(scenario.terms)), 2000)
    )
    fixture = ClaimFixture.from_scenario(scenario, replicates or default_replicates, seed)
    selected_claims = _select_claims(claims, pymc)
    claim_results = _check_claims(selected_claims, fixture, replicates)
    verdicts = decide_verdicts([claim_result.comparisons for claim_result in claim_results])
    table = pd.DataFrame(
        _build_table_row(claim_result.claim, verdict, scenario)
        for claim_result, verdict in zip(claim_results, verdicts, strict=True)
    )
    title = f"Claims on {scenario.encoder.description}, with N = {scenario.n:,} and D = {fixture.d}"
    notes = (
        *_build_notes(table, fixture, selected_claims),
        *(claim_result.note for claim_result in claim_results if claim_result.note),
    )
    # If replicates is None, each Claim chooses its own count and reports it in its note.
    has_user_claims = any(isinstance(claim, Claim) for claim in selected_claims)
    settings = {"seed": seed, "replicates": replicates if has_user_claims else fixture.replicates}
    return Validation(title, {"claims": table}, notes, _settings=settings)


def assert_claim(
    claim: Claim | str, truth: Truth | Fit | None = None, formula: str | None = None, **options: Any
) -> None:
    """For a test suite: fail unless `claim` is confirmed.

    Parameters
    ----------
    claim : Claim or str
        Your own claim, or the id of one of the textbook's.
    truth, formula, **options
        As for `validate`.

    Raises
    ------
    AssertionError
        If the claim is refuted or inconclusive.

    Examples
    --------
    >>> pr.assert_claim("hat-matrix")
    """
    __tracebackhide__ = True
    validation = validate(truth, formula, claims=[claim], **options)
    row = validation.table.iloc[0]
    if row["verdict"] != CONFIRMED:
        relation = "" if row["relation"] == "=" else f"{row['relation']} "
        raise AssertionError(
            f"{row['id']} is {row['verdict']}: predicted {relation}{row['predicted']:.6g}, "
            f"observed {row['observed']:.6g}, tolerance {row['tolerance']:.2g}. "
            + " ".join(validation.notes[1:])
        )


class _ClaimResult(NamedTuple):
    claim: BuiltinClaim | Claim
    comparisons: list[ValueComparison]
    note: str = ""


def _check_claims(
    selected_claims: list[BuiltinClaim | Claim], fixture: ClaimFixture, replicates: int | None
) -> list[_ClaimResult]:
    claim_results = []
    with track_progress("Checking claims", len(selected_claims)) as advance:
        for claim in selected_claims:
            if isinstance(claim, Claim):
                comparison, note = claim.check(fixture.scenario, replicates, fixture.seed)
                claim_results.append(_ClaimResult(claim, [comparison], note))
            else:
                with suppress(NotApplicableError):
                    claim_results.append(_ClaimResult(claim, list(claim.check(fixture))))
            advance(1)
    if not claim_results:
        raise InputError(
            "None of those claims applies to this design. Choose others, or another design."
        )
    return claim_results


def _select_claims(claims: object, pymc: bool) -> list[BuiltinClaim | Claim]:
    if claims is None:
        return [claim for claim in BUILTIN_CLAIMS.values() if pymc or not claim.uses_pymc]
    requested_claims = claims if isinstance(claims, list | tuple) else [claims]
    ids = list(BUILTIN_CLAIMS)
    return [
        claim if isinstance(claim, Claim) else BUILTIN_CLAIMS[require_choice("claim", claim, ids)]
        for claim in requested_claims
    ]


def _build_table_row(
    claim: BuiltinClaim | Claim, verdict: Verdict, scenario: Scenario
) -> dict[str, object]:
    name, assumptions, correction = (
        (claim.name, (), None)
        if isinstance(claim, Claim)
        else (claim.id, claim.assumptions, claim.correction)
    )
    return {
        "id": name,
        "kind": "misstatement" if correction else "claim",
        **asdict(verdict),
        "statement": claim.formula,
        "needs": ", ".join(assumptions),
        "broken": ", ".join(
            assumption for assumption in assumptions if assumption in scenario.violated_assumptions
        ),
        "correction": BUILTIN_CLAIMS[correction].formula if correction else "",
    }


def _build_notes(
    table: pd.DataFrame, fixture: ClaimFixture, selected_claims: list[BuiltinClaim | Claim]
) -> tuple[str, ...]:
    counts = table.groupby("kind")["verdict"].value_counts()
    count_summaries = [
        f"{kind.capitalize()}s: "
        + ", ".join(f"{n} {verdict}" for verdict, n in counts[kind].items())
        + "."
        for kind in table["kind"].unique()
    ]
    notes = [" ".join(count_summaries)]
    if violated_assumptions := fixture.scenario.violated_assumptions:
        notes.append(describe_violations(violated_assumptions))
    if (table["verdict"] == INCONCLUSIVE).any():
        notes.append(
            "Inconclusive means that the tolerance is too wide to confirm anything. More "
            "replicates narrow it, unless the noise or the statistic has too heavy a tail."
        )
    if skipped_ids := [
        claim.id
        for claim in selected_claims
        if isinstance(claim, BuiltinClaim) and claim.id not in set(table["id"])
    ]:
        notes.append(f"Not applicable to this design: {', '.join(skipped_ids)}.")
    builtin_claims = [claim for claim in selected_claims if isinstance(claim, BuiltinClaim)]
    if fixture.scenario.truth.is_random and builtin_claims:
        notes.append(
            "The textbook's claims are conditional on one draw of the random design, except "
            "no-estimation-bias, which averages over designs and then needs the right mean."
        )
    if fixture.scenario.truth.is_random and len(builtin_claims) < len(selected_claims):
        notes.append("Your own claims average over designs: each data set draws a new one.")
    if fixture.is_orthogonalized and builtin_claims:
        notes.append(
            "The columns are orthogonalised, because the design is too ill-conditioned for the "
            "textbook's formulas."
        )
    return tuple(notes)
