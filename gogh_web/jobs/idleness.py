"""Warns the owner of an interactive job that nobody uses, and says when its time is up."""

from datetime import datetime, timedelta

from django.conf import settings

from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Attempt
from gogh_web.jobs.wording import idle_notice_s, idle_sentence

# A node's account of one moment differs a little from report to report.
_JITTER = timedelta(seconds=1)


def follow(attempt: Attempt, active_at: datetime, now: datetime) -> None:
    """`active_at` is what one of its nodes says. The caller saves the attempt."""
    if not (attempt.job.interactive and attempt.started_at) or attempt.stop_reason:
        return
    if attempt.active_at is None or active_at > attempt.active_at + _JITTER:
        attempt.active_at = active_at
    is_idle = _is_idle_for(attempt, settings.IDLE_SESSION_S - idle_notice_s(), now)
    if is_idle and not attempt.idle_warned_at:
        attempt.idle_warned_at = now
        attempt.job.add_event(idle_sentence(attempt))
        outbox.add_idle_warning(attempt.job)
    elif attempt.idle_warned_at and not is_idle:
        attempt.idle_warned_at = None
        attempt.job.add_event("It is in use again.")


def notice(attempt: Attempt) -> str:
    return idle_sentence(attempt) if attempt.idle_warned_at else ""


def is_over(attempt: Attempt, now: datetime) -> bool:
    """It gets its whole notice, even if an outage made the warning late."""
    warned_at = attempt.idle_warned_at
    return bool(warned_at and (now - warned_at).total_seconds() >= idle_notice_s())


def _is_idle_for(attempt: Attempt, time_s: float, now: datetime) -> bool:
    """A part on a silent node may be at work."""
    if not settings.IDLE_SESSION_S or attempt.unreachable_since or attempt.active_at is None:
        return False
    return (now - attempt.active_at).total_seconds() >= time_s
