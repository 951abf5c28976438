"""Writes down what a plan expects, before any of it can be measured."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from gogh_web.allocation.locations import AttemptKey, Location, by_gpu
from gogh_web.catalog.models import Forecast
from gogh_web.catalog.profiles import at_input_rate, input_rate_of
from gogh_web.catalog.serving import Serving
from gogh_web.infra.id_lists import among
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import LimitChange, Plan, ShareChange, Start
from scheduler.catalog import Setting
from scheduler.estimates import Estimate


@dataclass(frozen=True)
class Expectation:
    """`cpus` is given if its host could starve it. `initial` is None if that is expected."""

    attempt: AttemptKey
    partner: AttemptKey | None
    power_limit_w: float | None
    cpus: int | None
    estimate: Estimate
    initial: Estimate | None


def expectations(
    plan: Plan, locations: Mapping[AttemptKey, Location], serving: Serving
) -> list[Expectation]:
    """For every setting that the plan leads to: both sides of each pair, and each job alone."""
    if not (plan.starts or plan.limits or plan.shares):
        return []
    settings = dict(_new_settings(plan, locations))
    unlimited = serving.estimate_cache.estimate(list(settings.values()))
    placed = {AttemptKey(each.job_id, each.replica) for each in plan.starts}
    placed.update(AttemptKey(each.job_id, each.replica) for each in plan.limits)
    expected: list[Expectation] = []
    wanting_initial = {}
    for ((attempt, partner), setting), estimate in zip(settings.items(), unlimited, strict=True):
        location = locations[attempt]
        profile = serving.row_filter.profiles.of(setting.workload)
        input_rate = input_rate_of(profile, estimate.unit, location.shares, setting.gpus)
        cpus = location.shares[0].cpus if input_rate < math.inf else None
        is_placed = attempt in placed or partner in placed
        if is_placed and input_rate >= estimate.throughput:
            wanting_initial[len(expected)] = setting
        if is_placed or cpus:
            limited = at_input_rate(estimate, input_rate, location.gpu.idle_power_w)
            limit_w = setting.power_limit_w
            limited = limited.within(limit_w or location.gpu.default_limit_w)
            expected.append(Expectation(attempt, partner, limit_w, cpus, limited, None))
    initial = serving.estimator.estimate_initial(list(wanting_initial.values()))
    for number, estimate in zip(wanting_initial, initial, strict=True):
        expected[number] = replace(expected[number], initial=estimate)
    return expected


@Fixed
def _live_attempts() -> QuerySet[Any, Any]:
    begun = Attempt.objects.filter(job=OuterRef("job"), started_at__isnull=False)
    live = Attempt.objects.filter(ended_at=None).order_by().annotate(has_begun=Exists(begun))
    return live.values_list("job_id", "replica", "id", "has_begun")


def record(expected: Sequence[Expectation], model_id: int | None) -> None:
    """A setting that an attempt has had before keeps its first forecast."""
    if not expected:
        return
    keys = (key for each in expected for key in (each.attempt, each.partner) if key)
    live = _live_attempts(among("job_id", {key.job_id for key in keys}))
    attempt_ids = {AttemptKey(job_id, replica): pk for job_id, replica, pk, _ in live}
    mid_run = {job_id for job_id, _, _, begun in live if begun}
    present = {None, *attempt_ids}  # one may have ended since the plan was checked
    forecasts = [
        _forecast(expectation, attempt_ids, model_id, expectation.attempt.job_id not in mid_run)
        for expectation in expected
        if {expectation.attempt, expectation.partner} <= present
    ]
    Forecast.objects.bulk_create(forecasts, batch_size=1000, ignore_conflicts=True)


def _new_settings(
    plan: Plan, locations: Mapping[AttemptKey, Location]
) -> Iterator[tuple[tuple[AttemptKey, AttemptKey | None], Setting]]:
    occupants = by_gpu(locations)
    changes: list[Start | LimitChange | ShareChange] = [*plan.shares, *plan.starts, *plan.limits]
    for planned in changes:
        attempt = AttemptKey(planned.job_id, planned.replica)
        alone = locations[attempt].alone
        yield (attempt, None), alone
        for partner in occupants[locations[attempt].gpu.id]:
            if partner != attempt:
                other = locations[partner].alone.workload
                yield (attempt, partner), replace(alone, partner=other)
                yield (partner, attempt), replace(alone, workload=other, partner=alone.workload)


def _forecast(
    expected: Expectation,
    attempt_ids: Mapping[AttemptKey, int],
    model_id: int | None,
    before_start: bool,
) -> Forecast:
    estimate, initial = expected.estimate, expected.initial
    is_comparable = initial is not None and initial.unit == estimate.unit
    return Forecast(
        attempt_id=attempt_ids[expected.attempt],
        partner_id=attempt_ids[expected.partner] if expected.partner else None,
        power_limit_w=expected.power_limit_w,
        cpus=expected.cpus,
        model_version_id=model_id,
        before_start=before_start,
        source=estimate.source,
        unit=estimate.unit,
        initial_throughput=initial.throughput if initial and is_comparable else None,
        throughput=estimate.throughput,
        low=estimate.low,
        high=estimate.high,
        power_w=estimate.power_w,
    )
