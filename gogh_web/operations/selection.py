"""Which jobs a bulk action is for, and how lists show arrays."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from django.db.models import Count, Min, Q, QuerySet
from rest_framework import serializers
from rest_framework.exceptions import PermissionDenied

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job
from gogh_web.jobs.request_fields import Strict
from scheduler.lifecycle import JobState

MAX_IDS = 10_000
MAX_ID = 2**63 - 1

HELD = "held"
# The states as people see them, in which a held job is not among the queued.
STATUSES: dict[str, Q] = {
    JobState.RUNNING.value: Q(state=JobState.RUNNING),
    JobState.QUEUED.value: Q(state=JobState.QUEUED, held_by=""),
    HELD: Q(state=JobState.QUEUED) & ~Q(held_by=""),
    **{state.value: Q(state=state) for state in JobState if state.is_final},
}
LIVE_STATUSES = (JobState.RUNNING, JobState.QUEUED, HELD)

_LOOKUPS = {
    "ids": "pk__in",
    "array": "array",
    "state": "state__in",
    "user": "user__username",
    "project": "project__name",
    "name": "name",
}


class Selection(Strict):
    """The jobs that match all that is given. Without `ids`, `array` or `user`, only your own."""

    ids = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=MAX_ID),
        required=False,
        max_length=MAX_IDS,
    )
    array = serializers.IntegerField(required=False, min_value=1, max_value=MAX_ID)
    state = serializers.ListField(
        child=serializers.ChoiceField([state.value for state in JobState]),
        required=False,
        max_length=100,
    )
    user = serializers.CharField(required=False, max_length=150)
    project = serializers.CharField(required=False, max_length=64)
    name = serializers.CharField(required=False, max_length=200, help_text="The whole name.")
    all = serializers.BooleanField(required=False, help_text="Needed if nothing else is given.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs.pop("all", False) and not attrs:
            cause = f"Say which jobs, by {', '.join(_LOOKUPS)}, or with all set to true."
            raise serializers.ValidationError(cause)
        return attrs


def selected(user: User, data: Any) -> QuerySet[Job]:
    wanted = Selection.read(data)
    if wanted.get("user", user.username) != user.username and not user.is_superuser:
        raise PermissionDenied("Only an admin may change another user's jobs.")
    jobs = Job.objects.visible_to(user)
    if not wanted.keys() & {"ids", "array", "user"}:
        jobs = jobs.filter(user=user)
    return jobs.filter(**{_LOOKUPS[name]: value for name, value in wanted.items()})


def folded(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Each array only once, as the first of its tasks among these."""
    tasks = jobs.filter(array__isnull=False).order_by()
    firsts = tasks.values("array").annotate(first=Min("pk")).values("first")
    return jobs.filter(Q(array=None) | Q(pk__in=firsts))


def status(state: str, held_by: str) -> str:
    return HELD if held_by and state == JobState.QUEUED else state


def count_statuses(jobs: QuerySet[Job]) -> dict[str, int]:
    """In the order of STATUSES, without those that no job is in."""
    counts: Counter[str] = Counter()
    for state, held_by, count in jobs.values_list("state", "held_by").annotate(Count("state")):
        counts[status(state, held_by)] += count
    return _in_order(counts)


def array_statuses(
    jobs: Iterable[Job], among: QuerySet[Job] | None = None
) -> dict[int, dict[str, int]]:
    """How many tasks are in each state, with the held apart, for the arrays of these jobs."""
    if not (array_ids := {job.array_id for job in jobs if job.array_id}):
        return {}
    tasks = (Job.objects.all() if among is None else among).filter(array__in=array_ids)
    counts: dict[Any, Counter[str]] = defaultdict(Counter)
    rows = tasks.values_list("array", "state", "held_by").annotate(Count("pk"))
    for array_id, state, held_by, count in rows:
        counts[array_id][status(state, held_by)] += count
    return {array_id: _in_order(counted) for array_id, counted in counts.items()}


def _in_order(counts: Counter[str]) -> dict[str, int]:
    return {name: counts[name] for name in STATUSES if name in counts}
