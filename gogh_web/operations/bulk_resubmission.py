"""Resubmits many jobs at once. Tasks of one array become one new array, with the same indices."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q, QuerySet
from rest_framework.exceptions import APIException, ValidationError

from gogh_web.accounts.models import User
from gogh_web.jobs import arrays
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import Change
from gogh_web.operations import resubmission, selection
from scheduler.lifecycle import EndReason, JobState

MOST_COPIES = 200


class BulkResubmission(selection.Selection, resubmission.CopiedVariables):
    """Those of your own jobs that match all that is given. Without `state`, the failed ones."""


@dataclass(frozen=True)
class CopyMade:
    """A new job or array, and the jobs that it is a copy of."""

    id: int
    originals: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class CopyRefused:
    """Jobs that got no copy. `field` names the option that `cause` is about, or is empty."""

    originals: list[int]
    field: str
    cause: str


@dataclass(frozen=True)
class Resubmitted:
    """If some jobs are refused, the others are still copied."""

    copies: list[CopyMade] = field(default_factory=list)
    refused: list[CopyRefused] = field(default_factory=list)


def resubmit_selected(user: User, data: Any, idempotency_key: str) -> Resubmitted:
    BulkResubmission.read(data)
    of_variables = resubmission.CopiedVariables().fields.keys() & data
    jobs = selection.selected(user, {name: data[name] for name in data.keys() - of_variables})
    if "state" not in data:
        jobs = jobs.filter(state=JobState.FAILED)
    return resubmit_all(user, jobs, {name: data[name] for name in of_variables}, idempotency_key)


def resubmit_all(
    user: User, jobs: QuerySet[Job], variables: dict[str, Any], idempotency_key: str
) -> Resubmitted:
    groups = _alike(jobs)
    if len(groups) > MOST_COPIES:
        raise ValidationError(
            f"That is {len(groups):,} jobs and arrays. Resubmit at most {MOST_COPIES} at once."
        )
    outcome = Resubmitted()
    digest = hashlib.sha256(idempotency_key.encode()).hexdigest()
    for indices in groups:
        job_ids = list(indices)
        first = Job.objects.get(pk=job_ids[0])
        tasks = {"array": arrays.as_ranges(indices.values())} if first.array_id else {}
        key = idempotency_key and f"copy-{first.pk}-{digest}"
        try:
            copy = resubmission.resubmit(user, first, variables | tasks, key)
            outcome.copies.append(CopyMade(copy.job.pk, job_ids, copy.warnings))
        except APIException as refusal:
            outcome.refused.append(CopyRefused(job_ids, *_first_cause(refusal)))
    return outcome


def _alike(jobs: QuerySet[Job]) -> list[dict[int, Any]]:
    """The index by id, for each job or array. Tasks that were changed since are copied apart."""
    changeable = sorted(Change().fields.keys() - {"whole_array"})
    marked = jobs.annotate(was_stranded=Q(end_reason=EndReason.DEPENDENCY)).order_by("pk")
    rows = marked.values_list("pk", "array", "array_index", "was_stranded", *changeable)
    groups: dict[object, dict[int, Any]] = defaultdict(dict)
    for job_id, array_id, index, *request in rows.iterator():
        groups[array_id or job_id, *request][job_id] = index
    return list(groups.values())


def _first_cause(refusal: APIException) -> tuple[str, str]:
    if not isinstance(refusal.detail, dict):
        return "", str(refusal.detail)
    name, causes = next(iter(refusal.detail.items()))
    cause = causes[0] if isinstance(causes, list) else causes
    return "" if name == "detail" else name, str(cause)
