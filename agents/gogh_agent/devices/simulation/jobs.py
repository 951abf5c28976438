"""Finds the jobs on the simulated GPUs from the attempts' folders, so it works with no agent."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path

from gogh_agent.devices.simulation.truth import Workload
from gogh_agent.store.attempt_folder import AttemptFolder, attempts_path
from gogh_agent.system import atomic_files, bounded_log, processes
from gogh_agent.system.process_tree import Tree
from gogh_agent.system.processes import Boot, current_boot

# An ordinary command keeps its GPUs busy for this long after it last printed or computed.
_BUSY_S = 10.0
# They draw power for longer than that, as real ones do, and from the command's start.
_POWERED_S = 60.0
# An idle shell or editor also wakes now and then.
_LEAST_CORE_SHARE = 0.2
_SHORTEST_LOOK_S = 1.0


@dataclass(frozen=True)
class WorkloadRecord:
    """What the demo workload writes into its attempt's folder when it begins.

    `loading_s` is one core's time to load a step's input.
    """

    workload: Workload
    time_s: float
    pid: int
    loading_s: float = 0.0

    def most_throughput(self) -> float:
        """What its present cores can load, and 0 once its process is gone."""
        try:
            cores = len(os.sched_getaffinity(self.pid))
        except ProcessLookupError:
            return 0.0
        return cores / self.loading_s if self.loading_s else math.inf


@dataclass(frozen=True)
class Limits:
    """The simulated GPUs' power limits, by UUID. Like real ones, they last until a reboot."""

    boot: Boot
    limits_w: dict[str, float]


class SimulatedJob:
    def __init__(self, folder: AttemptFolder, gpu_uuids: list[str]) -> None:
        self.folder = folder
        self.gpu_uuids = gpu_uuids
        self.record: WorkloadRecord | None = None
        self._record_path = record_path(folder.path)
        self._worked_s = -math.inf
        self._printed_bytes = 0
        self._computed: tuple[float, float] | None = None

    def refresh(self) -> None:
        self.folder.refresh()
        self.record = self.record or atomic_files.load(WorkloadRecord, self._record_path)

    def is_present(self, time_s: float) -> bool:
        started_s, ended_s = self.folder.started_s, self.folder.ended_s
        if started_s is None or started_s < 0:
            return False
        return started_s <= time_s < (math.inf if ended_s is None else ended_s)

    def look_for_work(self, now_s: float) -> None:
        """An ordinary command has no GPU code, so its output and its use of a core stand in."""
        if self.record is not None or not self.is_present(now_s):
            return
        printed_bytes = sum(
            map(bounded_log.size, (self.folder.log_path, self.folder.progress_path))
        )
        if self._has_computed(now_s) or printed_bytes != self._printed_bytes:
            self._worked_s, self._printed_bytes = now_s, printed_bytes

    def _has_computed(self, now_s: float) -> bool:
        supervisor = self.folder.claim.supervisor if self.folder.claim else None
        since_s, before_s = self._computed or (-math.inf, math.inf)
        if supervisor is None or now_s - since_s < _SHORTEST_LOOK_S:
            return False
        ticks = Tree(supervisor.pid).cpu_ticks() - processes.cpu_ticks(supervisor.pid)
        cpu_s = ticks / os.sysconf("SC_CLK_TCK")
        self._computed = now_s, cpu_s
        return cpu_s - before_s > _LEAST_CORE_SHARE * (now_s - since_s)

    def is_busy(self, now_s: float) -> bool:
        return self.record is not None or now_s < self._worked_s + _BUSY_S

    def draws_power(self, time_s: float) -> bool:
        return self.is_present(time_s) and (self.record is not None or time_s < self._rests_s)

    @property
    def _rests_s(self) -> float:
        return max(self._worked_s, self.folder.started_s or 0.0) + _POWERED_S

    def workload(self, time_s: float) -> Workload | None:
        """None for an ordinary command."""
        if self.record is None or time_s < self.record.time_s:
            return None
        return self.record.workload

    def changes_s(self) -> list[float]:
        announced_s = self.record.time_s if self.record else None
        times_s = (self.folder.started_s, announced_s, self._rests_s, self.folder.ended_s)
        return [time_s for time_s in times_s if time_s is not None]


class SimulatedJobs:
    def __init__(self, state_directory: Path) -> None:
        self._attempts_path = attempts_path(state_directory)
        self._known: dict[str, SimulatedJob] = {}

    def read(self) -> list[SimulatedJob]:
        current = {}
        for path in self._attempts_path.iterdir():
            try:
                job = self._known.get(path.name) or _read_job(path)
                if job is not None:
                    job.refresh()
                    current[path.name] = job
            except (atomic_files.AgentError, NotADirectoryError):
                continue
        self._known = current
        return list(current.values())


def _read_job(path: Path) -> SimulatedJob | None:
    folder = AttemptFolder(path)
    launch = folder.read_launch()
    return None if launch is None else SimulatedJob(folder, launch.assignment.gpu_uuids)


def record_path(attempt_path: Path) -> Path:
    return attempt_path / "workload.json"


def read_limits_w(state_directory: Path) -> dict[str, float]:
    try:
        limits = atomic_files.load(Limits, _limits_path(state_directory))
    except atomic_files.AgentError:  # It is not flushed to disk, so a power cut can leave it empty.
        return {}
    return limits.limits_w if limits and limits.boot.is_current() else {}


def save_limits_w(state_directory: Path, limits_w: dict[str, float]) -> None:
    atomic_files.save(
        _limits_path(state_directory), Limits(current_boot(), limits_w), durable=False
    )


def _limits_path(state_directory: Path) -> Path:
    return state_directory / "simulated-limits.json"


def simulation_path(state_directory: Path) -> Path:
    return state_directory / "simulation.json"
