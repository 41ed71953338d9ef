"""The record of a built-in claim, and the decorator that registers one."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from probreg.claims.fixture import ClaimFixture
from probreg.claims.verdicts import ValueComparison
from probreg.simulation.scenario import Assumption

CheckFunction = Callable[[ClaimFixture], Iterable[ValueComparison]]

SPHERICAL_NOISE = (Assumption.HOMOSKEDASTICITY, Assumption.INDEPENDENCE)


@dataclass(frozen=True)
class BuiltinClaim:
    """A textbook claim or, if it names a `correction`, a misstatement of one."""

    id: str
    formula: str
    assumptions: tuple[str, ...]
    check: CheckFunction
    correction: str | None = None  # the id of the correct claim
    uses_pymc: bool = False

    @property
    def derivation(self) -> str:
        """The docstring of `check`, which docs/theory.md prints."""
        return " ".join((inspect.getdoc(self.check) or "").split())


class ClaimGroup(list[BuiltinClaim]):
    """The claims of one section of docs/theory.md, in the order of their registration."""

    def register(
        self,
        claim_id: str,
        formula: str,
        *assumptions: str,
        correction: str | None = None,
        uses_pymc: bool = False,
    ) -> Callable[[CheckFunction], CheckFunction]:
        """Return a decorator that adds its function to the group as the check of `claim_id`."""

        def add_claim(check: CheckFunction) -> CheckFunction:
            self.append(BuiltinClaim(claim_id, formula, assumptions, check, correction, uses_pymc))
            return check

        return add_claim
