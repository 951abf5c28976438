"""Says in plain words how a job stands, how an attempt ended and what comes next."""

import signal

from django.conf import settings

from gogh_common import quantities
from gogh_common.protocol import SaveOutcome
from gogh_web.accounts.models import User
from gogh_web.jobs.models import Attempt, Job, Part
from scheduler.lifecycle import EndReason, Holder, Remedy, Verdict

AWAITS_A_ROUND = "Waiting for the next round of the allocator."
NO_MORE_MOVES = "GOGH will not move it again to save energy."
HOOKS_AT_ZERO = "Its progress restarted from zero. Hooks do not show if it loaded an older save."
TRESPASS_ADVICE = (
    "Leave CUDA_VISIBLE_DEVICES as GOGH sets it, and start DeepSpeed without --num_gpus. "
    "The job is billed for the energy that it uses there."
)

_SENTENCES = {
    EndReason.COMPLETED: "Exited with code 0",
    EndReason.CANCELLED: "Cancelled",
    EndReason.IDLE: "Ended, because it was idle for too long",
    EndReason.OUT_OF_MEMORY: "Ran out of memory",
    EndReason.GPU_OUT_OF_MEMORY: "Ran out of GPU memory",
    EndReason.EVICTED: "Stopped because the GPU that it shared ran short of memory",
    EndReason.COULD_NOT_START: "Could not start",
    EndReason.LAUNCH_FAILED: "The node failed to launch it",
    EndReason.NODE_FAULT: "Failed because of its node",
    EndReason.NODE_LOST: "Its node was lost",
    EndReason.MOVED: "Stopped to be moved",
    EndReason.REQUEUED: "Requeued",
    EndReason.RETIRED: "Retired",
    EndReason.SUPERSEDED: "Stopped in favour of another run of the job",
}
_SAVES: dict[str, str] = {
    SaveOutcome.SAVED: "It saved its state and ended.",
    SaveOutcome.CUT_SHORT: (
        "Its save was cut short: it was killed or failed before the save was complete, with a "
        "grace of {grace_s:g} s. So the work since its last complete save is lost."
    ),
    SaveOutcome.PERIODIC: (
        "It had no handler for {signal}, so the work since its last periodic save is lost."
    ),
    SaveOutcome.TOO_LATE: (
        "It had not saved when its grace of {grace_s:g} s ran out, and was killed, "
        "so the work since its last save is lost."
    ),
    SaveOutcome.NO_HANDLER: (
        "It had no handler for {signal} and was killed without saving, "
        "so the work since its last save is lost."
    ),
    SaveOutcome.NOT_SEEN: (
        "It ended on {signal} without writing to its checkpoint directory, "
        "so the work since its last save is lost unless it saved elsewhere."
    ),
}
_SIGNAL_EXIT_BASE = 128
_LONGEST_IDLE_NOTICE_S = 1800


def about(attempt: Attempt, sentence: str) -> str:
    """A service's events say which replica each line is about."""
    return f"Replica {attempt.replica}: {sentence}" if attempt.job.service else sentence


def part_sentence(part: Part, sentence: str) -> str:
    return f"Rank {part.rank}, on {part.node}: {sentence}"


def ending_sentence(job: Job, reason: EndReason, exit_code: int | None, detail: str) -> str:
    if reason == EndReason.EXIT_CODE:
        cause = f": {detail.rstrip('.')}" if detail else ""
        return f"Exited with code {exit_code}{_signal_note(exit_code)}{cause}."
    if reason == EndReason.TIME_LIMIT and job.time_limit_s:
        return _time_limit_sentence(job)
    is_warnable = reason == EndReason.COMPLETED and job.checkpointable
    if is_warnable and job.attempts.filter(save_result=SaveOutcome.FINISHED).exists():
        return "Exited with code 0. It finished its work after the warning, so it is not run again."
    sentence = _SENTENCES.get(reason, "Stopped")
    if detail and reason not in (EndReason.COMPLETED, EndReason.CANCELLED, EndReason.REQUEUED):
        return f"{sentence}: {detail.rstrip('.')}."
    return f"{sentence}."


