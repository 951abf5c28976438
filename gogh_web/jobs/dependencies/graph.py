"""The queued jobs that have dependencies, and how each stands. It is read in four queries."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum, auto
from graphlib import CycleError, TopologicalSorter
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from gogh_web.infra.id_lists import written_out
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.dependencies.grammar import Condition, Expression, Kind, parse
from gogh_web.jobs.models import Dependency, Job
from scheduler.lifecycle import JobState

MOST_CONDITIONS_NAMED = 5

_SINGLETON = Condition(Kind.SINGLETON)
_LIVE = (JobState.QUEUED, JobState.RUNNING)
_BADLY_ENDED = (JobState.FAILED, JobState.CANCELLED)

# A job's id and None, or an array's id and a task's index. With None, an array's id is all of it.
Key = tuple[int, int | None]


class State(IntEnum):
    """Of a condition, or of a whole dependency."""

    NEVER = auto()
    PENDING = auto()
    MET = auto()


@dataclass(frozen=True, slots=True)
class Dependant:
    id: int
    user_id: int
    project_id: int
    name: str
    array_index: int | None
    expression: Expression


@dataclass(frozen=True, slots=True)
class Target:
    id: int
    state: str
    project_id: int
    array_id: int | None
    array_index: int | None
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def keys(self) -> set[Key]:
        if self.array_id is None:
            return {(self.id, None)}
        return {(self.id, None), (self.array_id, None), (self.array_id, self.array_index)}


@dataclass(frozen=True, slots=True)
class Summary:
    """Of one job or a whole array. A job that ends with no start counts as begun then."""

    is_live: bool
    badly_ended: Target | None
    all_begun_at: datetime | None


@dataclass(frozen=True, slots=True)
class Namesakes:
    """The first `count` of a user's live jobs of one name."""

    user_id: int
    name: str
    count: int


# With a vertex for each group, a thousand jobs that wait for a thousand make no million edges.
Vertex = int | Key | Namesakes


@Fixed
def _dependants() -> QuerySet[Any, Any]:
    queued = Job.objects.filter(state=JobState.QUEUED, dependency__isnull=False)
    return queued.values_list("id", "user_id", "project_id", "name", "array_index", "dependency_id")


