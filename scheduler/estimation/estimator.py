"""Estimates speed and power in any setting, from a trained model and the present Catalog."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.estimates import NORMAL_80, Estimate
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, site_place
from scheduler.estimation.data.history import SURPRISING, Cell, Change, History
from scheduler.estimation.data.memory_fit import MemoryFit
from scheduler.estimation.data.priors import Key, Place
from scheduler.estimation.gp.forecast import Forecast
from scheduler.estimation.gp.local_gp import LIVE_CELLS
from scheduler.estimation.gp.statistical import StatisticalModel
from scheduler.estimation.model import Model, starting_model
from scheduler.estimation.networks import corrected
from scheduler.estimation.power import estimate_power_w

_READING_SPREAD = 0.02
_RESCALED_SPREAD = 0.1
_MOST_CACHED = 200_000
_MOST_INITIAL_VIEWS = 8
_LOG_RANGE = 690.0  # what exp() turns into a finite, non-zero float


class _Speed(NamedTuple):
    """A log speed with its bounds."""

    value: float
    low: float
    high: float
    source: Source
    has_run: bool


class Estimator:
    """Conditions a model on observations. One thread at a time may use it.

    With no model, it is the starting model. Rows whose throughput is negative or not finite are
    ignored.
    """

    def __init__(self, model: Model | None, observations: Iterable[Observation]) -> None:
        self._model = model or starting_model()
        self._catalog = CatalogIndex(list(observations), self._model.laws)
        self._rebuild()

    def _rebuild(self) -> None:
        # One for each project with a model of its own. The site's serves all the others.
        self._views: dict[str, _View] = {}
        self._initial_views: dict[Workload, _View] = {}
        site_cells = sum(len(history.cells) for _, history in self._catalog.workloads(SITE))
        # Rebuilding costs time in proportion to the site's cells, so it waits for a share of them.
        self._new_cells_until_rebuild = max(LIVE_CELLS, site_cells // 20)
        self._view_for(SITE)

    def _owner(self, scope: str) -> str:
        return scope if scope in self._model.projects else SITE

    def _view_for(self, scope: str) -> "_View":
        if self._new_cells_until_rebuild < 0:
            self._rebuild()
        owner = self._owner(scope)
        if owner not in self._views:
            model = self._model.projects.get(owner, self._model)
            statistics = model.statistics(self._catalog)
            statistics.prepare()
            memory_fit = MemoryFit(self._catalog, statistics.encoder.features)
            self._views[owner] = _View(model, statistics, memory_fit)
        return self._views[owner]

    def _note(self, key: Key, change: Change) -> None:
        scope = key[0].scope
        for owner, view in self._views.items():
            if scope == SITE or owner == self._owner(scope):
                view.note(key, change)

    def warm_up(self) -> None:
        """Do now what first queries would otherwise do. Worth it if many are to come."""
        self._view_for(SITE).warm_up()

    def adopt(self, scope: str, model: Model) -> None:
        """Serve one project with a new model of its own."""
        self._model = replace(self._model, projects={**self._model.projects, scope: model})
        self._views.pop(scope, None)
        self._initial_views.clear()

    def observe(self, observations: Iterable[Observation]) -> None:
        """Add rows that are newer than all the others."""
        for row in observations:
            change = self._catalog.add(row)
            (key,) = self._keys([row.setting])
            scope = row.setting.workload.scope
            self._note(key, change)
            if change is not Change.NOTHING:
                views = self._initial_views.items()
                self._initial_views = {
                    job: view for job, view in views if scope not in (SITE, job.scope)
                }
            if scope == SITE and change is Change.NEW_PLACE:
                self._new_cells_until_rebuild -= 1
            elif scope == SITE and change is Change.SCALE:
                self._new_cells_until_rebuild = -1

    def revise(self, workload: Workload, observations: Iterable[Observation]) -> None:
        """Put these in place of all the workload's rows. Only a site's costs a rebuild."""
        self._catalog.forget(workload)
        for row in observations:
            self._catalog.add(row)
        self._initial_views.clear()
        if workload.scope:
            self._note((workload, Place("")), Change.SCALE)
        else:
            self._new_cells_until_rebuild = -1

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        keys = self._keys(settings)
        by_owner: dict[str, list[Key]] = defaultdict(list)
        for key in keys:
            by_owner[self._owner(key[0].scope)].append(key)
        found = {
            owner: iter(self._view_for(owner).estimate(own)) for owner, own in by_owner.items()
        }
        return [next(found[self._owner(job.scope)]) for job, _ in keys]

    def estimate_initial(self, settings: Sequence[Setting]) -> list[Estimate]:
        """P1's estimates: each as if its workload had no rows, in its project or at the site."""
        keys = self._keys(settings)
        by_workload: dict[Workload, list[Key]] = defaultdict(list)
        for key in keys:
            by_workload[key[0]].append(key)
        found: dict[Key, Estimate] = {}
        for workload, own in by_workload.items():
            found.update(zip(own, self._initial_view(workload).estimate(own), strict=True))
        return [found[key] for key in keys]

    def forecast(self, settings: Sequence[Setting]) -> tuple[Forecast, torch.Tensor]:
        """What the networks are given, and which settings go to P2. All must have one model."""
        return self._view_for(settings[0].workload.scope).forecast(self._keys(settings))

    def _initial_view(self, workload: Workload) -> "_View":
        view = self._view_for(workload.scope)
        if not self._catalog.lineage(workload):
            return view
        if workload not in self._initial_views:
            if len(self._initial_views) >= _MOST_INITIAL_VIEWS:
                del self._initial_views[next(iter(self._initial_views))]
            self._initial_views[workload] = view.without(workload)
        return self._initial_views[workload]

    def _keys(self, settings: Sequence[Setting]) -> list[Key]:
        place = self._catalog.priors.place
        return [(setting.workload, place(setting)) for setting in settings]


