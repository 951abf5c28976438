"""Quotas, priorities, fair share, backfill and access to nodes, as the live system has them."""

import json
from collections import Counter
from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import Identity, Outcome
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Job
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode, allocate

JOB = {"command": ["python", "train.py"]}


@pytest.fixture
def clock(monkeypatch):
    """Call it to let seconds pass."""
    now = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: now[0])
    return lambda seconds: now.append(now.pop() + timedelta(seconds=seconds))


def finish(node, job_id, outcome=Outcome.EXITED):
    node.end(job_id, outcome)
    node.report()


def test_a_quota_holds_jobs_back_until_it_has_room_or_is_lifted(run, submit, show):
    node = ScriptedNode("node-a", ["v100"] * 3)
    run("quota", "--project", "vision", "--max-gpus", 1)
    first, second, third = submit(), submit(), submit()
    assert node.start_jobs() == [first]
    assert show(third)["reason"] == (
        "It waits for room under the quota of project vision, 1 GPU. "
        "Jobs that wait ahead of it count too."
    )
    finish(node, first)
    assert node.start_jobs() == [second]
    run("quota", "--project", "vision", "--max-gpus", "none")
    assert node.start_jobs() == [second, third]
    details = AuditEntry.objects.filter(action="quota.change").values_list("subject", "detail")
    assert details[0] == ("project vision", "max_gpus: 1.0 → none")


@pytest.mark.parametrize("party", ["user owner", "project vision"])
def test_a_request_over_a_quotas_ceiling_is_refused_with_the_cause(run, api, party):
    ScriptedNode("node-a", ["v100"] * 4)
    run("quota", *f"--{party}".split(), "--max-gpus", 2)
    refusal = api.post("/api/v1/jobs/", JOB | {"gpus": 4})
    assert refusal.status_code == 400
    cause = f"It needs 4 GPUs, which is more than the quota of {party}, 2 GPUs."
    assert refusal.json()["errors"] == {"gpus": [cause]}
    assert api.post("/api/v1/jobs/", JOB | {"gpus": 2, "max_gpus": 4}).status_code == 201


def test_a_range_is_refused_if_its_nodes_put_it_over_a_quotas_ceiling(run, api):
    for name in ("node-a", "node-b"):
        ScriptedNode(name, ["v100"] * 2)
    run("quota", "--project", "vision", "--max-gpus", 3)
    spread = JOB | {"max_gpus": 4, "max_nodes": 2}
    refusal = api.post("/api/v1/jobs/", spread | {"gpus": 3})
    assert "It needs 4 GPUs, which is more than the quota" in refusal.json()["detail"]
    assert api.post("/api/v1/jobs/", spread | {"min_nodes": 2}).status_code == 201
    run("quota", "--project", "vision", "--max-gpus", 1)
    assert (
        "It needs 2 GPUs" in api.post("/api/v1/jobs/", spread | {"min_nodes": 2}).json()["detail"]
    )


def test_a_priority_above_zero_needs_a_grant_and_then_preempts(people, api, api_as, submit, node):
    low = submit(checkpointable=True, directory="/shared")
    node.start_jobs()
    refusal = api.post("/api/v1/jobs/", JOB | {"priority": 5})
    assert "you may use up to 0" in refusal.json()["detail"]
    api_as(people.admin).patch("/api/v1/shares/projects/vision/", {"max_priority": 5})
    urgent = submit(priority=5)
    node.start_jobs()
    assert node.assignments[low].vacate
    finish(node, low, Outcome.STOPPED)
    assert node.start_jobs() == [urgent]
    finish(node, urgent)
    assert node.start_jobs() == [low]


