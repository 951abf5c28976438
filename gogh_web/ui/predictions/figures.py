"""The figures of the predictions page."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.urls import reverse

from gogh_web.catalog.accuracy import NOMINAL_COVERAGE, Accuracy, Outcome, accuracy, grouped
from gogh_web.jobs.models import Job
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.templatetags.quantities import percent, speed

MOST_POINTS = 300
MOST_STEPS = 30
FORECASTS_PER_STEP = 10

_P1, _P2, _USED = "var(--neutral)", "var(--accent)", "var(--good)"
_DOTTED = {"color": "var(--neutral)", "width": 1, "dash": "dot"}

Steps = Sequence[tuple[datetime, Accuracy]]


def steps_of(rows: Sequence[Outcome]) -> Steps:
    """The accuracy in equal intervals of time, each dated by its middle forecast."""
    count = min(MOST_STEPS, 1 + len(rows) // FORECASTS_PER_STEP)
    first, span = rows[0].measured_at, rows[-1].measured_at - rows[0].measured_at
    steps = grouped(
        rows, lambda row: min(count - 1, (row.measured_at - first) * count // span) if span else 0
    )
    return [(group[len(group) // 2].measured_at, accuracy(group)) for group in steps.values()]


def history(steps: Steps) -> plots.Figure:
    lines = (
        ("P1 alone", [step.initial.median for _, step in steps], _P1, "circle-open", "dash"),
        ("P2", [step.refined.median for _, step in steps], _P2, "diamond", "solid"),
        ("Estimate used", [step.used.median for _, step in steps], _USED, "circle", "dot"),
    )
    traces = [_line(steps, *line) for line in lines if set(line[1]) != {None}]
    errors = plots.axis("Median speed error (%)", rangemode="tozero", ticksuffix="%")
    return {"data": traces, "layout": {"xaxis": _time_axis(steps), "yaxis": errors}}


def coverage(steps: Steps) -> plots.Figure:
    shares = [step.coverage for _, step in steps]
    aim = 100 * NOMINAL_COVERAGE
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": aim, "y1": aim}
    layout = {
        "xaxis": _time_axis(steps),
        "yaxis": plots.axis("Inside the interval (%)", range=[-3, 103], ticksuffix="%"),
        "shapes": [{**line, "line": _DOTTED, "name": f"Target: {aim:g}%", "showlegend": True}],
    }
    return {"data": [_line(steps, "Inside", shares, _P2, "circle", "solid")], "layout": layout}


def by_gpu_type(accuracies: Mapping[str, Accuracy], palette: Palette) -> plots.Figure:
    bars = (
        ("P1 alone (hatched)", [each.initial.median for each in accuracies.values()], "/"),
        ("P2 (solid)", [each.refined.median for each in accuracies.values()], ""),
    )
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": list(map(plots.label, accuracies)),
            "y": _percentages(errors),
            "marker": {"color": list(map(palette.colour, accuracies)), "pattern": {"shape": shape}},
            "hovertemplate": "%{x}: %{y:.1f}%",
        }
        for name, errors, shape in bars
    ]
    layout = {
        "xaxis": plots.axis("GPU type", type="category"),
        "yaxis": plots.axis("Median speed error (%)", rangemode="tozero", ticksuffix="%"),
    }
    return {"data": traces, "layout": layout}


def agreement(every_row: Sequence[Outcome], palette: Palette) -> plots.Figure:
    rows = every_row[-MOST_POINTS:]
    names = dict(Job.objects.filter(pk__in={row.job_id for row in rows}).values_list("pk", "name"))
    speeds = [row.measured_throughput for row in rows]
    speeds += [row.throughput for row in rows if row.throughput > 0]
    ends = [min(speeds) / 1.3, max(speeds) * 1.3]
    traces = [{"x": ends, "y": ends, "mode": "lines", "line": _DOTTED, "name": "exact"}]
    for gpu_type, group in sorted(grouped(rows, lambda row: row.gpu_type).items()):
        traces.append(
            {
                "name": plots.label(gpu_type),
                "mode": "markers",
                "marker": {"color": palette.colour(gpu_type), "size": 7, "opacity": 0.75},
                "x": [row.measured_throughput for row in group],
                "y": [row.throughput for row in group],
                "hovertext": [_description(row, names[row.job_id]) for row in group],
                "hoverinfo": "text",
                "customdata": [reverse("job", args=[row.job_id]) for row in group],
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


def _time_axis(steps: Steps) -> dict[str, Any]:
    """Around a single point, Plotly would show milliseconds."""
    if len(steps) > 1:
        return plots.time_axis()
    ends = (steps[0][0] + timedelta(hours=hours) for hours in (-1, 1))
    return {**plots.time_axis(), "range": list(map(plots.moment, ends))}


def _line(
    steps: Steps, name: str, shares: Sequence[float | None], colour: str, symbol: str, dash: str
) -> plots.Trace:
    return {
        "name": name,
        "mode": "lines+markers",
        "x": [plots.moment(at) for at, _ in steps],
        "y": _percentages(shares),
        "line": {"color": colour, "width": 2, "dash": dash},
        "marker": {"color": colour, "symbol": symbol, "size": 6},
        "hovertext": [f"{step.count:,}" for _, step in steps],
        "hovertemplate": "%{y:.1f}%; forecasts in this interval: %{hovertext}",
    }


def _percentages(shares: Sequence[float | None]) -> list[float | None]:
    return [None if share is None else round(100 * share, 2) for share in shares]


def _description(row: Outcome, job_name: str) -> str:
    unit = plots.label(row.unit)
    return (
        f"{plots.label(job_name)} on {plots.label(row.gpu_type)}<br>"
        f"measured {speed(row.measured_throughput, unit)}<br>"
        f"predicted {speed(row.throughput, unit)}, off by {percent(row.error)}<br>"
        f"P1's error: {percent(row.initial_error)}"
    )
