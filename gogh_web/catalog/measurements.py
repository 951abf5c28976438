"""Enters what attempts did into the Catalog, and sets it against what was forecast."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from gogh_common.protocol import AttemptReport, SpeedSample
from gogh_web.catalog import bars, counters, recognition, series, store
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.infra import rows
from gogh_web.infra.report_bounds import plausible
from gogh_web.jobs.models import Attempt, GpuClaim, Part, ProgramRun
from gogh_web.jobs.transitions import partners_of
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.lifecycle import Remedy

# Outside these, a figure is a misread log and not a speed.
SLOWEST = 1e-9
FASTEST = 1e12
LONGEST_SPEED_SAMPLE_S = 366 * 86_400
BUSY_PERCENT = 90
# Utilisation is read in whole percents, so under this it was mostly 0.
IDLE_PERCENT = 0.5
# Traffic that is steady for this long is a job's work, and can show that its label is wrong.
SURELY_SILENT_S = 40.0


def record(part: Part, speed_sample: SpeedSample, unit: str, report: AttemptReport) -> None:
    """A probe is a row of the Catalog and no more. The caller saves the attempt."""
    if (
        not SLOWEST < speed_sample.throughput < FASTEST
        or not 0 < speed_sample.duration_s < LONGEST_SPEED_SAMPLE_S
    ):
        return
    if speed_sample.series in report.withdrawn_series:
        return
    attempt, partner = part.attempt, None
    if speed_sample.partner:
        partner = Attempt.objects.filter(key=speed_sample.partner, parts__node=part.node_id).first()
        if partner is None:
            return
    series.add(attempt, speed_sample.series, unit, None if speed_sample.probe else speed_sample)
    if not attempt.gpu_type or _left_gpu_idle(speed_sample, report):
        return
    rows.attach(rows.attach([attempt.job], "workload"), "project")
    program = recognition.turn_to(attempt, speed_sample.program)
    seen = _row(part, speed_sample, unit, report)
    may_enter = unit != TRAFFIC_UNIT or not counters.has_other_unit(attempt.job.workload)
    if speed_sample.probe:
        if seen["cpus"] and may_enter:
            _enter(attempt, partner, **seen)
        return
    limit_w, cpus = seen["power_limit_w"], speed_sample.cpus or part.cpus
    forecasts = {
        each.cpus: each
        for each in rows.select(Forecast, [attempt.pk], "attempt_id")
        if (each.partner_id, each.power_limit_w, each.unit)
        == (partner and partner.pk, limit_w, unit)
    }
    forecast = forecasts.get(cpus) or forecasts.get(None)
    if attempt.job.service and not _shows_capacity(speed_sample, forecast):
        return
    if unit == attempt.unit:
        attempt.steady_throughput, attempt.steady_partner = speed_sample.throughput, partner
        attempt.steady_limit_w, attempt.steady_cpus = limit_w, cpus
        counters.note_clock(attempt, speed_sample)
    if may_enter or speed_sample.duration_s >= SURELY_SILENT_S:
        _enter_as_recognised(attempt, program, _entry(attempt, partner, **seen))
    if forecast:
        _add_to_forecast(forecast, attempt, speed_sample)


def record_does_not_fit(attempt: Attempt, remedy: Remedy, at: datetime) -> None:
    """If the attempt died for lack of GPU memory, its setting is one that does not run."""
    if remedy == Remedy.LARGER_GPU and bars.is_sound(attempt, at):
        _enter(attempt, None, throughput=0, unit=attempt.unit)
        bars.announce(attempt)
    elif remedy == Remedy.ALONE:
        for partner in partners_of(attempt, since=at):
            _enter(attempt, partner, throughput=0, unit=attempt.unit)


def _left_gpu_idle(speed_sample: SpeedSample, report: AttemptReport) -> bool:
    """Its speed then says nothing of the GPU."""
    percent = speed_sample.utilization_percent
    return report.used_gpu is False or (percent is not None and percent < IDLE_PERCENT)


def _enter_as_recognised(attempt: Attempt, program: ProgramRun | None, entry: CatalogEntry) -> None:
    job = attempt.job
    if entry.partner_id is None and not job.service:
        reading = store.observation(entry, {entry.workload_id: job.workload.as_core()})
        recognition.check(attempt, program, reading)
    entry.workload_id = job.workload_id
    if entry.unit != TRAFFIC_UNIT or not counters.has_other_unit(job.workload):
        _save(entry)


def _row(part: Part, speed_sample: SpeedSample, unit: str, report: AttemptReport) -> dict[str, Any]:
    return {
        "throughput": speed_sample.throughput,
        "unit": unit,
        "source": Source.COUNTERS if unit == TRAFFIC_UNIT else Source.MEASURED,
        "series": speed_sample.series,
        "duration_s": speed_sample.duration_s,
        "power_w": speed_sample.power_w or None,
        "power_limit_w": speed_sample.power_limit_w or None,
        "gpu_memory_gb": report.peak_gpu_memory_gb or None,
        "cpus": speed_sample.cpus or None,
        "memory_gb": plausible(speed_sample.memory_gb) or None,
        "storage_mb_s": plausible(speed_sample.storage_mb_s) or None,
        "held_memory_gb": part.peak_memory_gb or None,
        "dataset_gb": part.attempt.job.dataset_gb or plausible(report.dataset_gb),
        "read_mb_s": plausible(speed_sample.read_mb_s),
        "disk_mb_s": plausible(speed_sample.disk_mb_s),
        "traffic_gb_s": plausible(speed_sample.traffic_gb_s) or None,
        "sm_clock_mhz": plausible(speed_sample.sm_clock_mhz) or None,
    }


def _shows_capacity(speed_sample: SpeedSample, forecast: Forecast | None) -> bool:
    """A replica that waits for requests shows the demand on it, and not what it could do."""
    is_busy = (speed_sample.utilization_percent or 0) >= BUSY_PERCENT
    return is_busy or (forecast is not None and speed_sample.throughput > forecast.throughput)


def _enter(attempt: Attempt, partner: Attempt | None, **seen: Any) -> None:
    _save(_entry(attempt, partner, **seen))


def _save(entry: CatalogEntry) -> None:
    rows.insert([entry])
    dispatch.request(registry.REFINE)


def _entry(
    attempt: Attempt,
    partner: Attempt | None,
    source: Source = Source.MEASURED,
    traffic_gb_s: float | None = None,
    **seen: Any,
) -> CatalogEntry:
    """`traffic_gb_s` is one GPU's, and a row has that of them all."""
    ranks = [rank for (rank,) in _ranks_of_gpus(attempt.pk)]
    return CatalogEntry(
        workload_id=attempt.job.workload_id,
        gpu_type=attempt.gpu_type,
        gpus=len(ranks),
        spread=any(ranks),
        partner_id=partner.job.workload_id if partner else None,
        source=source,
        traffic_gb_s=traffic_gb_s and traffic_gb_s * len(ranks),
        attempt=attempt,
        **seen,
    )


@rows.prepared
def _ranks_of_gpus(attempt_id: int) -> QuerySet[GpuClaim, tuple[int]]:
    return GpuClaim.objects.filter(part__attempt=attempt_id).values_list("part__rank")


def _add_to_forecast(forecast: Forecast, attempt: Attempt, speed_sample: SpeedSample) -> None:
    edits = rows.Edits()
    edits.watch([forecast])
    if forecast.series not in (None, speed_sample.series):
        forecast.measured_s, forecast.measured_power_w = 0.0, None
    earlier_s, latest_s = forecast.measured_s, speed_sample.duration_s
    if speed_sample.power_w:
        forecast.measured_power_w = series.mean(
            forecast.measured_power_w, earlier_s, speed_sample.power_w, latest_s
        )
    forecast.measured_throughput = series.mean(
        forecast.measured_throughput, earlier_s, speed_sample.throughput, latest_s
    )
    forecast.series, forecast.measured_s = speed_sample.series, earlier_s + latest_s
    forecast.measured_at = forecast.measured_at or timezone.now()
    forecast.job_id, forecast.workload_id = attempt.job_id, attempt.job.workload_id
    forecast.gpu_type = attempt.gpu_type
    edits.save()
