"""Where every live attempt is, once a plan has been carried out."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import Gpu, Snapshot
from scheduler.catalog import Setting
from scheduler.hosts.shares import Share


class Runner(NamedTuple):
    """A live attempt, as a plan names it."""

    job_id: int
    replica: int


class Seat(NamedTuple):
    """`gpu` is an attempt's first, and `alone` leaves out its partner."""

    gpu: Gpu
    alone: Setting
    shares: tuple[Share, ...]


def seats_after(plan: Plan, snapshot: Snapshot) -> dict[Runner, Seat]:
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    seats = {}
    for job in snapshot.running:
        gpu, spread = gpus[job.gpu_ids[0]], len(job.shares) > 1
        alone = Setting(
            job.workload, gpu.gpu_type, len(job.gpu_ids), spread, None, job.power_limit_w
        )
        seats[Runner(job.id, job.replica)] = Seat(gpu, alone, job.shares)
    for start in plan.starts:
        seats[Runner(start.job_id, start.replica)] = Seat(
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


def by_gpu(seats: Mapping[Runner, Seat]) -> dict[str, list[Runner]]:
    """Each attempt alone, or with its partner."""
    occupants = defaultdict(list)
    for runner, seat in seats.items():
        occupants[seat.gpu.id].append(runner)
    return occupants
