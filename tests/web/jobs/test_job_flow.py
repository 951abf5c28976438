from gogh_common.protocol import Outcome
from tests.support.scripted_node import allocate


def test_a_job_goes_from_queued_through_running_to_succeeded(node, submit, show, api):
    job = submit(environment={"SEED": "1"}, directory="/data", time_limit_s=60)
    assert show(job)["state"] == "queued"

    assert node.start_jobs() == [job]
    assignment = node.assignments[job]
    assert assignment.command == ["python", "train.py"]
    assert (assignment.directory, assignment.environment) == ("/data", {"SEED": "1"})
    assert (assignment.gpu_uuids, assignment.time_limit_s) == ([node.gpus[0].uuid], 60)
    assert show(job)["state"] == "running"
    assert "v100" in show(job)["reason"]

    node.end(job)
    assert (show(job)["state"], show(job)["exit_code"]) == ("succeeded", 0)
    assert node.attempts == {}, "the server lets the node forget it"
    states = [event["state"] for event in api.get(f"/api/v1/jobs/{job}/events/").json()]
    assert states == ["queued", "running", "running", "succeeded"]


def test_a_waiting_job_says_why_and_starts_when_the_gpu_is_free(node, submit, show):
    first, second = submit(), submit()
    assert node.start_jobs() == [first]
    assert "busy" in show(second)["reason"]

    node.end(first, exit_code=3)
    assert (show(first)["state"], show(first)["reason"]) == ("failed", "Exited with code 3.")
    assert node.start_jobs() == [second]


def test_a_job_that_cannot_start_fails_with_the_cause(node, submit, show):
    job = submit(["nonesuch"])
    node.start_jobs()
    node.end(job, Outcome.COULD_NOT_START, 127, "no program named nonesuch")
    assert show(job)["end_reason"] == "could_not_start"
    assert show(job)["reason"] == "Could not start: no program named nonesuch."


def test_repeating_a_round_starts_nothing_twice(node, submit, show):
    job = submit()
    allocate()
    allocate()
    assert len(node.report().assignments) == 1
    assert len(show(job)["attempts"]) == 1
