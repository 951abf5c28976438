"""Simulated energy and completion time in a lab that names no job, against the targets and rivals.

    GOGH_DATASETS=FOLDER python -m benchmarks.ordinary_lab [--results FILE]
    GOGH_DATASETS=FOLDER python -m benchmarks.ordinary_lab --loads 0.6 --seeds 0 --only gogh

The cluster and the load are those of benchmarks.energy, and the Catalog is empty. The scheduler
sees only command lines, of which a fifth are just `bash run.sh`. Half of the model families print
nothing, a fifth of the jobs are checkpointable, and none declares its work. The counters are
modelled. Under `gogh-time-limits` each job has a limit of 1.2 to 3 times its fastest time.
Exits with 1 if a target is missed.
"""

import argparse
import random
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.energy import CLUSTER, IDLE_POWER_W, JOBS
from benchmarks.simulations import Figures, add_run_options, datasets, resumed, verdict
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.catalog import Observation, Setting
from scheduler.formats.catalog_files import read_catalog
from scheduler.formats.traces import TraceJob
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.load import common_workloads, generate
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

# By load: the most that job energy and mean JCT may change, against type-blind.
TARGETS = {0.3: (-0.38, 0.0), 0.6: (-0.35, -0.20), 0.9: (-0.26, 0.0)}
WRAPPED_SHARE = 0.2
CHECKPOINTABLE_SHARE = 0.2
CAP_SHARE = 0.7
ZEUS_ETA = 0.5
COMMANDS = (
    "python train.py --model {model} --batch-size {batch} --seed {seed} --lr {lr} --out {out}",
    "python main.py model={model} data.batch_size={batch} seed={seed} optim.lr={lr} out_dir={out}",
    "python fit.py --config configs/{model}_bs{batch}.yaml --seed {seed} --lr {lr} --out {out}",
)
TIME_LIMIT_FACTORS = (1.2, 3.0)
MOST_COST_OF_TIME_LIMITS = 0.02
TIMED = "gogh-time-limits"
BASELINE = "type-blind"

ChoiceOfLimit = Callable[[Truth, Setting], float]


class Run(NamedTuple):
    name: str
    load: float
    seed: int
    jobs: int


