"""The buttons of a job's page and of the list."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST
from rest_framework import exceptions

from gogh_common.job_options import refusals, values
from gogh_common.job_options.table import OPTIONS
from gogh_web.api.errors import by_field
from gogh_web.jobs import shell_syntax
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Job
from gogh_web.operations import (
    bulk_resubmission,
    job_changes,
    job_control,
    resubmission,
    submission,
)
from gogh_web.operations.environments import erasing
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs.filters import Filters, ids_among
from gogh_web.ui.parts.numbers import NumberField

MOST_TOLD = 8

_DONE = {"cancel": "Cancelled", "hold": "Held", "release": "Released", "requeue": "Requeued"}


@require_POST
def act(request: HttpRequest, job_id: int, action: str) -> HttpResponse:
    with _job_to_change(request, job_id) as job:
        job_control.act_on(viewer_of(request), action, job)
        if job.is_final and action != "requeue":
            messages.info(request, "The job had already ended.")
    return redirect("job", job_id)


@require_POST
def scale(request: HttpRequest, job_id: int) -> HttpResponse:
    with _job_to_change(request, job_id) as job:
        try:
            rate = NumberField(required=False).clean(request.POST.get("required_rate"))
        except ValidationError as error:
            raise exceptions.ValidationError({"required_rate": error.messages}) from None
        typed = {"required_rate": rate, "max_replicas": request.POST.get("max_replicas") or None}
        job_changes.change(viewer_of(request), job, typed)
    return redirect("job", job_id)


@require_POST
def set_time_limit(request: HttpRequest, job_id: int) -> HttpResponse:
    with _job_to_change(request, job_id) as job:
        option = OPTIONS["time_limit_s"]
        try:
            limit_s = option.kind.read(request.POST.get("time_limit", "").strip() or "none")
        except values.BadValueError as error:
            raise exceptions.ValidationError({option.name: [str(error)]}) from None
        change = {**option.as_fields(limit_s), "whole_array": "whole_array" in request.POST}
        job_changes.change(viewer_of(request), job, change)
    return redirect("job", job_id)


@require_POST
def erase_environment(request: HttpRequest, job_id: int) -> HttpResponse:
    with _job_to_change(request, job_id) as job:
        erasing.erase(viewer_of(request), job)
        messages.info(request, "The values of its environment are erased.")
    return redirect("job", job_id)


@require_POST
def erase_environments(request: HttpRequest) -> HttpResponse:
    """Of the viewer's own jobs that match the list's filters, which the address has."""
    viewer = viewer_of(request)
    erasure = erasing.erase_all(viewer, Filters.read(viewer, request.GET).own(viewer))
    count, live = len(erasure.jobs), len(erasure.still_needed)
    told = f"Erased the environment of {_counted(count)}."
    if live:
        told += f" It stays for {live:,} that still need{pluralize(live, 's,')} it."
    messages.info(request, told)
    return redirect(reverse("jobs", query=request.GET))


@require_POST
def resubmit(request: HttpRequest, job_id: int) -> HttpResponse:
    typed = request.POST.get("key")
    key = f"copy-{job_id}-{hashlib.sha256(typed.encode()).hexdigest()}" if typed else ""
    with _job_to_change(request, job_id) as job:
        copy = resubmission.resubmit(viewer_of(request), job, {}, key)
        job_id = copy.job.pk
        for warning in copy.warnings:
            messages.warning(request, warning)
    return redirect("job", job_id)


@require_POST
def act_on_selected(request: HttpRequest) -> HttpResponse:
    """The address has the list's filters. An array's row stands for its tasks that match them."""
    viewer = viewer_of(request)
    filters = Filters.read(viewer, request.GET)
    action = request.POST.get("action", "")
    job_ids = ids_among(request.POST.getlist("jobs"))
    array_ids = ids_among(request.POST.getlist("arrays"))
    back = redirect(reverse("jobs", query=request.GET))
    if action == "cancel-all":
        action, jobs = "cancel", filters.cancellable(viewer)
    elif action == "resubmit-all":
        action, jobs = "resubmit", filters.jobs(viewer)
    elif action not in (*job_control.ACTIONS, "resubmit"):
        raise BadRequest("no such action")
    elif job_ids or array_ids:
        tasks = filters.jobs(viewer).filter(array__in=array_ids).values("pk")
        jobs = Job.objects.visible_to(viewer).filter(Q(pk__in=job_ids) | Q(pk__in=tasks))
    else:
        messages.info(request, "Tick the jobs first.")
        return back
    if action == "resubmit":
        _resubmit_all(request, filters.resubmittable(viewer).filter(pk__in=jobs))
    else:
        count = len(job_control.act_on_all(viewer, action, jobs))
        messages.info(request, f"{_DONE[action]} {_counted(count)}.")
    return back


def _resubmit_all(request: HttpRequest, jobs: QuerySet[Job]) -> None:
    try:
        # The list copies a job only once, so one key serves for all of its requests.
        outcome = bulk_resubmission.resubmit_all(viewer_of(request), jobs, {}, "list")
    except exceptions.ValidationError as refusal:
        messages.error(request, f"Nothing was resubmitted. {_in_labels(by_field(refusal))}")
        return
    count = sum(len(copy.originals) for copy in outcome.copies)
    numbers = _listed([copy.id for copy in outcome.copies])
    messages.info(request, f"Resubmitted {_counted(count)}{numbers and f', as {numbers}'}.")
    warnings = dict.fromkeys(warning for copy in outcome.copies for warning in copy.warnings)
    for warning in list(warnings)[:MOST_TOLD]:
        messages.warning(request, warning)
    if left_out := [job_id for refused in outcome.refused for job_id in refused.originals]:
        first = outcome.refused[0]
        messages.error(
            request,
            f"{_counted(len(left_out))} could not be resubmitted: {_listed(left_out)}. "
            f"Job {left_out[0]}: {_in_labels({first.field: [first.cause]})}",
        )


def _counted(count: int) -> str:
    return f"{count:,} job{pluralize(count)}"


def _listed(job_ids: list[int]) -> str:
    rest = len(job_ids) - MOST_TOLD
    return ", ".join(map(str, job_ids[:MOST_TOLD])) + (f" and {rest:,} more" if rest > 0 else "")


def _in_labels(errors: Mapping[str, Sequence[str]]) -> str:
    return refusals.in_one_line(errors, refusals.LABELS.get, refusals.QUOTED_LABELS)


def go_to_new(request: HttpRequest, job: Job) -> HttpResponse:
    for warning in shell_syntax.warnings(job):
        messages.warning(request, warning)
    if job.array_id is None:
        return redirect("job", job.pk)
    for warning in outbox.warnings(job):
        messages.warning(request, warning)
    return redirect(reverse("jobs", query={"array": job.array_id}))


@contextmanager
def _job_to_change(request: HttpRequest, job_id: int) -> Iterator[Job]:
    """A refusal in the block becomes a page's."""
    job = get_object_or_404(Job.objects.visible_to(viewer_of(request)), pk=job_id)
    try:
        yield job
    except exceptions.PermissionDenied as refusal:
        raise PermissionDenied(str(refusal)) from None
    except exceptions.ValidationError as refusal:
        messages.error(request, f"Nothing was changed. {_in_labels(by_field(refusal))}")
    except (job_control.WrongStateError, submission.EndedError) as conflict:
        messages.info(request, str(conflict))
