"""One round of the allocator: a snapshot goes in, and a plan comes out."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.common.solver import Solver
from scheduler.allocation.emit import wait_reasons
from scheduler.allocation.emit.actions import Orders
from scheduler.allocation.emit.node_shares import Division
from scheduler.allocation.emit.start_reasons import backfilling, headline
from scheduler.allocation.model.plan import Plan, Policy, SolverStatus, Start, Wait
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement.backfill import backfill
from scheduler.allocation.placement.expected_starts import expected_starts_s
from scheduler.allocation.placement.node_assignment import reseat
from scheduler.allocation.placement.starts import Placing, given_up, pose_problem, solved, walked
from scheduler.allocation.placement.waiting import starts_to_put_off
from scheduler.allocation.queue.reservations import Hold, held_gpu_ids
from scheduler.allocation.rebalance.stops import choose_stops
from scheduler.allocation.round import trials
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.node_jobs import Tenants
from scheduler.allocation.state.power_limits import choose_limits
from scheduler.allocation.state.slowdowns import slowdowns
from scheduler.estimates import Estimates


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A large round makes a million objects and few cycles. Scanning them adds a third to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@no_garbage_collection()
def decide(snapshot: Snapshot, estimates: Estimates, policy: Policy) -> Plan:
    """Say which jobs start, move or get another power limit or share, and why the others wait.

    Give a long-lived `EstimateCache` as the estimates, and a round reuses what earlier ones worked
    out.
    """
    estimate_cache = estimates if isinstance(estimates, EstimateCache) else EstimateCache(estimates)
    situation = Situation(snapshot, estimate_cache, policy)
    problem = pose_problem(situation)
    if situation.menus.pricing.is_baseline:
        return _plan(situation, walked(problem, SolverStatus.NOT_NEEDED))
    placing = solved(problem, Solver(policy.solver_time_limit_s))
    plan = _plan(situation, placing)
    if placing.tenancies is not problem.walk.tenancies and (faults := validate(plan, snapshot)):
        return _plan(situation, given_up(problem, faults[0]))
    return plan


def _plan(situation: Situation, placing: Placing) -> Plan:
    """Around the starts: their nodes, all shares, the moves, every power limit, then the words."""
    pricing, arrivals = situation.menus.pricing, situation.arrivals.tenancies
    held, patient = held_gpu_ids(placing.holds), starts_to_put_off(situation, placing)
    starting = [tenancy for tenancy in placing.tenancies if tenancy not in patient]
    placed = reseat(starting, situation.room, situation.tenants, held)
    lent: dict[Job, Hold] = {}
    for hold in placing.holds:
        for tenancy in backfill(situation, replace(placing, tenancies=placed), hold):
            placed.append(tenancy)
            lent[tenancy.jobs[0]] = hold
    division = Division(situation.tenants.with_new([*arrivals, *placed]))
    taken = {gpu_id for tenancy in (*arrivals, *placed) for gpu_id in tenancy.gpu_ids}
    running = [division.as_fed(t, pricing) for t in situation.running if t.gpu_ids[0] not in taken]
    placed = [division.as_fed(tenancy, pricing) for tenancy in placed]
    placing = replace(placing, tenancies=placed)
    moves = choose_stops(situation, placing, running, taken, division.tenants)
    new = [*arrivals, *(tenancy for tenancy in placed if tenancy not in moves.put_off)]
    if moves.put_off:
        division = Division(situation.tenants.with_new(new))
        running = [division.as_fed(tenancy, pricing) for tenancy in running]
    if moves.stops:
        leaving = {(stop.job_id, stop.replica) for stop in moves.stops}
        running = [tenancy.stopping(leaving) for tenancy in running]
    new = [division.as_fed(tenancy, pricing) for tenancy in new]
    gathering = {*lent.values(), *(hold for hold in placing.holds if hold.is_reservation)}
    awaited = {gpu_id for hold in gathering for gpu_id in hold.awaited}
    choices = choose_limits([*running, *new], situation.budget.most_w, awaited)
    orders = Orders(choices, division, situation.menus)
    for tenancy in new if situation.trial else ():
        if situation.trial == (job := tenancy.jobs[0], tenancy.ladder.sure):
            where = headline(tenancy, 0, choices[tenancy].rung.limit_w)
            orders.starts[job] = replace(orders.starts[job], reason=f"{where} {trials.REASON}")
    for job, hold in lent.items():
        if start := orders.starts.get(job):
            reason = f"{start.reason} {backfilling(hold.job)}"
            orders.starts[job] = replace(start, reason=reason, is_backfill=True)
    taken.update(gpu_id for stop in moves.stops for gpu_id in stop.destination)
    reasons = {t.jobs[0]: wait_reasons.for_a_better_card(t, cards) for t, cards in patient.items()}
    reasons |= {t.jobs[0]: wait_reasons.making_way(leaver) for t, leaver in moves.put_off.items()}
    return Plan(
        starts=tuple(orders.starts[job] for job in situation.wanted if job in orders.starts),
        waits=tuple(_waits(situation, placing, reasons, orders.starts, taken, division.tenants)),
        status=placing.status,
        stops=(*situation.replica_stops, *moves.stops),
        limits=tuple(orders.limits),
        budgets_w=situation.budget.per_gpu_w(choices),
        shares=tuple(division.changes()),
        reserved_for=frozenset(hold.job.id for hold in placing.holds if hold.is_reservation),
        expected_starts_s=expected_starts_s(situation, placing, [*running, *new]),
        turns=tuple(user for user, job in situation.oldest.items() if job in orders.starts),
        slowdowns=slowdowns(choices, situation.menu_of),
    )


def _waits(
    situation: Situation,
    placing: Placing,
    put_off: Mapping[Job, str],
    starts: Mapping[Job, Start],
    taken: set[str],
    tenants: Tenants,
) -> Iterator[Wait]:
    if len(starts) == len(situation.snapshot.waiting) and not situation.sizings:
        return
    reasons = wait_reasons.WaitReasons(situation.room, taken, placing.holds, tenants)
    special = dict.fromkeys(situation.arrivals.delayed, wait_reasons.DESTINATION_BUSY)
    special.update(put_off)
    menu_of, ceilings = situation.menu_of, situation.room.quotas.ceilings

    def reason_for(job: Job) -> str:
        if account := situation.outgrown.get(job):
            return wait_reasons.beyond_quota(job.gpus, account, ceilings[account])
        if account := placing.over_quota.get(job):
            return wait_reasons.at_quota(account, ceilings[account])
        if job not in menu_of:
            return wait_reasons.BACKING_OFF
        return special.get(job) or reasons.of(job, menu_of[job])

    for job in situation.snapshot.waiting:
        if sizing := situation.sizings.get(job):
            unstarted = [replica for replica in sizing.new if replica not in starts]
            has_replicas = sizing.running or len(unstarted) < len(sizing.new)
            if sizing.shortfall and (has_replicas or not unstarted):
                yield Wait(job.id, sizing.shortfall)
            elif unstarted and not sizing.is_held:
                yield Wait(job.id, reason_for(unstarted[0]))
        elif job not in starts:
            yield Wait(job.id, reason_for(job))
