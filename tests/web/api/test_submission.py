from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from gogh_web.catalog import store
from gogh_web.jobs.models import Job
from gogh_web.operations import submission
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode, allocate

JOBS = "/api/v1/jobs/"


def test_a_command_is_all_that_a_job_needs(node, submit, show):
    job = show(submit(["python", "train.py", "--batch-size", "32"]))
    assert (job["gpus"], job["project"], job["name"]) == (1, "vision", "train.py")
    assert (job["model"], job["batch_size"]) == ("train.py", 32)
    assert (job["exit_code"], job["energy_j"], job["measured_throughput"]) == (None, None, None)


def test_arguments_reach_the_node_exactly_as_given(node, submit):
    command = ["echo", "", "  padded ", "$HOME; `id`", "two\nlines", "naïve ✓"]
    job = submit(command)
    node.start_jobs()
    assert node.assignments[job].command == command


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"command": "python train.py"}, "command", "list of words"),
        ({"command": []}, "command", "empty"),
        ({"command": [" "]}, "command", "empty"),
        ({"command": ["echo", "a\0b"]}, "command", "Null"),
        ({"command": ["echo", ["nested"]]}, "command", "valid string"),
        ({"command": ["echo", *["x" * 100_000] * 11]}, "command", "1 MiB"),
        ({"gpu": 2}, "gpu", "No such field"),
        ({"gpus": -1}, "gpus", "at least 0 GPUs"),
        ({"gpus": 2}, "gpus", "the most that it could get is 1"),
        ({"gpu_types": ["H100"]}, "gpu_types", "no h100. It has: v100"),
        ({"gpu_memory_gb": 40}, "gpu_memory_gb", "has 16 GB"),
        ({"directory": "relative"}, "directory", "absolute"),
        ({"environment": {"A=B": "1"}}, "environment", "not a variable's name"),
        ({"environment": {"A": None}}, "environment", "null"),
        ({"min_speed_share": 80}, "min_speed_share", "at most 1."),
        ({"min_throughput": "NaN"}, "min_throughput", "number"),
        ({"time_limit_s": -5}, "time_limit_s", "above 0"),
        ({"stop_grace_s": "NaN"}, "stop_grace_s", "number"),
        ({"progress_pattern": "("}, "progress_pattern", "Not a regular expression"),
        ({"progress_pattern": "(?a)(?u)(x)"}, "progress_pattern", "Not a regular expression"),
        ({"progress_pattern": "step"}, "progress_pattern", "Needs a group"),
        ({"gpus": 2, "max_gpus": 1}, "max_gpus", "not be below `gpus`"),
        ({"deadline": "tomorrow"}, "deadline", "wrong format"),
        ({"deadline": "2001-01-01T00:00Z", "total_work": 5}, "deadline", "already passed"),
        ({"deadline": "9999-12-31T00:00Z", "total_work": 5}, "deadline", "ten years"),
        ({"deadline": "2001-01-01T00:00Z"}, "deadline", "Needs total_work"),
        ({"checkpointable": True}, "checkpointable", "every node must see"),
        ({"checkpoint_directory": "relative"}, "checkpoint_directory", "absolute"),
        ({"checkpoint_signal": "KILL"}, "checkpoint_signal", "one of TERM"),
        ({"checkpoint_signal": "USR1"}, "checkpoint_signal", "with `checkpointable`"),
        ({"checkpoint_grace_s": None}, "checkpoint_grace_s", "null"),
        ({"required_rate": 5}, "required_rate", "with `service`"),
        ({"service": True, "time_limit_s": 5}, "time_limit_s", "no end"),
        ({"service": True, "max_nodes": 2}, "max_nodes", "on one node"),
        ({"project": "speech"}, "project", "not in a project named speech"),
    ],
)
def test_a_bad_request_is_refused_with_its_field_and_cause(node, api, fields, field, cause):
    response = api.post(JOBS, {"command": ["true"], **fields})
    assert response.status_code == 400
    assert cause in " ".join(response.json()["errors"][field])
    assert response.json()["detail"].startswith(f"{field}: ")
    assert not Job.objects.exists()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"{", 400),
        (b"[]", 400),
        (b"null", 400),
        (b"\xff\xfe", 400),
        (b'{"command": ["\\ud800"]}', 400),
        (b'{"command": ["true"], "environment": {"\\ud800": 5, "\\udc00": null}}', 400),
        (b'{"command": ["true"], "\\ud800": 1}', 400),
        (b'{"command": ["true"], "total_work": 1' + b"0" * 400 + b"}", 400),
        (b"[" * 100_000, 400),
        (b" " * 9_000_000, 413),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_body_is_refused_in_one_line(api, body, status):
    response = api.post(JOBS, body, content_type="application/json")
    assert response.status_code == status
    assert "\n" not in response.json()["detail"]


