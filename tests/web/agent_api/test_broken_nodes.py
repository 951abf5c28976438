"""A node on which jobs cannot run rests, and costs those jobs nothing."""

import pytest
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from tests.support.scripted_node import ScriptedNode

CUDA = (Outcome.NODE_FAULT, 1, "CUDA was not ready (error 802)")


def states():
    return [job.state for job in Job.objects.order_by("pk")]


def resting():
    return [str(gpu) for gpu in Gpu.objects.all() if gpu.is_resting]


def fail_all(node, *ending):
    for job in node.start_jobs():
        node.end(job, *(ending or (Outcome.EXITED, 1)))


@pytest.fixture
def die_at_once(node, api_as):
    def submit_and_fail(user, **fields):
        job = api_as(user).post("/api/v1/jobs/", {"command": ["train"], **fields}).json()["id"]
        fail_all(node)
        return job

    return submit_and_fail


def test_an_array_outlives_a_node_where_cuda_is_not_ready(submit, story):
    node = ScriptedNode("node-a", ["v100"] * 4)
    first = submit(array="1-20")
    for _ in range(5):
        fail_all(node, *CUDA)
    assert len(resting()) == 4
    assert states() == ["queued"] * 20
    assert "Failed because of its node: CUDA was not ready (error 802)." in story(first)[-1]

    Gpu.objects.update(resting_until=None)
    Job.objects.update(not_before=None)
    for _ in range(5):
        fail_all(node, Outcome.EXITED, 0)
    assert states() == ["succeeded"] * 20


def test_a_job_that_may_not_run_twice_is_told_that_the_fault_was_the_nodes(node, submit, show):
    job = submit(requeue=False)
    fail_all(node, *CUDA)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "node_fault")


def test_one_users_mistakes_rest_nothing(node, submit):
    submit(array="1-4")
    for _ in range(4):
        submit(["python", "typo.py"])
    for _ in range(8):
        fail_all(node)
    assert (states(), resting()) == (["failed"] * 8, [])


def test_three_users_jobs_that_die_at_once_run_again_but_only_once(
    node, people, submit, die_at_once, story
):
    first = die_at_once(people.owner)
    follower = submit(dependency=f"afterok:{first}")
    submit(dependency=f"afterok:{follower}")
    dispatch.perform(registry.STRAND)
    die_at_once(people.teammate)
    assert states() == ["failed", "cancelled", "cancelled", "failed"]

    die_at_once(people.outsider, retries=1)
    dispatch.perform(registry.STRAND)
    assert (states(), resting()) == (["queued"] * 5, ["node-a:0"])
    assert "does not count, since other jobs failed at once on node-a:0 too" in story(first)[-1]
    assert Job.objects.latest("pk").retries_used == 0

    Gpu.objects.update(resting_until=timezone.now())
    for _ in range(4):
        Job.objects.update(not_before=None)
        fail_all(node)
    dispatch.perform(registry.STRAND)
    assert (states(), resting()) == (["failed", "cancelled", "cancelled", "failed", "failed"], [])


def test_a_job_stays_failed_if_it_was_submitted_anew_or_may_not_run_twice(people, die_at_once):
    die_at_once(people.owner)
    die_at_once(people.owner)
    die_at_once(people.teammate, requeue=False)
    die_at_once(people.outsider)
    assert states() == ["failed", "queued", "failed", "queued"]


def test_jobs_that_fail_after_using_their_gpu_rest_nothing(node, people, api_as):
    for user in (people.owner, people.teammate, people.outsider):
        api_as(user).post("/api/v1/jobs/", {"command": ["train"]})
        (job,) = node.start_jobs()
        node.update(job, used_gpu=True)
        node.end(job, Outcome.EXITED, 1)
    assert (states(), resting()) == (["failed"] * 3, [])


def test_an_array_whose_task_fails_on_two_nodes_rests_no_more(submit):
    good, other = ScriptedNode("good", ["v100"]), ScriptedNode("other", ["v100"])
    submit(array="1-9")
    (running,) = good.start_jobs()
    good.update(running, used_gpu=True)
    for _ in range(3):
        good.report()
        fail_all(other)
    good.end(running)
    fail_all(good)
    Gpu.objects.update(resting_until=None)
    for _ in range(6):
        fail_all(other)
    assert (resting(), states().count("failed")) == ([], 7)


@pytest.mark.parametrize("has_worked_there", [False, True])
def test_a_node_rests_if_it_alone_fails_an_arrays_tasks(submit, has_worked_there):
    good, bad = ScriptedNode("good", ["v100"]), ScriptedNode("bad", ["v100"])
    submit(array="1-8")
    (running,) = good.start_jobs()
    good.update(running, used_gpu=True)
    good.report()
    if has_worked_there:
        fail_all(bad, Outcome.EXITED, 0)
    for _ in range(4):
        fail_all(bad)
    assert (resting(), states().count("failed")) == (
        ([], 4) if has_worked_there else (["bad:0"], 0)
    )
