"""A workload's input rate, by the share of the host that it has.

A job runs at the lesser of this and of what its GPUs can do, so one profile serves every GPU type.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.catalog import DEFAULT_UNIT
from scheduler.estimates import Estimate
from scheduler.hosts.shares import Share

# Points (x, y), by rising x.
Curve = tuple[tuple[float, float], ...]

MEMORY_MB_S = 10_000.0
# Where more cores stopped helping, the pipeline is taken to have had this much in hand.
HEADROOM = 1.1
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """Cores, memory and speeds are per GPU. What is empty or None was not measured.

    `by_cores` ends at the fewest cores that reached the best speed seen. The profile `is_sensitive`
    if fewer cost more than 10%, and `is_open` if the best speed seen may itself have been limited
    by the host.

    `by_memory` has the speeds to which memory was measured to limit it, and ends at the least
    memory that did not. `held_gb` is the memory that is not cache. A unit of work reads `read_mb`
    of a data set of `dataset_gb`, and `misses` is the part of that which comes from storage, by GB
    of cache on the node: a straight line, bent to pass through what was measured.
    """

    unit: str = DEFAULT_UNIT
    by_cores: Curve = ()
    is_sensitive: bool = False
    is_open: bool = False
    best_seen: float = 0.0
    by_memory: Curve = ()
    held_gb: float | None = None
    dataset_gb: float | None = None
    read_mb: float = 0.0
    misses: Curve = ()

    def input_rate(self, share: Share, gpus: int = 1) -> float:
        """The input rate, in units of work per second, that one node's share gives its `gpus`."""
        per_gpu = min(self._by_cores(share.cpus / gpus), self._by_memory(share.memory_gb / gpus))
        if not (self.misses and share.storage_mb_s):
            return per_gpu * gpus
        missed = self._missed(share.memory_gb, gpus)
        reading_s = self.read_mb * ((1 - missed) / MEMORY_MB_S + missed / share.storage_mb_s)
        return min(per_gpu * gpus, 1 / reading_s)

    def input_rate_in_step(self, shares: Sequence[Share], gpus: int) -> float:
        """The input rate of a job with a share of each of its nodes. The slowest part sets it."""
        nodes = len(shares)
        return nodes * min(self.input_rate(share, gpus // nodes) for share in shares)

    def cores_for(self, speed: float, gpus: int = 1) -> int | None:
        """The fewest cores that allow this speed. Above the best speed seen, it is estimated."""
        if not self.by_cores:
            return None
        knee, peak = self.by_cores[-1]
        if speed / gpus > peak * HEADROOM:
            return math.ceil(knee * speed / (peak * HEADROOM) - _ROUNDING)
        return math.ceil(gpus * _x_reaching(self.by_cores, speed / gpus) - _ROUNDING)

    def measured_memory_for(self, speed: float, gpus: int = 1) -> float | None:
        """The least memory that was measured to allow it."""
        return gpus * _x_reaching(self.by_memory, speed / gpus) if self.by_memory else None

    def memory_for(self, speed: float, storage_mb_s: float, gpus: int = 1) -> float | None:
        """The least memory that allows this speed. With no known bandwidth, all data is cached."""
        measured = self.measured_memory_for(speed, gpus)
        if self.held_gb is None or self.dataset_gb is None:
            return measured
        cache_gb = self.dataset_gb
        if self.misses and 0 < storage_mb_s < MEMORY_MB_S:
            spare_s = 1 / (speed * self.read_mb) - 1 / MEMORY_MB_S
            most_missed = spare_s / (1 / storage_mb_s - 1 / MEMORY_MB_S)
            cache_gb = _x_reaching(tuple((gb, -part) for gb, part in self.misses), -most_missed)
        return max(measured or 0.0, gpus * self.held_gb + cache_gb)

    def storage_for(self, speed: float, memory_gb: float, gpus: int = 1) -> float | None:
        """The least bandwidth that allows this speed, in MB/s. Infinite if none would."""
        if not self.misses:
            return 0.0 if self.dataset_gb == 0 else None
        missed = self._missed(memory_gb, gpus)
        spare_s = 1 / (speed * self.read_mb) - (1 - missed) / MEMORY_MB_S
        return missed / spare_s if spare_s > 0 else math.inf

    def _by_cores(self, cpus: float) -> float:
        if not self.by_cores:
            return math.inf
        (fewest, slowest), (knee, peak) = self.by_cores[0], self.by_cores[-1]
        if cpus >= knee:
            return peak * HEADROOM * cpus / knee if self.is_sensitive else math.inf
        speed = slowest * cpus / fewest if cpus < fewest else _y_at(self.by_cores, cpus)
        # A slight dip on a slow GPU is no ceiling for a faster one.
        return speed if self.is_sensitive else speed * max(1.0, self.best_seen / peak)

    def _by_memory(self, memory_gb: float) -> float:
        if len(self.by_memory) < 2 or memory_gb >= self.by_memory[-1][0] * (1 - _ROUNDING):
            return math.inf
        return _y_at(self.by_memory, memory_gb)

    def _missed(self, memory_gb: float, gpus: int) -> float:
        return _y_at(self.misses, memory_gb - gpus * (self.held_gb or 0.0))


def starved_power_w(power_w: float, idle_power_w: float, duty: float) -> float:
    """Modelled: a GPU that works for `duty` of the time draws idle power while it waits."""
    return min(power_w, idle_power_w + (power_w - idle_power_w) * duty)


def starved(estimate: Estimate, input_rate: float, idle_power_w: float) -> Estimate:
    """What to expect of a GPU at this input rate. The most that it may draw stays the same."""
    if estimate.high <= input_rate:
        return estimate
    duty = min(1.0, input_rate / estimate.throughput)
    return Estimate(
        min(estimate.throughput, input_rate),
        min(estimate.low, input_rate),
        input_rate,
        starved_power_w(estimate.power_w, idle_power_w, duty),
        starved_power_w(estimate.power_low_w, idle_power_w, duty),
        estimate.power_high_w,
        estimate.source,
        estimate.fit_probability,
        estimate.unit,
    )


def _y_at(curve: Curve, x: float) -> float:
    """Linear between the points, and flat outside them."""
    above = bisect_left(curve, (x, -math.inf))
    if above == 0 or above == len(curve):
        return curve[-1 if above else 0][1]
    (x0, y0), (x1, y1) = curve[above - 1], curve[above]
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)


def _x_reaching(curve: Curve, y: float) -> float:
    """The least x, between the first point and the last, at which a rising curve reaches y."""
    x0, y0 = curve[0]
    if y <= y0:
        return x0
    for x1, y1 in curve[1:]:
        if y <= y1:
            return x0 + (x1 - x0) * (y - y0) / (y1 - y0)
        x0, y0 = x1, y1
    return x0
