"""Ends jobs before their time: because someone asks, or because they could never start."""

from collections.abc import Collection, Mapping

from django.db import transaction
from django.db.models import OuterRef, Subquery
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Attempt, Job, JobEvent
from gogh_web.jobs.transitions.ending import end_attempt
from gogh_web.jobs.transitions.steps import NO_PLACE, batches, lock_jobs
from gogh_web.jobs.transitions.stopping import ask_all_to_stop
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, JobState


def cancel(job_id: int, user: User) -> None:
    cancel_all([job_id], user)


@transaction.atomic
def cancel_all(job_ids: Collection[int], user: User) -> list[int]:
    """A running job stays running until its processes are gone. An ended one stays as it is.

    An unreachable one ends at once. Returns those that it changed.
    """
    lock_jobs(job_ids)
    reasons = dict.fromkeys(job_ids, f"Cancelled by {user}.")
    changed = set(_end_queued(reasons, EndReason.CANCELLED))
    for batch in batches(sorted(job_ids)):
        live = list(Attempt.objects.filter(job__in=batch, ended_at=None).select_related("job"))
        messages = dict.fromkeys(live, f"Cancelled by {user}; stopping.")
        changed.update(one.job_id for one in ask_all_to_stop(messages, EndReason.CANCELLED))
        for attempt in live:
            if attempt.unreachable_since:
                message = "Its node is silent, and will stop its processes if it reports again."
                JobEvent.objects.create(job=attempt.job, state=JobState.RUNNING, message=message)
                end_attempt(attempt, None, timezone.now())
    return sorted(changed)


@transaction.atomic
def strand(causes: Mapping[int, str]) -> None:
    """Cancel queued jobs whose dependencies can never be met."""
    lock_jobs(causes)
    reasons = {job_id: f"Cancelled, since {cause}." for job_id, cause in causes.items()}
    _end_queued(reasons, EndReason.DEPENDENCY)


def _end_queued(reasons: Mapping[int, str], end_reason: EndReason) -> list[int]:
    """Each job's reason is copied from its event, so that a batch is one UPDATE."""
    latest = JobEvent.objects.filter(job=OuterRef("pk")).order_by("-pk").values("message")[:1]
    ended = []
    for batch in batches(sorted(reasons)):
        queued = Job.objects.filter(pk__in=batch, state=JobState.QUEUED)
        job_ids = list(queued.values_list("pk", flat=True))
        JobEvent.objects.bulk_create(
            JobEvent(job_id=job_id, state=JobState.CANCELLED, message=reasons[job_id])
            for job_id in job_ids
        )
        queued.update(
            state=JobState.CANCELLED,
            reason=Subquery(latest),
            end_reason=end_reason,
            ended_at=timezone.now(),
            held_by="",
            **NO_PLACE,
        )
        ended += job_ids
    if ended:
        dispatch.request(registry.STRAND, registry.ALLOCATE, registry.MAIL)
    return ended
