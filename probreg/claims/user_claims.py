"""A user's own claim about the mean or the variance of a statistic of a fit."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from probreg.adapters.options import FitOptions, resolve_backends
from probreg.claims.confidence_bounds import MomentTest, is_indicator
from probreg.claims.verdicts import MIN_REPLICATES, ValueComparison
from probreg.errors import InputError, require_number
from probreg.fitting.fit_result import Fit
from probreg.linalg.arrays import Array
from probreg.priors import Prior
from probreg.simulation.blocks import run_blocks
from probreg.simulation.refitting import refit_dataset
from probreg.simulation.scenario import Scenario

_PILOT_REPLICATES = 1000
_MIN_DEFAULT_REPLICATES = 2000
_MAX_DEFAULT_REPLICATES = 60_000
_ROUNDING_THRESHOLD = 1e-10  # relative to the noise's standard deviation


@dataclass(frozen=True)
class Claim:
    """Your own claim about the mean or the variance of a statistic over repeated samples.

    Parameters
    ----------
    name : str
        Labels the claim's row in the result of `validate`.
    statistic : callable
        Takes a `Fit`, and gives one number, or True or False for an event. `fit.X` and `fit.y`
        are the simulated data set, with the intercept's column in X.
    mean, variance : float
        The claimed value. Give one of the two. The mean of an event is its probability.
    backend : str, function of (X, y), or scikit-learn regressor, default "mle"
        The back end that fits each simulated data set. What a function returned is `fit.native`.
    prior : Prior or str, optional
        For the "exact" and "pymc" back ends.
    resolution : float, optional
        The error that the check must be able to see before it confirms. By default 5% of the
        claimed value, or for a mean near 0, of the statistic's standard deviation. For a
        probability p it is at most a fifth of min(p, 1 − p).

    Examples
    --------
    >>> claim = pr.Claim("RSS is Nσ² on average", lambda fit: fit.statistics.rss, mean=10)
    >>> pr.validate(claims=claim, replicates=2000).table["verdict"].item()
    'refuted'
    """

    name: str
    statistic: Callable[[Fit], float]
    _: KW_ONLY
    mean: float | None = None
    variance: float | None = None
    backend: object = "mle"
    prior: Prior | str | None = None
    resolution: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.statistic) or (self.mean is None) == (self.variance is None):
            raise InputError(
                "A Claim needs statistic, a function of a fit, and either its mean or its variance."
            )
        require_number("The claimed value", self.variance if self.mean is None else self.mean)
        if self.resolution is not None:
            require_number("resolution", self.resolution, above=0)

    @property
    def claimed_value(self) -> float:
        return float(self.mean or self.variance or 0.0)

    @property
    def formula(self) -> str:
        moment = "variance" if self.mean is None else "mean"
        [backend] = resolve_backends([self.backend])
        return f"its {moment} under {backend.name} is {self.claimed_value:.6g}"

    def check(
        self, scenario: Scenario, replicates: int | None, seed: int
    ) -> tuple[ValueComparison, str]:
        """Simulate the statistic, and return its comparison with the claim and a note on the run.

        A discarded pilot sets the number of replicates, which avoids optional stopping.
        """
        options = FitOptions.from_arguments([self.backend], self.prior, 0.95, seed, {})
        if replicates is None:
            pilot_values = self._simulate_statistic(scenario, options, _PILOT_REPLICATES, seed + 1)
            replicates = self.choose_replicate_count(pilot_values)
        values = self._simulate_statistic(scenario, options, replicates, seed)
        moment_test = self.build_test(values)
        comparison = moment_test.to_comparison()
        note = f"{self.name!r} was simulated on {replicates:,} data sets"
        if reason := self._diagnose_invalid_test(values, scenario):
            return replace(comparison, mcse=math.inf), f"{note}. {reason}"
        if moment_test.heavy_tails:
            return comparison, f"{note}. Its tail is too heavy to confirm a claim."
        if moment_test.resolution > 0:
            note += f", at a resolution of {moment_test.resolution:.2g}"
        return comparison, f"{note}."

    def _diagnose_invalid_test(self, values: Array, scenario: Scenario) -> str | None:
        """Return the reason why `values` can neither confirm nor refute the claim, if any."""
        if len(values) < MIN_REPLICATES:
            return f"A verdict needs replicates ≥ {MIN_REPLICATES:,}."
        if is_indicator(values):
            return None
        # An unknown statistic may be a square of the noise, and a variance squares it again.
        if scenario.truth.noise.tail_index <= (4 if self.variance is None else 8):
            return "The noise lacks the moments that a Monte Carlo standard error needs."
        is_tiny = (
            np.abs(values).max() < _ROUNDING_THRESHOLD * np.abs(scenario.training_points.sd).max()
        )
        if self.claimed_value == 0 and is_tiny and self.resolution is None:
            return "Its values may be rounding error. Give a resolution to say what counts as 0."
        return None

    def build_test(self, values: Array) -> MomentTest:
        if self.mean is None:
            return MomentTest.from_claimed_variance(values, self.claimed_value, self.resolution)
        return MomentTest.from_claimed_mean(values, self.claimed_value, self.resolution)

    def choose_replicate_count(self, pilot_values: Array) -> int:
        required_count = self.build_test(pilot_values).estimate_required_replicates()
        return int(min(max(required_count, _MIN_DEFAULT_REPLICATES), _MAX_DEFAULT_REPLICATES))

    def _simulate_statistic(
        self, scenario: Scenario, options: FitOptions, replicates: int, seed: int
    ) -> Array:
        def simulate_block(block_size: int, rng: np.random.Generator) -> list[float]:
            fit_seeds = rng.spawn(1)[0].integers(2**31, size=block_size).tolist()
            datasets = ((scenario.draw_dataset(rng), fit_seed) for fit_seed in fit_seeds)
            fits = (refit_dataset(*dataset, options, options.backends) for dataset in datasets)
            return [self._evaluate_statistic(Fit.from_backend_fit(fit)) for [fit] in fits]

        block_results = run_blocks(simulate_block, replicates, 100, seed, None, threads=False)
        return np.concatenate([values for _, values in block_results])

    def _evaluate_statistic(self, fit: Fit) -> float:
        value = np.asarray(self.statistic(fit))
        if value.size != 1 or value.dtype.kind not in "fiub" or not np.isfinite(value).all():
            raise InputError(
                f"The statistic of {self.name!r} must give one finite number, not {value!r}."
            )
        return bool(value.item()) if value.dtype == bool else float(value.item())
