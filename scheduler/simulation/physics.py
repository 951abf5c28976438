"""Jobs on simulated GPUs: how far each has come, and what the GPUs have drawn."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.allocation.snapshot import Job
from scheduler.catalog import Setting
from scheduler.simulation.fleet import Fleet

_ROUNDING = 1e-9


class Stretch(NamedTuple):
    """A time for which a job held its GPUs in one setting.

    `power_w` is its part of their draw, all GPUs together. It worked for the last `working_s`.
    """

    job: int
    gpu_ids: tuple[str, ...]
    setting: Setting
    partner: int | None
    start_s: float
    end_s: float
    working_s: float
    power_w: float
    power_is_modelled: bool
    is_under_floor: bool


@dataclass(slots=True, eq=False)
class Attempt:
    """A job on its GPUs. It works from `works_from_s`, and had `work_left` at `since_s`."""

    job: Job
    gpu_ids: tuple[str, ...]
    setting: Setting
    true_floor: float
    work_left: float
    started_s: float
    works_from_s: float
    since_s: float
    partner: "Attempt | None" = field(default=None, repr=False)
    throughput: float = 0.0
    power_w: float = 0.0
    power_is_modelled: bool = False

    def working_s(self, now_s: float) -> float:
        """How long it has worked in its present setting."""
        return max(now_s - max(self.since_s, self.works_from_s), 0.0)

    def work_left_at(self, now_s: float) -> float:
        return max(self.work_left - self.throughput * self.working_s(now_s), 0.0)


class Physics:
    """Keeps the books. Attempts whose setting has changed collect in `changed`."""

    def __init__(self, fleet: Fleet) -> None:
        self._truth = fleet.truth
        self._idle_power_w = {gpu.id: gpu.idle_power_w for gpu in fleet.gpus}
        self._occupants: dict[str, list[Attempt]] = defaultdict(list)
        self.attempts: dict[int, Attempt] = {}
        self.changed: dict[int, Attempt] = {}
        self.stretches: list[Stretch] = []
        self.free_gpus = len(fleet.gpus)

    def start(self, attempt: Attempt, now_s: float) -> None:
        """A GPU has one power limit, so a newcomer's holds for its host too."""
        self.attempts[attempt.job.id] = attempt
        for gpu_id in attempt.gpu_ids:
            self.free_gpus -= not self._occupants[gpu_id]
            self._occupants[gpu_id].append(attempt)
        self._settle(attempt.gpu_ids[0], attempt.setting.power_limit_w, now_s)

    def set_limit(self, job_id: int, limit_w: float | None, now_s: float) -> None:
        self._settle(self.attempts[job_id].gpu_ids[0], limit_w, now_s)

    def end(self, job_id: int, now_s: float) -> Attempt:
        attempt = self.attempts.pop(job_id)
        self.changed.pop(job_id, None)
        self._book(attempt, now_s)
        for gpu_id in attempt.gpu_ids:
            self._occupants[gpu_id].remove(attempt)
            self.free_gpus += not self._occupants[gpu_id]
        self._settle(attempt.gpu_ids[0], attempt.setting.power_limit_w, now_s)
        return attempt

    def _settle(self, gpu_id: str, limit_w: float | None, now_s: float) -> None:
        occupants = self._occupants[gpu_id]
        for attempt in occupants:
            partner = next((other for other in occupants if other is not attempt), None)
            was = attempt.setting
            is_new = not attempt.power_w and attempt.since_s == now_s
            if not is_new and (partner, limit_w) == (attempt.partner, was.power_limit_w):
                continue
            self._book(attempt, now_s)
            attempt.partner = partner
            beside = partner.job.workload if partner else None
            attempt.setting = Setting(
                was.workload, was.gpu_type, was.gpus, was.spread, beside, limit_w
            )
            attempt.throughput, draw_w, attempt.power_is_modelled = self._truth.of(attempt.setting)
            draw_w = draw_w or self._idle_power_w[gpu_id]
            attempt.power_w = draw_w * len(attempt.gpu_ids) / len(occupants)
            self.changed[attempt.job.id] = attempt

    def _book(self, attempt: Attempt, now_s: float) -> None:
        if now_s > attempt.since_s:
            working_s = attempt.working_s(now_s) if attempt.throughput else 0.0
            is_slow = attempt.throughput < attempt.true_floor * (1 - _ROUNDING)
            self.stretches.append(
                Stretch(
                    attempt.job.id,
                    attempt.gpu_ids,
                    attempt.setting,
                    attempt.partner.job.id if attempt.partner else None,
                    attempt.since_s,
                    now_s,
                    working_s,
                    attempt.power_w,
                    attempt.power_is_modelled,
                    is_slow and working_s > 0,
                )
            )
        attempt.work_left = attempt.work_left_at(now_s)
        attempt.since_s = now_s
