"""One round of the allocator: a snapshot goes in, and a plan comes out."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from scheduler.allocation import wait_reasons
from scheduler.allocation.limits import choose_limits
from scheduler.allocation.memo import Memo
from scheduler.allocation.moves import Mover, Moves
from scheduler.allocation.orders import Orders
from scheduler.allocation.placing import Placing, given_up, pose_problem, solved, walked
from scheduler.allocation.plan import Plan, Policy, PolicyName, SolverStatus, Start, Stop, Wait
from scheduler.allocation.services import MAKES_WAY
from scheduler.allocation.situation import Situation
from scheduler.allocation.snapshot import Job, Snapshot
from scheduler.allocation.solver import Solver
from scheduler.allocation.tenancies import Tenancy
from scheduler.allocation.validate import validate
from scheduler.estimates import Estimates


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A large round makes a million objects and few cycles. Scanning them adds a third to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_garbage_collection()
def decide(snapshot: Snapshot, estimates: Estimates, policy: Policy) -> Plan:
    """Say which jobs start, move or get another power limit, and why the others wait.

    Give a long-lived `Memo` as the estimates, and a round reuses what earlier ones worked out.
    """
    memo = estimates if isinstance(estimates, Memo) else Memo(estimates)
    situation = Situation(snapshot, memo, policy)
    problem = pose_problem(situation)
    if situation.menus.pricing.is_baseline:
        return _plan(situation, walked(problem, SolverStatus.NOT_NEEDED))
    placing = solved(problem, Solver(policy.solver_time_limit_s))
    plan = _plan(situation, placing)
    if placing.tenancies is not problem.walk.tenancies and (faults := validate(plan, snapshot)):
        return _plan(situation, given_up(problem, faults[0]))
    return plan


def _plan(situation: Situation, placing: Placing) -> Plan:
    """Around the starts: the moves, then every power limit, then the words."""
    new = [*situation.arrivals.tenancies, *placing.tenancies]
    taken = {gpu_id for tenancy in new for gpu_id in tenancy.gpu_ids}
    running = [tenancy for tenancy in situation.running if tenancy.gpu_ids[0] not in taken]
    moves = _moves(situation, placing, running, taken)
    for tenancy in placing.tenancies if situation.successors else ():
        if old := situation.successors.get(tenancy.jobs[0]):
            moves.stops.append(Stop(old.id, MAKES_WAY, old.replica, tenancy.gpu_ids))
            moves.put_off[tenancy] = old
    if moves.stops:
        leaving = {(stop.job_id, stop.replica) for stop in moves.stops}
        running = [tenancy.stopping(leaving) for tenancy in running]
        new = [tenancy for tenancy in new if tenancy not in moves.put_off]
    choices = choose_limits([*running, *new], situation.budget.most_w)
    orders = Orders(choices, situation.menu_of, situation.menus)
    taken.update(gpu_id for stop in moves.stops for gpu_id in stop.destination)
    return Plan(
        starts=tuple(orders.starts[job] for job in situation.wanted if job in orders.starts),
        waits=tuple(_waits(situation, placing, moves, orders.starts, taken)),
        status=placing.status,
        stops=(*situation.replica_stops, *moves.stops),
        limits=tuple(orders.limits),
        budgets_w=situation.budget.per_gpu_w(choices),
    )


def _moves(
    situation: Situation, placing: Placing, running: Sequence[Tenancy], taken: set[str]
) -> Moves:
    policy, hold = situation.policy, placing.hold
    if policy.name != PolicyName.GOGH or not policy.moves or (hold and hold.for_watts):
        return Moves()
    held = hold.gpu_ids if hold else frozenset()
    everything = [*running, *situation.arrivals.tenancies, *placing.tenancies]
    mover = Mover(
        situation.menu_of,
        situation.room.free_gpus(without=taken | held),
        situation.budget.headroom_w(everything),
        situation.snapshot.now_s,
        policy,
        situation.menus.pricing,
    )
    # A swap would put off the day when several held GPUs are free at once. One is soon found again.
    closed = situation.menus.hardware.unavailable_ids.union(held if len(held) > 1 else ())
    tenancies = [each for each in (*running, *placing.tenancies) if not each.is_stopping]
    return mover.choose(tenancies, closed, situation.arrivals.moving)


def _waits(
    situation: Situation,
    placing: Placing,
    moves: Moves,
    starts: Mapping[Job, Start],
    taken: set[str],
) -> Iterator[Wait]:
    if len(starts) == len(situation.snapshot.waiting) and not situation.sizings:
        return
    reasons = wait_reasons.WaitReasons(situation.room, taken, placing.hold)
    special = dict.fromkeys(situation.arrivals.delayed, wait_reasons.DESTINATION_BUSY)
    for tenancy, leaver in moves.put_off.items():
        special[tenancy.jobs[0]] = wait_reasons.making_way(leaver)
    menu_of = situation.menu_of

    def reason_for(job: Job) -> str:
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
