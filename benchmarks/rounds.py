"""The time, memory and quality of one whole round, against the targets.

    GOGH_DATASETS=FOLDER python -m benchmarks.rounds [--cases 3000] [--seeds 0]

All jobs wait, want one GPU and may share; the cluster is empty. The estimates are cached, and the
allocator's estimate cache is empty. The time is that of `decide` and one more `validate`. The next
round has those jobs running, less one in a hundred that have ended. Exits with 1 if a target is
missed.

Each case runs twice: with no profiles, and with one for every workload, on Synergy's servers with
storage bandwidth shared out too. The bound knows of no host, so only the first is held to it.
Further cases add users with quotas, or partitions, features and jobs with no GPU.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

from benchmarks import round_jobs
from benchmarks.round_bound import least_price
from benchmarks.round_jobs import GPU_TYPES, IDLE_W, Workloads
from benchmarks.round_places import with_places
from benchmarks.simulations import verdict
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.decide import decide
from scheduler.allocation.emit import share_reasons
from scheduler.allocation.model.plan import Plan, Policy
from scheduler.allocation.model.snapshot import AccountKey, FairShareState, Gpu, Job, Node, Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement.node_shares import divide
from scheduler.hosts.demand import demand_curve
from scheduler.text_tables import table

MOST_OVER_BOUND = 0.02
MOST_MEMORY_MB = 1000
GPUS_PER_NODE = 8


class Case(NamedTuple):
    jobs: int
    gpus: int
    all_different: bool
    most_s: float
    is_profiled: bool = False
    users: int = 0
    batches: int = 0

    @property
    def has_bound(self) -> bool:
        return not (self.is_profiled or self.users or self.batches)


CASES = {
    "3000": Case(3_000, 2_048, False, 1.0),
    "30000": Case(30_000, 20_480, False, 5.0),
    "different": Case(2_000, 2_048, True, 3.0),
    "different-crowded": Case(2_000, 1_368, True, 3.0),
}
CASES |= {f"{name}-profiled": case._replace(is_profiled=True) for name, case in CASES.items()}
CASES |= {f"{name}-users": CASES[name]._replace(users=100) for name in ("3000", "30000")}
CASES |= {
    f"{name}-features": CASES[name]._replace(batches=16) for name in ("3000", "30000", "different")
}
CASES["3000-unlike-nodes"] = CASES["3000"]._replace(batches=256)


class Result(NamedTuple):
    round_s: float
    next_round_s: float
    memory_mb: float
    over_bound: float
    started: int
    status: str


def make_snapshot(case: Case, workloads: Workloads, rng: np.random.Generator) -> Snapshot:
    host = (24, 500.0, 1000.0) if case.is_profiled else (64, 512.0, 0.0)
    nodes = tuple(Node(f"n{number}", *host) for number in range(case.gpus // GPUS_PER_NODE))
    limits = round_jobs.DEFAULT_LIMIT_W, round_jobs.LOWEST_LIMIT_W
    gpus = tuple(
        Gpu(f"{node.name}/{index}", node.name, GPU_TYPES[number % 3], 16.0, IDLE_W, "", *limits)
        for number, node in enumerate(nodes)
        for index in range(GPUS_PER_NODE)
    )
    count = len(workloads.all)
    drawn = range(count) if case.all_different else rng.integers(count, size=case.jobs)
    profiles = workloads.profiles(rng) if case.is_profiled else [None] * count
    jobs = tuple(
        Job(
            number,
            workloads.all[index],
            0.0,
            sharing_group="lab",
            workload_named=True,
            profile=profiles[index],
        )
        for number, index in enumerate(drawn)
    )
    snapshot = Snapshot(0.0, nodes, gpus, jobs)
    if case.batches:
        return with_places(snapshot, case.batches, rng)
    return with_users(snapshot, case.users, rng) if case.users else snapshot


def with_users(snapshot: Snapshot, count: int, rng: np.random.Generator) -> Snapshot:
    """Five to a project. Every fifth has a quota of half of their part of the GPUs.

    Each job has a time limit, and work that needs from 0.03 to 30 steps a second to make it.
    """
    people = [AccountKey.of(f"u{number}", f"p{number // 5}") for number in range(count)]
    quota = len(snapshot.gpus) // (2 * count)
    fair_shares = {
        user: FairShareState(max_gpus=None if number % 5 else quota, used_gpu_s=rng.uniform(0, 1e6))
        for number, (user, _) in enumerate(people)
    }
    jobs = tuple(
        replace(
            job,
            accounts=people[job.id % count],
            priority=int(rng.random() < 0.1),
            time_limit_s=(limit_s := rng.uniform(3600, 86_400)),
            remaining_work=limit_s * 10 ** rng.uniform(-1.5, 1.5),
        )
        for job in snapshot.waiting
    )
    return replace(snapshot, waiting=jobs, fair_shares=fair_shares)


def a_little_later(snapshot: Snapshot, plan: Plan) -> Snapshot:
    jobs = {job.id: job for job in snapshot.waiting}
    nodes = {start.job_id: (start.placements[0].node,) for start in plan.cpu_starts}
    cpu_jobs = (
        replace(job, nodes=nodes.get(job.id, ())) for job in snapshot.cpu_jobs if job.id % 100
    )
    running = tuple(
        replace(
            jobs[start.job_id],
            gpu_ids=start.placements[0].gpu_ids,
            power_limit_w=start.setting.power_limit_w,
            throughput=start.estimate.throughput,
            shares=(start.placements[0].share,),
            started_s=0.0,
            checkpointable=True,
        )
        for start in plan.starts
        if start.job_id % 100
    )
    waiting = [jobs[wait.job_id] for wait in plan.waits if wait.job_id in jobs]
    arrivals = [replace(job, id=-job.id - 1) for job in snapshot.waiting[::100]]
    later = replace(snapshot, now_s=600.0, running=running, waiting=(*waiting, *arrivals))
    return replace(later, cpu_jobs=tuple(cpu_jobs))


def timed_round(snapshot: Snapshot, estimate_cache: EstimateCache) -> tuple[Plan, float]:
    began = time.perf_counter()
    plan = decide(snapshot, estimate_cache, Policy(foresight=200))
    if violations := validate(plan, snapshot):
        sys.exit(f"the plan is not valid: {violations[0]}")
    return plan, time.perf_counter() - began


def over_bound(plan: Plan, snapshot: Snapshot, workloads: Workloads) -> float:
    """The plan's price against the least at which the jobs that it starts could run."""
    backlog = max(0, len(snapshot.waiting) - len(snapshot.gpus)) / len(snapshot.gpus)
    pricing = Pricing.of(Policy(), backlog, is_capped=False)
    speed_price_w, backlog_w = pricing.speed_price_w, pricing.backlog_price_w
    price, counts = 0.0, np.zeros(len(workloads.all), dtype=np.intp)
    for start in plan.starts:
        index = start.setting.workload.batch_size - 1
        gpu_w = (start.estimate.power_w - IDLE_W + backlog_w) / (2 if start.setting.partner else 1)
        price += (gpu_w + speed_price_w) * workloads.speed[index].max() / start.estimate.throughput
        counts[index] += 1
    gpus = [sum(gpu.gpu_type == name for gpu in snapshot.gpus) for name in GPU_TYPES]
    return price / least_price(workloads, counts, gpus, speed_price_w, backlog_w) - 1


