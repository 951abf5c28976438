"""Scripts, output files and warnings on their way to a node, and which nodes a request counts."""

import pytest

from gogh_common.protocol import Script, SignalTarget, TimeWarning
from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Job
from gogh_web.operations import submission
from tests.support.scripted_node import ScriptedNode

JOBS = "/api/v1/jobs/"


def refusal(api, **fields):
    return api.post(JOBS, {"command": ["true"], **fields}).json().get("detail")


def test_a_script_runs_by_its_shebang_with_its_files_and_its_warning(node, api, people):
    User.objects.filter(pk=people.owner.pk).update(unix_name="olga")
    text = "#!/usr/bin/env -S bash -e\r\necho hi\n"
    files = {"output": "logs/%x-%A_%3a-%u@%N.%%j.%q", "error": r"\%j"}
    warning = {"time_limit_s": 100, "warning_signal": "sigusr1", "warning_to": "command"}
    request = {"script": text, "slurm": True, "name": "%j", "array": "7", **files, **warning}
    job = api.post(JOBS, request).json()["id"]
    node.start_jobs()
    assignment = node.assignments[job]
    assert assignment.command == ["/usr/bin/env", "-S bash -e", "script"]
    assert (assignment.script, assignment.slurm) == (Script("script", text), True)
    assert (assignment.output, assignment.error) == (f"logs/%j-{job}_007-olga@host.%j.%q", "%j")
    assert assignment.shared_files == ["%j"]
    assert assignment.time_warning == TimeWarning("USR1", 60, SignalTarget.COMMAND)
    assert api.get(f"{JOBS}{job}/script/").json() == {"path": "script", "text": text}
    assert "echo hi" not in api.get(JOBS).text


def test_each_node_of_a_gang_has_an_output_file_of_its_own(submit):
    nodes = [ScriptedNode(name, ["v100"]) for name in ("node-a", "node-b")]
    job = submit(gpus=2, min_nodes=2, output="out-%j", error="err-%n")
    for node in nodes:
        node.start_jobs()
    files = sorted((node.assignments[job].output, node.assignments[job].error) for node in nodes)
    assert files == [(f"out-{job}", "err-0"), (f"out-{job}.node1", "err-1")]


@pytest.mark.parametrize(
    ("pattern", "is_shared"),
    [("all.out", True), ("%x-%A.%N", True), ("%%a", True), ("%3a", False), ("out-%j", False)],
)
def test_a_node_is_told_of_a_file_that_an_arrays_tasks_share(node, submit, pattern, is_shared):
    task = submit(array="0-1", output=pattern)
    node.start_jobs()
    assert node.assignments[task].shared_files == [node.assignments[task].output] * is_shared


def test_fields_that_contradict_each_other_are_refused(api):
    warned = {"warning_signal": "USR1", "time_limit_s": 100}
    causes = [
        ({"warning_signal": "USR1"}, "warning_signal: Needs a time limit"),
        (warned | {"warning_signal": "KILL"}, "warning_signal: Must name a signal"),
        (warned | {"warning_s": 100}, "warning_s: A warning 1 min 40 s ahead"),
        (warned | {"warning_to": "steps"}, "warning_to: Only a job with `slurm`"),
        ({"warning_s": 5}, "warning_s: Only for a job with `warning_signal`"),
        ({"script": "echo"}, "script_path: Must be the word"),
        ({"script": " \n", "script_path": "true"}, "script: The script is empty"),
        ({"script": "é" * 600_000, "script_path": "true"}, "script: Longer than 1 MiB"),
        ({"script_path": "true"}, "script_path: Only for a job with `script`"),
        ({"gpus": 1, "min_nodes": 2}, "min_nodes: Each node gives it a GPU"),
        ({"gpus": 4, "min_nodes": 4, "max_nodes": 2}, "max_nodes: Must not be below"),
        ({"service": True, "array": "1-2"}, "array: A service"),
        ({"mail_on": ["always"]}, "mail_on: "),
        ({"retries": -1}, "retries: "),
        ({"priority": -101}, "priority: "),
        ({"output": "a\0b"}, "output: "),
    ]
    for fields, cause in causes:
        assert refusal(api, **fields).startswith(cause)
    assert api.post(JOBS, {"name": "n"}).json()["detail"] == "command: This field is required."


def test_only_the_nodes_that_are_open_to_the_user_count(api, people):
    small, _ = ScriptedNode("small", ["k80"]), ScriptedNode("large", ["v100"] * 2)
    Node.objects.update(allows_everyone=False)
    assert "gogh-server node allow NODE owner" in refusal(api)
    Node.objects.filter(name="large").update(switches_users=True)
    assert "gogh-server user map owner" in refusal(api)

    small.row.allowed_users.add(people.owner)
    Node.objects.update(drained="a new fan")
    assert refusal(api) is None
    assert "is 1, not 2" in refusal(api, gpus=2)
    assert "No node with v100 may run your jobs" in refusal(api, gpu_types=["v100"])
    User.objects.filter(pk=people.owner.pk).update(unix_name="olga")
    assert refusal(api, gpus=2) is None
    assert "on 2 nodes" in refusal(api, gpus=2, min_nodes=2)


def test_a_request_of_the_last_release_keeps_its_digest(people):
    request = {"command": ["true"], "gpus": 2, "max_nodes": 2, "environment": {"A": "1"}}
    submission.submit(people.owner, request, "key")
    assert Job.objects.values_list("request_digest", "command_digest").get() == (
        "be340b016a83aea90e79007c3ad948ffe80004fef688c0398cec87e07a654124",
        "40d7e8ceedb8026235efe7ffbdb23a3a63b3096246790e37a0664ec0be7c367a",
    )


def test_no_one_else_reads_an_arrays_environment_and_no_outsider_anything(
    client, api_as, people, submit
):
    secrets = {"environment": {"KEY": "hush"}, "script": "echo plan", "script_path": "a.sh"}
    task = submit(["sh", "a.sh"], name="moonshot", array="0-1", **secrets) + 1
    routes = [f"{JOBS}{task}/{route}" for route in ("", "events/", "script/")]
    routes += [JOBS, f"{JOBS}?array={task - 1}", f"{JOBS}?fold=true"]
    pages = [f"/jobs/{task}/?environment=true", "/jobs/", f"/jobs/?array={task - 1}"]

    def all_seen_by(user):
        client.force_login(user)
        api = api_as(user)
        return " ".join([*(api.get(r).text for r in routes), *(client.get(p).text for p in pages)])

    assert "KEY=hush" in all_seen_by(people.owner)
    for other in (people.teammate, people.admin):
        seen = all_seen_by(other)
        assert "echo plan" in seen
        assert "hush" not in seen
    seen = all_seen_by(people.outsider)
    assert not any(word in seen for word in ("hush", "KEY", "echo plan", "moonshot"))
