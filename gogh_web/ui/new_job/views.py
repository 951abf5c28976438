"""The page that submits a job, and the two previews that follow its form as it is filled in."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods, require_POST
from rest_framework.exceptions import ValidationError

from gogh_common.job_options import table
from gogh_web.accounts.models import User
from gogh_web.api.errors import by_field
from gogh_web.jobs.requests import JobRequest
from gogh_web.operations import estimates, submission
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs import actions
from gogh_web.ui.new_job import command, costs
from gogh_web.ui.new_job.form import WORK_FIELDS, JobForm


@dataclass(frozen=True)
class CommandPreview:
    line: str = ""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    needs_shell: bool = False


@dataclass(frozen=True)
class EstimatePreview:
    estimate: estimates.JobEstimate | None = None
    problems: list[str] = field(default_factory=list)

    @cached_property
    def rows(self) -> list[tuple[estimates.Outlook, costs.Cost | None]]:
        outlooks = self.estimate.gpu_types if self.estimate else []
        return list(zip(outlooks, map(costs.Costing().of, outlooks), strict=True))

    @property
    def has_costs(self) -> bool:
        return any(cost for _, cost in self.rows)


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    """Without JavaScript, a button asks for the previews."""
    viewer = viewer_of(request)
    form = JobForm(viewer, request.POST if request.method == "POST" else None)
    context: dict[str, object] = {"form": form, "work_fields": " ".join(WORK_FIELDS)}
    if request.POST.get("action") == "estimate":
        context.update(predicted=_estimate(viewer, form), matching=_command(form))
    elif form.is_valid():
        try:
            return _submit(request, form)
        except ValidationError as refusal:
            form.add_refusal(by_field(refusal))
    form.focus_on_first_problem()
    return render(request, "jobs/new.html", context)


@require_POST
def preview_command(request: HttpRequest) -> HttpResponse:
    form = JobForm(viewer_of(request), request.POST)
    return render(request, "jobs/command.html", {"matching": _command(form)})


@require_POST
def preview_estimate(request: HttpRequest) -> HttpResponse:
    viewer = viewer_of(request)
    predicted = _estimate(viewer, JobForm(viewer, request.POST))
    return render(request, "jobs/estimate.html", {"predicted": predicted})


def _submit(request: HttpRequest, form: JobForm) -> HttpResponse:
    body = form.as_request()
    # The body is part of the key: going back and editing the form asks for a different job.
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
    key = form.cleaned_data["key"] and f"form-{form.cleaned_data['key']}-{digest}"
    job, is_new = submission.submit(viewer_of(request), body, key)
    if not is_new:
        messages.info(request, "The form was sent twice, and made this one job.")
    return actions.go_to_new(request, job)


def _command(form: JobForm) -> CommandPreview:
    if not form["command"].data:
        return CommandPreview()
    if form.is_valid():
        body = form.as_request()
        try:
            JobRequest.read(body)
            return CommandPreview(
                command.command_line(body), [], form.warnings(), form.typed.needs_shell
            )
        except ValidationError as refusal:
            form.add_refusal(by_field(refusal))
    return CommandPreview(problems=form.problems())


def _estimate(viewer: User, form: JobForm) -> EstimatePreview:
    """A slip in a field that has no bearing on speed does not hide it."""
    if not form["command"].data:
        return EstimatePreview()
    if not form.problems(WORK_FIELDS):
        body = table.for_estimate(form.as_request())
        try:
            return EstimatePreview(estimates.estimate_job(viewer, body))
        except ValidationError as refusal:
            form.add_refusal(by_field(refusal))
        except estimates.NoWorkerError as silence:
            return EstimatePreview(problems=[str(silence)])
    return EstimatePreview(problems=form.problems(WORK_FIELDS))