def measure(case: Case, seed: int) -> Result:
    rng = np.random.default_rng(seed)
    workloads = Workloads(case.jobs if case.all_different else None, rng)
    snapshot = make_snapshot(case, workloads, rng)
    warming = EstimateCache(workloads)
    later = a_little_later(snapshot, timed_round(snapshot, warming)[0])
    timed_round(later, warming)
    del warming
    for cache in (demand_curve, divide, share_reasons.of):
        cache.cache_clear()

    estimate_cache = EstimateCache(workloads)
    plan, round_s = timed_round(snapshot, estimate_cache)
    _, next_round_s = timed_round(later, estimate_cache)
    memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    excess = over_bound(plan, snapshot, workloads) if case.has_bound else 0.0
    started = len(plan.starts) + len(plan.cpu_starts)
    return Result(round_s, next_round_s, memory_mb, excess, started, plan.status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    rows, all_met = [], True
    for name in arguments.cases:
        case = CASES[name]
        # A process for each, so that the peak memory is that run's own.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            results = list(pool.map(measure, [case] * len(arguments.seeds), arguments.seeds))
        round_s, next_round_s, memory_mb, excess, *_ = map(max, zip(*results, strict=True))
        is_met = round_s <= case.most_s and excess <= MOST_OVER_BOUND and memory_mb < MOST_MEMORY_MB
        all_met = all_met and is_met
        over = f"{excess:.2%}" if case.has_bound else ""
        figures = [f"{round_s:.2f}", f"{case.most_s:g}", over, f"{memory_mb:.0f}"]
        started = str(min(result.started for result in results))
        statuses = "/".join(sorted({result.status for result in results}))
        rows.append([name, statuses, started, *figures, f"{next_round_s:.2f}", verdict(is_met)])
    header = ["Worst of the seeds", "status", "started", "round s", "at most", "over the bound"]
    print(table([*header, "MB", "next round s", ""], rows, text_columns=2))
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