def test_two_users_of_equal_share_converge_to_equal_use(clock, people, api_as, api):
    """The owner queues first, and with jobs three times as long."""
    node = ScriptedNode("node-a", ["v100"] * 2)
    steps, left, used = {"owner": 3, "teammate": 1}, {}, Counter()
    for user in (people.owner, people.teammate):
        api_as(user).post("/api/v1/jobs/", JOB | {"array": "1-60"})
    user_of = dict(Job.objects.values_list("pk", "user__username"))
    for _ in range(30):
        for job_id in node.start_jobs():
            used[user_of[job_id]] += 1
            left[job_id] = left.get(job_id, steps[user_of[job_id]]) - 1
            if not left[job_id]:
                node.end(job_id)
        clock(3600)
        node.report()
    assert abs(used["owner"] - used["teammate"]) <= 0.1 * max(used.values())
    rows = api.get("/api/v1/shares/").json()["users"]
    assert {row["name"] for row in rows} == {"owner", "teammate"}
    for row in rows:
        assert row["fair_fraction"] == 0.5
        assert 0.9 * used[row["name"]] < row["usage_gpu_h"] < used[row["name"]]


def test_use_stops_growing_when_the_last_job_ends_and_then_decays(clock, run, submit, node):
    job_id = submit()
    node.start_jobs()
    clock(3600)
    finish(node, job_id)
    allocate()
    clock(7 * 86_400)
    row = json.loads(run("quota", "--json"))["projects"][0]
    assert (row["name"], row["gpus_in_use"]) == ("vision", 0)
    assert row["usage_gpu_h"] == pytest.approx(0.5, rel=0.01)


def test_a_large_job_gets_a_reservation_a_date_and_short_neighbours(clock, submit, show):
    node = ScriptedNode("node-a", ["v100"] * 2)
    running = submit(time_limit_s=1000)
    node.start_jobs()
    large, _, short = submit(gpus=2), submit(time_limit_s=2000), submit(time_limit_s=600)
    assert node.start_jobs() == [running, short]
    assert Job.objects.get(has_reservation=True).pk == large
    expected = datetime.fromisoformat(show(large)["expected_start"])
    assert (expected - timezone.now()).total_seconds() == pytest.approx(1010, abs=1)
    finish(node, running)
    finish(node, short)
    assert node.start_jobs() == [large]
    assert not Job.objects.filter(has_reservation=True).exists()
    assert show(large)["expected_start"] is None


def test_a_job_goes_only_to_a_node_that_is_open_to_its_user(people, api_as, submit, show):
    rooted = ScriptedNode("rooted", ["v100"] * 2, identity=Identity("root", switches=True))
    plain = ScriptedNode("plain", ["v100"] * 2)
    Node.objects.update(allows_everyone=False)
    plain.row.allowed_users.add(people.teammate)
    User.objects.filter(username="owner").update(unix_name="researcher")
    mine = [submit() for _ in range(3)]
    theirs = api_as(people.teammate).post("/api/v1/jobs/", JOB).json()["id"]
    assert (rooted.start_jobs(), plain.obey()) == (mine[:2], [theirs])
    assert rooted.assignments[mine[0]].user == "researcher"
    assert "on a node that may not run it" in show(mine[2])["reason"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--user nobody --shares 2", "there is no user named 'nobody'"),
        ("--user owner --shares 0", "--shares: Must be a number from 0.001 to"),
        ("--user owner --max-gpus nan", "--max-gpus: 'nan' is not a number"),
        ("--user owner --max-priority 101", "--max-priority: Must be at most 100"),
        ("--max-gpus 2", "give --user or --project"),
    ],
)
def test_a_bad_allowance_is_refused_with_its_cause(people, run, words, cause):
    with pytest.raises(InputError, match=cause):
        run("quota", *words.split())


def test_an_admin_sets_a_quota_on_the_page_and_its_user_sees_it(client, people):
    client.force_login(people.admin)
    refused = client.post("/shares/users/owner/", {"shares": "-1", "max_gpus": "6"})
    assert (refused.status_code, 'value="6"' in refused.text) == (400, True)
    assert client.post("/shares/users/owner/", {"shares": "2", "max_gpus": "6"}).status_code == 302
    client.force_login(people.owner)
    page = client.get("/shares/").text
    assert ">6</td>" in page.partition('id="user-owner"')[2].partition("</tr>")[0]
    assert "outsider" not in page and "speech" not in page
