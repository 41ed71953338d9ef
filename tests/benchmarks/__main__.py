"""Time each feature beside its peers: python -m tests.benchmarks [WORD ...].

With words, only the cases whose group or name holds one of them run. The groups `scale`,
`errors`, `alarms` and `conclusions` are long, and run only when named.
"""

import logging
import sys
import warnings

from tests.benchmarks import bayes, checks, conclusions, errors, fits, harness, scale, studies  # noqa: F401

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    harness.main(
        sys.argv[1:],
        {
            "scale": scale.main,
            "errors": errors.main,
            "alarms": checks.main,
            "conclusions": conclusions.main,
        },
    )
