"""What a job asks of a GPU and its host. Jobs with equal needs are alike to the allocator."""

import math
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.model.snapshot import Hint, Job
from scheduler.catalog import Workload
from scheduler.hosts.profile import Profile

# A speed that depends on the time is rounded up to a power of this, to be the same in most rounds.
_SPEED_STEP = 1.02
# The share of a time limit that is kept for what a speed leaves out, such as the last save.
_TIME_RESERVE = 0.1
# A job that needs at most this many times its best speed may yet end within its time limit.
_OPTIMISM = 1.1


class TimeLimitSpeeds(NamedTuple):
    """The speeds at which a job ends within its time limit: only just, and with time in reserve."""

    least: float
    safe: float
    in_traffic: bool

    def floor(self, best_speed: float) -> float:
        """The speed to guarantee. It is 0 if the job would reach its limit on any GPU."""
        most = best_speed * _OPTIMISM
        return min(self.safe, most) if self.least <= most else 0.0


class Needs(NamedTuple):
    """`deadline_throughput` is infinite if the deadline has passed, or the work is unknown.

    `has_rate` marks a replica that owes its service the speed in `min_throughput`.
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
    has_rate: bool = False
    limit_speeds: TimeLimitSpeeds | None = None

    def gpu_counts(self) -> list[int]:
        """The ends of its range and the powers of two between them, which divide a batch."""
        most = max(self.gpus, self.max_gpus or 0)
        between = (2**power for power in range(self.gpus.bit_length(), most.bit_length()))
        return sorted({self.gpus, *between, most})


_stated = attrgetter(*Needs._fields[:-3])


def needs_key(job: Job, now_s: float, start_cost_s: float) -> tuple[object, ...]:
    """The fields of the job's `Needs`, which are quicker to make and compare as a plain tuple."""
    limit_speeds = None if job.time_limit_s is None else _limit_speeds(job, job.time_limit_s, now_s)
    if job.deadline_s is None and job.service is None and limit_speeds is None:
        return _stated(job)
    needs = Needs(*_stated(job))
    if job.service:
        return needs._replace(sharing_group=None, has_rate=bool(job.service.required_rate))
    if job.deadline_s is None:
        return needs._replace(limit_speeds=limit_speeds)
    speed = _speed(job.remaining_work, job.deadline_s - now_s - start_cost_s)
    return needs._replace(deadline_throughput=speed, limit_speeds=limit_speeds)


def _limit_speeds(job: Job, limit_s: float, now_s: float) -> TimeLimitSpeeds | None:
    """None if its work is unknown."""
    past, work, in_traffic = job.past_run, job.remaining_work, False
    left_s = limit_s - (past.overhead_s if past else 0.0)
    if work is not None and job.started_s is not None:
        left_s = limit_s - (now_s - job.started_s)
    elif work is None and past:
        work, in_traffic = past.work, past.in_traffic
    if not work:
        return None
    return TimeLimitSpeeds(
        _speed(work, left_s), _speed(work, left_s - _TIME_RESERVE * limit_s), in_traffic
    )


def _speed(work: float | None, time_s: float) -> float:
    if work is None or time_s <= 0:
        return math.inf
    exact = work / time_s
    if not 1e-300 < exact < 1e300:
        return exact
    return float(_SPEED_STEP ** math.ceil(math.log(exact, _SPEED_STEP)))
