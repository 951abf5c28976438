"""Every workload's profile, kept in step with the Catalog's rows."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median

from scheduler.catalog import Observation, Workload
from scheduler.hosts.fitting import HELD_BACK, Point, Series, fit
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import Share

# Measured speeds that are this close to the best are noise around it.
TOLERANCE = 0.03
_ROWS_OF_A_POINT = 5
_MOST_POINTS = 400
# A row that is this close to the best speed seen tells of its GPU, whatever held it back.
_NEAR_THE_BEST = 0.95

_Place = tuple[Series, float, float | None, float | None]


@dataclass(slots=True)
class _Record:
    """One workload's latest rows at each place, in its latest unit."""

    unit: str = ""
    rows: dict[_Place, list[Observation]] = field(default_factory=dict)
    held_gb: list[float] = field(default_factory=list)
    dataset_gb: float | None = None

    def add(self, row: Observation) -> None:
        setting = row.setting
        if row.unit != self.unit:
            self.unit, self.rows = row.unit, {}
        series = Series(setting.gpu_type, setting.gpus, setting.power_limit_w)
        place = series, setting.cpus or 0.0, setting.memory_gb, setting.storage_mb_s
        self.rows[place] = [*self.rows.pop(place, [])[1 - _ROWS_OF_A_POINT :], row]
        if len(self.rows) > _MOST_POINTS:
            # The oldest place whose core count others have too, so that the sweep itself stays.
            cores = [each[1] for each in self.rows]
            del self.rows[max(self.rows, key=lambda each: cores.count(each[1]))]
        if row.held_memory_gb:
            self.held_gb = [*self.held_gb[-_MOST_POINTS:], row.held_memory_gb / setting.gpus]
        if row.dataset_gb is not None:
            self.dataset_gb = row.dataset_gb

    def points(self) -> list[Point]:
        return [
            Point(
                *place,
                throughput=median(row.throughput for row in rows),
                read_mb_s=rows[-1].read_mb_s,
                disk_mb_s=rows[-1].disk_mb_s,
            )
            for place, rows in self.rows.items()
        ]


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
            setting = row.setting
            if setting.cpus and row.throughput > 0 and not (setting.partner or setting.spread):
                self._records[setting.workload].add(row)
                self._fitted.pop(setting.workload, None)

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
        share = Share(
            max(1, round(setting.cpus or 0)),
            setting.memory_gb or math.inf,
            setting.storage_mb_s or 0.0,
        )
        feed, best = profile.feed(share, setting.gpus), profile.best_seen * setting.gpus
        return max(feed, row.throughput) < _NEAR_THE_BEST * best and (
            row.throughput >= HELD_BACK * feed
        )

    def _source(self, workload: Workload) -> Workload:
        own = self._own(workload)
        if not workload.scope or (own and own.by_cores):
            return workload
        site = replace(workload, scope="")
        return site if self._own(site) else workload

    def _own(self, workload: Workload) -> Profile | None:
        if workload not in self._fitted and (record := self._records.get(workload)):
            held_gb = max(record.held_gb, default=None)
            self._fitted[workload] = fit(
                record.points(), record.unit, held_gb, record.dataset_gb, self._tolerance
            )
        return self._fitted.get(workload)
