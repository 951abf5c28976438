"""A job's states, the moves between them, and what follows when an attempt ends."""

from dataclasses import dataclass
from enum import StrEnum

NODE_LOSS_RETRIES = 3
LAUNCH_RETRIES = 3
FIRST_BACKOFF_S = 5.0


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
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    EVICTED = "evicted"  # the newcomer on a shared GPU whose memory ran short
    COULD_NOT_START = "could_not_start"
    LAUNCH_FAILED = "launch_failed"
    NODE_LOST = "node_lost"


class Room(StrEnum):
    """What the next attempt needs, after one that died of GOGH's own choice."""

    ALONE = "alone"
    LARGER_GPU = "larger_gpu"


@dataclass(frozen=True, slots=True)
class AttemptEnd:
    """`earlier_alike` counts the job's earlier attempts that ended for the same reason."""

    reason: EndReason
    earlier_alike: int = 0
    had_partner: bool = False
    larger_gpu_exists: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    state: JobState
    delay_s: float = 0.0
    room: Room | None = None


def judge(end: AttemptEnd) -> Verdict:
    """Decide what becomes of the job. Each cause outside the job has its own retry budget."""
    match end.reason:
        case EndReason.COMPLETED:
            return Verdict(JobState.SUCCEEDED)
        case EndReason.CANCELLED:
            return Verdict(JobState.CANCELLED)
        case EndReason.EVICTED:
            return Verdict(JobState.QUEUED, room=Room.ALONE)
        case EndReason.GPU_OUT_OF_MEMORY if end.had_partner:
            return Verdict(JobState.QUEUED, room=Room.ALONE)
        case EndReason.GPU_OUT_OF_MEMORY if end.larger_gpu_exists:
            return Verdict(JobState.QUEUED, room=Room.LARGER_GPU)
        case EndReason.NODE_LOST if end.earlier_alike < NODE_LOSS_RETRIES:
            return Verdict(JobState.QUEUED)
        case EndReason.LAUNCH_FAILED if end.earlier_alike < LAUNCH_RETRIES:
            return Verdict(JobState.QUEUED, delay_s=FIRST_BACKOFF_S * 2**end.earlier_alike)
    return Verdict(JobState.FAILED)
