"""The figure of recent attempts: a row per GPU, and one per node for its jobs with no GPU."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Attempt, GpuClaim, Part
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.occupants import Occupant, occupants
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.placements.status import NodeStatus
from gogh_web.ui.templatetags.labels import NO_GPU
from gogh_web.ui.templatetags.quantities import elapsed

MOST_BARS = 600
SHORTEST_SPAN = timedelta(minutes=1)
ROW_HEIGHT_PX = 28
TALLEST_PX = 1100
MARGINS_PX = 90
BAR_THICKNESS = 0.84


@dataclass(frozen=True)
class Bar:
    """Its row is split into `lanes`, and `lane` counts from the top."""

    row: int
    occupant: Occupant
    start: datetime
    end: datetime
    lane: int = 0
    lanes: int = 1


class Row(NamedTuple):
    label: str
    gpu_type: str


@dataclass(frozen=True)
class Timeline:
    figure: plots.Figure
    cut_short: bool


def timeline(
    viewer: User,
    nodes: Sequence[NodeStatus],
    length: timedelta,
    attempts: QuerySet[Attempt] | None = None,
) -> Timeline | None:
    """Of these attempts, or of all. None if none ran on these nodes and GPUs in that time."""
    now = timezone.now()
    since = now - length
    gpu_ids = [status.gpu.pk for entry in nodes for status in entry.gpus]
    claims = GpuClaim.objects.filter(gpu__in=gpu_ids)
    parts = Part.objects.filter(node__in=[entry.node for entry in nodes], attempt__gpu_type="")
    if attempts is not None:
        claims = claims.filter(part__attempt__in=attempts)
        parts = parts.filter(attempt__in=attempts)
    runs: list[Any] = [
        *((("gpu", pk), *run) for pk, *run in _latest(claims, "gpu", "part__attempt", since)),
        *((("node", pk), *run) for pk, *run in _latest(parts, "node", "attempt", since)),
    ]
    if not runs:
        return None
    runs.sort(key=lambda run: run[-1] or now, reverse=True)
    cut_short = len(runs) > MOST_BARS
    if cut_short:
        # Before the first attempt left out ended, a busy GPU would look idle.
        since, runs = runs[MOST_BARS][-1] or since, runs[:MOST_BARS]

    rows = _rows(nodes, {run[0] for run in runs})
    numbers = {key: number for number, key in enumerate(rows)}
    known = occupants(viewer, (run[1] for run in runs))
    bars = [Bar(numbers[key], known[job_id], start, end or now) for key, job_id, start, end in runs]
    since = max(since, min(now - SHORTEST_SPAN, *(bar.start for bar in bars)))
    return Timeline(_figure(list(rows.values()), _in_lanes(bars), since, now), cut_short)


def _latest(holds: QuerySet[Any], place: str, attempt: str, since: datetime) -> list[Any]:
    """Each one's place, job, start and end."""
    ended_at = f"{attempt}__ended_at"
    recent = holds.filter(Q(**{ended_at: None}) | Q(**{f"{ended_at}__gt": since}))
    ordered = recent.order_by(F(ended_at).desc(nulls_first=True))
    columns = (place, f"{attempt}__job_id", f"{attempt}__placed_at", ended_at)
    return list(ordered.values_list(*columns)[: MOST_BARS + 1])


def _rows(nodes: Sequence[NodeStatus], used: Set[tuple[str, int]]) -> dict[tuple[str, int], Row]:
    rows = {}
    for entry in nodes:
        name = plots.label(entry.node, 24)
        for gpu in (status.gpu for status in entry.gpus):
            rows["gpu", gpu.pk] = Row(f"{name}:{gpu.index}", gpu.gpu_type)
        if ("node", entry.node.pk) in used:
            rows["node", entry.node.pk] = Row(name, NO_GPU)
    return rows


def _in_lanes(bars: Sequence[Bar]) -> list[Bar]:
    """Bars that overlap, or that others join up, divide their row's height between them."""
    groups: list[list[Bar]] = []
    lane_ends: list[datetime] = []
    for bar in sorted(bars, key=lambda bar: (bar.row, bar.start)):
        if not groups or groups[-1][0].row != bar.row or max(lane_ends) <= bar.start:
            groups.append([])
            lane_ends = []
        lane = next((n for n, end in enumerate(lane_ends) if end <= bar.start), len(lane_ends))
        lane_ends[lane : lane + 1] = [bar.end]
        groups[-1].append(replace(bar, lane=lane))
    counted = ((group, 1 + max(bar.lane for bar in group)) for group in groups)
    laid = [replace(bar, lanes=lanes) for group, lanes in counted for bar in group]
    return sorted(laid, key=lambda bar: bar.start)


def _figure(
    rows: Sequence[Row], bars: Sequence[Bar], since: datetime, until: datetime
) -> plots.Figure:
    palette = Palette.load()
    by_type = defaultdict(list)
    for bar in bars:
        by_type[rows[bar.row].gpu_type].append(bar)
    return {
        "data": [
            _trace(gpu_type, palette.colour(gpu_type), by_type[gpu_type], since)
            for gpu_type in sorted(by_type)
        ],
        "layout": {
            "height": min(TALLEST_PX, MARGINS_PX + ROW_HEIGHT_PX * max(3, len(rows))),
            "barmode": "overlay",
            "uniformtext": {"mode": "hide", "minsize": 10},
            "xaxis": plots.time_axis((since, until)),
            "yaxis": plots.axis(
                "GPU",
                tickvals=list(range(len(rows))),
                ticktext=[row.label for row in rows],
                range=[len(rows) - 0.5, -0.5],
                fixedrange=True,
                showgrid=False,
            ),
        },
    }


def _trace(gpu_type: str, colour: str, bars: Sequence[Bar], since: datetime) -> plots.Trace:
    starts = [max(bar.start, since) for bar in bars]
    return {
        "type": "bar",
        "orientation": "h",
        "name": plots.label(gpu_type),
        "y": [bar.row for bar in bars],
        "offset": [BAR_THICKNESS * (bar.lane / bar.lanes - 0.5) for bar in bars],
        "width": [BAR_THICKNESS / bar.lanes for bar in bars],
        "base": [plots.moment(start) for start in starts],
        "x": [
            (bar.end - start) / timedelta(milliseconds=1)
            for bar, start in zip(bars, starts, strict=True)
        ],
        "text": [plots.label(bar.occupant.name, 22) for bar in bars],
        "textposition": "inside",
        "insidetextanchor": "start",
        "textangle": 0,
        "textfont": {"color": "var(--on-colour)", "size": 10},
        "hovertext": [_description(bar, gpu_type) for bar in bars],
        "hoverinfo": "text",
        "customdata": [_link(bar.occupant) for bar in bars],
        "marker": {"color": colour, "line": {"color": "var(--panel)", "width": 1}},
    }


def _description(bar: Bar, gpu_type: str) -> str:
    job = bar.occupant
    lines = [plots.label(job.name)]
    if job.job_id:
        lines.append(f"job {job.job_id} of {plots.label(job.username)}")
    lines.append(elapsed(bar.start, bar.end) + ", shared" * (bar.lanes > 1 and gpu_type != NO_GPU))
    return "<br>".join(lines)


def _link(occupant: Occupant) -> str:
    return reverse("job", args=[occupant.job_id]) if occupant.job_id else ""
