"""What simulated GPUs really do in any setting, from a table of measurements."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from scheduler.catalog import DEFAULT_UNIT, Observation, Setting, Source, Workload
from scheduler.errors import InputError
from scheduler.estimates import Estimate
from scheduler.estimation.data.priors import Place, Priors
from scheduler.estimation.row_filter import on_any_host
from scheduler.hardware import find_spec
from scheduler.simulation.pipelines import Pipelines, fastest_rows


class Behaviour(NamedTuple):
    """A job's speed, and the whole draw of one of its GPUs. No speed is "does not run"."""

    throughput: float
    power_w: float
    power_is_modelled: bool = False


class _Point(NamedTuple):
    limit_w: float
    throughput: float
    power_w: float | None


DOES_NOT_RUN = Behaviour(0.0, 0.0)


class Truth:
    """Linear between measured power limits and flat outside them. Later rows replace earlier.

    `of` is what the GPUs do when they never wait, and `pipelines` the input rate that the host
    allows.
    """

    def __init__(self, rows: Iterable[Observation]) -> None:
        self.rows = latest = [unscoped(row) for row in rows]
        if any(row.setting != on_any_host(row.setting) for row in latest):
            latest = _latest(latest)
            self.rows = fastest_rows(latest)
        self._priors = Priors(self.rows)
        self._limits_w = _limit_ranges_w(self.rows)
        self._units: dict[Workload, str] = {}
        self._answers: dict[Setting, Behaviour] = {}
        points: dict[Setting, dict[float, _Point]] = defaultdict(dict)
        for row in self.rows:
            self._note_unit(row)
            limit_w = row.setting.power_limit_w or self.default_limit_w(row.setting.gpu_type)
            point = _Point(limit_w, row.throughput, row.power_w or None)
            points[_unlimited(row.setting)][limit_w] = point
        self._curves = {setting: sorted(curve.values()) for setting, curve in points.items()}
        self._layouts: dict[tuple[Workload, str], list[Setting]] = defaultdict(list)
        for setting in self._curves:
            if setting.partner is None:
                self._layouts[setting.workload, setting.gpu_type].append(setting)
        self.workloads = sorted({workload for workload, _ in self._layouts})
        self.gpu_types = sorted({gpu_type for _, gpu_type in self._layouts})
        self._scaling = {name: self._scaling_exponent(name) for name in self.gpu_types}
        self.pipelines = Pipelines(latest, lambda setting: self.of(setting).throughput)
        self.hosts_matter = bool(self.pipelines.profiles)

    def default_limit_w(self, gpu_type: str) -> float:
        limits_w = self._limits_w.get(gpu_type)
        return limits_w[1] if limits_w else self._priors.gpu(gpu_type).default_limit_w

    def min_limit_w(self, gpu_type: str) -> float | None:
        """None where there is no limit to choose."""
        lowest_w, default_w = self._limits_w.get(gpu_type, (0.0, 0.0))
        return lowest_w if lowest_w < default_w else None

    def unit(self, workload: Workload) -> str:
        return self._units.get(workload, DEFAULT_UNIT)

    def has_pair(self, setting: Setting) -> bool:
        """Whether both sides of this pairing have a row, be it a zero."""
        unlimited = _unlimited(setting)
        return unlimited in self._curves and mirrored(unlimited) in self._curves

    def of(self, setting: Setting) -> Behaviour:
        if setting not in self._answers:
            self._answers[setting] = (
                self._pair(setting) if setting.partner else self._alone(setting)
            )
        return self._answers[setting]

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        """The oracle: every estimate is exact."""
        return [exact(self.of(setting), self.unit(setting.workload)) for setting in settings]

    def _note_unit(self, row: Observation) -> None:
        workload = row.setting.workload
        if row.throughput and self._units.setdefault(workload, row.unit) != row.unit:
            raise InputError(
                f"the truth counts {workload} in both {self._units[workload]} and {row.unit}"
            )

    def _alone(self, setting: Setting) -> Behaviour:
        layouts = self._layouts.get((setting.workload, setting.gpu_type))
        if not layouts:
            return DOES_NOT_RUN
        nearest = min(
            layouts,
            key=lambda known: (
                abs(math.log(known.gpus / setting.gpus)),
                known.spread != setting.spread,
                known.gpus,
            ),
        )
        throughput, power_w = self._read(nearest, setting.power_limit_w)
        if not throughput:
            return DOES_NOT_RUN
        throughput *= (setting.gpus / nearest.gpus) ** self._scaling[setting.gpu_type]
        if power_w is None:
            return Behaviour(throughput, math.exp(self._priors.log_power_w(_place(setting))), True)
        return Behaviour(throughput, power_w)

    def _pair(self, setting: Setting) -> Behaviour:
        if not self.has_pair(setting):
            return DOES_NOT_RUN
        sides = (setting, mirrored(setting))
        own, other = (self._read(_unlimited(side), setting.power_limit_w) for side in sides)
        if not own[0] or not other[0]:
            return DOES_NOT_RUN
        if measured_w := [power_w for _, power_w in (own, other) if power_w]:
            return Behaviour(own[0], fmean(measured_w))
        alone_w = (self.of(replace(side, partner=None)).power_w for side in sides)
        return Behaviour(own[0], self._priors.shared_power_w(_place(setting), *alone_w), True)

    def _read(self, known: Setting, limit_w: float | None) -> tuple[float, float | None]:
        curve = self._curves[known]
        at_w = limit_w or math.inf
        above = min(bisect_left(curve, at_w, key=lambda point: point.limit_w), len(curve) - 1)
        high = curve[above]
        if above == 0 or at_w >= high.limit_w:
            return high.throughput, high.power_w
        low = curve[above - 1]
        if not low.throughput or not high.throughput:
            return 0.0, None
        share = (at_w - low.limit_w) / (high.limit_w - low.limit_w)
        throughput = low.throughput + share * (high.throughput - low.throughput)
        if low.power_w is None or high.power_w is None:
            return throughput, None
        return throughput, low.power_w + share * (high.power_w - low.power_w)

    def _scaling_exponent(self, gpu_type: str) -> float:
        """The usual power of the GPU count that speed grows with, from 0 to 1."""
        exponents = []
        for workload in self.workloads:
            speeds = {
                layout.gpus: speed
                for layout in self._layouts.get((workload, gpu_type), ())
                if not layout.spread and (speed := self._curves[layout][-1].throughput)
            }
            if len(speeds) > 1:
                fewest, most = min(speeds), max(speeds)
                exponents.append(math.log(speeds[most] / speeds[fewest], most / fewest))
        return min(max(median(exponents), 0.0), 1.0) if exponents else 1.0


