"""The worker's side of `prospects`: a round that also has the job, and is never carried out."""

import math
from dataclasses import asdict, replace
from datetime import timedelta
from operator import attrgetter

from django.core import serializers
from django.utils import timezone

from gogh_web.allocation import policy, snapshots
from gogh_web.allocation.prospects import WORKER_PATIENCE_S, Prospect, Prospects
from gogh_web.catalog import serving
from gogh_web.catalog.models import EstimateRequest
from gogh_web.catalog.profiles import at_input_rate, input_rate_of
from gogh_web.jobs.models import Job
from gogh_web.tasks.leases import Lease
from gogh_web.tasks.models import TaskState
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve, PowerPoint, has_speed
from scheduler.allocation.decide import decide, no_garbage_collection
from scheduler.allocation.model.plan import HostPolicy, PolicyName, Start
from scheduler.allocation.round.context import RoundPrices
from scheduler.allocation.state.power_limits import MIN_GAIN
from scheduler.catalog import Setting, Source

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
    snapshot = snapshots.take(timezone.now(), lambda: profiles, supposed).snapshot
    job = next(each for each in snapshot.waiting if each.id == supposed.pk)
    candidates = RoundPrices(snapshot, cache, chosen).pricer.of([job])[job]
    start = None
    if len(snapshot.waiting) <= LONGEST_QUEUE:
        starts = decide(snapshot, cache, chosen).starts
        start = next((each for each in starts if each.job_id == job.id), None)

    best: dict[str, PowerCurve] = {}
    for curve in (*candidates.choices, *candidates.curves.values()):
        best.setdefault(curve.shape.gpu_type, curve)
    first = start.setting.gpu_type if start else next(iter(best), None)
    on_types, later = [], []
    for gpu_type, curve in best.items():
        own = start if gpu_type == first else None
        limit_w = own.setting.power_limit_w if own else curve.best.limit_w
        on_types.append(_prospect(curve, limit_w, own, candidates, cache))
        # Any other limit than its best is the power cap's or a pair's.
        if limit_w == curve.best.limit_w and not on_types[-1].shares_gpu:
            points = _later_points(curve)
            later += [_prospect(curve, point.limit_w, own, candidates, cache) for point in points]
    gpu_types = sorted({gpu.gpu_type for gpu in snapshot.gpus})
    unlimited = cache.estimate([Setting(job.workload, name, job.gpus) for name in gpu_types])
    is_profiled = bool(job.profile and job.profile.by_cores)
    return Prospects(
        on_types,
        later,
        dict(zip(gpu_types, unlimited, strict=True)),
        chosen_type=None if chosen.name == PolicyName.TYPE_BLIND else first,
        starts_now=start is not None,
        is_profiled=is_profiled or chosen.hosts == HostPolicy.PROPORTIONAL,
    )


def _later_points(curve: PowerCurve) -> list[PowerPoint]:
    """Each untried limit whose discount beats the cheapest gets a turn. The cheapest is kept."""
    if curve.jobs[0].at_risk or not has_speed(curve.top.estimates[0]):
        return []
    cheapest = min(curve.usable, key=attrgetter("price"))
    trials = [
        point
        for point in sorted(curve.usable, key=attrgetter("score"))
        if point.estimates[0].source is Source.P2
        and point.score < (1 - MIN_GAIN) * cheapest.price
        and point not in (curve.best, cheapest)
    ]
    stays = not trials and cheapest.price >= (1 - MIN_GAIN) * curve.best.price
    return [] if stays else [*trials, cheapest]


def _prospect(
    curve: PowerCurve,
    limit_w: float | None,
    start: Start | None,
    candidates: Candidates,
    cache: EstimateCache,
) -> Prospect:
    """With the shares of its `start`, or else those that it is sure of."""
    shape, gpu_class = curve.shape, curve.shape.gpu_class
    setting = Setting(candidates.needs.workload, shape.gpu_type, shape.gpus, shape.nodes > 1)
    setting = replace(start.setting if start else setting, partner=None, power_limit_w=limit_w)
    (unfed,) = cache.estimate([setting])
    input_rate = sure_rate = min(curve.input_rates, default=math.inf)
    if start:
        shares = [place.share for place in start.placements]
        input_rate = input_rate_of(candidates.needs.profile, unfed.unit, shares, setting.gpus)
    estimate = at_input_rate(unfed, input_rate, gpu_class.idle_power_w)
    # A partner may leave, and cores beyond its guaranteed share may go to a later job.
    shared = start.estimate if start and start.partner_job_id is not None else None
    lowest = min(estimate.low, sure_rate, shared.low if shared else math.inf)
    most_power_w = limit_w or gpu_class.default_limit_w
    return Prospect(
        gpu_type=shape.gpu_type,
        gpus=setting.gpus,
        power_limit_w=limit_w,
        most_power_w=most_power_w,
        idle_power_w=gpu_class.idle_power_w,
        estimate=replace(estimate, low=lowest).within(most_power_w),
        is_allowed=start is not None or curve in candidates.choices,
        shares_gpu=shared is not None,
        depends_on_host=curve.is_starved,
        held_back=input_rate < unfed.throughput,
    )
