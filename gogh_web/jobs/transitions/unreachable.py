"""What becomes of an attempt whose node is silent. Silence alone neither ends nor repeats it."""

from datetime import datetime

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Attempt, Job, JobEvent, Part
from gogh_web.jobs.transitions.ending import end_attempt, end_part
from gogh_web.jobs.transitions.steps import lock_jobs, since_last_requeue
from scheduler.lifecycle import EndReason, JobState, runs_again_on_silence

# An unreachable job's reason ends with this, and then with the reason that it had.
_BEFORE = " Last known: "


@transaction.atomic
def note_lost(node: Node, site_requeues: bool) -> list[Job]:
    """The caller has locked the node. Returns the jobs for which its silence is news."""
    now, affected = timezone.now(), []
    detail = f"{node} has not reported for {settings.NODE_LOST_AFTER_S:g} s"
    for part in _locked_live_parts(node):
        attempt, job = part.attempt, part.attempt.job
        losses = since_last_requeue(job).filter(end_reason=EndReason.NODE_LOST).count()
        requeue = site_requeues if job.requeue is None else job.requeue
        if attempt.stop_reason == EndReason.CANCELLED:
            end_attempt(attempt, None, now)
        elif not _may_have_started(part, node):
            end_attempt(attempt, EndReason.LAUNCH_FAILED, now, detail)
        elif job.service or runs_again_on_silence(requeue, losses):
            end_attempt(attempt, EndReason.NODE_LOST, now, detail)
            affected.append(job)
        elif _mark_unreachable(attempt, node, node.last_seen_at or now):
            affected.append(job)
    return affected


@transaction.atomic
def note_down(node: Node, detail: str) -> list[int]:
    """An admin says that nothing runs on this node, which is locked. Returns its jobs' ids."""
    now, parts = timezone.now(), _locked_live_parts(node)
    for part in parts:
        attempt = part.attempt
        reason = EndReason.NODE_LOST if _may_have_started(part, node) else EndReason.LAUNCH_FAILED
        if attempt.parts.filter(ended_at=None).count() > 1:
            end_part(part, reason, now, detail=detail)  # the job waits for its other parts to go
        else:
            end_attempt(attempt, reason, now, detail)
    return sorted({part.attempt.job_id for part in parts})


def note_reachable(attempt: Attempt, node: Node) -> None:
    """A node of this unreachable attempt reports. The caller has locked its job, and saves it."""
    job = attempt.job
    if attempt.parts.filter(ended_at=None, node__lost_at__isnull=False).exclude(node=node).exists():
        return
    attempt.unreachable_since = None
    if attempt.stop_reason == EndReason.EXIT_CODE:
        attempt.stop_reason = EndReason.NODE_LOST  # a rank crashes when its peer is cut off
    Job.objects.filter(pk=job.pk).update(reason=job.reason.rpartition(_BEFORE)[2])
    job.add_event(f"{node} reports, so the job is no longer unreachable.")


def _locked_live_parts(node: Node) -> list[Part]:
    live = node.parts.filter(ended_at=None, attempt__ended_at=None)
    lock_jobs(live.values_list("attempt__job", flat=True))
    return list(live.select_related("attempt__job"))


def _may_have_started(part: Part, node: Node) -> bool:
    return part.attempt.go and (part.accepted or part.pk <= node.last_sent_part_id)


def _mark_unreachable(attempt: Attempt, node: Node, since: datetime) -> bool:
    """Returns whether that is news. A later reason, such as a new power limit's, goes behind it."""
    job = attempt.job
    outcome = "fails" if job.requeue is False else "runs again"
    sentence = (
        f"Unreachable: {node} has not reported since {timezone.localtime(since):%Y-%m-%d %H:%M %Z}."
        f" The job may still be running there. It {outcome} only if the node says that it is gone,"
        " or an admin declares the node down."
    )
    if _BEFORE not in job.reason:
        # No GPUs are kept for a move that may never come.
        Job.objects.filter(pk=job.pk).update(reason=sentence + _BEFORE + job.reason, destination=[])
    if attempt.unreachable_since:
        return False
    Attempt.objects.filter(pk=attempt.pk).update(unreachable_since=since)
    JobEvent.objects.create(job=job, state=JobState.RUNNING, message=sentence)
    return True
