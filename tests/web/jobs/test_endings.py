"""Cancelling, failing, and losing a node."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.agent_api.silence import note_listening
from gogh_web.cluster.models import Node, Site
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from tests.support.scripted_node import allocate

LONG_AGO = timedelta(hours=1)


@pytest.fixture
def cancel(api):
    return lambda job_id: api.post(f"/api/v1/jobs/{job_id}/cancel/").json()


def test_a_queued_job_is_cancelled_at_once_and_never_runs(node, submit, cancel):
    job = submit()
    assert cancel(job)["state"] == "cancelled"
    assert node.start_jobs() == []


def test_a_gpu_is_free_only_once_the_cancelled_jobs_processes_are_gone(node, submit, cancel, show):
    job, following = submit(), submit()
    node.start_jobs()
    assert cancel(job)["state"] == "running"
    assert node.start_jobs() == []

    node.end(job, Outcome.STOPPED, 143)
    assert (show(job)["state"], show(job)["end_reason"]) == ("cancelled", "cancelled")
    assert node.start_jobs() == [following]


def test_a_job_cancelled_before_its_node_fetched_it_ends(node, submit, cancel, show):
    job = submit()
    allocate()
    cancel(job)
    assert node.report().assignments == []
    assert show(job)["state"] == "cancelled"
    assert [submit()] == node.start_jobs()


def test_exiting_0_after_a_cancellation_is_no_success(node, submit, cancel, show):
    job = submit()
    node.start_jobs()
    cancel(job)
    node.end(job, exit_code=0)
    assert show(job)["state"] == "cancelled"


def test_cancelling_a_finished_job_changes_nothing(node, submit, cancel):
    job = submit()
    node.start_jobs()
    node.end(job)
    assert cancel(job)["state"] == "succeeded"


@pytest.mark.parametrize(
    ("outcome", "exit_code", "end_reason", "words"),
    [
        (Outcome.EXITED, 139, "exit_code", "code 139 (SIGSEGV)"),
        (Outcome.TIME_LIMIT, 0, "time_limit", "time limit of 60 s"),
        (Outcome.OUT_OF_MEMORY, 137, "out_of_memory", "out of memory"),
        (Outcome.GPU_OUT_OF_MEMORY, 1, "gpu_out_of_memory", "out of GPU memory"),
    ],
)
def test_each_failure_has_its_own_reason(node, submit, show, outcome, exit_code, end_reason, words):
    job = submit(time_limit_s=60)
    node.start_jobs()
    node.end(job, outcome, exit_code)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", end_reason)
    assert words in show(job)["reason"]


def test_launch_failures_back_off_and_are_capped(node, submit, show):
    job = submit()
    for _ in range(4):
        assert node.start_jobs() == [job]
        node.end(job, Outcome.LAUNCH_FAILED, None, "no space left on device")
        assert node.start_jobs() == []
        Job.objects.update(not_before=None)
    assert show(job)["state"] == "failed"
    assert "no space left on device" in show(job)["reason"]


def test_reboots_have_their_own_retry_budget(node, submit, show):
    job = submit()
    for _ in range(4):
        assert node.start_jobs() == [job]
        node.end(job, Outcome.LOST, None, "the node restarted")
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "node_lost")


def test_after_a_server_outage_every_node_gets_a_fresh_grace_period(node, submit, show):
    job = submit()
    node.start_jobs()
    then = timezone.now() - LONG_AGO
    Node.objects.update(last_seen_at=then)
    Site.objects.update(listening_since=then - LONG_AGO, listening_at=then)
    dispatch.perform(registry.WATCH_NODES)  # the workers are up, and the web server is not
    note_listening()
    dispatch.perform(registry.WATCH_NODES)
    assert show(job)["state"] == "running"
    assert len(node.report().assignments) == 1


def test_a_silent_node_gets_no_new_job(node, submit, show):
    node.fall_silent()
    job = submit()
    allocate()
    assert "silent" in show(job)["reason"]


def test_an_attempt_that_its_node_forgot_runs_again(node, submit, show):
    job = submit()
    node.start_jobs()
    node.attempts.clear()
    node.report()
    assert node.start_jobs() == [job]
    assert show(job)["attempts"][0]["end_reason"] == "node_lost"
