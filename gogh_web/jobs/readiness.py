"""Which queued jobs are kept from the allocator, and why."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from gogh_web.infra.id_lists import among
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.dependencies.graph import Graph
from gogh_web.jobs.models import JobArray
from gogh_web.jobs.wording import hold_sentence


def kept_back(
    live: Mapping[int, Any], disabled_ids: Collection[int], asked: Collection[int] | None = None
) -> dict[int, str]:
    """The reason for each, by its id. If only some are `asked` about, others may be missing.

    `live` has the rows of all live jobs by id, and `disabled_ids` are users'.
    """
    jobs = live.values() if asked is None else [live[pk] for pk in asked if pk in live]
    limits = _limits({job.array_id for job in jobs} - {None})
    # A task's turn depends on all that are ahead of it.
    queued = [job for job in (live.values() if limits else jobs) if job.is_queued]
    reasons = {}
    if dependants := [job for job in queued if job.dependency_id]:
        graph = Graph(dependants)
        reasons = {
            pk: why for pk, job in graph.dependants.items() if (why := graph.wait_reason(job))
        }
    now = timezone.now()
    for job in queued:
        if job.held_by:
            reasons[job.id] = hold_sentence(job.held_by)
        elif job.user_id in disabled_ids:
            reasons[job.id] = "Its owner's account is disabled."
        elif job.begin and job.begin > now:
            reasons[job.id] = _begin_sentence(job.begin)
    return reasons | _beyond_limits(live, limits, reasons) if limits else reasons


@functools.lru_cache(maxsize=1000)
def _begin_sentence(begin: datetime) -> str:
    return f"It waits for its begin time, {timezone.localtime(begin):%Y-%m-%d %H:%M:%S %Z}."


@Fixed
def _limited_arrays() -> QuerySet[Any, Any]:
    return JobArray.objects.exclude(limit=None).values_list("id", "limit", "limit_of")


def _limits(array_ids: Collection[int]) -> dict[int, Any]:
    """Those of these arrays that have a limit, and all that share one with them."""
    if not array_ids or not (own := _limited_arrays(among("id", array_ids))):
        return {}
    firsts = {array.limit_of or array.id for array in own}
    sharing = _limited_arrays(f"{among('id', firsts)} OR {among('limit_of', firsts)}")
    return {array.id: array for array in sharing}


def _beyond_limits(
    live: Mapping[int, Any], limits: Mapping[int, Any], already_kept: Collection[int]
) -> dict[int, str]:
    """A task that has run keeps its turn, since its lost node may yet come back with it."""
    group = {pk: array.limit_of or pk for pk, array in limits.items()}
    sentences = {pk: _turn_sentence(array.limit, array.limit_of) for pk, array in limits.items()}
    tasks = [job for job in live.values() if job.array_id in limits]
    taken = Counter(group[job.array_id] for job in tasks if not job.is_queued)
    waiting = [job for job in tasks if job.is_queued and job.id not in already_kept]
    waiting.sort(key=lambda job: (job.started_at is None, job.started_at, -job.priority))
    reasons = {}
    for job in waiting:
        taken[group[job.array_id]] += 1
        if 0 < limits[job.array_id].limit < taken[group[job.array_id]]:
            reasons[job.id] = sentences[job.array_id]
    return reasons


def _turn_sentence(limit: int, first_id: int | None) -> str:
    who = f"array {first_id} and its copies run" if first_id else "its array runs"
    return f"Waiting for its turn: {who} {limit} at a time."
