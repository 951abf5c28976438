"""Counts a job's work from its beginning, and sees where a resumed command has taken it up."""

import re
import signal
from typing import Any

from gogh_common.protocol import AttemptReport, SaveOutcome, SpeedSource
from gogh_web.jobs.models import Attempt, LogChunk
from gogh_web.jobs.progress import saves
from scheduler.lifecycle import EndReason

_KILLED = 128 + signal.SIGKILL
_AFTER_A_WARNING = (EndReason.MOVED, EndReason.REQUEUED, EndReason.TIME_LIMIT)
_FIRST_OUTPUT_BYTES = 65536
_EPOCH = re.compile(rb"(?i)\b(?:epoch|ep)\W{0,3}(\d{1,9})")


def show(attempt: Attempt, report: AttemptReport) -> None:
    """Set the attempt's fields by the count that its command shows. The caller saves them."""
    job, count, total = attempt.job, report.work_done, report.work_total
    if count is None:
        return
    offset = attempt.work_offset
    if offset is None and not (job.checkpointable and attempt.number > 1):
        offset = 0.0
    elif offset is None:
        if not count:
            return  # a resumed bar shows 0 before it jumps
        offset = _offset(attempt, report, count if report.work_from is None else report.work_from)
    elif offset and total and total == job.shown_total_work and count > total - offset / 2:
        # It has done more than was left, so it was doing all of it again.
        if previous := _previous(attempt):
            saves.note_resumption(attempt, previous, 0.0)
        offset = 0.0
    # A count that began again may have what is left as its total.
    attempt.work_total = job.shown_total_work if offset else total
    attempt.work_offset, attempt.work_done = offset, offset + count


def _offset(attempt: Attempt, report: AttemptReport, first_count: float) -> float:
    """What to add to the count of a command that ran before.

    One resumed command counts on from its checkpoint. Another begins at 0 again, and then its
    total or its epoch tells it from one that has not resumed. Hooks always begin at 0.
    """
    previous = _previous(attempt)
    if previous is None or not previous.progress:
        return 0.0
    reached, saved = previous.progress, attempt.job.saved_work
    total, earlier_total = report.work_total, previous.work_total
    is_same_counter = total == earlier_total and attempt.unit == previous.unit
    if first_count < reached / 2:
        if total and earlier_total and 0 < earlier_total - total <= 1.1 * reached + 1:
            saves.note_resumption(attempt, previous, earlier_total - total)
            return earlier_total - total
        is_hook = report.speed_source == SpeedSource.HOOK
        if is_hook and is_same_counter:
            saves.note_hooks_at_zero(attempt, previous)
        if is_hook or not is_same_counter or (total is None and _is_in_a_later_epoch(attempt)):
            return saved if first_count < saved / 2 else 0.0
    if is_same_counter:
        saves.note_resumption(attempt, previous, first_count)
    return 0.0


def _previous(attempt: Attempt) -> Attempt | None:
    earlier = attempt.job.attempts.filter(number__lt=attempt.number).exclude(started_at=None)
    return earlier.order_by("number").last()


def _is_in_a_later_epoch(attempt: Attempt) -> bool:
    """With no number of epochs given, a count that restarts each epoch leaves out the earlier."""
    first = attempt.job.attempts.exclude(started_at=None).order_by("number").first()
    return first is not None and _first_epoch(attempt) > _first_epoch(first)


def _first_epoch(attempt: Attempt) -> int:
    own = LogChunk.objects.filter(part__attempt=attempt, part__rank=0)
    chunks = own.filter(start__lt=_FIRST_OUTPUT_BYTES).order_by("end")
    output = b"".join(chunks.values_list("data", flat=True))[:_FIRST_OUTPUT_BYTES]
    return int(match[1]) if (match := _EPOCH.search(output)) else 0


def forget(attempt: Attempt) -> None:
    """What its command showed was not its work, so it is as far as when it began."""
    attempt.work_done, attempt.work_offset = attempt.job.saved_work or None, None
    attempt.work_total = attempt.job.shown_total_work


def show_traffic(attempt: Attempt, moved_gb: float | None) -> None:
    """Of a completed attempt: what its next run will have to move, unless it resumed another."""
    attempt.work_done = None if attempt.job.checkpointable and attempt.number > 1 else moved_gb


def kept(attempt: Attempt, reason: EndReason, exit_code: int | None) -> dict[str, Any]:
    """The job's fields, now that the attempt is over. It may have saved where no node looks."""
    fields = {"shown_total_work": attempt.work_total}
    may_have_saved = (
        attempt.save_result in ("", SaveOutcome.SAVED, SaveOutcome.NOT_SEEN)
        and exit_code != _KILLED
    )
    was_warned = attempt.job.checkpointable and reason in _AFTER_A_WARNING
    if was_warned and may_have_saved and not attempt.is_counted:
        fields["saved_work"] = attempt.work_done or 0.0
    return fields
