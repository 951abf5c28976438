"""Scores every method under the held-out protocol. Each fold trains on what it has left."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, zip_longest

import numpy as np
import torch
from tqdm import tqdm

from scheduler.catalog import Observation, Workload
from scheduler.estimates import Estimate
from scheduler.estimation.data.catalog_index import Family, family_of
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.evaluation.baseline import NearestNeighbour
from scheduler.estimation.model import Model
from scheduler.estimation.networks import Architecture, corrected
from scheduler.estimation.training.fitting import train
from scheduler.estimation.training.holdout import (
    MOST_FOLDS,
    Fold,
    HeldOut,
    Shown,
    Trial,
    distinct_cells,
    folds,
    trial,
)

NEAREST = "nearest neighbour"
STATISTICAL = "statistical"
DEFAULT = "GOGH"
PAIRS = tuple(product(Architecture, Architecture))

Method = str | tuple[Architecture, Architecture]
Scenario = tuple[HeldOut, Shown]

SCENARIOS: tuple[Scenario, ...] = (
    *((HeldOut.BATCH_SIZE, shown) for shown in Shown),
    *((HeldOut.FAMILY, shown) for shown in Shown if shown is not Shown.THREE_PARTNERS),
    (HeldOut.PAIR_CELLS, Shown.NOTHING),
    (HeldOut.GPU_TYPE, Shown.NOTHING),
)
_DRAWS = 3
_MOST_ROUNDS = 5
_MOST_WORKLOADS = 64


@dataclass(frozen=True, slots=True)
class Score:
    """Errors are relative to the truth, but for `mae`, which is in the Catalog's own units."""

    cells: int
    error: float
    median_error: float
    mae: float
    coverage: float | None


@dataclass(frozen=True, slots=True)
class Result:
    speed: dict[Method, Score]
    power: Score | None


class Tally:
    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []

    def add(self, truths: Sequence[float], answers: Sequence[Sequence[float]]) -> None:
        """An answer is an estimate, perhaps followed by its bounds."""
        if truths:
            self._parts.append(np.column_stack([truths, answers]))

    def add_speeds(self, rows: Sequence[Observation], estimates: Sequence[Estimate]) -> None:
        answers = [(each.throughput, each.low, each.high) for each in estimates]
        self.add([row.throughput for row in rows], answers)

    def add_powers(self, rows: Sequence[Observation], estimates: Sequence[Estimate]) -> None:
        metered = [
            (row.power_w, (each.power_w, each.power_low_w, each.power_high_w))
            for row, each in zip(rows, estimates, strict=True)
            if row.power_w
        ]
        self.add([truth for truth, _ in metered], [answer for _, answer in metered])

    def score(self) -> Score | None:
        if not self._parts:
            return None
        truth, estimate, *bounds = np.concatenate(self._parts).T
        miss = np.abs(estimate - truth)
        covered = float(np.mean((bounds[0] <= truth) & (truth <= bounds[1]))) if bounds else None
        errors = miss / truth
        middle = float(np.median(errors))
        return Score(len(truth), float(errors.mean()), middle, float(miss.mean()), covered)


def evaluate(
    observations: Sequence[Observation],
    scenarios: Sequence[Scenario] = SCENARIOS,
    seeds: Sequence[int] = (0,),
    most_folds: int = MOST_FOLDS,
    show_progress: bool = False,
    start: Model | None = None,
) -> dict[Scenario, Result]:
    """Pool all folds and seeds. A scenario that the Catalog has no rows for is left out.

    Each fold fine-tunes `start`, by default the starting model, which must not have seen the rows.
    """
    cells = distinct_cells(observations)
    has_pairs = any(row.setting.partner and row.throughput for row in cells)
    impossible = {Shown.ALL_ON_ONE} if has_pairs else {Shown.ONE_PARTNER, Shown.THREE_PARTNERS}
    possible = [scenario for scenario in scenarios if scenario[1] not in impossible]
    work = [
        (seed, fold)
        for seed in seeds
        for held_out in dict.fromkeys(held_out for held_out, _ in possible)
        for fold in folds(cells, held_out, random.Random(seed), most_folds)
    ]
    speeds: dict[Scenario, dict[Method, Tally]] = defaultdict(lambda: defaultdict(Tally))
    powers: dict[Scenario, Tally] = defaultdict(Tally)
    progress = tqdm(work, desc="Training and scoring", unit="fold", disable=not show_progress)
    for number, (seed, fold) in enumerate(progress):
        model = train(fold.catalog, seed, start)
        rng = random.Random(f"{seed}/{number}")
        for scenario in (each for each in possible if each[0] is fold.held_out):
            for split in _trials(fold, scenario[1], rng):
                _score(model, fold, split, speeds[scenario], powers[scenario])
    return {
        scenario: Result(
            {name: score for name, tally in speeds[scenario].items() if (score := tally.score())},
            powers[scenario].score(),
        )
        for scenario in possible
        if scenario in speeds
    }


def _trials(fold: Fold, shown: Shown, rng: random.Random) -> Iterator[Trial]:
    """Members of a family are shown in separate rounds, so that none is helped by another."""
    if shown is Shown.NOTHING:
        yield Trial([], [row for rows in fold.hidden.values() for row in rows])
        return
    families: dict[Family, list[Workload]] = defaultdict(list)
    for workload in rng.sample(list(fold.hidden), min(len(fold.hidden), _MOST_WORKLOADS)):
        families[family_of(workload)].append(workload)
    turns = {job: rng.randrange(1000) for jobs in families.values() for job in jobs}
    types = len({row.setting.gpu_type for rows in fold.hidden.values() for row in rows})
    # Where one type is shown, each gets its turn; where partners are, they are drawn anew.
    draws = min(types, 4) if shown in (Shown.ALONE_ON_ONE, Shown.ALL_ON_ONE) else _DRAWS
    episodes = list(zip_longest(*families.values()))[:_MOST_ROUNDS]
    for members, draw in product(episodes, range(draws)):
        splits = [trial(fold.hidden[job], shown, rng, turns[job] + draw) for job in members if job]
        if asked := [row for split in splits for row in split.asked]:
            yield Trial([row for split in splits for row in split.shown], asked)


def _score(
    model: Model, fold: Fold, split: Trial, speeds: dict[Method, Tally], power: Tally
) -> None:
    settings = [row.setting for row in split.asked]
    truths = [row.throughput for row in split.asked]
    nearest = NearestNeighbour(fold.catalog, split.shown)
    speeds[NEAREST].add(truths, [[nearest.throughput(setting)] for setting in settings])

    estimator = Estimator(model, fold.catalog)
    estimator.observe(split.shown)
    estimates = estimator.estimate(settings)
    speeds[DEFAULT].add_speeds(split.asked, estimates)
    power.add_powers(split.asked, estimates)

    forecast, is_refined = estimator.forecast(settings)
    variants: dict[Method, Model] = {(p1, p2): replace(model, p1=p1, p2=p2) for p1, p2 in PAIRS}
    variants[STATISTICAL] = replace(model, networks={})
    for name, variant in variants.items():
        bounds = corrected(forecast, variant.correction(forecast, is_refined))
        speeds[name].add(truths, torch.stack(bounds, dim=1).exp().tolist())
