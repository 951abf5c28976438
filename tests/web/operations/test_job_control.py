"""Holds, priorities, retries, copies and bulk actions."""

from datetime import timedelta

from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import JobRequest
from tests.web.planning import carry_out, start

JOBS = "/api/v1/jobs/"


def audited():
    entries = AuditEntry.objects.filter(action__startswith="job.").order_by("pk")
    return list(entries.values_list("actor", "action", "subject"))


def test_a_held_job_waits_and_an_admins_hold_is_not_the_owners_to_lift(
    node, api, api_as, people, submit, show
):
    admin, job = api_as(people.admin), submit(held=True)
    assert node.start_jobs() == []
    assert (show(job)["held"], show(job)["held_by_admin"]) == (True, False)
    assert admin.post(f"{JOBS}{job}/hold/").json()["held_by_admin"]
    assert api.post(f"{JOBS}{job}/hold/").json()["held_by_admin"]
    assert api.post(f"{JOBS}{job}/release/").status_code == 403
    assert api.post(f"{JOBS}release/", {"all": True}).json() == {"jobs": []}
    assert node.start_jobs() == []

    assert not admin.post(f"{JOBS}{job}/release/").json()["held"]
    assert node.start_jobs() == [job]
    assert api.post(f"{JOBS}{job}/hold/").status_code == 409
    assert audited() == [("admin", f"job.{action}", f"job {job}") for action in ("hold", "release")]


def test_a_job_held_during_a_round_or_of_a_disabled_owner_does_not_start(node, api, people, submit):
    job = submit()
    carry_out(start(job, node), meanwhile=lambda: api.post(f"{JOBS}{job}/hold/"))
    assert node.obey() == []
    api.post(f"{JOBS}{job}/release/")
    User.objects.filter(pk=people.owner.pk).update(is_active=False)
    assert node.start_jobs() == []
    assert "disabled" in Job.objects.get().reason


def test_a_job_that_was_held_while_its_node_was_lost_ends_without_its_hold(node, api, submit, show):
    job = submit(requeue=True)
    node.start_jobs()
    node.fall_silent()
    assert api.post(f"{JOBS}{job}/hold/").json()["held"]
    node.report()
    node.end(job, Outcome.EXITED)
    node.report()
    assert (show(job)["state"], show(job)["held"]) == ("succeeded", False)


def test_a_priority_needs_a_grant_to_rise_and_none_to_fall(api, api_as, people, submit, show):
    assert "grant" in api.post(JOBS, {"command": ["true"], "priority": 1}).json()["detail"]
    array = submit(array="0-2")
    path = f"{JOBS}{array}/"
    assert api.patch(path, {"priority": 1}).status_code == 400
    api_as(people.admin).patch(path, {"priority": 50, "whole_array": True})
    assert api.patch(path, {"priority": 20}).status_code == 200
    assert [show(array + index)["priority"] for index in range(3)] == [20, 50, 50]
    assert audited() == [("admin", "job.change", f"array {array}")]
    api.post(f"{path}cancel/")
    assert api.patch(path, {"priority": 0}).status_code == 409


def test_retries_back_off_and_only_its_own_failures_cost_one(node, submit, show):
    def run_until(outcome, exit_code):
        Job.objects.update(not_before=None)
        assert node.start_jobs() == [job]
        node.end(job, outcome, exit_code)
        return show(job)

    job = submit(retries=2)
    assert "Retry 1 of 2 follows in 5 s" in run_until(Outcome.EXITED, 1)["reason"]
    assert node.start_jobs() == []
    for outcome in (Outcome.LOST, Outcome.LAUNCH_FAILED):
        assert run_until(outcome, None)["retries_used"] == 1
    assert "Retry 2 of 2 follows in 10 s" in run_until(Outcome.OUT_OF_MEMORY, 137)["reason"]
    ended = run_until(Outcome.EXITED, 3)
    assert (ended["state"], ended["exit_code"], len(ended["attempts"])) == ("failed", 3, 5)

    job = submit(retries=2, time_limit_s=5)
    assert run_until(Outcome.TIME_LIMIT, 143)["state"] == "failed"


