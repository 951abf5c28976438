"""What a job asks of a GPU and its host. Jobs with equal needs are alike to the allocator."""

import math
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.snapshot import Hint, Job
from scheduler.catalog import Workload
from scheduler.hosts.profile import Profile

# A deadline's speed is rounded up to a power of this, so that it is not new in every round.
_DEADLINE_STEP = 1.02


class Needs(NamedTuple):
    """`deadline_throughput` is infinite if the deadline has passed, or the work is unknown.

    `holds_a_rate` marks a replica that owes its service the speed in `min_throughput`.
    """

    workload: Workload
    gpus: int
    max_gpus: int | None
    max_nodes: int
    gpu_types: frozenset[str]
    min_throughput: float | None
    min_speed_share: float | None
    gpu_memory_gb: float | None
    outgrew_gpu_memory_gb: float | None
    sharing_group: str | None
    workload_named: bool
    cpus: int | None
    memory_gb: float | None
    profile: Profile | None
    held_memory_gb: float
    min_nodes: int = 1
    pools: frozenset[str] | None = None
    hint: Hint | None = None
    is_unreadable: bool = False
    deadline_throughput: float = 0.0
    holds_a_rate: bool = False

    def gpu_counts(self) -> list[int]:
        """The ends of its range and the powers of two between them, which divide a batch."""
        most = max(self.gpus, self.max_gpus or 0)
        between = (2**power for power in range(self.gpus.bit_length(), most.bit_length()))
        return sorted({self.gpus, *between, most})


_stated = attrgetter(*Needs._fields[:-2])


def needs_key(job: Job, now_s: float, start_cost_s: float) -> tuple[object, ...]:
    """The fields of the job's `Needs`, which are quicker to make and compare as a plain tuple."""
    if job.deadline_s is None and job.service is None:
        return _stated(job)
    needs = Needs(*_stated(job))
    if job.service:
        return needs._replace(sharing_group=None, holds_a_rate=bool(job.service.required_rate))
    return needs._replace(deadline_throughput=_deadline_throughput(job, now_s + start_cost_s))


def _deadline_throughput(job: Job, from_s: float) -> float:
    if job.deadline_s is None or job.remaining_work is None or job.deadline_s <= from_s:
        return math.inf
    exact = job.remaining_work / (job.deadline_s - from_s)
    if not 1e-300 < exact < 1e300:
        return exact
    return float(_DEADLINE_STEP ** math.ceil(math.log(exact, _DEADLINE_STEP)))
