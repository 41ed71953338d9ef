"""Call an external estimator, and validate the statistics that it returns."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from probreg.errors import InputError, quote_names
from probreg.linalg.arrays import Array

Estimator = Callable[[Array, Array], object]
STATISTIC_NAMES = ("theta", "sigma2", "covariance", "std_error", "loglik", "var_mean", "var_obs")
VARIANCE_STATISTICS = frozenset(STATISTIC_NAMES) - {"theta", "loglik"}  # depend on σ²'s divisor
_PREDICTION_STATISTICS = ("var_mean", "var_obs")  # returned as functions of new rows
_FORMAT_REMEDY = "Return a dict such as {'theta': ..., 'sigma2': ..., 'covariance': ...}."
_INTERCEPT_REMEDY = "X already has the intercept's column of ones, so do not add another"


class EstimatorError(InputError):
    """An external estimator raised an exception, or returned an invalid value."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        self.cause, self.remedy = cause.rstrip(".: "), remedy
        super().__init__(f"{self.cause}. {remedy}".rstrip())


@dataclass(frozen=True, eq=False)
class Cloudpickled[Value]:
    """A value that is pickled with cloudpickle, so it may hold lambdas and closures."""

    value: Value

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        import cloudpickle

        return _load_cloudpickle, (cloudpickle.dumps(self.value),)


def _load_cloudpickle(payload: bytes) -> Cloudpickled[object]:
    import cloudpickle

    return Cloudpickled(cloudpickle.loads(payload))


@dataclass(frozen=True, eq=False)
class EstimatorOutput:
    """An estimator's return value, and the statistics read from it."""

    return_value: Cloudpickled[object]
    new_x: Array  # the rows at which var_mean and var_obs were evaluated
    statistics: dict[str, Array] = field(default_factory=dict)
    read_errors: dict[str, EstimatorError] = field(
        default_factory=dict
    )  # for each invalid statistic
    unknown_keys: tuple[str, ...] = ()
    mutated_arguments: tuple[str, ...] = ()  # "X" and "y", if the estimator wrote into them
    uses_t: bool = True  # false for a statsmodels result that takes normal quantiles

    @property
    def has_standard_errors(self) -> bool:
        return any(name in self.statistics for name in VARIANCE_STATISTICS - {"sigma2"})

    def evaluate_variance(self, name: str, new_x: Array) -> Array:
        """Call the returned function `name`, var_mean or var_obs, on the rows `new_x`."""
        return _read_statistic(name, _extract_entries(self.return_value.value)[name], new_x)


def call_estimator(function: Estimator, X: Array, y: Array, new_x: Array) -> EstimatorOutput:
    """Call `function` on copies of X and y, which it may modify, and read its statistics."""
    X_copy, y_copy = np.array(X, order="C"), np.array(y)
    with _translate_exceptions("The call"):
        return_value = function(X_copy, y_copy)
        entries = _extract_entries(return_value)
    statistics, read_errors = {}, {}
    for name in (name for name in STATISTIC_NAMES if name in entries):
        try:
            statistics[name] = _read_statistic(name, entries[name], new_x)
        except EstimatorError as error:
            read_errors[name] = error
    is_unchanged = {"X": np.array_equal(X_copy, X), "y": np.array_equal(y_copy, y)}
    return EstimatorOutput(
        Cloudpickled(return_value),
        new_x,
        statistics,
        read_errors,
        unknown_keys=tuple(str(key) for key in entries if key not in (*STATISTIC_NAMES, "use_t")),
        mutated_arguments=tuple(name for name in is_unchanged if not is_unchanged[name]),
        uses_t=bool(entries.get("use_t", True)),
    )


@contextmanager
def _translate_exceptions(subject: str) -> Iterator[None]:
    """Reraise any exception as an `EstimatorError` that quotes the user's line of code."""
    try:
        with np.errstate(all="ignore"):
            yield
    except EstimatorError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        first_frame, *_ = [frame for frame in frames if frame.filename != __file__] or frames
        is_internal = Path(first_frame.filename).parent == Path(__file__).parent  # a regressor's
        location = f" at `{first_frame.line}`" if first_frame.line and not is_internal else ""
        remedy = ""
        if isinstance(error, np.linalg.LinAlgError):
            remedy = f"If a matrix is singular: {_INTERCEPT_REMEDY}, or centre that one."
        raise EstimatorError(
            f"{subject} raised {type(error).__name__}{location}: {str(error)[:300]}", remedy
        ) from error


