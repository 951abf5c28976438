"""Judges whether the processes on a GPU that none of its jobs started really use it.

A desktop stays on its GPU for good, and must not keep jobs off it. Someone's training must.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from gogh_agent.devices import ownership
from gogh_agent.devices.backend import GpuProcess
from gogh_agent.system import processes
from gogh_common.protocol import GpuReport

# A process that holds this much has work loaded, and may go on with it at any moment.
_LOADED_COMPUTE_GB = 1.0
_LOADED_GRAPHICS_SHARE = 0.25
# Utilisation is averaged over this time, so that moving a window does not count as use.
_AVERAGED_S = 10.0
_BUSY_PERCENT, _QUIET_PERCENT = 25.0, 10.0
# Their memory is reported in steps, so that a GPU's size does not change with every window.
_MEMORY_STEP_GB = 0.25
_MOST_NAMED = 3


class ForeignUse:
    """Follows the foreign use of one GPU from sample to sample."""

    def __init__(self) -> None:
        self._mean_percent = 0.0
        self._is_busy = False
        self._memory_gb = 0.0
        self._updated_s = -math.inf
        self._names: dict[int, str] = {}

    def update(
        self,
        gpu: GpuReport,
        others: Sequence[GpuProcess],
        job_ids: Mapping[int, int],
        is_held: bool,
        now_s: float,
    ) -> GpuReport:
        """Fills in the report. `job_ids` are by pid, for the processes of other GPUs' jobs."""
        if not others:
            self._is_busy, self._memory_gb, self._updated_s = False, 0.0, -math.inf
            return gpu
        percent = ownership.utilization_percent(others)
        if percent is None and not is_held:
            percent = gpu.utilization_percent
        self._average(percent or 0.0, now_s)
        loaded = [process for process in others if _is_loaded(process, gpu)]
        held_gb = ownership.memory_gb(others) or 0.0
        if abs(held_gb - self._memory_gb) > 0.75 * _MEMORY_STEP_GB:
            self._memory_gb = _MEMORY_STEP_GB * round(held_gb / _MEMORY_STEP_GB)
        busy = [process for process in others if self._is_busy and process.utilization_percent]
        chief = loaded or busy or others
        return dataclasses.replace(
            gpu,
            foreign_processes=len(chief) if loaded or self._is_busy else 0,
            foreign_names=self._named(chief, job_ids),
            foreign_memory_gb=self._memory_gb,
        )

    def _average(self, percent: float, now_s: float) -> None:
        kept = math.exp((self._updated_s - now_s) / _AVERAGED_S)
        self._mean_percent = kept * self._mean_percent + (1 - kept) * percent
        self._updated_s = now_s
        self._is_busy = self._mean_percent >= (_QUIET_PERCENT if self._is_busy else _BUSY_PERCENT)

    def _named(self, among: Sequence[GpuProcess], job_ids: Mapping[int, int]) -> str:
        largest = sorted(among, key=lambda process: -(process.memory_gb or 0.0))[:_MOST_NAMED]
        pids = sorted(process.pid for process in largest)
        self._names = {pid: self._names.get(pid) or _name(pid, job_ids.get(pid)) for pid in pids}
        more = len(among) - len(pids)
        return ", ".join(self._names.values()) + (f" and {more} more" if more else "")


def _is_loaded(process: GpuProcess, gpu: GpuReport) -> bool:
    if process.is_graphics:
        loaded_gb = _LOADED_GRAPHICS_SHARE * (gpu.memory_total_gb or math.inf)
        return (process.memory_gb or 0.0) >= loaded_gb
    return gpu.is_exclusive or process.memory_gb is None or process.memory_gb >= _LOADED_COMPUTE_GB


def _name(pid: int, job_id: int | None) -> str:
    if job_id is not None:
        return f"job {job_id} (pid {pid}), which was given other GPUs"
    program = next(iter(processes.programs(pid)), "").encode(errors="replace").decode()
    return f"{program or 'a process'} (pid {pid})"
