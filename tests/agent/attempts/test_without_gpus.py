"""Jobs with no GPU give way to the others, and a node may have no GPU at all."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gogh_agent.system import core_placement, procfs
from gogh_agent.system.core_placement import CoreRequest, Topology
from gogh_common.protocol import Outcome
from tests.support.needs import missing
from tests.support.waiting import wait_for

CORES = sorted(os.sched_getaffinity(0))[:2]
SLEEPER = "echo $$; exec sleep 100"


def test_cores_are_lent_free_ones_first_and_probed_ones_last():
    topology = Topology(range(8), {core: core % 4 for core in range(8)})

    def lent(*counts):
        requests = {str(key): CoreRequest(count) for key, count in enumerate(counts)}
        return list(core_placement.lend(requests, {0, 1, 5}, {2, 6}, topology).values())

    assert lent(2) == [[3, 7]]
    assert lent(2, 1) in ([[3, 7], [4]], [[3, 4], [7]])
    assert lent(6) == [[0, 1, 3, 4, 5, 7]]
    assert lent(99, 1)[0] == list(range(8))


def test_it_moves_off_a_gpu_jobs_cores_and_yields_once_there_are_no_others(new_node):
    if len(CORES) < 2:
        missing("the machine has one core")
    node = new_node()
    node.spawn_options = {"preexec_fn": lambda: os.sched_setaffinity(0, CORES)}
    node.start_agent()

    def started(command=SLEEPER, **options):
        key = node.submit(command, **options)
        return key, int(node.first_line(key))

    def is_idle(pid):
        nice = procfs.read(f"/proc/{pid}/autogroup").split()[-1:]
        return os.sched_getscheduler(pid) == os.SCHED_IDLE and nice in ([], [b"19"])

    _, borrower = started(f"setsid sh -c '{SLEEPER}' & wait", gpus=())
    assert os.sched_getaffinity(borrower) == {CORES[0]}
    assert Path(f"/proc/{borrower}/oom_score_adj").read_text() == "1000\n"
    _, first = started(gpus=(0,))
    assert os.sched_getaffinity(first) == {CORES[0]}
    wait_for(lambda: os.sched_getaffinity(borrower) == {CORES[1]}, "it to move")
    assert not is_idle(borrower)

    key, second = started(gpus=(1,))
    assert os.sched_getaffinity(second) == {CORES[1]}
    wait_for(lambda: is_idle(borrower), "it to yield")
    assert not node.attempt_folder(key).read_launch().shares_cores
    assert os.sched_getscheduler(second) == os.SCHED_OTHER
    assert procfs.read(f"/proc/{second}/oom_score_adj") != b"1000\n"
    if os.geteuid() == 0:
        node.cancel(key)
        wait_for(lambda: os.sched_getscheduler(borrower) == os.SCHED_OTHER, "its priority back")


def test_a_node_with_no_gpus_runs_jobs_and_counts_their_work_on_cores(new_node):
    node = new_node(environment={})
    node.command.append("--no-gpus")
    node.start_agent()
    assert node.next_report().gpus == []
    busy, asleep = node.submit("while :; do :; done", gpus=()), node.submit(SLEEPER, gpus=())
    node.wait(lambda: getattr(node.server.latest.get(busy), "worked_s", 0) > 0.5, "it to work")
    node.cancel(busy)
    node.wait(lambda: node.server.latest[asleep].idle_s > 1, "the other to idle")
    assert node.server.latest[asleep].used_gpu is None

    says = "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"; echo 'RuntimeError: CUDA out of memory.'"
    attempt = node.run(f"{says}; exit 1", gpus=(), environment={"CUDA_VISIBLE_DEVICES": "0"})
    assert (node.first_line(attempt.key), attempt.ending.outcome) == ("[]", Outcome.EXITED)


@pytest.mark.parametrize("command", ["doctor", "unit"])
def test_doctor_and_unit_take_a_machine_with_no_gpus(command):
    server = ["--server", "http://127.0.0.1:9"] * (command == "unit")
    words = [sys.executable, "-m", "gogh_agent", command, "--no-gpus", *server]
    result = subprocess.run(words, capture_output=True, text=True)
    assert (result.returncode, "--no-gpus" in result.stdout) == (0, True), result.stderr
