"""Read one label per row, such as its cluster or its fold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probreg.errors import InputError, quote_names
from probreg.io.columns import format_level, to_pandas
from probreg.io.conversion import require_aligned, to_table
from probreg.io.tables import Table


def read_clusters(table: Table, cluster: object) -> pd.Series | None:
    return None if cluster is None else read_labels(table, cluster, "cluster")


def read_labels(table: Table, column_or_labels: object, kind: str) -> pd.Series:
    """Return each row's label, named after its column if it has one. A missing label is NA."""
    name, source = kind, table
    if isinstance(column_or_labels, str):
        name = column_or_labels
    else:
        require_aligned([column_or_labels], table.index)
        if (source := to_table({name: column_or_labels})).row_count != table.row_count:
            raise InputError(
                f"There are {source.row_count:,} {kind} labels for {table.row_count:,} rows. "
                "Give one a row, or the name of a column."
            )
    column, is_missing = source.get_column(name)
    labeled_rows = np.arange(table.row_count) if is_missing is None else np.flatnonzero(~is_missing)
    labels = pd.Series(
        to_pandas(column[labeled_rows]), labeled_rows, name=name if source is table else None
    )
    # As objects, integers past 2⁵³ stay distinct when a missing label is added.
    return labels if is_missing is None else labels.astype(object).reindex(range(table.row_count))


def join_cluster_labels(batches: Sequence[pd.Series]) -> pd.Series:
    """Concatenate the labels of several batches, whose columns may have different types.

    The label 01 is the number 1 in a file whose labels are all digits, and text in another. So
    text is matched to the numbers, booleans or dates of the other batches by its value.
    """
    codes, labels = pd.factorize(pd.concat([batch.astype(object) for batch in batches]))
    typed_labels = {_parse_label(label): label for label in labels if not isinstance(label, str)}
    texts_by_label: dict[object, list[str]] = {}
    for text in (label for label in labels if isinstance(label, str) and typed_labels):
        if (key := _parse_label(text)) in typed_labels:
            texts_by_label.setdefault(typed_labels[key], []).append(text)
    for label, texts in texts_by_label.items():
        if len(texts) > 1:
            raise InputError(
                f"The cluster {format_level(label)} of one batch could be any of "
                f"{quote_names(texts)} in another. Store the cluster column as text in every batch."
            )
    replacements = {text: label for label, [text] in texts_by_label.items()}
    matched = np.array([replacements.get(label, label) for label in labels], dtype=object)
    return pd.Series(matched[codes], name=batches[0].name)


def _parse_label(label: object) -> object:
    """Return a key that is equal for all formats of one number, boolean or date."""
    text = format_level(label).strip().casefold()
    for parse in (int, float, pd.Timestamp.fromisoformat):
        try:
            return parse(text.upper())
        except ValueError:
            continue
    return text