def _time_limit_sentence(job: Job) -> str:
    sentence = f"Stopped at its time limit of {job.time_limit_s:g} s"
    if (given_back_s := job.time_given_back_s) >= 1:
        sentence += f", and {given_back_s:.0f} s that were given back"
    last = job.last_attempt if job.checkpointable else None
    return f"{sentence}. {_save_sentence(job, last.save_result) if last else ''}".rstrip()


def _save_sentence(job: Job, result: str) -> str:
    sentence = _SAVES.get(result, "")
    return sentence.format(grace_s=job.checkpoint_grace_s, signal=job.checkpoint_signal)


def _after_a_move(attempt: Attempt) -> str:
    job, result = attempt.job, attempt.save_result
    when = "" if job.destination else " when its turn comes"
    follows = f"It will run again{when}. {NO_MORE_MOVES}"
    if result in ("", SaveOutcome.SAVED, SaveOutcome.FINISHED):
        follows = f"It will resume from its checkpoint{when}."
    return f"{_save_sentence(job, result)} {follows}".lstrip()


def idle_sentence(attempt: Attempt) -> str:
    """Of one that has been warned."""
    limit_s = settings.IDLE_SESSION_S
    remedy = "To keep it, type in its terminal or run something in it."
    if not attempt.job.interactive:
        remedy = (
            f"Its input is unfinished. To keep it, give that to `gogh attach {attempt.job_id}`."
        )
    return (
        f"Job {attempt.job_id} has been idle for {quantities.duration(limit_s - idle_notice_s())}, "
        f"and will be ended in {quantities.duration(idle_notice_s())}. {remedy}"
    )


def idle_notice_s() -> float:
    return min(_LONGEST_IDLE_NOTICE_S, settings.IDLE_SESSION_S / 2)


def handler_sentence(job: Job, has_handler: bool) -> str:
    if has_handler:
        return f"It now has a handler for {job.checkpoint_signal}."
    return (
        f"It has no handler for {job.checkpoint_signal}, so a warning would kill it before it "
        "could save. GOGH will not move it to save energy."
    )


def resumed_sentence(position: float, unit: str) -> str:
    return f"It has resumed where it stopped, at about {position:,.0f} {unit}."


def setback_sentence(position: float, reached: float, unit: str) -> str:
    if not position:
        return (
            f"Its progress restarted from zero, so the {reached:,.0f} {unit} it had done are lost."
        )
    return (
        f"Its progress went back from {reached:,.0f} to about {position:,.0f} {unit}, "
        "so the work between is lost."
    )


def retry_sentence(attempt: Attempt, reason: EndReason, verdict: Verdict) -> str:
    job = attempt.job
    if reason == EndReason.RETIRED:
        return ""
    if reason == EndReason.REQUEUED:
        saved = _save_sentence(job, attempt.save_result) if job.checkpointable else ""
        pause = f" in {verdict.delay_s:g} s, since it keeps being requeued at once"
        return f"{saved} It will run again{pause if verdict.delay_s else ''}.".lstrip()
    if verdict.remedy == Remedy.MORE_MEMORY and not attempt.gpu_type:
        return "A job with no GPU is the first to go when memory runs out, so it will run again."
    if verdict.remedy == Remedy.ALONE:
        return "It will run again, alone on its GPU."
    if verdict.remedy == Remedy.LARGER_GPU:
        return "It will run again, on a GPU with more memory."
    if verdict.remedy == Remedy.MORE_MEMORY:
        return "Other jobs were on its node, so it will run again with more memory kept for it."
    if verdict.costs_a_retry:
        return f"Retry {job.retries_used + 1} of {job.retries} follows in {verdict.delay_s:g} s."
    if verdict.delay_s:
        return f"It will be tried again in {verdict.delay_s:g} s."
    if job.service:
        return "It will be replaced."
    if reason == EndReason.MOVED:
        return _after_a_move(attempt)
    if job.checkpointable:
        return "It will resume from its checkpoint, if it has saved one."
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
