"""The false alarm rate of comparisons and validations that have no fault."""

from collections import Counter
from itertools import product

import probreg as pr
from tests.support import get_backend_fit, simulate_dataset


def main(seeds=60, validations=100):
    for prior in ("Reference", "WeaklyInformative"):
        shapes = list(product((0, 1, 3, 8), (1, 2, 3, 5, 30, 1000))) * seeds
        alarms = Counter()
        for seed, (p, dof) in enumerate(shapes):
            comparison = pr.compare(
                "y ~ .", simulate_dataset(p + 1 + dof, p, seed), prior=prior, seed=seed
            )
            if not comparison.ok:
                cause = (
                    "diagnostics"
                    if get_backend_fit(comparison.fits["pymc"]).sampler_failures
                    else "reference posterior"
                )
                alarms[f"{cause} at D = {p + 1}, N − D = {dof}"] += 1
        print(
            f"{prior}: {alarms.total()} of {len(shapes):,} comparisons not ok {dict(alarms)}",
            flush=True,
        )
    failed_seeds = [seed for seed in range(validations) if not pr.validate(seed=seed).ok]
    print(
        f"validate: {len(failed_seeds)} of {validations} seeds give a wrong verdict {failed_seeds}"
    )
