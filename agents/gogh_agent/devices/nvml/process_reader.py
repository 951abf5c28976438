"""Reads from NVML which processes are on a GPU, with their memory and utilisation."""

from __future__ import annotations

from typing import Any

import pynvml

from gogh_agent.devices.backend import GpuProcess
from gogh_agent.devices.nvml.counters import GIB, read
from gogh_agent.system import processes

# What a pid reads as where it is really a memory figure of nothing, or of "not available".
_NO_PIDS = (0, 2**32 - 1)
_MPS_SERVER = "nvidia-cuda-mps"
_UTILIZATION_HOLDS_S = 2.0


class ProcessReader:
    """Reads those of one GPU."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._stamp_us = 0
        self._read_s = 0.0
        self._by_pid: dict[int, float] | None = None

    def read(self, now_s: float) -> tuple[GpuProcess, ...]:
        graphics_gb = self._list("nvmlDeviceGetGraphicsRunningProcesses")
        compute_gb = self._list("nvmlDeviceGetMPSComputeRunningProcesses")
        compute_gb.update(self._list("nvmlDeviceGetComputeRunningProcesses"))
        memory_gb = {**graphics_gb, **compute_gb}
        pids = [pid for pid in memory_gb if not _is_mps_server(pid)]
        # One process alone has the whole draw, whatever its utilisation.
        by_pid = self._utilization_by_pid(now_s) if len(pids) > 1 else None
        return tuple(
            GpuProcess(
                pid,
                memory_gb[pid],
                None if by_pid is None else by_pid.get(pid, 0.0),
                is_graphics=pid not in compute_gb,
            )
            for pid in pids
        )

    def _list(self, function_name: str) -> dict[int, float | None]:
        """Memory by pid.

        Drivers before 510 have only the second version of these functions. The first drivers of the
        535 series fill the third's list with longer entries, which garbles all but the first.
        """
        found = None
        for name in (function_name + "_v3", function_name + "_v2"):
            listed = read(getattr(pynvml, name), self._handle) if hasattr(pynvml, name) else None
            if listed is not None:
                if not any(process.pid in _NO_PIDS for process in listed):
                    found = listed
                    break
                found = listed[:1]
        return {
            process.pid: None if process.usedGpuMemory is None else process.usedGpuMemory / GIB
            for process in found or []
        }

    def _utilization_by_pid(self, now_s: float) -> dict[int, float] | None:
        """NVML lists only the processes that were busy since the stamp, if it has new samples."""
        samples = read(pynvml.nvmlDeviceGetProcessUtilization, self._handle, self._stamp_us)
        samples = [sample for sample in samples or [] if sample.pid and sample.smUtil <= 100]
        if samples:
            samples.sort(key=lambda sample: sample.timeStamp)
            self._by_pid = {sample.pid: float(sample.smUtil) for sample in samples}
            self._stamp_us, self._read_s = samples[-1].timeStamp, now_s
        elif now_s - self._read_s > _UTILIZATION_HOLDS_S:
            self._by_pid = None
        return self._by_pid


def _is_mps_server(pid: int) -> bool:
    status = processes.status(pid)
    return status is not None and status.name == _MPS_SERVER
