"""Chooses a free card, and reads it through NVML independently of the agent. It only reads."""

import itertools
import statistics
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pynvml

from gogh_agent.devices.nvml.counters import read
from gogh_common.protocol import UNUSED_PERCENT, GpuReport, Report

# In a container, other people's processes may not be listed, but their memory shows.
MOST_USED_GB = 1.5
SAMPLE_S = 0.05


class RunError(Exception):
    """The benchmark cannot go on. Says why."""


def choose(before: Report, latest: Report, visible: Collection[str] | None) -> GpuReport:
    """The first free card of those that torch sees."""
    # A card that the driver has just woken can read as busy once.
    was_busy = {gpu.uuid for gpu in before.gpus if _is_busy(gpu)}
    reasons = []
    for gpu in latest.gpus:
        if not (reason := _why_not(gpu, gpu.uuid in was_busy, visible)):
            return gpu
        reasons.append(f"GPU {gpu.index}: {reason}")
    raise RunError(f"No card is free. {'; '.join(reasons)}.")


def _is_busy(gpu: GpuReport) -> bool:
    return (gpu.utilization_percent or 0) > UNUSED_PERCENT


def _why_not(gpu: GpuReport, was_busy: bool, visible: Collection[str] | None) -> str:
    if gpu.problem:
        return gpu.problem
    if visible is not None and gpu.uuid not in visible:
        return "CUDA does not offer it to this process"
    if gpu.foreign_processes:
        return "another process uses it"
    if was_busy and _is_busy(gpu):
        return f"it is {gpu.utilization_percent:g}% busy"
    if (gpu.memory_used_gb or 0) > MOST_USED_GB:
        return f"{gpu.memory_used_gb:.1f} GB of its memory are in use"
    return ""


class _Sample(NamedTuple):
    time_s: float
    power_mw: int | None
    counter_mj: int | None


class Probe:
    """Reads one card's power and energy counter 20 times a second, from now on."""

    def __init__(self, uuid: str) -> None:
        pynvml.nvmlInit()
        self._handle = _handle_of(uuid)
        self._samples: list[_Sample] = []
        threading.Thread(target=self._sample, daemon=True).start()

    def readings(self) -> dict[str, Any]:
        """What the driver answers just now to calls that GOGH relies on, errors included."""
        handle = self._handle
        calls: dict[str, Callable[[], Any]] = {
            "driver": pynvml.nvmlSystemGetDriverVersion,
            "driver's CUDA": pynvml.nvmlSystemGetCudaDriverVersion,
            "power, mW": lambda: pynvml.nvmlDeviceGetPowerUsage(handle),
            "energy counter, mJ": lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle),
            "utilization.memory": lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).memory,
            "memory bus, bits": lambda: pynvml.nvmlDeviceGetMemoryBusWidth(handle),
            "GPM": lambda: pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice,
            "processes' memory, bytes": lambda: [
                (process.pid, process.usedGpuMemory)
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            ],
            "processes' utilisation": lambda: [
                (sample.pid, sample.smUtil)
                for sample in pynvml.nvmlDeviceGetProcessUtilization(handle, 0)
            ],
        }
        found = {}
        for name, call in calls.items():
            try:
                found[name] = call()
            except pynvml.NVMLError as error:
                found[name] = {"error": str(error)}
        return found

    def energy(self, start_s: float, end_s: float) -> dict[str, float | None]:
        """Integrated power and the counter's rise, and how often the counter changed."""
        samples = [sample for sample in self._samples if start_s <= sample.time_s <= end_s]
        powers = [(at_s, mw / 1000) for at_s, mw, _ in samples if mw is not None]
        counts = [(at_s, mj / 1000) for at_s, _, mj in samples if mj is not None]
        found: dict[str, float | None] = dict.fromkeys(("integrated_j", "counter_j", "counter_s"))
        # The mean between the first and last sample stands for the few milliseconds outside them.
        if len(powers) > 1:
            steps = itertools.pairwise(powers)
            energy_j = sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in steps)
            found["integrated_j"] = energy_j * (end_s - start_s) / (powers[-1][0] - powers[0][0])
        if len(counts) > 1:
            rise_j = counts[-1][1] - counts[0][1]
            found["counter_j"] = rise_j * (end_s - start_s) / (counts[-1][0] - counts[0][0])
            changes_s = [t1 for (_, j0), (t1, j1) in itertools.pairwise(counts) if j1 != j0]
            gaps_s = [later - earlier for earlier, later in itertools.pairwise(changes_s)]
            found["counter_s"] = statistics.median(gaps_s) if gaps_s else None
        return found

    def _sample(self) -> None:
        while True:
            power_mw = read(pynvml.nvmlDeviceGetPowerUsage, self._handle)
            counter_mj = read(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle)
            self._samples.append(_Sample(time.monotonic(), power_mw, counter_mj))
            time.sleep(SAMPLE_S)


def _handle_of(uuid: str) -> Any:
    for index in range(pynvml.nvmlDeviceGetCount()):
        handle = read(pynvml.nvmlDeviceGetHandleByIndex, index)
        if handle is not None and read(pynvml.nvmlDeviceGetUUID, handle) == uuid:
            return handle
    raise RunError(f"NVML no longer lists {uuid}.")
