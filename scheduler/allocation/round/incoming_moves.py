"""Sees moved jobs to their destinations, which are kept for them until they are vacated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.host_claims import Claims


@dataclass(slots=True)
class Arrivals:
    """`tenancies` start now, and the `delayed` jobs wait for their GPUs' last tenants to leave."""

    reserved: set[str] = field(default_factory=set)
    tenancies: list[Tenancy] = field(default_factory=list)
    delayed: list[Job] = field(default_factory=list)
    moving: list[Job] = field(default_factory=list)


def find_arrivals(
    queue: Sequence[Job],
    running: Sequence[Job],
    menu_of: Mapping[Job, Menu],
    hardware: Hardware,
    headroom_w: float,
    claims: Claims | None,
    quotas: Quotas,
) -> Arrivals:
    """A destination that can no longer be had is given up, and its job queues like any other.

    The jobs that keep theirs are charged to `quotas`.
    """
    arrivals = Arrivals()
    movers = [job for job in (*running, *queue) if job.destination]
    if not movers:
        return arrivals
    staying = {gpu_id for job in running if not job.stopping for gpu_id in job.gpu_ids}
    occupied = {gpu_id for job in running for gpu_id in job.gpu_ids}
    for job in movers:
        gpu_ids, slot = job.destination, hardware.slot_of(job.destination)
        ladder = next((each for each in menu_of[job].choices if each.slot == slot), None)
        if ladder is None or (job.gpu_ids and not job.stopping):
            continue
        if any(
            g in staying or g in arrivals.reserved or hardware.gpus[g].unavailable for g in gpu_ids
        ):
            continue
        if not quotas.allows(charges := quotas.charges(job, len(gpu_ids) - len(job.gpu_ids))):
            continue
        if not job.gpu_ids and occupied.isdisjoint(gpu_ids):
            if ladder.least_watts > headroom_w:
                continue
            if claims:
                if not all(map(claims.admits([menu_of[job]], ladder.slot), gpu_ids)):
                    continue
                claims.book([menu_of[job]], ladder.slot, gpu_ids)
            headroom_w -= ladder.least_watts
            arrivals.tenancies.append(Tenancy((job,), gpu_ids, ladder))
        elif not job.gpu_ids:
            arrivals.delayed.append(job)
        quotas.take(charges)
        arrivals.reserved.update(gpu_ids)
        arrivals.moving.append(job)
    return arrivals
