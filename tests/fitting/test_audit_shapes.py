"""The same draws get the same audit, whatever their container and shape."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.support import get_design, simulate_dataset

DATA = simulate_dataset(25, 1).assign(g=list("ababa") * 5)
COMPARISON = pr.compare("y ~ x1 + g", DATA, backends="ols,exact")
TERMS = get_design(COMPARISON).terms
DRAWS = COMPARISON.fits["exact"].draws()
THETA = DRAWS.posterior["theta"].to_numpy().reshape(-1, 3)
SIGMA = DRAWS.posterior["sigma"].to_numpy().ravel()
DRAW_INDEX = {"chain": np.repeat(range(4), 1000), "draw": np.tile(range(1000), 4)}


def build_containers(theta):
    frame = pd.DataFrame(theta, columns=TERMS).assign(sigma=SIGMA)
    numbered = frame.set_axis(["b[0]", "b[1]", "b[2]", "sigma"], axis=1)
    return [
        (frame, None),
        (frame.assign(**DRAW_INDEX).sample(frac=1, random_state=0), None),
        (frame.assign(**DRAW_INDEX).set_index(["chain", "draw"]), None),
        (frame.rename(columns={term: f"theta[{term}]" for term in TERMS}), None),
        (numbered, "b"),
        ({name: column.tolist() for name, column in frame.items()}, None),
        ({"b": theta, "sigma": SIGMA}, "b"),
        ({"b": theta, "sigma": SIGMA[:, None]}, "b"),
    ]


@pytest.mark.parametrize("index", range(8))
def test_audit_reads_frames_and_arrays_without_a_chain_axis(index):
    draws, names = build_containers(THETA)[index]
    audit = COMPARISON.audit(draws, coefficients=names)
    assert audit.ok
    np.testing.assert_allclose(audit.fits["audited"].coefficients["estimate"], THETA.mean(axis=0))
    draws, names = build_containers(THETA + 0.3 * THETA.std(axis=0))[index]
    assert not COMPARISON.audit(draws, coefficients=names).ok


def test_chain_labels_are_preserved():
    for draws in (build_containers(THETA)[1][0], az.extract(DRAWS)):
        assert COMPARISON.audit(draws).diagnostics.equals(COMPARISON.audit(DRAWS).diagnostics)
    with pytest.raises(pr.InputError, match="same number of rows"):
        COMPARISON.audit(build_containers(THETA)[1][0][1:])


def test_known_sigma_needs_no_sigma_variable():
    comparison = pr.compare("y ~ x1 + g", DATA, backends="exact", sigma=1)
    theta = comparison.fits["exact"].draws().posterior["theta"].to_numpy()
    for draws in (theta, theta.reshape(-1, 3)):
        assert comparison.audit({"b": draws}, coefficients="b").ok


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"x1": ["a"] * 4000}, "must be numbers"),
        ({"x1": THETA[:50, 1]}, "same chains and draws"),
        ({"x1": [[1.0, 2.0], [1.0]]}, "same number of draws"),
        ({"sigma": -SIGMA}, "positive standard deviation"),
    ],
)
def test_invalid_draws_raise_input_error(overrides, message):
    draws = dict(zip(TERMS, THETA.T, strict=True)) | {"sigma": SIGMA, 0: SIGMA}
    assert COMPARISON.audit(draws).ok
    with pytest.raises(pr.InputError, match=message):
        COMPARISON.audit(draws | overrides)
