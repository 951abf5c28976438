"""Divides every node among its jobs, old and new, and says what changes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from scheduler.allocation.costs.power_curves import with_input_rates
from scheduler.allocation.model.plan import HostPolicy, Policy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.node_jobs import NodeJob, NodeJobs
from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import Share, total
from scheduler.hosts.tune import Divider, topped_up

# Ties go to the older job, in whatever order a snapshot lists them.
_seniority = attrgetter("job.id", "job.replica")
_NEAR = 0.15


def divide_nodes(draft: Draft) -> Draft:
    """Gives every job its share of each of its nodes, and the speed to expect with that share."""
    context, new = draft.context, draft.new
    node_jobs = context.node_jobs.with_new(new)
    parts_of = _parts_by_job(node_jobs, context.policy)

    def with_shares(assignment: GpuAssignment) -> GpuAssignment:
        """The slowest part sets a job's pace."""
        if not (curve := assignment.curve.base).is_starved:
            return assignment
        rates = [
            curve.shape.nodes * min(part.demand.input_rate(share) for part, share in parts_of[job])
            for job in assignment.jobs
        ]
        curve = with_input_rates(curve, rates, context.pricing)
        return GpuAssignment(assignment.jobs, assignment.gpu_ids, curve)

    taken = draft.taken.union(*(each.gpu_ids for each in new))
    return replace(
        draft,
        running=[with_shares(each) for each in draft.running if each.gpu_ids[0] not in taken],
        incoming=list(map(with_shares, draft.incoming)),
        starts=list(map(with_shares, draft.starts)),
        node_jobs=node_jobs,
        shares=parts_of,
        taken=taken,
    )


def _parts_by_job(node_jobs: NodeJobs, policy: Policy) -> dict[Job, list[tuple[NodeJob, Share]]]:
    parts_of: dict[Job, list[tuple[NodeJob, Share]]] = {}
    for node, unsorted in node_jobs.on.items():
        own, whole = sorted(unsorted, key=_seniority), node_jobs.hardware.node_classes[node].share
        demands = tuple([part.demand for part in own])
        shares: Sequence[Share] = [demand.base for demand in demands]
        if node_jobs.policy is not HostPolicy.PROPORTIONAL:
            is_profiling = any(part.job.profiling for part in own)
            shares = _steadied(own, divide(policy.divide_node, whole, demands, is_profiling), whole)
        for part in zip(own, shares, strict=True):
            parts_of.setdefault(part[0].job, []).append(part)
    for job, parts in parts_of.items():
        if len(parts) > 1 and job.gpu_ids:
            parts.sort(key=lambda part: part[0].job.gpu_ids.index(part[0].gpu_ids[0]))
    return parts_of


def _steadied(parts: Sequence[NodeJob], shares: Sequence[Share], node: Share) -> Sequence[Share]:
    """The present shares, if they are nearly these. Every reading moves a profile a little."""
    present = [part.job.shares[0] for part in parts if len(part.job.shares) == 1]
    if len(present) < len(shares) or present == shares:
        return shares
    for part, old, new in zip(parts, present, shares, strict=True):
        is_near = all(math.isclose(*pair, rel_tol=_NEAR) for pair in zip(old, new, strict=True))
        if old.cpus != new.cpus or not is_near or not part.demand.is_kept_by(old):
            return shares
    return present if total(present)._replace(cpus=0).fits(node) else shares


@lru_cache(maxsize=20_000)
def divide(
    divider: Divider, node: Share, demands: tuple[DemandCurve, ...], is_profiling: bool
) -> Sequence[Share]:
    """While a job is being profiled, cores that nobody needs stay free for it to borrow."""
    return topped_up(node, demands, divider(node, demands), keep_cores_free=is_profiling)
