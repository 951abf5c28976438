"""Generates a trace of one-GPU jobs that loads a cluster to a given degree."""

import math
import random
from statistics import fmean

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats.traces import TraceJob
from scheduler.simulation.fleet import Fleet

MEAN_DURATION_S = 3600.0
_DAY_S = 86_400.0


def common_workloads(fleet: Fleet) -> dict[Workload, dict[str, float]]:
    """The workloads that run on every type of the cluster, with their speeds on one GPU."""
    speeds = {workload: fleet.true_speeds(workload, 1) for workload in fleet.truth.workloads}
    return {workload: own for workload, own in speeds.items() if len(own) == len(fleet.counts)}


def generate(
    fleet: Fleet, load: float, jobs: int, seed: int, daily_cycle: float = 0.0
) -> list[TraceJob]:
    """Poisson arrivals, at `load` times the rate that type-blind placement can serve.

    Workloads are equally likely. Sizes are exponential, with a mean of an hour on the best type.
    Over each day the rate follows a sine, to `daily_cycle` times itself above and below.
    """
    speeds = common_workloads(fleet)
    if not speeds:
        raise InputError("no load can be generated: no workload runs on every type of the cluster")
    best = {workload: max(own.values()) for workload, own in speeds.items()}
    jobs_per_s = load * sum(
        count / fmean(MEAN_DURATION_S * best[job] / speeds[job][gpu_type] for job in speeds)
        for gpu_type, count in fleet.counts.items()
    )
    rng = random.Random(f"load {seed}")
    workloads = list(speeds)
    trace, arrival_s = [], 0.0
    for _ in range(jobs):
        workload = rng.choice(workloads)
        work = best[workload] * rng.expovariate(1 / MEAN_DURATION_S)
        trace.append(TraceJob(arrival_s, workload, 1, work))
        arrival_s = _next_arrival_s(arrival_s, jobs_per_s, daily_cycle, rng)
    return trace


def _next_arrival_s(time_s: float, mean_per_s: float, cycle: float, rng: random.Random) -> float:
    """By thinning the arrivals of the busiest hour."""
    while True:
        time_s += rng.expovariate(mean_per_s * (1 + cycle))
        rate = 1 + cycle * math.sin(math.tau * time_s / _DAY_S)
        if not cycle or rng.random() * (1 + cycle) < rate:
            return time_s
