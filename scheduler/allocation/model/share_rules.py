"""The rules of `validate` for cores, memory and storage bandwidth."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scheduler.allocation.model.plan import Placement, Plan
from scheduler.allocation.model.snapshot import Job, Node, Snapshot
from scheduler.hosts.shares import Share

_ROUNDING = 1 + 1e-6


class _Part(NamedTuple):
    job: Job
    gpus: int
    share: Share
    is_new: bool


def share_violations(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    return (violation for _, violation in _violations(plan, snapshot))


def invalid_nodes(plan: Plan, snapshot: Snapshot) -> dict[str, str]:
    """Each with one of its violations."""
    return dict(_violations(plan, snapshot))


def _violations(plan: Plan, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Of the nodes on which the plan starts a job or changes a share."""
    if not plan.starts and not plan.shares:
        return
    nodes = {node.name: node for node in snapshot.nodes}
    parts: dict[str, list[_Part]] = defaultdict(list)
    for job, placement, is_new in _planned(plan, snapshot):
        if node := nodes.get(placement.node):
            parts[node.name].append(_Part(job, len(placement.gpu_ids), placement.share, is_new))
            if problem := _fault(job, placement, node):
                yield node.name, f"job {job.id}: {problem}"
        else:
            yield placement.node, f"job {job.id}: node {placement.node} is not in the cluster"
    node_of = {gpu.id: gpu.node for gpu in snapshot.gpus}
    changed = {(change.job_id, change.replica) for change in plan.shares}
    for job in snapshot.running:
        if len(job.shares) == 1 and node_of.get(job.gpu_ids[0]) not in parts:
            continue
        if job.shares and (job.id, job.replica) not in changed:
            own = Counter([node_of.get(gpu_id) for gpu_id in job.gpu_ids])
            for (name, gpus), share in zip(own.items(), job.shares, strict=False):
                if name in parts:
                    parts[name].append(_Part(job, gpus, share, False))
    gpus_on = Counter(node_of.values())
    for name, own_parts in parts.items():
        yield from ((name, each) for each in _overdraft(nodes[name], own_parts, gpus_on))


def _planned(plan: Plan, snapshot: Snapshot) -> Iterator[tuple[Job, Placement, bool]]:
    waiting = {job.id: job for job in snapshot.waiting}
    running = {(job.id, job.replica): job for job in snapshot.running} if plan.shares else {}
    for start in plan.starts:
        if job := waiting.get(start.job_id):
            yield from ((job, placement, True) for placement in start.placements)
    for change in plan.shares:
        if job := running.get((change.job_id, change.replica)):
            yield from ((job, placement, False) for placement in change.placements)


def _fault(job: Job, placement: Placement, node: Node) -> str:
    cpus, memory_gb = placement.cpus, placement.memory_gb
    if job.gpu_ids and not set(job.gpu_ids).issuperset(placement.gpu_ids):
        return "its new share is for GPUs that it does not have"
    if job.cpus not in (None, cpus) or job.memory_gb not in (None, memory_gb):
        return f"is given {cpus} cores and {memory_gb:g} GB, which is not what its user fixed"
    # A node may have shrunk under a running job.
    if cpus < 1 or (cpus > max(1, node.cpus) and not (job.gpu_ids and job.cpus)):
        return f"is given {cpus} cores, and {node.name} has {node.cpus}"
    if job.gpu_ids and job.memory_gb:
        return ""
    if not 0 <= memory_gb <= node.memory_gb * _ROUNDING:
        return f"is given {memory_gb:g} GB, and {node.name} has {node.memory_gb:g}"
    if not job.memory_gb and memory_gb * _ROUNDING < min(job.held_memory_gb, node.memory_gb):
        return f"is given {memory_gb:g} GB, and holds {job.held_memory_gb:g}"
    return ""


def _overdraft(node: Node, parts: list[_Part], gpus_on: Mapping[str, int]) -> Iterator[str]:
    """Jobs may overlap on cores and outgrow memory, but nobody gets extra of what is short."""
    cpus, memory_gb, storage_mb_s = map(sum, zip(*[part.share for part in parts], strict=True))
    node_gpus = max(1, gpus_on[node.name])
    if cpus > node.cpus:
        for job, gpus, share, _ in parts:
            if not job.cpus and share.cpus > max(1, node.cpus * gpus // node_gpus):
                yield f"job {job.id}: has more than its share of cores, and {node.name} is short"
    if memory_gb > node.memory_gb * _ROUNDING and any(part.is_new for part in parts):
        yield f"the jobs on {node.name} would have {memory_gb:g} GB, and it has {node.memory_gb:g}"
    if storage_mb_s > node.storage_mb_s * _ROUNDING and any(part.is_new for part in parts):
        yield f"the jobs on {node.name} would have more storage bandwidth than it has"
