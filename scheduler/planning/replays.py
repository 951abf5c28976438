"""Runs the workload on a basket in the simulator, and says what to expect of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from scheduler.allocation.decide import no_garbage_collection
from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import Snapshot
from scheduler.planning.answer import Figures
from scheduler.planning.efforts import JobClass
from scheduler.planning.market import Basket
from scheduler.planning.problem import Problem, sooner
from scheduler.planning.queueing import Pace, Stream, Times
from scheduler.simulation.engine import Scenario, Simulation
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.outcome import Outcome, gpus_held
from scheduler.simulation.servers import gpu_counts

HOURS_A_YEAR = 8766.0
_DAY_S = 86_400.0
_J_PER_KWH = 3.6e6
# A round costs about as much as looking at this many jobs or GPUs, before it has looked at any.
_ROUND_EFFORT = 50


@dataclass(frozen=True, slots=True)
class Replay:
    """By GPU type: the mean draw above idle, the most in use at once, and each class's time."""

    figures: Figures
    active_power_w: dict[str, float]
    most_in_use: dict[str, int]
    gpu_s: dict[str, dict[JobClass, float]]
    estimated_time_share: float


class Replayer:
    """The allocator reads the truth, as it will have learned it once the GPUs have been in use.

    `spend` is told the effort of every round, which does not depend on the machine. A simulation
    that was left part of the way goes on from there.
    """

    def __init__(self, problem: Problem, spend: Callable[[float], None]) -> None:
        self.problem = problem
        self._spend = spend
        self.sample = _sample(problem)
        self._servers_matter = problem.speeds.truth.hosts_matter or self.sample.gpus.max() > 1
        self._simulations: dict[Hashable, Simulation] = {}

    @no_garbage_collection()
    def time_spent_s(self, basket: Basket, until_s: float) -> float:
        """By all the sample's jobs together, waiting or running. It simulates no further."""
        finished_s = self._simulation(basket, False).run(until_s).finished_s
        ends_s = [finished_s.get(job, math.inf) for job in range(len(self.sample.jobs))]
        return self.sample.time_spent_s(np.array(ends_s), until_s)

    @no_garbage_collection()
    def replay(self, basket: Basket, pace: Pace, at_low_end: bool = False) -> Replay:
        problem, outcome = self.problem, self._simulation(basket, at_low_end).run()
        fleet, summary = outcome.fleet, outcome.summary()
        times = Times(summary.mean_jct_s, summary.p99_jct_s, summary.makespan_s)
        if self.sample is not problem.stream:
            models = problem.stream.times(pace), self.sample.times(pace)
            times = Times(
                *(own * whole / part for own, whole, part in zip(times, *models, strict=True))
            )

        gpu_s: dict[str, dict[JobClass, float]] = defaultdict(lambda: defaultdict(float))
        active_j: dict[str, float] = defaultdict(float)
        estimated_s = 0.0
        for segment in outcome.segments:
            setting, duration_s = segment.setting, segment.end_s - segment.start_s
            held = gpus_held(segment)
            gpu_s[setting.gpu_type][JobClass(setting.workload, setting.gpus)] += held * duration_s
            idle_w = held * problem.idle_powers_w[setting.gpu_type]
            active_j[setting.gpu_type] += (segment.power_w - idle_w) * duration_s
            estimated_s += held * duration_s * problem.speeds.is_estimated(setting)
        scale = problem.stream.gpu_s / self.sample.gpu_s / times.makespan_s
        active_w = {name: scale * active_j[name] for name in fleet.counts}

        jobs, per_job = len(problem.stream.jobs), len(problem.stream.jobs) / summary.jobs
        power_w, paid_w = self._powers_w(basket, active_w, fleet)
        electricity = electricity_cost(paid_w, problem)
        figures = Figures(
            jobs_per_day=per_job * summary.jobs_finished / times.makespan_s * _DAY_S,
            capacity_jobs_per_day=jobs * pace.capacity / problem.programs.best_gpu_s * _DAY_S,
            mean_jct_s=times.mean_jct_s,
            p99_jct_s=times.p99_jct_s,
            makespan_s=times.makespan_s,
            energy_kwh=power_w * times.makespan_s / _J_PER_KWH,
            mean_power_w=power_w,
            electricity_cost=electricity,
            total_cost=outlay(problem.market.cost(basket), problem) + (electricity or 0.0),
            jobs_unfinished=round(per_job * len(outcome.unfinished)),
            floor_violations=round(per_job * summary.floor_violations),
            deadlines_missed=round(per_job * summary.deadlines_missed),
        )
        estimated_share = estimated_s / (3600 * summary.gpu_hours or 1.0)
        most_in_use = _most_in_use(outcome)
        return Replay(figures, active_w, most_in_use, dict(gpu_s), min(estimated_share, 1.0))

    def _simulation(self, basket: Basket, at_low_end: bool) -> Simulation:
        """Where no job can tell servers apart, baskets with the same GPUs share one."""
        problem, speeds = self.problem, self.problem.speeds
        servers = problem.market.servers(basket)
        key = basket if self._servers_matter else frozenset(gpu_counts(servers).items()), at_low_end
        if key not in self._simulations:
            truth = speeds.at_low_end if at_low_end else speeds.truth
            fleet = Fleet(servers, truth, idle_power_w=problem.idle_powers_w)
            scenario = Scenario(fleet, self.sample.jobs, problem.question.seed)
            policy = problem.question.policy
            self._simulations[key] = Simulation(scenario, policy, None, self._watch)
        return self._simulations[key]

    def _powers_w(
        self, basket: Basket, active_w: dict[str, float], fleet: Fleet
    ) -> tuple[float, float]:
        """The mean draw, and the part of it that the site pays for. Rent includes electricity."""
        power_w = paid_w = 0.0
        for lot, units in self.problem.market.held(basket):
            name = lot.gpu_type
            gpu_w = self.problem.idle_powers_w[name] + active_w[name] / fleet.counts[name]
            power_w += (own_w := units * (lot.gpus * gpu_w + lot.server_power_w))
            if not (lot.offer and self.problem.question.is_hourly):
                paid_w += own_w
        return power_w, paid_w

    def _watch(self, snapshot: Snapshot, _: Plan) -> None:
        self._spend(_ROUND_EFFORT + len(snapshot.waiting) + len(snapshot.gpus))