class _View:
    """Estimates from one view of the Catalog, cached by project."""

    def __init__(self, model: Model, statistics: StatisticalModel, memory_fit: MemoryFit) -> None:
        self._model = model
        self._statistics = statistics
        self._memory_fit = memory_fit
        self._catalog = statistics.catalog
        self._cache: dict[str, dict[Key, Estimate]] = defaultdict(dict)

    def without(self, workload: Workload) -> "_View":
        statistics = self._statistics.without(workload)
        memory_fit = self._memory_fit.without(statistics.catalog, statistics.encoder.features)
        return _View(self._model, statistics, memory_fit)

    def warm_up(self) -> None:
        self._memory_fit.warm_up()
        for process in self._statistics.prepare():
            process.warm_up()

    def note(self, key: Key, change: Change) -> None:
        workload, _ = key
        self._cache[workload.scope].pop(key, None)
        if change is Change.NOTHING:
            return
        self._statistics.note(key, change)
        self._memory_fit.forget(workload)
        if workload.scope:
            del self._cache[workload.scope]
        else:
            self._cache.clear()

    def estimate(self, keys: Sequence[Key]) -> list[Estimate]:
        if sum(map(len, self._cache.values())) > _MOST_CACHED:
            self._cache.clear()
        cache = self._cache
        found = [cache[key[0].scope].get(key) for key in keys]
        missing = dict.fromkeys(key for key, known in zip(keys, found, strict=True) if not known)
        for key, estimate in zip(missing, self._compute(list(missing)), strict=True):
            cache[key[0].scope][key] = estimate
        return [known or cache[key[0].scope][key] for key, known in zip(keys, found, strict=True)]

    def forecast(self, keys: Sequence[Key]) -> tuple[Forecast, torch.Tensor]:
        has_speed = {job: self._catalog.has_speed(job) for job in {job for job, _ in keys}}
        return self._statistics.forecast(keys), torch.tensor([has_speed[job] for job, _ in keys])

    @torch.inference_mode()
    def _compute(self, keys: list[Key]) -> list[Estimate]:
        if not keys:
            return []
        seen = [self._seen(key) for key in keys]
        unseen = [key for key, speed in zip(keys, seen, strict=True) if speed is None]
        predicted = iter(self._predict(unseen))
        results = []
        powers = estimate_power_w(self._statistics, keys)
        for key, known, power in zip(keys, seen, powers, strict=True):
            speed = known or next(predicted)
            unit = self._statistics.encoder.features[key[0]].scale.unit
            if speed.value == -math.inf:
                results.append(Estimate(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, speed.source, 0.0, unit))
                continue
            value, low, high = (math.exp(min(max(x, -_LOG_RANGE), _LOG_RANGE)) for x in speed[:3])
            fit = 1.0 if speed.has_run else self._memory_fit.probability(key)
            results.append(Estimate(value, low, high, *power, speed.source, fit, unit))
        return results

    def _seen(self, key: Key) -> _Speed | None:
        """The speed in this very setting, if it has rows: the workload's own, else the site's."""
        workload, place = key
        own = self._catalog.history(workload)
        if own and (cell := own.cells.get(place)) and (speed := _read(own, cell)):
            return speed
        site = self._catalog.history(workload.site_wide) if workload.scope else None
        cell = site.cells.get(site_place(place)) if site else None
        if site is None or cell is None:
            return None
        offset = self._statistics.project_offset(workload) if cell.runs else 0.0
        return None if offset is None else _read(site, cell, offset)

    def _predict(self, keys: list[Key]) -> list[_Speed]:
        if not keys:
            return []
        forecast, is_refined = self.forecast(keys)
        bounds = torch.stack(corrected(forecast, self._model.correction(forecast, is_refined)), 1)
        initial = {
            scope: Source.PRIOR if self._catalog.is_empty_for(scope) else Source.P1
            for scope in {workload.scope for workload, _ in keys}
        }
        rows = zip(keys, bounds.tolist(), is_refined.tolist(), strict=True)
        return [
            _Speed(value, low, high, Source.P2 if refined else initial[job.scope], False)
            for (job, _), (value, low, high), refined in rows
        ]


def _read(history: History, cell: Cell, offset: float = 0.0) -> _Speed | None:
    """A cell's speed. If it is rescaled, for drift or a project's offset, it counts as P2's."""
    if not cell.runs:
        return _Speed(-math.inf, -math.inf, -math.inf, cell.source, False)
    if cell.speed is None:
        return None
    value, source = cell.speed + history.drift, cell.source
    spread = math.hypot(_READING_SPREAD, cell.scatter / math.sqrt(len(cell.speeds)))
    if history.is_stale(cell) or abs(offset) > SURPRISING / 3:
        value, source, spread = (
            value + offset,
            Source.P2,
            math.hypot(spread, _RESCALED_SPREAD),
        )
    return _Speed(value, value - NORMAL_80 * spread, value + NORMAL_80 * spread, source, True)
