"""A node returns with an attempt that was given up. Of two runs, the finished or further wins."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gogh_common.protocol import AttemptReport, Outcome
from gogh_web.cluster.models import silent_after
from gogh_web.jobs import time_limits
from gogh_web.jobs.models import Attempt, Job, Part
from gogh_web.jobs.transitions.reopening import reopen
from gogh_web.jobs.transitions.steps import lock, notify_nodes_of, since_last_requeue
from gogh_web.jobs.wording import about
from scheduler.lifecycle import EndReason, JobState, RunProgress

_GIVEN_UP = (EndReason.NODE_LOST, EndReason.SUPERSEDED)
# A run that ended in one of these ways has no result of its own.
_NO_RESULT = (Outcome.LOST, Outcome.STOPPED, Outcome.LAUNCH_FAILED, Outcome.NODE_FAULT)


@transaction.atomic
def reinstate(part: Part, report: AttemptReport) -> bool:
    """For a live part of an ended attempt, before its report is stored. True if it is back.

    One that is not back is missing from its node's desired state, and so is stopped.
    """
    attempt, ending = part.attempt, report.ending
    attempt.job = job = lock(attempt.job_id)
    if attempt.end_reason not in _GIVEN_UP or (ending and ending.outcome in _NO_RESULT):
        return False
    if not since_last_requeue(job).contains(attempt):
        return False
    unfinished = attempt.parts.exclude(end_reason=EndReason.COMPLETED)
    has_finished = _has_succeeded(report) and unfinished.count() == 1
    if not has_finished and unfinished.filter(_stopped(attempt)).exists():
        return False
    others = list(job.attempts.filter(replica=attempt.replica).exclude(pk=attempt.pk))
    rivals = [one for one in others if one.ended_at is None or one.number > attempt.number]
    if job.service:
        if rivals or not Job.objects.open_to_starts().filter(pk=job.pk).exists():
            return False
    elif job.state == JobState.CANCELLED or EndReason.CANCELLED in {r.stop_reason for r in rivals}:
        return False
    elif cause := _why_it_loses(attempt, report, rivals, has_finished):
        _supersede(attempt, cause)
        attempt.refresh_from_db()
        return False

    spent_s = job.spent_s - sum(map(_charged_s, [attempt, *rivals]))
    lead = "has finished" if has_finished else "is further"
    for rival in rivals:
        _supersede(rival, f"attempt {attempt.number} {lead}")
    _take_back(part, has_ended=bool(ending), spent_s=max(0.0, spent_s))
    return True


def postpone_lost_jobs(until: datetime) -> None:
    """Keep back the queued jobs whose last processes may still be alive on a lost node."""
    unconfirmed = Part.objects.filter(ended_at=None, attempt__end_reason=EndReason.NODE_LOST)
    jobs = Job.objects.filter(pk__in=unconfirmed.values("attempt__job"), state=JobState.QUEUED)
    jobs.update(not_before=until)


def _has_succeeded(report: AttemptReport) -> bool:
    ending = report.ending
    return ending is not None and (ending.outcome, ending.exit_code) == (Outcome.EXITED, 0)


def _stopped(attempt: Attempt) -> Q:
    """Its parts that are gone, or were told to stop: all but those on nodes that stayed silent."""
    assert attempt.ended_at
    silence = min(silent_after(), timedelta(seconds=settings.NODE_LOST_AFTER_S))
    return Q(ended_at__isnull=False) | Q(node__last_seen_at__gt=attempt.ended_at - silence)


def _why_it_loses(
    attempt: Attempt, report: AttemptReport, rivals: list[Attempt], has_finished: bool
) -> str:
    job = attempt.job
    if job.state == JobState.SUCCEEDED:
        return "another attempt has finished"
    # A run that was moved or continued goes on from its checkpoint.
    resumable = ["", EndReason.MOVED, *([] if job.is_final else [EndReason.TIME_LIMIT])]
    going = [one for one in rivals if one.end_reason in resumable]
    if has_finished or not (going or (rivals and job.is_final)):
        return ""
    if report.ending and not _has_succeeded(report):
        return "it has failed meanwhile"
    done = None if report.work_done is None else (attempt.work_offset or 0.0) + report.work_done
    if done is not None and done < (attempt.progress or 0.0):
        done = None  # a restarted agent is still reading the job's earlier progress
    total = attempt.work_total if attempt.work_offset else report.work_total
    own = RunProgress(report.started_ago_s or 0.0, done, total, report.unit)
    ahead = [one for one in going if not own.is_ahead_of(_progress(one))]
    return f"attempt {ahead[-1].number} is further" if ahead else ""


def _progress(attempt: Attempt) -> RunProgress:
    until = attempt.ended_at or timezone.now()
    ran_s = (until - (attempt.started_at or until)).total_seconds()
    return RunProgress(ran_s, attempt.progress, attempt.work_total, attempt.unit)


def _charged_s(attempt: Attempt) -> float:
    """What its ending took off the job's time limit."""
    if attempt.ended_at is None or attempt.end_reason == EndReason.SUPERSEDED:
        return 0.0
    spent_s = time_limits.spent_s(attempt, EndReason(attempt.end_reason), attempt.ended_at)
    return spent_s - attempt.job.spent_s


def _supersede(attempt: Attempt, cause: str) -> None:
    """Its GPUs stay held until its nodes say that its processes are gone."""
    if attempt.end_reason == EndReason.SUPERSEDED:
        return
    Attempt.objects.filter(pk=attempt.pk).update(
        ended_at=attempt.ended_at or timezone.now(),
        end_reason=EndReason.SUPERSEDED,
        unreachable_since=None,
        profiling=False,
    )
    attempt.job.add_event(f"Attempt {attempt.number} is superseded, since {cause}.")
    notify_nodes_of(attempt)


def _take_back(part: Part, has_ended: bool, spent_s: float) -> None:
    """Even a failed job comes back: its second run may have failed because the first was alive."""
    attempt, job = part.attempt, part.attempt.job
    Attempt.objects.filter(pk=attempt.pk).update(ended_at=None, end_reason="", exit_code=None)
    news = "has ended there" if has_ended else f"goes on. {attempt.placement_reason}"
    reason = about(attempt, f"{part.node} is back, and attempt {attempt.number} {news}")
    reason = reason if reason.endswith(".") else f"{reason}."
    reopen([job], JobState.RUNNING, reason, spent_s=spent_s)
    attempt.refresh_from_db()
    attempt.job = lock(job.pk)
