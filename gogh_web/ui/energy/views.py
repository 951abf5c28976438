"""The Energy page: a period's totals and cost, power over time, who used it, and the waste."""

from dataclasses import replace
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gogh_web.allocation import policy
from gogh_web.cluster.models import Gpu
from gogh_web.energy import reports
from gogh_web.energy.bills.periods import Period
from gogh_web.energy.bills.sheets import BREAKDOWNS
from gogh_web.energy.tariffs import corrections
from gogh_web.energy.waste.advice import advice
from gogh_web.ui.context import viewer_of
from gogh_web.ui.energy import choice
from gogh_web.ui.energy.power import power_figure
from gogh_web.ui.energy.tables import HEADINGS, Table
from gogh_web.ui.parts.columns import Columns
from gogh_web.ui.parts.listing import page_of

ROWS_PER_PAGE = 10
MOST_JOBS = 200


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    period, preset, form = choice.chosen(request)
    context = {"presets": choice.PRESETS, "preset": preset, "form": form}
    if period is None:
        return render(request, "energy/page.html", context, status=400)
    is_live = bool(preset) or not period.is_over
    return render(
        request, "energy/page.html", context | _figures(request, period) | {"live": is_live}
    )


def _figures(request: HttpRequest, period: Period) -> dict[str, Any]:
    viewer = viewer_of(request)
    report = reports.report(viewer, period.since, period.until, MOST_JOBS)
    counted = Period(report.since, report.until).so_far()
    observes = Gpu.objects.metered().filter(node__observes=True).exists()
    only_observes = observes and not (report.jobs_energy_j or Gpu.objects.in_service().exists())
    hidden = {"project", "user", "job"} if only_observes else set()
    hidden |= set() if observes or report.by_unix_user else {"unix-account"}
    tables = [
        Table.of(by, getattr(report, BREAKDOWNS[by]), period) for by in HEADINGS if by not in hidden
    ]
    origin = "simulated" if report.simulated else "measured"
    return {
        "period": counted,
        "report": report,
        "totals": report.totals,
        "corrections": corrections.during(report.since, report.until),
        "columns": Columns.fitting(report.totals.total),
        "only_observes": only_observes,
        "power": power_figure(counted, origin, only_observes),
        "tables": [
            replace(table, named=page_of(request, table.named, ROWS_PER_PAGE, table.page_parameter))
            for table in tables
        ],
        "most_jobs": MOST_JOBS,
        "policy": policy.current(),
        "advice": advice(viewer),
    }
