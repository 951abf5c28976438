"""Gives running attempts other shares of their nodes, in a few statements per batch."""

from collections.abc import Sequence

from django.db import transaction

from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Attempt, JobEvent, Part
from gogh_web.jobs.transitions.steps import batches, lock_jobs
from gogh_web.jobs.wording import about
from scheduler.allocation.plan import Placement, ShareChange
from scheduler.lifecycle import JobState

# Memory that changes by less than this factor is not worth a line in the job's story.
NOTABLE_FACTOR = 1.5


@transaction.atomic
def reshare(changes: Sequence[ShareChange]) -> None:
    """An attempt or a part that has ended meanwhile needs none."""
    lock_jobs(planned.job_id for planned in changes)
    woken = {node_id for batch in batches(changes) for node_id in _reshare(batch)}
    if woken:
        Node.wake(list(woken))


def _reshare(changes: Sequence[ShareChange]) -> set[int]:
    wanted = {
        (planned.job_id, planned.replica, place.node): (place, planned.reason)
        for planned in changes
        for place in planned.placements
    }
    live = Part.objects.filter(ended_at=None)
    own = live.filter(attempt__ended_at=None, attempt__job__in={key[0] for key in wanted})
    parts = own.select_related("node", "attempt__job").only(
        *("cpus", "memory_gb", "storage_mb_s", "cores_changed"),
        *("node__name", "attempt__replica", "attempt__job__service"),
    )
    changed: list[Part] = []
    notable: set[Attempt] = set()
    for part in parts:
        attempt = part.attempt
        place, reason = wanted.get((attempt.job_id, attempt.replica, part.node.name), (None, ""))
        if place is None or place.share == part.share:
            continue
        attempt.share_reason = reason
        if _is_notable(part, place):
            notable.add(attempt)
        part.cores_changed = part.cores_changed or place.cpus != part.cpus
        part.cpus, part.memory_gb = place.cpus, place.memory_gb
        part.storage_mb_s = place.storage_mb_s or None
        changed.append(part)
    live.bulk_update(changed, ["cpus", "memory_gb", "storage_mb_s", "cores_changed"])
    Attempt.objects.bulk_update({part.attempt for part in changed}, ["share_reason"])
    JobEvent.objects.bulk_create(
        JobEvent(job_id=each.job_id, state=JobState.RUNNING, message=about(each, each.share_reason))
        for each in notable
    )
    return {part.node_id for part in changed}


def _is_notable(part: Part, place: Placement) -> bool:
    less_gb, more_gb = sorted((part.memory_gb, place.memory_gb))
    return place.cpus != part.cpus or more_gb > NOTABLE_FACTOR * less_gb
