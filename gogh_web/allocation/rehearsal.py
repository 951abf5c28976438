"""The worker's side of `prospects`: a round that also has the job, and is never carried out."""

import math
from dataclasses import asdict, replace
from datetime import timedelta

from django.core import serializers
from django.utils import timezone

from gogh_web.allocation import policy, snapshots
from gogh_web.allocation.prospects import WORKER_PATIENCE_S, Prospect, Prospects
from gogh_web.catalog import serving
from gogh_web.catalog.models import EstimateRequest
from gogh_web.catalog.profiles import at_input_rate, input_rate_of
from gogh_web.jobs import readiness
from gogh_web.jobs.models import Job
from gogh_web.tasks.leases import Lease
from gogh_web.tasks.models import TaskState
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.decide import decide, no_garbage_collection
from scheduler.allocation.model.plan import HostPolicy, PolicyName, Start
from scheduler.allocation.round.context import RoundContext
from scheduler.catalog import Setting

# Behind a longer queue a job is taken to wait, which spares the solver a large problem.
LONGEST_QUEUE = 200


def answer_requests(lease: Lease) -> None:
    """One at a time, so that the real rounds get their turns."""
    given_up_at = timezone.now() - timedelta(seconds=WORKER_PATIENCE_S)
    EstimateRequest.objects.filter(asked_at__lt=given_up_at - timedelta(minutes=1)).delete()
    waiting = EstimateRequest.objects.filter(answer__isnull=True, asked_at__gt=given_up_at)
    if asked := waiting.order_by("pk").first():
        (stored,) = serializers.deserialize("json", asked.job)
        assert isinstance(stored.object, Job)
        try:
            answer = asdict(_rehearse(stored.object))
        except Exception:
            asked.delete()  # or it would fail again, ahead of every other request
            raise
        waiting.filter(pk=asked.pk).update(answer=answer)
        if waiting.exists():
            TaskState.objects.filter(name=lease.name).update(wanted=True)


@no_garbage_collection()
def _rehearse(supposed: Job) -> Prospects:
    warm, chosen = serving.current(), policy.current().as_core()
    cache, profiles = warm.estimate_cache, warm.row_filter.profiles
    snapshot = snapshots.take(
        timezone.now(), lambda: profiles, readiness.kept_back(), supposed=supposed
    )
    job = next(each for each in snapshot.waiting if each.id == supposed.pk)
    candidates = RoundContext(snapshot, cache, chosen).pricer.of([job])[job]
    start = None
    if len(snapshot.waiting) <= LONGEST_QUEUE:
        starts = decide(snapshot, cache, chosen).starts
        start = next((each for each in starts if each.job_id == job.id), None)

    best: dict[str, PowerCurve] = {}
    for curve in (*candidates.choices, *candidates.curves.values()):
        best.setdefault(curve.shape.gpu_type, curve)
    on_types = {name: _at_best(curve, candidates) for name, curve in best.items()}
    first = next(iter(best), None)
    if start:
        first = start.setting.gpu_type
        on_types[first] = _as_started(start, best[first], cache)
    gpu_types = sorted({gpu.gpu_type for gpu in snapshot.gpus})
    unlimited = cache.estimate([Setting(job.workload, name, job.gpus) for name in gpu_types])
    is_profiled = bool(job.profile and job.profile.by_cores)
    return Prospects(
        list(on_types.values()),
        dict(zip(gpu_types, unlimited, strict=True)),
        chosen_type=None if chosen.name == PolicyName.TYPE_BLIND else first,
        starts_now=start is not None,
        is_profiled=is_profiled or chosen.hosts == HostPolicy.PROPORTIONAL,
    )


def _at_best(curve: PowerCurve, candidates: Candidates) -> Prospect:
    """With the share of a node that it is sure of."""
    gpu_class, limit_w = curve.shape.gpu_class, curve.best.limit_w
    unfed = curve.sweeps[0][curve.points.index(curve.best)]
    input_rate = min(curve.input_rates, default=math.inf)
    most_power_w = limit_w or gpu_class.default_limit_w
    return Prospect(
        gpu_type=gpu_class.gpu_type,
        gpus=curve.shape.gpus,
        power_limit_w=limit_w,
        most_power_w=most_power_w,
        idle_power_w=gpu_class.idle_power_w,
        estimate=at_input_rate(unfed, input_rate, gpu_class.idle_power_w).within(most_power_w),
        is_allowed=curve in candidates.choices,
        shares_gpu=False,
        depends_on_host=curve.is_starved,
        held_back=input_rate < unfed.throughput,
    )


def _as_started(start: Start, curve: PowerCurve, cache: EstimateCache) -> Prospect:
    """A partner may leave, and cores beyond its guaranteed share may go to a later job."""
    setting, gpu_class = start.setting, curve.shape.gpu_class
    (unfed,) = cache.estimate([replace(setting, partner=None)])
    shares = [place.share for place in start.placements]
    input_rate = input_rate_of(curve.jobs[0].needs.profile, unfed.unit, shares, setting.gpus)
    estimate = at_input_rate(unfed, input_rate, gpu_class.idle_power_w)
    lowest = min(estimate.low, start.estimate.low, *curve.input_rates) or estimate.low
    most_power_w = setting.power_limit_w or gpu_class.default_limit_w
    return Prospect(
        gpu_type=setting.gpu_type,
        gpus=setting.gpus,
        power_limit_w=setting.power_limit_w,
        most_power_w=most_power_w,
        idle_power_w=gpu_class.idle_power_w,
        estimate=replace(estimate, low=lowest).within(most_power_w),
        is_allowed=True,
        shares_gpu=start.partner_job_id is not None,
        depends_on_host=curve.is_starved,
        held_back=input_rate < unfed.throughput,
    )
