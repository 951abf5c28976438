"""A job's states, the moves between them, and what follows when an attempt ends."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

NODE_LOSS_RETRIES = 3
LAUNCH_RETRIES = 3
MEMORY_RETRIES = 3
FIRST_BACKOFF_S = 5.0
MOST_BACKOFF_DOUBLINGS = 6


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return not TRANSITIONS[self]


TRANSITIONS: dict[JobState, set[JobState]] = {
    JobState.QUEUED: {JobState.RUNNING, JobState.CANCELLED},
    JobState.RUNNING: {JobState.QUEUED, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED},
    JobState.SUCCEEDED: set(),
    JobState.FAILED: set(),
    JobState.CANCELLED: set(),
}


class EndReason(StrEnum):
    COMPLETED = "completed"
    EXIT_CODE = "exit_code"
    CANCELLED = "cancelled"
    IDLE = "idle"  # an interactive job that nobody used any more
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    EVICTED = "evicted"  # the newcomer on a shared GPU whose memory ran short
    COULD_NOT_START = "could_not_start"
    LAUNCH_FAILED = "launch_failed"
    NODE_FAULT = "node_fault"  # its command ran, and failed because of its GPU or node
    NODE_LOST = "node_lost"
    MOVED = "moved"  # a checkpointable job that was asked to save its state and go, or preempted
    REQUEUED = "requeued"  # someone asked for it to start again, with its whole time limit
    RETIRED = "retired"  # a replica that the allocator no longer wanted
    SUPERSEDED = "superseded"  # another run of the job has finished, or is further
    DEPENDENCY = "dependency"  # of a job, never of an attempt: what it waited for cannot happen


class Holder(StrEnum):
    OWNER = "owner"
    ADMIN = "admin"


# What a job's own retries are for. One that ran out of time would only do so again.
_OWN_FAILURES = (
    EndReason.EXIT_CODE,
    EndReason.OUT_OF_MEMORY,
    EndReason.GPU_OUT_OF_MEMORY,
    EndReason.COULD_NOT_START,
)


# Where the parts of a gang fail in several ways, one of these brings on those after it.
_CAUSES_FIRST = (
    EndReason.NODE_LOST,
    EndReason.LAUNCH_FAILED,
    EndReason.NODE_FAULT,
    EndReason.COULD_NOT_START,
    EndReason.GPU_OUT_OF_MEMORY,
    EndReason.OUT_OF_MEMORY,
    EndReason.TIME_LIMIT,
    EndReason.IDLE,
    EndReason.SUPERSEDED,
    EndReason.MOVED,
    EndReason.RETIRED,
    EndReason.EVICTED,
    EndReason.EXIT_CODE,
)


class Remedy(StrEnum):
    """What the next attempt needs, after one that died of GOGH's own choice."""

    ALONE = "alone"
    LARGER_GPU = "larger_gpu"
    MORE_MEMORY = "more_memory"  # of its host


@dataclass(frozen=True, slots=True)
class AttemptEnd:
    """`earlier_alike` counts the job's earlier attempts that ended for the same reason.

    Of a service, it counts only those of the same replica, and only recent ones. It was
    `crowded_out` if it had stated no memory, and the kernel killed it beside other jobs. One that
    `runs_once` has started a command that only its own retries, or a move, may start again.

    `brief_requeues` counts its recent attempts that were requeued soon after they began, if this
    is one of them. `continuations` is 0 if it is known to have no checkpoint to go on from.
    """

    reason: EndReason
    earlier_alike: int = 0
    had_partner: bool = False
    larger_gpu_exists: bool = False
    service: bool = False
    job_has_run: bool = False
    crowded_out: bool = False
    runs_once: bool = False
    retries: int = 0
    retries_used: int = 0
    brief_requeues: int = 0
    continuations: int = 0


@dataclass(frozen=True, slots=True)
class Verdict:
    state: JobState
    delay_s: float = 0.0
    remedy: Remedy | None = None
    costs_a_retry: bool = False
    renews_time_limit: bool = False


