"""What a user or a round changes about a job that goes on: its scale, its limit, a stop."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from django.db import transaction

from gogh_web.accounts.models import User
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, JobEvent
from gogh_web.jobs.transitions.steps import StateChangedError, batches, lock, notify_nodes_of
from gogh_web.jobs.transitions.stopping import ask_all_to_stop
from gogh_web.jobs.wording import about, rescaling_sentence
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import LimitChange, Stop
from scheduler.lifecycle import EndReason
from scheduler.readiness import NEVER_READY

# Each answer to a node lists all that an attempt was ever sent.
MOST_SIGNALS = 1000

Planned = TypeVar("Planned")


@transaction.atomic
def rescale(job_id: int, user: User, changes: Mapping[str, Any]) -> None:
    """Change a live service's `required_rate` or `max_replicas`."""
    live = Job.objects.live().filter(pk=job_id, service=True)
    if not live.update(moves_lose_work=False, **changes):
        raise StateChangedError(f"job {job_id} is not a live service")
    job = Job.objects.get(pk=job_id)
    job.add_event(rescaling_sentence(job, user))
    dispatch.request(registry.ALLOCATE)


def mark_serving(attempt: Attempt, at: datetime) -> None:
    """The caller has read the attempt and its job under the job's lock, and saves the attempt."""
    if attempt.serving_since or attempt.stop_reason:
        return
    attempt.serving_since = at
    attempt.job.add_event(about(attempt, "It is ready, and its endpoint is listed."))
    dispatch.request(registry.ALLOCATE)


@transaction.atomic(savepoint=False)
def set_limits(changes: Sequence[LimitChange]) -> None:
    """The jobs must be locked. An attempt that has ended meanwhile needs none."""
    for batch in batches(changes):
        wanted = {(planned.job_id, planned.replica): planned for planned in batch}
        changed = {}
        for attempt, planned in _live_attempts(wanted).items():
            if planned.setting.power_limit_w != attempt.power_limit_w:
                attempt.power_limit_w = planned.setting.power_limit_w
                attempt.too_low_limit_w = planned.too_low_limit_w
                changed[attempt] = attempt.job.reason = planned.reason
        rows.update(Attempt, list(changed), ["power_limit_w", "too_low_limit_w"])
        plain = [each.job for each in changed if not (each.job.service or each.stop_reason)]
        rows.update(Job, plain, ["reason"])
        rows.insert(
            [
                JobEvent(job_id=each.job_id, state=each.job.state, message=about(each, reason))
                for each, reason in changed.items()
            ]
        )
        notify_nodes_of(*changed)


@transaction.atomic
def send_signal(job_id: int, user: User, name: str, to: str) -> bool:
    """To each of its attempts whose command runs. Returns whether there is one."""
    job = lock(job_id)
    running = job.attempts.filter(ended_at=None, started_at__isnull=False)
    attempts = [attempt for attempt in running if len(attempt.signals) < MOST_SIGNALS]
    for attempt in attempts:
        running.filter(pk=attempt.pk).update(signals=[*attempt.signals, [name, to]])
        notify_nodes_of(attempt)
    if attempts:
        job.add_event(f"{user} sent it the signal {name}.")
    return bool(attempts)


@transaction.atomic(savepoint=False)
def stop(stops: Sequence[Stop]) -> None:
    """Move checkpointable jobs, and retire replicas, unless they are on their way out already.

    The jobs must be locked.
    """
    for batch in batches(stops):
        wanted = {(planned.job_id, planned.replica): planned for planned in batch}
        messages: dict[EndReason, dict[Attempt, str]] = defaultdict(dict)
        for attempt, planned in _live_attempts(wanted).items():
            job, message = attempt.job, planned.reason
            if not job.checkpointable and not job.service:
                raise StateChangedError(f"{job} would lose its work if it were stopped")
            if attempt.serving_since and job.drain_s:
                message += (
                    f" It is unlisted, and has up to {job.drain_s:g} s to finish its requests."
                )
            messages[EndReason.RETIRED if job.service else EndReason.MOVED][attempt] = message
        asked = [one for reason, own in messages.items() for one in ask_all_to_stop(own, reason)]
        for attempt in asked:
            job, planned = attempt.job, wanted[attempt.job_id, attempt.replica]
            job.destination = list(planned.destination)
            job.must_run_alone |= planned.shares_no_more
            job.moves_lose_work |= planned.reason == NEVER_READY
        changed = ["destination", "must_run_alone", "moves_lose_work"]
        rows.update(Job, list({attempt.job for attempt in asked}), changed)


def _live_attempts(wanted: Mapping[tuple[int, int], Planned]) -> dict[Attempt, Planned]:
    """Those that are wanted by their job's id and their replica. Each has its job."""
    attempts = list(Attempt.objects.filter(job__in={key[0] for key in wanted}, ended_at=None))
    rows.attach(attempts, "job")
    return {one: wanted[key] for one in attempts if (key := (one.job_id, one.replica)) in wanted}
