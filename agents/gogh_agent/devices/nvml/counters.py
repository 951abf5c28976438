"""Reads a GPU's clocks, throttle reasons and memory activity from NVML."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import pynvml

from gogh_agent.devices.backend import GpuSample
from gogh_common.protocol import Throttle

GIB = 1024**3
# Below these, memory activity says too little of speed. `utilization.memory` is in whole percents.
_LEAST_COARSE_PERCENT = 5.0
_LEAST_GPM_PERCENT = 1.0
# The driver refreshes GPM's counters every 0.1 s, and two samples in between give nothing.
_SHORTEST_GPM_S = 0.25

_THROTTLES = {
    Throttle.POWER_LIMIT: pynvml.nvmlClocksEventReasonSwPowerCap,
    Throttle.TEMPERATURE: pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    Throttle.POWER_BRAKE: pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    Throttle.HARDWARE: pynvml.nvmlClocksEventReasonHwSlowdown,
    Throttle.CLOCK_SETTING: pynvml.nvmlClocksEventReasonApplicationsClocksSetting,
    Throttle.SYNC_BOOST: pynvml.nvmlClocksEventReasonSyncBoost,
}


def read(function: Callable[..., Any], *arguments: Any) -> Any:
    """What an NVML function gives, or None if it fails."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def bandwidth_gb_s(bus_bits: int, memory_clock_mhz: float) -> float:
    """NVML gives half the data rate as the clock, for every generation of GDDR and HBM."""
    return 2 * memory_clock_mhz * bus_bits / 8 / 1000


class Counters:
    """The counters of one GPU."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._bus_bits = read(pynvml.nvmlDeviceGetMemoryBusWidth, handle)
        self._max_sm_mhz = self._clock_mhz(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM)
        self._max_memory_mhz = self._clock_mhz(
            pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM
        )
        self._gpm = _Gpm.open(handle)

    def add_to(self, sample: GpuSample, coarse_percent: float | None, now_s: float) -> GpuSample:
        """`coarse_percent` is the GPU's `utilization.memory`."""
        activity_percent, least_percent = self._activity(coarse_percent, now_s)
        memory_mhz = self._clock_mhz(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM)
        traffic_gb_s, least_gb_s = None, 0.0
        if self._bus_bits and memory_mhz and activity_percent is not None:
            traffic_gb_s = activity_percent / 100 * bandwidth_gb_s(self._bus_bits, memory_mhz)
            # At an idle GPU's memory clock, a display alone keeps it a third busy.
            most_gb_s = bandwidth_gb_s(self._bus_bits, self._max_memory_mhz or memory_mhz)
            least_gb_s = least_percent / 100 * most_gb_s
        gpu = dataclasses.replace(
            sample.gpu,
            sm_clock_mhz=self._clock_mhz(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            max_sm_clock_mhz=self._max_sm_mhz,
            memory_clock_mhz=memory_mhz,
            memory_activity_percent=activity_percent,
            traffic_gb_s=traffic_gb_s,
            throttle_reasons=self._throttle_reasons(),
        )
        return dataclasses.replace(sample, gpu=gpu, least_traffic_gb_s=least_gb_s)

    def _activity(self, coarse_percent: float | None, now_s: float) -> tuple[float | None, float]:
        """The two sources differ in scale, so a GPU keeps to GPM once that has worked."""
        if self._gpm is not None:
            percent = self._gpm.memory_percent(now_s)
            if self._gpm.has_worked or not self._gpm.has_failed:
                return percent, _LEAST_GPM_PERCENT
        return _percent(coarse_percent), _LEAST_COARSE_PERCENT

    def _clock_mhz(self, function: Callable[..., Any], domain: int) -> float | None:
        """A sleeping GPU gives 0."""
        return float(read(function, self._handle, domain) or 0) or None

    def _throttle_reasons(self) -> list[Throttle]:
        bits = read(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if bits is None:  # Drivers before 535 have only the older name.
            bits = read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle) or 0
        reasons = [reason for reason, mask in _THROTTLES.items() if bits & mask]
        if Throttle.TEMPERATURE in reasons or Throttle.POWER_BRAKE in reasons:
            return [reason for reason in reasons if reason is not Throttle.HARDWARE]
        return reasons


class _Gpm:
    """GPU Performance Monitoring, from Hopper on. It gives means between two of its samples."""

    def __init__(self, handle: Any, older: Any, newer: Any) -> None:
        self.has_worked = self.has_failed = False
        self._handle = handle
        self._older, self._newer = older, newer
        self._has_older = False
        self._sampled_s = -math.inf
        self._percent: float | None = None
        self._request = pynvml.c_nvmlGpmMetricsGet_t()
        self._request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = 1
        self._request.metrics[0].metricId = pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL

    @classmethod
    def open(cls, handle: Any) -> _Gpm | None:
        try:
            if pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
                return cls(handle, pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc())
        except pynvml.NVMLError:
            pass
        return None

    def memory_percent(self, now_s: float) -> float | None:
        if now_s - self._sampled_s >= _SHORTEST_GPM_S:
            self._sampled_s, self._percent = now_s, None
            had_older = self._has_older
            self._has_older = read(pynvml.nvmlGpmSampleGet, self._handle, self._newer) is not None
            if had_older and self._has_older:
                self._percent = self._between_samples()
            self._older, self._newer = self._newer, self._older
            self.has_worked |= self._percent is not None
            self.has_failed |= self._percent is None and (had_older or not self._has_older)
        return self._percent

    def _between_samples(self) -> float | None:
        self._request.sample1, self._request.sample2 = self._older, self._newer
        if read(pynvml.nvmlGpmMetricsGet, self._request) is None:
            return None
        metric = self._request.metrics[0]
        return _percent(metric.value) if metric.nvmlReturn == pynvml.NVML_SUCCESS else None


def _percent(value: float | None) -> float | None:
    """NaN, or a number that stands for "not available", is no reading."""
    return float(value) if value is not None and 0 <= value <= 100 else None
