"""What an ended attempt shows of the host memory that its job needs."""

import signal
from datetime import datetime, timedelta

from django.db.models import Q

from gogh_web.cluster import gpu_groups
from gogh_web.jobs.models import Attempt, Job, Part
from scheduler.lifecycle import EndReason, Remedy

GROWTH = 2
# The kernel may kill several jobs in one shortage.
ONE_SHORTAGE = timedelta(seconds=10)
_KILLED = 128 + signal.SIGKILL


def was_crowded_out(job: Job, attempt: Attempt, at: datetime) -> bool:
    """Whether the kernel killed it beside jobs that GOGH had guessed there was room for.

    One with no GPU is the kernel's first choice, so it may be killed within the limit that it gave.
    """
    if job.memory_gb and attempt.gpu_type:
        return False
    # Where only a loader's worker was killed, the command exits with a code of its own.
    by_kernel = Q(exit_code=_KILLED) | Q(end_detail__contains="kernel")
    killed = attempt.parts.filter(by_kernel, end_reason=EndReason.OUT_OF_MEMORY)
    killed = killed.exclude(end_detail__contains="over its limit")
    since = max(at - ONE_SHORTAGE, attempt.placed_at)
    others = Part.objects.filter(node__in=killed.values("node"), accepted=True)
    return others.filter(Q(ended_at=None) | Q(ended_at__gt=since)).exclude(attempt=attempt).exists()


def needed_gb(job: Job, attempt: Attempt, remedy: Remedy | None) -> float:
    """What to keep for its next attempt on each node. A last surge may not have been seen."""
    parts = list(attempt.parts.all())
    held_gb = max(job.held_memory_gb, *(part.peak_memory_gb or 0.0 for part in parts))
    if remedy != Remedy.MORE_MEMORY or not attempt.gpu_type:
        return held_gb
    share_gb = max(part.memory_gb for part in parts)
    usable = gpu_groups.usable_by(job, job.user)
    largest_gb = max((group.host.memory_gb for group in usable), default=share_gb)
    return min(largest_gb, max(GROWTH * (held_gb or share_gb), share_gb))
