"""A known data-generating process: its mean, its noise and its design."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from probreg.design.encoders import Encoder, FormulaEncoder, evaluate_expression, read_weights
from probreg.errors import InputError, make_unknown_name_error, quote_names, require_number
from probreg.io.conversion import to_frame, to_table
from probreg.io.provenance import Provenance
from probreg.linalg.arrays import Array
from probreg.random_streams import create_rng
from probreg.reconciliation.fit_group import FitGroupResult, get_fit_group
from probreg.simulation.noise import Gaussian, Multiplicative, Noise

RowFunction = Callable[[pd.DataFrame], Any] | str | float


@dataclass(frozen=True, eq=False)
class Truth:
    """A data-generating process to simulate from: y = mean(x) + sigma(x)·ε.

    Parameters
    ----------
    mean, sigma : float, str or function
        A number, an expression such as "sin(x)", or a function of a pandas frame that gives a
        value for each row.
    x : frame, dict of columns, or function
        A fixed design, or a function from a NumPy generator to a frame or dict: a random one.
    noise : one of `pr.noise`, default Gaussian()
    weights : str, optional
        A column of known precisions, which divide the noise variance and which the fits then use.
    formula : str, optional
        The model that studies fit when they are given none.

    Examples
    --------
    >>> truth = pr.Truth("1 + 2 * x", 0.5, lambda rng: {"x": rng.uniform(size=20)})
    >>> truth.is_random, truth.sample().shape
    (True, (20, 2))
    """

    mean: RowFunction
    sigma: RowFunction
    x: Any
    noise: Noise = field(default_factory=Gaussian)
    weights: str | None = None
    formula: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.noise, Noise):
            raise InputError(
                "noise must be one of pr.noise: Gaussian(), StudentT(df), Autocorrelated(rho) or "
                f"Multiplicative(), not {self.noise!r}."
            )
        if not (callable(self.sigma) or isinstance(self.sigma, str)):
            require_number("sigma", self.sigma, above=0)
        if not (self.weights is None or isinstance(self.weights, str)):
            raise InputError("A Truth's weights must be the name of a column of x.")
        if not self.is_random:
            object.__setattr__(self, "x", to_frame(self.x).copy())
            self.at(self.x)

    @classmethod
    def from_fit(cls, fit: FitGroupResult, **changes: Any) -> Truth:
        """Take a fit as the truth: its rows, its least-squares mean, and σ² = RSS/(N − D).

        Parameters
        ----------
        fit : Fit
        **changes
            Replace any of the fields, as in `noise=pr.noise.StudentT(5)`.

        Returns
        -------
        Truth

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
        >>> round(pr.Truth.from_fit(fit).sigma, 2)
        3.24
        """
        design = get_fit_group(fit, "from_fit needs").design
        for name in changes.keys() - cls.__dataclass_fields__.keys():
            raise make_unknown_name_error("field of a Truth", name, cls.__dataclass_fields__)
        solution = design.require_maximum()
        if solution.is_exact and "sigma" not in changes:
            raise InputError("The fit is exact, so it has no noise to simulate. Give a sigma.")
        x, weights = design.observations.to_frame(), None
        if design.rows.weights is not None:
            weights = getattr(design.encoder, "weights_column", None) or "(weights)"
            x[weights] = design.rows.weights
        mean, sigma = FittedMean(design.encoder, solution.theta, design.sources), solution.s
        fields: dict[str, Any] = {"mean": mean, "sigma": sigma, "x": x, "weights": weights}
        truth = cls(**{**fields, "formula": _get_formula(design.encoder), **changes})
        if "sigma" in changes or not isinstance(truth.noise, Multiplicative):
            return truth
        # This σ is a fraction of the mean, so choose it to preserve the average noise variance.
        means, _, _ = truth.at(truth.frames(1, create_rng(0, "population")))
        return replace(truth, sigma=sigma / (math.sqrt(np.mean(means**2)) or 1.0))

    @property
    def is_random(self) -> bool:
        """Whether each data set draws its own design."""
        return callable(self.x)

    def frames(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw `count` designs, and concatenate their rows.

        Parameters
        ----------
        count : int
        rng : numpy.random.Generator

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import numpy as np
        >>> len(pr.Truth(0, 1, {"x": range(5)}).frames(3, np.random.default_rng(0)))
        15
        """
        if not self.is_random:
            return pd.concat([self.x] * count, ignore_index=True)
        return _concatenate_designs([self.x(rng) for _ in range(count)])

    def at(self, frame: pd.DataFrame) -> tuple[Array, Array, Array]:
        """Return the mean, the noise's standard deviation and the weight of each row.

        Parameters
        ----------
        frame : DataFrame

        Returns
        -------
        three arrays

        Examples
        --------
        >>> truth = pr.Truth("2 * x", 0.5, {"x": [1, 2]})
        >>> [part.tolist() for part in truth.at(truth.x)]
        [[2.0, 4.0], [0.5, 0.5], [1.0, 1.0]]
        """
        if not len(frame):
            raise InputError("The design has no rows. Give x at least one.")
        mean = _evaluate_rowwise("mean", self.mean, frame)
        sigma = _evaluate_rowwise("sigma", self.sigma, frame)
        weights = read_weights(to_table(frame), self.weights) if self.weights in frame else None
        weights = np.ones(len(frame)) if weights is None else weights
        if sigma.min() < 0 or not weights.min() > 0:
            raise InputError("sigma cannot be negative, and each weight must be above 0.")
        return mean, self.noise.compute_sd(sigma, mean) / np.sqrt(weights), weights

    def sample(self, seed: int = 0, response: str = "y") -> pd.DataFrame:
        """Simulate one data set.

        Parameters
        ----------
        seed : int
        response : str
            The name of the column that is added to the design.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> list(pr.Truth("2 * x", 0.5, {"x": range(5)}).sample(response="height"))
        ['x', 'height']
        """
        rng = create_rng(seed, "sample")
        frame = self.frames(1, rng)
        mean, sd, _ = self.at(frame)
        return frame.assign(**{response: mean + sd * self.noise.draw(mean.shape, rng)})


