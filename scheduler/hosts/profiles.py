"""Every workload's profile, kept in step with the Catalog's rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from scheduler.catalog import Observation, Workload
from scheduler.hosts.fitting import STARVED_BELOW, Point, Series, fit
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import share_of, size_step

# Measured speeds that are this close to the best are noise around it.
TOLERANCE = 0.03
_ROWS_OF_A_POINT = 5
_MOST_POINTS = 400
# A row that is this close to the best speed seen tells of its GPU, whatever limited it.
_NEAR_THE_BEST = 0.95
_TRICKLE_MB_S = 1.0
_ROWS_OF_HELD_MEMORY = 20
# Outside these, a figure is a mistake.
_SMALLEST, _LARGEST = 1e-9, 1e12


class _Place(NamedTuple):
    series: Series
    cpus: float
    memory_step: int | None
    storage_step: int | None


@dataclass(slots=True)
class _Record:
    """One workload's latest rows at each place, the newest place last, in its latest unit."""

    unit: str = ""
    rows: dict[_Place, list[Point]] = field(default_factory=dict)
    held_gb: list[float] = field(default_factory=list)
    dataset_gb: float | None = None

    def add(self, row: Observation) -> None:
        if row.unit != self.unit:
            self.unit, self.rows = row.unit, {}
        if row.held_memory_gb:
            held_gb = row.held_memory_gb / row.setting.gpus
            self.held_gb = [*self.held_gb[1 - _ROWS_OF_HELD_MEMORY :], held_gb]
        if row.dataset_gb is not None:
            self.dataset_gb = row.dataset_gb
        point = _point(row)
        # Bandwidth that it was seen not to use up made no difference.
        mattered = point.waits_for_storage or (point.disk_mb_s is None and row.dataset_gb != 0)
        storage_step = size_step(point.storage_mb_s) if mattered else None
        place = _Place(point.series, point.cpus, size_step(point.memory_gb), storage_step)
        self.rows[place] = [*self.rows.pop(place, [])[1 - _ROWS_OF_A_POINT :], point]
        self._drop_what_it_refutes(place)
        if len(self.rows) > _MOST_POINTS:
            # The oldest place whose core count others have too, so that the sweep itself stays.
            cores = Counter(each.cpus for each in self.rows)
            del self.rows[max(self.rows, key=lambda each: cores[each.cpus])]

    def points(self) -> list[Point]:
        return list(map(_typical, self.rows.values()))

    def _drop_what_it_refutes(self, place: _Place) -> None:
        """Once two rows agree, a higher speed on as many cores and no more memory is outdated."""
        now = _typical(self.rows[place])
        if len(self.rows[place]) < 2 or now.waits_for_storage or place.storage_step is not None:
            return
        for other, rows in list(self.rows.items()):
            is_no_richer = (other.memory_step or 0) <= (place.memory_step or 0)
            is_alike = other[:2] == place[:2] and is_no_richer
            if is_alike and now.throughput < STARVED_BELOW * _typical(rows).throughput:
                del self.rows[other]


def _point(row: Observation) -> Point:
    setting, disk_mb_s = row.setting, row.disk_mb_s or 0.0
    could_be_cached = (row.dataset_gb or 0.0) <= (setting.memory_gb or math.inf)
    is_cold = could_be_cached and disk_mb_s > max(_TRICKLE_MB_S, (row.read_mb_s or 0.0) / 2)
    return Point(
        Series(setting.gpu_type, setting.gpus, setting.power_limit_w, is_cold),
        setting.cpus or 0.0,
        setting.memory_gb,
        setting.storage_mb_s,
        row.throughput,
        row.read_mb_s,
        row.disk_mb_s,
    )


def _typical(rows: list[Point]) -> Point:
    return rows[-1]._replace(throughput=median(row.throughput for row in rows))


def tells_of_a_pipeline(row: Observation) -> bool:
    setting = row.setting
    return bool(setting.cpus and row.throughput > 0) and not (setting.partner or setting.spread)


def _is_believable(row: Observation) -> bool:
    setting = row.setting
    shares = setting.cpus, setting.memory_gb, setting.storage_mb_s
    readings = row.throughput, row.held_memory_gb, row.dataset_gb, row.read_mb_s, row.disk_mb_s
    return all(_SMALLEST < figure < _LARGEST for figure in (*shares, *readings) if figure)


class Profiles:
    """A workload's `Profile` stays the same object until a row bears on it.

    A project's workload has the site's profile until its own cores have been varied.
    """

    def __init__(self, rows: Iterable[Observation] = (), tolerance: float = TOLERANCE) -> None:
        self._tolerance = tolerance
        self._records: dict[Workload, _Record] = defaultdict(_Record)
        self._fitted: dict[Workload, Profile | None] = {}
        self.observe(rows)

    def observe(self, rows: Iterable[Observation]) -> None:
        for row in rows:
            if tells_of_a_pipeline(row) and _is_believable(row):
                self._records[row.setting.workload].add(row)
                self._fitted.pop(row.setting.workload, None)

    def of(self, workload: Workload) -> Profile | None:
        return self._own(self._source(workload))

    def points(self, workload: Workload) -> list[Point]:
        """The measurements that its profile rests on."""
        record = self._records.get(self._source(workload))
        return record.points() if record else []

    def is_starved(self, row: Observation) -> bool:
        """Whether the row shows what its host allowed, and not what its GPUs can do.

        The estimators must not see such a row, or they would take the GPU for that slow.
        """
        setting = row.setting
        profile = self.of(setting.workload) if setting.cpus and not setting.spread else None
        if profile is None or row.unit != profile.unit:
            return False
        rate, best = (
            profile.input_rate(share_of(setting), setting.gpus),
            profile.best_seen * setting.gpus,
        )
        is_slow = max(rate, row.throughput) < _NEAR_THE_BEST * best
        return is_slow and row.throughput >= STARVED_BELOW * rate

    def _source(self, workload: Workload) -> Workload:
        own = self._own(workload)
        if not workload.scope or (own and own.by_cores):
            return workload
        site = workload.site_wide
        return site if self._own(site) else workload

    def _own(self, workload: Workload) -> Profile | None:
        if workload not in self._fitted and (record := self._records.get(workload)):
            held_gb = max(record.held_gb, default=None)
            self._fitted[workload] = fit(
                record.points(), record.unit, held_gb, record.dataset_gb, self._tolerance
            )
        return self._fitted.get(workload)
