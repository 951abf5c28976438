"""For a job's needs: the slots in which it may run alone, and why not in the others."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, cast

from scheduler.allocation.common.estimate_cache import EstimateCache, Sweep
from scheduler.allocation.common.hardware import Card, Hardware, Host, Slot
from scheduler.allocation.common.needs import Needs, Race, needs_key
from scheduler.allocation.costs.input_throughput import is_oversize, sure_feed
from scheduler.allocation.costs.power_curves import (
    Customer,
    Ladder,
    has_speed,
    has_work_speed,
    make_ladder,
)
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import Job
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.estimates import Estimate
from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import Share

# A job that needs at most this many times its best speed may yet end within its time limit.
_HOPE = 1.1


class Obstacle(Enum):
    """Why a job may not run on a card."""

    PIN = auto()
    ACCESS = auto()
    MEMORY = auto()
    HOST = auto()
    GPU_COUNT = auto()
    DOES_NOT_RUN = auto()
    FLOOR = auto()
    TIME_LIMIT = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Menu:
    """`ladders` has every slot that the hardware allows, and `choices` those that the job may use,
    lowest bid first. `obstacles` has the cards with no choice. `waived` is the obstacle that would
    have ruled out every card, so that the job gets the most promising one. Menus with the same
    `reach` have the same slots to choose from, and the same obstacles.

    Its speeds are those of the share of the host that it is sure of. It `may_be_oversize` if it
    must have more of some node than its GPUs' share, and in the `cramped` slots it must have more
    than a partner would leave it. It starts on no node with less memory than `least_node_gb`.
    """

    customer: Customer
    ladders: Mapping[Slot, Ladder]
    choices: Sequence[Ladder]
    obstacles: Mapping[Card, Obstacle]
    waived: Obstacle | None
    reach: object
    may_be_oversize: bool
    cramped: frozenset[Slot]
    least_node_gb: float
    shared_feeds: dict[Slot, float] = field(default_factory=dict)
    best_elsewhere: dict[Slot, float] = field(default_factory=dict)
    appetites: dict[tuple[Slot, Host, bool], Appetite] = field(default_factory=dict)

    @property
    def needs(self) -> Needs:
        return self.customer.needs

    @property
    def fewest_gpus(self) -> int:
        return min(ladder.slot.gpus for ladder in self.choices)

    def can_be_served(self, hardware: Hardware) -> bool:
        """Once the running jobs have ended."""
        return any(hardware.is_available(ladder.slot) for ladder in self.choices)


class Menus:
    """Makes the menus of one round, or finds them in the estimate cache."""

    def __init__(
        self,
        estimate_cache: EstimateCache,
        hardware: Hardware,
        pricing: Pricing,
        now_s: float,
        start_cost_s: float,
    ) -> None:
        self.estimate_cache = estimate_cache
        self.hardware = hardware
        self.pricing = pricing
        self._now_s = now_s
        self._start_cost_s = start_cost_s
        self._edition = estimate_cache.edition((hardware.shape, pricing))

    def of(self, jobs: Iterable[Job]) -> dict[Job, Menu]:
        known = self.estimate_cache.recent(self._edition)
        menus = {job: known.get(job) for job in jobs}
        found = self._look_up([job for job, menu in menus.items() if menu is None])
        menus.update(found)
        known.update((job, menu) for job, menu in found.items() if not job.is_racing)
        return cast(dict[Job, Menu], menus)

    def recent(self, subject: str) -> dict[Job, Any]:
        """A place for results by job that hold for as long as its menu does."""
        return self.estimate_cache.recent((self._edition, subject))

    def _look_up(self, jobs: Iterable[Job]) -> dict[Job, Menu]:
        alike: dict[tuple[Any, ...], list[Job]] = {}
        for job in jobs:
            alike.setdefault(needs_key(job, self._now_s, self._start_cost_s), []).append(job)
        page, edition = self.estimate_cache.page, self._edition
        found = [page(key[0]).get((edition, key[1:])) for key in alike]
        missing = [Needs(*key) for key, menu in zip(alike, found, strict=True) if menu is None]
        made = iter(self._make(missing))
        menus = {}
        for (key, members), menu in zip(alike.items(), found, strict=True):
            if menu is None:
                menu = page(key[0])[edition, key[1:]] = next(made)
            for job in members:
                menus[job] = menu
        return menus

    def _make(self, wanted: Sequence[Needs]) -> list[Menu]:
        """Two batches of estimates: at the default limit, then at the limits worth weighing."""
        if not wanted:
            return []
        slots = [self._slots(needs) for needs in wanted]
        places = [(needs, slot) for needs, own in zip(wanted, slots, strict=True) for slot in own]
        tops = self.estimate_cache.sweep([_sweep(needs, slot, (None,)) for needs, slot in places])
        limits = [
            self._limits_w(needs, slot.card, top)
            for (needs, slot), (top,) in zip(places, tops, strict=True)
        ]
        lower = self.estimate_cache.sweep(
            [_sweep(*place, limits_w) for place, limits_w in zip(places, limits, strict=True)]
        )
        sweeps = (
            ((*limits_w, None), [*below, *top])
            for limits_w, below, top in zip(limits, lower, tops, strict=True)
        )
        return [
            self._menu(needs, {slot: next(sweeps) for slot in own})
            for needs, own in zip(wanted, slots, strict=True)
        ]

    def _limits_w(self, needs: Needs, card: Card, top: Estimate) -> tuple[float, ...]:
        """Those worth weighing, below the default."""
        if not self.pricing.power_limits or top.throughput <= 0:
            return ()
        if has_speed(top) or self.pricing.is_capped:
            return card.limits_w
        return tuple(filter(card.is_mild, card.limits_w)) if needs.is_unreadable else ()

    def _slots(self, needs: Needs) -> list[Slot]:
        return [
            slot
            for card in self.hardware.gpus_by_card
            if _unsuitability(needs, card, self.hardware) is None
            for slot in self._slots_on(card, needs)
        ]

    def _slots_on(self, card: Card, needs: Needs) -> list[Slot]:
        """Of the usual counts, or else of the lowest in its range that the nodes can give."""

        def of(gpus: int) -> list[Slot]:
            slots = self.hardware.slots(card, gpus, needs.max_nodes)
            return [slot for slot in slots if slot.nodes >= needs.min_nodes]

        usual = [slot for gpus in needs.gpu_counts() for slot in of(gpus)]
        most = min(needs.max_gpus or 0, len(self.hardware.gpus) + 1)
        return usual or next(filter(None, map(of, range(needs.gpus + 1, most))), [])

    def _menu(
        self, needs: Needs, sweeps: Mapping[Slot, tuple[Sequence[float | None], list[Estimate]]]
    ) -> Menu:
        hardware = self.hardware
        tops = {slot: sweep[-1] for slot, (_, sweep) in sweeps.items()}
        feeds = {slot: sure_feed(needs, slot, top, hardware) for slot, top in tops.items()}
        customer = self._customer(needs, tops, feeds)
        if needs.hint and self.pricing.name is PolicyName.GOGH:
            measured = {
                slot.card.gpu_type
                for slot, (_, sweep) in sweeps.items()
                if any(estimate.source.is_observed for estimate in sweep)
            }
            customer = customer._replace(hinted=needs.hint.gpu_types - measured)
        ladders = {
            slot: make_ladder(slot, (customer,), limits_w, [sweep], self.pricing, (feeds[slot],))
            for slot, (limits_w, sweep) in sweeps.items()
        }
        most_gpus = needs.gpus if self.pricing.is_baseline else math.inf
        too_slow = Obstacle.TIME_LIMIT if customer.is_timed else Obstacle.FLOOR
        choices, waived = _choices(
            [each for each in ladders.values() if each.slot.gpus <= most_gpus], too_slow
        )
        least_node_gb, roomy = _roomy(needs, choices, hardware)
        obstacles = dict.fromkeys((each.slot.card for each in choices), Obstacle.HOST)
        choices = roomy
        chosen_cards = {ladder.slot.card for ladder in choices}
        for card in self.hardware.gpus_by_card:
            if card in chosen_cards:
                del obstacles[card]
            elif card not in obstacles:
                speeds = [_speed(ladder) for slot, ladder in ladders.items() if slot.card == card]
                unsuitability = _unsuitability(needs, card, hardware)
                obstacles[card] = unsuitability or _obstacle(speeds, too_slow)
        choices.sort(key=lambda ladder: ladder.best.bid)
        slots = frozenset([ladder.slot for ladder in choices])
        nodes = needs.min_nodes, needs.max_nodes
        reach = self.estimate_cache.edition((slots, tuple(obstacles.items()), needs.gpus, nodes))
        cramped = frozenset([slot for slot in slots if is_oversize(needs, slot, hardware, True)])
        may_be_oversize = any(is_oversize(needs, slot, hardware) for slot in cramped)
        host_needs = may_be_oversize, cramped, least_node_gb
        return Menu(customer, ladders, choices, obstacles, waived, reach, *host_needs)

    def _customer(
        self, needs: Needs, tops: Mapping[Slot, Estimate], feeds: Mapping[Slot, float]
    ) -> Customer:
        running = {slot: top.throughput for slot, top in tops.items() if top.throughput > 0}
        fewest = min((slot.gpus for slot in running), default=0)
        best = max((speed for slot, speed in running.items() if slot.gpus == fewest), default=0.0)
        in_traffic = any(tops[slot].unit == TRAFFIC_UNIT for slot in running)
        if self.pricing.is_baseline:
            return Customer(needs, best, 0.0, False, in_traffic=in_traffic)
        floor = 0.0 if in_traffic else needs.min_throughput or 0.0
        if needs.min_speed_share and best:
            speeds = (min(running[slot], feeds[slot]) for slot in running if slot.gpus == fewest)
            floor = max(floor, needs.min_speed_share * max(speeds))
        # A guess from other workloads may be in another unit than the job's work.
        lows = (min(top.low, feeds[slot]) for slot, top in tops.items() if has_work_speed(top))
        sure = max(lows, default=0.0)
        if needs.deadline_throughput > sure or math.isinf(needs.deadline_throughput):
            return Customer(needs, best, floor, True, in_traffic=in_traffic)
        floor = max(floor, needs.deadline_throughput)
        in_time = _speed_to_end_in_time(needs.race, tops, feeds, in_traffic)
        is_timed = in_time > floor
        return Customer(needs, best, max(floor, in_time), False, frozenset(), in_traffic, is_timed)


def _speed_to_end_in_time(
    race: Race | None, tops: Mapping[Slot, Estimate], feeds: Mapping[Slot, float], in_traffic: bool
) -> float:
    """0 if the job's end cannot be foreseen, or if it would reach its limit on any card."""
    if race is None or race.in_traffic != in_traffic:
        return 0.0
    highs = (min(top.high, feeds[slot]) for slot, top in tops.items() if has_speed(top))
    most = max(highs, default=0.0) * _HOPE
    return min(race.safe, most) if race.least <= most else 0.0


