"""Enters what attempts did into the Catalog, and sets it against what was forecast."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, Q
from django.utils import timezone

from gogh_agent.protocol import AttemptReport, Stretch
from gogh_web.catalog import recognition, store
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.duties import dispatch, roster
from gogh_web.exchange.bounds import plausible
from gogh_web.jobs.models import Attempt, GpuClaim, Part
from gogh_web.jobs.transitions import partners_of
from scheduler.catalog import Source
from scheduler.lifecycle import Room

# Outside these, a figure is a misread log and not a speed.
SLOWEST = 1e-9
FASTEST = 1e12
LONGEST_STRETCH_S = 366 * 86_400
BUSY_PERCENT = 90


def record(part: Part, stretch: Stretch, unit: str, report: AttemptReport) -> None:
    """A probe is a row of the Catalog and no more. The caller saves the attempt."""
    if not SLOWEST < stretch.throughput < FASTEST or not 0 < stretch.duration_s < LONGEST_STRETCH_S:
        return
    attempt = part.attempt
    partner = None
    if stretch.partner:
        partner = Attempt.objects.filter(key=stretch.partner, parts__node=part.node_id).first()
        if partner is None:
            return
    program = recognition.turn_to(attempt, stretch.program)
    seen = _row(part, stretch, unit, report)
    if stretch.probe:
        if seen["cpus"]:
            _enter(attempt, partner, **seen)
        return
    _add_speed(attempt, stretch)
    limit_w, cpus = seen["power_limit_w"], stretch.cpus or part.cpus
    forecasts = attempt.forecasts.filter(
        Q(cpus=cpus) | Q(cpus=None), partner=partner, power_limit_w=limit_w, unit=unit
    )
    forecast = forecasts.order_by(F("cpus").asc(nulls_last=True)).first()
    if attempt.job.service and not _shows_capacity(stretch, forecast):
        return
    attempt.steady_throughput, attempt.steady_partner = stretch.throughput, partner
    attempt.steady_limit_w, attempt.steady_cpus = limit_w, cpus
    entry = _entry(attempt, partner, **seen)
    if partner is None and not attempt.job.service:
        reading = store.observation(entry, {entry.workload_id: attempt.job.workload.as_core()})
        recognition.check(attempt, program, reading)
        entry.workload_id = attempt.job.workload_id
    _save(entry)
    if forecast:
        if stretch.power_w:
            forecast.measured_power_w = _mean(
                forecast.measured_power_w, forecast.measured_s, stretch.power_w, stretch.duration_s
            )
        _add_speed(forecast, stretch)
        forecast.measured_at = forecast.measured_at or timezone.now()
        forecast.job_id, forecast.workload_id = attempt.job_id, attempt.job.workload_id
        forecast.gpu_type = attempt.gpu_type
        forecast.save()


def record_misfit(attempt: Attempt, room: Room, at: datetime) -> None:
    """If the attempt died for lack of GPU memory, its setting is one that does not run."""
    if room == Room.LARGER_GPU:
        _enter(attempt, None, throughput=0, unit=attempt.unit)
    elif room == Room.ALONE:
        for partner in partners_of(attempt, since=at):
            _enter(attempt, partner, throughput=0, unit=attempt.unit)


def _row(part: Part, stretch: Stretch, unit: str, report: AttemptReport) -> dict[str, Any]:
    return {
        "throughput": stretch.throughput,
        "unit": unit,
        "duration_s": stretch.duration_s,
        "power_w": stretch.power_w or None,
        "power_limit_w": stretch.power_limit_w or None,
        "gpu_memory_gb": report.peak_gpu_memory_gb or None,
        "cpus": _own_cores(part, stretch),
        "memory_gb": plausible(stretch.memory_gb) or None,
        "storage_mb_s": plausible(stretch.storage_mb_s) or None,
        "held_memory_gb": part.peak_memory_gb or None,
        "dataset_gb": part.attempt.job.dataset_gb or plausible(report.dataset_gb),
        "read_mb_s": plausible(stretch.read_mb_s),
        "disk_mb_s": plausible(stretch.disk_mb_s),
    }


def _own_cores(part: Part, stretch: Stretch) -> int | None:
    """The cores that it had to itself, or None: a wrong count would bend the profile."""
    node = part.node
    if stretch.cpus or not node.has_older_agent:
        return stretch.cpus or None
    reach = timedelta(seconds=stretch.duration_s + settings.REPORT_INTERVAL_S)
    overlapped = node.crowded_at and node.crowded_at > timezone.now() - reach
    return None if overlapped or part.cores_changed else part.cpus


def _shows_capacity(stretch: Stretch, forecast: Forecast | None) -> bool:
    """A replica that waits for requests shows the demand on it, and not what it could do."""
    is_busy = (stretch.utilization_percent or 0) >= BUSY_PERCENT
    return is_busy or (forecast is not None and stretch.throughput > forecast.throughput)


def _enter(attempt: Attempt, partner: Attempt | None, **seen: Any) -> None:
    _save(_entry(attempt, partner, **seen))


def _save(entry: CatalogEntry) -> None:
    entry.save()
    dispatch.request(roster.REFINE)


def _entry(attempt: Attempt, partner: Attempt | None, **seen: Any) -> CatalogEntry:
    ranks = list(
        GpuClaim.objects.filter(part__attempt=attempt).values_list("part__rank", flat=True)
    )
    return CatalogEntry(
        workload_id=attempt.job.workload_id,
        gpu_type=attempt.gpu_type,
        gpus=len(ranks),
        spread=any(ranks),
        partner_id=partner.job.workload_id if partner else None,
        source=Source.MEASURED,
        attempt=attempt,
        **seen,
    )


def _add_speed(target: Attempt | Forecast, stretch: Stretch) -> None:
    target.measured_throughput = _mean(
        target.measured_throughput, target.measured_s, stretch.throughput, stretch.duration_s
    )
    target.measured_s += stretch.duration_s


def _mean(earlier: float | None, earlier_s: float, latest: float, latest_s: float) -> float:
    if earlier is None:
        return latest
    return (earlier * earlier_s + latest * latest_s) / (earlier_s + latest_s)
