"""Grade an estimator on several designs, since one data set cannot tell N − 2 from N − D."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.adapters.base import BackendOptions
from probreg.adapters.external.adapter import get_estimator_name, is_estimator, run_estimator
from probreg.adapters.external.estimator_output import (
    STATISTIC_NAMES,
    VARIANCE_STATISTICS,
    EstimatorError,
    is_statsmodels_result,
)
from probreg.adapters.external.feedback import (
    Diagnosis,
    describe_convention,
    describe_unknown_keys,
    format_diagnoses,
)
from probreg.adapters.external.known_errors import KnownError, match_known_errors
from probreg.adapters.external.reference_solution import (
    OPTIMIZER_TOLERANCES,
    Submission,
    compare_with_reference,
)
from probreg.backends import mle
from probreg.design.arrays import build_array_design
from probreg.design.design import Design
from probreg.errors import InputError, require_seed
from probreg.linalg.arrays import Array
from probreg.random_streams import create_rng
from probreg.reporting.result import TabularResult

RIGHT, WRONG, NOT_RETURNED = "right", "wrong", "not returned"
# N, D and σ. No σ is 1, where σ² equals σ. X is well conditioned, so gradient descent converges.
_DESIGN_PARAMETERS = (
    (30, 4, 3.0),
    (12, 2, 0.5),
    (16, 3, 2.0),
    (20, 5, 5.0),
    (60, 6, 0.6),
    (200, 3, 1.7),
)
_CONDITION_NUMBERS = (1e1, 1e3, 1e5, 1e7, 1e9)
_KNOWN_ERROR_THRESHOLD = 1e-5  # a larger distance fails if a known error reproduces it
_MAX_LOST_DIGITS = 2.5  # relative to QR, for θ to count as stable


@dataclass(frozen=True, eq=False, repr=False)
class Grade(TabularResult):
    """`table`: check, verdict, finding. It is true if it is `ok`, so it can be asserted."""

    @property
    def ok(self) -> bool:
        """Whether no check has the verdict wrong. `digits` has no effect on it."""
        return not (self.table["verdict"] == WRONG).any()

    @property
    def digits(self) -> pd.DataFrame:
        """condition (of X), digits (that are correct in θ), by_qr. Empty unless θ is right."""
        return self.tables.get("digits", pd.DataFrame(columns=["condition", "digits", "by_qr"]))

    def __bool__(self) -> bool:
        return self.ok


class CheckResult(NamedTuple):
    check: str
    verdict: str
    diagnosis: Diagnosis | None = None  # if the verdict is WRONG


def grade(estimator: object, *, seed: int = 0) -> Grade:
    """Run your own least-squares estimator on several designs, and say what is wrong with it.

    Parameters
    ----------
    estimator : function of (X, y), or scikit-learn regressor
        The first column of X is the intercept's. Return a dict with `theta`, and with any of
        `sigma2`, `covariance`, `std_error`, `loglik`, and `var_mean` and `var_obs` as functions
        of a matrix of new rows. σ² may be RSS/N or RSS/(N − D).
    seed : int
        For the designs.

    Returns
    -------
    Grade
        `ok` is the verdict, `explanation` the advice, and `table` has a row for each check.
        `digits` shows how accuracy falls as the columns grow dependent, and is no part of `ok`.

    Examples
    --------
    >>> import numpy as np
    >>> def mine(X, y):
    ...     theta = np.linalg.solve(X.T @ X, X.T @ y)
    ...     return {"theta": theta, "sigma2": np.sum((y - X @ theta) ** 2) / (len(y) - 2)}
    >>> pr.grade(mine).title
    'mine: sigma2 is RSS/(N − 2), which suits one predictor only'
    """
    if not is_estimator(estimator) or is_statsmodels_result(estimator):
        raise InputError(
            f"grade needs an estimator that it can run on its own data, not {estimator!r:.80}. "
            "Give the function of (X, y) itself, uncalled, or an instance of a scikit-learn "
            "regressor."
        )
    submissions, failures = _run_on_designs(estimator, require_seed(seed))
    check_results = [_check_calls(submissions, failures)]
    if submissions:
        check_results += [_check_statistic(name, submissions) for name in STATISTIC_NAMES]
    rows = [
        (check, verdict, diagnosis.summary if diagnosis else "")
        for check, verdict, diagnosis in check_results
    ]
    tables = {"checks": pd.DataFrame(rows, columns=["check", "verdict", "finding"])}
    notes = _build_notes(check_results, submissions)
    if not failures and CheckResult("theta", RIGHT) in check_results:
        tables["digits"] = _tabulate_digits(estimator, seed)
        notes.append(_describe_stability(tables["digits"]))
    # pytest shows only the start of a result, so the title holds the first diagnosis.
    summaries = (diagnosis.summary for _, _, diagnosis in check_results if diagnosis)
    title = f"{get_estimator_name(estimator)}: {next(summaries, 'all that it returns is right')}"
    return Grade(title, tables, tuple(notes), _settings={"seed": seed})


@cache
def _simulate_designs(seed: int) -> list[Design]:
    rng, designs = create_rng(seed, "grade"), []
    for n, d, sigma in _DESIGN_PARAMETERS:
        x = rng.normal(size=(n, d - 1)) + rng.normal(size=(n, 1)) / 2
        x = (x - x.mean(axis=0)) / x.std(axis=0) * rng.uniform(0.7, 1.3, d - 1)
        x += rng.uniform(0.2, 0.6, d - 1)
        theta = rng.uniform(1, 3, d) * (-1) ** np.arange(n % 3, n % 3 + d)
        designs.append(_build_linear_design(x, theta, sigma * rng.normal(size=n)))
    return designs


def _build_linear_design(x: Array, theta: Array, noise: Array) -> Design:
    return build_array_design(x, theta[0] + x @ theta[1:] + noise, None, True, True)


def _run_on_designs(estimator: object, seed: int) -> tuple[list[Submission], list[Diagnosis]]:
    """Return a submission for each call that succeeds, and a diagnosis for each that fails."""
    submissions, failures = [], []
    for design in _simulate_designs(seed):
        try:
            output = run_estimator(estimator, design, seed)
            submissions.append(compare_with_reference(design, BackendOptions(), output))
        except EstimatorError as error:
            failures.append(_diagnose_exception("call", error, design))
    return submissions, failures


def _format_shape(design: Design) -> str:
    return f"N = {design.n} and D = {design.column_count}"


def _diagnose_exception(check: str, error: EstimatorError, design: Design) -> Diagnosis:
    details = f"{error.remedy} That was with {_format_shape(design)}.".lstrip()
    return Diagnosis(check, error.cause, details)


def _check_calls(submissions: list[Submission], failures: list[Diagnosis]) -> CheckResult:
    """Check that the estimator runs on every design, and does not modify its arguments."""
    diagnoses = failures[:1]
    if failures and submissions:
        shape = _format_shape(submissions[0].reference.design)
        diagnoses.append(Diagnosis("call", f"It does run with {shape}"))
    arguments = {name for submission in submissions for name in submission.output.mutated_arguments}
    if arguments:
        summary = (
            f"It changes {' and '.join(sorted(arguments))} in place, which would corrupt its "
            "caller's data"
        )
        remedy = "Work on a copy: `y -= ...` writes into y, and `y = y - ...` does not."
        diagnoses.append(Diagnosis("call", summary, remedy))
    if not diagnoses:
        return CheckResult("call", RIGHT)
    details = " ".join([diagnoses[0].details, *format_diagnoses(diagnoses[1:])])
    return CheckResult("call", WRONG, diagnoses[0]._replace(details=details))


def _check_statistic(name: str, submissions: list[Submission]) -> CheckResult:
    """Fail a statistic that is out of tolerance, or that one known error explains on the designs.

    Within the tolerance, that error must be its own, and must show on at least half of them.
    """
    for submission in submissions:
        if error := submission.output.read_errors.get(name):
            diagnosis = _diagnose_exception(name, error, submission.reference.design)
            return CheckResult(name, WRONG, diagnosis)
    submissions = [submission for submission in submissions if name in submission.distances]
    if not submissions:
        return CheckResult(name, NOT_RETURNED)
    max_distance = max(submission.distances[name] for submission in submissions)
    tolerance = _choose_tolerance(name, submissions)
    is_within_tolerance = max_distance <= tolerance
    # A design on which the error is as small as rounding or an optimizer's cannot identify it.
    min_distance = _KNOWN_ERROR_THRESHOLD if is_within_tolerance else tolerance
    matches_by_design = [
        match_known_errors(submission, name)
        for submission in submissions
        if submission.distances[name] > min_distance
    ]
    known_error = _find_common_error(matches_by_design)
    is_frequent = len(matches_by_design) >= len(submissions) / 2
    if is_within_tolerance and not (known_error and not known_error.is_propagated and is_frequent):
        return CheckResult(name, RIGHT)
    if known_error is None:
        return CheckResult(name, WRONG, Diagnosis.from_distance(name, max_distance))
    return CheckResult(name, WRONG, Diagnosis.from_known_error(name, known_error))


def _find_common_error(matches_by_design: list[list[KnownError]]) -> KnownError | None:
    """Return the most likely known error that matches on every design."""
    for known_error in matches_by_design[0] if matches_by_design else ():
        if all(known_error in matches for matches in matches_by_design):
            return known_error
    return None


def _choose_tolerance(name: str, submissions: list[Submission]) -> float:
    """If θ is exact, no optimizer is involved, and the tolerance is ten times smaller."""
    is_exact = all(submission.distances.get("theta", 0) < 1e-9 for submission in submissions)
    return OPTIMIZER_TOLERANCES[name] / 10 if is_exact else OPTIMIZER_TOLERANCES[name]


def _build_notes(check_results: list[CheckResult], submissions: list[Submission]) -> list[str]:
    correct_names = [
        check for check, verdict, _ in check_results if verdict == RIGHT and check != "call"
    ]
    missing_names = [check for check, verdict, _ in check_results if verdict == NOT_RETURNED]
    diagnoses = [diagnosis for _, _, diagnosis in check_results if diagnosis]
    notes = [f"Not OK. {' '.join(format_diagnoses(diagnoses))}"] if diagnoses else []
    if correct_names:
        notes.append(f"Right on {len(submissions)} designs: {', '.join(correct_names)}.")
    if VARIANCE_STATISTICS.intersection(correct_names):
        conventions = {describe_convention(submission.reference) for submission in submissions}
        notes[-1] += f" It uses {', and at times '.join(sorted(conventions))}."
    if missing_names:
        notes += describe_unknown_keys(submissions[0].output) or [
            f"Not returned, so not checked: {', '.join(missing_names)}."
        ]
    return notes


def _tabulate_digits(estimator: object, seed: int) -> pd.DataFrame:
    """Count the correct digits of θ, the estimator's and QR's, as two columns become collinear.

    The noise is divided by the condition number, so that the magnitude of θ̂ stays constant.
    """
    rng, rows = create_rng(seed, "digits"), []
    column, perturbation, noise = rng.normal(size=(3, 40))
    for condition in _CONDITION_NUMBERS:
        x = np.column_stack([column, column + 2 * perturbation / condition])
        design = _build_linear_design(x, np.array([1.0, 2.0, -3.0]), noise / condition)
        try:
            theta = run_estimator(estimator, design, seed).statistics.get("theta")
        except EstimatorError:
            theta = None
        qr_theta = mle.fit(design.rows.to_matrix(), design.rows.y).theta
        digits = [_count_digits(actual, design.solution.theta) for actual in (theta, qr_theta)]
        rows.append((condition, *digits))
    return pd.DataFrame(rows, columns=["condition", "digits", "by_qr"])


def _count_digits(actual: Array | None, expected: Array) -> float:
    """Return the number of correct digits: −log₁₀ of the relative error, between 0 and 16."""
    error = 1.0 if actual is None else np.abs(actual - expected).max() / np.abs(expected).max()
    return abs(math.log10(min(max(error, 1e-16), 1)))


def _describe_stability(table: pd.DataFrame) -> str:
    lost_digits = table["by_qr"] - table["digits"]
    if lost_digits.max() < _MAX_LOST_DIGITS:
        return (
            "Its θ is stable: as the columns become collinear, it keeps about as many digits as QR."
        )
    worst_row = table.loc[lost_digits.idxmax()]
    cause = (
        "Forming XᵀX squares the condition number; np.linalg.lstsq and np.linalg.qr avoid that."
        if table["digits"].iloc[0] > 11
        else "An optimiser, or single precision, limits the accuracy."
    )
    return (
        f"Its θ is correct but fragile: at a condition number of {worst_row['condition']:.0e} it "
        f"keeps {worst_row['digits']:.0f} digits, where QR keeps {worst_row['by_qr']:.0f}. {cause}"
    )
