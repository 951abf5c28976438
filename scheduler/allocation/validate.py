"""Checks a plan against a snapshot. It shares no logic with the allocator, and loads no solver.

The snapshot may be newer than the plan. Jobs that have arrived since are no violation, and nor are
jobs that have ended, unless the plan starts them or counts on them as partners.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scheduler.allocation.plan import Plan, Start
from scheduler.allocation.snapshot import (
    MAX_JOBS_PER_GPU,
    SHARING_MEMORY_MARGIN,
    Gpu,
    Job,
    Node,
    Snapshot,
)
from scheduler.estimates import Estimate


def validate(plan: Plan, snapshot: Snapshot) -> list[str]:
    """One line for each rule that the plan breaks; none if it may be applied."""
    waiting = {job.id: job for job in snapshot.waiting}
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    nodes = {node.name: node for node in snapshot.nodes}
    occupants = _occupants(plan, snapshot, waiting)

    mentions = Counter(
        [start.job_id for start in plan.starts] + [wait.job_id for wait in plan.waits]
    )
    violations = [
        f"job {job_id}: is in the plan {count} times"
        for job_id, count in mentions.items()
        if count > 1
    ]
    for start in plan.starts:
        job = waiting.get(start.job_id)
        if job is None:
            problems = ["is not waiting"]
        elif unknown := [gpu_id for gpu_id in _gpu_ids(start) if gpu_id not in gpus]:
            problems = [f"GPU {unknown[0]} is not in the cluster"]
        else:
            own_gpus = [gpus[gpu_id] for gpu_id in _gpu_ids(start)]
            problems = [
                *_back_off(job, snapshot),
                *_shape(start, job, own_gpus, nodes),
                *(problem for gpu in own_gpus for problem in _suitability(start, job, gpu)),
                *_speed(start, job),
                *(problem for gpu in own_gpus for problem in _company(start, job, gpu, occupants)),
            ]
        violations += [f"job {start.job_id}: {problem}" for problem in problems]
    return violations


def _gpu_ids(start: Start) -> list[str]:
    return [gpu_id for placement in start.placements for gpu_id in placement.gpu_ids]


def _occupants(plan: Plan, snapshot: Snapshot, waiting: Mapping[int, Job]) -> dict[str, list[Job]]:
    """The jobs that each GPU would have."""
    occupants = defaultdict(list)
    for job in snapshot.running:
        for gpu_id in job.gpu_ids:
            occupants[gpu_id].append(job)
    for start in plan.starts:
        if start.job_id in waiting:
            for gpu_id in _gpu_ids(start):
                occupants[gpu_id].append(waiting[start.job_id])
    return occupants


def _back_off(job: Job, snapshot: Snapshot) -> Iterator[str]:
    if job.not_before_s > snapshot.now_s:
        yield "is still backing off"


def _shape(start: Start, job: Job, gpus: Sequence[Gpu], nodes: Mapping[str, Node]) -> Iterator[str]:
    distinct = len({gpu.id for gpu in gpus})
    if distinct != job.gpus or len(gpus) != job.gpus:
        yield f"needs {job.gpus} GPUs, all or none, and is given {distinct} in {len(gpus)} places"
    if (start.setting.workload, start.setting.gpus) != (job.workload, job.gpus):
        yield "its setting is for another workload or GPU count"
    if len(start.placements) != 1 or any(gpu.node != start.placements[0].node for gpu in gpus):
        yield "its GPUs are not all on the one node that it is placed on"
    for placement in start.placements:
        node = nodes.get(placement.node)
        if node is None:
            yield f"node {placement.node} is not in the cluster"
        elif not 1 <= placement.cpus <= max(1, node.cpus):
            yield f"is given {placement.cpus} cores, and {node.name} has {node.cpus}"
        elif not 0 <= placement.memory_gb <= node.memory_gb * (1 + 1e-9):
            yield f"is given {placement.memory_gb:g} GB, and {node.name} has {node.memory_gb:g}"


def _suitability(start: Start, job: Job, gpu: Gpu) -> Iterator[str]:
    if gpu.unavailable:
        yield f"GPU {gpu.id} is unavailable: {gpu.unavailable}"
    if gpu.gpu_type != start.setting.gpu_type:
        yield f"GPU {gpu.id} is of type {gpu.gpu_type}, not {start.setting.gpu_type}"
    if job.gpu_types and gpu.gpu_type not in job.gpu_types:
        yield f"is pinned to other types than {gpu.gpu_type}"
    if gpu.memory_gb is not None:
        if job.gpu_memory_gb is not None and job.gpu_memory_gb > gpu.memory_gb:
            yield f"needs more memory than GPU {gpu.id} has"
        if job.outgrew_gpu_memory_gb is not None and job.outgrew_gpu_memory_gb >= gpu.memory_gb:
            yield f"has run out of memory on a card as large as GPU {gpu.id}"


def _speed(start: Start, job: Job) -> Iterator[str]:
    if start.best_effort:
        if start.partner_job_id is not None:
            yield "may not share, since nothing is sure to hold its floor"
    elif start.estimate.throughput <= 0:
        yield "was seen not to run in this setting"
    elif _is_under_floor(job, start.estimate, start.floor):
        yield "may run under its floor"


def _is_under_floor(job: Job, estimate: Estimate, planned_floor: float) -> bool:
    return estimate.low < max(planned_floor, job.min_throughput or 0)


def _company(start: Start, job: Job, gpu: Gpu, occupants: Mapping[str, list[Job]]) -> Iterator[str]:
    others = [other for other in occupants[gpu.id] if other.id != job.id]
    partner = others[0] if others else None
    if len(others) >= MAX_JOBS_PER_GPU:
        yield f"GPU {gpu.id} would have {len(others) + 1} jobs, which is over its capacity"
    elif partner is None:
        if start.partner_job_id is not None or start.setting.partner is not None:
            yield f"its partner is not on GPU {gpu.id}"
    elif (start.partner_job_id, start.setting.partner) != (partner.id, partner.workload):
        yield f"GPU {gpu.id} is taken by job {partner.id}, which is not its partner"
    else:
        yield from _sharing(start, job, partner, gpu)


def _sharing(start: Start, job: Job, partner: Job, gpu: Gpu) -> Iterator[str]:
    if job.gpus > 1 or max(partner.gpus, len(partner.gpu_ids)) > 1:
        yield "only one-GPU jobs may share"
    if job.sharing_group is None or job.sharing_group != partner.sharing_group:
        yield f"is not in one sharing group with job {partner.id}"
    if start.partner_estimate is None:
        yield f"has no estimate of what sharing does to job {partner.id}"
        return
    if start.partner_estimate.throughput <= 0:
        yield f"job {partner.id} was seen not to run beside it"
    elif _is_under_floor(partner, start.partner_estimate, start.partner_floor):
        yield f"may push job {partner.id} under its floor"
    was_observed = start.estimate.source.is_observed or start.partner_estimate.source.is_observed
    if not _known_to_fit(job, partner, gpu, was_observed):
        yield f"is not known to fit in memory beside job {partner.id}"


def _known_to_fit(job: Job, partner: Job, gpu: Gpu, was_observed: bool) -> bool:
    peaks_gb = [each.gpu_memory_gb for each in (job, partner) if each.gpu_memory_gb is not None]
    if gpu.memory_gb is not None:
        if sum(peaks_gb) > gpu.memory_gb:
            return False
        if len(peaks_gb) == 2 and sum(peaks_gb) * SHARING_MEMORY_MARGIN <= gpu.memory_gb:
            return True
    return was_observed and job.workload_named and partner.workload_named
