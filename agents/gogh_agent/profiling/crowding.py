"""Notices a probe whose cores were taken by processes from outside GOGH.

The windows around it cannot show that, since they run on other cores.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from gogh_agent.host import tree

_TAKEN = 0.15
_IDLE = 0.1
# A job that uses less of one core than this is not held back by its cores.
_BUSY = 0.5


class Ticks(NamedTuple):
    """Some cores' time, their idle time, and the job's time."""

    whole: int
    idle: int
    own: int


def is_crowded(before: Ticks, after: Ticks, cores: int) -> bool:
    whole, idle, own = (late - early for early, late in zip(before, after))
    is_hungry = idle < _IDLE * whole and own > _BUSY * whole / cores
    return is_hungry and whole - idle - own > _TAKEN * whole


class Crowding:
    def __init__(self) -> None:
        self._first: Ticks | None = None

    def check(self, root_pid: int, probe_cores: Collection[int]) -> bool:
        """Over the probe so far. A call with no cores ends it."""
        if not probe_cores:
            self._first = None
            return False
        names = {f"cpu{core}".encode() for core in probe_cores}
        rows = (line.split(None, 9) for line in tree.read("/proc/stat").splitlines())
        times = [list(map(int, row[1:9])) for row in rows if row and row[0] in names]
        idle = sum(sum(row[3:5]) for row in times)
        now = Ticks(sum(map(sum, times)), idle, tree.Tree(root_pid).cpu_ticks())
        self._first = self._first or now
        return is_crowded(self._first, now, len(probe_cores))
