"""Choosing the GPU and the host's share together, against choosing either alone. Simulated.

    GOGH_DATASETS=FOLDER python -m benchmarks.mixed_hosts --results FILE
    GOGH_DATASETS=FOLDER python -m benchmarks.mixed_hosts --loads 0.6 --seeds 0

The GPUs and jobs are those of `benchmarks.energy`, on Synergy's nodes. Zeus gives each GPU's speed
and draw, and Synergy's tables the input pipeline: see `combined_rows`. Exits with 1 if deciding
together does not beat both in JCT and in energy.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchmarks import synergy_tables
from benchmarks.energy import CLUSTER, IDLE_POWER_W, JOBS
from benchmarks.simulations import (
    Figures,
    add_run_options,
    datasets,
    resumed,
    rows_of_half,
    verdict,
)
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName
from scheduler.catalog import Observation, Setting
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.load import common_workloads, generate
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

# Zeus's networks, and Synergy's model of the same design. It has no recommender, and NCF's input
# is a table of numbers, so that gets the flat table of the language models.
SYNERGY_MODEL = {
    "resnet50": "res50",
    "shufflenetv2": "shufflenet",
    "deepspeech2": "deepspeech",
    "bert_base_uncased": "bert",
    "ncf": "lstm",
}
LOADS = (0.3, 0.6, 0.9)
SEEDS = (0, 1, 2)
_J_PER_KWH = 3.6e6


class Variant(NamedTuple):
    policy: Policy
    is_oracle: bool = False


_PROPORTIONAL = Policy(hosts=HostPolicy.PROPORTIONAL)
_PLACEMENT_ONLY = Policy(power_limits=False, moves=False)
VARIANTS = {
    "together": Variant(Policy()),
    "gpu-choice": Variant(_PROPORTIONAL),
    "tune-blind": Variant(Policy(PolicyName.TYPE_BLIND), is_oracle=True),
    "together-oracle": Variant(Policy(), is_oracle=True),
    "gpu-choice-oracle": Variant(_PROPORTIONAL, is_oracle=True),
    "together-placement-only": Variant(_PLACEMENT_ONLY),
}
COMPARISONS = (
    ("together", "gpu-choice"),
    ("together", "tune-blind"),
    ("together-oracle", "gpu-choice-oracle"),
    ("together-oracle", "tune-blind"),
    ("together-placement-only", "tune-blind"),
)
FIGURES = {"jct_s": "mean JCT", "job_kwh": "job energy", "cluster_kwh": "cluster energy"}


class Run(NamedTuple):
    seed: int
    load: float
    variant: str
    jobs: int


def combined_rows(zeus: Sequence[Observation]) -> list[Observation]:
    """Zeus's V100 at its default limit is taken as the peak of Synergy's table, also a V100's.

    That makes each cell an absolute speed of the pipeline, which holds on every GPU type.
    """
    gpus, grids, rows = Truth(zeus), synergy_tables.grids(), list(zeus)
    limit_w = gpus.default_limit_w(synergy_tables.GPU_TYPE)
    for workload in gpus.workloads:
        setting = Setting(workload, synergy_tables.GPU_TYPE, power_limit_w=limit_w)
        grid = grids.get(SYNERGY_MODEL.get(workload.model.split("/")[1], ""), {})
        (speed, power_w, _), peak = gpus.of(setting), max(grid.values(), default=0)
        rows += [
            Observation(
                replace(setting, cpus=cpus, memory_gb=memory_gb),
                speed * (relative / peak),
                gpus.unit(workload),
                power_w if relative == peak else None,
            )
            for (cpus, memory_gb), relative in grid.items()
            if speed
        ]
    return rows


@lru_cache(maxsize=1)
def setup(seed: int) -> tuple[Fleet, comparison.StartingCatalog]:
    """The Catalog starts with Zeus's rows of half the workloads, and with no profile."""
    zeus = [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]
    truth = Truth(combined_rows(zeus))
    fleet = Fleet(CLUSTER, truth, idle_power_w=IDLE_POWER_W, host=synergy_tables.HOST)
    return fleet, comparison.StartingCatalog(
        rows_of_half(zeus, common_workloads(fleet), seed), seed
    )


def measure(run: Run) -> Figures:
    (fleet, catalog), (policy, is_oracle) = setup(run.seed), VARIANTS[run.variant]
    scenario = Scenario(fleet, generate(fleet, run.load, run.jobs, run.seed), run.seed)
    summary = comparison.run(scenario, policy, None if is_oracle else catalog).summary()
    if summary.jobs_finished < run.jobs:
        sys.exit(f"{run}: only {summary.jobs_finished} jobs finished")
    return {
        "jct_s": summary.mean_jct_s,
        "job_kwh": summary.job_energy_j / _J_PER_KWH,
        "cluster_kwh": summary.cluster_energy_j / _J_PER_KWH,
        "starved": summary.starved_time_share,
        "modelled": summary.modelled_energy_share,
    }


def report(results: Mapping[Run, Figures]) -> bool:
    """A change is that of the mean over the seeds."""
    cases = dict.fromkeys(sorted(((run.load, run.variant) for run in results), key=lambda c: c[0]))
    seeds = {
        case: [own for run, own in results.items() if (run.load, run.variant) == case]
        for case in cases
    }
    means = {
        case: {key: fmean(each[key] for each in own) for key in own[0]}
        for case, own in seeds.items()
    }
    rows = [
        [
            f"{load:g}",
            name,
            *(f"{own[key]:,.0f}" for key in FIGURES),
            f"{own['starved']:.0%}",
            f"{own['modelled']:.0%}",
        ]
        for (load, name), own in means.items()
    ]
    header = [
        "load",
        "",
        "mean JCT (s)",
        "job kWh",
        "cluster kWh",
        "time starved",
        "energy modelled",
    ]
    print("Simulated\n", table(header, rows, text_columns=2), sep="\n")

    rows, are_met = [], []
    for load, (name, rival) in product(dict.fromkeys(load for load, _ in cases), COMPARISONS):
        if (load, name) in means and (load, rival) in means:
            changes = [means[load, name][key] / means[load, rival][key] - 1 for key in FIGURES]
            pairs = list(zip(seeds[load, name], seeds[load, rival], strict=True))
            wins = sum(all(own[key] < other[key] for key in FIGURES) for own, other in pairs)
            cells = [*(f"{change:+.1%}" for change in changes), f"{wins} of {len(pairs)}", ""]
            if name == "together":
                are_met.append(max(changes) < 0)
                cells[-1] = verdict(are_met[-1])
            rows.append([f"{load:g}", name, rival, *cells])
    header = ["load", "", "against", *FIGURES.values(), "seeds ahead in all", "target"]
    print("", table(header, rows, text_columns=3), sep="\n")
    return all(are_met)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--loads", type=float, nargs="+", default=LOADS)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--jobs", type=int, default=JOBS)
    add_run_options(parser)
    options = parser.parse_args()
    cases = product(options.seeds, options.loads, options.only)
    sys.exit(not report(resumed(measure, [Run(*case, options.jobs) for case in cases], options)))


if __name__ == "__main__":
    main()
