"""Decides when a silent node is lost. Silence counts only while the server was there to listen."""

import logging
import time
from datetime import datetime, timedelta
from typing import NoReturn

from django.conf import settings
from django.db import Error, connection, transaction
from django.db.models import Q
from django.utils import timezone

from gogh_web.cluster.models import Node, Site, silent_after
from gogh_web.duties.leases import Lease
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt
from scheduler.lifecycle import EndReason

HEARTBEAT_S = 3.0
OUTAGE = timedelta(seconds=4 * HEARTBEAT_S)

logger = logging.getLogger(__name__)


def note_listening() -> None:
    """Record that a web process is up and can reach the database."""
    now = timezone.now()
    site = Site.objects.filter(pk=Site.get().pk)
    after_outage = site.filter(Q(listening_at=None) | Q(listening_at__lt=now - OUTAGE))
    if not after_outage.update(listening_since=now, listening_at=now):
        site.update(listening_at=now)


def keep_noting_listening() -> NoReturn:
    while True:
        try:
            note_listening()
        except Error as error:
            logger.warning("the database is not available: %s", error)
        finally:
            connection.close()
        time.sleep(HEARTBEAT_S)


def note_return(now: datetime) -> None:
    """A silent node is back. If all were silent, the fault was on the way to the server.

    The others then get a fresh grace period, and time to claim their jobs before those run again.
    """
    if not Node.objects.filter(last_seen_at__gt=now - silent_after()).exists():
        Site.objects.update(listening_since=now)
        transitions.postpone_lost_jobs(until=now + silent_after())


def end_lost_work(lease: Lease) -> None:
    """End the attempts on lost nodes. Their GPUs stay held until the node itself frees them."""
    site = Site.get()
    if site.listening_at is None or site.listening_since is None:
        return
    cutoff = site.listening_at - timedelta(seconds=settings.NODE_LOST_AFTER_S)
    if site.listening_since > cutoff:
        return
    silent = Node.objects.filter(last_seen_at__lt=cutoff)
    for node_id in silent.values_list("pk", flat=True):
        with transaction.atomic():
            # It may have reported since the list was read.
            if node := silent.select_for_update(no_key=True).filter(pk=node_id).first():
                _end_attempts(node)


def _end_attempts(node: Node) -> None:
    detail = f"{node.name} has not reported for {settings.NODE_LOST_AFTER_S:g} s"
    for attempt in Attempt.objects.filter(ended_at=None, parts__node=node):
        transitions.end_attempt(attempt, EndReason.NODE_LOST, timezone.now(), detail=detail)
