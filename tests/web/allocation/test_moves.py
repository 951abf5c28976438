"""A checkpointable job is warned, saves its state, and goes on elsewhere."""

from datetime import timedelta

import pytest
from django.db.models import F

from gogh_common.protocol import Checkpointing, Outcome
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import Stop
from scheduler.lifecycle import LAUNCH_RETRIES, NODE_LOSS_RETRIES
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, gpu_ids, snapshot, start

WHY = "Moving to a GPU that saves 3 kJ."


@pytest.fixture
def node():
    return ScriptedNode("node-a", ["v100", "v100"])


@pytest.fixture
def running(node, submit):
    def started(**fields):
        job = submit(checkpointable=True, directory="/shared", **fields)
        carry_out(start(job, node))
        node.obey()
        return job

    return started


def move(node, job, exit_code=0):
    carry_out(Stop(job, WHY))
    node.end(job, Outcome.STOPPED, exit_code)
    carry_out(start(job, node))
    node.obey()


def test_a_moved_job_is_warned_and_keeps_its_destination_until_it_starts(
    node, running, show, story
):
    job = running(checkpoint_signal="USR1", checkpoint_grace_s=30)
    destination = gpu_ids(node, 1)
    carry_out(Stop(job, WHY, destination=destination))
    (assignment,) = node.report().assignments
    assert assignment.vacate
    assert assignment.checkpointing == Checkpointing(f"/shared/gogh-checkpoints/{job}", "USR1", 30)
    (attempt,) = snapshot().running
    assert (attempt.stopping, attempt.destination) == (True, destination)

    node.end(job, Outcome.STOPPED, 1)
    assert (show(job)["state"], snapshot().waiting[0].destination) == ("queued", destination)
    assert story(job)[-2:] == [WHY, "Stopped to be moved. It will resume from its checkpoint."]
    carry_out(start(job, node, gpus=[1]))
    node.obey()
    assert (node.assignments[job].attempt, node.assignments[job].vacate) == (2, False)
    assert snapshot().running[0].destination == ()
    first, _ = show(job)["attempts"]
    assert (first["end_reason"], first["stop_message"]) == ("moved", WHY)


def test_moves_use_up_no_retries_and_the_log_reads_on(node, running, show, api):
    job = running()
    moves = max(NODE_LOSS_RETRIES, LAUNCH_RETRIES) + 1
    for number in range(moves):
        node.write(job, b"%d " % number)
        move(node, job)
    node.end(job)
    assert show(job)["state"] == "succeeded"

    text, piece = "", {"next_attempt": 1, "next_offset": 0, "more": True}
    while piece["more"]:
        position = {"attempt": piece["next_attempt"], "offset": piece["next_offset"]}
        piece = api.get(f"/api/v1/jobs/{job}/log/", position).json()
        text += piece["text"]
    assert (text, piece["finished"]) == ("0 1 2 3 ", True)


@pytest.mark.parametrize("count_after_resuming", [610, 10], ids=["counts on", "begins again"])
def test_work_and_time_count_over_all_attempts(node, running, show, count_after_resuming):
    job = running(time_limit_s=100)
    node.update(job, work_done=600, work_total=1000)
    Attempt.objects.update(started_at=F("started_at") - timedelta(seconds=60))
    move(node, job)
    assert node.assignments[job].time_limit_s == pytest.approx(40, abs=10)
    assert snapshot().running[0].remaining_work == 400

    node.update(job, work_done=count_after_resuming, work_total=count_after_resuming + 390)
    node.report()
    assert (show(job)["work_done"], snapshot().running[0].remaining_work) == (610, 390)


def test_a_job_killed_before_it_saved_is_not_credited_with_its_work(node, running):
    job = running(total_work=1000)
    node.update(job, work_done=600)
    move(node, job, exit_code=137)
    assert snapshot().running[0].remaining_work == 1000


def test_a_job_that_finishes_before_the_warning_reaches_it_has_succeeded(node, running, show):
    job = running()
    carry_out(Stop(job, WHY))
    node.end(job)
    assert show(job)["state"] == "succeeded"


def test_cancelling_a_moving_job_stops_it_for_good(node, running, api, show):
    job = running()
    carry_out(Stop(job, WHY))
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert node.report().assignments == []
    node.end(job, Outcome.STOPPED)
    assert show(job)["state"] == "cancelled"


def test_a_job_that_is_not_checkpointable_is_never_stopped_by_a_plan(node, submit):
    job = submit()
    carry_out(start(job, node))
    node.obey()
    carry_out(Stop(job, WHY))
    assert [each.vacate for each in node.report().assignments] == [False]


def test_a_checkpointable_job_may_share_unless_it_opts_out(submit):
    for may_share in (None, False):
        submit(checkpointable=True, directory="/shared", may_share=may_share)
    assert [job.sharing_group for job in snapshot().waiting] == ["vision", None]
