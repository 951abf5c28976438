import gc
import os

import pytest
from django.db import connection
from hypothesis import settings

from gogh_web.infra.database import open_database

pytest_plugins = ["tests.support.workers"]

# A busy machine is no failure, and a run gives the same verdict every time.
settings.register_profile("gogh", deadline=None, derandomize=True, database=None)
settings.load_profile("gogh")
gc.set_threshold(20_000)  # as in the server's processes
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last as long as the run, so the garbage collector need not scan them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def django_db_setup(request, django_db_blocker):
    """SQLite gets its tables as a new site does. Postgres gets them by the migrations."""
    if connection.vendor == "sqlite":
        with django_db_blocker.unblock():
            open_database(may_migrate=True)
    else:
        request.getfixturevalue("django_db_setup")
