"""Checks a plan against a snapshot. It shares no logic with the allocator, and loads no solver.

The snapshot may be newer than the plan. Jobs that have arrived since are no violation, and nor are
jobs that have ended, unless the plan starts them or counts on them as partners.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scheduler.allocation.model.cpu_rules import cpu_violations
from scheduler.allocation.model.plan import Plan, Start
from scheduler.allocation.model.share_rules import share_violations
from scheduler.allocation.model.sleep_rules import sleep_violations
from scheduler.allocation.model.snapshot import (
    MAX_JOBS_PER_GPU,
    SHARING_MEMORY_MARGIN,
    AccountKey,
    Gpu,
    Job,
    Snapshot,
)
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.eligibility import SAME_SIZE_GB
from scheduler.estimates import Estimate


def validate(plan: Plan, snapshot: Snapshot) -> list[str]:
    """One line for each rule that the plan breaks; none if it may be applied."""
    waiting = {job.id: job for job in snapshot.waiting}
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    violations = [*_mentions(plan, snapshot, waiting), *_changes(plan, snapshot, gpus)]
    violations += [*cpu_violations(plan, snapshot), *sleep_violations(plan, snapshot)]
    if not plan.starts:
        return [*violations, *share_violations(plan, snapshot)]
    occupants = _occupants(plan, snapshot, waiting)
    gpus_on = Counter(gpu.node for gpu in snapshot.gpus)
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
                *_shape(start, job, own_gpus),
                *_nodes(start, job, own_gpus, gpus_on),
                *(problem for gpu in own_gpus for problem in _suitability(start, job, gpu)),
                *_speed(start, job, snapshot.now_s),
                *(problem for gpu in own_gpus for problem in _overlap(start, job, gpu, occupants)),
            ]
        violations += [f"job {start.job_id}: {problem}" for problem in problems]
    violations += [*share_violations(plan, snapshot), *_power_cap(plan, snapshot)]
    return [*violations, *_quotas(snapshot, occupants)]


def _mentions(plan: Plan, snapshot: Snapshot, waiting: Mapping[int, Job]) -> Iterator[str]:
    """A job starts or waits, once. A service may do both, with replicas up to its maximum."""
    job_ids = [start.job_id for start in plan.starts] + [wait.job_id for wait in plan.waits]
    job_ids += [start.job_id for start in plan.cpu_starts]
    if len(set(job_ids)) < len(job_ids):
        for job_id, count in Counter(job_ids).items():
            if count > 1 and not (job_id in waiting and waiting[job_id].service):
                yield f"job {job_id}: is in the plan {count} times"
    replicas: dict[int, list[int]] = defaultdict(list)
    for start in plan.starts:
        if start.job_id in waiting and waiting[start.job_id].service:
            replicas[start.job_id].append(start.replica)
    for job in snapshot.running if replicas else ():
        if job.id in replicas:
            replicas[job.id].append(job.replica)
    for job_id, numbers in replicas.items():
        service = waiting[job_id].service
        if len(set(numbers)) < len(numbers):
            yield f"job {job_id}: would have two replicas with one number"
        if service and len(numbers) > service.max_replicas:
            yield f"job {job_id}: would have more than its {service.max_replicas} replicas"


def _changes(plan: Plan, snapshot: Snapshot, gpus: Mapping[str, Gpu]) -> Iterator[str]:
    """What the plan does to running jobs."""
    if not plan.stops and not plan.limits:
        return
    running = {(job.id, job.replica): job for job in snapshot.running}
    destinations = [gpu_id for stop in plan.stops for gpu_id in stop.destination]
    started_on = {gpu_id for start in plan.starts for gpu_id in _gpu_ids(start)}
    if len(set(destinations) - started_on) < len(destinations):
        yield "a GPU is promised to two jobs"
    for stop in plan.stops:
        job = running.get((stop.job_id, stop.replica))
        if job and not (job.checkpointable or job.service):
            yield f"job {job.id}: may not be moved, since it is not checkpointable"
    for change in plan.limits:
        job = running.get((change.job_id, change.replica))
        for gpu_id in job.gpu_ids if job else ():
            if gpu_id in gpus and not _takes(gpus[gpu_id], change.setting.power_limit_w):
                yield f"job {change.job_id}: GPU {gpu_id} cannot be given that power limit"


def _takes(gpu: Gpu, limit_w: float | None) -> bool:
    if limit_w is None:
        return True
    if gpu.min_limit_w is None or gpu.default_limit_w is None:
        return False
    return gpu.min_limit_w <= limit_w <= gpu.default_limit_w


def _power_cap(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    """Running jobs may be over a cap that was lowered, but then nothing starts."""
    if snapshot.power_cap_w is None:
        return
    for start in plan.starts:
        expected_w = min(start.estimate.power_w, start.setting.power_limit_w or math.inf)
        for gpu in _gpu_ids(start):
            if gpu not in plan.budgets_w:
                yield f"job {start.job_id}: GPU {gpu} has no share of the power cap"
            elif start.estimate.source.is_observed and plan.budgets_w[gpu] < expected_w - 1e-6:
                yield f"job {start.job_id}: would draw more than the share of GPU {gpu}"
    total_w = sum(
        gpu.foreign_power_w + max(gpu.idle_power_w, plan.budgets_w.get(gpu.id, 0.0))
        for gpu in snapshot.gpus
    )
    if total_w > snapshot.power_cap_w + 1e-3:
        yield f"the cluster would draw {total_w:.0f} W, over its {snapshot.power_cap_w:.0f} W cap"


def _quotas(snapshot: Snapshot, occupants: Mapping[str, list[Job]]) -> Iterator[str]:
    """An account may be over a quota since it was lowered or a partner left. It gets no more."""
    ceilings = {
        p: own.max_gpus for p, own in snapshot.fair_shares.items() if own.max_gpus is not None
    }
    before: dict[AccountKey, float] = defaultdict(float)
    after: dict[AccountKey, float] = defaultdict(float)
    for jobs in occupants.values() if ceilings else ():
        running = [job for job in jobs if job.gpu_ids]
        for held, holders in ((before, running), (after, jobs)):
            for account in [account for job in holders for account in job.accounts]:
                held[account] += 1 / len(holders)
    for account, ceiling in ceilings.items():
        if after[account] > max(ceiling, before[account]):
            kind, name = account
            yield f"{kind} {name} would have {after[account]:g} GPUs, over its quota"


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


def _shape(start: Start, job: Job, gpus: Sequence[Gpu]) -> Iterator[str]:
    distinct = len({gpu.id for gpu in gpus})
    if distinct != len(gpus) or not job.gpus <= distinct <= max(job.gpus, job.max_gpus or 0):
        yield f"needs {job.gpus} GPUs, all or none, and is given {distinct} in {len(gpus)} places"
    if (start.setting.workload, start.setting.gpus) != (job.workload, len(gpus)):
        yield "its setting is for another workload or GPU count"
    placed_on = [each.node for each in start.placements for _ in each.gpu_ids]
    if placed_on != [gpu.node for gpu in gpus]:
        yield "its GPUs are not on the nodes that it is placed on"
    if len(start.placements) < job.min_nodes:
        yield f"needs {job.min_nodes} nodes, and is given {len(start.placements)}"
    if len(start.placements) > 1 or start.setting.spread:
        yield from _spread(start, job)


def _spread(start: Start, job: Job) -> Iterator[str]:
    parts = len(start.placements)
    if parts > job.max_nodes or not start.setting.spread or parts == 1:
        yield f"may use {job.max_nodes} nodes, and its setting or its {parts} parts do not agree"
    sizes = {len(each.gpu_ids) for each in start.placements}
    if len(sizes) > 1 or len({each.node for each in start.placements}) < parts:
        yield "its parts are not equal, or not on different nodes"


def _nodes(
    start: Start, job: Job, gpus: Sequence[Gpu], gpus_on: Mapping[str, int]
) -> Iterator[str]:
    if job.spans and not any(span.issuperset(gpu.pool for gpu in gpus) for span in job.spans):
        yield "its nodes are not all in one of the sets that it may use"
    if job.whole_nodes and any(len(each.gpu_ids) < gpus_on[each.node] for each in start.placements):
        yield "needs whole nodes, and is given a part of one"


def _suitability(start: Start, job: Job, gpu: Gpu) -> Iterator[str]:
    if gpu.unavailable:
        yield f"GPU {gpu.id} is unavailable: {gpu.unavailable}"
    if gpu.gpu_type != start.setting.gpu_type:
        yield f"GPU {gpu.id} is of type {gpu.gpu_type}, not {start.setting.gpu_type}"
    if not _takes(gpu, start.setting.power_limit_w):
        yield f"GPU {gpu.id} cannot be given that power limit"
    if job.pools is not None and gpu.pool not in job.pools:
        yield f"may not run on the node of GPU {gpu.id}"
    if job.gpu_types and gpu.gpu_type not in job.gpu_types:
        yield f"is pinned to other types than {gpu.gpu_type}"
    if gpu.memory_gb is not None:
        if job.gpu_memory_gb is not None and job.gpu_memory_gb > gpu.memory_gb:
            yield f"needs more memory than GPU {gpu.id} has"
        outgrown_gb = job.outgrew_gpu_memory_gb
        if outgrown_gb is not None and outgrown_gb + SAME_SIZE_GB >= gpu.memory_gb:
            yield f"has run out of memory on a GPU as large as GPU {gpu.id}"


def _speed(start: Start, job: Job, now_s: float) -> Iterator[str]:
    if start.best_effort:
        if start.partner_job_id is not None:
            yield "may not share, since nothing is sure to hold its floor"
    elif start.estimate.throughput <= 0:
        yield "was seen not to run in this setting"
    elif _is_under_floor(job, start.estimate, start.floor):
        yield "may run under its floor"
    elif _may_be_late(job, start.estimate, now_s):
        yield "may miss its deadline"
    elif start.estimate.unit == TRAFFIC_UNIT and start.floor and start.setting.power_limit_w:
        yield "starts under a power limit that no clock reading has shown to hold its floor"


def _may_be_late(job: Job, estimate: Estimate, now_s: float) -> bool:
    if job.deadline_s is None or job.remaining_work is None or job.service:
        return False
    return _low_work_speed(estimate) * max(0.0, job.deadline_s - now_s) < job.remaining_work * (
        1 - 1e-9
    )


def _is_under_floor(job: Job, estimate: Estimate, planned_floor: float) -> bool:
    return estimate.low < planned_floor or _low_work_speed(estimate) < (job.min_throughput or 0)


def _low_work_speed(estimate: Estimate) -> float:
    """Memory traffic says nothing of the speed in the job's own unit."""
    return 0.0 if estimate.unit == TRAFFIC_UNIT else estimate.low


