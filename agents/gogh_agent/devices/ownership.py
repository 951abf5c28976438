"""Decides which of the processes on a GPU belong to which attempts, and which are foreign."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gogh_agent.devices.backend import GpuProcess
from gogh_agent.system import processes
from gogh_agent.system.processes import Process

# The kernel gives its first pid namespace this fixed inode number.
_HOST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class Owners:
    by_attempt: dict[str, list[GpuProcess]]
    foreign: list[GpuProcess]
    unmapped: list[GpuProcess]


@functools.cache
def sees_host_pids() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
    except OSError:
        return False


def find_owners(
    on_gpu: Sequence[GpuProcess],
    supervisors: Mapping[str, Process | None],
    is_held: bool,
    known_foreign: set[int],
) -> Owners:
    """`supervisors` has an entry for each attempt on the node, whichever GPUs it holds.

    A driver gives the host's pids, which mean nothing inside a container. So on a GPU that is held,
    a process is foreign only if it was so before, or if its pid can be looked up and pids are
    known to be comparable.
    """
    keys = {supervisor: key for key, supervisor in supervisors.items()}
    by_attempt: dict[str, list[GpuProcess]] = {}
    foreign, strangers, unmapped = [], [], []
    for process in on_gpu:
        lineage = processes.lineage(process.pid) if keys else ()
        owner = next((keys[link.process] for link in lineage if link.process in keys), None)
        if owner is not None:
            by_attempt.setdefault(owner, []).append(process)
        elif process.pid in known_foreign or not is_held:
            foreign.append(process)
        elif (status := processes.status(process.pid)) and not status.dead:
            strangers.append(process)
        else:
            unmapped.append(process)
    if sees_host_pids() or by_attempt:
        return Owners(by_attempt, foreign + strangers, unmapped)
    return Owners(by_attempt, foreign, unmapped + strangers)


def utilization_percent(owned: Sequence[GpuProcess]) -> float | None:
    return _total([process.utilization_percent for process in owned])


def memory_gb(owned: Sequence[GpuProcess]) -> float | None:
    return _total([process.memory_gb for process in owned])


def _total(readings: list[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return sum(known) if known else None
