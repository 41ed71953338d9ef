"""`Fit`: the public result of one back end."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from probreg.adapters.backend_fit import BackendFit, fit_backend
from probreg.adapters.base import NO_POSTERIOR_MESSAGE
from probreg.adapters.inference_data import build_inference_data
from probreg.adapters.predictions import require_draw_limit, simulate_responses
from probreg.adapters.statistics import Statistics
from probreg.design.design import Data, PerRow
from probreg.design.encoders import NewRows
from probreg.errors import InputError, require_count
from probreg.fitting.document import build_fit_document
from probreg.fitting.model_result import ModelResult
from probreg.linalg.arrays import Array
from probreg.random_streams import create_rng
from probreg.reconciliation.fit_group import FitGroup
from probreg.reporting.document import Document


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ModelResult):
    """One back end's fit, with the interface that all back ends share.

    `pr.fit` makes one. Its tables are `coefficients`, `noise`, `tests` and `covariance`.

    Examples
    --------
    >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="mle")
    >>> round(fit.statistics.r_squared, 3)
    0.914
    """

    @classmethod
    def from_backend_fit(cls, fit: BackendFit) -> Self:
        return cls(FitGroup.from_fit(fit))

    @property
    def _fit(self) -> BackendFit:
        return self._group.first_fit

    @property
    def backend(self) -> str:
        """The name of the back end."""
        return self._fit.backend_name

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the coefficients, in order."""
        return self._fit.terms

    @property
    def interval(self) -> str:
        """The type of this fit's intervals: "Wald", "t", "z" or "credible"."""
        return self._fit.interval

    @property
    def statistics(self) -> Statistics:
        """N, RSS, the log-likelihood, AIC, R² and F, at the maximum of the likelihood."""
        return self._fit.statistics

    @property
    def level(self) -> float:
        """The probability of every interval."""
        return self._fit.level

    @property
    def X(self) -> Array:
        """A copy of the design matrix: a column for each of `terms`, not multiplied by weights."""
        return self._fit.design.rows.to_matrix()

    @property
    def y(self) -> Array:
        """A copy of the response in the rows that were fitted, not multiplied by weights."""
        return self._fit.design.rows.y.copy()

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the estimates, or of the posterior."""
        return pd.DataFrame(self._fit.adapter.covariance, list(self.terms), list(self.terms))

    @property
    def leverages(self) -> pd.Series[float]:
        """The diagonal of the hat matrix, labelled as the data's rows are."""
        rows = self._fit.design.rows
        leverages = self._fit.design.solution.compute_leverages(rows.to_matrix()) * rows.precisions
        return pd.Series(leverages, self._fit.design.observations.labels, name="leverage")

    @cached_property
    def native(self) -> Any:
        """The back end's own objects, in the user's units."""
        return self._fit.adapter.build_native_result()

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"coefficients": self.coefficients, "noise": self.noise, "tests": self.tests}
        tables["statistics"] = pd.DataFrame([asdict(self.statistics)])
        if len(diagnostics := self.diagnostics):
            tables["diagnostics"] = diagnostics
        return tables

    @cached_property
    def _document(self) -> Document:
        return build_fit_document(self._group)

    def update(self, more: Data, weights: PerRow = None) -> Fit:
        """A new fit of these rows and `more` together. This fit is not modified.

        Factor levels, transforms such as `center`, and a prior that was scaled to the data stay
        frozen, and the printout says so. `EmpiricalBayes` is estimated again from all the rows.
        `mle` and `exact` do not read the earlier rows again, nor does `pymc` past 300.

        Parameters
        ----------
        more : frame, dict of columns, list of dicts, or path
            With the response. After `fit_arrays`, the pair (X, y).
        weights : str or array, optional
            By default the fit's own column of weights.

        Returns
        -------
        Fit

        Examples
        --------
        >>> data, prior = pr.load_dataset("stackloss"), "Independent(Normal(0, 50))"
        >>> first = pr.fit("STACKLOSS ~ .", data[:1], backend="exact", prior=prior, sigma=3)
        >>> first.update(data[1:]).statistics.n
        21
        """
        fit = self._fit
        design, options = fit.options.prepare_update(fit.design, fit.prior, more, weights)
        return Fit.from_backend_fit(fit_backend(options, design, fit.backend))

    def draws(self, log_likelihood: bool = False, posterior_predictive: bool = False) -> Any:
        """Posterior draws of theta and sigma, for ArviZ.

        Parameters
        ----------
        log_likelihood : bool
            Add each row's log-likelihood, which `az.loo` needs.
        posterior_predictive : bool
            Add a simulated response for each row and draw, which predictive checks need.

        Returns
        -------
        xarray.DataTree

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="exact")
        >>> fit.draws(posterior_predictive=True).posterior_predictive["y"].shape
        (4, 1000, 21)
        """
        rng = (
            create_rng(self._fit.adapter.options.sampler_settings.seed, "predictive")
            if posterior_predictive
            else None
        )
        return build_inference_data(
            self._fit.design, self._fit.adapter.sample(), log_likelihood, rng
        )

    def posterior_predictive(
        self, new: Data | None = None, *, draws: int = 1000, seed: int = 0
    ) -> Array:
        """Responses simulated from the posterior.

        Parameters
        ----------
        new : frame or dict of columns, optional
            By default, the rows that were fitted.
        draws, seed : int

        Returns
        -------
        array of shape (draws, rows)

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="exact")
        >>> fit.posterior_predictive({"AIRFLOW": [50, 60]}, draws=100).shape
        (100, 2)
        """
        sample, rng = self._fit.adapter.sample(), create_rng(seed, "predictive")
        rows = self._encode_simulation_rows(new, draws)
        draw_indices = rng.choice(sample.sigma.size, draws, replace=draws > sample.sigma.size)
        theta = sample.reference_theta + sample.pooled_deviations[draw_indices]
        return simulate_responses(rows, theta, sample.sigma.ravel()[draw_indices], rng)

    def prior_predictive(
        self, new: Data | None = None, *, draws: int = 1000, seed: int = 0
    ) -> Array:
        """Responses simulated from the prior, which must be proper.

        Parameters
        ----------
        new : frame or dict of columns, optional
            By default, the rows that were fitted.
        draws, seed : int

        Returns
        -------
        array of shape (draws, rows)

        Examples
        --------
        >>> data = pr.load_dataset("stackloss")
        >>> fit = pr.fit("STACKLOSS ~ .", data, backend="exact", prior="WeaklyInformative")
        >>> fit.prior_predictive(draws=100).shape
        (100, 21)
        """
        if (prior := self._fit.prior) is None:
            raise InputError(NO_POSTERIOR_MESSAGE)
        rng, rows = create_rng(seed, "predictive"), self._encode_simulation_rows(new, draws)
        return simulate_responses(rows, *prior.draw(draws, rng), rng)

    def _encode_simulation_rows(self, new: Data | None, draws: int) -> NewRows:
        rows = self._fit.design.encode_rows(new)
        require_draw_limit(
            require_count("draws", draws, 1),
            max(rows.row_count, self._fit.design.column_count),
        )
        return rows

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties, since `native` may not be picklable."""
        return {"_group": self._group}
