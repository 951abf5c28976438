"""Under orders that take turns, stops checkpointable jobs for waiting ones ranked far ahead."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass, Shape
from scheduler.allocation.costs.move_costs import MoveCosts, most_moving
from scheduler.allocation.model.plan import QueueOrder, Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.gpu_assignments import GpuAssignment

# In multiples of a move's cost: how long an attempt runs before it may be made to yield.
TURN = 15
# A job yields only to one whose rank is better by this factor, so the two do not alternate.
_LEAD = 2.0
_WHY = {
    QueueOrder.SRTF: "has much less left to do",
    QueueOrder.LAS: "has had much less GPU time",
    QueueOrder.FTF: "has been delayed much more, for its length",
}


class _Gpu(NamedTuple):
    """A GPU that could be had. It is free, or about to be, if it has no `occupant`."""

    id: str
    rank: float
    occupant: GpuAssignment | None


def take_turns(draft: Draft, crowded: Collection[str], costs: MoveCosts) -> list[Stop]:
    if not (waiting := [job for job in draft.left_waiting() if not job.service]):
        return []
    # A job of a lower priority would not get the GPUs, and one of a higher does not yield them.
    context, priority = draft.context, waiting[0].priority
    running = [each for each in draft.running if all(job.priority <= priority for job in each.jobs)]
    closed = context.hardware.unavailable_ids.union(draft.taken, crowded, context.incoming.gpu_ids)
    most = most_moving(len(running)) - sum(each.is_stopping for each in running)
    slicer = _TimeSlicer(context, costs)
    slicer.list_gpus(running, closed)
    return slicer.choose([job for job in waiting if job.priority == priority], most)


class _TimeSlicer:
    def __init__(self, context: RoundContext, costs: MoveCosts) -> None:
        self._context = context
        self._ranks = context.ranks
        self._costs = costs
        self._gpus: dict[GpuClass, dict[str, list[_Gpu]]] = defaultdict(lambda: defaultdict(list))

    def choose(self, waiting: Sequence[Job], most: int) -> list[Stop]:
        """`waiting` is in queue order. Nobody yields for GPUs that an earlier job would take."""
        most_w, why = self._context.capacity.most_w, _WHY[self._context.policy.order]
        stops: dict[GpuAssignment, str] = {}
        for job in waiting:
            if len(stops) >= most or not self._gpus:
                break
            candidates, bar = self._context.candidates_of[job], _LEAD * self._ranks.of(job)
            shapes = [curve.shape for curve in candidates.choices if curve.least_watts <= most_w]
            ways = [way for shape in shapes if (way := self._way(shape, bar))]
            if not ways or candidates.may_be_oversize:
                for shape in shapes:
                    for gpu_class in self._with_overlapping(shape.gpu_class):
                        self._gpus.pop(gpu_class, None)
                continue
            for gpu in min(ways, key=_stops_needed):
                if gpu.occupant:
                    reason = f"It returns to the queue, since job {job.id} {why}."
                    stops.setdefault(gpu.occupant, reason)
                for gpus in self._lists_of(gpu.id):
                    gpus[:] = [other for other in gpus if other is not gpu]
        return [Stop(job.id, reason) for each, reason in stops.items() for job in each.jobs]

    def list_gpus(self, running: Sequence[GpuAssignment], closed: Collection[str]) -> None:
        capacity, hardware = self._context.capacity, self._context.hardware
        found = [
            _Gpu(gpu_id, math.inf, None)
            for gpu_class in hardware.classes
            for gpu_ids in capacity.free_by_node(gpu_class, without=closed).values()
            for gpu_id in gpu_ids
        ]
        for assignment in running:
            if all(job.stopping for job in assignment.jobs):
                rank, occupant = math.inf, None
            elif all(map(self._may_yield, assignment.jobs)):
                rank, occupant = min(map(self._ranks.of, assignment.jobs)), assignment
            else:
                continue
            found += [
                _Gpu(each, rank, occupant) for each in assignment.gpu_ids if each not in closed
            ]
        for gpu in found:
            for gpu_class in self._with_overlapping(hardware.class_of[gpu.id]):
                self._gpus[gpu_class][hardware.gpus[gpu.id].node].append(gpu)
        for by_node in self._gpus.values():
            for gpus in by_node.values():
                gpus.sort(key=lambda gpu: -gpu.rank)

    def _with_overlapping(self, gpu_class: GpuClass) -> list[GpuClass]:
        return [gpu_class, *self._context.hardware.overlapping.get(gpu_class, ())]

    def _lists_of(self, gpu_id: str) -> list[list[_Gpu]]:
        hardware = self._context.hardware
        classes = filter(self._gpus.__contains__, self._with_overlapping(hardware.class_of[gpu_id]))
        return [self._gpus[gpu_class][hardware.gpus[gpu_id].node] for gpu_class in classes]

    def _may_yield(self, job: Job) -> bool:
        if job.stopping or job.deadline_s is not None or not self._costs.may_move(job, TURN):
            return False
        is_nearly_done = self._ranks.remaining_s(job) < TURN * self._costs.unit_s
        return not is_nearly_done and self._ranks.of(job) < math.inf

    def _way(self, shape: Shape, bar: float) -> list[_Gpu]:
        """The GPUs that the last-ranked jobs would free, if there are enough of them."""
        count = shape.gpus_per_node
        nodes = [
            gpus
            for gpus in self._gpus.get(shape.gpu_class, {}).values()
            if len(gpus) >= count and (gpus[count - 1].rank > bar or not gpus[count - 1].occupant)
        ]
        nodes.sort(key=lambda gpus: -gpus[count - 1].rank)
        chosen = nodes[: shape.nodes] if len(nodes) >= shape.nodes else []
        return [gpu for gpus in chosen for gpu in gpus[:count]]


def _stops_needed(taken: Sequence[_Gpu]) -> tuple[int, float]:
    return len({gpu.occupant for gpu in taken} - {None}), -min(gpu.rank for gpu in taken)
