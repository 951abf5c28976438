"""Stores how much each attempt with a time limit is slowed. Its node's reports do the rest."""

from collections.abc import Iterable, Mapping

from django.db import connection

from gogh_web.allocation.holdings import Holding
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import Plan
from scheduler.time_limits import Slowdown


def changed(plan: Plan, held: Iterable[Holding]) -> dict[int, Slowdown]:
    """By job, those that differ from what is stored."""
    if not plan.slowdowns:
        return {}
    live = (holding.attempt for holding in held)
    stored = {one.job_id: Slowdown(one.card_slowdown, one.setting_slowdown) for one in live}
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
