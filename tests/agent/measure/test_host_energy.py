"""The host's energy, from a made-up powercap tree."""

import json
from pathlib import Path

import pytest

from gogh_agent.measure.rapl import HostMeter
from gogh_agent.store.state import HostLedger, State, StateDirectory
from gogh_agent.system import atomic_files
from gogh_agent.system.processes import Boot, current_boot
from gogh_common.protocol import HostEnergy

RANGE_UJ = 262_143_328_850
SERVER = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "uncore",
    "intel-rapl:0:2": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:1:0": "dram",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
    "intel-rapl-mmio:0:0": "dram",
}
DIES = {"intel-rapl:0": "package-0-die-0", "intel-rapl:1": "package-0-die-1"}


class Powercap:
    """As sysfs has it: zones within zones, and a link to each from the class's folder."""

    def __init__(self, folder, zones, vendor="GenuineIntel", start_uj=1_000_000):
        self.root, self.cpuinfo = folder / "class", folder / "cpuinfo"
        self.root.mkdir()
        self.cpuinfo.write_text(f"processor\t: 0\nvendor_id\t: {vendor}\n")
        for zone, name in zones.items():
            parts = zone.split(":")
            path = folder.joinpath(*(":".join(parts[: end + 1]) for end in range(len(parts))))
            path.mkdir(parents=True)
            (path / "name").write_text(f"{name}\n")
            (path / "energy_uj").write_text(f"{start_uj}\n")
            (path / "max_energy_range_uj").write_text(f"{RANGE_UJ}\n")
            (self.root / zone).symlink_to(path)

    def use(self, energy_j):
        """In every zone."""
        for counter in self.root.glob("*/energy_uj"):
            counter.write_text(f"{(int(counter.read_text()) + energy_j * 10**6) % RANGE_UJ}\n")

    def meter(self, ledger=None, simulated=False, at_s=0.0):
        meter = HostMeter(ledger or HostLedger(), simulated, self.root, self.cpuinfo)
        meter.sample(at_s)
        return meter


@pytest.mark.parametrize(
    ("zones", "vendor", "domains"),
    [
        (SERVER, "GenuineIntel", 4),
        ({"intel-rapl-mmio:0": "package-0", "intel-rapl:0": "psys"}, "GenuineIntel", 1),
        (DIES, "GenuineIntel", 2),
        (DIES, "AuthenticAMD", 1),
    ],
)
def test_each_package_and_its_memory_count_once(tmp_path, zones, vendor, domains):
    tree = Powercap(tmp_path, zones, vendor)
    meter = tree.meter()
    tree.use(100)
    meter.sample(1.0)
    assert meter.report() == HostEnergy(domains * 100_000)


def test_a_counter_wraps_around_and_a_reset_one_leaves_a_gap(tmp_path):
    tree = Powercap(tmp_path, {"intel-rapl:0": "package-0"}, start_uj=RANGE_UJ - 5)
    meter = tree.meter()
    tree.use(100)
    meter.sample(1.0)
    assert meter.report() == HostEnergy(100_000)
    (tree.root / "intel-rapl:0/energy_uj").write_text("7\n")
    meter.sample(3.0)
    assert meter.report() == HostEnergy(100_000, 2.0)


@pytest.mark.parametrize(
    ("away_s", "rebooted", "expected"),
    [(30, False, (8000, 0)), (3600, False, (4000, 3600)), (30, True, (4000, 30))],
)
def test_the_total_survives_a_restart_and_a_doubtful_time_is_a_gap(
    tmp_path, away_s, rebooted, expected
):
    tree, state = Powercap(tmp_path, SERVER), State("id", current_boot())
    meter = tree.meter(state.host, at_s=-11.0)
    tree.use(1)
    meter.sample(-10.0)
    if rebooted:
        state.boot = Boot("an earlier boot", state.boot.unix_s)
    (tmp_path / "state").mkdir()
    atomic_files.save(tmp_path / "state/state.json", state)

    tree.use(1)
    report = tree.meter(StateDirectory(tmp_path / "state").state.host, at_s=away_s - 10).report()
    assert (report.energy_mj, report.unmetered_s) == pytest.approx(expected, abs=0.1)


def test_state_from_before_host_energy_opens(tmp_path):
    older = {"format": 1, "state_id": "id", "boot": vars(current_boot()), "sequence": 4}
    (tmp_path / "state.json").write_text(json.dumps(older))
    state = StateDirectory(tmp_path).state
    assert (state.sequence, state.host) == (4, HostLedger())


def test_one_unreadable_domain_stops_the_count_until_it_can_be_read(tmp_path, monkeypatch):
    tree, read_bytes = Powercap(tmp_path, SERVER), Path.read_bytes

    def as_an_ordinary_user(path):
        if path == tree.root / "intel-rapl:1/energy_uj":
            raise PermissionError
        return read_bytes(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", as_an_ordinary_user)
        meter = tree.meter()
        tree.use(1)
        meter.sample(1.0)
    assert meter.report().problem.endswith("intel-rapl:1/energy_uj, which usually takes root")
    for now_s in (2.0, 3.0):
        tree.use(1)
        meter.sample(now_s)
    assert meter.report() == HostEnergy(4000, 2.0)


@pytest.mark.parametrize(
    ("zones", "counter", "why"),
    [
        ({}, None, "has no RAPL package"),
        ({"intel-rapl:0": "psys"}, None, "has no RAPL package"),
        (SERVER, None, "stand still"),
        (SERVER, "\xff", "does not hold a number"),
    ],
)
def test_the_node_says_why_it_has_no_reading(tmp_path, zones, counter, why):
    tree = Powercap(tmp_path, zones)
    meter = tree.meter()
    if counter:
        (tree.root / "intel-rapl:0/energy_uj").write_text(counter)
    meter.sample(1.0)
    assert why in meter.report().problem
    assert (meter.report().energy_mj, meter.report().unmetered_s) == (0, 1.0)


def test_a_real_host_is_never_metered_beside_simulated_gpus(tmp_path, node):
    tree, ledger = Powercap(tmp_path, SERVER), HostLedger()
    meter = tree.meter(ledger, simulated=True)
    tree.use(100)
    meter.sample(1.0)
    assert ledger == HostLedger()
    assert node.next_report().host_energy == meter.report()
    assert "simulated" in meter.report().problem
