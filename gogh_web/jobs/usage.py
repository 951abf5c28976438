"""What an attempt's GPUs did over time, kept in about a hundred points however long it runs.

The newest points are on the attempt, which a report saves anyway. Older ones move to its
`UsageHistory` a few at a time, and are merged there as the attempt ages.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import fmean
from typing import NamedTuple

from gogh_common.protocol import AttemptReport, GpuReport
from gogh_web.cluster.models import Site
from gogh_web.infra import rows
from gogh_web.infra.report_bounds import plausible
from gogh_web.jobs.models import Attempt, Job, UsageHistory

MOST_POINTS = 96
MOST_RECENT = 8
SHORTEST_POINT_S = 2.0
MOST_ATTEMPTS = 20


class _Point(NamedTuple):
    """As it is stored. Times are from the attempt's placement, and `series` is the speed's."""

    start_s: float
    end_s: float
    utilization_percent: float | None
    gpu_memory_gb: float | None
    sm_clock_mhz: float | None
    throughput: float | None
    series: int | None
    throttle_reasons: list[str]


@dataclass(frozen=True)
class UsagePoint:
    """Means over a time, but for memory, which is the most that the job had on one GPU.

    Utilisation and clock are its whole GPUs', so they include a partner's work.
    `throttle_reasons` held the clock down at some moment of it.
    """

    started_at: datetime
    ended_at: datetime
    utilization_percent: float | None
    gpu_memory_gb: float | None
    throughput: float | None
    sm_clock_mhz: float | None
    throttle_reasons: list[str]


@dataclass(frozen=True)
class AttemptUsage:
    """`throughput` is the whole attempt's, in `unit` a second. The rest is of its first node."""

    number: int
    gpu_type: str
    unit: str
    speed_source: str | None
    points: list[UsagePoint]


@dataclass(frozen=True)
class JobUsage:
    """Its latest 20 attempts, each in at most 105 points."""

    simulated: bool
    attempts: list[AttemptUsage]


def note(
    attempt: Attempt,
    report: AttemptReport,
    gpus: Sequence[GpuReport],
    watched_s: float,
    now: datetime,
) -> None:
    """The report's readings stand for the `watched_s` before it. The caller saves the attempt."""
    if attempt.started_at is None or report.ending:
        return
    end_s = (now - attempt.placed_at).total_seconds()
    start_s = max(end_s - watched_s, (attempt.started_at - attempt.placed_at).total_seconds())
    if start_s >= end_s:
        return
    throughput = plausible(report.throughput) if report.series is not None else None
    point = _Point(
        start_s,
        end_s,
        _mean_of_known(gpu.utilization_percent for gpu in gpus),
        plausible(report.gpu_memory_gb),
        _mean_of_known(gpu.sm_clock_mhz for gpu in gpus),
        throughput,
        None if throughput is None else report.series,
        sorted({reason.value for gpu in gpus for reason in gpu.throttle_reasons}),
    )
    *closed, last = attempt.recent_usage or [None]
    attempt.recent_usage = [*closed, *_merged([_Point(*last), point] if last else [point])]


def store_older(attempts: Iterable[Attempt]) -> None:
    """In at most three statements. The caller saves the attempts."""
    due = {attempt.pk: attempt for attempt in attempts if len(attempt.recent_usage) > MOST_RECENT}
    stored = {one.attempt_id: one for one in rows.select(UsageHistory, due, "attempt_id")}
    new = {pk: UsageHistory(attempt_id=pk) for pk in due.keys() - stored.keys()}
    for pk, history in (stored | new).items():
        *older, last = due[pk].recent_usage
        points = _merged([_Point(*point) for point in [*history.points, *older]])
        history.points, due[pk].recent_usage = list(map(_rounded, points)), [last]
    UsageHistory.objects.bulk_create(new.values())
    rows.update(UsageHistory, list(stored.values()), ["points"])


def describe(job: Job) -> JobUsage:
    # Both in one statement, since points move from the one to the other.
    attempts = job.attempts.select_related("usage_history").order_by("-number")[:MOST_ATTEMPTS]
    return JobUsage(Site.is_simulated(), [_described(attempt) for attempt in attempts][::-1])


def _described(attempt: Attempt) -> AttemptUsage:
    """Speeds that were withdrawn, or are in another unit than its last, are left out."""
    older = attempt.usage_history.points if hasattr(attempt, "usage_history") else []
    shown = {series.number for series in attempt.series if series.unit == attempt.unit}
    points = [
        UsagePoint(
            attempt.placed_at + timedelta(seconds=point.start_s),
            attempt.placed_at + timedelta(seconds=point.end_s),
            point.utilization_percent,
            point.gpu_memory_gb,
            point.throughput if point.series in shown else None,
            point.sm_clock_mhz,
            point.throttle_reasons,
        )
        for point in map(_Point._make, [*older, *attempt.recent_usage])
    ]
    source = attempt.speed_source or None
    return AttemptUsage(attempt.number, attempt.gpu_type, attempt.unit, source, points)


def _merged(points: Sequence[_Point]) -> list[_Point]:
    """Each point then begins at least a `MOST_POINTS`th of the whole time after the one before."""
    step_s = max(SHORTEST_POINT_S, points[-1].end_s / MOST_POINTS)
    merged = [points[0]]
    for point in points[1:]:
        if point.start_s - merged[-1].start_s < step_s:
            merged[-1] = _joined(merged[-1], point)
        else:
            merged.append(point)
    return merged


def _joined(first: _Point, second: _Point) -> _Point:
    first_s, second_s = first.end_s - first.start_s, second.end_s - second.start_s

    def mean(early: float | None, late: float | None) -> float | None:
        if early is None or late is None:
            return late if early is None else early
        return (early * first_s + late * second_s) / (first_s + second_s or 1.0)

    series = first.series if second.series is None else second.series
    return _Point(
        first.start_s,
        second.end_s,
        mean(first.utilization_percent, second.utilization_percent),
        max(filter(None, (first.gpu_memory_gb, second.gpu_memory_gb)), default=None),
        mean(first.sm_clock_mhz, second.sm_clock_mhz),
        mean(first.throughput if first.series == series else None, second.throughput),
        series,
        sorted({*first.throttle_reasons, *second.throttle_reasons}),
    )


def _rounded(point: _Point) -> list[object]:
    start_s, end_s, *readings, series, reasons = point
    short = [None if value is None else float(f"{value:.4g}") for value in readings]
    return [round(start_s, 1), round(end_s, 1), *short, series, reasons]


def _mean_of_known(readings: Iterable[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return fmean(known) if known else None
