"""A quick model of a basket's queue, to choose what is worth a replay and to extend a sample's.

All the GPUs are taken to be alike, and jobs are served in order. The programs give their capacity,
and how long jobs run at the workload's own load.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.formats.traces import TraceJob
from scheduler.planning.efforts import Group, JobClass, Use
from scheduler.planning.market import Basket
from scheduler.planning.milp import Programs

# A program at its very capacity can be infeasible by a rounding.
_NEARLY = 0.98
# Arrivals come in bursts, so jobs run as they would at a load this much over the mean.
_BURSTS = 1.25


class Pace(NamedTuple):
    """A job holds the cluster up for `holding` times its best running time, and runs `running`."""

    capacity: float
    gpus: int
    holding: float
    running: float


class Times(NamedTuple):
    mean_jct_s: float
    p99_jct_s: float
    makespan_s: float


class Stream:
    """Jobs in order of arrival, each with its running time on its best lot."""

    def __init__(self, jobs: Sequence[TraceJob], best_s_per_work: Mapping[JobClass, float]) -> None:
        self.jobs = sorted(jobs, key=lambda job: job.arrival_s)
        self.best_s = np.array([job.work * best_s_per_work[JobClass.of(job)] for job in self.jobs])
        self.gpus = np.array([job.gpus for job in self.jobs])
        self.arrivals_s = np.array([job.arrival_s for job in self.jobs])
        self.gpu_s = float(self.best_s @ self.gpus)
        span_s = float(self.arrivals_s[-1] - self.arrivals_s[0])
        self.load = self.gpu_s / span_s if span_s else math.inf

    def times(self, pace: Pace) -> Times:
        ends_s = self.ends_s(pace)
        jcts_s = ends_s - self.arrivals_s
        makespan_s = ends_s.max() - self.arrivals_s[0]
        return Times(float(jcts_s.mean()), float(np.quantile(jcts_s, 0.99)), float(makespan_s))

    def ends_s(self, pace: Pace) -> np.ndarray:
        free_s = [-math.inf] * pace.gpus
        starts_s = []
        holds_s = (self.best_s * pace.holding).tolist()
        for job, hold_s in zip(self.jobs, holds_s, strict=True):
            others = [heapq.heappop(free_s) for _ in range(job.gpus - 1)] if job.gpus > 1 else ()
            starts_s.append(start_s := free_s[0] if free_s[0] > job.arrival_s else job.arrival_s)
            heapq.heapreplace(free_s, start_s + hold_s)
            for _ in others:
                heapq.heappush(free_s, start_s + hold_s)
        return np.array(starts_s) + self.best_s * pace.running

    def time_spent_s(self, ends_s: np.ndarray, until_s: float) -> float:
        """By all the jobs together, waiting or running, if they ended at these times."""
        return float((np.minimum(ends_s, until_s) - self.arrivals_s).clip(min=0).sum())

    def most_gpus_at_once(self, running_s: np.ndarray) -> int:
        """If each job ran this long from its arrival."""
        moments = np.concatenate([self.arrivals_s + running_s, self.arrivals_s])
        changes = np.concatenate([-self.gpus, self.gpus])
        return int(np.cumsum(changes[np.argsort(moments, kind="stable")]).max())


def working_rate(load: float, capacity: float) -> float:
    return min(_BURSTS * load, _NEARLY * capacity)


def pace_of(basket: Basket, programs: Programs, stream: Stream) -> Pace | None:
    """None if some job cannot run on it."""
    capacity = programs.capacity(basket)
    rate = working_rate(stream.load, capacity)
    shares = programs.assignment(basket, rate, {Use.RUNNING_S: 1.0}) if capacity else {}
    if not shares:
        return None
    groups: Sequence[Group] = programs.groups
    running_s = sum(
        share * groups[group].uses[lot, level, Use.RUNNING_S]
        for (group, lot, level), share in shares.items()
    )
    gpus = sum(lot.gpus * units for lot, units in programs.market.held(basket))
    holding = gpus * programs.best_gpu_s / stream.gpu_s / capacity
    return Pace(capacity, gpus, holding, float(running_s / stream.best_s.sum()))
