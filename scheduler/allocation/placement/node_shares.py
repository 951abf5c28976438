"""Divides every node among its jobs, old and new, and says what changes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from scheduler.allocation.costs.power_curves import with_input_rates
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.node_jobs import NodeJob, NodeJobs
from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import Share, total
from scheduler.hosts.tune import Divider, topped_up

# Ties go to the older job, in whatever order a snapshot lists them.
_seniority = attrgetter("job.id", "job.replica")
_NEAR = 0.15

Parts = list[tuple[NodeJob, Share]]


def divide_nodes(draft: Draft) -> Draft:
    """Gives every job its share of each of its nodes, and the speed to expect with that share."""
    context, new = draft.context, draft.new
    node_jobs = context.node_jobs.with_new(new)
    parts_of = _parts_by_job(node_jobs, context)

    def with_shares(assignment: GpuAssignment) -> GpuAssignment:
        """The slowest part sets a job's pace."""
        if not (assignment.curve.is_starved or assignment.curve.origin):
            return assignment
        curve = assignment.curve.base
        rates = [
            curve.shape.nodes * min(part.demand.input_rate(share) for part, share in parts_of[job])
            for job in assignment.jobs
        ]
        curve = with_input_rates(curve, rates, context.pricing)
        return assignment.on_curve(curve)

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


def _parts_by_job(node_jobs: NodeJobs, context: RoundContext) -> dict[Job, Parts]:
    """A node that has the same jobs as in the last round keeps that round's division."""
    parts_of: dict[Job, Parts] = {}
    latest = context.pricer.recent(context.policy.divide_node)
    for node, own in node_jobs.on.items():
        if node not in latest or latest[node][0] != own:
            latest[node] = own, _divided(own, context.hardware.node_classes[node].share, context)
        division = latest[node][1]
        spread = parts_of.keys() & division.keys()
        joined = {job: _in_gpu_order(job, parts_of[job] + division[job]) for job in spread}
        parts_of |= division
        parts_of |= joined
    return parts_of


def _divided(node_jobs: Sequence[NodeJob], whole: Share, context: RoundContext) -> dict[Job, Parts]:
    own = sorted(node_jobs, key=_seniority)
    demands = tuple([part.demand for part in own])
    shares: Sequence[Share] = [demand.base for demand in demands]
    if context.pricing.hosts is not HostPolicy.PROPORTIONAL:
        is_profiling = any(part.job.profiling for part in own)
        divided = divide(context.policy.divide_node, whole, demands, is_profiling)
        shares = _steadied(own, divided, whole)
    return {part[0].job: [part] for part in zip(own, shares, strict=True)}


def _in_gpu_order(job: Job, parts: Parts) -> Parts:
    if not job.gpu_ids:
        return parts
    return sorted(parts, key=lambda part: job.gpu_ids.index(part[0].gpu_ids[0]))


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
