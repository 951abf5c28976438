"""Applies what a node says of its attempts: output, progress, speed and endings."""

import base64
from datetime import datetime, timedelta

from gogh_common.protocol import SHARED_MEMORY_LIMIT, AttemptReport, Ending, NewOutput, Outcome
from gogh_common.wire import WireError
from gogh_web.catalog import measurements, recognition, series
from gogh_web.cluster.models import Gpu
from gogh_web.energy.waste.unused_gpus import UnusedTime, note_use
from gogh_web.infra.report_bounds import plausible, storable
from gogh_web.jobs import idleness, logs, progress, time_limits, transitions
from gogh_web.jobs.models import HELD_SEAT, Attempt, Part
from gogh_web.jobs.transitions import steering
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason

_REASONS = {
    Outcome.TIME_LIMIT: EndReason.TIME_LIMIT,
    Outcome.OUT_OF_MEMORY: EndReason.OUT_OF_MEMORY,
    Outcome.GPU_OUT_OF_MEMORY: EndReason.GPU_OUT_OF_MEMORY,
    Outcome.COULD_NOT_START: EndReason.COULD_NOT_START,
    Outcome.LAUNCH_FAILED: EndReason.LAUNCH_FAILED,
    Outcome.NODE_FAULT: EndReason.NODE_FAULT,
    Outcome.LOST: EndReason.NODE_LOST,
    Outcome.INTERRUPTED: EndReason.CANCELLED,
    Outcome.STOPPED: None,
}


def output_in(report: AttemptReport | NewOutput) -> logs.Output:
    try:
        return logs.Output(report.log_offset, base64.b64decode(report.log_base64, validate=True))
    except ValueError:
        raise WireError(f"the log of attempt {report.key} is not base64") from None


def take_figures(part: Part, report: AttemptReport, unused: UnusedTime, now: datetime) -> None:
    """The caller saves the part and its attempt."""
    attempt = part.attempt
    if report.started_ago_s is not None:
        started_at = _moment(attempt, report.started_ago_s, now)
        transitions.mark_started(attempt, started_at, storable(report.start_note, 1000))
    _take_memory(part, report)
    if part.rank == 0:
        series.withdraw(attempt, report.withdrawn_series)
        if part.ended_at is None:
            series.follow(attempt, report, _unit(report.unit))
    if attempt.gpu_type:
        recognition.take_programs(part, report.programs)
    else:  # nothing is learnt of a job with no GPU
        part.programs = max(
            [part.programs, *(min(one.index + 1, 2**31 - 1) for one in report.programs)]
        )
    for speed_sample in sorted(report.speed_samples, key=lambda speed_sample: speed_sample.index):
        if speed_sample.index >= part.speed_samples:
            part.speed_samples = speed_sample.index + 1
            if part.rank == 0:
                measurements.record(part, speed_sample, _unit(speed_sample.unit), report)
    part.accepted = True
    part.log_size = report.log_size
    part.ready = report.ready and not report.ending
    part.port = report.port or part.port
    profiling = attempt.asked_to_profile and report.profiling and not report.ending
    if profiling != attempt.profiling and not (attempt.ended_at or part.ended_at):
        attempt.profiling = profiling
        dispatch.request(registry.ALLOCATE)
    if part.ended_at is None:
        _take_progress(part, report, now)
        unused.add_to(attempt, now)
        idleness.follow(attempt, _moment(attempt, report.quiet_s, now), now)


def take_news(part: Part, report: AttemptReport | None, now: datetime) -> bool:
    """Of a live part whose figures are saved. Returns whether there was any.

    With no report, the node has not fetched it yet, or has forgotten it.
    """
    attempt = part.attempt
    if report and report.ending:
        _take_ending(part, report.ending, _moment(attempt, report.ending.ago_s, now))
    elif report and part.ready and not attempt.go:
        transitions.let_gang_go(attempt)
    elif report and idleness.is_over(attempt, now):
        return transitions.ask_to_stop(attempt, EndReason.IDLE, "It is still idle; stopping.")
    elif not report and part.accepted:
        detail = f"{part.node.name} no longer knows the attempt"
        transitions.end_part(part, EndReason.NODE_LOST, now, detail=detail)
    elif not report and (attempt.stop_reason or attempt.ended_at):
        transitions.end_part(part, None, now)
    else:
        return False
    return True


