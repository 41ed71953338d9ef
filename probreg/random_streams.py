"""Random number generators that are independent of each other and of the user's generators."""

import zlib

import numpy as np

from probreg.errors import require_seed


def create_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return the generator for this `seed`, `purpose` and stream `index`.

    Users often simulate x with default_rng(0), so noise from default_rng(0) would equal x.
    """
    spawn_key = (zlib.crc32(purpose.encode()), index)
    return np.random.Generator(
        np.random.SFC64(np.random.SeedSequence(require_seed(seed), spawn_key=spawn_key))
    )
