"""Chooses each new job's node within its GPU class by bin packing, as Synergy's TUNE does.

The largest demands go first, each to the tightest node that fits all of it. So jobs with small
demands end up beside jobs with large ones, and whole nodes stay free where they can.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.queue.reservations import reserved_gpu_ids
from scheduler.allocation.state.free_capacity import FreeCapacity
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.node_jobs import NodeJobs
from scheduler.hosts.shares import Share, total

# Demands for memory and bandwidth are told apart in steps of this much of a GPU's share.
_STEP = 0.5


class _Item(NamedTuple):
    assignment: GpuAssignment
    members: list[Candidates]
    demand: Share


def assign_nodes(draft: Draft) -> Draft:
    """Joins, jobs on several or sleeping nodes, and a class that does not pack keep their GPUs."""
    assignments, node_jobs, capacity = draft.starts, draft.node_jobs, draft.context.capacity
    running = (node_job.job for own in node_jobs.on.values() for node_job in own)
    jobs = chain((job for assignment in assignments for job in assignment.jobs), running)
    if node_jobs.policy is HostPolicy.PROPORTIONAL or not any(job.profile for job in jobs):
        return draft
    by_class: dict[GpuClass, list[GpuAssignment]] = defaultdict(list)
    for assignment in assignments:
        shape = assignment.shape
        is_ready = assignment.gpu_ids[0] not in capacity.unready
        if shape.nodes == 1 and is_ready and not assignment.jobs[0].gpu_ids:
            by_class[shape.gpu_class].append(assignment)
    reserved, gpus = reserved_gpu_ids(draft.reservations), node_jobs.hardware.gpus
    packed = {assignment: assignment.gpu_ids for assignment in assignments}
    for gpu_class, own in by_class.items():
        moving = set(own)
        others = [_on_gpus(each, packed[each]) for each in assignments if each not in moving]
        taken = {*reserved, *capacity.unready, *(g for each in others for g in each.gpu_ids)}
        free = capacity.free_by_node(gpu_class, without=taken)
        if len(free) > 1:
            nearby = (t for t in others if any(gpus[gpu_id].node in free for gpu_id in t.gpu_ids))
            packer = _BinPacker(gpu_class, free, node_jobs.with_new(nearby), capacity)
            packed |= packer.pack(own)
    return replace(draft, starts=[_on_gpus(*each) for each in packed.items()])


def _on_gpus(assignment: GpuAssignment, gpu_ids: tuple[str, ...]) -> GpuAssignment:
    is_same = gpu_ids is assignment.gpu_ids
    return assignment if is_same else GpuAssignment(assignment.jobs, gpu_ids, assignment.curve)


class _BinPacker:
    """Packs one GPU class's assignments onto its `free` GPUs."""

    def __init__(
        self,
        gpu_class: GpuClass,
        free: dict[str, list[str]],
        node_jobs: NodeJobs,
        capacity: FreeCapacity,
    ) -> None:
        self._free = dict(free)
        self._node_jobs = node_jobs
        self._claims = Claims(node_jobs) if capacity.claims else None
        self._topology = capacity.topology
        self._spare = {node: node_jobs.spare(node) for node in free}
        self._order = {node: number for number, node in enumerate(free)}
        self._node_class = max(node_jobs.hardware.node_classes[node] for node in free)
        self._reserve = self._fair = node_jobs.hardware.leanest_share(gpu_class, 1)

    def pack(self, assignments: Sequence[GpuAssignment]) -> dict[GpuAssignment, tuple[str, ...]]:
        """Empty if they do not all fit."""
        alike: dict[tuple[float, ...], list[_Item]] = defaultdict(list)
        for number, assignment in enumerate(assignments):
            item = self._item(assignment)
            alike[*self._size(item), -number if self._claims else 0].append(item)
        # Each other free GPU keeps enough for a later job, taken to be like the smallest of these.
        self._reserve = alike[min(alike)][0].demand.at_most(self._fair)
        packed = {}
        for size in sorted(alike, reverse=True):
            ranks = [rank for node in self._free if (rank := self._rank(alike[size][0], node))]
            heapq.heapify(ranks)
            for item in alike[size]:
                if not ranks:
                    return {}
                node = heapq.heappop(ranks)[-1]
                packed[item.assignment] = self._take(item, node)
                if node in self._free and (rank := self._rank(item, node)):
                    heapq.heappush(ranks, rank)
        return packed

    def _item(self, assignment: GpuAssignment) -> _Item:
        members = [self._node_jobs.candidates_of[job] for job in assignment.jobs]
        place = assignment.shape, self._node_class, len(members) > 1
        demand = total([self._node_jobs.demand(each, *place).full for each in members])
        return _Item(assignment, members, demand)

    def _size(self, item: _Item) -> tuple[float, ...]:
        (cpus, memory_gb, storage_mb_s), fair = item.demand, self._fair
        memory = memory_gb // (_STEP * fair.memory_gb or 1.0)
        storage = storage_mb_s // (_STEP * fair.storage_mb_s or 1.0)
        return len(item.assignment.gpu_ids), cpus, memory, storage

    def _rank(self, item: _Item, node: str) -> tuple[int, float, float, float, int, str] | None:
        """Lower is better. None if it cannot start there."""
        (assignment, members, demand), spare, order = item, self._spare[node], self._order[node]
        others = len(self._free[node]) - len(assignment.gpu_ids)
        if others < 0:
            return None
        if self._claims:
            if not self._claims.admits(members, assignment.shape)(self._free[node][0]):
                return None
            if self._claims.is_greedy:
                return 0, 0, 0, 0, order, node
        # A job with several GPUs wants them well connected, and one with a single GPU spares those.
        links = self._topology.connectedness(self._free[node])
        links = -links if len(assignment.gpu_ids) > 1 else links
        cpus, memory_gb = spare[0] - demand[0], spare[1] - demand[1]
        storage_mb_s = spare[2] - demand[2] if spare[2] else 0.0
        reserve = self._reserve
        if cpus >= others * reserve[0] and memory_gb >= others * reserve[1] and storage_mb_s >= 0:
            return 0, others, links, cpus, order, node
        # It would borrow from the free GPUs, or be cut: where the scarcest resource lasts best.
        fair = self._fair
        slack = min(
            cpus / fair[0], memory_gb / (fair[1] or 1.0), storage_mb_s / (fair[2] or 1.0) or others
        )
        if slack >= 0:
            return 1, -slack / (others or 1), others, links, order, node
        return 2, -slack, others, links, order, node

    def _take(self, item: _Item, node: str) -> tuple[str, ...]:
        assignment, count = item.assignment, len(item.assignment.gpu_ids)
        taken, self._free[node] = self._topology.split(self._free[node], count)
        gpu_ids = tuple(taken)
        if not self._free[node]:
            del self._free[node]
        self._spare[node] = self._spare[node].minus(item.demand)
        if self._claims:
            self._claims.book(item.members, assignment.shape, gpu_ids)
        return gpu_ids
