"""The predictions page: how far forecasts were from what was then measured, and the models."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.catalog import counters
from gogh_web.catalog.models import Forecast, ModelVersion
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Workload
from gogh_web.ui.context import viewer_of
from gogh_web.ui.parts.listing import page_of, search_of
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.predictions import figures
from gogh_web.ui.predictions.accuracy import (
    Accuracy,
    Outcome,
    Sample,
    accuracy,
    by_kind,
    grouped,
    measured,
    sample,
)
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.counters import CounterCheck

VERSIONS_PER_PAGE = 10
MOST_WORKLOADS = 15
PERIODS_DAYS = {"24h": 1, "7d": 7, "30d": 30, "90d": 90, "1y": 365}
DEFAULT_PERIOD = "90d"


class CounterRow(NamedTuple):
    """`forecasts` are those that were set against this type's counter."""

    gpu_type: str
    check: CounterCheck
    forecasts: Accuracy | None


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    asked = request.GET.get("period", "")
    period = asked if asked in PERIODS_DAYS else DEFAULT_PERIOD
    since = timezone.now() - timedelta(days=PERIODS_DAYS[period])
    search, gpu_type = search_of(request), search_of(request, "gpu_type")
    forecasts = measured(viewer_of(request), since)
    if gpu_type:
        forecasts = forecasts.filter(gpu_type=gpu_type)
    counted = _of_models(forecasts.filter(unit=TRAFFIC_UNIT), search)
    forecasts = forecasts.exclude(unit=TRAFFIC_UNIT)
    taken = sample(_of_models(forecasts, search))
    context: dict[str, Any] = {
        "periods": PERIODS_DAYS,
        "period": period,
        "search": search,
        "chosen_type": gpu_type,
        "gpu_types": sorted({*Gpu.objects.types(), gpu_type} - {""}),
        "counters": _counters(counted, gpu_type),
        **_versions(request, taken.rows),
    }
    if taken.rows:
        context.update(_errors(taken), workloads=_by_workload(forecasts, taken))
    return render(request, "predictions/page.html", context)


def _of_models(forecasts: QuerySet[Forecast], search: str) -> QuerySet[Forecast]:
    if not search:
        return forecasts
    # As a list, since Postgres takes any search for a narrow one and plans badly for a wide one.
    # The ids are written out, since thousands of parameters would cost more than the query.
    found = Workload.objects.filter(model__icontains=search).values_list("pk", flat=True)
    return forecasts.filter(workload__in=RawSQL(",".join(map(str, [0, *found])), ()))


def _counters(counted: QuerySet[Forecast], chosen_type: str) -> list[CounterRow]:
    outcomes = grouped(sample(counted).rows, lambda row: row.gpu_type)
    return [
        CounterRow(gpu_type, check, accuracy(outcomes[gpu_type]) if gpu_type in outcomes else None)
        for gpu_type, check in counters.checks().items()
        if chosen_type in ("", gpu_type)
    ]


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


def _by_workload(forecasts: QuerySet[Forecast], taken: Sample) -> list[tuple[Workload, Accuracy]]:
    """The most frequent ones. A sample of all has few forecasts of each, so they get their own."""
    counts = Counter(row.workload_id for row in taken.rows)
    chosen = [workload_id for workload_id, _ in counts.most_common(MOST_WORKLOADS)]
    if not taken.is_whole:
        taken = sample(forecasts.filter(workload__in=chosen))
    groups = grouped(taken.rows, lambda row: row.workload_id)
    workloads = Workload.objects.select_related("project").filter(pk__in=groups.keys() & chosen)
    rows = [(workload, accuracy(groups[workload.pk])) for workload in workloads]
    return sorted(rows, key=lambda row: (-row[1].count, str(row[0])))


def _versions(request: HttpRequest, rows: Sequence[Outcome]) -> dict[str, Any]:
    every = ModelVersion.objects.defer("weights").order_by("-pk")
    shown, served = page_of(request, every, VERSIONS_PER_PAGE), grouped(rows, _version_of)
    return {
        "page": shown,
        "versions": [
            (version, accuracy(served[version.pk]) if version.pk in served else None)
            for version in shown
        ],
        "serving_id": ModelVersion.serving_id(),
    }


def _version_of(row: Outcome) -> int | None:
    return row.model_version_id
