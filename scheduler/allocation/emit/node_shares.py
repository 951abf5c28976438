"""Divides every node among its jobs, old and new, and says what changes."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter

from scheduler.allocation.costs.power_curves import fed
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.emit import share_reasons
from scheduler.allocation.emit.optimal_shares import optimum
from scheduler.allocation.model.plan import HostPolicy, Placement, ShareChange
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.node_jobs import Tenant, Tenants
from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import Share, total
from scheduler.hosts.tune import topped_up, tune

# Ties go to the older job, in whatever order a snapshot lists them.
_seniority = attrgetter("job.id", "job.replica")
_NEAR = 0.15


class Division:
    def __init__(self, tenants: Tenants) -> None:
        self.tenants = tenants
        self._parts: dict[Job, list[tuple[Tenant, Share]]] = {}
        hosts, parts = tenants.hardware.hosts, self._parts
        for node, unsorted in tenants.on.items():
            own = sorted(unsorted, key=_seniority)
            appetites = tuple([tenant.appetite for tenant in own])
            is_profiling = any(tenant.job.profiling for tenant in own)
            shares = divide(tenants.policy, hosts[node].share, appetites, is_profiling)
            if tenants.policy is not HostPolicy.PROPORTIONAL:
                shares = _steadied(own, shares, hosts[node].share)
            for part in zip(own, shares, strict=True):
                parts.setdefault(part[0].job, []).append(part)
        for job, own_parts in parts.items():
            if len(own_parts) > 1 and job.gpu_ids:
                own_parts.sort(key=lambda part: part[0].job.gpu_ids.index(part[0].gpu_ids[0]))

    def placements(self, job: Job) -> tuple[Placement, ...]:
        return tuple([Placement(t.node, t.gpu_ids, *share) for t, share in self._parts[job]])

    def reason(self, job: Job) -> str:
        parts = self._parts[job]
        tenant, share = parts[0] if len(parts) == 1 else min(parts, key=_speed)
        return share_reasons.of(tenant.appetite, share, tenant.has_partner)

    def as_fed(self, tenancy: Tenancy, pricing: Pricing) -> Tenancy:
        """With the speeds to expect of its jobs' shares. The slowest part sets a job's pace."""
        ladder = tenancy.ladder.sure
        if not ladder.is_starved:
            return tenancy
        feeds = tuple(
            ladder.slot.nodes * min(t.appetite.feed(share) for t, share in self._parts[job])
            for job in tenancy.jobs
        )
        return Tenancy(tenancy.jobs, tenancy.gpu_ids, fed(ladder, feeds, pricing))

    def changes(self) -> Iterator[ShareChange]:
        """A running job that gives no shares is taken to have its proportional ones."""
        for job, parts in self._parts.items():
            shares = tuple([share for _, share in parts])
            if shares == job.shares or not job.gpu_ids:
                continue
            if job.shares or any(share != tenant.appetite.base for tenant, share in parts):
                yield ShareChange(job.id, self.placements(job), self.reason(job), job.replica)


def _steadied(tenants: Sequence[Tenant], shares: Sequence[Share], node: Share) -> Sequence[Share]:
    """The present shares, if they are nearly these. Every reading moves a profile a little."""
    present = [tenant.job.shares[0] for tenant in tenants if len(tenant.job.shares) == 1]
    if len(present) < len(shares) or present == shares:
        return shares
    for tenant, old, new in zip(tenants, present, shares, strict=True):
        is_near = all(math.isclose(*pair, rel_tol=_NEAR) for pair in zip(old, new, strict=True))
        if old.cpus != new.cpus or not is_near or not tenant.appetite.is_kept_by(old):
            return shares
    return present if total(present)._replace(cpus=0).fits(node) else shares


def _speed(part: tuple[Tenant, Share]) -> float:
    return part[0].appetite.speed(part[1])


@lru_cache(maxsize=20_000)
def divide(
    policy: HostPolicy, node: Share, appetites: tuple[Appetite, ...], is_profiling: bool
) -> Sequence[Share]:
    """While a job is being profiled, cores that nobody needs stay free for it to borrow."""
    if policy is HostPolicy.PROPORTIONAL:
        return [each.base for each in appetites]
    given = optimum(node, appetites) if policy is HostPolicy.OPT else tune(node, appetites)
    return topped_up(node, appetites, given, keep_cores_free=is_profiling)
