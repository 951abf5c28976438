"""A service has one attempt per replica, and no end but a cancellation."""

import time

import pytest

from gogh_common.protocol import AttemptReport, Outcome
from gogh_web.catalog import store
from gogh_web.catalog.models import Forecast
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt, Job
from gogh_web.tasks.models import TaskState
from scheduler.allocation.model.plan import Stop, Wait
from scheduler.allocation.model.snapshot import Service
from scheduler.readiness import NEVER_READY
from tests.support.scripted_node import FIRST_PORT, ScriptedNode
from tests.web.planning import carry_out, snapshot, start


@pytest.fixture
def node():
    return ScriptedNode("node-a", ["v100"] * 3)


@pytest.fixture
def placed(node, submit):
    job = submit(service=True, required_rate=15, max_replicas=3)
    carry_out(start(job, node), start(job, node, gpus=[1], replica=1))
    return job


@pytest.fixture
def service(node, placed):
    node.obey()
    return placed


def test_an_endpoint_is_listed_from_when_it_is_ready_until_it_is_drained(node, placed, show, story):
    assert (show(placed)["state"], show(placed)["endpoints"]) == ("running", [])
    node.obey(serves=False)
    assert show(placed)["endpoints"] == []
    assert [replica.is_serving for replica in snapshot().running] == [False, False]
    node.obey()
    assert story(placed)[-1] == "Replica 1: It is ready, and its endpoint is listed."
    endpoints = [
        {"replica": replica, "host": "node-a.example", "port": FIRST_PORT + replica}
        for replica in (0, 1)
    ]
    assert (show(placed)["endpoints"], show(placed)["reason"]) == (
        endpoints,
        "Serving from 2 replicas.",
    )

    carry_out(Stop(placed, "One is enough.", replica=1))
    assert show(placed)["endpoints"] == endpoints[:1]
    assert [each.drain_s for each in node.report().assignments] == [None, 30]
    node.end((placed, 1), Outcome.STOPPED, 143)
    assert story(placed)[-2:] == [
        "Replica 1: One is enough. It is unlisted, and has up to 30 s to finish its requests.",
        "Replica 1: Retired.",
    ]
    assert (show(placed)["state"], snapshot().waiting[0].not_before_s) == ("running", 0)


def test_a_cancelled_service_is_not_drained(node, service, people):
    carry_out(Stop(service, "One is enough.", replica=1))
    transitions.cancel(service, people.owner)
    assert node.report().assignments == []


def test_a_replica_that_never_got_ready_goes_at_once_and_is_not_tried_again(node, placed, api):
    node.obey(serves=False)
    carry_out(Stop(placed, NEVER_READY, replica=1))
    assert [each.replica for each in node.report().assignments] == [0]
    assert snapshot().waiting[0].moves_lose_work
    api.patch(f"/api/v1/jobs/{placed}/", {"required_rate": 16})
    assert not snapshot().waiting[0].moves_lose_work


def test_a_changed_rate_wakes_a_round_that_sees_the_service_and_its_replicas(service, api, show):
    TaskState.objects.update(wanted=False)
    api.patch(f"/api/v1/jobs/{service}/", {"required_rate": 99})
    assert TaskState.objects.get(name="allocate").wanted
    seen = snapshot()
    assert [job.service for job in seen.waiting] == [Service(99, 3)]
    assert [(job.id, job.replica) for job in seen.running] == [(service, 0), (service, 1)]

    carry_out(Wait(service, "It is short of its rate."))
    assert show(service)["reason"] == "It is short of its rate."
    carry_out()
    assert show(service)["reason"] == "Serving from 2 replicas."


def test_a_replica_that_dies_is_restarted_after_a_growing_pause(node, service, show):
    node.end((service, 1), exit_code=0)
    assert show(service)["state"] == "running"
    for pause_s in (5, 10, 20):
        node.end(service, exit_code=1)
        assert show(service)["state"] == "queued"
        assert snapshot().waiting[0].not_before_s - time.time() == pytest.approx(pause_s, abs=2.4)
        Job.objects.update(not_before=None)
        carry_out(start(service, node))
        assert node.obey() == [service]


def test_a_service_that_could_never_start_fails(node, placed, show):
    for replica, assignment in enumerate(node.report().assignments):
        node.attempts[replica] = AttemptReport(assignment.key)
    for replica in (0, 1):
        node.end(replica, Outcome.COULD_NOT_START, None, "no such program")
    assert (show(placed)["state"], show(placed)["end_reason"]) == ("failed", "could_not_start")


def test_a_cancelled_service_gets_no_new_replica_and_ends_with_its_last(
    node, service, people, show
):
    third = start(service, node, gpus=[2], replica=2)
    carry_out(third, meanwhile=lambda: transitions.cancel(service, people.owner))
    assert (Attempt.objects.count(), snapshot().waiting) == (2, ())
    node.end(service, Outcome.STOPPED)
    assert (show(service)["state"], show(service)["ended_at"]) == ("running", None)
    node.end((service, 1), Outcome.STOPPED)
    assert show(service)["state"] == "cancelled"


def test_replicas_on_a_lost_node_are_unlisted_and_taken_back_when_it_returns(node, service, show):
    node.fall_silent()
    assert (show(service)["state"], show(service)["endpoints"]) == ("queued", [])
    assert node.obey() == [service, service]
    assert len(show(service)["endpoints"]) == 2


@pytest.mark.parametrize(
    ("share_of_forecast", "utilization_percent", "is_capacity"),
    [(0.5, 40, False), (0.5, None, False), (0.5, 95, True), (1.5, 40, True)],
)
def test_only_a_speed_that_shows_capacity_is_learnt_from(
    node, service, show, share_of_forecast, utilization_percent, is_capacity
):
    speed = share_of_forecast * Forecast.objects.first().throughput
    node.measure(service, speed, utilization_percent=utilization_percent)
    node.report()
    assert show(service)["attempts"][0]["measured_throughput"] == speed
    assert len(store.load()) == is_capacity
    assert snapshot().running[0].throughput == (speed if is_capacity else None)
