"""Turns counter readings into speeds: decides which are used, and corrects them for each type.

A counter is exact enough on one card, and noisy between types. So where it shows an unusual ratio
between two types, the ratio is drawn towards that of the project's other workloads. Each project's
counters are checked by the site's rows and its own, and never by another's.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Workload
from scheduler.counters import CounterCheck, CounterChecker
from scheduler.estimates import NORMAL_80, Estimate, Estimates

_READINGS_KEPT = 5
_GROWTH_THAT_REFITS = 0.1
_FITTING_PASSES = 5
# Spreads are standard deviations of log speed: how far workloads truly differ in what a type is
# worth to them. The assumed one counts as much as two workloads.
_ASSUMED_SPREAD = 0.25
_LEAST_SPREAD = 0.1
_FEWEST_WORKLOADS = 3
# Earlier rows are corrected anew only for a larger change than this, in log speed.
_NEGLIGIBLE = 0.02
_UNCHECKED = CounterCheck()


class _Series(NamedTuple):
    """Rows whose speeds differ by their GPU type and power limit alone."""

    workload: Workload
    gpus: int
    spread: bool
    in_traffic: bool


class _Usual(NamedTuple):
    """A type's log speed relative to the others', and its true variance between workloads."""

    level: float
    variance: float


class CounterSpeeds:
    def __init__(self) -> None:
        self._checker = CounterChecker()
        self._checks: dict[str, Mapping[str, CounterCheck]] = {}
        self._with_printed_speed: set[Workload] = set()
        # For each type, the highest power limit seen and the log speeds under it.
        self._speeds: dict[_Series, dict[str, tuple[float, list[float]]]] = defaultdict(dict)
        self._usual: dict[str, Mapping[str, _Usual]] = {}
        # What is added to each type's log speeds, or None where they do not count.
        self._corrections: dict[_Series, Mapping[str, float | None]] = {}
        self._new_readings: Counter[str] = Counter()
        self._new_readings_at_fit: Counter[str] = Counter()

    def observe(self, rows: Iterable[Observation]) -> set[Workload]:
        """Take newer rows. Returns the workloads whose earlier rows now read differently."""
        touched: set[_Series] = set()
        newly_printed: set[str] = set()
        for row in rows:
            if 0 < row.throughput < math.inf:
                workload = row.setting.workload
                if row.unit != TRAFFIC_UNIT and workload not in self._with_printed_speed:
                    newly_printed.add(workload.scope)
                self._new_readings[workload.scope] += self._checker.add(row)
                touched.add(self._note(row))
        # Only the projects that have speeds from counters need a check.
        scopes = {each.workload.scope for each in touched if each.in_traffic}.union(self._checks)
        outdated = {each for each in scopes if self._refit(each) or {"", each} & newly_printed}
        if outdated:
            touched.update(each for each in self._corrections if each.workload.scope in outdated)
        return {each.workload for each in touched if each.in_traffic and self._correct(each)}

    def _refit(self, scope: str) -> bool:
        """Check the counters anew if this project's readings have grown, and say whether it has."""
        readings = sum(self._new_readings[seen] for seen in {"", scope})
        if (
            scope in self._checks
            and readings <= (1 + _GROWTH_THAT_REFITS) * self._new_readings_at_fit[scope]
        ):
            return False
        self._checks[scope], self._new_readings_at_fit[scope] = (
            self._checker.checks(scope),
            readings,
        )
        self._usual.pop(scope, None)
        return True

    def counts(self, row: Observation) -> bool:
        """A counter's row is unused if the job prints its speed or its check failed."""
        if row.unit != TRAFFIC_UNIT or not row.throughput:
            return True
        return (
            self._is_wanted(row.setting.workload)
            and self._check(row.setting.workload, row.setting.gpu_type).in_use
        )

    def corrected(self, row: Observation) -> Observation:
        if row.unit != TRAFFIC_UNIT:
            return row
        correction = self._corrections.get(_series(row), {}).get(row.setting.gpu_type)
        return replace(row, throughput=row.throughput * math.exp(correction)) if correction else row

    def widened(self, estimate: Estimate, setting: Setting) -> Estimate:
        """With the counter's error on that type in its interval."""
        speed = estimate.throughput
        if estimate.unit != TRAFFIC_UNIT or estimate.low <= 0:
            return estimate
        margin = NORMAL_80 * self._check(setting.workload, setting.gpu_type).expected_error
        low = speed / math.exp(math.hypot(math.log(speed / estimate.low), margin))
        high = speed * math.exp(math.hypot(math.log(estimate.high / speed), margin))
        return replace(estimate, low=low, high=high)

    def _check(self, workload: Workload, gpu_type: str) -> CounterCheck:
        checks = self._checks.get(workload.scope) or self._checks.get("", {})
        return checks.get(gpu_type, _UNCHECKED)

    def _is_wanted(self, workload: Workload) -> bool:
        return (
            workload not in self._with_printed_speed
            and workload.site_wide not in self._with_printed_speed
        )

    def _note(self, row: Observation) -> _Series:
        series, setting = _series(row), row.setting
        if not series.in_traffic:
            self._with_printed_speed.add(setting.workload)
        if setting.partner:
            return series
        by_type, limit_w = self._speeds[series], setting.power_limit_w or math.inf
        self._new_readings[setting.workload.scope] += setting.gpu_type not in by_type
        highest_w, speeds = by_type.get(setting.gpu_type, (limit_w, []))
        if limit_w >= highest_w:
            kept = speeds[1 - _READINGS_KEPT :] if limit_w == highest_w else []
            by_type[setting.gpu_type] = limit_w, [*kept, math.log(row.throughput)]
        return series

    def _levels(self, series: _Series) -> dict[str, float]:
        """Its log speed on each type, less what that type's counter adds to every workload's."""
        levels = {name: median(speeds) for name, (_, speeds) in self._speeds[series].items()}
        if not series.in_traffic:
            return levels
        return {
            name: level - math.log(check.factor)
            for name, level in levels.items()
            if (check := self._check(series.workload, name)).in_use
            and self._is_wanted(series.workload)
        }

    def _correct(self, series: _Series) -> bool:
        """Work out its corrections anew, and say whether earlier rows need them."""
        levels = self._levels(series)
        fresh: dict[str, float | None] = dict.fromkeys(self._speeds[series])
        fresh.update(
            (name, -math.log(self._check(series.workload, name).factor)) for name in levels
        )
        usual = self._usual_in(series.workload.scope) if len(levels) > 1 else {}
        gaps = {name: level - usual[name].level for name, level in levels.items() if name in usual}
        noises = {name: self._check(series.workload, name).expected_error ** 2 for name in gaps}
        precisions = {name: 1 / (usual[name].variance + noises[name]) for name in gaps}
        centre = fmean(gaps.values(), list(precisions.values())) if gaps else 0.0
        for name, gap in gaps.items():
            fresh[name] = (fresh[name] or 0.0) - (gap - centre) * noises[name] * precisions[name]
        before = self._corrections.get(series, fresh)
        has_changed = any(_differ(value, fresh[name]) for name, value in before.items())
        self._corrections[series] = fresh if has_changed else {**fresh, **before}
        return has_changed

    def _usual_in(self, scope: str) -> Mapping[str, _Usual]:
        if scope not in self._usual:
            seen = (each for each in self._speeds if each.workload.scope in ("", scope))
            tables = [(each, self._levels(each)) for each in seen]
            self._usual[scope] = self._fit([each for each in tables if len(each[1]) > 1])
        return self._usual[scope]

    def _fit(self, tables: Sequence[tuple[_Series, Mapping[str, float]]]) -> dict[str, _Usual]:
        """Splits log speeds into a level for each workload and one for each type."""
        usual: dict[str, float] = defaultdict(float)
        gaps: dict[str, list[float]] = {}
        for _ in range(_FITTING_PASSES):
            gaps = defaultdict(list)
            for _, levels in tables:
                own = fmean(level - usual[name] for name, level in levels.items())
                for name, level in levels.items():
                    gaps[name].append(level - own)
            usual.update((name, fmean(own)) for name, own in gaps.items())
        variances: dict[str, list[float]] = defaultdict(lambda: 2 * [_ASSUMED_SPREAD**2])
        for series, levels in tables:
            own = fmean(level - usual[name] for name, level in levels.items())
            for name, level in levels.items():
                square = (level - own - usual[name]) ** 2 * len(levels) / (len(levels) - 1)
                noise = self._check(series.workload, name).expected_error ** 2 * series.in_traffic
                variances[name].append(square - noise)
        return {
            name: _Usual(usual[name], max(fmean(variances[name]), _LEAST_SPREAD**2))
            for name, own in gaps.items()
            if len(own) >= _FEWEST_WORKLOADS
        }


class WithCounterError:
    """Estimates whose intervals allow for the counters' error between GPU types."""

    def __init__(self, source: Estimates, counters: CounterSpeeds) -> None:
        self._source = source
        self._counters = counters

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        pairs = zip(settings, self._source.estimate(settings), strict=True)
        return [self._counters.widened(estimate, setting) for setting, estimate in pairs]


def _differ(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is not other
    return abs(one - other) > _NEGLIGIBLE


def _series(row: Observation) -> _Series:
    setting = row.setting
    return _Series(setting.workload, setting.gpus, setting.spread, row.unit == TRAFFIC_UNIT)
