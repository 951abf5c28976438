"""One job's cgroup."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gogh_agent.system import procfs
from gogh_agent.system.host_usage import MB

CPUSET, MEMORY, IO = "cpuset", "memory", "io"

# Shared memory is on the anonymous lists, and locked memory only on the unevictable one.
_HELD = ("active_anon", "inactive_anon", "unevictable", "sock")
_KERNEL = ("kernel_stack", "pagetables", "slab_unreclaimable")


@dataclass(frozen=True)
class CgroupPlan:
    """Where a job's cgroup goes. `devices` are the disks to cap, as MAJOR:MINOR.

    One that `confines` is made by the agent, with a filter that hides other jobs' GPUs. The job's
    variables then number its GPUs from 0, so it must run in that very cgroup or not at all.
    """

    path: str
    controllers: list[str]
    devices: list[str] = field(default_factory=list)
    confines: bool = False


class Memory(NamedTuple):
    held_bytes: int
    cache_bytes: int


class Cgroup:
    """Each setter returns whether the kernel accepted the value, which needs its controller."""

    def __init__(self, plan: CgroupPlan) -> None:
        self._plan = plan
        self._path = Path(plan.path)
        self._ending = os.fsencode(f"/{self._path.name}\n")
        self._written: dict[tuple[str, str], str] = {}
        if not plan.confines:
            self._path.mkdir(mode=0o755, exist_ok=True)

    def join(self) -> None:
        """For the command's process, between fork and exec. `holds` tells whether it worked."""
        try:
            (self._path / "cgroup.procs").write_text(str(os.getpid()))
        except OSError:
            if self._plan.confines:
                raise

    def holds(self, pid: int) -> bool:
        is_listed = str(pid).encode() in procfs.read(self._path / "cgroup.procs").split()
        # One that has already ended is not listed.
        return is_listed or procfs.read(f"/proc/{pid}/cgroup").endswith(self._ending)

    def set_cores(self, cores: Iterable[int]) -> bool:
        return self._set(CPUSET, "cpus", ",".join(map(str, sorted(cores))))

    def cap_reading(self, storage_mb_s: float | None) -> bool:
        cap = f"rbps={'max' if storage_mb_s is None else round(storage_mb_s * MB)}"
        taken = [self._set(IO, "max", f"{one} {cap}", one) for one in self._plan.devices]
        return bool(taken) and all(taken)

    def bound_cache(self, total_bytes: int | None) -> bool:
        """Past this the kernel drops the job's cache. It kills nothing, and swaps nothing out."""
        if total_bytes is not None:
            self._set(MEMORY, "swap.max", "0")
        taken = self._set(MEMORY, "high", "max" if total_bytes is None else str(total_bytes))
        if total_bytes is None:
            self._set(MEMORY, "swap.max", "max")
        return taken

    def set_ceiling(self, total_bytes: int | None) -> bool:
        """Past this the kernel kills."""
        return self._set(MEMORY, "max", "max" if total_bytes is None else str(total_bytes))

    def memory(self) -> Memory | None:
        sizes = (
            procfs.figures(self._path / "memory.stat") if MEMORY in self._plan.controllers else {}
        )
        if "active_anon" not in sizes:
            return None
        kernel_bytes = max(
            sum(sizes.get(name, 0) for name in _KERNEL),
            sizes.get("kernel", 0) - sizes.get("slab_reclaimable", 0),
        )
        held_bytes = kernel_bytes + sum(sizes.get(name, 0) for name in _HELD)
        return Memory(held_bytes, sizes.get("active_file", 0) + sizes.get("inactive_file", 0))

    def was_killed_at_ceiling(self) -> bool:
        events = procfs.figures(self._path / "memory.events")
        return bool(events.get("oom") and events.get("oom_kill"))

    def _set(self, controller: str, name: str, value: str, part: str = "") -> bool:
        if controller not in self._plan.controllers:
            return False
        file_name = f"{controller}.{name}"
        if self._written.get((file_name, part)) != value:
            try:
                (self._path / file_name).write_text(value)
            except OSError:
                return False
            self._written[file_name, part] = value
        return True


def remove(path: str | Path) -> None:
    """With those that the job made inside it. The kernel keeps one that has processes."""
    for folder, _, _ in os.walk(path, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
