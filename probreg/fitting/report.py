"""The plots that a fit or a comparison offers, and its report of panels, plots and diagnostics."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from probreg.errors import InputError
from probreg.fitting.document import describe_fit_outcome
from probreg.fitting.explanation import describe_verdict
from probreg.fitting.model_check import check_group
from probreg.fitting.plots import densities, estimates, likelihood, predictions, prior_posterior
from probreg.reconciliation.fit_group import FitGroup, has_informative_prior
from probreg.reporting.document import Document, Panel, Plot, Report, Section

if TYPE_CHECKING:
    from probreg.diagnostics.assumptions import AssumptionChecks

# The diagnostics include the residual plot. The others illustrate a method rather than the data.
_OMITTED_PLOTS = {"residuals", "likelihood", "profile", "joint", "lines"}
_NO_SOURCE = "Data: given in memory. No file is on record for them."
_MODEL_FIT_TITLE = "Does the model fit the data?"


def _plot_residuals(group: FitGroup, ax: Axes) -> None:
    """The standardised residuals of least squares against its fitted values. If the model is
    right, they form a horizontal band."""
    check_group(group).plot("residuals", ax=ax)


_PLOT_FUNCTIONS: dict[str, Plot] = {  # the default is first
    "coefficients": estimates.plot_coefficients,
    "fit": predictions.plot_fit,
    "gaps": estimates.plot_gaps,
    "variance": predictions.plot_variance,
    "residuals": _plot_residuals,
    "noise": estimates.plot_noise,
    "posterior": densities.plot_posterior,
    "prior": densities.plot_prior,
    "lines": prior_posterior.plot_lines,
    "joint": prior_posterior.plot_joint,
    "ellipse": likelihood.plot_ellipse,
    "likelihood": likelihood.plot_likelihood,
    "profile": likelihood.plot_profile,
}


def bind_plots(group: FitGroup) -> dict[str, Plot]:
    kinds = (kind for kind in _PLOT_FUNCTIONS if group.is_comparison or kind != "gaps")
    return {kind: partial(_PLOT_FUNCTIONS[kind], group) for kind in kinds}


def build_report(group: FitGroup, document: Document, sampler_diagnostics: pd.DataFrame) -> Report:
    if not (group.design.sources or group.design.is_from_model_file):
        document = replace(document, preamble=[_NO_SOURCE, *document.preamble])
    omitted = _OMITTED_PLOTS if has_informative_prior(group) else _OMITTED_PLOTS | {"prior"}
    plots = {kind: plot for kind, plot in bind_plots(group).items() if kind not in omitted}
    panels, sections = _build_panels(group), [Section("Sampler", sampler_diagnostics)]
    try:
        checks = check_group(group)
    except InputError as error:
        panels.append(Panel(_MODEL_FIT_TITLE, [f"Not checked. {error}"]))
        return Report(document, panels, plots, diagnostic_sections=sections)
    return Report(
        document,
        [*panels, _build_model_fit_panel(checks)],
        plots,
        list(checks._bind_plots().values()),
        [*sections, *checks.to_document().sections],
        checks.notes,
    )


def _build_panels(group: FitGroup) -> list[Panel]:
    outcome = describe_fit_outcome(group)
    panels = [Panel("Overall test", outcome)] if outcome else []
    if group.is_comparison:
        verdict = describe_verdict(group)
        ok = None if verdict.ok and len(group.fits) == 1 else verdict.ok
        lines = [verdict.headline, verdict.conclusion]
        panels.append(Panel("Do the back ends agree?", lines, ok))
    return panels


def _build_model_fit_panel(checks: AssumptionChecks) -> Panel:
    """The panel is never marked OK, since failing to reject does not confirm the model."""
    if not checks.doubts:
        return Panel(_MODEL_FIT_TITLE, checks.notes[:1])
    caution = "The intervals above depend on the model's assumptions: see Diagnostics."
    return Panel(_MODEL_FIT_TITLE, [*checks.notes[:1], caution], False)
