"""The site's ended jobs, as a trace."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, F, QuerySet

from gogh_web.catalog.store import core_workloads
from gogh_web.jobs.models import Attempt
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimates import Estimate
from scheduler.formats.traces import TraceJob


@dataclass(frozen=True)
class History:
    """The work of `timed` of the jobs is their running time at an estimated speed."""

    jobs: list[TraceJob]
    timed: int


def attempts(days: float, until: datetime) -> QuerySet[Attempt]:
    """The runs of the GPU jobs that were submitted in those days and had ended by then."""
    return Attempt.objects.filter(
        job__service=False,
        job__gpus__gt=0,
        job__submitted_at__gte=until - timedelta(days=days),
        job__ended_at__lte=until,
        ended_at__gt=F("started_at"),
    )


def latest_units(rows: Iterable[Observation]) -> dict[Workload, str]:
    return {row.setting.workload: row.unit for row in rows if row.throughput}


def read(
    days: float,
    until: datetime,
    rows: Sequence[Observation],
    estimate: Callable[[Sequence[Setting]], list[Estimate]],
) -> History:
    """Each job's work is in the unit that `rows` count its workload in."""
    runs_of = _runs_by_job(days, until)
    workloads = core_workloads({runs[0].workload_id for runs in runs_of})
    units = latest_units(rows)

    def setting_of(run: Any) -> Setting:
        return Setting(workloads[run.workload_id], run.gpu_type, run.gpus, run.nodes > 1)

    counted = [_counted_work(runs, workloads[runs[0].workload_id], units) for runs in runs_of]
    uncounted = (runs for runs, work in zip(runs_of, counted, strict=True) if not work)
    settings = list(dict.fromkeys(setting_of(run) for runs in uncounted for run in runs))
    answers = estimate(settings) if settings else []
    speeds = {setting: answer.throughput for setting, answer in zip(settings, answers, strict=True)}

    jobs, timed = [], 0
    for runs, count in zip(runs_of, counted, strict=True):
        work = count or sum(
            (run.ended_at - run.started_at).total_seconds() * speeds[setting_of(run)]
            for run in runs
        )
        if not work:  # it never got going, on a GPU that it is known not to fit
            continue
        last = runs[-1]
        timed += not count
        jobs.append(
            TraceJob(
                arrival_s=(last.submitted_at - runs_of[0][0].submitted_at).total_seconds(),
                workload=workloads[last.workload_id],
                gpus=last.gpus,
                work=work,
                user=last.username,
                priority=last.priority,
            )
        )
    return History(jobs, timed)


def _runs_by_job(days: float, until: datetime) -> list[list[Any]]:
    """In the order of submission."""
    runs: Any = attempts(days, until).annotate(
        gpus=Count("parts__claims"),
        nodes=Count("parts", distinct=True),
        workload_id=F("job__workload"),
        submitted_at=F("job__submitted_at"),
        username=F("job__user__username"),
        priority=F("job__priority"),
    )
    columns = (
        *("pk", "job_id", "workload_id", "submitted_at", "username", "priority", "gpu_type"),
        *("gpus", "nodes", "started_at", "ended_at", "work_done", "unit"),
    )
    ordered = runs.filter(gpus__gt=0).order_by("submitted_at", "job_id", "number")
    by_job = defaultdict(list)
    for run in ordered.values_list(*columns, named=True):
        by_job[run.job_id].append(run)
    return list(by_job.values())


def _counted_work(runs: Sequence[Any], workload: Workload, units: Mapping[Workload, str]) -> float:
    """A count is worth nothing without a speed in its unit. Each one is from the job's start."""
    unit = units.get(workload) or units.get(workload.site_wide)
    return max((run.work_done or 0.0 for run in runs if run.unit == unit), default=0.0)
