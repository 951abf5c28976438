"""An ordinary training script goes through the whole loop, on both stacks."""

import csv
import json
import re
import statistics
from pathlib import Path

import pytest

from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).parents[2]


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
    assert first["measured_throughput"] == pytest.approx(statistics.median(printed_rates), rel=0.5)
    (first_attempt,) = first["attempts"]
    assert first_attempt["forecasts"][0]["source"] == "prior"

    rows = list(csv.DictReader(stack.server("catalog", "export").stdout.splitlines()))
    assert {(row["model"], row["gpu_type"], row["source"]) for row in rows} == {
        ("train.py", first_attempt["gpu_type"], "simulated")
    }

    second, _ = run_example(stack)
    (second_attempt,) = second["attempts"]
    forecast = second_attempt["forecasts"][0]
    assert forecast["source"] in ("measured", "p2")
    _, outlook = stack.request("POST", "estimate/", {"model": "train.py", "batch_size": 32})
    by_type = {row["gpu_type"]: row for row in outlook["gpu_types"]}
    assert by_type[first_attempt["gpu_type"]]["source"] == "measured"
    if second_attempt["gpu_type"] == first_attempt["gpu_type"]:
        assert forecast["throughput"] == pytest.approx(first["measured_throughput"], rel=0.35)
        assert "measured" in second_attempt["placement_reason"]

    energy = json.loads(stack.gogh("energy", "--json").stdout)
    assert energy["jobs_energy_j"] == pytest.approx(first["energy_j"] + second["energy_j"])
    assert energy["idle_energy_j"] > 0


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
    stack.request("POST", f"jobs/{job_id}/cancel/")
    assert stack.wait_for_state(job_id)["state"] == "cancelled"
    assert not Path(f"/proc/{pid}").exists()


def test_web_processes_load_neither_torch_nor_the_solver(stack):
    assert stack.request("POST", "estimate/", {"model": "anything"})[0] == 200
    web_pids = stack.descendants_running(b"gunicorn")
    assert len(web_pids) >= 2
    for pid in web_pids:
        assert not re.search(rb"libtorch|highspy", Path(f"/proc/{pid}/maps").read_bytes())
