"""The queue in short: everyone's jobs are counted, and those that the viewer sees are explained."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import BigIntegerField, Count, Min, Q
from django.db.models.functions import Coalesce

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job
from gogh_web.operations import selection
from scheduler.lifecycle import JobState

MOST_JOBS = 5
MOST_REASONS = 3


@dataclass(frozen=True)
class Waiting:
    """`jobs` are the viewer's oldest, each with the tasks that it stands for, and `more` the rest.

    Held ones come last. `seen` counts all of the viewer's, as queued or held. `oldest_at` is when
    the oldest job that nobody holds was submitted.
    """

    count: int
    held: int
    oldest_at: datetime | None
    jobs: list[tuple[Job, int]]
    more: int
    seen: dict[str, int]
    hidden: int
    reasons: list[tuple[str, int]]


def waiting(viewer: User) -> Waiting:
    """An array's queued tasks take one row, and its held ones another, or they would fill all."""
    queue = Job.objects.filter(state=JobState.QUEUED).aggregate(
        count=Count("pk"),
        held=Count("pk", filter=~Q(held_by="")),
        oldest_at=Min("submitted_at", filter=Q(held_by="")),
    )
    visible = Job.objects.visible_to(viewer).filter(state=JobState.QUEUED)
    group = Coalesce("array_id", "pk", output_field=BigIntegerField())
    groups = visible.values(group=group, is_queued=Q(held_by=""))
    rows = groups.annotate(first=Min("pk"), tasks=Count("pk")).order_by("-is_queued", "first")
    tasks = dict(rows.values_list("first", "tasks")[:MOST_JOBS])
    jobs = Job.objects.select_related("user").in_bulk(tasks)
    reasons = visible.exclude(reason="").values_list("reason").annotate(jobs=Count("pk"))
    commonest = list(reasons.filter(jobs__gt=1).order_by("-jobs", "reason")[:MOST_REASONS])
    seen = selection.count_statuses(visible)
    more = max(0, sum(seen.values()) - sum(tasks.values()))
    return Waiting(
        **queue,
        jobs=[(jobs[pk], count) for pk, count in tasks.items()],
        more=more,
        seen=seen,
        hidden=max(0, queue["count"] - sum(seen.values())),
        reasons=commonest if more else [],
    )