@dataclass(frozen=True, slots=True)
class RunProgress:
    """How far one run of a job is. `done` and `total` are in `unit`, where its output tells."""

    ran_s: float
    done: float | None = None
    total: float | None = None
    unit: str = ""

    def is_ahead_of(self, other: "RunProgress") -> bool:
        """By progress where both show it, and otherwise by time."""
        if self.done is None or other.done is None or self.unit != other.unit:
            return self.ran_s > other.ran_s
        if self.total and other.total:
            return (self.done / self.total, self.ran_s) > (other.done / other.total, other.ran_s)
        return (self.done, self.ran_s) > (other.done, other.ran_s)


def runs_again_on_silence(requeue: bool, earlier_losses: int) -> bool:
    """Only where that was asked for, and never where the loss would fail the job."""
    end = AttemptEnd(EndReason.NODE_LOST, earlier_losses)
    return requeue and judge(end).state == JobState.QUEUED


def root_cause(reasons: Collection[EndReason]) -> EndReason:
    """Why an attempt ended, given why each of its parts did. Success needs all of them."""
    ranked = (EndReason.CANCELLED, EndReason.REQUEUED, *_CAUSES_FIRST, EndReason.COMPLETED)
    return min(reasons, key=ranked.index)


def judge(end: AttemptEnd) -> Verdict:
    """Decide what becomes of the job, if it has no other replica."""
    verdict = _judge_run(end)
    if not end.service or end.reason == EndReason.CANCELLED:
        return verdict
    if end.reason == EndReason.COULD_NOT_START and not end.job_has_run:
        return verdict
    if verdict.remedy or end.reason in (EndReason.RETIRED, EndReason.NODE_LOST):
        return Verdict(JobState.QUEUED, remedy=verdict.remedy)
    return Verdict(JobState.QUEUED, delay_s=_backoff_s(end.earlier_alike))


def _backoff_s(earlier_failures: int) -> float:
    return FIRST_BACKOFF_S * 2 ** min(earlier_failures, MOST_BACKOFF_DOUBLINGS)


def _judge_run(end: AttemptEnd) -> Verdict:
    """Each cause outside the job has its own retry budget, and GOGH's own choices need none."""
    match end.reason:
        case EndReason.COMPLETED:
            return Verdict(JobState.SUCCEEDED)
        case EndReason.CANCELLED | EndReason.IDLE:
            return Verdict(JobState.CANCELLED)
        case EndReason.MOVED:
            return Verdict(JobState.QUEUED)
        case EndReason.REQUEUED:
            delay_s = _backoff_s(end.brief_requeues - 2) if end.brief_requeues > 1 else 0.0
            return Verdict(JobState.QUEUED, delay_s, renews_time_limit=True)
        case EndReason.TIME_LIMIT if end.earlier_alike < end.continuations:
            return Verdict(JobState.QUEUED, renews_time_limit=True)
        case _ if end.runs_once and end.reason != EndReason.LAUNCH_FAILED:
            pass
        case EndReason.EVICTED:
            return Verdict(JobState.QUEUED, remedy=Remedy.ALONE)
        case EndReason.GPU_OUT_OF_MEMORY if end.had_partner:
            return Verdict(JobState.QUEUED, remedy=Remedy.ALONE)
        case EndReason.GPU_OUT_OF_MEMORY if end.larger_gpu_exists:
            return Verdict(JobState.QUEUED, remedy=Remedy.LARGER_GPU)
        case EndReason.OUT_OF_MEMORY if end.crowded_out and end.earlier_alike < MEMORY_RETRIES:
            return Verdict(JobState.QUEUED, remedy=Remedy.MORE_MEMORY)
        case EndReason.NODE_LOST if end.earlier_alike < NODE_LOSS_RETRIES:
            return Verdict(JobState.QUEUED)
        case EndReason.LAUNCH_FAILED | EndReason.NODE_FAULT if end.earlier_alike < LAUNCH_RETRIES:
            return Verdict(JobState.QUEUED, delay_s=_backoff_s(end.earlier_alike))
    if end.reason in _OWN_FAILURES and end.retries_used < end.retries:
        return Verdict(JobState.QUEUED, delay_s=_backoff_s(end.retries_used), costs_a_retry=True)
    return Verdict(JobState.FAILED)
