import pytest

from scheduler.catalog import Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.training.fitting import train
from tests.estimation import made_up


@pytest.fixture(scope="session")
def newcomer():
    """A batch size of a known family that `site_rows` lacks."""
    return Workload("speech", 32)


@pytest.fixture(scope="session")
def site_rows(newcomer):
    return made_up.catalog(without=[newcomer])


@pytest.fixture(scope="session")
def model(site_rows):
    return train(site_rows)


@pytest.fixture
def estimator(model, site_rows):
    return Estimator(model, site_rows)
