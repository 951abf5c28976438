"""A running job acts as its owner, on jobs alone, and only while its attempt lasts."""

from datetime import timedelta

import pytest
from django.utils import timezone
from rest_framework.test import APIClient

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Attempt
from tests.web.route_table import TABLE

JOBS = "/api/v1/jobs/"


def holder_of(credential):
    client = APIClient()
    client.default_format = "json"
    client.credentials(HTTP_AUTHORIZATION=f"Bearer {credential}")
    return client


@pytest.fixture
def job(node, submit):
    job = submit(environment={"KEY": "value"})
    node.start_jobs()
    return job


@pytest.fixture
def inside(node, job):
    return holder_of(node.assignments[job].credential)


def test_a_job_submits_reads_and_steers_its_owners_jobs(inside, job, submit, api_as, people):
    child = inside.post(JOBS, {"command": ["true"]}).json()
    assert child["user"] == "owner"
    assert inside.get("/api/v1/nodes/").status_code == inside.get(JOBS).status_code == 200
    assert inside.patch(f"{JOBS}{child['id']}/", {"priority": -1}).status_code == 200
    assert inside.post(f"{JOBS}cancel/", {"ids": [child["id"]]}).json() == {"jobs": [child["id"]]}
    assert inside.post(f"{JOBS}{job}/requeue/").status_code == 200
    theirs = api_as(people.teammate).post(JOBS, {"command": ["true"]}).json()["id"]
    assert inside.post(f"{JOBS}{theirs}/cancel/").status_code == 403


def test_it_reads_no_environment_and_copies_no_other_jobs(inside, job, submit):
    other = submit(environment={"KEY": "value"})
    assert inside.get(f"{JOBS}{other}/?environment=true").status_code == 403
    assert inside.post(f"{JOBS}{other}/resubmit/").status_code == 403
    assert inside.post(f"{JOBS}{job}/resubmit/").status_code == 201


def test_an_admins_job_is_no_admin_and_every_other_route_is_closed(inside, people, api_as):
    User.objects.filter(pk=people.owner.pk).update(is_superuser=True)
    hidden = api_as(people.outsider).post(JOBS, {"command": ["true"]}).json()["id"]
    assert inside.get(f"{JOBS}{hidden}/").status_code == 404
    assert inside.post(JOBS, {"command": ["true"], "priority": 50}).status_code in (400, 403)
    assert User.objects.get(pk=people.owner.pk).is_superuser

    opened = set()
    for request in {row[0] for row in TABLE if "{" not in row[0] and " /api/" in row[0]}:
        method, path = request.split()
        if inside.generic(method, path, "{}", "application/json").status_code < 401:
            opened.add((method, path.split("/")[3]))
    readable = ("jobs", "nodes", "node-summaries", "partitions", "shares", "me")
    reads = {("GET", name) for name in readable}
    submitting = {
        ("POST", "jobs"),
        ("POST", "estimate"),
        ("GET", "snapshots"),
        ("POST", "snapshots"),
    }
    assert ("GET", "jobs") in opened <= reads | submitting
    assert inside.get("/jobs/").status_code == 302


def test_a_site_can_keep_a_job_to_itself(inside, job, submit, settings):
    settings.JOB_CREDENTIALS = "self"
    assert inside.post(JOBS, {"command": ["true"]}).status_code == 403
    assert inside.post(f"{JOBS}{submit()}/cancel/").status_code == 403
    assert inside.post(f"{JOBS}{job}/requeue/").status_code == 200


@pytest.mark.parametrize("event", ["it ends", "disabled", "revoked", "the node ignores a stop"])
def test_the_credential_ends(inside, node, job, api, event):
    api.post(f"{JOBS}{job}/requeue/")
    assert inside.get(JOBS).status_code == 200
    if event == "it ends":
        node.end(job)
        assert node.start_jobs() == [job]
    elif event == "disabled":
        User.objects.update(is_active=False)
    elif event == "revoked":
        node.row.revoke_token()
    else:
        Attempt.objects.update(stop_asked_at=timezone.now() - timedelta(minutes=10))
    assert inside.get(JOBS).status_code == 401


def test_an_altered_credential_is_refused(node, job):
    credential = node.assignments[job].credential
    subject, _, digest = credential.rpartition("_")
    for altered in (subject, f"{subject}_{digest[::-1]}", f"{subject}0_{digest}", "goghjob_é"):
        assert holder_of(altered).get(JOBS).status_code == 401
