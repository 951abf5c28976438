"""A part ends, with its last part an attempt, and then its job is finished or queued again."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from gogh_web.cluster import gpu_groups
from gogh_web.infra import rows
from gogh_web.jobs import host_memory, progress, time_limits
from gogh_web.jobs.models import HELD_SEAT, Attempt, GpuClaim, Job, Part
from gogh_web.jobs.transitions.steps import (
    change,
    follow_up,
    lock,
    notify_nodes_of,
    since_last_requeue,
)
from gogh_web.jobs.transitions.stopping import ask_to_stop
from gogh_web.jobs.wording import about, ending_sentence, part_sentence, retry_sentence
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import AttemptEnd, EndReason, JobState, Remedy, Verdict, judge, root_cause

# A replica's deaths lengthen its back-off for this long.
DEATHS_REMEMBERED = timedelta(hours=1)
# Attempts that are requeued this soon after they began make the next one wait.
BRIEF = timedelta(seconds=60)
_NOT_ITS_FAULT = (EndReason.NODE_LOST, EndReason.NODE_FAULT, EndReason.EVICTED)


@transaction.atomic(savepoint=False)
def end_part(
    part: Part,
    seen: EndReason | None,
    at: datetime,
    *,
    exit_code: int | None = None,
    detail: str = "",
) -> Remedy | None:
    """Free a part's GPUs, now that its processes are confirmed gone. If it failed, stop the others.

    `seen` is how it ended, or None if it was stopped on request. Returns the remedy that the next
    attempt will get, if this one has ended for lack of memory.
    """
    job = lock(part.attempt.job_id)
    ended = {"ended_at": at, "end_reason": seen or "", "exit_code": exit_code, "end_detail": detail}
    if not rows.update_where(Part, {"id": part.pk, "ended_at": None}, **ended):
        return None
    rows.update_where(GpuClaim, {"part": part.pk}, first_seat=False, second_seat=False)
    dispatch.request(registry.ALLOCATE)

    attempt = _as_stored(part.attempt, job)
    parts = rows.select(Part, [attempt.pk], "attempt_id")
    if all(each.ended_at for each in parts):
        return _end_with_parts(attempt, parts)
    if seen != EndReason.COMPLETED:
        reason = _true_reason(attempt, seen)
        sentence = part_sentence(part, ending_sentence(job, reason, exit_code, detail))
        ask_to_stop(attempt, reason, f"{sentence} Stopping its other parts.")
    return None


@transaction.atomic
def end_attempt(attempt: Attempt, seen: EndReason | None, at: datetime, detail: str = "") -> None:
    """Give an attempt up while its parts live. Their GPUs stay held until their nodes free them."""
    _end(_as_stored(attempt, lock(attempt.job_id)), seen, at, detail)
    notify_nodes_of(attempt)


def _as_stored(attempt: Attempt, job: Job) -> Attempt:
    (stored,) = rows.select(Attempt, [attempt.pk])
    stored.job = job
    return stored


def _end(
    attempt: Attempt,
    seen: EndReason | None,
    at: datetime,
    detail: str,
    exit_code: int | None = None,
    blamed: Part | None = None,
) -> Remedy | None:
    """End an attempt, and finish or requeue its job. An attempt that has ended changes nothing."""
    job, reason = attempt.job, _true_reason(attempt, seen)
    live = {"id": attempt.pk, "ended_at": None}
    over = {"profiling": False, "unreachable_since": None}
    if not rows.update_where(
        Attempt, live, ended_at=at, end_reason=reason, exit_code=exit_code, **over
    ):
        return None

    outgrown = attempt.claims if reason == EndReason.GPU_OUT_OF_MEMORY else []
    memory_gb = min((claim.gpu.usable_memory_gb or 0 for claim in outgrown), default=0)
    verdict = judge(_circumstances(job, attempt, reason, at, memory_gb))
    if verdict.state == JobState.QUEUED and job.environment_erased_at and job.erased_variables:
        verdict = Verdict(JobState.FAILED)  # it was taken back after its variables were erased
    sentence = ending_sentence(job, reason, exit_code, detail)
    sentence = part_sentence(blamed, sentence) if blamed else about(attempt, sentence)
    if verdict.state == JobState.QUEUED:
        sentence = f"{sentence} {_what_follows(attempt, reason, verdict)}".rstrip()
        fields = _for_next_attempt(verdict, memory_gb) | progress.kept(attempt, reason, exit_code)
        is_renewed = verdict.renews_time_limit
        fields["spent_s"] = 0.0 if is_renewed else time_limits.spent_s(attempt, reason, at)
        fields["retries_used"] = job.retries_used + verdict.costs_a_retry
        if reason == EndReason.REQUEUED:
            fields["retries_used"] = 0
        fields["held_memory_gb"] = host_memory.needed_gb(job, attempt, verdict.remedy)
    else:
        fields = {"end_reason": reason, "exit_code": exit_code, "ended_at": at, "held_by": ""}
        if job.requeue is False and reason in _NOT_ITS_FAULT:
            sentence += " It has --no-requeue, so it is not started a second time."
        if job.continuations and reason == EndReason.TIME_LIMIT:
            is_spent = progress.may_have_checkpoint(attempt)
            cause = "it has no continuation left" if is_spent else "it did not save its state"
            sentence += f" It is not continued, since {cause}."
    state = verdict.state
    if job.service and job.attempts.filter(ended_at=None).exists():  # other replicas
        state, fields = JobState.RUNNING, fields if state == JobState.QUEUED else {}
    change(job.pk, JobState.RUNNING, state, sentence, **fields)
    if state.is_final:
        follow_up(job)
    dispatch.request(registry.ALLOCATE)
    return verdict.remedy


def partners_of(attempt: Attempt, *, since: datetime) -> list[Attempt]:
    """The attempts that held one of its GPUs beside it, and were still there at `since`."""
    gpu_ids = GpuClaim.objects.filter(part__attempt=attempt).values("gpu")
    still_there = HELD_SEAT | Q(part__ended_at__gte=since)
    claims = GpuClaim.objects.filter(still_there, gpu__in=gpu_ids).exclude(part__attempt=attempt)
    return [claim.part.attempt for claim in claims.select_related("part__attempt")]


def _end_with_parts(attempt: Attempt, parts: list[Part]) -> Remedy | None:
    """The part that gives the attempt its reason and exit code is the first to fail that way."""
    reasons = {part: _true_reason(attempt, _seen_of(part)) for part in parts}
    reason = root_cause(reasons.values())
    causes = [part for part in parts if reasons[part] == reason]
    cause = min(causes, key=lambda part: (not part.end_reason, part.ended_at))
    is_at_fault = len(parts) > 1 and _seen_of(cause) == reason != EndReason.COMPLETED
    return _end(
        attempt,
        reason,
        max(part.ended_at for part in parts if part.ended_at),
        cause.end_detail,
        cause.exit_code,
        blamed=cause if is_at_fault else None,
    )


def _seen_of(part: Part) -> EndReason | None:
    return EndReason(part.end_reason) if part.end_reason else None


def _true_reason(attempt: Attempt, seen: EndReason | None) -> EndReason:
    if attempt.stop_reason in (EndReason.CANCELLED, EndReason.REQUEUED):
        return EndReason(attempt.stop_reason)
    if attempt.stop_reason == EndReason.NODE_LOST and seen == EndReason.EXIT_CODE:
        return EndReason.NODE_LOST
    # A stop that this server never asked for: the node was reporting to another server.
    return seen or EndReason(attempt.stop_reason or EndReason.NODE_LOST)


def _circumstances(
    job: Job, attempt: Attempt, reason: EndReason, at: datetime, memory_gb: float
) -> AttemptEnd:
    if reason == EndReason.COMPLETED and not job.service:
        return AttemptEnd(reason)
    if reason == EndReason.REQUEUED:
        return AttemptEnd(reason, brief_requeues=_brief_requeues(attempt, at))
    alike = since_last_requeue(job).filter(end_reason=reason, replica=attempt.replica)
    alike = alike.exclude(pk=attempt.pk)
    if job.service:
        alike = alike.filter(ended_at__gt=at - DEATHS_REMEMBERED)
    lacked_gpu_memory = reason == EndReason.GPU_OUT_OF_MEMORY
    lacked_memory = reason == EndReason.OUT_OF_MEMORY
    could_share = lacked_gpu_memory and len(attempt.claims) == 1
    return AttemptEnd(
        reason,
        earlier_alike=alike.count(),
        had_partner=could_share and bool(partners_of(attempt, since=at)),
        larger_gpu_exists=lacked_gpu_memory and _larger_exists(job, memory_gb),
        service=job.service,
        job_has_run=job.started_at is not None,
        crowded_out=lacked_memory and host_memory.was_crowded_out(job, attempt, at),
        runs_once=job.requeue is False and attempt.go and not job.service,
        retries=job.retries,
        retries_used=job.retries_used,
        continuations=job.continuations if progress.may_have_checkpoint(attempt) else 0,
    )


def _brief_requeues(attempt: Attempt, at: datetime) -> int:
    recent = attempt.job.attempts.filter(
        end_reason=EndReason.REQUEUED, ended_at__gt=at - DEATHS_REMEMBERED
    )
    brief = list(recent.filter(ended_at__lt=F("started_at") + BRIEF))
    return len(brief) if attempt in brief else 0


def _what_follows(attempt: Attempt, reason: EndReason, verdict: Verdict) -> str:
    if reason != EndReason.TIME_LIMIT or not verdict.renews_time_limit:
        return retry_sentence(attempt, reason, verdict)
    job = attempt.job
    used = since_last_requeue(job).filter(end_reason=reason).count()
    return f"Continuation {used} of {job.continuations} follows, with its whole time limit."


def _larger_exists(job: Job, memory_gb: float) -> bool:
    larger = gpu_groups.larger_than(memory_gb, job, job.user)
    return memory_gb > 0 and bool(job.shape.fits(larger))


def _for_next_attempt(verdict: Verdict, memory_gb: float) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if verdict.delay_s:
        fields["not_before"] = timezone.now() + timedelta(seconds=verdict.delay_s)
    if verdict.remedy == Remedy.ALONE:
        fields["must_run_alone"] = True
    if verdict.remedy == Remedy.LARGER_GPU:
        fields["outgrew_gpu_memory_gb"] = memory_gb
    return fields
