"""Finds lost nodes, and gangs that never form. Only time spent listening counts."""

import logging
import threading
import time
from datetime import datetime, timedelta
from typing import NoReturn

from django.conf import settings
from django.db import Error, connection, transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.allocation import policy
from gogh_web.cluster.models import DORMANT, Node, Site, silent_after
from gogh_web.infra import home, outages
from gogh_web.jobs import transitions
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Attempt, Part
from gogh_web.tasks.leases import Lease
from scheduler.lifecycle import EndReason

LISTENING_INTERVAL_S = 3.0
GANG_PATIENCE_S = 60.0
# A gang has that much longer to fetch its snapshot.
SLOWEST_DOWNLOAD_BYTES_PER_S = 1e6
OUTAGE = timedelta(seconds=4 * LISTENING_INTERVAL_S)

logger = logging.getLogger(__name__)
_met_full_disk = threading.Event()


def note_refusal(error: Error) -> None:
    """A full disk or a busy database may take a heartbeat and refuse a report."""
    if outages.is_disk_full(error):
        _met_full_disk.set()
    outages.may_have_missed_reports.set()


def is_disk_full() -> bool:
    """Whether this process has met a full disk since it last could write."""
    return _met_full_disk.is_set()


def note_listening() -> None:
    """Record that a web process is up and can reach the database."""
    now = timezone.now()
    site = Site.objects.filter(pk=Site.get().pk)
    if outages.may_have_missed_reports.is_set():
        site.update(listening_since=now)
        outages.may_have_missed_reports.clear()
        _met_full_disk.clear()
    after_outage = site.filter(Q(listening_at=None) | Q(listening_at__lt=now - OUTAGE))
    listening = {"listening_at": now, "key_mark": _key_mark()}
    if not after_outage.update(listening_since=now, **listening):
        site.update(**listening)


def is_listening_with_another_key() -> bool:
    """Whether another web server is. One that has just stopped is told by its silence."""
    site = Site.get()
    is_recent = site.listening_at and timezone.now() - site.listening_at < OUTAGE
    if not is_recent or site.key_mark in ("", _key_mark()):
        return False
    time.sleep(2 * LISTENING_INTERVAL_S)
    return Site.get().listening_at != site.listening_at


def _key_mark() -> str:
    return salted_hmac("key mark", "", home.secret_key(), algorithm="sha256").hexdigest()[:8]


def keep_noting_listening() -> NoReturn:
    while True:
        try:
            note_listening()
        except Error as error:
            note_refusal(error)
            logger.warning("the database is not available: %s", error)
        finally:
            connection.close()
        time.sleep(LISTENING_INTERVAL_S)


def note_return(now: datetime) -> None:
    """A silent node is back. If all were silent, the fault was on the way to the server.

    The others then get a fresh grace period, and time to claim their jobs before those run again.
    """
    if not Node.objects.filter(last_seen_at__gt=now - silent_after()).exists():
        Site.objects.update(listening_since=now)
        transitions.postpone_lost_jobs(until=now + silent_after())


def end_lost_work(lease: Lease) -> None:
    """Even where an attempt ends here, its GPUs stay held until its node itself frees them."""
    site = Site.get()
    if cutoff := site.listened_since(settings.NODE_LOST_AFTER_S):
        _note_nodes_silent_since(cutoff)
    if cutoff := site.listened_since(GANG_PATIENCE_S):
        _end_gangs_unready_since(cutoff)


def _end_gangs_unready_since(cutoff: datetime) -> None:
    overdue = Attempt.objects.filter(ended_at=None, go=False, placed_at__lt=cutoff)
    for attempt_id, job_id, size_bytes in overdue.values_list(
        "pk", "job", "job__snapshot__size_bytes"
    ):
        extra_s = (size_bytes or 0) // SLOWEST_DOWNLOAD_BYTES_PER_S
        due = overdue.filter(pk=attempt_id, placed_at__lt=cutoff - timedelta(seconds=extra_s))
        with transaction.atomic():
            transitions.lock_jobs([job_id])
            if attempt := due.first():
                late = attempt.parts.filter(ready=False).values_list("node__name", flat=True)
                detail = (
                    f"{', '.join(late)} did not get ready within {GANG_PATIENCE_S + extra_s:g} s"
                )
                if attempt.stop_reason:
                    transitions.end_attempt(attempt, None, timezone.now())
                else:
                    reason = EndReason.LAUNCH_FAILED
                    transitions.end_attempt(attempt, reason, timezone.now(), detail=detail)


def _note_nodes_silent_since(cutoff: datetime) -> None:
    silent = Node.objects.filter(last_seen_at__lt=cutoff).exclude(power_state__in=DORMANT)
    hosts = Part.objects.filter(ended_at=None, attempt__ended_at=None).values("node")
    for node_id in silent.filter(Q(lost_at=None) | Q(pk__in=hosts)).values_list("pk", flat=True):
        with transaction.atomic():
            # It may have reported since the list was read.
            if node := silent.select_for_update(no_key=True).filter(pk=node_id).first():
                _note_lost(node)


def _note_lost(node: Node) -> None:
    jobs = transitions.note_lost(node, site_requeues=policy.current().requeue)
    if node.lost_at:
        return
    node.lost_at = timezone.now()
    node.save(update_fields=["lost_at"])
    # A node that was drained or revoked, and is empty, was probably switched off on purpose.
    if jobs or (node.token_digest and not node.drained):
        detail = f"Its jobs: {', '.join(str(job.pk) for job in jobs) or 'none'}."
        record(GOGH_ITSELF, "node.lost", node.name, detail)
        outbox.add_outage({job.user_id for job in jobs}, node.lost_at)
