import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from gogh_web.jobs.models import Attempt, GpuClaim, Job, Part
from gogh_web.tasks import dispatch, registry
from gogh_web.ui.jobs import export, table
from tests.support.scripted_node import ScriptedNode


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


@pytest.fixture
def listed(client):
    return lambda **query: [job.pk for job in client.get("/jobs/", query).context["page"]]


@pytest.fixture
def exported(client):
    def rows(**query):
        text = client.get("/jobs/export.csv", query).getvalue().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    return rows


@pytest.fixture
def submit_as(api_as):
    def submitted(user, **fields):
        return api_as(user).post("/api/v1/jobs/", {"command": ["true"], **fields}).json()["id"]

    return submitted


@pytest.fixture
def ran(node, submit):
    def job_that_ran(hours, kwh, **fields):
        job = submit(**fields)
        node.start_jobs()
        node.end(job)
        now = timezone.now()
        Attempt.objects.filter(job=job).update(
            started_at=now - timedelta(hours=hours), ended_at=now
        )
        GpuClaim.objects.filter(part__attempt__job=job).update(energy_mj=kwh * 3.6e9)
        return job

    return job_that_ran


def test_filters_narrow_together_and_never_beyond_what_may_be_seen(
    client, people, listed, submit, submit_as
):
    node = ScriptedNode("node-a", ["v100", "p100"])
    on_p100 = submit(gpu_types=["p100"])
    node.start_jobs()
    teammates, outsiders = submit_as(people.teammate), submit_as(people.outsider)
    assert (listed(gpu_type="p100"), listed(gpu_type="v100")) == ([on_p100], [])
    assert listed(user="teammate") == listed(q="TEAM") == [teammates]
    assert listed(project="vision", state="running") == [on_p100]
    assert listed(user="outsider") == listed(project="speech") == listed(q="speech") == []
    assert "outsider" not in client.get("/jobs/").text
    client.force_login(people.admin)
    assert listed(project="speech") == [outsiders]


def test_dates_are_whole_days_in_the_sites_time_zone(listed, submit, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    jobs = []
    # The clocks change on the 29th, which runs from 23:00 to 22:00 in UTC.
    for day, hour, minute in [(28, 22, 59), (28, 23, 0), (29, 21, 59), (29, 22, 0)]:
        jobs.append(submit())
        at = datetime(2026, 3, day, hour, minute, tzinfo=UTC)
        Job.objects.filter(pk=jobs[-1]).update(submitted_at=at)
    assert listed(since="2026-03-29", until="2026-03-29", sort="id") == jobs[1:3]


@pytest.mark.parametrize(
    "query",
    ["since=yesterday", "until=9999-12-31", "since=2026-03-02&until=2026-03-01", "state=qued"],
)
def test_a_filter_that_cannot_be_read_is_named_and_cancels_nothing(client, submit, query):
    submit()
    assert 'role="alert"' in client.get(f"/jobs/?{query}").text
    assert client.get(f"/jobs/export.csv?{query}").status_code == 400
    client.post(f"/jobs/selected/?{query}", {"action": "cancel-all"})
    assert Job.objects.get().state == "queued"


@pytest.mark.parametrize("settled", [0, 1, 2])
def test_each_column_sorts_both_ways_across_pages_with_unknowns_last(
    people, listed, ran, submit_as, monkeypatch, settled
):
    long, hungry = ran(5, 1, name="b"), ran(1, 5, name="C")
    waiting = submit_as(people.teammate, name="a")
    yesterday = timezone.now() - timedelta(days=1)
    Job.objects.filter(pk__in=[long, hungry][:settled]).update(ended_at=yesterday)
    dispatch.perform(registry.SETTLE_JOBS)
    assert Job.objects.filter(settled=True).count() == settled
    monkeypatch.setattr(table, "JOBS_PER_PAGE", 2)
    orders = {
        "name": [waiting, long, hungry],
        "-name": [hungry, long, waiting],
        "state": [waiting, long, hungry],
        "-user": [waiting, hungry, long],
        "project": [long, hungry, waiting],
        "submitted": [long, hungry, waiting],
        "energy": [long, hungry, waiting],
        "-energy": [hungry, long, waiting],
        "ran": [hungry, long, waiting],
        "-ran": [long, hungry, waiting],
        "environment": [waiting, hungry, long],
    }
    for sort, expected in orders.items():
        assert listed(sort=sort) + listed(sort=sort, page=2) == expected, sort


def test_a_job_is_not_settled_while_a_lost_node_may_yet_report_its_energy(ran):
    ran(1, 1)
    Job.objects.update(ended_at=timezone.now() - timedelta(days=1))
    Part.objects.update(ended_at=None)
    dispatch.perform(registry.SETTLE_JOBS)
    assert not Job.objects.get().settled


def test_every_link_and_button_keeps_the_rest_of_the_address(client, submit, monkeypatch):
    monkeypatch.setattr(table, "JOBS_PER_PAGE", 1)
    submit(), submit()
    page = client.get("/jobs/?user=owner&sort=name").text
    for address in (
        "?user=owner&amp;sort=-name",
        "?user=owner&amp;sort=name&amp;page=2",
        "?user=owner&amp;sort=name&amp;state=held",
        "/jobs/export.csv?user=owner&amp;sort=name",
        "/jobs/selected/?user=owner&amp;sort=name",
    ):
        assert f'"{address}"' in page


def test_an_arrays_held_tasks_are_counted_as_held(client, api, listed, submit):
    array = submit(array="0-4")
    api.post("/api/v1/jobs/hold/", {"ids": [array + 3, array + 4]})
    page = client.get("/jobs/")
    assert (page.context["rows"][0].tasks, page.context["page"].paginator.count) == (
        {"queued": 3, "held": 2},
        1,
    )
    assert {("queued", 3), ("held", 2)} <= set(page.context["states"])
    assert "2 held" in client.get(f"/jobs/{array}/").text
    assert listed(array=array, state="held") == [array + 3, array + 4]
    assert len(listed(sort="state")) == 5

    client.post("/jobs/selected/?state=held", {"action": "cancel", "arrays": [array]})
    assert client.get("/jobs/").context["rows"][0].tasks == {"queued": 3, "cancelled": 2}


def test_the_export_has_every_page_and_task_in_order_and_no_formula(
    people, exported, ran, submit, submit_as, monkeypatch
):
    monkeypatch.setattr(export, "JOBS_PER_BATCH", 2)
    monkeypatch.setattr(table, "JOBS_PER_PAGE", 1)
    ran(2, 1.5, name="=1+1", model="@SUM(A1)")
    array = submit(array="7-8", held=True, name='é, "b"\nc')
    submit_as(people.outsider)

    done, first, second = exported(sort="id")
    assert (done["name"], done["model"], done["state"]) == ("'=1+1", "'@SUM(A1)", "succeeded")
    assert (done["gpu_type"], done["gpus"], done["ran_s"]) == ("v100", "1", "7200")
    assert (float(done["energy_kwh"]), done["energy_origin"]) == (1.5, "measured")
    assert (first["name"], first["state"], first["energy_kwh"]) == ('é, "b"\nc', "held", "")
    assert (second["array"], second["array_index"]) == (str(array), "8")
    assert exported(state="held") == [second, first]
    assert exported(state="failed") == []
