"""Changes what a live job asked for, for the API and the pages alike."""

from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.text import Truncator
from rest_framework.exceptions import PermissionDenied, ValidationError

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.fairness import admission
from gogh_web.jobs import time_limits, transitions
from gogh_web.jobs.dependencies import storing
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.requests import Change, Scale
from gogh_web.operations import submission
from gogh_web.operations.job_control import WrongStateError, check_permitted, its_state
from scheduler.lifecycle import JobState

LONGEST_TOLD = 200


@transaction.atomic
def change(user: User, job: Job, data: Any) -> None:
    """All of the changes, or none."""
    check_permitted(user, job, "change")
    wanted = Change.read(data)
    is_for_array = wanted.pop("whole_array", False) and job.array_id is not None
    if not wanted:
        fields = "required_rate, max_replicas, priority, dependency or time_limit_s"
        raise ValidationError({"detail": [f"Give {fields}."]})
    jobs = Job.objects.filter(Q(array=job.array_id) if is_for_array else Q(pk=job.pk))
    subject = f"array {job.array_id}" if is_for_array else str(job)
    if "dependency" in wanted:
        storing.take_turn()
    transitions.lock_jobs(jobs.values_list("pk", flat=True))
    if scale := {name: wanted[name] for name in Scale().fields.keys() & wanted}:
        submission.rescale(user, job, scale)
    if "priority" in wanted:
        _change_priority(user, job, jobs.live(), wanted["priority"])
    if "dependency" in wanted:
        _change_dependency(user, job, jobs.filter(state=JobState.QUEUED), wanted["dependency"])
    if "time_limit_s" in wanted:
        _change_time_limit(user, job, jobs.live(), wanted["time_limit_s"])
    if job.user_id != user.pk:
        changes = ", ".join(f"{name} = {value}" for name, value in wanted.items())
        trail.record(user, "job.change", subject, f"of {job.user}: {changes}")


def _change_priority(user: User, job: Job, live: QuerySet[Job], priority: int) -> None:
    if not live.exists():
        raise WrongStateError(f"Its priority can no longer change: {its_state(job)}.")
    if live.filter(priority__lt=priority).exists():
        admission.check_priority(job, priority, user)
    job_ids = list(live.exclude(priority=priority).values_list("pk", flat=True))
    transitions.amend(job_ids, f"{user} set its priority to {priority}.", priority=priority)


def _change_time_limit(user: User, job: Job, live: QuerySet[Job], limit_s: float | None) -> None:
    if not live.exists():
        raise WrongStateError(f"Its time limit can no longer change: {its_state(job)}.")
    if limit_s and job.service:
        raise ValidationError({"time_limit_s": ["A service has no end."]})
    if job.warning_signal and (limit_s or 0.0) <= job.warning_s:
        problem = f"Its warning signal needs a time limit of more than {job.warning_s:g} s."
        raise ValidationError({"time_limit_s": [problem]})
    raised = live.filter(time_limit_s__lt=limit_s) if limit_s else live
    borrowing = Attempt.objects.filter(job__in=raised, ended_at=None, is_backfill=True)
    if not user.is_superuser and borrowing.exists():
        raise PermissionDenied(
            "It started early on GPUs that are reserved for another job, because of its time "
            "limit. Only an admin may raise that now."
        )
    job_ids = list(live.exclude(time_limit_s=limit_s).values_list("pk", flat=True))
    told = f"set its time limit to {limit_s:.0f} s" if limit_s else "removed its time limit"
    transitions.amend(job_ids, f"{user} {told}.", time_limit_s=limit_s)
    time_limits.follow_own_limits(job_ids)


def _change_dependency(user: User, job: Job, queued: QuerySet[Job], text: str) -> None:
    job_ids = list(queued.values_list("pk", flat=True))
    if not job_ids:
        raise WrongStateError(f"Only a queued job's dependency can change, and {its_state(job)}.")
    if not text:
        transitions.amend(job_ids, f"{user} removed its dependency.", dependency=None)
        return
    dependency = storing.store(text, {user, job.user}, len(job_ids))
    told = Truncator(text).chars(LONGEST_TOLD)
    transitions.amend(job_ids, f"{user} set its dependency to {told}.", dependency=dependency)
    storing.refuse_cycle(job_ids)
