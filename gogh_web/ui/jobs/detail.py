"""One job's page."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_safe

from gogh_common.job_options import details, table, values
from gogh_web.accounts.models import User
from gogh_web.catalog import job_profile
from gogh_web.catalog.models import Forecast
from gogh_web.energy import reports
from gogh_web.energy.waste import unused_gpus
from gogh_web.jobs import idleness, transitions, usage
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Attempt, Job, new_key
from gogh_web.operations import selection
from gogh_web.ui.context import viewer_of
from gogh_web.ui.jobs import outlook, profile_plots, usage_plots
from gogh_web.ui.parts.occupants import Occupant, occupants
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.templatetags.quantities import clock
from scheduler.formats.numbers import typed_form
from scheduler.lifecycle import Holder, JobState

MOST_EVENTS = 100
MOST_ATTEMPTS = 50
MOST_FORECASTS = 30
MOST_AWAITED = 20
SOON_S = 12 * 3600
LOG_TAIL_BYTES = 256 * 1024


@dataclass(frozen=True)
class Comparison:
    """A forecast beside its outcome. `partner` is None for the time alone."""

    attempt: Attempt
    forecast: Forecast
    partner: Occupant | None

    @property
    def error(self) -> float | None:
        measured = self.forecast.measured_throughput
        return abs(self.forecast.throughput - measured) / measured if measured else None


@dataclass(frozen=True)
class LogStart:
    attempt: int
    rank: int
    offset: int
    expired_at: datetime | None = None


@require_safe
def page(request: HttpRequest, job_id: int) -> HttpResponse:
    viewer = viewer_of(request)
    job = get_object_or_404(Job.objects.visible_to(viewer).with_details(), pk=job_id)
    is_owner = job.user_id == viewer.pk
    stored = job.stored_variables
    shows_values = is_owner and request.GET.get("environment") == "true"
    comparisons = _comparisons(viewer, job)
    forecast = _latest_forecast(job, comparisons)
    progress = outlook.of(job, forecast)
    profile = job_profile.describe(job, viewer) if job.gpus else None
    runs = job.replicas or filter(None, [job.last_attempt])
    parts = [part for run in runs for part in run.parts.all()]
    array_states = selection.array_statuses([job]).get(job.array_id or 0, {})
    context = {
        "job": job,
        "attempt": job.last_attempt,
        "attempts": list(job.attempts.all())[-MOST_ATTEMPTS:],
        "progress": progress,
        "is_late": outlook.is_late(job, progress),
        "end_format": "H:i" if (progress.left_s or 0) < SOON_S else "j M, H:i",
        "forecast": forecast,
        **_energy(job),
        **_usage(job),
        "profile": profile,
        "parts": parts[:MOST_ATTEMPTS],
        "profile_figures": profile and profile_plots.figures(profile, parts[0] if parts else None),
        "comparisons": comparisons,
        "environment": sorted((stored if shows_values else dict.fromkeys(stored)).items()),
        "options": list(details.rows(_asked_for(job))),
        "spread": details.spread(job.min_nodes, job.max_nodes),
        "shows_values": shows_values,
        "may_erase": job.is_final and job.may_be_changed_by(viewer),
        "retention_days": settings.ENVIRONMENT_RETENTION_DAYS,
        "typed_limit": values.typed_duration(job.time_limit_s) if job.time_limit_s else "",
        "typed_rate": typed_form(job.required_rate) if job.required_rate else "",
        "split_modelled": any(
            forecast.partner_id for run in job.attempts.all() for forecast in run.forecasts.all()
        ),
        "events": list(job.events.order_by("-pk")[:MOST_EVENTS])[::-1],
        "may_change": not job.is_final and job.may_be_changed_by(viewer),
        "may_requeue": _may_requeue(viewer, job),
        "may_release": job.held_by == Holder.OWNER or bool(job.held_by and viewer.is_superuser),
        "resubmission_key": new_key() if is_owner else "",
        "warnings": [
            *filter(None, (idleness.notice(run) for run in job.attempts.all() if not run.ended_at)),
            *unused_gpus.warnings(job),
            *(outbox.warnings(job) if is_owner and not job.is_final else []),
        ],
        "array_states": array_states,
        "task_count": sum(array_states.values()),
        "awaited": _awaited(viewer, job),
        "shows_log": job.shows_log_to(viewer),
        "may_enter": is_owner and job.state == JobState.RUNNING,
        "log": _log_start(job, request.GET.get("attempt", ""), request.GET.get("rank", "")),
    }
    response = render(request, "jobs/detail.html", context)
    if shows_values:
        add_never_cache_headers(response)
    return response


def _may_requeue(viewer: User, job: Job) -> bool:
    is_waiting = job.state == JobState.QUEUED
    return job.may_be_changed_by(viewer) and not (is_waiting or transitions.requeue_obstacle(job))


def _asked_for(job: Job) -> dict[str, object]:
    """Its options, under the API's names."""
    names = (*table.BY_FIELD, "retries_used", "time_given_back_s")
    return {name: getattr(job, name, None) for name in names} | {
        "array": job.array and job.array.text,
        "dependency": job.dependency and job.dependency.text,
        "deadline": job.deadline and clock(job.deadline),
        "begin": job.begin and clock(job.begin),
        "checkpoint_directory": job.checkpoint_path,
    }


