"""Works out when waiting jobs should start, by playing the queue against the jobs' expected ends.

It gives each job GPUs of its own, in the present order. Later arrivals that go ahead, sharing,
backfill, and shortages of cores, memory or watts all make the real start differ.
"""

import heapq
import math
from collections.abc import Sequence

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
    starts_s = {}
    for job in waiting:
        if not (choices := context.candidates_of[job].choices):
            continue
        soonest_s = {curve: calendar.soonest_s(curve.shape) for curve in choices}
        curve = min(soonest_s, key=soonest_s.__getitem__)
        if (start_s := soonest_s[curve]) == math.inf:
            continue
        length_s = expected_end_s(job, curve.best.estimates[0], now_s) - now_s
        calendar.book(curve.shape, start_s + length_s)
        # One that could start now waits for something else, which has no date.
        if start_s > now_s and not job.service:
            starts_s[job.id] = start_s
    return starts_s


class _Calendar:
    """For each GPU class and node, when each of its GPUs is free for good, soonest first."""

    def __init__(self, context: RoundContext, assignments: Sequence[GpuAssignment]) -> None:
        capacity, now_s = context.capacity, context.now_s
        free_s = dict.fromkeys(capacity.jobs_on, math.inf)
        for assignment in assignments:
            free_s.update(dict.fromkeys(assignment.gpu_ids, vacated_s(assignment, now_s)))
        free_s.update(dict.fromkeys(capacity.hardware.unavailable_ids, math.inf))
        self._nodes: dict[GpuClass, list[list[float]]] = {
            gpu_class: [sorted([free_s.get(g.id, now_s) for g in gpus]) for gpus in nodes.values()]
            for gpu_class, nodes in capacity.hardware.gpus_by_class.items()
        }
        self._soonest: dict[Shape, list[list[float]]] = {}

    def soonest_s(self, shape: Shape) -> float:
        return self._parts(shape)[-1][shape.gpus_per_node - 1]

    def book(self, shape: Shape, until_s: float) -> None:
        count = shape.gpus_per_node
        for times_s in self._parts(shape):
            times_s[:] = sorted([until_s] * count + times_s[count:])
        self._soonest = {
            s: own for s, own in self._soonest.items() if s.gpu_class != shape.gpu_class
        }

    def _parts(self, shape: Shape) -> list[list[float]]:
        if shape not in self._soonest:
            last = shape.gpus_per_node - 1
            large = [times_s for times_s in self._nodes[shape.gpu_class] if len(times_s) > last]
            self._soonest[shape] = heapq.nsmallest(shape.nodes, large, key=lambda own: own[last])
        return self._soonest[shape]
