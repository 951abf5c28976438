"""A new site's error: ten workloads, each seen once, by a model that never saw their data.

    GOGH_DATASETS=FOLDER python -m benchmarks.estimation_new_site

Exits with 1 if a target is missed.
"""

import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.estimation import COVERAGE
from benchmarks.estimation_starting import starting_model_without
from benchmarks.public_data import READERS
from benchmarks.simulations import verdict
from scheduler.catalog import Observation
from scheduler.estimation.data.priors import Priors
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.evaluation.scoring import Score, Tally
from scheduler.estimation.model import Model
from scheduler.estimation.training.fitting import train
from scheduler.estimation.training.holdout import Trial, first_runs
from scheduler.text_tables import percent, table

TARGET = 0.21
SITES = 30
WORKLOADS = 10

start_without = cache(starting_model_without)


def on_one_gpu(name: str) -> list[Observation]:
    """The rows of a job alone on one GPU, with no limit written where it is the default."""
    rows = [row for row in READERS[name]() if row.setting.gpus == 1 and not row.setting.spread]
    priors = Priors(rows)
    return [
        replace(row, setting=replace(row.setting, power_limit_w=place.power_limit_w))
        for row in rows
        if (place := priors.place(row.setting)).partner is None
    ]


def cases() -> Iterator[tuple[str, str, bool, list[Observation]]]:
    """A label, the data set, whether the target applies, and the rows."""
    for name in ("timm", "neusight", "torchvision", "zeus", "gavel"):
        rows = [row for row in on_one_gpu(name) if row.setting.power_limit_w is None]
        yield name, name, True, rows
        if name == "torchvision":
            usual = [row for row in rows if "fp64" not in row.setting.workload.model]
            yield "torchvision, without FP64", name, True, usual
    for name in ("zeus", "clocks"):
        yield f"{name}, at every power limit", name, False, on_one_gpu(name)


def sites(rows: list[Observation]) -> list[Trial]:
    chance = random.Random(0)
    return [first_runs(rows, WORKLOADS, chance) for _ in range(SITES)]


def score(rows: list[Observation], start: Model) -> tuple[Score, Score, Score | None]:
    """Speed without the networks, speed, and power. Each site trains as `predict` does."""
    statistical, speed, power = Tally(), Tally(), Tally()
    for split in sites(rows):
        settings = [row.setting for row in split.asked]
        model = train(split.shown, start=start)
        for tally, each in ((statistical, replace(model, networks={})), (speed, model)):
            estimates = Estimator(each, split.shown).estimate(settings)
            tally.add_speeds(split.asked, estimates)
        power.add_powers(split.asked, estimates)
    without_networks, with_networks = statistical.score(), speed.score()
    assert without_networks and with_networks
    return without_networks, with_networks, power.score()


def error_with_true_factors(rows: list[Observation]) -> float:
    """A yardstick that knows the truth: one factor for each card and limit, fitted on all rows."""
    running = [row for row in rows if row.throughput]
    labels = [
        (row.setting.workload, (row.setting.gpu_type, row.setting.power_limit_w)) for row in running
    ]
    columns = list(dict.fromkeys(label for pair in labels for label in pair))
    design = np.array([[column in pair for column in columns] for pair in labels], dtype=float)
    speeds = np.log([row.throughput for row in running])
    misses = design @ np.linalg.lstsq(design, speeds)[0] - speeds
    miss_at = dict(zip((row.setting for row in running), misses.tolist(), strict=True))
    errors = []
    for split in sites(rows):
        seen = {row.setting.workload: miss_at[row.setting] for row in split.shown}
        errors += [miss_at[row.setting] - seen[row.setting.workload] for row in split.asked]
    return float(np.abs(np.expm1(errors)).mean())


def main() -> None:
    lines = []
    for label, name, has_target, rows in cases():
        statistical, speed, power = score(rows, start_without(name))
        is_covered = COVERAGE[0] <= (speed.coverage or 0) <= COVERAGE[1]
        figures = error_with_true_factors(rows), statistical.error, speed.error, speed.median_error
        errors = [percent(each) for each in figures]
        verdicts = [verdict(speed.error <= TARGET), verdict(is_covered)] if has_target else ["", ""]
        watts = [percent(power.error), percent(power.coverage)] if power else ["", ""]
        lines.append([label, *errors, percent(speed.coverage), *verdicts, *watts])
    header = [
        "Held out",
        "True factors",
        "Statistical",
        "GOGH",
        "Median",
        "In interval",
        "21%",
        "72% to 88%",
    ]
    print(table([*header, "Power error", "Power in interval"], lines, text_columns=1))
    sys.exit(any(verdict(False) in line for line in lines))


if __name__ == "__main__":
    main()
