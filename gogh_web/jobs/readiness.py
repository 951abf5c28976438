"""Which queued jobs are kept from the allocator, and why."""

import functools
from collections import Counter
from datetime import datetime
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from gogh_web.infra.rows import Fixed
from gogh_web.jobs.dependencies.graph import Graph
from gogh_web.jobs.models import Job
from gogh_web.jobs.wording import hold_sentence
from scheduler.lifecycle import JobState


def kept_back() -> dict[int, str]:
    """The reason for each, by its id."""
    graph = Graph()
    reasons = {
        job.id: reason for job in graph.dependants.values() if (reason := graph.wait_reason(job))
    }
    now = timezone.now()
    for job_id, held_by, is_active, begin in _barred():
        if held_by or not is_active:
            disabled = "Its owner's account is disabled."
            reasons[job_id] = hold_sentence(held_by) if held_by else disabled
        elif begin > now:
            reasons[job_id] = _begin_sentence(begin)
    return reasons | _beyond_limits(reasons)


@functools.lru_cache(maxsize=1000)
def _begin_sentence(begin: datetime) -> str:
    return f"It waits for its begin time, {timezone.localtime(begin):%Y-%m-%d %H:%M:%S %Z}."


@Fixed
def _barred() -> QuerySet[Any, Any]:
    """Or perhaps barred, if it has a begin time."""
    causes = ~Q(held_by="") | Q(user__is_active=False) | Q(begin__isnull=False)
    barred = Job.objects.filter(causes, state=JobState.QUEUED)
    return barred.values_list("pk", "held_by", "user__is_active", "begin")


@Fixed
def _limited_tasks_in_turn() -> QuerySet[Any, Any]:
    """A task that has run keeps its turn, since its lost node may yet come back with it."""
    tasks = Job.objects.live().filter(array__limit__isnull=False)
    in_turn = tasks.order_by(F("started_at").asc(nulls_last=True), "-priority", "pk")
    return in_turn.values_list("pk", "state", "array__limit_of", "array_id", "array__limit")


def _beyond_limits(already_kept: dict[int, str]) -> dict[int, str]:
    rows = _limited_tasks_in_turn()
    taken = Counter(first or own for _, state, first, own, _ in rows if state == JobState.RUNNING)
    reasons = {}
    for job_id, state, first, own, limit in rows:
        if state == JobState.QUEUED and job_id not in already_kept:
            taken[first or own] += 1
            if limit and taken[first or own] > limit:
                who = f"array {first} and its copies run" if first else "its array runs"
                reasons[job_id] = f"Waiting for its turn: {who} {limit} at a time."
    return reasons
