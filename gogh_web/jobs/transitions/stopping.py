"""Tells running attempts to stop. Their jobs stay running until their processes are gone."""

from collections.abc import Mapping

from django.db import transaction
from django.utils import timezone

from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, JobEvent
from gogh_web.jobs.transitions.steps import StateChangedError, lock_jobs, notify_nodes_of
from gogh_web.jobs.wording import about
from scheduler.lifecycle import EndReason, JobState


@transaction.atomic(savepoint=False)
def ask_to_stop(attempt: Attempt, reason: EndReason, message: str) -> bool:
    """True if it took."""
    lock_jobs([attempt.job_id])
    return bool(ask_all_to_stop({attempt: message}, reason))


def ask_all_to_stop(messages: Mapping[Attempt, str], reason: EndReason) -> list[Attempt]:
    """The first reason stands, unless a requeue or a cancellation overrides it.

    For a batch of attempts of locked jobs. Returns those for which it took.
    """
    live = Attempt.objects.filter(pk__in=[attempt.pk for attempt in messages], ended_at=None)
    live = live.exclude(stop_reason=reason)
    if reason == EndReason.REQUEUED:
        live = live.exclude(stop_reason=EndReason.CANCELLED)
    elif reason != EndReason.CANCELLED:
        live = live.filter(stop_reason="")
    states = dict(live.values_list("pk", "job__state"))
    asked = [attempt for attempt in messages if attempt.pk in states]
    if stray := next((one for one in asked if states[one.pk] != JobState.RUNNING), None):
        raise StateChangedError(f"job {stray.job_id} is no longer running")
    stop = {"stop_reason": reason.value, "stop_asked_at": timezone.now()}
    rows.update_by_id(Attempt, {one.pk: {"stop_message": messages[one], **stop} for one in asked})
    events = [
        JobEvent(job_id=one.job_id, state=JobState.RUNNING, message=about(one, messages[one]))
        for one in asked
    ]
    rows.insert(events)
    rows.update_by_id(Job, {event.job_id: {"reason": event.message} for event in events})
    notify_nodes_of(*asked)
    return asked
