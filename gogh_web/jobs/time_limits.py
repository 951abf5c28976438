"""Keeps an attempt's time limit in step with the job's own, and with the time that GOGH cost it."""

from collections.abc import Collection
from datetime import datetime

from django.utils import timezone

from gogh_common.protocol import AttemptReport
from gogh_web.cluster.models import Node
from gogh_web.jobs import progress
from gogh_web.jobs.models import Attempt, Part
from scheduler.lifecycle import EndReason
from scheduler.time_limits import NOTICE_S, SHORTEST_LIMIT_S, Clock, Slowdown, revised_s

# A job that has done no work for this long is not expected to lose more time.
PAUSE_S = 10.0
# The job's events tell of its first extension, and of each that is this many times the last told.
_WORTH_TELLING = 1.25
_OWN_FAILURES = (EndReason.EXIT_CODE, EndReason.COULD_NOT_START)


def allowed_s(limit_s: float | None, spent_s: float) -> float | None:
    """What a job's earlier attempts have left of its own limit."""
    if limit_s is None or not spent_s:
        return limit_s
    return max(SHORTEST_LIMIT_S, limit_s - spent_s)


def follow(attempt: Attempt, report: AttemptReport) -> None:
    """The caller saves the attempt. Its node has the new limit with the answer to this report."""
    ran_s = report.started_ago_s
    if ran_s is None:
        return
    if report.worked_s and not attempt.worked_s:
        attempt.set_up_s = max(0.0, ran_s - report.worked_s - report.idle_s)
    clock = _clock(attempt).advanced_to(report.worked_s, report.probe_loss_s)
    _, attempt.worked_s, attempt.full_speed_s, attempt.probe_loss_s = clock
    if not report.ending and attempt.time_limit_s is not None:
        _revise(attempt, ran_s, is_working=bool(clock.worked_s) and report.idle_s < PAUSE_S)
        _tell(attempt)


def follow_own_limits(job_ids: Collection[int]) -> None:
    """After a change of these jobs' own limits. The caller has locked them."""
    live = Attempt.objects.filter(job__in=job_ids, ended_at=None)
    now = timezone.now()
    for attempt in live.select_related("job"):
        ran_s = (now - (attempt.started_at or now)).total_seconds()
        _revise(attempt, ran_s, is_working=bool(attempt.worked_s))
        attempt.told_time_limit_s = None
        attempt.save(update_fields=["time_limit_s", "told_time_limit_s"])
    Node.notify(list(Part.objects.filter(attempt__in=live).values_list("node_id", flat=True)))


def spent_s(attempt: Attempt, reason: EndReason, at: datetime) -> float:
    """How much of its limit the job has used, now that this attempt is over and another follows.

    Work that has to be done again costs it nothing, unless the job failed by itself.
    """
    job = attempt.job
    if not job.checkpointable or not attempt.started_at:
        return job.spent_s
    ran_s = (at - attempt.started_at).total_seconds()
    if reason in _OWN_FAILURES:
        return job.spent_s + _clock(attempt).used_s(ran_s)
    saving_s = min((at - (attempt.stop_asked_at or at)).total_seconds(), 2 * job.checkpoint_grace_s)
    # The next attempt starts up again, and takes about as long to load as this one took to save.
    used_s = _clock(attempt).used_s(ran_s, attempt.set_up_s + 2 * max(0.0, saving_s))
    return job.spent_s + used_s * progress.kept_share(attempt, reason)


def _clock(attempt: Attempt) -> Clock:
    slowdown = Slowdown(attempt.card_slowdown, attempt.setting_slowdown)
    return Clock(slowdown, attempt.worked_s, attempt.full_speed_s, attempt.probe_loss_s)


def _revise(attempt: Attempt, ran_s: float, *, is_working: bool) -> None:
    job = attempt.job
    if (own_s := allowed_s(job.time_limit_s, job.spent_s)) is None:
        attempt.time_limit_s = None
        return
    wanted_s = _clock(attempt).limit_s(own_s, ran_s, is_working=is_working)
    notice_s = NOTICE_S + (job.warning_s if job.warning_signal else 0.0)
    attempt.time_limit_s = revised_s(attempt.time_limit_s, wanted_s, ran_s, notice_s)


def _tell(attempt: Attempt) -> None:
    job, limit_s = attempt.job, attempt.time_limit_s or 0.0
    own_s = allowed_s(job.time_limit_s, job.spent_s) or limit_s
    if limit_s <= max(own_s, _WORTH_TELLING * (attempt.told_time_limit_s or 0.0)):
        return
    setting = "a power limit or a partner" if attempt.gpu_type else "giving way to jobs with GPUs"
    causes = {
        "a GPU type that may be slower than its best": attempt.card_slowdown > 1,
        setting: attempt.setting_slowdown > 1,
        "profiling": attempt.probe_loss_s > 0,
    }
    if named := " and ".join(cause for cause, applies in causes.items() if applies):
        attempt.told_time_limit_s = limit_s
        message = (
            f"Its time limit is extended from {own_s:.0f} s to about {limit_s:.0f} s, to make up "
            f"for {named}. Only time in which it works is given back."
        )
        job.add_event(message)
