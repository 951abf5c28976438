"""True forecast error: what was written down before an attempt ran, against what it then did."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gogh_web.accounts.models import User
from gogh_web.catalog.models import Forecast
from gogh_web.jobs.models import Job
from scheduler.catalog import Source

MOST_FORECASTS = 1000

# The estimates that placements used, by how much was known of the workload.
KINDS = {
    "Earlier measurement": (Source.MEASURED, Source.IMPORTED),
    "P2": (Source.P2,),
    "Never measured": (Source.P1, Source.PRIOR),
}


@dataclass(frozen=True)
class Outcome:
    job_id: int
    job_name: str
    gpu_type: str
    at: datetime
    source: str
    unit: str
    initial: float | None
    expected: float
    low: float
    high: float
    measured: float
    expected_power_w: float
    measured_power_w: float | None

    @property
    def error(self) -> float:
        return abs(self.expected - self.measured) / self.measured

    @property
    def initial_error(self) -> float | None:
        return None if self.initial is None else abs(self.initial - self.measured) / self.measured

    @property
    def power_error(self) -> float | None:
        measured_w = self.measured_power_w
        return abs(self.expected_power_w - measured_w) / measured_w if measured_w else None


@dataclass(frozen=True)
class Errors:
    median: float | None
    mean: float | None

    @classmethod
    def of(cls, errors: Iterable[float | None]) -> "Errors":
        known = [error for error in errors if error is not None]
        return cls(statistics.median(known), statistics.fmean(known)) if known else cls(None, None)


@dataclass(frozen=True)
class Accuracy:
    """Relative errors. `coverage` is the share of measurements inside their 80% interval."""

    count: int
    used: Errors
    initial: Errors
    power: Errors
    coverage: float


def outcomes(viewer: User) -> list[Outcome]:
    """The latest measured forecasts of the jobs that the viewer may see, oldest first."""
    measured = Forecast.objects.filter(
        measured_at__isnull=False,
        measured_throughput__gt=0,
        attempt__job__in=Job.objects.visible_to(viewer),
    )
    latest = measured.order_by("-measured_at", "-pk")[:MOST_FORECASTS]
    rows: Iterable[tuple[Any, ...]] = latest.values_list(
        "attempt__job_id",
        "attempt__job__name",
        "attempt__gpu_type",
        "measured_at",
        "source",
        "unit",
        "initial_throughput",
        "throughput",
        "low",
        "high",
        "measured_throughput",
        "power_w",
        "measured_power_w",
    )
    return [Outcome(*row) for row in rows][::-1]


def by_kind(rows: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    groups = {kind: [row for row in rows if row.source in KINDS[kind]] for kind in KINDS}
    return {kind: group for kind, group in groups.items() if group}


def accuracy(rows: Sequence[Outcome]) -> Accuracy:
    return Accuracy(
        count=len(rows),
        used=Errors.of(row.error for row in rows),
        initial=Errors.of(row.initial_error for row in rows),
        power=Errors.of(row.power_error for row in rows),
        coverage=statistics.fmean(row.low <= row.measured <= row.high for row in rows),
    )
