"""submitit, Hydra's launcher and Lightning, unmodified, take GOGH for Slurm.

They run side by side on one site, with Slurm's commands first on the user's PATH.
"""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.needs import variable
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(600)

# As in fit_on_slurm.sh and fit_on_slurm.py.
SIGNAL_S, STEPS = 90, 600
SPARE_S = 6
SWEEP = ["python", "launched.py", "--multirun", "hydra/launcher=submitit_slurm", "seed=3,5"]
REQUEUES_ITSELF = """#!/bin/bash
echo "run ${SLURM_RESTART_COUNT:-0}"
test -n "$SLURM_RESTART_COUNT" || scontrol requeue "$SLURM_JOB_ID"
"""


def through_two_limits(stack, run, folder):
    """Its limit is lowered once it trains, so that a slow start cannot use that up."""
    job_id = int(run("sbatch", "--parsable", "fit_on_slurm.sh"))

    def trains():
        job = stack.get(f"jobs/{job_id}/")
        assert not job["ended_at"], stack.log(job_id)
        return (folder / "steps").exists() and job

    job = wait_for(trains, "Lightning to train", 240, 0.5)
    ran_s = time.time() - datetime.fromisoformat(job["started_at"]).timestamp()
    run("gogh", "update", job_id, "--time-limit", f"{ran_s + SPARE_S + SIGNAL_S:.0f}s")
    return stack.wait_for_state(job_id, timeout_s=400)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    programs = Path(variable("GOGH_TEST_PROGRAMS", "a virtual environment with requirements.txt"))
    home = tmp_path_factory.mktemp("slurm")
    folder = Path(shutil.copytree(Path(__file__).with_name("programs"), home / "programs"))
    with EmbeddedStack(home / "site", "--idle", "--gpus", "v100=16") as stack:
        # A power limit would give the jobs time back, and so put off their signals.
        assert stack.request("PATCH", "policy/", {"power_limits": False})[0] == 200
        first = [stack.gogh("slurm-path").stdout.strip(), str(programs.absolute() / "bin")]
        path = os.pathsep.join([*first, stack.environment["PATH"]])
        shell = {"env": {**stack.environment, "PATH": path}, "cwd": folder}

        def run(*command, **options):
            return stack.run(*command, **shell, **options).stdout

        with ThreadPoolExecutor() as threads:
            yield SimpleNamespace(
                stack=stack,
                folder=folder,
                run=run,
                lightning=threads.submit(through_two_limits, stack, run, folder),
                submitit=threads.submit(lambda: json.loads(run("python", "with_submitit.py"))),
                hydra=threads.submit(run, *SWEEP),
            )


def end_reasons(job):
    return [attempt["end_reason"] for attempt in job["attempts"]]


def test_a_script_that_requeues_itself_and_exits_runs_once_more(lab):
    job_id = int(lab.run("sbatch", "--parsable", input=REQUEUES_ITSELF))
    assert end_reasons(lab.stack.wait_for_state(job_id)) == ["requeued", "completed"]
    lines = (lab.folder / f"slurm-{job_id}.out").read_text().splitlines()
    assert [line for line in lines if line.startswith("run")] == ["run 0", "run 1"]


def test_hydra_launches_a_sweep_as_an_array(lab):
    lab.hydra.result()
    assert [(lab.folder / f"seed-{seed}").read_text() for seed in (3, 5)] == ["0", "1"]


def test_submitit_gets_results_and_failures(lab):
    found = lab.submitit.result()
    assert found["result"] == [2, "COMPLETED"]
    assert "ZeroDivisionError" in found["failure"][0]
    assert found["failure"][1] == "FAILED"
    array = found["tasks"][0][0].partition("_")[0]
    assert found["tasks"] == [[f"{array}_{index}", index + 1] for index in range(3)]
    assert found["cancelled"].startswith("CANCELLED")


def test_submitit_runs_ranks_with_no_gpu_and_submits_from_a_job(lab):
    found = lab.submitit.result()
    assert found["ranks"] == [["slurm", 0, 2, ""], ["slurm", 1, 2, ""]]
    assert found["nested"] == 0.25


def test_submitit_checkpoints_and_requeues_at_the_limit(lab):
    found = lab.submitit.result()
    results = [*(result for _, result in found["resumed"]), found["signalled"]]
    assert [(name, restarts) for name, _, restarts in results] == [
        (name, "1") for name in ("alone", "first", "second", "signalled")
    ]
    job = lab.stack.wait_for_state(found["resumed"][0][0])
    assert end_reasons(job) == ["requeued", "completed"]
    assert (
        "Sending USR2: the time limit is in"
        in lab.stack.get(f"jobs/{job['id']}/log/?attempt=1")["text"]
    )
    assert "timed-out and not checkpointable" in found["too_slow"]


def test_lightning_requeues_itself_through_two_time_limits_to_the_end(lab):
    job = lab.lightning.result()
    assert end_reasons(job) == ["requeued", "requeued", "completed"], lab.stack.log(job["id"])
    taken = [
        tuple(map(int, line.split())) for line in (lab.folder / "steps").read_text().splitlines()
    ]
    firsts = [next(step for its_run, step in taken if its_run == run) for run in range(3)]
    assert 0 == firsts[0] < firsts[1] < firsts[2]
    assert {step for _, step in taken} == set(range(STEPS))
    output = (lab.folder / f"logs/fit-{job['id']}.out").read_text()
    assert (output.count("Requeued SLURM job"), output.count("Restored all states")) == (2, 2)
