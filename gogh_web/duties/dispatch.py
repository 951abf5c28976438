"""Asking for a duty, and doing it.

A request is a flag in the database. With Redis, a message also tells a Celery worker to look;
losing or repeating that message is harmless, because every duty also runs on a timer.
"""

import logging

from django.conf import settings
from django.db import transaction
from django.utils.module_loading import import_string

from gogh_web.duties.leases import LeaseLostError, lease_on
from gogh_web.duties.models import Duty
from gogh_web.duties.roster import Kind

logger = logging.getLogger(__name__)


def request(*kinds: Kind) -> None:
    """Have these duties run soon after the present transaction commits."""

    def flag() -> None:
        for kind in kinds:
            raised = Duty.objects.filter(name=kind.name, wanted=False).update(wanted=True)
            if raised or Duty.objects.get_or_create(name=kind.name, defaults={"wanted": True})[1]:
                _notify(kind)

    transaction.on_commit(flag, robust=True)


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
    if Duty.objects.filter(name=kind.name, wanted=True).exists():
        _notify(kind)


def _notify(kind: Kind) -> None:
    if settings.REDIS_URL:
        from gogh_web.duties.celery import send

        send(kind)
