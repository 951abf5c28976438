"""Makes the networks' training examples, by playing the held-out protocol on the Catalog itself."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from scheduler.catalog import Observation, Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.knowledge import Family, family_of
from scheduler.estimation.model import Model
from scheduler.estimation.protocol import Fold, HeldOut, Shown, folds, trial
from scheduler.estimation.statistical import Forecast

# For each way of holding out: the folds to deal, and how many of them to play.
_PLAN = (
    (HeldOut.BATCH_SIZE, 5, 3),
    (HeldOut.FAMILY, 5, 3),
    (HeldOut.PAIR_CELLS, 1, 1),
    (HeldOut.PAIR_CELLS, 1, 1),
)
_WORKLOADS_PER_FOLD = 32
# Few enough that all the pairs shown fit one block of new cells, which every query then shares.
_PAIRED_WORKLOADS_PER_FOLD = 10
_ASKED_PER_STEP = 320


@dataclass(frozen=True, slots=True)
class Examples:
    """`truth` is log speed. `family` numbers the family of the held-out workload."""

    forecast: Forecast
    is_refined: Tensor
    truth: Tensor
    family: Tensor

    def __getitem__(self, chosen: Tensor) -> "Examples":
        columns = (self.is_refined, self.truth, self.family)
        return Examples(self.forecast[chosen], *(column[chosen] for column in columns))

    def __len__(self) -> int:
        return len(self.truth)


def make_examples(model: Model, cells: Sequence[Observation], seed: int) -> Examples | None:
    chance = random.Random(seed)
    numbers: dict[Family, int] = {}
    forecasts, stages, truths, families = [], [], [], []
    for held_out, dealt, played in _PLAN:
        for fold in islice(folds(cells, held_out, chance, dealt), played):
            estimator = Estimator(model, fold.catalog)
            for shown, asked in _steps(fold, chance):
                estimator.observe(shown)
                if not asked:
                    continue
                forecast, is_refined = estimator.forecast([row.setting for _, row in asked])
                forecasts.append(forecast)
                stages.append(is_refined)
                truths += [math.log(row.throughput) for _, row in asked]
                families += [numbers.setdefault(family_of(job), len(numbers)) for job, _ in asked]
    if not forecasts:
        return None
    truth = torch.tensor(truths, dtype=torch.float64)
    return Examples(Forecast.join(forecasts), torch.cat(stages), truth, torch.tensor(families))


def _steps(
    fold: Fold, chance: random.Random
) -> Iterator[tuple[list[Observation], list[tuple[Workload, Observation]]]]:
    """Reveal more and more of the hidden workloads, as their first runs would."""
    has_pairs = any(row.setting.partner for rows in fold.hidden.values() for row in rows)
    shows_pairs = has_pairs and fold.held_out is not HeldOut.PAIR_CELLS
    most = _PAIRED_WORKLOADS_PER_FOLD if shows_pairs else _WORKLOADS_PER_FOLD
    jobs = chance.sample(list(fold.hidden), min(len(fold.hidden), most))
    left = {job: fold.hidden[job] for job in jobs}
    turns = {job: chance.randrange(1000) for job in jobs}
    steps = [Shown.NOTHING, Shown.ALONE_ON_ONE]
    steps += [Shown.ONE_PARTNER, Shown.THREE_PARTNERS] if has_pairs else [Shown.ALL_ON_ONE]
    for step in steps[:1] if fold.held_out is HeldOut.PAIR_CELLS else steps:
        shown = []
        for job in jobs:
            seen = {row.setting for row in trial(fold.hidden[job], step, chance, turns[job]).shown}
            shown += [row for row in left[job] if row.setting in seen]
            left[job] = [row for row in left[job] if row.setting not in seen]
        asked = [(job, row) for job in jobs for row in left[job]]
        beside = [(job, row) for job in jobs for row in fold.as_partner.get(job, ())]
        asked = chance.sample(asked, min(len(asked), _ASKED_PER_STEP))
        yield shown, asked + chance.sample(beside, min(len(beside), len(asked) // 4))
