"""Keeps a node whose shares are not valid from holding up the rest of the cluster."""

from collections.abc import Collection
from dataclasses import replace

from scheduler.allocation.model.plan import Plan, ShareChange, Start, Wait
from scheduler.allocation.model.snapshot import Snapshot

_CAUSE = "its node's cores and memory cannot be divided among its jobs"
_PLANNED_AGAIN = "The node that was chosen for it changed meanwhile, so it is placed again."


def with_nodes_closed(snapshot: Snapshot, nodes: Collection[str]) -> Snapshot:
    gpus = (
        replace(gpu, unavailable=gpu.unavailable or _CAUSE) if gpu.node in nodes else gpu
        for gpu in snapshot.gpus
    )
    return replace(snapshot, gpus=tuple(gpus))


def without_nodes(plan: Plan, nodes: Collection[str]) -> Plan:
    """The plan, less its starts and changes of shares that have a part on one of these nodes."""

    def is_kept(action: Start | ShareChange) -> bool:
        return not any(placement.node in nodes for placement in action.placements)

    dropped = {start.job_id for start in plan.starts if not is_kept(start)}
    dropped.difference_update(wait.job_id for wait in plan.waits)
    return replace(
        plan,
        starts=tuple(filter(is_kept, plan.starts)),
        shares=tuple(filter(is_kept, plan.shares)),
        waits=(*plan.waits, *(Wait(job_id, _PLANNED_AGAIN) for job_id in sorted(dropped))),
    )
