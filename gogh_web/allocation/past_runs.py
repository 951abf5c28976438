"""What earlier runs of the live jobs' commands have shown: their peak memory, and their work."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, Max, Min, Q, QuerySet, When

from gogh_web.allocation.live_jobs import Command
from gogh_web.allocation.prospects import SUPPOSED_ID
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Attempt, Job
from scheduler.allocation.model.snapshot import PastRun
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.gpu_memory import Peak, highest, need_gb
from scheduler.lifecycle import EndReason

_COMMAND_COLUMNS = ("job__workload", "job__command_digest", "task")
_CARD_GB = "parts__claims__gpu__memory_total_gb"


@dataclass(eq=False)
class PastMemory:
    """A command's peak on each size of card, and the largest card on which it first ran out."""

    peaks: list[Peak] = field(default_factory=list)
    outgrew_gb: float = 0.0

    @functools.cached_property
    def smallest_card_gb(self) -> float:
        return min(peak.card_gb for peak in self.peaks)

    @functools.cached_property
    def need_gb(self) -> float | None:
        return need_gb(self.peaks, self.smallest_card_gb)

    @functools.cached_property
    def highest(self) -> Peak | None:
        return highest(self.peaks)


class History:
    """For these rows of live jobs, by command. `latest` is of those that have a time limit.

    An array's tasks may each run another model, unless the user has named their workload.
    """

    def __init__(self, rows: Sequence[Any]) -> None:
        # A job that is only asked about comes last, and no query of the live jobs would find it.
        supposed = [row.command_digest for row in rows[-1:] if row.id == SUPPOSED_ID]
        self.memory = _memory(supposed) if rows else {}
        self.latest = _latest_runs(supposed) if any(row.time_limit_s for row in rows) else {}
        self.smallest_cards_gb = functools.cache(_smallest_cards_gb)


def _memory(supposed: list[str]) -> dict[Command, PastMemory]:
    """Only a run that finished has shown its whole peak."""
    found: dict[Command, PastMemory] = {}
    peaks = [*_live_peaks_gb(), *(_peaks_gb(supposed) if supposed else ())]
    for workload, digest, task, card_gb, peak_gb, outgrew_gb in peaks:
        past = found.setdefault((workload, digest, task), PastMemory())
        # On unified memory, a job can take more than its card has.
        past.peaks.append(Peak(peak_gb, max(card_gb or math.inf, peak_gb)))
        past.outgrew_gb = max(past.outgrew_gb, outgrew_gb or 0.0)
    return found


def _smallest_cards_gb(workload_ids: Collection[int]) -> dict[tuple[int, int], float]:
    """By workload and GPU count, where any job has finished or has worked at a steady speed."""
    has_worked = Q(end_reason=EndReason.COMPLETED) | Q(measured_throughput__gt=0)
    attempts = Attempt.objects.filter(
        has_worked, job__workload__in=workload_ids, peak_gpu_memory_gb__gt=0
    ).exclude(end_reason=EndReason.GPU_OUT_OF_MEMORY)
    found = attempts.order_by().values_list("job__workload", "job__gpus").annotate(Min(_CARD_GB))
    return {(workload, gpus): card_gb for workload, gpus, card_gb in found if card_gb}


def _latest_runs(supposed: list[str]) -> dict[Command, PastRun]:
    runs = {}
    found = [*_live_latest(), *(_latest(supposed) if supposed else ())]
    for workload, digest, task, work, unit, speed, started_at, ended_at in found:
        ran_s = (ended_at - started_at).total_seconds()
        overhead_s = max(0.0, ran_s - work / speed) if speed else 0.0
        runs[workload, digest, task] = PastRun(work, unit == TRAFFIC_UNIT, overhead_s)
    return runs


def _finished(digests: Any) -> Any:
    finished = Attempt.objects.filter(
        end_reason=EndReason.COMPLETED, job__command_digest__in=digests
    )
    task = Case(When(job__workload_named=False, then="job__array_index"))
    return finished.order_by().annotate(task=task)


@Fixed
def _live_peaks_gb() -> QuerySet[Any, Any]:
    return _peaks_gb(Job.objects.live().values("command_digest"))


@Fixed
def _live_latest() -> QuerySet[Any, Any]:
    return _latest(Job.objects.live().exclude(time_limit_s=None).values("command_digest"))


def _peaks_gb(digests: Any) -> QuerySet[Any, Any]:
    finished = _finished(digests).filter(peak_gpu_memory_gb__gt=0)
    return finished.values_list(*_COMMAND_COLUMNS, _CARD_GB).annotate(
        peak_gb=Max("peak_gpu_memory_gb"), outgrew_gb=Max("job__outgrew_gpu_memory_gb")
    )


def _latest(digests: Any) -> QuerySet[Any, Any]:
    finished = _finished(digests).filter(work_done__gt=0, started_at__isnull=False)
    last = finished.values(*_COMMAND_COLUMNS).annotate(last=Max("pk")).values("last")
    figures = ("work_done", "unit", "measured_throughput", "started_at", "ended_at")
    return finished.filter(pk__in=last).values_list(*_COMMAND_COLUMNS, *figures)
