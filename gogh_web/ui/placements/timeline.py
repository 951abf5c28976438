"""The figure of recent attempts: a row per GPU, split in two where jobs shared it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.db.models import F, Q
from django.urls import reverse
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.jobs.models import GpuClaim
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.occupants import Occupant, occupants
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.placements.status import GpuFields
from gogh_web.ui.templatetags.quantities import elapsed

MOST_BARS = 600
SHORTEST_SPAN = timedelta(minutes=1)
ROW_HEIGHT_PX = 28
TALLEST_PX = 1100
MARGINS_PX = 90
BAR_THICKNESS = 0.84


@dataclass(frozen=True)
class Bar:
    """`lane` is None for a whole row, else 0 for its upper half and 1 for its lower."""

    row: int
    occupant: Occupant
    start: datetime
    end: datetime
    lane: int | None = None


@dataclass(frozen=True)
class Timeline:
    figure: plots.Figure
    cut_short: bool


def timeline(viewer: User, gpus: Sequence[GpuFields], length: timedelta) -> Timeline | None:
    """None if nothing ran on these GPUs in that time."""
    now = timezone.now()
    since = now - length
    recent = Q(part__attempt__ended_at=None) | Q(part__attempt__ended_at__gt=since)
    claims = list(
        GpuClaim.objects.filter(recent, gpu__in=[gpu.pk for gpu in gpus])
        .order_by(F("part__attempt__ended_at").desc(nulls_first=True))
        .values_list(
            "gpu_id", "part__attempt__job_id", "part__attempt__placed_at", "part__attempt__ended_at"
        )[: MOST_BARS + 1]
    )
    if not claims:
        return None
    cut_short = len(claims) > MOST_BARS
    if cut_short:
        # Before the first attempt left out ended, a busy GPU would look idle.
        since = claims.pop()[-1] or since

    rows = {gpu.pk: row for row, gpu in enumerate(gpus)}
    known = occupants(viewer, (claim[1] for claim in claims))
    bars = [
        Bar(rows[gpu_id], known[job_id], start, end or now) for gpu_id, job_id, start, end in claims
    ]
    since = max(since, min(now - SHORTEST_SPAN, *(bar.start for bar in bars)))
    return Timeline(_figure(gpus, _in_lanes(bars), since, now), cut_short)


def _in_lanes(bars: Sequence[Bar]) -> list[Bar]:
    """At most two jobs share a GPU, so a bar can overlap only the earlier one that ends last."""
    laid: list[Bar] = []
    latest: dict[int, int] = {}
    for bar in sorted(bars, key=lambda bar: bar.start):
        earlier = latest.get(bar.row)
        if earlier is not None and laid[earlier].end > bar.start:
            taken = laid[earlier].lane or 0
            laid[earlier] = replace(laid[earlier], lane=taken)
            bar = replace(bar, lane=1 - taken)
        if earlier is None or bar.end > laid[earlier].end:
            latest[bar.row] = len(laid)
        laid.append(bar)
    return laid


def _figure(
    gpus: Sequence[GpuFields], bars: Sequence[Bar], since: datetime, until: datetime
) -> plots.Figure:
    palette = Palette.load()
    by_type = defaultdict(list)
    for bar in bars:
        by_type[gpus[bar.row].gpu_type].append(bar)
    return {
        "data": [
            _trace(gpu_type, palette.colour(gpu_type), by_type[gpu_type], since)
            for gpu_type in sorted(by_type)
        ],
        "layout": {
            "height": min(TALLEST_PX, MARGINS_PX + ROW_HEIGHT_PX * max(3, len(gpus))),
            "barmode": "overlay",
            "uniformtext": {"mode": "hide", "minsize": 10},
            "xaxis": plots.time_axis((since, until)),
            "yaxis": plots.axis(
                "GPU",
                tickvals=list(range(len(gpus))),
                ticktext=[f"{plots.label(gpu.node, 24)}:{gpu.index}" for gpu in gpus],
                range=[len(gpus) - 0.5, -0.5],
                fixedrange=True,
                showgrid=False,
            ),
        },
    }


def _trace(gpu_type: str, colour: str, bars: Sequence[Bar], since: datetime) -> plots.Trace:
    half = BAR_THICKNESS / 2
    starts = [max(bar.start, since) for bar in bars]
    return {
        "type": "bar",
        "orientation": "h",
        "name": plots.label(gpu_type),
        "y": [bar.row for bar in bars],
        "offset": [0 if bar.lane == 1 else -half for bar in bars],
        "width": [BAR_THICKNESS if bar.lane is None else half for bar in bars],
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
        "hovertext": [_description(bar) for bar in bars],
        "hoverinfo": "text",
        "customdata": [_link(bar.occupant) for bar in bars],
        "marker": {"color": colour, "line": {"color": "var(--panel)", "width": 1}},
    }


def _description(bar: Bar) -> str:
    job = bar.occupant
    lines = [plots.label(job.name)]
    if job.job_id:
        lines.append(f"job {job.job_id} of {plots.label(job.username)}")
    lines.append(elapsed(bar.start, bar.end) + ("" if bar.lane is None else ", shared"))
    return "<br>".join(lines)


def _link(occupant: Occupant) -> str:
    return reverse("job", args=[occupant.job_id]) if occupant.job_id else ""