def is_statsmodels_result(value: object) -> bool:
    return hasattr(value, "params") and hasattr(getattr(value, "model", None), "exog")


def _extract_entries(return_value: object) -> Mapping[str, object]:
    """Accept a dict, an object with the same attributes, a statsmodels result, or θ alone."""
    if isinstance(return_value, Mapping):
        entries = dict(return_value)
    elif is_statsmodels_result(return_value):
        entries = extract_statsmodels_entries(return_value)
    elif hasattr(return_value, "theta"):
        entries = {name: getattr(return_value, name, None) for name in STATISTIC_NAMES}
    elif isinstance(return_value, list) or hasattr(return_value, "__array__"):
        entries = {"theta": return_value}
    else:
        description = "nothing" if return_value is None else f"a {type(return_value).__name__}"
        raise EstimatorError(f"The call returned {description}", _FORMAT_REMEDY)
    if entries.get("theta") is None:
        raise EstimatorError(
            f"There is no value for 'theta' among {quote_names(entries)}", _FORMAT_REMEDY
        )
    return {name: value for name, value in entries.items() if value is not None}


def extract_statsmodels_entries(result: object) -> dict[str, object]:
    attributes = {"theta": "params", "sigma2": "scale", "covariance": "cov_params", "loglik": "llf"}
    entries = {"use_t": getattr(result, "use_t", True)}
    for name, attribute in attributes.items():
        with suppress(AttributeError, NotImplementedError):  # a penalised or robust fit lacks some
            value = getattr(result, attribute)
            entries[name] = value() if callable(value) else value
    return entries


def _read_statistic(name: str, value: object, new_x: Array) -> Array:
    """Return `value` as a finite float array with the shape of the statistic `name`."""
    row_count, column_count = new_x.shape
    shapes = {"sigma2": (), "loglik": (), "covariance": (column_count, column_count)}
    shape = (row_count,) if name in _PREDICTION_STATISTICS else shapes.get(name, (column_count,))
    if name in _PREDICTION_STATISTICS:
        if not callable(value):
            raise EstimatorError(
                f"{name} must be a function of new rows, as in `lambda X_new: ...`"
            )
        with _translate_exceptions(f"{name}, given a matrix of {row_count} new rows,"):
            value = value(new_x.copy())
    try:
        array = np.array(value).astype(float, casting="same_kind")
    except TypeError, ValueError, RuntimeError:
        raise EstimatorError(
            f"{name} must be real numbers, not this {type(value).__name__}"
        ) from None
    if name in _PREDICTION_STATISTICS and not array.ndim:
        array = np.full(shape, array)
    if array.squeeze().shape != np.empty(shape).squeeze().shape:
        expected_text = f"shape {shape}" if shape else "one number"
        raise EstimatorError(
            f"{name} has shape {array.shape}, where {expected_text} is expected",
            _suggest_shape_remedy(name, array.shape, shape),
        )
    if not np.isfinite(array).all():
        raise EstimatorError(
            f"{name} holds nan or inf",
            "Look for a division by 0 (the intercept's column has variance 0), the square root or "
            "logarithm of a negative number, or an optimiser whose step size makes it diverge.",
        )
    return array.reshape(shape)


def _suggest_shape_remedy(name: str, actual: tuple[int, ...], expected: tuple[int, ...]) -> str:
    if len(expected) == 1 and actual == expected * 2:
        return "Return only the diagonal of that matrix."
    if expected and actual[:1] == (expected[0] + 1,):
        return f"{_INTERCEPT_REMEDY}. Nor does σ belong among the θ."
    if expected and actual[:1] == (expected[0] - 1,):
        return "The intercept counts too, and comes first."
    if len(expected) == 1 and name not in _PREDICTION_STATISTICS and actual == (2,):
        return "X may have any number of columns, not only a line's two."
    if name == "covariance" and len(actual) == 1:
        return "Return the whole matrix σ̂²(XᵀX)⁻¹, with its off-diagonal."
    return ""
