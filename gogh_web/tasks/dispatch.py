"""Asking for a task, and doing it.

A request is a flag in the database. With Redis, a message also tells a Celery worker to look;
losing or repeating that message is harmless, because every task also runs on a timer.
"""

import logging
import time
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils.module_loading import import_string

from gogh_web.infra import rows
from gogh_web.tasks.leases import LeaseLostError, lease_on
from gogh_web.tasks.models import TaskState
from gogh_web.tasks.registry import Task

LONGEST_REST_S = 1.0
_RAISE_FLAG = f"""
    INSERT INTO {TaskState._meta.db_table} AS task (name, wanted, lease_token) VALUES (%s, TRUE, '')
    ON CONFLICT (name) DO UPDATE SET wanted = TRUE WHERE NOT task.wanted RETURNING name
"""

logger = logging.getLogger(__name__)
_rested_at_s: dict[Task, float] = {}


def request(*tasks: Task) -> None:
    """Have these tasks run soon after the present transaction commits."""

    def flag() -> None:
        for task in tasks:
            if rows.fetch(_RAISE_FLAG, [task.name]):
                _notify(task)

    transaction.on_commit(flag, robust=True)


def wanted() -> set[str]:
    return {
        name for (name,) in rows.fetch(f"SELECT name FROM {TaskState._meta.db_table} WHERE wanted")
    }


@rows.prepared
def _last_run(name: str) -> QuerySet[Any, Any]:
    done = TaskState.objects.filter(name=name, wanted=False, runs__gt=0)
    return done.annotate(now=Now()).values_list("done_at", "now")


def is_due(task: Task) -> bool:
    """A message that nobody needs, from a second beat or a backlog, costs only this."""
    ages_s = [(now - done_at).total_seconds() for done_at, now in _last_run(task.name)]
    return not ages_s or ages_s[0] >= task.period_s / 2


def rest_left_s(task: Task) -> float:
    return max(0.0, _rested_at_s.get(task, 0.0) - time.monotonic())


def perform_rested(task: Task) -> None:
    """For workers. It rests for as long as it ran, which leaves the web processes a core."""
    time.sleep(rest_left_s(task))
    began_s = time.monotonic()
    perform(task)
    if task.shortest_period_s:
        ended_s = time.monotonic()
        rest_s = min(ended_s - began_s, LONGEST_REST_S)
        _rested_at_s[task] = max(began_s + task.shortest_period_s, ended_s + rest_s)


def perform(task: Task) -> None:
    """Do the task, unless another process is at it."""
    with lease_on(task.name) as lease:
        if lease is None:
            return
        try:
            import_string(task.function)(lease)
        except LeaseLostError:
            logger.warning("%s outlasted its lease; its result was dropped", task.name)
    # A message that came meanwhile found the lease taken, and was dropped.
    if settings.REDIS_URL and task.name in wanted():
        _notify(task)


def _notify(task: Task) -> None:
    if settings.REDIS_URL:
        from gogh_web.tasks.celery import send

        send(task)
