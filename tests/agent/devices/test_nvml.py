"""The NVML back end, through the real pynvml and a fake driver library."""

import os
import subprocess

import pytest

from gogh_agent.devices import ownership
from gogh_agent.devices.backend import GpuProcess
from gogh_agent.system import processes
from gogh_common.protocol import EnergyMethod, Outcome
from tests.agent.stand_in import Cluster
from tests.support.fake_nvml import (
    GPU_IS_LOST,
    NO_PERMISSION,
    NOT_READY,
    NOT_SUPPORTED,
    RESET_REQUIRED,
    FakeNvml,
)

NO_SUCH_PID = 2**22 + 1
SLEEPER = "echo $$; exec sleep 100"


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    nvml = FakeNvml(tmp_path_factory.mktemp("driver"))
    nvml.add_card(handle=NO_PERMISSION)
    nvml.add_card("last by bus", bus=90, power_w=200, nvlink=1, cores=1)
    nvml.add_card("first by bus", bus=2, nvlink=1, cores=1)
    nvml.add_card("no counter", counter=NOT_SUPPORTED, power_w=60, cores=2, compute_mode=3)
    nvml.add_card("no readings", counter=NOT_SUPPORTED, power_mw=NOT_READY, xids=NOT_SUPPORTED)
    nvml.add_card("partitioned", mig=1, utilization=NOT_SUPPORTED)
    nvml.add_card("lost", memory_mib=GPU_IS_LOST)
    return nvml


@pytest.fixture(scope="module")
def node(nvml, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("node"), environment=nvml.environment).running() as node:
        yield node


@pytest.fixture
def card(node, nvml):
    """The card "last by bus", with no process or job left on it afterwards."""
    yield nvml.cards[1]
    nvml.cards[1].show_processes()
    nvml.cards[1].show_processes(kind="graphics")
    for key in list(node.server.assignments):
        node.cancel(key)
        node.finished(key)


def named(report, name="last by bus"):
    return next(gpu for gpu in report.gpus if gpu.name == name)


def test_a_driver_that_does_not_work_is_a_one_line_error_with_its_remedy(nvml, new_node):
    no_driver = new_node(environment={**nvml.environment, "FAKE_NVML_INIT_ERROR": "9"})
    no_driver.spawn_agent()
    assert no_driver.agent.wait(timeout=60) == 1
    (line,) = no_driver.agent_log().splitlines()
    assert "Driver Not Loaded" in line
    assert "modprobe" in line


def test_gpus_report_their_links_sockets_and_compute_mode(node):
    gpus = node.server.reports[-1].gpus
    assert {gpu.name: gpu.nvlink_peers for gpu in gpus if gpu.nvlink_peers} == {
        "first by bus": [5],
        "last by bus": [0],
    }
    assert [gpu.socket for gpu in gpus] == [0, 1, None, None, None, 0, None]
    assert [gpu.name for gpu in gpus if gpu.is_exclusive] == ["no counter"]


def test_a_shuffled_nvml_order_still_gives_the_right_card(node, nvml):
    for fake, index in [(nvml.cards[2], 0), (nvml.cards[1], 5)]:
        attempt = node.run("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER", gpus=[fake.uuid])
        assert node.log(attempt.key) == f"{index} PCI_BUS_ID\n"
        assert list(attempt.energy_mj) == [fake.uuid]
        assert attempt.energy_mj[fake.uuid] > 0


def test_readings_arrive_in_the_protocols_units(node):
    report = node.server.reports[-1]
    gpu = named(report)
    assert (report.simulated, gpu.gpu_type, gpu.problem) == (False, "", "")
    assert (gpu.power_w, gpu.power_limit_w, gpu.default_power_limit_w) == (200, 300, 300)
    assert (gpu.memory_total_gb, gpu.temperature_c) == (16, 40)
    assert gpu.energy_method == EnergyMethod.COUNTER


def test_power_is_integrated_without_a_counter_and_no_reading_is_unknown(node, nvml):
    attempt = node.run("sleep 0.2", gpus=[nvml.cards[3].uuid, nvml.cards[4].uuid])
    ran_s = attempt.started_ago_s - attempt.ending.ago_s
    assert attempt.energy_mj == {nvml.cards[3].uuid: pytest.approx(60_000 * ran_s, rel=0.02)}
    report = node.server.reports[-1]
    assert named(report, "no counter").energy_method == EnergyMethod.INTEGRATED
    blind = named(report, "no readings")
    assert (blind.energy_method, blind.power_w, blind.energy_mj) == (EnergyMethod.UNKNOWN, None, 0)
    assert blind.unmetered_s > 0
    assert blind.temperature_c == 40


