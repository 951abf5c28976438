"""A way to run, for one job or a pair, priced at each power limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.common.hardware import Card, Slot
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.pricing import Pricing
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.estimates import Estimate
from scheduler.hosts.profile import starved

_MIN_FIT_PROBABILITY = 0.05
# Of two spreads with one estimate, the one over fewer nodes is chosen.
_SURCHARGE_PER_NODE = 0.005
# About the error of an estimate for a type that a workload has never run on.
_HINT_DISCOUNT = 0.25
_bid = attrgetter("bid")


class Customer(NamedTuple):
    """What pricing needs to know of a job.

    `best_throughput` is its speed on the fastest card that its pin and memory allow, at its
    smallest GPU count. A `hurried` job may miss its deadline wherever it runs. `hinted` are the
    types that a plan prefers for it, and on which it has not been measured.

    `floor` is in the unit of its estimates. If those are `in_traffic`, that leaves out a floor in
    the job's own unit, which nothing is then known to hold. It `is_timed` if its floor is the speed
    that ends it within its time limit.
    """

    needs: Needs
    best_throughput: float
    floor: float
    hurried: bool
    hinted: frozenset[str] = frozenset()
    in_traffic: bool = False
    is_timed: bool = False

    @property
    def has_unknown_floor(self) -> bool:
        return self.in_traffic and bool(self.needs.min_throughput or self.needs.holds_a_rate)


class Rung(NamedTuple):
    """One power limit, with an estimate for each job.

    `bid` is the price less the worth of trying it, or of a hint. `watts` is the most that its GPUs
    together are expected to draw above idle. It `holds` if the low end of each speed holds that
    job's floor.
    """

    limit_w: float | None
    estimates: tuple[Estimate, ...]
    price: float
    bid: float
    watts: float
    holds: bool
    is_starved: bool


@dataclass(slots=True, eq=False)
class Ladder:
    """`rungs` rise to the default limit. `usable` are those that hold, or else the default.

    `sweeps` has what each customer's GPUs could do at each limit. If it `is_starved`, the rungs
    have less, since its input allows only `feeds`. A ladder for larger shares than its customers
    are sure of has that one as its `origin`.
    """

    slot: Slot
    customers: tuple[Customer, ...]
    rungs: tuple[Rung, ...]
    usable: tuple[Rung, ...]
    best: Rung
    least_watts: float
    sweeps: Sequence[Sequence[Estimate]]
    feeds: tuple[float, ...] = ()
    is_starved: bool = False
    origin: "Ladder | None" = None
    variants: "dict[tuple[float, ...], Ladder] | None" = None

    @property
    def sure(self) -> "Ladder":
        return self.origin or self

    @property
    def top(self) -> Rung:
        return self.rungs[-1]

    def at(self, limit_w: float | None) -> Rung | None:
        if limit_w == self.best.limit_w:
            return self.best
        return next((rung for rung in self.rungs if rung.limit_w == limit_w), None)


def has_speed(estimate: Estimate) -> bool:
    """Whether the workload has imported rows, or has ever given a speed, be it by counters."""
    return estimate.source is not Source.P1 and estimate.source is not Source.PRIOR


def has_work_speed(estimate: Estimate) -> bool:
    """Whether it has a speed in the job's own unit, to set against its work or its rate."""
    return has_speed(estimate) and estimate.unit != TRAFFIC_UNIT


