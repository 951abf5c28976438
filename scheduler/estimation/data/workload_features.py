"""Describes each workload by a few numbers: its unit of work, speed, power and batch size.

Subtracting a family's own level from its speeds is what makes units of work irrelevant.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from scheduler.catalog import DEFAULT_UNIT, TRAFFIC_UNIT, Workload
from scheduler.estimation.data import priors
from scheduler.estimation.data.catalog_index import (
    SITE,
    CatalogIndex,
    Family,
    family_of,
    log_batch_size,
)
from scheduler.estimation.data.history import ABSURD, History
from scheduler.estimation.data.priors import Place
from scheduler.estimation.data.usage import Usage, usage_of

_Hardware = tuple[str, int, bool]
_BACKFITTING_PASSES = 8
# How far apart the log speeds of one model's variants are, before any two were compared.
_SIBLING_SPREAD = 1.0


@dataclass(frozen=True, slots=True)
class Scale:
    """Workloads whose speeds can be compared: as a rule, one family in one unit."""

    name: tuple[object, ...]
    unit: str
    log_batch: float
    level: float
    # Set where no speed of the family is known: the level is then a guess, this far off.
    guess_spread: float | None = None

    def level_at(self, workload: Workload) -> float:
        """The level at this workload's batch size, where both it and the scale have one."""
        batch = (
            log_batch_size(workload) - self.log_batch
            if workload.batch_size and self.log_batch
            else 0
        )
        return self.level + priors.batch_slope(self.unit) * batch


@dataclass(frozen=True, slots=True)
class WorkloadFeatures:
    """`speed` and `power` are log levels on a typical GPU. `batch` is relative to the scale's.

    A workload that has not run takes its `demand` (see `Usage`) from its other batch sizes.
    """

    scale: Scale
    batch: float
    speed: float | None
    power: float | None
    demand: float | None = None

    @property
    def level(self) -> float:
        return self.scale.level + priors.batch_slope(self.scale.unit) * self.batch


class _AdditiveModel:
    """Splits residuals into a level per workload and an offset per kind of hardware."""

    def __init__(self, samples: list[list[tuple[_Hardware, float, float]]]) -> None:
        self._offsets: dict[_Hardware, float] = {}
        flat = [(owner, *sample) for owner, own in enumerate(samples) for sample in own]
        if not flat:
            return
        numbers: dict[_Hardware, int] = {}
        owners = np.array([sample[0] for sample in flat])
        kinds = np.array([numbers.setdefault(sample[1], len(numbers)) for sample in flat])
        values, weights = np.array([sample[2:] for sample in flat]).T
        offsets = np.zeros(len(numbers))
        owner_weights = np.maximum(np.bincount(owners, weights), 1e-9)
        for _ in range(_BACKFITTING_PASSES):
            levels = np.bincount(owners, weights * (values - offsets[kinds])) / owner_weights
            residuals = weights * (values - levels[owners])
            offsets = np.bincount(kinds, residuals) / (np.bincount(kinds, weights) + 0.5)
        self._offsets = dict(zip(numbers, offsets.tolist(), strict=True))

    def level(self, samples: list[tuple[_Hardware, float, float]]) -> float | None:
        if not samples:
            return None
        values = [value - self._offsets.get(kind, 0.0) for kind, value, _ in samples]
        return fmean(values, [weight for _, _, weight in samples])


