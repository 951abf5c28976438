"""Every change of a job's state: a conditional UPDATE, with its event in the same transaction."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Gpu, Node
from gogh_web.duties import dispatch, roster
from gogh_web.jobs.models import Attempt, GpuClaim, Job, JobEvent, Part
from gogh_web.jobs.wording import ending_sentence, rescaling_sentence, retry_sentence
from scheduler.allocation.plan import Start
from scheduler.lifecycle import TRANSITIONS, AttemptEnd, EndReason, JobState, Room, judge

# A card counts as larger only by more than what drivers and ECC take off the same model.
LARGER_GPU_FACTOR = 1.1

HELD_SEAT = Q(first_seat=True) | Q(second_seat=True)


class StateChangedError(Exception):
    """The job was no longer in the state that the change started from."""


@transaction.atomic
def enqueue(job: Job) -> None:
    job.reason = "Waiting for the next round of the allocator."
    job.save()
    JobEvent.objects.create(job=job, state=job.state, message=f"Submitted by {job.user}.")
    dispatch.request(roster.ALLOCATE)


def explain_wait(job_ids: list[int], reason: str) -> None:
    Job.objects.filter(pk__in=job_ids, state=JobState.QUEUED).update(reason=reason)


@transaction.atomic
def start(planned: Start, gpus: Mapping[str, Gpu], *, shares: bool) -> Attempt:
    """Give a queued job its GPUs. `gpus` is keyed as the plan names them."""
    _move(planned.job_id, JobState.QUEUED, JobState.RUNNING, planned.reason, not_before=None)
    attempt = Attempt.objects.create(
        job_id=planned.job_id,
        number=Attempt.objects.filter(job_id=planned.job_id).count() + 1,
        gpu_type=planned.setting.gpu_type,
        power_limit_w=planned.setting.power_limit_w,
        placement_reason=planned.reason,
    )
    for rank, placement in enumerate(planned.placements):
        cards = [gpus[gpu_id] for gpu_id in placement.gpu_ids]
        part = Part.objects.create(
            attempt=attempt,
            node_id=cards[0].node_id,
            rank=rank,
            cpus=placement.cpus,
            memory_gb=placement.memory_gb,
        )
        for card in cards:
            first = not (shares and card.claims.filter(first_seat=True).exists())
            part.claims.create(gpu=card, first_seat=first, second_seat=not (shares and first))
        Node.wake([part.node_id])
    return attempt


@transaction.atomic
def mark_started(attempt: Attempt, at: datetime) -> None:
    job = _lock(attempt.job_id)
    live = Attempt.objects.filter(pk=attempt.pk, started_at=None, ended_at=None)
    if live.update(started_at=at):
        Job.objects.filter(pk=job.pk, started_at=None).update(started_at=at)
        JobEvent.objects.create(job=job, state=job.state, message="The command started.")


@transaction.atomic
def cancel(job_id: int, user: User) -> None:
    """A running job stays running until its processes are gone. An ended one stays as it is."""
    job = _lock(job_id)
    if job.state == JobState.QUEUED:
        reason = f"Cancelled by {user}."
        fields = {"end_reason": EndReason.CANCELLED, "ended_at": timezone.now()}
        _move(job.pk, JobState.QUEUED, JobState.CANCELLED, reason, **fields)
        dispatch.request(roster.ALLOCATE)
    for attempt in job.attempts.filter(ended_at=None):
        ask_to_stop(attempt, EndReason.CANCELLED, f"Cancelled by {user}; stopping.")


@transaction.atomic
def rescale(job_id: int, user: User, changes: Mapping[str, Any]) -> None:
    """Change a live service's `required_rate` or `max_replicas`."""
    if not Job.objects.live().filter(pk=job_id, service=True).update(**changes):
        raise StateChangedError(f"job {job_id} is not a live service")
    job = Job.objects.get(pk=job_id)
    JobEvent.objects.create(job=job, state=job.state, message=rescaling_sentence(job, user))
    dispatch.request(roster.ALLOCATE)


@transaction.atomic
def ask_to_stop(attempt: Attempt, reason: EndReason, message: str) -> None:
    """The first reason stands, except that a cancellation overrides any other."""
    job = _lock(attempt.job_id)
    live = Attempt.objects.filter(pk=attempt.pk, ended_at=None).exclude(stop_reason=reason)
    if reason != EndReason.CANCELLED:
        live = live.filter(stop_reason="")
    if live.update(stop_reason=reason):
        Job.objects.filter(pk=job.pk).update(reason=message)
        JobEvent.objects.create(job=job, state=job.state, message=message)
        Node.wake(list(attempt.parts.values_list("node_id", flat=True)))


@transaction.atomic
def release(part: Part, at: datetime) -> None:
    """Free a part's GPUs, now that its processes are confirmed gone."""
    if Part.objects.filter(pk=part.pk, ended_at=None).update(ended_at=at):
        part.claims.update(first_seat=False, second_seat=False)
        dispatch.request(roster.ALLOCATE)


