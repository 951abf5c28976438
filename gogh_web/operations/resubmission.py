"""Submits a copy of a job, through the same checks as any request."""

from typing import Any, NamedTuple

from django.utils import timezone
from rest_framework import serializers
from rest_framework.exceptions import PermissionDenied, ValidationError

from gogh_common.job_options.table import BY_FIELD
from gogh_web.accounts.models import User
from gogh_web.fairness import admission
from gogh_web.jobs.models import Job
from gogh_web.jobs.request_fields import Strict, Verbatim
from gogh_web.operations import submission
from gogh_web.operations.environments import copying
from gogh_web.operations.job_control import WrongStateError
from scheduler.lifecycle import EndReason


class CopiedVariables(Strict):
    environment = serializers.DictField(
        child=Verbatim(allow_null=True),
        required=False,
        help_text="Variables to set on top of the job's own. Null unsets one.",
    )
    caller_environment = serializers.DictField(
        child=Verbatim(),
        required=False,
        help_text="The caller's variables, which are used only if the job's values were erased. "
        "Such a job needs this or `environment`.",
    )


class Resubmission(CopiedVariables):
    array = serializers.CharField(
        required=False,
        help_text="For a task of an array: the indices to run, in place of its own, as in 1,5. "
        "They share the array's limit, unless this gives another, as in 1,5%2.",
    )


class Copy(NamedTuple):
    """`warnings` are what whoever asked for it must be told at once."""

    job: Job
    is_new: bool
    warnings: list[str]


def resubmit(user: User, job: Job, data: Any, idempotency_key: str = "") -> Copy:
    """For its owner alone: anyone else would get its environment, or act in the owner's name."""
    if job.user_id != user.pk:
        raise PermissionDenied("Only its owner may resubmit a job.")
    changes = Resubmission.read(data)
    if job.snapshot and job.snapshot.expired_at:
        raise WrongStateError(
            f"The snapshot of job {job.pk} has expired. Submit it again with --snapshot."
        )
    request = _request_for(job)
    if "array" in changes:
        if job.array_id is None:
            raise ValidationError({"array": [f"Job {job.pk} is not in an array."]})
        request["array"] = changes["array"]
    if job.array and job.array.limit and "%" not in request["array"]:
        request["array"] += f"%{job.array.limit}"
    copied = copying.for_copy(job, changes.get("environment"), changes.get("caller_environment"))
    request.update(environment=copied.variables, explicit_variables=copied.explicit)
    request["priority"] = admission.permitted_priority(job, job.priority, user)
    copy, is_new = submission.submit(user, request, idempotency_key, job, copied.warnings)
    return Copy(
        copy, is_new, [*copied.warnings, *_dependency_warnings(job), *_input_warnings(copy)]
    )


def _input_warnings(copy: Job) -> list[str]:
    """An empty input in its place could give a wrong result."""
    if not copy.stdin:
        return []
    return [
        f"If it reads its standard input, it waits until `gogh attach {copy.pk}` gives it some."
    ]


def _dependency_warnings(original: Job) -> list[str]:
    if original.dependency is None or original.end_reason != EndReason.DEPENDENCY:
        return []
    return [
        f"The copy does not wait for {original.dependency.text}, which can never be met, "
        "so it may start at once."
    ]


def _request_for(job: Job) -> dict[str, Any]:
    """It leaves out a hold, a deadline that has passed, and a dependency that ended the job."""
    names = {"command", "script_path", "origin", *BY_FIELD}
    request = {
        field.name: getattr(job, field.name)
        for field in Job._meta.fields
        if field.name in names
        and not field.is_relation
        and getattr(job, field.name) != field.get_default()
    }
    request.update(project=job.project.name, gpus=job.gpus)
    if job.workload_named:
        request["model"] = job.workload.model
    if job.script:
        request["script"] = job.script.text
    if job.snapshot:
        request["snapshot"] = job.snapshot.digest
    if job.array_id:
        request["array"] = str(job.array_index)
    if job.dependency and job.end_reason != EndReason.DEPENDENCY:
        request["dependency"] = job.dependency.text
    if job.deadline and job.deadline <= timezone.now():
        del request["deadline"]
    return request
