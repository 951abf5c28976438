"""Sees moved jobs to their destinations, which are kept for them until they are vacated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.node_jobs import NodeJobs


@dataclass(slots=True)
class IncomingMoves:
    """`assignments` start now, and the `delayed` jobs wait for their GPUs to be vacated."""

    gpu_ids: set[str] = field(default_factory=set)
    assignments: list[GpuAssignment] = field(default_factory=list)
    delayed: list[Job] = field(default_factory=list)
    moving: list[Job] = field(default_factory=list)


def find_incoming_moves(
    running: Sequence[Job],
    queue: Sequence[Job],
    node_jobs: NodeJobs,
    headroom_w: float,
    claims: Claims | None,
    quotas: Quotas,
    unready: Collection[str],
) -> IncomingMoves:
    """A destination that can no longer be had is given up, and its job queues like any other.

    The jobs that keep theirs are charged to `quotas`.
    """
    incoming, hardware, candidates_of = IncomingMoves(), node_jobs.hardware, node_jobs.candidates_of
    movers = [job for job in (*running, *queue) if job.destination]
    if not movers:
        return incoming
    staying = {gpu_id for job in running if not job.stopping for gpu_id in job.gpu_ids}
    closed = staying.union(hardware.unavailable_ids, unready)
    occupied = {gpu_id for job in running for gpu_id in job.gpu_ids}
    for job in movers:
        gpu_ids, shape = job.destination, hardware.shape_of(job.destination, job)
        curve = next((each for each in candidates_of[job].choices if each.shape == shape), None)
        if curve is None or (job.gpu_ids and not job.stopping):
            continue
        if any(gpu_id in closed or gpu_id in incoming.gpu_ids for gpu_id in gpu_ids):
            continue
        if not quotas.allows(charges := quotas.charges(job, len(gpu_ids) - len(job.gpu_ids))):
            continue
        if not job.gpu_ids and occupied.isdisjoint(gpu_ids):
            if curve.least_watts > headroom_w:
                continue
            if claims:
                if not all(map(claims.admits([candidates_of[job]], curve.shape), gpu_ids)):
                    continue
                claims.book([candidates_of[job]], curve.shape, gpu_ids)
            headroom_w -= curve.least_watts
            incoming.assignments.append(GpuAssignment((job,), gpu_ids, curve))
        elif not job.gpu_ids:
            incoming.delayed.append(job)
        quotas.take(charges)
        incoming.gpu_ids.update(gpu_ids)
        incoming.moving.append(job)
    return incoming
