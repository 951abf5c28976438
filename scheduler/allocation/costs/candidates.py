"""Finds and prices the shapes in which a job may run alone, and says why not in the others."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, cast

from scheduler.allocation.common.estimate_cache import EstimateCache, Sweep
from scheduler.allocation.common.hardware import GpuClass, Hardware, NodeClass, Shape, may_span
from scheduler.allocation.common.needs import Needs, needs_key
from scheduler.allocation.costs.input_rates import base_input_rate, is_oversize
from scheduler.allocation.costs.power_curves import (
    PowerCurve,
    PricedJob,
    has_speed,
    has_work_speed,
    make_curve,
)
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.costs.time_floors import SpeedRange, time_floor
from scheduler.allocation.costs.twins import Reach, on_twin, requirements_of
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import Job
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.eligibility import Exclusion
from scheduler.estimates import Estimate
from scheduler.hosts.demand import DemandCurve


class Obstacle(Enum):
    """Why a job does not run on a GPU class that no `Exclusion` rules out."""

    GPU_COUNT = auto()
    DOES_NOT_RUN = auto()
    FLOOR = auto()
    TIME_LIMIT = auto()


@dataclass(frozen=True, eq=False)
class Candidates:
    """Where a job may run alone, and at what price.

    `curves` has every shape that the hardware allows. `choices` are those that the job may use,
    lowest score first, and `obstacles` has the plain classes with no choice. An obstacle that would
    rule out every class is `waived`, and the job gets the most promising class. Candidates with the
    same `signature` have the same shapes to choose from and the same obstacles.

    Speeds are those at the job's guaranteed share of the host. A job `may_be_oversize` if it needs
    more of some node than its GPUs' share. In the `unshareable` shapes, it needs more than a
    partner would leave it. It starts on no node with less memory than `least_node_gb`.

    Those with a `template` have its figures, which are for the first of each set of twin classes.
    """

    priced: PricedJob
    curves: Mapping[Shape, PowerCurve]
    choices: Sequence[PowerCurve]
    obstacles: Mapping[GpuClass, Exclusion | Obstacle]
    waived: Obstacle | None
    signature: object
    may_be_oversize: bool
    unshareable: frozenset[Shape]
    least_node_gb: float
    speeds: SpeedRange
    template: "Candidates | None" = None
    shared_input_rates: dict[Shape, float] = field(default_factory=dict)
    best_elsewhere: dict[Shape, float] = field(default_factory=dict)
    demands: dict[tuple[Shape, NodeClass, bool], DemandCurve] = field(default_factory=dict)

    @cached_property
    def needs(self) -> Needs:
        return self.priced.needs

    @property
    def fewest_gpus(self) -> int:
        return min(curve.shape.gpus for curve in self.choices)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [curve.shape for curve in self.choices]

    @cached_property
    def has_speed(self) -> bool:
        return any(has_speed(curve.top.estimates[0]) for curve in self.choices)

    @cached_property
    def sharing_shapes(self) -> list[Shape]:
        """Where the job could have a partner.

        A shared GPU has one counter for two jobs, so a job that is read by counters runs alone.
        """
        needs = self.needs
        if needs.sharing_group is None or needs.gpus > 1 or self.waived or self.priced.at_risk:
            return []
        if needs.gpu_memory_gb is None and not needs.workload_named:
            return []
        own = self.template or self
        alone = (c for c in own.choices if c.shape.gpus == 1 and not c.shape.gpu_class.is_exclusive)
        known = (curve for curve in alone if has_work_speed(curve.top.estimates[0]))
        # A twin's curve has the very points of the template's.
        allowed = {id(curve.points) for curve in known if curve.shape not in own.unshareable}
        return [curve.shape for curve in self.choices if id(curve.points) in allowed]

    def alone(self, shape: Shape) -> Estimate:
        """With no partner, at the default power limit."""
        return self.curves[shape].top.estimates[0]


class Pricer:
    """Prices each job's candidates for one round, or finds them in the estimate cache."""

    def __init__(
        self, estimate_cache: EstimateCache, hardware: Hardware, pricing: Pricing, now_s: float
    ) -> None:
        self.estimate_cache = estimate_cache
        self.hardware = hardware
        self.pricing = pricing
        self.now_s = now_s
        self._token = estimate_cache.token((hardware.signature, pricing))
        self._reaches: dict[object, Reach] = {}

    def of(self, jobs: Iterable[Job]) -> dict[Job, Candidates]:
        known = self.estimate_cache.recent(self._token)
        by_job = {job: known.get(job) for job in jobs}
        if missing := [job for job, candidates in by_job.items() if candidates is None]:
            by_job.update(found := self._look_up(missing))
            known.update((job, each) for job, each in found.items() if not job.floor_varies)
        return cast(dict[Job, Candidates], by_job)

    def recent(self, subject: Hashable) -> dict[Any, Any]:
        """A cache for results that stay valid for as long as their jobs' candidates do."""
        return self.estimate_cache.recent((self._token, subject))

    def _look_up(self, jobs: Iterable[Job]) -> dict[Job, Candidates]:
        """A job with a time limit may need a second look, once its speeds are known."""
        now_s, start_cost_s = self.now_s, self.pricing.move_cost_s
        by_job = self._by_keys((job, needs_key(job, now_s, start_cost_s)) for job in jobs)
        timed = [
            (job, untimed.needs._replace(time_floor=floor))
            for job, untimed in by_job.items()
            if job.time_limit_s is not None
            and (floor := time_floor(job, untimed.speeds, untimed.priced.in_traffic, now_s))
        ]
        if timed and not self.pricing.is_baseline:
            by_job.update(self._by_keys(timed))
        return by_job

    def _by_keys(self, keys: Iterable[tuple[Job, tuple[Any, ...]]]) -> dict[Job, Candidates]:
        alike: dict[tuple[Any, ...], list[Job]] = {}
        for job, key in keys:
            alike.setdefault(key, []).append(job)
        entries, token = self.estimate_cache.entries, self._token
        found = [entries(key[0]).get((token, key[1:])) for key in alike]
        missing = [Needs(*key) for key, known in zip(alike, found, strict=True) if known is None]
        made = iter(self._make(missing) if missing else ())
        by_job = {}
        for (key, members), candidates in zip(alike.items(), found, strict=True):
            if candidates is None:
                candidates = entries(key[0])[token, key[1:]] = next(made)
            for job in members:
                by_job[job] = candidates
        return by_job

    def _make(self, wanted: Sequence[Needs]) -> list[Candidates]:
        hardware, entries = self.hardware, self.estimate_cache.entries
        copied = {
            needs: (needs._replace(pools=None, spans=()), self._reach(needs))
            for needs in (wanted if hardware.has_twins else ())
            if not (may_span(needs) or needs.whole_nodes or needs.min_nodes > 1)
        }
        keys = {
            needs: (self._token, bare, *reach.shapes) for needs, (bare, reach) in copied.items()
        }
        missing = {keys[n]: copied[n] for n in copied if keys[n] not in entries(n.workload)}
        templates = self._price([(bare, list(reach.shapes)) for bare, reach in missing.values()])
        for key, template in zip(missing, templates, strict=True):
            entries(template.needs.workload)[key] = template
        own = [(needs, hardware.shapes_for(needs)) for needs in wanted if needs not in copied]
        others = iter(self._price(own, explains_all=True))
        return [
            self._on_twins(entries(needs.workload)[keys[needs]], needs, copied[needs][1])
            if needs in copied
            else next(others)
            for needs in wanted
        ]

    def _reach(self, needs: Needs) -> Reach:
        if (key := requirements_of(needs)) not in self._reaches:
            self._reaches[key] = Reach.of(needs, self.hardware)
        return self._reaches[key]

    def _on_twins(self, template: Candidates, needs: Needs, reach: Reach) -> Candidates:
        copies = {
            curve: [on_twin(curve, twin) for twin in reach.shapes[shape]]
            for shape, curve in template.curves.items()
        }
        obstacles: dict[GpuClass, Exclusion | Obstacle] = dict(reach.closed)
        for first, why in template.obstacles.items():
            obstacles.update((twin.gpu_class, why) for twin in reach.shapes[Shape(first)])
        return replace(
            template,
            priced=template.priced._replace(needs=needs),
            curves={copy.shape: copy for own in copies.values() for copy in own},
            choices=[copy for curve in template.choices for copy in copies[curve]],
            obstacles=obstacles,
            signature=(template.signature, requirements_of(needs)),
            unshareable=frozenset(twin for s in template.unshareable for twin in reach.shapes[s]),
            template=template,
        )

    def _price(
        self, wanted: Sequence[tuple[Needs, list[Shape]]], explains_all: bool = False
    ) -> list[Candidates]:
        """Two batches of estimates: at the default limit, then at the limits worth weighing."""
        if not wanted:
            return []
        places = [(needs, shape) for needs, shapes in wanted for shape in shapes]
        tops = self.estimate_cache.sweep([_sweep(needs, shape, (None,)) for needs, shape in places])
        limits = [
            self._limits_w(needs, shape.gpu_class, top)
            for (needs, shape), (top,) in zip(places, tops, strict=True)
        ]
        lower = self.estimate_cache.sweep(
            [_sweep(*place, limits_w) for place, limits_w in zip(places, limits, strict=True)]
        )
        sweeps = (
            ((*limits_w, None), [*below, *top])
            for limits_w, below, top in zip(limits, lower, tops, strict=True)
        )
        return [
            self._candidates(
                needs,
                {shape: next(sweeps) for shape in shapes},
                self.hardware.classes if explains_all else [shape.gpu_class for shape in shapes],
            )
            for needs, shapes in wanted
        ]

    def _limits_w(self, needs: Needs, gpu_class: GpuClass, top: Estimate) -> tuple[float, ...]:
        """Those worth weighing, below the default."""
        if not self.pricing.power_limits or top.throughput <= 0:
            return ()
        if has_speed(top) or self.pricing.is_capped:
            return gpu_class.limits_w
        return tuple(filter(gpu_class.is_mild, gpu_class.limits_w)) if needs.is_unreadable else ()

    def _candidates(
        self,
        needs: Needs,
        sweeps: Mapping[Shape, tuple[Sequence[float | None], list[Estimate]]],
        classes: Sequence[GpuClass],
    ) -> Candidates:
        """Each of the `classes` gets a choice or an obstacle."""
        hardware = self.hardware
        tops = {shape: sweep[-1] for shape, (_, sweep) in sweeps.items()}
        rates = {shape: base_input_rate(needs, shape, top, hardware) for shape, top in tops.items()}
        priced = self._priced(needs, tops, rates)
        if needs.hint and self.pricing.name is PolicyName.GOGH:
            measured = {
                shape.gpu_type
                for shape, (_, sweep) in sweeps.items()
                if any(estimate.source.is_observed for estimate in sweep)
            }
            priced = priced._replace(hinted=needs.hint.gpu_types - measured)
        curves = {
            shape: make_curve(shape, (priced,), limits_w, [sweep], self.pricing, (rates[shape],))
            for shape, (limits_w, sweep) in sweeps.items()
        }
        most_gpus = math.inf
        if self.pricing.is_baseline:
            most_gpus = min((shape.gpus for shape in curves), default=0)
        too_slow = Obstacle.TIME_LIMIT if priced.is_timed else Obstacle.FLOOR
        choices, waived = _choices(
            [each for each in curves.values() if each.shape.gpus <= most_gpus], too_slow
        )
        least_node_gb, large_enough = _with_enough_memory(needs, choices, hardware)
        obstacles: dict[GpuClass, Exclusion | Obstacle]
        obstacles = dict.fromkeys(_plain_classes(choices, hardware), Exclusion.HOST)
        choices = large_enough
        chosen_classes = _plain_classes(choices, hardware)
        for gpu_class in classes:
            if gpu_class in chosen_classes:
                del obstacles[gpu_class]
            elif gpu_class not in obstacles:
                own = [
                    curve for shape, curve in curves.items() if shape.gpu_class.covers(gpu_class)
                ]
                excluded = hardware.exclusion(needs, gpu_class)
                obstacles[gpu_class] = excluded or _why_none(own, too_slow)
        choices.sort(key=lambda curve: curve.best.score)
        shapes = frozenset([curve.shape for curve in choices])
        nodes = needs.min_nodes, needs.max_nodes, needs.whole_nodes
        signature = self.estimate_cache.token((shapes, tuple(obstacles.items()), needs.gpus, nodes))
        unshareable = frozenset(s for s in shapes if is_oversize(needs, s, hardware, True))
        may_be_oversize = any(is_oversize(needs, shape, hardware) for shape in unshareable)
        host_needs = may_be_oversize, unshareable, least_node_gb
        speeds = SpeedRange.of(curves.values())
        return Candidates(
            priced, curves, choices, obstacles, waived, signature, *host_needs, speeds
        )

    def _priced(
        self, needs: Needs, tops: Mapping[Shape, Estimate], rates: Mapping[Shape, float]
    ) -> PricedJob:
        running = {shape: top.throughput for shape, top in tops.items() if top.throughput > 0}
        fewest = min((shape.gpus for shape in running), default=0)
        best = max((speed for shape, speed in running.items() if shape.gpus == fewest), default=0.0)
        in_traffic = any(tops[shape].unit == TRAFFIC_UNIT for shape in running)
        if self.pricing.is_baseline:
            return PricedJob(needs, best, 0.0, False, in_traffic=in_traffic)
        floor = 0.0 if in_traffic else needs.min_throughput or 0.0
        if needs.min_speed_share and best:
            speeds = (
                min(running[shape], rates[shape]) for shape in running if shape.gpus == fewest
            )
            floor = max(floor, needs.min_speed_share * max(speeds))
        # A guess from other workloads may be in another unit than the job's work.
        lows = (min(top.low, rates[shape]) for shape, top in tops.items() if has_work_speed(top))
        guaranteed = max(lows, default=0.0)
        if needs.deadline_throughput > guaranteed or math.isinf(needs.deadline_throughput):
            return PricedJob(needs, best, floor, True, in_traffic=in_traffic)
        floor = max(floor, needs.deadline_throughput)
        is_timed, floor = needs.time_floor > floor, max(floor, needs.time_floor)
        return PricedJob(needs, best, floor, False, frozenset(), in_traffic, is_timed)


