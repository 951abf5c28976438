"""Jobs go through the whole loop, with real agents, on both stacks."""

import csv
import hashlib
import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest

from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).parents[2]
NET_CATALOG = """model,batch_size,gpu_type,throughput,power_limit_w,power_w
net,0,v100,20,,245
net,0,v100,19,150,148
net,0,k80,2,,140
"""
SAVES_WHEN_WARNED = """
cd "$GOGH_CHECKPOINT_DIR"
[ -e state ] && exec cat state
trap 'echo saved by attempt $GOGH_ATTEMPT >state; exit 1' USR1
echo working
while :; do sleep 0.1; done
"""
# Rank 0 listens on the master port, and rank 1 calls it there.
MEETS_ITS_PEER = """
import os, socket, time
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["NODE_RANK"] == "0":
    socket.create_server(master).accept()
else:
    while socket.socket().connect_ex(master):
        time.sleep(0.05)
print("rank", os.environ["NODE_RANK"], "of", os.environ["WORLD_SIZE"], "GPUs")
"""


def run_example(stack):
    command = ["python", "examples/train.py", "--batch-size", "32", "--epochs", "2"]
    result = stack.gogh("run", "--json", "--", *command, cwd=CHECKOUT)
    return json.loads(result.stdout), result.stderr


def test_a_training_script_is_measured_and_its_second_run_is_placed_by_that(stack):
    assert "gogh" not in (CHECKOUT / "examples/train.py").read_text().partition('"""\n')[2].lower()
    first, log = run_example(stack)
    assert (first["state"], first["exit_code"]) == ("succeeded", 0)
    assert (first["model"], first["batch_size"]) == ("train.py", 32)
    assert first["energy_j"] > 0
    assert first["simulated"]
    printed_rates = [float(rate) for rate in re.findall(r"[Ee]poch[^\r\n]*?([\d.]+)it/s", log)]
    # On a busy machine the printed rates include long stalls, which the measurement leaves out,
    # and miss the pauses between epochs, which it does not.
    assert 0.8 * min(printed_rates) <= first["measured_throughput"] <= 1.5 * max(printed_rates)
    (first_attempt,) = first["attempts"]
    assert first_attempt["forecasts"][0]["source"] == "prior"

    rows = list(csv.DictReader(stack.server("catalog", "export").stdout.splitlines()))
    assert {(row["model"], row["gpu_type"], row["source"]) for row in rows} == {
        ("train.py", first_attempt["gpu_type"], "simulated")
    }
    # Ask now: on a busy machine, a second run can differ enough in speed to become a new variant.
    _, outlook = stack.request("POST", "estimate/", {"model": "train.py", "batch_size": 32})
    by_type = {row["gpu_type"]: row for row in outlook["gpu_types"]}
    # GOGH may choose a power limit that the first run did not reach.
    assert by_type[first_attempt["gpu_type"]]["source"] in ("measured", "p2")

    second, _ = run_example(stack)
    (second_attempt,) = second["attempts"]
    forecast = second_attempt["forecasts"][0]
    assert forecast["source"] in ("measured", "p2")
    if second_attempt["gpu_type"] == first_attempt["gpu_type"]:
        assert 0.4 < forecast["throughput"] / first["measured_throughput"] < 2.5
        # A power limit that it has not yet had is estimated from the first run.
        assert re.search("measured|earlier runs", second_attempt["placement_reason"])

    energy = json.loads(stack.gogh("energy", "--json").stdout)
    assert energy["jobs_energy_j"] == pytest.approx(first["energy_j"] + second["energy_j"])
    assert energy["idle_energy_j"] > 0


def test_a_shell_and_commands_in_it_pass_through_the_server(stack):
    """In the cluster form, a tunnel's two ends often reach different web processes."""
    with Terminal(stack, "shell") as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        for _ in range(4):
            assert (
                stack.gogh("exec", job_id, "--", "printenv", "GOGH_JOB_ID").stdout == f"{job_id}\n"
            )
        shell.sendline("exit 3")
        assert shell.exit_code() == 3


def test_bad_requests_get_a_reason_and_the_queue_moves_on(stack):
    no_program = stack.submit(["no-such-program"])
    no_directory = stack.submit(["true"], directory="/no/such/directory")
    too_many = stack.request("POST", "jobs/", {"command": ["true"], "gpus": 99})
    malformed = stack.request("POST", "jobs/", b'{"command": [')
    good = stack.submit(["sh", "-c", "touch here && echo $CUDA_VISIBLE_DEVICES/$GOGH_CPUS"])

    assert too_many[0] == 400 and "the most that it could get is 2" in too_many[1]["detail"]
    assert malformed[0] == 400 and "JSON" in malformed[1]["detail"]
    for job_id, cause in [(no_program, "no-such-program"), (no_directory, "/no/such/directory")]:
        job = stack.wait_for_state(job_id)
        assert (job["state"], job["end_reason"]) == ("failed", "could_not_start")
        assert cause in job["reason"]
    assert stack.wait_for_state(good)["state"] == "succeeded"
    assert re.fullmatch(r"[0-3]/[1-9]\d*\n", stack.log(good))


