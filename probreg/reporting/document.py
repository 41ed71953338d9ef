"""The format-independent layout of a result, and the formatting of numbers and table cells."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

_FAILED_VERDICTS = ("refuted", "unexplained")  # rows with these verdicts are highlighted
# The upper bound displayed instead of 0 in each column of probabilities. `prob_positive` can be a
# fraction of the draws, so its resolution is low.
_MIN_PROBABILITIES = {
    "p_value": 1e-300, "f_p_value": 1e-300, "probability": 1e-300, "prob_positive": 0.001,
}  # fmt: skip
_LABELS = {
    "backend": "back end", "std_error": "std. error", "std_error_hc3": "robust (HC3)",
    "p_value": "p-value", "p_tabulated": "tabulated p", "prob_positive": "P(> 0)",
    "mcse": "Monte Carlo error", "error_mcse": "Monte Carlo error", "monte_carlo": "Monte Carlo",
    "r_hat": "R-hat", "ess_bulk": "bulk ESS", "prior_in_se": "prior, in std. errors",
    "n_dropped": "rows dropped", "df_resid": "N − D", "rss": "RSS", "sum_sq": "sum of squares",
    "loglik": "log-likelihood", "aic": "AIC", "bic": "BIC", "cp": "Cp", "exact_fit": "exact fit",
    "r_squared": "R²", "adj_r_squared": "adjusted R²", "f_statistic": "F",
    "f_p_value": "p-value of F", "residual_std_error": "residual std. error",
    "var_mean": "variance of mean", "mean_lower": "mean from", "mean_upper": "mean to",
    "var_obs": "variance of new", "obs_lower": "new from", "obs_upper": "new to",
    "cooks_distance": "Cook's distance", "mean_rank": "mean rank", "prior_mean": "prior mean",
    "posterior_mean": "posterior mean", "posterior_mode": "posterior mode",
    "loo_mse": "leave-one-out MSE", "elpd_loo": "exact ELPD", "elpd_psis": "PSIS ELPD",
    "pareto_k": "Pareto k", "log_evidence": "log evidence", "bayes_factor": "Bayes factor",
    "bias2": "bias²", "model_bias2": "model bias²", "estimation_bias2": "estimation bias²",
    "training_error": "training error", "cv_error": "cross-validated error",
    "cv_error_se": "its std. error", "bias_factor": "bias factor",
    "sigma2": "σ²", "sigma2_lower": "lower limit of σ²", "sigma2_upper": "upper limit of σ²",
    "sigma2_mean": "mean of σ̂²", "sigma2_bias": "bias of σ̂²", "sigma2_mse": "MSE of σ̂²",
    "sigma2_coverage": "coverage of σ²", "coef_mean": "mean estimate",
    "coef_var": "variance of estimate", "coef_coverage": "coverage", "coef_width": "interval width",
    "prediction_variance": "variance of the fitted mean", "reported_variance": "variance reported",
    "mean_coverage": "coverage of the mean", "mean_width": "interval width for the mean",
    "obs_coverage": "coverage of a new observation", "obs_width": "prediction interval width",
    "test_error": "test error", "in_sample_error": "in-sample error", "mean_sq": "mean square",
    "std_error_clustered": "clustered", "least_squares": "least squares",
    "prior_lower": "prior 2.5%", "prior_upper": "prior 97.5%", "robust_f": "robust F",
    "vif": "VIF", "std_error_factor": "std. error grows by", "is_bound": "p is a bound",
    "elpd_diff": "ELPD from best", "elpd_diff_se": "its std. error", "bayes_r2": "Bayesian R²",
    "log_likelihood": "log-likelihood", "by_qr": "by QR", "in_brackets": "in brackets",
}  # fmt: skip
IDENTIFIER_COLUMNS = ("quantity", "parameter")  # whose cells are identifiers too


@dataclass(frozen=True, eq=False)
class Section:
    heading: str
    table: pd.DataFrame
    use_identifiers: bool = False  # instead of display labels, as in an export

    def to_text_table(self, max_rows: int | None) -> TextTable:
        if self.use_identifiers:
            return TextTable.from_frame(self.table, max_rows)
        table = self.table.copy(deep=False)
        for name in table.columns.intersection(list(IDENTIFIER_COLUMNS)):
            table[name] = table[name].map(lambda text: get_display_label(str(text)))
        cells = TextTable.from_frame(table, max_rows)
        return replace(cells, header=list(map(get_display_label, cells.header)))


@dataclass(frozen=True, eq=False)
class Document:
    title: str
    preamble: Sequence[str] = ()
    sections: Sequence[Section] = ()
    explanation: Sequence[str] = ()
    ok: bool | None = None  # None if the result has no verdict
    listing: str = ""  # preformatted text, such as a printout with marks in its margin
    conclusion: Sequence[str] = ()  # displayed before the tables

    @property
    def remaining_explanation(self) -> list[str]:
        """The sentences of the explanation that are not in the conclusion."""
        return [line for line in self.explanation if line not in self.conclusion]


type Plot = Callable[..., None]  # a `partial` that still takes the axes, then the plot's options


class Panel(NamedTuple):
    """A summary box at the top of an HTML report."""

    title: str
    lines: Sequence[str]
    ok: bool | None = None


class Report(NamedTuple):
    """The contents of an HTML report, in addition to the result's tables."""

    document: Document
    panels: Sequence[Panel]
    plots: Mapping[str, Plot]
    diagnostic_plots: Sequence[Plot] = ()
    diagnostic_sections: Sequence[Section] = ()
    diagnostic_notes: Sequence[str] = ()


