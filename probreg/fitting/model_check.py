"""Select the fit of a group on which the model's assumptions are checked."""

from typing import TYPE_CHECKING

from probreg.errors import require_seed
from probreg.reconciliation.fit_group import FitGroup

if TYPE_CHECKING:
    from probreg.diagnostics.assumptions import AssumptionChecks


def check_group(group: FitGroup, seed: int | None = None) -> AssumptionChecks:
    """Check the assumptions on the reference posterior, another posterior, or least squares.

    A posterior is preferred even where it is not the primary fit, since the checks of the prior
    need it. The order of the back ends has no effect.
    """
    from probreg.diagnostics.assumptions import check_assumptions

    fit = group.posterior_fit or group.baseline or group.first_fit
    if seed is None:
        seed = group.options.sampler_settings.seed if group.is_comparison else 0
    return check_assumptions(fit.adapter, require_seed(seed), group.options.errors)
