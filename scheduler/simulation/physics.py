"""Jobs on simulated GPUs: how far each has come, and what the GPUs have drawn."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.allocation.model.snapshot import Job
from scheduler.catalog import Observation, Setting
from scheduler.hosts.profile import starved_power_w
from scheduler.hosts.shares import Share
from scheduler.simulation.fleet import Fleet

_ROUNDING = 1e-9


class Segment(NamedTuple):
    """A time for which a job held its GPUs in one setting, at one speed.

    `power_w` is its part of their draw, all GPUs together. It worked for the last `working_s`.
    `share` is what it had of its first node.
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
    share: Share
    is_starved: bool


@dataclass(slots=True, eq=False)
class Attempt:
    """A job on its GPUs. It works from `works_from_s`, and had `work_left` at `since_s`.

    `job` is as the scheduler knows it, and `setting` has its true workload.

    While it is profiled it has `trial_cpus` in place of its share's, and `sweep` has the readings
    so far. Such windows have cost it `probe_loss_s`. `draw_w` is what a meter would show of one of
    its GPUs.
    """

    job: Job
    gpu_ids: tuple[str, ...]
    setting: Setting
    true_floor: float
    work_left: float
    started_s: float
    works_from_s: float
    since_s: float
    nodes: tuple[str, ...]
    shares: tuple[Share, ...]
    partner: "Attempt | None" = field(default=None, repr=False)
    throughput: float = 0.0
    power_w: float = 0.0
    draw_w: float = 0.0
    power_is_modelled: bool = False
    is_starved: bool = False
    trial_cpus: int | None = None
    sweep: list[Observation] = field(default_factory=list)
    probe_loss_s: float = 0.0

    @property
    def shares_in_use(self) -> tuple[Share, ...]:
        return (self.shares[0]._replace(cpus=self.trial_cpus),) if self.trial_cpus else self.shares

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
        self._cpus = {node.name: node.cpus for node in fleet.nodes}
        self._occupants: dict[str, list[Attempt]] = defaultdict(list)
        self.attempts: dict[int, Attempt] = {}
        self.changed: dict[int, Attempt] = {}
        self.segments: list[Segment] = []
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

    def set_shares(self, job_id: int, shares: tuple[Share, ...], now_s: float) -> None:
        attempt = self.attempts[job_id]
        if self._truth.hosts_matter:
            self._book(attempt, now_s)
        attempt.shares = shares
        if self._truth.hosts_matter:
            self._run(attempt)

    def try_cores(self, attempt: Attempt, cpus: int | None, now_s: float) -> None:
        self._book(attempt, now_s)
        attempt.trial_cpus = cpus
        self._run(attempt)

    def cores_in_reach(self, attempt: Attempt) -> int:
        """Its own, and those of its node that no job has or is trying."""
        (node,) = attempt.nodes
        taken = sum(
            max(other.shares[other.nodes.index(node)].cpus, other.trial_cpus or 0)
            for other in self.attempts.values()
            if node in other.nodes and other is not attempt
        )
        return max(attempt.shares[0].cpus, self._cpus[node] - taken)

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
            beside = partner.setting.workload if partner else None
            attempt.setting = Setting(
                was.workload, was.gpu_type, was.gpus, was.spread, beside, limit_w
            )
            attempt.trial_cpus, attempt.sweep = None, []
            self._run(attempt)

    def _run(self, attempt: Attempt) -> None:
        """At the lesser of its GPUs' speed and its input rate."""
        speed, draw_w, is_modelled = self._truth.of(attempt.setting)
        idle_w = self._idle_power_w[attempt.gpu_ids[0]]
        rate = self._truth.pipelines.input_rate(attempt.setting, attempt.shares_in_use)
        attempt.is_starved = rate < speed * (1 - _ROUNDING)
        if attempt.is_starved:
            speed, draw_w, is_modelled = (
                rate,
                starved_power_w(draw_w, idle_w, rate / speed),
                True,
            )
        attempt.throughput, attempt.draw_w, attempt.power_is_modelled = speed, draw_w, is_modelled
        attempt.power_w = (draw_w or idle_w) * len(attempt.gpu_ids) / (2 if attempt.partner else 1)
        self.changed[attempt.job.id] = attempt

    def _book(self, attempt: Attempt, now_s: float) -> None:
        if now_s > attempt.since_s:
            working_s = attempt.working_s(now_s) if attempt.throughput else 0.0
            if attempt.trial_cpus and attempt.sweep:
                pace = attempt.throughput / attempt.sweep[0].throughput
                attempt.probe_loss_s += working_s * max(0.0, 1 - pace)
            is_slow = attempt.throughput < attempt.true_floor * (1 - _ROUNDING)
            self.segments.append(
                Segment(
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
                    attempt.shares_in_use[0],
                    attempt.is_starved,
                )
            )
        attempt.work_left = attempt.work_left_at(now_s)
        attempt.since_s = now_s
