"""Turns a user's request into a queued job, or a change to a service."""

import hashlib
import json
from typing import Any

from django.db import IntegrityError, transaction
from rest_framework import status
from rest_framework.exceptions import APIException, ValidationError

from gogh_web.accounts.models import Project, User
from gogh_web.jobs import feasibility, transitions
from gogh_web.jobs.models import Job, Workload
from gogh_web.jobs.requests import JobRequest, Scale
from scheduler import catalog
from scheduler.commands import workload_of


class KeyReusedError(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_detail = "This idempotency key was already used for a different request."


class EndedError(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_detail = "The service has ended."


def submit(user: User, data: Any, idempotency_key: str = "") -> tuple[Job, bool]:
    """The job, and whether it is new. Raises ValidationError, by field, if it is refused."""
    request = JobRequest(data=data)
    request.is_valid(raise_exception=True)
    fields = request.validated_data
    if earlier := _earlier_job(user, idempotency_key, fields):
        return earlier, False
    try:
        return _create(user, fields, idempotency_key), True
    except IntegrityError:
        if earlier := _earlier_job(user, idempotency_key, fields):
            return earlier, False
        raise


def rescale(user: User, job: Job, data: Any) -> None:
    request = Scale(data=data)
    request.is_valid(raise_exception=True)
    if not job.service:
        raise ValidationError({"detail": [f"Job {job.pk} is not a service."]})
    if not request.validated_data:
        raise ValidationError({"detail": ["Give required_rate or max_replicas."]})
    try:
        transitions.rescale(job.pk, user, request.validated_data)
    except transitions.StateChangedError:
        raise EndedError from None


def workload_for(user: User, fields: dict[str, Any]) -> Workload:
    """The project's workload that a checked request names, or that its command implies."""
    command = fields.get("command")
    derived = workload_of(command) if command else catalog.Workload("")
    batch_size = fields.get("batch_size")
    return Workload.objects.get_or_create(
        project=_project(user, fields.get("project")),
        model=fields.get("model") or derived.model,
        batch_size=derived.batch_size if batch_size is None else batch_size,
    )[0]


@transaction.atomic
def _create(user: User, fields: dict[str, Any], idempotency_key: str) -> Job:
    workload = workload_for(user, fields)
    resolved = {"name", "project", "model", "batch_size"}
    job = Job(
        user=user,
        project=_project(user, fields.get("project")),
        name=fields.get("name") or workload.model,
        workload=workload,
        workload_named=bool(fields.get("model")),
        command_digest=_digest([fields["command"], fields.get("directory", ""), fields["gpus"]]),
        idempotency_key=idempotency_key,
        request_digest=_digest(fields),
        **{name: value for name, value in fields.items() if name not in resolved},
    )
    feasibility.check(job)
    transitions.enqueue(job)
    return job


def _project(user: User, name: str | None) -> Project:
    wanted = {"name": name} if name else {"pk": user.default_project_id}
    project = user.usable_projects().filter(**wanted).first()
    if project is None:
        yours = ", ".join(user.projects.values_list("name", flat=True)) or "none"
        cause = f"You are not in a project named {name}" if name else "You have no default project"
        raise ValidationError({"project": [f"{cause}. Yours: {yours}."]})
    return project


def _earlier_job(user: User, idempotency_key: str, fields: dict[str, Any]) -> Job | None:
    if not idempotency_key:
        return None
    job = user.jobs.filter(idempotency_key=idempotency_key).first()
    if job and job.request_digest != _digest(fields):
        raise KeyReusedError
    return job


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