@transaction.atomic
def end_attempt(
    attempt: Attempt,
    seen: EndReason | None,
    at: datetime,
    *,
    exit_code: int | None = None,
    detail: str = "",
) -> Room | None:
    """End an attempt, and finish or requeue its job. An attempt that has ended changes nothing.

    `seen` is how it ended, or None if it was stopped on request. Returns the room that the next
    attempt will get, if it died for lack of that.
    """
    job = _lock(attempt.job_id)
    attempt.refresh_from_db()
    reason = _true_reason(attempt, seen)
    earlier_alike = job.attempts.filter(end_reason=reason).count()
    live = Attempt.objects.filter(pk=attempt.pk, ended_at=None)
    if not live.update(ended_at=at, end_reason=reason, exit_code=exit_code):
        return None

    memory_gb = max((claim.gpu.memory_total_gb or 0 for claim in attempt.claims), default=0)
    lacked_room = reason == EndReason.GPU_OUT_OF_MEMORY
    had_partner = lacked_room and bool(partners_of(attempt, since=at))
    larger_exists = lacked_room and _larger_exists(job, memory_gb)
    verdict = judge(AttemptEnd(reason, earlier_alike, had_partner, larger_exists))
    sentence = ending_sentence(job, reason, exit_code, detail)
    fields: dict[str, Any]
    if verdict.state == JobState.QUEUED:
        sentence = f"{sentence} {retry_sentence(verdict)}"
        fields = {"not_before": timezone.now() + timedelta(seconds=verdict.delay_s)}
        if verdict.room == Room.ALONE:
            fields["must_run_alone"] = True
        if verdict.room == Room.LARGER_GPU:
            fields["outgrew_gpu_memory_gb"] = memory_gb
    else:
        fields = {"end_reason": reason, "exit_code": exit_code, "ended_at": at}
    _move(job.pk, JobState.RUNNING, verdict.state, sentence, **fields)
    dispatch.request(roster.ALLOCATE)
    return verdict.room


@transaction.atomic
def reinstate(attempt: Attempt, node: Node) -> None:
    """Take back an attempt that was given up with its node, unless another has replaced it."""
    job = _lock(attempt.job_id)
    if job.state != JobState.QUEUED or job.attempts.filter(number__gt=attempt.number).exists():
        return
    lost = Attempt.objects.filter(pk=attempt.pk, end_reason=EndReason.NODE_LOST)
    if lost.update(ended_at=None, end_reason=""):
        reason = f"{node} is back, and the attempt goes on. {attempt.placement_reason}"
        _move(job.pk, JobState.QUEUED, JobState.RUNNING, reason, not_before=None)
        attempt.refresh_from_db()


def postpone_lost_jobs(until: datetime) -> None:
    """Keep back the queued jobs whose last processes may still be alive on a lost node."""
    unconfirmed = Part.objects.filter(ended_at=None, attempt__end_reason=EndReason.NODE_LOST)
    jobs = Job.objects.filter(pk__in=unconfirmed.values("attempt__job"), state=JobState.QUEUED)
    jobs.update(not_before=until)


def lock_jobs(job_ids: Iterable[int]) -> None:
    """Locks are taken in one order, node then job then attempt, so that none can deadlock."""
    list(
        Job.objects.select_for_update(no_key=True).filter(pk__in=job_ids).order_by("pk").only("pk")
    )


def partners_of(attempt: Attempt, *, since: datetime) -> list[Attempt]:
    """The attempts that held one of its GPUs beside it, and were still there at `since`."""
    gpu_ids = GpuClaim.objects.filter(part__attempt=attempt).values("gpu")
    still_there = HELD_SEAT | Q(part__ended_at__gte=since)
    claims = GpuClaim.objects.filter(still_there, gpu__in=gpu_ids).exclude(part__attempt=attempt)
    return [claim.part.attempt for claim in claims.select_related("part__attempt")]


def _true_reason(attempt: Attempt, seen: EndReason | None) -> EndReason:
    if attempt.stop_reason == EndReason.CANCELLED:
        return EndReason.CANCELLED
    # A stop that this server never asked for: the node was taking orders from elsewhere.
    return seen or EndReason(attempt.stop_reason or EndReason.NODE_LOST)


def _larger_exists(job: Job, memory_gb: float) -> bool:
    usable = Gpu.objects.in_service().filter(problem="")
    larger = usable.filter(memory_total_gb__gt=memory_gb * LARGER_GPU_FACTOR)
    if job.gpu_types:
        larger = larger.filter(gpu_type__in=job.gpu_types)
    return memory_gb > 0 and bool(larger.types_with(job.gpus, job.max_gpus, job.max_nodes))


def _lock(job_id: int) -> Job:
    return Job.objects.select_for_update(no_key=True).get(pk=job_id)


def _move(job_id: int, old: JobState, new: JobState, reason: str, **fields: Any) -> None:
    assert new in TRANSITIONS[old], f"a job cannot go from {old} to {new}"
    if not Job.objects.filter(pk=job_id, state=old).update(state=new, reason=reason, **fields):
        raise StateChangedError(f"job {job_id} is no longer {old}")
    JobEvent.objects.create(job_id=job_id, state=new, message=reason)
