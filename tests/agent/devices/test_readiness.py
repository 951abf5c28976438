"""A GPU on which CUDA cannot start is not offered, and a job that it fails is not blamed."""

import pytest

from gogh_agent.devices.nvml import readiness
from gogh_common.protocol import Outcome
from tests.support.fake_nvml import CUDA_NOT_READY, GPU_IS_LOST, FakeNvml
from tests.support.waiting import wait_for

IN_PROGRESS, COMPLETED, FAILED = "2 0", "3 0", "3 999"


@pytest.fixture
def nvml(tmp_path):
    return FakeNvml(tmp_path)


def problems(report):
    return [gpu.problem for gpu in report.gpus]


def test_a_card_is_offered_only_if_cuda_starts_whatever_its_fabric_says(nvml, new_node):
    nvml.add_card(cuda=CUDA_NOT_READY)
    nvml.add_card(fabric=IN_PROGRESS)
    node = new_node(environment=nvml.environment).start_agent()
    unready, working = problems(node.server.reports[0])
    assert "error 802" in unready and "Fabric Manager" in unready
    assert working == ""


def test_without_cudas_library_the_fabrics_state_decides(nvml, new_node):
    nvml.cuda_library.unlink()
    for state in ({"fabric": IN_PROGRESS}, {"fabric_v2": IN_PROGRESS}, {"fabric_v2": FAILED}):
        nvml.add_card(**state)
    nvml.add_card(fabric_v2=COMPLETED)
    nvml.add_card()
    node = new_node(environment=nvml.environment).start_agent()
    assert ["fabric" in each for each in problems(node.server.reports[0])] == [1, 1, 1, 0, 0]
    nvml.cards[0].set(fabric=COMPLETED)
    nvml.cards[0].raise_xids(63)  # or the check would come up to 10 seconds later
    assert problems(node.next_report())[0] == ""


def test_a_failed_trial_is_repeated_until_cuda_starts(nvml, monkeypatch):
    card = nvml.add_card(cuda=CUDA_NOT_READY)
    monkeypatch.setenv("LD_LIBRARY_PATH", nvml.environment["LD_LIBRARY_PATH"])
    trial = readiness.CudaTrial(card.uuid)
    trial.ask(0.0)
    wait_for(lambda: trial.update(1.0, True) or "802" in trial.problem, "the first trial")
    card.set(cuda="")
    wait_for(lambda: trial.update(30.0, True) or not trial.problem, "the second trial")
    assert trial.tried_s == 30.0


def test_a_failure_is_the_nodes_only_if_its_gpu_does_not_work(nvml, new_node):
    healthy, updated, lost, faulty = (nvml.add_card() for _ in range(4))
    node = new_node(environment=nvml.environment).start_agent()

    def ending(card, command):
        return node.run(f"cd {card.folder}; {command}", gpus=[card.uuid]).ending

    assert ending(healthy, "exit 1").outcome == Outcome.EXITED
    told = ending(healthy, "echo 'Error 802: system not yet initialized'; exit 1")
    assert (told.outcome, told.exit_code) == (Outcome.NODE_FAULT, 1)
    for card, breakage, cause in [
        (updated, "echo error 803 > cuda", "GPU 1: CUDA cannot start (error 803)"),
        (lost, f"echo {GPU_IS_LOST} > memory_mib", "GPU 2: it has fallen off the bus"),
        (faulty, "echo 48 >> xids", "GPU 3: Xid 48"),
    ]:
        failed = ending(card, f"{breakage}; exit 3")
        assert (failed.outcome, failed.exit_code) == (Outcome.NODE_FAULT, 3)
        assert failed.detail.startswith(cause)
    # No report has the failure without the problem, so the server places nothing more there.
    first = next(one for one in node.server.reports if "error 803" in repr(one.attempts))
    assert "803" in problems(first)[1]

    assert ending(healthy, "echo error 999 > cuda").outcome == Outcome.EXITED
    node.wait(lambda: "999" in problems(node.server.reports[-1])[0], "the card to be tried")
