"""What each Gaussian process learns from: the cells of a quantity, less their priors."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import torch

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import site_place
from scheduler.estimation.data.history import History
from scheduler.estimation.data.points import Encoder
from scheduler.estimation.data.priors import TYPICAL_LOG_SLOWDOWN, Key, Place
from scheduler.estimation.gp.kernels import Quantity
from scheduler.estimation.gp.regression import TrainingSet

# A speed alone that is inferred from shared runs is this uncertain.
_INFERRED_VARIANCE = 0.3**2
_STALE_VARIANCE = 0.08**2


class Cells:
    """Lists the cells of one quantity and reads their values."""

    quantity: Quantity

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.catalog = encoder.catalog

    def places(self, workload: Workload, history: History) -> list[Place]:
        raise NotImplementedError

    def prior(self, key: Key) -> float:
        raise NotImplementedError

    def readings(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        """Each cell's value, and its variance beyond that of one measurement."""
        raise NotImplementedError

    def keys(self, workload: Workload, history: History) -> list[Key]:
        return [(workload, place) for place in self.places(workload, history)]

    def training_set(self, keys: Sequence[Key]) -> TrainingSet:
        readings = torch.tensor(self.readings(keys), dtype=torch.float64).reshape(-1, 2)
        expected = torch.tensor([self.prior(key) for key in keys], dtype=torch.float64)
        return TrainingSet(self.encoder.points(keys), readings[:, 0] - expected, readings[:, 1])

    def _history(self, workload: Workload) -> History:
        history = self.catalog.history(workload)
        assert history is not None
        return history


class SpeedCells(Cells):
    """Log speed alone. Where a job only ever ran shared, that says something of it too."""

    quantity = Quantity.SPEED

    def places(self, workload: Workload, history: History) -> list[Place]:
        timed = [place for place in history.cells if history.log_speed(place) is not None]
        alone = dict.fromkeys(place.with_partner(None) for place in timed)
        return [place for place in alone if self._reading(history, place)]

    def prior(self, key: Key) -> float:
        features = self.encoder.features[key[0]]
        return features.level + self.catalog.expected_log_speed(key, features.demand)

    def readings(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        return [self._reading(self._history(job), place) or (0.0, 0.0) for job, place in keys]

    def _reading(self, history: History, place: Place) -> tuple[float, float] | None:
        speed = history.log_speed(place)
        if speed is not None:
            return speed, _STALE_VARIANCE * history.is_stale(history.cells[place])
        shared = {
            other: speed
            for other in history.cells
            if other[:-1] == place[:-1] and (speed := history.log_speed(other)) is not None
        }
        site = history.inherited
        site_alone = site.log_speed(place) if site and site.unit == history.unit else None
        if site is None or site_alone is None:
            return fmean(shared.values()) - TYPICAL_LOG_SLOWDOWN, _INFERRED_VARIANCE
        # The site knows the speed alone: only the same pairing can show that ours differs.
        changes = [
            speed - site_speed
            for other, speed in shared.items()
            if (site_speed := site.log_speed(site_place(other))) is not None
        ]
        return (site_alone + fmean(changes), _STALE_VARIANCE) if changes else None


class PowerCells(Cells):
    """Log draw of a job alone."""

    quantity = Quantity.POWER

    def places(self, workload: Workload, history: History) -> list[Place]:
        cells = history.cells.items()
        return [place for place, cell in cells if cell.powers_w and place.partner is None]

    def prior(self, key: Key) -> float:
        workload, place = key
        return self.catalog.priors.log_power_w(place, self.encoder.features[workload].demand)

    def readings(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        return [(math.log(self._history(job).cells[at].power_w or 1.0), 0.0) for job, at in keys]


class SlowdownCells(Cells):
    """Log of the speed with a partner over the speed alone."""

    quantity = Quantity.SLOWDOWN

    def __init__(
        self, encoder: Encoder, speeds_alone: Callable[[Sequence[Key]], list[float]]
    ) -> None:
        super().__init__(encoder)
        self._speeds_alone = speeds_alone

    def places(self, workload: Workload, history: History) -> list[Place]:
        return [
            place
            for place, cell in history.cells.items()
            if place.partner and cell.runs and cell.speed is not None
            if workload.scope or not place.partner.scope
            if not self.catalog.hidden or place.partner not in self.catalog.hidden
        ]

    def prior(self, key: Key) -> float:
        return TYPICAL_LOG_SLOWDOWN

    def readings(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        alone_keys = [(job, place.with_partner(None)) for job, place in keys]
        readings = []
        for (job, place), alone in zip(keys, self._speeds_alone(alone_keys), strict=True):
            slowdown = (self._history(job).log_speed(place) or 0.0) - alone
            # Sharing speeds nothing up, so a large gain is a bad reading on one side or the other.
            readings.append((min(max(slowdown, -3.0), 0.1), max(slowdown - 0.1, 0.0) ** 2))
        return readings


def representative(keys: list[Key], count: int) -> list[Key]:
    """At most `count` cells that cover many workloads, each on all of its GPU types."""
    if len(keys) <= count:
        return keys
    rng = random.Random(0)
    per_gpu = Counter(place.gpu_type for _, place in keys)
    commonest = max(per_gpu.values())
    strata: dict[Workload, dict[object, list[Key]]] = defaultdict(lambda: defaultdict(list))
    for key in keys:
        workload, place = key
        strata[workload][place.gpu_type, bool(place.partner) and place.gpus > 1].append(key)
    ranked: list[tuple[float, int, Key]] = []
    for own_strata in strata.values():
        rarity = min(per_gpu[cells[0][1].gpu_type] for cells in own_strata.values()) / commonest
        workload_rank = 0.4 * rng.random() * rarity
        for cells in own_strata.values():
            rng.shuffle(cells)
            cells.sort(key=lambda key: key[1].gpus > 1 or key[1].power_limit_w is not None)
            # Jobs of several GPUs seldom share them, so their pairs yield to the others.
            weight = 6 if cells[0][1].partner and cells[0][1].gpus > 1 else 1
            for number, key in enumerate(cells):
                rank = weight * max(workload_rank, number / len(cells))
                ranked.append((rank, len(ranked), key))
    return [key for _, _, key in sorted(ranked)[:count]]
