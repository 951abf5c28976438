"""Erases the values of ended jobs' environments, on request or once the retention is over.

An array's tasks have one environment between them, which is erased for all or for none.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from rest_framework.exceptions import PermissionDenied

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.infra import rows
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.log_retention import LONGEST_DAYS
from gogh_web.jobs.models import Job, JobArray, JobEvent, Script
from gogh_web.jobs.models.job import IS_LIVE
from gogh_web.jobs.transitions.steps import batches, lock_jobs
from gogh_web.operations.environments import scrubbing
from gogh_web.operations.job_control import WrongStateError
from gogh_web.tasks.leases import Lease

# A run holds up the mail that shares its queue.
JOBS_PER_RUN = 20_000

# These restate sbatch's options, and a copy of the job needs them. SLURM_JWT is not among them.
_FROM_OPTIONS = re.compile(
    r"SLURM_(NPROCS|NTASKS|GPUS|(NTASKS|GPUS|CPUS|MEM)_PER_[A-Z]+|GPU_BIND|OPEN_MODE|NO_REQUEUE"
    r"|SUBMIT_DIR|SUBMIT_HOST|ARRAY_TASK_STEP|JOB_DEPENDENCY)"
)
_EXPORT_LINE = re.compile(r"^#SBATCH.*--export.*", re.MULTILINE)
# The form's key ends in a digest of all that was typed into it.
_KEY_OF_A_FORM = r"^form-.*-[0-9a-f]{64}$"


class Erasure(NamedTuple):
    """Ids: of the jobs that it erased, and of those whose environments are still needed."""

    jobs: list[int]
    still_needed: list[int]


def erase_expired(lease: Lease) -> None:
    """What one run leaves of a backlog, the next goes on with."""
    if days := min(settings.ENVIRONMENT_RETENTION_DAYS, LONGEST_DAYS):
        cutoff = timezone.now() - timedelta(days=days)
        kept = Job.objects.filter(environment_erased_at=None)
        recent = kept.filter(Q(ended_at=None) | Q(ended_at__gte=cutoff))
        due = kept.filter(ended_at__lt=cutoff).exclude(array__in=_arrays_of(recent))
        for batch in batches(list(due.values_list("pk", flat=True)[:JOBS_PER_RUN])):
            with transaction.atomic():
                lease.renew()
                _erase(batch)
    scrubbing.scrub()


def erase_all(user: User, jobs: QuerySet[Job]) -> Erasure:
    """Passes over the jobs that are not the user's to change."""
    permitted = jobs if user.is_superuser else jobs.filter(user=user)
    kept = permitted.filter(environment_erased_at=None).order_by("pk")
    is_needed = _is_needed()
    still_needed = list(kept.filter(is_needed).values_list("pk", flat=True))
    erased = []
    for batch in batches(list(kept.exclude(is_needed).values_list("pk", flat=True))):
        with transaction.atomic():
            job_ids = _erase(batch)
            _record(user, job_ids)
        erased += job_ids
    if erased:
        transaction.on_commit(scrubbing.scrub, robust=True)
    return Erasure(sorted(erased), still_needed)


def count_erasable(jobs: QuerySet[Job]) -> int:
    """How many jobs `erase_all` would change, with the other tasks of their arrays."""
    erasable = jobs.filter(environment_erased_at=None).exclude(_is_needed())
    # In one query this takes Postgres a minute, if it has no statistics yet of a large array.
    array_ids = _arrays_of(erasable).values_list("array", flat=True).distinct()
    tasks = Job.objects.filter(array__in=written_out(array_ids))
    return erasable.filter(array=None).count() + tasks.count()


def erase(user: User, job: Job) -> None:
    """Doing what is already done is no error."""
    if not job.may_be_changed_by(user):
        raise PermissionDenied("Only its owner or an admin may erase a job's environment.")
    if not erase_all(user, Job.objects.filter(pk=job.pk)).still_needed:
        return
    if job.array_id:
        raise WrongStateError(
            f"The tasks of array {job.array_id} share one environment, and need it until all have "
            "ended. Wait for that, or cancel them first."
        )
    raise WrongStateError(
        f"Job {job.pk} needs its environment until it has ended, since it may have to start again. "
        "Wait for that, or cancel it first."
    )


def _is_needed() -> Q:
    return IS_LIVE | Q(array__in=_arrays_of(Job.objects.live()))


def _arrays_of(jobs: QuerySet[Job]) -> QuerySet[Job, Any]:
    return jobs.filter(array__isnull=False).values("array")


def _erase(job_ids: Sequence[int]) -> list[int]:
    """Returns the jobs that it changed, which include the other tasks of these jobs' arrays."""
    lock_jobs(job_ids)
    kept = Job.objects.filter(environment_erased_at=None)
    jobs = list(kept.filter(pk__in=job_ids).only("environment", "array", "script"))
    script_ids = {job.array_id or job.pk: job.script_id for job in jobs}
    scripts = Script.objects.filter(pk__in=script_ids.values(), text__contains="--export")
    exports = {one.pk: "\n".join(_EXPORT_LINE.findall(one.text)) for one in scripts.iterator(16)}
    arrays = list(JobArray.objects.filter(pk__in={job.array_id for job in jobs if job.array_id}))
    scrubbing.expect_leftovers()
    for model, holders in ((Job, [job for job in jobs if job.environment]), (JobArray, arrays)):
        for holder in holders:
            in_script = exports.get(script_ids[holder.pk] or 0, "")
            holder.environment = _without_values(holder.environment, in_script)
        rows.update(model, holders, ["environment"])

    changed = kept.filter(Q(pk__in=job_ids) | Q(array__in=arrays))
    changed_ids = list(changed.values_list("pk", flat=True))
    # A digest would let a guess at a short value be checked.
    changed.filter(idempotency_key__regex=_KEY_OF_A_FORM).update(idempotency_key="")
    changed.update(environment_erased_at=timezone.now(), request_digest="")
    return changed_ids


def _without_values(environment: dict[str, str], export_lines: str) -> dict[str, str | None]:
    """A value that stands in the stored script is no secret, and may steer the job."""
    return {
        name: value if _FROM_OPTIONS.fullmatch(name) or f"{name}={value}" in export_lines else None
        for name, value in environment.items()
    }


def _record(user: User, job_ids: list[int]) -> None:
    message = f"{user} erased the values of its environment."
    by_owner = defaultdict(list)
    for batch in batches(sorted(job_ids)):
        found = Job.objects.filter(pk__in=batch).values_list("pk", "state", "user__username")
        JobEvent.objects.bulk_create(
            JobEvent(job_id=job_id, state=state, message=message) for job_id, state, _ in found
        )
        for job_id, _, owner in found:
            by_owner[owner].append(str(job_id))
    by_owner.pop(user.username, None)
    for owner, ids in by_owner.items():
        subject = f"job {ids[0]}" if len(ids) == 1 else f"{len(ids)} jobs"
        trail.record(user, "job.erase_environment", f"{subject} of {owner}", ", ".join(ids))
