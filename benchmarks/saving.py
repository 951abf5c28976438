"""The saving that GOGH claims, against a simulated replay of the same jobs by default placement.

    GOGH_DATASETS=FOLDER python -m benchmarks.saving
    GOGH_DATASETS=FOLDER python -m benchmarks.saving --only empty --loads 0.6 --seeds 0

Each trace runs once under `gogh` and several times under `type-blind`, on Zeus's measurements. The
claim comes from the live system's function. It is given what a site has: each job's metered energy
in each setting, and the Catalog as it was learnt by the end. Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, replace
from statistics import fmean
from typing import NamedTuple

from benchmarks.energy import CLUSTER, IDLE_POWER_W
from benchmarks.ordinary_lab import ordinary
from benchmarks.simulations import (
    Figures,
    add_run_options,
    datasets,
    resumed,
    rows_of_half,
    verdict,
)
from scheduler import saving
from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.model.plan import Plan, Policy, PolicyName
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.catalog import Observation
from scheduler.estimates import Range
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.row_filter import RowFilter
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation.comparison import StartingCatalog
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.learning import Learner
from scheduler.simulation.load import common_workloads, generate
from scheduler.simulation.outcome import energy_j
from scheduler.simulation.physics import Segment
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

SITES = {
    "half": "named jobs, half of whose workloads are in the Catalog",
    "empty": "named jobs, and an empty Catalog",
    "ordinary": "the ordinary lab: bare commands, half of them silent, and an empty Catalog",
}
JOBS = 500
REPLAYS = 3
MOST_ERROR = 0.05


class Run(NamedTuple):
    site: str
    load: float
    seed: int
    jobs: int


def scenario_of(run: Run) -> tuple[Scenario, list[Observation]]:
    """With the rows that the scheduler starts from."""
    rows = [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]
    fleet = Fleet(CLUSTER, Truth(rows), idle_power_w=IDLE_POWER_W)
    workloads, trace = common_workloads(fleet), generate(fleet, run.load, run.jobs, run.seed)
    if run.site == "ordinary":
        trace = ordinary(trace, sorted({workload.model for workload in workloads}), run.seed)
    known = rows_of_half(rows, workloads, run.seed) if run.site == "half" else []
    return Scenario(fleet, trace, run.seed), known


class Records:
    """What a site stores of its jobs, gathered from the rounds. No job here shares a GPU."""

    def __init__(self, fleet: Fleet) -> None:
        self._hardware = Hardware(fleet.gpus, fleet.nodes)
        self._jobs: dict[int, Job] = {}
        self._defaults: dict[int, dict[float, saving.DefaultPlacement]] = defaultdict(dict)

    def watch(self, snapshot: Snapshot, plan: Plan) -> None:
        self._jobs.update({job.id: job for job in (*snapshot.waiting, *snapshot.running)})
        starting = [(self._jobs[start.job_id], start.setting.gpus) for start in plan.starts]
        defaults = saving.default_placements(starting, snapshot, self._hardware)
        for (job, _), default in zip(starting, defaults, strict=True):
            self._defaults[job.id][snapshot.now_s] = default

    def stint(self, segment: Segment) -> saving.Stint:
        """Under the name that the scheduler gave the job, and not its true one."""
        defaults = self._defaults[segment.job]
        return saving.Stint(
            replace(segment.setting, workload=self._jobs[segment.job].workload),
            defaults[max(start_s for start_s in defaults if start_s <= segment.start_s)],
            energy_j(segment),
            energy_j(segment),
            IDLE_POWER_W,
            restart_share=1 - segment.working_s / (segment.end_s - segment.start_s),
        )


def measure(run: Run) -> Figures:
    """Each figure is a share of what default placement uses, or is said to."""
    scenario, known = scenario_of(run)
    row_filter, records = RowFilter(known), Records(scenario.fleet)
    estimator = Estimator(StartingCatalog(known, run.seed).model, row_filter.passed)
    learner = Learner(estimator, row_filter, has_pair=lambda setting: False)
    stints = list(map(records.stint, simulate(scenario, Policy(), learner, records.watch).segments))
    defaults = saving.default_energies_j(
        stints, row_filter.estimates(estimator), row_filter.profiles, row_filter.timed_on
    )
    used_j = sum(stint.energy_j for stint in stints)
    total_j = Range.total(
        (1, default or Range(stint.energy_j, stint.energy_j, stint.energy_j))
        for stint, default in zip(stints, defaults, strict=True)
    )
    claimed, low, high = (1 - used_j / default_j for default_j in astuple(total_j))
    return {"low": low, "claimed": claimed, "high": high, "true": 1 - used_j / replay_j(scenario)}


def replay_j(scenario: Scenario) -> float:
    """Default placement picks at random, so this is a mean."""
    draws = (replace(scenario, seed=REPLAYS * scenario.seed + draw) for draw in range(REPLAYS))
    outcomes = (simulate(draw, Policy(PolicyName.TYPE_BLIND)) for draw in draws)
    return fmean(outcome.summary().job_energy_j for outcome in outcomes)


def row(site: str, load: float, results: Sequence[Figures]) -> list[str]:
    true, claimed, low, high = (
        f"{fmean(figures[name] for figures in results):.1%}"
        for name in ("true", "claimed", "low", "high")
    )
    worst = max((figures["claimed"] - figures["true"] for figures in results), key=abs)
    held = sum(figures["low"] <= figures["true"] <= figures["high"] for figures in results)
    figures = [true, claimed, f"{low} to {high}", f"{100 * worst:+.1f}", f"{held}/{len(results)}"]
    return [site, str(load), *figures, verdict(abs(worst) <= MOST_ERROR)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sites = "; ".join(f"{name}: {meaning}" for name, meaning in SITES.items())
    parser.add_argument("--only", nargs="+", choices=SITES, default=list(SITES), help=sites)
    parser.add_argument("--loads", nargs="+", type=float, default=[0.3, 0.6, 0.9])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=JOBS)
    add_run_options(parser)
    options = parser.parse_args()
    groups = {
        (site, load): [Run(site, load, seed, options.jobs) for seed in options.seeds]
        for site in options.only
        for load in options.loads
    }
    results = resumed(measure, [run for runs in groups.values() for run in runs], options)
    rows = [row(*key, [results[run] for run in runs]) for key, runs in groups.items()]
    header = ["Site", "Load", "True saving", "Claimed", "Range", "Worst error", "In range", ""]
    print(f"Simulated: {options.jobs} jobs, errors in points\n\n{table(header, rows, 2)}")
    sys.exit(any(verdict(False) in cells for cells in rows))


if __name__ == "__main__":
    main()
