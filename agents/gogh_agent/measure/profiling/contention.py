"""Notices a probe whose cores were taken by processes from outside GOGH.

The windows around it cannot show that, since they run on other cores.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from gogh_agent.system import process_tree, procfs

_TAKEN = 0.15
_IDLE = 0.1
# A job that runs or waits to run for less than this of its time is not held back by its cores.
_BUSY = 0.5


class Ticks(NamedTuple):
    """Total and idle time of some cores, and the job's time running and waiting to run."""

    whole: int
    idle: int
    own: int
    waited: int


def is_crowded(before: Ticks, after: Ticks, cores: int) -> bool:
    whole, idle, own, waited = (late - early for early, late in zip(before, after))
    is_hungry = idle < _IDLE * whole and own + max(0, waited) > _BUSY * whole / cores
    return is_hungry and whole - idle - own > _TAKEN * whole


class Contention:
    def __init__(self) -> None:
        self._first: Ticks | None = None

    def check(self, root_pid: int, probe_cores: Collection[int]) -> bool:
        """Whether the probe's cores have been contended so far. A call with no cores resets it."""
        if not probe_cores:
            self._first = None
            return False
        names = {f"cpu{core}".encode() for core in probe_cores}
        rows = (line.split(None, 9) for line in procfs.read("/proc/stat").splitlines())
        times = [list(map(int, row[1:9])) for row in rows if row and row[0] in names]
        idle = sum(sum(row[3:5]) for row in times)
        job = process_tree.Tree(root_pid)
        now = Ticks(sum(map(sum, times)), idle, job.cpu_ticks(), job.waited_ticks())
        self._first = self._first or now
        return is_crowded(self._first, now, len(probe_cores))
