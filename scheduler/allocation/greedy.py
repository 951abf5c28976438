"""Walks the queue and gives each job the cheapest place that is left.

The walk is the plan when the solver fails. It also tells the solver which jobs are due: those
ahead of the first one that has to wait.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.cluster import Card, Cluster, FreeGpus
from scheduler.allocation.holding import Hold, choose_hold
from scheduler.allocation.job_classes import JobClass
from scheduler.allocation.options import Assignment, Option
from scheduler.allocation.snapshot import Job


@dataclass(frozen=True, slots=True)
class Walk:
    assignments: tuple[Assignment, ...]
    due_job_ids: frozenset[int]
    hold: Hold | None


def walk_queue(
    queue: Sequence[Job],
    class_of: Mapping[int, JobClass],
    options: Sequence[Option],
    cluster: Cluster,
) -> Walk:
    placer = _Placer(options, cluster)
    due_job_ids: set[int] = set()
    hold = None
    blocked: set[JobClass] = set()
    for job in queue:
        job_class = class_of[job.id]
        if job_class in blocked:
            continue
        if placer.place(job, job_class):
            if hold is None:
                due_job_ids.add(job.id)
            continue
        blocked.add(job_class)
        if hold is None and (hold := choose_hold(job, job_class, cluster, placer.assigned_gpu_ids)):
            placer.withhold(hold)
    return Walk(tuple(placer.assignments.values()), frozenset(due_job_ids), hold)


class _Placer:
    """What is left of the cluster, part of the way through the queue."""

    def __init__(self, options: Sequence[Option], cluster: Cluster) -> None:
        self.assignments: dict[tuple[str, ...], Assignment] = {}
        self.assigned_gpu_ids: set[str] = set()
        self._cluster = cluster
        self._free = FreeGpus(cluster)
        self._held_gpu_ids: frozenset[str] = frozenset()
        self._started_alone: dict[tuple[JobClass, Card], list[Assignment]] = defaultdict(list)
        self._hosts = {
            option.host.job_class: list(option.host.job_class.jobs)
            for option in options
            if option.host
        }
        self._options: dict[JobClass, list[Option]] = defaultdict(list)
        for option in sorted(options, key=_preference):
            for seat in option.seats:
                self._options[seat.job_class].append(option)

    def place(self, job: Job, job_class: JobClass) -> bool:
        for option in self._options[job_class]:
            if option.host:
                assignment = self._join(job, option, option.host.job_class)
            elif option.is_shared:
                assignment = self._pair_up(job, job_class, option)
            else:
                assignment = self._start_alone(job, job_class, option)
            if assignment:
                self.assignments[assignment.gpu_ids] = assignment
                self.assigned_gpu_ids.update(assignment.gpu_ids)
                return True
        return False

    def withhold(self, hold: Hold) -> None:
        self._held_gpu_ids = hold.gpu_ids
        self._free = FreeGpus(self._cluster, without=self.assigned_gpu_ids | hold.gpu_ids)

    def _start_alone(self, job: Job, job_class: JobClass, option: Option) -> Assignment | None:
        gpu_ids = self._free.take(option.card, job.gpus)
        if gpu_ids is None:
            return None
        assignment = Assignment(option, (job,), gpu_ids)
        self._started_alone[job_class, option.card].append(assignment)
        return assignment

    def _join(self, job: Job, option: Option, host_class: JobClass) -> Assignment | None:
        hosts = self._hosts[host_class]
        while hosts:
            host = hosts.pop()
            if self._held_gpu_ids.isdisjoint(host.gpu_ids):
                return Assignment(option, (job,), host.gpu_ids, host)
        return None

    def _pair_up(self, job: Job, job_class: JobClass, option: Option) -> Assignment | None:
        first, second = (seat.job_class for seat in option.seats)
        started = self._started_alone[first if second is job_class else second, option.card]
        if not started:
            return None
        earlier = started.pop()
        jobs = (*earlier.jobs, job) if second is job_class else (job, *earlier.jobs)
        return Assignment(option, jobs, earlier.gpu_ids)


def _preference(option: Option) -> tuple[bool, float]:
    """A GPU of one's own comes first; then the price per job."""
    return option.is_shared, option.price / len(option.seats)
