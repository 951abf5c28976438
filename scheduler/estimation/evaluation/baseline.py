"""The simple method to beat: copy the nearest workload's speeds, rescaled by what was observed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.data.catalog_index import batch_distance, family_of
from scheduler.estimation.data.priors import Place, Priors


class NearestNeighbour:
    """The nearest workload is the family's closest batch size, else the closest in observed speed.

    A setting that it lacks is taken from the next nearest that has it.
    """

    def __init__(self, catalog: Sequence[Observation], shown: Sequence[Observation]) -> None:
        self._priors = Priors(catalog)
        self._catalog = self._table(catalog)
        self._own = self._table([*catalog, *shown])
        self._neighbours: dict[Workload, list[Workload]] = {}
        self._offsets: dict[tuple[Workload, Workload, str], float] = {}

    def _table(self, rows: Sequence[Observation]) -> dict[Workload, dict[Place, float]]:
        table: dict[Workload, dict[Place, float]] = defaultdict(dict)
        for row in rows:
            if row.throughput > 0:
                place = self._priors.place(row.setting)
                table[row.setting.workload][place] = math.log(row.throughput)
        return dict(table)

    def throughput(self, setting: Setting) -> float:
        workload, place = setting.workload, self._priors.place(setting)
        for neighbour in self._ranked(workload):
            speed = self._speed(neighbour, workload, place)
            if speed is not None:
                return math.exp(speed + self._offset(workload, neighbour, place.gpu_type))
        known = self._own.get(workload) or next(iter(self._catalog.values()))
        return math.exp(fmean(known.values()))

    def _speed(self, neighbour: Workload, workload: Workload, place: Place) -> float | None:
        """Paired with itself, a new workload is taken to do as its neighbour does with itself."""
        is_with_itself = place.partner == workload and workload not in self._catalog
        return self._catalog[neighbour].get(
            place.with_partner(neighbour) if is_with_itself else place
        )

    def _gaps(self, workload: Workload, neighbour: Workload) -> dict[Place, float]:
        return {
            place: speed - theirs
            for place, speed in self._own.get(workload, {}).items()
            if (theirs := self._speed(neighbour, workload, place)) is not None
        }

    def _offset(self, workload: Workload, neighbour: Workload, gpu_type: str) -> float:
        key = (workload, neighbour, gpu_type)
        if key not in self._offsets:
            gaps = self._gaps(workload, neighbour)
            same_type = [gap for place, gap in gaps.items() if place.gpu_type == gpu_type]
            self._offsets[key] = fmean(same_type or gaps.values() or [0.0])
        return self._offsets[key]

    def _ranked(self, workload: Workload) -> list[Workload]:
        def distance(other: Workload) -> tuple[float, ...]:
            gaps = self._gaps(workload, other).values()
            by_speed = fmean(map(abs, gaps)) if gaps else math.inf
            by_batch = batch_distance(other, workload)
            if family_of(other) == family_of(workload):
                return 0, round(by_batch, 6), by_speed
            return 1, by_speed, by_batch

        if workload not in self._neighbours:
            others = (other for other in self._catalog if other != workload)
            self._neighbours[workload] = sorted(others, key=distance)
        return self._neighbours[workload]