class Graph:
    """Of these rows of queued jobs with a dependency, or else of all such jobs."""

    def __init__(self, rows: Sequence[Any] | None = None) -> None:
        self._now = timezone.now()
        rows = _dependants() if rows is None else rows
        self.dependants: dict[int, Dependant] = {}
        self._targets: dict[int, Target] = {}
        self._members: dict[Key, list[int]] = defaultdict(list)
        self._summaries: dict[Key, Summary] = {}
        self._namesakes: dict[tuple[int, str], list[int]] = defaultdict(list)
        self._running_names: set[tuple[int, str]] = set()
        if not rows:
            return
        # Each query names its rows by id. Just after a large array has come, Postgres's statistics
        # are stale, and it can take many seconds over a join.
        wanted = Dependency.objects.filter(pk__in=written_out(row.dependency_id for row in rows))
        parsed = {pk: parse(text) for pk, text in wanted.values_list("pk", "text")}
        for row in rows:
            own = row.user_id, row.project_id, row.name, row.array_index
            self.dependants[row.id] = Dependant(row.id, *own, parsed[row.dependency_id])
        self._read_targets(job_id for each in parsed.values() for job_id in each.job_ids)
        singletons = {pk for pk, each in parsed.items() if _SINGLETON in each.conditions}
        self._read_namesakes(row.user_id for row in rows if row.dependency_id in singletons)

    def _read_targets(self, job_ids: Iterable[int]) -> None:
        listed = written_out(job_ids)
        named = Job.objects.filter(Q(pk__in=listed) | Q(array__in=listed)).order_by("pk")
        for row in named.values_list(*Target.__slots__):
            target = self._targets[row[0]] = Target(*row)
            for key in target.keys:
                self._members[key].append(target.id)

    def _read_namesakes(self, user_ids: Iterable[int]) -> None:
        live = Job.objects.live().filter(user__in=written_out(user_ids)).order_by("pk")
        for job_id, user_id, name, state in live.values_list("pk", "user_id", "name", "state"):
            self._namesakes[user_id, name].append(job_id)
            if state == JobState.RUNNING:
                self._running_names.add((user_id, name))

    def state_of(self, job: Dependant) -> State:
        states = [self._state(job, condition) for condition in job.expression.conditions]
        return max(states) if job.expression.any_suffices else min(states)

    def wait_reason(self, job: Dependant) -> str:
        """Empty if its dependency is met."""
        unmet = [str(condition) for condition in self._unmet(job)]
        if not unmet:
            return ""
        named = (" or " if job.expression.any_suffices else ", ").join(
            unmet[:MOST_CONDITIONS_NAMED]
        )
        more = len(unmet) - MOST_CONDITIONS_NAMED
        return f"Waiting on its dependency: {named}{f', and {more} more' if more > 0 else ''}."

    def stranded(self) -> dict[int, str]:
        """Why each job can never start. Each counts as cancelled from then on, for those after."""
        followers: dict[Key, list[int]] = defaultdict(list)
        for job in self.dependants.values():
            for condition in job.expression.conditions:
                followers[self._key(job, condition)].append(job.id)
        causes: dict[int, str] = {}
        suspects = set(self.dependants)
        while suspects:
            jobs = (self.dependants[job_id] for job_id in suspects)
            lost = {job.id: self._cause(job) for job in jobs if self.state_of(job) == State.NEVER}
            causes |= lost
            changed = {key for job_id in lost for key in self._count_as_cancelled(job_id)}
            suspects = {each for key in changed for each in followers[key] if each not in causes}
        return causes

    def cycle_from(self, job_ids: Iterable[int]) -> list[int]:
        """Jobs that these lead to, of which each waits for the next and the last for the first."""
        awaited: dict[Vertex, list[Vertex]] = {}
        frontier: list[Vertex] = list(job_ids)
        while frontier:
            if (vertex := frontier.pop()) not in awaited:
                awaited[vertex] = list(self._awaited(vertex))
                frontier += awaited[vertex]
        try:
            TopologicalSorter(awaited).prepare()
        except CycleError as error:
            return [vertex for vertex in reversed(error.args[1][1:]) if isinstance(vertex, int)]
        return []

    def _awaited(self, vertex: Vertex) -> Iterator[Vertex]:
        if isinstance(vertex, tuple):
            yield from self._members.get(vertex, ())
        elif isinstance(vertex, Namesakes):
            if vertex.count:
                yield self._namesakes[vertex.user_id, vertex.name][vertex.count - 1]
                yield replace(vertex, count=vertex.count - 1)
        elif job := self.dependants.get(vertex):
            for condition in self._unmet(job):
                if condition.kind == Kind.SINGLETON:
                    earlier = bisect_left(self._namesakes[job.user_id, job.name], job.id)
                    yield Namesakes(job.user_id, job.name, earlier)
                else:
                    yield self._key(job, condition)

    def _unmet(self, job: Dependant) -> list[Condition]:
        conditions = job.expression.conditions
        unmet = [each for each in conditions if self._state(job, each) != State.MET]
        return [] if job.expression.any_suffices and len(unmet) < len(conditions) else unmet

    def _state(self, job: Dependant, condition: Condition) -> State:
        if condition.kind == Kind.SINGLETON:
            namesakes = self._namesakes[job.user_id, job.name]
            is_first = not namesakes or namesakes[0] >= job.id
            is_alone = (job.user_id, job.name) not in self._running_names
            return State.MET if is_first and is_alone else State.PENDING
        summary = self._summary(self._key(job, condition))
        if condition.kind == Kind.AFTER:
            begun_at, delay = summary.all_begun_at, timedelta(minutes=condition.delay_min)
            return State.MET if begun_at and begun_at + delay <= self._now else State.PENDING
        if summary.badly_ended and condition.kind in (Kind.AFTEROK, Kind.AFTERCORR):
            return State.NEVER
        if summary.is_live:
            return State.PENDING
        if condition.kind == Kind.AFTERNOTOK and not summary.badly_ended:
            return State.NEVER
        return State.MET

    def _key(self, job: Dependant, condition: Condition) -> Key:
        """With no task that corresponds, aftercorr is afterok."""
        corresponding = (condition.job_id, job.array_index)
        if condition.kind == Kind.AFTERCORR and condition.index is None:
            return corresponding if corresponding in self._members else (condition.job_id, None)
        return condition.job_id, condition.index

    def _summary(self, key: Key) -> Summary:
        if key not in self._summaries:
            jobs = [self._targets[job_id] for job_id in self._members[key]]
            begun = [at for job in jobs if (at := job.started_at or job.ended_at)]
            self._summaries[key] = Summary(
                is_live=any(job.state in _LIVE for job in jobs),
                badly_ended=next((job for job in jobs if job.state in _BADLY_ENDED), None),
                all_begun_at=max(begun) if len(begun) == len(jobs) else None,
            )
        return self._summaries[key]

    def _count_as_cancelled(self, job_id: int) -> set[Key]:
        if (target := self._targets.get(job_id)) is None:
            return set()
        self._targets[job_id] = replace(target, state=JobState.CANCELLED, ended_at=self._now)
        for key in target.keys:
            self._summaries.pop(key, None)
        return target.keys

    def _cause(self, job: Dependant) -> str:
        """The job's teammates read this, so it says nothing more of another project's job."""
        conditions = job.expression.conditions
        condition = next(each for each in conditions if self._state(job, each) == State.NEVER)
        key = self._key(job, condition)
        culprit = self._summary(key).badly_ended
        cause = f"its dependency {condition} can never be met"
        if job.expression.any_suffices and len(conditions) > 1:
            cause = f"none of its dependencies can ever be met, the first being {condition}"
        if self._targets[self._members[key][0]].project_id != job.project_id:
            return cause
        if culprit is None:
            return f"{cause}: job {condition.target} succeeded"
        ending = "failed" if culprit.state == JobState.FAILED else "was cancelled"
        return f"{cause}: job {culprit.id} {ending}"
