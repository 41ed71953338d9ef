"""`Comparison`: several back ends' fits of one model, with their differences reconciled."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.bayesian import EXACT
from probreg.adapters.options import FitOptions
from probreg.adapters.robust_covariance import CLUSTER_TYPES
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.design import Data, Design, PerRow
from probreg.design.encoders import FormulaEncoder
from probreg.errors import InputError
from probreg.fitting.audit import build_audit_backend
from probreg.fitting.bayesian_lasso import tabulate_lasso_comparison
from probreg.fitting.document import build_comparison_document
from probreg.fitting.fit_result import Fit
from probreg.fitting.model_result import ModelResult, stack_predictions
from probreg.priors import Prior
from probreg.priors.parser import coerce_prior
from probreg.reconciliation.decomposition import EXPLAINED
from probreg.reconciliation.fit_group import compare_backends, has_informative_prior
from probreg.reporting.document import Document

if TYPE_CHECKING:
    from probreg.simulation.sampling_study import SamplingStudy


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ModelResult):
    """The fits side by side. Each table stacks the tables of the same name in `fits`.

    `pr.compare` makes one. `ok` is its verdict, and `reconciliation` decomposes each difference.

    Examples
    --------
    >>> c = pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss"), backends="mle,ols")
    >>> c.noise["estimate"].round(2).tolist()
    [8.52, 10.52]
    """

    _extra_tables: dict[str, pd.DataFrame]  # the tables "predictions" and "lasso", where they exist
    _new_rows: pd.DataFrame | None  # a copy of the rows whose predictions are shown

    @property
    def baseline(self) -> str:
        """The back end that gaps are measured from: ols, else mle, or the reference posterior."""
        return (
            self._group.baseline or self._group.reference_posterior or self._group.first_fit
        ).backend_name

    @property
    def fits(self) -> Mapping[str, Fit]:
        """Each back end's `Fit`, by name."""
        return MappingProxyType(self._fits)

    @cached_property
    def _fits(self) -> dict[str, Fit]:
        return {name: Fit.from_backend_fit(fit) for name, fit in self._group.fits.items()}

    @property
    def status(self) -> str:
        """The outcome of the reconciliation: "explained", "unexplained" or "unrefereed".

        It is "unexplained" if a statistic is, or if a back end departs from least squares.
        Otherwise it is "unrefereed" if draws have no reference posterior or fail diagnostics.
        """
        return str(self._group.status)

    @property
    def ok(self) -> bool:
        """Whether `status` is "explained". It is also the comparison's truth value."""
        return self.status == EXPLAINED

    @property
    def reconciliation(self) -> pd.DataFrame:
        """quantity, backend, gap, convention, robust, prior, monte_carlo, unexplained, verdict.

        The last column, prior_in_se, is the prior's effect on a coefficient in standard errors.
        """
        return self._group.reconciliation.copy()

    @property
    def lasso(self) -> pd.DataFrame:
        """Under a Laplace prior: term, posterior_mean, posterior_mode, lasso, alpha."""
        if "lasso" not in self._extra_tables:
            raise InputError("The lasso table requires the pymc back end and priors.Laplace.")
        return self._extra_tables["lasso"].copy()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        names = ("coefficients", "noise", "tests", "reconciliation", "diagnostics")
        tables = {name: getattr(self, name) for name in names}
        return tables | {name: table.copy() for name, table in self._extra_tables.items()}

    @cached_property
    def _document(self) -> Document:
        return build_comparison_document(self._group, self._extra_tables)

    def update(self, more: Data, weights: PerRow = None) -> Comparison:
        """The comparison on these rows and `more` together. See `Fit.update`.

        Parameters
        ----------
        more, weights
            As for `Fit.update`.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> data = pr.load_dataset("stackloss")
        >>> pr.compare("STACKLOSS ~ .", data[:10], backends="mle,ols").update(data[10:]).ok
        True
        """
        design, options = self._group.options.prepare_update(
            self._group.design, self.prior, more, weights
        )
        return compare_design(design, options, self._new_rows)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a model file that reproduces this comparison.

        It holds the data, or their file's path and checksum, the formula, prior and settings, and
        the computed statistics.

        Parameters
        ----------
        path : str or path
            Ends in .toml.
        overwrite : bool
            Replace any file at `path`. By default, only an unedited one with the same data,
            formula, weights, prior, errors and new rows is replaced.

        Examples
        --------
        >>> c = pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss"), backends="mle,ols")
        >>> c.save("plant.toml")
        >>> pr.load_model("plant.toml").compare().coefficients.equals(c.coefficients)
        True
        """
        from probreg.storage.saving import save_comparison

        save_comparison(self._group, self._new_rows, path, overwrite)

    def study(self, **options: Any) -> "SamplingStudy":
        """Repeated sampling on this design, with the least-squares estimates as the true values.

        Parameters
        ----------
        **options
            Those of `pr.sampling_study`, such as replicates.

        Returns
        -------
        SamplingStudy

        Examples
        --------
        >>> c = pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss"), backends="mle,ols")
        >>> c.study(replicates=1000).table.query("quantity == 'bias_factor'")["theory"].size
        3
        """
        from probreg.simulation.sampling_study import sampling_study
        from probreg.simulation.truth import Truth

        fit_options = self._group.options
        truth = Truth.from_fit(self)
        defaults: dict[str, Any] = {
            "level": fit_options.level,
            "seed": fit_options.sampler_settings.seed,
        }
        if fit_options.sigma is not None:
            truth, defaults["sigma"] = replace(truth, sigma=fit_options.sigma), fit_options.sigma
        if fit_options.errors:
            defaults["errors"] = fit_options.errors
        if (
            self._group.design.observations.clusters is not None
            and options.get("errors", "CR2") in CLUSTER_TYPES
        ):
            defaults["cluster"] = self._group.design.clusters
        if has_informative_prior(self._group):
            defaults["prior"] = self.prior
        return sampling_study(truth, **(defaults | options))

    def audit(
        self,
        draws: object,
        prior: Prior | str | None = None,
        *,
        coefficients: str | Sequence[str] | None = None,
        sigma: str = "sigma",
    ) -> Comparison:
        """Check the draws of your own PyMC or Bambi model, as the back end "audited".

        Parameters
        ----------
        draws : DataTree, data frame, or dict of arrays
        prior : Prior or str, optional
            The one that the model was meant to have. By default, this comparison's.
        coefficients : str or list of str, optional
            The variables in the order of the terms. By default they are matched by name.
        sigma : str
            The variable that holds the noise's standard deviation.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> c = pr.compare("STACKLOSS ~ .", pr.load_dataset("stackloss"), backends="ols,exact")
        >>> c.audit(c.fits["exact"].draws()).ok
        True
        """
        fits = {name: fit for name, fit in self._group.fits.items() if fit.prior is None}
        audit_backend = build_audit_backend(draws, coefficients, sigma)
        options = replace(
            self._group.options,
            backends=(*(fit.backend for fit in fits.values()), audit_backend, EXACT),
            prior=self._group.options.prior if prior is None else coerce_prior(prior),
            user_prior=self._group.options.user_prior if prior is None else None,
        )
        fits[audit_backend.name] = fit_backend(options, self._group.design, audit_backend)
        return compare_design(self._group.design, options, fitted=fits)


def compare_design(
    design: Design,
    options: FitOptions,
    new: Data | None = None,
    fitted: Mapping[str, BackendFit] = {},
) -> Comparison:
    """Run and reconcile the back ends on `design`. Fits in `fitted` are reused, not refitted."""
    design = design if fitted else drop_aliased_columns(design, options.prior, options.sigma)
    try:
        new_rows = None if new is None else design.encoder.encode(new)
    except InputError as error:
        raise InputError(f"In the new rows: {error}") from None
    group = compare_backends(design, options, fitted)
    extra_tables = tabulate_lasso_comparison(group.fits.values())
    if new_rows is None:
        return Comparison(group, extra_tables, None)
    assert isinstance(design.encoder, FormulaEncoder)
    extra_tables["predictions"] = stack_predictions(group, new_rows)
    return Comparison(group, extra_tables, design.encoder.select_inputs(new))
