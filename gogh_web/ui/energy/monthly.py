"""The monthly report, of the whole site or of one project, laid out for paper."""

from datetime import date
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.accounts.models import Project, User
from gogh_web.energy import tariffs
from gogh_web.energy.bills import periods, projects, site
from gogh_web.energy.bills.periods import Period
from gogh_web.energy.bills.sheets import BREAKDOWNS
from gogh_web.ui.context import viewer_of
from gogh_web.ui.energy.tables import Table, csv_url
from gogh_web.ui.parts.columns import Columns

MOST_JOBS = 20
MONTHS_OFFERED = 24


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    viewer = viewer_of(request)
    try:
        month = periods.read_month(request.GET.get("month") or "this")
    except ValueError as refusal:
        context = _choices(viewer, periods.read_month("this")) | {"problem": refusal}
        return render(request, "energy/report.html", context, status=400)
    period = periods.month(month)
    if name := request.GET.get("project"):
        if not (project := projects.find(viewer, name)):
            raise Http404
        figures = _of_project(project, period)
    else:
        figures = _of_site(viewer, period)
    context = {
        **_choices(viewer, month),
        **figures,
        "columns": Columns.fitting(figures["totals"].total),
        "bands_csv_url": csv_url("band", period, figures.get("project", "")),
        "is_over": period.is_over,
        "tariffs": tariffs.during(period.since, period.so_far().until),
        "most_jobs": MOST_JOBS,
        "made_at": timezone.now(),
    }
    return render(request, "energy/report.html", context)


def _choices(viewer: User, month: date) -> dict[str, Any]:
    months = [periods.read_month("this")]
    while len(months) < MONTHS_OFFERED:
        months.append(periods.previous_month(months[-1]))
    return {
        "month": month,
        "months": sorted({month, *months}, reverse=True),
        "project_names": viewer.usable_projects().values_list("name", flat=True),
    }


def _of_site(viewer: User, period: Period) -> dict[str, Any]:
    report = site.bill(viewer, period.since, period.until, MOST_JOBS)
    accounts = ["unix-account"] if report.by_unix_user else []
    shown = ["project", "user", "gpu-type", *accounts, "job", "day"]
    return {
        "report": report,
        "totals": report.totals,
        "bands": report.bands,
        "corrections": report.corrections,
        "period": Period(report.since, report.until).so_far(),
        "tables": [Table.of(by, getattr(report, BREAKDOWNS[by]), period) for by in shown],
    }


def _of_project(project: Project, period: Period) -> dict[str, Any]:
    bill = projects.bill(project, period.since, period.until, MOST_JOBS)
    return {
        "project": project.name,
        "totals": bill,
        "bands": bill.bands,
        "corrections": bill.corrections,
        "period": Period(bill.counted_since, bill.counted_until).so_far(),
        "tables": [
            Table.of(by, getattr(bill, BREAKDOWNS[by]), period, project.name)
            for by in ("user", "job")
        ],
    }
