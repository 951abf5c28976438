"""Undoes the end of jobs."""

from collections.abc import Sequence
from typing import Any

from gogh_web.jobs.models import Job, JobEvent, Mail
from gogh_web.jobs.transitions.steps import NO_PLACE
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import JobState


def reopen(jobs: Sequence[Job], state: JobState, reason: str, **fields: Any) -> None:
    """For a batch of locked jobs that ended, or whose last attempts did. Their mail is due anew."""
    unended = {"ended_at": None, "end_reason": "", "exit_code": None, "not_before": None}
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(
        state=state, reason=reason, settled=False, **unended, **NO_PLACE, **fields
    )
    JobEvent.objects.bulk_create(JobEvent(job=job, state=state, message=reason) for job in jobs)
    mailing = (job for job in jobs if job.is_final and set(job.mail_on) - {"start"})
    for job_id in sorted({job.array_id or job.pk for job in mailing}):
        Mail.objects.get_or_create(job_id=job_id, about_start=False)
    dispatch.request(registry.ALLOCATE)
