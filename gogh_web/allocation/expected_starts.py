"""Stores what a plan says of waiting jobs: who has the reservation, and when each should start."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from django.db.models import Q

from gogh_web.infra import rows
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


def changed(plan: Plan, now: datetime) -> dict[int, ExpectedStart]:
    starts = {
        job_id: datetime.fromtimestamp(start_s, UTC)
        for job_id, start_s in plan.expected_starts_s.items()
        if start_s < now.timestamp() + _FURTHEST_S
    }
    marked = Job.objects.live().filter(Q(has_reservation=True) | Q(expected_start__isnull=False))
    found = marked.values_list("pk", "has_reservation", "expected_start")
    stored = {job_id: ExpectedStart(is_reserved, start) for job_id, is_reserved, start in found}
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


def store(expected: dict[int, ExpectedStart]) -> None:
    """The jobs must be locked."""
    if not expected:
        return
    live = Job.objects.live().filter(pk__in=list(expected)).values_list("pk", flat=True)
    jobs = [Job(pk=job_id, **vars(expected[job_id])) for job_id in live]
    rows.update(Job, jobs, ["has_reservation", "expected_start"])


def _differ(old: ExpectedStart, new: ExpectedStart, now: datetime) -> bool:
    if old.has_reservation != new.has_reservation or not (
        old.expected_start and new.expected_start
    ):
        return old != new
    drift_s = abs((new.expected_start - old.expected_start).total_seconds())
    return drift_s > max(_LEAST_DRIFT_S, _DRIFT * (new.expected_start - now).total_seconds())
