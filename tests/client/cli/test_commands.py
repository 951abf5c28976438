"""The real `gogh` command, as a process, against one embedded stack."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.stack import BIN, EmbeddedStack
from tests.support.waiting import wait_for

HOLDS_300_MB = "import time; held = b'x' * 300 * 2**20; time.sleep(200)"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with EmbeddedStack(tmp_path_factory.mktemp("home"), "--idle", "--gpus", "v100=1,k80=1") as up:
        yield up


def start(stack, *arguments):
    """Without GOGH_URL, so that the command finds the server by `client.json`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([BIN / "gogh", *arguments], env=stack.environment, text=True, **pipes)


def test_run_prints_the_log_and_exits_with_the_jobs_code(stack):
    result = stack.gogh("run", "sh", "-c", "echo hello; exit 7", check=False)
    assert (result.returncode, result.stdout) == (7, "hello\n")
    assert "Exited with code 7. Speed unknown" in result.stderr


def test_a_script_runs_here_with_my_environment_and_no_execute_bit(stack, tmp_path):
    (tmp_path / "job").write_text('#!/bin/sh\n#SBATCH -q high\necho "$1 $MINE $GIVEN $PWD"\n')
    variables = {**stack.environment, "MINE": "mine"}
    words = ("run", "--json", "--env", "GIVEN=a=b", "job", "--gpus")
    result = stack.gogh(*words, cwd=tmp_path, env=variables)
    job = json.loads(result.stdout)
    assert "job, line 2: --qos=high is ignored" in result.stderr
    logged = json.loads(stack.gogh("logs", "--json", job["id"]).stdout)
    assert logged["text"] == f"--gpus mine a=b {tmp_path}\n"
    assert "GOGH_HOME" not in job["environment"]


def test_a_repeated_key_gives_the_same_job_and_its_name_cannot_steer_a_terminal(stack):
    words = ("submit", "--idempotency-key", "once", "--name", "red\x1b[31m", "--", "true")
    job_id = int(stack.gogh(*words).stdout)
    assert int(stack.gogh(*words).stdout) == job_id
    assert r"red\x1b[31m" in stack.gogh("ls", "--limit", "1").stdout
    assert r"red\x1b[31m" in stack.gogh("show", job_id).stdout


def test_a_waiting_run_says_why_and_ctrl_c_cancels_it(stack):
    holder = stack.gogh("submit", "--gpu-type", "k80", "--", "sleep", "60").stdout.strip()
    with start(stack, "run", "--json", "--gpu-type", "k80", "--", "true") as waiting:
        assert any("Queued:" in line for line in waiting.stderr)
        waiting.send_signal(signal.SIGINT)
        assert json.load(waiting.stdout)["state"] == "cancelled"
    assert waiting.returncode == 130
    result = stack.gogh("cancel", "99999", holder, check=False)
    assert result.returncode == 1
    assert stack.wait_for_state(holder)["state"] == "cancelled"


def test_a_checkpointable_job_with_a_range_and_a_deadline_gets_what_it_asked_for(stack, tmp_path):
    flags = "--gpus 1-2 --max-nodes 2 --deadline 36h --total-work 9 --checkpointable"
    flags += " --checkpoint-dir saved --checkpoint-signal usr1 --checkpoint-grace 5m"
    script = "cd $GOGH_CHECKPOINT_DIR; echo $PWD $GOGH_CHECKPOINT_SIGNAL $GOGH_ATTEMPT"
    result = stack.gogh("run", "--json", *flags.split(), "sh", "-c", script, cwd=tmp_path)
    assert f"{tmp_path}/saved USR1 1\n" in result.stderr
    shown = stack.gogh("show", json.loads(result.stdout)["id"]).stdout
    for part in ("1-2 of any type, on up to 2 nodes", "5 min", "Deadline", "Power limit"):
        assert part in shown


def test_a_service_shows_its_endpoint_and_can_be_scaled(stack):
    script = "echo $GOGH_PORT; exec python -m http.server --bind 127.0.0.1 $GOGH_PORT"
    with start(stack, "run", "--json", "--service", "--rate", "5", "sh", "-c", script) as service:
        try:
            job_id = service.stderr.readline().split()[2].rstrip(":")
            port = next(line.strip() for line in service.stderr if line.strip().isdigit())
            endpoint = f"127.0.0.1:{port} (replica 0)"
            wait_for(lambda: endpoint in stack.gogh("show", job_id).stdout, "its endpoint")
            scaled = stack.gogh("scale", job_id, "--rate", "0.5", "--max-replicas", "2").stdout
            assert "0.5 a second, from at most 2 replicas" in scaled
        finally:
            service.send_signal(signal.SIGINT)
        assert json.load(service.stdout)["state"] == "cancelled"


