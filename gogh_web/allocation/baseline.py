"""Keeps each live attempt's `default_energy_factor`, from which the ledger works out the saving.

Default placement runs a job alone, at the default power limit, on as many GPUs of a card drawn at
random from those that it may use. Every round looks at every attempt, since a partner leaves and a
speed is first measured without any plan. The estimate cache makes that a look-up.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.db import connection

from gogh_web.allocation.seats import Runner, Seat, by_gpu
from gogh_web.catalog.profiles import feed_of
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.allocation.common.hardware import Card, Hardware, Slot
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.catalog import Setting, Workload
from scheduler.estimates import Estimate
from scheduler.hosts.profile import starved

# A smaller change is the estimates' noise, and not worth a write.
TOLERANCE = 0.01
_LIKELY_TO_RUN = 0.5
_PAGE_KEY = "baseline"


class _Case(NamedTuple):
    job: Job
    seat: Seat
    partner: Workload | None

    @property
    def key(self) -> tuple[object, ...]:
        """With its workload and the cluster's cards, all that decides its `_Draw`."""
        job, (gpu, alone, shares), partner = self
        memory = job.gpu_memory_gb, job.outgrew_gpu_memory_gb
        allowed = job.gpu_types, job.pools, job.min_nodes, job.max_nodes, memory
        return allowed, gpu.gpu_type, alone.gpus, alone.power_limit_w, shares, partner


class _Draw(NamedTuple):
    """One of an attempt's cards, and what default placement would draw for work at that pace."""

    power_w: float
    default_w: float


def changed(
    seats: Mapping[Runner, Seat], snapshot: Snapshot, serving: Serving
) -> dict[Runner, float | None]:
    """The factors that differ from those stored."""
    if not seats:
        return {}
    live = Attempt.objects.filter(ended_at=None).order_by()
    rows = live.values_list("job_id", "replica", "default_energy_factor")
    stored = {(job_id, replica): factor for job_id, replica, factor in rows}
    return {
        runner: factor
        for runner, factor in factors(seats, snapshot, serving).items()
        if not math.isclose(factor or 0.0, stored.get(runner) or 0.0, rel_tol=TOLERANCE)
    }


def store(new_factors: Mapping[Runner, float | None]) -> None:
    """The jobs must be locked. `bulk_update` would take longer than the rest of a large round."""
    if new_factors:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {Attempt._meta.db_table} SET default_energy_factor = %s"
                " WHERE job_id = %s AND replica = %s AND ended_at IS NULL",
                [(factor, *runner) for runner, factor in new_factors.items()],
            )


def factors(
    seats: Mapping[Runner, Seat], snapshot: Snapshot, serving: Serving
) -> dict[Runner, float | None]:
    """Partners get one factor, so that their sum holds however the ledger splits their card."""
    jobs = {job.id: job for job in (*snapshot.waiting, *snapshot.running)}
    groups = by_gpu(seats).values()
    cases = {}
    for group in groups:
        for runner, other in zip(group, reversed(group), strict=True):
            partner = seats[other].alone.workload if other != runner else None
            cases[runner] = _Case(jobs[runner.job_id], seats[runner], partner)
    draws = dict(zip(cases, _remembered(list(cases.values()), snapshot, serving), strict=True))

    found: dict[Runner, float | None] = dict.fromkeys(seats)
    for group in groups:
        if known := {runner: draw for runner in group if (draw := draws[runner])}:
            their_w = max(draw.power_w for draw in known.values()) * len(known) / len(group)
            default_w = sum(draw.default_w for draw in known.values())
            found.update(dict.fromkeys(known, default_w / their_w))
    return found


def _remembered(cases: Sequence[_Case], snapshot: Snapshot, serving: Serving) -> list[_Draw | None]:
    """Kept on each workload's page of the estimate cache, which goes when its estimates change."""
    estimate_cache = serving.estimate_cache
    hardware = estimate_cache.begin_round(snapshot)
    counts = {
        card: sum(map(len, nodes.values())) - hardware.unavailability[card].total()
        for card, nodes in hardware.gpus_by_card.items()
    }
    edition = estimate_cache.edition((hardware.shape, tuple(counts.values())))
    places, missing = [], {}
    for case in cases:
        page, key = estimate_cache.page(case.job.workload), case.key
        if page.get(_PAGE_KEY, (None,))[0] is not edition:
            page[_PAGE_KEY] = edition, {}
        kept = page[_PAGE_KEY][1]
        places.append((kept, key))
        if key not in kept:
            missing[case.job.workload, key] = kept, case
    draws = _draws([case for _, case in missing.values()], hardware, counts, serving)
    for ((_, key), (kept, _)), draw in zip(missing.items(), draws, strict=True):
        kept[key] = draw
    return [kept[key] for kept, key in places]


def _draws(
    cases: Sequence[_Case], hardware: Hardware, counts: Mapping[Card, int], serving: Serving
) -> Iterator[_Draw | None]:
    slots = [list(_default_slots(case, hardware, counts)) for case in cases]
    settings = []
    for case, own in zip(cases, slots, strict=True):
        settings.append(replace(case.seat.alone, partner=case.partner))
        workload = case.job.workload
        settings += [Setting(workload, card.gpu_type, gpus, nodes > 1) for card, gpus, nodes in own]
    estimates = iter(serving.estimate_cache.estimate(settings))
    for case, own in zip(cases, slots, strict=True):
        present = next(estimates)
        defaults = {slot.card: next(estimates) for slot in own}
        profile = serving.screen.profiles.of(case.job.workload)
        feed = feed_of(profile, present.unit, case.seat.shares, case.seat.alone.gpus)
        yield _draw(present, case.seat.gpu.idle_power_w, defaults, counts, feed)


def _default_slots(case: _Case, hardware: Hardware, counts: Mapping[Card, int]) -> Iterator[Slot]:
    """The tightest on each card that the job may use."""
    job = case.job
    for card, count in counts.items():
        memory_gb = card.memory_gb or math.inf
        is_allowed = (
            (not job.gpu_types or card.gpu_type in job.gpu_types)
            and (job.pools is None or card.pool in job.pools)
            and memory_gb >= (job.gpu_memory_gb or 0)
            and memory_gb > (job.outgrew_gpu_memory_gb or 0)
        )
        if count and is_allowed:
            slots = hardware.slots(card, case.seat.alone.gpus, job.max_nodes)
            yield from [slot for slot in slots if slot.nodes >= job.min_nodes][:1]


def _draw(
    present: Estimate,
    idle_power_w: float,
    defaults: Mapping[Card, Estimate],
    counts: Mapping[Card, int],
    feed: float,
) -> _Draw | None:
    """None for a guess. Both placements are held to the `feed` of its present share of its host."""
    running = {
        card: starved(estimate, feed, card.idle_power_w)
        for card, estimate in defaults.items()
        if estimate.throughput > 0 and estimate.fit_probability >= _LIKELY_TO_RUN
    }
    if not (running and has_speed(present) and present.power_w > 0 and feed > 0):
        return None
    present = starved(present, feed, idle_power_w)
    default_w = sum(
        counts[card] * estimate.power_w * (present.throughput / estimate.throughput)
        for card, estimate in running.items()
    ) / sum(counts[card] for card in running)
    return _Draw(present.power_w, default_w) if 0 < default_w < math.inf else None
