"""Where every live attempt is, once a plan has been carried out."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import Gpu, Snapshot
from scheduler.catalog import Setting
from scheduler.hosts.shares import Share


class AttemptKey(NamedTuple):
    """A live attempt, as a plan names it."""

    job_id: int
    replica: int


class Location(NamedTuple):
    """`gpu` is an attempt's first, and `alone` leaves out its partner."""

    gpu: Gpu
    alone: Setting
    shares: tuple[Share, ...]


def locations_after(plan: Plan, snapshot: Snapshot) -> dict[AttemptKey, Location]:
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    locations = {}
    for job in snapshot.running:
        gpu, spread = gpus[job.gpu_ids[0]], len(job.shares) > 1
        alone = Setting(
            job.workload, gpu.gpu_type, len(job.gpu_ids), spread, None, job.power_limit_w
        )
        locations[AttemptKey(job.id, job.replica)] = Location(gpu, alone, job.shares)
    for start in plan.starts:
        locations[AttemptKey(start.job_id, start.replica)] = Location(
            gpus[start.placements[0].gpu_ids[0]],
            replace(start.setting, partner=None),
            tuple(place.share for place in start.placements),
        )
    for limit in plan.limits:
        attempt = AttemptKey(limit.job_id, limit.replica)
        locations[attempt] = locations[attempt]._replace(alone=replace(limit.setting, partner=None))
    for change in plan.shares:
        attempt = AttemptKey(change.job_id, change.replica)
        shares = tuple(place.share for place in change.placements)
        locations[attempt] = locations[attempt]._replace(shares=shares)
    return locations


def by_gpu(locations: Mapping[AttemptKey, Location]) -> dict[str, list[AttemptKey]]:
    """Each attempt alone, or with its partner."""
    occupants = defaultdict(list)
    for attempt, location in locations.items():
        occupants[location.gpu.id].append(attempt)
    return occupants
