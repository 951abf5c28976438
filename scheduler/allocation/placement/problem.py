"""What the solver is asked: which jobs must start, which may, and how urgent those are."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import MAX_JOBS_PER_GPU, Job
from scheduler.allocation.placement.greedy import Walk, walk_queue
from scheduler.allocation.placement.options import JobClass, Option, Options
from scheduler.allocation.queue.reservations import reserved_gpu_ids
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.free_capacity import FreeCapacity, FreeGpus

MAX_URGENCY_TIERS = 32


@dataclass(frozen=True, slots=True)
class Problem:
    """`class_of` is in queue order. `urgency` has the jobs that are not due but could start."""

    context: RoundContext
    class_of: Mapping[Job, JobClass]
    options: Sequence[Option]
    capacity: FreeCapacity
    walk: Walk
    urgency: Mapping[Job, int]

    @property
    def reserved_gpu_ids(self) -> frozenset[str]:
        return reserved_gpu_ids(self.walk.reservations)

    def free_gpus(self, is_lifted: bool) -> FreeGpus:
        return self.capacity.free_gpus(reserved_gpu_ids(self.walk.reservations[is_lifted:]))

    def quotas(self, is_lifted: bool) -> Quotas:
        """A reservation also counts against its job's quotas."""
        quotas = self.capacity.quotas.copy()
        for reservation in self.walk.reservations[is_lifted:]:
            quotas.charge(reservation.job, reservation.job.gpus)
        return quotas

    @property
    def is_settled(self) -> bool:
        """Whether the walk has found the optimum already."""

        if not self.walk.is_cheapest:
            return False
        started = {job for assignment in self.walk.assignments for job in assignment.jobs}
        return started.issuperset(self.urgency)


def find_due_jobs(priced: Options, is_backfill: bool = False) -> Problem:
    """Walks the queue up to the first job that has no place, and reserves GPUs for that job."""
    context, capacity, class_of, options = priced
    walk = walk_queue(priced, is_backfill)
    if walk.over_quota:
        class_of = {job: each for job, each in class_of.items() if job not in walk.over_quota}
    contenders = _contenders(class_of, options, capacity, walk) if walk.assignments else []
    return Problem(context, class_of, options, capacity, walk, _urgencies(contenders, walk))


def _urgencies(contenders: Sequence[Job], walk: Walk) -> dict[Job, int]:
    """The cost of leaving a contender waiting: per GPU, more the earlier it stands."""
    tier_size = math.ceil(len(contenders) / MAX_URGENCY_TIERS)
    urgency = {
        job: ((len(contenders) - 1 - rank) // tier_size + 1) * job.gpus
        for rank, job in enumerate(contenders)
    }
    if walk.reservation and walk.reservation.job in urgency:
        # More than all the later jobs that could share the GPUs that it takes.
        urgency[walk.reservation.job] = (MAX_JOBS_PER_GPU + 1) * max(urgency.values())
    return urgency


def _contenders(
    class_of: Mapping[Job, JobClass], options: Sequence[Option], capacity: FreeCapacity, walk: Walk
) -> list[Job]:
    """The jobs that are not due but have an option, less those too far back to have a chance."""
    if walk.reservation and walk.reservation.for_watts:
        return [walk.reservation.job]
    if len(walk.due) == len(class_of):
        return []
    joinable = {option.joins for option in options if option.joins}
    jobs_per_gpu = max(len(option.classes) for option in options)
    most_starts = jobs_per_gpu * capacity.free_count + sum(len(own.jobs) for own in joinable)

    # Jobs that want the same thing form a line, and only its first `most_starts` can be served.
    lines_of: dict[JobClass, set[Hashable]] = defaultdict(set)
    may_fill = len(class_of) > most_starts
    for option in options:
        for job_class in option.classes:
            is_alone = may_fill and not (option.is_shared or option.watts or job_class.quotas)
            lines_of[job_class].add(option.curve.shape if is_alone else job_class)
    lengths: Counter[Hashable] = Counter()
    contenders = []
    for job, job_class in class_of.items():
        if not (lines := lines_of.get(job_class)):
            continue
        if job not in walk.due:
            if all(lengths[line] >= most_starts for line in lines):
                del lines_of[job_class]
                continue
            contenders.append(job)
        for line in lines:
            lengths[line] += 1
    return contenders
