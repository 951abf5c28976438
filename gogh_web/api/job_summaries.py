"""A light list of jobs, for callers such as `squeue` that read thousands at a time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, Q, QuerySet, Sum
from rest_framework import serializers

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Site
from gogh_web.energy.database import snapshot
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import Job, Part
from gogh_web.jobs.models.job import precedence
from gogh_web.operations.selection import MAX_ID
from scheduler.lifecycle import JobState

PAGE_SIZE = 10_000

_OWN = (
    *("id", "array_id", "array_index", "name", "state", "reason", "end_reason", "exit_code"),
    *("held_by", "priority", "partition", "constraint", "nodelist", "exclude", "whole_nodes"),
    *("gpus", "gpu_types", "min_nodes", "cpus", "memory_gb", "time_limit_s", "requeue", "slurm"),
    *("directory", "script_path", "output", "error"),
)
_EMPTY: tuple[object, ...] = (None, "", [])
_TIMES = ("submitted_at", "begin", "expected_start", "ended_at")
_RELATED = {
    "user": "user__username",
    "unix_name": "user__unix_name",
    "project": "project__name",
    "array_limit": "array__limit",
    "dependency": "dependency__text",
}


class _PartRow(NamedTuple):
    """A part, with the fields of its attempt up to `ended_at`."""

    job_id: int
    number: int
    gpu_type: str
    time_limit_s: float | None
    stop_reason: str
    end_reason: str
    placed_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    node: str
    rank: int
    cpus: int
    memory_gb: float
    peak_memory_gb: float | None
    gpus: int
    energy_mj: int | None


class _Run(NamedTuple):
    nodes: list[str]
    gpu_type: str
    gpus: int
    cpus: int
    memory_gb: float
    peak_memory_gb: float | None
    time_limit_s: float | None
    stop_reason: str
    started_at: datetime
    ended_at: datetime | None


def _several(child: serializers.Field, help_text: str) -> serializers.ListField:
    return serializers.ListField(child=child, required=False, max_length=1000, help_text=help_text)


class SummaryQuery(serializers.Serializer):
    id = _several(
        serializers.IntegerField(min_value=0, max_value=MAX_ID), "A job, or all of an array."
    )
    array_index = serializers.IntegerField(required=False, min_value=0, max_value=2**31 - 1)
    state = _several(serializers.ChoiceField([state.value for state in JobState]), "")
    user = _several(serializers.CharField(), "A user's name, or a Unix name that you may see.")
    mine = serializers.BooleanField(default=False, help_text="Counts you among the `user`s.")
    project = _several(serializers.CharField(), "")
    name = _several(serializers.CharField(trim_whitespace=False), "The whole name.")
    since = serializers.DateTimeField(required=False, help_text="Not those that ended before.")
    until = serializers.DateTimeField(required=False, help_text="Not those submitted after.")
    after = serializers.IntegerField(
        default=0, min_value=0, max_value=MAX_ID, help_text="The `next` of the page before."
    )


class SummaryPage(serializers.Serializer):
    now = serializers.FloatField(help_text="The server's time, in seconds since 1970.")
    simulated = serializers.BooleanField(help_text="Whether the GPUs are simulated.")
    next = serializers.IntegerField(allow_null=True, help_text="Ask for more with it as `after`.")
    results = serializers.ListField(
        child=serializers.DictField(),
        help_text=f"Each has the job's {', '.join((*_OWN, *_TIMES, *_RELATED))}, `starts` and "
        "`energy_j`. `run` has the nodes, GPUs, cores, memory and times of the attempt that "
        "stands for it. Times are in seconds since 1970. A field that is null or empty is left "
        "out, and so is another user's `unix_name`, unless you are an admin.",
    )


def page(user: User, wanted: dict[str, Any]) -> dict[str, Any]:
    """Oldest first."""
    names = (*_TIMES, *_OWN, *_RELATED)
    with snapshot():
        jobs = _matching(user, wanted)
        # Postgres would read and sort every later page too.
        last_id = next(iter(jobs.values_list("pk", flat=True)[PAGE_SIZE - 1 : PAGE_SIZE]), None)
        jobs = jobs.filter(pk__lte=last_id) if last_id else jobs
        summaries = _summaries(names, list(jobs.values_list(*_TIMES, *_OWN, *_RELATED.values())))
        _add_runs({summary["id"]: summary for summary in summaries})
    for summary in () if user.is_superuser else summaries:
        if summary["user"] != user.username:
            summary.pop("unix_name", None)
    return {
        "now": time.time(),
        "simulated": Site.is_simulated(),
        "next": last_id,
        "results": summaries,
    }


def _matching(user: User, wanted: dict[str, Any]) -> QuerySet[Job]:
    jobs = Job.objects.visible_to(user).filter(pk__gt=wanted["after"]).order_by("pk")
    if ids := wanted.get("id"):
        jobs = jobs.filter(Q(pk__in=ids) | Q(array__in=ids))
    if wanted.get("user") or wanted["mine"]:
        own = [user.pk] if wanted["mine"] else []
        jobs = jobs.filter(user__in=[*own, *_user_ids(wanted.get("user", []), user)])
    if "since" in wanted:
        jobs = jobs.filter(Q(ended_at=None) | Q(ended_at__gte=wanted["since"]))
    lookups = {
        "array_index": "array_index",
        "state": "state__in",
        "project": "project__name__in",
        "name": "name__in",
        "until": "submitted_at__lte",
    }
    given = (name for name in lookups if wanted.get(name, []) != [])
    return jobs.filter(**{lookups[name]: wanted[name] for name in given})


def _user_ids(names: list[str], asker: User) -> list[int]:
    named = dict(User.objects.filter(username__in=names).values_list("username", "pk"))
    by_account = User.objects.filter(unix_name__in=set(names) - named.keys())
    if not asker.is_superuser:
        by_account = by_account.filter(pk=asker.pk)
    return [*named.values(), *by_account.values_list("pk", flat=True)]


def _summaries(names: Iterable[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """A column at a time, since most columns are empty in every row."""
    summaries: list[dict[str, Any]] = [{} for _ in rows]
    for name, column in zip(names, zip(*rows, strict=True), strict=bool(rows)):
        if column[0] in _EMPTY and column.count(column[0]) == len(column):
            continue
        for summary, value in zip(summaries, column, strict=True):
            if value or value not in _EMPTY:
                summary[name] = value.timestamp() if type(value) is datetime else value
    return summaries


def _add_runs(summaries: dict[int, dict[str, Any]]) -> None:
    of_the_attempt = (f"attempt__{name}" for name in _PartRow._fields[:9])
    parts = (
        Part.objects.filter(attempt__job__in=written_out(summaries))
        .order_by("rank")
        .values_list(*of_the_attempt, "node__name", "rank", "cpus", "memory_gb", "peak_memory_gb")
        .annotate(Count("claims"), Sum("claims__energy_mj"))
    )
    by_job, runs = defaultdict(list), {}
    for part in map(_PartRow._make, parts):
        by_job[part.job_id].append(part)
    for job_id, own in by_job.items():
        summary = summaries[job_id]
        summary["starts"] = len({part.number for part in own if part.started_at})
        if metered := [part.energy_mj for part in own if part.energy_mj is not None]:
            summary["energy_j"] = int(sum(metered)) / 1000
        if summary["state"] != JobState.QUEUED:
            runs[job_id] = _run(own)
    shown = _summaries(_Run._fields, list(runs.values()))
    for job_id, run in zip(runs, shown, strict=True):
        summaries[job_id]["run"] = run


def _run(parts: list[_PartRow]) -> _Run:
    first = max(parts, key=precedence)
    own = [part for part in parts if part.number == first.number]
    return _Run(
        nodes=[part.node for part in own],
        gpu_type=first.gpu_type,
        gpus=sum(part.gpus for part in own),
        cpus=sum(part.cpus for part in own),
        memory_gb=sum(part.memory_gb for part in own),
        peak_memory_gb=first.peak_memory_gb,
        time_limit_s=first.time_limit_s,
        stop_reason=first.stop_reason,
        started_at=first.started_at or first.placed_at,
        ended_at=first.ended_at,
    )
