"""Synergy's experiment, simulated through the real allocator, as a sweep over loads.

    GOGH_DATASETS=FOLDER python -m benchmarks.synergy [sweep] [orders] --results FILE
    GOGH_DATASETS=FOLDER python -m benchmarks.synergy --loads 8 --seeds 0 --hosts proportional tune

One-GPU jobs arrive at 16 nodes of 8 GPUs, 24 cores and 500 GB until jobs 4,000 to 4,999 have
finished, and those are measured. The scheduler knows the tables. A gain is the ratio of two mean
JCTs, each over the measured jobs of all seeds. Exits with 1 if a target is missed.
"""

import argparse
import random
import sys
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchmarks import synergy_tables
from benchmarks.simulations import Figures, add_run_options, resumed, verdict
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName, QueueOrder
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

GPUS = 128
MEASURED = range(4000, 5000)
# More than ever arrive before the measured ones have finished.
MOST_JOBS = 30_000
TASKS = {"image": 20, "language": 70, "speech": 10}
JOBS_AN_HOUR = (4.0, 6.0, 7.0, 8.0, 8.5, 9.0)
SEEDS = range(5)
LIGHT_LOAD = 4.0
# Just under what proportional shares can serve. Above that, SRTF never starts the longest jobs.
ORDERS_LOAD = 7.5
GAIN_AT_LIGHT_LOAD, GAIN_AT_BEST, MOST_BEHIND_OPT = 1.14, 2.8, 0.10
PROPORTIONAL, TUNE, OPT = HostPolicy.PROPORTIONAL, HostPolicy.TUNE, HostPolicy.OPT


class Run(NamedTuple):
    jobs_an_hour: float
    seed: int
    policy: PolicyName
    hosts: HostPolicy
    order: QueueOrder = QueueOrder.FIFO


def truth() -> Truth:
    """A unit of work is a second at the proportional share."""
    return Truth(
        Observation(
            Setting(Workload(model), synergy_tables.GPU_TYPE, cpus=cpus, memory_gb=gb), speed
        )
        for model, grid in synergy_tables.grids().items()
        for (cpus, gb), speed in grid.items()
    )


def trace(jobs_an_hour: float, seed: int) -> list[TraceJob]:
    """A seed has the same jobs at every load."""
    chance, zoo = random.Random(f"synergy {seed}"), synergy_tables.default_zoo()
    jobs, arrival_s = [], 0.0
    for task in chance.choices(list(TASKS), list(TASKS.values()), k=MOST_JOBS):
        exponent = chance.uniform(1.5, 3) if chance.random() < 0.8 else chance.uniform(3, 4)
        jobs.append(TraceJob(arrival_s, Workload(chance.choice(zoo[task])), 1, 60 * 10**exponent))
        arrival_s += chance.expovariate(jobs_an_hour / 3600)
    return jobs


def measure(run: Run) -> Figures:
    fleet = Fleet({synergy_tables.GPU_TYPE: GPUS}, truth(), host=synergy_tables.HOST)
    jobs = trace(run.jobs_an_hour, run.seed)
    policy = Policy(run.policy, hosts=run.hosts, order=run.order)
    outcome = comparison.run(Scenario(fleet, jobs, run.seed, until=MEASURED), policy, None)
    if any(
        outcome.finished_s.get(job, jobs[-1].arrival_s) >= jobs[-1].arrival_s for job in MEASURED
    ):
        sys.exit(f"{run}: the measured jobs had not finished when the arrivals ran out")
    return {
        "jct_h": fmean(outcome.finished_s[job] - jobs[job].arrival_s for job in MEASURED) / 3600
    }


def ceiling(seeds: Sequence[int]) -> float:
    """The gain if no job waited and each ran at its table's peak: the most at light load."""
    peaks = {model: max(grid.values()) for model, grid in synergy_tables.grids().items()}
    jobs = [job for seed in seeds for job in trace(1.0, seed)[MEASURED.start : MEASURED.stop]]
    return sum(job.work for job in jobs) / sum(job.work / peaks[job.workload.model] for job in jobs)


def by_seed(results: Mapping[Run, Figures], like: Run) -> list[float]:
    alike = (run for run in sorted(results) if run._replace(seed=like.seed) == like)
    return [results[run]["jct_h"] for run in alike]