def _awaited(viewer: User, job: Job) -> list[Job]:
    """The jobs and arrays that its dependency names, as far as the viewer may see them."""
    if job.dependency is None:
        return []
    named = Job.objects.visible_to(viewer).filter(pk__in=job.dependency.targets.values("pk"))
    return list(named.order_by("pk")[:MOST_AWAITED])


def _latest_forecast(job: Job, comparisons: list[Comparison]) -> Forecast | None:
    latest = [row.forecast for row in comparisons if row.attempt == job.last_attempt]
    return max(latest, key=lambda forecast: forecast.pk, default=None)


def _energy(job: Job) -> dict[str, object]:
    if job.last_attempt is None or not job.gpus:
        return {}
    colour = Palette.load().colour(job.last_attempt.gpu_type)
    return {
        "bill": reports.job_bill(job),
        "power_figure": usage_plots.power_figure(reports.job_power(job), colour),
    }


def _usage(job: Job) -> dict[str, object]:
    if job.last_attempt is None:
        return {}
    seen = usage.describe(job)
    return {
        "usage_plots": usage_plots.figures(seen),
        "throttled": usage_plots.throttled_shares(seen),
    }


def _comparisons(viewer: User, job: Job) -> list[Comparison]:
    """It leaves out a forecast whose power limit or cores changed before it could be measured."""
    forecasts = [
        (run, forecast)
        for run in job.attempts.all()
        for forecast in run.forecasts.all()
        if forecast.measured_at or _still_holds(forecast, run)
    ][-MOST_FORECASTS:]
    partners = occupants(viewer, (row.partner.job_id for _, row in forecasts if row.partner))
    return [
        Comparison(run, forecast, partners[forecast.partner.job_id] if forecast.partner else None)
        for run, forecast in forecasts
    ]


def _still_holds(forecast: Forecast, attempt: Attempt) -> bool:
    same_cores = forecast.cpus in (None, attempt.parts.all()[0].cpus)
    return same_cores and forecast.power_limit_w == attempt.power_limit_w


def _log_start(job: Job, number: str, rank: str) -> LogStart:
    """The tail of the attempt and part that were asked for, by default `last_attempt`'s first."""
    by_number = {str(attempt.number): attempt for attempt in job.attempts.all()}
    attempt = by_number.get(number, job.last_attempt)
    if attempt is None:
        return LogStart(1, 0, 0)
    by_rank = {str(part.rank): part for part in attempt.parts.all()}
    part = by_rank.get(rank, by_rank["0"])
    offset = max(0, part.log_end - LOG_TAIL_BYTES)
    return LogStart(attempt.number, part.rank, offset, part.log_expired_at)
