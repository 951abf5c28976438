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
                    self._gpus.pop(shape.gpu_class, None)
                continue
            for gpus, count in min(ways, key=_stops_needed):
                for occupant in filter(None, [gpu.occupant for gpu in gpus[:count]]):
                    stops.setdefault(
                        occupant, f"It returns to the queue, since job {job.id} {why}."
                    )
                del gpus[:count]
        return [Stop(job.id, reason) for each, reason in stops.items() for job in each.jobs]

    def list_gpus(self, running: Sequence[GpuAssignment], closed: Collection[str]) -> None:
        capacity, hardware = self._context.capacity, self._context.hardware
        for gpu_class in hardware.gpus_by_class:
            for node, gpu_ids in capacity.free_by_node(gpu_class, without=closed).items():
                self._gpus[gpu_class][node] += [_Gpu(math.inf, None)] * len(gpu_ids)
        for assignment in running:
            if all(job.stopping for job in assignment.jobs):
                gpu = _Gpu(math.inf, None)
            elif all(map(self._may_yield, assignment.jobs)):
                gpu = _Gpu(min(map(self._ranks.of, assignment.jobs)), assignment)
            else:
                continue
            for gpu_id in assignment.gpu_ids:
                if gpu_id not in closed:
                    self._gpus[assignment.shape.gpu_class][hardware.gpus[gpu_id].node].append(gpu)
        for by_node in self._gpus.values():
            for gpus in by_node.values():
                gpus.sort(key=lambda gpu: -gpu.rank)

    def _may_yield(self, job: Job) -> bool:
        if job.stopping or job.deadline_s is not None or not self._costs.may_move(job, TURN):
            return False
        is_nearly_done = self._ranks.remaining_s(job) < TURN * self._costs.unit_s
        return not is_nearly_done and self._ranks.of(job) < math.inf

    def _way(self, shape: Shape, bar: float) -> list[tuple[list[_Gpu], int]]:
        """The nodes whose last-ranked jobs would free the GPUs, if there are enough of them."""
        count = shape.gpus_per_node
        nodes = [
            gpus
            for gpus in self._gpus.get(shape.gpu_class, {}).values()
            if len(gpus) >= count and (gpus[count - 1].rank > bar or not gpus[count - 1].occupant)
        ]
        nodes.sort(key=lambda gpus: -gpus[count - 1].rank)
        return [(gpus, count) for gpus in nodes[: shape.nodes]] if len(nodes) >= shape.nodes else []


def _stops_needed(way: Sequence[tuple[list[_Gpu], int]]) -> tuple[int, float]:
    taken = [gpu for gpus, count in way for gpu in gpus[:count]]
    return len({gpu.occupant for gpu in taken} - {None}), -min(gpu.rank for gpu in taken)