def test_figures_from_simulated_gpus_say_so(stack):
    estimate = stack.gogh("estimate", "--total-work", "1000", "--model", "unseen").stdout
    assert "simulated GPU" in estimate
    assert "never measured" in estimate
    nodes = stack.gogh("nodes").stdout
    assert (nodes.count("simulated"), nodes.count("100-250 W")) == (2, 1)
    assert json.loads(stack.gogh("energy", "--json", "--since", "1h").stdout)["simulated"]


def test_a_job_over_its_memory_ends_as_out_of_memory(stack):
    flags = ["--cpus", "1", "--memory", "100M", "--dataset-size", "2T", "--no-profile"]
    result = stack.gogh("run", "--json", *flags, "python", "-c", HOLDS_300_MB, check=False)
    job = json.loads(result.stdout)
    assert (job["state"], job["end_reason"], len(job["attempts"])) == ("failed", "out_of_memory", 1)
    shown = stack.gogh("show", job["id"]).stdout
    for part in ("100 MB on each node, fixed", "2,048 GB", "1 core, 100 MB of", "opted out"):
        assert part in shown


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no second core count")
def test_a_job_that_prints_its_speed_gets_a_profile(stack):
    script = "while :; do echo speed 50; sleep 0.1; done"
    job = stack.submit(["sh", "-c", script], model="even", progress_pattern=r"speed (?P<rate>\d+)")

    def measured():
        profile = stack.get(f"jobs/{job}/profile/")
        return profile if profile["sensitive"] is not None else None

    profile = wait_for(measured, "its profile", 240, 0.5)
    assert profile["sensitive"] is False
    assert len({point["cpus"] for point in profile["measured"]}) > 1
    assert "Not sensitive to cores" in stack.gogh("show", job).stdout
    assert f" {job}:" in stack.gogh("nodes").stdout
    stack.cancel(job)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["submit", "--gpu-type", "h100", "true"], "--gpu-type: This cluster has no h100"),
        (["submit", "--time", "1h", "true"], "did you mean --time-limit"),
        (["submit", "--rate", "5", "true"], "--rate: Only for a job with --service."),
        (["submit", "--deadline", "2h", "true"], "--deadline: Needs --total-work"),
        (["submit", "--memory", "9000T", "true"], "--memory: It needs 9216000 GB"),
        (["scale", "1"], "Give --rate"),
        (["show", "99999"], "no job 99999"),
    ],
)
def test_a_refusal_is_one_line_in_the_users_own_terms(stack, words, cause):
    result = stack.gogh(*words, check=False)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert cause in line


def test_a_login_is_checked_saved_privately_and_kept_from_other_servers(stack, tmp_path):
    variables = {"HOME": str(tmp_path)}
    saved = tmp_path / ".config/gogh/login.json"
    assert stack.gogh("login", stack.url, input="wrong", env=variables, check=False).returncode
    assert not saved.exists()
    stack.gogh("login", stack.url, input=stack.token + "\n", env=variables)
    assert saved.stat().st_mode & 0o777 == 0o600
    assert json.loads(stack.gogh("nodes", "--json", env=variables).stdout)
    elsewhere = {**variables, "GOGH_URL": f"{stack.url}/another-site"}
    assert "No token for" in stack.gogh("ls", env=elsewhere, check=False).stderr
    stack.gogh("logout", env=variables)
    assert "Not logged in" in stack.gogh("ls", env=variables, check=False).stderr


def test_run_rides_out_a_restart_on_another_port(stack, tmp_path):
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo after"
    with start(stack, "run", "--", "sh", "-c", script) as running:
        try:
            assert running.stdout.readline() == "before\n"
            stack.stop("up")
            (tmp_path / "go").touch()
            stack.start()
            assert running.communicate(timeout=60)[0] == "after\n"
        finally:
            running.kill()
    assert running.returncode == 0
