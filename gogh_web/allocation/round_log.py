"""Keeps the recent rounds that acted, or that left another number of jobs waiting."""

from typing import Any

from django.db.models import QuerySet

from gogh_web.allocation.models import Round
from gogh_web.infra import rows
from gogh_web.jobs.models import Job
from scheduler.allocation.model.plan import Plan, SolverStatus
from scheduler.lifecycle import JobState

ROUNDS_KEPT = 1000
EMPTY_PLAN = Plan((), (), SolverStatus.NOT_NEEDED)
_WAITING = f"SELECT COUNT(*) FROM {Job._meta.db_table} WHERE state = %s AND held_by = ''"


@rows.Fixed
def _last_waiting() -> QuerySet[Any, Any]:
    return Round.objects.order_by("-pk").values_list("waiting")[:1]


def record(plan: Plan = EMPTY_PLAN, duration_s: float = 0.0) -> None:
    """Once the plan is carried out. Every queued job waits, whatever for, unless it is held."""
    actions = {
        "started": len(plan.starts) + len(plan.cpu_starts),
        "stopped": len(plan.stops),
        "adjusted": len(plan.limits) + len(plan.shares),
    }
    ((waiting,),) = rows.fetch(_WAITING, [JobState.QUEUED.value])
    if not any(actions.values()) and waiting == sum(count for (count,) in _last_waiting()):
        return
    latest = Round(duration_s=duration_s, solver_status=plan.status, waiting=waiting, **actions)
    rows.insert([latest])
    if latest.pk > ROUNDS_KEPT:
        Round.objects.filter(pk__lte=latest.pk - ROUNDS_KEPT).delete()
