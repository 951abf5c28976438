"""Writes down what a plan expects, before any of it can be measured."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gogh_web.catalog.models import Forecast
from gogh_web.catalog.profiles import as_fed, feed_of
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.plan import LimitChange, Plan, ShareChange, Start
from scheduler.allocation.snapshot import Gpu, Snapshot
from scheduler.catalog import Setting
from scheduler.estimates import Estimate
from scheduler.hosts.shares import Share


class Runner(NamedTuple):
    """A live attempt, as a plan names it."""

    job_id: int
    replica: int


@dataclass(frozen=True)
class Expectation:
    """`cpus` is given if its host can hold it back. `initial` is not, if that is expected to."""

    runner: Runner
    partner: Runner | None
    power_limit_w: float | None
    cpus: int | None
    estimate: Estimate
    initial: Estimate | None


class _Seat(NamedTuple):
    """Where an attempt is once the plan is carried out. `alone` leaves out its partner."""

    gpu: Gpu
    alone: Setting
    shares: tuple[Share, ...]


def expectations(plan: Plan, snapshot: Snapshot, serving: Serving) -> list[Expectation]:
    """For every setting that the plan leads to: both sides of each pair, and each job alone."""
    if not (plan.starts or plan.limits or plan.shares):
        return []
    seats = _seats(plan, snapshot)
    settings = dict(_new_settings(plan, seats))
    unfed = serving.memo.estimate(list(settings.values()))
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


def _seats(plan: Plan, snapshot: Snapshot) -> dict[Runner, _Seat]:
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    seats = {}
    for job in snapshot.running:
        gpu, spread = gpus[job.gpu_ids[0]], len(job.shares) > 1
        alone = Setting(
            job.workload, gpu.gpu_type, len(job.gpu_ids), spread, None, job.power_limit_w
        )
        seats[Runner(job.id, job.replica)] = _Seat(gpu, alone, job.shares)
    for start in plan.starts:
        seats[Runner(start.job_id, start.replica)] = _Seat(
            gpus[start.placements[0].gpu_ids[0]],
            replace(start.setting, partner=None),
            tuple(place.share for place in start.placements),
        )
    for limit in plan.limits:
        runner = Runner(limit.job_id, limit.replica)
        seats[runner] = seats[runner]._replace(alone=replace(limit.setting, partner=None))
    for change in plan.shares:
        runner = Runner(change.job_id, change.replica)
        seats[runner] = seats[runner]._replace(shares=tuple(p.share for p in change.placements))
    return seats


def _new_settings(
    plan: Plan, seats: Mapping[Runner, _Seat]
) -> Iterator[tuple[tuple[Runner, Runner | None], Setting]]:
    occupants = defaultdict(list)
    for runner, seat in seats.items():
        occupants[seat.gpu.id].append(runner)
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
