"""An array's row acts on the tasks that it shows, and its copies keep its indices and limit."""

import json
import re

import pytest

from gogh_web.jobs.models import Job, JobArray
from gogh_web.operations import bulk_resubmission
from tests.support.in_process_client import Shell
from tests.support.scripted_node import ScriptedNode

RESUBMIT = "/api/v1/jobs/resubmit/"


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


@pytest.fixture
def sweep(submit):
    """Of its tasks 0 to 19, two at a time, 3, 4, 5 and 9 failed and the rest succeeded."""
    array = submit(array="0-19%2", name="sweep", environment={"SEED": "1"})
    Job.objects.update(state="succeeded")
    Job.objects.filter(array_index__in=[3, 4, 5, 9]).update(state="failed")
    return array


@pytest.fixture
def act(client):
    def told(action, query="", **ticked):
        page = client.post(f"/jobs/selected/?{query}", {"action": action, **ticked}, follow=True)
        return " ".join(map(str, page.context["messages"]))

    return told


def copies(sweep):
    return list(JobArray.objects.exclude(pk=sweep).order_by("pk").values_list("text", flat=True))


def test_an_array_that_is_found_by_its_number_is_cancelled_whole(client, submit, act):
    array, other = submit(array="0-19", name="sweep"), submit(name="other")
    page = client.get("/jobs/", {"q": array})
    assert [row.task_count for row in page.context["rows"]] == [20]
    assert f'name="arrays" value="{array}" data-cancellable="20"' in page.text
    assert "Cancel 20 jobs, on every page" in page.text
    assert act("cancel", f"q={array}", arrays=[array]) == "Cancelled 20 jobs."
    assert Job.objects.live().get().pk == other


def test_a_task_is_found_by_its_reference_or_its_number_and_has_its_own_row(client, submit):
    array = submit(array="0-19", name="sweep")
    for word in (f"{array}_3", f"#{array}_3", array + 3):
        page = client.get("/jobs/", {"q": word})
        assert [(row.job.pk, row.tasks) for row in page.context["rows"]] == [(array + 3, None)]
        assert f'name="jobs" value="{array + 3}" data-cancellable="1"' in page.text
    for word in (f"{array}_20", f"{'9' * 30}_1", f"{array}_{'9' * 30}"):
        assert "No job matches" in client.get("/jobs/", {"q": word}).text


def test_a_filtered_row_shows_only_the_tasks_that_it_stands_for(client, sweep):
    page = client.get("/jobs/", {"state": "failed"})
    assert page.context["rows"][0].tasks == {"failed": 4}
    assert "4 of 20 tasks" in page.text
    assert "values of 20 ended jobs?" in page.text
    assert "with its 20 tasks?" in client.get(f"/jobs/{sweep}/").text


def test_the_list_resubmits_failed_tasks_once_as_one_array(client, sweep, submit, act):
    alone, queued = submit(), submit()
    Job.objects.filter(pk=alone).update(state="failed")
    assert "Resubmit 4 failed tasks, at most 2 at" in client.get("/jobs/", {"array": sweep}).text
    assert re.findall(r'resubmittable="(\d+)', client.get("/jobs/").text) == ["0", "1", "4"]
    ticked = {"arrays": [sweep], "jobs": [alone, queued]}
    assert act("resubmit", **ticked) == f"Resubmitted 5 jobs, as {queued + 1}, {queued + 5}."
    assert act("resubmit", **ticked) == act("resubmit-all") == "Resubmitted 0 jobs."
    assert copies(sweep) == ["3-5,9%2"]
    assert f"resubmitted as {queued + 4}<" in client.get("/jobs/", {"q": f"{sweep}_9"}).text
    assert f'href="/jobs/{queued + 5}/"' in client.get(f"/jobs/{alone}/").text


