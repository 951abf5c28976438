"""Writes down what a plan expects, before any of it can be measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gogh_web.catalog.models import Forecast
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.plan import Start
from scheduler.catalog import Setting
from scheduler.estimates import Estimate


@dataclass(frozen=True)
class Expectation:
    job_id: int
    partner_job_id: int | None
    estimate: Estimate
    initial: Estimate


def expectations(starts: Sequence[Start], serving: Serving) -> list[Expectation]:
    """For every setting that the starts lead to: each job alone, and both sides of each pair."""
    settings: dict[tuple[int, int | None], Setting] = {}
    for start in starts:
        setting = start.setting
        settings[start.job_id, None] = replace(setting, partner=None)
        if start.partner_job_id is not None and setting.partner is not None:
            mirrored = replace(setting, workload=setting.partner, partner=setting.workload)
            settings[start.job_id, start.partner_job_id] = setting
            settings[start.partner_job_id, start.job_id] = mirrored
    estimates = serving.estimator.estimate(list(settings.values()))
    initial = serving.estimator.estimate_initial(list(settings.values()))
    return [
        Expectation(*jobs, *figures)
        for jobs, *figures in zip(settings, estimates, initial, strict=True)
    ]


def record(expected: Sequence[Expectation], model_id: int | None) -> None:
    attempt_ids = dict(Attempt.objects.filter(ended_at=None).values_list("job_id", "pk"))
    present = {None, *attempt_ids}  # a partner may have ended since the plan was checked
    Forecast.objects.bulk_create(
        _forecast(expectation, attempt_ids, model_id)
        for expectation in expected
        if {expectation.job_id, expectation.partner_job_id} <= present
    )


def _forecast(expected: Expectation, attempt_ids: dict[int, int], model_id: int | None) -> Forecast:
    estimate, initial = expected.estimate, expected.initial
    return Forecast(
        attempt_id=attempt_ids[expected.job_id],
        partner_id=attempt_ids[expected.partner_job_id] if expected.partner_job_id else None,
        model_version_id=model_id,
        source=estimate.source,
        unit=estimate.unit,
        initial_throughput=initial.throughput if initial.unit == estimate.unit else None,
        throughput=estimate.throughput,
        low=estimate.low,
        high=estimate.high,
        power_w=estimate.power_w,
    )
