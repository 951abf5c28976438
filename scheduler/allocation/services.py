"""Sizes services: which replicas to keep, which to add, and the share of the rate that each owes.

A replica to add is an ordinary job in the queue, pinned to a type and with its share as its floor.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduler.allocation.hardware import Slot
from scheduler.allocation.ladders import has_speed
from scheduler.allocation.menus import Menu, Menus
from scheduler.allocation.plan import Stop
from scheduler.allocation.room import FreeGpus, Room
from scheduler.allocation.sizing import Offer, cheapest_replicas
from scheduler.allocation.snapshot import Job, Service
from scheduler.allocation.wait_reasons import REPLICAS_STOPPING
from scheduler.allocation.wording import speed


@dataclass(slots=True)
class Sizing:
    """`running` are the service's replicas, those that it keeps with their floors.

    `shortfall` says why its rate is not sure even if all of `new` start, and is empty if it is.
    `is_held` says that the running ones hold it already.
    """

    running: list[Job] = field(default_factory=list)
    new: list[Job] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    shortfall: str = ""
    is_held: bool = False


def size_service(
    job: Job, service: Service, replicas: Sequence[Job], free: FreeGpus, menus: Menus
) -> Sizing:
    sizer = _Sizer(job, service, replicas, menus)
    if not service.required_rate or not sizer.menu.choices or sizer.menu.waived:
        return sizer.one_replica()
    top = sizer.menu.choices[0].top.estimates[0]
    if not has_speed(top):
        sizing = sizer.one_replica()
        sizing.shortfall = (
            "It has reported no speed yet, so one replica runs until it is known how many its rate "
            "needs."
        )
        return sizing
    return sizer.for_rate(service.required_rate, top.unit, free)


class _Sizer:
    def __init__(self, job: Job, service: Service, replicas: Sequence[Job], menus: Menus) -> None:
        self._job = job
        self._menus = menus
        self._max_replicas = service.max_replicas
        self._stopping = [replica for replica in replicas if replica.stopping]
        self._live = sorted((r for r in replicas if not r.stopping), key=lambda r: r.replica)
        taken = {replica.replica for replica in replicas}
        self._numbers = (number for number in itertools.count() if number not in taken)
        self._vacancies = max(0, service.max_replicas - len(replicas))
        # A floor on a replica marks it as holding a rate, and so has it priced by its watts.
        sample = replace(job, min_throughput=job.min_throughput or 1e-300)
        self.menu: Menu = menus.of([sample])[sample]

    def one_replica(self) -> Sizing:
        sizing = Sizing([*self._stopping, *self._live[:1]])
        if not self._live and self._vacancies:
            sizing.new.append(replace(self._job, replica=next(self._numbers)))
        elif not self._live:
            sizing.shortfall = REPLICAS_STOPPING
        self._stop(sizing, self._live[1:], "The service needs only one replica.")
        return sizing

    def for_rate(self, rate: float, unit: str, free: FreeGpus) -> Sizing:
        slot_of = {r: self._menus.hardware.slot_of(r.gpu_ids) for r in self._live}
        own = Counter(slot for slot in slot_of.values() if slot)
        offers = self._offers(own, free)
        capacities = {offer.slot: max(low for low, _ in offer.rungs) for offer in offers}
        capacity = {r: capacities.get(slot, 0.0) if slot else 0.0 for r, slot in slot_of.items()}
        is_held = sum(capacity.values()) >= rate
        # While the rate is held, a replica is never stopped to make way for its successor.
        most_new = self._vacancies if is_held else self._max_replicas
        lows = self._cheapest(offers, rate, most_new)
        load = min(1.0, rate / (sum(low for _, low in lows) or rate)) * (1 - 1e-9)

        sizing, spare = Sizing(list(self._stopping), is_held=is_held), list(self._live)
        kept: dict[Job, float] = {}
        for slot, low in lows:
            if replica := next((r for r in spare if slot_of[r] == slot), None):
                spare.remove(replica)
                kept[replica] = low * load
            else:
                sizing.new.append(self._new_replica(slot, low * load))
        is_ready = not sizing.new and all(replica.started_s is not None for replica in kept)
        # Those that would exceed its maximum go at once, and the rest when their successors run.
        over = max(0, len(self._live) + len(sizing.new) - self._max_replicas)
        leaving = spare if is_ready else sorted(spare, key=capacity.__getitem__)[:over]
        if not is_ready:
            staying = [replica for replica in self._live if replica not in leaving]
            share = min(1.0, rate / (sum(capacity[r] for r in staying) or rate)) * (1 - 1e-9)
            kept = {replica: capacity[replica] * share for replica in staying}
        sizing.running += [self._owing(replica, owed) for replica, owed in kept.items()]
        self._stop(sizing, leaving, f"The rate of {speed(rate, unit)} is served better without it.")
        if len(sizing.new) > self._vacancies:
            del sizing.new[self._vacancies :]
            sizing.shortfall = "" if is_held else REPLICAS_STOPPING
        if (sure := sum(low for _, low in lows)) < rate:
            self._fall_short(sizing, rate, sure, unit, len(lows))
        return sizing

    def _offers(self, own: Mapping[Slot, int], free: FreeGpus) -> tuple[Offer, ...]:
        offers = []
        for ladder in self.menu.choices:
            slot = ladder.slot
            room = free.parts(slot.card, slot.gpus_per_node) // slot.nodes if free.fits(slot) else 0
            rungs = tuple((rung.estimates[0].low, rung.price) for rung in ladder.usable)
            offers.append(Offer(slot, rungs, own.get(slot, 0), min(room, self._max_replicas)))
        return tuple(offers)

    def _cheapest(
        self, offers: tuple[Offer, ...], rate: float, most_new: int
    ) -> Sequence[tuple[Slot, float]]:
        page = self._menus.memo.page(self._job.workload)
        key = offers, rate, self._max_replicas, most_new
        if key not in page:
            page[key] = cheapest_replicas(*key)
        return list(page[key])

    def _owing(self, replica: Job, rate: float) -> Job:
        return replace(replica, min_throughput=max(rate, self._job.min_throughput or 0.0))

    def _new_replica(self, slot: Slot, rate: float) -> Job:
        return replace(
            self._owing(self._job, rate),
            replica=next(self._numbers),
            gpu_types=frozenset({slot.card.gpu_type}),
            gpus=slot.gpus,
            max_gpus=None,
            min_speed_share=None,
        )

    def _stop(self, sizing: Sizing, replicas: Sequence[Job], reason: str) -> None:
        sizing.stops += [Stop(replica.id, reason, replica.replica) for replica in replicas]
        sizing.running += [replace(replica, stopping=True) for replica in replicas]

    def _fall_short(self, sizing: Sizing, rate: float, sure: float, unit: str, count: int) -> None:
        figures = (
            f"Its replicas are sure of {speed(sure, unit)} of the {speed(rate, unit)} required"
        )
        if count >= self._max_replicas:
            sizing.shortfall = f"{figures}, and it has its maximum of {self._max_replicas}."
            return
        sizing.shortfall = f"{figures}, and no more GPUs are free."
        if len(sizing.new) < self._vacancies:
            # It keeps the service's place in the queue.
            sizing.new.append(replace(self._job, replica=next(self._numbers)))


def size_services(
    waiting: Sequence[Job], running: Sequence[Job], room: Room, menus: Menus
) -> Iterator[tuple[Job, Sizing]]:
    """Each service in turn, with the GPUs that those before it leave."""
    replicas: dict[int, list[Job]] = {}
    free = room.free_gpus()
    for job in running:
        if job.service:
            replicas.setdefault(job.id, []).append(job)
    for job in waiting:
        if job.service:
            sizing = size_service(job, job.service, replicas.get(job.id, []), free, menus)
            for menu in menus.of(sizing.new).values():
                any(free.take(ladder.slot) for ladder in menu.choices)
            yield job, sizing
