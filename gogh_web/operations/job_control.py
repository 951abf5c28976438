"""What people do to jobs that exist, for the API and the pages alike: who may, and the audit."""

from collections import defaultdict
from collections.abc import Callable, Collection
from signal import Signals
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from rest_framework import serializers, status
from rest_framework.exceptions import APIException, PermissionDenied

from gogh_common.protocol import SignalTarget
from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from gogh_web.jobs.models.job import IS_LIVE
from gogh_web.jobs.request_fields import Strict
from gogh_web.jobs.transitions.steering import MOST_SIGNALS
from scheduler.lifecycle import Holder, JobState

SIGNAL_TARGETS = [each.value for each in SignalTarget]
ACTIONS: dict[str, Callable[[Collection[int], User], list[int]]] = {
    "cancel": transitions.cancel_all,
    "hold": transitions.hold,
    "release": transitions.release,
    "requeue": transitions.requeue,
}


class WrongStateError(APIException):
    status_code = status.HTTP_409_CONFLICT


class SignalRequest(Strict):
    signal = serializers.CharField(max_length=16, help_text="A name such as USR1, or a number.")
    to = serializers.ChoiceField(
        SIGNAL_TARGETS,
        required=False,
        help_text="By default a batch script's steps, and all of any other job's processes.",
    )

    def validate_signal(self, given: str) -> str:
        name = "SIG" + given.upper().removeprefix("SIG")
        try:
            found = Signals(int(given)) if given.isdecimal() else Signals[name]
        except (KeyError, ValueError):
            raise serializers.ValidationError("There is no such signal.") from None
        return found.name.removeprefix("SIG")


@transaction.atomic
def act_on_all(user: User, action: str, jobs: QuerySet[Job]) -> list[int]:
    """Passes over the jobs that are not the user's to change. Returns those that it changed."""
    permitted = jobs if user.is_superuser else jobs.filter(user=user)
    if action != "requeue":
        permitted = permitted.filter(IS_LIVE)
    owners = dict(permitted.values_list("pk", "user__username"))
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
    if action == "hold" and job.state != JobState.QUEUED and not job.held_by:
        raise WrongStateError(f"Only a queued job can be held, and {its_state(job)}.")
    if action == "release" and job.held_by == Holder.ADMIN and not job.is_final:
        raise PermissionDenied("An admin has held this job, and only an admin may release it.")
    if action == "requeue" and (obstacle := transitions.requeue_obstacle(job)):
        raise WrongStateError(f"Job {job.pk} cannot be requeued: {obstacle}")


@transaction.atomic
def signal(user: User, job: Job, data: Any) -> None:
    """A job that is not a batch script has no steps, so all its processes stand for them."""
    check_permitted(user, job, "signal")
    wanted = SignalRequest.read(data)
    to = wanted.get("to", SignalTarget.STEPS.value)
    if to == SignalTarget.STEPS and not job.slurm:
        to = SignalTarget.ALL.value
    if not transitions.send_signal(job.pk, user, wanted["signal"], to):
        if job.attempts.filter(ended_at=None, started_at__isnull=False).exists():
            raise WrongStateError(f"One attempt can be sent at most {MOST_SIGNALS} signals.")
        raise WrongStateError(f"The command of {job} is not running, so it takes no signal.")
    if job.user_id != user.pk:
        trail.record(user, "job.signal", str(job), f"of {job.user}: {wanted['signal']}")


def check_permitted(user: User, job: Job, action: str) -> None:
    if not job.may_be_changed_by(user):
        raise PermissionDenied(f"Only its owner or an admin may {action} a job.")


def its_state(job: Job) -> str:
    job.refresh_from_db(fields=["state"])
    return f"{job} has ended" if job.is_final else f"{job} is {job.state}"
