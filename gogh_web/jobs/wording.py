"""Says in plain words how a job stands, how an attempt ended and what comes next."""

import signal

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Attempt, Job, Part
from scheduler.lifecycle import EndReason, Holder, Room, Verdict

AWAITS_A_ROUND = "Waiting for the next round of the allocator."

_SENTENCES = {
    EndReason.COMPLETED: "Exited with code 0",
    EndReason.CANCELLED: "Cancelled",
    EndReason.OUT_OF_MEMORY: "Ran out of memory",
    EndReason.GPU_OUT_OF_MEMORY: "Ran out of GPU memory",
    EndReason.EVICTED: "Stopped because the GPU that it shared ran short of memory",
    EndReason.COULD_NOT_START: "Could not start",
    EndReason.LAUNCH_FAILED: "The node failed to launch it",
    EndReason.NODE_LOST: "Its node was lost",
    EndReason.MOVED: "Stopped to be moved",
    EndReason.RETIRED: "Retired",
    EndReason.SUPERSEDED: "Stopped in favour of another run of the job",
}
_SIGNAL_EXIT_BASE = 128


def about(attempt: Attempt, sentence: str) -> str:
    """A service's story says which replica each line is about."""
    return f"Replica {attempt.replica}: {sentence}" if attempt.job.service else sentence


def part_sentence(part: Part, sentence: str) -> str:
    return f"Rank {part.rank}, on {part.node}: {sentence}"


def ending_sentence(job: Job, reason: EndReason, exit_code: int | None, detail: str) -> str:
    if reason == EndReason.EXIT_CODE:
        return f"Exited with code {exit_code}{_signal_note(exit_code)}."
    if reason == EndReason.TIME_LIMIT and job.time_limit_s:
        return f"Stopped at its time limit of {job.time_limit_s:g} s."
    sentence = _SENTENCES.get(reason, "Stopped")
    if detail and reason not in (EndReason.COMPLETED, EndReason.CANCELLED):
        return f"{sentence}: {detail.rstrip('.')}."
    return f"{sentence}."


def retry_sentence(attempt: Attempt, reason: EndReason, verdict: Verdict) -> str:
    job = attempt.job
    if reason == EndReason.RETIRED:
        return ""
    if verdict.room == Room.ALONE:
        return "It will run again, alone on its GPU."
    if verdict.room == Room.LARGER_GPU:
        return "It will run again, on a GPU with more memory."
    if verdict.room == Room.MORE_MEMORY:
        return "Other jobs were on its node, so it will run again with more memory kept for it."
    if verdict.costs_a_retry:
        return f"Retry {job.retries_used + 1} of {job.retries} follows in {verdict.delay_s:g} s."
    if verdict.delay_s:
        return f"It will be tried again in {verdict.delay_s:g} s."
    if job.service:
        return "It will be replaced."
    if reason == EndReason.MOVED and not job.destination:
        return "It will resume from its checkpoint when its turn comes."
    if job.checkpointable:
        return "It will resume from its checkpoint."
    return "It will run again from the start."


def hold_sentence(holder: str) -> str:
    if holder == Holder.ADMIN:
        return "Held by an admin, who has to release it."
    return "Held until its owner releases it."


def serving_sentence(replicas: int) -> str:
    return f"Serving from {_replicas(replicas)}."


def rescaling_sentence(job: Job, user: User) -> str:
    rate = f"{job.required_rate:g} per second" if job.required_rate else "no particular rate"
    return f"{user} asked for {rate}, from at most {_replicas(job.max_replicas)}."


def _replicas(count: int) -> str:
    return "1 replica" if count == 1 else f"{count} replicas"


def _signal_note(exit_code: int | None) -> str:
    try:
        return f" ({signal.Signals((exit_code or 0) - _SIGNAL_EXIT_BASE).name})"
    except ValueError:
        return ""