@dataclass(frozen=True, eq=False)
class FittedMean:
    """The mean function Xθ̂ of a fit, which `Truth.from_fit` takes as the true mean."""

    encoder: Encoder
    theta: Array
    sources: tuple[Provenance, ...]

    def __call__(self, frame: pd.DataFrame) -> Array:
        rows = self.encoder.encode(frame)
        return rows.expand_rows(rows.to_matrix() @ self.theta)


def require_truth(truth: object) -> None:
    if not isinstance(truth, Truth):
        raise InputError(
            f"A study needs a pr.Truth, not a {type(truth).__name__}. Build one, or take a fit's "
            "with pr.Truth.from_fit(fit). Open a model file with pr.load_model."
        )


def _get_formula(encoder: Encoder) -> str:
    if isinstance(encoder, FormulaEncoder):
        return encoder.formula.text
    return "`(y)` ~ ." + ("" if encoder.terms[0] == "Intercept" else " - 1")


def _evaluate_rowwise(name: str, function: Any, frame: pd.DataFrame) -> Array:
    if isinstance(function, str):
        output: Any = evaluate_expression(function, frame)
    else:
        try:
            output = function(frame.copy()) if callable(function) else function
        except KeyError as error:
            raise InputError(
                f"The truth's {name} uses the column {error}, but the rows have only "
                f"{quote_names(frame.columns)}. Add that column."
            ) from error
    try:
        values = np.broadcast_to(np.squeeze(np.asarray(output, dtype=float)), len(frame))
    except TypeError, ValueError:
        values = np.array(math.nan)
    if not np.isfinite(values).all():
        raise InputError(
            f"The truth's {name} must give one finite number for each of the {len(frame):,} rows. "
            "Check it, and that x has no missing values."
        )
    return values


def _concatenate_designs(designs: list[Any]) -> pd.DataFrame:
    """Concatenate numeric columns with NumPy, since pandas costs more per design than a fit."""
    first = designs[0]
    if isinstance(first, dict) and all(
        np.ndim(column) == 1 and type(column) is np.ndarray for column in first.values()
    ):
        columns = {name: [design[name] for design in designs] for name in first}
        _require_equal_sizes(map(len, chain(*columns.values())))
        return pd.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()})
    frames = list(map(to_frame, designs))
    _require_equal_sizes(map(len, frames))
    names = frames[0].columns.tolist()
    if set(frames[0].dtypes) == {np.dtype(float)} and all(
        frame.columns.tolist() == names for frame in frames
    ):
        return pd.DataFrame(np.concatenate([frame.to_numpy() for frame in frames]), columns=names)
    return pd.concat(frames, ignore_index=True)


def _require_equal_sizes(sizes: Iterable[int]) -> None:
    if len(distinct_sizes := set(sizes)) > 1:
        raise InputError(
            f"x drew designs of {quote_names(sorted(distinct_sizes))} rows. Keep N the same."
        )