def _overlap(start: Start, job: Job, gpu: Gpu, occupants: Mapping[str, list[Job]]) -> Iterator[str]:
    others = [other for other in occupants[gpu.id] if other is not job]
    partner = others[0] if others else None
    if len(occupants[gpu.id]) - len(others) > 1:
        yield f"is on GPU {gpu.id} twice"
    elif len(others) >= MAX_JOBS_PER_GPU:
        yield f"GPU {gpu.id} would have {len(others) + 1} jobs, which is over its capacity"
    elif partner is None:
        if start.partner_job_id is not None or start.setting.partner is not None:
            yield f"its partner is not on GPU {gpu.id}"
    elif (start.partner_job_id, start.setting.partner) != (partner.id, partner.workload):
        yield f"GPU {gpu.id} is taken by job {partner.id}, which is not its partner"
    else:
        yield from _sharing(start, job, partner, gpu)


def _sharing(start: Start, job: Job, partner: Job, gpu: Gpu) -> Iterator[str]:
    if start.setting.gpus > 1 or max(partner.gpus, len(partner.gpu_ids)) > 1:
        yield "only one-GPU jobs may share"
    if gpu.is_exclusive:
        yield f"may not share GPU {gpu.id}, whose compute mode admits one process"
    if job.service or partner.service or partner.stopping:
        yield f"may not share with job {partner.id}: one is a service, or is stopping"
    if job.sharing_group is None or job.sharing_group != partner.sharing_group:
        yield f"is not in one sharing group with job {partner.id}"
    if start.partner_estimate is None:
        yield f"has no estimate of what sharing does to job {partner.id}"
        return
    if start.partner_estimate.throughput <= 0:
        yield f"job {partner.id} was seen not to run beside it"
    elif _is_under_floor(partner, start.partner_estimate, start.partner_floor):
        yield f"may push job {partner.id} under its floor"
    if not _known_to_fit(job, partner, gpu, start.pair_was_seen):
        yield f"is not known to fit in memory beside job {partner.id}"


def _known_to_fit(job: Job, partner: Job, gpu: Gpu, was_observed: bool) -> bool:
    if gpu.memory_gb is not None:
        peaks_gb = [
            each.seen_peak.taken_of(gpu.memory_gb) if each.seen_peak else each.gpu_memory_gb or 0.0
            for each in (job, partner)
        ]
        are_known = job.gpu_memory_gb is not None and partner.gpu_memory_gb is not None
        if sum(peaks_gb) > gpu.memory_gb:
            return False
        if are_known and sum(peaks_gb) * SHARING_MEMORY_MARGIN <= gpu.memory_gb:
            return True
    return was_observed and job.workload_named and partner.workload_named
