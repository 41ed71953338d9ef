import matplotlib
import matplotlib.pyplot as plt
import pytest
import scipy.linalg  # noqa: F401  # so that its BLAS is among those limited
from hypothesis import settings
from threadpoolctl import threadpool_limits

import probreg as pr

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session", autouse=True)
def limit_blas_threads(worker_id):
    """Each xdist worker has one core, so extra BLAS threads would compete with other workers."""
    with threadpool_limits(None if worker_id == "master" else 1):
        yield


@pytest.fixture(scope="session")
def stackloss():
    return pr.load_dataset("stackloss")


@pytest.fixture(scope="session")
def comparison(stackloss):
    return pr.compare("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", stackloss)
