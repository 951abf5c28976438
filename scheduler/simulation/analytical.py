"""The demo's truth: speeds and watts worked out from GPU specifications and workload traits.

All of it is made up for the demo. The workloads are invented and the formulas are fitted to no
measurement, so no figure from here says anything about real hardware.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from scheduler.catalog import Observation, Setting, Workload
from scheduler.hardware import GpuSpec, find_spec

GPU_COUNTS = (1, 2, 4, 8)
# The power limits that have rows, as shares of the default.
LIMIT_SHARES = (0.4, 0.6, 0.8)

_REFERENCE_TFLOPS = 14.0
_REFERENCE_BANDWIDTH_GB_S = 900.0
# A card with twice the paper figure is not twice as fast.
_SPEED_EXPONENT = 0.7
_TENSOR_CORE_YIELD = 0.3
_USABLE_MEMORY_SHARE = 0.95
# Of a card's range from idle to its limit, this much is drawn as soon as it has any work.
_AWAKE_POWER_SHARE = 0.3
_SHARING_OVERHEAD = 0.04
_CONTENTION = 0.35
# A card's draw above idle grows faster than its clock, so a limit costs less speed than watts.
_CLOCK_EXPONENT = 0.4


@dataclass(frozen=True, slots=True)
class _Family:
    """Times are those of one step at the smallest batch size, on the reference card."""

    model: str
    batch_sizes: tuple[int, ...]
    compute_s: float
    memory_traffic_s: float
    host_s: float
    tensor_share: float
    sync_s: float
    weights_gb: float
    batch_gb: float


_FAMILIES = (
    _Family("demo-vision", (32, 64, 128), 0.034, 0.008, 0.008, 0.3, 0.004, 1.5, 1.6),
    _Family("demo-language", (8, 16, 32), 0.055, 0.008, 0.004, 0.9, 0.015, 4.0, 2.4),
    _Family("demo-speech", (16, 32, 64), 0.002, 0.011, 0.024, 0.0, 0.005, 1.2, 0.7),
    _Family("demo-recommender", (512, 1024, 2048), 0.0004, 0.0006, 0.011, 0.0, 0.006, 1.0, 0.2),
)


@dataclass(frozen=True, slots=True)
class _Run:
    """A workload alone on one card. `busy_share` is the part of a step in which the GPU works."""

    workload: Workload
    step_s: float
    sync_s: float
    busy_share: float
    memory_gb: float


def demo_truth(gpu_types: Iterable[str]) -> list[Observation]:
    """Each demo workload on each type: alone on 1 to 8 GPUs, and on one with each partner.

    A setting that runs has rows at lower power limits, and then one at the default.
    """
    return [row for gpu_type in dict.fromkeys(gpu_types) for row in _rows_of(gpu_type)]


def simulated_spec(gpu_type: str) -> GpuSpec:
    """The type's specification, or for an unknown type a made-up one that its name decides."""
    if spec := find_spec(gpu_type):
        return spec
    strength = 0.6 + zlib.crc32(gpu_type.encode(errors="replace")) % 100 / 100
    return GpuSpec(
        name=gpu_type,
        memory_gb=16,
        tdp_w=round(100 + 130 * strength),
        idle_power_w=30,
        fp32_tflops=_REFERENCE_TFLOPS * strength,
        fp16_tensor_tflops=None,
        mem_bandwidth_gb_s=700 * strength,
    )


def _rows_of(gpu_type: str) -> Iterator[Observation]:
    spec = simulated_spec(gpu_type)
    runs = [_run(family, size, spec) for family in _FAMILIES for size in family.batch_sizes]
    for run in runs:
        for gpus in GPU_COUNTS:
            yield from _alone(run, gpu_type, gpus, spec)
        for partner in runs:
            yield from _shared(run, partner, gpu_type, spec)


def _run(family: _Family, batch_size: int, spec: GpuSpec) -> _Run:
    size = batch_size / family.batch_sizes[0]
    tensor_tflops = max(spec.fp32_tflops, (spec.fp16_tensor_tflops or 0) * _TENSOR_CORE_YIELD)
    tflops = spec.fp32_tflops + family.tensor_share * (tensor_tflops - spec.fp32_tflops)
    compute_s = family.compute_s * (_REFERENCE_TFLOPS / tflops) ** _SPEED_EXPONENT
    bandwidth_ratio = _REFERENCE_BANDWIDTH_GB_S / spec.mem_bandwidth_gb_s
    traffic_s = family.memory_traffic_s * bandwidth_ratio**_SPEED_EXPONENT
    gpu_s = (compute_s + traffic_s) * size**0.85
    host_s = family.host_s * size**0.6
    # The host prepares the next batch while the GPU works, so the shorter part is mostly hidden.
    step_s = max(gpu_s, host_s) + 0.3 * min(gpu_s, host_s)
    memory_gb = family.weights_gb + family.batch_gb * size
    workload = Workload(family.model, batch_size)
    return _Run(workload, step_s, family.sync_s, gpu_s / step_s, memory_gb)


def _alone(run: _Run, gpu_type: str, gpus: int, spec: GpuSpec) -> list[Observation]:
    setting = Setting(run.workload, gpu_type, gpus)
    if run.memory_gb > spec.memory_gb * _USABLE_MEMORY_SHARE:
        return [Observation(setting, 0.0)]
    step_s = run.step_s + run.sync_s * (gpus - 1)
    return _at_limits(setting, run, gpus / step_s, run.busy_share * run.step_s / step_s, spec)


def _shared(run: _Run, partner: _Run, gpu_type: str, spec: GpuSpec) -> list[Observation]:
    setting = Setting(run.workload, gpu_type, partner=partner.workload)
    if run.memory_gb + partner.memory_gb > spec.memory_gb * _USABLE_MEMORY_SHARE:
        return [Observation(setting, 0.0)]
    demand = run.busy_share + partner.busy_share
    contention = _CONTENTION * run.busy_share * partner.busy_share
    slowdown = max(1.0, demand) * (1 + _SHARING_OVERHEAD + contention)
    return _at_limits(setting, run, 1 / (run.step_s * slowdown), min(1.0, demand), spec)


def _at_limits(
    setting: Setting, run: _Run, throughput: float, busy_share: float, spec: GpuSpec
) -> list[Observation]:
    """A limit below the free draw lowers the clock, which lengthens the GPU's part of a step."""
    power_share = _AWAKE_POWER_SHARE + (0.95 - _AWAKE_POWER_SHARE) * busy_share
    free_w = spec.idle_power_w + (spec.tdp_w - spec.idle_power_w) * power_share
    rows = []
    for limit_w in (*(float(round(share * spec.tdp_w)) for share in LIMIT_SHARES), None):
        power_w = min(free_w, limit_w or free_w)
        clock = ((power_w - spec.idle_power_w) / (free_w - spec.idle_power_w)) ** _CLOCK_EXPONENT
        rows.append(
            Observation(
                replace(setting, power_limit_w=limit_w),
                round(throughput / (1 + busy_share * (1 / clock - 1)), 3),
                power_w=round(power_w, 1),
                gpu_memory_gb=round(run.memory_gb, 2),
            )
        )
    return rows
