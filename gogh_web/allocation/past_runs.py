"""What earlier runs of the live jobs' commands have shown: their peak memory, and their work."""

from typing import Any

from django.db.models import Case, Max, QuerySet, When

from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Attempt, Job, JobQuerySet
from scheduler.allocation.model.snapshot import PastRun
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.lifecycle import EndReason

Command = tuple[int, str, int | None]
_COMMAND_COLUMNS = ("job__workload", "job__command_digest", "task")


def command_of(row: Any) -> Command:
    """An array's tasks may each run another model, unless the user has named their workload."""
    return row.workload_id, row.command_digest, None if row.workload_named else row.array_index


def peaks_gb() -> dict[Command, float]:
    """Only a run that finished has shown its whole peak."""
    return {(workload, digest, task): peak_gb for workload, digest, task, peak_gb in _peaks_gb()}


def latest() -> dict[Command, PastRun]:
    """Of the jobs that have a time limit."""
    runs = {}
    for workload, digest, task, work, unit, speed, started_at, ended_at in _latest():
        ran_s = (ended_at - started_at).total_seconds()
        overhead_s = max(0.0, ran_s - work / speed) if speed else 0.0
        runs[workload, digest, task] = PastRun(work, unit == TRAFFIC_UNIT, overhead_s)
    return runs


def _finished(like: JobQuerySet) -> Any:
    finished = Attempt.objects.filter(
        end_reason=EndReason.COMPLETED, job__command_digest__in=like.values("command_digest")
    )
    task = Case(When(job__workload_named=False, then="job__array_index"))
    return finished.order_by().annotate(task=task)


@Fixed
def _peaks_gb() -> QuerySet[Any, Any]:
    finished = _finished(Job.objects.live()).filter(peak_gpu_memory_gb__gt=0)
    return finished.values_list(*_COMMAND_COLUMNS).annotate(peak_gb=Max("peak_gpu_memory_gb"))


@Fixed
def _latest() -> QuerySet[Any, Any]:
    finished = _finished(Job.objects.live().exclude(time_limit_s=None))
    finished = finished.filter(work_done__gt=0, started_at__isnull=False)
    last = finished.values(*_COMMAND_COLUMNS).annotate(last=Max("pk")).values("last")
    figures = ("work_done", "unit", "measured_throughput", "started_at", "ended_at")
    return finished.filter(pk__in=last).values_list(*_COMMAND_COLUMNS, *figures)