def test_cards_that_jobs_cannot_use_say_why_and_the_rest_report(node):
    report = node.server.reports[-1]
    partitioned = named(report, "partitioned")
    assert "MIG" in partitioned.problem
    assert (partitioned.utilization_percent, partitioned.power_w) == (None, 100)
    assert "fallen off the bus" in named(report, "lost").problem
    assert "Insufficient Permissions" in report.gpus[-1].problem
    assert node.run("true", gpus=[partitioned.uuid]).ending.outcome == Outcome.LAUNCH_FAILED


def test_only_a_hardware_xid_is_a_fault_and_each_is_a_new_one(node, card):
    card.raise_xids(13, 31, 43, 45, 63, 94, 999)
    assert named(node.next_report()).fault == ""
    card.raise_xids(79, 45)
    report = node.next_report()
    assert [gpu.fault for gpu in report.gpus if gpu.fault] == ["Xid 79, it fell off the bus"]
    assert named(node.next_report()).fault_id == named(report).fault_id != ""
    card.raise_xids(79)
    assert named(node.next_report()).fault_id != named(report).fault_id


def test_bad_memory_is_a_problem_until_the_card_says_that_it_is_over(node, card):
    def problem_with(**fields):
        card.set(**fields)
        card.raise_xids(63)  # or the check would come up to 10 seconds later
        return named(node.next_report()).problem

    assert problem_with(ecc=0, retirement_pending=0, remapped="3 1 1 0") == ""
    assert "uncorrected ECC" in problem_with(ecc=2, remapped=NOT_SUPPORTED)
    assert "uncorrected ECC" in problem_with(ecc=NOT_READY)
    assert "retire" in problem_with(ecc=0, retirement_pending=1)
    assert "remap" in problem_with(retirement_pending=0, remapped="0 9 0 1")
    assert "needs a reset" in problem_with(remapped="0 0 0 0", memory_mib=RESET_REQUIRED)
    assert problem_with(memory_mib=16384) == ""
    assert "needs a reset" in problem_with(recovery=1)
    assert "needs a reboot" in problem_with(recovery=2)
    assert "needs a reboot" in problem_with(recovery=NOT_READY)
    assert problem_with(recovery=3) == ""


def test_a_lost_card_does_not_hide_the_xids_of_the_others(node, nvml):
    nvml.cards[2].set(xids=GPU_IS_LOST)
    nvml.cards[3].raise_xids(48)
    assert named(node.next_report(), "no counter").fault.startswith("Xid 48")


def test_an_xid_counts_against_the_card_that_it_names(node, nvml):
    nvml.cards[3].set(xid_subject=5)
    nvml.cards[3].raise_xids(74)
    report = node.next_report()
    assert named(report, "partitioned").fault.startswith("Xid 74")
    assert not named(report, "no counter").fault.startswith("Xid 74")


def test_processes_are_read_whole_from_a_driver_whose_entries_are_longer(node, card):
    card.set(long_entries=1)
    keys = [node.submit(SLEEPER, gpus=[card.uuid]) for _ in range(3)]
    card.show_processes(*[(int(node.first_line(key)), gb, 0) for gb, key in enumerate(keys, 1)])
    node.next_report()
    card.set(long_entries=0)
    assert [node.server.latest[key].peak_gpu_memory_gb for key in keys] == [1, 2, 3]


def test_a_reloaded_driver_gives_neither_a_negative_nor_a_spike(node, card):
    before_mj = named(node.next_report()).energy_mj
    card.restart_counter(0, power_w=200)
    assert 0 < named(node.next_report()).energy_mj - before_mj < 200 * 1000 * 60


def test_foreign_use_is_shown_and_neither_killed_nor_billed_to_a_job(node, card):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        card.show_processes((outsider.pid, None, 90))
        before, after = named(node.next_report()), named(node.next_report())
        assert after.foreign_processes == 1
        assert after.foreign_mj - before.foreign_mj == after.energy_mj - before.energy_mj > 0
        key = node.submit(SLEEPER, gpus=[card.uuid])
        card.show_processes((outsider.pid, None, 90), (int(node.first_line(key)), 1, 10))
        before, after = node.next_report(), node.next_report()
        drawn_mj = named(after).energy_mj - named(before).energy_mj
        foreign_mj = named(after).foreign_mj - named(before).foreign_mj
        assert foreign_mj == pytest.approx(0.9 * drawn_mj, rel=0.01)
        node.cancel(key)
        node.finished(key)
        assert outsider.poll() is None


