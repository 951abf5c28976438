"""The timeline for many GPUs: how many of each type jobs held, at evenly spaced moments."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate

from django.db.models import Count, F, FloatField, Q, QuerySet
from django.db.models.functions import Cast, Ceil
from django.utils import timezone

from gogh_web.energy.database import Microseconds
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import Attempt, GpuClaim
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette

STEPS = 60


def occupancy_figure(
    gpu_ids: Sequence[int] | None,
    length: timedelta,
    palette: Palette,
    attempts: QuerySet[Attempt] | None,
) -> plots.Figure | None:
    """Of these GPUs and attempts, or of all. None if nothing ran at any of the moments."""
    now = timezone.now()
    since, step = now - length, length / STEPS
    held = held_at_steps(gpu_ids, since, step, attempts)
    if not held:
        return None
    moments = [plots.moment(since + step * number) for number in range(STEPS + 1)]
    return {
        "data": [
            {
                "mode": "none",
                "stackgroup": "all",
                "name": plots.label(gpu_type),
                "x": moments,
                "y": counts,
                "fillcolor": palette.colour(gpu_type),
            }
            for gpu_type, counts in sorted(held.items())
        ],
        "layout": {
            "height": 280,
            "hovermode": "x unified",
            "legend": {"traceorder": "normal"},
            "xaxis": plots.time_axis((since, now)),
            "yaxis": plots.axis("GPUs used by jobs", rangemode="tozero", fixedrange=True),
        },
    }


def held_at_steps(
    gpu_ids: Sequence[int] | None,
    since: datetime,
    step: timedelta,
    attempts: QuerySet[Attempt] | None = None,
) -> dict[str, list[int]]:
    """By type, the claims held at `since` and after each step. A shared GPU has two."""

    def first_step_from(field: str) -> Ceil:
        at_s = Cast(Microseconds(f"part__attempt__{field}"), FloatField()) / 1e6
        return Ceil((at_s - since.timestamp()) / step.total_seconds())

    recent = Q(part__attempt__ended_at=None) | Q(part__attempt__ended_at__gt=since)
    claims = GpuClaim.objects.filter(recent)
    if gpu_ids is not None:
        claims = claims.filter(gpu__in=written_out(gpu_ids))
    if attempts is not None:
        claims = claims.filter(part__attempt__in=attempts)
    spans = (
        claims.annotate(start=first_step_from("placed_at"), end=first_step_from("ended_at"))
        .filter(Q(part__attempt__ended_at=None) | Q(start__lt=F("end")))
        .values_list("part__attempt__gpu_type", "start", "end")
        .annotate(claims=Count("*"))
        .order_by()
    )
    changes: dict[str, list[int]] = defaultdict(lambda: [0] * (STEPS + 2))
    for gpu_type, start, end, count in spans:
        changes[gpu_type][_within(start)] += count
        changes[gpu_type][_within(STEPS + 1 if end is None else end)] -= count
    held = {gpu_type: list(accumulate(steps[:-1])) for gpu_type, steps in changes.items()}
    return {gpu_type: counts for gpu_type, counts in held.items() if any(counts)}


def _within(step: float) -> int:
    return max(0, min(STEPS + 1, int(step)))
