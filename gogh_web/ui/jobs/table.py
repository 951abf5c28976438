"""The list of jobs. An array is one row, which leads to a list of its tasks."""

from dataclasses import dataclass

from django.core.paginator import Page, Paginator
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Job
from gogh_web.operations import selection
from gogh_web.operations.environments import erasing
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs.filters import LIVE, Filters
from gogh_web.ui.jobs.order import COLUMNS, Order
from gogh_web.ui.parts.occupants import usernames_seen_by

JOBS_PER_PAGE = 50


@dataclass(frozen=True)
class Row:
    """With `tasks`, a count by state, it stands for the array's tasks that match the filters.

    The viewer could cancel `cancellable` of its jobs, and resubmit `resubmittable`.
    """

    job: Job
    tasks: dict[str, int] | None
    array_size: int
    cancellable: int
    resubmittable: int

    @property
    def may_be_chosen(self) -> bool:
        return bool(self.cancellable or self.resubmittable)

    @property
    def task_count(self) -> int:
        return sum((self.tasks or {}).values())


@dataclass(frozen=True)
class Heading:
    """`sort` is what its link asks for, and `direction` is empty unless it sorts the list."""

    title: str
    sort: str
    direction: str


@dataclass(frozen=True)
class Dropdown:
    name: str
    title: str
    chosen: str
    choices: list[str]


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    viewer = viewer_of(request)
    filters = Filters.read(viewer, request.GET)
    order = Order.read(request.GET.get("sort", ""), of_tasks=filters.array is not None)
    folds = order.column.folds and not filters.array
    jobs: QuerySet[Job] = filters.jobs(viewer)
    counts = selection.count_statuses(filters.in_any_state(viewer))
    tabs = {name: counts.get(name, 0) for name in selection.STATUSES}
    if filters.state == LIVE:
        tabs[LIVE] = sum(tabs[name] for name in selection.LIVE_STATUSES)
    row_count = tabs.get(filters.state, sum(counts.values()))
    if folds:
        row_count -= _folded_away(jobs)
        jobs = selection.folded(jobs)
    shown = _page_of(jobs, row_count, order, request.GET.get("page"))
    rows = _rows(viewer, filters, list(shown), folds)
    context = {
        "page": shown,
        "rows": rows,
        "has_live_rows": any(row.cancellable for row in rows),
        "has_failed_rows": any(row.resubmittable for row in rows),
        "filters": filters,
        "dropdowns": [] if "X-Refresh" in request.headers else _dropdowns(viewer, filters),
        "order": order,
        "headings": {name: _heading(name, order) for name in COLUMNS},
        "states": list(tabs.items()),
        "total": sum(counts.values()),
        "cancellable": filters.cancellable(viewer).count(),
        "resubmittable": filters.resubmittable(viewer).count() if filters.array else 0,
        "erasable": erasing.count_erasable(filters.own(viewer)),
    }
    return render(request, "jobs/list.html", context)


def _folded_away(jobs: QuerySet[Job]) -> int:
    tasks = jobs.filter(~Q(array=None))
    counts = tasks.aggregate(task_count=Count("pk"), array_count=Count("array", distinct=True))
    return counts["task_count"] - counts["array_count"]


def _page_of(jobs: QuerySet[Job], count: int, order: Order, number: str | None) -> Page:
    shown: Page = Paginator(range(count), JOBS_PER_PAGE).get_page(number)
    first, end = max(0, shown.start_index() - 1), shown.end_index()
    if first <= count - end:
        job_ids = order.ids(jobs, slice(first, end))
    else:  # the database walks past every row before those wanted
        job_ids = order.ids(jobs, slice(count - end, count - first), from_end=True)[::-1]
    details = Job.objects.select_related("user", "project")
    by_id = details.prefetch_related("attempts__parts__claims").in_bulk(job_ids)
    shown.object_list = [by_id[job_id] for job_id in job_ids]
    return shown


def _rows(viewer: User, filters: Filters, jobs: list[Job], folds: bool) -> list[Row]:
    """Where the filters leave one task of several, that task has a row of its own."""
    firsts = jobs if folds else []
    whole = matching = selection.array_statuses(firsts)
    if filters.is_narrowed or filters.state:
        matching = selection.array_statuses(firsts, filters.jobs(viewer))
    failed = filters.resubmittable(viewer)
    failed_ids = set(failed.filter(pk__in=[job.pk for job in jobs]).values_list("pk", flat=True))
    failed_tasks = dict(failed.filter(array__in=whole).values_list("array").annotate(Count("pk")))
    rows = []
    for job in jobs:
        tasks: dict[str, int] | None = matching.get(job.array_id or 0, {})
        size = sum(whole.get(job.array_id or 0, {}).values())
        if not tasks or sum(tasks.values()) == 1 < size:
            tasks = None
        live = sum((tasks or {job.state: 1}).get(name, 0) for name in selection.LIVE_STATUSES)
        again = failed_tasks.get(job.array_id, 0) if tasks else int(job.pk in failed_ids)
        rows.append(Row(job, tasks, size, live if job.may_be_changed_by(viewer) else 0, again))
    return rows


def _heading(name: str, order: Order) -> Heading:
    direction = "descending" if order.descending else "ascending"
    sort = str(order.after_choosing(name))
    return Heading(COLUMNS[name].title, sort, direction if name == order.name else "")


def _dropdowns(viewer: User, filters: Filters) -> list[Dropdown]:
    """They name nobody whose jobs the viewer could not see."""
    projects = viewer.usable_projects()
    offered = (
        ("user", "User", filters.user, usernames_seen_by(viewer)),
        ("project", "Project", filters.project, projects.values_list("name", flat=True)),
        ("gpu_type", "Ran on", filters.gpu_type, Gpu.objects.types()),
    )
    return [
        Dropdown(name, title, chosen, sorted({*choices, chosen} - {""}, key=str.lower))
        for name, title, chosen, choices in offered
    ]
