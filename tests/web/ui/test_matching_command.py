"""The line that the form shows goes through a real shell and the real command's parser."""

import re
import subprocess

import pytest
from django.utils import timezone

from gogh_client.cli import arguments, job_request
from gogh_client.cli.errors import UsageError
from gogh_web.jobs.requests import JobRequest
from gogh_web.ui.new_job.form import JobForm
from tests.support.needs import program
from tests.support.scripted_node import ScriptedNode

TRAINING = {
    "command": "python train.py --name x -- --gpus 3",
    "directory": "/data//runs/./a/",
    "gpus": "2",
    "max_gpus": "8",
    "min_nodes": "2",
    "max_nodes": "4",
    "name": "nightly",
    "project": "vision",
    "model": "resnet",
    "batch_size": "0",
    "total_work": "1e17",
    "min_speed": "33.3%",
    "deadline": f"{timezone.now().year + 1}-07-02T03:04",
    "time_limit": "90 min",
    "gpu_memory_gb": "0.00001",
    "cpus": "3",
    "memory_gb": "1.5",
    "dataset_gb": "140",
    "profile": "no",
    "may_share": "no",
    "requeue": "no",
    "gpu_types": ["p100", "v100"],
    "environment": "SEED=1\r\nEMPTY=\r\n-X=a=b c ",
    "progress_pattern": r" step (?P<step>\d+)",
    "array": "0-9%2",
    "dependency": "afterok:1?afterany:2",
    "priority": "-5",
    "retries": "0",
    "held": "on",
    "output": "./out/%A_%a",
    "error": "/logs//e/",
    "warning_signal": "USR1",
    "warning_s": "0.5",
    "warning_to": "command",
    "stop_grace_s": "1m30s",
    "mail_on": ["start", "failure"],
    "checkpointable": "on",
    "checkpoint_directory": "/shared/c/",
    "checkpoint_signal": "USR2",
    "checkpoint_grace_s": "30",
    "continuations": "3",
    "begin": f"{timezone.now().year + 1}-01-02T03:04",
    "partition": "gpu,long",
    "constraint": "(v100|p100)&[rack1|rack2]",
    "nodelist": "gpu[01-04]",
    "exclude": "gpu02",
}
SERVICE = {
    "health_path": "/up?deep=1&a=%20",
    "drain_s": "0",
    "requeue": "yes",
    "command": "serve",
    "service": "on",
    "required_rate": "2.5",
    "max_replicas": "3",
}
BATCH = {"slurm": "on", "array": "1-3", "gpus": "4", "min_nodes": "2", "whole_nodes": "on"}
SESSION = {"interactive": "on", "stdin": "terminal"}
CONTAINER = {"image": "nvcr.io#nvidia/pytorch:25.01-py3", "mounts": "/data, /my models:/mnt:ro"}
OTHERS = [
    {"stdin": "pipe"},
    {"image": "torch.sif", "environment": "PYTHONPATH=src"},
    {"gpus": "0"},
    {"gpus": "0", "min_nodes": "2"},
    {"gpus": "1", "partition": "cpu"},
    {"min_nodes": "2"},
    {"max_gpus": "4"},
    {"command": "sweep.yaml"},
    {"command": "--help"},
    {"slurm": "on", "time_limit": "1h30m", "warning_signal": "urg", "warning_to": "steps"},
    {"time_limit": "none", "memory_gb": "500M"},
    {"command": "- '' --"},
    {"min_speed": "12.5", "may_share": "yes", "time_limit": "0.07h", "gpus": "4", "max_nodes": "2"},
    {"min_speed": "7%", "time_limit": "1.5d", "gpus": "2", "min_nodes": "2"},
]
HOSTILE = [
    *("it's", 'say "hi"', "$(echo run)", "`echo run`", "$HOME", "a; echo b", "a\\", "!!", "#x"),
    *("*", "{a,b}", "=1+1", "<script>alert(1)</script>", "-x", "--", "--json", "-a b", "a ~"),
    *("tab\there'\\!", "esc\x1b[201~", "é ✓ \u202e \U0001f600", "a\rb"),
]


@pytest.fixture(autouse=True)
def logged_in(client, people, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    ScriptedNode("node-a", ["v100", "p100"])
    client.force_login(people.owner)


@pytest.fixture
def check(client, people):
    def both_make_the_same_request(typed):
        typed = {"command": "true", **typed}
        page = client.post("/jobs/new/command/", typed)
        assert page.context["matching"].problems == []
        assert "<script" not in page.text
        script = 'gogh() { printf "%s\\0" "$@"; }\n' + page.context["matching"].line
        printed = subprocess.check_output([program("bash"), "-c", script]).decode()
        from_command = job_request.for_job(arguments.parse(printed.split("\0")[:-1]))
        form = JobForm(people.owner, typed)
        assert form.is_valid()
        from_command.pop("origin", None)  # a browser is on no machine that a node could know
        if "slurm" in typed:  # a browser has no host or directory for SLURM_SUBMIT_* to name
            assert all(name.startswith("SLURM_") for name in from_command.pop("environment"))
            if "min_nodes" not in typed:
                assert from_command.pop("min_nodes") == 1
        assert JobRequest.read(from_command) == JobRequest.read(form.as_request())
        assert ("gpus" in from_command) == bool({"gpus", "max_gpus"} & typed.keys())

    return both_make_the_same_request


def test_the_command_makes_the_forms_request_for_every_field(check, people):
    samples = (TRAINING, SERVICE, BATCH, SESSION, CONTAINER)
    assert {"key"}.union(*samples) == set(JobForm(people.owner).fields)
    for typed in (*samples, *OTHERS):
        check(typed)


def test_hostile_text_stays_text_in_the_command(check):
    for text in HOSTILE:
        word = "'" + text.replace("'", "'\\''") + "'"
        paths = {"directory": f"/{text}", "output": text, "error": text}
        check({"command": f"echo {word}", "name": text, "model": text, **paths})
        check({"environment": f"A={text}", "progress_pattern": f"-({re.escape(text)})"})


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ({"directory": "relative"}, "Directory: Must be an absolute path."),
        ({"output": "./~/out"}, "Output file: Nothing expands ~"),
        ({"environment": "CUDA_VISIBLE_DEVICES=1"}, "GOGH sets CUDA_VISIBLE_DEVICES itself"),
        ({"time_limit": "3"}, "Time limit: 3 needs a unit"),
    ],
)
def test_no_command_is_shown_for_what_the_form_would_refuse(client, typed, problem):
    page = client.post("/jobs/new/command/", {"command": "true", **typed})
    assert problem in page.text
    assert "gogh submit" not in page.text


def test_a_directory_and_a_new_one_cannot_both_be_asked_for():
    options = arguments.parse(["submit", "--directory=/a", "--new-directory", "--", "true"])
    with pytest.raises(UsageError, match="either a directory or --new-directory"):
        job_request.for_job(options)
