"""Into the queue, and a job's place there: its hold, its priority and its dependency."""

from collections.abc import Collection, Sequence
from typing import Any

from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, JobArray, JobEvent
from gogh_web.jobs.transitions.steps import NO_PLACE, batches, lock_jobs
from gogh_web.jobs.wording import AWAITS_A_ROUND, hold_sentence
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, Holder, JobState


@transaction.atomic(savepoint=False)
def enqueue(
    job: Job, notes: Sequence[str] = (), array: JobArray | None = None, indices: Sequence[int] = ()
) -> None:
    """With an `array`, the job becomes its first task, and a copy is made for each other index."""
    job.reason = hold_sentence(job.held_by) if job.held_by else AWAITS_A_ROUND
    rows.insert([job])
    if array:
        array.pk = job.pk
        array.save(force_insert=True)
        job.array, job.array_index = array, indices[0]
        job.save(update_fields=["array", "array_index"])
        _copy(job, indices[1:])
    _add_first_events(job, " ".join([f"Submitted by {job.user}.", *notes]))
    if job.dependency_id:
        dispatch.request(registry.STRAND)
    dispatch.request(registry.ALLOCATE)


@transaction.atomic
def hold(job_ids: Collection[int], user: User) -> list[int]:
    """Holds the jobs that are queued, or are being requeued, and returns those.

    An admin's hold on another's job takes the place of its owner's.
    """
    lock_jobs(job_ids)
    held = []
    for batch in batches(sorted(job_ids)):
        leaving = Attempt.objects.filter(ended_at=None, stop_reason=EndReason.REQUEUED)
        may_wait = Q(state=JobState.QUEUED) | Q(pk__in=leaving.values("job"))
        queued = Job.objects.filter(may_wait, pk__in=batch)
        queued = queued.exclude(held_by=Holder.ADMIN)
        by_holder = {
            Holder.OWNER: queued.filter(user=user, held_by=""),
            Holder.ADMIN: queued.exclude(user=user),
        }
        for holder, jobs in by_holder.items():
            reason = hold_sentence(holder)
            held += _update(jobs, f"Held by {user}.", held_by=holder, reason=reason, **NO_PLACE)
    dispatch.request(registry.ALLOCATE)
    return sorted(held)


@transaction.atomic
def release(job_ids: Collection[int], user: User) -> list[int]:
    """Only an admin lifts an admin's hold. Returns those that it released."""
    lock_jobs(job_ids)
    released = []
    for batch in batches(sorted(job_ids)):
        holders = list(Holder) if user.is_superuser else [Holder.OWNER]
        held = Job.objects.live().filter(pk__in=batch, held_by__in=holders)
        held.filter(state=JobState.QUEUED).update(reason=AWAITS_A_ROUND)
        released += _update(held, f"Released by {user}.", held_by="")
    dispatch.request(registry.ALLOCATE)
    return released


@transaction.atomic
def amend(job_ids: Sequence[int], message: str, **fields: Any) -> None:
    """Give live jobs, which the caller has locked, another priority, dependency or limit."""
    for batch in batches(job_ids):
        _update(Job.objects.live().filter(pk__in=batch), message, **fields)
    dispatch.request(registry.STRAND, registry.ALLOCATE)


def _update(jobs: QuerySet[Job], message: str, **fields: Any) -> list[int]:
    states = dict(jobs.order_by("pk").values_list("pk", "state"))
    Job.objects.filter(pk__in=states).update(**fields)
    JobEvent.objects.bulk_create(
        JobEvent(job_id=job_id, state=state, message=message) for job_id, state in states.items()
    )
    return list(states)


def _copy(first: Job, indices: Sequence[int]) -> None:
    """One statement, where `bulk_create` would take one for every dozen tasks on SQLite."""
    if not indices:
        return
    own = {"id", "array_index", "idempotency_key"}
    shared = [field.column for field in Job._meta.fields if field.column not in own]
    columns = ", ".join(connection.ops.quote_name(str(column)) for column in shared)
    values = ", ".join(f"({index:d})" for index in indices)
    table = Job._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({columns}, idempotency_key, array_index) "
            f"SELECT {columns}, '', indices.column1 FROM {table}, (VALUES {values}) AS indices "
            "WHERE id = %s ORDER BY indices.column1",
            [first.pk],
        )


def _add_first_events(job: Job, message: str) -> None:
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    with connection.cursor() as cursor:
        cursor.execute(
            f'INSERT INTO {JobEvent._meta.db_table} (job_id, "at", state, message) '
            f"SELECT id, %s, state, %s FROM {Job._meta.db_table} WHERE id = %s OR array_id = %s",
            [now, message, job.pk, job.pk],
        )
