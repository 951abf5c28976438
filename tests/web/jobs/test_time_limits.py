"""A time limit follows what GOGH has cost the job, and what its owner asks for later."""

from dataclasses import replace
from datetime import timedelta
from unittest import mock

import pytest
from django.db.models import F

from gogh_common.protocol import Outcome
from gogh_web.allocation import rounds
from gogh_web.catalog import store
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import Stop
from scheduler.catalog import Observation, Setting, Source, Workload
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, reshare, snapshot, start

NET = Workload("net")


@pytest.fixture
def k80(submit):
    """The one free card, on which `net` takes three times as long as on the busy V100."""
    speeds = {"v100": 30.0, "k80": 10.0}
    store.add(
        [
            Observation(Setting(NET, name), speed, power_w=140, source=Source.IMPORTED)
            for name, speed in speeds.items()
        ]
    )
    v100 = ScriptedNode("node-v", ["v100"])
    submit(["sleep", "1000"])
    v100.start_jobs()
    return ScriptedNode("node-k", ["k80"])


def limit_after(node, job, ran_s, worked_s, idle_s=0.0):
    node.update(job, started_ago_s=ran_s, worked_s=worked_s, idle_s=idle_s)
    return node.report().assignments[0].time_limit_s


def test_a_working_job_gets_back_what_a_slow_card_costs_it(k80, submit, show, story):
    job = submit(model="net", time_limit_s=100)
    k80.start_jobs()
    assert k80.assignments[job].time_limit_s == 100
    limit_s = limit_after(k80, job, ran_s=12, worked_s=2)
    assert 10 + 90 * 3 <= limit_s <= 10 + 90 * 3.6
    assert limit_after(k80, job, ran_s=200, worked_s=190) == pytest.approx(limit_s, abs=1)
    assert show(job)["time_given_back_s"] == pytest.approx(limit_s - 100, abs=1)
    assert snapshot().running[1].given_back_s == pytest.approx(limit_s - 100, abs=1)
    assert sum("Its time limit is extended from 100 s" in line for line in story(job)) == 1


def test_a_job_that_only_sleeps_ends_at_its_limit(k80, submit, show):
    job = submit(model="net", time_limit_s=100)
    k80.start_jobs()
    assert limit_after(k80, job, ran_s=90, worked_s=0, idle_s=90) == 100
    assert show(job)["time_given_back_s"] == 0


def test_a_job_that_hangs_keeps_only_what_it_had_lost(k80, submit):
    job = submit(model="net", time_limit_s=100)
    k80.start_jobs()
    limit_after(k80, job, ran_s=30, worked_s=30)
    assert limit_after(k80, job, ran_s=50, worked_s=30, idle_s=20) == pytest.approx(121, abs=2)


def test_a_limit_that_comes_forward_leaves_room_for_the_warning(k80, submit):
    job = submit(model="net", time_limit_s=100, warning_signal="USR1", warning_s=60)
    k80.start_jobs()
    limit_after(k80, job, ran_s=90, worked_s=90)
    assert limit_after(k80, job, ran_s=150, worked_s=90, idle_s=60) >= 150 + 60


def test_a_command_that_ran_before_waits_for_a_card_that_will_do(k80, submit, show):
    first = submit(model="net")
    k80.start_jobs()
    k80.measure(first, 10.0)
    k80.update(first, work_done=600)
    k80.end(first)
    tight, roomy = submit(model="net", time_limit_s=40), submit(model="net", time_limit_s=100)
    assert k80.start_jobs() == [roomy]
    k80.end(roomy)
    assert k80.start_jobs() == []
    assert "not sure to finish it within its time limit" in show(tight)["reason"]


def test_the_next_attempt_is_charged_the_work_at_its_best_speed(k80, submit):
    job = submit(model="net", time_limit_s=400, checkpointable=True, directory="/shared")
    k80.start_jobs()
    limit_after(k80, job, ran_s=330, worked_s=300)
    Attempt.objects.update(started_at=F("started_at") - timedelta(seconds=330))
    carry_out(Stop(job, "It moves."))
    k80.end(job, Outcome.STOPPED, 1)
    k80.start_jobs()
    # Its start-up of 30 s will come again, and 300 s of work are 100 s on the V100.
    assert 300 <= k80.assignments[job].time_limit_s <= 320


def change(api, job, limit_s):
    return api.patch(f"/api/v1/jobs/{job}/", {"time_limit_s": limit_s})


def test_an_owner_changes_the_limit_of_a_running_job(node, api, submit, story):
    job = submit(time_limit_s=100)
    node.start_jobs()
    for limit_s in (500, None, 50):
        revision = node.report().revision
        assert change(api, job, limit_s).status_code == 200
        orders = node.report()
        assert (orders.assignments[0].time_limit_s, orders.revision) == (limit_s, revision + 1)
    assert story(job)[-2:] == ["owner removed its time limit.", "owner set its time limit to 50 s."]


def test_a_queued_job_starts_with_its_new_limit_and_an_ended_one_keeps_its_own(node, api, submit):
    job = submit(time_limit_s=100)
    change(api, job, 7)
    node.start_jobs()
    assert node.assignments[job].time_limit_s == 7
    node.end(job)
    assert change(api, job, 9).status_code == 409


def test_a_share_that_has_gone_out_of_date_holds_up_no_other_node(node, submit, show):
    growing, other = submit(), ScriptedNode("node-b", ["v100"])
    carry_out(start(growing, node))
    node.obey()
    waiting = submit()

    def grow():
        node.update(growing, held_memory_gb=20)
        node.report()

    carry_out(reshare(growing, node, cpus=4), start(waiting, other), meanwhile=grow)
    assert show(waiting)["state"] == "running"
    assert node.report().assignments[0].cpus == 2


def test_a_job_goes_elsewhere_if_its_share_of_a_node_is_never_valid(node, submit, show):
    other, job, decide = ScriptedNode("node-b", ["k80"]), submit(), rounds.decide

    def faulty(*arguments):
        plan = decide(*arguments)
        for place in (place for each in plan.starts for place in each.placements):
            if place.node == "node-a":
                object.__setattr__(place, "cpus", 1000)
        return plan

    with mock.patch.object(rounds, "decide", faulty):
        assert other.start_jobs() == [job]


def test_only_an_admin_raises_the_limit_by_which_a_job_backfilled(
    node, api, api_as, people, submit
):
    job = submit(time_limit_s=100)
    carry_out(replace(start(job, node), is_backfill=True))
    node.obey()
    assert not node.assignments[job].profile
    assert [change(api, job, limit_s).status_code for limit_s in (200, None, 50)] == [403, 403, 200]
    assert change(api_as(people.admin), job, 200).status_code == 200


def test_a_limit_that_submission_would_refuse_is_refused_later_too(node, api, submit):
    warned = submit(time_limit_s=100, warning_signal="USR1", warning_s=60)
    refused = [(submit(service=True), 100), (warned, None), (warned, 60)]
    assert {change(api, *each).status_code for each in refused} == {400}


def test_the_time_that_probes_cost_is_given_back(node, submit, story):
    job = submit(time_limit_s=100)
    node.start_jobs()
    node.update(job, probe_loss_s=7.0)
    assert limit_after(node, job, ran_s=50, worked_s=50) == 107
    assert "to make up for profiling" in story(job)[-1]
