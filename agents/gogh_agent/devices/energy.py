"""Meters one GPU, and splits every millijoule between attempts, idle and foreign use."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gogh_agent.devices.backend import GpuSample
from gogh_agent.store.state import GpuLedger
from gogh_common.protocol import GpuReport

# Power readings further apart than this say too little about the time between them.
LONGEST_INTEGRATION_S = 10.0
_IMPOSSIBLE_POWER_W = 3000.0
_COUNTER_LAG_S = 0.25
_HISTORY_SAMPLES = 1200


@dataclass(frozen=True)
class Holder:
    """An attempt that had the GPU from `start_s` to `end_s`."""

    key: str
    start_s: float
    end_s: float
    utilization_percent: float | None = None


@dataclass(frozen=True)
class Foreign:
    processes: int = 0
    utilization_percent: float | None = None


@dataclass(frozen=True)
class Split:
    attempts_mj: dict[str, int]
    idle_mj: int
    foreign_mj: int


class Load(NamedTuple):
    """A GPU's mean readings over some time. The last two are known only while one job had it."""

    power_w: float | None = None
    utilization_percent: float | None = None
    traffic_gb_s: float | None = None
    sm_clock_mhz: float | None = None


def mean_load(weighted: Iterable[tuple[Load, float]]) -> Load:
    """Each reading's mean, over the loads that have it."""
    loads = list(weighted)
    means = []
    for index in range(len(Load._fields)):
        known = [(value, weight) for load, weight in loads if (value := load[index]) is not None]
        total = sum(weight for _, weight in known)
        means.append(sum(value * weight for value, weight in known) / total if total else None)
    return Load(*means)


def split(
    energy_mj: int,
    start_s: float,
    end_s: float,
    holders: Sequence[Holder],
    foreign: Foreign,
    idle_power_w: float | None = None,
) -> Split:
    """Share out a sample's energy: by time, and among those present by utilisation.

    Given `idle_power_w`, the time in which nobody had the GPU is charged no more than that.
    """
    inside_s = {edge for holder in holders for edge in (holder.start_s, holder.end_s)}
    edges_s = [start_s, *sorted(edge for edge in inside_s if start_s < edge < end_s), end_s]
    seconds = [0.0] * (len(holders) + 2)
    idle_slot, foreign_slot = len(holders), len(holders) + 1
    for from_s, until_s in zip(edges_s, edges_s[1:]):
        present = {
            slot: holder.utilization_percent
            for slot, holder in enumerate(holders)
            if holder.start_s <= from_s and until_s <= holder.end_s
        }
        if foreign.processes:
            present[foreign_slot] = foreign.utilization_percent
        for slot, share in _shares(present or {idle_slot: None}).items():
            seconds[slot] += share * (until_s - from_s)
    idle_s, seconds[idle_slot] = seconds[idle_slot], 0.0
    idle_mj = round(energy_mj * idle_s / (end_s - start_s)) if any(seconds) else energy_mj
    if idle_power_w is not None and any(seconds):
        idle_mj = min(idle_mj, round(1000 * idle_power_w * idle_s))
    idle_mj = min(idle_mj, energy_mj)
    parts_mj = apportion(energy_mj - idle_mj, seconds)
    attempts_mj = {holder.key: part_mj for holder, part_mj in zip(holders, parts_mj)}
    return Split(attempts_mj, idle_mj, parts_mj[foreign_slot])


def _shares(utilizations: dict[int, float | None]) -> dict[int, float]:
    known = {slot: value for slot, value in utilizations.items() if value is not None}
    total = sum(known.values())
    if len(known) < len(utilizations) or total <= 0:
        return dict.fromkeys(utilizations, 1 / len(utilizations))
    return {slot: value / total for slot, value in known.items()}


def apportion(amount: int, weights: list[float]) -> list[int]:
    """Whole parts in proportion to the weights, which add up to exactly the amount."""
    total = sum(weights) or 1.0
    parts = [int(amount * (weight / total)) for weight in weights]
    parts[weights.index(max(weights))] += amount - sum(parts)
    return parts


