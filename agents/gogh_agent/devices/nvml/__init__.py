"""Real GPUs, read through NVML. Any one reading may fail without harm to the others."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pynvml

from gogh_agent.devices.backend import GpuProcess, GpuSample, LimitError
from gogh_agent.devices.nvml.counters import Counters, read
from gogh_agent.devices.nvml.health import ERROR_PROBLEMS, Health
from gogh_agent.devices.vendors import NVIDIA
from gogh_agent.system import processes
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import EnergyMethod, GpuReport

logger = logging.getLogger(__name__)

_GIB = 1024**3
# What a pid reads as where it is really a memory figure of nothing, or of "not available".
_NO_PIDS = (0, 2**32 - 1)
_WORD_BITS = 64
# That of every /dev/nvidiaN. N is the minor number, which need not follow the GPUs' indices.
_DEVICE_MAJOR = 195
# A desktop's display server is on the GPU for good, and must not block it for good.
_DESKTOP_MEMORY_GB = 0.5
_MPS_SERVER = "nvidia-cuda-mps"
_UTILIZATION_HOLDS_S = 2.0
_NO_LIMITS = "the card or its driver has no adjustable power limit"
_LIMIT_PROBLEMS = {
    pynvml.NVML_ERROR_NO_PERMISSION: "the agent may not set power limits: that needs root",
    pynvml.NVML_ERROR_NOT_SUPPORTED: _NO_LIMITS,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: _NO_LIMITS,
}


@dataclass
class _Device:
    handle: Any
    uuid: str
    name: str
    pci_address: tuple[int, int, int] | None
    problem: str = ""
    utilization_stamp_us: int = 0
    utilization_read_s: float = 0.0
    utilization_by_pid: dict[int, float] | None = None
    counters: Counters | None = None
    health: Health = field(init=False)

    def __post_init__(self) -> None:
        self.health = Health(self.handle, self.uuid)


def count_gpus() -> int:
    """How many NVIDIA GPUs this machine has: 0 if there is no driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return 0
    try:
        return int(read(pynvml.nvmlDeviceGetCount) or 0)
    finally:
        read(pynvml.nvmlShutdown)


class NvmlGpus:
    simulated = False
    vendor = NVIDIA

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise AgentError(
                f"cannot use the NVIDIA driver ({error}): install it, or give --simulate FILE"
            ) from None
        if count == 0:
            raise AgentError("the NVIDIA driver finds no GPU; for simulated ones give --simulate")
        devices = [_open_device(index) for index in range(count)]
        usable = [device for device in devices if device.handle is not None]
        if all(device.pci_address for device in usable):
            usable.sort(key=lambda device: device.pci_address or ())
        # CUDA does not number the devices that this process may not open, so those go last.
        self._devices = usable + [device for device in devices if device.handle is None]
        self._is_listening = False

    def sample(self, now_s: float) -> list[GpuSample]:
        if not self._is_listening:
            self._is_listening = True
            opened = [device for device in self._devices if device.handle is not None]
            if deaf := sum(not device.health.listen() for device in opened):
                logger.info("NVML gives no Xid errors for %d of %d GPUs", deaf, len(opened))
        return [_sample(device, index, now_s) for index, device in enumerate(self._devices)]

    def near_cores(self) -> dict[str, frozenset[int]]:
        return {device.uuid: _near_cores(device) for device in self._devices}

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        opened = (device for device in self._devices if device.handle is not None)
        minors = {one.uuid: read(pynvml.nvmlDeviceGetMinorNumber, one.handle) for one in opened}
        if None in minors.values():
            return {}
        return {uuid: (_DEVICE_MAJOR, minor) for uuid, minor in minors.items()}

    def power_limit_w(self, uuid: str) -> float:
        return self._call(pynvml.nvmlDeviceGetPowerManagementLimit, uuid) / 1000

    def min_power_limit_w(self, uuid: str) -> float:
        return self._call(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, uuid)[0] / 1000

    def set_power_limit(self, uuid: str, limit_w: float) -> None:
        self._call(pynvml.nvmlDeviceSetPowerManagementLimit, uuid, round(1000 * limit_w))

    def _call(self, function: Callable[..., Any], uuid: str, *arguments: int) -> Any:
        handle = next((device.handle for device in self._devices if device.uuid == uuid), None)
        if handle is None:
            raise LimitError("NVML cannot open the card")
        try:
            return function(handle, *arguments)
        except pynvml.NVMLError as error:
            failure = f"NVML failed on the power limit: {error}"
            raise LimitError(_LIMIT_PROBLEMS.get(error.value, failure)) from None


def _open_device(index: int) -> _Device:
    placeholder = f"unknown-{socket.gethostname()[:40]}-{index}"
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        problem = ERROR_PROBLEMS.get(error.value, f"NVML cannot open it: {error}")
        return _Device(None, placeholder, "Unknown GPU", None, problem)
    uuid = read(pynvml.nvmlDeviceGetUUID, handle)
    pci = read(pynvml.nvmlDeviceGetPciInfo, handle)
    return _Device(
        handle,
        uuid=uuid or placeholder,
        name=read(pynvml.nvmlDeviceGetName, handle) or "Unknown GPU",
        pci_address=(pci.domain, pci.bus, pci.device) if pci else None,
        problem="" if uuid else "NVML does not give its UUID",
        counters=Counters(handle),
    )


