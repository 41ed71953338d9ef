"""Prepare a model file's data: read them, add derived columns, standardize and filter."""

import functools
import hashlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probreg.adapters.options import BACKENDS, FitOptions, resolve_backends
from probreg.adapters.robust_covariance import CLUSTER_TYPES, DEFAULT_CLUSTER_TYPE
from probreg.design.aliased_columns import drop_aliased_columns
from probreg.design.builder import build_design
from probreg.design.design import Design
from probreg.design.encoders import evaluate_expression, exclude_constants, read_numeric_column
from probreg.errors import InputError, make_unknown_name_error, quote_names
from probreg.formula.expressions import Call
from probreg.formula.parser import parse_variable
from probreg.formula.transforms import State
from probreg.io.conversion import to_frame, to_table
from probreg.io.datasets import load_dataset
from probreg.io.files import open_file
from probreg.io.options import ReadOptions
from probreg.io.provenance import format_file_name
from probreg.io.tables import Table
from probreg.storage import schema

# A warning is attributed to the first caller outside these.
_INTERNAL_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}", functools.__file__)
_FIT_OPTION_KEYS = {"prior", "level", "seed", "sigma", "errors"}


def compute_checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True, eq=False)
class DataPreparation:
    path: Path  # of the model file
    contents: schema.ModelFileContents

    @property
    def training_table(self) -> Table:
        """The prepared rows of [data], with the provenance of their file."""
        return replace(
            self.prepare_table(self.contents.data), source=self._raw_training_table.source
        )

    def prepare_table(self, source: schema.DataSection) -> Table:
        return replace(to_table(self.prepare_frame(source)), index=None)

    def prepare_frame(self, source: schema.DataSection) -> pd.DataFrame:
        frame = self._derive_columns(source)
        for name, (mean, sd) in self._standardization.items():
            if name in frame:
                frame[name] = (read_numeric_column(name, to_table(frame)) - mean) / sd
        if source.where is None:
            return frame
        return frame[evaluate_expression(source.where, frame) > 0].reset_index(drop=True)

    @cached_property
    def alerts(self) -> tuple[str, ...]:
        """A message if the data file does not match its checksum.

        It is also issued as a warning, because a DataFrame taken from a result cannot carry it.
        """
        source, file_record = self.contents.data, self._raw_training_table.source
        if not (file_record and source.sha256) or source.sha256 == compute_checksum(
            Path(file_record.path)
        ):
            return ()
        message = (
            f"The data have changed: {source.path} is not as it was when "
            f"{format_file_name(self.path)} was saved."
        )
        warnings.warn(message, UserWarning, skip_file_prefixes=_INTERNAL_PREFIXES)
        return (message,)

    def describe_steps(self) -> Iterator[str]:
        """Yield a phrase for each preparation step."""
        contents = self.contents
        if contents.data.dataset:
            yield f"the data set {contents.data.dataset}"
        yield from (f"{name} = {expression}" for name, expression in contents.derived.items())
        if contents.standardize:
            yield f"{', '.join(contents.standardize)} standardised"
        if contents.data.where:
            yield f"only the rows where {contents.data.where}"

    @cached_property
    def _standardization(self) -> dict[str, tuple[float, float]]:
        """The mean and the sd (divisor N − 1) over all rows of [data], before its `where`."""
        columns = {
            name: read_numeric_column(name, to_table(self._derived_training_data[0]))
            for name in self.contents.standardize
        }
        return {
            name: (float(np.nanmean(x)), float(np.nanstd(x, ddof=1))) for name, x in columns.items()
        }

    @cached_property
    def _raw_training_table(self) -> Table:
        return self._read_source(self.contents.data)

    @cached_property
    def _derived_training_data(self) -> tuple[pd.DataFrame, dict[Call, State]]:
        """All rows of [data] with the derived columns, and the fitted state of their transforms."""
        frame = _apply_levels(to_frame(self._raw_training_table), self.contents.data)
        states: dict[Call, State] = {}
        for name, expression in self.contents.derived.items():
            frame[name] = evaluate_expression(expression, frame, states)
        return frame, states

    def _derive_columns(self, source: schema.DataSection) -> pd.DataFrame:
        training, states = self._derived_training_data
        if source is self.contents.data:
            return training.copy()
        frame = _apply_levels(to_frame(self._read_source(source)), source)
        for name, expression in self.contents.derived.items():
            required_columns = exclude_constants(parse_variable(expression)[1], list(training))
            if set(required_columns) <= set(frame):  # new rows may lack the response
                frame[name] = evaluate_expression(expression, frame, dict(states))
        return frame

    def _read_source(self, source: schema.DataSection) -> Table:
        if source.path is None:
            rows = source.columns if source.dataset is None else load_dataset(source.dataset)
            return to_table(rows)
        training_file = None if source is self.contents.data else self._raw_training_table.source
        return open_file(
            self.path.parent / source.path,
            ReadOptions.from_arguments(**source.read_options),
            training_file,
        )


def _apply_levels(frame: pd.DataFrame, source: schema.DataSection) -> pd.DataFrame:
    for name, levels in source.levels.items():
        if name not in frame:
            raise make_unknown_name_error("column in levels", name, frame.columns)
        if undeclared_levels := set(frame[name].dropna()) - set(levels):
            raise InputError(
                f"The levels of {name!r} lack {quote_names(undeclared_levels)}. Add them to levels."
            )
        frame[name] = pd.Categorical(frame[name], list(dict.fromkeys(levels)))
    return frame


def build_analysis(preparation: DataPreparation, **overrides: Any) -> tuple[Design, FitOptions]:
    """Return the file's design and fit options. `overrides` replace the file's keys."""
    contents = preparation.contents
    backends = resolve_backends(overrides.pop("backends", contents.backends or [*BACKENDS]))
    keywords = contents.model_dump(include={"weights", "level", "seed", "sigma"})
    if any(backend.takes_prior for backend in backends):
        keywords["prior"] = contents.prior
    if not all(backend.takes_prior for backend in backends) and "cluster" not in overrides:
        keywords["errors"] = contents.errors
        if overrides.get("errors", DEFAULT_CLUSTER_TYPE) in CLUSTER_TYPES:
            keywords["cluster"] = contents.cluster
    if any(backend.is_sampler for backend in backends):
        keywords |= contents.sampler
    keywords |= overrides
    weights, cluster = keywords.pop("weights"), keywords.pop("cluster", None)
    fit_keywords = {name: keywords.pop(name) for name in keywords.keys() & _FIT_OPTION_KEYS}
    fit_options = FitOptions.from_arguments(
        backends, sampler=keywords, cluster=cluster, **fit_keywords
    )
    design = build_design(contents.formula, preparation.training_table, weights, cluster)
    steps = "; ".join([format_file_name(preparation.path), *preparation.describe_steps()])
    design = replace(
        design,
        notes=(f"Model file: {steps}.",),
        alerts=preparation.alerts,
        is_from_model_file=True,
    )
    return drop_aliased_columns(design, fit_options.prior, fit_options.sigma), fit_options
