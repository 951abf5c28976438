"""Writes down what a plan expects, before any of it can be measured."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gogh_web.allocation.seats import Runner, Seat, by_gpu
from gogh_web.catalog.models import Forecast
from gogh_web.catalog.profiles import as_fed, feed_of
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.model.plan import LimitChange, Plan, ShareChange, Start
from scheduler.catalog import Setting
from scheduler.estimates import Estimate


@dataclass(frozen=True)
class Expectation:
    """`cpus` is given if its host can hold it back. `initial` is not, if that is expected to."""

    runner: Runner
    partner: Runner | None
    power_limit_w: float | None
    cpus: int | None
    estimate: Estimate
    initial: Estimate | None


def expectations(plan: Plan, seats: Mapping[Runner, Seat], serving: Serving) -> list[Expectation]:
    """For every setting that the plan leads to: both sides of each pair, and each job alone."""
    if not (plan.starts or plan.limits or plan.shares):
        return []
    settings = dict(_new_settings(plan, seats))
    unfed = serving.estimate_cache.estimate(list(settings.values()))
    placed = {Runner(each.job_id, each.replica) for each in plan.starts}
    placed.update(Runner(each.job_id, each.replica) for each in plan.limits)
    expected: list[Expectation] = []
    wanting_initial = {}
    for ((runner, partner), setting), estimate in zip(settings.items(), unfed, strict=True):
        seat = seats[runner]
        profile = serving.screen.profiles.of(setting.workload)
        feed = feed_of(profile, estimate.unit, seat.shares, setting.gpus)
        cpus = seat.shares[0].cpus if feed < math.inf else None
        is_placed = runner in placed or partner in placed
        if is_placed and feed >= estimate.throughput:
            wanting_initial[len(expected)] = setting
        if is_placed or cpus:
            fed = as_fed(estimate, feed, seat.gpu.idle_power_w)
            expected.append(Expectation(runner, partner, setting.power_limit_w, cpus, fed, None))
    initial = serving.estimator.estimate_initial(list(wanting_initial.values()))
    for number, estimate in zip(wanting_initial, initial, strict=True):
        expected[number] = replace(expected[number], initial=estimate)
    return expected


def record(expected: Sequence[Expectation], model_id: int | None) -> None:
    """A setting that an attempt has had before keeps its first forecast."""
    live = Attempt.objects.filter(ended_at=None).values_list("job_id", "replica", "pk")
    attempt_ids = {Runner(job_id, replica): pk for job_id, replica, pk in live}
    present = {None, *attempt_ids}  # one may have ended since the plan was checked
    forecasts = [
        _forecast(expectation, attempt_ids, model_id)
        for expectation in expected
        if {expectation.runner, expectation.partner} <= present
    ]
    Forecast.objects.bulk_create(forecasts, batch_size=1000, ignore_conflicts=True)


def _new_settings(
    plan: Plan, seats: Mapping[Runner, Seat]
) -> Iterator[tuple[tuple[Runner, Runner | None], Setting]]:
    occupants = by_gpu(seats)
    changes: list[Start | LimitChange | ShareChange] = [*plan.shares, *plan.starts, *plan.limits]
    for planned in changes:
        runner = Runner(planned.job_id, planned.replica)
        alone = seats[runner].alone
        yield (runner, None), alone
        for partner in occupants[seats[runner].gpu.id]:
            if partner != runner:
                other = seats[partner].alone.workload
                yield (runner, partner), replace(alone, partner=other)
                yield (partner, runner), replace(alone, workload=other, partner=alone.workload)


def _forecast(
    expected: Expectation, attempt_ids: Mapping[Runner, int], model_id: int | None
) -> Forecast:
    estimate, initial = expected.estimate, expected.initial
    return Forecast(
        attempt_id=attempt_ids[expected.runner],
        partner_id=attempt_ids[expected.partner] if expected.partner else None,
        power_limit_w=expected.power_limit_w,
        cpus=expected.cpus,
        model_version_id=model_id,
        source=estimate.source,
        unit=estimate.unit,
        initial_throughput=initial.throughput
        if initial and initial.unit == estimate.unit
        else None,
        throughput=estimate.throughput,
        low=estimate.low,
        high=estimate.high,
        power_w=estimate.power_w,
    )
