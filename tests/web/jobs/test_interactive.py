"""What the server does with an interactive job: no partner, a private log, and an idle limit."""

from datetime import timedelta

import pytest
from django.db.models import F

from gogh_common.protocol import Outcome
from gogh_web.jobs.mail import messages
from gogh_web.jobs.models import Attempt, Mail

HOUR_S = 3600


@pytest.fixture
def session(node, submit):
    """An interactive job that has run for ten hours."""
    job = submit(interactive=True)
    node.start_jobs()
    age("placed_at", "started_at", "active_at", hours=10)
    return job


def age(*fields, **span):
    Attempt.objects.update(**{name: F(name) - timedelta(**span) for name in fields})


def notices(node, job, quiet_s):
    node.update(job, quiet_s=quiet_s)
    return [assignment.notice for assignment in node.report().assignments]


def test_it_is_warned_half_an_hour_before_its_fourth_idle_hour_ends(node, session, show, story):
    assert notices(node, session, 3.4 * HOUR_S) == [""]
    age("active_at", minutes=7)
    (notice,) = notices(node, session, 3.6 * HOUR_S)
    assert "idle for 3 h 30 min, and will be ended in 30 min" in notice
    assert story(session)[-1] == notice
    assert notice in messages.compose(Mail.objects.get()).body

    age("active_at", "idle_warned_at", minutes=30)
    assert notices(node, session, 4.1 * HOUR_S) == []
    node.end(session, Outcome.STOPPED, 143)
    assert (show(session)["state"], show(session)["end_reason"]) == ("cancelled", "idle")


def test_a_late_warning_still_gives_its_whole_notice_and_use_lifts_it(node, session, story):
    assert all(notices(node, session, 9 * HOUR_S) + notices(node, session, 9 * HOUR_S))
    age("idle_warned_at", minutes=31)
    assert notices(node, session, 3) == [""]
    assert story(session)[-1] == "It is in use again."
    assert messages.compose(Mail.objects.get()) is None


def test_a_site_can_turn_the_limit_off(node, session, settings):
    settings.IDLE_SESSION_S = 0
    assert notices(node, session, 9 * HOUR_S) == [""]


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"interactive": True, "checkpointable": True, "directory": "/d"}, "checkpointable"),
        ({"interactive": True, "may_share": True}, "may_share"),
        ({"interactive": True, "service": True}, "service"),
        ({"stdin": "terminal", "array": "1-2"}, "stdin"),
        ({"stdin": "file"}, "stdin"),
    ],
)
def test_what_contradicts_it_is_refused(node, api, fields, refused):
    answer = api.post("/api/v1/jobs/", {"command": ["bash"], **fields})
    assert (answer.status_code, list(answer.json()["errors"])) == (400, [refused])


def test_its_page_shows_the_log_and_the_ways_in_to_its_owner_alone(client, people, session):
    for viewer in (people.owner, people.teammate, people.admin):
        client.force_login(viewer)
        page = client.get(f"/jobs/{session}/").text
        shown = {'id="log"' in page, f"gogh exec {session}" in page, "Only owner can" not in page}
        assert shown == {viewer == people.owner}


def test_a_browsers_login_opens_no_tunnel(client, people, session):
    client.force_login(people.owner)
    answer = client.post(f"/api/v1/jobs/{session}/tunnel/", {}, content_type="application/json")
    assert answer.status_code == 403
