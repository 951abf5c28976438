"""The real allocator on the stored cluster, from one round to the next."""

from datetime import timedelta

import pytest
from django.db.models import F

from gogh_common.protocol import Outcome
from gogh_web.allocation import policy
from gogh_web.catalog import store
from gogh_web.jobs.models import Attempt, Job
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode

NET = Workload("net")


@pytest.fixture(autouse=True)
def catalog():
    store.add(
        [
            Observation(Setting(NET, "v100"), 20, power_w=245),
            Observation(Setting(NET, "v100", power_limit_w=150), 19, power_w=148),
            Observation(Setting(NET, "v100", power_limit_w=100), 8, power_w=99),
            Observation(Setting(NET, "k80"), 2, power_w=140),
        ]
    )


def test_a_running_jobs_limit_follows_its_floor_and_the_policy(submit, story):
    node = ScriptedNode("node-a", ["v100"], limits=True)
    job = submit(model="net", min_throughput=15)
    node.start_jobs()
    limit_w = node.assignments[job].power_limit_w
    assert limit_w < 250

    node.measure(job, 12, power_limit_w=limit_w)
    node.report()
    node.start_jobs()
    assert (node.assignments[job].power_limit_w or 250) > limit_w
    assert "floor" in story(job)[-1]
    policy.change({"power_limits": False})
    node.start_jobs()
    assert node.assignments[job].power_limit_w is None


def test_a_job_waits_for_watts_until_the_cap_is_lifted(submit, show):
    node = ScriptedNode("node-a", ["v100"] * 2)
    policy.change({"power_cap_w": 350})
    first, second = submit(model="net"), submit(model="net")
    assert node.start_jobs() == [first]
    assert "cap" in show(second)["reason"]
    policy.change({"power_cap_w": None})
    assert node.start_jobs() == [first, second]


def test_a_moving_jobs_destination_is_not_given_to_a_newcomer(submit, show):
    node = ScriptedNode("node-a", ["v100", "k80"])
    blocker = submit(model="net", gpu_types=["v100"])
    node.start_jobs()
    job = submit(model="net", checkpointable=True, directory="/shared", total_work=1e6)
    node.start_jobs()
    Attempt.objects.update(started_at=F("started_at") - timedelta(hours=1))
    node.end(blocker)
    node.start_jobs()
    assert node.assignments[job].vacate

    newcomer = submit(model="net", gpu_types=["v100"])
    assert node.start_jobs() == [job]
    node.end(job, Outcome.STOPPED, 1)
    assert node.start_jobs() == [job]
    assert [attempt["gpu_type"] for attempt in show(job)["attempts"]] == ["k80", "v100"]
    assert show(newcomer)["state"] == "queued"


def test_a_service_follows_its_rate_replaces_a_dead_replica_and_can_be_cancelled(submit, api, show):
    node = ScriptedNode("node-a", ["v100"] * 3)
    job = submit(model="net", service=True, required_rate=30, max_replicas=2)
    assert node.start_jobs() == [job, job]
    node.end(job, exit_code=1)
    assert node.start_jobs() == [job]
    Job.objects.update(not_before=None)
    assert node.start_jobs() == [job, job]

    api.patch(f"/api/v1/jobs/{job}/", {"required_rate": 100})
    assert node.start_jobs() == [job, job]
    assert "its maximum of 2" in show(job)["reason"]
    api.patch(f"/api/v1/jobs/{job}/", {"required_rate": 10})
    node.start_jobs()
    assert [each.drain_s for each in node.report().assignments].count(None) == 1
    assert len(show(job)["endpoints"]) == 1
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert node.start_jobs() == []
    for replica in list(node.attempts):
        node.end(replica, Outcome.STOPPED)
    assert show(job)["state"] == "cancelled"


def test_rounds_go_on_while_part_of_a_gang_has_finished(submit, show):
    nodes = [ScriptedNode(name, ["v100"] * 2) for name in ("node-a", "node-b")]
    job = submit(model="net", gpus=4, max_nodes=2)
    assert [node.start_jobs() for node in nodes * 2] == [[job]] * 4
    nodes[0].end(job)
    following = submit(model="net")
    assert nodes[0].start_jobs() == [following]
    nodes[1].end(job)
    assert show(job)["state"] == "succeeded"
