"""The admins' page of the allocator's recent rounds, and of the background tasks."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from gogh_web.allocation.models import Round
from gogh_web.tasks import lag, registry
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.listing import page_of
from scheduler.allocation.model.plan import SolverStatus

ROUNDS_PER_PAGE = 25

# What each status means, and how its rounds are drawn.
_STATUSES: dict[str, tuple[str, str, str]] = {
    SolverStatus.OPTIMAL: ("optimal", "var(--accent)", "circle"),
    SolverStatus.NOT_NEEDED: ("not needed", "var(--neutral)", "circle-open"),
    SolverStatus.FEASIBLE: ("stopped at its limit", "var(--warning)", "diamond"),
    SolverStatus.GREEDY: ("failed, greedy plan used", "var(--bad)", "x"),
}


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    admin_of(request)
    rounds, tasks = list(Round.objects.order_by("-pk")), lag.lags()
    shown = page_of(request, rounds, ROUNDS_PER_PAGE)
    context: dict[str, Any] = {
        "page": shown,
        "rows": [(each, _STATUSES[each.solver_status][0]) for each in shown],
        "tasks": tasks,
        "stalls": lag.stalled(),
        "allocator": next((each for each in tasks if each.task == registry.ALLOCATE), None),
    }
    if rounds:
        moments = [plots.moment(each.at) for each in rounds]
        context.update(
            median_s=statistics.median(each.duration_s for each in rounds),
            longest_s=max(each.duration_s for each in rounds),
            failures=sum(each.solver_status == SolverStatus.GREEDY for each in rounds),
            cut_short=sum(each.solver_status == SolverStatus.FEASIBLE for each in rounds),
            durations=_durations(rounds, moments),
            jobs=_jobs(rounds, moments),
        )
    return render(request, "admin/rounds.html", context)


def _durations(rounds: Sequence[Round], moments: Sequence[str]) -> plots.Figure:
    traces = []
    # The rarest are drawn last, and so on top.
    for status, _ in Counter(each.solver_status for each in rounds).most_common():
        name, colour, symbol = _STATUSES[status]
        own = [number for number, each in enumerate(rounds) if each.solver_status == status]
        traces.append(
            {
                "name": f"Solver: {name}",
                "mode": "markers",
                "x": [moments[number] for number in own],
                "y": [round(rounds[number].duration_s, 3) for number in own],
                "marker": {"color": colour, "symbol": symbol, "size": 6},
            }
        )
    layout = {"xaxis": plots.time_axis(), "yaxis": plots.axis("Duration (s)", rangemode="tozero")}
    return {"data": traces, "layout": layout}


def _jobs(rounds: Sequence[Round], moments: Sequence[str]) -> plots.Figure:
    waiting = {
        "name": "Left waiting",
        "mode": "lines",
        "x": [*reversed(moments), plots.moment(timezone.now())],
        "y": [each.waiting for each in (*reversed(rounds), rounds[0])],
        "line": {"color": "var(--warning)", "shape": "hv", "width": 2},
    }
    marks = (
        ("Started", [each.started for each in rounds], "var(--good)", "triangle-up"),
        ("Stopped", [each.stopped for each in rounds], "var(--bad)", "triangle-down"),
    )
    traces = [
        {
            "name": name,
            "mode": "markers",
            "x": [at for at, count in zip(moments, counts, strict=True) if count],
            "y": list(filter(None, counts)),
            "marker": {"color": colour, "symbol": symbol, "size": 7},
        }
        for name, counts, colour, symbol in marks
    ]
    most = max(max(each.waiting, each.started, each.stopped or 0) for each in rounds)
    jobs = plots.axis("Jobs", rangemode="tozero", dtick=1 if most < 8 else None)
    return {"data": [waiting, *traces], "layout": {"xaxis": plots.time_axis(), "yaxis": jobs}}
