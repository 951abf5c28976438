"""Counts a job's work from its beginning, over attempts that resume from checkpoints."""

import signal
from typing import Any

from gogh_web.jobs.models import Attempt
from scheduler.lifecycle import EndReason

_KILLED = 128 + signal.SIGKILL


def show(attempt: Attempt, count: float | None, total: float | None) -> None:
    """Set the attempt's fields, now that its command shows `count` of `total`.

    One resumed command counts on from its checkpoint, and another begins at 0 again. Its first
    count tells which, by being nearer to the one or the other.
    """
    if count is None:
        return
    job, offset = attempt.job, attempt.work_offset
    if offset is None:
        offset = job.saved_work if count < job.saved_work / 2 else 0.0
    # A count that began again may have what is left as its total.
    attempt.work_total = job.shown_total_work if offset else total
    attempt.work_offset, attempt.work_done = offset, offset + count


def forget(attempt: Attempt) -> None:
    """What its command showed was not its work, so it is as far as when it began."""
    attempt.work_done, attempt.work_offset = attempt.job.saved_work or None, None
    attempt.work_total = attempt.job.shown_total_work


def show_traffic(attempt: Attempt, moved_gb: float | None) -> None:
    """Of a completed attempt: what its next run will have to move, unless it resumed another."""
    attempt.work_done = None if attempt.job.checkpointable and attempt.number > 1 else moved_gb


def kept(attempt: Attempt, reason: EndReason, exit_code: int | None) -> dict[str, Any]:
    """The job's fields, now that the attempt is over. Only one that left in time surely saved."""
    fields = {"shown_total_work": attempt.work_total}
    if reason == EndReason.MOVED and exit_code != _KILLED and not attempt.is_counted:
        fields["saved_work"] = attempt.work_done or 0.0
    return fields
