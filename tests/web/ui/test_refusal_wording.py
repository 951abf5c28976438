"""A refusal names the form's labels on a page and the flags in a terminal, and gives units."""

import re

import pytest

from gogh_common.job_options.table import BY_FIELD
from tests.support.in_process_client import Shell

API_NAME = re.compile("|".join(name for name in BY_FIELD if "_" in name) + r"|`\w+`|Ensure this")

# What is typed into the form, the same as flags, and how each is answered.
CASES = [
    (
        {"stop_grace_s": "2h"},
        "--stop-grace 2h",
        "Time to stop: Must be at most 1 h.",
        "--stop-grace: Must be at most 1 h.",
    ),
    (
        {"stop_grace_s": "5"},
        "--stop-grace 5",
        "Must be at least 10 s.",
        "--stop-grace: Must be at least 10 s.",
    ),
    ({"time_limit": "9999d"}, "--time-limit 9999d", "at most 3,660 d.", "at most 3,660 d."),
    ({"priority": "500"}, "--priority 500", "Must be at most 100.", "Must be at most 100."),
    ({"dataset_gb": "1e10"}, "--dataset-size 1e10", "1,000,000,000 GB.", "1,000,000,000 GB."),
    ({"memory_gb": "9999"}, "--memory 9999", r"could give is \S+ GB.", r"could give is \S+ GB."),
    ({"cpus": "9999"}, "--cpus 9999", r"give is \d+ cores.", r"--cpus: .* is \d+ cores."),
    ({"drain_s": "5"}, "--drain 5", "with “Service”", "--drain: Only .* with --service"),
    (
        {"checkpointable": "on"},
        "--checkpointable --new-directory",
        "Needs “Directory” or “Checkpoint directory”",
        "Needs --directory or --checkpoint-dir",
    ),
    (
        {"service": "on", "min_speed": "5"},
        "--service --min-speed 5",
        "Minimum speed: .* set by “Required rate”",
        "--min-speed: .* set by --rate",
    ),
    (
        {"warning_signal": "USR1", "warning_s": "2h", "time_limit": "1h"},
        "--warning-signal USR1 --warning-time 2h --time-limit 1h",
        "A warning 2 h ahead",
        "--warning-time: A warning 2 h ahead",
    ),
    ({"gpus": "1", "max_gpus": "2", "min_nodes": "3"}, "", "Nodes: .* asks for 2 GPUs", ""),
    ({"gpus": "4", "max_gpus": "2"}, "", "Most GPUs: Must not be below “GPUs”", ""),
    ({"min_nodes": "3", "max_nodes": "2"}, "", "Most nodes: Must not be below “Nodes”", ""),
]


@pytest.fixture
def sh(client, people, node, monkeypatch, capfd):
    client.force_login(people.owner)
    return Shell(monkeypatch, capfd, people.owner)


def test_a_submission(client, sh):
    for typed, flags, on_the_page, in_the_terminal in CASES:
        form = client.post("/jobs/new/", {"command": "true", **typed}).context["form"]
        told = {on_the_page: " ".join(form.problems())}
        if flags:
            told[f"(?:{in_the_terminal})"] = sh.complaint(f"gogh submit {flags} -- true")
        for expected, words in told.items():
            assert re.search(expected, words) and not API_NAME.search(words), words


def test_a_change(client, sh, submit, story):
    def told(path, **typed):
        return str(*client.post(path, typed, follow=True).context["messages"])

    job = submit(time_limit_s=7200, warning_signal="USR1", warning_s=3600)
    cause = "Its warning signal needs a time limit of more than 1 h."
    assert told(f"/jobs/{job}/time-limit/", time_limit="5m").endswith(f"Time limit: {cause}")
    assert f"--time-limit: {cause}" in sh.complaint(f"gogh update {job} --time-limit 5m")
    sh(f"gogh update {job} --time-limit 3h --nodelist node-a")
    assert story(job)[1:] == [
        "owner set its node list to node-a and its partition to none.",
        "owner set its time limit to 3 h.",
    ]
    scale = f"/jobs/{submit(service=True)}/scale/"
    assert told(scale, max_replicas="0").endswith("Most replicas: Must be at least 1.")
    assert "Required rate: " in told(scale, max_replicas="1", required_rate="fast")


def test_a_quota(sh, people):
    sh.log_in(people.admin)
    refusal = sh.complaint("gogh shares --user owner --max-gpus 2000000000")
    assert "--max-gpus: Must be a number from 0 to 1,000,000,000." in refusal
