"""Asking for a duty, and doing it.

A request is a flag in the database. With Redis, a message also tells a Celery worker to look;
losing or repeating that message is harmless, because every duty also runs on a timer.
"""

import logging
import time
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now
from django.utils.module_loading import import_string

from gogh_web.infra import rows
from gogh_web.tasks.leases import LeaseLostError, lease_on
from gogh_web.tasks.models import Duty
from gogh_web.tasks.registry import Kind

LONGEST_REST_S = 1.0
_RAISE_FLAG = f"""
    INSERT INTO {Duty._meta.db_table} AS duty (name, wanted, lease_token) VALUES (%s, TRUE, '')
    ON CONFLICT (name) DO UPDATE SET wanted = TRUE WHERE NOT duty.wanted RETURNING name
"""

logger = logging.getLogger(__name__)
_rested_at_s: dict[Kind, float] = {}


def request(*kinds: Kind) -> None:
    """Have these duties run soon after the present transaction commits."""

    def flag() -> None:
        for kind in kinds:
            if rows.fetch(_RAISE_FLAG, [kind.name]):
                _notify(kind)

    transaction.on_commit(flag, robust=True)


def wanted() -> set[str]:
    return {name for (name,) in rows.fetch(f"SELECT name FROM {Duty._meta.db_table} WHERE wanted")}


def is_due(kind: Kind) -> bool:
    """A message that nobody needs, from a second beat or a backlog, costs only this."""
    lately = Now() - timedelta(seconds=kind.period_s / 2)
    done = Duty.objects.filter(name=kind.name, wanted=False, runs__gt=0, done_at__gt=lately)
    return not done.exists()


def perform_rested(kind: Kind) -> None:
    """For workers. A rest also leaves the web processes a core, where runs are long."""
    time.sleep(max(0.0, _rested_at_s.get(kind, 0.0) - time.monotonic()))
    began_s = time.monotonic()
    perform(kind)
    if kind.shortest_period_s:
        ended_s = time.monotonic()
        rest_s = min(ended_s - began_s, LONGEST_REST_S)
        _rested_at_s[kind] = max(began_s + kind.shortest_period_s, ended_s + rest_s)


def perform(kind: Kind) -> None:
    """Do the duty, unless another process is at it."""
    with lease_on(kind.name) as lease:
        if lease is None:
            return
        try:
            import_string(kind.function)(lease)
        except LeaseLostError:
            logger.warning("%s outlasted its lease; its result was dropped", kind.name)
    # A message that came meanwhile found the lease taken, and was dropped.
    if settings.REDIS_URL and kind.name in wanted():
        _notify(kind)


def _notify(kind: Kind) -> None:
    if settings.REDIS_URL:
        from gogh_web.tasks.celery import send

        send(kind)
