"""What people do to jobs that exist, for the API and the pages alike: who may, and the audit."""

from collections import defaultdict
from collections.abc import Callable, Collection

from django.db import transaction
from django.db.models import QuerySet
from rest_framework import status
from rest_framework.exceptions import APIException, PermissionDenied

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from scheduler.lifecycle import Holder, JobState

ACTIONS: dict[str, Callable[[Collection[int], User], list[int]]] = {
    "cancel": transitions.cancel_all,
    "hold": transitions.hold,
    "release": transitions.release,
}


class WrongStateError(APIException):
    status_code = status.HTTP_409_CONFLICT


@transaction.atomic
def act_on_all(user: User, action: str, jobs: QuerySet[Job]) -> list[int]:
    """Passes over the jobs that are not the user's to change. Returns those that it changed."""
    permitted = jobs if user.is_superuser else jobs.filter(user=user)
    live = permitted.filter(state__in=[JobState.QUEUED, JobState.RUNNING])
    owners = dict(live.values_list("pk", "user__username"))
    changed = ACTIONS[action](owners, user)
    by_owner = defaultdict(list)
    for job_id in changed:
        by_owner[owners[job_id]].append(job_id)
    by_owner.pop(user.username, None)
    for owner, job_ids in by_owner.items():
        if len(job_ids) == 1:
            trail.record(user, f"job.{action}", f"job {job_ids[0]}", f"of {owner}")
        else:
            subject = f"{len(job_ids)} jobs of {owner}"
            trail.record(user, f"job.{action}", subject, ", ".join(map(str, job_ids)))
    return changed


def act_on(user: User, action: str, job: Job) -> None:
    """Doing what is already done is no error."""
    check_permitted(user, job, action)
    if act_on_all(user, action, Job.objects.filter(pk=job.pk)):
        return
    job.refresh_from_db(fields=["state", "held_by"])
    if action == "hold" and job.state != JobState.QUEUED:
        raise WrongStateError(f"Only a queued job can be held, and {its_state(job)}.")
    if action == "release" and job.held_by == Holder.ADMIN and not job.is_final:
        raise PermissionDenied("An admin has held this job, and only an admin may release it.")


def check_permitted(user: User, job: Job, action: str) -> None:
    if not job.may_be_changed_by(user):
        raise PermissionDenied(f"Only its owner or an admin may {action} a job.")


def its_state(job: Job) -> str:
    job.refresh_from_db(fields=["state"])
    return f"{job} has ended" if job.is_final else f"{job} is {job.state}"
