"""The queue orders. Within a priority a lower rank goes first, and ties go by arrival."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter

from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import has_work_speed
from scheduler.allocation.model.plan import QueueOrder
from scheduler.allocation.model.snapshot import Job

# What fairness takes a job to have left, if it does not say.
_USUAL_REMAINING_S = 3600.0


class Ranks:
    def __init__(
        self, order: QueueOrder, candidates_of: Mapping[Job, Candidates], now_s: float
    ) -> None:
        self._order = order
        self._candidates_of = candidates_of
        self._now_s = now_s
        self._speeds: dict[Candidates, float] = {}

    def sorted(self, jobs: Sequence[Job]) -> list[Job]:
        ranked = sorted(jobs, key=self.of) if self._order.takes_turns else jobs
        return sorted(ranked, key=attrgetter("priority"), reverse=True)

    def of(self, job: Job) -> float:
        """A service has no end to be ranked by, and goes first."""
        if job.service:
            return 0.0
        if self._order == QueueOrder.SRTF:
            return self.remaining_s(job)
        ran_s = job.ran_s + (0.0 if job.started_s is None else self._now_s - job.started_s)
        if self._order == QueueOrder.LAS:
            return ran_s * (len(job.gpu_ids) or job.gpus)
        # Its time with a cluster to itself, over the time that it will take if it runs from now.
        remaining_s = self.remaining_s(job)
        remaining_s = _USUAL_REMAINING_S if remaining_s == math.inf else max(remaining_s, 1.0)
        return (ran_s + remaining_s) / (max(self._now_s - job.submitted_s, ran_s) + remaining_s)

    def remaining_s(self, job: Job) -> float:
        """On its fastest GPU at its proportional share. Infinite if that is not known."""
        candidates = self._candidates_of[job]
        if candidates not in self._speeds:
            tops = (curve.top.estimates[0] for curve in candidates.choices)
            speeds = (top.throughput for top in tops if has_work_speed(top))
            self._speeds[candidates] = max(speeds, default=0)
        if job.remaining_work is None or not self._speeds[candidates]:
            return math.inf
        return job.remaining_work / self._speeds[candidates]
