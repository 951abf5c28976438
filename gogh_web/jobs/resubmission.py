"""Submits a copy of a job, through the same checks as any request."""

from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.exceptions import PermissionDenied, ValidationError

from gogh_web.accounts.models import User
from gogh_web.fairness import admission
from gogh_web.jobs import submission
from gogh_web.jobs.models import Job
from gogh_web.jobs.request_fields import Strict
from gogh_web.jobs.requests import JobRequest
from scheduler.lifecycle import EndReason


class Resubmission(Strict):
    array = serializers.CharField(
        required=False,
        help_text="For a task of an array: the indices to run, in place of its own, as in 1,5%2.",
    )


def resubmit(user: User, job: Job, data: Any, idempotency_key: str = "") -> tuple[Job, bool]:
    """For its owner alone: anyone else would get its environment, or act in the owner's name."""
    if job.user_id != user.pk:
        raise PermissionDenied("Only its owner may resubmit a job.")
    changes = Resubmission.read(data)
    if changes and job.array_id is None:
        raise ValidationError({"array": [f"Job {job.pk} is not in an array."]})
    request = _request_for(job) | changes
    request["priority"] = admission.permitted_priority(job, job.priority, user)
    return submission.submit(user, request, idempotency_key, original=job)


def warnings(original: Job) -> list[str]:
    """What whoever asked for a copy of it must be told at once."""
    if original.dependency is None or original.end_reason != EndReason.DEPENDENCY:
        return []
    return [
        f"The copy does not wait for {original.dependency.text}, which can never be met, "
        "so it may start at once."
    ]


def _request_for(job: Job) -> dict[str, Any]:
    """It leaves out a hold, a deadline that has passed, and a dependency that ended the job."""
    names = JobRequest().fields
    request = {
        field.name: getattr(job, field.name)
        for field in Job._meta.fields
        if field.name in names
        and not field.is_relation
        and getattr(job, field.name) != field.get_default()
    }
    request["project"] = job.project.name
    request["environment"] = job.variables
    if job.workload_named:
        request["model"] = job.workload.model
    if job.script:
        request["script"] = job.script.text
    if job.array_id:
        request["array"] = str(job.array_index)
    if job.dependency and job.end_reason != EndReason.DEPENDENCY:
        request["dependency"] = job.dependency.text
    if job.deadline and job.deadline <= timezone.now():
        del request["deadline"]
    return request
