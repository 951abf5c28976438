"""A job's utilisation, GPU memory, speed and clock over time, as figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gogh_web.jobs.usage import AttemptUsage, JobUsage, UsagePoint
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette

HEIGHT = 170
HEADROOM = 1.1
# A longer time between two points is one in which the node did not report.
SMALLEST_GAP_S = 1.0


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
    lines = [_line(one, name, symbol, palette.colour(one.gpu_type)) for one in attempts]
    values = [value for line in lines for value in line["y"] if value is not None]
    if not values:
        return None
    top = HEADROOM * (100 if symbol == "%" else max(values) or 1.0)
    layout = {
        "height": HEIGHT,
        "showlegend": False,
        "margin": {"t": 8},
        "xaxis": plots.time_axis(span),
        "yaxis": plots.axis(symbol, range=[-0.02 * top, top]),
    }
    return {"data": lines, "layout": layout}


def _line(attempt: AttemptUsage, name: str, symbol: str, colour: str) -> plots.Trace:
    moments: list[str] = []
    values: list[float | None] = []
    for before, point in zip([None, *attempt.points], attempt.points, strict=False):
        if before and (point.started_at - before.ended_at).total_seconds() > SMALLEST_GAP_S:
            moments.append(plots.moment(before.ended_at))
            values.append(None)
        value = getattr(point, name)
        moments += [plots.moment(point.started_at), plots.moment(point.ended_at)]
        values += [None if value is None else float(f"{value:.4g}")] * 2
    return {
        "type": "scatter",
        "mode": "lines",
        "x": moments,
        "y": values,
        "line": {"color": colour, "width": 2},
        "hovertemplate": f"%{{y:,}} {symbol} at %{{x}}<extra>attempt {attempt.number}</extra>",
    }
