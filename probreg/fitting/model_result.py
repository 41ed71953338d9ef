"""What a fit and a comparison share: their tables, predictions, estimands, checks and plots."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from probreg.adapters.predictions import build_prediction_table
from probreg.design.design import Data, PerRow
from probreg.design.encoders import NewRows
from probreg.fitting.model_check import check_group
from probreg.priors import ResolvedPrior
from probreg.reconciliation.fit_group import FitGroup, FitGroupResult
from probreg.reporting.document import Document, Plot, Report

if TYPE_CHECKING:
    from probreg.diagnostics.assumptions import AssumptionChecks
    from probreg.inference.anova import Anova
    from probreg.inference.estimates import EstimateTable


class ModelResult(FitGroupResult):
    """One back end's fit of a design, or several. A comparison stacks its back ends' tables."""

    @property
    def prior(self) -> ResolvedPrior | None:
        """The prior in the user's units, or None if no back end has one."""
        return self._group.prior

    @property
    def settings(self) -> Mapping[str, object]:
        return self._group.settings

    @property
    def alerts(self) -> tuple[str, ...]:
        return self._group.design.alerts

    @property
    def coefficients(self) -> pd.DataFrame:
        """backend, term, estimate, std_error, lower, upper, mcse."""
        return _stack_tables([fit.coefficients for fit in self._group.fits.values()])

    @property
    def noise(self) -> pd.DataFrame:
        """backend, estimate (of σ²), divisor, bias_factor, lower, upper, mcse."""
        return _stack_tables([fit.noise for fit in self._group.fits.values()])

    @property
    def tests(self) -> pd.DataFrame:
        """backend, term, statistic and p_value (frequentist), prob_positive (Bayesian)."""
        return _stack_tables([fit.tests for fit in self._group.fits.values()])

    @property
    def diagnostics(self) -> pd.DataFrame:
        """backend, parameter, r_hat, ess_bulk, mcse, divergences. Empty without a sampler."""
        return _stack_tables([fit.diagnostics for fit in self._group.fits.values()])

    def predict(self, new: Data | None = None, weights: PerRow = None) -> pd.DataFrame:
        """Predict the mean and a new observation at each row of `new`.

        Parameters
        ----------
        new : frame, dict of columns, or list of dicts, optional
            Needs the formula's predictors. By default, the rows that were fitted.
        weights : str or array, optional
            Of the new observations. By default their column of weights if they have it, else 1.

        Returns
        -------
        DataFrame
            With the frame's index, which a comparison repeats for each back end, and nan where a
            predictor is missing. `var_mean` is the variance of the fitted mean, and `var_obs` adds
            the noise. `extrapolates` marks a row whose leverage exceeds that of every training
            row. All are on the scale of the response as the formula writes it: for log(y) ~ x,
            that of log(y).

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="ols")
        >>> fit.predict({"AIRFLOW": [50, 90]})["extrapolates"].tolist()
        [False, True]
        """
        return stack_predictions(self._group, self._group.design.encode_rows(new, weights))

    def check(self, *, seed: int | None = None) -> "AssumptionChecks":
        """Residuals, influence, tests of the model's assumptions, and robust errors.

        Parameters
        ----------
        seed : int, optional
            For the simulations behind the p-values. By default a comparison's own, or else 0.

        Returns
        -------
        AssumptionChecks

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
        >>> int(fit.check().residuals["cooks_distance"].idxmax())
        20
        """
        return check_group(self._group, seed)

    def contrast(
        self, weights: str | Mapping[str, float] | Sequence[str | Mapping[str, float]]
    ) -> "EstimateTable":
        """A weighted sum of the coefficients, with its interval and its test against 0.

        Parameters
        ----------
        weights : str, mapping from term to weight, or a list of them
            As in "g[T.b] - g[T.c]", or "a + b = 1" for the left side minus the right.
            Frequentist fits also test a list jointly.

        Returns
        -------
        EstimateTable
            `table` has backend, contrast, estimate, std_error, lower, upper, p_value,
            prob_positive and mcse. A comparison's also has `ok` and `reconciliation`.

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
        >>> fit.contrast("WATERTEMP - AIRFLOW").table["estimate"].round(2).tolist()
        [0.58]
        """
        from probreg.inference.contrasts import estimate_contrasts

        return estimate_contrasts(self._group, weights)

    def means(
        self, factor: str, by: str | Sequence[str] | None = None, over: str = "data"
    ) -> "EstimateTable":
        """Estimated marginal means: the mean response at each level of a factor, all else equal.

        Parameters
        ----------
        factor : str
            A column that the formula reads.
        by : str or list of str, optional
            Factors within whose levels to compute the means.
        over : {"data", "grid"}
            "data" sets the level in every fitted row, and averages. "grid" counts the levels of
            other factors equally and holds numbers at their means, as emmeans does.

        Returns
        -------
        EstimateTable
            As from `contrast`, with a column for `factor` and for each of `by`.

        Examples
        --------
        >>> data = {"g": list("aabb"), "y": [1, 3, 6, 8]}
        >>> pr.fit("y ~ g", data, backend="ols").means("g").table["estimate"].round(2).tolist()
        [2.0, 7.0]
        """
        from probreg.inference.marginal_effects import estimate_marginal_means

        return estimate_marginal_means(self._group, factor, by, over)

    def differences(
        self,
        factor: str,
        by: str | Sequence[str] | None = None,
        over: str = "data",
        adjust: str | None = None,
    ) -> "EstimateTable":
        """The difference between each pair of `means`: the later level minus the earlier.

        Parameters
        ----------
        factor, by, over
            As for `means`.
        adjust : {None, "tukey"}
            Make confidence intervals and p-values hold for all the pairs in a group at once.

        Returns
        -------
        EstimateTable
            As from `contrast`, with a column for each of `by`.

        Examples
        --------
        >>> fit = pr.fit("y ~ g", {"g": list("aabb"), "y": [1, 3, 6, 8]}, backend="ols")
        >>> fit.differences("g").table[["contrast", "estimate"]].round(2).values.tolist()
        [['b - a', 5.0]]
        """
        from probreg.inference.marginal_effects import estimate_pairwise_differences

        return estimate_pairwise_differences(self._group, factor, by, over, adjust)

    def slopes(self, column: str, by: str | Sequence[str] | None = None) -> "EstimateTable":
        """The average marginal effect: the slope in one column, averaged over the fitted rows.

        Parameters
        ----------
        column : str
            As the data name it: x, even if the formula has log(x) or a spline of it.
        by : str or list of str, optional
            Factors within whose levels to average.

        Returns
        -------
        EstimateTable
            As from `contrast`, with the column `term` and one for each of `by`.

        Examples
        --------
        >>> data = pr.load_dataset("stackloss")
        >>> fit = pr.fit("STACKLOSS ~ poly(AIRFLOW, 2)", data, backend="ols")
        >>> fit.slopes("AIRFLOW").table["estimate"].round(2).tolist()
        [0.93]
        """
        from probreg.inference.marginal_effects import estimate_average_slopes

        return estimate_average_slopes(self._group, column, by)

    def anova(self, type: int = 2) -> "Anova":
        """An F test of each term of the formula, or Wald's under robust errors.

        Parameters
        ----------
        type : {1, 2, 3}
            A term is tested after those before it (1), after all that do not contain it (2), or
            after all the others as if factors were coded to sum to zero (3).

        Returns
        -------
        Anova
            `table` has term, df, sum_sq, mean_sq, statistic and p_value, and bayes_factor under
            a prior that gives one. Its last row is "Residuals".

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="ols")
        >>> fit.anova().table["statistic"].round(1).tolist()
        [28.2, 12.4, 0.9, nan]
        """
        from probreg.inference.anova import compute_anova

        return compute_anova(self._group, type)

    def to_document(self) -> Document:
        return deepcopy(self._document)

    @cached_property
    @abstractmethod
    def _document(self) -> Document:
        """Cached, since text, HTML and `explanation` would each recompute the predictions."""

    def _bind_plots(self) -> dict[str, Plot]:
        from probreg.fitting.report import bind_plots

        return bind_plots(self._group)

    def _build_report(self) -> Report:
        from probreg.fitting.report import build_report

        return build_report(self._group, self.to_document(), self.diagnostics)


def stack_predictions(group: FitGroup, rows: NewRows) -> pd.DataFrame:
    tables = [
        build_prediction_table(name, fit.adapter, rows, fit.level)
        for name, fit in group.fits.items()
    ]
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=rows.index is None)


def _stack_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)] or tables[:1]
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
