"""The rows of the queued and running jobs, as tuples. A worker rereads only what has changed."""

import sys
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from gogh_web.infra.mirror import Mirror
from gogh_web.jobs.models import Job
from scheduler.lifecycle import JobState

# A workload's id, a command's digest, and an array's index.
Command = tuple[int, str, int | None]


@dataclass(frozen=True, eq=False)
class Kind:
    """The columns by which a round looks up where a job may run, once for all jobs that are alike.

    Jobs with equal values have the very same object. One that `may_be_placed` waits, can move, or
    needs pools to tell how large its whole nodes are. One that `may_be_another_model` is a task of
    an array whose workload its user has not named.
    """

    may_be_placed: bool
    may_be_another_model: bool
    gpu_types: tuple[str, ...]
    user_id: int
    project_id: int
    workload_id: int
    gpus: int
    max_gpus: int | None
    min_nodes: int
    max_nodes: int
    gpu_memory_gb: float | None
    outgrew_gpu_memory_gb: float | None
    cpus: int | None
    memory_gb: float | None
    partition: str
    constraint: str
    nodelist: str
    exclude: str
    whole_nodes: bool
    image: str
    time_limit_s: float | None
    requeue: bool | None


_KIND_COLUMNS = [field.name for field in fields(Kind)[3:]]
_COLUMNS = (
    *("id", "name", "state", "reason", "gpu_types", "command_digest", "workload_named", "priority"),
    *("submitted_at", "started_at", "not_before", "begin", "held_by", "dependency_id"),
    *("array_id", "array_index", "total_work", "shown_total_work", "saved_work", "spent_s"),
    *("min_throughput", "min_speed_share", "deadline", "checkpointable", "destination"),
    *("may_share", "must_run_alone", "interactive", "service", "required_rate", "max_replicas"),
    *("profile", "held_memory_gb", "stop_grace_s", "checkpoint_grace_s", "moves_lose_work"),
    *("has_reservation", "expected_start", *_KIND_COLUMNS),
)

_Stored: Any = namedtuple("_Stored", _COLUMNS)  # type: ignore[misc]
_Row: Any = namedtuple("_Row", (*_COLUMNS, "is_queued", "kind", "command"))  # type: ignore[misc]
_kind_values = attrgetter(*_KIND_COLUMNS)
_kinds: WeakValueDictionary[tuple[Any, ...], Kind] = WeakValueDictionary()


def _row(values: Sequence[Any]) -> Any:
    # Thousands of jobs have the same state, reason and command.
    job: Any = _Stored._make([sys.intern(one) if type(one) is str else one for one in values])
    is_queued = job.state == JobState.QUEUED
    may_be_placed = is_queued or job.checkpointable or job.service or job.whole_nodes
    task = None if job.workload_named else job.array_index
    key: tuple[Any, ...]
    key = may_be_placed, task is not None, tuple(job.gpu_types), *_kind_values(job)
    kind = _kinds.get(key) or _kinds.setdefault(key, Kind(*key))
    return _Row._make((*job, is_queued, kind, (job.workload_id, job.command_digest, task)))


_mirror = Mirror(Job.objects.live, _COLUMNS, _row)
are_unchanged = _mirror.are_unchanged


def read() -> Mapping[int, Any]:
    """By id, in that order. Beside its columns, each has `is_queued`, `kind` and `command`."""
    return _mirror.read()


def row_of(job: Job) -> Any:
    """For a job that is not stored."""
    return _row(attrgetter(*_COLUMNS)(job))
