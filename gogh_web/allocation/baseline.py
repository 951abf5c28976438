"""Keeps each live attempt's `default_energy_factor`, from which the ledger works out the saving.

Default placement runs a job alone, at the default power limit, on as many GPUs of a class drawn at
random from those that it may use. Every round looks at every attempt, since a partner leaves and a
speed is first measured without any plan. The estimate cache makes that a look-up.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.db import connection

from gogh_web.allocation.locations import AttemptKey, Location, by_gpu
from gogh_web.catalog.profiles import input_rate_of
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.common.hardware import GpuClass, Hardware, Shape
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.catalog import Setting, Workload
from scheduler.eligibility import Exclusion
from scheduler.estimates import Estimate
from scheduler.hosts.profile import starved

# A smaller change is the estimates' noise, and not worth a write.
TOLERANCE = 0.01
_LIKELY_TO_RUN = 0.5
_CACHE_KEY = "baseline"

_Counts = Mapping[GpuClass, int]


class _Case(NamedTuple):
    job: Job
    location: Location
    partner: Workload | None

    @property
    def key(self) -> tuple[object, ...]:
        """With its workload and the cluster's GPU classes, all that decides its `_Draw`."""
        job, (gpu, alone, shares), partner = self
        memory = job.gpu_memory_gb, job.outgrew_gpu_memory_gb
        allowed = job.gpu_types, job.pools, job.min_nodes, job.max_nodes, memory
        return allowed, gpu.gpu_type, alone.gpus, alone.power_limit_w, shares, partner


class _Draw(NamedTuple):
    """One of an attempt's GPUs, and what default placement would draw for work at that pace."""

    power_w: float
    default_w: float


def changed(
    locations: Mapping[AttemptKey, Location], snapshot: Snapshot, serving: Serving
) -> dict[AttemptKey, float | None]:
    """The factors that differ from those stored."""
    if not locations:
        return {}
    live = Attempt.objects.filter(ended_at=None).order_by()
    rows = live.values_list("job_id", "replica", "default_energy_factor")
    stored = {(job_id, replica): factor for job_id, replica, factor in rows}
    return {
        attempt: factor
        for attempt, factor in factors(locations, snapshot, serving).items()
        if not math.isclose(factor or 0.0, stored.get(attempt) or 0.0, rel_tol=TOLERANCE)
    }


def store(new_factors: Mapping[AttemptKey, float | None]) -> None:
    """The jobs must be locked. `bulk_update` would take longer than the rest of a large round."""
    if new_factors:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {Attempt._meta.db_table} SET default_energy_factor = %s"
                " WHERE job_id = %s AND replica = %s AND ended_at IS NULL",
                [(factor, *attempt) for attempt, factor in new_factors.items()],
            )


def factors(
    locations: Mapping[AttemptKey, Location], snapshot: Snapshot, serving: Serving
) -> dict[AttemptKey, float | None]:
    """Partners get one factor, so that their sum holds however the ledger splits their GPU."""
    jobs = {job.id: job for job in (*snapshot.waiting, *snapshot.running)}
    groups = by_gpu(locations).values()
    cases = {}
    for group in groups:
        for attempt, other in zip(group, reversed(group), strict=True):
            partner = locations[other].alone.workload if other != attempt else None
            cases[attempt] = _Case(jobs[attempt.job_id], locations[attempt], partner)
    draws = dict(zip(cases, _remembered(list(cases.values()), snapshot, serving), strict=True))

    found: dict[AttemptKey, float | None] = dict.fromkeys(locations)
    for group in groups:
        if known := {attempt: draw for attempt in group if (draw := draws[attempt])}:
            their_w = max(draw.power_w for draw in known.values()) * len(known) / len(group)
            default_w = sum(draw.default_w for draw in known.values())
            found.update(dict.fromkeys(known, default_w / their_w))
    return found


def _remembered(cases: Sequence[_Case], snapshot: Snapshot, serving: Serving) -> list[_Draw | None]:
    """Cached with each workload's estimates, and dropped when those change."""
    estimate_cache = serving.estimate_cache
    hardware = estimate_cache.begin_round(snapshot)
    counts = {
        gpu_class: sum(map(len, hardware.gpus_by_class[gpu_class].values())) - closed.total()
        for gpu_class, closed in hardware.unavailability.items()
    }
    token = estimate_cache.token((hardware.signature, tuple(counts.values())))
    places, missing = [], {}
    for case in cases:
        entries, key = estimate_cache.entries(case.job.workload), case.key
        if entries.get(_CACHE_KEY, (None,))[0] is not token:
            entries[_CACHE_KEY] = token, {}
        kept = entries[_CACHE_KEY][1]
        places.append((kept, key))
        if key not in kept:
            missing[case.job.workload, key] = kept, case
    draws = _draws([case for _, case in missing.values()], hardware, counts, serving)
    for ((_, key), (kept, _)), draw in zip(missing.items(), draws, strict=True):
        kept[key] = draw
    return [kept[key] for kept, key in places]


def _draws(
    cases: Sequence[_Case], hardware: Hardware, counts: _Counts, serving: Serving
) -> Iterator[_Draw | None]:
    shapes = [list(_default_shapes(case, hardware, counts)) for case in cases]
    settings = []
    for case, own in zip(cases, shapes, strict=True):
        settings.append(replace(case.location.alone, partner=case.partner))
        workload = case.job.workload
        settings += [Setting(workload, each.gpu_type, each.gpus, each.nodes > 1) for each in own]
    estimates = iter(serving.estimate_cache.estimate(settings))
    for case, own in zip(cases, shapes, strict=True):
        present = next(estimates)
        defaults = {shape.gpu_class: next(estimates) for shape in own}
        profile = serving.row_filter.profiles.of(case.job.workload)
        input_rate = input_rate_of(
            profile, present.unit, case.location.shares, case.location.alone.gpus
        )
        yield _draw(present, case.location.gpu.idle_power_w, defaults, counts, input_rate)


def _default_shapes(case: _Case, hardware: Hardware, counts: _Counts) -> Iterator[Shape]:
    """The shape with the fewest nodes, in each GPU class that the job may use."""
    for gpu_class, count in counts.items():
        if count and hardware.exclusion(case.job, gpu_class) in (None, Exclusion.HOST):
            yield from hardware.shapes(gpu_class, case.location.alone.gpus, case.job)[:1]


def _draw(
    present: Estimate,
    idle_power_w: float,
    defaults: Mapping[GpuClass, Estimate],
    counts: _Counts,
    input_rate: float,
) -> _Draw | None:
    """None for a guess. Both placements are limited to the input rate of its present share."""
    running = {
        gpu_class: starved(estimate, input_rate, gpu_class.idle_power_w)
        for gpu_class, estimate in defaults.items()
        if estimate.throughput > 0 and estimate.fit_probability >= _LIKELY_TO_RUN
    }
    if not (running and has_speed(present) and present.power_w > 0 and input_rate > 0):
        return None
    present = starved(present, input_rate, idle_power_w)
    default_w = sum(
        counts[gpu_class] * estimate.power_w * (present.throughput / estimate.throughput)
        for gpu_class, estimate in running.items()
    ) / sum(counts[gpu_class] for gpu_class in running)
    return _Draw(present.power_w, default_w) if 0 < default_w < math.inf else None
