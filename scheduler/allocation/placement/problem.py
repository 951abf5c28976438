"""What the solver is asked: which jobs must start, which may, and how urgent those are."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import MAX_JOBS_PER_GPU, Job
from scheduler.allocation.placement.greedy import Walk
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.queue.reservations import held_gpu_ids
from scheduler.allocation.state.free_capacity import FreeGpus, Room

MAX_URGENCY_TIERS = 32


@dataclass(frozen=True, slots=True)
class Problem:
    """`class_of` is in queue order. `urgency` has the jobs that are not due but could start."""

    class_of: Mapping[Job, JobClass]
    options: Sequence[Option]
    room: Room
    walk: Walk
    urgency: Mapping[Job, int]

    @property
    def held_gpu_ids(self) -> frozenset[str]:
        return held_gpu_ids(self.walk.holds)

    def free_gpus(self, lifts_hold: bool) -> FreeGpus:
        return self.room.free_gpus(held_gpu_ids(self.walk.holds[lifts_hold:]))

    def quotas(self, lifts_hold: bool) -> Quotas:
        """A job that has a hold keeps its room under its quotas too."""
        quotas = self.room.quotas.copy()
        for hold in self.walk.holds[lifts_hold:]:
            quotas.take(quotas.charges(hold.job, hold.job.gpus))
        return quotas

    @property
    def is_settled(self) -> bool:
        """Whether the walk has found the optimum already."""
        if not self.walk.tenancies:
            return True
        if not self.walk.is_cheapest:
            return False
        started = {job for tenancy in self.walk.tenancies for job in tenancy.jobs}
        return started.issuperset(self.urgency)


def pose(
    class_of: Mapping[Job, JobClass], options: Sequence[Option], room: Room, walk: Walk
) -> Problem:
    if walk.over_quota:
        class_of = {job: each for job, each in class_of.items() if job not in walk.over_quota}
    contenders = _contenders(class_of, options, room, walk) if walk.tenancies else []
    return Problem(class_of, options, room, walk, _urgencies(contenders, walk))


def _urgencies(contenders: Sequence[Job], walk: Walk) -> dict[Job, int]:
    """The cost of leaving a contender waiting: per GPU, more the earlier it stands."""
    tier_size = math.ceil(len(contenders) / MAX_URGENCY_TIERS)
    urgency = {
        job: ((len(contenders) - 1 - rank) // tier_size + 1) * job.gpus
        for rank, job in enumerate(contenders)
    }
    if walk.hold and walk.hold.job in urgency:
        # More than all the later jobs that could share the GPUs that it takes.
        urgency[walk.hold.job] = (MAX_JOBS_PER_GPU + 1) * max(urgency.values())
    return urgency


def _contenders(
    class_of: Mapping[Job, JobClass], options: Sequence[Option], room: Room, walk: Walk
) -> list[Job]:
    """The jobs that are not due but have an option, less those too far back to have a chance."""
    if walk.hold and walk.hold.for_watts:
        return [walk.hold.job]
    if len(walk.due) == len(class_of):
        return []
    hosts = {option.host for option in options if option.host}
    jobs_per_gpu = max(len(option.classes) for option in options)
    most_starts = jobs_per_gpu * len(room.free_gpus()) + sum(len(host.jobs) for host in hosts)

    # Jobs that want the same thing form a line, and only its first `most_starts` can be served.
    lines_of: dict[JobClass, set[Hashable]] = defaultdict(set)
    for option in options:
        for job_class in option.classes:
            is_alone = not (option.is_shared or option.watts or job_class.quotas)
            lines_of[job_class].add(option.ladder.slot if is_alone else job_class)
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
