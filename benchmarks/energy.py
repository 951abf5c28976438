"""Simulated energy and completion time on Zeus's measurements, against the targets.

    GOGH_DATASETS=FOLDER python -m benchmarks.energy [targets] [parts] [frontier]
    GOGH_DATASETS=FOLDER python -m benchmarks.energy --loads 0.6 --seeds 0 --only oracle

The 38 workloads that were measured on all four types run on 16 GPUs of each, without sharing, at
30 W idle. A random half of them is absent from the starting Catalog. Exits with 1 if a target is
missed.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pulp
from plotly import graph_objects
from plotly.colors import qualitative

from benchmarks.simulations import datasets, in_processes, rows_of_half, verdict
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.catalog import Workload
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.load import common_workloads, generate
from scheduler.simulation.outcome import Summary
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

CLUSTER = {"a40": 16, "v100": 16, "p100": 16, "rtx6000": 16}
IDLE_POWER_W = 30.0
JOBS = 2000
SAVING_ON_TYPE_BLIND = {0.3: 0.40, 0.6: 0.36, 0.9: 0.28}
SAVING_ON_FASTEST_FIRST = 0.20
DELAY_ON_FASTEST_FIRST = 0.07
LONGEST_RUN_S = 60.0
DIALS_W = (0.0, 50.0, 100.0, 200.0, 400.0, 1500.0)


class Knows(Enum):
    TRUTH = auto()
    READINGS = auto()
    CATALOG_ONLY = auto()


class Variant(NamedTuple):
    policy: Policy
    knows: Knows = Knows.READINGS


GOGH = Policy()
TARGETS = {
    "type-blind": Variant(Policy(PolicyName.TYPE_BLIND), Knows.TRUTH),
    "fastest-first": Variant(Policy(PolicyName.FASTEST_FIRST), Knows.TRUTH),
    "gogh": Variant(GOGH),
    "oracle": Variant(GOGH, Knows.TRUTH),
}
PARTS = {
    "no-limits": Variant(replace(GOGH, power_limits=False)),
    "no-learning": Variant(replace(GOGH, exploration=False), Knows.CATALOG_ONLY),
    "placement-only": Variant(
        replace(GOGH, power_limits=False, exploration=False), Knows.CATALOG_ONLY
    ),
    "no-moves": Variant(replace(GOGH, moves=False)),
    "no-exploration": Variant(replace(GOGH, exploration=False)),
    "min-power": Variant(Policy(PolicyName.MIN_POWER)),
}
FRONTIER = {f"dial-{dial_w:g}": Variant(replace(GOGH, speed_price_w=dial_w)) for dial_w in DIALS_W}
SECTIONS = {"targets": TARGETS, "parts": PARTS, "frontier": FRONTIER}


class Task(NamedTuple):
    seed: int
    load: float
    jobs: int
    variants: dict[str, Variant]


@dataclass(frozen=True)
class Trial:
    """One load and seed. `wall_s` includes training for every variant that needs the model."""

    task: Task
    summaries: dict[str, Summary]
    wall_s: dict[str, float]
    bound_j: float


def run_trial(task: Task) -> Trial:
    rows = [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]
    fleet = Fleet(CLUSTER, Truth(rows), idle_power_w=IDLE_POWER_W)
    scenario = Scenario(fleet, generate(fleet, task.load, task.jobs, task.seed), task.seed)
    known = rows_of_half(rows, common_workloads(fleet), task.seed)
    catalog = comparison.StartingCatalog(known, task.seed)
    began = time.perf_counter()
    if any(variant.knows is not Knows.TRUTH for variant in task.variants.values()):
        _ = catalog.model
    training_s = time.perf_counter() - began

    results: dict[Variant, tuple[Summary, float]] = {}
    for name, variant in task.variants.items():
        if variant in results:
            continue
        began = time.perf_counter()
        learner = None if variant.knows is Knows.TRUTH else catalog.learner(scenario)
        if learner:
            learner.is_frozen = variant.knows is Knows.CATALOG_ONLY
        summary = simulate(scenario, variant.policy, learner).summary()
        if summary.jobs_finished < task.jobs:
            sys.exit(f"{name} finished only {summary.jobs_finished} of {task.jobs} jobs")
        wall_s = time.perf_counter() - began + (training_s if learner else 0.0)
        results[variant] = summary, wall_s
        print(f"load {task.load}, seed {task.seed}, {name}: {wall_s:.0f} s", file=sys.stderr)
    summaries = {name: results[variant][0] for name, variant in task.variants.items()}
    walls_s = {name: results[variant][1] for name, variant in task.variants.items()}
    return Trial(task, summaries, walls_s, energy_bound_j(scenario))


def energy_bound_j(scenario: Scenario) -> float:
    """The least job energy that does the trace's work as fast as it arrives, at any JCT.

    Between two measured limits, a job's time and energy are a mix of the two, so those suffice.
    """
    work: dict[Workload, float] = defaultdict(float)
    for job in scenario.trace:
        work[job.workload] += job.work
    span_s = scenario.trace[-1].arrival_s
    problem = pulp.LpProblem("bound", pulp.LpMinimize)
    shares, busy_gpus, watts = defaultdict(list), defaultdict(list), []
    for number, row in enumerate(scenario.fleet.truth.rows):
        if row.setting.workload in work:
            share = problem.add_variable(f"share_{number}", lowBound=0)
            gpus = work[row.setting.workload] / row.throughput / span_s
            shares[row.setting.workload].append(share)
            busy_gpus[row.setting.gpu_type].append(gpus * share)
            watts.append(gpus * scenario.fleet.truth.of(row.setting).power_w * share)
    problem += pulp.lpSum(watts)
    for own in shares.values():
        problem += pulp.lpSum(own) == 1
    for gpu_type, count in scenario.fleet.counts.items():
        problem += pulp.lpSum(busy_gpus[gpu_type]) <= count
    problem.solve(pulp.HiGHS(msg=False, threads=1))
    if problem.sol_status != pulp.LpSolutionOptimal:
        return float("nan")
    return float(pulp.value(problem.objective)) * span_s


def changes(trials: Sequence[Trial], name: str, baseline: str, figure: str) -> list[float]:
    """For each seed, the variant's figure relative to the baseline's, less one."""
    return [
        getattr(trial.summaries[name], figure) / getattr(trial.summaries[baseline], figure) - 1
        for trial in trials
    ]


def _signed(values: Sequence[float], *, with_range: bool = False) -> str:
    text = f"{fmean(values):+.1%}"
    return f"{text} ({min(values):+.0%} to {max(values):+.0%})" if with_range else text


def figures_table(trials: Sequence[Trial]) -> str:
    many = len(trials) > 1
    rows = []
    for name in trials[0].summaries:
        own = [trial.summaries[name] for trial in trials]
        rows.append(
            [
                name,
                f"{fmean(each.job_energy_j for each in own) / 3.6e6:.1f}",
                f"{fmean(each.mean_jct_s for each in own):.0f}",
                _signed(changes(trials, name, "type-blind", "job_energy_j"), with_range=many),
                _signed(changes(trials, name, "type-blind", "cluster_energy_j")),
                _signed(changes(trials, name, "type-blind", "mean_jct_s")),
                _signed(changes(trials, name, "fastest-first", "job_energy_j")),
                _signed(changes(trials, name, "fastest-first", "mean_jct_s")),
                f"{fmean(each.moves for each in own):.0f}",
                f"{max(trial.wall_s[name] for trial in trials):.0f}",
            ]
        )
    blind, fastest = (
        _signed([trial.bound_j / trial.summaries[baseline].job_energy_j - 1 for trial in trials])
        for baseline in ("type-blind", "fastest-first")
    )
    bound_kwh = fmean(trial.bound_j for trial in trials) / 3.6e6
    rows.append(["LP bound", f"{bound_kwh:.1f}", "", blind, "", "", fastest, "", "", ""])
    header = ["", "job kWh", "JCT s", "on type-blind: job energy", "cluster", "JCT"]
    header += ["on fastest-first: energy", "JCT", "moves", "wall s"]
    return table(header, rows, text_columns=1)


def verdicts(load: float, trials: Sequence[Trial]) -> list[list[str]]:
    bounds = [
        ("type-blind", "job_energy_j", -SAVING_ON_TYPE_BLIND[load]),
        ("type-blind", "mean_jct_s", 0.0),
        ("fastest-first", "job_energy_j", -SAVING_ON_FASTEST_FIRST),
        ("fastest-first", "mean_jct_s", DELAY_ON_FASTEST_FIRST),
    ]
    rows = []
    for baseline, figure, most in bounds:
        change = fmean(changes(trials, "gogh", baseline, figure))
        what = f"{figure} on {baseline}"
        rows.append([str(load), what, f"{change:+.1%}", f"{most:+.0%}", verdict(change <= most)])
    wall_s = max(trial.wall_s["gogh"] for trial in trials)
    timing = [f"{wall_s:.0f} s", f"{LONGEST_RUN_S:.0f} s", verdict(wall_s <= LONGEST_RUN_S)]
    return [*rows, [str(load), "longest run, with training", *timing]]


def frontier_plot(by_load: dict[float, list[Trial]]) -> graph_objects.Figure:
    figure = graph_objects.Figure()
    for (load, trials), colour in zip(by_load.items(), _colours(len(by_load)), strict=True):
        dials = [name for name in FRONTIER if name in trials[0].summaries]
        for names, labels, mode, symbol in (
            (dials, [name.removeprefix("dial-") + " W" for name in dials], "lines+", "circle"),
            (["fastest-first"], ["fastest-first"], "", "x"),
        ):
            jct, energy = (
                [100 * fmean(changes(trials, name, "type-blind", key)) for name in names]
                for key in ("mean_jct_s", "job_energy_j")
            )
            figure.add_scatter(
                x=jct,
                y=energy,
                text=labels,
                mode=f"{mode}markers+text",
                textposition="top right",
                marker={"symbol": symbol, "size": 8, "color": colour},
                name=f"load {load}",
                showlegend=names is dials,
            )
    figure.update_layout(
        template="plotly_white",
        title="Simulated energy and completion time over the dial, with learned estimates",
        xaxis_title="mean JCT against type-blind (%)",
        yaxis_title="job energy against type-blind (%)",
    )
    return figure


def _colours(count: int) -> list[str]:
    return [qualitative.D3[number % len(qualitative.D3)] for number in range(count)]


def main() -> None:
    everything = TARGETS | PARTS | FRONTIER
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS), help="default: targets")
    parser.add_argument("--only", nargs="+", choices=everything, help="these and the baselines")
    parser.add_argument("--loads", nargs="+", type=float, default=list(SAVING_ON_TYPE_BLIND))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=JOBS, help="fewer is not the protocol")
    parser.add_argument("--processes", type=int, choices=(1, 2), default=2)
    parser.add_argument("--plot", type=Path, default=Path("frontier.html"), metavar="HTML")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(sorted(unknown))}")
    sections = arguments.sections or ["targets"]
    chosen = arguments.only or [name for section in sections for name in SECTIONS[section]]
    variants = {name: everything[name] for name in ("type-blind", "fastest-first", *chosen)}

    tasks = [
        Task(seed, load, arguments.jobs, variants)
        for load in arguments.loads
        for seed in arguments.seeds
    ]
    by_load: dict[float, list[Trial]] = defaultdict(list)
    for trial in in_processes(run_trial, tasks, arguments.processes):
        by_load[trial.task.load].append(trial)
    judged = []
    for load, trials in by_load.items():
        print(f"== Simulated: load {load}, {len(trials)} seed(s)\n\n{figures_table(trials)}\n")
        if "gogh" in variants and load in SAVING_ON_TYPE_BLIND:
            judged += verdicts(load, trials)
    if FRONTIER.keys() & variants.keys():
        frontier_plot(by_load).write_html(arguments.plot, config={"displaylogo": False})
        print(f"Wrote {arguments.plot}", file=sys.stderr)
    if judged:
        print(table(["Load", "gogh", "Result", "At most", ""], judged, text_columns=2))
    sys.exit(any(verdict(False) in row for row in judged))


if __name__ == "__main__":
    main()
