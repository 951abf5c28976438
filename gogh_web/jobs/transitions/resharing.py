"""Gives running attempts other shares of their nodes, in a few statements per batch."""

from collections.abc import Sequence

from django.db import transaction

from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, JobEvent, Part
from gogh_web.jobs.transitions.steps import batches
from gogh_web.jobs.wording import about
from scheduler.allocation.model.plan import Placement, ShareChange
from scheduler.lifecycle import JobState

# Memory that changes by less than this factor is not worth a line in the job's events.
NOTABLE_FACTOR = 1.5


@transaction.atomic(savepoint=False)
def reshare(changes: Sequence[ShareChange]) -> None:
    """The jobs must be locked. An attempt or a part that has ended meanwhile needs none."""
    woken = {node_id for batch in batches(changes) for node_id in _reshare(batch)}
    if woken:
        Node.notify(list(woken))


def _reshare(changes: Sequence[ShareChange]) -> set[int]:
    wanted = {
        (planned.job_id, planned.replica, place.node): (place, planned.reason)
        for planned in changes
        for place in planned.placements
    }
    live = Part.objects.filter(
        ended_at=None, attempt__ended_at=None, attempt__job__in={key[0] for key in wanted}
    )
    parts = live.select_related("node", "attempt__job").only(
        *("cpus", "memory_gb", "storage_mb_s"),
        *("node__name", "attempt__replica", "attempt__job__service"),
    )
    changed: dict[Part, Placement] = {}
    reasons: dict[Attempt, str] = {}
    for part in parts:
        attempt = part.attempt
        place, reason = wanted.get((attempt.job_id, attempt.replica, part.node.name), (None, ""))
        if place and place.share != part.share:
            changed[part], reasons[attempt] = place, reason
    notable = {part.attempt for part, place in changed.items() if _is_notable(part, place)}
    for part, place in changed.items():
        part.cpus, part.memory_gb = place.cpus, place.memory_gb
        part.storage_mb_s, part.attempt.share_reason = (
            place.storage_mb_s or None,
            reasons[part.attempt],
        )
    # `bulk_update` takes a millisecond a row to build its statement, with the jobs locked.
    rows.update(Part, list(changed), ["cpus", "memory_gb", "storage_mb_s"])
    rows.update(Attempt, [part.attempt for part in changed], ["share_reason"])
    JobEvent.objects.bulk_create(
        JobEvent(job_id=each.job_id, state=JobState.RUNNING, message=about(each, reasons[each]))
        for each in notable
    )
    return {part.node_id for part in changed}


def _is_notable(part: Part, place: Placement) -> bool:
    less_gb, more_gb = sorted((part.memory_gb, place.memory_gb))
    return place.cpus != part.cpus or more_gb > NOTABLE_FACTOR * less_gb
