"""The rules of `validate` for jobs with no GPU, and for who may be on a node with them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from scheduler.allocation.model.plan import CpuStart, Plan
from scheduler.allocation.model.snapshot import CpuJob, Node, Snapshot
from scheduler.eligibility import PART_WITHOUT_GPUS


def cpu_violations(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    if not (plan.cpu_starts or (plan.starts and snapshot.cpu_jobs)):
        return
    nodes = {node.name: node for node in snapshot.nodes}
    waiting = {job.id: job for job in snapshot.cpu_jobs if not job.nodes}
    parts = [(job, name) for job in snapshot.cpu_jobs for name in job.nodes]
    for start in plan.cpu_starts:
        if job := waiting.get(start.job_id):
            faults = _faults(start, job, nodes, snapshot.now_s)
            yield from (f"job {job.id}: {fault}" for fault in faults)
            parts += [(job, place.node) for place in start.placements]
        else:
            yield f"job {start.job_id}: is not waiting"
    yield from _crowding(plan, snapshot, nodes, parts)


def _faults(start: CpuStart, job: CpuJob, nodes: Mapping[str, Node], now_s: float) -> Iterator[str]:
    names = {place.node for place in start.placements}
    if job.not_before_s > now_s:
        yield "is still backing off"
    if not len(names) == len(start.placements) == job.node_count:
        yield f"needs {job.node_count} nodes, and is given {len(names)}"
    if job.spans is not None and not any(names <= span for span in job.spans):
        yield "may not run on these nodes"
    for place in start.placements:
        node = nodes.get(place.node)
        if node is None or node.unavailable:
            yield f"node {place.node} is unavailable"
        elif place.gpu_ids or place.cpus != (node.cpus if job.whole_nodes else job.cpus):
            yield "is given GPUs, or other cores than it asked for"
        elif job.memory_gb not in (None, place.memory_gb):
            yield "is given other memory than it asked for"


def _crowding(
    plan: Plan, snapshot: Snapshot, nodes: Mapping[str, Node], parts: list[tuple[CpuJob, str]]
) -> Iterator[str]:
    """`parts` has each job with no GPU that a node would have."""
    node_of = {gpu.id: gpu.node for gpu in snapshot.gpus}
    with_gpus = set(node_of.values())
    jobs, cpus = Counter[str](), Counter[str]()
    memory_gb = dict.fromkeys((name for _, name in parts), 0.0)
    for job, name in parts:
        jobs[name] += 1
        cpus[name] += job.cpus
        memory_gb[name] += job.memory_gb or 0.0
    whole_ids = {job.id for job in snapshot.waiting if job.whole_nodes}
    taken = {p.node for start in plan.starts if start.job_id in whole_ids for p in start.placements}
    yield from (f"{name} is not empty for a job on whole nodes" for name in taken & jobs.keys())
    taken = {node_of.get(g, "") for job in snapshot.running if job.whole_nodes for g in job.gpu_ids}
    taken.update(n for job, n in parts if job.whole_nodes and (jobs[n] > 1 or n in with_gpus))
    for name in {place.node for start in plan.cpu_starts for place in start.placements}:
        if name in taken:
            yield f"{name} cannot be one job's alone"
        if (node := nodes.get(name)) and name in jobs:
            most_gb = node.memory_gb * (PART_WITHOUT_GPUS if name in with_gpus else 1.0)
            if cpus[name] > node.cpus or memory_gb[name] > most_gb + 1e-3:
                yield f"the jobs with no GPU would have too much of {name}"
