"""Simulated completion times on Gavel's three traces, against the targets.

    GOGH_DATASETS=FOLDER python -m benchmarks.gavel_traces [--traces ed69ec] [--seeds 0]

The cluster has as many K80s as P100s and V100s, in nodes of 8. Its size follows from the trace and
the truth alone: the largest at which the work arrives at least as fast as type-blind placement can
serve it, so that jobs queue. A random half of the workloads is absent from the starting Catalog.
Gavel measured no power, so all energy is modelled. Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from benchmarks.simulations import datasets, in_processes, rows_of_half, verdict
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.formats.catalog_files import read_catalog
from scheduler.formats.traces import TraceJob, read_trace
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.outcome import Summary
from scheduler.simulation.servers import GPUS_PER_NODE
from scheduler.simulation.truth import Truth
from scheduler.text_tables import percent, table

TRACES = ("ed69ec", "0e4a51", "6c71a0")
GPU_TYPES = ("v100", "p100", "k80")
FLOOR_SHARE = 0.5
LEAST_SPEED_UP = 1.5
MOST_UNDER_FLOOR = 0.02
LONGEST_RUN_S = 60.0


class Variant(NamedTuple):
    policy: PolicyName
    is_oracle: bool
    floor_share: float | None = None


VARIANTS = {
    "type-blind": Variant(PolicyName.TYPE_BLIND, True),
    "fastest-first": Variant(PolicyName.FASTEST_FIRST, True),
    "gogh": Variant(PolicyName.GOGH, False),
    "oracle": Variant(PolicyName.GOGH, True),
    "gogh-floors": Variant(PolicyName.GOGH, False, FLOOR_SHARE),
    "oracle-floors": Variant(PolicyName.GOGH, True, FLOOR_SHARE),
}


class Task(NamedTuple):
    trace: str
    seed: int
    names: tuple[str, ...]
    jobs: int | None


class Trial(NamedTuple):
    task: Task
    gpus_of_a_type: int
    load: float
    summaries: dict[str, Summary]
    wall_s: dict[str, float]


def size_cluster(trace: Sequence[TraceJob], truth: Truth) -> tuple[int, float]:
    """GPUs of each type, and the load on them. There are never too few for the largest job."""
    fewest = -(-max(job.gpus for job in trace) // GPUS_PER_NODE) * GPUS_PER_NODE
    fleet = Fleet(dict.fromkeys(GPU_TYPES, fewest), truth)
    gpu_s: dict[str, list[float]] = defaultdict(list)
    for job in trace:
        for gpu_type, speed in fleet.true_speeds(job.workload, job.gpus).items():
            gpu_s[gpu_type].append(job.gpus * job.work / speed)
    served_per_s = sum(1 / fmean(own) for own in gpu_s.values())  # by one GPU of each type
    arrivals_s = [job.arrival_s for job in trace]
    needed = len(trace) / (max(arrivals_s) - min(arrivals_s)) / served_per_s
    count = max(int(needed // GPUS_PER_NODE) * GPUS_PER_NODE, fewest)
    return count, needed / count


def run_trial(task: Task) -> Trial:
    rows = read_catalog(datasets() / "gavel/simulation_throughputs.json")
    truth = Truth(rows)
    trace = read_trace(datasets() / f"gavel/traces/{task.trace}.trace")
    count, load = size_cluster(trace, truth)
    scenario = Scenario(
        Fleet(dict.fromkeys(GPU_TYPES, count), truth), trace[: task.jobs], task.seed
    )
    catalog = comparison.StartingCatalog(rows_of_half(rows, truth.workloads, task.seed), task.seed)
    began = time.perf_counter()
    if not all(VARIANTS[name].is_oracle for name in task.names):
        _ = catalog.model
    training_s = time.perf_counter() - began

    trial = Trial(task, count, load, {}, {})
    for name in task.names:
        policy, is_oracle, floor_share = VARIANTS[name]
        began = time.perf_counter()
        own = replace(scenario, floor_share=floor_share)
        summary = comparison.run(own, Policy(policy), None if is_oracle else catalog).summary()
        if summary.jobs_finished < summary.jobs:
            sys.exit(f"{name} finished only {summary.jobs_finished} of {summary.jobs} jobs")
        trial.summaries[name] = summary
        trial.wall_s[name] = time.perf_counter() - began + (0.0 if is_oracle else training_s)
        print(
            f"{task.trace}, seed {task.seed}, {name}: {trial.wall_s[name]:.0f} s", file=sys.stderr
        )
    return trial


def _mean(trials: Sequence[Trial], name: str, figure: str) -> float:
    return fmean(getattr(trial.summaries[name], figure) for trial in trials)


def _speed_up(trials: Sequence[Trial], name: str) -> float:
    return _mean(trials, "type-blind", "mean_jct_s") / _mean(trials, name, "mean_jct_s")


def figures_table(trials: Sequence[Trial]) -> str:
    rows = [
        [
            name,
            f"{_mean(trials, name, 'mean_jct_s') / 3600:.1f}",
            f"{_speed_up(trials, name):.2f}×",
            f"{_mean(trials, name, 'mean_wait_s') / 3600:.1f}",
            f"{_mean(trials, name, 'gpu_hours'):,.0f}",
            f"{_mean(trials, name, 'job_energy_j') / 3.6e6:,.0f}",
            percent(_mean(trials, name, "shared_time_share")),
            percent(_mean(trials, name, "under_floor_share")) if VARIANTS[name].floor_share else "",
            f"{_mean(trials, name, 'moves'):.0f}",
            f"{_mean(trials, name, 'failed_starts'):.0f}",
            f"{max(trial.wall_s[name] for trial in trials):.0f}",
        ]
        for name in trials[0].summaries
    ]
    header = ["", "JCT h", "lower by", "wait h", "GPU-hours", "modelled job kWh", "shared"]
    return table([*header, "under floor", "moves", "failed", "wall s"], rows, text_columns=1)


def verdicts(trace: str, trials: Sequence[Trial]) -> list[list[str]]:
    rows = []
    if "gogh" in trials[0].summaries:
        gain, wall_s = _speed_up(trials, "gogh"), max(trial.wall_s["gogh"] for trial in trials)
        rows += [
            [
                "mean JCT lower by",
                f"{gain:.2f}×",
                f"{LEAST_SPEED_UP}×",
                verdict(gain >= LEAST_SPEED_UP),
            ],
            [
                "longest run",
                f"{wall_s:.0f} s",
                f"{LONGEST_RUN_S:.0f} s",
                verdict(wall_s <= LONGEST_RUN_S),
            ],
        ]
    if "gogh-floors" in trials[0].summaries:
        share = _mean(trials, "gogh-floors", "under_floor_share")
        is_met = share < MOST_UNDER_FLOOR
        rows.append(
            ["time under a floor", percent(share), percent(MOST_UNDER_FLOOR), verdict(is_met)]
        )
    return [[trace, *row] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--traces", nargs="+", choices=TRACES, default=TRACES)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, help="these and type-blind")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, help="only the first of a trace: not the protocol")
    parser.add_argument("--processes", type=int, choices=(1, 2), default=2)
    arguments = parser.parse_args()
    names = tuple(dict.fromkeys(["type-blind", *(arguments.only or VARIANTS)]))
    tasks = [
        Task(trace, seed, names, arguments.jobs)
        for trace in arguments.traces
        for seed in arguments.seeds
    ]
    by_trace: dict[str, list[Trial]] = defaultdict(list)
    for trial in in_processes(run_trial, tasks, arguments.processes):
        by_trace[trial.task.trace].append(trial)
    judged = []
    for trace, trials in by_trace.items():
        size = f"{trials[0].gpus_of_a_type} GPUs of each type, load {trials[0].load:.2f}"
        print(f"== Simulated: {trace}, {size}, {len(trials)} seed(s)\n\n{figures_table(trials)}\n")
        judged += verdicts(trace, trials)
    if judged:
        print(table(["Trace", "gogh", "Result", "Target", ""], judged, text_columns=2))
    sys.exit(any(verdict(False) in row for row in judged))


if __name__ == "__main__":
    main()
