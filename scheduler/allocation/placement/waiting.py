"""Puts off the start of a job that cannot move, when a much better GPU should soon be free.

Nobody knows when jobs will end. But jobs that have run for an hour on average have about an hour
left on average, so one of n such GPUs comes free every 1/n hours.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.catalog import Source

# A wait must save this many times its price, since the GPU that it gets is lost to a later job.
_MARGIN = 3.0
_LEAST_SAVING = 0.1
# A few young jobs are no sign that their GPUs will be free soon.
_SHORTEST_STAY_S = 1800.0


class _Prospect(NamedTuple):
    """The first of `gpu_classes` to come free would save this much of the job's price."""

    gpu_classes: frozenset[GpuClass]
    saved: float


def put_off_starts(draft: Draft) -> Draft:
    """Takes the jobs that wait for a better GPU out of the starts."""
    patient = _patient(draft)
    return replace(draft, starts=[s for s in draft.starts if s not in patient], patient=patient)


def _patient(draft: Draft) -> dict[GpuAssignment, frozenset[GpuClass]]:
    """Each with the GPUs that it waits for. No GPU is left idle while another job lacks one."""
    context, policy, now_s = draft.context, draft.context.policy, draft.context.now_s
    if policy.name != PolicyName.GOGH:
        return {}
    patient = [each for each in draft.starts if _may_wait(each, context)]
    if not patient or any(map(context.could_run, draft.left_waiting())):
        return {}
    running = [each for each in context.running if not each.jobs[0].service]
    starts_s = [job.started_s for each in running for job in each.jobs if job.started_s is not None]
    if not starts_s:
        return {}
    age_s = now_s - fmean(starts_s)
    stay_s = max(age_s, _SHORTEST_STAY_S)
    closed = context.hardware.unavailable_ids
    busy = Counter(each.shape.gpu_class for each in running if closed.isdisjoint(each.gpu_ids))
    prospects = {each: list(_prospects(each, context, busy)) for each in patient}
    put_off: dict[GpuAssignment, frozenset[GpuClass]] = {}
    lines: Counter[frozenset[GpuClass]] = Counter()
    for assignment in sorted(patient, key=lambda each: -_most_saved(prospects[each])):
        job = assignment.jobs[0]
        length_s = min(age_s, context.ranks.remaining_s(job), job.time_limit_s or age_s)
        gains = {}
        for gpu_classes, saved in prospects[assignment]:
            ahead = sum(count for theirs, count in lines.items() if gpu_classes & theirs)
            wait_s = (ahead + 1) * stay_s / sum(busy[gpu_class] for gpu_class in gpu_classes)
            if now_s + wait_s <= job.submitted_s + policy.longest_wait_s:
                gains[gpu_classes] = saved * length_s - _MARGIN * policy.speed_price_w * wait_s
        if gains and gains[best := max(gains, key=gains.__getitem__)] > 0:
            put_off[assignment] = best
            lines[best] += 1
    return put_off


def _may_wait(assignment: GpuAssignment, context: RoundContext) -> bool:
    """A job that can move starts at once, and moves later. Specifications alone justify no wait."""
    job = assignment.jobs[0]
    if job.checkpointable or job.service or job.priority > 0 or job.deadline_s is not None:
        return False
    if job.is_interactive or context.trial == (job, assignment.curve.base):
        return False
    if len(assignment.jobs) > 1 or len(assignment.gpu_ids) > 1:
        return False
    return assignment.curve.top.estimates[0].source is not Source.PRIOR


def _prospects(
    assignment: GpuAssignment, context: RoundContext, busy: Counter[GpuClass]
) -> Iterator[_Prospect]:
    """Its best GPU, its best two, and so on."""
    price = assignment.curve.best.score
    savings: dict[GpuClass, float] = {}
    for curve in context.candidates_of[assignment.jobs[0]].choices:
        gpu_class, saved = curve.shape.gpu_class, price - curve.best.score
        if curve.shape.gpus == 1 and busy[gpu_class] and saved >= _LEAST_SAVING * price:
            savings[gpu_class] = saved
            weights = [busy[gpu_class] for gpu_class in savings]
            yield _Prospect(frozenset(savings), fmean(savings.values(), weights))


def _most_saved(prospects: Sequence[_Prospect]) -> float:
    return prospects[-1].saved if prospects else 0.0