def gain(slower_h: Sequence[float], faster_h: Sequence[float]) -> str:
    ratios = [slower / faster for slower, faster in zip(slower_h, faster_h, strict=True)]
    return f"{fmean(slower_h) / fmean(faster_h):.3f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def sweep(options: argparse.Namespace) -> bool:
    loads, hosts, policy = options.loads or JOBS_AN_HOUR, options.hosts, options.policy
    policy = policy or PolicyName.FASTEST_FIRST
    runs = [
        Run(load, seed, policy, host) for seed, load, host in product(options.seeds, loads, hosts)
    ]
    results = resumed(measure, runs, options)
    jct_h = {
        (load, host): by_seed(results, Run(load, 0, policy, host))
        for load, host in product(loads, hosts)
    }
    rows = [
        [
            f"{load:g}",
            host,
            f"{fmean(own_h):.1f}",
            gain(jct_h[load, PROPORTIONAL], own_h)
            if PROPORTIONAL in hosts and host != PROPORTIONAL
            else "",
            gain(own_h, jct_h[load, OPT]) if OPT in hosts and host == TUNE else "",
        ]
        for (load, host), own_h in jct_h.items()
    ]
    print(f"Simulated, under {policy}, over {len(options.seeds)} seeds (and the range by seed)\n")
    print(
        table(
            ["jobs an hour", "hosts", "mean JCT (h)", "gain on proportional", "JCT over opt's"],
            rows,
            text_columns=2,
        )
    )
    print(f"\nWith no queue, these jobs allow a gain of {ceiling(options.seeds):.3f}x at most.")
    return all(targets({key: fmean(own_h) for key, own_h in jct_h.items()}))


def targets(jct_h: Mapping[tuple[float, HostPolicy], float]) -> list[bool]:
    """Those that this part of the sweep can speak to."""

    def ratios(slower: HostPolicy, faster: HostPolicy) -> dict[float, float]:
        loads = (load for load, host in jct_h if host == slower and (load, faster) in jct_h)
        return {load: jct_h[load, slower] / jct_h[load, faster] for load in loads}

    gains, checks = ratios(PROPORTIONAL, TUNE), {}
    if light := gains.get(LIGHT_LOAD):
        checks[f"gain at light load {light:.3f}x, of {GAIN_AT_LIGHT_LOAD}x"] = (
            light >= GAIN_AT_LIGHT_LOAD
        )
    if best := max((own for load, own in gains.items() if load > LIGHT_LOAD), default=None):
        checks[f"best gain {best:.2f}x, of {GAIN_AT_BEST}x"] = best >= GAIN_AT_BEST
    if worst := max(ratios(TUNE, OPT).values(), default=None):
        checks[f"tune at most {worst - 1:+.1%} on opt, of {MOST_BEHIND_OPT:.0%}"] = (
            worst <= 1 + MOST_BEHIND_OPT
        )
    print("", *(f"{text}: {verdict(is_met)}" for text, is_met in checks.items()), sep="\n")
    return list(checks.values())


def orders(options: argparse.Namespace) -> bool:
    loads, policy = options.loads or [ORDERS_LOAD], options.policy or PolicyName.FASTEST_FIRST
    cases = product(options.seeds, loads, (PROPORTIONAL, TUNE), QueueOrder)
    results = resumed(
        measure, [Run(load, seed, policy, *rest) for seed, load, *rest in cases], options
    )
    rows = []
    for load, order in product(loads, [each for each in QueueOrder if each != QueueOrder.FAIR]):
        fair_h, tuned_h = (
            by_seed(results, Run(load, 0, policy, host, order)) for host in (PROPORTIONAL, TUNE)
        )
        rows.append(
            [
                f"{load:g}",
                order,
                f"{fmean(fair_h):.1f}",
                f"{fmean(tuned_h):.1f}",
                gain(fair_h, tuned_h),
            ]
        )
    print(f"Simulated mean JCT, under {policy}, over {len(options.seeds)} seeds\n")
    print(
        table(
            ["jobs an hour", "order", "proportional (h)", "tune (h)", "gain"], rows, text_columns=2
        )
    )
    return True


def main() -> None:
    sections = {"sweep": sweep, "orders": orders}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="sweep (default) or orders")
    parser.add_argument("--loads", type=float, nargs="+", help="in jobs an hour")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--hosts", type=HostPolicy, nargs="+", default=list(HostPolicy))
    parser.add_argument(
        "--policy", type=PolicyName, help="default: fastest-first, which moves no job"
    )
    add_run_options(parser)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section named {min(unknown)}")
    are_met = [sections[name](options) for name in options.sections or ["sweep"]]
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
