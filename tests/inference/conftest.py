import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    """Unbalanced, with interactions, unequal variance, and an index that is not 0, 1, 2, ..."""
    rng, n = np.random.default_rng(0), 160
    frame = pd.DataFrame({
        "g": rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]),
        "h": rng.choice(["u", "v"], n, p=[0.6, 0.4]),
        "k": rng.choice([4, 6, 8], n),
        "flag": rng.random(n) < 0.4,
        "x": rng.uniform(1, 5, n),
        "z": rng.normal(size=n),
        "w": rng.uniform(0.5, 2, n),
        "firm": rng.integers(20, size=n),
    }, index=np.arange(n) * 3 + 7)  # fmt: skip
    signal = (frame.g == "b") * frame.x / 3 + (frame.h == "v") / 2 + frame.z / 4
    return frame.assign(y=10 + signal + rng.normal(size=n) * frame.x / 3)
