"""Which jobs the list's address asks for. The page, its buttons and its export all read it here."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial

from django.db.models import F, Q
from django.http import QueryDict
from django.shortcuts import get_object_or_404
from django.utils import timezone

from gogh_web.accounts.models import Project, User
from gogh_web.cluster import gpu_groups
from gogh_web.jobs.models import Attempt, Job, JobQuerySet, Workload
from gogh_web.jobs.models.job import IS_LIVE
from gogh_web.operations import selection
from gogh_web.ui.parts.listing import search_in
from scheduler.lifecycle import JobState

MOST_WORDS = 8
LONGEST_ID = 18
YEARS = range(1970, 3000)
LIVE = "live"
STATES = {**selection.STATUSES, LIVE: IS_LIVE}

_TASK = re.compile(r"#?([0-9]{1,18})_([0-9]{1,9})")


@dataclass(frozen=True)
class Filters:
    """`array` is that array's first task. The days `since` and `until` are both included.

    A filter that cannot be read is a `problem`, and then no job matches: passing over it would
    widen what "Cancel all" takes.
    """

    search: str
    state: str
    user: str
    project: str
    gpu_type: str
    since: date | None
    until: date | None
    array: Job | None
    problems: list[str]

    @classmethod
    def read(cls, viewer: User, query: QueryDict) -> "Filters":
        text = partial(search_in, query)
        array, problems = None, []
        if text("array"):
            firsts = Job.objects.visible_to(viewer).filter(array=F("pk"))
            array = get_object_or_404(firsts, pk__in=ids_among([text("array")]))
        if text("state") not in ("", *STATES):
            problems.append(f"The state must be one of {', '.join(STATES)}.")
        if len(text("q").split()) > MOST_WORDS:
            problems.append(f"Search for at most {MOST_WORDS} words.")
        since, until = _day(text("since")), _day(text("until"))
        if (text("since") and not since) or (text("until") and not until):
            problems.append("Write a date as in 2026-03-01.")
        if since and until and until < since:
            problems.append("The last day is before the first.")
        named = (text(name) for name in ("q", "state", "user", "project", "gpu_type"))
        search, state, user, project, gpu_type = named
        return cls(search, state, user, project, gpu_type, since, until, array, problems)

    @property
    def is_narrowed(self) -> bool:
        """By more than its state and its array."""
        named = self.search or self.user or self.project or self.gpu_type
        return bool(named or self.since or self.until or self.problems)

    @property
    def in_its_state(self) -> Q:
        return STATES.get(self.state, Q())

    @property
    def state_to_resubmit(self) -> str:
        """An array's row also stands for tasks that need no second run."""
        return self.state if self.state in (JobState.CANCELLED, JobState.SUCCEEDED) else "failed"

    def in_any_state(self, viewer: User) -> JobQuerySet:
        if self.problems:
            return Job.objects.none()
        jobs = Job.objects.visible_to(viewer).filter(*map(_matching, self.search.split()))
        if self.array:
            jobs = jobs.filter(array=self.array.pk)
        if self.user:
            jobs = jobs.filter(user__username=self.user)
        if self.project:
            jobs = jobs.filter(project__name=self.project)
        if self.gpu_type:
            ran_there = Attempt.objects.filter(gpu_type__in=gpu_groups.types_named(self.gpu_type))
            jobs = jobs.filter(pk__in=ran_there.values("job"))
        if self.since:
            jobs = jobs.filter(submitted_at__gte=_start_of(self.since))
        if self.until:
            jobs = jobs.filter(submitted_at__lt=_start_of(self.until + timedelta(days=1)))
        return jobs

    def jobs(self, viewer: User) -> JobQuerySet:
        return self.in_any_state(viewer).filter(self.in_its_state)

    def own(self, viewer: User) -> JobQuerySet:
        """What "all" means on a button. Even for an admin it is their own, except in one array."""
        jobs = self.jobs(viewer)
        return jobs if self.array and viewer.is_superuser else jobs.filter(user=viewer)

    def cancellable(self, viewer: User) -> JobQuerySet:
        return self.own(viewer).live()

    def resubmittable(self, viewer: User) -> JobQuerySet:
        """Only a job's own page makes a second copy of it."""
        uncopied = self.jobs(viewer).filter(resubmitted_as=None)
        return uncopied.filter(user=viewer, state=self.state_to_resubmit)


def ids_among(words: list[str]) -> list[int]:
    return [int(word) for word in words if word.isdecimal() and len(word) <= LONGEST_ID]


def _day(text: str) -> date | None:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        return None
    return day if day.year in YEARS else None


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time.min, timezone.get_current_timezone())


def _matching(word: str) -> Q:
    """The word is in the job's name, workload, user or project, or is its or its array's number.

    The small tables are searched once, and not again for each job that they are joined to.
    """
    numbers, task = ids_among([word.removeprefix("#")]), _TASK.fullmatch(word)
    return (
        Q(pk__in=numbers)
        | (Q(array=task[1], array_index=task[2]) if task else Q(array__in=numbers))
        | Q(
            workload__in=Workload.objects.filter(
                Q(model__icontains=word) | Q(variant__icontains=word)
            )
        )
        | Q(user__in=User.objects.filter(username__icontains=word))
        | Q(project__in=Project.objects.filter(name__icontains=word))
        | Q(name__icontains=word)
    )
