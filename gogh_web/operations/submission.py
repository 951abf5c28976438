"""Turns a user's request into queued jobs, or a change to a service."""

import contextlib
import hashlib
import json
import shlex
from collections.abc import Sequence
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from rest_framework import status
from rest_framework.exceptions import APIException, ValidationError

from gogh_common import quantities
from gogh_web.accounts.models import Project, User
from gogh_web.catalog import labelling
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.fairness import admission
from gogh_web.infra import rows
from gogh_web.jobs import arrays, shell_syntax, transitions
from gogh_web.jobs.dependencies import storing
from gogh_web.jobs.directory_snapshots import storing as snapshot_store
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Job, JobArray, Script
from gogh_web.jobs.requests import JobRequest, Scale, source_directory
from gogh_web.operations import feasibility, placement
from scheduler.commands import command_for
from scheduler.lifecycle import Holder

NAMELESS_SCRIPT = "script"

# A request's fields that are not stored as they are.
_RESOLVED = {
    *("name", "project", "model", "config_files", "array", "dependency", "script", "held"),
    "snapshot",
}
# These do not change what runs, and a file may be edited between two tries of one request.
_NOT_COMPARED = {"config_files", "explicit_variables", "origin"}


class KeyReusedError(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_detail = "This idempotency key was already used for a different request."


class EndedError(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_detail = "The service has ended."


def submit(
    user: User,
    data: Any,
    idempotency_key: str = "",
    original: Job | None = None,
    notes: Sequence[str] = (),
) -> tuple[Job, bool]:
    """The job or an array's first task, and whether it is new. It may be a copy of an `original`.

    Raises ValidationError, by field, if it is refused.
    """
    fields = JobRequest.read(data)
    digest = _request_digest(fields, original)
    if earlier := _earlier_job(user, idempotency_key, digest, fields):
        return earlier, False
    snapshot = snapshot_store.whole(user, fields["snapshot"]) if "snapshot" in fields else None
    try:
        with transaction.atomic():
            job = _job_from(user, fields, original)
            if snapshot:
                job.snapshot = snapshot_store.hold(snapshot)
            job.idempotency_key, job.request_digest = idempotency_key, digest
            rules = PlacementRules()
            placement.settle(job, rules, gave_gpus="gpus" in data)
            placement.constrain_for_steps(job, fields.get("script", ""), rules)
            admission.check_quotas(job, fewest_gpus(job, rules))
            _admit(job, fields, original, notes)
        return job, True
    except IntegrityError:
        if earlier := _earlier_job(user, idempotency_key, digest, fields):
            return earlier, False
        raise


def rescale(user: User, job: Job, data: Any) -> None:
    changes = Scale.read(data)
    if not job.service:
        raise ValidationError({"detail": [f"Job {job.pk} is not a service."]})
    if not changes:
        raise ValidationError({"detail": ["Give `required_rate` or `max_replicas`."]})
    try:
        transitions.rescale(job.pk, user, changes)
    except transitions.StateChangedError:
        raise EndedError from None


def _job_from(user: User, fields: dict[str, Any], original: Job | None) -> Job:
    if "command" not in fields:
        fields = _with_command(fields)
    if fields.get("requeue") is False and fields["may_share"] is None:
        # A job that runs out of memory beside a partner is run again, alone.
        fields = fields | {"may_share": False}
    project = project_of(user, fields.get("project"))
    # Only the original's request had the text of its config files.
    label = original.label if original and original.label else labelling.label_for(project, fields)
    return Job(
        user=user,
        project=project,
        name=fields.get("name") or label.model,
        label=label,
        workload=labelling.expected(label),
        workload_named=bool(fields.get("model")),
        command_digest=_command_digest(fields),
        held_by=Holder.OWNER if fields.get("held") else "",
        **{name: value for name, value in fields.items() if name not in _RESOLVED},
    )


def _with_command(fields: dict[str, Any]) -> dict[str, Any]:
    path = fields.get("script_path") or NAMELESS_SCRIPT
    return fields | {"command": command_for(fields["script"], path), "script_path": path}


def fewest_gpus(job: Job, rules: PlacementRules) -> int:
    """A job with no time limit, whose nodes are all in partitions with one, gets the longest."""
    if not (job.partition or job.time_limit_s or job.service):
        limits_s = {p.max_time_s for p in rules.partitions.values() if p.admits(job.project.name)}
        for shorter_s in sorted(filter(None, limits_s), reverse=True):
            with contextlib.suppress(ValidationError):
                return feasibility.check(job, rules)
            job.time_limit_s = shorter_s
    return feasibility.check(job, rules)


def _admit(job: Job, fields: dict[str, Any], original: Job | None, told: Sequence[str]) -> None:
    admission.check_priority(job, job.priority, job.user)
    unexpanded = shell_syntax.warnings(job)
    array, indices = (
        _array_for(job, fields["array"], original) if fields.get("array") else (None, [])
    )
    if fields.get("dependency"):
        job.dependency = storing.store(fields["dependency"], {job.user}, len(indices) or 1)
    if "script" in fields:
        job.script = original.script if original else Script.objects.create(text=fields["script"])
    notes = [f"It is a copy of {original}.", *told] if original else []
    if job.time_limit_s and not fields.get("time_limit_s"):
        notes.append(f"It has its partition's time limit, {quantities.duration(job.time_limit_s)}.")
    if original and original.dependency_id and not job.dependency_id:
        notes.append("It does not have that job's dependency, which can never be met.")
    if original and job.priority < original.priority:
        notes.append(f"Its priority is {job.priority}, the highest that its owner may give it.")
    transitions.enqueue(job, [*notes, *unexpanded, *outbox.warnings(job)], array, indices)
    if array and job.label:
        labelling.place_tasks(job.label, Job.objects.filter(array=array))
    outbox.add(job)
    if original:
        _point_to_copy(original, job)


def _point_to_copy(original: Job, copy: Job) -> None:
    """In an array, each task points to the new task that has its index."""
    if copy.array_id is None:
        Job.objects.filter(pk=original.pk).update(resubmitted_as=copy.pk)
        return
    new_ids = dict(Job.objects.filter(array=copy.array_id).values_list("array_index", "pk"))
    old_ids = dict(Job.objects.filter(array=original.array_id).values_list("array_index", "pk"))
    both = new_ids.keys() & old_ids
    copied = [Job(pk=old_ids[index], resubmitted_as=new_ids[index]) for index in both]
    transitions.lock_jobs([task.pk for task in copied])
    rows.update(Job, copied, ["resubmitted_as"])


def _array_for(job: Job, text: str, original: Job | None) -> tuple[JobArray, list[int]]:
    """The array takes over the job's environment, to store it once."""
    tasks = arrays.parse(text)
    array = JobArray(text=text, limit=tasks.limit, environment=job.environment)
    job.environment = {}
    first, last = tasks.indices[0], tasks.indices[-1]
    whole = original.array if original else None
    if whole and whole.limit and whole.limit == tasks.limit:
        array.limit_of = whole.limit_of or whole.pk
    if whole and whole.first <= first and last <= whole.last:
        array.count, array.first, array.last = whole.count, whole.first, whole.last
    else:
        array.count, array.first, array.last = len(tasks.indices), first, last
    return array, tasks.indices


def project_of(user: User, name: str | None) -> Project:
    if name:
        project = user.usable_projects().filter(name=name).first()
    else:
        project = user.usable_project(user.default_project_id)
    if project is None and name:  # Slurm reads an account's name in any case
        alike = list(user.usable_projects().filter(name__iexact=name)[:2])
        project = alike[0] if len(alike) == 1 else None
    if project is None or project.retired_at:
        yours = ", ".join(user.projects.current().values_list("name", flat=True)) or "none"
        cause = f"You are not in a project named {name}" if name else "You have no default project"
        remedy = _how_to_get(name, user) if name else ""
        if project:
            cause, remedy = f"The project {project} is retired", ""
        raise ValidationError({"project": [f"{cause}. Yours: {yours}.{remedy}"]})
    return project


def _how_to_get(project: str, user: User) -> str:
    """The same words whether or not another group has a project of that name."""
    command = shlex.join(["gogh-server", "project", "add", project, user.username])
    return f" To get it, ask an admin to add you on the Projects page, or to run: {command}"


@rows.prepared
def _jobs_with_key(user_id: int, key: str) -> QuerySet[Job]:
    """Without the index's own condition, SQLite would read all of the user's jobs."""
    return Job.objects.exclude(idempotency_key="").filter(user=user_id, idempotency_key=key)


def _earlier_job(
    user: User, idempotency_key: str, digest: str, fields: dict[str, Any]
) -> Job | None:
    """A request's digest is erased with its environment. What it runs is then all that is known."""
    if not idempotency_key:
        return None
    job = next(iter(_jobs_with_key(user.pk, idempotency_key)), None)
    if job is None:
        return None
    if job.environment_erased_at:
        is_repeat = job.command_digest == _command_digest(fields)
    else:
        is_repeat = job.request_digest == digest
    if not is_repeat:
        raise KeyReusedError
    return job


def _request_digest(fields: dict[str, Any], original: Job | None) -> str:
    if original is None:
        return _digest({name: fields[name] for name in fields.keys() - _NOT_COMPARED})
    other = [] if fields["environment"] == original.variables else [fields["environment"]]
    return _digest([original.pk, fields.get("array"), *other])


def _command_digest(fields: dict[str, Any]) -> str:
    command = fields.get("command") or _with_command(fields)["command"]
    run = [command, source_directory(fields), fields["gpus"]]
    return _digest([*run, fields["script"]] if "script" in fields else run)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
