"""Keeps GPUs or watts for the first job that cannot start, so that later ones cannot starve it.

A later job gets its own reservation in GPU classes that no waiting job ahead of it could use.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass, Shape
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.model.plan import Policy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.end_times import latest_end_s
from scheduler.allocation.state.free_capacity import FreeCapacity


@dataclass(frozen=True, slots=True)
class Reservation:
    """While `job` waits, no later job starts on `gpu_ids`, even as a partner, but to backfill.

    It has `awaited` those and any that earlier jobs of the round take. They are `whole_nodes` if
    it needs more of a host than its GPUs bring. If it waits `for_watts` under the cap, no later job
    starts at all.
    """

    job: Job
    nodes: tuple[str, ...] = ()
    gpu_ids: frozenset[str] = frozenset()
    awaited: frozenset[str] = frozenset()
    whole_nodes: bool = False
    for_watts: bool = False

    @property
    def gathers_gpus(self) -> bool:
        """Whether it gathers GPUs, which would have stood idle in vain if it were given up."""
        return len(self.awaited) > 1


def reserved_gpu_ids(reservations: Iterable[Reservation]) -> frozenset[str]:
    return frozenset(gpu_id for reservation in reservations for gpu_id in reservation.gpu_ids)


# What stands between a job and some GPUs: how many jobs with no known end, when the last of the
# others ends, and the loss to those that it would preempt. Less is better.
_Delay = tuple[int, float, float]
_NO_DELAY: _Delay = (0, 0.0, 0.0)


class _Part(NamedTuple):
    delay: _Delay
    node: str
    gpu_ids: list[str]
    is_whole_node: bool


def may_preempt(job: Job, victim: Job) -> bool:
    can_stop = victim.checkpointable and not (victim.service or victim.is_unreachable)
    return victim.priority < job.priority and can_stop


class Reserver:
    def __init__(
        self, capacity: FreeCapacity, running: Sequence[Job], now_s: float, policy: Policy
    ) -> None:
        self._capacity = capacity
        self._running = running
        self._now_s = now_s
        self._policy = policy
        self._wanted_classes: set[GpuClass] = set()

    def choose(
        self, job: Job, candidates: Candidates, just_assigned: Collection[str]
    ) -> Reservation | None:
        """The GPUs with the least delay, or None if none are to be had. Call it in queue order.

        No GPUs are remembered between rounds. The delay of reserved ones can only fall, backfill
        included, so the next round picks them again, or better ones. That is why estimates, which
        can slip for ever, are not used here. A service's GPUs are not waited for.
        """
        shapes = [
            curve.shape
            for curve in candidates.choices
            if self._wanted_classes.isdisjoint(curve.shape.gpu_class.plain)
            and curve.least_watts <= self._capacity.most_w
        ]
        if not (shapes := list(filter(self._capacity.hardware.is_available, shapes))):
            return None
        delays = self._delays(job, just_assigned)
        parts_of = {shape: self._best_parts(candidates, shape, delays) for shape in shapes}
        if not (parts_of := {shape: parts for shape, parts in parts_of.items() if parts}):
            return None
        self._wanted_classes.update(*(shape.gpu_class.plain for shape in parts_of))
        chosen = min(parts_of.values(), key=lambda parts: _together(part.delay for part in parts))
        awaited = frozenset(gpu_id for part in chosen for gpu_id in part.gpu_ids)
        nodes = tuple(part.node for part in chosen)
        whole_nodes = any(part.is_whole_node for part in chosen)
        return Reservation(job, nodes, awaited.difference(just_assigned), awaited, whole_nodes)

    def _delays(self, job: Job, just_assigned: Collection[str]) -> dict[str, _Delay]:
        delays = {gpu_id: (jobs, 0.0, 0.0) for gpu_id, jobs in self._capacity.jobs_on.items()}
        lowest = min([other.priority for other in self._running], default=job.priority)
        preempts = self._policy.preemption and lowest < job.priority
        for other in self._running:
            if other.time_limit_s is None and not preempts:
                continue
            end_s, loss = latest_end_s(other, self._now_s), 0
            if preempts and other.stopping:
                end_s = self._now_s
            elif preempts and may_preempt(job, other):
                end_s = min(end_s, self._now_s + self._policy.move_cost_s)
                loss = (1 + other.priority - lowest) * len(other.gpu_ids)
            for gpu_id in other.gpu_ids if end_s < math.inf else ():
                endless, last_s, losses = delays[gpu_id]
                delays[gpu_id] = endless - 1, max(last_s, end_s), losses + loss
        claims, gpu_ids_on = self._capacity.claims, self._capacity.hardware.gpu_ids_on
        crowded = claims.node_jobs.with_cpu_jobs if claims and job.whole_nodes else ()
        for gpu_id in (*just_assigned, *(g for node in crowded for g in gpu_ids_on.get(node, ()))):
            delays[gpu_id] = delays.get(gpu_id, _NO_DELAY)[0] + 1, 0.0, 0.0
        return delays

    def _best_parts(
        self, candidates: Candidates, shape: Shape, delays: Mapping[str, _Delay]
    ) -> list[_Part]:
        """A whole node is reserved if its GPUs might come free without enough cores or memory."""
        capacity, claims = self._capacity, self._capacity.claims
        parts, delay_of, wanted = [], delays.get, shape.gpus_per_node
        for node, gpus in capacity.hardware.gpus_by_class[shape.gpu_class].items():
            available = [
                (delay_of(gpu.id, _NO_DELAY), gpu.id)
                for gpu in gpus
                if not gpu.unavailable and gpu.id not in capacity.serving
            ]
            if len(available) < wanted or (claims and not claims.may_fit(candidates, shape, node)):
                continue
            best = sorted(available)[:wanted]
            if is_whole := bool(claims and claims.needs_more_than_gpus(candidates, shape, node)):
                best = [(delay_of(g, _NO_DELAY), g) for g in capacity.hardware.gpu_ids_on[node]]
            delay = _together([delay for delay, _ in best])
            parts.append(_Part(delay, node, [gpu_id for _, gpu_id in best], is_whole))
        return sorted(parts)[: shape.nodes] if len(parts) >= shape.nodes else []


def _together(delays: Iterable[_Delay]) -> _Delay:
    endless, ends_s, losses = zip(*delays, strict=True)
    return (sum(endless), 0.0, 0.0) if any(endless) else (0, max(ends_s), sum(losses))