def test_a_floor_is_refused_only_when_every_type_was_seen_to_miss_it(api):
    ScriptedNode("node-a", ["v100", "k80"])
    request = {"command": ["true"], "model": "net", "min_throughput": 50}
    store.add([Observation(Setting(Workload("net"), "k80"), 5)])
    assert api.post(JOBS, request).status_code == 201

    store.add([Observation(Setting(Workload("net"), "v100"), 20)])
    assert "The best is 20 per second, on v100" in api.post(JOBS, request).json()["detail"]


def test_a_job_may_need_more_gpus_than_a_node_has_if_they_divide_over_its_nodes(api):
    for name, gpu_types in {"a": ["v100"] * 3, "b": ["v100"] * 2, "c": ["k80"] * 3}.items():
        ScriptedNode(name, gpu_types)

    def refusal(**fields):
        return api.post(JOBS, {"command": ["true"], **fields}).json().get("detail")

    assert refusal(gpus=4, max_nodes=2) is None
    assert "is 3, not 4. A higher max_nodes" in refusal(gpus=4)
    assert refusal(gpus=6, max_nodes=3).endswith("is 4, not 6.")
    ScriptedNode("d", ["v100"] * 3)
    assert "5 cannot be divided" in refusal(gpus=5, max_nodes=2)
    assert refusal(gpus=5, max_gpus=6, max_nodes=2) is None


def test_checkpoints_go_under_the_jobs_directory_by_default(submit, show):
    job = show(submit(checkpointable=True, directory="/shared", checkpoint_signal="sigusr1"))
    assert job["checkpoint_directory"] == f"/shared/gogh-checkpoints/{job['id']}"
    assert (job["checkpoint_signal"], job["checkpoint_grace_s"]) == ("USR1", 120)


def test_only_a_live_services_rate_and_replicas_can_be_changed(submit, api, api_as, people):
    service, training = f"{JOBS}{submit(service=True)}/", f"{JOBS}{submit()}/"
    changed = api.patch(service, {"required_rate": 40, "max_replicas": 3}).json()
    assert (changed["required_rate"], changed["max_replicas"], changed["endpoints"]) == (40, 3, [])
    assert api.patch(service, {"required_rate": None}).json()["max_replicas"] == 3
    assert "Only required_rate" in api.patch(service, {"gpus": 2}).json()["detail"]
    assert "not a service" in api.patch(training, {"max_replicas": 2}).json()["detail"]
    assert api_as(people.teammate).patch(service, {"max_replicas": 9}).status_code == 403
    assert api_as(people.outsider).patch(service, {"max_replicas": 9}).status_code == 404
    api.post(f"{service}cancel/")
    assert api.patch(service, {"max_replicas": 9}).status_code == 409


def test_a_job_submitted_before_any_node_waits_for_one(submit, show):
    job = submit()
    allocate()
    assert show(job)["state"] == "queued"
    assert ScriptedNode("node-a", ["v100"]).start_jobs() == [job]


def test_an_idempotency_key_gives_one_job_per_user(api, api_as, people):
    request, key = {"command": ["true"]}, {"Idempotency-Key": "abc"}
    first, again = api.post(JOBS, request, headers=key), api.post(JOBS, request, headers=key)
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json()["id"] == again.json()["id"]
    assert api.post(JOBS, {"command": ["false"]}, headers=key).status_code == 409
    assert api_as(people.teammate).post(JOBS, request, headers=key).status_code == 201


def test_racing_repeats_make_one_job(people):
    def submit(_):
        try:
            return submission.submit(people.owner, {"command": ["true"]}, "abc")[0].pk
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(submit, range(6))) == {Job.objects.get().pk}