def _near_cores(device: _Device) -> frozenset[int]:
    if device.handle is None:
        return frozenset()
    size = os.sysconf("SC_NPROCESSORS_CONF") // _WORD_BITS + 1
    words = read(pynvml.nvmlDeviceGetCpuAffinity, device.handle, size) or ()
    mask = sum(word << (_WORD_BITS * index) for index, word in enumerate(words))
    return frozenset(core for core in range(mask.bit_length()) if mask >> core & 1)


def _sample(device: _Device, index: int, now_s: float) -> GpuSample:
    handle = device.handle
    if device.counters is None:
        return GpuSample(GpuReport(device.uuid, index, device.name, problem=device.problem))
    device.health.take_xids()
    counter_mj = read(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    power_w = _watts(pynvml.nvmlDeviceGetPowerUsage, handle)
    method = EnergyMethod.UNKNOWN if power_w is None else EnergyMethod.INTEGRATED
    problem = device.problem or device.health.problem(now_s) or _mode_problem(handle)
    try:
        # This first version counts what the driver reserves as used, which nvidia-smi does not.
        # So total less used is what a job can still get.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError as error:
        memory = None
        problem = ERROR_PROBLEMS.get(error.value, problem)
    utilization = read(pynvml.nvmlDeviceGetUtilizationRates, handle)
    temperature_c = read(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    limit_w = _watts(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    gpu = GpuReport(
        uuid=device.uuid,
        index=index,
        name=device.name,
        problem=problem,
        fault=device.health.fault,
        fault_id=device.health.fault_id,
        memory_total_gb=memory.total / _GIB if memory else None,
        memory_used_gb=memory.used / _GIB if memory else None,
        utilization_percent=float(utilization.gpu) if utilization else None,
        temperature_c=None if temperature_c is None else float(temperature_c),
        power_w=power_w,
        power_limit_w=limit_w or _watts(pynvml.nvmlDeviceGetPowerManagementLimit, handle),
        default_power_limit_w=_watts(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle),
        energy_method=method if counter_mj is None else EnergyMethod.COUNTER,
    )
    sample = GpuSample(gpu, counter_mj, _processes(device, now_s))
    return device.counters.add_to(sample, utilization.memory if utilization else None, now_s)


def _watts(function: Callable[..., Any], handle: Any) -> float | None:
    milliwatts = read(function, handle)
    return None if milliwatts is None else milliwatts / 1000


def _mode_problem(handle: Any) -> str:
    mig_modes = read(pynvml.nvmlDeviceGetMigMode, handle)
    if mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "MIG is enabled, and GOGH schedules whole GPUs only"
    if read(pynvml.nvmlDeviceGetComputeMode, handle) == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "its compute mode is Prohibited"
    return ""


def _processes(device: _Device, now_s: float) -> tuple[GpuProcess, ...]:
    memory_gb: dict[int, float | None] = {
        pid: used_gb
        for pid, used_gb in _list(device, "nvmlDeviceGetGraphicsRunningProcesses").items()
        if used_gb is not None and used_gb > _DESKTOP_MEMORY_GB
    }
    memory_gb.update(_list(device, "nvmlDeviceGetMPSComputeRunningProcesses"))
    memory_gb.update(_list(device, "nvmlDeviceGetComputeRunningProcesses"))
    pids = [pid for pid in memory_gb if not _is_mps_server(pid)]
    # One process alone has the whole draw, whatever its utilisation.
    by_pid = _utilization_by_pid(device, now_s) if len(pids) > 1 else None
    return tuple(
        GpuProcess(pid, memory_gb[pid], None if by_pid is None else by_pid.get(pid, 0.0))
        for pid in pids
    )


def _list(device: _Device, function_name: str) -> dict[int, float | None]:
    """Memory by pid.

    Drivers before 510 have only the second version of these functions. The first drivers of the
    535 series fill the third's list with longer entries, which garbles all but the first.
    """
    found = None
    for name in (function_name + "_v3", function_name + "_v2"):
        listed = read(getattr(pynvml, name), device.handle) if hasattr(pynvml, name) else None
        if listed is not None:
            if not any(process.pid in _NO_PIDS for process in listed):
                found = listed
                break
            found = listed[:1]
    return {
        process.pid: None if process.usedGpuMemory is None else process.usedGpuMemory / _GIB
        for process in found or []
    }


def _is_mps_server(pid: int) -> bool:
    status = processes.status(pid)
    return status is not None and status.name == _MPS_SERVER


def _utilization_by_pid(device: _Device, now_s: float) -> dict[int, float] | None:
    """NVML lists only the processes that were busy since the time stamp, if it has new samples."""
    samples = read(
        pynvml.nvmlDeviceGetProcessUtilization, device.handle, device.utilization_stamp_us
    )
    samples = [sample for sample in samples or [] if sample.pid and sample.smUtil <= 100]
    if samples:
        samples.sort(key=lambda sample: sample.timeStamp)
        device.utilization_by_pid = {sample.pid: float(sample.smUtil) for sample in samples}
        device.utilization_stamp_us = samples[-1].timeStamp
        device.utilization_read_s = now_s
    elif now_s - device.utilization_read_s > _UTILIZATION_HOLDS_S:
        device.utilization_by_pid = None
    return device.utilization_by_pid
