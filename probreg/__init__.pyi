"""The public names. `lazy_loader` reads this file, and imports each name on first use."""

from . import noise, priors
from .claims.user_claims import Claim
from .claims.validate import assert_claim, validate
from .errors import InputError
from .fitting.comparison import Comparison
from .fitting.fit import compare, fit, fit_arrays
from .fitting.fit_result import Fit
from .fitting.regression_table import regression_table
from .grading import grade
from .io.datasets import load_dataset
from .io.files import read_table
from .model_files.model import list_models, load_model
from .penalized.penalized_fit import fit_penalised
from .penalized.penalties import Lasso, Ridge
from .proofreading.identification import identify
from .proofreading.result import proofread
from .selection.compare_models import compare_models
from .selection.prior_sweep import prior_sweep
from .simulation.bias_variance import bias_variance
from .simulation.calibration import calibrate
from .simulation.sampling_study import sampling_study
from .simulation.sampling_sweep import sampling_sweep
from .simulation.truth import Truth

__version__: str

__all__ = [
    "Claim",
    "Comparison",
    "Fit",
    "InputError",
    "Lasso",
    "Ridge",
    "Truth",
    "assert_claim",
    "bias_variance",
    "calibrate",
    "compare",
    "compare_models",
    "fit",
    "fit_arrays",
    "fit_penalised",
    "grade",
    "identify",
    "list_models",
    "load_dataset",
    "load_model",
    "noise",
    "prior_sweep",
    "priors",
    "proofread",
    "read_table",
    "regression_table",
    "sampling_study",
    "sampling_sweep",
    "validate",
]
