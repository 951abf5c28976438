"""What all changes are made of. Locks go node, job, attempt, so that none can deadlock."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from django.db import connection
from django.db.models import QuerySet, Subquery
from django.db.models.functions import Coalesce

from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Dependency, Job, JobEvent, Part
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import TRANSITIONS, EndReason, JobState

BATCH = 500
# The fields of a job that leaves the queue, or is kept out of it.
NO_PLACE: dict[str, Any] = {"destination": [], "has_reservation": False, "expected_start": None}

Item = TypeVar("Item")


class StateChangedError(Exception):
    """The job was no longer in the state that the change started from."""


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """A statement takes only so many parameters."""
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def lock_jobs(job_ids: Iterable[int]) -> None:
    if not connection.features.has_select_for_update:
        return  # on SQLite a transaction has the whole database to itself
    for batch in batches(sorted(set(job_ids))):
        jobs = Job.objects.select_for_update(no_key=True).filter(pk__in=batch)
        list(jobs.order_by("pk").values_list("pk"))


def lock(job_id: int) -> Job:
    return rows.by_id(Job, [job_id], lock=True)[job_id]


def change(job_id: int, old: JobState, new: JobState, reason: str, **fields: Any) -> None:
    """Give a job a new reason, and with it a new state, or the same."""
    assert new == old or new in TRANSITIONS[old], f"a job cannot go from {old} to {new}"
    if not rows.update_where(Job, {"id": job_id, "state": old}, state=new, reason=reason, **fields):
        raise StateChangedError(f"job {job_id} is no longer {old}")
    rows.insert([JobEvent(job_id=job_id, state=new, message=reason)])


def since_last_requeue(job: Job) -> QuerySet[Attempt]:
    """The attempts that count against its budgets."""
    requeued = job.attempts.filter(stop_reason=EndReason.REQUEUED).order_by("-number")
    return job.attempts.filter(number__gt=Coalesce(Subquery(requeued.values("number")[:1]), 0))


def follow_up(job: Job) -> None:
    """Hurry what may wait for this job's start or end. A timer would find it later."""
    targets = Dependency.targets.through._meta.db_table
    awaited = f"SELECT 1 FROM {targets} WHERE job_id IN (%s, %s) LIMIT 1"
    if rows.fetch(awaited, [job.pk, job.array_id or job.pk]):
        dispatch.request(registry.STRAND, registry.ALLOCATE)
    if job.mail_on:
        dispatch.request(registry.MAIL)


def notify_nodes_of(*attempts: Attempt) -> None:
    parts = Part.objects.filter(attempt__in=attempts)
    Node.notify(list(set(parts.values_list("node_id", flat=True))))
