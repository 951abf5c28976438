"""Enforces one job's share of cores, memory and storage, and samples what it uses.

This runs in the supervisor, so limits hold and probes end even while the agent is down.
"""

from __future__ import annotations

import contextlib
import math
import operator
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.system import cgroup, priority
from gogh_agent.system.host_usage import GB, Share, Usage
from gogh_agent.system.memory import CacheBound, MemoryWatch, with_margin
from gogh_agent.system.process_tree import Tree

# A command that has only just begun shows nothing, and may be over before it is worth a look.
_FIRST_LOOK_S = 0.25
_LOOK_S = 1.0
_LONGEST_LOOK_S = 5.0
_LOOK_CPU_SHARE = 0.002
_BOUND_S = 0.25
# Between vfork and exec a child shows all of its parent's memory, so one reading is no proof.
_SECOND_LOOK_S = 0.2
_MAPS_S = 20.0
_LEAST_STORAGE_MB_S = 1.0
# Of one core. A job that uses less, and is not waiting for more, is asleep.
_LEAST_BUSY_SHARE = 0.1


class Enforcer:
    """`memory_overrun` describes how the job exceeded its stated memory limit, once it has."""

    def __init__(self, emit: Callable[[Usage], None]) -> None:
        self.memory_overrun = ""
        self.due_s = 0.0
        self._emit = emit
        self._cgroup: cgroup.Cgroup | None = None
        self._bound = CacheBound()
        self._watch = MemoryWatch()
        self._launch: Launch | None = None
        self._usage = Usage(0.0, Share())
        self._cores: frozenset[int] = frozenset()
        self._former_cores: frozenset[int] = frozenset()
        self._look_at_s = self._maps_at_s = 0.0
        self._ceiling_bytes = 0
        self._was_over = False
        self._counts = self._lost = [0, 0, 0]
        self._has_fallen = False
        self._yields = False
        self._cpu_s = 0.0

    def begin(self, launch: Launch) -> None:
        if launch.cgroup is not None:
            with contextlib.suppress(OSError):
                self._cgroup = cgroup.Cgroup(launch.cgroup)
        self._apply(launch, time.monotonic())
        self._launch, self.due_s = launch, time.monotonic() + _FIRST_LOOK_S

    def enter(self) -> None:
        """A child that calls this before it drops root is within the job's share."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, allowed & self._cores or allowed)
        if self._cgroup is not None:
            self._cgroup.join()
        if self._launch is not None and self._launch.borrows:
            priority.volunteer_for_oom_kill()

    def has_cgroup_for(self, pid: int) -> bool:
        """If the process is not in the cgroup, enforcement falls back to affinity."""
        if self._cgroup is not None and not self._cgroup.holds(pid):
            self._cgroup = None
        return self._cgroup is not None

    def update(self, launch: Launch) -> None:
        now_s = time.monotonic()
        if now_s < self.due_s and launch is self._launch:
            return
        self._launch = launch
        share = self._apply(launch, now_s)
        has_changed = (share, launch.yields) != (self._usage.share, self._yields)
        if now_s >= self._look_at_s or has_changed:
            self._look(launch, share)
        self.due_s = min(self._look_at_s, launch.probe_until_s if share.probe else math.inf)
        if share.memory_gb is not None:
            self.due_s = min(self.due_s, now_s + _BOUND_S)

    def close(self, launch: Launch) -> None:
        """Call when no process is left."""
        self._ask_the_kernel(_bytes(launch.assignment.memory_limit_gb) or math.inf)
        if launch.cgroup is not None:
            cgroup.remove(launch.cgroup.path)

    def _apply(self, launch: Launch, now_s: float) -> Share:
        is_probe = bool(launch.probe_cores) and now_s < launch.probe_until_s
        cores = frozenset(launch.probe_cores if is_probe else launch.cores)
        if cores != self._cores:
            if self._cgroup is not None:
                self._cgroup.set_cores(cores)
            # In a cpuset too: a thread's own affinity would keep it off the cores that are new.
            if self._launch is not None:  # Before that, there is no process to look for.
                Tree(os.getpid()).pin(cores, every=True)
            self._former_cores, self._cores = self._cores, cores
        storage_mb_s = launch.assignment.storage_mb_s
        cap_mb_s = max(storage_mb_s, _LEAST_STORAGE_MB_S) if storage_mb_s else None
        if self._cgroup is None or not self._cgroup.cap_reading(cap_mb_s):
            cap_mb_s = None
        cpus = None if launch.shares_cores else len(cores)
        return Share(cpus, self._bound_memory(launch, now_s), cap_mb_s, is_probe)

    def _bound_memory(self, launch: Launch, now_s: float) -> float | None:
        memory = self._cgroup.memory() if self._cgroup else None
        if self._cgroup is None or memory is None:
            return None
        share_bytes = _bytes(launch.assignment.memory_gb)
        limit_bytes = _bytes(launch.assignment.memory_limit_gb)
        lasting_bytes = bound_bytes = ceiling_bytes = None
        if share_bytes:
            lasting_bytes, bound_bytes = self._bound.follow(share_bytes, memory, now_s)
        if limit_bytes:
            # Catches growth between samples. It bounds cache too, so it is at least the share.
            ceiling_bytes = self._ceiling_bytes = max(with_margin(limit_bytes), share_bytes or 0)
        held_to = [
            lasting_bytes if self._cgroup.bound_cache(bound_bytes) else None,
            ceiling_bytes if self._cgroup.set_ceiling(ceiling_bytes) else None,
        ]
        least_bytes = min(filter(None, held_to), default=None)
        if least_bytes is None:
            return None
        return launch.assignment.memory_gb if least_bytes == share_bytes else least_bytes / GB

    def _look(self, launch: Launch, share: Share) -> None:
        limit_bytes = _bytes(launch.assignment.memory_limit_gb) or math.inf
        now_s, began_s = time.monotonic(), time.process_time()
        tree = Tree(os.getpid())
        if self._former_cores or not (self._cgroup and self._cgroup.set_cores(self._cores)):
            # A thread that was made during a change may have been missed.
            tree.pin(self._cores, self._former_cores)
            if share == self._usage.share:
                self._former_cores = frozenset()
        if launch.yields or self._yields:
            # At every look, since each new session starts at the usual priority.
            path = Path(launch.cgroup.path) if launch.cgroup else None
            priority.set_idle(tree, path, launch.yields)
            self._yields = launch.yields
        is_asked = launch.assignment.interactive or not launch.assignment.gpu_uuids
        wants_cpu = is_asked and self._wants_cpu(tree, now_s)
        read_bytes, written_bytes, disk_bytes = self._count(tree)
        cost_s = time.process_time() - began_s
        memory = self._cgroup.memory() if self._cgroup else None
        held_bytes = memory[0] if memory else self._watch.held_bytes(tree, limit_bytes, now_s)
        mapped_bytes = self._usage.mapped_bytes
        if now_s >= self._maps_at_s:
            mapped_bytes = max(mapped_bytes, tree.mapped_bytes())
            self._maps_at_s = now_s + _MAPS_S
        # The lower of two readings in a row, since one may be inflated by a vfork.
        sure_bytes = min(held_bytes, self._usage.held_bytes or 0)
        peak_bytes = max(sure_bytes, self._usage.peak_bytes or 0)
        is_over = held_bytes > limit_bytes
        if is_over and self._was_over:
            peak_bytes = max(peak_bytes, held_bytes)
            self.memory_overrun = self.memory_overrun or _describe(
                f"{held_bytes / GB:.2f}", limit_bytes
            )
        self._was_over = is_over
        self._ask_the_kernel(limit_bytes)
        self._usage = Usage(
            now_s,
            share,
            len(tree.threads),
            held_bytes,
            peak_bytes or None,
            memory.cache_bytes if memory else None,
            mapped_bytes,
            read_bytes,
            written_bytes,
            disk_bytes,
            wants_cpu,
        )
        self._emit(self._usage)
        wait_s = min(max(_LOOK_S, cost_s / _LOOK_CPU_SHARE), _LONGEST_LOOK_S)
        if limit_bytes < math.inf:
            wait_s = _SECOND_LOOK_S if is_over else _LOOK_S
        self._look_at_s = now_s + wait_s

    def _wants_cpu(self, tree: Tree, now_s: float) -> bool:
        before_s = self._cpu_s
        self._cpu_s = tree.cpu_ticks() / os.sysconf("SC_CLK_TCK") - time.process_time()
        is_busy = self._cpu_s - before_s > _LEAST_BUSY_SHARE * max(
            _LOOK_S, now_s - self._usage.time_s
        )
        return is_busy or tree.is_runnable()

    def _ask_the_kernel(self, limit_bytes: float) -> None:
        if limit_bytes < math.inf and self._cgroup and self._cgroup.was_killed_at_ceiling():
            held_gb = f"about {self._ceiling_bytes / GB:.2f}"
            self.memory_overrun = self.memory_overrun or _describe(held_gb, limit_bytes)

    def _count(self, tree: Tree) -> Sequence[int | None]:
        """I/O totals that never fall, though an exiting process's counts vanish from /proc."""
        counts = tree.traffic_bytes()
        if counts is None:
            return None, None, None
        # A process is missed for one sample as it ends, or for good if nothing waits for it.
        has_fallen = counts[0] + self._lost[0] < self._counts[0]
        if has_fallen and self._has_fallen:
            self._lost = [max(0, known - count) for known, count in zip(self._counts, counts)]
        self._has_fallen = has_fallen
        self._counts = list(map(max, self._counts, map(operator.add, counts, self._lost)))
        return self._counts


def _bytes(size_gb: float | None) -> int | None:
    return int(min(size_gb, GB) * GB) if size_gb and size_gb > 0 else None


def _describe(held_gb: str, limit_bytes: float) -> str:
    return f"it held {held_gb} GB of memory, over its limit of {round(limit_bytes / GB, 3):g} GB"
