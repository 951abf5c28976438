"""Enters what attempts did into the Catalog, and sets it against what was forecast."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from gogh_agent.protocol import Stretch
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.duties import dispatch, roster
from gogh_web.jobs.models import Attempt, Part
from gogh_web.jobs.transitions import partners_of
from scheduler.catalog import Source
from scheduler.lifecycle import Room

# Outside these, a figure is a misread log and not a speed.
SLOWEST = 1e-9
FASTEST = 1e12
LONGEST_STRETCH_S = 366 * 86_400
BUSY_PERCENT = 90


def record(part: Part, stretch: Stretch, unit: str, peak_gpu_memory_gb: float | None) -> None:
    if not SLOWEST < stretch.throughput < FASTEST or not 0 < stretch.duration_s < LONGEST_STRETCH_S:
        return
    attempt = part.attempt
    partner = None
    if stretch.partner:
        partner = Attempt.objects.filter(key=stretch.partner, parts__node=part.node_id).first()
        if partner is None:
            return
    _add_speed(attempt, stretch)
    attempt.save(update_fields=["measured_throughput", "measured_s"])
    limit_w = stretch.power_limit_w or None
    forecast = attempt.forecasts.filter(partner=partner, power_limit_w=limit_w, unit=unit).first()
    if attempt.job.service and not _shows_capacity(stretch, forecast):
        return
    Attempt.objects.filter(pk=attempt.pk).update(
        steady_throughput=stretch.throughput, steady_partner=partner, steady_limit_w=limit_w
    )
    _enter(
        attempt,
        partner,
        throughput=stretch.throughput,
        unit=unit,
        power_w=stretch.power_w or None,
        power_limit_w=limit_w,
        gpu_memory_gb=peak_gpu_memory_gb or None,
        cpus=part.cpus,
        duration_s=stretch.duration_s,
    )
    if forecast:
        if stretch.power_w:
            forecast.measured_power_w = _mean(
                forecast.measured_power_w, forecast.measured_s, stretch.power_w, stretch.duration_s
            )
        _add_speed(forecast, stretch)
        forecast.measured_at = forecast.measured_at or timezone.now()
        forecast.save()


def record_misfit(attempt: Attempt, room: Room, at: datetime) -> None:
    """The attempt died for lack of GPU memory, so its setting is one that does not run."""
    if room == Room.LARGER_GPU:
        _enter(attempt, None, throughput=0, unit=attempt.unit)
        return
    for partner in partners_of(attempt, since=at):
        _enter(attempt, partner, throughput=0, unit=attempt.unit)


def _shows_capacity(stretch: Stretch, forecast: Forecast | None) -> bool:
    """A replica that waits for requests shows the demand on it, and not what it could do."""
    is_busy = (stretch.utilization_percent or 0) >= BUSY_PERCENT
    return is_busy or (forecast is not None and stretch.throughput > forecast.throughput)


def _enter(attempt: Attempt, partner: Attempt | None, **seen: Any) -> None:
    CatalogEntry.objects.create(
        workload_id=attempt.job.workload_id,
        gpu_type=attempt.gpu_type,
        gpus=len(attempt.claims),
        spread=attempt.parts.count() > 1,
        partner_id=partner.job.workload_id if partner else None,
        source=Source.MEASURED,
        attempt=attempt,
        **seen,
    )
    dispatch.request(roster.REFINE)


def _add_speed(target: Attempt | Forecast, stretch: Stretch) -> None:
    target.measured_throughput = _mean(
        target.measured_throughput, target.measured_s, stretch.throughput, stretch.duration_s
    )
    target.measured_s += stretch.duration_s


def _mean(earlier: float | None, earlier_s: float, latest: float, latest_s: float) -> float:
    if earlier is None:
        return latest
    return (earlier * earlier_s + latest * latest_s) / (earlier_s + latest_s)
