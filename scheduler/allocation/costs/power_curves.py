"""A way to run, for one job or a pair, priced at each power limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass, Shape
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.pricing import Pricing
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.estimates import Estimate
from scheduler.hosts.profile import starved

_MIN_FIT_PROBABILITY = 0.05
# Of two shapes with one estimate, the one over fewer nodes is chosen, then that of like GPUs.
_SURCHARGE_PER_NODE = 0.005
_SURCHARGE_IF_MIXED = 0.002
# About the error of an estimate for a type that a workload has never run on.
_HINT_DISCOUNT = 0.25
_score = attrgetter("score")


class PricedJob(NamedTuple):
    """What pricing needs to know of a job.

    `best_throughput` is its speed on the fastest GPU that it may use, at its smallest GPU count. A
    job `at_risk` may miss its deadline wherever it runs. `hinted` are the types that the adopted
    plan prefers for it, and on which it has not been measured.

    `floor` is in the unit of its estimates. If those are `in_traffic`, a floor in the job's own
    unit cannot be checked, and is left out. It `is_timed` if its floor comes from its time limit.
    """

    needs: Needs
    best_throughput: float
    floor: float
    at_risk: bool
    hinted: frozenset[str] = frozenset()
    in_traffic: bool = False
    is_timed: bool = False

    @property
    def has_unknown_floor(self) -> bool:
        return self.in_traffic and bool(self.needs.min_throughput or self.needs.has_rate)


class PowerPoint(NamedTuple):
    """One power limit, with an estimate for each job.

    `score` is the price less the discount for an untried setting or a hint. `watts` is the most
    that its GPUs should draw above idle. It `meets_floor` if the low end of each job's speed does.
    """

    limit_w: float | None
    estimates: tuple[Estimate, ...]
    price: float
    score: float
    watts: float
    meets_floor: bool
    is_starved: bool


@dataclass(slots=True, eq=False)
class PowerCurve:
    """`points` rise to the default limit. `usable` are those that meet the floors, or the default.

    `sweeps` has what each job's GPUs could do at each limit. If the curve `is_starved`, its points
    are slower, since the input allows only `input_rates`. A curve for larger shares than the
    guaranteed ones has the guaranteed curve as its `origin`. `twins` are its copies, by pool.
    """

    shape: Shape
    jobs: tuple[PricedJob, ...]
    points: tuple[PowerPoint, ...]
    usable: tuple[PowerPoint, ...]
    best: PowerPoint
    least_watts: float
    sweeps: Sequence[Sequence[Estimate]]
    input_rates: tuple[float, ...] = ()
    is_starved: bool = False
    origin: "PowerCurve | None" = None
    variants: "dict[tuple[float, ...], PowerCurve] | None" = None
    twins: "dict[str, PowerCurve] | None" = None

    @property
    def base(self) -> "PowerCurve":
        return self.origin or self

    @property
    def top(self) -> PowerPoint:
        return self.points[-1]

    def at(self, limit_w: float | None) -> PowerPoint | None:
        if limit_w == self.best.limit_w:
            return self.best
        return next((point for point in self.points if point.limit_w == limit_w), None)


def has_speed(estimate: Estimate) -> bool:
    """Whether the workload has imported rows, or has ever given a speed, be it by counters."""
    return estimate.source is not Source.P1 and estimate.source is not Source.PRIOR


def has_work_speed(estimate: Estimate) -> bool:
    """Whether it has a speed in the job's own unit, to set against its work or its rate."""
    return has_speed(estimate) and estimate.unit != TRAFFIC_UNIT


