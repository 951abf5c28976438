"""The predictions page: how far forecasts were from what was then measured, and the models."""

import statistics
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from gogh_web.catalog.models import ModelVersion
from gogh_web.ui import plots
from gogh_web.ui.accuracy import Outcome, accuracy, by_kind, outcomes
from gogh_web.ui.context import viewer_of
from gogh_web.ui.palette import Palette
from gogh_web.ui.templatetags.quantities import percent, speed

MOST_VERSIONS = 20
TREND_WINDOW = 15
# A logarithmic axis has no zero, so smaller errors are drawn here.
SMALLEST_DRAWN_ERROR = 0.001
_SYMBOLS = {"Earlier measurement": "circle", "P2": "diamond", "Never measured": "x"}


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {
        "versions": ModelVersion.objects.defer("weights").order_by("-pk")[:MOST_VERSIONS],
        "serving_id": ModelVersion.serving_id(),
    }
    if rows := outcomes(viewer_of(request)):
        context.update(
            overall=accuracy(rows),
            kinds={kind: accuracy(group) for kind, group in by_kind(rows).items()},
            agreement=_agreement_figure(rows),
            history=_history_figure(rows),
            trend_window=TREND_WINDOW,
        )
    return render(request, "predictions.html", context)


def _agreement_figure(rows: Sequence[Outcome]) -> plots.Figure:
    speeds = [value for row in rows for value in (row.measured, row.expected) if value > 0]
    ends = [min(speeds) / 1.3, max(speeds) * 1.3]
    line = {"color": "var(--neutral)", "width": 1, "dash": "dot"}
    traces = [{"x": ends, "y": ends, "mode": "lines", "line": line, "name": "exact"}]
    palette = Palette.load()
    for gpu_type in sorted({row.gpu_type for row in rows}):
        group = [row for row in rows if row.gpu_type == gpu_type]
        traces.append(
            {
                **_points(plots.label(gpu_type), group, palette.colour(gpu_type)),
                "x": [row.measured for row in group],
                "y": [row.expected for row in group],
            }
        )
    units = {row.unit for row in rows}
    unit = plots.label(units.pop()) if len(units) == 1 else "units of work"
    # Ticks at 1, 2 and 5 would crowd an axis that spans many powers of ten.
    scale = {"type": "log", "dtick": "D2" if ends[1] / ends[0] < 1000 else None}
    scale["minorloglabels"] = "complete"
    layout = {
        "xaxis": plots.axis(f"Measured speed ({unit}/s)", **scale),
        "yaxis": plots.axis(f"Predicted speed ({unit}/s)", **scale),
    }
    return {"data": traces, "layout": layout}


def _history_figure(rows: Sequence[Outcome]) -> plots.Figure:
    with_initial = [row for row in rows if row.initial_error is not None]
    initial_errors = [row.initial_error or 0 for row in with_initial]
    traces = [
        {
            **_points("P1 alone", with_initial, "var(--neutral)", "circle-open"),
            **_over_time(with_initial, initial_errors),
        }
    ]
    for kind, group in by_kind(rows).items():
        points = _points(kind, group, "var(--accent)", _SYMBOLS[kind])
        traces.append({**points, **_over_time(group, [row.error for row in group])})
    traces.append(_trend(with_initial, initial_errors, "var(--neutral)"))
    traces.append(_trend(rows, [row.error for row in rows], "var(--accent)"))
    errors = plots.axis("Speed error (%)", type="log", dtick=1, ticksuffix="%")
    return {"data": traces, "layout": {"xaxis": plots.time_axis(), "yaxis": errors}}


def _points(name: str, rows: Sequence[Outcome], colour: str, symbol: str = "circle") -> plots.Trace:
    return {
        "name": name,
        "mode": "markers",
        "marker": {"color": colour, "symbol": symbol, "size": 7, "opacity": 0.75},
        "hovertext": [_description(row) for row in rows],
        "hoverinfo": "text",
        "customdata": [reverse("job", args=[row.job_id]) for row in rows],
    }


def _over_time(rows: Sequence[Outcome], errors: Sequence[float]) -> plots.Trace:
    return {
        "x": [plots.moment(row.at) for row in rows],
        "y": [100 * max(error, SMALLEST_DRAWN_ERROR) for error in errors],
    }


def _trend(rows: Sequence[Outcome], errors: Sequence[float], colour: str) -> plots.Trace:
    windows = (errors[max(0, end - TREND_WINDOW) : end] for end in range(1, len(errors) + 1))
    return {
        **_over_time(rows, [statistics.fmean(window) for window in windows]),
        "mode": "lines",
        "line": {"color": colour, "width": 2},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _description(row: Outcome) -> str:
    unit = plots.label(row.unit)
    return (
        f"{plots.label(row.job_name)} on {plots.label(row.gpu_type)}<br>"
        f"measured {speed(row.measured, unit)}<br>"
        f"predicted {speed(row.expected, unit)}, off by {percent(row.error)}<br>"
        f"P1's error: {percent(row.initial_error)}"
    )