def ordinary(trace: Sequence[TraceJob], families: Sequence[str], seed: int) -> list[TraceJob]:
    """The same jobs as a lab would submit them. Each family keeps to one style of command."""
    chance = random.Random(f"ordinary lab {seed}")
    silent = chance.sample(families, len(families) // 2)
    shuffled = chance.sample(families, len(families))
    styles = {family: COMMANDS[number % len(COMMANDS)] for number, family in enumerate(shuffled)}
    wrapped = set(chance.sample(range(len(trace)), round(WRAPPED_SHARE * len(trace))))
    movable = set(chance.sample(range(len(trace)), round(CHECKPOINTABLE_SHARE * len(trace))))
    jobs = []
    for number, job in enumerate(trace):
        family = job.workload.model
        dataset, network, _ = family.split("/")
        command = styles[family].format(
            model=f"{network}_{dataset}",
            batch=job.workload.batch_size,
            seed=chance.randrange(100_000),
            lr=f"{10 ** chance.uniform(-5, -2):.2g}",
            out=f"runs/{number}",
        )
        jobs.append(
            replace(
                job,
                command=tuple(shlex.split("bash run.sh" if number in wrapped else command)),
                reports=family not in silent,
                checkpointable=number in movable,
            )
        )
    return jobs


def scenario_of(run: Run) -> Scenario:
    rows = [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]
    fleet = Fleet(CLUSTER, Truth(rows), idle_power_w=IDLE_POWER_W)
    families = sorted({workload.model for workload in common_workloads(fleet)})
    trace = ordinary(generate(fleet, run.load, run.jobs, run.seed), families, run.seed)
    return Scenario(fleet, trace, run.seed)


def learning(counter_bias: float | None, scenario: Scenario) -> Outcome:
    catalog = comparison.StartingCatalog([], scenario.seed)
    return comparison.run(replace(scenario, counter_bias=counter_bias), Policy(), catalog)


def with_time_limits(scenario: Scenario) -> Outcome:
    chance, trace = random.Random(f"time limits {scenario.seed}"), []
    for job in scenario.trace:
        fastest_s = job.work / max(scenario.fleet.true_speeds(job.workload, job.gpus).values())
        trace.append(replace(job, time_limit_s=fastest_s * chance.uniform(*TIME_LIMIT_FACTORS)))
    return learning(0.1, replace(scenario, trace=trace))


def capped_w(truth: Truth, setting: Setting) -> float:
    return CAP_SHARE * truth.default_limit_w(setting.gpu_type)


def zeus_limit_w(truth: Truth, setting: Setting) -> float:
    """The measured limit with the least η × energy + (1 − η) × the default limit × time."""
    most_w = truth.default_limit_w(setting.gpu_type)

    def cost(limit_w: float) -> float:
        speed, power_w, _ = truth.of(replace(setting, power_limit_w=limit_w))
        return (ZEUS_ETA * power_w + (1 - ZEUS_ETA) * most_w) / speed

    own = (row.setting for row in truth.rows if replace(row.setting, power_limit_w=None) == setting)
    return min((each.power_limit_w or most_w for each in own), key=cost)


def rival(name: PolicyName, limit_w: ChoiceOfLimit, scenario: Scenario) -> Outcome:
    """A baseline, on cards that run each workload at the chosen limit from its first second."""
    truth, rows = scenario.fleet.truth, []
    for workload in common_workloads(scenario.fleet):
        for gpu_type in CLUSTER:
            setting = Setting(workload, gpu_type)
            speed, power_w, _ = truth.of(replace(setting, power_limit_w=limit_w(truth, setting)))
            rows.append(Observation(setting, speed, truth.unit(workload), power_w))
    fleet = Fleet(CLUSTER, Truth(rows), idle_power_w=IDLE_POWER_W)
    return simulate(replace(scenario, fleet=fleet), Policy(name))


CONTENDERS: dict[str, Callable[[Scenario], Outcome]] = {
    BASELINE: partial(simulate, policy=Policy(PolicyName.TYPE_BLIND)),
    "capped": partial(rival, PolicyName.TYPE_BLIND, capped_w),
    "zeus": partial(rival, PolicyName.TYPE_BLIND, zeus_limit_w),
    "all-knowing-user": partial(rival, PolicyName.FASTEST_FIRST, zeus_limit_w),
    "gogh": partial(learning, 0.1),
    TIMED: with_time_limits,
    "gogh-bias-0.3": partial(learning, 0.3),
    "gogh-no-counters": partial(learning, None),
    "oracle": partial(simulate, policy=Policy()),
}


def measure(run: Run) -> Figures:
    outcome = CONTENDERS[run.name](scenario_of(run))
    summary = outcome.summary()
    if summary.jobs_finished < run.jobs:
        sys.exit(f"{run.name} finished only {summary.jobs_finished} of {run.jobs} jobs")
    allowed_s = outcome.time_allowed_s
    extensions = [allowed_s[job] / (outcome.trace[job].time_limit_s or 1) for job in allowed_s]
    return asdict(summary) | {"median_extension": median(extensions or [1.0])}


def changes(results: Mapping[Run, Figures], name: str, load: float, figure: str) -> list[float]:
    """For each seed, the contender's figure relative to the baseline's, less one."""
    return [
        figures[figure] / results[run._replace(name=BASELINE)][figure] - 1
        for run, figures in results.items()
        if (run.name, run.load) == (name, load)
    ]


def figures_table(results: Mapping[Run, Figures], names: Sequence[str], load: float) -> str:
    rows = []
    for name in names:
        energy, cluster, jct, p99 = (
            changes(results, name, load, figure)
            for figure in ("job_energy_j", "cluster_energy_j", "mean_jct_s", "p99_jct_s")
        )
        own = [each for run, each in results.items() if (run.name, run.load) == (name, load)]
        rows.append(
            [
                name,
                f"{fmean(energy):+.1%} ({min(energy):+.0%} to {max(energy):+.0%})",
                *(f"{fmean(each):+.1%}" for each in (cluster, jct, p99)),
                f"{fmean(each['mean_wait_s'] for each in own):.0f}",
            ]
        )
    header = ["on type-blind", "job energy", "cluster", "mean JCT", "p99 JCT", "mean wait s"]
    return table(header, rows, text_columns=1)


def verdicts(results: Mapping[Run, Figures], load: float) -> list[list[str]]:
    rows = []
    for figure, most in zip(("job_energy_j", "mean_jct_s"), TARGETS[load], strict=True):
        change = fmean(changes(results, "gogh", load, figure))
        rows.append([str(load), figure, f"{change:+.1%}", f"{most:+.0%}", verdict(change <= most)])
    return rows


def time_limit_verdicts(results: Mapping[Run, Figures], load: float) -> list[list[str]]:
    own = [each for run, each in results.items() if (run.name, run.load) == (TIMED, load)]
    timed, free = (fmean(changes(results, name, load, "job_energy_j")) for name in (TIMED, "gogh"))
    cost, most = timed - free, MOST_COST_OF_TIME_LIMITS
    killed = sum(each["over_time_limit_but_fitted"] for each in own)
    extension = fmean(each["median_extension"] for each in own)
    rows = [
        ["cost of time limits", f"{cost:+.1%}", f"{most:+.0%}", verdict(cost < most)],
        ["killed, though they fitted", f"{killed:.0f}", "0", verdict(not killed)],
        ["median limit, of the job's own", f"{extension:.0%}", "", ""],
    ]
    return [[str(load), *row] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, help="these and the baseline")
    parser.add_argument("--loads", nargs="+", type=float, default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=JOBS, help="fewer is not the protocol")
    add_run_options(parser)
    options = parser.parse_args()
    names = list(dict.fromkeys([BASELINE, *(options.only or CONTENDERS)]))
    runs = [
        Run(name, load, seed, options.jobs)
        for name in names
        for load in options.loads
        for seed in options.seeds
    ]
    results = resumed(measure, runs, options)
    judged = []
    for load in options.loads:
        print(f"== Simulated, with modelled counters: load {load}, {len(options.seeds)} seed(s)\n")
        print(f"{figures_table(results, names, load)}\n")
        if "gogh" in names and load in TARGETS:
            judged += verdicts(results, load)
        if "gogh" in names and TIMED in names:
            judged += time_limit_verdicts(results, load)
    if judged:
        print(table(["Load", "gogh", "Result", "At most", ""], judged, text_columns=2))
    sys.exit(any(verdict(False) in row for row in judged))


if __name__ == "__main__":
    main()
