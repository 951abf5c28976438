"""Stores what a plan says of waiting jobs: who has the reservation, and when each should start."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from django.db.models import QuerySet

from gogh_web.infra import rows
from gogh_web.infra.id_lists import among
from gogh_web.jobs.models import Job
from scheduler.allocation.model.plan import Plan

# An expected start is rewritten once it is off by this share of the wait, and by this long.
_DRIFT = 0.05
_LEAST_DRIFT_S = 20.0
# Further off than this, it says nothing.
_FURTHEST_S = 366 * 86_400


@dataclass(frozen=True)
class ExpectedStart:
    has_reservation: bool = False
    expected_start: datetime | None = None


def changed(plan: Plan, live: Iterable[Any], now: datetime) -> dict[int, ExpectedStart]:
    """`live` are the rows of the live jobs."""
    starts = {
        job_id: datetime.fromtimestamp(start_s, UTC)
        for job_id, start_s in plan.expected_starts_s.items()
        if start_s < now.timestamp() + _FURTHEST_S
    }
    stored = {
        job.id: ExpectedStart(job.has_reservation, job.expected_start)
        for job in live
        if job.has_reservation or job.expected_start
    }
    reserved = plan.reserved_for
    planned = {
        job_id: ExpectedStart(job_id in reserved, starts.get(job_id))
        for job_id in (*stored, *starts, *reserved)
    }
    drifted = {
        job_id: new
        for job_id, new in planned.items()
        if _differ(stored.get(job_id, ExpectedStart()), new, now)
    }
    # A start that is left a little off must not come out on the wrong side of another.
    shown = {job_id: each.expected_start for job_id, each in (stored | drifted).items()}
    return drifted | {job_id: planned[job_id] for job_id in _out_of_order(starts, shown)}


def _out_of_order(starts: dict[int, datetime], shown: dict[int, datetime | None]) -> list[int]:
    """All of them or none, since putting one right could put its neighbour wrong."""
    in_order = sorted((start, shown[job_id] or start) for job_id, start in starts.items())
    is_wrong = any(later < earlier for (_, earlier), (_, later) in pairwise(in_order))
    return list(starts) if is_wrong else []


@rows.Fixed
def _live_ids() -> QuerySet[Any, Any]:
    return Job.objects.live().values_list("id")


def store(expected: Mapping[int, ExpectedStart]) -> None:
    """The jobs must be locked."""
    live = _live_ids(among("id", expected)) if expected else []
    rows.update_by_id(Job, {pk: vars(expected[pk]) for (pk,) in live})


def _differ(old: ExpectedStart, new: ExpectedStart, now: datetime) -> bool:
    if old.has_reservation != new.has_reservation or not (
        old.expected_start and new.expected_start
    ):
        return old != new
    drift_s = abs((new.expected_start - old.expected_start).total_seconds())
    return drift_s > max(_LEAST_DRIFT_S, _DRIFT * (new.expected_start - now).total_seconds())