def make_ladder(
    slot: Slot,
    customers: tuple[Customer, ...],
    limits_w: Sequence[float | None],
    sweeps: Sequence[Sequence[Estimate]],
    pricing: Pricing,
    feeds: tuple[float, ...] = (),
) -> Ladder:
    """`sweeps` has each customer's estimates, in the order of `limits_w`."""
    weight = 1 + _SURCHARGE_PER_NODE * (slot.nodes - 1)
    expected = sweeps
    if is_starved := min(feeds, default=math.inf) < math.inf:
        expected, duty = _starve(slot.card, sweeps, feeds)
        weight *= pricing.waste(duty)
    if len(customers) == 1 and customers[0].needs.gpu_memory_gb is None and not pricing.is_baseline:
        weight /= max(sweeps[0][-1].fit_probability, _MIN_FIT_PROBABILITY)
    rungs = _rungs(slot, customers, limits_w, expected, pricing, weight, is_starved)
    top = rungs[-1]
    usable = tuple([rung for rung in rungs if rung.holds]) or (top,)
    # Without a speed, nothing would show what a lower limit costs the job.
    if usable[-1] is top and (customers[0].hurried or not has_speed(top.estimates[0])):
        is_unreadable = all(customer.needs.is_unreadable for customer in customers)
        mild = [rung for rung in usable if is_unreadable and slot.card.is_mild(rung.limit_w)]
        best = min(reversed(mild), key=_bid, default=top)
    else:
        best = min(reversed(usable), key=_bid)
    least_watts = min([rung.watts for rung in usable])
    return Ladder(slot, customers, rungs, usable, best, least_watts, sweeps, feeds, is_starved)


def fed(sure: Ladder, feeds: Sequence[float], pricing: Pricing) -> Ladder:
    """A starved ladder with these feeds, where they are more than those that it is sure of."""
    feeds = tuple(map(max, sure.feeds, feeds))
    if not sure.is_starved or feeds == sure.feeds:
        return sure
    variants = sure.variants = sure.variants or {}
    if feeds not in variants:
        limits_w = [rung.limit_w for rung in sure.rungs]
        variants[feeds] = make_ladder(
            sure.slot, sure.customers, limits_w, sure.sweeps, pricing, feeds
        )
        variants[feeds].origin = sure
    return variants[feeds]


def _starve(
    card: Card, sweeps: Sequence[Sequence[Estimate]], feeds: tuple[float, ...]
) -> tuple[Sequence[Sequence[Estimate]], float]:
    """The estimates as their feeds allow, and the busiest customer's duty at the default limit."""
    pairs = list(zip(sweeps, feeds, strict=True))
    duty = max(
        [feed / max(feed, sweep[-1].throughput) if feed < math.inf else 1 for sweep, feed in pairs]
    )
    return [[starved(e, feed, card.idle_power_w) for e in sweep] for sweep, feed in pairs], duty


def _rungs(
    slot: Slot,
    customers: tuple[Customer, ...],
    limits_w: Sequence[float | None],
    sweeps: Sequence[Sequence[Estimate]],
    pricing: Pricing,
    weight: float,
    is_starved: bool,
) -> tuple[Rung, ...]:
    card, gpus_each = slot.card, slot.gpus / len(customers)
    rungs = []
    for limit_w, estimates in zip(limits_w, zip(*sweeps, strict=True), strict=True):
        price = discount = watts = 0.0
        holds = True
        for index, estimate in enumerate(estimates):
            needs, best_throughput, floor, hurried, hinted, in_traffic, _ = customers[index]
            if needs.holds_a_rate:
                price += pricing.watts(estimate, card, gpus_each)
            else:
                price += (own := pricing.work(estimate, card, gpus_each, best_throughput, hurried))
                if card.gpu_type in hinted:
                    discount += own * _HINT_DISCOUNT
                elif estimate.high > estimate.throughput:
                    discount += own * pricing.discount(estimate)
            if estimate.low < floor or estimate.throughput <= 0:
                holds = False
            elif in_traffic:
                # Only the clock of a running job can show that a lower limit holds its floor.
                holds &= not (customers[index].has_unknown_floor or (floor and limit_w))
        if pricing.is_capped:
            most_w = max(_most_power_w(estimate, card, limit_w) for estimate in estimates)
            watts = max(most_w - card.idle_power_w, 0.0) * slot.gpus
        bid = price - discount
        rungs.append(
            Rung(limit_w, estimates, price * weight, bid * weight, watts, holds, is_starved)
        )
    return tuple(rungs)


def _most_power_w(estimate: Estimate, card: Card, limit_w: float | None) -> float:
    """A setting that was never seen may draw all that the card lets it."""
    ceiling_w = limit_w or card.default_limit_w
    if ceiling_w is None:
        return estimate.power_high_w
    if estimate.source.is_observed and estimate.throughput > 0:
        return min(estimate.power_high_w, max(ceiling_w, estimate.power_w))
    return ceiling_w
