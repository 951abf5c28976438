"""A job's power, utilisation, GPU memory, speed and clock over time, as figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gogh_web.energy.figures import JobPowerStep
from gogh_web.jobs.usage import AttemptUsage, JobUsage, UsagePoint
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette

HEIGHT = 170
POWER_HEIGHT = 200
HEADROOM = 1.1
# Nodes report at their own moments, so readings that follow one another need not quite touch.
SMALLEST_GAP_S = 1.0

# A start, an end, and the value between them.
Reading = tuple[datetime, datetime, float | None]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    figure: plots.Figure


def figures(usage: JobUsage) -> list[Plot]:
    """Those that have any reading. Speed is shown of the attempts that count in the last unit."""
    attempts = [attempt for attempt in usage.attempts if attempt.points]
    if not attempts:
        return []
    timed = [one for one in attempts if any(point.throughput for point in one.points)]
    unit = timed[-1].unit if timed else ""
    span = (attempts[0].points[0].started_at, max(one.points[-1].ended_at for one in attempts))
    palette = Palette.load()
    wanted = (
        ("utilization_percent", "Utilisation", "%", attempts),
        ("throughput", "Speed", f"{unit}/s", [one for one in timed if one.unit == unit]),
        ("gpu_memory_gb", "GPU memory", "GB", attempts),
        ("sm_clock_mhz", "SM clock", "MHz", attempts),
    )
    return [
        Plot(name, title, figure)
        for name, title, symbol, shown in wanted
        if (figure := _figure(shown, name, plots.label(symbol), span, palette))
    ]


def power_figure(steps: Sequence[JobPowerStep], colour: str) -> plots.Figure | None:
    if not steps:
        return None
    readings = [(step.start, step.end, step.power_w) for step in steps]
    line = _line(readings, colour, "%{y:,.0f} W at %{x}<extra></extra>")
    top_w = HEADROOM * max(1.0, *(step.power_w for step in steps))
    return _plot([line], POWER_HEIGHT, plots.axis("Power (W)", range=[0, top_w]))


def throttled_shares(usage: JobUsage) -> list[tuple[str, float]]:
    """Each reason for a lowered clock, and the share of the time in whose points it was seen."""
    seconds: Counter[str] = Counter()
    points = [point for attempt in usage.attempts for point in attempt.points]
    for point in points:
        seconds.update(dict.fromkeys(point.throttle_reasons, _duration_s(point)))
    whole_s = sum(map(_duration_s, points)) or 1.0
    return [(reason.replace("_", " "), own_s / whole_s) for reason, own_s in seconds.most_common()]


def _duration_s(point: UsagePoint) -> float:
    return (point.ended_at - point.started_at).total_seconds()


def _figure(
    attempts: Sequence[AttemptUsage],
    name: str,
    symbol: str,
    span: tuple[datetime, datetime],
    palette: Palette,
) -> plots.Figure | None:
    lines = []
    for attempt in attempts:
        readings = [(one.started_at, one.ended_at, getattr(one, name)) for one in attempt.points]
        hover = f"%{{y:,}} {symbol} at %{{x}}<extra>attempt {attempt.number}</extra>"
        lines.append(_line(readings, palette.colour(attempt.gpu_type), hover))
    values = [value for line in lines for value in line["y"] if value is not None]
    if not values:
        return None
    top = HEADROOM * (100 if symbol == "%" else max(values) or 1.0)
    return _plot(lines, HEIGHT, plots.axis(symbol, range=[-0.02 * top, top]), span)


def _plot(
    lines: list[plots.Trace], height: int, axis: dict, span: tuple[datetime, datetime] | None = None
) -> plots.Figure:
    axes = {"xaxis": plots.time_axis(span), "yaxis": axis}
    layout = {"height": height, "showlegend": False, "margin": {"t": 8}, **axes}
    return {"data": lines, "layout": layout}


def _line(readings: Sequence[Reading], colour: str, hover: str) -> plots.Trace:
    """It breaks where nothing was read, as between attempts."""
    moments: list[str] = []
    values: list[float | None] = []
    for before, (start, end, value) in zip([None, *readings], readings, strict=False):
        if before and (start - before[1]).total_seconds() > SMALLEST_GAP_S:
            moments.append(plots.moment(before[1]))
            values.append(None)
        moments += [plots.moment(start), plots.moment(end)]
        values += [None if value is None else float(f"{value:.4g}")] * 2
    return {
        "type": "scatter",
        "mode": "lines",
        "x": moments,
        "y": values,
        "line": {"color": colour, "width": 2},
        "hovertemplate": hover,
    }