class FeatureStore:
    """Features of any workload, computed on demand and kept until `forget`."""

    def __init__(self, catalog: CatalogIndex) -> None:
        self._catalog = catalog
        self._usages: dict[Workload, Usage] = {}
        entries = list(catalog.workloads(SITE))
        # The processes are built on these, so later rows leave them as they are.
        self._site_demands = {job: self.usage(job).demand for job, _ in entries}
        self._speeds = _AdditiveModel([self._speed_samples(*entry) for entry in entries])
        self._powers = _AdditiveModel([self._power_samples(*entry) for entry in entries])
        self._own: dict[Workload, tuple[float | None, float | None]] = {}
        self._features: dict[str, dict[Workload, WorkloadFeatures]] = {}
        self._scales: dict[tuple[str, Family], dict[str, Scale]] = {}
        self._guesses: dict[str, Scale] = {}

    def without(self, catalog: CatalogIndex) -> "FeatureStore":
        """The same store, for a view of the Catalog that hides a workload."""
        store = FeatureStore(CatalogIndex(()))
        store._catalog, store._speeds, store._powers = catalog, self._speeds, self._powers
        store._site_demands = self._site_demands
        hidden = {family_of(workload) for workload in catalog.hidden}
        store._scales = {
            family: scales
            for family, scales in self._scales.items()
            if family[1] not in hidden or self._keeps_site_scale(family, catalog)
        }
        return store

    def _keeps_site_scale(self, family: tuple[str, Family], catalog: CatalogIndex) -> bool:
        has_site_rows = any(self._catalog.timed(each.site_wide) for each in catalog.hidden)
        return family[0] == SITE and not has_site_rows

    def forget(self, workload: Workload) -> None:
        """Drop what new rows outdate. A site's scale stays: the processes are built on it."""
        # A row can show that the family is an outlier on a type, which moves every member's level.
        for member, _ in self._catalog.members(workload.scope, family_of(workload)):
            self._own.pop(member, None)
        self._usages.pop(workload, None)
        family = (workload.scope, family_of(workload))
        history = self._catalog.timed(workload)
        if workload.scope:
            self._scales.pop(family, None)
            self._features[workload.scope] = {
                job: features
                for job, features in self._features.get(workload.scope, {}).items()
                if features.scale.guess_spread is None and family_of(job) != family[1]
            }
            self._guesses.pop(workload.scope, None)
            return
        self._features.clear()
        self._guesses.clear()
        if history and history.unit not in self._scales.get(family, {}):
            kept = self._scales.pop(family, {})
            self._family_scales(*family).update(kept)

    def __getitem__(self, workload: Workload) -> WorkloadFeatures:
        known = self._features.setdefault(workload.scope, {})
        if workload not in known:
            known[workload] = self._describe(workload)
        return known[workload]

    def usage(self, workload: Workload) -> Usage:
        """The workload's own, or else that of the site's workload of its name."""
        history = self._catalog.timed(workload)
        if history is None:
            return self.usage(workload.site_wide) if workload.scope else Usage()
        if workload not in self._usages:
            self._usages[workload] = usage_of(history, self._catalog.priors)
        return self._usages[workload]

    def _demand(self, workload: Workload) -> float | None:
        if workload in self._site_demands and workload not in self._catalog.hidden:
            return self._site_demands[workload]
        return self.usage(workload).demand

    def _demand_between_batch_sizes(self, workload: Workload) -> float | None:
        known = {
            log_batch_size(member): math.log(demand)
            for scope in sorted({SITE, workload.scope})
            for member, _ in self._catalog.members(scope, family_of(workload))
            if (demand := self._demand(member))
        }
        between = interpolate(known, log_batch_size(workload))
        return None if between is None else math.exp(between)

    def _describe(self, workload: Workload) -> WorkloadFeatures:
        catalog = self._catalog
        history = catalog.timed(workload)
        if history is None and workload.scope and catalog.timed(workload.site_wide):
            return self[workload.site_wide]
        scale = self._scale(workload, history)
        batch = log_batch_size(workload) - scale.log_batch if workload.batch_size > 0 else 0.0
        if scale.guess_spread is not None:
            return WorkloadFeatures(scale, 0.0, None, None)
        if history is None:
            return WorkloadFeatures(
                scale,
                batch,
                *self._between_batch_sizes(workload, scale.unit),
                self._demand_between_batch_sizes(workload),
            )
        speed, power = self._own_levels(workload, history)
        if power is None:
            _, power = self._between_batch_sizes(workload, scale.unit)
        if workload.scope and catalog.timed(workload.site_wide):
            # It stays the same workload, however this project's few runs of it came out.
            site = self[workload.site_wide]
            power = site.power
            if site.scale.unit == scale.unit:
                return site
        features = WorkloadFeatures(scale, batch, speed, power, self._demand(workload))
        if speed is not None and abs(speed - features.level) > ABSURD + abs(batch):
            own_scale = Scale((workload, scale.unit), scale.unit, log_batch_size(workload), speed)
            return replace(features, scale=own_scale, batch=0.0)
        return features

    def _scale(self, workload: Workload, history: History | None) -> Scale:
        own = self._family_scales(workload.scope, family_of(workload))
        site = self._family_scales(SITE, family_of(workload))
        unit = history.unit if history else next(iter(own or site), None)
        known = site.get(unit or "") or own.get(unit or "")
        return known or self._guess_from_siblings(workload) or self._guess(workload.scope)

    def _family_scales(self, scope: str, family: Family) -> dict[str, Scale]:
        if (scope, family) not in self._scales:
            members: dict[str, list[tuple[float, float]]] = {}
            for workload, history in self._catalog.members(scope, family):
                speed, _ = self._own_levels(workload, history)
                if history.unit is not None and speed is not None:
                    members.setdefault(history.unit, []).append((log_batch_size(workload), speed))
            self._scales[scope, family] = {
                unit: _scale_of((scope, family, unit), unit, members[unit])
                for unit in sorted(members, key=lambda unit: -len(members[unit]))
            }
        return self._scales[scope, family]

    def _guess_from_siblings(self, workload: Workload) -> Scale | None:
        """The scale of a variant never seen: that of its model's others, the most alike first."""
        found: dict[str, list[tuple[float, float]]] = {}
        for scope in sorted({SITE, workload.scope}):
            for sibling in self._catalog.siblings(scope, family_of(workload)):
                for unit, scale in self._family_scales(scope, sibling.family).items():
                    weight = 0.1 + sibling.similarity**4
                    found.setdefault(unit, []).append((scale.level_at(workload), weight))
        if not found:
            return None
        unit = max(found, key=lambda unit: sum(weight for _, weight in found[unit]))
        levels, weights = np.array(found[unit]).T
        level = float(np.average(levels, weights=weights))
        squares = float(np.square(levels - level).sum())
        variance = (squares + 2 * _SIBLING_SPREAD**2) / (len(levels) + 1)
        return Scale((), unit, 0.0, level, min(math.sqrt(variance * (1 + 1 / len(levels))), 5.0))

    def _guess(self, scope: str) -> Scale:
        """The scale of a family never seen: that of the others, in their most common unit."""
        if scope not in self._guesses:
            scales = [
                scale
                for seen in sorted({SITE, scope})
                for family in self._catalog.families(seen)
                for scale in self._family_scales(seen, family).values()
                if scale.unit != TRAFFIC_UNIT
            ]
            units = Counter(scale.unit for scale in scales)
            unit = max(units, key=units.__getitem__, default=DEFAULT_UNIT)
            levels = [scale.level for scale in scales if scale.unit == unit]
            level = median(levels) if levels else priors.TYPICAL_LOG_SPEED
            squares = sum((each - level) ** 2 for each in levels)
            variance = (squares + 2 * priors.TYPICAL_LOG_SPEED_SPREAD**2) / (len(levels) + 1)
            self._guesses[scope] = Scale((), unit, 0.0, level, min(math.sqrt(variance), 5.0))
        return self._guesses[scope]

    def _between_batch_sizes(
        self, workload: Workload, unit: str
    ) -> tuple[float | None, float | None]:
        members = [
            (log_batch_size(member), self._own_levels(member, history))
            for scope in sorted({SITE, workload.scope})
            for member, history in self._catalog.members(scope, family_of(workload))
            if history.unit == unit
        ]
        at = log_batch_size(workload)
        speeds = {batch: speed for batch, (speed, _) in members if speed is not None}
        powers = {batch: power for batch, (_, power) in members if power is not None}
        return interpolate(speeds, at), interpolate(powers, at)

    def _own_levels(
        self, workload: Workload, history: History
    ) -> tuple[float | None, float | None]:
        if workload not in self._own:
            speed = self._speeds.level(self._speed_samples(workload, history))
            self._own[workload] = speed, self._powers.level(self._power_samples(workload, history))
        return self._own[workload]

    def _speed_samples(
        self, workload: Workload, history: History
    ) -> list[tuple[_Hardware, float, float]]:
        demand = self._demand(workload)
        timed = [place for place, cell in history.cells.items() if cell.speed is not None]
        samples = []
        for place in [place for place in timed if place.partner is None] or timed:
            sharing = priors.TYPICAL_LOG_SLOWDOWN if place.partner else 0.0
            speed = (history.cells[place].speed or 0.0) + history.drift
            expected = self._catalog.expected_log_speed((workload, place), demand) + sharing
            samples.append(self._sample(place, speed - expected))
        return samples

    def _power_samples(
        self, workload: Workload, history: History
    ) -> list[tuple[_Hardware, float, float]]:
        log_power_w, demand = self._catalog.priors.log_power_w, self._demand(workload)
        return [
            self._sample(place, math.log(power_w) - log_power_w(place, demand))
            for place, cell in history.cells.items()
            if place.partner is None and (power_w := cell.power_w)
        ]

    def _sample(self, place: Place, value: float) -> tuple[_Hardware, float, float]:
        # One unthrottled GPU says most about the workload, and least about the setting.
        throttle = self._catalog.priors.throttle(place)
        return (
            (place.gpu_type, place.gpus, place.spread),
            value,
            place.gpus**-2 / (1 + 30 * throttle**2),
        )


def _scale_of(name: tuple[object, ...], unit: str, members: list[tuple[float, float]]) -> Scale:
    sized = [batch for batch, _ in members if batch > 0]
    centre = fmean(sized) if sized else 0.0
    slope = priors.batch_slope(unit)
    levels = [speed - slope * (batch - centre if batch else 0.0) for batch, speed in members]
    return Scale(name, unit, centre, sorted(levels)[len(levels) // 2])


def interpolate(values: dict[float, float], at: float) -> float | None:
    """Linear between the neighbours, and at half their slope for a short way outside them."""
    if len(values) < 2:
        return next(iter(values.values()), None)
    batches = sorted(values)
    inside = min(max(at, batches[0]), batches[-1])
    first, second = batches[:2] if at < batches[0] else batches[-2:]
    slope = min(max((values[second] - values[first]) / (second - first), -1.0), 1.0)
    between = float(np.interp(inside, batches, [values[batch] for batch in batches]))
    return between + 0.5 * slope * (at - inside)
