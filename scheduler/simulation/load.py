"""Generates a trace of one-GPU jobs that loads a cluster to a given degree."""

import random
from statistics import fmean

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats.traces import TraceJob
from scheduler.simulation.fleet import Fleet

MEAN_DURATION_S = 3600.0


def common_workloads(fleet: Fleet) -> dict[Workload, dict[str, float]]:
    """The workloads that run on every type of the cluster, with their speeds on one GPU."""
    speeds = {workload: fleet.true_speeds(workload, 1) for workload in fleet.truth.workloads}
    return {workload: own for workload, own in speeds.items() if len(own) == len(fleet.counts)}


def generate(fleet: Fleet, load: float, jobs: int, seed: int) -> list[TraceJob]:
    """Poisson arrivals, at `load` times the rate that type-blind placement can serve.

    Workloads are equally likely. Sizes are exponential, with a mean of an hour on the best type.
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
        arrival_s += rng.expovariate(jobs_per_s)
    return trace
