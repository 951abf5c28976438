from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone
from rest_framework.test import APIClient

from gogh_common.protocol import REPORT_PATH, WAIT_PATH, AttemptReport, Ending, Outcome
from gogh_web.accounts.models import ApiToken, LoginLink
from gogh_web.cluster.models import Node
from tests.support.scripted_node import ScriptedNode

ROUTES = ["jobs/", "jobs/1/", "jobs/1/log/", "nodes/", "energy/", "estimate/", "models/"]
ROUTES += ["me/", "tokens/", "schema/"]


def with_token(secret):
    return APIClient(headers={"Authorization": f"Bearer {secret}"})


def test_no_route_opens_without_a_users_token(node):
    for client in (APIClient(), with_token("wrong"), with_token(""), with_token(node.token)):
        for route in ROUTES:
            assert client.get(f"/api/v1/{route}").status_code == 401, route
            assert client.post(f"/api/v1/{route}").status_code == 401, route


@pytest.mark.parametrize(
    ("role", "sees", "cancel_status"),
    [("owner", True, 200), ("teammate", True, 403), ("outsider", False, 404), ("admin", True, 200)],
)
def test_a_job_is_seen_by_its_project_and_cancelled_by_its_owner(
    submit, people, api_as, role, sees, cancel_status
):
    job = submit(environment={"KEY": "secret"})
    client = api_as(getattr(people, role))
    assert client.get("/api/v1/jobs/").json()["count"] == int(sees)
    for route in ("", "?environment=true", "log/", "events/"):
        response = client.get(f"/api/v1/jobs/{job}/{route}")
        assert response.status_code == (200 if sees else 404)
        assert (b"secret" in response.content) == (role == "owner" and "?" in route)
    assert client.post(f"/api/v1/jobs/{job}/cancel/").status_code == cancel_status


def test_a_token_is_stored_hashed_and_stops_working_when_revoked(api, api_as, people):
    made = api.post("/api/v1/tokens/", {"name": "laptop"}).json()
    assert made["token"] not in repr(list(ApiToken.objects.values()))
    assert made["token"].encode() not in api.get("/api/v1/tokens/").content
    assert with_token(made["token"]).get("/api/v1/me/").json()["username"] == "owner"

    assert api_as(people.teammate).delete(f"/api/v1/tokens/{made['id']}/").status_code == 404
    assert api.delete(f"/api/v1/tokens/{made['id']}/").status_code == 204
    assert with_token(made["token"]).get("/api/v1/me/").status_code == 401


def test_nobody_has_a_password_to_begin_with(people):
    assert not people.admin.has_usable_password()


def test_a_login_link_works_once_and_not_after_it_expires(people):
    secret = LoginLink.issue(people.owner).split("/")[-2]
    assert LoginLink.redeem(secret) == people.owner
    assert LoginLink.redeem(secret) is None

    secret = LoginLink.issue(people.owner).split("/")[-2]
    LoginLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert LoginLink.redeem(secret) is None


def test_a_browser_session_needs_its_csrf_token_to_submit(people):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(people.owner)
    assert browser.get("/api/v1/jobs/").status_code == 200
    assert (
        browser.post("/api/v1/jobs/", {"command": ["true"]}, "application/json").status_code == 403
    )


def test_the_agents_routes_take_only_a_live_node_token(node, api):
    assert api.post(REPORT_PATH).status_code == api.get(WAIT_PATH).status_code == 401
    assert node.token not in repr(list(Node.objects.values()))
    node.row.revoke_token()
    assert node.post(node.message()).status_code == 401
    assert with_token("").post(REPORT_PATH).status_code == 401


def test_a_node_cannot_touch_another_nodes_attempt(node, submit, show):
    job = submit()
    node.start_jobs()
    other = ScriptedNode("node-b", ["k80"])
    other.attempts[job] = AttemptReport(node.assignments[job].key, 0, Ending(Outcome.EXITED, 0, 0))
    assert other.report().assignments == []
    assert show(job)["state"] == "running"
