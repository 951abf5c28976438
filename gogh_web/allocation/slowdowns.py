"""Stores how much each attempt with a time limit is slowed. Its node's reports do the rest."""

from collections.abc import Mapping
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import Plan
from scheduler.time_limits import Slowdown


@Fixed
def _stored() -> QuerySet[Any, Any]:
    slowed = Attempt.objects.filter(ended_at=None).exclude(card_slowdown=1, setting_slowdown=1)
    return slowed.order_by().values_list("job_id", "card_slowdown", "setting_slowdown")


def changed(plan: Plan) -> dict[int, Slowdown]:
    """By job, those that differ from what is stored."""
    if not plan.slowdowns:
        return {}
    stored = {job_id: Slowdown(gpu, setting) for job_id, gpu, setting in _stored()}
    return {
        job_id: slowdown
        for job_id, slowdown in plan.slowdowns.items()
        if slowdown != stored.get(job_id, Slowdown())
    }


def store(slowdowns: Mapping[int, Slowdown]) -> None:
    """The jobs must be locked."""
    if slowdowns:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {Attempt._meta.db_table} SET card_slowdown = %s, setting_slowdown = %s"
                " WHERE job_id = %s AND ended_at IS NULL",
                [(*slowdown, job_id) for job_id, slowdown in slowdowns.items()],
            )
