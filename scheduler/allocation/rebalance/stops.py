"""Which running jobs stop: for a higher priority, to be fed, for a better GPU, or to take turns."""

from collections.abc import Sequence

from scheduler.allocation.costs.move_costs import MoveCosts, most_moving
from scheduler.allocation.model.plan import HostPolicy, PolicyName, Stop
from scheduler.allocation.placement.starts import Placing
from scheduler.allocation.queue.reservations import held_gpu_ids
from scheduler.allocation.rebalance.moves import Mover, Moves
from scheduler.allocation.rebalance.preemption import preempt
from scheduler.allocation.rebalance.starved_moves import Feeder
from scheduler.allocation.rebalance.time_slicing import Turns
from scheduler.allocation.round.context import Situation
from scheduler.allocation.round.services import MAKES_WAY
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.node_jobs import Tenants


def choose_stops(
    situation: Situation,
    placing: Placing,
    running: Sequence[Tenancy],
    taken: set[str],
    tenants: Tenants,
) -> Moves:
    """`tenants` include the round's starts, which have `taken` GPUs."""
    policy, moves = situation.policy, Moves()
    may_move = policy.name == PolicyName.GOGH and policy.moves and policy.hosts != HostPolicy.GREEDY
    is_urgent = any(h.job.priority > situation.lowest_running_priority for h in placing.holds)
    if policy.preemption and is_urgent and not placing.waits_for_watts:
        crowded = _crowded_gpu_ids(situation, tenants)
        moves.stops += preempt(situation, placing, running, taken, crowded)
    if may_move and not moves.stops and not placing.waits_for_watts:
        pricing = situation.menus.pricing
        quotas = placing.quotas_left(situation.room.quotas)
        now_s = situation.snapshot.now_s
        costs = MoveCosts(now_s, policy.move_cost_s, pricing.speed_price_w, quotas)
        moves = _moves(situation, placing, running, taken, tenants, costs)
        if policy.order.takes_turns and not moves.stops:
            moves.stops += _turns(
                situation, placing, running, taken | _crowded_gpu_ids(situation, tenants), costs
            )
    for tenancy in placing.tenancies if situation.successors else ():
        if old := situation.successors.get(tenancy.jobs[0]):
            moves.stops.append(Stop(old.id, MAKES_WAY, old.replica, tenancy.gpu_ids))
            moves.put_off[tenancy] = old
    return moves


def _moves(
    situation: Situation,
    placing: Placing,
    running: Sequence[Tenancy],
    taken: set[str],
    tenants: Tenants,
    costs: MoveCosts,
) -> Moves:
    room, pricing, menu_of = situation.room, situation.menus.pricing, situation.menu_of
    held = held_gpu_ids(placing.holds)
    tenancies = [each for each in (*running, *placing.tenancies) if not each.is_stopping]
    most = most_moving(len(tenancies)) - len(situation.arrivals.moving)
    tenancies = [t for t in tenancies if not any(menu_of[j].may_be_oversize for j in t.jobs)]
    crowded = _crowded_gpu_ids(situation, tenants)
    # A swap would put off the day when several held GPUs are free at once. One is soon found again.
    gathered = held_gpu_ids(hold for hold in placing.holds if hold.is_reservation)
    closed = room.hardware.unavailable_ids.union(crowded, gathered)
    taken = taken | held | crowded
    if pricing.hosts in (HostPolicy.TUNE, HostPolicy.OPT):
        feeder = Feeder(tenants, room, taken, closed, costs, pricing)
        if (moves := feeder.choose(tenancies, most)).stops:
            return moves
    everything = [*running, *situation.arrivals.tenancies, *placing.tenancies]
    headroom_w = situation.budget.headroom_w(everything)
    mover = Mover(menu_of, room.free_gpus(without=taken), headroom_w, costs, pricing)
    return mover.choose(tenancies, closed, most)


def _crowded_gpu_ids(situation: Situation, tenants: Tenants) -> set[str]:
    """A move or a turn counts on finding its GPUs' share of the host, and on needing no more."""
    nodes = tenants.overdrawn_nodes() if situation.room.claims else ()
    return {gpu_id for node in nodes for gpu_id in tenants.hardware.gpu_ids_on[node]}


def _turns(
    situation: Situation,
    placing: Placing,
    running: Sequence[Tenancy],
    taken: set[str],
    costs: MoveCosts,
) -> list[Stop]:
    if not (waiting := [job for job in placing.left_waiting(situation.queue) if not job.service]):
        return []
    # A job of a lower priority would not get the GPUs, and one of a higher does not yield them.
    priority = waiting[0].priority
    waiting = [job for job in waiting if job.priority == priority]
    running = [each for each in running if all(job.priority <= priority for job in each.jobs)]
    room = situation.room
    closed = room.hardware.unavailable_ids.union(taken, situation.arrivals.reserved)
    most = most_moving(len(running)) - sum(tenancy.is_stopping for tenancy in running)
    turns = Turns(situation.policy.order, situation.ranks, costs, situation.menu_of)
    return turns.choose(waiting, running, room, closed, most)
