"""What the API, the pages and `gogh` say of silent nodes, longer limits and superseded runs."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_client.api import jobs
from gogh_client.cli import job_details
from gogh_client.cli.commands import listing
from gogh_common.protocol import Outcome
from gogh_web.jobs.models import Attempt, Job

JOBS = "/api/v1/jobs/"


@pytest.fixture
def everywhere(client, people, show):
    """The job's page, the list, `gogh show` and `gogh ls`."""
    client.force_login(people.owner)

    def texts(job):
        pages = [client.get(path).text for path in (f"/jobs/{job}/", "/jobs/")]
        shown = job_details.describe(show(job), None, None, "")
        return [*pages, "\n".join(shown), " ".join(listing._row(show(job), 0))]

    return texts


def test_a_job_on_a_silent_node_is_running_and_unreachable(node, submit, show, everywhere):
    job = submit()
    node.start_jobs()
    assert not any("unreachable" in text for text in everywhere(job))
    Attempt.objects.update(unreachable_since=timezone.now())
    assert (show(job)["state"], bool(show(job)["unreachable_since"])) == ("running", True)
    assert all("unreachable" in text for text in everywhere(job))


def test_a_longer_limit_is_shown_beside_the_one_that_was_asked_for(node, submit, show, everywhere):
    job = submit(time_limit_s=40)
    node.start_jobs()
    Attempt.objects.update(time_limit_s=53, card_slowdown=1, setting_slowdown=1)
    assert not any("extended" in text for text in everywhere(job)), "that is only a notice"
    Attempt.objects.update(setting_slowdown=1.3)
    assert "extended" not in everywhere(job)[-1], "`gogh ls` tells of it only later"
    Job.objects.update(started_at=timezone.now() - timedelta(seconds=25))
    shown = show(job)
    assert (shown["time_given_back_s"], shown["attempts"][0]["time_limit_s"]) == (13, 53)
    for text in everywhere(job):
        assert "40s,extendedto53sbecauseGOGHmayhaveslowedit" in text.replace(" ", "")


def test_the_page_changes_or_lifts_a_time_limit(client, people, submit):
    client.force_login(people.owner)
    first = submit(time_limit_s=3600, array="0-1")

    def limits_after(**typed):
        page = client.post(f"/jobs/{first}/time-limit/", typed, follow=True).text
        return list(Job.objects.order_by("pk").values_list("time_limit_s", flat=True)), page

    assert limits_after(time_limit="4h")[0] == [14_400, 3600]
    limits, page = limits_after(time_limit="soon")
    assert (limits, "Nothing was changed" in page) == ([14_400, 3600], True)
    assert 'value="4h"' in page
    assert limits_after(time_limit="", whole_array="on")[0] == [None, None]


def test_an_earlier_run_that_wins_stands_for_the_job_and_is_not_read_twice(
    node, api, client, people, submit, show
):
    job = submit(retries=1)
    node.start_jobs()
    node.write(job, b"one ")
    node.end(job, Outcome.EXITED, 1)
    node.report()
    Job.objects.update(not_before=None)
    node.start_jobs()
    node.write(job, b"rival ")
    node.report()
    position = jobs.LogPosition()

    def read_on():
        query = {"attempt": position.attempt, "offset": position.offset}
        piece = api.get(f"{JOBS}{job}/log/", query).json()
        position.pass_over(piece)
        return piece["text"] + (read_on() if piece["more"] else "")

    assert read_on() == "one rival "
    first, second = Attempt.objects.all()
    Attempt.objects.filter(pk=second.pk).update(ended_at=timezone.now(), end_reason="superseded")
    Attempt.objects.filter(pk=first.pk).update(gpu_type="winner", measured_throughput=7)
    first.parts.get().log_chunks.create(start=4, end=7, data=b"two")
    first.parts.update(log_end=7)
    assert read_on() == "two"
    assert api.get(f"{JOBS}{job}/log/").json()["text"] == "one two"
    assert (show(job)["attempt"], show(job)["measured_throughput"]) == (1, 7)
    assert jobs.last_attempt(show(job))["gpu_type"] == "winner"
    client.force_login(people.owner)
    assert 'data-attempt="1"' in client.get(f"/jobs/{job}/").text
    assert b",winner," in client.get("/jobs/export.csv").getvalue()


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        *(({"health_path": path}, "health_path") for path in ("up", "/a b", "/a\r\nX: y", "/é")),
        ({"health_path": "http://host/up"}, "health_path"),
        ({"health_path": "/up", "service": False}, "health_path"),
        ({"drain_s": 5, "service": False}, "drain_s"),
        *(({"drain_s": drain_s}, "drain_s") for drain_s in (-1, "nan", 1e9)),
        ({"requeue": False}, "requeue"),
    ],
)
def test_a_services_options_are_checked(api, fields, field):
    answer = api.post(JOBS, {"command": ["serve"], "service": True, **fields})
    assert (answer.status_code, list(answer.json()["errors"])) == (400, [field])


def test_a_copy_keeps_these_options_and_a_job_that_may_not_run_twice_runs_alone(api, submit, show):
    def copied(**fields):
        return api.post(f"{JOBS}{submit(**fields)}/resubmit/").json()

    service = copied(service=True, health_path="/up?a=%20", drain_s=0)
    assert (service["health_path"], service["drain_s"]) == ("/up?a=%20", 0)
    assert [copied(requeue=wish)["requeue"] for wish in (True, False, None)] == [True, False, None]
    assert show(submit(requeue=False))["may_share"] is False
    assert show(submit(requeue=False, may_share=True))["may_share"] is True
