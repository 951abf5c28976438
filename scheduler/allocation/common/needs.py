"""What a job asks of a GPU and its host. Jobs with equal needs are alike to the allocator."""

import math
from operator import attrgetter
from typing import Any, NamedTuple

from scheduler.allocation.model.snapshot import Hint, Job
from scheduler.catalog import Workload
from scheduler.gpu_memory import Peak
from scheduler.hosts.profile import Profile

# A deadline's speed is rounded up to a power of this, to be the same in most rounds.
_SPEED_STEP = 1.02


class Needs(NamedTuple):
    """`deadline_throughput` is infinite if the deadline has passed, or the work is unknown.

    `has_rate` marks a replica that owes its service the speed in `min_throughput`.
    `time_floor` is the speed that ends the job within its time limit.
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
    spans: tuple[frozenset[str], ...] = ()
    whole_nodes: bool = False
    hint: Hint | None = None
    is_unreadable: bool = False
    seen_peak: Peak | None = None
    deadline_throughput: float = 0.0
    has_rate: bool = False
    time_floor: float = 0.0

    def gpu_counts(self) -> list[int]:
        """The ends of its range and the powers of two between them, which divide a batch."""
        most = max(self.gpus, self.max_gpus or 0)
        between = (2**power for power in range(self.gpus.bit_length(), most.bit_length()))
        return sorted({self.gpus, *between, most})


_stated = attrgetter(*Needs._fields[:-3])


def needs_key(job: Job, now_s: float, start_cost_s: float) -> tuple[Any, ...]:
    """The fields of the job's `Needs`, which are quicker to make and compare as a plain tuple."""
    if job.deadline_s is None and job.service is None:
        return _stated(job)
    needs = Needs(*_stated(job))
    if job.service:
        return needs._replace(sharing_group=None, has_rate=bool(job.service.required_rate))
    time_s = (job.deadline_s or 0.0) - now_s - start_cost_s
    return needs._replace(deadline_throughput=_speed(job.remaining_work, time_s))


def _speed(work: float | None, time_s: float) -> float:
    if work is None or time_s <= 0:
        return math.inf
    exact = work / time_s
    if not 1e-300 < exact < 1e300:
        return exact
    return float(_SPEED_STEP ** math.ceil(math.log(exact, _SPEED_STEP)))
