"""The front page: is the cluster healthy, what does it draw, what waits, and what was saved."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.accounts.models import User
from gogh_web.allocation import policy
from gogh_web.cluster.models import Node, Site
from gogh_web.energy import reports
from gogh_web.energy.figures import Saving
from gogh_web.energy.waste.advice import advice
from gogh_web.jobs.models import Attempt, Job
from gogh_web.operations import selection
from gogh_web.ui.context import viewer_of
from gogh_web.ui.overview import last_day
from gogh_web.ui.overview.findings import findings
from gogh_web.ui.overview.headline import Headline, by_gpu_type
from gogh_web.ui.overview.waiting import waiting
from gogh_web.ui.parts.palette import Palette
from scheduler.lifecycle import JobState

MOST_OWN_JOBS = 7
MOST_ADVICE = 3
SAVING_PERIOD = timedelta(days=30)


@dataclass(frozen=True)
class Saved:
    """The sign of `estimate` is in `is_loss` alone. `most_j` is the far end of its range."""

    is_loss: bool
    energy_j: float
    costs: list[reports.Money]
    share: float | None
    most_j: float
    estimate: Saving


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    viewer, palette = viewer_of(request), Palette.load()
    nodes = list(Node.objects.current().order_by("name"))
    types = by_gpu_type(nodes)
    headline = Headline.of_all(list(types.values()))
    cap_w = policy.current().power_cap_w
    found = findings(nodes, headline.capped_power_w, cap_w)
    now = timezone.now()
    energies_j = last_day.energy_by_type(now)
    origin = "simulated" if Site.is_simulated() else "measured"
    own = Job.objects.filter(user=viewer)
    context = {
        "palette": palette,
        "headline": headline,
        "types": [(name, figures, energies_j.get(name)) for name, figures in types.items()],
        "most_type_energy_j": max(energies_j.values(), default=None),
        "power_figure": last_day.power_figure(now, palette, origin),
        "saved": _saved(now),
        "cap_w": cap_w,
        "nodes_online": sum(node.status == "online" for node in nodes),
        "findings": found,
        "problems": sum(finding.is_problem for finding in found),
        "running": Job.objects.filter(state=JobState.RUNNING).count(),
        "waiting": waiting(viewer),
        "own_counts": selection.count_statuses(own.live()),
        "own_jobs": _own_jobs(viewer),
        "advice": advice(viewer)[:MOST_ADVICE],
    }
    return render(request, "overview/page.html", context)


def _saved(now: datetime) -> Saved | None:
    saving = reports.totals(reports.quarter_floor(now - SAVING_PERIOD), now).saving
    if saving is None:
        return None
    sign = -1 if saving.amount.energy_j < 0 else 1
    energy_j = sign * saving.amount.energy_j
    return Saved(
        is_loss=sign < 0,
        energy_j=energy_j,
        costs=[reports.Money(cost.currency, sign * cost.amount) for cost in saving.amount.costs],
        share=energy_j / saving.default_j if saving.default_j else None,
        most_j=max(abs(saving.low_j), abs(saving.high_j)),
        estimate=saving,
    )


def _own_jobs(viewer: User) -> list[tuple[Job, Attempt | None]]:
    """Those that run, then the latest others, each with its last attempt."""
    latest = Job.objects.filter(user=viewer).order_by("-pk")
    running = latest.filter(state=JobState.RUNNING)[:MOST_OWN_JOBS]
    others = latest.exclude(state=JobState.RUNNING)[:MOST_OWN_JOBS]
    jobs = [*running, *others][:MOST_OWN_JOBS]
    prefetch_related_objects(jobs, "attempts")
    return [(job, job.last_attempt) for job in jobs]