def _sweep(needs: Needs, slot: Slot, limits_w: tuple[float | None, ...]) -> Sweep:
    return Sweep(needs.workload, slot.card.gpu_type, slot.gpus, slot.nodes > 1, None, limits_w)


def _speed(ladder: Ladder) -> float:
    """With all the input that it can take."""
    return ladder.sweeps[0][-1].throughput


def _unsuitability(needs: Needs, card: Card, hardware: Hardware) -> Obstacle | None:
    if needs.gpu_types and card.gpu_type not in needs.gpu_types:
        return Obstacle.PIN
    if needs.pools is not None and card.pool not in needs.pools:
        return Obstacle.ACCESS
    if card.memory_gb is not None:
        if card.memory_gb < (needs.gpu_memory_gb or 0):
            return Obstacle.MEMORY
        if (
            needs.outgrew_gpu_memory_gb is not None
            and card.memory_gb <= needs.outgrew_gpu_memory_gb
        ):
            return Obstacle.MEMORY
    if needs.cpus or needs.memory_gb:
        fixed = Share(needs.cpus or 0, needs.memory_gb or 0.0)
        if not any(fixed.fits(host.share) for host in hardware.hosts_of[card]):
            return Obstacle.HOST
    return None


def _roomy(needs: Needs, choices: list[Ladder], hardware: Hardware) -> tuple[float, list[Ladder]]:
    """The memory that a node needs for what the job holds, and the choices that have such nodes.

    If no node has that much, the largest will have to do.
    """
    if not needs.held_memory_gb or needs.memory_gb or not choices:
        return 0.0, choices
    most_gb = {ladder: hardware.most_memory_gb(ladder.slot) for ladder in choices}
    needed_gb = min(needs.held_memory_gb, max(most_gb.values()))
    return needed_gb, [ladder for ladder in choices if most_gb[ladder] >= needed_gb]


def _obstacle(speeds: Sequence[float], too_slow: Obstacle) -> Obstacle:
    if not speeds:
        return Obstacle.GPU_COUNT
    return too_slow if max(speeds) > 0 else Obstacle.DOES_NOT_RUN


def _choices(ladders: Sequence[Ladder], too_slow: Obstacle) -> tuple[list[Ladder], Obstacle | None]:
    """The slots that are sure to hold the floor, or else the best bet and what it waives."""
    sure = [ladder for ladder in ladders if ladder.best.holds]
    if sure or not ladders:
        return sure, None
    if (fastest := max(map(_speed, ladders))) > 0:
        return [ladder for ladder in ladders if _speed(ladder) == fastest], too_slow
    # The zeros may be another run's, or stale. One failed attempt says more than an endless wait.
    largest_gb = max(ladder.slot.card.memory_gb or 0 for ladder in ladders)
    largest = [ladder for ladder in ladders if (ladder.slot.card.memory_gb or 0) == largest_gb]
    return largest, Obstacle.DOES_NOT_RUN
