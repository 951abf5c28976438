"""A site in the test process: four people, scripted nodes, and background tasks on demand."""

from types import SimpleNamespace

import pytest
from django.contrib.contenttypes.management import create_contenttypes
from django.core.management import call_command
from django.db.models.signals import post_migrate
from rest_framework.test import APIClient

from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import ApiToken
from gogh_web.catalog import serving
from tests.support.scripted_node import ScriptedNode

# Nothing reads Django's permissions, and making them anew after each test is slow.
post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
post_migrate.disconnect(create_contenttypes)


@pytest.fixture(autouse=True, scope="session")
def emptied_by_deleting():
    """Postgres takes ten times as long to truncate these tables as to delete their few rows."""

    def statements(self, style, tables, **_):
        return ["".join(f"DELETE FROM {table};" for table in tables)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "django.db.backends.postgresql.operations.DatabaseOperations.sql_flush", statements
        )
        yield


@pytest.fixture(autouse=True)
def site(transactional_db):
    """Real commits, since background tasks are requested and nodes woken only after one."""
    serving.forget()


@pytest.fixture
def people():
    return SimpleNamespace(
        owner=add_user("owner", projects=["vision"]),
        teammate=add_user("teammate", projects=["vision"]),
        outsider=add_user("outsider", projects=["speech"]),
        admin=add_user("admin", admin=True),
    )


@pytest.fixture
def api_as():
    def client_of(user):
        client = APIClient()
        client.default_format = "json"
        client.credentials(HTTP_AUTHORIZATION=f"Bearer {ApiToken.issue(user, 'test')[1]}")
        return client

    return client_of


@pytest.fixture
def api(people, api_as):
    return api_as(people.owner)


@pytest.fixture
def submit(api):
    """Submit as the owner, and return the job's id."""

    def submitted(command=("python", "train.py"), **fields):
        response = api.post("/api/v1/jobs/", {"command": list(command), **fields})
        assert response.status_code == 201, response.json()
        return response.json()["id"]

    return submitted


@pytest.fixture
def show(api):
    return lambda job_id: api.get(f"/api/v1/jobs/{job_id}/").json()


@pytest.fixture
def run(capsys):
    def output_of(*words):
        call_command(*map(str, words))
        return capsys.readouterr().out.strip()

    return output_of


@pytest.fixture
def node():
    """A node with one V100 that has reported once."""
    return ScriptedNode("node-a", ["v100"])


@pytest.fixture
def story(api):
    """A job's events, as text."""
    return lambda job_id: [
        event["message"] for event in api.get(f"/api/v1/jobs/{job_id}/events/").json()
    ]