def test_a_copy_has_the_same_request_and_only_the_owner_makes_one(
    node, api, api_as, people, submit
):
    request = {
        "command": ["bash", "/a/job.sh", "-b", "8"],
        **{"script": "echo hi", "script_path": "/a/job.sh", "slurm": True, "name": "sweep"},
        **{"directory": "/a", "environment": {"KEY": "hush"}, "model": "net", "max_gpus": 2},
        **{"time_limit_s": 600, "warning_signal": "USR1", "warning_s": 5, "warning_to": "steps"},
        **{"output": "o-%j", "retries": 1, "priority": -3, "mail_on": ["end"], "may_share": False},
        **{"checkpointable": True, "checkpoint_directory": "/c", "profile": False, "array": "4"},
        **{"dependency": f"afterany:{submit()}", "gpu_types": ["v100"], "total_work": 5},
    }
    deadline = timezone.now() + timedelta(hours=1)
    original = api.post(JOBS, request | {"deadline": deadline}).json()
    path = f"{JOBS}{original['id']}/resubmit/"
    others = (people.teammate, people.admin, people.outsider)
    assert [api_as(other).post(path).status_code for other in others] == [403, 403, 404]

    copy, again = (api.post(path, headers={"Idempotency-Key": "k"}) for _ in range(2))
    assert (copy.status_code, again.status_code, Job.objects.count()) == (201, 200, 3)
    asked = set(JobRequest().fields) - {"script", "config_files", "origin"}
    assert {name: copy.json()[name] for name in asked} == {name: original[name] for name in asked}
    assert api.get(f"{JOBS}{copy.json()['id']}/script/").json()["text"] == "echo hi"
    Job.objects.update(deadline=timezone.now(), end_reason="dependency")
    late = api.post(path).json()
    assert (late["deadline"], late["dependency"]) == (None, "")


def test_a_job_that_an_admin_raised_is_copied_at_its_owners_highest_priority(
    run, api, api_as, people, submit, story
):
    run("quota", "--user", "owner", "--max-priority", 5)
    job = submit()
    api_as(people.admin).patch(f"{JOBS}{job}/", {"priority": 50})
    copy = api.post(f"{JOBS}{job}/resubmit/").json()
    assert copy["priority"] == 5
    assert "Its priority is 5" in story(copy["id"])[0]


def test_resubmitted_tasks_are_told_the_size_of_their_first_array(node, api, submit):
    array = submit(array="0-9", held=True)
    copy = api.post(f"{JOBS}{array}/resubmit/", {"array": "3,7%1"}).json()
    assert copy["array_states"] == {"queued": 2}
    assert node.start_jobs() == [copy["id"]]
    told = node.assignments[copy["id"]].array
    assert (told.id, told.index, told.count, told.first, told.last) == (copy["id"], 3, 10, 0, 9)
    assert api.post(f"{JOBS}{submit()}/resubmit/", {"array": "1"}).status_code == 400


def test_bulk_actions_touch_only_what_is_selected_and_permitted(node, api, api_as, people, submit):
    def changed(client, action, **selection):
        return client.post(f"{JOBS}{action}/", selection).json()["jobs"]

    teammate, admin = api_as(people.teammate), api_as(people.admin)
    running = submit(name="a")
    node.start_jobs()
    array, named = submit(array="0-2"), submit(name="ab")
    theirs = teammate.post(JOBS, {"command": ["true"], "name": "ab"}).json()["id"]
    for body in ({}, {"all": False}, {"name": ""}, {"ids": ["x"]}, {"ids": [10**30]}, {"id": [1]}):
        assert api.post(f"{JOBS}cancel/", body).status_code == 400
    assert teammate.post(f"{JOBS}cancel/", {"user": "owner"}).status_code == 403
    assert changed(api, "cancel", ids=[]) == changed(api, "cancel", state=[]) == []
    assert changed(api_as(people.outsider), "cancel", array=array) == []
    assert changed(admin, "cancel", all=True) == changed(admin, "cancel", project="vision") == []

    assert changed(api, "hold", ids=[running, named, theirs]) == [named]
    assert changed(api, "release", project="vision") == [named]
    assert changed(api, "cancel", name="ab") == [named]
    assert changed(admin, "cancel", user="owner", state=["queued"]) == [array, array + 1, array + 2]
    assert changed(api, "cancel", all=True) == [running]
    assert changed(api, "cancel", all=True) == []
    assert Job.objects.get(pk=theirs).state == "queued"
    assert audited() == [("admin", "job.cancel", "3 jobs of owner")]
