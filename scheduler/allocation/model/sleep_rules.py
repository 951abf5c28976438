"""The rules of `validate` for sleeping nodes."""

from collections.abc import Iterator

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import Snapshot


def sleep_violations(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    if not (snapshot.sleepers or plan.sleeps):
        return
    node_of = {gpu.id: gpu.node for gpu in snapshot.gpus}
    starting = {place.node for start in plan.starts for place in start.placements}
    starting.update(place.node for start in plan.cpu_starts for place in start.placements)
    starting.update(node_of.get(g, "") for stop in plan.stops for g in stop.destination)
    for name in sorted(starting):
        if (sleeper := snapshot.sleepers.get(name)) and sleeper.state:
            yield f"node {name} is given a job, and is not awake"
    if not plan.sleeps:
        return
    busy = starting.union(
        (node_of.get(gpu_id, "") for job in snapshot.running for gpu_id in job.gpu_ids),
        (name for job in snapshot.cpu_jobs for name in job.nodes),
    )
    for name in sorted(plan.sleeps):
        sleeper = snapshot.sleepers.get(name)
        if name in busy or sleeper is None or sleeper.idle_since_s is None:
            yield f"node {name} may not sleep, since it is in use or kept awake"
