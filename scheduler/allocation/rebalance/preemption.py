"""Stops checkpointable jobs for waiting ones of a higher priority.

Only a job with a reservation can gather several GPUs. Any other job preempts for one at most.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.model.plan import Stop
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.queue.reservations import Reservation
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import least_watts


def preempt(draft: Draft, crowded: Collection[str]) -> list[Stop]:
    """`crowded` GPUs might come free without enough cores or memory, so they are left alone."""
    context, reservations = draft.context, {each.job: each for each in draft.reservations}
    victims = {victim: r.job for r in draft.reservations for victim in _in_the_way(draft, r)}
    closed = context.hardware.unavailable_ids.union(draft.taken, crowded, context.incoming.gpu_ids)
    stoppable = _stoppable(draft, closed.union(*(r.awaited for r in draft.reservations)))
    quotas, headroom_w = draft.quotas_left(), draft.headroom_w()
    for job in reservations:
        quotas.charge(job, job.gpus)
    for job in draft.left_waiting():
        candidates, charges = context.candidates_of[job], quotas.charges(job, 1)
        if job in reservations or candidates.may_be_oversize or not quotas.allows(charges):
            continue
        added_w = {
            curve.shape.gpu_class: curve.least_watts - least_watts(line[-1]) / len(line[-1].gpu_ids)
            for curve in candidates.choices
            if curve.shape.gpus == 1
            and (line := stoppable[curve.shape.gpu_class])
            and context.would_preempt(job, line[-1])
        }
        # Without the watts it could not start, and the victim would, only to be stopped again.
        if within_cap := [each for each, watts in added_w.items() if watts <= headroom_w]:
            gpu_class = min(within_cap, key=lambda each: _loss(stoppable[each][-1]))
            victims.setdefault(stoppable[gpu_class].pop(), job)
            headroom_w -= max(0.0, added_w[gpu_class])
            quotas.take(charges)
    return [stop for assignment, job in victims.items() for stop in _stops(assignment, job)]


def _in_the_way(draft: Draft, reservation: Reservation) -> list[GpuAssignment]:
    """No job is stopped until that would clear the way. A whole node is cleared job by job."""
    context, awaited = draft.context, reservation.awaited
    assignments = [each for each in draft.running if not awaited.isdisjoint(each.gpu_ids)]
    if not awaited.isdisjoint({*draft.taken, *context.incoming.gpu_ids}):
        return []
    if not all(context.would_preempt(reservation.job, each) for each in assignments):
        return []
    return sorted(assignments, key=_loss)[:1] if reservation.whole_nodes else assignments


def _stoppable(draft: Draft, closed: Collection[str]) -> dict[GpuClass, list[GpuAssignment]]:
    """The assignment on each GPU that could be had. The one that loses least comes last."""
    stoppable: dict[GpuClass, list[GpuAssignment]] = defaultdict(list)
    for assignment in sorted(draft.running, key=_loss, reverse=True):
        if all(job.stopping or job.checkpointable for job in assignment.jobs):
            for gpu_id in assignment.gpu_ids:
                if gpu_id not in closed:
                    stoppable[draft.context.hardware.class_of[gpu_id]].append(assignment)
    return stoppable


def _loss(assignment: GpuAssignment) -> tuple[bool, int, int, float]:
    """Those that are leaving anyway, then the lowest priority, the smallest, and the youngest."""
    jobs = [job for job in assignment.jobs if not job.stopping]
    priority = max((job.priority for job in jobs), default=0)
    youth_s = max(job.started_s or 0.0 for job in assignment.jobs)
    return bool(jobs), priority, len(jobs) * len(assignment.gpu_ids), -youth_s


def _stops(assignment: GpuAssignment, newcomer: Job) -> Iterator[Stop]:
    why = f"It is preempted by job {newcomer.id}, which has a higher priority."
    return (Stop(job.id, why) for job in assignment.jobs if not job.stopping)
