"""Simulated energy of a whole site whose idle nodes sleep, against the targets.

    GOGH_DATASETS=FOLDER python -m benchmarks.sleeping [--results FILE]

This is the protocol of `benchmarks.energy`, on nodes of 4 GPUs. A host draws an assumed 250 W awake
and 10 W asleep. A node sleeps after 600 s, and takes 180 s to wake at its full idle draw. Exits
with 1 if a target is missed.
"""

import argparse
import sys
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import NamedTuple

from benchmarks.energy import CLUSTER, IDLE_POWER_W, JOBS
from benchmarks.simulations import (
    Figures,
    add_run_options,
    datasets,
    resumed,
    rows_of_half,
    verdict,
)
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.catalog import Observation
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.load import common_workloads, generate
from scheduler.simulation.sleeping import HostPower
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

AWAKE = HostPower(idle_w=250.0)
SLEEPING = HostPower(idle_w=250.0, may_sleep=True, wake_s=180.0, asleep_w=10.0)
SAVING = {0.3: 0.40, 0.6: 0.15}
DELAY = 0.05
# The rate of arrivals swings between 20% and 180% of its mean.
DAILY_CYCLE = 0.8
BLIND = Policy(PolicyName.TYPE_BLIND)
VARIANTS = {
    "gogh-awake": (Policy(), AWAKE),
    "type-blind-awake": (BLIND, AWAKE),
    "slurm-rule": (BLIND, SLEEPING),
    "gogh": (Policy(), SLEEPING),
    "gogh-cannot-move-awake": (Policy(), AWAKE),
    "gogh-cannot-move": (Policy(), SLEEPING),
}


class Run(NamedTuple):
    seed: int
    load: float
    daily_cycle: float
    variant: str
    jobs: int


@cache
def _rows() -> list[Observation]:
    return [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]


@cache
def _catalog(seed: int) -> comparison.StartingCatalog:
    workloads = common_workloads(Fleet(CLUSTER, Truth(_rows())))
    return comparison.StartingCatalog(rows_of_half(_rows(), workloads, seed), seed)


def measure(run: Run) -> Figures:
    policy, host_power = VARIANTS[run.variant]
    fleet = Fleet(CLUSTER, Truth(_rows()), 4, IDLE_POWER_W, host_power=host_power)
    trace = generate(fleet, run.load, run.jobs, run.seed, run.daily_cycle)
    if "cannot-move" in run.variant:
        trace = [replace(job, checkpointable=False) for job in trace]
    scenario = Scenario(fleet, trace, run.seed)
    summary = comparison.run(
        scenario, replace(policy, sleep_after_s=600.0), _catalog(run.seed)
    ).summary()
    if summary.jobs_finished < run.jobs:
        sys.exit(f"{run} finished only {summary.jobs_finished} jobs")
    return {
        "site_j": summary.site_energy_j,
        "jct_s": summary.mean_jct_s,
        "asleep": summary.asleep_share,
        "wake_ups_a_day": summary.wake_ups / fleet.host_count / summary.makespan_s * 86_400,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=JOBS, help="fewer is not the protocol")
    add_run_options(parser)
    options = parser.parse_args()
    cases = [(load, cycle) for cycle in (0.0, DAILY_CYCLE) for load in SAVING]
    runs = [
        Run(seed, load, cycle, variant, options.jobs)
        for seed in options.seeds
        for load, cycle in cases
        for variant in VARIANTS
        if not (cycle and "cannot-move" in variant)
    ]
    results = resumed(measure, runs, options)
    rows = []
    for first in (run for run in runs if run.seed == options.seeds[0]):
        own = [first._replace(seed=seed) for seed in options.seeds]
        base = "gogh-cannot-move-awake" if "cannot-move" in first.variant else "gogh-awake"
        energy, delay = (
            fmean(results[run][key] / results[run._replace(variant=base)][key] - 1 for run in own)
            for key in ("site_j", "jct_s")
        )
        is_judged = first.variant == "gogh" and not first.daily_cycle
        rows.append(
            [
                f"{first.load}{', daily cycle' * bool(first.daily_cycle)}",
                first.variant,
                f"{fmean(results[run]['site_j'] for run in own) / 3.6e6:.0f}",
                f"{energy:+.1%}",
                f"{delay:+.1%}",
                f"{fmean(results[run]['asleep'] for run in own):.0%}",
                f"{fmean(results[run]['wake_ups_a_day'] for run in own):.1f}",
                verdict(energy <= -SAVING[first.load] and delay <= DELAY) if is_judged else "",
            ]
        )
    header = ["Load", "Simulated", "site kWh", "against GOGH awake", "mean JCT", "asleep"]
    print(table([*header, "wake-ups a node and day", ""], rows, text_columns=2))
    sys.exit(any(verdict(False) in row for row in rows))


if __name__ == "__main__":
    main()
