"""How long the estimators take, and how time and memory grow with the Catalog.

    GOGH_DATASETS=FOLDER python -m benchmarks.estimation_speed

Exits with 1 if a target is missed. The large Catalogs are copies of Gavel's under other names.
"""

import random
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing import get_context
from statistics import median

from benchmarks.public_data import gavel
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.training.fitting import train
from scheduler.estimation.training.holdout import HeldOut, Shown, folds, trial
from scheduler.text_tables import table

SIZES = (25_000, 50_000, 100_000)
LINEAR_WITHIN = 1.25


class Stopwatch:
    def __init__(self) -> None:
        self.wall_s: list[float] = []
        self.cpu_s: list[float] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        wall_s, cpu_s = time.perf_counter(), time.thread_time()
        yield
        self.wall_s.append(time.perf_counter() - wall_s)
        self.cpu_s.append(time.thread_time() - cpu_s)


def settings_of(job: Workload, partners: list[Workload], gpu_types: list[str]) -> list[Setting]:
    """Alone and with every partner, on every type."""
    return [Setting(job, gpu, partner=other) for gpu in gpu_types for other in (None, *partners)]


def mirrored(settings: list[Setting]) -> list[Setting]:
    return [
        replace(each, workload=each.partner, partner=each.workload)
        for each in settings
        if each.partner
    ]


def latencies() -> bool:
    training, building, new_job, both_sides, refining = (Stopwatch() for _ in range(5))
    with training.lap():
        model = train(gavel())
    chance = random.Random(0)
    for fold in folds(gavel(), HeldOut.BATCH_SIZE, chance):
        with building.lap():
            estimator = Estimator(model, fold.catalog)
            estimator.warm_up()  # as the scheduling worker does
        known = sorted({row.setting.workload for row in fold.catalog})
        gpu_types = sorted({row.setting.gpu_type for row in fold.catalog})
        # A serving estimator has answered earlier rounds, though never about these workloads.
        estimator.estimate([each for job in known for each in settings_of(job, known, gpu_types)])
        for site_job, rows in fold.hidden.items():
            job = replace(site_job, scope="project")
            settings = settings_of(job, known, gpu_types)
            with both_sides.lap():
                with new_job.lap():
                    estimator.estimate(settings)
                estimator.estimate(mirrored(settings))
            shown = trial(rows, Shown.ONE_PARTNER, chance).shown[:2]
            with refining.lap():
                estimator.observe(
                    replace(row, setting=replace(row.setting, workload=job)) for row in shown
                )
                estimator.estimate(settings + mirrored(settings))
    steps = (
        ("training on Gavel", training, 30.0),
        ("building an estimator", building, None),
        ("a new job: alone and with each partner, on each type", new_job, 0.02),
        ("the same, and each partner's speed beside it", both_sides, 0.02),
        ("a refinement, and all of those again", refining, 0.05),
    )
    lines = []
    for name, watch, target_s in steps:
        figures = [f"{1000 * median(times):.1f}" for times in (watch.wall_s, watch.cpu_s)]
        verdict = ["", ""]
        if target_s:
            verdict = [
                f"{1000 * target_s:.0f}",
                "met" if median(watch.wall_s) <= target_s else "MISSED",
            ]
        lines.append([name, *figures, *verdict])
    print(table(["Median of", "wall ms", "CPU ms", "target ms", ""], lines, text_columns=1), "\n")
    return not any("MISSED" in line for line in lines)


def copies_of_gavel(size: int) -> list[Observation]:
    def renamed(job: Workload, copy: int) -> Workload:
        return replace(job, model=f"{job.model} {copy}")

    chance, original = random.Random(0), gavel()
    rows = []
    for number in range(size):
        copy, index = divmod(number, len(original))
        row = original[index]
        partner = row.setting.partner and renamed(row.setting.partner, copy)
        setting = replace(
            row.setting, workload=renamed(row.setting.workload, copy), partner=partner
        )
        rows.append(Observation(setting, row.throughput * chance.lognormvariate(0, 0.03)))
    return rows


def costs(size: int) -> tuple[float, float, float, float]:
    """Seconds to train, to build and to estimate a new job, and the process's peak megabytes."""
    rows, watch = copies_of_gavel(size), Stopwatch()
    with watch.lap():
        model = train(rows)
    with watch.lap():
        estimator = Estimator(model, rows)
    partners = sorted({row.setting.workload for row in rows[:2000]})
    settings = settings_of(replace(partners[0], batch_size=77), partners, ["k80", "p100", "v100"])
    with watch.lap():
        estimator.estimate(settings)
    training_s, building_s, estimating_s = watch.wall_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return training_s, building_s, estimating_s, peak_mb


def growth() -> bool:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        measured = list(pool.map(costs, SIZES))
    header = ["Rows", "training s", "building s", "first estimates s", "peak MB"]
    lines = [
        [f"{size:,}", *(f"{figure:.2f}" for figure in figures)]
        for size, figures in zip(SIZES, measured, strict=True)
    ]
    allowed = LINEAR_WITHIN * SIZES[-1] / SIZES[0]
    is_linear = all(last <= allowed * first for first, *_, last in zip(*measured, strict=True))
    print(table(header, lines, text_columns=0))
    print("No worse than linear:", "met" if is_linear else "MISSED")
    return is_linear


if __name__ == "__main__":
    sys.exit(0 if all([latencies(), growth()]) else 1)
