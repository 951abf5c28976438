"""Works out when waiting jobs should start, by playing the queue against the jobs' expected ends.

It gives each job GPUs of its own, in the present order. Later arrivals that go ahead, sharing,
backfill, and shortages of cores, memory or watts all make the real start differ.
"""

import heapq
import math
from collections.abc import Collection, Sequence

from scheduler.allocation.common.hardware import GpuClass, Shape
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.end_times import expected_end_s, vacated_s
from scheduler.allocation.state.gpu_assignments import GpuAssignment


def expected_starts_s(draft: Draft) -> dict[int, float]:
    context = draft.context
    most, now_s = context.policy.foresight, context.now_s
    if not most or not (waiting := draft.left_waiting()[:most]):
        return {}
    calendar = _Calendar(context, [*draft.running, *draft.new])
    reserved = {each.job: each.gpu_ids for each in draft.reservations}
    starts_s = {}
    for job in waiting:
        if not (choices := context.candidates_of[job].choices):
            continue
        soonest_s = {curve: calendar.soonest_s(curve.shape) for curve in choices}
        curve = min(soonest_s, key=soonest_s.__getitem__)
        start_s = soonest_s[curve]
        # The GPUs that it gathers are lost to later jobs, even if nobody knows until when.
        if start_s < math.inf or not reserved.get(job):
            length_s = expected_end_s(job, curve.best.estimates[0], now_s) - now_s
            calendar.book(curve.shape, start_s + length_s)
        calendar.keep(reserved.get(job, ()), start_s)
        # One that could start now waits for something else, which has no date.
        if now_s < start_s < math.inf and not job.service:
            starts_s[job.id] = start_s
    return starts_s


class _Calendar:
    """When each GPU is free for good. A class has each node's GPUs in that order."""

    def __init__(self, context: RoundContext, assignments: Sequence[GpuAssignment]) -> None:
        capacity, now_s, hardware = context.capacity, context.now_s, context.hardware
        free_s = dict.fromkeys(hardware.gpus, now_s) | dict.fromkeys(capacity.jobs_on, math.inf)
        for assignment in assignments:
            free_s.update(dict.fromkeys(assignment.gpu_ids, vacated_s(assignment, now_s)))
        free_s.update(dict.fromkeys(hardware.unavailable_ids, math.inf))
        self._free_s, self._hardware = free_s, hardware
        self._nodes: dict[GpuClass, dict[str, list[str]]] = {
            gpu_class: {
                node: sorted([gpu.id for gpu in gpus], key=free_s.__getitem__)
                for node, gpus in nodes.items()
            }
            for gpu_class, nodes in hardware.gpus_by_class.items()
        }
        self._soonest: dict[Shape, list[list[str]]] = {}

    def soonest_s(self, shape: Shape) -> float:
        return self._free_s[self._parts(shape)[-1][shape.gpus_per_node - 1]]

    def book(self, shape: Shape, until_s: float) -> None:
        parts = self._parts(shape)
        self.keep([gpu_id for own in parts for gpu_id in own[: shape.gpus_per_node]], until_s)

    def keep(self, gpu_ids: Collection[str], until_s: float) -> None:
        hardware, free_s = self._hardware, self._free_s
        if not (later := [gpu_id for gpu_id in gpu_ids if free_s[gpu_id] < until_s]):
            return
        free_s.update(dict.fromkeys(later, until_s))
        changed = {hardware.class_of[gpu_id] for gpu_id in later}
        changed.update(*[hardware.overlapping.get(gpu_class, ()) for gpu_class in changed])
        for node in {hardware.gpus[gpu_id].node for gpu_id in later}:
            for gpu_class in changed:
                self._nodes[gpu_class].get(node, []).sort(key=free_s.__getitem__)
        self._soonest = {s: own for s, own in self._soonest.items() if s.gpu_class not in changed}

    def _parts(self, shape: Shape) -> list[list[str]]:
        if shape not in self._soonest:
            last, free_s = shape.gpus_per_node - 1, self._free_s
            large = [own for own in self._nodes[shape.gpu_class].values() if len(own) > last]
            self._soonest[shape] = heapq.nsmallest(
                shape.nodes, large, key=lambda own: free_s[own[last]]
            )
        return self._soonest[shape]