def make_curve(
    shape: Shape,
    jobs: tuple[PricedJob, ...],
    limits_w: Sequence[float | None],
    sweeps: Sequence[Sequence[Estimate]],
    pricing: Pricing,
    input_rates: tuple[float, ...] = (),
) -> PowerCurve:
    """`sweeps` has each job's estimates, in the order of `limits_w`."""
    weight = 1 + _SURCHARGE_PER_NODE * (shape.nodes - 1)
    if shape.gpu_class.members:
        weight += _SURCHARGE_IF_MIXED
    expected = sweeps
    if is_starved := min(input_rates, default=math.inf) < math.inf:
        expected, duty = _starve(shape.gpu_class, sweeps, input_rates)
        weight *= pricing.waste(duty)
    if len(jobs) == 1 and jobs[0].needs.gpu_memory_gb is None and not pricing.is_baseline:
        weight /= max(sweeps[0][-1].fit_probability, _MIN_FIT_PROBABILITY)
    points = _points(shape, jobs, limits_w, expected, pricing, weight, is_starved)
    top = points[-1]
    usable = tuple([point for point in points if point.meets_floor]) or (top,)
    # Without a speed, nothing would show what a lower limit costs the job.
    if usable[-1] is top and (jobs[0].at_risk or not has_speed(top.estimates[0])):
        is_unreadable = all(priced.needs.is_unreadable for priced in jobs)
        mild = [p for p in usable if is_unreadable and shape.gpu_class.is_mild(p.limit_w)]
        best = min(reversed(mild), key=_score, default=top)
    else:
        best = min(reversed(usable), key=_score)
    least_w = min([point.watts for point in usable])
    return PowerCurve(shape, jobs, points, usable, best, least_w, sweeps, input_rates, is_starved)


def with_input_rates(base: PowerCurve, rates: Sequence[float], pricing: Pricing) -> PowerCurve:
    """A starved curve at these input rates, where they are higher than its guaranteed ones."""
    rates = tuple(map(max, base.input_rates, rates))
    if not base.is_starved or rates == base.input_rates:
        return base
    variants = base.variants = base.variants or {}
    if rates not in variants:
        limits_w = [point.limit_w for point in base.points]
        variants[rates] = make_curve(base.shape, base.jobs, limits_w, base.sweeps, pricing, rates)
        variants[rates].origin = base
    return variants[rates]


def _starve(
    gpu_class: GpuClass, sweeps: Sequence[Sequence[Estimate]], input_rates: tuple[float, ...]
) -> tuple[Sequence[Sequence[Estimate]], float]:
    """The estimates at these input rates, and the busiest job's duty at the default limit."""
    pairs = list(zip(sweeps, input_rates, strict=True))
    duty = max(
        rate / max(rate, own[-1].throughput) if rate < math.inf else 1 for own, rate in pairs
    )
    return [[starved(e, rate, gpu_class.idle_power_w) for e in own] for own, rate in pairs], duty


def _points(
    shape: Shape,
    jobs: tuple[PricedJob, ...],
    limits_w: Sequence[float | None],
    sweeps: Sequence[Sequence[Estimate]],
    pricing: Pricing,
    weight: float,
    is_starved: bool,
) -> tuple[PowerPoint, ...]:
    gpu_class, gpus_each = shape.gpu_class, shape.gpus / len(jobs)
    points = []
    for limit_w, estimates in zip(limits_w, zip(*sweeps, strict=True), strict=True):
        price = discount = watts = 0.0
        meets_floor = True
        for index, estimate in enumerate(estimates):
            needs, best_throughput, floor, at_risk, hinted, in_traffic, _ = jobs[index]
            if needs.has_rate:
                price += pricing.watts(estimate, gpu_class, gpus_each)
            else:
                own = pricing.work(estimate, gpu_class, gpus_each, best_throughput, at_risk)
                price += own
                if gpu_class.gpu_type in hinted:
                    discount += own * _HINT_DISCOUNT
                elif estimate.high > estimate.throughput:
                    discount += own * pricing.discount(estimate)
            if estimate.low < floor or estimate.throughput <= 0:
                meets_floor = False
            elif in_traffic:
                # Only the clock of a running job can show that a lower limit meets its floor.
                meets_floor &= not (jobs[index].has_unknown_floor or (floor and limit_w))
        if pricing.is_capped:
            most_w = max(_most_power_w(estimate, gpu_class, limit_w) for estimate in estimates)
            watts = max(most_w - gpu_class.idle_power_w, 0.0) * shape.gpus
        price, score = price * weight, (price - discount) * weight
        points.append(PowerPoint(limit_w, estimates, price, score, watts, meets_floor, is_starved))
    return tuple(points)


def _most_power_w(estimate: Estimate, gpu_class: GpuClass, limit_w: float | None) -> float:
    """A setting that was never seen may draw all that the GPU lets it."""
    ceiling_w = limit_w or gpu_class.default_limit_w
    if ceiling_w is None:
        return estimate.power_high_w
    if estimate.source.is_observed and estimate.throughput > 0:
        return min(estimate.power_high_w, max(ceiling_w, estimate.power_w))
    return ceiling_w
