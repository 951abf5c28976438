"""Keeps track of the jobs and workloads whose moves lose work, and tells their owners."""

import signal
from datetime import datetime
from typing import Any

from gogh_common.protocol import Ending, Outcome, SaveOutcome
from gogh_web.jobs import wording
from gogh_web.jobs.models import Attempt, Job, Workload
from scheduler.lifecycle import EndReason

# An attempt's `save_result`, once the next has shown that it did not go on from there.
UNUSED = "unused"
_LOSSES = (
    SaveOutcome.CUT_SHORT,
    SaveOutcome.TOO_LATE,
    SaveOutcome.NO_HANDLER,
    SaveOutcome.NOT_SEEN,
    UNUSED,
)
# A job that is stopped this early may not have got as far as its handler.
_STARTING_S = 60.0
# A counter is first read a few steps in.
_FIRST_STEPS = 3.0
_FIRST_SHARE = 0.05
# A resumed job has lost nothing to speak of, if it went back by less than both of these.
_SLIGHT_SHARE = 0.1
_SLIGHT_S = 60.0


def kept_share(attempt: Attempt, reason: EndReason) -> float:
    """How much of an ended attempt's work the next is known to go on from."""
    return float(reason == EndReason.MOVED and attempt.save_result in ("", SaveOutcome.SAVED))


def may_have_checkpoint(attempt: Attempt) -> bool:
    """False only if it was seen to fail: a job may save where no node looks."""
    failures = (SaveOutcome.CUT_SHORT, SaveOutcome.TOO_LATE, SaveOutcome.NO_HANDLER)
    return attempt.job.checkpointable and attempt.save_result not in failures


def note_handler(attempt: Attempt, has_handler: bool | None) -> None:
    """The warning would kill a job with no handler, so it is not moved. The caller saves."""
    job, lacked_one = attempt.job, attempt.save_result == SaveOutcome.NO_HANDLER
    if has_handler is None or has_handler != lacked_one or attempt.stop_reason:
        return
    attempt.save_result = "" if has_handler else SaveOutcome.NO_HANDLER
    earlier = job.attempts.filter(end_reason=EndReason.MOVED, save_result__in=_LOSSES)
    _change(job, moves_lose_work=not has_handler or earlier.exists())
    job.add_event(wording.handler_sentence(job, has_handler))


def note_save(attempt: Attempt, ending: Ending, at: datetime) -> None:
    """Before the part ends, so that the attempt's last event can say what became of its work."""
    job, result = attempt.job, ending.save
    if result is None and (ending.outcome, ending.exit_code) == (
        Outcome.STOPPED,
        128 + signal.SIGKILL,
    ):
        result = SaveOutcome.TOO_LATE  # a supervisor from before the upgrade does not say
    live = Attempt.objects.filter(pk=attempt.pk, ended_at=None)
    if result is None or not job.checkpointable or not (stored := live.first()):
        return
    ended_parts = attempt.parts.exclude(ended_at=None)
    if stored.save_result and ended_parts.exists():
        result = min(result, SaveOutcome(stored.save_result), key=list(SaveOutcome).index)
    live.update(save_result=result)
    attempt.save_result = result
    if ended_parts.count() + 1 < attempt.parts.count():
        return
    if result == SaveOutcome.SAVED and not _has_failed_to_resume(job):
        _mark_workload(job, False)
    elif result in _LOSSES and attempt.stop_reason == EndReason.MOVED:
        _change(job, moves_lose_work=True)
        ran_s = (at - (attempt.started_at or at)).total_seconds()
        if (
            result != SaveOutcome.NO_HANDLER
            or attempt.work_offset is not None
            or ran_s >= _STARTING_S
        ):
            _mark_workload(job, True)


def note_resumption(attempt: Attempt, previous: Attempt, position: float) -> None:
    """The attempt has taken the job's work up at `position`."""
    job, reached = attempt.job, previous.progress or 0.0
    lost = reached - position
    lost_s = lost / previous.measured_throughput if previous.measured_throughput else 0.0
    is_slight = lost <= _FIRST_STEPS or (lost < _SLIGHT_SHARE * reached and lost_s < _SLIGHT_S)
    was_moved = previous.end_reason == EndReason.MOVED
    if is_slight:
        if was_moved and previous.save_result in ("", SaveOutcome.SAVED, SaveOutcome.NOT_SEEN):
            Attempt.objects.filter(pk=previous.pk).update(save_result=SaveOutcome.SAVED)
            _change(job, moves_lose_work=attempt.save_result == SaveOutcome.NO_HANDLER)
            _mark_workload(job, False)
            job.add_event(wording.resumed_sentence(position, attempt.unit))
        return
    is_restart = position <= max(_FIRST_STEPS, _FIRST_SHARE * reached)
    _change(job, **{"spent_s": 0.0, "saved_work": 0.0} if is_restart else {"saved_work": position})
    sentence = wording.setback_sentence(0.0 if is_restart else position, reached, attempt.unit)
    if was_moved:
        if previous.save_result in ("", SaveOutcome.SAVED):
            Attempt.objects.filter(pk=previous.pk).update(save_result=UNUSED)
        _change(job, moves_lose_work=True)
        _mark_workload(job, True)
        sentence = f"{sentence} {wording.NO_MORE_MOVES}"
    job.add_event(sentence)


def note_hooks_at_zero(attempt: Attempt, previous: Attempt) -> None:
    """After a good save that is no news."""
    if previous.end_reason == EndReason.MOVED and previous.save_result in _LOSSES:
        attempt.job.add_event(wording.HOOKS_AT_ZERO)


def _has_failed_to_resume(job: Job) -> bool:
    """A good save clears a workload, unless its jobs were seen to save and then start again."""
    return Attempt.objects.filter(job__workload=job.workload_id, save_result=UNUSED).exists()


def _mark_workload(job: Job, moves_lose_work: bool) -> None:
    workload = Workload.objects.filter(pk=job.workload_id, moves_lose_work=not moves_lose_work)
    workload.update(moves_lose_work=moves_lose_work)


def _change(job: Job, **fields: Any) -> None:
    Job.objects.filter(pk=job.pk).update(**fields)
    vars(job).update(fields)
