"""An attempt on several nodes starts, fails and succeeds as one."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import Gang, Outcome
from gogh_web.catalog import store
from gogh_web.cluster.models import Node, Site
from gogh_web.jobs.models import Attempt, Job
from gogh_web.operations import node_admin
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import Stop
from scheduler.catalog import Observation, Setting, Workload
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import FIRST_PORT, ScriptedNode
from tests.web.planning import carry_out, snapshot, start


@pytest.fixture
def nodes():
    return ScriptedNode("node-a", ["v100"]), ScriptedNode("node-b", ["v100"])


@pytest.fixture
def placed(nodes, submit):
    job = submit(gpus=2, max_nodes=2, checkpointable=True, directory="/shared")
    carry_out(start(job, *nodes))
    return job


@pytest.fixture
def job(nodes, placed):
    for node in nodes * 2:
        node.obey()
    return placed


def test_no_part_goes_until_all_are_ready(nodes, placed, show):
    first, second = nodes
    first.obey()
    first.obey()
    assert not first.assignments[placed].gang.go
    assert show(placed)["started_at"] is None
    revision = first.report().revision

    second.obey()
    assert first.report().revision > revision
    gangs = [node.report().assignments[0].gang for node in nodes]
    addresses, secret = ["node-a.example", "node-b.example"], gangs[0].secret
    assert gangs == [
        Gang(rank, 2, "node-a.example", FIRST_PORT, True, addresses, secret, ["host", "host"])
        for rank in (0, 1)
    ]
    assert len(secret) == 64
    assert secret not in str(show(placed))


def test_a_gang_that_never_forms_is_given_up_and_tried_again(nodes, placed, show):
    first, second = nodes
    first.obey()
    now = timezone.now()
    Attempt.objects.update(placed_at=now - timedelta(minutes=2))
    Site.objects.update(listening_since=now, listening_at=now)
    dispatch.perform(registry.WATCH_NODES)
    assert show(placed)["state"] == "running"  # the server has only just come back

    Site.objects.update(listening_since=now - timedelta(minutes=2))
    dispatch.perform(registry.WATCH_NODES)
    assert show(placed)["state"] == "queued"
    assert "node-b did not get ready" in show(placed)["reason"]
    assert first.report().assignments == second.report().assignments == []
    assert [bool(gpu.unavailable) for gpu in snapshot().gpus] == [True, False]


def test_success_needs_every_part_and_all_are_logged_and_billed(nodes, job, show, api):
    for rank, node in enumerate(nodes):
        node.write(job, b"rank %d" % rank)
        node.measure(job, 10.0 + rank)
        node.draw(0, jobs_mj={job: 4000})
        assert show(job)["state"] == "running"
        node.end(job)
    ended = show(job)
    assert (ended["state"], ended["energy_j"], ended["measured_throughput"]) == ("succeeded", 8, 10)
    (row,) = store.load().values()
    assert (row.setting.gpus, row.setting.spread, row.throughput) == (2, True, 10)
    logs = [api.get(f"/api/v1/jobs/{job}/log/", {"rank": rank}).json() for rank in range(3)]
    assert [log.get("text") for log in logs] == ["rank 0", "rank 1", None]


def test_one_failing_part_stops_the_others_and_gives_the_job_its_code(nodes, job, show):
    first, second = nodes
    second.end(job, exit_code=3)
    assert first.report().assignments == []
    assert show(job)["state"] == "running"
    first.end(job, Outcome.STOPPED, 143)
    failed = show(job)
    assert (failed["state"], failed["exit_code"]) == ("failed", 3)
    assert failed["reason"] == "Rank 1, on node-b: Exited with code 3."


@pytest.mark.parametrize("ending", [(Outcome.LOST, None), (Outcome.EXITED, 1), None])
def test_a_crash_that_a_lost_node_brought_on_is_not_the_users_failure(nodes, job, show, ending):
    first, second = nodes
    first.end(job, exit_code=1)
    second.fall_silent()
    assert show(job)["state"] == "running"
    if ending:
        second.end(job, *ending)
    else:
        node_admin.declare_down(None, second.row)
    assert (show(job)["state"], show(job)["attempts"][0]["end_reason"]) == ("queued", "node_lost")


def test_a_part_that_crashes_when_its_peer_leaves_does_not_fail_a_move(nodes, job, show):
    first, second = nodes
    carry_out(Stop(job, "Moving."))
    second.end(job, exit_code=1)
    assert first.report().assignments[0].vacate
    first.end(job, Outcome.STOPPED, 0)
    assert (show(job)["state"], show(job)["attempts"][0]["end_reason"]) == ("queued", "moved")


def test_a_gang_is_unreachable_until_the_last_of_its_nodes_is_back(nodes, job, show):
    first, second = nodes
    second.fall_silent()
    assert first.obey() == [job]
    first.fall_silent()
    assert second.obey() == [job]
    assert Job.objects.get().unreachable_since
    assert first.obey() == [job]
    assert not Job.objects.get().unreachable_since
    assert (show(job)["state"], len(show(job)["attempts"])) == ("running", 1)


def test_a_gang_with_a_node_that_is_down_runs_again_once_its_other_parts_are_gone(nodes, job, show):
    first, second = nodes
    second.fall_silent()
    node_admin.declare_down(None, second.row)
    assert (first.report().assignments, show(job)["state"]) == ([], "running")
    first.end(job, Outcome.STOPPED, 143)
    assert (show(job)["state"], show(job)["attempts"][0]["end_reason"]) == ("queued", "node_lost")


def test_a_requeued_gang_ends_all_parts_and_half_of_it_does_not_come_back(nodes, job, show):
    Job.objects.update(requeue=True)
    first, second = nodes
    second.fall_silent()
    assert first.report().assignments == []
    assert second.report().assignments == []
    assert show(job)["state"] == "queued"


def test_a_requeued_gang_goes_on_after_all_of_its_nodes_were_cut_off(nodes, job, show):
    Job.objects.update(requeue=True)
    Node.objects.update(last_seen_at=timezone.now() - timedelta(hours=1))
    nodes[0].fall_silent()
    assert show(job)["state"] == "queued"
    assert [node.obey() for node in nodes] == [[job], [job]]
    assert (show(job)["state"], len(show(job)["attempts"])) == ("running", 1)


def test_other_machines_are_not_sent_to_the_first_nodes_loopback_address(nodes, placed):
    Node.objects.filter(name="node-a").update(address="127.0.0.1", hostname="head")
    (assignment,) = nodes[1].report().assignments
    assert assignment.gang.master_address == "head"


def test_an_estimate_for_more_gpus_than_a_node_has_is_of_the_spread_job(nodes, api, monkeypatch):
    answer_while_waiting(monkeypatch)
    settings = [Setting(Workload("net"), "v100", 2, spread=spread) for spread in (False, True)]
    store.add([Observation(settings[0], 20.0), Observation(settings[1], 12.0)])
    request = {"model": "net", "gpus": 2, "max_nodes": 2}
    (outlook,) = api.post("/api/v1/estimate/", request, format="json").json()["gpu_types"]
    assert outlook["throughput"]["expected"] == pytest.approx(12)