class NumberText(str):
    """A formatted number. Tables align it to the right, and do not escape it as text."""


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits. Large values below 1e9 get no exponent."""
    if math.isfinite(value) and 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def format_to_precision(value: float, reference: float, digits: int = 4) -> str:
    """Format `value` to the decimal place at which `reference` has `digits` significant digits."""
    if not (math.isfinite(value) and math.isfinite(reference) and reference and value):
        return format_number(value, digits + 2)
    decimals = digits - 1 - math.floor(math.log10(abs(reference)))
    if -4 <= decimals <= 7 and abs(value) < 1e12:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value))), 1), 15)}e}"


def format_percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def format_probability(value: float, digits: int, min_value: float) -> str:
    """Write a probability that rounds to 0 or 1 as a bound, since no estimate is certain."""
    text = format_number(value, digits)
    return {"0": f"< {min_value:g}", "1": "> 0.999"}.get(text, text)


def format_cell(value: object, digits: int = 4, column: object = None) -> str:
    """Format one table cell. The name of its `column` identifies probabilities."""
    if column in _MIN_PROBABILITIES and isinstance(value, float):
        return NumberText(format_probability(value, digits, _MIN_PROBABILITIES[str(column)]))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return NumberText(value)
    if isinstance(value, Real):
        return NumberText(format_number(float(value), digits))
    if isinstance(value, NumberText):
        return value
    return "" if value is None or value is pd.NA else make_printable(str(value))


def make_printable(text: str) -> str:
    """Replace non-printable characters, which could move the cursor or end a row, by spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def format_listing(text: str) -> str:
    """Expand tabs and keep line breaks, but replace all other non-printable characters."""
    return "\n".join(make_printable(line.expandtabs()) for line in text.splitlines())


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are formatted as text."""

    header: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]
    omitted_count: int
    failed_rows: frozenset[int]  # the indices of the rows whose check failed

    @classmethod
    def from_frame(
        cls, table: pd.DataFrame, max_rows: int | None = None, digits: int = 4
    ) -> TextTable:
        displayed = table if max_rows is None else table.head(max_rows)
        rows = [
            [
                format_cell(value, digits, column)
                for column, value in zip(table.columns, row, strict=True)
            ]
            for row in displayed.itertuples(index=False)
        ]
        is_numeric = [
            any(isinstance(row[j], NumberText) for row in rows) for j in range(table.shape[1])
        ]
        header = [make_printable(str(name)) for name in table.columns]
        verdicts = displayed.get("verdict", ())
        failed_rows = frozenset(
            i for i, verdict in enumerate(verdicts) if str(verdict) in _FAILED_VERDICTS
        )
        return cls(header, rows, is_numeric, len(table) - len(displayed), failed_rows)

    @property
    def min_width(self) -> int:
        """The width in characters if only text wraps. It sets the font size in print."""

        def get_min_width(text: str) -> int:
            longest_word = max(map(len, text.split()), default=0)
            return len(text) if isinstance(text, NumberText) else min(longest_word, 24)

        return sum(
            max(map(get_min_width, texts)) + 2
            for texts in zip(self.header, *self.rows, strict=True)
        )

    @property
    def omission_note(self) -> str:
        return (
            f"… and {self.omitted_count:,} more rows. An export has them all."
            if self.omitted_count
            else ""
        )


def join_with_and(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def get_display_label(name: str) -> str:
    """Return the display label of an identifier: coef_coverage[x] becomes coverage[x]."""
    if name not in _LABELS and name.endswith("_mcse"):
        return f"Monte Carlo error of {get_display_label(name.removesuffix('_mcse'))}"
    prefix, bracket, suffix = name.partition("[")
    return _LABELS.get(prefix, prefix) + bracket + suffix


def format_heading(name: str) -> str:
    """Return the section heading for the table with this `name`."""
    return name.replace("_", " ").capitalize()
