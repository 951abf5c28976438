"""Notes, report by report, for how long each GPU has gone unused and what that took.

It sets fields of rows that a report saves anyway, and tells of a job that never uses its GPUs.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from gogh_common.protocol import UNUSED_PERCENT, AttemptReport, GpuReport
from gogh_web.cluster.models import Gpu
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, GpuClaim, Job
from gogh_web.jobs.wording import TRESPASS_ADVICE, about

# Loading data, compiling and saving a checkpoint leave a GPU unused for a while.
SHORTEST_PERIOD_S = 15 * 60
# A job that has not used its GPUs at all is told sooner.
LONGEST_SET_UP_S = 5 * 60
_NEAR_IDLE_W = 10.0
_NEAR_IDLE_SHARE = 0.25


class UnusedTime(NamedTuple):
    """What one report adds to an attempt's unused GPU time."""

    gpu_s: float = 0.0
    energy_mj: int = 0

    def add_to(self, attempt: Attempt, now: datetime) -> None:
        if self.gpu_s:
            attempt.unused_gpu_s += self.gpu_s
            attempt.unused_mj += self.energy_mj
            attempt.unused_at = now


def note(
    gpus: Sequence[tuple[Gpu, GpuReport]], live: Collection[GpuClaim], watched_s: float
) -> defaultdict[int, UnusedTime]:
    """By attempt id. `watched_s` is the time since the node's last report, or 0 after a silence."""
    holders = defaultdict(list)
    for claim in live:
        holders[claim.gpu_id].append(claim.part.attempt_id)
    found: defaultdict[int, UnusedTime] = defaultdict(UnusedTime)
    for gpu, reading in gpus:
        attempt_ids = holders[gpu.pk]
        counted = _long_period(gpu)
        if not _extend_period(gpu, reading, max(attempt_ids, default=None), watched_s):
            continue
        period = _long_period(gpu)
        for attempt_id in attempt_ids:
            gpu_s, energy_mj = found[attempt_id]
            found[attempt_id] = UnusedTime(
                gpu_s + period.gpu_s - counted.gpu_s,
                energy_mj + (period.energy_mj - counted.energy_mj) // len(attempt_ids),
            )
    return found


def note_use(attempt: Attempt, report: AttemptReport, now: datetime) -> None:
    """A job that has yet to use its GPUs is told once it makes steady progress without, or ends."""
    if report.used_gpu is None or attempt.used_gpu in (True, report.used_gpu):
        return
    age_s = (now - (attempt.started_at or now)).total_seconds()
    if not (report.used_gpu or report.ending or attempt.measured_s or age_s > LONGEST_SET_UP_S):
        return
    was_told, attempt.used_gpu = attempt.used_gpu is False, report.used_gpu
    if was_told or not report.used_gpu:
        news = "It has begun to use its GPU." if was_told else _unused(bool(report.ending))
        attempt.job.add_event(about(attempt, news))


def warnings(job: Job) -> list[str]:
    attempt = job.last_attempt
    if attempt and any(part.trespass_mj for part in rows.attached(attempt, "parts")):
        # It found CUDA, so the advice below would mislead.
        return [f"It has used a GPU that it was not given. {TRESPASS_ADVICE}"]
    return [_unused(bool(attempt.ended_at))] if attempt and attempt.used_gpu is False else []


def _unused(has_ended: bool) -> str:
    fact = "It never used its GPU" if has_ended else "It has not used its GPU so far"
    return (
        f"{fact}, so nothing is learnt from its speed. "
        "If it should, check that the program finds CUDA and puts its model there."
    )


def _extend_period(gpu: Gpu, reading: GpuReport, holder_id: int | None, watched_s: float) -> bool:
    """Whether it went on. Use or a new holder ends a period. A missing reading only pauses it."""
    before_mj, gpu.watched_mj = gpu.watched_mj, reading.energy_mj
    is_used = True if holder_id is None and gpu.foreign_processes else _is_used(gpu)
    if is_used or holder_id != gpu.unused_by:
        gpu.unused_by, gpu.unused_s, gpu.unused_mj = holder_id, 0.0, 0
        return False
    if is_used is None or not watched_s or before_mj is None or reading.energy_mj < before_mj:
        return False
    gpu.unused_s += watched_s
    gpu.unused_mj += reading.energy_mj - before_mj
    return True


def _is_used(gpu: Gpu) -> bool | None:
    if gpu.utilization_percent is not None:
        return gpu.utilization_percent > UNUSED_PERCENT
    if gpu.power_w is None:
        return None
    idle_w = gpu.expected_idle_power_w
    return gpu.power_w > idle_w + max(_NEAR_IDLE_W, _NEAR_IDLE_SHARE * idle_w)


def _long_period(gpu: Gpu) -> UnusedTime:
    return (
        UnusedTime(gpu.unused_s, gpu.unused_mj)
        if gpu.unused_s >= SHORTEST_PERIOD_S
        else UnusedTime()
    )
