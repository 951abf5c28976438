"""How far a job is, and when it should end."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from gogh_web.catalog.models import Forecast
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.request_fields import MAX_DURATION_S
from scheduler.catalog import TRAFFIC_UNIT


@dataclass(frozen=True)
class Progress:
    """`left_s` is an estimate: from its speed, or `by_forecast` until one has been read."""

    done: float | None
    total: float | None
    left_s: float | None = None
    by_forecast: bool = False
    stopped_at: datetime | None = None

    @property
    def share(self) -> float | None:
        return min(1.0, self.done / self.total) if self.done is not None and self.total else None

    @property
    def ends_at(self) -> datetime | None:
        if self.left_s is None or self.left_s > MAX_DURATION_S:
            return None
        return timezone.now() + timedelta(seconds=self.left_s)


def of(job: Job, forecast: Forecast | None) -> Progress:
    """`stopped_at` is when its time limit comes, if that is before its end."""
    attempt = job.last_attempt
    if attempt is None:
        return Progress(None, job.total_work)
    done, total = attempt.progress, job.total_work or attempt.work_total
    if attempt.ended_at or attempt.unreachable_since or not total:
        return Progress(done, total)
    # While its cores are varied, its speed of the moment says nothing of its end.
    seen = attempt.measured_throughput if attempt.profiling else attempt.current_throughput
    seen = None if attempt.is_counted else seen
    speed = seen or (forecast.throughput if forecast and forecast.unit != TRAFFIC_UNIT else None)
    if not speed:
        return Progress(done, total)
    ran_s = (timezone.now() - attempt.started_at).total_seconds() if attempt.started_at else 0.0
    left_s = (total - job.saved_work) / speed - ran_s if done is None else (total - done) / speed
    if left_s <= 0:
        return Progress(done, total)
    return Progress(done, total, left_s, not seen, _stopped_at(attempt, ran_s + left_s))


def is_late(job: Job, progress: Progress) -> bool:
    if job.deadline is None:
        return False
    spare_s = (job.deadline - (job.ended_at or timezone.now())).total_seconds()
    return (progress.left_s or 0.0) > spare_s


def _stopped_at(attempt: Attempt, needed_s: float) -> datetime | None:
    if attempt.started_at and attempt.time_limit_s and attempt.time_limit_s < needed_s:
        return attempt.started_at + timedelta(seconds=attempt.time_limit_s)
    return None
