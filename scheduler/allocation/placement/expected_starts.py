"""Works out when waiting jobs should start, by playing the queue against the jobs' expected ends.

It gives each job GPUs of its own, in the present order. Later arrivals that go ahead, sharing,
backfill, and shortages of cores, memory or watts all make the real start differ.
"""

import heapq
import math
from collections.abc import Sequence

from scheduler.allocation.common.hardware import Card, Slot
from scheduler.allocation.placement.starts import Placing
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.end_times import expected_end_s, vacated_s
from scheduler.allocation.state.gpu_assignments import Tenancy


def expected_starts_s(
    situation: Situation, placing: Placing, tenancies: Sequence[Tenancy]
) -> dict[int, float]:
    """`tenancies` are all that hold GPUs once the plan is carried out."""
    most, now_s = situation.policy.foresight, situation.snapshot.now_s
    if not most or not (waiting := placing.left_waiting(situation.queue)[:most]):
        return {}
    calendar = _Calendar(situation, tenancies)
    starts_s = {}
    for job in waiting:
        if not (choices := situation.menu_of[job].choices):
            continue
        soonest_s = {ladder: calendar.soonest_s(ladder.slot) for ladder in choices}
        ladder = min(soonest_s, key=soonest_s.__getitem__)
        if (start_s := soonest_s[ladder]) == math.inf:
            continue
        length_s = expected_end_s(job, ladder.best.estimates[0], now_s) - now_s
        calendar.book(ladder.slot, start_s + length_s)
        # One that could start now waits for something else, which has no date.
        if start_s > now_s and not job.service:
            starts_s[job.id] = start_s
    return starts_s


class _Calendar:
    """For each card and node, when each of its GPUs is free for good, soonest first."""

    def __init__(self, situation: Situation, tenancies: Sequence[Tenancy]) -> None:
        room, now_s = situation.room, situation.snapshot.now_s
        free_s = dict.fromkeys(room.jobs_on, math.inf)
        for tenancy in tenancies:
            free_s.update(dict.fromkeys(tenancy.gpu_ids, vacated_s(tenancy, now_s)))
        free_s.update(dict.fromkeys(room.hardware.unavailable_ids, math.inf))
        self._nodes: dict[Card, list[list[float]]] = {
            card: [sorted([free_s.get(gpu.id, now_s) for gpu in gpus]) for gpus in nodes.values()]
            for card, nodes in room.hardware.gpus_by_card.items()
        }
        self._soonest: dict[Slot, list[list[float]]] = {}

    def soonest_s(self, slot: Slot) -> float:
        return self._parts(slot)[-1][slot.gpus_per_node - 1]

    def book(self, slot: Slot, until_s: float) -> None:
        count = slot.gpus_per_node
        for times_s in self._parts(slot):
            times_s[:] = sorted([until_s] * count + times_s[count:])
        self._soonest = {s: parts for s, parts in self._soonest.items() if s.card != slot.card}

    def _parts(self, slot: Slot) -> list[list[float]]:
        if slot not in self._soonest:
            last = slot.gpus_per_node - 1
            large = [times_s for times_s in self._nodes[slot.card] if len(times_s) > last]
            self._soonest[slot] = heapq.nsmallest(slot.nodes, large, key=lambda own: own[last])
        return self._soonest[slot]