def test_cancelling_ends_the_processes(stack):
    job_id = stack.submit(["sh", "-c", "echo $$; exec sleep 300"])
    pid = int(wait_for(lambda: stack.log(job_id), "the job's first line"))
    assert stack.cancel(job_id)["state"] == "cancelled"
    assert not Path(f"/proc/{pid}").exists()


def test_an_array_runs_in_a_snapshot_that_later_edits_do_not_reach(stack, tmp_path):
    weights = os.urandom(9 * 2**20)  # more than one request's body may hold
    (tmp_path / "weights").write_bytes(weights)
    (tmp_path / "job.sh").write_text("sha256sum <weights")
    flags = ["--snapshot", "--hold", "--array", "0-1"]
    array = int(stack.gogh("submit", *flags, "job.sh", cwd=tmp_path).stdout)
    (tmp_path / "job.sh").write_text("echo edited")
    (tmp_path / "weights").unlink()
    stack.gogh("release", array)
    for task in (array, array + 1):
        assert stack.wait_for_state(task)["state"] == "succeeded"
        assert stack.log(task).split()[0] == hashlib.sha256(weights).hexdigest()


def test_web_processes_load_neither_torch_nor_the_solver(stack):
    assert stack.request("POST", "estimate/", {"model": "anything"})[0] == 200
    web_pids = stack.descendants_running(b"gunicorn")
    assert len(web_pids) >= 2
    for pid in web_pids:
        assert not re.search(rb"libtorch|highspy", Path(f"/proc/{pid}/maps").read_bytes())


@pytest.fixture(scope="module")
def net(stack):
    """The fields of a job whose speeds and watts the Catalog knows."""
    (stack.home / "net.csv").write_text(NET_CATALOG)
    stack.server("catalog", "import", stack.home / "net.csv")
    return {"model": "net"}


def test_limits_are_set_and_restored_and_a_job_moves_with_its_checkpoint(stack, net, tmp_path):
    def lowered():
        gpus = [gpu for node in stack.get("nodes/")["results"] for gpu in node["gpus"]]
        return [gpu for gpu in gpus if gpu["power_limit_w"] < gpu["default_power_limit_w"]]

    blockers = [stack.submit(["sleep", "300"], gpu_types=["v100"], **net) for _ in range(2)]
    wait_for(lambda: len(lowered()) == 2, "both V100s' limits to be lowered")
    movable = {"checkpointable": True, "checkpoint_signal": "USR1", "directory": str(tmp_path)}
    job_id = stack.submit(["sh", "-c", SAVES_WHEN_WARNED], total_work=1e6, **movable, **net)
    wait_for(lambda: stack.log(job_id), "the job to start on a K80")
    stack.age_attempts()
    for blocker in blockers:
        stack.cancel(blocker)

    job = stack.wait_for_state(job_id)
    runs = [(attempt["gpu_type"], attempt["end_reason"]) for attempt in job["attempts"]]
    assert runs == [("k80", "moved"), ("v100", "completed")]
    wait_for(lambda: stack.log(job_id) == "saved by attempt 1\n", "the checkpoint to be read")
    wait_for(lambda: not lowered(), "the limits to be restored")


def test_a_service_is_scaled_by_its_rate(stack, net):
    def serving_from(count):
        def answer():
            endpoints = stack.get(f"jobs/{job_id}/")["endpoints"]
            for endpoint in endpoints:
                with socket.socket() as caller:
                    if caller.connect_ex((endpoint["host"], endpoint["port"])):
                        return False
            return len(endpoints) == count

        wait_for(answer, f"{count} replicas to answer")

    def end_reasons():
        return sorted(attempt["end_reason"] for attempt in stack.get(f"jobs/{job_id}/")["attempts"])

    server = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $GOGH_PORT"
    scale = {"service": True, "required_rate": 10, "max_replicas": 2}
    job_id = stack.submit(["sh", "-c", server], **scale, **net)
    serving_from(1)
    for rate, replicas in [(30, 2), (10, 1)]:
        assert stack.request("PATCH", f"jobs/{job_id}/", {"required_rate": rate})[0] == 200
        serving_from(replicas)
    wait_for(lambda: "retired" in end_reasons(), "the spare replica to be gone")
    stack.cancel(job_id)
    assert end_reasons() == ["cancelled", "retired"]


def test_the_parts_of_a_gang_meet_across_two_nodes(stack):
    """It comes last, since it adds a node."""
    stack.add_simulated_node("node-b", "v100=2")
    job_id = stack.submit([sys.executable, "-c", MEETS_ITS_PEER], gpus=4, max_nodes=2)
    job = stack.wait_for_state(job_id)
    assert job["state"] == "succeeded", job["reason"]
    assert len({gpu["node"] for gpu in job["attempts"][0]["gpus"]}) == 2
    assert [stack.log(job_id, rank) for rank in (0, 1)] == [
        "rank 0 of 4 GPUs\n",
        "rank 1 of 4 GPUs\n",
    ]
