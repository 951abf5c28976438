"""Runs a job again under its own id, as `scontrol requeue` does.

The attempt that it leaves behind gets the stop reason REQUEUED, even if it had ended. The job's
time limit and its budgets for failures begin afresh from there.
"""

from collections.abc import Collection, Sequence
from functools import cache

from django.db import transaction

from gogh_web.accounts.models import User
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, Part
from gogh_web.jobs.transitions.reopening import reopen
from gogh_web.jobs.transitions.steps import batches, lock_jobs
from gogh_web.jobs.transitions.stopping import ask_all_to_stop
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, JobState

_RESUBMIT = "Use `gogh resubmit`."


@transaction.atomic
def requeue(job_ids: Collection[int], user: User) -> list[int]:
    """A running job stays running until its processes are gone. Returns those that it changed."""
    lock_jobs(job_ids)
    changed: set[int] = set()
    for batch in batches(sorted(job_ids)):
        jobs = [job for job in rows.select(Job, batch) if job.state != JobState.QUEUED]
        for name in ("user", "project", "array", "snapshot"):
            rows.attach(jobs, name)
        obstacles = _Obstacles(jobs)
        jobs = [job for job in jobs if not obstacles.of(job)]
        changed |= _stop([job for job in jobs if not job.is_final], user)
        changed |= _queue_again([job for job in jobs if job.is_final], user)
    return sorted(changed)


def requeue_obstacle(job: Job) -> str:
    """Why the job cannot be requeued, or empty."""
    return _Obstacles([job]).of(job)


class _Obstacles:
    """For a batch of jobs, in a few queries."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        live = Attempt.objects.filter(job__in=[job for job in jobs if not job.is_final])
        cancelled = live.filter(ended_at=None, stop_reason=EndReason.CANCELLED)
        self._being_cancelled = set(cancelled.values_list("job", flat=True))
        parts = Part.objects.filter(attempt__job__in=[job for job in jobs if job.is_final])
        expired = parts.exclude(log_expired_at=None)
        self._without_log = set(expired.values_list("attempt__job", flat=True))
        unconfirmed = parts.filter(ended_at=None, attempt__end_reason=EndReason.CANCELLED)
        self._silent_nodes = dict(unconfirmed.values_list("attempt__job", "node__name"))
        self._projects_of = cache(lambda user: set(user.usable_projects()))

    def of(self, job: Job) -> str:
        if job.requeue is False:
            return "it has --no-requeue."
        if job.service:
            return "it is a service."
        if not job.is_final:
            return "it is being cancelled." if job.pk in self._being_cancelled else ""
        if job.snapshot and job.snapshot.expired_at:
            return "its snapshot has expired. Submit it again with --snapshot."
        if job.environment_erased_at and job.erased_variables:
            return f"the values of its environment were erased. {_RESUBMIT}"
        if job.project not in self._projects_of(job.user):
            return f"its owner is no longer in the project {job.project}."
        if job.project.retired_at:
            return f"its project, {job.project}, is retired."
        if job.pk in self._without_log:
            return f"its log has expired. {_RESUBMIT}"
        if not job.requeue and (node := self._silent_nodes.get(job.pk)):
            return f"it may still be running on {node}, which is silent. {_RESUBMIT}"
        return ""


def _stop(jobs: Sequence[Job], user: User) -> set[int]:
    live = Attempt.objects.filter(job__in=jobs, ended_at=None).select_related("job")
    messages = dict.fromkeys(live, f"Requeued by {user}; stopping.")
    return {attempt.job_id for attempt in ask_all_to_stop(messages, EndReason.REQUEUED)}


def _queue_again(jobs: Sequence[Job], user: User) -> set[int]:
    snapshots = {job.snapshot for job in jobs if job.snapshot}
    expired = {snapshot for snapshot in snapshots if not snapshot.renew()}
    if not (jobs := [job for job in jobs if job.snapshot not in expired]):
        return set()
    last = dict(Attempt.objects.filter(job__in=jobs).order_by("number").values_list("job", "pk"))
    Attempt.objects.filter(pk__in=last.values()).update(stop_reason=EndReason.REQUEUED)
    anew = {"spent_s": 0.0, "retries_used": 0, "saved_work": 0.0}
    reopen(jobs, JobState.QUEUED, f"Requeued by {user}.", **anew)
    if any(job.dependency_id for job in jobs):
        dispatch.request(registry.STRAND)
    return {job.pk for job in jobs}
