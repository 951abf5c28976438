"""Under orders that take turns, stops checkpointable jobs for waiting ones ranked far ahead."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import Card, Slot
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.model.plan import QueueOrder, Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.queue.ranks import Ranks
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy

# In multiples of a move's cost: how long an attempt runs before it may be made to yield.
TURN = 15
# A job yields only to one whose rank is better by this factor, so the two do not alternate.
_LEAD = 2.0
_WHY = {
    QueueOrder.SRTF: "has much less left to do",
    QueueOrder.LAS: "has had much less GPU time",
    QueueOrder.FTF: "has been delayed much more, for its length",
}


class _Seat(NamedTuple):
    """A GPU that could be had. It is free, or about to be, if it has no `holder`."""

    rank: float
    holder: Tenancy | None


class Turns:
    def __init__(
        self, order: QueueOrder, ranks: Ranks, costs: MoveCosts, menu_of: Mapping[Job, Menu]
    ) -> None:
        self._order = order
        self._ranks = ranks
        self._costs = costs
        self._menu_of = menu_of
        self._seats: dict[Card, dict[str, list[_Seat]]] = defaultdict(lambda: defaultdict(list))

    def choose(
        self,
        waiting: Sequence[Job],
        running: Sequence[Tenancy],
        room: Room,
        closed: Collection[str],
        most: int,
    ) -> list[Stop]:
        """`waiting` is in queue order. Nobody yields for GPUs that an earlier job would take."""
        self._list_seats(running, room, closed)
        stops: dict[Tenancy, list[Stop]] = {}
        for job in waiting:
            if len(stops) >= most or not self._seats:
                break
            menu, bar = self._menu_of[job], _LEAD * self._ranks.of(job)
            slots = [ladder.slot for ladder in menu.choices if ladder.least_watts <= room.most_w]
            ways = [way for slot in slots if (way := self._way(slot, bar))]
            if not ways or menu.may_be_oversize:
                for slot in slots:
                    self._seats.pop(slot.card, None)
                continue
            for seats, count in min(ways, key=_stops_needed):
                for holder in filter(None, [seat.holder for seat in seats[:count]]):
                    stops.setdefault(holder, list(self._stops(holder, job)))
                del seats[:count]
        return [stop for own in stops.values() for stop in own]

    def _list_seats(self, running: Sequence[Tenancy], room: Room, closed: Collection[str]) -> None:
        hardware = room.hardware
        for card in hardware.gpus_by_card:
            for node, gpu_ids in room.free_by_node(card, without=closed).items():
                self._seats[card][node] += [_Seat(math.inf, None)] * len(gpu_ids)
        for tenancy in running:
            if all(job.stopping for job in tenancy.jobs):
                seat = _Seat(math.inf, None)
            elif all(map(self._may_yield, tenancy.jobs)):
                seat = _Seat(min(map(self._ranks.of, tenancy.jobs)), tenancy)
            else:
                continue
            for gpu_id in tenancy.gpu_ids:
                if gpu_id not in closed:
                    self._seats[tenancy.ladder.slot.card][hardware.gpus[gpu_id].node].append(seat)
        for by_node in self._seats.values():
            for seats in by_node.values():
                seats.sort(key=lambda seat: -seat.rank)

    def _may_yield(self, job: Job) -> bool:
        if job.stopping or job.deadline_s is not None or not self._costs.may_move(job, TURN):
            return False
        is_nearly_done = self._ranks.remaining_s(job) < TURN * self._costs.unit_s
        return not is_nearly_done and self._ranks.of(job) < math.inf

    def _way(self, slot: Slot, bar: float) -> list[tuple[list[_Seat], int]]:
        """The nodes whose last-ranked holders would make room, if enough have such."""
        count = slot.gpus_per_node
        nodes = [
            seats
            for seats in self._seats.get(slot.card, {}).values()
            if len(seats) >= count and (seats[count - 1].rank > bar or not seats[count - 1].holder)
        ]
        nodes.sort(key=lambda seats: -seats[count - 1].rank)
        return [(seats, count) for seats in nodes[: slot.nodes]] if len(nodes) >= slot.nodes else []

    def _stops(self, holder: Tenancy, newcomer: Job) -> Iterator[Stop]:
        why = f"It returns to the queue, since job {newcomer.id} {_WHY[self._order]}."
        return (Stop(job.id, why) for job in holder.jobs)


def _stops_needed(way: Sequence[tuple[list[_Seat], int]]) -> tuple[int, float]:
    taken = [seat for seats, count in way for seat in seats[:count]]
    return len({seat.holder for seat in taken} - {None}), -min(seat.rank for seat in taken)
