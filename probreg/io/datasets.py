"""Real data sets that statsmodels ships, available offline."""

from importlib import import_module

import pandas as pd

from probreg.errors import require_choice

DATASETS = (
    "anes96", "cancer", "ccard", "committee", "copper", "cpunish", "elnino", "engel", "fair",
    "grunfeld", "longley", "macrodata", "nile", "randhie", "scotland", "spector", "stackloss",
    "star98", "statecrime", "strikes", "sunspots",
)  # fmt: skip


def load_dataset(name: str) -> pd.DataFrame:
    """Load a statsmodels data set. `statsmodels.datasets.<name>` gives its source and notes.

    Parameters
    ----------
    name : str
        Such as "stackloss", "longley" or "grunfeld". The error for an unknown name lists them all.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> pr.load_dataset("stackloss").shape
    (21, 4)
    """
    module = import_module(f"statsmodels.datasets.{require_choice('data set', name, DATASETS)}")
    frame = module.load_pandas().data
    return frame.reset_index(drop=frame.index.name is None)