def unscoped(row: Observation) -> Observation:
    """A simulation does not tell projects apart."""
    setting = renamed(row.setting, lambda workload: replace(workload, scope=""))
    return row if setting is row.setting else replace(row, setting=setting)


def renamed(setting: Setting, rename: Callable[[Workload], Workload]) -> Setting:
    """With its workloads renamed, if one of them belongs to a project."""
    workload, partner = setting.workload, setting.partner
    if not (workload.scope or (partner and partner.scope)):
        return setting
    return replace(setting, workload=rename(workload), partner=partner and rename(partner))


def _latest(rows: Sequence[Observation]) -> list[Observation]:
    latest: dict[Setting, Observation] = {}
    for row in reversed(rows):
        latest.setdefault(row.setting, row)
    return list(latest.values())[::-1]


def mirrored(setting: Setting) -> Setting:
    assert setting.partner is not None
    layout = setting.gpu_type, setting.gpus, setting.spread
    return Setting(setting.partner, *layout, setting.workload, setting.power_limit_w)


def _unlimited(setting: Setting) -> Setting:
    return replace(setting, power_limit_w=None) if setting.power_limit_w else setting


def exact(behaviour: Behaviour, unit: str) -> Estimate:
    speed, power_w, _ = behaviour
    fit = float(speed > 0)
    return Estimate(speed, speed, speed, power_w, power_w, power_w, Source.IMPORTED, fit, unit)


def _place(setting: Setting) -> Place:
    return Place(setting.gpu_type, power_limit_w=setting.power_limit_w)


def _limit_ranges_w(rows: Sequence[Observation]) -> dict[str, tuple[float, float]]:
    """The lowest and the default limit of each type that has a row with a limit."""
    limits_w: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row.setting.power_limit_w:
            limits_w[row.setting.gpu_type].append(row.setting.power_limit_w)
    ranges = {name: (min(own), max(own)) for name, own in limits_w.items()}
    for row in rows:
        name = row.setting.gpu_type
        # A row at "the default" does not say how many watts that is, only that it is the highest.
        if name in ranges and not row.setting.power_limit_w:
            spec = find_spec(name)
            lowest_w, highest_w = ranges[name]
            ranges[name] = lowest_w, max(highest_w, spec.tdp_w if spec else row.power_w or 0.0)
    return ranges
