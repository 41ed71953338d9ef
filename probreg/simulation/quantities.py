"""The quantities of a sampling study: their properties, and their values in each replicate."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from probreg.linalg.arrays import Array
from probreg.simulation.refitting import FitOutputs
from probreg.simulation.replicates import Replicates


class Estimand(Enum):
    """What a quantity is about. The value is its description in text and plots."""

    COEFFICIENTS = "the true coefficients"
    MEAN = "the true mean"
    OBSERVATION = "a new observation"
    SIGMA2 = "σ²"
    TRAINING_RESPONSES = "the responses at the training rows"


class Quantity(NamedTuple):
    name: str
    estimand: Estimand
    noise_power: int  # it is a mean of this power of the noise; its MCSE needs twice that moment
    dependencies: frozenset[str] = frozenset()  # the back end's outputs that it uses, besides θ

    @property
    def is_coverage(self) -> bool:
        return self.noise_power == 0

    @property
    def uses_inverse_gram(self) -> bool:
        """Whether it grows with (XᵀX)⁻¹, which has heavy tails under a random design."""
        return self.estimand not in (Estimand.SIGMA2, Estimand.TRAINING_RESPONSES)

    def get_row_labels(self, terms: Sequence[str]) -> list[str]:
        """Return its values in the column `quantity` of a study's table."""
        if self.estimand is Estimand.COEFFICIENTS:
            return [f"{self.name}[{term}]" for term in terms]
        return [self.name]


_SIGMA2_OUTPUTS = frozenset({"sigma2"})
_COEFFICIENT_OUTPUTS = frozenset({"covariance", "std_error"})
_PREDICTION_OUTPUTS = frozenset({"covariance", "var_mean", "var_obs"})

# In the order of a study's table.
QUANTITIES = {
    quantity.name: quantity
    for quantity in (
        Quantity("sigma2_mean", Estimand.SIGMA2, 2, _SIGMA2_OUTPUTS),
        Quantity("bias_factor", Estimand.SIGMA2, 2, _SIGMA2_OUTPUTS),
        Quantity("sigma2_bias", Estimand.SIGMA2, 2, _SIGMA2_OUTPUTS),
        Quantity("sigma2_mse", Estimand.SIGMA2, 4, _SIGMA2_OUTPUTS),
        Quantity("sigma2_coverage", Estimand.SIGMA2, 0, _SIGMA2_OUTPUTS),
        Quantity("coef_mean", Estimand.COEFFICIENTS, 1),
        Quantity("coef_var", Estimand.COEFFICIENTS, 2),
        Quantity("coef_coverage", Estimand.COEFFICIENTS, 0, _COEFFICIENT_OUTPUTS),
        Quantity("coef_width", Estimand.COEFFICIENTS, 1, _COEFFICIENT_OUTPUTS),
        Quantity("prediction_variance", Estimand.MEAN, 2),
        Quantity("reported_variance", Estimand.MEAN, 2, _PREDICTION_OUTPUTS),
        Quantity("mean_coverage", Estimand.MEAN, 0, _PREDICTION_OUTPUTS),
        Quantity("mean_width", Estimand.MEAN, 1, _PREDICTION_OUTPUTS),
        Quantity("obs_coverage", Estimand.OBSERVATION, 0, _PREDICTION_OUTPUTS | _SIGMA2_OUTPUTS),
        Quantity("obs_width", Estimand.OBSERVATION, 1, _PREDICTION_OUTPUTS | _SIGMA2_OUTPUTS),
        Quantity("training_error", Estimand.TRAINING_RESPONSES, 2),
        Quantity("in_sample_error", Estimand.TRAINING_RESPONSES, 2),
        Quantity("optimism", Estimand.TRAINING_RESPONSES, 2),
        Quantity("test_error", Estimand.OBSERVATION, 2),
    )
}
COVERAGES = {name: quantity for name, quantity in QUANTITIES.items() if quantity.is_coverage}


def measure_quantities(batch: Replicates, outputs: FitOutputs) -> dict[str, Array]:
    """Return the value in each replicate of the quantities that are means over replicates."""
    training_error, in_sample_error = batch.compute_mse(outputs.coef.value)
    samples = {
        "sigma2_mean": outputs.sigma2.value,
        "sigma2_mse": (outputs.sigma2.value - batch.true_sigma2) ** 2,
        "sigma2_coverage": outputs.sigma2.contains(batch.true_sigma2),
        "coef_mean": outputs.coef.value,
        "reported_variance": outputs.var_mean,
        "training_error": training_error,
        "in_sample_error": in_sample_error,
        "optimism": in_sample_error - training_error,
        "test_error": batch.test_weight * (batch.test_y - outputs.mean.value) ** 2,
    }
    for prefix, intervals, true_value in (
        ("coef", outputs.coef, batch.true_theta),
        ("mean", outputs.mean, batch.test_mean),
        ("obs", outputs.obs, batch.test_y),
    ):
        samples[f"{prefix}_coverage"] = intervals.contains(true_value)
        samples[f"{prefix}_width"] = intervals.upper - intervals.lower
    return samples
