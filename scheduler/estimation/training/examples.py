"""Makes the networks' training examples, by running the held-out protocol on the Catalog itself."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from scheduler.catalog import Observation, Workload
from scheduler.estimation.data.catalog_index import Family, family_of
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.gp.forecast import Forecast
from scheduler.estimation.model import Model
from scheduler.estimation.training.holdout import Fold, HeldOut, Shown, folds, trial

# For each way of holding out: the number of folds, and how many of them are used.
_FOLDS = (
    (HeldOut.BATCH_SIZE, 5, 3),
    (HeldOut.FAMILY, 5, 3),
    (HeldOut.PAIR_CELLS, 1, 1),
    (HeldOut.PAIR_CELLS, 1, 1),
)
_WORKLOADS_PER_FOLD = 32
# Few enough that all the pairs shown fit one block of new cells, which every query then shares.
_PAIRED_WORKLOADS_PER_FOLD = 10
_ASKED_PER_STEP = 320

# Rows to show, and then rows to ask, each with the held-out workload that it is about.
Step = tuple[list[Observation], list[tuple[Workload, Observation]]]
# A Catalog, and the steps that are run on it.
Episode = tuple[list[Observation], Iterable[Step]]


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

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        columns = zip(*((part.is_refined, part.truth, part.family) for part in parts), strict=True)
        forecast = Forecast.join([part.forecast for part in parts])
        return Examples(forecast, *(torch.cat(column) for column in columns))


def training_episodes(cells: Sequence[Observation], seed: int) -> Iterator[Episode]:
    rng = random.Random(seed)
    for held_out, count, used in _FOLDS:
        for fold in islice(folds(cells, held_out, rng, count), used):
            yield fold.catalog, _steps(fold, rng)


def make_examples(model: Model, episodes: Iterable[Episode]) -> Examples | None:
    numbers: dict[Family, int] = {}
    parts = []
    for catalog, steps in episodes:
        estimator = Estimator(model, catalog)
        for shown, asked in steps:
            estimator.observe(shown)
            if not asked:
                continue
            forecast, is_refined = estimator.forecast([row.setting for _, row in asked])
            truth = torch.tensor([row.throughput for _, row in asked], dtype=torch.float64).log()
            families = [numbers.setdefault(family_of(job), len(numbers)) for job, _ in asked]
            parts.append(Examples(forecast, is_refined, truth, torch.tensor(families)))
    return Examples.join(parts) if parts else None


def _steps(fold: Fold, rng: random.Random) -> Iterator[Step]:
    """Reveal more and more of the hidden workloads, as their first runs would."""
    has_pairs = any(row.setting.partner for rows in fold.hidden.values() for row in rows)
    shows_pairs = has_pairs and fold.held_out is not HeldOut.PAIR_CELLS
    most = _PAIRED_WORKLOADS_PER_FOLD if shows_pairs else _WORKLOADS_PER_FOLD
    jobs = rng.sample(list(fold.hidden), min(len(fold.hidden), most))
    left = {job: fold.hidden[job] for job in jobs}
    turns = {job: rng.randrange(1000) for job in jobs}
    steps = [Shown.NOTHING, Shown.ALONE_ON_ONE]
    steps += [Shown.ONE_PARTNER, Shown.THREE_PARTNERS] if has_pairs else [Shown.ALL_ON_ONE]
    for step in steps[:1] if fold.held_out is HeldOut.PAIR_CELLS else steps:
        shown = []
        for job in jobs:
            seen = {row.setting for row in trial(fold.hidden[job], step, rng, turns[job]).shown}
            shown += [row for row in left[job] if row.setting in seen]
            left[job] = [row for row in left[job] if row.setting not in seen]
        asked = [(job, row) for job in jobs for row in left[job]]
        beside = [(job, row) for job in jobs for row in fold.as_partner.get(job, ())]
        asked = rng.sample(asked, min(len(asked), _ASKED_PER_STEP))
        yield shown, asked + rng.sample(beside, min(len(beside), len(asked) // 4))
