"""Forecast errors: what was stored before an attempt ran that way, against its measurement.

Forecasts made mid-run could use the job's own measurements, so they are never mixed with the rest.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeVar

from django.db.models import BigIntegerField, Count, F, Q, QuerySet
from django.db.models.functions import Cast

from gogh_web.accounts.models import User
from gogh_web.catalog.models import Forecast
from gogh_web.jobs.models import Job
from scheduler.catalog import TRAFFIC_UNIT, Source

MOST_FORECASTS = 2000
NOMINAL_COVERAGE = 0.8
# When a forecast was made, and its `before_start`.
MADE = {"before_start": True, "mid_run": False}

# The estimates that placements used, by how much was known of the workload.
KINDS = {
    "Earlier measurement": (Source.MEASURED, Source.IMPORTED),
    "P2": (Source.P2,),
    "Never measured": (Source.P1, Source.PRIOR),
}

# Multiples of the golden ratio spread evenly, whatever regular pattern the ids may have.
_MODULUS = 2**20
_GOLDEN_STEP = 648_055
_Key = TypeVar("_Key")


class Outcome(NamedTuple):
    """The fields of a `Forecast` that has been measured."""

    job_id: int
    workload_id: int
    gpu_type: str
    model_version_id: int | None
    measured_at: datetime
    before_start: bool
    source: str
    unit: str
    initial_throughput: float | None
    throughput: float
    low: float
    high: float
    measured_throughput: float
    power_w: float
    measured_power_w: float | None

    @property
    def error(self) -> float:
        return abs(self.throughput - self.measured_throughput) / self.measured_throughput

    @property
    def initial_error(self) -> float | None:
        initial, measured = self.initial_throughput, self.measured_throughput
        return None if initial is None else abs(initial - measured) / measured

    @property
    def power_error(self) -> float | None:
        measured_w = self.measured_power_w
        return abs(self.power_w - measured_w) / measured_w if measured_w else None


@dataclass(frozen=True)
class Sample:
    """`rows`, oldest first, are all `total` forecasts, or are spread evenly over them."""

    total: int
    rows: list[Outcome]

    @property
    def is_whole(self) -> bool:
        return self.total <= MOST_FORECASTS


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
    """Relative errors. `coverage` is the share of measurements inside their 80% interval.

    `refined` is P2's error where its estimate was used, and `initial` P1's on every forecast.
    """

    count: int
    used: Errors
    initial: Errors
    refined: Errors
    power: Errors
    coverage: float


def measured(viewer: User | None, since: datetime) -> QuerySet[Forecast]:
    """The forecasts measured since then, of the jobs that the viewer may see, or of all."""
    forecasts = Forecast.objects.filter(measured_at__gte=since, measured_throughput__gt=0)
    visible = Job.objects.visible_to(viewer) if viewer else Job.objects.all()
    # For whoever sees every job, joining them all would only cost time.
    return forecasts.filter(job__in=visible) if visible.query.has_filters() else forecasts


def samples(forecasts: QuerySet[Forecast]) -> dict[str, Sample]:
    """By when they were made. Medians cannot be computed in advance, so many are sampled."""
    totals = dict(forecasts.order_by().values_list("before_start").annotate(Count("pk")))
    taken = Q(pk__in=[])
    for before_start, total in totals.items():
        share = math.ceil(_MODULUS * min(1, MOST_FORECASTS / total))
        taken |= Q(before_start=before_start, turn__lt=share)
    turn = Cast(F("pk"), BigIntegerField()) * _GOLDEN_STEP % _MODULUS
    found = forecasts.alias(turn=turn).filter(taken).order_by().values_list(*Outcome._fields)
    rows = sorted(map(Outcome._make, found), key=lambda row: (row.measured_at, row.job_id))
    return {
        made: Sample(totals.get(is_early, 0), [row for row in rows if row.before_start == is_early])
        for made, is_early in MADE.items()
    }


def summary(viewer: User | None, since: datetime) -> dict[str, Accuracy | None]:
    """By when they were made. Speeds read from counters are left out."""
    found = samples(measured(viewer, since).exclude(unit=TRAFFIC_UNIT))
    return {made: accuracy(each.rows) if each.rows else None for made, each in found.items()}


def grouped(rows: Iterable[Outcome], key: Callable[[Outcome], _Key]) -> dict[_Key, list[Outcome]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def by_kind(rows: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    groups = {kind: [row for row in rows if row.source in KINDS[kind]] for kind in KINDS}
    return {kind: group for kind, group in groups.items() if group}


def accuracy(rows: Sequence[Outcome]) -> Accuracy:
    errors, refined = [row.error for row in rows], Source.P2.value
    return Accuracy(
        count=len(rows),
        used=Errors.of(errors),
        initial=Errors.of([row.initial_error for row in rows]),
        refined=Errors.of([row.error for row in rows if row.source == refined]),
        power=Errors.of([row.power_error for row in rows]),
        coverage=sum(row.low <= row.measured_throughput <= row.high for row in rows) / len(rows),
    )
