"""The GPUs' counters under a real agent: through a fake driver library, and on simulated cards."""

import json
import os

import pytest

from gogh_common.protocol import SpeedSource, Throttle
from tests.agent.measure.test_measured_speed import TRUTH, demo
from tests.agent.stand_in import Cluster
from tests.support.fake_nvml import NO_PERMISSION, NOT_READY, NOT_SUPPORTED, FakeNvml

V100_GB_S = 898.048
H100 = {"bus_bits": 5120, "memory_mhz": 2619, "max_memory_mhz": 2619, "memory_utilization": 50}
SLEEPER = "echo $$; exec sleep 100"
BAR = r'for i in $(seq 900); do printf "\r$i/900 [00:01<00:01, 9.00it/s]"; sleep 0.1; done'
CARDS = {
    "plain": {"memory_utilization": 40, "sm_mhz": 1200, "clock_events": 0x4},
    "gpm": {**H100, "gpm": "", "dram_percent": 31.5},
    "gpm refused": {**H100, "gpm": NO_PERMISSION},
    "old driver": {"memory_utilization": 40, "bus_bits": NOT_SUPPORTED, "throttles": 0x48},
    "asleep": {"sm_mhz": 0, "memory_mhz": NOT_READY, "utilization": NOT_SUPPORTED},
    "silent": {"utilization": 95, "memory_utilization": 40},
    "late": {"utilization": 95, "memory_utilization": 40},
    "faint": {"utilization": 30, "memory_utilization": 4},
    "unused": {},
}


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    nvml = FakeNvml(tmp_path_factory.mktemp("driver"))
    for name, fields in CARDS.items():
        nvml.add_card(name, **fields)
    return nvml


@pytest.fixture(scope="module")
def cards(nvml):
    return dict(zip(CARDS, nvml.cards, strict=True))


@pytest.fixture(scope="module")
def node(nvml, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("node"), environment=nvml.environment).running() as node:
        yield node


def reading(node, name):
    return next(gpu for gpu in node.server.reports[-1].gpus if gpu.name == name)


def speed_sample_of(node, key, is_wanted=lambda speed_sample: True):
    def wanted():
        return next(filter(is_wanted, node.server.speed_samples.get(key, [])), None)

    return node.wait(wanted, f"a speed sample of {key}")


def test_clocks_activity_and_throttle_reasons_are_reported(node, cards):
    gpu = reading(node, "plain")
    assert (gpu.sm_clock_mhz, gpu.max_sm_clock_mhz, gpu.memory_clock_mhz) == (1200, 1530, 877)
    assert (gpu.memory_activity_percent, gpu.throttle_reasons) == (40, [Throttle.POWER_LIMIT])
    assert gpu.traffic_gb_s == pytest.approx(0.4 * V100_GB_S)
    cards["plain"].set(memory_mhz=405, clock_events=0x1)
    node.next_report()
    gpu = reading(node, "plain")
    assert (gpu.traffic_gb_s, gpu.throttle_reasons) == (pytest.approx(0.4 * 414.72), [])


def test_gpm_is_preferred_and_never_mixed_with_the_coarser_reading(node, cards):
    node.wait(lambda: reading(node, "gpm").memory_activity_percent == 31.5, "GPM's reading")
    assert reading(node, "gpm").traffic_gb_s == pytest.approx(0.315 * 3352.32)
    assert reading(node, "gpm refused").memory_activity_percent == 50
    for fault in [{"dram_percent": "nan"}, {"dram_percent": NOT_READY}, {"gpm": NOT_READY}]:
        cards["gpm"].set(**fault)
        node.wait(lambda: reading(node, "gpm").memory_activity_percent is None, "no reading")
        cards["gpm"].set(gpm="", dram_percent=20)
        node.wait(lambda: reading(node, "gpm").memory_activity_percent == 20, "a reading again")
    seen = {gpu.memory_activity_percent for one in node.server.reports for gpu in one.gpus[1:2]}
    assert seen == {None, 31.5, 20}


