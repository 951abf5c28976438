"""The list of jobs as CSV: every page of it, and a row for each task of an array."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from django.core.exceptions import BadRequest
from django.db.models import Count, Sum
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.cluster.models import Site
from gogh_web.energy.pricing import MJ_PER_KWH
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.models.attempt import sum_of_known
from gogh_web.jobs.models.job import precedence
from gogh_web.operations import selection
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs.filters import Filters
from gogh_web.ui.jobs.order import Order
from scheduler.formats.table import safe_cells

JOBS_PER_BATCH = 2000

_STORED = {
    "id": "pk",
    "array": "array",
    "array_index": "array_index",
    "name": "name",
    "state": "state",
    "end_reason": "end_reason",
    "exit_code": "exit_code",
    "user": "user__username",
    "project": "project__name",
    "model": "workload__model",
    "batch_size": "workload__batch_size",
    "submitted_at": "submitted_at",
    "started_at": "started_at",
    "ended_at": "ended_at",
}
_FROM_ATTEMPTS = ("attempts", "gpu_type", "gpus", "ran_s", "energy_kwh", "energy_origin")


@require_safe
def download(request: HttpRequest) -> StreamingHttpResponse:
    viewer = viewer_of(request)
    filters = Filters.read(viewer, request.GET)
    if filters.problems:
        raise BadRequest(" ".join(filters.problems))
    order = Order.read(request.GET.get("sort", ""), of_tasks=filters.array is not None)
    return StreamingHttpResponse(
        _pieces(order.ids(filters.jobs(viewer))),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": 'attachment; filename="gogh-jobs.csv"'},
    )


def _pieces(job_ids: list[int]) -> Iterator[str]:
    origin = "simulated" if Site.is_simulated() else "measured"
    # Without the mark, Excel reads UTF-8 as a local code page.
    yield "\N{BYTE ORDER MARK}" + _as_csv([[*_STORED, *_FROM_ATTEMPTS]])
    for first in range(0, len(job_ids), JOBS_PER_BATCH):
        yield _as_csv(_rows(job_ids[first : first + JOBS_PER_BATCH], origin))


def _rows(job_ids: list[int], origin: str) -> Iterator[list[Any]]:
    """Plain values: model instances would make a long export several times slower."""
    stored = Job.objects.filter(pk__in=job_ids).values(*_STORED.values(), "service", "held_by")
    jobs = {job["pk"]: job for job in stored}
    attempts = defaultdict(list)
    for attempt in (
        Attempt.objects.filter(job__in=job_ids)
        .values("job", "number", "gpu_type", "started_at", "ended_at", "end_reason")
        .annotate(gpus=Count("parts__claims"), energy_mj=Sum("parts__claims__energy_mj"))
        .order_by("number")
    ):
        attempts[attempt["job"]].append(attempt)
    for job_id in job_ids:
        job, runs = jobs[job_id], attempts[job_id]
        job["state"] = selection.status(job["state"], job["held_by"])
        energy_mj = sum_of_known([run["energy_mj"] for run in runs])
        last = max(runs, key=lambda run: precedence(SimpleNamespace(**run)), default={})
        yield [
            *(job[field] for field in _STORED.values()),
            len(runs),
            last.get("gpu_type"),
            last.get("gpus"),
            _ran_s([job] if job["service"] else runs),
            None if energy_mj is None else f"{energy_mj / MJ_PER_KWH:.6f}",
            None if energy_mj is None else origin,
        ]


def _ran_s(runs: Sequence[Any]) -> int | None:
    spans = [
        (run["ended_at"] or timezone.now()) - run["started_at"] for run in runs if run["started_at"]
    ]
    return round(sum(span.total_seconds() for span in spans)) if spans else None


def _as_csv(rows: Iterable[Sequence[Any]]) -> str:
    zone = timezone.get_current_timezone()

    def cell(value: object) -> str:
        if isinstance(value, datetime):
            return value.astimezone(zone).isoformat(timespec="seconds")
        return "" if value is None else str(value)

    text = io.StringIO()
    csv.writer(text).writerows(safe_cells(map(cell, row)) for row in rows)
    return text.getvalue()
