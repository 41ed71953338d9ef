"""Messages about an external estimator's output, for a comparison, a study or a grade."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from probreg.adapters.external.estimator_output import STATISTIC_NAMES, EstimatorOutput
from probreg.adapters.external.known_errors import KnownError, match_known_errors
from probreg.adapters.external.reference_solution import (
    OPTIMIZER_TOLERANCES,
    ReferenceSolution,
    Submission,
)
from probreg.errors import quote_names

_DEFINITIONS = {
    "theta": "It should solve XᵀXθ = Xᵀy. If an optimiser found it, that stopped early: give it "
    "more steps or a tighter tolerance, and check its objective and gradient",
    "sigma2": "It should be RSS/N or RSS/(N − D), with RSS = ‖y − Xθ̂‖²",
    "covariance": "It should be σ̂²(XᵀX)⁻¹. An optimiser's inverse Hessian only approximates that",
    "std_error": "It should be the square root of the diagonal of σ̂²(XᵀX)⁻¹",
    "loglik": "It should be −(N/2)(ln(2π·RSS/N) + 1)",
    "var_mean": "It should be σ̂²xᵀ(XᵀX)⁻¹x for each new row x",
    "var_obs": "It should be σ̂²(1 + xᵀ(XᵀX)⁻¹x) for each new row x",
}


class Diagnosis(NamedTuple):
    """What is wrong with one statistic, or with the call of the estimator."""

    check: str  # the statistic's name, or "call"
    summary: str  # one sentence, without its period
    details: str = ""  # complete sentences
    is_propagated: bool = False

    @classmethod
    def from_known_error(cls, name: str, error: KnownError) -> Self:
        details = f"{error.remedy}." if error.remedy else ""
        return cls(name, f"{name} {error.diagnosis}", details, error.is_propagated)

    @classmethod
    def from_distance(cls, name: str, distance: float) -> Self:
        """The diagnosis of an incorrect statistic that no known error reproduces."""
        summary = f"{name} matches no known error"
        if name == "theta":
            summary = f"theta is off by up to {distance:.2g} standard errors"
        return cls(name, summary, f"{_DEFINITIONS[name]}.")


def format_diagnoses(diagnoses: Collection[Diagnosis], prefix: str = "") -> list[str]:
    """Return a message for each original error, and one for all propagated errors."""
    messages = [
        f"{prefix}{diagnosis.summary}. {diagnosis.details}".rstrip()
        for diagnosis in diagnoses
        if not diagnosis.is_propagated
    ]
    if propagated_names := [diagnosis.check for diagnosis in diagnoses if diagnosis.is_propagated]:
        messages.append(f"The error propagates to {', '.join(propagated_names)}.")
    return messages


def describe_mismatches(submission: Submission, names: Iterable[str]) -> list[str]:
    """Return messages on the incorrect statistics `names`, as far as one data set can tell."""
    return format_diagnoses([_diagnose_mismatch(submission, name) for name in names], "Its ")


def _diagnose_mismatch(submission: Submission, name: str) -> Diagnosis:
    distance = submission.distances[name]
    if known_errors := match_known_errors(submission, name):
        return Diagnosis.from_known_error(name, known_errors[0])
    if distance < submission.reference.bound_rounding_error(name):
        return Diagnosis(
            name,
            f"{name} may be off by rounding alone: these columns are so nearly collinear that "
            "inverting XᵀX loses most digits, which np.linalg.qr would keep",
        )
    if distance < OPTIMIZER_TOLERANCES[name]:
        unit = "a standard error" if name == "theta" else "its size"
        return Diagnosis(
            name,
            f"{name} is off by only {distance:.1g} of {unit}, as an optimiser may leave it",
            "That is more than rounding; pr.grade allows for it.",
        )
    return Diagnosis.from_distance(name, distance)


def describe_convention(reference: ReferenceSolution) -> str:
    if reference.convention.counts_coefficients:
        return "σ² = RSS/(N − D), which is unbiased"
    return "σ² = RSS/N, the maximum-likelihood estimate"


def describe_unknown_keys(output: EstimatorOutput) -> list[str]:
    """Report unknown keys, so that a misspelled one is not mistaken for a checked statistic."""
    missing_names = [
        name for name in STATISTIC_NAMES if name not in {*output.statistics, *output.read_errors}
    ]
    if not (output.unknown_keys and missing_names):
        return []
    return [
        f"Unknown keys, not checked: {quote_names(output.unknown_keys)}. Other valid keys: "
        f"{', '.join(missing_names)}."
    ]
