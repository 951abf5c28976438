"""The predictions page: how far forecasts were from what was then measured, and the models."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.accounts.models import User
from gogh_web.catalog import counters, visibility
from gogh_web.catalog.accuracy import (
    MADE,
    Accuracy,
    Outcome,
    Sample,
    accuracy,
    by_kind,
    grouped,
    measured,
    samples,
)
from gogh_web.catalog.models import Forecast, ModelVersion
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.models import Gpu
from gogh_web.energy.database import snapshot
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import Workload
from gogh_web.ui.context import viewer_of
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.predictions import figures
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.counters import CounterCheck

VERSIONS_PER_PAGE = 10
MOST_WORKLOADS = 15
PERIODS_DAYS = {"24h": 1, "7d": 7, "30d": 30, "90d": 90, "1y": 365}
DEFAULT_PERIOD = "90d"


class CounterRow(NamedTuple):
    """`forecasts` are those that were set against this type's counter, in its first row."""

    project: str
    gpu_type: str
    check: CounterCheck
    forecasts: Accuracy | None


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    # Outside a snapshot, Postgres starts workers for these queries, and reads every job for them.
    with snapshot():
        context = _figures(request)
    return render(request, "predictions/page.html", context)


def _figures(request: HttpRequest) -> dict[str, Any]:
    asked = request.GET.get("period", "")
    period = asked if asked in PERIODS_DAYS else DEFAULT_PERIOD
    since = timezone.now() - timedelta(days=PERIODS_DAYS[period])
    search, gpu_type = search_of(request), search_of(request, "gpu_type")
    forecasts = measured(viewer_of(request), since)
    if chosen := gpu_groups.types_named(gpu_type) if gpu_type else []:
        forecasts = forecasts.filter(gpu_type__in=chosen)
    made = "mid_run" if request.GET.get("made") == "mid_run" else "before_start"
    counted = _of_models(forecasts.filter(unit=TRAFFIC_UNIT, before_start=MADE[made]), search)
    forecasts = forecasts.exclude(unit=TRAFFIC_UNIT)
    both = samples(_of_models(forecasts, search))
    taken = both[made]
    context: dict[str, Any] = {
        "periods": PERIODS_DAYS,
        "period": period,
        "search": search,
        "is_mid_run": made == "mid_run",
        "has_forecasts": any(each.total for each in both.values()),
        "by_timing": [
            (name, each.total, accuracy(each.rows) if each.rows else None)
            for name, each in both.items()
        ],
        "chosen_type": gpu_type,
        "gpu_types": sorted({*Gpu.objects.types(), gpu_type} - {""}),
        "counters": _counters(viewer_of(request), counted, made, chosen),
        **_versions(request, taken.rows),
    }
    if taken.rows:
        context.update(_errors(taken), workloads=_by_workload(forecasts, taken, made))
    return context


def _of_models(forecasts: QuerySet[Forecast], search: str) -> QuerySet[Forecast]:
    if not search:
        return forecasts
    # As a list, since Postgres takes any search for a narrow one and plans badly for a wide one.
    found = Workload.objects.filter(model__icontains=search).values_list("pk", flat=True)
    return forecasts.filter(workload__in=written_out([0, *found]))


def _counters(
    viewer: User, counted: QuerySet[Forecast], made: str, chosen: list[str]
) -> list[CounterRow]:
    """Each type's check for the site, and for those of the viewer's projects that have another."""
    checks, own = counters.checks(), {"", *viewer.projects.values_list("name", flat=True)}
    seen = {name: each for name, each in checks.items() if viewer.is_superuser or name in own}
    gpu_types = sorted({gpu_type for each in seen.values() for gpu_type in each})
    outcomes = grouped(samples(counted)[made].rows if gpu_types else [], lambda row: row.gpu_type)
    rows = []
    for gpu_type in gpu_types:
        if gpu_type in chosen or not chosen:
            usual = checks[""].get(gpu_type, CounterCheck())
            found = {
                name: each[gpu_type]
                for name, each in seen.items()
                if each.get(gpu_type, usual) != usual
            }
            if not found or gpu_type in checks[""]:
                found = {"": usual, **found}
            forecasts = accuracy(outcomes[gpu_type]) if gpu_type in outcomes else None
            for name, check in found.items():
                rows.append(CounterRow(name, gpu_type, check, forecasts))
                forecasts = None
    return rows


def _errors(taken: Sample) -> dict[str, Any]:
    rows, palette = taken.rows, Palette.load()
    of_type = sorted(grouped(rows, lambda row: row.gpu_type).items())
    types = {gpu_type: accuracy(group) for gpu_type, group in of_type}
    steps = figures.steps_of(rows)
    return {
        "sample": taken,
        "overall": accuracy(rows),
        "kinds": {kind: accuracy(group) for kind, group in by_kind(rows).items()},
        "types": types,
        "history": figures.history(steps),
        "coverage": figures.coverage(steps),
        "type_errors": figures.by_gpu_type(types, palette),
        "agreement": figures.agreement(rows, palette),
        "points": min(len(rows), figures.MOST_POINTS),
    }


def _by_workload(
    forecasts: QuerySet[Forecast], taken: Sample, made: str
) -> list[tuple[Workload, Accuracy]]:
    """The most frequent ones. A sample of all has few forecasts of each, so they get their own."""
    counts = Counter(row.workload_id for row in taken.rows)
    chosen = [workload_id for workload_id, _ in counts.most_common(MOST_WORKLOADS)]
    if not taken.is_whole:
        taken = samples(forecasts.filter(workload__in=chosen, before_start=MADE[made]))[made]
    groups = grouped(taken.rows, lambda row: row.workload_id)
    workloads = Workload.objects.select_related("project").filter(pk__in=groups.keys() & chosen)
    rows = [(workload, accuracy(groups[workload.pk])) for workload in workloads]
    return sorted(rows, key=lambda row: (-row[1].count, str(row[0])))


def _versions(request: HttpRequest, rows: Sequence[Outcome]) -> dict[str, Any]:
    shown = page_of(request, visibility.model_versions(viewer_of(request)), VERSIONS_PER_PAGE)
    served = _by_version(rows)
    return {
        "page": shown,
        "versions": [
            (version, accuracy(served[version.pk]) if version.pk in served else None)
            for version in shown
        ],
        "serving_ids": set(ModelVersion.serving_at(ModelVersion.serving_id()).values()),
    }


def _by_version(rows: Sequence[Outcome]) -> dict[int | None, list[Outcome]]:
    """A forecast names the latest promotion of its time, which may have been another project's."""
    promoted: dict[int | None, list[int]] = defaultdict(list)
    for pk, project_id in (
        ModelVersion.objects.filter(promoted=True).order_by("pk").values_list("pk", "project")
    ):
        promoted[project_id].append(pk)
    with_models = Workload.objects.filter(project__in=promoted.keys() - {None})
    projects = dict(with_models.values_list("pk", "project"))

    def version_of(row: Outcome) -> int | None:
        for owner in (projects.get(row.workload_id), None):
            if earlier := bisect(promoted[owner], row.model_version_id or 0):
                return promoted[owner][earlier - 1]
        return None

    return grouped(rows, version_of)