def test_a_reading_that_a_card_lacks_is_unknown_and_harms_no_other(node):
    old, asleep = reading(node, "old driver"), reading(node, "asleep")
    assert (old.traffic_gb_s, old.memory_activity_percent, old.sm_clock_mhz) == (None, 40, 1530)
    assert old.throttle_reasons == [Throttle.TEMPERATURE]
    assert (asleep.sm_clock_mhz, asleep.memory_clock_mhz, asleep.traffic_gb_s) == (None,) * 3
    assert (asleep.power_w, asleep.max_sm_clock_mhz, asleep.problem) == (100, 1530, "")


def test_silent_jobs_get_a_speed_until_they_print_and_an_unused_gpu_is_noticed(
    node, cards, tmp_path
):
    waits = f"while [ ! -e {tmp_path}/go ]; do sleep 0.1; done; {BAR}"
    commands = {"silent": SLEEPER, "late": waits, "faint": SLEEPER, "unused": BAR}
    commands["asleep"] = SLEEPER
    keys = {name: node.submit(line, gpus=[cards[name].uuid]) for name, line in commands.items()}
    cards["silent"].show_processes((int(node.first_line(keys["silent"])), 3, 95))

    counted = speed_sample_of(node, keys["silent"])
    assert (counted.source, counted.unit) == (SpeedSource.COUNTERS, "GB moved")
    assert (counted.throughput, counted.traffic_gb_s) == pytest.approx((0.4 * V100_GB_S,) * 2)
    assert (counted.sm_clock_mhz, counted.power_w) == pytest.approx((1530, 100), rel=0.05)

    early = speed_sample_of(node, keys["late"])
    (tmp_path / "go").touch()
    printed = speed_sample_of(node, keys["late"], lambda speed_sample: speed_sample.unit == "steps")
    assert printed.traffic_gb_s == pytest.approx(0.4 * V100_GB_S)

    node.kill_agent()
    node.start_agent().next_report()
    said = {name: node.server.latest[key] for name, key in keys.items()}
    assert said["late"].withdrawn_series == [early.series] == [-1]
    assert {name: (one.speed_source, one.used_gpu) for name, one in said.items()} == {
        "silent": (SpeedSource.COUNTERS, True),
        "late": (SpeedSource.OUTPUT, True),
        "faint": (None, True),
        "unused": (SpeedSource.OUTPUT, False),
        "asleep": (None, None),
    }
    # Were its first, busy second taken for disuse, a short job would be told that it used no GPU.
    ledgers = json.loads((node.state / "state.json").read_text())["attempts"]
    assert not ledgers[keys["faint"]]["unused_s"]
    assert (said["silent"].work_done, said["silent"].gpu_memory_gb) == (None, 3)


def test_simulated_cards_count_the_demo_workload_and_no_other_command(new_node):
    node = new_node(truth=TRUTH, gpus=5).start_agent()
    silent = [*demo("quick", 10_000), "--silent"]
    keys = [
        node.submit(silent, gpus=[0]),
        node.submit(silent, gpus=[1], power_limit_w=100),
        node.submit(demo("quick", 10_000), gpus=[2]),
        node.submit([*silent, "--loading-ms", 100], gpus=[3]),
    ]
    ordinary = node.submit("sleep 100", gpus=[4])
    full, limited, printing, starved = (speed_sample_of(node, key) for key in keys)
    gb_per_step = printing.traffic_gb_s / 40
    cores = len(os.sched_getaffinity(node.attempt_folder(keys[3]).start.command.pid))
    steps_per_s = [one.throughput / gb_per_step for one in (full, limited, starved)]
    assert steps_per_s == pytest.approx([40, 20, min(40, 10 * cores)])
    assert 0.3 < limited.sm_clock_mhz / full.sm_clock_mhz < 20 / 40
    gpus = node.next_report().gpus
    assert [gpu.throttle_reasons for gpu in gpus[:2]] == [[], [Throttle.POWER_LIMIT]]
    said = node.server.latest[ordinary]
    assert (gpus[4].traffic_gb_s, said.speed_source, said.used_gpu) == (None, None, False)
    assert (said.worked_s, said.idle_s > 1) == (0, True)
    assert all(node.server.latest[key].worked_s > 1 for key in keys)