class Meter:
    """At `used_by_others_s` the GPU was last really used by any but the jobs that held it."""

    def __init__(self, ledger: GpuLedger, sample: GpuSample) -> None:
        self.ledger = ledger
        self.least_traffic_gb_s = sample.least_traffic_gb_s
        self.used_by_others_s = -math.inf
        self._sample = sample
        self._history: deque[tuple[float, float, Load]] = deque(maxlen=_HISTORY_SAMPLES)

    def record(
        self, sample: GpuSample, now_s: float, holders: Sequence[Holder], foreign: Foreign
    ) -> dict[str, int]:
        """Account for the time since the last sample. Returns the charges by attempt."""
        self._sample = sample
        if sample.gpu.foreign_processes:
            self.used_by_others_s = now_s
        self.least_traffic_gb_s = sample.least_traffic_gb_s or self.least_traffic_gb_s
        ledger = self.ledger
        since_s = ledger.sampled_s
        if since_s is not None and (now_s <= since_s or self._counter_lags(now_s - since_s)):
            return {}
        energy_mj = None if since_s is None else self._energy_mj(now_s - since_s)
        ledger.sampled_s, ledger.counter_mj = now_s, sample.counter_mj
        ledger.power_w = sample.gpu.power_w
        if since_s is None:
            return {}
        if now_s - since_s <= LONGEST_INTEGRATION_S:
            self._remember_load(energy_mj, since_s, now_s, holders)
        if energy_mj is None:
            ledger.unmetered_s += now_s - since_s
            return {}
        is_free = not sample.gpu.foreign_processes and all(
            holder.end_s < now_s for holder in holders
        )
        if is_free and sample.gpu.power_w is not None:
            ledger.idle_power_w = sample.gpu.power_w
        # Over a long gap, a split by time would book most of an ended job's energy as idle.
        idle_power_w = ledger.idle_power_w if now_s - since_s > LONGEST_INTEGRATION_S else None
        parts = split(energy_mj, since_s, now_s, holders, foreign, idle_power_w)
        ledger.energy_mj += energy_mj
        ledger.idle_mj += parts.idle_mj
        ledger.foreign_mj += parts.foreign_mj
        return parts.attempts_mj

    @property
    def gpu(self) -> GpuReport:
        """The last sample's readings."""
        return self._sample.gpu

    def report(self) -> GpuReport:
        return dataclasses.replace(
            self._sample.gpu,
            energy_mj=self.ledger.energy_mj,
            idle_mj=self.ledger.idle_mj,
            foreign_mj=self.ledger.foreign_mj,
            unmetered_s=self.ledger.unmetered_s,
        )

    def load(self, start_s: float, end_s: float, not_before_s: float) -> Load:
        overlaps = []
        for from_s, until_s, load in reversed(self._history):
            if until_s <= start_s or from_s < not_before_s:
                break
            overlaps.append((load, max(0.0, min(end_s, until_s) - max(start_s, from_s))))
        return mean_load(overlaps)

    def _remember_load(
        self, energy_mj: int | None, since_s: float, now_s: float, holders: Sequence[Holder]
    ) -> None:
        gpu = self._sample.gpu
        load = Load(None if energy_mj is None else energy_mj / 1000 / (now_s - since_s))
        # The other readings are from the sample's end, so they miss a job that has ended.
        if all(holder.end_s >= now_s for holder in holders):
            load = Load(load.power_w, gpu.utilization_percent)
            if len(holders) == 1 and not gpu.foreign_processes:
                load = load._replace(traffic_gb_s=gpu.traffic_gb_s, sm_clock_mhz=gpu.sm_clock_mhz)
        self._history.append((since_s, now_s, load))

    def _counter_lags(self, elapsed_s: float) -> bool:
        """A real counter rises in steps. Waiting for one gives even a short job its energy."""
        counter_mj = self._sample.counter_mj
        unmoved = counter_mj is not None and counter_mj == self.ledger.counter_mj
        return unmoved and elapsed_s < _COUNTER_LAG_S

    def _energy_mj(self, elapsed_s: float) -> int | None:
        before_mj, after_mj = self.ledger.counter_mj, self._sample.counter_mj
        if before_mj is not None and after_mj is not None:
            most_mj = 1000 * _IMPOSSIBLE_POWER_W * (elapsed_s + 1)
            if 0 <= after_mj - before_mj <= most_mj:
                return after_mj - before_mj
        before_w, after_w = self.ledger.power_w, self._sample.gpu.power_w
        if before_w is None or after_w is None or elapsed_s > LONGEST_INTEGRATION_S:
            return None
        return round(1000 * elapsed_s * (before_w + after_w) / 2)
