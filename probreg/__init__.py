"""One Gaussian linear model written three ways, with every difference accounted for.

import probreg as pr
pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss"))
"""

from importlib import import_module
from typing import TYPE_CHECKING

from probreg.errors import InputError

if TYPE_CHECKING:
    from probreg import noise, priors
    from probreg.adapters.fit import Fit
    from probreg.adapters.fitting import fit, fit_arrays
    from probreg.adapters.penalised import fit_penalised
    from probreg.comparison.compare import Comparison, compare
    from probreg.comparison.prior_sweep import prior_sweep
    from probreg.comparison.regression_table import regression_table
    from probreg.comparison.selection import compare_models
    from probreg.core.penalties import Lasso, Ridge
    from probreg.data.datasets import load_dataset
    from probreg.proofreading.identification import identify
    from probreg.proofreading.result import proofread
    from probreg.reading.files import read_table
    from probreg.studies.bias_variance import bias_variance
    from probreg.studies.calibration import calibrate
    from probreg.studies.sampling import sampling_study
    from probreg.studies.sweeps import sampling_sweep
    from probreg.studies.truth import Truth
    from probreg.validation.claims import assert_claim, validate
    from probreg.validation.grading import grade
    from probreg.validation.model_file import list_models, load_model
    from probreg.validation.own_claims import Claim

__version__ = "0.3.0"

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

# Names are imported on first use, so that `probreg --help` does not wait for pandas and SciPy.
_HOMES = {
    "adapters.fit": ["Fit"],
    "adapters.fitting": ["fit", "fit_arrays"],
    "adapters.penalised": ["fit_penalised"],
    "comparison.compare": ["Comparison", "compare"],
    "comparison.prior_sweep": ["prior_sweep"],
    "comparison.selection": ["compare_models"],
    "core.penalties": ["Lasso", "Ridge"],
    "data.datasets": ["load_dataset"],
    "reading.files": ["read_table"],
    "studies.calibration": ["calibrate"],
    "studies.bias_variance": ["bias_variance"],
    "studies.sampling": ["sampling_study"],
    "studies.sweeps": ["sampling_sweep"],
    "studies.truth": ["Truth"],
    "validation.claims": ["assert_claim", "validate"],
    "validation.own_claims": ["Claim"],
    "validation.model_file": ["list_models", "load_model"],
    "proofreading.identification": ["identify"],
    "proofreading.result": ["proofread"],
    "validation.grading": ["grade"],
    "comparison.regression_table": ["regression_table"],
}


def __getattr__(name: str) -> object:
    if name in ("noise", "priors"):
        return import_module(f"probreg.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"probreg.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
