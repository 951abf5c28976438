"""An attempt seemed to fail by itself, and its node has since turned out to be at fault."""

from django.db import transaction
from django.db.models import F

from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.transitions.reopening import reopen
from gogh_web.jobs.transitions.steps import lock, lock_jobs
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, JobState

_BLAMED_ON_THE_JOB = (EndReason.EXIT_CODE, EndReason.COULD_NOT_START)


@transaction.atomic(savepoint=False)
def give_back(attempt: Attempt, evidence: str) -> None:
    """Returns its retry, or queues its failed job again. Neither happens twice to one job."""
    job = lock(attempt.job_id)
    attempts = list(job.attempts.all())
    last = attempts[-1]
    had_one = any(each.end_reason == EndReason.NODE_FAULT for each in attempts)
    if job.service or had_one or last != attempt or last.end_reason not in _BLAMED_ON_THE_JOB:
        return
    if last.stop_reason == EndReason.REQUEUED:
        return
    news = f"Attempt {attempt.number} does not count, since {evidence}."
    if job.state == JobState.QUEUED:
        Job.objects.filter(pk=job.pk).update(retries_used=F("retries_used") - 1)
        job.add_event(news)
    elif job.state == JobState.FAILED and _may_run_again(job):
        reopen([job], JobState.QUEUED, f"{news} It will run again.")
        _reopen_dependants(job)
        dispatch.request(registry.STRAND)
    else:
        return
    Attempt.objects.filter(pk=attempt.pk).update(end_reason=EndReason.NODE_FAULT)


def _may_run_again(job: Job) -> bool:
    """Not once its owner, or a job that waited for its end, has acted on the failure."""
    if job.requeue is False or job.environment_erased_at:
        return False
    own_copies = job.user.jobs.filter(command_digest=job.command_digest)
    followers = Job.objects.filter(dependency__targets__in=[job.pk, job.array_id or job.pk])
    return not (
        own_copies.filter(submitted_at__gt=job.ended_at).exists()
        or followers.filter(started_at__gt=job.ended_at).exists()
    )


def _reopen_dependants(job: Job) -> None:
    """Those that still cannot run are cancelled again."""
    stranded = Job.objects.filter(
        end_reason=EndReason.DEPENDENCY, ended_at__gte=job.ended_at, environment_erased_at=None
    )
    reopened = [job]
    while reopened:
        targets = {each.array_id or each.pk for each in reopened} | {each.pk for each in reopened}
        reopened = list(stranded.filter(dependency__targets__in=targets).distinct())
        lock_jobs(each.pk for each in reopened)
        for each in reopened:
            reopen([each], JobState.QUEUED, f"Queued again, since job {job.pk} runs again.")
