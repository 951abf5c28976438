"""Keeps an attempt's time limit in step with what its node reports, and with the job's own."""

from datetime import datetime

from gogh_agent.protocol import AttemptReport
from gogh_web.jobs.models import Attempt
from scheduler.lifecycle import EndReason
from scheduler.time_limits import Clock, Slowdown


def clock_of(attempt: Attempt) -> Clock:
    slowdown = Slowdown(attempt.card_slowdown, attempt.setting_slowdown)
    return Clock(slowdown, attempt.worked_s, attempt.full_speed_s)


def follow(attempt: Attempt, report: AttemptReport, now: datetime) -> None:
    """The caller saves the attempt."""
    clock = clock_of(attempt).advanced_to(report.worked_s)
    attempt.worked_s, attempt.full_speed_s = clock.worked_s, clock.full_speed_s


def spent_s(attempt: Attempt, reason: EndReason, at: datetime) -> float:
    """How much of its limit the job has used, now that this attempt is over and another follows."""
    if not attempt.job.checkpointable or not attempt.started_at:
        return attempt.job.spent_s
    ran_s = (at - attempt.started_at).total_seconds()
    return attempt.job.spent_s + max(0.0, ran_s - clock_of(attempt).lost_s)