def test_a_desktop_is_named_and_is_neither_foreign_use_nor_billed(node, card):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as desktop:
        card.show_processes((desktop.pid, 20 / 1024, 0))
        card.show_processes((NO_SUCH_PID, 600 / 1024, 3), kind="graphics")
        before, after = named(node.next_report()), named(node.next_report())
        assert (after.foreign_processes, after.foreign_memory_gb) == (0, 0.5)
        assert after.foreign_names == f"cat (pid {desktop.pid}), a process (pid {NO_SUCH_PID})"
        assert after.idle_mj - before.idle_mj == after.energy_mj - before.energy_mj > 0
        attempt = node.run("sleep 0.2", gpus=[card.uuid])
        assert attempt.energy_mj[card.uuid] > 0
        assert named(node.next_report()).foreign_mj == after.foreign_mj


def test_a_job_on_its_neighbours_card_is_named_there_and_pays_for_its_part(node, nvml, card):
    holder = node.submit(SLEEPER, gpus=[card.uuid])
    trespasser = node.submit(SLEEPER, gpus=[nvml.cards[2].uuid], job_id=77)
    pids = [int(node.first_line(key)) for key in (holder, trespasser)]
    card.show_processes((pids[0], 2, 20), (pids[1], 3, 60))
    before, after = node.next_report(), node.next_report()
    holder_mj, trespasser_mj = (
        later.energy_mj[card.uuid] - earlier.energy_mj[card.uuid]
        for earlier, later in zip(before.attempts, after.attempts, strict=True)
    )
    assert trespasser_mj == pytest.approx(3 * holder_mj, rel=0.01)
    assert holder_mj + trespasser_mj == named(after).energy_mj - named(before).energy_mj
    assert named(after).foreign_processes == 1
    assert named(after).foreign_names.startswith("job 77 ")


def test_no_speed_is_learnt_while_a_stranger_uses_the_card(node, nvml, card):
    card.show_processes((os.getpid(), 4, 90))
    node.next_report()
    steps = "for i in $(seq 70); do echo step $i/70; sleep 0.05; done"
    disturbed, alone = (node.submit(steps, gpus=[one.uuid]) for one in (card, nvml.cards[2]))
    assert node.finished(disturbed).work_done == node.finished(alone).work_done == 70
    assert node.server.speed_samples[alone]
    assert not node.server.speed_samples[disturbed]


def test_a_pid_that_cannot_be_mapped_does_not_make_our_job_foreign(node, card):
    key = node.submit(SLEEPER, gpus=[card.uuid])
    node.first_line(key)
    card.show_processes((NO_SUCH_PID + 2, 5, 100))
    report = node.next_report()
    assert named(report).foreign_processes == 0
    assert node.server.latest[key].peak_gpu_memory_gb == 5


def test_in_a_container_a_host_pid_that_matches_some_local_process_is_not_foreign(monkeypatch):
    monkeypatch.setattr(ownership, "sees_host_pids", lambda: False)
    supervisors = {"job": processes.Process(NO_SUCH_PID, 1)}
    owners = ownership.find_owners([GpuProcess(os.getpid())], supervisors, True, set())
    assert (owners.foreign, owners.unmapped) == ([], [GpuProcess(os.getpid())])


def test_partners_split_the_draw_by_their_utilisation(node, card):
    keys = [node.submit(SLEEPER, gpus=[card.uuid]) for _ in range(2)]
    busy, quiet = (int(node.first_line(key)) for key in keys)
    card.show_processes((busy, 2, 60), (quiet, 3, 20))
    before, after = node.next_report(), node.next_report()
    busy_mj, quiet_mj = (
        later.energy_mj[card.uuid] - earlier.energy_mj[card.uuid]
        for earlier, later in zip(before.attempts, after.attempts, strict=True)
    )
    assert busy_mj == pytest.approx(3 * quiet_mj, rel=0.01)
    assert busy_mj + quiet_mj == named(after).energy_mj - named(before).energy_mj
    assert [attempt.peak_gpu_memory_gb for attempt in after.attempts] == [2, 3]