def test_nobody_resubmits_another_users_tasks(client, people, api_as, sweep, act):
    for user in (people.teammate, people.admin):
        client.force_login(user)
        assert "Resubmit" not in client.get("/jobs/", {"array": sweep}).text
        assert act("resubmit-all", f"array={sweep}") == "Resubmitted 0 jobs."
        (refused,) = api_as(user).post(RESUBMIT, {"array": sweep}).json()["refused"]
        assert "Only its owner" in refused["cause"]
    assert api_as(people.outsider).post(RESUBMIT, {"array": sweep}).json()["refused"] == []
    assert copies(sweep) == []


def test_copies_made_one_by_one_share_the_limit_with_their_array(client, api, sweep, show):
    node = ScriptedNode("node-a", ["v100"] * 4)
    api.post(f"/api/v1/jobs/{sweep}/requeue/")
    for index in (3, 4):
        client.post(f"/jobs/{sweep + index}/resubmit/")
    first, second = sweep + 20, sweep + 21
    assert node.start_jobs() == [sweep, first]
    assert f"array {sweep} and its copies run 2 at a time" in show(second)["reason"]
    node.end(first)
    third = api.post(f"/api/v1/jobs/{first}/resubmit/").json()["id"]
    assert node.start_jobs() == [sweep, second]
    free = api.post(f"/api/v1/jobs/{third}/resubmit/", {"array": "3%0"}).json()["id"]
    assert node.start_jobs() == [sweep, second, free]
    assert node.assignments[second].environment["GOGH_ARRAY_INDEX"] == "4"


def test_the_api_copies_a_changed_task_apart_and_a_repeat_makes_nothing(api, sweep, show):
    Job.objects.filter(array_index=9).update(time_limit_s=7200)
    body, key = {"array": sweep, "environment": {"SEED": "2"}}, {"Idempotency-Key": "k"}
    answer, again = (api.post(RESUBMIT, body, headers=key).json() for _ in range(2))
    assert answer == again
    made = [(copy["originals"], show(copy["id"])["time_limit_s"]) for copy in answer["copies"]]
    assert made == [([sweep + 3, sweep + 4, sweep + 5], None), ([sweep + 9], 7200)]
    assert copies(sweep) == ["3-5%2", "9%2"]
    assert Job.objects.latest("pk").variables == {"SEED": "2"}
    for bad in ({}, {"environment": {}}, {"array": sweep, "colour": 1}, [1]):
        assert api.post(RESUBMIT, bad).status_code == 400


def test_a_job_that_is_refused_is_named_and_the_rest_are_copied(
    api, sweep, submit, act, monkeypatch
):
    submit()
    Job.objects.filter(array=None).update(state="failed")
    api.post(f"/api/v1/jobs/{sweep}/erase-environment/")
    with monkeypatch.context() as patch:
        patch.setattr(bulk_resubmission, "MOST_COPIES", 1)
        assert "Nothing was resubmitted. That is 2 jobs and arrays." in act("resubmit-all")
    told = act("resubmit-all")
    assert "Resubmitted 1 job," in told
    assert f"4 jobs could not be resubmitted: {sweep + 3}, {sweep + 4}" in told
    assert "were erased" in told


def test_the_command_resubmits_the_failed_tasks(people, sweep, monkeypatch, capfd):
    sh = Shell(monkeypatch, capfd, people.owner)
    copy = json.loads(sh(f"gogh resubmit --json {sweep} --state failed"))
    assert (copy["array"], copy["array_states"]) == ("3-5,9%2", {"queued": 4})
    assert "Resubmitted 4 tasks." in sh.errors
    sh(f"gogh resubmit {sweep}_3 {sweep}")
    assert copies(sweep) == ["3-5,9%2", "3%2", "0-19%2"]
    assert sh(f"gogh resubmit {sweep} --state cancelled") == ""
    refusal = sh.complaint(f"gogh resubmit {sweep} --state failed --env 'A\tB=1'")
    assert f"Cannot resubmit 4 tasks of {sweep}: --env or --unset:" in refusal
