"""Turns a finished draft into a plan: its starts, limits and shares, each with its reason."""

from collections.abc import Hashable, Iterator, Sequence

from scheduler.allocation.costs.pairs import was_seen_to_run
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.emit import share_reasons
from scheduler.allocation.emit.start_reasons import (
    TRIAL,
    backfilling,
    headline,
    justification,
    limit_reason,
)
from scheduler.allocation.emit.waits import waits
from scheduler.allocation.model.plan import LimitChange, Placement, Plan, ShareChange, Start
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.expected_starts import expected_starts_s
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.node_jobs import NodeJob
from scheduler.allocation.state.power_limits import Choice, under_floor
from scheduler.allocation.state.slowdowns import slowdowns
from scheduler.catalog import Setting
from scheduler.hosts.shares import Share


def write_plan(draft: Draft) -> Plan:
    context, actions = draft.context, _Actions(draft)
    starts = actions.starts
    waking_s = {
        job.id: context.now_s + context.wake_costs.ready_in_s(each.gpu_ids)
        for each in draft.waking
        for job in each.jobs
        if not job.service
    }
    gathering = (each.job.id for each in draft.reservations if each.gathers_gpus)
    return Plan(
        starts=tuple(starts[job] for job in context.wanted if job in starts),
        waits=tuple(waits(draft, starts)),
        status=draft.status,
        stops=(*(stop for each in context.sizings.values() for stop in each.stops), *draft.stops),
        limits=tuple(actions.limits),
        budgets_w=context.budget.per_gpu_w(draft.limits),
        shares=tuple(_share_changes(draft)),
        reserved_for=frozenset([*gathering, *waking_s]),
        expected_starts_s={**expected_starts_s(draft), **waking_s},
        turns=tuple(user for user, job in context.oldest.items() if job in starts),
        slowdowns=slowdowns(draft.limits, context.candidates_of),
    )


class _Actions:
    def __init__(self, draft: Draft) -> None:
        self.starts: dict[Job, Start] = {}
        self.limits: list[LimitChange] = []
        self._draft = draft
        self._known: dict[Hashable, tuple[Setting, str, bool]] = {}
        pricing = draft.context.pricing
        for assignment, choice in draft.limits.items():
            for index, job in enumerate(assignment.jobs):
                if not job.gpu_ids:
                    self.starts[job] = self._start(assignment, choice, index)
                elif job.power_limit_w != choice.point.limit_w:
                    self.limits.append(_limit_change(assignment, choice, index, pricing))

    def _start(self, assignment: GpuAssignment, choice: Choice, index: int) -> Start:
        job, curve, point = assignment.jobs[index], assignment.curve, choice.point
        is_shared, context = len(assignment.jobs) > 1, self._draft.context
        members = tuple([context.candidates_of[each] for each in assignment.jobs])
        key = curve, point.limit_w, choice.cause, index, members[index].template or members
        if key not in self._known:
            self._known[key] = (
                _setting(assignment, choice, index),
                justification(curve, choice, index, members, context.pricing),
                is_shared and was_seen_to_run(curve),
            )
        setting, why, pair_was_seen = self._known[key]
        if context.trial and context.trial == (job, curve.base):
            why = TRIAL
        if reservation := self._draft.backfilled.get(job):
            why = f"{why} {backfilling(reservation.job)}"
        priced, parts = curve.jobs[index], self._draft.shares[job]
        return Start(
            job_id=job.id,
            placements=_placements(parts),
            setting=setting,
            estimate=point.estimates[index],
            reason=f"{headline(assignment, index, point.limit_w)} {why}",
            partner_job_id=assignment.jobs[1 - index].id if is_shared else None,
            floor=priced.floor,
            best_effort=not point.meets_floor or priced.at_risk or context.pricing.is_baseline,
            partner_estimate=point.estimates[1 - index] if is_shared else None,
            partner_floor=curve.jobs[1 - index].floor if is_shared else 0.0,
            replica=job.replica,
            pair_was_seen=pair_was_seen,
            share_reason=_share_reason(parts),
            is_backfill=reservation is not None,
        )


def _share_changes(draft: Draft) -> Iterator[ShareChange]:
    """A running job that states no shares is taken to have its proportional ones."""
    for job, parts in draft.shares.items():
        if not job.gpu_ids or job.shares == tuple([share for _, share in parts]):
            continue
        if job.shares or any(share != part.demand.base for part, share in parts):
            yield ShareChange(job.id, _placements(parts), _share_reason(parts), job.replica)


def _placements(parts: Sequence[tuple[NodeJob, Share]]) -> tuple[Placement, ...]:
    return tuple([Placement(part.node, part.gpu_ids, *share) for part, share in parts])


def _share_reason(parts: Sequence[tuple[NodeJob, Share]]) -> str:
    """The reason for the share of the job's slowest part."""
    part, share = parts[0] if len(parts) == 1 else min(parts, key=lambda p: p[0].demand.speed(p[1]))
    return share_reasons.of(part.demand, share, part.has_partner)


def _limit_change(
    assignment: GpuAssignment, choice: Choice, index: int, pricing: Pricing
) -> LimitChange:
    job, estimate = assignment.jobs[index], choice.point.estimates[index]
    setting = _setting(assignment, choice, index)
    reason = limit_reason(assignment, choice, index, pricing)
    too_low_w = assignment.limit_w if index in under_floor(assignment) else None
    too_low_w = max(too_low_w or 0.0, job.too_low_limit_w)
    return LimitChange(job.id, setting, estimate, reason, job.replica, too_low_w)


def _setting(assignment: GpuAssignment, choice: Choice, index: int) -> Setting:
    shape, jobs = assignment.shape, assignment.jobs
    partner = jobs[1 - index].workload if len(jobs) > 1 else None
    workload, limit_w = jobs[index].workload, choice.point.limit_w
    return Setting(workload, shape.gpu_type, shape.gpus, shape.nodes > 1, partner, limit_w)
