"""Deletes the logs of jobs that ended long ago, on a site that has set a retention."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from gogh_common.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from gogh_web.jobs.models import LogChunk, Part
from gogh_web.tasks.leases import Lease

# A batch holds SQLite's one write lock, and a run holds up the mail that shares its queue.
BATCH_LOGS = 200
BATCH_BYTES = 32 * 1024 * 1024
BATCHES_PER_RUN = 25
LONGEST_DAYS = 36_500


def expire_old_logs(lease: Lease) -> None:
    """What one run leaves of a backlog, the next goes on with."""
    if not settings.LOG_RETENTION_DAYS:
        return
    cutoff = timezone.now() - timedelta(days=min(settings.LOG_RETENTION_DAYS, LONGEST_DAYS))
    for _ in range(BATCHES_PER_RUN):
        part_ids = _next_batch(cutoff)
        if not part_ids:
            return
        # Together, so that no reader finds a log that is gone and is not marked so.
        with transaction.atomic():
            lease.renew()
            Part.objects.filter(pk__in=part_ids).update(log_expired_at=timezone.now())
            LogChunk.objects.filter(part__in=part_ids).delete()


def _next_batch(cutoff: datetime) -> list[int]:
    due = Part.objects.filter(attempt__job__ended_at__lt=cutoff, log_expired_at=None, log_end__gt=0)
    part_ids, stored_bytes = [], 0
    for part_id, log_end in due.order_by("pk").values_list("pk", "log_end")[:BATCH_LOGS]:
        part_ids.append(part_id)
        stored_bytes += min(log_end, LOG_HEAD_BYTES + LOG_TAIL_BYTES)
        if stored_bytes >= BATCH_BYTES:
            break
    return part_ids
