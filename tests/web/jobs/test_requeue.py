"""A job runs again under its own id: because someone asks, or as a continuation."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from gogh_common.protocol import Outcome, SaveOutcome, Signal, SignalTarget
from gogh_web.jobs import totals
from gogh_web.jobs.models import Attempt, Job
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import LAUNCH_RETRIES
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, start

SAVING = {"checkpointable": True, "directory": "/shared", "time_limit_s": 100}


@pytest.fixture
def requeue(api):
    return lambda job: api.post(f"/api/v1/jobs/{job}/requeue/")


def run_again(node, job):
    Job.objects.update(not_before=None)
    carry_out(start(job, node))
    node.obey()
    return node.assignments[job]


@pytest.mark.parametrize(
    ("outcome", "exit_code"),
    [(Outcome.EXITED, 0), (Outcome.EXITED, 255), (Outcome.STOPPED, 143), (Outcome.TIME_LIMIT, 137)],
)
def test_however_it_then_ends_it_is_queued_again_and_its_dependant_waits(
    node, submit, requeue, show, outcome, exit_code
):
    job = submit(slurm=True, time_limit_s=100, retries=1)
    follower = submit(dependency=f"afterany:{job}")
    node.start_jobs()
    assert [requeue(job).json()["state"] for _ in range(2)] == ["running", "running"]
    assert node.report().assignments == []
    node.end(job, outcome, exit_code)
    assert (show(job)["state"], show(job)["attempts"][0]["end_reason"]) == ("queued", "requeued")
    assert requeue(job).status_code == 200

    assert node.start_jobs() == [job]
    again = node.assignments[job]
    assert (again.attempt, again.restarts, again.time_limit_s) == (2, 1, 100)
    assert Job.objects.get(pk=job).retries_used == 0
    node.end(job)
    assert node.start_jobs() == [follower]


def test_a_checkpointable_job_saves_first_and_gets_its_whole_limit(node, submit, requeue, story):
    job = submit(**SAVING)
    node.start_jobs()
    Job.objects.update(spent_s=60)
    requeue(job)
    assert node.report().assignments[0].vacate
    node.end(job, Outcome.STOPPED, save=SaveOutcome.SAVED)
    assert story(job)[-1] == "Requeued. It saved its state and ended. It will run again."
    assert run_again(node, job).time_limit_s == 100


def test_a_job_can_be_held_as_it_is_requeued(node, submit, requeue, api):
    job = submit()
    node.start_jobs()
    requeue(job)
    assert [api.post(f"/api/v1/jobs/{job}/hold/").status_code for _ in range(2)] == [200, 200]
    node.end(job)
    assert node.start_jobs() == []
    api.post(f"/api/v1/jobs/{job}/release/")
    assert node.start_jobs() == [job]


@pytest.mark.parametrize("order", [("cancel", "requeue"), ("requeue", "cancel")])
def test_a_cancellation_wins(node, submit, api, show, order):
    job = submit()
    node.start_jobs()
    codes = [api.post(f"/api/v1/jobs/{job}/{action}/").status_code for action in order]
    assert codes == [200, 409 if order[0] == "cancel" else 200]
    node.end(job, Outcome.STOPPED, 143)
    assert show(job)["state"] == "cancelled"


def test_a_job_that_requeues_itself_at_once_waits_ever_longer(node, submit, requeue):
    job, pauses_s = submit(), []
    for ran_s in (1, 1, 1, 1, 600):
        run_again(node, job)
        requeue(job)
        Attempt.objects.filter(ended_at=None).update(
            started_at=F("started_at") - timedelta(seconds=ran_s)
        )
        node.end(job)
        not_before = Job.objects.get().not_before
        pauses_s.append(not_before and round((not_before - timezone.now()).total_seconds() / 5) * 5)
    assert pauses_s == [None, 5, 10, 20, None]


def test_an_ended_job_runs_again_with_fresh_budgets(node, submit, requeue, show):
    job = submit(slurm=True)
    for _ in range(LAUNCH_RETRIES + 1):
        run_again(node, job)
        node.end(job, Outcome.LAUNCH_FAILED, None)
    assert show(job)["state"] == "failed"
    Job.objects.update(ended_at=timezone.now() - 2 * totals.SETTLING)
    assert totals.settle_batch() == 1

    shown = requeue(job).json()
    assert (shown["id"], shown["state"], shown["ended_at"]) == (job, "queued", None)
    assert not Job.objects.get().settled
    run_again(node, job)
    node.end(job, Outcome.LAUNCH_FAILED, None)
    assert show(job)["state"] == "queued"


def test_what_cannot_be_requeued_says_why(node, submit, requeue, api, api_as, people):
    once, secret = submit(requeue=False), submit(environment={"KEY": "value"})
    service, plain = submit(service=True), submit()
    api.post("/api/v1/jobs/cancel/", {"ids": [once, secret, service, plain]})
    api.post(f"/api/v1/jobs/{secret}/erase-environment/")
    assert api_as(people.teammate).post(f"/api/v1/jobs/{plain}/requeue/").status_code == 403
    people.owner.projects.clear()
    causes = {once: "--no-requeue", secret: "erased", service: "service", plain: "no longer in"}
    for job, cause in causes.items():
        refusal = requeue(job)
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (409, True)
    assert api.post("/api/v1/jobs/requeue/", {"ids": list(causes)}).json() == {"jobs": []}


def test_a_job_on_a_silent_node_does_not_run_twice(node, submit, requeue, api, show):
    job = submit()
    node.start_jobs()
    node.fall_silent()
    requeue(job)
    dispatch.perform(registry.WATCH_NODES)
    assert show(job)["state"] == "running"
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert "may still be running on node-a" in requeue(job).json()["detail"]
    node.end(job, Outcome.STOPPED, 143)
    assert requeue(job).json()["state"] == "queued"


def test_all_parts_of_a_gang_are_requeued_as_one(submit, requeue, show):
    nodes = ScriptedNode("node-a", ["v100"]), ScriptedNode("node-b", ["v100"])
    job = submit(gpus=2, max_nodes=2)
    carry_out(start(job, *nodes))
    for node in nodes * 2:
        node.obey()
    requeue(job)
    nodes[1].end(job, exit_code=1)
    assert show(job)["state"] == "running"
    nodes[0].end(job)
    assert (show(job)["state"], show(job)["attempts"][0]["end_reason"]) == ("queued", "requeued")


def test_a_job_is_continued_as_often_as_it_asked(node, submit, show, story):
    job = submit(**SAVING, continuations=3)
    for number, save in enumerate([SaveOutcome.SAVED, SaveOutcome.PERIODIC, SaveOutcome.NOT_SEEN]):
        assert run_again(node, job).time_limit_s == 100
        node.update(job, started_ago_s=100.0, work_done=10.0 * (number + 1), work_total=100.0)
        node.end(job, Outcome.TIME_LIMIT, 0, save=save)
        assert f"Continuation {number + 1} of 3 follows" in story(job)[-1]
    run_again(node, job)
    assert show(job)["time_given_back_s"] == 0
    node.end(job, Outcome.TIME_LIMIT, 0, save=SaveOutcome.SAVED)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "time_limit")
    assert story(job)[-1].endswith("it has no continuation left.")


@pytest.mark.parametrize(
    "save", [SaveOutcome.NO_HANDLER, SaveOutcome.TOO_LATE, SaveOutcome.CUT_SHORT]
)
def test_a_job_that_did_not_save_is_not_continued(node, submit, show, story, save):
    job = submit(**SAVING, continuations=3)
    run_again(node, job)
    node.end(job, Outcome.TIME_LIMIT, 137, save=save)
    assert show(job)["state"] == "failed"
    assert story(job)[-1].endswith("It is not continued, since it did not save its state.")


def test_signals_reach_the_node_in_order_and_only_a_running_job_takes_one(node, submit, api):
    job = submit(slurm=True)

    def send(**body):
        return api.post(f"/api/v1/jobs/{job}/signal/", body).status_code

    assert send(signal="USR1") == 409
    node.start_jobs()
    assert [send(signal="NOPE"), send(signal="0"), send(signal="USR1", to="me")] == [400] * 3
    assert [send(signal="sigusr2"), send(signal="15", to="command")] == [200, 200]
    sent = [Signal("USR2", SignalTarget.STEPS), Signal("TERM", SignalTarget.COMMAND)]
    assert node.report().assignments[0].signals == sent