def relieve_memory(gpu: Gpu) -> bool:
    """When a shared GPU's memory runs short, the newcomer goes, before either job fails."""
    if not gpu.memory_used_gb or not gpu.memory_total_gb:
        return False
    if gpu.memory_used_gb < SHARED_MEMORY_LIMIT * gpu.memory_total_gb:
        return False
    holders = Attempt.objects.filter(parts__claims__in=gpu.claims.filter(HELD_SEAT))
    newcomers = list(holders.order_by("pk")[1:])
    for newcomer in newcomers:
        message = f"Stopping, because {gpu} is shared and its memory is nearly full."
        transitions.ask_to_stop(newcomer, EndReason.EVICTED, message)
    return bool(newcomers)


def _take_memory(part: Part, report: AttemptReport) -> None:
    """The peak never falls, even if a restarted agent has forgotten it."""
    held_gb = plausible(report.held_memory_gb)
    part.held_memory_gb = None if report.ending else held_gb
    peaks_gb = [part.peak_memory_gb, held_gb, plausible(report.peak_memory_gb)]
    part.peak_memory_gb = max((peak for peak in peaks_gb if peak is not None), default=None)


def _take_progress(part: Part, report: AttemptReport, now: datetime) -> None:
    """Rank 0 speaks for the whole of a gang, except on memory."""
    attempt = part.attempt
    peaks_gb = [attempt.peak_gpu_memory_gb, report.peak_gpu_memory_gb]
    attempt.peak_gpu_memory_gb = max((peak for peak in peaks_gb if peak is not None), default=None)
    if part.rank > 0:
        return
    attempt.current_throughput = None if report.ending else report.throughput
    note_use(attempt, report, now)
    ending = report.ending
    if ending:
        series.sum_up(attempt)
    if not attempt.is_counted:
        progress.show(attempt, report)
    elif ending and (ending.outcome, ending.exit_code) == (Outcome.EXITED, 0):
        progress.show_traffic(attempt, plausible(report.moved_gb))
    else:
        progress.forget(attempt)
    time_limits.follow(attempt, report)
    if not ending and not attempt.ended_at:
        progress.note_handler(attempt, report.has_handler)
        if report.serving:
            steering.mark_serving(attempt, now)


def _take_ending(part: Part, ending: Ending, at: datetime) -> None:
    if ending.outcome == Outcome.EXITED:
        seen: EndReason | None = EndReason.EXIT_CODE
        if ending.exit_code == 0:
            seen = EndReason.COMPLETED
    else:
        seen = _REASONS[ending.outcome]
    detail = storable(ending.detail, 1000)
    if seen == EndReason.GPU_OUT_OF_MEMORY:
        seen, detail = _judge_lack_of_memory(part, detail)
    progress.note_save(part.attempt, ending, at)
    remedy = transitions.end_part(part, seen, at, exit_code=ending.exit_code, detail=detail)
    if not part.attempt.gpu_type:
        return
    if remedy:
        recognition.turn_to(part.attempt, part.programs - 1)
        if not recognition.may_be_another(part.attempt):
            measurements.record_does_not_fit(part.attempt, remedy, at)
    else:
        recognition.settle(part)


def _judge_lack_of_memory(part: Part, detail: str) -> tuple[EndReason, str]:
    """It says nothing of the GPU's size if the job was on another, or a stranger was on this."""
    if part.trespass_mj:
        return (
            EndReason.EXIT_CODE,
            "it ran out of GPU memory, after using a GPU that it was not given",
        )
    for gpu in Gpu.objects.filter(claims__part=part):
        if gpu.is_blocked_by_foreign_use:
            return EndReason.NODE_FAULT, f"{gpu} ran out of memory while {gpu.foreign_use}"
    return EndReason.GPU_OUT_OF_MEMORY, detail


def _moment(attempt: Attempt, ago_s: float, now: datetime) -> datetime:
    return min(now, max(attempt.placed_at, now - timedelta(seconds=ago_s)))


def _unit(unit: str) -> str:
    return storable(unit, 32)
