"""Warns the owner of a job that seems forgotten, and says when its time is up.

That is an interactive job that nobody uses, or one whose piped input was left unfinished.
"""

from datetime import datetime, timedelta

from django.conf import settings

from gogh_common.protocol import Stdin
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.wording import idle_notice_s, idle_sentence

# A node's account of one moment differs a little from report to report.
_JITTER = timedelta(seconds=1)


def follow(attempt: Attempt, active_at: datetime, now: datetime) -> None:
    """`active_at` is what one of its nodes says. The caller saves the attempt."""
    may_go_idle = attempt.job.interactive or attempt.job.stdin == Stdin.PIPE
    if not (may_go_idle and attempt.started_at) or attempt.stop_reason:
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


def note_follower(job: Job, now: datetime) -> None:
    """Its owner's `gogh` has asked for its output, so more of its input may yet come."""
    if job.stdin == Stdin.PIPE and not job.interactive and settings.IDLE_SESSION_S:
        long_ago = now - timedelta(seconds=settings.IDLE_SESSION_S / 8)
        quiet = job.attempts.filter(ended_at=None, active_at__lt=long_ago)
        if quiet.exists():  # most requests then take no write lock
            quiet.update(active_at=now)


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
