"""Build the design of a formula, in memory or on Dask, and describe its provenance."""

import os
from dataclasses import replace

import numpy as np

from probreg.design.arrays import encode_array_batch
from probreg.design.design import Design
from probreg.design.encoders import FormulaEncoder
from probreg.design.observations import (
    Data,
    PerRow,
    build_observations,
    describe_dropped_rows,
    encode_batch,
)
from probreg.errors import InputError, format_count, quote_names
from probreg.formula.functions import find_stateful_calls
from probreg.io.conversion import is_dask_frame
from probreg.io.options import expand_path
from probreg.io.provenance import Provenance
from probreg.linalg import extended_precision
from probreg.linalg.qr_factor import QRFactor, compute_qr_factor
from probreg.linalg.rows import Rows


def build_design(formula: str, data: Data, weights: PerRow, cluster: PerRow = None) -> Design:
    sources: tuple[Provenance, ...] = ()
    if isinstance(data, str | os.PathLike) and (directory := expand_path(data)).is_dir():
        from probreg.io.directories import open_directory

        data, source = open_directory(directory)
        sources = (source,)
    if not is_dask_frame(data):
        return Design.from_observations(build_observations(formula, data, weights, cluster))
    from probreg.design.partitions import build_partitioned_design

    return replace(build_partitioned_design(formula, data, weights), sources=sources)


def describe_provenance(design: Design) -> tuple[str, ...]:
    """Return the lines of a heading on the files read and on changes to the rows and columns."""
    file_lines = (line for source in design.sources for line in source.describe())
    return (*design.alerts, *file_lines, *design.notes, *_describe_frozen_transforms(design))


def _describe_frozen_transforms(design: Design) -> list[str]:
    encoder, row_count = design.encoder, design.initial_row_count
    if row_count is None or not isinstance(encoder, FormulaEncoder):
        return []
    frozen = [
        variable.label
        for variable in (encoder.formula.response, *encoder.formula.variables)
        if find_stateful_calls(variable.expression)
    ]
    if not frozen:
        return []
    return [
        f"Frozen by update: the knots, centres and scales of {quote_names(frozen)} come from the "
        f"first {format_count(row_count, 'row')}. Fit all the rows at once to re-estimate them."
    ]


def describe_provenance_and_dropped_rows(design: Design) -> tuple[str, ...]:
    """Return the provenance and the count of dropped rows, for a heading that has no line for N."""
    if not design.n_dropped:
        return describe_provenance(design)
    return (*describe_provenance(design), describe_dropped_rows(design.n, design.n_dropped))


def update_design(design: Design, data: Data, weights: PerRow) -> Design:
    """Add the rows of `data` to the full design, since they may fill an empty cell."""
    design = design.full_design or design
    encoder = design.encoder
    cluster = design.batches[0].clusters if design.batches else None
    if cluster is not None and cluster.name is None:
        raise InputError("To update a fit with clustered errors, give cluster as a column's name.")
    if isinstance(encoder, FormulaEncoder):
        weights = encoder.weights_column if weights is None else weights
        batch = encode_batch(encoder, data, weights, None if cluster is None else cluster.name)
    else:
        batch = encode_array_batch(encoder, data, weights)
    if weights is None and design.is_weighted:
        raise InputError("The fit is weighted. Give the new rows' weights too, with weights=.")
    qr_factor = _extend_factor(design.get_qr_factor(), batch.rows)
    is_first_update = design.initial_row_count is None
    return replace(
        design.replace_qr_factor(encoder, qr_factor, None, design.n_dropped + batch.n_dropped),
        batches=(*design.batches, batch) if design.batches else (),
        initial_row_count=design.n if is_first_update else design.initial_row_count,
        sources=(*design.sources, *filter(None, [batch.source])),
    )


def _extend_factor(old: QRFactor, rows: Rows) -> QRFactor:
    """Merge `rows` into `old`. Factorizing their residuals avoids cancellation from an offset."""
    residuals = extended_precision.compute_residuals(rows, old.reference_theta)
    response_norm = np.linalg.norm(old.y) + np.linalg.norm(rows.whiten(rows.y))
    # A fit to few rows can extrapolate badly.
    if np.linalg.norm(rows.whiten(residuals)) > response_norm:
        return compute_qr_factor(rows).merge(old)
    new = compute_qr_factor(replace(rows, y=residuals))
    merged = replace(old, reference_theta=0 * old.reference_theta).merge(new)
    return replace(merged, reference_theta=old.reference_theta + merged.reference_theta)
