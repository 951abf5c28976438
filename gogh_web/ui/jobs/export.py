"""The list of jobs as CSV: every page of it, and a row for each task of an array."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.core.exceptions import BadRequest
from django.db.models import Count, Sum
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.cluster.models import Site
from gogh_web.energy.pricing import MJ_PER_KWH
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.models.attempt import sum_of_known
from gogh_web.jobs.models.job import precedence
from gogh_web.operations import selection
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs.filters import Filters
from gogh_web.ui.jobs.order import Order
from scheduler.formats.table import safe_cells

JOBS_PER_BATCH = 10_000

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
_READ = (*_STORED.values(), "service", "held_by")
_OF_ATTEMPTS = (
    *("job", "number", "gpu_type", "started_at", "ended_at", "end_reason", "gpus", "energy_mj"),
)
_USERS_TEXT = ("name", "user", "project", "model", "gpu_type")
_TIMES = ("submitted_at", "started_at", "ended_at")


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


def _rows(job_ids: list[int], origin: str) -> Iterator[tuple[Any, ...]]:
    """Plain values, a column at a time: model instances would be several times slower."""
    stored = Job.objects.filter(pk__in=written_out(job_ids))
    by_id = {job.pk: job for job in stored.values_list(*_READ, named=True)}
    jobs, attempts = [by_id[job_id] for job_id in job_ids], _attempts(job_ids)
    columns: dict[str, Sequence[Any]] = dict(zip(_STORED, zip(*jobs, strict=True), strict=False))
    columns["state"] = [selection.status(job.state, job.held_by) for job in jobs]
    outcomes = (_from_attempts(job, attempts[job.pk], origin) for job in jobs)
    columns.update(zip(_FROM_ATTEMPTS, zip(*outcomes, strict=True), strict=True))
    for name in _USERS_TEXT:
        columns[name] = safe_cells(columns[name])
    zone = timezone.get_current_timezone()
    for name in _TIMES:
        columns[name] = [
            at and at.astimezone(zone).isoformat("T", "seconds") for at in columns[name]
        ]
    return zip(*columns.values(), strict=True)


def _attempts(job_ids: list[int]) -> dict[int, list[Any]]:
    attempts = Attempt.objects.filter(job__in=written_out(job_ids)).values("pk")
    sums = attempts.annotate(gpus=Count("parts__claims"), energy_mj=Sum("parts__claims__energy_mj"))
    by_job = defaultdict(list)
    for attempt in sums.values_list(*_OF_ATTEMPTS, named=True):
        by_job[attempt.job].append(attempt)
    return by_job


def _from_attempts(job: Any, runs: Sequence[Any], origin: str) -> tuple[Any, ...]:
    if not runs:
        return 0, "", None, None, None, None
    last, energy_mj = max(runs, key=precedence), sum_of_known([run.energy_mj for run in runs])
    energy = (None, None) if energy_mj is None else (f"{energy_mj / MJ_PER_KWH:.6f}", origin)
    return len(runs), last.gpu_type, last.gpus, _ran_s([job] if job.service else runs), *energy


def _ran_s(runs: Sequence[Any]) -> int | None:
    spans = [(run.ended_at or timezone.now()) - run.started_at for run in runs if run.started_at]
    return round(sum(span.total_seconds() for span in spans)) if spans else None


def _as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