def electricity_cost(power_w: float, problem: Problem) -> float | None:
    price, years = problem.question.electricity_price, problem.question.horizon_years
    return None if price is None else power_w / 1000 * years * HOURS_A_YEAR * price


def outlay(cost: float, problem: Problem) -> float:
    """A purchase, or a rent over the horizon."""
    question = problem.question
    return cost * question.horizon_years * HOURS_A_YEAR if question.is_hourly else cost


def _sample(problem: Problem) -> Stream:
    """Jobs evenly spaced by size, arriving so much closer together that the load is the same."""
    whole, most = problem.stream, problem.question.replayed_jobs
    if len(whole.jobs) <= most:
        return whole
    by_size = np.argsort(whole.best_s * whole.gpus, kind="stable")
    chosen = by_size[((np.arange(most) + 0.5) * len(by_size) / most).astype(int)]
    squeeze = float(whole.best_s[chosen] @ whole.gpus[chosen]) / whole.gpu_s
    jobs = [whole.jobs[number] for number in sorted(chosen)]
    return Stream([sooner(job, squeeze) for job in jobs], problem.best_s_per_work)


def _most_in_use(outcome: Outcome) -> dict[str, int]:
    changes = sorted(
        (at_s, sign * gpus_held(segment), segment.setting.gpu_type)
        for segment in outcome.segments
        for at_s, sign in ((segment.start_s, 1), (segment.end_s, -1))
    )
    in_use: dict[str, float] = defaultdict(float)
    most: Counter[str] = Counter()
    for _, change, name in changes:
        in_use[name] += change
        most[name] = max(most[name], math.ceil(in_use[name]))
    return most
