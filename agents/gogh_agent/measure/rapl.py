"""Meters the host's processors and memory, from the RAPL counters in Linux's powercap tree."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store.state import HostLedger
from gogh_agent.system import procfs
from gogh_common.protocol import HostEnergy

logger = logging.getLogger(__name__)

POWERCAP = Path("/sys/class/powercap")
CPUINFO = Path("/proc/cpuinfo")

# Two ways to the same counters, the better first. AMD's go by Intel's name too.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_IMPOSSIBLE_POWER_W = 1000
_SHORTEST_SAMPLE_S = 0.5
_SEARCH_INTERVAL_S = 60.0


class _NoReadingError(Exception):
    """Says why, for the node's page."""


class _Domain(NamedTuple):
    counter: Path
    range_uj: int


class HostMeter:
    """A sample counts only if every RAPL domain was read, so totals always cover the same parts."""

    def __init__(
        self, ledger: HostLedger, simulated: bool, root: Path = POWERCAP, cpuinfo: Path = CPUINFO
    ) -> None:
        self._ledger = ledger
        self._simulated = simulated
        self._root = root
        self._cpuinfo = cpuinfo
        self._domains: dict[str, _Domain] = {}
        self._search_at_s = -math.inf
        self._problem = "it has not been read yet"

    def report(self) -> HostEnergy:
        if self._simulated:
            return HostEnergy(problem="its GPUs are simulated, and its host is not")
        return HostEnergy(self._ledger.energy_uj // 1000, self._ledger.unmetered_s, self._problem)

    def sample(self, now_s: float) -> None:
        ledger = self._ledger
        elapsed_s = 0.0 if ledger.sampled_s is None else now_s - ledger.sampled_s
        is_too_soon = ledger.sampled_s is not None and 0 <= elapsed_s < _SHORTEST_SAMPLE_S
        if self._simulated or is_too_soon:
            return
        counters_uj: dict[str, int] = {}
        try:
            counters_uj = self._read(now_s)
            if counters_uj == ledger.counters_uj:
                raise _NoReadingError("its RAPL counters stand still, as in a virtual machine")
        except _NoReadingError as error:
            grown_uj = None
            self._note_problem(str(error))
        else:
            grown_uj = self._growth_uj(counters_uj, elapsed_s)
            self._note_problem("")
        if grown_uj is None:
            ledger.unmetered_s += max(0.0, elapsed_s)
        else:
            ledger.energy_uj += grown_uj
        ledger.sampled_s, ledger.counters_uj = now_s, counters_uj

    def _read(self, now_s: float) -> dict[str, int]:
        if now_s >= self._search_at_s:
            self._search_at_s, self._domains = now_s + _SEARCH_INTERVAL_S, {}
            self._domains = _find_domains(self._root, _dies_share_a_counter(self._cpuinfo))
        if not self._domains:
            raise _NoReadingError(self._problem)
        return {name: _number(domain.counter) for name, domain in self._domains.items()}

    def _growth_uj(self, counters_uj: dict[str, int], elapsed_s: float) -> int | None:
        """None if a counter was reset, or had the time to wrap around more than once."""
        before_uj = self._ledger.counters_uj
        if counters_uj.keys() != before_uj.keys():
            return None
        most_uj = 1e6 * _IMPOSSIBLE_POWER_W * elapsed_s
        total_uj = 0
        for name, domain in self._domains.items():
            grown_uj = counters_uj[name] - before_uj[name]
            if grown_uj < 0:
                grown_uj += domain.range_uj
            if not 0 <= grown_uj <= most_uj < domain.range_uj:
                return None
            total_uj += grown_uj
        return total_uj

    def _note_problem(self, problem: str) -> None:
        if problem != self._problem and problem:
            logger.info("The host's energy is not metered: %s", problem)
        elif problem != self._problem:
            logger.info("The host's energy is metered from %s", ", ".join(self._domains))
        self._problem = problem


def _find_domains(root: Path, dies_share_a_counter: bool) -> dict[str, _Domain]:
    """Packages and their DRAM. A package includes `core` and `uncore`, and `psys` includes it."""
    zones: dict[str, Path] = {}
    for control_type in _CONTROL_TYPES:
        for zone in sorted(root.glob(f"{control_type}:*")):
            name = _name(zone)
            if name == "dram":
                name = f"{_name(zone.with_name(zone.name.rpartition(':')[0]))}/dram"
            if dies_share_a_counter:
                name = re.sub(r"-die-\d+", "", name)
            if name.startswith("package-"):
                zones.setdefault(name, zone)
    if not zones:
        raise _NoReadingError(f"{root} has no RAPL package: no such processor, or no driver")
    return {
        name: _Domain(zone / "energy_uj", _number(zone / "max_energy_range_uj"))
        for name, zone in zones.items()
    }


def _dies_share_a_counter(cpuinfo: Path) -> bool:
    """AMD's count for the whole package, although some kernels list it once for each die."""
    try:
        with cpuinfo.open("rb") as file:
            return bool(re.search(rb"AuthenticAMD|HygonGenuine", file.read(4096)))
    except OSError:
        return False


def _name(zone: Path) -> str:
    """Empty where a container hides the zone behind its link."""
    return procfs.read(zone / "name").decode(errors="replace").strip()


def _number(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except PermissionError:
        raise _NoReadingError(f"its agent may not read {path}, which usually takes root") from None
    except OSError as error:
        raise _NoReadingError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise _NoReadingError(f"{path} does not hold a number") from None
