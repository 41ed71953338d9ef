"""The base classes of results: tidy tables, display, export and plots."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from probreg.reporting.atomic_write import write_atomically
from probreg.reporting.document import (
    Document,
    Panel,
    Plot,
    Report,
    Section,
    format_heading,
    format_listing,
)
from probreg.reporting.export import export_tables, make_encodable, render_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result(ABC):
    """An immutable result. Every table that it returns is a copy."""

    @property
    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the result by name, unrounded."""

    @abstractmethod
    def to_document(self) -> Document:
        """Lay the result out for reading. Every text format renders this."""

    def _bind_plots(self) -> dict[str, Plot]:
        """Return the plots by kind, the default first. Importing them imports matplotlib."""
        return {}

    def _build_report(self) -> Report:
        document = self.to_document()
        title = {True: "Finding: OK", False: "Finding: not OK", None: "Finding"}[document.ok]
        panels = [Panel(title, document.conclusion, document.ok)]
        return Report(document, panels, self._bind_plots())

    @property
    def settings(self) -> Mapping[str, object]:
        """The seed and the other options that are needed to reproduce this result."""
        return {}

    @property
    def alerts(self) -> tuple[str, ...]:
        """Warnings for every output format, such as that a saved fit's data have changed."""
        return ()

    @property
    def ok(self) -> bool | None:
        """Whether the result's checks passed, or None if it has no verdict."""
        return None

    def __bool__(self) -> bool:
        """`ok`, if the result has a verdict, so that `assert result` fails when a check did."""
        return self.ok is None or bool(self.ok)

    def export(self, format: str, table: str | None = None) -> str:
        """The result as text in another format.

        Parameters
        ----------
        format : {"text", "json", "markdown", "latex", "csv"}
        table : str, optional
            The name of one of `tables`. By default, all of them.

        Returns
        -------
        str

        Examples
        --------
        >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="mle")
        >>> fit.export("csv", "tests").splitlines()[0]
        'backend,term,statistic,p_value,prob_positive'
        """
        return export_tables(format, self.tables, table, self.alerts, self.to_document)

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the result.

        Parameters
        ----------
        kind : str, optional
            One of `plots`, by default the first. A fit or a comparison has these, with the options
            in brackets:

            coefficients (terms)
                Each estimate and interval, in its own units.
            gaps (terms)
                A comparison's intervals, in standard errors from least squares.
            fit (x, by, xlim, at, backend)
                The fitted mean along one variable, with a line for each group.
            variance (x, xlim, at)
                The predictive variance along one variable.
            residuals
                Against the fitted values. `check().plot` has more.
            noise
                The estimates of σ².
            posterior (term), prior (term)
                One coefficient's density, and its update from the prior.
            lines (of, draws, x, xlim, at, backend)
                Mean functions drawn from the posterior or the prior.
            joint (terms, xlim, ylim, backend)
                The prior, the likelihood and the posterior over two coefficients.
            ellipse (terms)
                The joint confidence region of two coefficients.
            likelihood (term), profile (term)
                The log-likelihood around its maximum.
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        **options
            `term` names a coefficient, and `terms` one or several. `x` is the variable to draw
            along and `xlim` its range. `by` is the variable whose groups get a line each, or False.
            `at` holds other variables at values of your own, as in {"age": 40}. `backend` picks
            one back end. An unknown option raises an error that lists the valid ones.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> fit = pr.fit("STACKLOSS ~ .", pr.load_dataset("stackloss"), backend="mle")
        >>> ax = fit.plot("fit", ax=Figure().add_subplot(), x="WATERTEMP", xlim=(15, 30))
        """
        from probreg.reporting.plotting import draw_plot

        return draw_plot(self._bind_plots(), kind, ax, options)

    @property
    def plots(self) -> tuple[str, ...]:
        """The kinds of plot that this result can draw."""
        return tuple(self._bind_plots())

    @property
    def explanation(self) -> str:
        """The result's closing sentences."""
        return " ".join(self.to_document().explanation)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no other file and no network.

        Parameters
        ----------
        path : str or path
            Ends in .html. An interrupted write leaves the file as it was.

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> fit = pr.fit("STACKLOSS ~ AIRFLOW", pr.load_dataset("stackloss"), backend="mle")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.report(f"{directory}/stackloss.html")
        """
        from probreg.reporting.html import render_report, require_html_path

        target = require_html_path(path)
        write_atomically(target, render_report(self._build_report(), self.tables, self.settings))

    def __repr__(self) -> str:
        return render_summary(self.to_document())

    def __str__(self) -> str:
        """The printout, with ASCII in place of what standard output cannot encode."""
        return make_encodable(repr(self), getattr(sys.stdout, "encoding", None) or "utf-8")

    def _repr_html_(self) -> str:
        from probreg.reporting.html import render_fragment

        return render_fragment(self.to_document())


@dataclass(frozen=True, eq=False, repr=False)
class TabularResult(Result):
    """A result that consists of a title, stored tables and notes, the first its conclusion."""

    title: str
    _tables: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]
    _: KW_ONLY
    preamble: tuple[str, ...] = ()  # lines below the title
    listing: str = ""  # preformatted text above the tables
    _settings: Mapping[str, object] = field(default_factory=dict)
    _alerts: tuple[str, ...] = ()
    displayed_tables: ClassVar[tuple[str, ...]] = ()  # the tables to display, if not all

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table.copy() for name, table in self._tables.items()}

    @property
    def settings(self) -> Mapping[str, object]:
        return dict(self._settings)

    @property
    def alerts(self) -> tuple[str, ...]:
        return self._alerts

    @property
    def table(self) -> pd.DataFrame:
        """The main table."""
        return next(iter(self._tables.values())).copy()

    def to_document(self) -> Document:
        tables = self.tables
        names, listing = self.displayed_tables or tables, format_listing(self.listing)
        sections = [Section(format_heading(name), tables[name]) for name in names]
        return Document(
            self.title, self.preamble, sections, self.notes, self.ok, listing, self.notes[:1]
        )
