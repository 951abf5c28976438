"""The arithmetic of the cap on the cluster's watts."""

import math
from collections.abc import Mapping, Sequence

from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import Choice, least_watts

# What a job is taken to draw if neither its estimate nor its GPU's limit is known.
_UNKNOWN_POWER_W = 300.0
# Idle and foreign readings change between a plan and its check.
_SLACK = 0.005


class PowerBudget:
    """`most_w` is what assignments may draw above idle. It is infinite with no cap.

    `others` are running jobs in no assignment, which may draw all that their GPUs allow.
    """

    def __init__(self, cap_w: float | None, hardware: Hardware, others: Sequence[Job]) -> None:
        self._hardware = hardware
        self._others_w: dict[str, float] = {}
        self.most_w = math.inf
        if cap_w is None:
            return
        gpus = hardware.gpus
        for gpu_id in {gpu_id for job in others for gpu_id in job.gpu_ids if gpu_id in gpus}:
            self._others_w[gpu_id] = gpus[gpu_id].default_limit_w or _UNKNOWN_POWER_W
        self.most_w = cap_w * (1 - _SLACK) - sum(
            gpu.foreign_power_w
            + max(gpu.idle_power_w, self._idle_w(gpu.id), self._others_w.get(gpu.id, 0.0))
            for gpu in gpus.values()
        )

    def headroom_w(self, assignments: Sequence[GpuAssignment]) -> float:
        """What is left with every limit as low as the floors allow. It can be negative."""
        if math.isinf(self.most_w):
            return math.inf
        return self.most_w - sum(map(least_watts, assignments))

    def per_gpu_w(self, choices: Mapping[GpuAssignment, Choice]) -> dict[str, float]:
        if math.isinf(self.most_w):
            return {}
        return self._others_w | {
            gpu_id: self._idle_w(gpu_id) + choice.point.watts / len(assignment.gpu_ids)
            for assignment, choice in choices.items()
            for gpu_id in assignment.gpu_ids
        }

    def _idle_w(self, gpu_id: str) -> float:
        return self._hardware.class_of[gpu_id].idle_power_w
