"""Writes down what a plan expects, before any of it can be measured."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gogh_web.catalog.models import Forecast
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.plan import LimitChange, Plan, Start
from scheduler.allocation.snapshot import Snapshot
from scheduler.catalog import Setting
from scheduler.estimates import Estimate


class Runner(NamedTuple):
    """A live attempt, as a plan names it."""

    job_id: int
    replica: int


@dataclass(frozen=True)
class Expectation:
    runner: Runner
    partner: Runner | None
    power_limit_w: float | None
    estimate: Estimate
    initial: Estimate


def expectations(plan: Plan, snapshot: Snapshot, serving: Serving) -> list[Expectation]:
    """For every setting that the plan leads to: both sides of each pair, and each job alone."""
    settings: dict[tuple[Runner, Runner | None], Setting] = {}
    for runner, partner, setting in _new_settings(plan, snapshot):
        settings[runner, None] = replace(setting, partner=None)
        if partner is not None and setting.partner is not None:
            mirrored = replace(setting, workload=setting.partner, partner=setting.workload)
            settings[runner, partner] = setting
            settings.setdefault((partner, runner), mirrored)
    estimates = serving.memo.estimate(list(settings.values()))
    initial = serving.estimator.estimate_initial(list(settings.values()))
    return [
        Expectation(*runners, setting.power_limit_w, *figures)
        for (runners, setting), *figures in zip(settings.items(), estimates, initial, strict=True)
    ]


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
    plan: Plan, snapshot: Snapshot
) -> Iterator[tuple[Runner, Runner | None, Setting]]:
    gpu_of = {Runner(job.id, job.replica): job.gpu_ids[0] for job in snapshot.running}
    for start in plan.starts:
        gpu_of[Runner(start.job_id, start.replica)] = start.placements[0].gpu_ids[0]
    occupants = defaultdict(list)
    for runner, gpu_id in gpu_of.items():
        occupants[gpu_id].append(runner)
    changes: list[Start | LimitChange] = [*plan.starts, *plan.limits]
    for planned in changes:
        runner = Runner(planned.job_id, planned.replica)
        others = (other for other in occupants[gpu_of[runner]] if other != runner)
        yield runner, next(others, None), planned.setting


def _forecast(
    expected: Expectation, attempt_ids: Mapping[Runner, int], model_id: int | None
) -> Forecast:
    estimate, initial = expected.estimate, expected.initial
    return Forecast(
        attempt_id=attempt_ids[expected.runner],
        partner_id=attempt_ids[expected.partner] if expected.partner else None,
        power_limit_w=expected.power_limit_w,
        model_version_id=model_id,
        source=estimate.source,
        unit=estimate.unit,
        initial_throughput=initial.throughput if initial.unit == estimate.unit else None,
        throughput=estimate.throughput,
        low=estimate.low,
        high=estimate.high,
        power_w=estimate.power_w,
    )
