"""Keeps the recent rounds that acted, or that left another number of jobs waiting."""

from gogh_web.allocation.models import Round
from gogh_web.jobs.models import Job
from scheduler.allocation.model.plan import Plan, SolverStatus
from scheduler.lifecycle import JobState

ROUNDS_KEPT = 1000
EMPTY_PLAN = Plan((), (), SolverStatus.NOT_NEEDED)


def record(plan: Plan = EMPTY_PLAN, duration_s: float = 0.0) -> None:
    """Once the plan is carried out. Every queued job waits, whatever for, unless it is held."""
    actions = {
        "started": len(plan.starts) + len(plan.cpu_starts),
        "stopped": len(plan.stops),
        "adjusted": len(plan.limits) + len(plan.shares),
    }
    waiting = Job.objects.filter(state=JobState.QUEUED, held_by="").count()
    if not any(actions.values()):
        before = Round.objects.order_by("-pk").values_list("waiting", flat=True).first()
        if waiting == (before or 0):
            return
    latest = Round.objects.create(
        duration_s=duration_s, solver_status=plan.status, waiting=waiting, **actions
    )
    Round.objects.filter(pk__lte=latest.pk - ROUNDS_KEPT).delete()
