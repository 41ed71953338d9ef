"""A model described in a TOML file, and the catalogue of them that the package ships."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from probreg.claims.verdicts import CONFIRMED
from probreg.design.design import Data
from probreg.errors import InputError, make_unknown_name_error
from probreg.fitting.comparison import Comparison, compare_design
from probreg.io.provenance import format_file_name
from probreg.io.tables import Table
from probreg.model_files import figure_checks
from probreg.penalized.penalized_fit import PenalisedFit, fit_penalised
from probreg.penalized.penalties import Lasso, Ridge
from probreg.proofreading import identification
from probreg.proofreading.candidates import Candidate
from probreg.reporting.result import TabularResult
from probreg.storage import schema
from probreg.storage.preparation import DataPreparation, build_analysis

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the catalogue inside the package, and a checkout beside it.
_CATALOGUE = (
    _PACKAGE / "catalogue" if (_PACKAGE / "catalogue").is_dir() else _PACKAGE.parent / "models"
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    path: Path
    contents: schema.ModelFileContents

    def __repr__(self) -> str:
        return f"Model({self.path.stem!r}: {self.contents.formula})"

    @property
    def formula(self) -> str:
        return self.contents.formula

    @property
    def data(self) -> pd.DataFrame:
        """The training rows, with derived and standardised columns."""
        with _prefix_errors(self.path):
            return self._preparation.prepare_frame(self.contents.data)

    @property
    def data_paths(self) -> list[Path]:
        """The files that [data], [new] and [test] read."""
        sources = (self.contents.data, self.contents.new, self.contents.test)
        return [self.path.parent / source.path for source in sources if source and source.path]

    @property
    def training(self) -> Table:
        with _prefix_errors(self.path):
            return self._preparation.training_table

    def compare(self, *, new: Data | None = None, **options: Any) -> Comparison:
        """`pr.compare` on this model, without any penalty.

        Parameters
        ----------
        new, **options
            Those of `pr.compare`, which override the file's.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> pr.load_model("spring").compare(backends="mle,ols").ok
        True
        """
        with _prefix_errors(self.path):
            return compare_design(
                *build_analysis(self._preparation, **options),
                self._new_rows if new is None else new,
            )

    @cached_property
    def _preparation(self) -> DataPreparation:
        return DataPreparation(self.path, self.contents)

    def fit_penalised(self) -> PenalisedFit:
        section = self.contents.penalty
        if section is None:
            raise InputError(f"{self.path.name} has no [penalty]. Add one, or use compare().")
        penalty = (
            Lasso(section.alpha, section.standardize)
            if section.kind == "lasso"
            else Ridge(section.alpha, section.standardize, section.df)
        )
        with _prefix_errors(self.path):
            fit = fit_penalised(
                self.formula,
                self._preparation.training_table,
                penalty,
                weights=self.contents.weights,
            )
            alerts = self._preparation.alerts
        return replace(fit, preamble=(*alerts, *fit.preamble), _alerts=alerts)

    def validate(self) -> figure_checks.FigureChecks:
        """Check each of the file's figures to the digits printed."""
        return validate_models([self])

    def identify(self, figure: str) -> TabularResult:
        """Which formula gave this number?"""
        with _prefix_errors(self.path):
            return identification.identify_among(figure, self._candidates)

    def _check_figures(self) -> list[dict[str, Any]]:
        contents = self.contents
        default_backend = (
            contents.penalty.kind if contents.penalty else "exact" if contents.prior else "ols"
        )
        with _prefix_errors(self.path):
            if not contents.figures:
                raise InputError("It has no [[figures]] to check. Add some, or run compare on it.")
            return [
                {
                    "model": Path(format_file_name(self.path)).stem,
                    **figure_checks.check_figure(
                        figure, figure.backend or default_backend, self._candidates
                    ),
                    "status": figure.status or contents.figures_status,
                    "source": figure.source or contents.figures_source,
                }
                for figure in contents.figures
            ]

    @cached_property
    def _candidates(self) -> list[Candidate]:
        penalized_fit = self.fit_penalised() if self.contents.penalty else None
        return figure_checks.list_model_candidates(self._preparation, self._new_rows, penalized_fit)

    @property
    def _new_rows(self) -> Table | None:
        return self._preparation.prepare_table(self.contents.new) if self.contents.new else None


def load_model(name: str | os.PathLike[str]) -> Model:
    """Open a model file.

    Parameters
    ----------
    name : str or path
        The file, or the name of a model in the catalogue.

    Returns
    -------
    Model
        With `data`, `compare()`, `validate()`, `identify(figure)` and `fit_penalised()`.

    Examples
    --------
    >>> pr.load_model("longley").validate().ok
    True
    """
    path, catalogue_paths = Path(name).expanduser(), _find_catalogue_paths()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no model file {str(name)!r}. Check the path.")
        if str(name) not in catalogue_paths:
            raise make_unknown_name_error("model in the catalogue", str(name), catalogue_paths)
        path = catalogue_paths[str(name)]
    with _prefix_errors(path):
        return Model(path.resolve(), schema.read_model_file(path))


def list_models() -> pd.DataFrame:
    """The catalogue of model files.

    Returns
    -------
    DataFrame
        name, title and lesson.

    Examples
    --------
    >>> "longley" in list(pr.list_models()["name"])
    True
    """
    contents_by_name = {
        name: schema.read_model_file(path) for name, path in _find_catalogue_paths().items()
    }
    rows = [(name, contents.title, contents.lesson) for name, contents in contents_by_name.items()]
    return pd.DataFrame(rows, columns=["name", "title", "lesson"])


def validate_models(models: Sequence[Model]) -> figure_checks.FigureChecks:
    table = pd.DataFrame([row for model in models for row in model._check_figures()])
    refuted = table[table["verdict"] != CONFIRMED]
    confirmed_count = len(table) - len(refuted)
    notes = [f"{confirmed_count} of {len(table)} figures are confirmed to the digits printed."]
    alerts = tuple(alert for model in models for alert in model._preparation.alerts)
    notes += alerts
    notes += [f"{row.model}, {row.quantity}: {row.explanation}" for row in refuted.itertuples()]
    title = (
        models[0].contents.title or format_file_name(models[0].path)
        if len(models) == 1
        else f"{len(models)} model files"
    )
    return figure_checks.FigureChecks(title, {"figures": table}, tuple(notes), _alerts=alerts)


def _find_catalogue_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_CATALOGUE.glob("*.toml"))}


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
