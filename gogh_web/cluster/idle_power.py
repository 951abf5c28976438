"""Learns what each GPU draws with no work, which is what the allocator prices jobs above."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from gogh_common.protocol import GpuReport
from gogh_web.cluster.models import Gpu

# A desktop at rest keeps its card about this busy.
_QUIET_PERCENT = 5
# A card stays in a high power state for a while after a job, and a desktop wakes it now and then.
# So the figure falls to a low reading within a few bookings, and needs a hundred to rise.
_FALL = 0.5
_RISE = 0.02


def learn(gpu: Gpu, report: GpuReport, was_free: bool) -> None:
    """It `was_free` if no job has held it since the last reading that was given here.

    A card that a process holds draws more than its idle power, even with nothing to do. So its
    readings can only lower the figure.
    """
    if not report.power_w:
        return
    is_quiet = (report.utilization_percent or 0) <= _QUIET_PERCENT
    is_idle = was_free and is_quiet and not report.foreign_processes
    if gpu.idle_power_w is None:
        if is_idle or report.power_w < gpu.expected_idle_power_w:
            gpu.idle_power_w = report.power_w
    elif report.power_w < gpu.idle_power_w:
        gpu.idle_power_w += _FALL * (report.power_w - gpu.idle_power_w)
    elif is_idle:
        gpu.idle_power_w += _RISE * (report.power_w - gpu.idle_power_w)


class IdlePower:
    """What a GPU is taken to draw with no work: its own learned figure, else that of its type among
    these GPUs, else what is usual for its type.
    """

    def __init__(self, gpus: Iterable[Gpu]) -> None:
        self._learned_w = by_type(gpus)

    def of(self, gpu: Gpu) -> float:
        return gpu.idle_power_w or self._learned_w.get(gpu.gpu_type) or gpu.expected_idle_power_w


def by_type(gpus: Iterable[Gpu]) -> dict[str, float]:
    """For the types of which some card's has been learned."""
    learned_w = defaultdict(list)
    for gpu in gpus:
        if gpu.idle_power_w:
            learned_w[gpu.gpu_type].append(gpu.idle_power_w)
    return {gpu_type: median(own_w) for gpu_type, own_w in learned_w.items()}