def _sweep(needs: Needs, shape: Shape, limits_w: tuple[float | None, ...]) -> Sweep:
    return Sweep(needs.workload, shape.gpu_type, shape.gpus, shape.nodes > 1, None, limits_w)


def _plain_classes(curves: Iterable[PowerCurve], hardware: Hardware) -> list[GpuClass]:
    classes = dict.fromkeys(curve.shape.gpu_class for curve in curves)
    if not any(each.members for each in classes):
        return list(classes)
    return [plain for plain in hardware.classes if any(each.covers(plain) for each in classes)]


def _speed(curve: PowerCurve) -> float:
    """With all the input that it can take."""
    return curve.sweeps[0][-1].throughput


def _with_enough_memory(
    needs: Needs, choices: list[PowerCurve], hardware: Hardware
) -> tuple[float, list[PowerCurve]]:
    """The memory that a node needs for what the job holds, and the choices that have such nodes.

    If no node has that much, the largest will have to do.
    """
    if not needs.held_memory_gb or needs.memory_gb or not choices:
        return 0.0, choices
    most_gb = {curve: hardware.most_memory_gb(curve.shape, needs) for curve in choices}
    needed_gb = min(needs.held_memory_gb, max(most_gb.values()))
    return needed_gb, [curve for curve in choices if most_gb[curve] >= needed_gb]


def _why_none(curves: Sequence[PowerCurve], too_slow: Obstacle) -> Obstacle:
    if not curves:
        return Obstacle.GPU_COUNT
    return too_slow if max(map(_speed, curves)) > 0 else Obstacle.DOES_NOT_RUN


def _choices(
    curves: Sequence[PowerCurve], too_slow: Obstacle
) -> tuple[list[PowerCurve], Obstacle | None]:
    """The curves that guarantee the floor, or else the most promising and what they waive."""
    safe = [curve for curve in curves if curve.best.meets_floor]
    if safe or not curves:
        return safe, None
    if (fastest := max(map(_speed, curves))) > 0:
        return [curve for curve in curves if _speed(curve) == fastest], too_slow
    # The zeros may be another run's, or stale. One failed attempt says more than an endless wait.
    largest_gb = max(curve.shape.gpu_class.memory_gb or 0 for curve in curves)
    largest = [curve for curve in curves if (curve.shape.gpu_class.memory_gb or 0) == largest_gb]
    return largest, Obstacle.DOES_NOT_RUN
