"""Lends reserved GPUs to jobs whose time limits end before the reservation's job can start."""

import math
from collections.abc import Sequence
from dataclasses import replace

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.options import options_alone
from scheduler.allocation.placement.problem import find_due_jobs
from scheduler.allocation.placement.starts import choose_starts
from scheduler.allocation.queue.reservations import Reservation
from scheduler.allocation.state.end_times import vacated_s
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.slowdowns import gpu_slowdown


def backfill(draft: Draft) -> Draft:
    """Adds the jobs that can use idle reserved GPUs to the starts."""
    for reservation in draft.reservations:
        if starts := _borrowers(draft, reservation):
            backfilled = {**draft.backfilled, **{each.jobs[0]: reservation for each in starts}}
            draft = replace(draft, starts=[*draft.starts, *starts], backfilled=backfilled)
    return draft


def _borrowers(draft: Draft, reservation: Reservation) -> Sequence[GpuAssignment]:
    """A small round of its own on the reserved GPUs, with what the draft leaves of all else."""
    context = draft.context
    if reservation.gpu_ids.issubset(context.capacity.jobs_on):
        return []
    limited = [job for job in draft.left_waiting() if job.time_limit_s is not None]
    if not limited or not (window_s := _window_s(draft, reservation)):
        return []
    classes = {context.hardware.class_of[gpu_id] for gpu_id in reservation.gpu_ids}
    others = (job for job in limited if job is not reservation.job)
    short = [job for job in others if _stay_s(job, context.candidates_of[job], classes) <= window_s]

    taken = context.capacity.unready, *(each.gpu_ids for each in draft.new)
    idle = reservation.gpu_ids.difference(*taken)
    capacity = context.capacity.only(idle)
    capacity.headroom_w = draft.headroom_w()
    capacity.claims = capacity.claims and Claims(context.node_jobs.with_new(draft.new))
    capacity.quotas = draft.quotas_left()
    problem = find_due_jobs(options_alone(context, short, capacity), is_backfill=True)
    return next(choose_starts(problem)).starts


def _stay_s(job: Job, candidates: Candidates, gpu_classes: set[GpuClass]) -> float:
    """Its time limit, plus the time given back for these GPUs when alone and at full power."""
    shapes = [shape for shape in candidates.shapes if shape.gpu_class.plain & gpu_classes]
    slowdown = max((gpu_slowdown(candidates, shape) for shape in shapes), default=1.0)
    return (job.time_limit_s or 0.0) * slowdown + job.stop_s


def _window_s(draft: Draft, reservation: Reservation) -> float:
    """How long the last job in its way is expected to stay. 0 if nobody can tell."""
    context, now_s, assignments = draft.context, draft.context.now_s, (*draft.running, *draft.new)
    in_the_way = [each for each in assignments if not reservation.awaited.isdisjoint(each.gpu_ids)]
    explained = {gpu_id for each in in_the_way for gpu_id in each.gpu_ids}
    if any(gpu_id in context.capacity.jobs_on for gpu_id in reservation.awaited - explained):
        return 0.0
    staying = [each for each in in_the_way if not context.would_preempt(reservation.job, each)]
    window_s = max((vacated_s(each, now_s) for each in staying), default=now_s) - now_s
    return window_s if window_s < math.inf else 0.0
