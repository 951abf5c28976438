"""Runs a job again under its own id, as `scontrol requeue` does.

The attempt that it leaves behind gets the stop reason REQUEUED, even if it had ended. The job's
time limit and its budgets for failures begin afresh from there.
"""

from collections.abc import Collection

from django.db import transaction

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job, Part
from gogh_web.jobs.transitions.steering import ask_to_stop
from gogh_web.jobs.transitions.steps import batches, lock_jobs, reopen
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, JobState

_RESUBMIT = "Use `gogh resubmit`."


@transaction.atomic
def requeue(job_ids: Collection[int], user: User) -> list[int]:
    """A running job stays running until its processes are gone. Returns those that it changed."""
    lock_jobs(job_ids)
    changed = []
    for batch in batches(sorted(job_ids)):
        jobs = Job.objects.filter(pk__in=batch).exclude(state=JobState.QUEUED).order_by("pk")
        for job in jobs.select_related("user"):
            if not requeue_obstacle(job) and _requeue(job, user):
                changed.append(job.pk)
    return changed


def requeue_obstacle(job: Job) -> str:
    """Why the job cannot be requeued, or empty."""
    if job.requeue is False:
        return "it has --no-requeue."
    if job.service:
        return "it is a service."
    if not job.is_final:
        cancelled = job.attempts.filter(ended_at=None, stop_reason=EndReason.CANCELLED)
        return "it is being cancelled." if cancelled.exists() else ""
    if job.snapshot and job.snapshot.expired_at:
        return "its snapshot has expired. Submit it again with --snapshot."
    if job.environment_erased_at and job.erased_variables:
        return f"the values of its environment were erased. {_RESUBMIT}"
    if not job.user.usable_projects().filter(pk=job.project_id).exists():
        return f"its owner is no longer in the project {job.project}."
    if job.project.retired_at:
        return f"its project, {job.project}, is retired."
    parts = Part.objects.filter(attempt__job=job)
    if parts.exclude(log_expired_at=None).exists():
        return f"its log has expired. {_RESUBMIT}"
    unconfirmed = parts.filter(ended_at=None, attempt__end_reason=EndReason.CANCELLED)
    if not job.requeue and (part := unconfirmed.first()):
        return f"it may still be running on {part.node}, which is silent. {_RESUBMIT}"
    return ""


def _requeue(job: Job, user: User) -> bool:
    if not job.is_final:
        attempt = job.attempts.get(ended_at=None)
        return ask_to_stop(attempt, EndReason.REQUEUED, f"Requeued by {user}; stopping.")
    if job.snapshot and not job.snapshot.renew():
        return False
    if last := job.attempts.order_by("number").last():
        job.attempts.filter(pk=last.pk).update(stop_reason=EndReason.REQUEUED)
    anew = {"spent_s": 0.0, "retries_used": 0, "saved_work": 0.0}
    reopen(job, JobState.QUEUED, f"Requeued by {user}.", **anew)
    if job.dependency_id:
        dispatch.request(registry.STRAND)
    return True
