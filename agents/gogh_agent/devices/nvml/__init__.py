"""Real GPUs, read through NVML. Any one reading may fail without harm to the others."""

from __future__ import annotations

import ctypes
import logging
import os
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import pynvml

from gogh_agent.devices.backend import GpuSample, LimitError
from gogh_agent.devices.findings import Finding, Verdict, judged
from gogh_agent.devices.nvml.counters import GIB, Counters, read
from gogh_agent.devices.nvml.driver import open_driver
from gogh_agent.devices.nvml.health import ERROR_PROBLEMS, Health
from gogh_agent.devices.nvml.process_reader import ProcessReader
from gogh_agent.devices.nvml.readiness import CudaTrial, examine_cuda
from gogh_agent.devices.vendors import NVIDIA
from gogh_common.protocol import EnergyMethod, GpuReport

logger = logging.getLogger(__name__)

_WORD_BITS = 64
# That of every /dev/nvidiaN. N is the minor number, which need not follow the GPUs' indices.
_DEVICE_MAJOR = 195
_DEAF = (
    "the driver does not report them for every GPU, so a faulty one stays in service: watch dmesg"
)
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
    counters: Counters | None = None
    nvlink_peers: list[int] = field(default_factory=list)
    socket: int | None = None

    def __post_init__(self) -> None:
        self.health = Health(self.handle, self.uuid)
        self.processes = ProcessReader(self.handle)
        self.cuda = CudaTrial(self.uuid)

    @property
    def cuda_problem(self) -> str:
        """The fabric's state counts only where CUDA itself cannot be tried."""
        return self.cuda.problem or ("" if self.cuda.has_library else self.health.fabric or "")


class NvmlGpus:
    simulated = False
    vendor = NVIDIA

    def __init__(self) -> None:
        devices = [_open_device(index) for index in range(open_driver())]
        usable = [device for device in devices if device.handle is not None]
        if all(device.pci_address for device in usable):
            usable.sort(key=lambda device: device.pci_address or ())
        # CUDA does not number the devices that this process may not open, so those go last.
        self._devices = usable + [device for device in devices if device.handle is None]
        self._opened = usable
        self._is_listening = False
        _read_topology(usable)

    def sample(self, now_s: float) -> list[GpuSample]:
        if not self._is_listening:
            self._is_listening = True
            if deaf := sum(not device.health.listen() for device in self._opened):
                logger.info("NVML gives no Xid errors for %d of %d GPUs", deaf, len(self._opened))
        for device in self._opened:
            for handle, xid in device.health.new_xids():
                subjects = (one for one in self._opened if _address(one.handle) == _address(handle))
                next(subjects, device).health.take_xid(xid)
        return [_sample(device, index, now_s) for index, device in enumerate(self._devices)]

    def has_checked(self, uuids: Collection[str], since_s: float, now_s: float) -> bool:
        asked = (device for device in self._opened if device.uuid in uuids and not device.problem)
        unchecked = [device for device in asked if device.cuda.tried_s < since_s]
        for device in unchecked:
            if device.cuda.ask(now_s):
                device.health.check_soon()
        return not unchecked

    def examine(self, runs_jobs: bool) -> list[Finding]:
        cuda = read(pynvml.nvmlSystemGetCudaDriverVersion)
        version = f"NVIDIA {read(pynvml.nvmlSystemGetDriverVersion) or 'of an unknown version'}"
        version += f", for CUDA up to {cuda // 1000}.{cuda % 1000 // 10}" if cuda else ""
        findings = [Finding("driver", Verdict.OK, version)]
        if not runs_jobs:
            return findings
        deaf = "" if all(one.health.is_listening for one in self._opened) else _DEAF
        states = [(one.cuda, one.health.fabric) for one in self._opened]
        return [
            *findings,
            *examine_cuda(states),
            judged("Xid errors", deaf, Verdict.WARNING, "they are heard"),
        ]

    def near_cores(self) -> dict[str, frozenset[int]]:
        return {device.uuid: _near_cores(device) for device in self._devices}

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        minors = {
            device.uuid: read(pynvml.nvmlDeviceGetMinorNumber, device.handle)
            for device in self._opened
        }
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


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _read_topology(devices: list[_Device]) -> None:
    """NVLink counts whether it joins two GPUs directly or through switches."""
    sockets: dict[frozenset[int], int] = {}
    for device in devices:
        if cores := _near_cores(device):
            device.socket = sockets.setdefault(cores, len(sockets))
        for index, peer in enumerate(devices):
            link = (device.handle, peer.handle, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            status = None if peer is device else read(pynvml.nvmlDeviceGetP2PStatus, *link)
            if status == pynvml.NVML_P2P_STATUS_OK:
                device.nvlink_peers.append(index)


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
    counter_mj = read(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    power_w = _watts(pynvml.nvmlDeviceGetPowerUsage, handle)
    method = EnergyMethod.UNKNOWN if power_w is None else EnergyMethod.INTEGRATED
    mode = read(pynvml.nvmlDeviceGetComputeMode, handle)
    problem = device.problem or device.health.problem(now_s) or _mode_problem(handle, mode)
    device.cuda.update(now_s, may_retry=not problem)
    problem = problem or device.cuda_problem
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
        memory_total_gb=memory.total / GIB if memory else None,
        memory_used_gb=memory.used / GIB if memory else None,
        utilization_percent=float(utilization.gpu) if utilization else None,
        temperature_c=None if temperature_c is None else float(temperature_c),
        power_w=power_w,
        power_limit_w=limit_w or _watts(pynvml.nvmlDeviceGetPowerManagementLimit, handle),
        default_power_limit_w=_watts(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle),
        energy_method=method if counter_mj is None else EnergyMethod.COUNTER,
        is_exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        nvlink_peers=device.nvlink_peers,
        socket=device.socket,
    )
    sample = GpuSample(gpu, counter_mj, device.processes.read(now_s))
    return device.counters.add_to(sample, utilization.memory if utilization else None, now_s)


def _watts(function: Callable[..., Any], handle: Any) -> float | None:
    milliwatts = read(function, handle)
    return None if milliwatts is None else milliwatts / 1000


def _mode_problem(handle: Any, compute_mode: int | None) -> str:
    mig_modes = read(pynvml.nvmlDeviceGetMigMode, handle)
    if mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "MIG is enabled, and GOGH schedules whole GPUs only"
    if compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "its compute mode is Prohibited"
    return ""
