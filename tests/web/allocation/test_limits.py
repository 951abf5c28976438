"""Power limits: from a plan to the node, and from the node to the Catalog and the next round."""

from dataclasses import replace

import pytest

from gogh_common.protocol import Outcome
from gogh_web.catalog import store
from gogh_web.jobs import transitions
from scheduler.allocation.model.plan import Stop
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, limit, snapshot, start


@pytest.fixture
def node():
    return ScriptedNode("node-a", ["v100"], limits=True)


def test_a_limit_reaches_the_node_and_is_forecast_before_it_is_measured(node, submit, show, story):
    job = submit()
    carry_out(start(job, node, limit_w=150))
    node.obey()
    assert node.assignments[job].power_limit_w == 150
    revision = node.report().revision

    carry_out(limit(job, 200))
    orders = node.report()
    assert (orders.assignments[0].power_limit_w, orders.revision) == (200, revision + 1)
    assert story(job)[-1] == show(job)["reason"] == "Now at 200 W."
    node.measure(job, 7.0, power_limit_w=200)
    node.report()
    forecasts = show(job)["attempts"][0]["forecasts"]
    measured = {each["power_limit_w"]: each["measured_throughput"] for each in forecasts}
    assert measured == {150: None, 200: 7}
    assert [row.setting.power_limit_w for row in store.load().values()] == [200]


def test_later_rounds_are_told_of_a_limit_that_was_too_low(node, submit):
    job = submit()
    carry_out(start(job, node, limit_w=150))
    carry_out(replace(limit(job, 200), too_low_limit_w=150))
    assert snapshot().running[0].too_low_limit_w == 150


def test_a_job_that_was_parted_for_a_floor_shares_no_more(node, submit):
    job = submit(checkpointable=True, directory="/work")
    carry_out(start(job, node))
    node.obey()
    assert snapshot().running[0].sharing_group
    carry_out(Stop(job, "Too slow.", shares_no_more=True))
    node.end(job, Outcome.STOPPED)
    assert snapshot().waiting[0].sharing_group is None


def test_a_round_sees_a_speed_only_from_the_present_partner_and_limit(node, submit):
    host, guest = (submit(may_share=True, gpu_memory_gb=4) for _ in range(2))

    def seen_after(**speed_sample):
        if speed_sample:
            node.measure(host, **speed_sample)
        node.obey()
        return snapshot().running[0].throughput

    carry_out(start(host, node))
    assert snapshot().running[0].started_s is None
    assert seen_after() is None
    assert seen_after(throughput=10) == 10
    carry_out(limit(host, 150))
    assert seen_after() is None
    assert seen_after(throughput=9.9) is None  # a speed sample that ended before the change
    assert seen_after(throughput=8, power_limit_w=150) == 8

    carry_out(start(guest, node, partner=host, limit_w=200), limit(host, 200, partner=guest))
    assert seen_after() is None
    assert [each.power_limit_w for each in node.assignments.values()] == [200, 200]
    assert seen_after(throughput=5, power_limit_w=200, partner=guest) == 5
    node.end(guest)
    assert seen_after() is None


def test_a_round_plans_without_limits_where_the_agent_may_not_set_them(node, submit, api):
    job = submit()
    carry_out(start(job, node, limit_w=150))
    assert (snapshot().gpus[0].min_limit_w, snapshot().running[0].power_limit_w) == (100, 150)
    node.update_gpu(0, min_power_limit_w=None, power_limit_problem="it needs root")
    node.report()
    assert (snapshot().gpus[0].min_limit_w, snapshot().running[0].power_limit_w) == (None, None)
    (gpu,) = api.get("/api/v1/nodes/").json()["results"][0]["gpus"]
    assert gpu["power_limit_problem"] == "it needs root"


def test_a_limit_for_an_attempt_that_ended_during_the_solve_is_dropped(node, submit, story, people):
    job = submit()
    carry_out(start(job, node))
    node.obey()
    transitions.cancel(job, people.owner)
    carry_out(limit(job, 150), meanwhile=lambda: node.end(job, Outcome.STOPPED))
    assert story(job)[-1] == "Cancelled."


def test_work_outside_gogh_counts_towards_the_cap(node):
    node.update_gpu(0, power_w=200)
    node.report()
    assert snapshot().gpus[0].foreign_power_w == 0
    node.update_gpu(0, foreign_processes=1)
    node.report()
    (gpu,) = snapshot().gpus
    assert gpu.foreign_power_w == 200 - gpu.idle_power_w
